"""Reads the cells of the tables on users' pages."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from ivnet._estimator.predictions import TopKPredictions
from ivnet._utils.errors import AmbiguousInputWarning, ErrorHandler, InputError, raise_error
from ivnet._utils.text import format_count
from ivnet._utils.types import Array, Float64Array, Int64Array, StrPath
from ivnet.datasets import Dataset
from ivnet.pages._documents import Page, iter_input_pages
from ivnet.pages._table import Table, detect_table_candidates, limit_threads
from ivnet.prediction import Predictor, self_train_on_stream
from ivnet.pretrained import DIGITS_READER_NAME

if TYPE_CHECKING:
    from pandas import DataFrame

CELL_KEYS = ("input", "page", "table", "row", "column")
"""The columns that identify a cell in a list of cells."""


@dataclass(frozen=True)
class TableSelection:
    """Which tables and cells to read. Columns count from 1.

    Attributes
    ----------
    skip_rows : int
        The number of heading rows in each table.
    ignore_columns : tuple of int
    column_patterns : mapping of int to str
        A column's own pattern, which replaces the model's constraint.
    all_tables : bool
        Read every table from the top down, and not only each page's largest.
    """

    skip_rows: int = 0
    ignore_columns: tuple[int, ...] = ()
    column_patterns: Mapping[int, str] = field(default_factory=dict)
    all_tables: bool = False


@dataclass(frozen=True, eq=False)
class SelectedCells:
    """The selected cells of one table, in reading order."""

    file: str
    page: int
    number: int
    """The table's number on its page, from the top."""
    table: Table
    rows: Int64Array
    columns: Int64Array
    page_pixels: Array | None

    @cached_property
    def positions(self) -> tuple[Int64Array, Int64Array]:
        """The row index and the column index of each cell."""
        return self.rows.repeat(len(self.columns)), np.tile(self.columns, len(self.rows))

    @property
    def is_filled(self) -> Array:
        """Whether each cell contains text."""
        return np.asarray(~self.table.is_empty[self.positions])

    @cached_property
    def names(self) -> list[str]:
        """Each cell's name, such as ``a.pdf:page2:row3:column1``."""
        table = f":table{self.number}" if self.number > 1 else ""
        prefix = f"{self.file}:page{self.page}{table}"
        return [f"{prefix}:row{r + 1}:column{c + 1}" for r, c in zip(*self.positions, strict=True)]

    def to_dataset(self, mask: Array) -> Dataset:
        """Return the images of the cells for which `mask` is true."""
        rows, columns = (indices[mask].tolist() for indices in self.positions)
        images = [self.table.cells[row][column] for row, column in zip(rows, columns, strict=True)]
        return Dataset(images, None, np.array(self.names, object)[mask].tolist(), "images")

    def get_patterns(self, selection: TableSelection) -> dict[str, str]:
        """Return the pattern of each cell whose column has one, by the cell's name."""
        patterns, numbers = selection.column_patterns, (self.positions[1] + 1).tolist()
        return {
            name: patterns[n] for name, n in zip(self.names, numbers, strict=True) if n in patterns
        }


@dataclass(frozen=True, eq=False)
class TableResult:
    """The results for one table.

    Attributes
    ----------
    cells : SelectedCells
        The table's `file`, `page` and `number`, and its cells' `positions` and `names`.
    top_k : TopKPredictions
        Each cell's most probable texts, in reading order.
    is_constrained : ndarray
        Whether a pattern or choices restricted each cell's text.
    """

    cells: SelectedCells
    top_k: TopKPredictions
    is_constrained: Array

    @property
    def texts(self) -> Array:
        """The text of each cell, as ``(rows, columns)``. An empty cell's is empty."""
        return self.top_k.labels.reshape(len(self.cells.rows), -1)

    @property
    def confidences(self) -> Float64Array:
        """The probability that each of `texts` is correct."""
        return self.top_k.confidences.reshape(len(self.cells.rows), -1)

    def to_dataframe(self) -> "DataFrame":
        """Return `texts`, labelled with the table's own row and column numbers from 1."""
        from pandas import DataFrame

        return DataFrame(self.texts, index=self.cells.rows + 1, columns=self.cells.columns + 1)


def read_tables(
    inputs: StrPath | Iterable[StrPath],
    predictor: Predictor | None = None,
    selection: TableSelection | None = None,
    *,
    top: int = 1,
    keep_pages: bool = False,
    self_train: bool = False,
    on_error: ErrorHandler | None = None,
) -> Iterator[TableResult]:
    """Read the ruled tables of each page in turn.

    Parameters
    ----------
    inputs : path or paths
        Images, PDFs, TIFF files, or directories of them.
    predictor : Predictor, optional
        By default the pretrained digits reader.
    selection : TableSelection, optional
        By default every cell of each page's largest table.
    top : int
        The number of results for each cell.
    keep_pages : bool
        Keep each page's pixels in `cells.page_pixels`.
    self_train : bool
        First adapt a field reader to the cells of the first tables, up to about 3,000.
    on_error : callable, optional
        Called with the error of each unreadable file, page, table or cell. Such a cell is empty
        with a confidence of 0, and the others are skipped. By default the error is raised.

    Yields
    ------
    TableResult
    """
    predictor = predictor or Predictor.load(DIGITS_READER_NAME)
    selection = selection or TableSelection()
    on_error = on_error or raise_error
    tables = iter_tables(inputs, selection, predictor.n_jobs, on_error, keep_pages=keep_pages)
    if self_train:
        predictor, tables = self_train_on_stream(
            predictor,
            tables,
            lambda cells: (cells.to_dataset(cells.is_filled), cells.get_patterns(selection)),
        )
    for cells in tables:
        patterns = cells.get_patterns(selection)
        batches = [TopKPredictions.create_blank(top, confidence) for confidence in (1, 0)]
        empty_row, invalid_row = range(len(batches))
        rows = {}
        if cells.is_filled.any():
            dataset = cells.to_dataset(cells.is_filled)
            predictions = predictor.predict(dataset, top, patterns=patterns, on_error=on_error)
            rows = {name: row for row, name in enumerate(predictions.names, len(batches))}
            batches.append(predictions.top_k)
        filled_rows = [rows.get(name, invalid_row) for name in cells.names]
        order = np.where(cells.is_filled, filled_rows, empty_row)
        top_k = TopKPredictions.concatenate_batches(batches).select_rows(order)
        has_pattern = np.array([name in patterns for name in cells.names])
        yield TableResult(cells, top_k, has_pattern | bool(predictor.constraint))


def iter_tables(
    inputs: StrPath | Iterable[StrPath],
    selection: TableSelection,
    n_jobs: int | None,
    on_error: ErrorHandler,
    *,
    keep_pages: bool = False,
) -> Iterator[SelectedCells]:
    """Yield the selected cells of each table. `on_error` receives the errors, in page order."""
    with limit_threads(n_jobs):
        pages = iter_input_pages(inputs)
        for page in pages if n_jobs == 1 else _prefetch_pages(pages):
            if isinstance(page, Page):
                yield from _select_tables(page, selection, on_error, keep_pages)
            else:
                on_error(page)


def _prefetch_pages(pages: Iterator[Page | InputError]) -> Iterator[Page | InputError]:
    """Decode the next page in a thread while the caller works on the current one."""
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(next, pages, None)
        while (page := future.result()) is not None:
            future = executor.submit(next, pages, None)
            yield page


def _select_tables(
    page: Page, selection: TableSelection, on_error: ErrorHandler, keep_page: bool
) -> Iterator[SelectedCells]:
    name = f"{page.file}: page {page.number}"
    candidates = detect_table_candidates(page.pixels)
    if not candidates:
        on_error(ValueError(f"{name}: no ruled table was found"))
    elif selection.all_tables:
        candidates.sort(key=lambda candidate: float(candidate[0].corners[..., 1].min()))
    elif other_count := sum(not reason for _, reason in candidates[1:]):
        others = format_count(other_count, "smaller table")
        message = f"{name}: only the largest is read, and not {others}"
        warnings.warn(AmbiguousInputWarning(message, "all_tables"), stacklevel=2)
    selected = candidates if selection.all_tables else candidates[:1]
    for number, (table, reason) in enumerate(selected, 1):
        height, width = table.shape
        rows = np.arange(min(selection.skip_rows, height), height)
        columns = np.flatnonzero(~np.isin(np.arange(1, width + 1), selection.ignore_columns))
        missing = [n for n in (*selection.ignore_columns, *selection.column_patterns) if n > width]
        if not reason and missing:
            reason = f"the table has {format_count(width, 'column')}, and no column {missing[0]}"
        elif not reason and not (len(rows) and len(columns)):
            reason = f"every cell of the table of {height} × {width} is excluded"
        if reason:
            on_error(ValueError(f"{name}: {reason}"))
        else:
            pixels = page.pixels if keep_page else None
            yield SelectedCells(page.file, page.number, number, table, rows, columns, pixels)
