"""The container: a JSON header and NumPy arrays in an uncompressed zip file."""

import json
import math
import os
from collections.abc import Mapping
from typing import Any, BinaryIO
from zipfile import ZIP_STORED, BadZipFile, ZipFile, ZipInfo, is_zipfile

import numpy as np
from numpy.lib import format as npy

from ivnet._utils.npy import read_npy_header
from ivnet._utils.types import Array

MAX_HEADER_BYTES = 8 * 2**20
MAX_ARRAYS = 4096

_HEADER = "header.json"


def write_archive(file: BinaryIO, header: object, arrays: Mapping[str, Array]) -> None:
    """Members carry no date, so that equal models give equal files."""
    text = json.dumps(header, allow_nan=False, separators=(",", ":")).encode()
    _check_limits(len(text), len(arrays))
    with ZipFile(file, "w") as archive:
        archive.writestr(ZipInfo(_HEADER), text)
        for name, array in arrays.items():
            with archive.open(ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                npy.write_array(member, array, version=(1, 0), allow_pickle=False)


class ArchiveReader:
    """Reads each member once, so that no file can claim more memory than its own size."""

    def __init__(self, file: BinaryIO) -> None:
        if not is_zipfile(file):
            raise ValueError("is not an ivnet model, or is cut short")
        self._zip = ZipFile(file)
        members = self._zip.infolist()
        self._unread = {member.filename: member for member in members}
        if _HEADER not in self._unread:
            raise ValueError(f"is not an ivnet model: it has no {_HEADER}")
        _check_limits(self._unread[_HEADER].file_size, len(members) - 1)
        if any(member.compress_type != ZIP_STORED for member in members):
            raise ValueError("is compressed, which an ivnet model never is")
        declared = sum(max(member.file_size, member.compress_size) for member in members)
        if declared > file.seek(0, os.SEEK_END) or len(self._unread) < len(members):
            raise BadZipFile("its members overlap or run past its end")

    def read_header(self) -> Any:
        """Return the parsed JSON."""
        text = self._zip.read(self._unread.pop(_HEADER))
        try:
            return json.loads(text.decode())
        except ValueError as error:
            raise BadZipFile("its header is not JSON") from error

    def take_array(self, name: str) -> Array:
        """Return an array in native byte order. Reading it to its end verifies its checksum."""
        member = self._unread.pop(f"{name}.npy", None)
        if member is None:
            raise ValueError(f"the array {name!r} is missing or used twice")
        with self._zip.open(member) as stream:
            shape, _, dtype = read_npy_header(stream, name)
            if math.prod(shape) * dtype.itemsize != member.file_size - stream.tell():
                raise ValueError(f"the array {name!r} does not have its declared shape {shape}")
            stream.seek(0)
            array = npy.read_array(stream, allow_pickle=False)
        array = array.astype(dtype.newbyteorder("="), copy=False)
        if dtype.kind == "U" and array.ravel().view(np.uint32).max(initial=0) > 0x10FFFF:
            raise ValueError(f"the array {name!r} holds text that is not Unicode")
        return array

    def check_all_taken(self) -> None:
        """Raise `ValueError` for a member that the header does not name."""
        if self._unread:
            raise ValueError(f"{next(iter(self._unread))!r} is no part of it")


def _check_limits(header_bytes: int, arrays: int) -> None:
    for size, limit, unit in (
        (header_bytes, MAX_HEADER_BYTES, "bytes of header"),
        (arrays, MAX_ARRAYS, "arrays"),
    ):
        if size > limit:
            raise ValueError(f"{size:,} {unit} exceed a model file's limit of {limit:,}")
