"""Converts the rows of a text file or a sheet to samples and labels."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

import numpy as np
from numpy.typing import NDArray

from ivnet._utils.csv_escape import unescape_formula
from ivnet._utils.errors import AmbiguousInputError, ErrorHandler, FileContentError, raise_error
from ivnet._utils.text import escape_control_characters, format_list
from ivnet._utils.types import Array, StrPath
from ivnet._validation.label_text import format_labels
from ivnet.datasets._column_roles import IGNORE_HINT, ColumnRoles, ColumnSelector
from ivnet.datasets._dataset import MAX_BATCH_VALUES, Dataset, RowNames, Split, reshape_samples
from ivnet.datasets._layout import infer_decimal_mark, infer_layout, is_text
from ivnet.datasets._tabular_sources import Sheet, TableOptions, TextFile, format_cell, open_source

if TYPE_CHECKING:
    from pandas import DataFrame

_MAX_CHUNK_CELLS = MAX_BATCH_VALUES // 4  # pandas holds several copies of a chunk as it parses
_MAX_GRID_CELLS = 2**20
_MAX_LABEL_LENGTH = 255  # NumPy pads every label to the maximum length
_TOTAL_LABELS = {"total", "totals", "grand total"}
_MIN_ROWS_WITH_TOTALS = 4
_TOTALS_RELATIVE_TOLERANCE = 1e-4


def read_table(
    path: StrPath, *, split: Split = "train", **options: Unpack[TableOptions]
) -> Dataset:
    """Read a CSV file or a workbook with feature columns and a label column.

    Parameters
    ----------
    path : path
    split : {"train", "test"}
        The sheet to read, if a workbook has sheets that are named after splits.
    **options
        See `TableOptions`.

    Returns
    -------
    Dataset
        float32 images if the columns are named as pixels, or else float64 vectors.
    """
    with open_table(Path(path), options, split) as table:
        return table.read_dataset()


@contextmanager
def open_table(path: Path, options: TableOptions, split: Split) -> Iterator[TabularFile]:
    """Open a tabular file. Errors within the block are prefixed with `path`."""
    if unknown := sorted(options.keys() - TableOptions.__optional_keys__):
        raise TypeError(f"unknown option {format_list(unknown)}")
    with open_source(path, options, split) as source:
        yield TabularFile(path, source, options)


def read_lines(path: Path, options: TableOptions) -> list[str]:
    """Return the non-blank lines of a text file, or the cells of a sheet with one column."""
    with open_source(path, options, "test", separators=",") as source:
        if isinstance(source, TextFile):
            return [line.removesuffix("\n") for line in source.iter_lines() if line.strip()]
        rows = [list(filter(None, row)) for row in source.iter_label_rows()]
        if max(map(len, rows)) > 1:
            raise ValueError("has several columns; keep only the one to read")
        return [row[0] for row in rows if row]


def read_label_grid(
    path: Path, options: TableOptions, *, as_displayed: bool = True
) -> NDArray[np.str_]:
    """Return every cell of a headerless file as a label, without trailing empty rows or columns.

    Without `as_displayed`, a workbook's number formats are ignored.
    """
    rows, width = list[list[str]](), 1
    with open_source(path, options, "train", separators="\t;|,") as source:
        for row in (
            source.iter_label_rows()
            if isinstance(source, Sheet) and as_displayed
            else source.iter_rows()
        ):
            rows.append(row)
            width = max(width, len(row))
            if len(rows) * width > _MAX_GRID_CELLS:
                raise ValueError(f"is larger than the limit of {_MAX_GRID_CELLS:,} cells")
            _check_label_length(max(row, key=len, default=""), len(rows))
        if not any(map(any, rows)):
            raise ValueError("is empty")
    grid = np.array([[*map(unescape_formula, row), *[""] * (width - len(row))] for row in rows])
    last_row, last_column = np.argwhere(grid != "").max(axis=0)
    return grid[: last_row + 1, : last_column + 1]


class TabularFile:
    """An open tabular file with its inferred layout and the user's options."""

    def __init__(self, path: Path, source: TextFile | Sheet, options: TableOptions) -> None:
        self.path = path
        self.options = options
        self.layout = infer_layout(source, options)
        self.selector = ColumnSelector(self.layout, options)
        self._source = source

    def read_dataset(self) -> Dataset:
        batches = list(self.iter_features(MAX_BATCH_VALUES, with_labels=True))
        samples = np.concatenate([batch.samples for batch in batches])
        labels = np.concatenate([batch.labels for batch in batches if batch.labels is not None])
        rows = np.concatenate([b.names.numbers for b in batches if isinstance(b.names, RowNames)])
        if _has_totals_row(samples, labels):
            raise ValueError(f"row {rows[-1]} holds the totals of the rows above; remove it")
        return replace(batches[0], samples=samples, labels=labels, names=RowNames(self.path, rows))

    def iter_features(
        self, batch_size: int, on_error: ErrorHandler = raise_error, *, with_labels: bool = False
    ) -> Iterator[Dataset]:
        """Yield batches of rows. A row with an invalid feature goes to `on_error` instead."""
        layout = self.layout
        roles = self.selector.assign_roles(require_label=with_labels)
        decimal = self.options.get("decimal") or infer_decimal_mark(
            {cell for column in roles.features for cell in layout.sample_cells[column]},
            self._source.separator,
        )
        columns = roles.feature_names if layout.has_header else None
        for chunk in self.iter_chunks(batch_size, roles.features, decimal):
            values = _parse_features(chunk, roles, decimal)
            is_valid: Array = np.asarray(np.isfinite(values).all(axis=1))
            for index in np.flatnonzero(~is_valid).tolist():
                column = roles.features[np.isfinite(values[index]).argmin()]
                self._report_invalid_cell(chunk, index, column, on_error)
            if not is_valid.all():
                chunk, values = chunk.loc[is_valid], values[is_valid]
            if chunk.empty:
                continue
            names = RowNames(self.path, chunk.index.to_numpy())
            data = Dataset(values, None, names, "vectors", columns, id_columns=roles.id_names)
            if with_labels and roles.label is not None:
                labels = self.get_labels(chunk, roles.label)
                data = replace(data, labels=labels, label_column=layout.names[roles.label])
            yield reshape_samples(data, roles.image_shape) if roles.image_shape else data

    def iter_chunks(
        self, max_rows: int = _MAX_CHUNK_CELLS, numeric: Collection[int] = (), decimal: str = "."
    ) -> Iterator[DataFrame]:
        """Yield the non-empty rows, indexed by their 1-based row number in the file.

        Columns are keyed by index. Of a text file, only those in `numeric` are parsed as numbers.
        """
        start, width = self.layout.data_start, len(self.layout.names)
        text_columns = sorted(set(range(width)) - set(numeric))
        # An extra column detects overlong rows, which pandas may truncate at the start of a chunk.
        parsed_width = len(self.layout.sample_cells) + 1
        size = max(1, min(max_rows, _MAX_CHUNK_CELLS // parsed_width))
        for chunk in self._source.iter_chunks(start, size, parsed_width, text_columns, decimal):
            if (is_overlong := chunk.iloc[:, width:].notna().any(axis=1)).any():
                raise ValueError(f"row {is_overlong.idxmax()} has more than {width} cells")
            # Only a row whose first cell is empty can be empty, and `dropna` copies the chunk.
            if len(non_empty := chunk.dropna(how="all") if chunk[0].hasnans else chunk):
                yield non_empty

    def get_labels(
        self, chunk: DataFrame, column: int, *, allow_empty: bool = False
    ) -> NDArray[np.str_]:
        import pandas as pd

        cells = get_cells(chunk, column)
        if isinstance(sheet := self._source, Sheet):
            rows = zip(chunk.index, cells, strict=True)
            cells = np.array([sheet.format_label(cell, row, column) for row, cell in rows], object)
        indices, classes = pd.factorize(cells)  # much faster than sorting the strings
        longest = np.argmax([len(label) for label in classes])
        _check_label_length(classes[longest], chunk.index[indices == longest][0])
        labels = format_labels(classes)[indices]
        if (is_empty := labels == "").any() and not allow_empty:
            raise ValueError(f"row {chunk.index[is_empty.argmax()]} has no label")
        # In concatenated files, a second numeric header would be parsed as data.
        if self.layout.has_header and not is_text(self.layout.names):
            self._reject_repeated_header(chunk.loc[labels == self.layout.names[column]])
        return labels

    def _reject_repeated_header(self, rows: DataFrame) -> None:
        for column, name in enumerate(self.layout.names):
            matches = [format_cell(cell) == name for cell in get_cells(rows, column)]
            if not any(matches):
                return
            rows = rows.loc[matches]
        raise ValueError(f"row {rows.index[0]} repeats the header")

    def _report_invalid_cell(
        self, chunk: DataFrame, index: int, column: int, on_error: ErrorHandler
    ) -> None:
        """Pass the error to `on_error`, or raise it if the whole column is not numeric."""
        (cell,) = map(format_cell, get_cells(chunk.iloc[[index]], column))
        cause = f"holds {format_list([cell])}, not a number" if cell else "is empty"
        message = f"row {chunk.index[index]}, column {self.layout.names[column]!r} {cause}"
        sample_cells = self.layout.sample_cells[column]
        if not sample_cells or is_text(sample_cells):
            message += f"; if it is not a feature, {IGNORE_HINT}"
            raise AmbiguousInputError(message, "ignore_columns")
        on_error(FileContentError(escape_control_characters(f"{self.path}: {message}")))


def get_cells(chunk: DataFrame, column: int) -> NDArray[np.object_]:
    """Return the values of `column`, with "" for an empty cell."""
    return chunk[column].to_numpy(dtype=object, na_value="")


def _check_label_length(label: str, row: int) -> None:
    if len(label) > _MAX_LABEL_LENGTH:
        raise ValueError(
            f"row {row} has a label of {len(label):,} characters; the limit is {_MAX_LABEL_LENGTH}"
        )


def _has_totals_row(samples: Array, labels: Array) -> bool:
    """Return whether the last row holds column sums, and would become a separate class."""
    if len(labels) < _MIN_ROWS_WITH_TOTALS or labels[-1] in labels[:-1] or not samples[-1].any():
        return False
    if labels[-1].lower() in _TOTAL_LABELS:
        return True
    return np.allclose(samples[-1], samples[:-1].sum(axis=0), _TOTALS_RELATIVE_TOLERANCE, atol=0)


def _parse_features(chunk: DataFrame, roles: ColumnRoles, decimal: str) -> Array:
    """Return the features of each row, with NaN for a cell that is not a number."""
    import pandas as pd

    features = chunk.reindex(columns=roles.features).infer_objects()
    # One invalid cell leaves its whole column as strings. Swapping the two marks makes 1.5 invalid
    # if `decimal` is a comma.
    swapped_marks = str.maketrans({decimal: ".", ".": decimal})
    # `select_dtypes` would count a column of durations as numbers.
    for column in [column for column, dtype in features.dtypes.items() if dtype.kind not in "iuf"]:
        numbers = [
            cell if type(cell) in (int, float) else str(cell).strip().translate(swapped_marks)
            for cell in features[column].tolist()
        ]
        features[column] = pd.to_numeric(np.array(numbers, object), errors="coerce")
    with np.errstate(over="ignore"):
        values = features.to_numpy(dtype=np.float32 if roles.image_shape else np.float64)
    return np.ascontiguousarray(values)
