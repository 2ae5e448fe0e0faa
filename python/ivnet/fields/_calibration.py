"""The probability that a field's whole text is correct."""

from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np

from ivnet._estimator.component import Component
from ivnet._utils.linalg import compute_eigenpairs
from ivnet._utils.types import Array, Float32Array, Float64Array, Int64Array
from ivnet._validation.checks import check_values

# The intercept and the members of the engine's `ConfidenceFeatures`, each with its weight before
# any training, and the standard deviation of its prior.
_PRIORS = {
    "intercept": (0, 1),
    "margin": (0.7, 0.2),
    "unread_foreground": (-2, 0.7),
    "other_text": (-3, 0.7),
    "is_empty": (0, 0.5),
    "log_length": (0, 0.3),
    "is_voted": (0, 0.5),
}
_MARGIN = 1
# Above this range, most errors are wrong labels or missed lines, and not ambiguous characters.
_MARGIN_RANGE = (-30, 8)
_MIN_MARGIN_WEIGHT = 0.1
_MAX_HELD_OUT_FIELDS = 5000
_NEWTON_ITERATIONS = 16
# A floor on each field's curvature, which limits Newton steps far from the optimum.
_MIN_CURVATURE = 0.03


class ConfidenceCalibrator(Component):
    """Logistic regression on fields that were read before they were learned."""

    prior_weights: Float64Array
    features: Float32Array
    is_correct: Array
    sample_ids: Int64Array

    def check(self) -> None:
        size, count = len(_PRIORS), len(self.sample_ids)
        check_values("calibrator.prior_weights", self.prior_weights, np.float64, (size,), -1e3, 1e3)
        check_values("calibrator.features", self.features, np.float32, (count, size - 1), -1e4, 1e4)
        check_values("calibrator.is_correct", self.is_correct, np.bool_, (count,))
        check_values("calibrator.sample_ids", self.sample_ids, np.int64, (count,), 0)

    @classmethod
    def from_prior(cls, weights: Float64Array | None = None) -> Self:
        weights = np.array([mean for mean, _ in _PRIORS.values()]) if weights is None else weights
        features = np.empty((0, len(_PRIORS) - 1), np.float32)
        return cls(weights, features, np.empty(0, bool), np.empty(0, np.int64))

    def add_fields(self, features: Float32Array, is_correct: Array, sample_ids: Int64Array) -> Self:
        return replace(
            self,
            features=np.r_[self.features, features],
            is_correct=np.r_[self.is_correct, is_correct],
            sample_ids=np.r_[self.sample_ids, sample_ids],
        )

    def remove_samples(self, sample_ids: Int64Array) -> Self:
        rows = ~np.isin(self.sample_ids, sample_ids)
        columns = self.features[rows], self.is_correct[rows], self.sample_ids[rows]
        return type(self)(self.prior_weights, *columns)

    @cached_property
    def weights(self) -> Float64Array:
        """The maximum a posteriori weights for the latest fields."""
        features = _prepare_features(self.features[-_MAX_HELD_OUT_FIELDS:])
        targets = self.is_correct[-_MAX_HELD_OUT_FIELDS:]
        precisions = np.array([std**-2.0 for _, std in _PRIORS.values()])
        weights = self.prior_weights.copy()
        for _ in range(_NEWTON_ITERATIONS if len(targets) else 0):
            probabilities = _apply_sigmoid((features * weights).sum(axis=1))
            gradient = np.einsum("n,ni->i", targets - probabilities, features)
            gradient -= (weights - self.prior_weights) * precisions
            curvatures = np.maximum(probabilities * (1 - probabilities), _MIN_CURVATURE)
            hessian = np.einsum("n,ni,nj->ij", curvatures, features, features)
            eigenvalues, eigenvectors = compute_eigenpairs(hessian + np.diag(precisions))
            weights += np.einsum("ik,jk,j->i", eigenvectors / eigenvalues, eigenvectors, gradient)
        weights[_MARGIN] = max(weights[_MARGIN], _MIN_MARGIN_WEIGHT)
        return weights

    def compute_confidences(self, features: Float32Array) -> Float64Array:
        return _apply_sigmoid((_prepare_features(features) * self.weights).sum(axis=1))


def _apply_sigmoid(logits: Array) -> Float64Array:
    return np.asarray((1 + np.tanh(logits / 2)) / 2, np.float64)


def _prepare_features(features: Float32Array) -> Float64Array:
    rows = np.ones((len(features), len(_PRIORS)))
    rows[:, 1:] = features
    rows[:, _MARGIN] = rows[:, _MARGIN].clip(*_MARGIN_RANGE)
    return rows
