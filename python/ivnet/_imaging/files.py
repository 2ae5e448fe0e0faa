"""Opens image files, lists their pages, and explains why a file cannot be opened."""

import io
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import PurePath
from typing import IO, Any, NamedTuple

from PIL import Image, UnidentifiedImageError
from PIL.ExifTags import Base as Tag
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile

from ivnet._imaging.sources import has_camera_raw_extension, has_image_extension, open_stream
from ivnet._utils.errors import AmbiguousInputError, wrap_file_errors
from ivnet._utils.types import StrPath

MAX_PIXELS = 80_000_000
MULTIPAGE_MESSAGE = "holds several pages or frames; save each as its own file"
_TOO_LARGE_MESSAGE = f"has more than the limit of {MAX_PIXELS:,} pixels"

# The allowlist excludes formats whose decoders start other programs, such as EPS.
_FORMATS = (
    *("PNG", "JPEG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF", "JPEG2000", "PCX", "DCX"),
    *("QOI", "SGI", "SUN", "DDS", "PSD", "ICNS", "FITS", "XPM", "XBM"),
)
# These match many unrelated files, so a named file also needs an image extension.
_FORMATS_WITHOUT_SIGNATURE = ("ICO", "DIB", "TGA")
# Decoders also raise these for damaged files. A warnings filter may turn a warning into an error.
_DECODER_ERRORS = (
    *(SyntaxError, TypeError, LookupError, RuntimeError, OverflowError),
    *(struct.error, UserWarning),
)

_UNSUPPORTED = "which ivnet does not decode; save the image as PNG or JPEG"
# The signature and description of formats that are often passed as images, by extension.
_OTHER_FORMATS = {
    ".pdf": (rb"%PDF", "a PDF document; save the image as PNG or JPEG, or read its table"),
    ".heic": (rb"....ftyp(hei[cxms]|hev[cx]|m[is]f1)", f"a HEIC image, {_UNSUPPORTED}"),
    ".eps": (rb"%!PS|\xc5\xd0\xd3\xc6", f"a PostScript drawing, {_UNSUPPORTED}"),
    ".npy": (rb"\x93NUMPY", "a NumPy array, not an image"),
    ".xlsx": (rb"PK\x03\x04", "a workbook, an office document or an archive, not an image"),
}
_SIGNATURE_BYTES = 12

_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_CANON_RAW_SIGNATURE = b"CR\2"  # Follows the TIFF header.
_TIFF_LONG_TYPE = 4
_REDUCED_OR_MASK_BITS = 0b101  # Of NewSubfileType.
_REDUCED_SUBFILE_TYPE = 2
# The number of thumbnails and masks that a file may have, in addition to two for each page.
_MAX_AUXILIARY_FRAMES = 64
# Pillow applies the orientation in XMP, which viewers ignore, and fails on malformed metadata.
_METADATA_TAGS = {Tag.XMLPacket, Tag.ExifOffset, Tag.GPSInfo, Tag.ExifInteroperabilityOffset}


class OpenedImage(NamedTuple):
    """An undecoded image, and which of its frames are pages. Only a TIFF has several pages."""

    image: Image.Image
    page_frames: list[int]
    is_truncated: bool = False


class _TiffEntry(NamedTuple):
    offset: int
    value: int
    """Valid only for a tag that holds one SHORT or LONG."""


class _UnknownFormatError(AmbiguousInputError):
    pass


def is_image_file(path: StrPath) -> bool:
    """Return whether a file's content has an image format, even if it is damaged."""
    try:
        with wrap_decoder_errors(path), open_stream(path) as stream:
            open_image(stream, str(path))
    except ValueError as error:
        return not isinstance(error.__cause__, _UnknownFormatError)
    except OSError:
        pass  # It may be an image, so the error is reported when it is decoded.
    return True


def open_image(stream: IO[bytes], file_name: str | None, max_pages: int = 1) -> OpenedImage:
    """Open the image in `stream`. The list of pages may end anywhere beyond `max_pages`."""
    stream.seek(0)
    signature = stream.read(_SIGNATURE_BYTES)
    if signature.startswith(_TIFF_SIGNATURES):
        return _open_tiff(stream, signature, file_name, max_pages)
    image = _identify_image(stream, signature, file_name)
    # The additional frames of a Photoshop file are the layers of the first.
    if image.format != "PSD" and getattr(image, "is_animated", False):
        raise ValueError(MULTIPAGE_MESSAGE)
    return OpenedImage(image, [image.tell()])


def check_size(width: int, height: int) -> None:
    """Raise `ValueError` if an image has over `MAX_PIXELS` pixels."""
    if width * height > MAX_PIXELS:
        raise ValueError(_TOO_LARGE_MESSAGE)


@contextmanager
def wrap_decoder_errors(name: StrPath) -> Iterator[None]:
    """Convert a decoder's exceptions to a one-line `ValueError` that starts with `name`."""
    with wrap_file_errors(name, *_DECODER_ERRORS):
        try:
            yield
        except (Image.DecompressionBombError, Image.DecompressionBombWarning):
            raise ValueError(_TOO_LARGE_MESSAGE) from None


def _identify_image(stream: IO[bytes], signature: bytes, file_name: str | None) -> Image.Image:
    stream.seek(0)
    with suppress(SyntaxError):  # The file has another format, or is damaged.
        if signature.startswith(b"\x89PNG"):
            return PngImageFile(stream)  # For a small file, `Image.open` is a measurable overhead.
        if signature.startswith(b"\xff\xd8"):
            return _open_jpeg(stream)
    may_be_image = file_name is None or has_image_extension(file_name)
    formats = _FORMATS + (_FORMATS_WITHOUT_SIGNATURE if may_be_image else ())
    with suppress(UnidentifiedImageError):
        return Image.open(stream, formats=formats)
    extension = PurePath(file_name or "").suffix.lower()
    hints = ["ivnet.pages"] if signature.startswith(b"%PDF") else []
    raise _UnknownFormatError(_describe_unknown_format(signature, extension), *hints)


def _describe_unknown_format(signature: bytes, extension: str) -> str:
    for pattern, description in _OTHER_FORMATS.values():
        if re.match(pattern, signature, re.DOTALL):
            return f"is {description}"
    if not has_image_extension(extension):
        return "is not an image in a format that ivnet decodes, such as PNG or JPEG"
    if (
        Image.registered_extensions().get(extension) in _FORMATS + _FORMATS_WITHOUT_SIGNATURE
        or extension in _OTHER_FORMATS
    ):
        return f"is damaged, or is not a {extension} file of a kind that ivnet decodes"
    return f"is a {extension} file, {_UNSUPPORTED}"


def _open_jpeg(stream: IO[bytes]) -> Image.Image:
    """Open the primary image. `Image.open` would treat an embedded preview as a second frame."""
    with suppress(SyntaxError, UserWarning):
        return JpegImageFile(stream)
    # Pillow rejects some malformed EXIF tags, so erase the identifier of their segment.
    stream.seek(0)
    head, identifier, tail = stream.read().partition(b"Exif\0\0")
    image = JpegImageFile(io.BytesIO(head + bytes(len(identifier)) + tail))
    image.info["exif"] = tail
    return image


def _open_tiff(
    stream: IO[bytes], signature: bytes, file_name: str | None, max_pages: int
) -> OpenedImage:
    max_frames = 3 * max_pages + _MAX_AUXILIARY_FRAMES
    directories, is_truncated = [], False
    try:
        for directory in islice(_iter_tiff_directories(stream, signature), max_frames):
            directories.append(directory)
    except struct.error:
        is_truncated = True
    page_frames = [frame for frame, directory in enumerate(directories) if _is_page(directory)]
    tags = {tag for directory in directories for tag in directory}
    # Pillow would decode only the thumbnail of a raw file.
    if (
        has_camera_raw_extension(file_name or "")
        or signature[8:].startswith(_CANON_RAW_SIGNATURE)
        or Tag.DNGVersion in tags
        or (Tag.SubIFDs in tags and not page_frames)
    ):
        raise ValueError(f"is a camera raw file, {_UNSUPPORTED}")
    if tags & _METADATA_TAGS:
        stream.seek(0)
        stream = io.BytesIO(stream.read())
        for directory in directories:
            for tag in directory.keys() & _METADATA_TAGS:
                stream.seek(directory[tag].offset)
                stream.write(b"\xff\xff")  # An unassigned tag, which decoders skip.
    image = _identify_image(stream, signature, file_name)
    return OpenedImage(image, page_frames or [0], is_truncated)


def _iter_tiff_directories(stream: IO[bytes], signature: bytes) -> Iterator[dict[int, _TiffEntry]]:
    """Yield each frame's entries by tag. Pillow cannot skip a frame that it cannot decode."""
    byte_order = "<" if signature.startswith(b"II") else ">"
    is_big_tiff = b"+" in signature[2:4]
    count_format, offset_format = ("Q", "Q") if is_big_tiff else ("H", "I")
    entry_format = "HHQ8s" if is_big_tiff else "HHI4s"

    def read_struct(struct_format: str) -> tuple[Any, ...]:
        layout = struct.Struct(byte_order + struct_format)
        return layout.unpack(stream.read(layout.size))

    stream.seek(8 if is_big_tiff else 4)
    visited_offsets = {0}  # Zero ends the list, and a damaged list may have a cycle.
    while (offset := read_struct(offset_format)[0]) not in visited_offsets:
        visited_offsets.add(offset)
        stream.seek(offset)
        directory = {}
        for _ in range(read_struct(count_format)[0]):
            entry_offset = stream.tell()
            tag, value_type, _, value = read_struct(entry_format)
            value_format = byte_order + ("I" if value_type == _TIFF_LONG_TYPE else "H")
            directory[tag] = _TiffEntry(entry_offset, *struct.unpack_from(value_format, value))
        yield directory


def _is_page(directory: dict[int, _TiffEntry]) -> bool:
    """Return whether a TIFF frame is neither a thumbnail nor a mask."""
    values = {tag: entry.value for tag, entry in directory.items()}
    return (
        Tag.ImageWidth in values  # An EXIF thumbnail has no size tags.
        and not values.get(Tag.NewSubfileType, 0) & _REDUCED_OR_MASK_BITS
        and values.get(Tag.SubfileType) != _REDUCED_SUBFILE_TYPE
    )
