"""Matches each input page to a page of the template, and groups the pages into forms."""

import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from itertools import zip_longest
from typing import NamedTuple, TypeVar

import numpy as np
from threadpoolctl import threadpool_limits

from ivnet._utils.errors import ErrorHandler, InputError
from ivnet._utils.threads import count_threads
from ivnet._utils.types import Array, StrPath
from ivnet._validation.checks import require
from ivnet.forms._extraction import FieldEvidence, FieldExtractor
from ivnet.forms._page_image import PageImage
from ivnet.forms._registration import GOOD_FIT, MIN_FIT, Registrar, Registration
from ivnet.forms._template import FormTemplate
from ivnet.pages import Page, Region, iter_input_pages, limit_threads, resize_page

Item = TypeVar("Item")
Result = TypeVar("Result")

# Pages of a template whose fits differ by less are compared by the print that the input lacks.
# If that differs little too, their order decides.
_FIT_TOLERANCE = 0.1
_MISSING_RATIO, _MISSING_MARGIN = 1.2, 5


class ExtractedPage(NamedTuple):
    file: str
    number: int
    evidence: dict[int, dict[str, FieldEvidence]]
    """For the index of each page of the template that it may be, the best first. Empty if blank."""
    pixels: Array | None


class ExtractedForm(NamedTuple):
    """The fields of one form, by name."""

    file: str
    page: int
    evidence: dict[str, FieldEvidence]
    regions: dict[str, Region]
    page_pixels: dict[tuple[str, int], Array]


def match_page(
    registrars: Sequence[Registrar], page: PageImage, good_fit: float = GOOD_FIT
) -> dict[int, Registration]:
    """Return the best registrations by the index of their registrar, however poor they are."""
    best: dict[int, Registration] = {}
    searches = [registrar.iter_registrations(page) for registrar in registrars]
    for registrations in zip_longest(*searches):
        for index, registration in enumerate(registrations):
            if registration and (index not in best or registration.fit > best[index].fit):
                best[index] = registration
        if any(r.fit >= good_fit and r.is_located.all() for r in best.values()):
            break
    ranked = sorted(best.items(), key=lambda item: -item[1].fit)
    return {index: r for index, r in ranked if r.fit >= ranked[0][1].fit - _FIT_TOLERANCE}


def iter_extracted_forms(
    inputs: StrPath | Iterable[StrPath],
    template: FormTemplate,
    n_jobs: int | None,
    on_error: ErrorHandler,
    *,
    keep_pages: bool = False,
) -> Iterator[ExtractedForm]:
    """Yield each complete form. `on_error` receives the errors of all other pages, in order."""
    extractors = [*map(FieldExtractor, template.pages)]
    for index, extractor in enumerate(extractors):
        message = f"the template's pages[{index}].image has too little print to register pages to"
        require(extractor.registrar.has_print, message)

    def extract_page(page: Page | InputError) -> ExtractedPage | InputError:
        if not isinstance(page, Page):
            return page
        try:
            evidence = _extract_evidence(extractors, page.pixels)
        except ValueError as error:
            return ValueError(f"{page.file}: page {page.number}: {error}")
        return ExtractedPage(page.file, page.number, evidence, page.pixels if keep_pages else None)

    with limit_library_threads():
        pages = map_in_threads(extract_page, iter_input_pages(inputs), count_threads(n_jobs))
        yield from _group_pages(pages, len(extractors), on_error)


@contextmanager
def limit_library_threads() -> Iterator[None]:
    """Pages are processed in parallel, and the libraries' own threads would triple the time."""
    with limit_threads(1), threadpool_limits(1, "blas"):
        yield


def map_in_threads(
    function: Callable[[Item], Result], items: Iterable[Item], thread_count: int
) -> Iterator[Result]:
    """Apply `function` in order, with only a few items in memory."""
    if thread_count == 1:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(thread_count) as executor:
        futures: deque[Future[Result]] = deque()
        for item in items:
            futures.append(executor.submit(function, item))
            if len(futures) > thread_count + 1:
                yield futures.popleft().result()
        while futures:
            yield futures.popleft().result()


def _extract_evidence(
    extractors: Sequence[FieldExtractor], pixels: Array
) -> dict[int, dict[str, FieldEvidence]]:
    gray, factor = resize_page(pixels)
    if (page := PageImage(gray)).is_blank():
        return {}
    registrations = match_page([extractor.registrar for extractor in extractors], page)
    fit = max((registration.fit for registration in registrations.values()), default=0)
    require(fit >= MIN_FIT, f"does not match the template; only {fit:.0%} of its print was found")
    indices = [*registrations]
    if len(indices) > 1:
        counts = {
            index: extractors[index].registrar.count_missing_print(page, match.warp)
            for index, match in registrations.items()
        }
        max_count = _MISSING_RATIO * min(counts.values()) + _MISSING_MARGIN
        indices = [i for i in sorted(counts, key=counts.__getitem__) if counts[i] <= max_count]
    evidence = {}
    for index in indices:
        extractor, match = extractors[index], registrations[index]
        is_located = match.is_located & extractor.registrar.compare_captions(page, match.warp)
        fields = zip(
            extractor.fields, extractor.extract_fields(page, match.warp, is_located), strict=True
        )
        evidence[index] = {
            field.name: item._replace(polygon=factor * item.polygon + (factor - 1) / 2)
            for field, item in fields
        }
    return evidence


def _group_pages(
    pages: Iterable[ExtractedPage | InputError], page_count: int, on_error: ErrorHandler
) -> Iterator[ExtractedForm]:
    """A form's pages are consecutive and in order, so that two forms are never mixed."""
    group: dict[int, ExtractedPage] = {}

    def discard_group() -> None:
        if group:
            first, missing = group[min(group)], np.setdiff1d(range(page_count), [*group]) + 1
            numbers = ", ".join(map(str, missing))
            message = f"the form lacks its page {numbers} of {page_count}, so it is not read"
            group.clear()
            on_error(ValueError(f"{first.file}: page {first.number}: {message}"))

    # A stack that starts with a later page may be in reverse order, which would mix its forms.
    reversed_files, is_all_reversed = set(), False
    for position, page in enumerate(pages):
        if not isinstance(page, ExtractedPage):
            discard_group()
            on_error(page)
            continue
        if not page.evidence:
            warnings.warn(f"{page.file}: page {page.number} is blank", stacklevel=2)
            continue
        expected = max(group, default=-1) + 1
        index = expected if expected in page.evidence else next(iter(page.evidence))
        # A form does not continue from a file of several pages into the next.
        is_split = any(other.file != page.file and other.number > 1 for other in group.values())
        if index < expected or is_split:
            discard_group()
        if index and not group and page.number == 1:
            reversed_files.add(page.file)
            is_all_reversed |= position == 0
        group[index] = page
        if len(group) == page_count:
            is_single = page.number == 1
            yield _build_form(group, page.file in reversed_files or (is_all_reversed and is_single))
            group.clear()
    discard_group()


def _build_form(pages: dict[int, ExtractedPage], may_be_mixed: bool) -> ExtractedForm:
    form = ExtractedForm(pages[0].file, pages[0].number, {}, {}, {})
    for index, (file, number, evidence, pixels) in pages.items():
        for name, item in evidence[index].items():
            form.evidence[name] = item._replace(is_reliable=False) if may_be_mixed else item
        form.regions.update(
            {n: Region(file, number, e.polygon, n) for n, e in evidence[index].items()}
        )
        if pixels is not None:
            form.page_pixels[file, number] = pixels
    return form
