"""Type aliases and records that all packages share."""

import os
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
UInt8Array: TypeAlias = NDArray[np.uint8]
Int8Array: TypeAlias = NDArray[np.int8]
Float16Array: TypeAlias = NDArray[np.float16]
Float32Array: TypeAlias = NDArray[np.float32]
Float64Array: TypeAlias = NDArray[np.float64]
Int32Array: TypeAlias = NDArray[np.int32]
Int64Array: TypeAlias = NDArray[np.int64]
Seed: TypeAlias = (
    "int | np.random.RandomState | None"  # Quoted, because numpy.random is slow to import.
)
StrPath: TypeAlias = str | os.PathLike[str]


class EncodedLabels(NamedTuple):
    """A batch's labels as indices into the sorted `classes`."""

    classes: Array
    indices: Int32Array
    class_mapping: Int32Array
    """The new index of each class that was known before this batch."""
