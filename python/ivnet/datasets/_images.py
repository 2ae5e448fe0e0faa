"""Image files, and directories of them."""

import os
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from ivnet import _core
from ivnet._imaging.sources import has_image_extension
from ivnet._utils.errors import ErrorHandler, raise_error, wrap_file_errors
from ivnet._utils.text import escape_control_characters, format_list
from ivnet._utils.types import Array, StrPath
from ivnet._validation.label_text import format_labels
from ivnet.datasets._dataset import Dataset, Split, group_by_split
from ivnet.datasets._tabular_sources import TABULAR_EXTENSIONS

File = TypeVar("File", bound=StrPath)

# Larger images are loaded lazily, or a directory of photos would not fit in memory.
_MAX_RESIDENT_PIXELS = 2**19
# Metadata of archivers, Synology and Windows. Names that start with a dot are skipped as well.
_SYSTEM_NAMES = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "Thumbs.db", "desktop.ini"}
# Documentation, annotations and scripts, which are skipped without a warning.
_NON_SAMPLE_EXTENSIONS = {"", ".md", ".json", ".xml", ".yaml", ".yml", ".html", ".py"}
_NON_SAMPLE_EXTENSIONS |= TABULAR_EXTENSIONS
_DOCUMENTATION_NAMES = {"readme.pdf", "license.pdf", "licence.pdf"}
_DIGITS = re.compile(r"[0-9]+")
_SORT_KEY_DIGITS = 32  # numbers in names are zero-padded to this length, which fits a timestamp


def read_image(path: Any, *, max_side: int | None = None, colour: bool | None = None) -> Array:
    """Read an image as a viewer shows it. By default these are the pixels that an estimator gets.

    Parameters
    ----------
    path : path, bytes or binary file object
    max_side : int, optional
        An image with a longer side has its wide blank margins cropped, and is downscaled to fit.
    colour : bool, optional
        True keeps the RGB or RGBA channels, and False converts to grayscale. By default the
        channels are kept if they hold any color or transparency.

    Returns
    -------
    ndarray
        uint8, or float32 if the file has more than 8 bits per channel.
    """
    from ivnet._imaging.decode import decode_image  # Tabular and array files need no Pillow.

    pixels = decode_image(path, max_side)
    if pixels.ndim == 2 or (not _core.is_grey(pixels) if colour is None else colour):
        return pixels
    grayscale = _core.compute_brightness(pixels)
    return np.rint(grayscale).astype(np.uint8) if pixels.dtype == np.uint8 else grayscale


@dataclass(frozen=True)
class LazyImage:
    """A large image file, which is decoded on each use.

    Estimators accept it like a path, and `numpy.asarray` returns its pixels.
    """

    path: Path
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __fspath__(self) -> str:
        return str(self.path)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(read_image(self.path, colour=len(self.shape) == 3), dtype)


def load_image(path: StrPath, *, max_side: int | None, colour: bool | None) -> Array | LazyImage:
    """Call `read_image`, but return a `LazyImage` if the image is large and unaltered."""
    pixels = read_image(path, max_side=max_side, colour=colour)
    is_unaltered = max_side is None and colour is not False
    if is_unaltered and pixels.shape[0] * pixels.shape[1] > _MAX_RESIDENT_PIXELS:
        return LazyImage(Path(path).absolute(), pixels.shape, pixels.dtype)
    return pixels


def load_labeled_images(
    files: Sequence[File], labels: Array, load_file: Callable[[File], Any], on_error: ErrorHandler
) -> Dataset:
    """Load each file with its label. `on_error` receives the error of each skipped file."""
    images, indices = [], []
    for index, file in enumerate(files):
        try:
            images.append(load_file(file))
            indices.append(index)
        except (ValueError, OSError) as error:
            on_error(error)
    if not images:
        raise ValueError("holds no readable image")
    data = create_image_dataset(images, [files[index] for index in indices])
    return replace(data, labels=labels[indices])


def create_image_dataset(images: list[Any], files: Sequence[StrPath]) -> Dataset:
    """Return `images` without labels, stacked if they are arrays of one shape and dtype."""
    layouts = {(image.shape, image.dtype) for image in images}
    can_stack = len(layouts) == 1 and isinstance(images[0], np.ndarray)
    samples = np.stack(images) if can_stack else images
    return Dataset(samples, None, [os.fspath(file) for file in files], "images")


def read_image_folder(
    path: StrPath,
    *,
    split: Split = "train",
    max_side: int | None = None,
    colour: bool | None = None,
    on_error: ErrorHandler | None = None,
) -> Dataset:
    """Read a directory that has one subdirectory of images per class.

    Parameters
    ----------
    path : path
    split : {"train", "test"}
        The split to read, if the classes are inside ``train`` and ``test`` directories.
    max_side, colour, on_error
        As in `load`.

    Returns
    -------
    Dataset
        The images, labeled with the names of their subdirectories.
    """
    directory = get_split_directory(Path(path), split)
    on_error = on_error or raise_error
    with wrap_file_errors(directory):
        files = list(map(Path, _find_images(directory, on_error)))
        unlabeled = [file.name for file in files if file.parent == directory]
        files = [file for file in files if file.parent != directory]
        # A PDF outside the class directories is usually documentation.
        if not files or not all(name.lower().endswith(".pdf") for name in unlabeled):
            raise ValueError(
                f"needs a subdirectory for each class; found {format_list(unlabeled, 3)} outside"
            )
        relative_paths = [file.relative_to(directory).parts for file in files]
        labels = [components[0] for components in relative_paths]
        if len(set(labels)) == 1 and min(map(len, relative_paths)) > 2:
            raise ValueError(f"holds only {labels[0]!r}; pass the parent directory of the classes")
    for name in unlabeled:
        message = f"{directory / name} is skipped: it is in no class directory"
        warnings.warn(escape_control_characters(message), stacklevel=2)
    _warn_about_empty_classes(directory, set(labels))
    load_file = partial(load_image, max_side=max_side, colour=colour)
    with wrap_file_errors(directory):
        return load_labeled_images(files, format_labels(labels), load_file, on_error)


def get_split_directory(path: Path, split: Split) -> Path:
    """Return the subdirectory for `split`, or `path` if it is not a directory with splits."""
    with wrap_file_errors(path):
        subdirectories = _list_subdirectories(path) if path.is_dir() else []
        splits = group_by_split(subdirectories)
        # A directory "train" without subdirectories is a class of vehicles, not a split.
        if not any(_list_subdirectories(path / name) for name in chain(*splits.values())):
            return path
        if not splits[split]:
            raise ValueError(f"has no {split} directory")
        if not all(splits.values()) and len(subdirectories) > sum(map(len, splits.values())):
            raise ValueError(
                f"{splits[split][0]!r} may be a class or a split; "
                "pass that directory if it holds the classes, or else rename it"
            )
    return path / splits[split][0]


def iter_image_files(paths: Iterable[Path], on_error: ErrorHandler) -> Iterator[str]:
    """Yield each path, or the image files below it if it is a directory."""
    for path in paths:
        try:
            files = _find_images(path, on_error) if os.path.isdir(path) else [str(path)]  # noqa: PTH112
        except (ValueError, OSError) as error:
            on_error(error)
        else:
            yield from files


def list_split_tables(directory: Path) -> dict[Split, Path]:
    """Return the tabular files that are named after a split, such as ``train.csv``."""
    entries = reversed(_list_entries(directory))
    files = (directory / entry.name for entry in entries if entry.is_file())
    tables = {file.stem: file for file in files if file.suffix.lower() in TABULAR_EXTENSIONS}
    return {split: tables[stems[0]] for split, stems in group_by_split(tables).items() if stems}


def has_class_directories(directory: Path) -> bool:
    """Return whether `directory` or one of its splits has several possible class directories."""
    subdirectories = _list_subdirectories(directory)
    splits = list(chain(*group_by_split(subdirectories).values()))
    if len(subdirectories) - len(splits) > 1:
        return True
    return any(len(_list_subdirectories(directory / name)) > 1 for name in splits)


def _find_images(directory: Path, on_error: ErrorHandler) -> Iterator[str]:
    """Return the image files below `directory`. Raise `ValueError` if there are none."""
    with wrap_file_errors(directory):
        files = filter(_is_image_candidate, _iter_files(directory, on_error))
        if (first_file := next(files, None)) is None:
            names = format_list([Path(file).name for file in _iter_files(directory)], 3)
            raise ValueError("holds no images" + (f", only {names}" if names else ""))
    return chain([first_file], files)


def _is_image_candidate(file: str) -> bool:
    if has_image_extension(file):
        return file.rpartition(os.sep)[2].lower() not in _DOCUMENTATION_NAMES
    from ivnet._imaging.files import is_image_file

    return is_image_file(file)


def _warn_about_empty_classes(directory: Path, classes: set[str]) -> None:
    for name in _list_subdirectories(directory):
        files = () if name in classes else map(Path, _iter_files(directory / name))
        if skipped := [f.name for f in files if f.suffix.lower() not in _NON_SAMPLE_EXTENSIONS]:
            warnings.warn(
                f"{escape_control_characters(directory / name)} is skipped: it holds no images, "
                f"only {format_list(skipped, 3)}",
                stacklevel=3,
            )


def _list_entries(directory: Path) -> list[os.DirEntry[str]]:
    """Return the visible entries of `directory` in natural order: 1, 2, 10."""
    with os.scandir(directory) as entries:
        visible = [e for e in entries if not e.name.startswith(".") and e.name not in _SYSTEM_NAMES]
    return sorted(visible, key=lambda entry: (_pad_numbers(entry.name), entry.name))


def _pad_numbers(name: str) -> str:
    return _DIGITS.sub(lambda digits: digits[0].zfill(_SORT_KEY_DIGITS), name)


def _list_subdirectories(directory: Path) -> list[str]:
    return [entry.name for entry in _list_entries(directory) if entry.is_dir()]


def _iter_files(
    directory: Path, on_error: ErrorHandler = lambda _: None, ancestors: tuple[Path, ...] = ()
) -> Iterator[str]:
    """Yield paths recursively, as strings: a `Path` costs a sixth of a small image's load time."""
    if (resolved := directory.resolve()) in ancestors:  # a cycle of symbolic links
        return
    prefix = str(directory / "_")[:-1]
    try:
        entries = _list_entries(directory)
    except OSError as error:
        on_error(error)
        return
    for entry in entries:
        if entry.is_dir():
            yield from _iter_files(directory / entry.name, on_error, (*ancestors, resolved))
        # Yield a dangling link so that it is reported, but skip pipes and devices.
        elif entry.is_file() or not (directory / entry.name).exists():
            yield prefix + entry.name
