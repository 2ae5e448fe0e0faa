"""The table extraction pipeline, from a page image to cell images."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import cv2
import numpy as np

from ivnet._imaging.decode import decode_image
from ivnet._imaging.sources import get_file_name, is_file_source
from ivnet._utils.types import Array, Float64Array
from ivnet._validation.checks import require
from ivnet.pages._cells import extract_cells
from ivnet.pages._documents import iter_pages
from ivnet.pages._grid_validation import find_grid_defect
from ivnet.pages._preprocessing import WHITE, resize_page
from ivnet.pages._table_detection import TableGrid, detect_grids


@dataclass(frozen=True, eq=False)
class Table:
    """A ruled table, segmented into cells."""

    cells: list[list[Array]] = field(repr=False)
    """`cells[row][column]` is a rectified grayscale image, which is white for an empty cell."""
    corners: Float64Array = field(repr=False)
    """`corners[row, column]` holds four `(x, y)` on the page, clockwise from the top left."""
    is_empty: Array = field(repr=False)
    """A boolean array of shape `shape`."""
    shape: tuple[int, int]
    """The numbers of rows and columns."""


def tables(page: Any) -> list[Table]:
    """Detect the ruled tables on a page, and extract their cells.

    Parameters
    ----------
    page : Pillow image, array, path, bytes or binary file object
        A file must be an image or a PDF with one page.

    Returns
    -------
    list of Table
        Largest first. A table that fails validation is omitted, with a warning of the reason.
    """
    results = detect_table_candidates(page)
    for _, rejection_reason in results:
        if rejection_reason:
            warnings.warn(rejection_reason, stacklevel=2)
    return [table for table, rejection_reason in results if not rejection_reason]


def detect_table_candidates(page: Any) -> list[tuple[Table, str]]:
    """Return every table, largest first, with its rejection reason or an empty string."""
    gray, factor = resize_page(_decode_single_page(page))
    return [_extract_table(grid, gray, factor) for grid in detect_grids(gray)]


@contextmanager
def limit_threads(n_jobs: int | None) -> Iterator[None]:
    """Limit OpenCV's thread pool, which serves the whole process, within the block."""
    previous = cv2.getNumThreads()
    if n_jobs is not None:
        cv2.setNumThreads(min(n_jobs, previous))
    try:
        yield
    finally:
        cv2.setNumThreads(previous)


def _extract_table(grid: TableGrid, page: Array, factor: int) -> tuple[Table, str]:
    cells = extract_cells(page, grid.corners)
    is_empty = np.array([[cell.min() == WHITE for cell in row] for row in cells])
    rows = grid.rows.select_valid(is_empty.all(axis=1))
    columns = grid.columns.select_valid(is_empty.all(axis=0))
    cells = [[cells[row][column] for column in columns] for row in rows]
    selection = np.ix_(rows, columns)
    corners = factor * grid.corners[selection] + (factor - 1) / 2
    occluded = np.argwhere(is_empty & grid.is_occluded) + 1
    if grid.is_cropped(page):
        reason = "it extends beyond the image"
    elif defect := find_grid_defect(cells):
        reason = defect
    elif grid.is_occluded.sum() > 1 and len(occluded):
        reason = f"row {occluded[0, 0]} seems to be occluded at column {occluded[0, 1]}"
    else:
        reason = grid.rejection_reason
    table = Table(cells, corners, is_empty[selection], (len(rows), len(columns)))
    return table, f"a table could not be segmented reliably: {reason}" if reason else ""


def _decode_single_page(page: Any) -> Array:
    if not is_file_source(page):
        return decode_image(page)
    (_, pixels), *other_pages = islice(iter_pages(page), 2)
    name = get_file_name(page) or "The document"
    require(not other_pages, f"{name} has several pages; iterate with ivnet.pages.iter_pages.")
    return decode_image(pixels)
