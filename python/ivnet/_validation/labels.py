"""Encoding of users' labels as class indices."""

from numbers import Real

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import assert_all_finite, column_or_1d
from sklearn.utils.multiclass import type_of_target

from ivnet._utils.types import Array, EncodedLabels, Int32Array


def encode_labels(
    y: ArrayLike | None,
    n_samples: int,
    known: Array | None = None,
    declared: ArrayLike | None = None,
) -> EncodedLabels:
    """Encode `y` as indices into the sorted union of its, the `known` and `declared` classes."""
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    labels = _convert_numbers(column_or_1d(np.asarray(y), warn=True))
    if len(labels) != n_samples:
        raise ValueError(f"There are {n_samples} samples but {len(labels)} labels.")
    given = (
        _convert_numbers(np.asarray(array))
        for array in (known, declared, labels)
        if array is not None
    )
    arrays = [array for array in given if len(array)]
    # NumPy turns a NaN in a list of text into the text "nan", so a list's own items are checked.
    raw_items = np.asarray(y if isinstance(y, list | tuple) else [], object).ravel()
    kinds = {
        isinstance(label, str) for array in (*arrays, raw_items) for label in _sample_by_type(array)
    }
    if len(kinds) > 1:
        raise ValueError("The labels mix text with numbers or missing values; use one kind.")
    if kinds == {False} and labels.dtype == object:
        raise ValueError("Unknown label type: some labels are missing, or not numbers or text.")
    with np.errstate(invalid="ignore"):
        assert_all_finite(labels, input_name="y")
    if {array.dtype.kind for array in arrays} == {"i", "u"}:
        # NumPy would mix signed and unsigned integers as floats, which merges large ones.
        arrays = [np.array(array.tolist()) for array in arrays]
        known, labels = None if known is None else arrays[0], arrays[-1]
    classes = np.unique(np.concatenate(arrays))
    if not _is_discrete(classes):
        raise ValueError("Unknown label type: labels are whole numbers or text, not continuous.")
    return EncodedLabels(
        classes,
        np.searchsorted(classes, labels).astype(np.int32),
        np.searchsorted(classes, classes[:0] if known is None else known).astype(np.int32),
    )


def encode_optional_labels(y: ArrayLike | None, n_samples: int) -> Int32Array | None:
    """Return class indices, or None if `y` is continuous, as in a regression pipeline."""
    if y is None or not _is_discrete(np.asarray(y)):
        return None
    return encode_labels(y, n_samples).indices


def _convert_numbers(labels: Array) -> Array:
    """Convert an object array of Python numbers to a numeric array."""
    if labels.dtype == object and all(isinstance(label, Real) for label in labels):
        return np.array(labels.tolist())
    return labels


def _is_discrete(labels: Array) -> bool:
    # Repeated, because scikit-learn warns of labels that are mostly distinct.
    return type_of_target(np.repeat(labels, 2, axis=0), input_name="y") in ("binary", "multiclass")


def _sample_by_type(labels: Array) -> Array:
    """Return a subset of `labels` that includes every Python type among them."""
    return labels if labels.dtype == object else labels[:1]
