"""The two sources of tabular rows: a delimited text file, and one sheet of a workbook."""

from __future__ import annotations

import csv
import os
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from decimal import ROUND_HALF_UP, Decimal, localcontext
from functools import cached_property, partial
from io import TextIOWrapper
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, Literal, TextIO, TypedDict
from zipfile import Path as ZipPath, is_zipfile

from ivnet._utils.errors import AmbiguousInputError, AmbiguousInputWarning, wrap_file_errors
from ivnet._utils.text import escape_control_characters, format_list, normalize_text
from ivnet.datasets._dataset import Split, group_by_split

if TYPE_CHECKING:
    from pandas import DataFrame
    from python_calamine import CalamineSheet

_WORKBOOK_EXTENSIONS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
TABULAR_EXTENSIONS = {".csv", ".tsv", ".tab", ".txt", ".dat", ".data", *_WORKBOOK_EXTENSIONS}

_ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "gb18030", "big5", "mac_roman"),
    *(f"cp{number}" for number in (*range(1250, 1258), 874, 932, 949)),
)
# Text with only these non-ASCII characters is Windows-1252, even if it is too short for chardet.
# ñ is not among them, because it is the common Polish ń in Windows-1250.
_COMMON_WESTERN_BYTES = "áéíóúäöüßçÁÉÍÓÚÄÖÜÇ€°µ–’".encode("cp1252")
_BLOCK_BYTES = 2**17
_ENCODING_HINT = "save it as 'CSV UTF-8', or specify its encoding"

_SEPARATORS = "\t;|, "  # in order of precedence: the last two also occur in names and numbers
_SEPARATOR_DIRECTIVE = re.compile(r'\ufeff?"?sep=(.)\W*')  # Excel's optional first line
_SEPARATOR_SAMPLE_LINES = 20
_SEPARATOR_SAMPLE_WIDTH = 400  # CleverCSV is slow on longer lines
_COMMA_IN_TEXT = re.compile(r"(?<=[^\W\d]), (?=[^\W\d])")  # as in "Meier, A"
_NOT_SPACE_SEPARATED = re.compile(r"[\t;|]|\D,|,\D")  # any other separator but a decimal comma
_NON_DECIMAL_COMMA = re.compile(r"(?<!\d),|,(?!\d)|,\d+,")
_MAX_LINE_CHARACTERS = 2**22  # bounds the memory for a file without newlines
_UNCLOSED_QUOTE = re.compile(r"EOF inside string starting at row (\d+)")

_PLAIN_FORMAT_IDS = {b"0", b"49"}  # the number formats "General" and "@", which is text
_PLAIN_FORMATS = {"general", "@", "yyyy-mm-dd"}
# Such as 000, 0.00 or #,##0.00.
_FIXED_POINT_FORMAT = re.compile(r"(?P<grouping>#,##)?(?P<digits>0+)(\.(?P<decimals>0+))?")


class TableOptions(TypedDict, total=False):
    """Keyword arguments for tabular files. Omitting one is the same as passing None.

    Attributes
    ----------
    label_column : str
        The name of the label column, or its 1-based number if there is no header. By default
        the column named label, class or target, or else a first or last column of text.
    columns : sequence of str
        The features to read, in this order, such as those that a model was trained on.
    ignore_columns : sequence of str
        Columns to skip, such as one of comments.
    header : bool
        Whether the first row holds column names. By default it is inferred.
    decimal : {".", ","}
        The decimal mark. By default it is inferred.
    encoding : str
        By default UTF-8, UTF-16 or Windows-1252 is detected from the content.
    separator : str
        The character between the cells of a text file, or "tab". By default it is inferred.
    sheet : str
        The name of the workbook's sheet to read. It is required if several sheets hold tables.
    """

    label_column: str | None
    columns: Sequence[str] | None
    ignore_columns: Sequence[str] | None
    header: bool | None
    decimal: Literal[".", ","] | None
    encoding: str | None
    separator: str | None
    sheet: str | None


@contextmanager
def open_source(
    path: Path, options: TableOptions, split: Split, separators: str = _SEPARATORS
) -> Iterator[TextFile | Sheet]:
    """Open a text file or a workbook. Errors within the block are prefixed with `path`.

    Unless the options or the file name a separator, it is one of `separators`.
    """
    with wrap_file_errors(path, LookupError), path.open("rb") as binary_file:
        if path.suffix.lower() in _WORKBOOK_EXTENSIONS:
            yield Sheet(path, _select_sheet(binary_file, split, options.get("sheet")))
            return
        encoding = options.get("encoding") or _detect_encoding(binary_file, path)
        binary_file.seek(0)
        try:
            with _NulRejectingReader(binary_file, encoding) as file:
                yield TextFile(file, path.parent, options.get("separator"), separators)
        except UnicodeError as error:
            message = f"is not {encoding.lower()} text; {_ENCODING_HINT}"
            raise AmbiguousInputError(message, "encoding") from error


def format_cell(value: object) -> str:
    # Workbooks store every number as a float, but the label 7 must not become "7.0".
    return repr(value).removesuffix(".0") if type(value) is float else normalize_text(str(value))


class TextFile:
    """Delimited text. As in Excel, a first line such as ``sep=;`` does not count as a row."""

    def __init__(
        self, file: TextIO, directory: Path, separator: str | None, candidates: str
    ) -> None:
        if separator in ("tab", r"\t"):
            separator = "\t"
        if separator is not None and (len(separator.encode()) != 1 or separator in '"\r\n'):
            raise ValueError(
                f"separator={separator!r} must be one character in ASCII, such as ';', or 'tab'"
            )
        directive = _SEPARATOR_DIRECTIVE.fullmatch(file.readline(_MAX_LINE_CHARACTERS))
        self._file = file
        self._directory = directory
        self._start = file.tell() if directive else 0
        self.separator = (
            separator or (directive and directive[1]) or self._detect_separator(candidates)
        )

    def iter_lines(self) -> Iterator[str]:
        self._file.seek(self._start)
        lines = iter(partial(self._file.readline, _MAX_LINE_CHARACTERS), "")
        # Each of several concatenated files may start with a byte-order mark.
        return (_reject_nul(line).removeprefix("\ufeff") for line in lines)

    def iter_rows(self) -> Iterator[list[str]]:
        rows = csv.reader(self.iter_lines(), delimiter=self.separator, skipinitialspace=True)
        number = 0
        try:
            for number, row in enumerate(rows, 1):
                for column, cell in enumerate(row):
                    self._check_quotes(cell, number, column)
                yield list(map(normalize_text, row))
        except csv.Error as error:
            raise ValueError(
                f"row {number + 1} has a cell of over {csv.field_size_limit():,} characters, "
                "or an unclosed quote"
            ) from error

    def iter_chunks(
        self, start: int, size: int, width: int, text_columns: list[int], decimal: str
    ) -> Iterator[DataFrame]:
        """Yield `size` rows at a time from the index `start`, indexed by 1-based row number."""
        import pandas as pd

        self._file.seek(self._start)
        try:
            with pd.read_csv(
                self._file,
                sep=self.separator,
                decimal=decimal,
                header=None,
                dtype=dict.fromkeys(text_columns, str),
                names=range(width),
                skiprows=start,
                index_col=False,
                keep_default_na=False,
                na_values=[""],
                skip_blank_lines=False,
                skipinitialspace=True,
                low_memory=False,
                chunksize=size,
            ) as chunks:
                for chunk in chunks:
                    chunk.index += start + 1
                    for column in text_columns:
                        cells = chunk[column].dropna()
                        if "\n" in "".join(cells.tolist()):
                            for row, cell in zip(cells.index, cells, strict=True):
                                self._check_quotes(cell, row, column)
                    yield chunk
        except pd.errors.ParserError as error:
            if match := _UNCLOSED_QUOTE.search(str(error)):
                raise ValueError(f"row {int(match[1]) + 1} has an unclosed quote") from error
            raise

    def _detect_separator(self, separators: str) -> str:
        first_lines = islice(filter(str.strip, self.iter_lines()), _SEPARATOR_SAMPLE_LINES)
        lines = [line.strip(" \n") for line in first_lines]
        # In a list of paths, spaces and commas belong to the names. `Path.is_file` may raise.
        if any(os.path.isfile(self._directory / line) for line in lines[-2:]):  # noqa: PTH113
            return "\t"
        sample = "\n".join(line[:_SEPARATOR_SAMPLE_WIDTH] for line in lines)
        sample = _COMMA_IN_TEXT.sub(" ", sample)
        candidates = [s for s in separators if 2 * sum(s in line for line in lines) >= len(lines)]
        if len(candidates) > 1 and _NOT_SPACE_SEPARATED.search(sample):
            candidates = [separator for separator in candidates if separator != " "]
        if {"\t", ";"} & set(candidates) and not _NON_DECIMAL_COMMA.search("\n".join(lines)):
            candidates = [separator for separator in candidates if separator != ","]
        if len(candidates) > 1:
            from clevercsv import Detector  # This takes 0.15 s, so it runs only for a choice.

            if (dialect := Detector().detect(sample, candidates)) and dialect.delimiter:
                return dialect.delimiter
        return candidates[0] if candidates else ","

    def _check_quotes(self, cell: str, row: int, column: int) -> None:
        # To end in the same column of another row, a cell must hold that row's earlier separators.
        if "\n" in cell and cell.count(self.separator) >= max(column, 1):
            raise ValueError(
                f"row {row} has a quote that extends over the next rows; "
                'remove it, or escape a literal quote as """"'
            )


class _NulRejectingReader(TextIOWrapper):
    """Raises at a NUL character, at which pandas 2 would silently truncate the cell."""

    def read(self, size: int | None = -1, /) -> str:
        return _reject_nul(super().read(size))


def _reject_nul(text: str) -> str:
    if "\0" in text:
        message = f"holds a NUL character; unless it is damaged, {_ENCODING_HINT}"
        raise AmbiguousInputError(message, "encoding")
    return text


def _detect_encoding(file: BinaryIO, path: Path) -> str:
    """Return a Unicode encoding or Windows-1252. Other code pages cannot be detected reliably."""
    # Only non-ASCII words identify an encoding, and they may follow megabytes of numbers.
    blocks = iter(lambda: file.read(_BLOCK_BYTES) + file.readline(_BLOCK_BYTES), b"")
    block = next((block for block in blocks if not block.isascii()), b"")
    tokens = dict.fromkeys(re.split(rb'[\s,;"]', block))
    if not (sample := b" ".join(token for token in tokens if not token.isascii())):
        return "utf-8"
    import chardet

    encoding = chardet.detect(sample, include_encodings=_ENCODINGS, compat_names=False)["encoding"]
    if encoding is None:
        raise AmbiguousInputError(
            "is not a text file; a workbook needs an extension such as .xlsx; "
            "if it is text, specify its encoding",
            "encoding",
        )
    if encoding.startswith("utf"):
        return encoding
    is_western = sample.translate(None, _COMMON_WESTERN_BYTES).isascii()
    if not is_western and sample.decode(encoding, "replace") != sample.decode("cp1252", "replace"):
        message = f"is not UTF-8, and may be {encoding} or cp1252; {_ENCODING_HINT}"
        raise AmbiguousInputError(message, "encoding")
    message = f"{path} is read as Windows-1252; if characters are garbled, {_ENCODING_HINT}"
    warning = AmbiguousInputWarning(escape_control_characters(message), "encoding")
    warnings.warn(warning, stacklevel=2)
    return "cp1252"


class Sheet:
    """A sheet, from its first row and its first non-empty column. Methods are as in `TextFile`."""

    separator = None

    def __init__(self, path: Path, sheet: CalamineSheet) -> None:
        self._path = path
        self._sheet = sheet
        self._column_offset = (sheet.start or (0, 0))[1]

    def iter_rows(self) -> Iterator[list[str]]:
        return (list(map(format_cell, row)) for row in self._sheet.iter_rows())

    def iter_chunks(
        self, start: int, size: int, width: int, text_columns: list[int], decimal: str
    ) -> Iterator[DataFrame]:
        import pandas as pd

        rows = islice(self._sheet.iter_rows(), start, None)
        while values := [list(map(_strip_value, row)) for row in islice(rows, size)]:
            yield pd.DataFrame(values, range(start + 1, start + 1 + len(values)), dtype=object)
            start += size

    def iter_label_rows(self) -> Iterator[list[str]]:
        """Yield every cell as a label, from column A."""
        for row, values in enumerate(self._sheet.iter_rows(), 1):
            labels = [self.format_label(value, row, column) for column, value in enumerate(values)]
            yield [""] * self._column_offset + labels

    def format_label(self, value: object, row: int, column: int) -> str:
        """Return `value` as displayed in the 1-based `row` and 0-based `column`, such as 007 for 7.

        Raise `ValueError` if that depends on the locale, and warn if the format is unknown.
        """
        text = format_cell(value)
        if isinstance(value, str | bool):
            return text
        number_format = self._number_formats.get((row, self._column_offset + column + 1))
        if number_format is None:
            return text
        match = _FIXED_POINT_FORMAT.fullmatch(number_format)
        if match and not (match["grouping"] and abs(float(text)) >= 1000):
            precision = len(match["decimals"] or "")
            sign_width = 1 if text.startswith("-") else 0
            width = sign_width + len(match["digits"]) + (precision + 1 if precision else 0)
            with localcontext(rounding=ROUND_HALF_UP):  # as spreadsheets round
                return f"{Decimal(text):0{width}.{precision}f}"
        raise ValueError(
            f"row {row} stores the label {text!r} as a number or date with the format "
            f"{number_format!r}; format the cell as text, and enter the label again"
        )

    @cached_property
    def _number_formats(self) -> dict[tuple[int, int], str]:
        """The formats other than `_PLAIN_FORMATS`, by 1-based row and column."""
        if not (is_zipfile(self._path) and ZipPath(self._path, "xl/workbook.xml").exists()):
            warnings.warn(
                f"{escape_control_characters(self._path)} stores labels as numbers or dates, "
                "which are read without their display format: 007 as 7, and 2-Jan as 2026-01-02; "
                "save it as .xlsx, or enter the labels as text",
                stacklevel=2,
            )
            return {}
        # Calamine reads no formats, and openpyxl is ten times slower, so it runs only if needed.
        styles = ZipPath(self._path, "xl/styles.xml")
        style_xml = styles.read_bytes() if styles.exists() else b""
        if _PLAIN_FORMAT_IDS.issuperset(re.findall(rb'xf [^>]*?numFmtId="(\d+)"', style_xml)):
            return {}
        import openpyxl

        # openpyxl warns about features that are not read.
        with warnings.catch_warnings(action="ignore"), self._path.open("rb") as file:
            sheet = openpyxl.load_workbook(file, read_only=True, data_only=True)[self._sheet.name]
            sheet.reset_dimensions()
            return {
                (cell.row, cell.column): cell.number_format
                for row in sheet.iter_rows()
                for cell in row
                if cell.value is not None
                and cell.number_format.lower().replace("\\", "") not in _PLAIN_FORMATS
            }


def _strip_value(value: object) -> object:
    return value.replace("\r", "").strip() or None if isinstance(value, str) else value


def _select_sheet(file: BinaryIO, split: Split, name: str | None) -> CalamineSheet:
    """Return the sheet called `name`, or else the one named after `split`, or the only table."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        book = CalamineWorkbook.from_filelike(file)
        visible = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
        splits = group_by_split(visible)
        if name is not None and name not in book.sheet_names:
            raise ValueError(f"has no sheet {name!r}; it has {format_list(visible)}")
        if name is None and any(splits.values()) and not splits[split] and len(visible) > 1:
            raise ValueError(f"has no {split} sheet; it has {format_list(visible)}")
        candidates = (splits[split][:1] or visible) if name is None else [name]
        sheets = [book.get_sheet_by_name(c, load_merged_cells=False) for c in candidates]
    except CalamineError as error:
        raise ValueError(f"cannot be read as a workbook ({error})") from error
    if not (non_empty := [sheet for sheet in sheets if sheet.height]):
        raise ValueError("is empty")
    # A sheet with one row or one column is usually a title page or a comment.
    tables = [sheet for sheet in non_empty if min(sheet.height, sheet.width) > 1] or non_empty
    if len(tables) > 1:
        names = format_list([sheet.name for sheet in tables])
        raise AmbiguousInputError(f"has tables on the sheets {names}; specify the sheet", "sheet")
    return tables[0]
