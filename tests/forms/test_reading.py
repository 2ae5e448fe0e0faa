"""Registration, each type of field, and the grouping of pages."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw

import synthetic_forms
from ivnet.forms import FormTemplate, iter_forms, read_forms


def get_values(form):
    return {name: result.value for name, result in form.fields.items()}


def drop_input(row):
    return {name: value for name, value in row.items() if name != "input"}


def read_page(page):
    page.save("page.png", compress_level=1)
    (form,) = read_forms("page.png", "template.json")
    return form


@pytest.fixture(scope="module")
def two_page_template(tmp_path_factory):
    return FormTemplate.from_file(synthetic_forms.write_template(tmp_path_factory.mktemp("form")))


def test_results_do_not_depend_on_the_batch_or_the_thread_count(sample_values):
    forms = read_forms("scans", "template.json", n_jobs=2)
    table = forms.to_dataframe()
    assert table.drop(columns=["page", "needs_review"]).to_dict("records") == sample_values
    assert not table["needs_review"].any()
    alone = read_forms(forms[3].input, "template.json", n_jobs=1).to_dataframe("fields")
    fields = forms.to_dataframe("fields").query("form == 3")
    assert alone["confidence"].tolist() == fields["confidence"].tolist()


def test_rotated_scaled_and_photographed_pages_give_the_same_values(sample_values):
    page = Image.open("scans/order-03.jpg")
    variants = [
        page.rotate(180),
        page.rotate(90, expand=True).resize((1000, 707), Image.Resampling.LANCZOS).convert("RGB"),
        page.resize((2800, 3960)).point(lambda value: 255 * (value > 150)).convert("1"),
        synthetic_forms.simulate_photo(page, 130),
    ]
    variants[0].save("pages.tif", save_all=True, append_images=variants[1:])
    forms = read_forms("pages.tif", "template.json")
    assert [*map(get_values, forms)] == [drop_input(sample_values[2])] * len(variants)
    upright = read_page(page).fields["total"].region.polygon
    polygons = [form.fields["total"].region.polygon for form in forms]
    np.testing.assert_allclose(polygons[0], np.array(page.size) - 1 - upright, atol=2)
    np.testing.assert_allclose(polygons[2], upright * 2800 / 1240, atol=5)


def test_every_type_is_read_through_captions_and_a_watermark(two_page_template, tmp_path):
    first, second = synthetic_forms.fill_pages()
    photos = [synthetic_forms.simulate_photo(page, 8) for page in (first, second)]
    first.save(tmp_path / "forms.pdf", save_all=True, append_images=[second, *photos], quality=90)
    forms = read_forms(tmp_path / "forms.pdf", two_page_template)
    assert [(form.page, get_values(form)) for form in forms] == [
        (page, synthetic_forms.VALUES) for page in (1, 3)
    ]
    assert forms[1].fields["code"].region.page == 4
    assert not {"children", "code", "agrees", "days"} & {*forms[0].needs_review}


def test_pages_of_different_forms_are_never_joined(two_page_template, sample_values):
    first, second = synthetic_forms.fill_pages()
    foreign, blank = Image.open("scans/order-01.jpg"), Image.new("L", first.size, 240)
    pages = [second, first, first, blank, second, first, foreign, second]
    pages[0].save("forms.tif", save_all=True, append_images=pages[1:])
    errors = []
    with pytest.warns(UserWarning, match="page 4 is blank"):
        forms = read_forms("forms.tif", two_page_template, on_error=errors.append)
    assert [form.page for form in forms] == [3]
    assert [str(error).split(" of 2")[0].split(";")[0] for error in errors] == [
        "forms.tif: page 1: the form lacks its page 1",
        "forms.tif: page 2: the form lacks its page 2",
        "forms.tif: page 6: the form lacks its page 2",
        "forms.tif: page 7: does not match the template",
        "forms.tif: page 8: the form lacks its page 1",
    ]


def test_same_boxes_under_other_text_are_another_form(sample_values):
    page = synthetic_forms.draw_blank(1)
    page.paste(Image.open("blank.png").crop((560, 400, 1240, 1240)), (560, 400))
    with pytest.raises(ValueError, match=r"page\.png: page 1: does not match the template"):
        read_page(page)


def test_swapped_captions_need_a_review(sample_values):
    page = Image.open("blank.png")
    first, second = (page.crop((250, top, 600, top + 64)) for top in (460, 724))
    page.paste(first, (250, 724))
    page.paste(second, (250, 460))
    assert {"apples", "cherries"} <= {*read_page(page).needs_review}


def test_like_pages_are_told_apart_and_a_reversed_stack_needs_a_review(sample_values):
    template, pages = json.loads(Path("template.json").read_text()), []
    for index, field in enumerate(template["pages"].pop()["fields"][:2]):
        pages.append(Image.open("blank.png"))
        ImageDraw.Draw(pages[index]).text((800, 140), ["Front", "Back"][index], font_size=40)
        pages[index].save(f"{index}.png")
        template["pages"].append({"image": f"{index}.png", "fields": [field]})
    Path("template.json").write_text(json.dumps({"pages": template["pages"]}))

    def read_stack(indices):
        first, *others = (pages[index].copy() for index in indices)
        first.save("stack.tif", save_all=True, append_images=others)
        forms = read_forms("stack.tif", "template.json", on_error=lambda _: None)
        return [(form.page, form.needs_review) for form in forms]

    assert read_stack([0, 0, 1]) == [(2, ())]
    assert read_stack([1, 0, 1, 0]) == [(2, ("apples", "pears"))]


def test_text_in_an_option_is_no_mark_and_a_circle_needs_a_review(sample_values):
    page = Image.open("blank.png")
    ImageDraw.Draw(page).text((724, 1004), "W", font_size=36, stroke_width=1)
    page.save("blank.png")
    ImageDraw.Draw(page).line([624, 1004, 660, 1040], fill=40, width=3)
    ImageDraw.Draw(page).ellipse([604, 1164, 680, 1240], outline=40, width=3)
    form = read_page(page)
    assert (form.fields["delivery"].value, form.needs_review) == ("pickup", ("paid",))


def test_box_determines_the_weight_of_its_digit(sample_values):
    template, page = json.loads(Path("template.json").read_text()), Image.open("blank.png")
    for field in template["pages"][0]["fields"][:2]:
        field |= {"type": "decimal", "decimals": 1}
    Path("template.json").write_text(json.dumps(template))
    synthetic_forms.write_digits(page, "23", 620, 494)
    synthetic_forms.write_digits(page, "23", 684, 582)
    assert [*get_values(read_page(page)).values()][:2] == ["23.0", "2.3"]


def test_cropped_field_is_an_error(sample_values):
    with pytest.raises(ValueError, match="the field 'apples' extends beyond the image"):
        read_page(Image.open("scans/order-01.jpg").transform((780, 1754), 0, (1, 0, 0, 0, 1, 0)))


def test_covered_field_needs_a_review(sample_values):
    page = Image.open("blank.png")
    page.paste(255, (600, 1160, 700, 1250))
    assert read_page(page).needs_review == ("paid",)


def test_low_handwriting_is_kept_and_a_wrong_total_is_flagged(sample_values):
    page = Image.open("blank.png")
    for row, text in enumerate(["023", "045", "002", "030", "205"]):
        synthetic_forms.write_digits(page, text, 620, 460 + 88 * row + 54)
    form = read_page(page)
    assert [*get_values(form).values()][:5] == ["23", "45", "2", "30", "205"]
    assert (form.violated_sums, "total" in form.needs_review) == (("total",), True)


def test_erased_and_conflicting_marks_need_a_review(sample_values):
    page = Image.open("blank.png")
    draw = ImageDraw.Draw(page)
    for left, top, fill in (620, 1000, 60), (820, 1000, 60), (620, 1180, 205):
        draw.ellipse([left + 5, top + 5, left + 39, top + 39], fill=fill)
    form = read_page(page)
    assert form.needs_review == ("delivery", "paid")
    assert [form.fields[name].value for name in form.needs_review] == ["pickup;courier", ""]


def test_filled_reference_hides_no_handwriting(sample_values):
    reference = Image.open("blank.png")
    for row in range(5):
        synthetic_forms.write_digits(reference, "000" if row % 4 else "028", 620, 496 + 88 * row)
    ImageDraw.Draw(reference).rectangle([624, 1004, 660, 1040], fill=30)
    reference.save("blank.png")
    forms = read_forms(["blank.png", "scans"], "template.json")
    assert [*get_values(forms[0]).values()] == ["28", "0", "0", "0", "28", "pickup", ""]
    assert [*map(get_values, forms[1:])] == [*map(drop_input, sample_values)]


def test_printed_decimal_point_is_not_lost(sample_values):
    blank, template = Image.open("blank.png"), json.loads(Path("template.json").read_text())
    ImageDraw.Draw(blank).ellipse([736, 508, 743, 515], fill=0)
    blank.save("blank.png")
    template["pages"][0]["fields"][0]["type"] = "decimal"
    Path("template.json").write_text(json.dumps(template))
    assert read_page(blank).fields["apples"].value == ""
    synthetic_forms.write_digits(blank, "235", 620, 494)
    assert read_page(blank).fields["apples"].value == "23.5"


def test_forms_are_streamed(sample_values):
    def iter_inputs():
        yield from ["scans/order-01.jpg"] * 24
        pytest.fail("the inputs were read ahead")

    assert next(iter_forms(iter_inputs(), "template.json", n_jobs=2)).page == 1


@pytest.mark.parametrize(
    ("name", "split", "empty_value", "min_accuracy"),
    [("tallies", "train", "0", 0.96), ("answer-sheets", "test", "", 0.995)],
)
def test_accuracy_on_real_forms(data_directory, name, split, empty_value, min_accuracy):
    directory = data_directory / name
    with (directory / f"{split}.csv").open() as file:
        rows = np.array(list(csv.reader(file))[1:16])
    table = read_forms(
        [directory / f for f in rows[:, 0]], directory / "template.json"
    ).to_dataframe()
    is_correct = table.iloc[:, 2:-1].replace("", empty_value).to_numpy() == rows[:, 1:]
    assert is_correct.mean() >= min_accuracy
    assert is_correct[table["needs_review"] == ""].mean() > 0.99
