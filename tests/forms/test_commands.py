"""`read`, `train` and `evaluate` with --form."""

import json
from pathlib import Path

import openpyxl
import pytest
from PIL import Image

import ivnet
import synthetic_forms
from cli_runner import invoke_cli, run_cli
from ivnet.forms import FormLabels

FORM = "--form", "template.json"
pytestmark = pytest.mark.usefixtures("sample_values")


def evaluate_forms(model, labels):
    return json.loads(run_cli("evaluate", model, "scans", *FORM, "--labels", labels, "--json").out)


def test_read_reports_an_invalid_input_and_writes_the_rest(sample_values):
    Path("scans/order-02.jpg").write_bytes(b"no image")
    result = invoke_cli("read", "scans", *FORM, "--self-train", "--plot", "page.png")
    assert (result.status, result.err.count("order-02.jpg")) == (1, 1)
    del sample_values[1]
    assert result.rows() == [row | {"page": "1", "needs_review": ""} for row in sample_values]
    assert Path("page.png").read_bytes().startswith(b"\x89PNG")


def test_corrected_workbook_trains_and_evaluates():
    run_cli("read", "scans", *FORM, "-o", "results.xlsx", "--cut-off", "1")
    book = openpyxl.load_workbook("results.xlsx")
    assert book.active["C2"].fill.fgColor.rgb == "FFFFE699"
    for (cell,) in book.active["C2:C7"]:
        cell.value, cell.number_format = int(cell.value), '#,##0.00 "kg"'
    book.save("results.xlsx")
    run_cli("train", "scans", *FORM, "--labels", "results.xlsx", "-o", "my.ivnet")
    assert ivnet.load("my.ivnet").n_samples_seen_ == 30
    book.active["H3"] = "post;pickup"
    book.save("results.xlsx")
    evaluation = evaluate_forms("my.ivnet", "results.xlsx")
    assert (evaluation["error"]["n_samples"], evaluation["n_learned"]) == (42, 30)
    (error,) = evaluation["misclassifications"]
    assert (error["label"], error["input"]) == ("pickup;post", "scans/order-02.jpg:page1:delivery")


def test_keyed_value_is_learned_as_it_is_written():
    page = Image.open("blank.png")
    synthetic_forms.write_digits(page, "007", 620, 496)
    page.save("scans/a.png")
    Path("labels.csv").write_text("file,apples,pears,plums\na.png,7,0,52\n")
    with pytest.warns(UserWarning, match="1 field .*a.png:page1:plums"):
        data = FormLabels("labels.csv", "template.json").load_fields("scans")
    assert data.labels.tolist() == ["007", ""]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name,apples\norder-01.jpg,1", "with input or file"),
        ("input,kiwis\norder-01.jpg,1", "has no column for a field"),
        ("input,apples\nabsent.jpg,1", "names no file of scans"),
        ("input,apples\norder-01.jpg,many", "row 2, column 'apples': 'many' is not"),
        ("input,delivery\norder-01.jpg,air", "'air' is not one of its options"),
        ("input,apples\norder-01.jpg,1\norder-01.jpg,2", "row 3 repeats"),
        ("input,apples\ntwo.tif,1", "needs a column page"),
    ],
)
def test_invalid_labels_name_the_cause(text, message):
    page = Image.open("blank.png")
    page.save("scans/two.tif", save_all=True, append_images=[page])
    Path("labels.csv").write_text(text)
    result = invoke_cli("evaluate", "@digits", "scans", *FORM, "--labels", "labels.csv")
    assert (result.status, message in result.err) == (1, True), result.err


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("read scans --form template.json --table", "--form conflicts with --table"),
        ("read scans --form template.json --top 2", "--form conflicts with --top"),
        ("read scans --form template.json --pattern 1", "--form conflicts with --pattern"),
        ("train scans --form template.json -o m", "--form needs --labels"),
        ("review scans --self-train -o a.html", "--self-train needs --form"),
        ("read scans --form values.csv", "values.csv: is not valid JSON"),
        ("template template.json scans -o a.html", "must be the only input"),
    ],
)
def test_invalid_arguments_name_the_cause(command, message):
    assert message in invoke_cli(*command.split()).err
