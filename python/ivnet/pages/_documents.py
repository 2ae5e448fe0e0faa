"""Decodes the pages of a PDF, a TIFF or any other image file, one at a time."""

import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

from ivnet._imaging.decode import decode_frame
from ivnet._imaging.files import open_image, wrap_decoder_errors
from ivnet._imaging.sources import FileSource, get_file_name, open_stream
from ivnet._utils.errors import InputError, raise_error
from ivnet._utils.types import Array, StrPath
from ivnet.datasets import iter_image_files

MAX_PAGES = 5000

PageDecoder = Callable[[], Array]


class Page(NamedTuple):
    """A decoded page. Its `number` counts from 1 within its file."""

    file: str
    number: int
    pixels: Array


class PdfWidget(NamedTuple):
    """A fillable field of a PDF."""

    name: str
    box: list[float]
    """Left, top, right and bottom, as fractions of the rendered page."""
    is_button: bool
    value: str
    """That of a button when it is selected."""
    choices: list[str]
    box_count: int
    """The number of characters of a comb, or 0."""


def list_pdf_widgets(path: Path, max_pages: int) -> list[list[PdfWidget]]:
    """Return the fillable fields on each of the first `max_pages` pages of a PDF."""
    from ivnet.pages._pdf import list_pdf_pages, read_widgets

    with wrap_decoder_errors(str(path)), open_stream(path) as stream:
        return read_widgets(path, len(list_pdf_pages(stream, path, max_pages)))


def iter_input_pages(inputs: StrPath | Iterable[StrPath]) -> Iterator[Page | InputError]:
    """Yield the pages of files and directories, and in their place the errors of the rest."""
    paths = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    errors: list[InputError] = []
    for file in iter_image_files(map(Path, paths), errors.append):
        try:
            for number, pixels in iter_pages(file, errors.append):
                yield from errors
                errors.clear()
                yield Page(file, number, pixels)
        except (ValueError, OSError) as error:
            errors.append(error)
        yield from errors
        errors.clear()
    yield from errors


def iter_pages(
    path: FileSource, on_error: Callable[[ValueError], object] | None = None
) -> Iterator[tuple[int, Array]]:
    """Yield each page's number, from 1, and its pixels.

    Parameters
    ----------
    path : path, bytes or binary file object
        A PDF, a TIFF or any other image.
    on_error : callable, optional
        Called with the error of each page that cannot be read, which is then skipped. By default
        that error is raised, as the error of a whole file always is.

    Yields
    ------
    number : int
    pixels : ndarray
    """
    file_name = get_file_name(path)
    name = file_name or "document"
    with wrap_decoder_errors(name), open_stream(path) as stream:
        if stream.read(4) == b"%PDF" or name.lower().endswith(".pdf"):
            from ivnet.pages._pdf import list_pdf_pages

            decoders = list_pdf_pages(stream, path, MAX_PAGES + 1)
        else:
            decoders = _list_image_pages(stream, file_name)
        if len(decoders) > MAX_PAGES:
            raise ValueError(f"has more than the limit of {MAX_PAGES:,} pages")
        for number, decode in enumerate(decoders, 1):
            try:
                with wrap_decoder_errors(f"{name}: page {number}" if len(decoders) > 1 else name):
                    pixels = decode()
            except ValueError as error:
                (on_error or raise_error)(error)
            else:
                yield number, pixels


def _list_image_pages(stream: IO[bytes], file_name: str | None) -> list[PageDecoder]:
    image, page_frames, is_truncated = open_image(stream, file_name, MAX_PAGES)

    def decode_page(frame: int) -> Array:
        image.seek(frame)
        return decode_frame(image)

    def raise_truncation_error() -> Array:
        raise ValueError("is missing, as are any later pages; the file is truncated")

    decoders: list[PageDecoder] = [partial(decode_page, frame) for frame in page_frames]
    return [*decoders, raise_truncation_error] if is_truncated else decoders
