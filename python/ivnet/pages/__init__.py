"""Finds the ruled tables on scanned or photographed pages, and cuts out their cells."""

from importlib.util import find_spec

if not (find_spec("cv2") and find_spec("pypdfium2")):
    raise ImportError(
        "Tables and forms need ivnet's extra `pages`: "
        "pip install opencv-python-headless pypdfium2 zxing-cpp"
    )

from ivnet.pages._documents import (
    Page as Page,
    PdfWidget as PdfWidget,
    iter_input_pages as iter_input_pages,
    iter_pages,
    list_pdf_widgets as list_pdf_widgets,
)
from ivnet.pages._labelled_cells import CellLabels
from ivnet.pages._preprocessing import (
    deskew_page as deskew_page,
    divide_by_background as divide_by_background,
    estimate_background as estimate_background,
    resize_page as resize_page,
)
from ivnet.pages._reading import (
    CELL_KEYS,
    TableResult,
    TableSelection,
    iter_tables as iter_tables,
    read_tables,
)
from ivnet.pages._region import Region
from ivnet.pages._table import Table, limit_threads as limit_threads, tables

__all__ = [
    "CELL_KEYS",
    "CellLabels",
    "Region",
    "Table",
    "TableResult",
    "TableSelection",
    "iter_pages",
    "read_tables",
    "tables",
]
