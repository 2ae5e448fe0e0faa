"""Renders PDF pages with PDFium, including their filled form fields."""

import ctypes
import io
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
import pypdfium2 as pdfium

from ivnet._imaging.files import check_size
from ivnet._utils.types import Array
from ivnet.pages._documents import PdfWidget
from ivnet.pages._preprocessing import MAX_PAGE_SIZE

# PDFium is not thread-safe, even across documents. Every object is closed under this lock, so
# that the garbage collector never calls PDFium from another thread.
_pdfium_lock = threading.Lock()
os.register_at_fork(
    before=_pdfium_lock.acquire,
    after_in_parent=_pdfium_lock.release,
    after_in_child=_pdfium_lock.release,
)

_TEXT_FIELD_TYPES = (
    pdfium.raw.FPDF_FORMFIELD_TEXTFIELD,
    pdfium.raw.FPDF_FORMFIELD_COMBOBOX,
    pdfium.raw.FPDF_FORMFIELD_LISTBOX,
)
_COMB_FLAG = 1 << 24
_BOX_SCALE = 100_000
# As a fraction of the page. Smaller widgets hold hidden data.
_MIN_WIDGET_SIZE = 0.004
_HIDDEN_FLAGS = pdfium.raw.FPDF_ANNOT_FLAG_HIDDEN | pdfium.raw.FPDF_ANNOT_FLAG_NOVIEW


class _FormDocument(pdfium.PdfDocument):  # type: ignore[misc]
    """A document whose widgets are drawn even if splitting or merging removed its /AcroForm."""

    def get_formtype(self) -> Any:
        return super().get_formtype() or pdfium.raw.FORMTYPE_ACRO_FORM


def list_pdf_pages(stream: IO[bytes], path: Any, max_pages: int) -> list[Callable[[], Array]]:
    """Return a function that renders each of the first `max_pages` pages of a PDF.

    `stream` is `open_stream(path)`.
    """
    # pypdfium2 would take a relative path that starts with "~" for a home directory.
    source = stream.getvalue() if isinstance(stream, io.BytesIO) else Path(path).absolute()
    try:
        with _pdfium_lock, closing(pdfium.PdfDocument(source)) as document:
            page_count = len(document)
    except pdfium.PdfiumError as error:
        if error.err_code in (pdfium.raw.FPDF_ERR_PASSWORD, pdfium.raw.FPDF_ERR_SECURITY):
            raise ValueError("is protected; save a copy without the password") from None
        raise ValueError("is damaged, or is not a PDF document") from None
    return [partial(_render_page, source, index) for index in range(min(page_count, max_pages))]


def _render_page(source: bytes | Path, index: int) -> Array:
    # An open document caches all that it has parsed, so each page opens its own.
    with _pdfium_lock, closing(_FormDocument(source)) as document:
        with closing(document[index]) as page:
            _repair_widgets(page, source, index)
        document.init_forms()
        page = document[index]
        for image in page.get_objects([pdfium.raw.FPDF_PAGEOBJ_IMAGE]):
            check_size(*image.get_px_size())
        scale = (MAX_PAGE_SIZE - 1) / max(page.get_size())
        with closing(page.render(scale, grayscale=True)) as bitmap:
            return np.array(bitmap.to_numpy())


def _repair_widgets(page: Any, source: bytes | Path, index: int) -> None:
    """Make each widget of `page`, which is page `index` of `source`, draw its own value.

    PDFium gives all fields of one name the value of the first, and does not draw a widget whose
    /Parent is lost. Both occur in merged documents. Must be called before `init_forms`.
    """
    widget_indices = {widget_index for widget_index, _ in _iter_widgets(page)}
    if not widget_indices:
        return
    # Loading a form overwrites appearances, so values are read from other instances of `source`.
    # A one-page copy has no name conflicts, but lacks the /AcroForm fonts and flags to render with.
    with (
        closing(pdfium.PdfDocument(source)) as original,
        closing(_FormDocument(pdfium.raw.FPDF_CreateNewDocument())) as copy,
    ):
        copy.import_pages(original, [index])
        expected = _read_field_values(copy, 0, widget_indices)
    with closing(_FormDocument(source)) as document:
        values = _read_field_values(document, index, set())
    conflicts = {key for key in values.keys() & expected.keys() if values[key] != expected[key]}
    if conflicts:
        _rename_fields(page, conflicts)
        with closing(_FormDocument(source)) as document:
            values = _read_field_values(document, index, conflicts)
    for widget_index, widget in _iter_widgets(page):
        if widget_index in values:
            continue
        if pdfium.raw.FPDFAnnot_HasKey(widget, b"AP"):
            _set_string(widget, b"Subtype", "Stamp")  # Drawn from /AP, without a field.
        elif any(pdfium.raw.FPDFAnnot_HasKey(widget, key) for key in (b"Parent", b"V")):
            cause = "a duplicate name" if widget_index in conflicts else "no field definition"
            raise ValueError(
                f"has a form widget with {cause} and no stored appearance, so its value cannot be "
                "drawn; if the PDF was merged or split, read the original files"
            )


def _iter_widgets(page: Any) -> Iterator[tuple[int, Any]]:
    """Yield the annotation index and the handle of each visible widget of `page`."""
    for index in range(pdfium.raw.FPDFPage_GetAnnotCount(page)):
        with _closing_annotation(pdfium.raw.FPDFPage_GetAnnot(page, index)) as annotation:
            is_widget = pdfium.raw.FPDFAnnot_GetSubtype(annotation) == pdfium.raw.FPDF_ANNOT_WIDGET
            if is_widget and not pdfium.raw.FPDFAnnot_GetFlags(annotation) & _HIDDEN_FLAGS:
                yield index, annotation


def _read_field_values(document: Any, index: int, renamed: set[int]) -> dict[int, str]:
    """Return the text of each widget of page `index` that has a field, by annotation index.

    The widgets in `renamed` are given unique names first. Buttons and signatures have empty text.
    """
    with closing(document[index]) as page:
        _rename_fields(page, renamed)
    document.init_forms()
    values = {}
    for widget_index, widget in _iter_widgets(document[index]):
        # Merging can leave /Parent pointing to an unrelated annotation.
        parent = pdfium.raw.FPDFAnnot_GetLinkedAnnot(widget, b"Parent")
        with _closing_annotation(parent):
            if parent and not pdfium.raw.FPDFAnnot_HasKey(parent, b"Kids"):
                continue
        # A renamed widget stays a control of its old field if that field's first kid has no /T.
        if pdfium.raw.FPDFAnnot_GetFormControlIndex(document.formenv, widget) < 0:
            continue
        field_type = pdfium.raw.FPDFAnnot_GetFormFieldType(document.formenv, widget)
        if field_type in _TEXT_FIELD_TYPES:
            get_value = pdfium.raw.FPDFAnnot_GetFormFieldValue
            values[widget_index] = _read_string(get_value, document.formenv, widget)
        else:
            values[widget_index] = ""
    return values


def _rename_fields(page: Any, widget_indices: set[int]) -> None:
    for index, widget in _iter_widgets(page):
        if index in widget_indices:
            _set_string(widget, b"T", f"ivnet-widget-{index}")


def _set_string(annotation: Any, key: bytes, value: str) -> None:
    buffer = (ctypes.c_ushort * (len(value) + 1))(*value.encode("ascii"))
    pdfium.raw.FPDFAnnot_SetStringValue(annotation, key, buffer)


@contextmanager
def _closing_annotation(annotation: Any) -> Iterator[Any]:
    try:
        yield annotation
    finally:
        pdfium.raw.FPDFPage_CloseAnnot(annotation)


def read_widgets(path: Path, max_pages: int) -> list[list[PdfWidget]]:
    """Return the fillable fields on each of the first `max_pages` pages."""
    with _pdfium_lock, closing(_FormDocument(path.absolute())) as document:
        document.init_forms()
        pages = (document[index] for index in range(min(len(document), max_pages)))
        return [[*_iter_fillable_widgets(document.formenv, page)] for page in pages]


def _iter_fillable_widgets(form: Any, page: Any) -> Iterator[PdfWidget]:
    raw = pdfium.raw
    for _, widget in _iter_widgets(page):
        field_type, rect = raw.FPDFAnnot_GetFormFieldType(form, widget), raw.FS_RECTF()
        is_button = field_type in (raw.FPDF_FORMFIELD_CHECKBOX, raw.FPDF_FORMFIELD_RADIOBUTTON)
        if not (is_button or field_type in _TEXT_FIELD_TYPES):
            continue
        raw.FPDFAnnot_GetRect(widget, rect)
        convert_point = pdfium.PdfPosConv(page, (0, 0, _BOX_SCALE, _BOX_SCALE, 0)).to_bitmap
        corners = [convert_point(rect.left, rect.top), convert_point(rect.right, rect.bottom)]
        box = np.sort(corners, axis=0).ravel().clip(0, _BOX_SCALE) / _BOX_SCALE
        max_length = ctypes.c_float()
        if raw.FPDFAnnot_GetFormFieldFlags(form, widget) & _COMB_FLAG:
            raw.FPDFAnnot_GetNumberValue(widget, b"MaxLen", max_length)
        indices = range(raw.FPDFAnnot_GetOptionCount(form, widget) if not is_button else 0)
        labels = (_read_string(raw.FPDFAnnot_GetOptionLabel, form, widget, i) for i in indices)
        if (box[2:] - box[:2]).min() > _MIN_WIDGET_SIZE:
            yield PdfWidget(
                _read_string(raw.FPDFAnnot_GetFormFieldName, form, widget),
                box.tolist(),
                is_button,
                _read_string(raw.FPDFAnnot_GetFormFieldExportValue, form, widget)
                if is_button
                else "",
                [label for label in labels if label.strip()],
                int(max_length.value),
            )


def _read_string(function: Callable[..., int], *arguments: Any) -> str:
    buffer = (ctypes.c_ushort * (function(*arguments, None, 0) // 2))()
    function(*arguments, buffer, ctypes.sizeof(buffer))
    return bytes(buffer).decode("utf-16-le", "replace").rstrip("\0")
