"""Reads a stack of forms, and holds the results."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import TYPE_CHECKING, Literal

from ivnet._utils.errors import ErrorHandler, raise_error
from ivnet._utils.types import Array, StrPath
from ivnet._validation.checks import check_choice, check_number, require
from ivnet.fields import Alternative
from ivnet.forms._assembly import ExtractedForm, iter_extracted_forms
from ivnet.forms._recognition import FormRecognizer, Hypotheses
from ivnet.forms._sums import is_satisfied
from ivnet.forms._template import KEY_COLUMNS, FormTemplate, resolve_template
from ivnet.output import Rows, Value
from ivnet.pages import Region
from ivnet.prediction import DEFAULT_THRESHOLD, Predictor

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

# A batch has about this many fields, and few forms, because they may hold their pages.
_BATCH_FIELD_COUNT = 512
_MAX_BATCH_SIZE = 8
# The total of a violated sum is wrong, or the writer's addition, or a term.
_MAX_VIOLATION_CONFIDENCE = 0.5


@dataclass(frozen=True)
class FieldValue:
    """The result for one field of one form.

    Attributes
    ----------
    value : str
        Empty for an empty field.
    confidence : float
        The probability that `value` is what the form shows.
    alternatives : tuple of (text, confidence)
        The next most probable values.
    region : ivnet.pages.Region
    """

    value: str
    confidence: float
    alternatives: tuple[Alternative, ...]
    region: Region


@dataclass(frozen=True, eq=False)
class FormResult:
    """The results for one form.

    Attributes
    ----------
    input : str
    page : int
        The file and the page, from 1, at which the form starts.
    fields : mapping of str to FieldValue
    needs_review : tuple of str
        The names of the fields below the confidence threshold.
    violated_sums : tuple of str
        The totals that differ from the sum of their terms. They have a confidence of at most 0.5.
    page_pixels : mapping
        With `keep_pages`, the image of each page by its file and number.
    """

    input: str
    page: int
    fields: Mapping[str, FieldValue]
    needs_review: tuple[str, ...]
    violated_sums: tuple[str, ...]
    page_pixels: Mapping[tuple[str, int], Array] = field(repr=False)

    def to_rows(self) -> Rows:
        """Return its row under `FormTemplate.columns`, with `needs_review` highlighted."""
        values = [result.value for result in self.fields.values()]
        flagged = set(self.needs_review)
        indices = [i for i, name in enumerate(self.fields, len(KEY_COLUMNS)) if name in flagged]
        row: list[Value] = [self.input, self.page, *values, ";".join(self.needs_review)]
        return Rows([row], [(0, index) for index in indices])

    def plot(self) -> "Figure":
        """Draw the first page that has fields, beside their values. It needs `keep_pages`."""
        from ivnet.plot import cells

        require(self.page_pixels, "plot needs the pages; read the forms with keep_pages=True.")
        results = [*self.fields.values()]
        key = results[0].region.document, results[0].region.page
        results = [r for r in results if (r.region.document, r.region.page) == key]
        columns = zip(*((r.region.polygon, r.value, r.confidence) for r in results), strict=True)
        return cells(self.page_pixels[key], *columns)


class FormResults(list[FormResult]):
    """A list of `FormResult`, in the order of the inputs."""

    def __init__(self, results: Iterable[FormResult], template: FormTemplate) -> None:
        super().__init__(results)
        self._columns = template.columns

    def to_dataframe(self, rows: Literal["forms", "fields"] = "forms") -> "DataFrame":
        """Return the table that `read --form` writes, or else a row for each field.

        The latter has the columns form, input, page, field, value, confidence and polygon.
        """
        from pandas import DataFrame

        check_choice("rows", rows, ["forms", "fields"])
        if rows == "forms":
            return DataFrame([form.to_rows().values[0] for form in self], columns=self._columns)
        records = [
            (index, r.region.document, r.region.page, name, r.value, r.confidence, r.region.polygon)
            for index, form in enumerate(self)
            for name, r in form.fields.items()
        ]
        return DataFrame(
            records, columns=["form", *KEY_COLUMNS, "field", "value", "confidence", "polygon"]
        )


def read_forms(
    inputs: StrPath | Iterable[StrPath],
    template: FormTemplate | StrPath,
    predictor: Predictor | None = None,
    *,
    threshold: float = DEFAULT_THRESHOLD,
    self_train: bool = False,
    keep_pages: bool = False,
    n_jobs: int | None = None,
    on_error: ErrorHandler | None = None,
) -> FormResults:
    """Read each copy of a form.

    Parameters
    ----------
    inputs : path or paths
        Images, PDFs, TIFF files, or directories of them. A form's pages must be in order.
    template : FormTemplate or path
    predictor : Predictor, optional
        A field reader for the fields that name no model. By default the pretrained ones.
    threshold : float
        The confidence below which a field needs a review.
    self_train : bool
        First adapt the readers to the fields of the first forms, up to about 3,000.
    keep_pages : bool
        Keep the pages' pixels in `page_pixels`.
    n_jobs : int, optional
        Threads. By default those of `predictor`, or every usable core.
    on_error : callable, optional
        Called with the error of each unreadable file, page of another form and incomplete form,
        which are skipped. By default the error is raised.

    Returns
    -------
    FormResults
    """
    template = resolve_template(template)
    results = iter_forms(
        inputs,
        template,
        predictor,
        threshold=threshold,
        self_train=self_train,
        keep_pages=keep_pages,
        n_jobs=n_jobs,
        on_error=on_error,
    )
    return FormResults(results, template)


def iter_forms(
    inputs: StrPath | Iterable[StrPath],
    template: FormTemplate | StrPath,
    predictor: Predictor | None = None,
    *,
    threshold: float = DEFAULT_THRESHOLD,
    self_train: bool = False,
    keep_pages: bool = False,
    n_jobs: int | None = None,
    on_error: ErrorHandler | None = None,
) -> Iterator[FormResult]:
    """Yield the results of `read_forms` one by one, in constant memory."""
    check_number("threshold", threshold, 0, 1)
    template = resolve_template(template)
    n_jobs = predictor.n_jobs if predictor and n_jobs is None else n_jobs
    recognizer = FormRecognizer(template, predictor, n_jobs)
    on_error = on_error or raise_error
    forms = iter_extracted_forms(inputs, template, n_jobs, on_error, keep_pages=keep_pages)
    forms = recognizer.self_train(forms) if self_train else forms
    yield from iter_results(template, recognizer, forms, threshold)


def iter_results(
    template: FormTemplate,
    recognizer: FormRecognizer,
    forms: Iterator[ExtractedForm],
    threshold: float = DEFAULT_THRESHOLD,
) -> Iterator[FormResult]:
    batch_size = min(_BATCH_FIELD_COUNT // len(template.fields) + 1, _MAX_BATCH_SIZE)
    while batch := list(islice(forms, batch_size)):
        for form, hypotheses in zip(batch, recognizer.read_values(batch), strict=True):
            yield _build_result(template, form, hypotheses, threshold)


def _build_result(
    template: FormTemplate, form: ExtractedForm, hypotheses: dict[str, Hypotheses], threshold: float
) -> FormResult:
    values = {name: next(iter(ranked)) for name, ranked in hypotheses.items()}
    violated = tuple(item.total for item in template.sums if not is_satisfied(item, values))
    fields = {}
    for name, ranked in hypotheses.items():
        limit = _MAX_VIOLATION_CONFIDENCE if name in violated else 1.0
        best, *others = (Alternative(value, min(share, limit)) for value, share in ranked.items())
        fields[name] = FieldValue(*best, tuple(others), form.regions[name])
    flagged = tuple(name for name, result in fields.items() if result.confidence < threshold)
    return FormResult(form.file, form.page, fields, flagged, violated, form.page_pixels)
