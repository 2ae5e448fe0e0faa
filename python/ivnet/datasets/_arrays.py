"""Array files: IDX (the format of MNIST and EMNIST), and ``.npz`` and ``.npy`` without pickle."""

import gzip
import math
import os
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from io import BufferedIOBase
from pathlib import Path
from typing import IO, Any, Literal
from zipfile import ZipFile

import numpy as np
from numpy.lib.format import MAGIC_PREFIX
from numpy.typing import NDArray

from ivnet._utils.errors import ErrorHandler, FileContentError, raise_error, wrap_file_errors
from ivnet._utils.npy import ARCHIVE_ERRORS, read_npy_header
from ivnet._utils.text import escape_control_characters, format_list
from ivnet._utils.types import Array, StrPath
from ivnet._validation.label_text import format_labels
from ivnet.datasets._dataset import MAX_BATCH_VALUES, Dataset, RowNames, Split

_MAX_BYTES = 8 * 2**30  # about the memory of a desktop computer
_MAX_SAMPLES = 20_000_000  # each sample also needs memory for its label and number
_MAX_SAMPLE_VALUES = 4096 * 4096  # a batch holds at least one sample
_MAX_COMPRESSION_RATIO = 500  # MNIST has 5, and a file of zeros 1,030
_MAX_UNCHECKED_BYTES = 64 * 2**20  # small arrays, such as sorted labels, may have any ratio
_READ_BYTES = 2**20  # buffers grow in these steps as data arrives, whatever the header declares

_IDX_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_MAX_IDX_RANK = 4  # samples, height, width and channels
_IDX_SUFFIX = re.compile(r"([-._]idx\d?(-[a-z]+)?|[-._]ubyte)(\.gz)?$", re.IGNORECASE)
_IDX_SPLIT_TOKENS = {"train": {"train"}, "test": {"test", "t10k"}}
_GZIP_MAGIC = b"\x1f\x8b"

_EMNIST_NAME = re.compile(r"(emnist-[a-z]+)-(train|test)\b", re.IGNORECASE)
# A class number and the ASCII code of its character. Letters have a second code, for lower case.
_EMNIST_MAPPING_LINE = re.compile(r"(\d+)\s+(\d{2,3})(\s+\d+)?")

_NPZ_SAMPLE_KEYS = ("x", "images", "data")
_NPZ_LABEL_KEYS = ("y", "labels", "target")


@dataclass(frozen=True)
class _ArrayReader:
    """A stream positioned after an array's header, which is validated before any value is read."""

    path: Path
    stream: IO[bytes] | BufferedIOBase
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    bytes_on_disk: int
    order: Literal["C", "F"] = "C"

    def __post_init__(self) -> None:
        if not self.shape or min(self.shape) < 1 or self.dtype.itemsize == 0:
            raise ValueError(f"holds no samples: the array's shape is {self.shape}")
        byte_count = math.prod(self.shape) * self.dtype.itemsize
        for count, limit, unit in (
            (self.shape[0], _MAX_SAMPLES, "samples"),
            (math.prod(self.shape[1:]), _MAX_SAMPLE_VALUES, "values per sample"),
            (byte_count, _MAX_BYTES, "bytes"),
        ):
            if count > limit:
                raise ValueError(f"declares {count:,} {unit}; the limit is {limit:,}")
        if byte_count > max(_MAX_UNCHECKED_BYTES, _MAX_COMPRESSION_RATIO * self.bytes_on_disk):
            raise ValueError(
                f"declares {byte_count:,} bytes but stores {self.bytes_on_disk:,}; "
                f"the limit is a compression ratio of {_MAX_COMPRESSION_RATIO}"
            )

    def read_array(self) -> Array:
        return self._read_rows(0, self.shape[0])

    def read_labels(self, count: int) -> NDArray[np.str_]:
        if self.shape not in {(count,), (count, 1)}:
            raise ValueError(f"{count:,} samples need one label each, not the shape {self.shape}")
        return format_labels(self.read_array().ravel())

    def read_dataset(self, labels: NDArray[np.str_]) -> Dataset:
        return replace(_create_dataset(self.read_array(), self.path, 0, raise_error), labels=labels)

    def iter_batches(self, batch_size: int, on_error: ErrorHandler) -> Iterator[Dataset]:
        """Yield batches of samples. One that is not finite goes to `on_error` instead."""
        batch_size = max(1, min(batch_size, MAX_BATCH_VALUES // math.prod(self.shape[1:])))
        # In Fortran order, every sample is spread over the whole stream.
        array = self.read_array() if self.order == "F" else None
        for start in range(0, self.shape[0], batch_size):
            stop = min(start + batch_size, self.shape[0])
            rows = self._read_rows(start, stop) if array is None else array[start:stop]
            if batch := _create_dataset(rows, self.path, start, on_error):
                yield batch

    def _read_rows(self, start: int, stop: int) -> Array:
        """Return the next ``stop - start`` rows of the stream, in native byte order."""
        shape = (stop - start, *self.shape[1:])
        byte_count = math.prod(shape) * self.dtype.itemsize
        buffer = bytearray()
        while len(buffer) < byte_count:
            if not (block := self.stream.read(min(_READ_BYTES, byte_count - len(buffer)))):
                raise ValueError(f"is truncated: its header declares the shape {self.shape}")
            buffer += block
        # Reading past the end also makes gzip verify its checksum.
        if stop == self.shape[0] and self.stream.read(1):
            raise ValueError(f"holds more data than the declared shape {self.shape}")
        rows = np.frombuffer(buffer, self.dtype).reshape(shape, order=self.order)
        if self.dtype.isnative:
            return rows
        return rows.byteswap(inplace=True).view(self.dtype.newbyteorder())


def _create_dataset(samples: Array, path: Path, start: int, on_error: ErrorHandler) -> Dataset:
    """Validate `samples`, which begin at index `start` of their file, and put channels last."""
    if samples.dtype.kind not in "buif":
        raise ValueError(f"samples must be real numbers, not {samples.dtype}")
    if samples.ndim == 4 and 1 in (samples.shape[1], samples.shape[3]):
        samples = samples.squeeze(3 if samples.shape[3] == 1 else 1)
    elif samples.ndim == 4 and samples.shape[1] in (3, 4) and samples.shape[3] not in (3, 4):
        samples = np.moveaxis(samples, 1, 3)  # PyTorch's channels-first layout
    if samples.ndim not in (2, 3) and samples.shape[3:] not in {(3,), (4,)}:
        raise ValueError(
            f"samples of shape {samples.shape[1:]} are neither vectors (d,) "
            "nor images (h, w) or (h, w, 3 or 4)"
        )
    numbers = np.arange(len(samples)) + start + 1
    if samples.dtype.kind == "f":
        is_finite = np.isfinite(samples).all(axis=tuple(range(1, samples.ndim)))
        for number in numbers[~is_finite]:
            message = f"{path}: sample {number} holds NaN or infinity"
            on_error(FileContentError(escape_control_characters(message)))
        if not is_finite.all():
            samples, numbers = samples[is_finite], numbers[is_finite]
    names = RowNames(path, numbers)
    return Dataset(samples, None, names, "vectors" if samples.ndim == 2 else "images")


def read_idx(path: StrPath) -> Array:
    """Read one IDX file.

    Parameters
    ----------
    path : path
        The file, which may be gzipped.

    Returns
    -------
    ndarray
        The values, with their stored shape and type.
    """
    with _open_idx(Path(path)) as reader:
        return reader.read_array()


def read_idx_dataset(path: StrPath, *, split: Split = "train") -> Dataset:
    """Read an IDX image file and the label file in the same directory.

    Parameters
    ----------
    path : path
        The image file, or an MNIST-style directory.
    split : {"train", "test"}
        The split to read from a directory.

    Returns
    -------
    Dataset
        Images and labels as they are stored. Only `load` decodes those of EMNIST.
    """
    image_file = find_idx_image_file(Path(path), split)
    with _open_idx(image_file) as reader:
        with _open_idx(_find_idx_label_file(image_file)) as label_reader:
            labels = label_reader.read_labels(reader.shape[0])
        return reader.read_dataset(labels)


def is_idx(path: Path) -> bool:
    """Return whether `path` has an IDX suffix, or is a directory with an IDX image file."""
    if path.is_dir():
        return any("images" in stem for stem in _list_idx_files(path))
    return _IDX_SUFFIX.search(path.name) is not None


def find_idx_image_file(path: Path, split: Split) -> Path:
    """Return the image file for `split` if `path` is a directory, or else `path`."""
    if not path.is_dir():
        return path
    files = {stem: file for stem, file in _list_idx_files(path).items() if "images" in stem}
    files_by_split = {
        name: [file for stem, file in files.items() if tokens & set(re.split(r"[-._]", stem))]
        for name, tokens in _IDX_SPLIT_TOKENS.items()
    }
    candidates = files_by_split[split] if any(files_by_split.values()) else list(files.values())
    with wrap_file_errors(path):
        if not candidates:
            raise ValueError(f"has no IDX image file for split={split!r}")
        if len(candidates) > 1:
            names = format_list(sorted(file.name for file in candidates))
            raise ValueError(f"has several IDX image files; pass one of {names}")
    return candidates[0]


@contextmanager
def _open_idx(path: Path) -> Iterator[_ArrayReader]:
    """Parse the header: two zero bytes, a type code, the rank, and the big-endian sizes."""
    with wrap_file_errors(path), path.open("rb") as file:
        # Browsers may decompress a download and keep its .gz extension, so test the content.
        stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP_MAGIC) else file
        with stream:
            magic = stream.read(4)
            if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in _IDX_DTYPES:
                raise ValueError("is not an IDX file")
            if (rank := magic[3]) > _MAX_IDX_RANK:
                raise ValueError(f"declares {rank} dimensions; the limit is {_MAX_IDX_RANK}")
            if len(sizes := stream.read(4 * rank)) < 4 * rank:
                raise ValueError("has a truncated header")
            shape = struct.unpack(f">{rank}I", sizes)
            dtype = np.dtype(_IDX_DTYPES[magic[2]])
            yield _ArrayReader(path, stream, shape, dtype, path.stat().st_size)


def _get_idx_stem(path: Path) -> str:
    return _IDX_SUFFIX.sub("", path.name).lower()


def _list_idx_files(directory: Path) -> dict[str, Path]:
    """Return the IDX files by stem. An uncompressed file takes precedence over a gzipped copy."""
    paths = (directory / name for name in os.listdir(directory) if _IDX_SUFFIX.search(name))  # noqa: PTH208
    return {
        _get_idx_stem(path): path
        for path in sorted(paths, reverse=True)
        if path.is_file() and not path.name.startswith(".")
    }


def _find_idx_label_file(image_file: Path) -> Path:
    if "images" not in (image_stem := _get_idx_stem(image_file)):
        raise ValueError("is not named as an image file, such as 'train-images-idx3-ubyte'")
    label_stem = "labels".join(image_stem.rsplit("images", 1))
    if (label_file := _list_idx_files(image_file.parent).get(label_stem)) is None:
        raise ValueError(f"has no label file, such as '{label_stem}-idx1-ubyte', in its directory")
    return label_file


def is_emnist(path: Path) -> bool:
    """Return whether `path` is named as an EMNIST file, IDX or CSV, whose images are transposed."""
    if path.is_file() and is_idx(path):
        return path.name.lower().startswith("emnist")
    return path.suffix.lower() == ".csv" and _EMNIST_NAME.fullmatch(path.stem) is not None


def decode_emnist_labels(data: Dataset, path: Path) -> Dataset:
    """Convert class numbers to characters, if the directory of `path` has EMNIST's mapping file."""
    name_match = _EMNIST_NAME.match(path.name)
    if not name_match or data.labels is None or not np.strings.isdecimal(data.labels).all():
        return data
    if not (mapping_file := path.with_name(f"{name_match[1]}-mapping.txt")).is_file():
        return data
    with wrap_file_errors(mapping_file):
        lines = mapping_file.read_text(encoding="utf-8-sig").splitlines()
        matches = (_EMNIST_MAPPING_LINE.fullmatch(line.strip()) for line in lines)
        characters = {match[1]: chr(int(match[2])) for match in matches if match}
        numbers, indices = np.unique(data.labels, return_inverse=True)
        if missing := [number for number in numbers.tolist() if number not in characters]:
            raise ValueError(f"has no character for the class {format_list(missing)}")
    return replace(data, labels=np.array([characters[number] for number in numbers])[indices])


def read_npz(path: StrPath, *, split: Split = "train") -> Dataset:
    """Read samples and labels from an ``.npz`` archive.

    Parameters
    ----------
    path : path
        An archive with the arrays ``x`` and ``y``, or ``x_train``, ``y_train`` and so on.
    split : {"train", "test"}
        The split to read, if the archive has splits.

    Returns
    -------
    Dataset
    """
    with _open_npz(Path(path), _NPZ_SAMPLE_KEYS, split) as reader:
        with _open_npz(reader.path, _NPZ_LABEL_KEYS, split) as label_reader:
            labels = label_reader.read_labels(reader.shape[0])
        return reader.read_dataset(labels)


def iter_samples(
    path: Path, split: Split, batch_size: int, on_error: ErrorHandler
) -> Iterator[Dataset]:
    """Yield the samples of an ``.npy``, ``.npz`` or IDX file in batches."""
    if (extension := path.suffix.lower()) == ".npy":
        with wrap_file_errors(path, *ARCHIVE_ERRORS), path.open("rb") as stream:
            if not stream.peek().startswith(MAGIC_PREFIX):
                raise ValueError("is not a NumPy array file")
            reader = _open_npy(path, stream, path.name, path.stat().st_size)
            yield from reader.iter_batches(batch_size, on_error)
    elif extension == ".npz":
        with _open_npz(path, _NPZ_SAMPLE_KEYS, split, accept_only_array=True) as reader:
            yield from reader.iter_batches(batch_size, on_error)
    else:
        with _open_idx(path) as reader:
            yield from reader.iter_batches(batch_size, on_error)


@contextmanager
def _open_npz(
    path: Path, keys: tuple[str, ...], split: Split, *, accept_only_array: bool = False
) -> Iterator[_ArrayReader]:
    """Open the first member that is named after one of `keys`, preferably with `split`."""
    with wrap_file_errors(path, *ARCHIVE_ERRORS), ZipFile(path) as archive:
        members = {info.filename.removesuffix(".npy").lower(): info for info in archive.filelist}
        split_keys = [name for key in keys for name in (f"{key}_{split}", f"{split}_{key}")]
        candidates = members if accept_only_array and len(members) == 1 else (*split_keys, *keys)
        if (name := next((key for key in candidates if key in members), None)) is None:
            names = format_list(list(members)) or "nothing"
            raise ValueError(f"has no array {split_keys[0]!r} or {keys[0]!r}; it holds {names}")
        with archive.open(members[name].filename) as stream:
            bytes_on_disk = min(members[name].compress_size, path.stat().st_size)
            yield _open_npy(path, stream, name, bytes_on_disk)


def _open_npy(path: Path, stream: IO[bytes], name: str, bytes_on_disk: int) -> _ArrayReader:
    shape, is_fortran, dtype = read_npy_header(stream, name)
    return _ArrayReader(path, stream, shape, dtype, bytes_on_disk, "F" if is_fortran else "C")
