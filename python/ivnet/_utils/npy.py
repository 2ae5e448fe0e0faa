"""Reads the header of a ``.npy`` stream, so that it is validated before any allocation."""

from tokenize import TokenError
from typing import IO, Any
from zipfile import BadZipFile

import numpy as np
from numpy.lib import format as npy

# zipfile raises RuntimeError for passwords and unknown methods. NumPy raises the last three for a
# damaged header.
ARCHIVE_ERRORS = (BadZipFile, RuntimeError, TokenError, SyntaxError, TypeError)


def read_npy_header(stream: IO[bytes], name: str) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """Return the shape, whether the order is Fortran's, and the dtype. Stop at the first value."""
    is_first_version = npy.read_magic(stream) == (1, 0)
    read = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
    shape, is_fortran, dtype = read(stream)
    if dtype.kind not in "biufSUmM" or dtype.itemsize == 0:
        raise ValueError(
            f"{name!r} has the type {dtype}, so it holds neither numbers nor text; "
            "pickled objects are never loaded"
        )
    return shape, is_fortran, dtype
