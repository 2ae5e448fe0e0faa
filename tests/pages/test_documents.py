"""Every page of a TIFF or PDF is decoded, from any source and any thread."""

import io
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import synthetic_pages
from cli_runner import run_cli
from ivnet import FieldReader, pages
from ivnet.pages import _reading

TABLE = [["12", "7.5", "3"], ["41", "5", "480"]]
TEXT_WIDGET = "/Subtype/Widget/Rect[20 20 180 80]/F 4/DA(/Helv 30 Tf 0 g)"
WIDGETS = {
    "stored appearance": f"{TEXT_WIDGET}/FT/Tx/T(a)/V(4719)/AP<</N 5 0 R>>",
    "value only": f"{TEXT_WIDGET}/FT/Tx/T(a)/V(4719)",
    "value in the parent": f"{TEXT_WIDGET}/Parent 6 0 R",
}


@pytest.fixture(autouse=True)
def _working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def generate_pages(mode, count=3):
    """Return pages of random pixels, which differ in content and in palette."""
    rng = np.random.default_rng(0)
    arrays = [rng.integers(0, 256, (30, 20, 3), np.uint8) for _ in range(count)]
    return [
        Image.fromarray(array).convert(mode, palette=Image.Palette.ADAPTIVE) for array in arrays
    ]


def encode_pages(images, file_format, **options):
    stream = io.BytesIO()
    images[0].save(stream, file_format, save_all=True, append_images=images[1:], **options)
    return stream.getvalue()


def build_form(widget, has_acroform):
    drawing = "0 g 10 10 100 30 re f"
    font = "/DR<</Font<</Helv<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>"
    form = f"/AcroForm<</Fields[{6 if 'Parent' in widget else 4} 0 R]{font}>>"
    objects = [
        f"<</Type/Catalog/Pages 2 0 R{form if has_acroform else ''}>>",
        "<</Type/Pages/Kids[3 0 R]/Count 1>>",
        "<</Type/Page/Parent 2 0 R/MediaBox[0 0 200 100]/Annots[4 0 R]>>",
        f"<</Type/Annot{widget}>>",
        f"<</Subtype/Form/BBox[0 0 160 60]/Length {len(drawing)}>>stream\n{drawing}\nendstream",
        "<</FT/Tx/T(a)/V(4719)/Kids[4 0 R]>>",
    ]
    return encode_pdf(objects)


def build_merged_form(values, layout, has_appearance):
    """Return a PDF with one page for each of `values`, whose text fields all have the same name.

    `layout` says where the value is stored. Without `has_appearance`, /NeedAppearances is set.
    """
    objects, page_references, field_references = [], "", ""
    font = "<</Font<</Helv<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>"
    for value in values:
        page, widget, appearance, parent, sibling = (
            f"{len(objects) + offset} 0 R" for offset in range(3, 8)
        )
        field = f"/FT/Tx/T(a)/V({value})"
        entries = {
            "widget": field,
            "missing parent": "/Parent 999 0 R",
            "unrelated parent": f"/Parent {sibling}",
        }.get(layout, f"/Parent {parent}")
        if has_appearance:
            entries += f"/AP<</N {appearance}>>"
        kids = f"{sibling} {widget}" if layout == "shared parent" else widget
        sibling_entries = f"/Parent {parent}" if layout == "shared parent" else "/FT/Btn/T(b)"
        drawing = f"BT /Helv 30 Tf 10 20 Td ({value}) Tj ET"
        objects += [
            f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 200 100]/Annots[{widget}]>>",
            f"<</Type/Annot{TEXT_WIDGET}{entries}>>",
            f"<</Subtype/Form/BBox[0 0 160 60]/Resources{font}/Length {len(drawing)}>>"
            f"stream\n{drawing}\nendstream",
            f"<<{field}/Kids[{kids}]>>",
            f"<</Type/Annot{TEXT_WIDGET}{sibling_entries}>>",
        ]
        page_references += f"{page} "
        field_references += f"{parent if layout in ('parent', 'shared parent') else widget} "
    form = f"/Fields[{field_references}]/DR{font}/NeedAppearances {str(not has_appearance).lower()}"
    catalog = f"<</Type/Catalog/Pages 2 0 R/AcroForm<<{form}>>>>"
    page_tree = f"<</Type/Pages/Kids[{page_references}]/Count {len(values)}>>"
    return encode_pdf([catalog, page_tree, *objects])


def encode_pdf(objects):
    body = "".join(f"{number} 0 obj{text}\nendobj\n" for number, text in enumerate(objects, 1))
    return f"%PDF-1.7\n{body}trailer<</Root 1 0 R>>\n%%EOF".encode()


@pytest.mark.parametrize("mode", ["1", "L", "P", "RGB"])
@pytest.mark.parametrize("options", [{}, {"compression": "tiff_lzw"}, {"big_tiff": True}], ids=str)
def test_each_tiff_page_has_its_own_pixels(mode, options):
    images = generate_pages(mode)
    Path("pages.tif").write_bytes(encode_pages(images, "TIFF", **options))
    decoded = list(pages.iter_pages("pages.tif"))
    assert [number for number, _ in decoded] == [1, 2, 3]
    for (_, pixels), image in zip(decoded, images, strict=True):
        assert_array_equal(pixels, image.convert("L" if mode in "1L" else "RGB"))


def test_tiff_pages_may_differ_in_mode_and_size():
    images = [
        generate_pages(mode)[0].resize((20 + len(mode), 30)) for mode in ("P", "RGB", "1", "P", "L")
    ]
    for (_, pixels), image in zip(
        pages.iter_pages(encode_pages(images, "TIFF")), images, strict=True
    ):
        assert_array_equal(pixels, image.convert("L" if image.mode in "1L" else "RGB"))


@pytest.mark.parametrize("widget", WIDGETS)
def test_form_fields_are_drawn_without_an_acroform(widget):
    (_, original), (_, merged) = (
        next(pages.iter_pages(build_form(WIDGETS[widget], has_acroform)))
        for has_acroform in (True, False)
    )
    assert np.mean(original < 128) > 0.01
    assert_array_equal(merged, original)


@pytest.mark.parametrize(
    ("layout", "has_appearance"),
    [
        ("widget", False),
        ("widget", True),
        ("parent", False),
        ("parent", True),
        ("shared parent", True),
        ("missing parent", True),
        ("unrelated parent", True),
    ],
)
def test_each_page_of_a_merged_form_has_its_own_value(layout, has_appearance):
    values = ["130", "140", ""]
    merged = pages.iter_pages(build_merged_form(values, layout, has_appearance))
    for (_, pixels), value in zip(merged, values, strict=True):
        [(_, expected)] = pages.iter_pages(build_merged_form([value], "widget", has_appearance))
        assert np.any(expected < 128) == bool(value)
        assert_array_equal(pixels, expected)


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        ("missing parent", "page 1.*no field definition"),
        ("unrelated parent", "page 1.*no field definition"),
        ("shared parent", "page 2.*duplicate name"),
    ],
)
def test_form_value_that_cannot_be_drawn_raises(layout, message):
    with pytest.raises(ValueError, match=message):
        list(pages.iter_pages(build_merged_form(["130", "140"], layout, has_appearance=False)))


@pytest.mark.parametrize("state", ["Yes", "Off"])
def test_check_mark_is_drawn_and_read_with_low_confidence(state):
    widget = f"/Subtype/Widget/Rect[80 30 120 70]/F 4/FT/Btn/T(a)/V/{state}/AS/{state}/MK<</CA(4)>>"
    document = build_form(widget, True).replace(b"/Fields", b"/NeedAppearances true/Fields")
    [(_, pixels)] = pages.iter_pages(document)
    assert np.any(pixels < 128) == (state == "Yes")
    (result,) = FieldReader.digits().read([pixels[::8, ::8]])
    assert result.confidence < 0.9 if state == "Yes" else result.text == ""


def test_truncated_tiff_reports_its_missing_pages():
    images, errors = generate_pages("L"), []
    content = encode_pages(images, "TIFF")
    truncated = content[: content.index(images[1].tobytes()) - 20]
    assert [number for number, _ in pages.iter_pages(truncated, errors.append)] == [1]
    assert ["page 2: is missing" in str(error) for error in errors] == [True]


def test_pdf_pages_are_rendered_from_many_threads():
    documents = [encode_pages(generate_pages("RGB", count), "PDF") for count in (1, 2)]
    documents.append(build_form(WIDGETS["value only"], False))

    def render_checksums(document):
        return [hash(pixels.tobytes()) for _, pixels in pages.iter_pages(document)]

    expected = [render_checksums(document) for document in documents]
    with ThreadPoolExecutor(6) as executor:
        assert list(executor.map(render_checksums, 8 * documents)) == 8 * expected


@pytest.mark.parametrize("extension", ["pdf", "png"])
@pytest.mark.parametrize("name", ["~scan", "pipe"])
def test_page_is_read_from_a_pipe_or_a_name_with_a_tilde(name, extension):
    path = Path(f"{name}.{extension}" if name == "~scan" else name)
    stream = io.BytesIO()
    synthetic_pages.draw_table(TABLE).image().crop((0, 0, 1240, 900)).save(stream, extension)
    content = stream.getvalue() + b"\n" * 2**18  # A large file is opened by its name.
    if name == "pipe":
        os.mkfifo(path)
        threading.Thread(target=path.write_bytes, args=[content], daemon=True).start()
    else:
        path.write_bytes(content)
    assert run_cli("read", path, "--table").out == "12,7.5,3\n41,5,480\n"


def test_jobs_limits_opencv(monkeypatch):
    synthetic_pages.draw_table(TABLE).image().save("page.png")
    initial_count, thread_counts, find_tables = (
        cv2.getNumThreads(),
        [],
        _reading.detect_table_candidates,
    )

    def record_thread_count(page):
        thread_counts.append(cv2.getNumThreads())
        return find_tables(page)

    monkeypatch.setattr(_reading, "detect_table_candidates", record_thread_count)
    run_cli("read", "page.png", "--table", "--jobs", 1)
    assert (thread_counts, cv2.getNumThreads()) == ([1], initial_count)
