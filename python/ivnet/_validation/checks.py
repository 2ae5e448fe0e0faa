"""Checks that raise `ValueError` with a message that names the value."""

import math
from collections.abc import Sequence
from numbers import Integral, Real

import numpy as np

# Larger than any trained value, and small enough for float32 sums to stay finite.
MAX_MAGNITUDE = 1e30


def require(condition: object, message: str) -> None:
    """Raise `ValueError(message)` unless `condition` is true."""
    if not condition:
        raise ValueError(message)


def check_choice(name: str, value: object, choices: Sequence[object]) -> None:
    """Require `value` to be one of `choices`."""
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def check_number(
    name: str, value: object, low: float, high: float = math.inf, *, integer: bool = False
) -> None:
    """Require a finite number from `low` to `high`, both included."""
    if not (
        isinstance(value, Integral if integer else Real)
        and low <= float(value) <= high
        and math.isfinite(float(value))
    ):
        kind = "an integer" if integer else "a number"
        span = f"from {low:g} to {high:g}" if high < math.inf else f"of at least {low:g}"
        raise ValueError(f"{name} must be {kind} {span}, not {value!r}.")


def check_values(
    name: str,
    array: object,
    dtype: type,
    shape: tuple[int | None, ...],
    low: float = -MAX_MAGNITUDE,
    high: float = MAX_MAGNITUDE,
) -> None:
    """Require an array of this dtype, shape and range. None in `shape` allows any size."""
    if not (
        isinstance(array, np.ndarray)
        and (array.dtype, array.ndim) == (dtype, len(shape))
        and all(size in (None, actual) for size, actual in zip(shape, array.shape, strict=True))
    ):
        sizes = ", ".join("any" if size is None else str(size) for size in shape)
        raise ValueError(f"{name} must be an array of {np.dtype(dtype)} with the shape ({sizes}).")
    # NaN fails both comparisons.
    if array.size and not (low <= float(array.min()) and float(array.max()) <= high):
        raise ValueError(f"{name} must be finite, from {low:g} to {high:g}.")


def check_classes(classes: object) -> None:
    """Require labels as `numpy.unique` returns them."""
    require(
        isinstance(classes, np.ndarray)
        and classes.ndim == 1
        and len({isinstance(label, str) for label in classes.tolist()}) == 1
        and (classes[:-1] < classes[1:]).all(),
        "The classes must be sorted, distinct labels of one kind.",
    )
