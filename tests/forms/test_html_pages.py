"""The template editor and the review page, in Chromium."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest

import synthetic_forms
from cli_runner import run_cli
from ivnet.forms import FormTemplate, read_forms

pytestmark = pytest.mark.usefixtures("sample_values")


def open_page(page, *arguments):
    run_cli(*arguments, "-o", "page.html", "--force")
    page.goto(Path("page.html").resolve().as_uri())


def save_download(page, path):
    with page.expect_download() as download:
        page.keyboard.press("Control+s")
    download.value.save_as(path)
    return Path(path)


def drag_mouse(page, start, end):
    """Drag between two points, which are in the pixels of the image."""
    scale = page.evaluate("image.clientWidth / image.naturalWidth")
    page.evaluate(f"document.querySelector('main').scrollTop = {start[1] * scale - 200}")
    origin = page.locator("#image").bounding_box()
    for point, action in (start, page.mouse.down), (end, page.mouse.up):
        page.mouse.move(origin["x"] + scale * point[0], origin["y"] + scale * point[1], steps=2)
        action()


def enter_text(page, selector, text):
    page.fill(selector, text)
    page.press(selector, "Enter")


def test_proposals_from_filled_copies_become_a_template(page, sample_values):
    open_page(page, "template", "scans")
    page.select_option("#list", index=range(4))
    enter_text(page, "#name", "<b>crates_01")
    page.click("#add-sum")
    page.select_option("#list", index=5)
    enter_text(page, "#options", "pickup; post; courier")
    page.reload()
    template = FormTemplate.from_file(save_download(page, "downloads/template.json"))
    assert template.sums == (("field_5", tuple(f"<b>crates_0{n}" for n in range(1, 5))),)
    assert [field.length for field in template.fields] == [3] * 5 + [None] * 2
    table = read_forms("scans", template).to_dataframe()
    assert table.iloc[:, 2:-1].to_numpy().tolist() == [[*r.values()][1:] for r in sample_values]


def test_fields_are_drawn_repeated_moved_and_reopened(page):
    original = FormTemplate.from_file("template.json").fields
    open_page(page, "template", "template.json")
    page.keyboard.press("Control+a")
    page.keyboard.press("Delete")
    drag_mouse(page, (620, 460), (790, 510))
    drag_mouse(page, (790, 510), (812, 524))  # The handle.
    page.select_option("#type", "integer")
    enter_text(page, "#name", "row_1")
    drag_mouse(page, (600, 800), (792, 864))
    drag_mouse(page, (700, 830), (720, 842))
    page.locator(".box").first.click(modifiers=["Shift"])
    page.fill("#count", "5")
    page.click("#repeat")
    page.keyboard.press("Delete")
    page.keyboard.press("Control+z")
    enter_text(page, "#name", "page")
    page.keyboard.press("Control+s")
    assert 'The name "page"' in page.inner_text("#status")
    page.click("#undo")
    saved = FormTemplate.from_file(save_download(page, "saved.json")).fields
    assert [(field.name, field.type) for field in saved] == [
        (f"row_{number}", "integer") for number in range(1, 6)
    ]
    np.testing.assert_allclose([f.box for f in saved], [f.box for f in original[:5]], atol=3)
    page.set_input_files("#file", "template.json")
    page.wait_for_function("() => document.querySelectorAll('.box').length === 7")
    reopened = json.loads(save_download(page, "reopened.json").read_text())
    expected = json.loads(Path("template.json").read_text())
    assert (reopened["sums"], reopened["pages"][0]["fields"]) == (
        expected["sums"],
        expected["pages"][0]["fields"],
    )


def test_copies_of_two_pages_give_two_blanks(page):
    pages = [*synthetic_forms.fill_pages(), *synthetic_forms.fill_pages({"id": "9136"})]
    pages[0].save("forms.tif", save_all=True, append_images=pages[1:])
    open_page(page, "template", "forms.tif")
    assert page.locator("#page option").count() == 2


def test_fillable_pdf_gives_its_own_fields(page):
    widgets = [
        "/FT/Tx/T(zip)/Ff 16777216/MaxLen 5/Rect[20 150 120 170]",
        "/FT/Ch/T(town)/Opt[(Oslo)(Bern)]/Rect[20 110 120 130]",
        "/FT/Btn/T(page)/Rect[20 70 30 80]",
        "/Parent 9 0 R/AP<</N<</S 10 0 R>>>>/Rect[20 30 30 40]",
        "/Parent 9 0 R/AP<</N<</M 10 0 R>>>>/Rect[50 30 60 40]",
    ]
    objects = [
        "/Type/Catalog/Pages 2 0 R/AcroForm<</Fields[4 0 R 5 0 R 6 0 R 9 0 R]>>",
        "/Type/Pages/Kids[3 0 R]/Count 1",
        "/Type/Page/Parent 2 0 R/MediaBox[0 0 200 200]/Annots[4 0 R 5 0 R 6 0 R 7 0 R 8 0 R]",
        *(f"/Type/Annot/Subtype/Widget/F 4{widget}" for widget in widgets),
        "/FT/Btn/Ff 32768/T(size)/Kids[7 0 R 8 0 R]",
        "/Subtype/Form",
    ]
    body = "".join(f"{number} 0 obj<<{text}>>\nendobj\n" for number, text in enumerate(objects, 1))
    Path("form.pdf").write_text(f"%PDF-1.7\n{body}trailer<</Root 1 0 R>>\n%%EOF")
    open_page(page, "template", "form.pdf")
    template = FormTemplate.from_file(save_download(page, "saved.json"))
    assert [(f.name, f.type, f.length, f.choices, [*f.options]) for f in template.fields] == [
        ("zip", "text", 5, None, []),
        ("town", "text", None, ("Oslo", "Bern"), []),
        ("page_2", "checkbox", None, None, []),
        ("size", "choice", None, None, ["S", "M"]),
    ]
    box = np.array(template.fields[0].box) * 200 / len(template.pages[0].image)
    np.testing.assert_allclose(box, [20, 30, 120, 50], atol=0.2)


def test_review_saves_the_corrected_spreadsheet(page, sample_values):
    open_page(page, "review", "scans", "--form", "template.json", "--cut-off", "1", "--count", "3")
    assert (page.inner_text("#field"), page.inner_text("#name")) == (
        "apples",
        "scans/order-01.jpg, page 1",
    )
    page.keyboard.type("=1+1\n\n")
    with save_download(page, "corrected.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert rows[0]["needs_review"].startswith("plums;")
    sample_values[0]["apples"] = "'=1+1"
    assert [{name: row[name] for name in sample_values[0]} for row in rows] == sample_values
