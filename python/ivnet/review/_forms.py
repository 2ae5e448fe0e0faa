"""Fills review.html with the fields of forms that need a review, and with their spreadsheet."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ivnet._utils.errors import ErrorHandler
from ivnet._utils.text import escape_control_characters
from ivnet._utils.types import StrPath
from ivnet._validation.checks import require
from ivnet.output import HTML_SUFFIXES, check_output_path, encode_data_url
from ivnet.prediction import DEFAULT_THRESHOLD, Predictor
from ivnet.review._page import ReviewReport, write_items

if TYPE_CHECKING:
    from ivnet.forms import FormResult, FormTemplate

_MAX_ALTERNATIVES = 3


def write_form_review_page(
    inputs: Sequence[StrPath],
    output: StrPath,
    template: "FormTemplate | StrPath",
    predictor: Predictor | None = None,
    *,
    count: int = 5000,
    threshold: float = DEFAULT_THRESHOLD,
    self_train: bool = False,
    overwrite: bool = False,
    n_jobs: int | None = None,
    on_error: ErrorHandler | None = None,
) -> ReviewReport:
    """Write a self-contained page on which to correct forms, and to save their spreadsheet.

    Parameters
    ----------
    inputs, template, predictor, threshold, self_train, n_jobs, on_error
        As for `ivnet.forms.read_forms`.
    output : path
        The HTML file.
    count : int
        The maximum number of fields. Any later ones stay under needs_review.
    overwrite : bool
        Replace an existing `output`.

    Returns
    -------
    ReviewReport
    """
    from ivnet.forms import iter_forms, resolve_template

    check_output_path(Path(output), inputs, overwrite, HTML_SUFFIXES)
    template = resolve_template(template)
    columns, rows, items, flagged_count = template.columns, list[Any](), list[Any](), 0
    forms = iter_forms(
        inputs,
        template,
        predictor,
        threshold=threshold,
        self_train=self_train,
        keep_pages=True,
        n_jobs=n_jobs,
        on_error=on_error,
    )
    for form in forms:
        for name in form.needs_review[: count - len(items)]:
            items.append(_encode_field(form, name) | {"cell": [len(rows), columns.index(name)]})
        flagged_count += len(form.needs_review)
        rows.append([*map(escape_control_characters, form.to_rows().values[0])])
    require(rows, "no form could be read")
    title = "Fields that need a review"
    content = {"title": title, "areFields": True, "classes": [], "sheet": [columns, *rows]}
    return write_items(content, items, flagged_count - len(items), Path(output), overwrite)


def _encode_field(form: "FormResult", name: str) -> dict[str, Any]:
    result, region = form.fields[name], form.fields[name].region
    ranked = (result.value, result.confidence), *result.alternatives[:_MAX_ALTERNATIVES]
    note = " (it differs from the sum of its terms)" if name in form.violated_sums else ""
    view = region.draw_surroundings(form.page_pixels[region.document, region.page])
    return {
        "field": name + note,
        "name": escape_control_characters(f"{region.document}, page {region.page}"),
        "options": [(value, f"{confidence:.0%}") for value, confidence in ranked],
        "image": encode_data_url(view),
    }
