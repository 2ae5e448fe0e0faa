"""Writes rows of results as CSV, XLSX or JSON Lines. Users' text stays text in each."""

import csv
import io
import json
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TypeAlias

from ivnet._utils.csv_escape import escape_formula, unescape_formula
from ivnet._utils.text import escape_control_characters
from ivnet.output._files import check_output_path, open_output

Value: TypeAlias = str | bool | int | float
"""A float is a confidence, and NaN is a missing one."""

_CONFIDENCE_DECIMALS = 4
# The limits of the XLSX format.
_MAX_SHEET_ROWS = 2**20
_MAX_CELL_CHARACTERS = 2**15 - 1
# Column widths, in characters.
_PATH_WIDTH = 40
_DEFAULT_WIDTH = 14
_HIGHLIGHT_COLOR = "#FFE699"


class Rows(NamedTuple):
    """Consecutive rows of a table."""

    values: Sequence[Sequence[Value]]
    highlighted: Collection[tuple[int, int]] = ()
    """The row and column indices of the cells that a workbook highlights."""


RowWriter: TypeAlias = Callable[[Rows], object]


def format_csv(rows: Sequence[Sequence[Value]]) -> str:
    """Return CSV in which no cell is a formula."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_format_csv_cell, row) for row in rows)
    return text.getvalue()


@contextmanager
def open_row_writer(
    path: Path, header: Sequence[str], inputs: Iterable[Path | None] = (), overwrite: bool = False
) -> Iterator[RowWriter]:
    """Yield a function that appends rows. The file appears only if the block succeeds.

    The extension of `path` selects the format, of which only JSON Lines needs a `header`.
    `inputs` and `overwrite` are as for `check_output_path`.
    """
    writers = {".csv": _open_csv, ".xlsx": _open_workbook, ".jsonl": _open_json_lines}
    check_output_path(path, inputs, overwrite, writers)
    with (
        open_output(path, overwrite=overwrite) as file,
        writers[path.suffix.lower()](file, header) as write_rows,
    ):
        yield write_rows


@contextmanager
def _open_csv(file: BinaryIO, header: Sequence[str]) -> Iterator[RowWriter]:
    # Without the byte-order mark, Excel would read the file in the system's code page.
    file.write(format_csv([header] if header else []).encode("utf-8-sig"))
    yield lambda rows: file.write(format_csv(rows.values).encode())


@contextmanager
def _open_json_lines(file: BinaryIO, header: Sequence[str]) -> Iterator[RowWriter]:
    def write_rows(rows: Rows) -> None:
        for row in rows.values:
            record = dict(zip(header, map(_round_confidence, row), strict=True))
            # An undecodable byte of a file name becomes a JSON escape.
            line = json.dumps(record, ensure_ascii=False).encode(errors="backslashreplace")
            file.write(line + b"\n")

    yield write_rows


@contextmanager
def _open_workbook(file: BinaryIO, header: Sequence[str]) -> Iterator[RowWriter]:
    from tempfile import TemporaryDirectory

    from xlsxwriter import Workbook
    from xlsxwriter.exceptions import FileCreateError

    try:
        with (
            TemporaryDirectory() as directory,
            Workbook(file, {"constant_memory": True, "tmpdir": directory}) as book,
        ):
            yield _SheetWriter(book, header).write_rows
    except FileCreateError as error:
        raise error.args[0] from None  # the OSError, such as that of a full disk


class _SheetWriter:
    def __init__(self, book: Any, header: Sequence[str]) -> None:
        self._sheet, self._row_count = book.add_worksheet("results"), 0
        # In a cell with the text format, a correction such as 007 or 1/2 stays as it is typed.
        self._text = book.add_format({"num_format": "@"})
        self._highlight = book.add_format({"num_format": "@", "bg_color": _HIGHLIGHT_COLOR})
        self._confidence = book.add_format({"num_format": "0." + "0" * _CONFIDENCE_DECIMALS})
        self._sheet.ignore_errors({"number_stored_as_text": f"A1:XFD{_MAX_SHEET_ROWS}"})
        if header:
            self._sheet.set_column(0, 0, _PATH_WIDTH)
            self._sheet.set_column(1, len(header) - 1, _DEFAULT_WIDTH)
            self._sheet.freeze_panes(1, 0)
            self._sheet.write_row(0, 0, header, book.add_format({"bold": True}))
            self._row_count = 1

    def write_rows(self, rows: Rows) -> None:
        if self._row_count + len(rows.values) > _MAX_SHEET_ROWS:
            raise ValueError(f"a sheet holds at most {_MAX_SHEET_ROWS:,} rows; write a .csv file")
        highlighted = set(rows.highlighted)
        for row, values in enumerate(rows.values):
            for column, value in enumerate(values):
                position = self._row_count + row, column
                if isinstance(value, str | bool):
                    style = self._highlight if (row, column) in highlighted else self._text
                    self._write_text(position, _format_workbook_text(value), style)
                elif isinstance(value, int):
                    self._sheet.write_number(*position, value)
                elif not math.isnan(value):
                    self._sheet.write_number(*position, _round_confidence(value), self._confidence)
        self._row_count += len(rows.values)

    def _write_text(self, position: tuple[int, int], text: str, style: Any) -> None:
        if len(text) > _MAX_CELL_CHARACTERS:
            raise ValueError(f"a cell holds at most {_MAX_CELL_CHARACTERS:,} characters")
        if not text:
            self._sheet.write_blank(*position, None, style)
        elif text.startswith("<r>"):  # `write_string` would insert it as XML.
            self._sheet.write_rich_string(*position, text[0], text[1], text[2:], style)
        else:
            self._sheet.write_string(*position, text, style)


def _format_csv_cell(value: Value) -> str:
    if isinstance(value, str):
        return escape_formula(escape_control_characters(value))
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value:.{_CONFIDENCE_DECIMALS}f}"
    return ("yes" if value else "no") if isinstance(value, bool) else str(value)


def _format_workbook_text(value: str | bool) -> str:
    # A text cell needs no escaping, unless reading it back would strip its own apostrophe.
    if isinstance(value, str) and unescape_formula(value) == value:
        return escape_control_characters(value)
    return _format_csv_cell(value)


def _round_confidence(value: Value) -> Value | None:
    if not isinstance(value, float):
        return value
    return None if math.isnan(value) else round(value, _CONFIDENCE_DECIMALS)
