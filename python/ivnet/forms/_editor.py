"""Fills editor.html, the page on which users mark a form's fields."""

import json
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from ivnet._utils.errors import ErrorHandler, raise_error
from ivnet._utils.types import Array, StrPath
from ivnet._validation.checks import require
from ivnet.forms._assembly import limit_library_threads
from ivnet.forms._blank import collect_copies
from ivnet.forms._proposals import Proposal, propose_fields
from ivnet.forms._template import MAX_PAGES, RESERVED_NAMES, TYPE_KEYS, FormTemplate
from ivnet.output import HTML_SUFFIXES, check_output_path, encode_data_url, write_html_page
from ivnet.pages import PdfWidget, iter_input_pages, iter_pages, list_pdf_widgets

_SOURCE = Path(__file__).with_name("editor.html")

DraftPage = tuple[Array, list[Proposal]]


def write_template_editor(
    inputs: Sequence[StrPath],
    output: StrPath,
    *,
    overwrite: bool = False,
    n_jobs: int | None = None,
    on_error: ErrorHandler | None = None,
) -> int:
    """Write a self-contained page on which to mark a form's fields and save its template.

    Parameters
    ----------
    inputs : sequence of path
        A blank form, filled copies, a fillable PDF, or a JSON template to edit.
    output : path
        The HTML file.
    overwrite : bool
        Replace an existing `output`.
    n_jobs : int, optional
    on_error : callable, optional
        Called with the error of each unreadable input, which is skipped. By default it is raised.

    Returns
    -------
    int
        The number of fields with which the page starts.
    """
    check_output_path(Path(output), inputs, overwrite, HTML_SUFFIXES)
    first, sums = Path(inputs[0]), []
    if first.suffix.lower() == ".json":
        require(len(inputs) == 1, f"{first} is a template, so it must be the only input")
        images = [page.image for page in FormTemplate.from_file(first).pages]
        saved = json.loads(first.read_bytes())
        pages = list(zip(images, (page["fields"] for page in saved["pages"]), strict=True))
        sums = saved.get("sums", [])
    elif not (pages := _import_pdf_fields(first)):
        with limit_library_threads():
            groups = collect_copies(iter_input_pages(inputs), n_jobs, on_error or raise_error)
            pages = [(~blank, propose_fields(blank, copies, n_jobs)) for blank, copies in groups]
    fields = [field for _, page_fields in pages for field in page_fields]
    for number, field in enumerate(fields, 1):
        field.setdefault("name", f"field_{number:0{len(str(len(fields)))}}")
    content = {
        "template": {
            "pages": [{"image": encode_data_url(image), "fields": items} for image, items in pages],
            "sums": sums,
        },
        "typeKeys": TYPE_KEYS,
        "reservedNames": RESERVED_NAMES,
    }
    write_html_page(_SOURCE, content, Path(output), overwrite)
    return len(fields)


def _import_pdf_fields(path: Path) -> list[DraftPage]:
    """Return the pages and fields of a fillable PDF, or nothing for any other input."""
    if path.suffix.lower() != ".pdf" or not any(widgets := list_pdf_widgets(path, MAX_PAGES + 1)):
        return []
    require(len(widgets) <= MAX_PAGES, f"{path} has more than the limit of {MAX_PAGES} pages")
    used_names = set(RESERVED_NAMES)
    return [
        (image, [*_convert_widgets(page_widgets, image.shape, used_names)])
        for (_, image), page_widgets in zip(iter_pages(path), widgets, strict=True)
    ]


def _convert_widgets(
    widgets: Sequence[PdfWidget], shape: tuple[int, ...], used_names: set[str]
) -> Iterator[Proposal]:
    def scale_box(widget: PdfWidget) -> Any:
        return np.rint(np.multiply(widget.box, shape[1::-1] * 2)).astype(int).tolist()

    for widget in widgets:
        # Buttons that share a name are the options of one choice.
        buttons = [other for other in widgets if other.is_button and other.name == widget.name]
        if widget.is_button and widget is not buttons[0]:
            continue
        stem = widget.name.replace(";", ",").strip() or "field"
        name = next(
            n for n in (f"{stem}_{i}" if i > 1 else stem for i in count(1)) if n not in used_names
        )
        used_names.add(name)
        field: Proposal = {"name": name, "type": "text", "box": scale_box(widget)}
        if widget.is_button and len(buttons) > 1:
            values = [button.value.replace(";", ",").strip() for button in buttons]
            if len({*values} - {""}) < len(values):
                values = [str(number) for number in range(1, len(values) + 1)]
            options = dict(zip(values, map(scale_box, buttons), strict=True))
            field = {"name": name, "type": "choice", "options": options}
        elif widget.is_button:
            field["type"] = "checkbox"
        elif widget.choices:
            field["choices"] = widget.choices
        elif widget.box_count:
            field["length"] = widget.box_count
        yield field
