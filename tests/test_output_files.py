"""`predict -o` and `read -o`: texts survive a round trip through each format."""

import csv
import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import openpyxl
import pytest
from hypothesis import given, strategies as st
from PIL import Image

import ivnet
import synthetic_fields
import synthetic_pages
from cli_runner import invoke_cli, run_cli
from ivnet import datasets
from ivnet._utils.csv_escape import escape_formula, unescape_formula
from ivnet.output import format_csv

LABELS = ["007", "1/2", "=1", "Müller", "-1,250.75", "'=1", "<r>x</r>", "1e5", "TRUE", "_x0041_"]
FILES = [f"scans/{index}.png" for index in range(len(LABELS))]
TABLE = [["", "7.5", "-12,50"], ["", "007", "480"], ["", "61", "9"]]


@pytest.fixture(autouse=True)
def _working_directory(tmp_path, monkeypatch, digits):
    """Create the images `FILES`, and a model that gives them `LABELS`."""
    monkeypatch.chdir(tmp_path)
    Path("scans").mkdir()
    images = np.uint8(15 * digits[0][: len(LABELS)])
    for file, image in zip(FILES, images, strict=True):
        Image.fromarray(image).save(file)
    rows = images.reshape(len(images), -1)
    ivnet.save(ivnet.InterpolatingVectorClassifier().fit(rows, LABELS), "model")


def convert_with_libreoffice(path, extension):
    if not (program := shutil.which("soffice")):
        pytest.skip("LibreOffice is not installed")
    profile = f"-env:UserInstallation={Path('profile').resolve().as_uri()}"
    command = [program, profile, "--headless", "--convert-to", extension, "--outdir", "saved", path]
    subprocess.run(command, check=True, capture_output=True, timeout=300)
    return Path("saved", path).with_suffix(f".{extension}")


def is_highlighted(cell):
    return cell.fill.fill_type == "solid"


def test_csv_file_is_the_printed_output_with_a_byte_order_mark():
    printed = run_cli("predict", "model", "scans", "--top", 2).out
    assert run_cli("predict", "model", "scans", "--top", 2, "-o", "out.csv").out == ""
    assert Path("out.csv").read_bytes() == printed.encode("utf-8-sig")


def test_json_lines_have_typed_values():
    options = "--top", 11, "--cut-off", 1
    expected = run_cli("predict", "model", "scans", *options).rows()
    run_cli("predict", "model", "scans", *options, "-o", "out.jsonl")
    records = [json.loads(line) for line in Path("out.jsonl").read_text("utf-8").splitlines()]
    assert [record["label"] for record in records] == LABELS
    assert [record["confidence"] for record in records] == [
        float(row["confidence"]) for row in expected
    ]
    assert records[0]["doubtful"] is (expected[0]["doubtful"] == "yes")
    assert records[0]["confidence_11"] is None


def test_workbook_has_text_cells_and_highlights_low_confidence():
    Image.fromarray(synthetic_fields.render_printed("007")).save("clear.png")
    Image.fromarray(synthetic_fields.render_printed("5078")).save("mismatch.png")
    run_cli("read", "clear.png", "mismatch.png", "--pattern", "007|123", "-o", "out.xlsx")
    header, clear, mismatch = openpyxl.load_workbook("out.xlsx").active.iter_rows()
    assert [cell.value for cell in header] == ["input", "text", "confidence"]
    assert (clear[1].value, clear[1].data_type, clear[1].number_format) == ("007", "s", "@")
    assert mismatch[2].value < 0.9 < clear[2].value
    assert [is_highlighted(row[1]) for row in (clear, mismatch)] == [False, True]


@pytest.mark.parametrize(
    ("name", "saved_as"),
    [("out.csv", None), ("out.xlsx", None), ("out.xlsx", "xlsx"), ("out.xlsx", "ods")],
)
def test_train_reads_the_output_unchanged(name, saved_as):
    run_cli("predict", "model", "scans", "--top", 2, "--cut-off", 0.9, "-o", name)
    path = convert_with_libreoffice(name, saved_as) if saved_as else name
    data = datasets.load(path)
    assert data.labels.tolist() == LABELS
    assert [Path(file).resolve() for file in data.names] == [Path(file).resolve() for file in FILES]
    run_cli("train", path, "--model", "vectors", "-o", "retrained")
    assert ivnet.load("retrained").classes_.tolist() == sorted(LABELS)


def test_corrected_workbook_trains_the_reader():
    Image.fromarray(synthetic_fields.render_printed("007.50")).save("amount.png")
    Image.new("L", (90, 40), 250).save("blank.png")
    run_cli("read", "amount.png", "blank.png", "-o", "out.xlsx")
    book = openpyxl.load_workbook("out.xlsx")
    book.active["B2"] = "001.50"
    book.save("out.xlsx")
    run_cli("train", "out.xlsx", "--add-to", "@digits", "-o", "adapted")
    assert run_cli("read", "amount.png", "--model", "adapted").rows()[0]["text"] == "001.50"


@pytest.mark.parametrize("options", [[], ["--cells"]])
@pytest.mark.parametrize("name", ["out.csv", "out.xlsx"])
def test_table_output_serves_as_labels(name, options):
    synthetic_pages.draw_table(TABLE).image().crop((0, 0, 1240, 900)).save("page.png")
    run_cli("read", "page.png", "--table", *options, "-o", name)
    if name == "out.xlsx" and not options:
        rows = openpyxl.load_workbook(name).active.iter_rows(values_only=True)
        assert [[value or "" for value in row] for row in rows] == TABLE
    result = run_cli("evaluate", "@digits", "page.png", "--table", "--labels", name)
    assert result.out.startswith("Error: 0.00% (0 of 6 fields)")


def test_table_workbook_highlights_a_cell_and_json_lines_list_cells():
    synthetic_pages.draw_table(TABLE).image().crop((0, 0, 1240, 900)).save("page.png")
    options = "--table", "--column-pattern", 3, "480|9"
    result = run_cli("read", "page.png", *options, "--cut-off", 0.3, "-o", "out.xlsx")
    cells = [cell for row in openpyxl.load_workbook("out.xlsx").active for cell in row]
    assert [cell.coordinate for cell in cells if is_highlighted(cell)] == ["C1"]
    assert "row1:column3" in result.err
    run_cli("read", "page.png", "--table", "-o", "out.jsonl")
    records = [json.loads(line) for line in Path("out.jsonl").read_text("utf-8").splitlines()]
    assert all(cell["text"] == TABLE[cell["row"] - 1][cell["column"] - 1] for cell in records)
    assert len(records) == 9


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("scans -o out.xls", "must end in .csv, .xlsx, .jsonl"),
        ("scans -o old.xlsx", "--force"),
        ("old.xlsx -o old.xlsx --force", "among the inputs"),
        ("missing.png -o old.xlsx --force", "no input could be read"),
        ("scans --classes 9 -o old.xlsx --force", "no class '9'"),
    ],
)
def test_failed_command_leaves_every_file_unchanged(arguments, message):
    Path("old.xlsx").write_text("old")
    before = sorted(Path().iterdir())
    result = invoke_cli("predict", "model", *arguments.split())
    assert (result.status, message in result.err) == (1, True)
    assert (sorted(Path().iterdir()), Path("old.xlsx").read_text()) == (before, "old")


@pytest.mark.parametrize(
    "command",
    [
        "predict model scans -o scans/out.csv",
        "predict model scans -o scans/out.xlsx",
        "predict model scans -o scans/out.jsonl",
        "review scans --model model -o scans/out.html",
    ],
)
def test_force_replaces_an_output_in_an_input_directory(command):
    path = Path(command.split()[-1])
    path.write_text("old")
    assert "(use --force)" in invoke_cli(*command.split()).err
    run_cli(*command.split(), "--force")
    assert path.read_bytes() != b"old"


@pytest.mark.parametrize("manifest", ["train.csv", "Training.csv", "train.xlsx"])
@pytest.mark.parametrize(
    "command",
    [
        "predict model scans {manifest} -o {manifest}",
        "predict model scans -o {manifest}",
        "predict model scans -o link.csv",
        "train scans --model vectors -o {manifest}",
    ],
)
def test_force_never_replaces_a_manifest_in_an_input_directory(command, manifest):
    path = Path("scans", manifest)
    run_cli("predict", "model", "scans", "-o", path)
    assert datasets.load("scans").labels.tolist() == LABELS  # The directory is read through it.
    Path("link.csv").symlink_to(path)
    before = path.read_bytes()
    result = invoke_cli(*command.format(manifest=path).split(), "--force")
    assert (result.status, "among the inputs" in result.err) == (1, True)
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    "command",
    [
        "evaluate network manifest.csv --plot",
        "explain network manifest.csv --data manifest.csv --plot",
        "explain network scans/1.png --data manifest.csv --plot",
        "explain network scans/1.png --data manifest.csv --layers",
        "explain network first.csv --layers",
    ],
)
def test_force_never_replaces_an_image_that_a_manifest_lists(command):
    pytest.importorskip("matplotlib")
    Path("manifest.csv").write_text("file,label\nscans/0.png,a\nscans/1.png,b\n")
    Path("first.csv").write_text("file,label\nscans/0.png,a\n")
    network = ivnet.NeocognitronClassifier(max_planes=8, augment=0)
    ivnet.save(network.fit(FILES[:2], ["a", "b"]), "network")
    before = Path(FILES[0]).read_bytes()
    result = invoke_cli(*command.split(), FILES[0], "--force")
    assert (result.status, "among the inputs" in result.err) == (1, True)
    assert Path(FILES[0]).read_bytes() == before


@pytest.mark.parametrize("name", ["out.csv", "out.xlsx", "out.jsonl"])
def test_interrupted_command_writes_nothing(name, monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    before = sorted(Path().iterdir())
    monkeypatch.setattr("ivnet.cli._console.ErrorLog.log_error", raise_interrupt)
    assert invoke_cli("predict", "model", "scans", "missing.npz", "-o", name).status == 130
    assert sorted(Path().iterdir()) == before


@pytest.mark.parametrize(
    "command",
    [
        "predict model scans -o out.csv",
        "review scans --model model -o out.html",
        "explain @digits scans/0.png --plot out.png",
    ],
)
def test_file_created_during_the_command_is_kept(command, monkeypatch):
    path, map_inputs = Path(command.split()[-1]), datasets.map_inputs

    def create_file_and_read(*arguments, **options):
        path.write_text("existing")
        return map_inputs(*arguments, **options)

    for module in "ivnet.datasets", "ivnet.datasets._load":
        monkeypatch.setattr(f"{module}.map_inputs", create_file_and_read)
    result = invoke_cli(*command.split())
    assert (result.status, path.read_text()) == (1, "existing")
    assert f"another program created {path}" in result.err


def test_workbook_over_the_row_limit_is_rejected(monkeypatch):
    monkeypatch.setattr("ivnet.output._writers._MAX_SHEET_ROWS", 5)
    assert "at most 5 rows" in invoke_cli("predict", "model", "scans", "-o", "out.xlsx").err
    assert not Path("out.xlsx").exists()


@pytest.mark.parametrize("text", ["-1,250.75", "-12,50", "-1.250,75", "-1 250", "+3%", "-.5", "-"])
def test_signed_numbers_are_not_escaped(text):
    assert next(csv.reader([format_csv([[text]])])) == [text]


@given(st.text("-+=@;'\" 1.,a(", max_size=8))
def test_escaping_is_reversible_and_leaves_no_formula(text):
    escaped = escape_formula(text)
    assert unescape_formula(escaped) == text
    assert not (escaped.startswith(("=", "+", "-", "@")) and set(escaped[1:]) & set("a(=@"))


def test_cell_list_serves_as_labels_from_another_directory(monkeypatch):
    synthetic_pages.draw_table(TABLE).image().crop((0, 0, 1240, 900)).save("page.png")
    run_cli("read", "page.png", "--table", "--cells", "-o", "cells.xlsx")
    monkeypatch.chdir("scans")
    result = run_cli("evaluate", "@digits", "../page.png", "--table", "--labels", "../cells.xlsx")
    assert "Error: 0.00%" in result.out
