"""Selects a confidence threshold for a target error rate, by an exact binomial test.

Thresholds are tested in descending order until one fails. Such fixed-sequence testing needs no
multiple-comparison correction (Angelopoulos and others 2021, "Learn then Test").
"""

import math
import re
from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy.special import bdtr

from ivnet._estimator.predictions import predict_top_k
from ivnet._utils.types import Array, Float64Array
from ivnet._validation.checks import check_number, require
from ivnet.labelling._samples import check_samples, is_in_training_set, normalize_labels

# One early error could end a sequence, so one starts at each of these fractions of the samples.
_START_FRACTIONS = (0, 0.25, 0.5, 0.75, 1)
# The probability that the target error rate is exceeded. It is divided among the sequences.
_SIGNIFICANCE_LEVEL = 0.05
# Thresholds have four decimals, like the confidences that the command prints.
_RESOLUTION = 10_000


def threshold(
    model: Any,
    X: Any,
    y: Any,
    error: float,
    *,
    pattern: str | re.Pattern[str] | None = None,
    choices: Iterable[str] | None = None,
) -> float:
    """Find the lowest confidence threshold at which the error rate is at most `error`.

    Parameters
    ----------
    model : a fitted classifier or field reader
    X, y : a random sample of the future inputs, and its labels
        Training samples of `model` are excluded, because they would bias the estimate.
    error : float
        The maximum error rate among accepted predictions, such as 0.01.
    pattern, choices : optional
        The constraints that a field reader will be given. They change texts and confidences.

    Returns
    -------
    float
        Accept a prediction if its confidence is at least this. The bound holds with 95% certainty.

    Raises
    ------
    ValueError
        If there are too few samples to establish the bound, or too many high-confidence errors.
    """
    samples = check_samples(X)
    labels = normalize_labels(model, y, len(samples))
    predictions = predict_top_k(model, samples, 1, pattern, choices)
    is_unseen = ~is_in_training_set(model, samples)
    return find_threshold(
        predictions.confidences[is_unseen], (predictions.labels != labels)[is_unseen], error
    )


def find_threshold(confidences: Float64Array, is_error: Array, error: float) -> float:
    """Return the result of `threshold`, given the predictions for held-out samples."""
    check_number("The error rate", error, 1e-9, 0.999)
    alpha = _SIGNIFICANCE_LEVEL / len(_START_FRACTIONS)
    min_count = math.ceil(math.log(alpha) / math.log1p(-error))
    too_few = f"too few samples to show an error of at most {100 * error:g}%"
    require(
        len(confidences) >= min_count,
        f"There are {too_few}: that requires {min_count:,} or more outside the training set, "
        f"not {len(confidences):,}.",
    )
    negated_bins, inverse = np.unique(-np.floor(confidences * _RESOLUTION), return_inverse=True)
    accepted_counts = np.bincount(inverse).cumsum()
    error_counts = np.bincount(inverse, is_error).cumsum()
    passes = np.append(bdtr(error_counts, accepted_counts, error) <= alpha, False)
    start_counts = np.maximum(np.multiply(_START_FRACTIONS, accepted_counts[-1]), min_count)
    starts = np.searchsorted(accepted_counts, start_counts)
    ends = [start + passes[start:].argmin() - 1 for start in starts if passes[start]]
    if not ends:
        raise ValueError(
            f"No threshold meets the bound: {error_counts[starts[0]]:.0f} of the "
            f"{accepted_counts[starts[0]]:,} most confident predictions are errors, and these are "
            f"{too_few}. Check their labels, or label more."
        )
    return float(abs(negated_bins[max(ends)]) / _RESOLUTION)
