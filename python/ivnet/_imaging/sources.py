"""Image file names, and paths, bytes and file objects as streams. This module needs no Pillow."""

import io
import os
import re
from typing import IO, TypeAlias

from ivnet._utils.types import StrPath

FileSource: TypeAlias = StrPath | bytes | bytearray | memoryview | IO[bytes]

_PATH_TYPES = (str, os.PathLike)
_BUFFER_TYPES = (bytes, bytearray, memoryview)
# A file of at most this size is read with one system call.
_MAX_PRELOADED_BYTES = 2**18

_CAMERA_RAW = "dng|cr[23w]|nef|nrw|arw|sr[2fw]|orf|raf|rw2|pef|3fr|iiq|[dk]cr|kdc|erf"
_CAMERA_RAW_NAME = re.compile(rf"\.({_CAMERA_RAW})$", re.IGNORECASE)
_IMAGE_NAME = re.compile(
    rf"""\.(
        a?png | jpe?g | jpe | jfif | bmp | dib | gif | p[abgnp]m | tiff? | webp | pcx | dcx
        | avif | hei[cf] | hif | jp[2fx] | j2k | jx[lr] | jb2 | qoi | tga | ico | icns | dds
        | exr | hdr | sgi | ras | x[bp]m | wbmp | pict | dcm | fits     # other raster formats
        | {_CAMERA_RAW}
        | ps[db] | xcf | kra | ora | svgz? | eps | ai | [ew]mf | cdr    # drawing programs
        | pdf | djvu? | o?xps                                           # scanned documents
    )$""",
    re.IGNORECASE | re.VERBOSE,
)


def has_image_extension(name: str) -> bool:
    """Return whether a file name has the extension of an image format, supported or not."""
    return _IMAGE_NAME.search(name) is not None


def has_camera_raw_extension(name: str) -> bool:
    """Return whether a file name has the extension of a camera's raw format."""
    return _CAMERA_RAW_NAME.search(name) is not None


def is_file_source(value: object) -> bool:
    """Return whether `value` is a path, the content of a file, or a file object."""
    return isinstance(value, _PATH_TYPES + _BUFFER_TYPES) or hasattr(value, "read")


def get_file_name(source: object) -> str | None:
    """Return the path of `source`, or None if it has none."""
    name = source if isinstance(source, _PATH_TYPES) else getattr(source, "name", None)
    return os.fsdecode(name) if isinstance(name, _PATH_TYPES) else None


def open_stream(source: FileSource) -> IO[bytes]:
    """Return a stream of the whole file, for the caller to close.

    The stream is an `io.BytesIO` unless `source` is the path of a large regular file. A seekable
    file object is read from its start and keeps its position, so it can be passed again.
    """
    if isinstance(source, _PATH_TYPES):
        with io.FileIO(os.fspath(source)) as file:
            if 0 < os.fstat(file.fileno()).st_size <= _MAX_PRELOADED_BYTES or not file.seekable():
                return io.BytesIO(file.readall())
            return _BoundedReader(os.dup(file.fileno()))
    if isinstance(source, _BUFFER_TYPES):
        return io.BytesIO(source)
    if isinstance(source, io.TextIOBase):
        raise ValueError("is open in text mode; open it with mode 'rb'")
    if not (hasattr(source, "seekable") and source.seekable()):
        return io.BytesIO(source.read())
    position = source.tell()
    source.seek(0)
    content = source.read()
    source.seek(position)
    return io.BytesIO(content)


class _BoundedReader(io.BufferedReader):
    """Allocates at most the file's size, whatever length a damaged chunk declares."""

    def __init__(self, descriptor: int) -> None:
        super().__init__(io.FileIO(descriptor))
        self._size = os.fstat(self.fileno()).st_size

    def read(self, size: int | None = -1, /) -> bytes:
        return super().read(None if size is None else min(size, self._size))
