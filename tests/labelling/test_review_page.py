"""The review page, in Chromium."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from PIL import Image

import ivnet
import synthetic_fields
from cli_runner import run_cli
from ivnet import datasets

pytestmark = pytest.mark.usefixtures("working_directory")


def open_review_page(page, *arguments):
    run_cli("review", *arguments, "-o", "page.html", "--force")
    page.goto(Path("page.html").resolve().as_uri())


def send_keys(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def save_and_read_manifest(page):
    """Download the manifest, and return it as `train` reads it."""
    with page.expect_download() as download:
        send_keys(page, "Control+s")
    download.value.save_as("downloads/page.csv")
    data = datasets.load("downloads/page.csv", empty_labels=True)
    return list(zip(data.names, data.labels, strict=True))


def test_keyboard_decisions_persist_across_a_reload(page):
    rows = run_cli("predict", "m", "unseen", "--top", "2").rows()
    rows.sort(key=lambda row: row["confidence"])
    open_review_page(page, "unseen", "--model", "m")
    send_keys(page, "Enter", "ArrowDown", "Enter", "Enter", "Shift+Enter", "Escape", "n", "e")
    page.reload()
    assert page.inner_text("#progress") == "2 labelled, 1 skipped, 57 left"
    send_keys(page, "End", "w", "Enter")
    assert save_and_read_manifest(page) == [
        (rows[0]["input"], rows[0]["label"]),
        (rows[1]["input"], rows[1]["label_2"]),
        (rows[3]["input"], "new"),
    ]
    assert "New class: 'new'" in run_cli("train", "downloads/page.csv", "--add-to", "m").out

    open_review_page(page, "scans", "--suspects")
    assert page.inner_text("#name") == "scans/9/0.png"
    assert page.inner_text("#progress").startswith("0 labelled")
    send_keys(page, "ArrowDown", "Enter")
    assert save_and_read_manifest(page) == [("scans/9/0.png", "0")]
    run_cli("train", "downloads/page.csv", "--add-to", "m")
    assert run_cli("predict", "m", "scans/9/0.png").rows()[0]["label"] == "0"


def test_labels_and_file_names_are_escaped(page):
    name = "=1+<img src=x onerror=alert(1)>\",'é{{content}}.png"
    labels = ["</script><b>x", "=cmd|' /C calc'!A0", "007", 'a,"b"', "-5", "ಕ"]
    shutil.copy("scans/9/0.png", name)
    run_cli("edit", "m", "--rename", "9", labels[0])
    open_review_page(page, name, "--model", "m")
    assert page.inner_text("#name") == name
    assert labels[0] in page.inner_text("#options")
    assert page.locator("b, img[onerror]").count() == 0
    send_keys(page, "Enter")
    assert save_and_read_manifest(page)[0][0] == name

    open_review_page(page, "unseen", "-n", "6")
    for label in labels:
        page.keyboard.type(label + "\n")
    assert [label for _, label in save_and_read_manifest(page)] == labels
    assert '"=' not in Path("downloads/page.csv").read_text()
    run_cli("train", "downloads/page.csv", "-o", "new", "--model", "vectors")
    assert ivnet.load("new").classes_.tolist() == sorted(labels)


def test_field_can_be_corrected_to_empty(page):
    Image.fromarray(synthetic_fields.render_printed("007.50")).save("amount.png")
    open_review_page(page, "amount.png", "--model", "@digits")
    assert page.input_value("#label") == "007.50"
    send_keys(page, "Backspace", "Enter")
    assert save_and_read_manifest(page) == [("amount.png", "")]


def test_documented_review_workflow(page):
    manual = (Path(__file__).parents[2] / "docs/labelling.md").read_text(encoding="utf-8")
    for command in re.findall(r"^ivnet ([^>\n]*)", manual, re.MULTILINE):
        stdout = run_cli(*shlex.split(command)).out
        if match := re.match(r"Open (\w+)\.html .* shows (\d+)", stdout):
            page.goto(Path(f"{match[1]}.html").resolve().as_uri())
            for _ in range(int(match[2])):
                page.keyboard.type(Path(page.inner_text("#name")).parent.name + "\n")
            save_and_read_manifest(page)
            shutil.copy("downloads/page.csv", f"{match[1]}.csv")
        if command.startswith("evaluate"):
            assert float(re.match(r"Error: (.*?)%", stdout)[1]) < 5
    assert ivnet.load("digits.ivnet").classes_.tolist() == [*"12345678", "zero"]


def save_manifest(page):
    with page.expect_download() as download:
        send_keys(page, "Control+s")
    download.value.save_as(path := Path(download.value.suggested_filename))
    return path


def test_second_manifest_has_a_new_name_and_supersedes_the_first(page):
    open_review_page(page, "unseen", "-n", "3")
    page.keyboard.type("a\nb\n")
    first = save_manifest(page)
    page.reload()
    send_keys(page, "Shift+Enter", "c", "Enter")
    second = save_manifest(page)
    assert (first.name, second.name) == ("page.csv", "page (1).csv")
    assert "Saved as page (1).csv" in page.inner_text("#hint")
    assert datasets.load(second).labels.tolist() == ["a", "c"]
    with pytest.raises(ValueError, match=r"saved again later, as 'page \(1\)\.csv'"):
        datasets.load(first)


def test_unconfirmed_correction_blocks_saving(page):
    open_review_page(page, "unseen", "-n", "3")
    send_keys(page, "a", "Enter", "Shift+Enter", "b", "Control+s")
    assert page.inner_text("#hint").startswith("Not saved.")
    send_keys(page, "Enter")
    assert [label for _, label in save_and_read_manifest(page)] == ["b"]


def test_enter_that_ends_a_composition_confirms_nothing(page):
    open_review_page(page, "unseen", "-n", "3")
    page.keyboard.type("か")
    page.dispatch_event("#label", "keydown", {"key": "Enter", "keyCode": 229})
    assert page.inner_text("#progress").startswith("0 labelled")


def test_save_shortcut_works_on_a_russian_layout(page):
    open_review_page(page, "unseen", "-n", "3")
    page.keyboard.type("a\n")
    with page.expect_download() as download:
        page.dispatch_event("#label", "keydown", {"key": "ы", "code": "KeyS", "ctrlKey": True})
    assert download.value.suggested_filename == "page.csv"
