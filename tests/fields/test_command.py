"""The commands with a field reader."""

from pathlib import Path

import pytest
from PIL import Image

import ivnet
import synthetic_fields
from cli_runner import invoke_cli, run_cli


@pytest.fixture(autouse=True)
def _working_directory(tmp_path, monkeypatch, train_set):
    monkeypatch.chdir(tmp_path)
    Path("scans").mkdir()
    rows = ["file,label", "blank.png,"]
    Image.new("L", (90, 40), 250).save("blank.png")
    Image.fromarray(synthetic_fields.render_printed("007.50")).save("amount.jpg")
    for index, (image, text) in enumerate(zip(*train_set, strict=True)):
        Image.fromarray(image).save(f"scans/{index}.png")
        rows.append(f"scans/{index}.png,{'989898' if index == 3 else text}")
    Path("list.csv").write_text("\n".join(rows))


def test_read_needs_no_model():
    rows = run_cli("read", "amount.jpg", "blank.png").rows()
    assert [(row["input"], row["text"]) for row in rows] == [
        ("amount.jpg", "007.50"),
        ("blank.png", ""),
    ]
    assert run_cli("read", "amount.jpg", "--pattern", r"\d+").rows()[0]["text"] == "00750"
    Path("allowed.txt").write_text("001.50\r\n\r\n107.50\r\n007.50\r\n", encoding="utf-8-sig")
    assert run_cli("read", "amount.jpg", "--choices", "allowed.txt").rows()[0]["text"] == "007.50"


def test_reader_is_trained_evaluated_and_explained(train_set):
    result = run_cli("train", "list.csv", "--fields", "-o", "m", "--set", "augment=150")
    assert "3.png is skipped: it cannot be aligned with '989898'" in result.err
    assert "Trained on 60 fields" in result.out
    assert run_cli("read", "scans/0.png", "--model", "m").rows()[0]["text"] == train_set[1][0]
    assert run_cli("predict", "m", "scans/0.png").rows()[0]["label"] == train_set[1][0]
    report = run_cli("evaluate", "m", "list.csv", "--plot", "errors.png").out
    assert "(1 of 61 fields)" in report
    assert "Character error" in report
    assert "are in the training set" in report
    stdout = run_cli(
        "explain", "m", "scans/0.png", "--data", "list.csv", "--plot", "examples.png"
    ).out
    assert "like one in scans/" in stdout
    assert Path("examples.png").stat().st_size
    assert "61, of which 1 were not aligned" in run_cli("info", "m").out


def test_corrected_output_trains_pretrained_reader():
    Path("corrected.csv").write_text(run_cli("read", "amount.jpg").out.replace("007.50", "001.50"))
    run_cli("train", "corrected.csv", "--add-to", "@digits", "-o", "adapted")
    assert run_cli("read", "amount.jpg", "--model", "adapted").rows()[0]["text"] == "001.50"
    assert run_cli("read", "amount.jpg").rows()[0]["text"] == "007.50"


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("read amount.jpg --pattern (", "not a valid regular expression"),
        ("train list.csv --add-to @digits", "is read-only"),
        ("train list.csv --fields --paper -o m", "no published parameters"),
        ("train list.csv -o m", "has no label"),
        ("explain @digits amount.jpg --layers a.png", "single characters"),
    ],
)
def test_invalid_usage_prints_one_line_error(arguments, expected_message):
    result = invoke_cli(*arguments.split())
    assert result.status
    assert expected_message in result.err.splitlines()[-1]


@pytest.mark.parametrize("options", [[], ["--encoding", "utf-8"]])
def test_first_choice_follows_a_byte_order_mark(options):
    Path("allowed.txt").write_text("007.50\n107.50\n", encoding="utf-8-sig")
    result = run_cli("read", "amount.jpg", "--choices", "allowed.txt", *options)
    assert (result.rows()[0]["text"], result.err) == ("007.50", "")


@pytest.mark.parametrize("options", [["--pattern", r"\d+"], ["--choices", "allowed.txt"]])
def test_evaluate_applies_the_constraints(options):
    Path("allowed.txt").write_text("00750\n10750\n")
    Path("amounts.csv").write_text("amount.jpg;00750\n")
    assert run_cli("evaluate", "@digits", "amounts.csv").out.startswith("Error: 100.00%")
    assert run_cli("evaluate", "@digits", "amounts.csv", *options).out.startswith("Error: 0.00%")


def test_edit_removes_large_image_that_was_fitted_in_python():
    photo = Image.new("L", (4032, 900), 240)
    photo.paste(Image.fromarray(synthetic_fields.render_printed("4719", 300)), (1200, 100))
    photo.save("photo.png")
    ivnet.save(ivnet.FieldReader.digits().partial_fit(["photo.png"], ["4719"]), "reader")
    assert "Forgot 1 field." in run_cli("edit", "reader", "--forget", "photo.png").out
