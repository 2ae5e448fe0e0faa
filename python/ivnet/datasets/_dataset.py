"""The `Dataset` that every reader returns, and the names of its splits."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, overload

import numpy as np
from numpy.typing import NDArray

from ivnet._utils.errors import AmbiguousInputError
from ivnet._utils.types import Array

Split = Literal["train", "test"]

MAX_BATCH_VALUES = 2**23  # 64 MiB as float64

_SPLIT_ALIASES: dict[Split, tuple[str, ...]] = {
    "train": ("train", "training"),
    "test": ("test", "testing", "val", "valid", "validation"),
}


@dataclass(frozen=True, eq=False)
class Dataset:
    """Samples with their labels and source names.

    Attributes
    ----------
    samples : array or list of arrays
        Vectors as ``(n, d)``. Images as ``(n, h, w)``, as ``(n, h, w, 3 or 4)`` in color,
        or as a list if their sizes differ. In such a list, `load` puts a `LazyImage` for each
        large image file.
    labels : array of str or None
        Strings in every format, so that class 7 of an IDX file equals the class of a directory
        ``7``. None for unlabeled inputs.
    names : sequence of str
        An image's path, or ``path:number`` with the 1-based number of a row or an array's sample.
    kind : {"images", "vectors"}
    columns : tuple of str or None
        The feature names of a tabular file, in the order of `samples`.
    label_column : str or None
        The column from which `labels` were read.
    id_columns : tuple of str
        The columns that hold row IDs, and are therefore excluded from the features.
    """

    samples: Array | list[Any] = field(repr=False)
    labels: NDArray[np.str_] | None
    names: Sequence[str] = field(repr=False)
    kind: Literal["images", "vectors"]
    columns: tuple[str, ...] | None = None
    label_column: str | None = None
    id_columns: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.samples)


@dataclass(frozen=True, eq=False)
class RowNames(Sequence[str]):
    """``path:number`` for each sample of one file, formatted on demand to save memory."""

    path: Path
    numbers: Array

    def __len__(self) -> int:
        return len(self.numbers)

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice) -> "RowNames": ...
    def __getitem__(self, index: int | slice) -> "str | RowNames":
        if isinstance(index, slice):
            return RowNames(self.path, self.numbers[index])
        return f"{self.path}:{self.numbers[index]}"


def group_by_split(names: Iterable[str]) -> dict[Split, list[str]]:
    """Return the `names` that denote each split, ignoring case, with the best match first."""
    spellings = {name.lower(): name for name in names}
    return {
        split: [spellings[alias] for alias in aliases if alias in spellings]
        for split, aliases in _SPLIT_ALIASES.items()
    }


def drop_samples(data: Dataset, indices: Collection[int]) -> Dataset:
    """Return `data` without the samples at `indices`."""
    if not indices:
        return data
    remaining = np.setdiff1d(np.arange(len(data)), list(indices))
    samples = data.samples
    samples = [samples[i] for i in remaining] if isinstance(samples, list) else samples[remaining]
    labels = None if data.labels is None else data.labels[remaining]
    names = [data.names[i] for i in remaining.tolist()]
    return replace(data, samples=samples, labels=labels, names=names)


def reshape_samples(data: Dataset, image_shape: tuple[int, int]) -> Dataset:
    rows = np.asarray(data.samples)
    height, width = image_shape
    if min(image_shape) < 1 or rows.shape[1] != height * width:
        raise ValueError(f"rows of {rows.shape[1]} values do not fit image_shape={image_shape}")
    return replace(data, samples=rows.reshape(-1, height, width), kind="images")


def transpose_images(data: Dataset) -> Dataset:
    if data.kind != "images":
        raise AmbiguousInputError("transpose=True needs images, not flat rows", "image_shape")
    if isinstance(data.samples, list):
        return replace(data, samples=[np.asarray(image).swapaxes(0, 1) for image in data.samples])
    return replace(data, samples=data.samples.swapaxes(1, 2))
