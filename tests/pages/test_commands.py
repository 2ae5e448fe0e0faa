"""Pages in files, and the commands with --table."""

import csv
import io
import sys

import numpy as np
import pytest
import xlsxwriter
from PIL import Image

import ivnet
import synthetic_pages
from cli_runner import invoke_cli, run_cli
from ivnet import pages

MARKS = [["12", "7.5", ""], ["-3", "", "480"], ["5", "61", "9"]]
OTHER = [["1", "2", "3"], ["4", "5", "6"]]
ALPHABET = [[str((row + column) % 10) for column in range(8)] for row in range(5)]
BLANK = Image.new("L", (300, 400), 255)


def render_table(texts, **style):
    return synthetic_pages.draw_table(texts, **style).image().crop((0, 0, 1240, 900))


def save_pages(path, first, *others):
    # Pillow leaves the settings of one format in an image that it has saved.
    first.copy().save(path, save_all=True, append_images=[frame.copy() for frame in others])
    return path


def parse_csv_rows(result):
    return list(csv.reader(io.StringIO(result.out)))


def write_rows(path, rows, encoding="utf-8", **dialect):
    with path.open("w", newline="", encoding=encoding) as file:
        csv.writer(file, **dialect).writerows(rows)
    return path


@pytest.fixture(autouse=True)
def _working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    render_table(MARKS).save("marks.png")


@pytest.fixture(scope="module")
def sheet(tmp_path_factory):
    """A page of handwriting, its labels, and a model trained on them."""
    directory = tmp_path_factory.mktemp("sheet")
    render_table(ALPHABET, hand=0, heights=80).save(page := directory / "sheet.png")
    labels, model = write_rows(directory / "sheet.csv", ALPHABET), directory / "my.ivnet"
    run_cli("train", page, "--table", "--labels", labels, "-o", model, "--set", "augment=100")
    return page, labels, model


@pytest.mark.parametrize("name", ["both.pdf", "both.tif"])
def test_every_page_is_read_and_one_without_a_table_is_reported(name):
    result = invoke_cli(
        "read", save_pages(name, render_table(MARKS), BLANK, render_table(OTHER)), "--table"
    )
    assert parse_csv_rows(result) == MARKS + OTHER
    assert result.err == f"ivnet: error: {name}: page 2: no ruled table was found\n"
    assert result.status == 1


def test_oversized_page_is_reported_and_skipped(monkeypatch):
    monkeypatch.setattr("ivnet._imaging.files.MAX_PIXELS", 1_500_000)
    for name in "big.pdf", "big.tif":
        save_pages(name, BLANK.resize((1300, 1300)), render_table(OTHER))
        result = invoke_cli("read", name, "--table")
        assert (result.status, parse_csv_rows(result)) == (1, OTHER)
        assert result.err.startswith(f"ivnet: error: {name}: page 1: has more than the limit")
        with pytest.raises(ValueError, match="page 1: has more than"):
            list(pages.iter_pages(name))


def test_excess_page_count_is_rejected(monkeypatch):
    monkeypatch.setattr("ivnet.pages._documents.MAX_PAGES", 2)
    for name in "long.pdf", "long.tif":
        with pytest.raises(ValueError, match=f"{name}: has more than the limit of 2 pages"):
            next(pages.iter_pages(save_pages(name, *[BLANK] * 4)))


def test_each_unreadable_file_prints_one_error_line(tmp_path):
    content = save_pages(tmp_path / "whole.pdf", BLANK).read_bytes()
    (tmp_path / "cut.pdf").write_bytes(content[:200])
    key = b"<" + b"ab" * 32 + b">"
    encryption = b"/Encrypt << /Filter /Standard /V 1 /R 2 /P -4 /O %s /U %s >> /Root" % (key, key)
    (tmp_path / "locked.pdf").write_bytes(content.replace(b"/Root", encryption))
    (tmp_path / "cut.png").write_bytes((tmp_path / "marks.png").read_bytes()[:2000])
    result = invoke_cli("read", "cut.pdf", "locked.pdf", "cut.png", "marks.png", "--table")
    assert (result.status, parse_csv_rows(result)) == (1, MARKS)
    causes = ["cut.pdf: is damaged", "locked.pdf: is protected", "cut.png: damaged"]
    assert all(map(str.__contains__, result.err.splitlines(), causes))
    assert len(result.err.splitlines()) == 3


@pytest.mark.filterwarnings("ignore::UserWarning")  # Pillow warns of the truncated tags.
def test_missing_pages_of_a_truncated_tiff_are_reported(tmp_path):
    path = save_pages(tmp_path / "cut.tif", render_table(OTHER), BLANK)
    with Image.open(path) as image:
        second_tags = image.tag_v2.next
    path.write_bytes(path.read_bytes()[: second_tags + 5])
    result = invoke_cli("read", "cut.tif", "--table")
    assert (result.status, parse_csv_rows(result)) == (1, OTHER)
    assert "cut.tif: page 2: is missing" in result.err


def test_pdf_error_suggests_the_table_option():
    assert "(use --table)" in invoke_cli("read", save_pages("one.pdf", BLANK)).err


def test_tables_takes_a_file_of_one_page():
    assert pages.tables(save_pages("one.pdf", render_table(OTHER)))[0].shape == (2, 3)
    with pytest.raises(ValueError, match=r"several pages.*iter_pages"):
        pages.tables(save_pages("two.pdf", BLANK, BLANK))


def test_missing_extra_is_reported(monkeypatch):
    for name in [name for name in sys.modules if name.startswith("ivnet.pages")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.delattr(ivnet, "pages")
    monkeypatch.setitem(sys.modules, "cv2", None)
    result = invoke_cli("read", "marks.png", "--table")
    assert (result.status, result.err.count("\n")) == (1, 1)
    assert "extra `pages`: pip install" in result.err


def test_low_confidence_table_prints_no_rows():
    render_table(synthetic_pages.generate_numbers(8, 4), without=[("row", 3)]).save("gap.png")
    result = invoke_cli("read", "gap.png", "--table")
    assert (result.status, result.out) == (1, "")
    assert "page 1: a table could not be segmented reliably" in result.err


def test_cells_option_prints_a_row_for_each_cell():
    rows = run_cli(
        "read", "marks.png", "--table", "--cells", "--skip-rows", 2, "--cut-off", 0.1
    ).rows()
    assert all(0.5 < float(row.pop("confidence")) <= 1 for row in rows)
    keys = {"input": "marks.png", "page": "1", "table": "1", "row": "3", "doubtful": "no"}
    assert rows == [keys | {"column": str(n), "text": t} for n, t in enumerate(MARKS[2], 1)]


def test_column_patterns_and_ignored_columns_are_applied():
    result = run_cli(
        "read", "marks.png", "--table", "--column-pattern", 2, r"\d+", "--ignore-column", 1
    )
    assert parse_csv_rows(result) == [["75", ""], ["", "480"], ["61", "9"]]
    result = invoke_cli("read", "marks.png", "--table", "--column-pattern", 4, "1")
    assert "has 3 columns, and no column 4" in result.err


def test_threshold_reports_low_confidence_cells():
    result = run_cli("read", "marks.png", "--table", "--pattern", r"\d+", "--cut-off", 0.5)
    assert "marks.png:page1:row1:column2 is read as '75'" in result.err
    assert "row3" not in result.err


def test_cell_that_violates_its_pattern_is_reported():
    result = run_cli("read", "marks.png", "--table", "--column-pattern", 3, r"\d\d?")
    (warning,) = result.err.splitlines()
    assert "row2:column3" in warning
    assert "may not match the pattern" in warning


def test_evaluate_applies_column_patterns(tmp_path):
    labels = write_rows(
        tmp_path / "labels.csv", [[text.replace(".", "") for text in row] for row in MARKS]
    )
    arguments = "evaluate", "@digits", "marks.png", "--table", "--labels", labels
    assert "(1 of 7 fields)" in run_cli(*arguments).out
    assert "(0 of 7 fields)" in run_cli(*arguments, "--column-pattern", 2, r"\d+").out


def test_label_with_a_vowel_sign_is_one_character(tmp_path):
    labels = write_rows(tmp_path / "labels.csv", [["कि", "ख", "ग"]] * 2)
    render_table(OTHER).save("sheet.png")
    run_cli("train", "sheet.png", "--table", "--labels", labels, "-o", "m", "--set", "augment=0")
    assert isinstance(ivnet.load("m"), ivnet.NeocognitronClassifier)


def test_smaller_tables_are_reported_or_read():
    synthetic_pages.draw_table(
        MARKS, corner=(110, 500), on=synthetic_pages.draw_table(OTHER)
    ).image().save("two.png")
    result = run_cli("read", "two.png", "--table")
    assert parse_csv_rows(result) == MARKS
    assert "not 1 smaller table (use --all-tables)" in result.err
    assert parse_csv_rows(run_cli("read", "two.png", "--table", "--all-tables")) == OTHER + MARKS


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("read marks.png --cells", "--cells needs --table"),
        ("read marks.png --table --top 2", "--top needs --cells"),
        ("read marks.png --table --ignore-column name", "takes a number"),
        ("train marks.png --table -o m.ivnet", "--table needs --labels"),
    ],
)
def test_incompatible_options_are_rejected(arguments, message):
    result = invoke_cli(*arguments.split())
    assert result.status == 2
    assert message in result.err


def test_plot_shows_each_prediction():
    run_cli("read", "marks.png", "--table", "--plot", "cells.png")
    assert ivnet.datasets.read_image("cells.png").std() > 0
    assert "exists" in invoke_cli("read", "marks.png", "--table", "--plot", "cells.png").err
    (table,) = pages.tables("marks.png")
    figure = ivnet.plot.cells("marks.png", table.corners, np.ravel(MARKS), np.arange(9) / 8)
    heading, *texts = (frame.get_text() for frame in figure.axes[0].texts)
    sys.modules["matplotlib.pyplot"].close(figure)
    assert heading == "8 of 9 cells are below 90%"
    assert texts == list(filter(None, np.ravel(MARKS)))


def test_filled_sheet_trains_a_model(sheet):
    _, labels, model = sheet
    photo = synthetic_pages.simulate_photo(
        synthetic_pages.draw_table(ALPHABET, hand=1, heights=80), tilt=4, shadow=0.3
    )
    photo.image().save("new.jpg")
    assert parse_csv_rows(run_cli("read", "new.jpg", "--table", "--model", model)) == ALPHABET
    result = run_cli("evaluate", model, "new.jpg", "--table", "--labels", labels)
    assert "Error: 0.00% (0 of 40 images)" in result.out
    constrained = parse_csv_rows(
        run_cli("predict", model, "new.jpg", "--table", "--column-pattern", 1, "[01]")
    )
    assert {row[0] for row in constrained} == {"0", "1"}


@pytest.mark.parametrize("kind", ["semicolons", "UTF-16", "workbook", "header", "each page"])
def test_label_files_of_each_format_are_read(sheet, tmp_path, kind):
    page, labels, model = sheet
    options, count = [], 40
    if kind == "semicolons":
        rows = [["sep=", ""], *([*row, ""] for row in ALPHABET), [""] * 9]
        labels = write_rows(tmp_path / "labels.csv", rows, "utf-8-sig", delimiter=";")
    elif kind == "UTF-16":
        labels = write_rows(tmp_path / "l.txt", ALPHABET, "utf-16", delimiter="\t")
    elif kind == "workbook":
        with xlsxwriter.Workbook(labels := tmp_path / "l.xlsx") as book:
            cells = book.add_worksheet()
            for index, row in enumerate(ALPHABET):
                cells.write_row(index, 0, map(int, row))
    elif kind == "header":
        options, count = ["--skip-rows", 1], 32
    else:
        page, count = save_pages("twice.tif", Image.open(page), Image.open(page)), 80
    result = run_cli("evaluate", model, page, "--table", "--labels", labels, *options)
    assert f"Error: 0.00% (0 of {count} images)" in result.out


def test_labels_of_wrong_shape_are_rejected(sheet, tmp_path):
    labels = write_rows(tmp_path / "short.csv", ALPHABET[1:])
    result = invoke_cli("train", sheet[0], "--table", "--labels", labels, "-o", "m.ivnet")
    assert "has 4 × 8 cells, but" in result.err
    assert "1 table of 5 × 8" in result.err
    assert not (tmp_path / "m.ivnet").exists()


def test_recognized_text_is_not_written_as_formula(sheet):
    run_cli("edit", sheet[2], "--rename", "0", "=1+1", "-o", "renamed.ivnet")
    result = run_cli("read", sheet[0], "--table", "--model", "renamed.ivnet")
    assert parse_csv_rows(result)[0][:2] == ["'=1+1", "1"]


def test_corrections_of_low_confidence_cells_are_learned(tmp_path):
    run_cli("review", "marks.png", "--table", "--model", "@digits", "-n", 1, "-o", "r.html")
    (cell,) = (tmp_path / "r-cells").iterdir()
    assert f"./r-cells/{cell.name}" in (tmp_path / "r.html").read_text(encoding="utf-8")
    row, column = (int(part[-1]) - 1 for part in cell.name.split("-")[3:5])
    text = MARKS[row][column].translate(str.maketrans("0123456789-", "ABCDEFGHIJK"))
    write_rows(tmp_path / "r.csv", [("file", "label"), (f"./r-cells/{cell.name}", text)])
    run_cli("train", "r.csv", "--add-to", "@digits", "-o", "adapted.ivnet")
    result = run_cli("read", "marks.png", "--table", "--model", "adapted.ivnet")
    assert parse_csv_rows(result)[row][column] == text


def test_cells_are_suggested_for_labeling(sheet, tmp_path):
    assert (
        "It shows 10 images" in run_cli("review", sheet[0], "--table", "-n", 10, "-o", "r.html").out
    )
    assert len(list((tmp_path / "r-cells").iterdir())) == 10


def test_error_rate_on_scanned_sheets(data_directory, tmp_path):
    labels = np.repeat(np.arange(40)[:, None] % 10, 32, axis=1).astype(str)
    first, *others = sorted((data_directory / "sheets").iterdir())
    label_file = write_rows(tmp_path / "labels.csv", labels)
    run_cli("train", first, "--table", "--labels", label_file, "-o", "m.ivnet")
    predictions = np.array(
        parse_csv_rows(run_cli("read", *others, "--table", "--model", "m.ivnet"))
    )
    assert (predictions != np.tile(labels, (3, 1))).mean() <= 0.02
