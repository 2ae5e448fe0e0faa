"""Infers the header and the decimal mark of a tabular file from its first rows."""

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass
from itertools import islice, zip_longest
from statistics import multimode

from ivnet._imaging.sources import has_image_extension
from ivnet._utils.errors import AmbiguousInputError
from ivnet._utils.text import format_list
from ivnet.datasets._tabular_sources import Sheet, TableOptions, TextFile

LABEL_NAMES = ("label", "labels", "class", "target")

_MAX_COLUMNS = 70_000  # enough for images of 256×256
_MAX_SAMPLE_ROWS = 1000  # enough to infer the type of each column
_MIN_SAMPLE_ROWS = 5
_SAMPLE_CHARACTERS = 2**17  # bounds the parsing time for a wide file
_MIN_NUMBERED_COLUMNS = 32  # a shorter row of data, such as a ranking, may count 1, 2, 3
_NUMBER = re.compile(r"[-+]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?")
_INTEGER = re.compile(r"[-+]?\d+")
_MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")


@dataclass(frozen=True)
class TableLayout:
    """The inferred layout. Without a header, `names` are the 1-based column numbers."""

    has_header: bool
    data_start: int  # the index of the first data row
    names: list[str]
    sample_cells: list[list[str]]  # the first non-empty cells of each column, named or not


def infer_layout(source: TextFile | Sheet, options: TableOptions) -> TableLayout:
    rows, character_count = list[list[str]](), 0
    for row in islice(source.iter_rows(), _MAX_SAMPLE_ROWS):
        if len(row) > _MAX_COLUMNS:
            raise ValueError(f"has {len(row):,} columns; the limit is {_MAX_COLUMNS:,}")
        rows.append(row)
        character_count += len(" ".join(row))
        if character_count > _SAMPLE_CHARACTERS and len(rows) >= _MIN_SAMPLE_ROWS:
            break
    # These widths exclude trailing empty cells.
    widths = [next((n for n in range(len(row), 0, -1) if row[n - 1]), 0) for row in rows]
    if not (modal_width := max(multimode(filter(None, widths)), default=0)):
        raise ValueError("is empty")

    # A title has one cell. A wider row is the header or data, and is never skipped.
    start = next(index for index, width in enumerate(widths) if width >= min(modal_width, 2))
    first_row, body = rows[start][: widths[start]], rows[start + 1 :]
    is_too_wide = False
    # Spaces cannot delimit an empty cell, so a first row of another width would shift the columns.
    if source.separator == " ":
        if len(first_row) == modal_width - 1 and _has_row_numbers(body):
            first_row = ["", *first_row]  # R and pandas omit the name of the index column.
        body_width = max(widths[start + 1 :], default=0)
        if is_too_wide := len(first_row) > body_width > 0:
            modal_width = body_width
    if len(first_row) < modal_width or is_too_wide:
        raise ValueError(
            f"row {start + 1} has {len(first_row)} cells but most have {modal_width}; "
            "remove it if it is a title, or else complete it"
        )
    if (has_header := options.get("header")) is None:
        has_header = _is_header(first_row, body, options)
    names = first_row if has_header else [str(column + 1) for column in range(len(first_row))]
    data_start = start + 1 if has_header else start
    if not any(sample_cells := _collect_columns(rows[data_start:], len(names))):
        raise ValueError("has no rows of data")
    return TableLayout(has_header, data_start, names, sample_cells)


def infer_decimal_mark(cells: set[str], separator: str | None) -> str:
    """Return the decimal mark of `cells`. Raise if only values like 1,234 have a mark."""
    numbers = sorted(c for c in cells if ("," in c or "." in c) and _NUMBER.fullmatch(c))
    last_marks = (max(".,", key=n.rfind) for n in numbers if not _MAYBE_THOUSANDS.fullmatch(n))
    if mark_counts := Counter(last_marks):
        return mark_counts.most_common(1)[0][0]
    # In files with semicolons as separators, points often group thousands.
    if ambiguous := [number for number in numbers if "," in number or separator == ";"]:
        raise AmbiguousInputError(
            f"{format_list(ambiguous[:1])} may have decimals or grouped thousands; "
            "specify the decimal mark, or save the numbers without grouping",
            "decimal",
        )
    return "."


def is_text(cells: list[str]) -> bool:
    """Return whether at least half of `cells` are not numbers, which tolerates a few typos."""
    return 2 * sum(not _NUMBER.fullmatch(cell) for cell in cells) >= len(cells) > 0


def normalize_name(name: str) -> str:
    """Return the key by which column names are compared."""
    return unicodedata.normalize("NFKC", name.strip()).casefold()


def _has_row_numbers(rows: list[list[str]]) -> bool:
    cells = [row[0] for row in rows if row]
    return all(map(str.isdecimal, cells)) and len(set(cells)) == len(cells)


def _collect_columns(rows: list[list[str]], min_width: int) -> list[list[str]]:
    """Return the non-empty cells of each column."""
    return [list(filter(None, column)) for column in zip_longest([""] * min_width, *rows)]


def _is_header(row: list[str], body: list[list[str]], options: TableOptions) -> bool:
    """Return whether `row` is the header of `body`. Raise if it may also be data."""
    columns = _collect_columns(body, len(row))
    for cell, column in zip(row, columns, strict=False):
        if all(map(has_image_extension, [cell, *column[:1]])):
            return False  # the first entry of a manifest
    words = {index: cell for index, cell in enumerate(row) if cell and not _NUMBER.fullmatch(cell)}
    numbers = [cell for cell in row if _NUMBER.fullmatch(cell)]
    # pandas and several public data sets number their columns.
    starts = (0, 1) if words or len(numbers) > 3 else (0,)
    is_range = any(numbers == [str(i + start) for i in range(len(numbers))] for start in starts)
    if is_range and len(numbers) >= _MIN_NUMBERED_COLUMNS:
        return True
    may_be_column_numbers = is_range and len(numbers) > 2
    is_repeated_header = may_be_column_numbers and row in body  # as in concatenated files
    do_words_recur = all(word in columns[index] for index, word in words.items())
    if words and numbers and do_words_recur and not is_repeated_header:
        return False
    keys = set(map(normalize_name, row))
    requested, label = options.get("columns"), options.get("label_column")
    if (
        _is_pandas_header(row, columns)
        or (requested is not None and set(map(normalize_name, requested)) <= keys)
        or not keys.isdisjoint(LABEL_NAMES)
        or (label is not None and normalize_name(label) in map(normalize_name, words.values()))
        or (label == "0" and is_range)  # Without a header, columns are numbered from 1.
        or len(words) > len(numbers)
        or (is_range and _is_unlike_columns(row, columns))
    ):
        return True
    if words or may_be_column_numbers:
        raise AmbiguousInputError(
            f"cannot tell whether the first row ({format_list(row, 4)}) is a header; "
            "give every column a name that is not a number, or set the header option",
            "header",
        )
    return False


def _is_pandas_header(row: list[str], columns: list[list[str]]) -> bool:
    """Return whether `row` holds pandas' default names in a layout that data would not have."""
    names = row if row[0] else row[1:]  # The index column has no name.
    default_names = [str(number) for number in range(len(names))]
    if names == [*default_names[:-1], "0"] != default_names:  # Appended labels are also named 0.
        return is_text(columns[len(row) - 1])
    return names == default_names and not row[0]


def _is_unlike_columns(row: list[str], columns: list[list[str]]) -> bool:
    """Return whether the cells of `row` differ in type or distribution from their `columns`."""
    float_column_count = 0
    for cell, column in zip(row, columns, strict=False):
        if not (cell and column):
            continue
        if is_text([cell]) != is_text(column):
            return True
        if is_text(column) and len(set(column)) < len(column):
            return True  # A label would recur, as the others do.
        if not is_text(column) and not any(map(_INTEGER.fullmatch, column)):
            float_column_count += 1
    return 2 * float_column_count >= len(row)
