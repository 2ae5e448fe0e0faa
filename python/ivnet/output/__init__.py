"""Writes results safely: atomic files, spreadsheets without formulas, and printable text."""

from ivnet._utils.errors import ParameterHint
from ivnet._utils.text import escape_control_characters, format_count, format_list, truncate_text
from ivnet.output._files import (
    ArgumentError,
    check_figure_path,
    check_output_path,
    open_output,
    save_figure,
    wrap_concurrent_creation as wrap_concurrent_creation,
)
from ivnet.output._html import (
    HTML_SUFFIXES as HTML_SUFFIXES,
    encode_data_url as encode_data_url,
    write_html_page as write_html_page,
)
from ivnet.output._writers import Rows, RowWriter, Value, format_csv, open_row_writer

__all__ = [
    "ArgumentError",
    "ParameterHint",
    "RowWriter",
    "Rows",
    "Value",
    "check_figure_path",
    "check_output_path",
    "escape_control_characters",
    "format_count",
    "format_csv",
    "format_list",
    "open_output",
    "open_row_writer",
    "save_figure",
    "truncate_text",
]
