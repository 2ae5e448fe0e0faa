"""Sorts filled copies by their page of the form, and recovers each blank page from them."""

import warnings
from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

import numpy as np

from ivnet._utils.errors import ErrorHandler, InputError
from ivnet._utils.threads import count_threads
from ivnet._utils.types import Array, UInt8Array
from ivnet._validation.checks import require
from ivnet.forms._assembly import map_in_threads, match_page
from ivnet.forms._extraction import prepare_reference
from ivnet.forms._page_image import PageImage
from ivnet.forms._registration import Registrar, Registration
from ivnet.forms._suppression import compute_contrast
from ivnet.forms._template import MAX_PAGES
from ivnet.pages import Page, deskew_page

_MAX_INPUT_PAGES = 100
_MAX_COPIES = 25
# The first copy's handwriting is part of the reference, so the others fit it less well.
_MIN_FIT, _GOOD_FIT = 0.4, 0.55
_BACKGROUND_RADIUS = 40
# A pixel is print if it is dark in all but this fraction of the copies.
_BLANK_QUANTILE = 0.4


class PageCopies(NamedTuple):
    """A page of the form and its copies, as contrast images in one frame."""

    blank: UInt8Array
    copies: list[UInt8Array]


class _Group(NamedTuple):
    name: str
    registrar: Registrar
    pages: list[PageImage]
    images: list[UInt8Array]


def collect_copies(
    pages: Iterable[Page | InputError], n_jobs: int | None, on_error: ErrorHandler
) -> list[PageCopies]:
    """Return each page of the form, in the order in which they first occur."""
    groups: list[_Group] = []
    for page in islice(pages, _MAX_INPUT_PAGES):
        if not isinstance(page, Page):
            on_error(page)
        elif not (image := PageImage(prepare_reference(page.pixels))).is_blank():
            _add_page(groups, image, f"{page.file}: page {page.number}")
        if any(len(group.pages) == _MAX_COPIES for group in groups):
            break
    require(groups, "no input shows a printed form")
    min_count = max(len(group.pages) for group in groups) / 3
    for group in groups:
        if len(group.pages) < min_count:
            warnings.warn(f"{group.name} is left out, because few pages are like it", stacklevel=2)
    return [_recover_blank(group, n_jobs) for group in groups if len(group.pages) >= min_count]


def _add_page(groups: list[_Group], page: PageImage, name: str) -> None:
    matches = match_page([group.registrar for group in groups], page, _GOOD_FIT)
    for index, match in matches.items():
        if match.fit >= _MIN_FIT:
            groups[index].pages.append(page)
            groups[index].images.append(_rectify_copy(page, match))
            return
    if (registrar := Registrar(reference := deskew_page(page.levels[0]))).has_print:
        require(len(groups) < MAX_PAGES, f"the inputs show over {MAX_PAGES} different pages")
        groups.append(_Group(name, registrar, [page], [_normalize(reference)]))


def _recover_blank(group: _Group, n_jobs: int | None) -> PageCopies:
    """Register the copies again, to a first blank, which has no handwriting to mislead them."""
    copies = group.images
    if len(copies) > 1:
        registrar = Registrar(~_compute_blank(copies))

        def register_copy(index: int) -> UInt8Array:
            match = match_page([registrar], group.pages[index], _GOOD_FIT).get(0)
            return _rectify_copy(group.pages[index], match) if match else group.images[index]

        if registrar.has_print:
            copies = [*map_in_threads(register_copy, range(len(copies)), count_threads(n_jobs))]
    return PageCopies(_compute_blank(copies), copies)


def _compute_blank(copies: list[UInt8Array]) -> UInt8Array:
    # Of a few copies, each must have a pixel: their handwriting would often coincide.
    rank = int(_BLANK_QUANTILE * max(len(copies) - 3, 0))
    return np.asarray(np.sort(copies, axis=0, kind="stable")[rank])


def _rectify_copy(page: PageImage, match: Registration) -> UInt8Array:
    return _normalize(match.warp.rectify_page(page, (0, 0, *match.warp.size), match.warp.size))


def _normalize(gray: Array) -> UInt8Array:
    return compute_contrast(gray, _BACKGROUND_RADIUS)
