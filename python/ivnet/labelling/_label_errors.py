"""Cross-validated predictions, and the label errors that they reveal."""

import warnings
from typing import Any

import numpy as np
from sklearn.base import clone

from ivnet._estimator.duplicates import find_first_duplicates
from ivnet._estimator.predictions import TopKPredictions, predict_top_k
from ivnet._utils.types import Array, Int64Array
from ivnet._validation.checks import require
from ivnet._validation.label_text import format_labels
from ivnet.fields import FieldReader
from ivnet.labelling._samples import (
    check_samples,
    create_context,
    create_default_estimator,
    decode_samples,
    hash_samples,
    normalize_labels,
    select_samples,
)

_FOLD_COUNT = 2
# A label outside the top k predictions is at most as probable as the last of them.
_TOP_K = 6
_MIN_CONFIDENCE = 1e-12


def suspects(X: Any, y: Any, model: Any = None) -> Int64Array:
    """Find probable label errors by 2-fold cross-validation.

    Parameters
    ----------
    X : images or tabular data
    y : labels, or the transcriptions of fields
    model : estimator, optional
        It is cloned, and need not be fitted. The default depends on the type of `X`.

    Returns
    -------
    ndarray of int
        The indices of the samples whose out-of-fold prediction differs from their label, by
        descending ratio of the prediction's probability to the label's.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> y[7] = 2
    >>> print(suspects(X, y)[0])
    7
    """
    return rank_label_errors(X, y, model)[0]


def rank_label_errors(X: Any, y: Any, model: Any) -> tuple[Int64Array, TopKPredictions]:
    """Return the indices of `suspects`, and their out-of-fold predictions."""
    samples = check_samples(X)
    model = create_default_estimator(samples) if model is None else model
    labels = normalize_labels(model, y, len(samples))
    _, inverse, counts = np.unique(labels, return_inverse=True, return_counts=True)
    require(
        isinstance(model, FieldReader) or np.median(counts[inverse]) > 1,
        "Most labels occur only once, so they cannot be cross-validated. If they are field "
        "transcriptions, pass model=FieldReader() in Python, or --fields.",
    )
    samples = decode_samples(samples, model)
    indices, predictions = predict_out_of_fold(model, samples, y, _FOLD_COUNT, top=_TOP_K)
    labels = labels[indices]
    top_k = predictions.ranked_confidences
    label_confidences = np.nansum(top_k * (predictions.ranked_labels == labels[:, None]), axis=1)
    upper_bounds = np.minimum(np.nanmin(top_k, axis=1), 1 - np.nansum(top_k, axis=1))
    label_confidences = np.where(label_confidences > 0, label_confidences, upper_bounds)
    ratios = predictions.confidences / np.maximum(label_confidences, _MIN_CONFIDENCE)
    mismatches = np.flatnonzero(predictions.labels != labels)
    mismatches = mismatches[np.argsort(-ratios[mismatches], kind="stable")]
    return indices[mismatches], predictions.select_rows(mismatches)


def predict_out_of_fold(
    model: Any, samples: Any, y: Any, n_folds: int, *, top: int = 1, max_folds: int | None = None
) -> tuple[Int64Array, TopKPredictions]:
    """Return the sample indices of the first `max_folds` folds, and their `top` predictions."""
    labels = np.ravel(y)
    hashes = hash_samples(samples, create_context(model))
    folds = _assign_folds(hashes, format_labels(labels), n_folds)
    if not folds.any():  # All samples are identical.
        return np.empty(0, np.int64), TopKPredictions.create_empty(top)
    indices, batches = [], []
    for fold in np.unique(folds)[:max_folds]:
        test, train = np.flatnonzero(folds == fold), np.flatnonzero(folds != fold)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # They would report the fold's counts.
            fold_model = clone(model).fit(select_samples(samples, train), labels[train])
        indices.append(test)
        batches.append(predict_top_k(fold_model, select_samples(samples, test), top))
    return np.concatenate(indices), TopKPredictions.concatenate_batches(batches)


def _assign_folds(hashes: Int64Array, labels: Array, n_folds: int) -> Int64Array:
    """Assign the unique samples of each class to folds round-robin, in the order of `hashes`."""
    unique, inverse = np.unique(find_first_duplicates(hashes), return_inverse=True)
    order = np.lexsort((hashes[unique], labels[unique]))
    return np.asarray(np.argsort(order) % n_folds)[inverse]
