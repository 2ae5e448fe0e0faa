"""The entry points, which select a reader for each path."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Literal, Unpack, get_args

from ivnet._utils.errors import ErrorHandler, FileContentError, raise_error, wrap_file_errors
from ivnet._utils.text import escape_control_characters
from ivnet._utils.types import StrPath
from ivnet.datasets import _arrays, _images
from ivnet.datasets._batch_loader import BatchLoader, ExecutorFactory, Result
from ivnet.datasets._dataset import Dataset, Split, reshape_samples, transpose_images
from ivnet.datasets._manifest import Manifest, ManifestEntry
from ivnet.datasets._tabular import open_table
from ivnet.datasets._tabular_sources import TABULAR_EXTENSIONS, TableOptions

_Format = Literal["idx", "npz", "npy", "tabular", "images"]
_DEFAULT_BATCH_SIZE = 2048


def load(
    path: StrPath,
    *,
    split: Split = "train",
    image_shape: tuple[int, int] | None = None,
    transpose: bool | None = None,
    max_side: int | None = None,
    colour: bool | None = None,
    empty_labels: bool = False,
    on_error: ErrorHandler | None = None,
    **table: Unpack[TableOptions],
) -> Dataset:
    """Read labeled data.

    Parameters
    ----------
    path : path
        A directory of class directories, a manifest of images, or an IDX, ``.npz`` or tabular file.
    split : {"train", "test"}
        The split to read. Data without splits is read in full.
    image_shape : (height, width), optional
        Reshape flat rows to images of this shape.
    transpose : bool, optional
        Swap each image's rows and columns. By default only EMNIST's images are transposed.
    max_side : int, optional
        Downscale larger image files to this size. By default they keep every pixel, and a large
        one is a `LazyImage`.
    colour : bool, optional
        True keeps the channels of image files, and False converts them to grayscale. By default
        the channels are kept if they hold any color or transparency.
    empty_labels : bool
        Allow empty labels in a manifest, such as the transcriptions of empty fields.
    on_error : callable, optional
        Called with the error of each unreadable image file, which is then skipped. By default the
        error is raised.
    **table
        See `TableOptions`. Other formats ignore these.

    Returns
    -------
    Dataset
    """
    _check_split(split)
    path = Path(path)
    with wrap_file_errors(path):
        if (file_format := _detect_format(path)) == "idx":
            path = _arrays.find_idx_image_file(path, split)
        elif path.is_dir() and (table_path := _find_split_table(path, split, table)):
            path, file_format = table_path, "tabular"
    with wrap_file_errors(path):
        if file_format == "idx":
            data = _arrays.read_idx_dataset(path, split=split)
        elif file_format == "npz":
            data = _arrays.read_npz(path, split=split)
        elif file_format == "npy":
            raise ValueError("holds one array and no labels; save x and y in an .npz archive")
        elif file_format == "tabular":
            with open_table(path, table, split) as tabular_file:
                if manifest := Manifest.from_table(tabular_file):
                    load_file = partial(_images.load_image, max_side=max_side, colour=colour)
                    data = manifest.read_dataset(
                        load_file, on_error or raise_error, allow_empty=empty_labels
                    )
                else:
                    data = tabular_file.read_dataset()
        elif path.is_dir():
            data = _images.read_image_folder(
                path, split=split, max_side=max_side, colour=colour, on_error=on_error
            )
        else:
            raise ValueError(
                "is not labelled data: pass a directory with a subdirectory for each class, "
                "or an IDX, .npz, .csv or .xlsx file"
            )
        data = _arrays.decode_emnist_labels(data, path)
        return _transform_samples(data, image_shape, transpose, is_emnist=_arrays.is_emnist(path))


def iter_inputs(
    paths: StrPath | Iterable[StrPath],
    *,
    batch_size: int = _DEFAULT_BATCH_SIZE,
    split: Split = "test",
    image_shape: tuple[int, int] | None = None,
    transpose: bool | None = None,
    max_side: int | None = None,
    colour: bool | None = None,
    on_error: ErrorHandler | None = None,
    **table: Unpack[TableOptions],
) -> Iterator[Dataset]:
    """Stream unlabeled inputs in order, in batches of bounded size.

    Parameters
    ----------
    paths : path or paths
        Images, directories of images at any depth, manifests, IDX files or directories,
        ``.npz`` and ``.npy`` files, and tabular files.
    batch_size : int
        The maximum sample count of a batch. Batches of large samples are smaller.
    on_error : callable, optional
        Called with the error of each unreadable path or image, and of each invalid sample, which
        is then skipped. By default the error is raised.
    split, image_shape, transpose, max_side, colour, **table
        As in `load`. Pass a model's column names as `columns` to match features by name.

    Returns
    -------
    iterator of Dataset
    """
    return map_inputs(
        lambda batch: batch,
        paths,
        workers=None,
        on_error=on_error,
        batch_size=batch_size,
        split=split,
        image_shape=image_shape,
        transpose=transpose,
        max_side=max_side,
        colour=colour,
        **table,
    )


def map_inputs(
    function: Callable[[Dataset], Result],
    paths: StrPath | Iterable[StrPath],
    workers: ExecutorFactory | None,
    on_error: ErrorHandler | None,
    batch_size: int = _DEFAULT_BATCH_SIZE,
    split: Split = "test",
    image_shape: tuple[int, int] | None = None,
    transpose: bool | None = None,
    max_side: int | None = None,
    colour: bool | None = None,
    **table: Unpack[TableOptions],
) -> Iterator[Result]:
    """Yield `function` of each batch of `iter_inputs`. For many images, it runs in `workers`."""
    _check_split(split)
    if batch_size < 1:
        raise ValueError(f"batch_size must be positive, not {batch_size}")
    paths = [paths] if isinstance(paths, str | os.PathLike) else paths
    on_error = on_error or raise_error
    read_file = partial(_images.read_image, max_side=max_side, colour=colour)
    process_batch = partial(_process_batch, function, image_shape, transpose)

    def map_file(file: Path, file_format: _Format) -> Iterator[Result]:
        process_rows = partial(process_batch, is_emnist=_arrays.is_emnist(file))
        if file_format != "tabular":
            yield from map(process_rows, _arrays.iter_samples(file, split, batch_size, on_error))
            return
        with open_table(file, table, split) as tabular_file:
            if manifest := Manifest.from_table(tabular_file):
                read_entry = partial(ManifestEntry.read_image, read_file=read_file)
                loader = BatchLoader(read_entry, process_batch, batch_size)
                yield from loader.iter_results(manifest.iter_entries(), on_error, workers)
            else:
                yield from map(process_rows, tabular_file.iter_features(batch_size, on_error))

    for file_format, group in groupby(map(Path, paths), _detect_input_format):
        if file_format == "images":  # Consecutive image paths are batched together.
            loader = BatchLoader(read_file, process_batch, batch_size)
            files = _images.iter_image_files(group, on_error)
            yield from loader.iter_results(files, on_error, workers)
            continue
        for path in group:
            try:
                file = _arrays.find_idx_image_file(path, split)
                with wrap_file_errors(file):
                    yield from map_file(file, file_format)
            except (ValueError, OSError) as error:
                on_error(error)


def _check_split(split: Split) -> None:
    if split not in get_args(Split):
        raise ValueError(f"split must be 'train' or 'test', not {split!r}")


def _transform_samples(
    data: Dataset, image_shape: tuple[int, int] | None, transpose: bool | None, *, is_emnist: bool
) -> Dataset:
    if image_shape is not None and data.kind == "vectors":
        data = reshape_samples(data, image_shape)
    if transpose is None:
        transpose = is_emnist and data.kind == "images"
    return transpose_images(data) if transpose else data


def _process_batch(
    function: Callable[[Dataset], Result],
    image_shape: tuple[int, int] | None,
    transpose: bool | None,
    batch: Dataset,
    *,
    is_emnist: bool = False,
) -> Result:
    batch = _transform_samples(batch, image_shape, transpose, is_emnist=is_emnist)
    try:
        return function(batch)
    except ValueError as error:  # Keep `wrap_file_errors` from attributing it to the input file.
        raise FileContentError(str(error)) from error


def _find_split_table(directory: Path, split: Split, options: TableOptions) -> Path | None:
    """Return the file for `split`, such as ``train.csv``, or None to read class directories."""
    paths = _images.list_split_tables(directory)
    if paths and not _images.has_class_directories(directory):
        if split not in paths:
            raise ValueError(f"has no {split} table, such as '{split}.csv'")
        return paths[split]
    # Manifests take precedence over class directories only if every split has one.
    if len(paths) == len(get_args(Split)):
        with suppress(ValueError), open_table(paths[split], options, split) as table:
            if (manifest := Manifest.from_table(table)) and manifest.is_loadable():
                return paths[split]
        warnings.warn(
            f"{escape_control_characters(paths[split])} is not a usable manifest with labels, "
            "so the subdirectories are read as classes",
            stacklevel=3,
        )
    return None


def _detect_format(path: Path) -> _Format:
    path.stat()  # Raise `FileNotFoundError` for a missing file, whatever its name.
    extension = "" if path.is_dir() else path.suffix.lower()
    if extension == ".npz":
        return "npz"
    if extension == ".npy":
        return "npy"
    if extension in TABULAR_EXTENSIONS:
        return "tabular"
    return "idx" if _arrays.is_idx(path) else "images"


def _detect_input_format(path: Path) -> _Format:
    try:
        return _detect_format(path)
    except OSError:
        return "images"  # Opening the path reports the error, in the order of the inputs.
