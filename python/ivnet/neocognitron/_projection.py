"""The linear projection of the last C layer to a low-dimensional, discriminative embedding.

The embedding consists of optional class scores and Fisher components. The components lie in the
leading principal subspace, which in cluttered images can omit low-variance directions that
separate the classes. The class scores, a ridge regression on the whole layer, recover those.
"""

from collections.abc import Sequence
from functools import cache
from typing import Self

import numpy as np

from ivnet import _core
from ivnet._estimator.calibration import HeldOutDistances
from ivnet._estimator.component import Component
from ivnet._estimator.leave_one_out import select_best_option
from ivnet._utils.context import ExecutionContext, TrainingSet
from ivnet._utils.linalg import (
    compute_eigenpairs,
    compute_scatter,
    find_leading_subspace,
    multiply_matrices,
    normalize_rows,
    remove_class_means,
)
from ivnet._utils.types import Float32Array, Float64Array, Int32Array, Int64Array
from ivnet._validation.checks import check_number, check_values

# Limits on the training matrix, which bound the time and memory of `fit`.
_MAX_ROWS = 20_000
_MAX_ELEMENTS = 50_000_000
# The principal subspace is estimated from this many rows, with this many dimensions per component.
_SUBSPACE_ROWS = 6000
_SUBSPACE_OVERSAMPLING = 4
# Each within-class variance is increased by a fraction of their sum: a constant, plus a term that
# is inversely proportional to the image count because small training sets overfit.
_SHRINKAGE = 1e-4
_SHRINKAGE_TIMES_IMAGES = 0.6
# In units of `mean_norm`: the range to which an embedding's norm is clipped, and a blank's norm.
_MIN_NORM = 0.7
_MAX_NORM = 100
_BLANK_NORM = 3
# Readout parameters for comparing candidate weights of the class scores.
_VALIDATION_ORDER = 32
_VALIDATION_RIDGE = 0.3
# The class scores' ridge is this times the mean feature variance, divided by the image count.
_SCORE_RIDGE_TIMES_IMAGES = 220
# More conjugate gradient iterations did not change the held-out error.
_SCORE_ITERATIONS = 12


class Projection(Component):
    """The affine map from a unit-length response x to the embedding x · components + offset."""

    components: Float32Array
    offset: Float32Array
    mean_norm: float = 0.0
    """The mean norm of the training embeddings, or 0 if it is unknown."""
    n_scores: int = 0
    """The number of leading components that are class scores. `mean_norm` excludes them."""

    def check(self) -> None:
        check_values("Projection.offset", self.offset, np.float32, (None,))
        check_values("Projection.components", self.components, np.float32, (None, len(self.offset)))
        check_number("Projection.mean_norm", self.mean_norm, 0)
        check_number("Projection.n_scores", self.n_scores, 0, len(self.offset) - 1)

    def normalize_embeddings(
        self, embeddings: Float32Array
    ) -> tuple[Float32Array, Float32Array | float]:
        """Return `embeddings` at unit length, and a scale factor for the distances of each.

        The factor preserves the evidence that an outlier's large norm provides.
        """
        if not self.mean_norm:
            return _core.split_lengths(embeddings)[0], 1
        return _core.compute_directions(
            embeddings, self.n_scores, self.mean_norm, _MIN_NORM, _MAX_NORM, _BLANK_NORM
        )

    @classmethod
    def fit(
        cls,
        training: TrainingSet,
        held_out: Int64Array,
        score_weights: Sequence[float],
        n_components: int,
        context: ExecutionContext,
    ) -> tuple[Self, Int64Array, Float32Array]:
        """Fit a regularized Fisher projection, preceded by class scores if `score_weights` is set.

        The components maximize total over within-class variance, so the discriminative directions
        come first, then the whitened principal components. `score_weights` are candidates for the
        scores' norm relative to that of the components; the rows `held_out` select one.
        Return the projection, the indices of the rows it was fitted on, and their embeddings.
        """
        responses = training.samples.map_rows(lambda rows: normalize_rows(rows, context))
        n_features = responses.take_rows(slice(0, 1)).shape[1]
        max_rows = min(_MAX_ROWS, _MAX_ELEMENTS // n_features)
        indices = context.random.permutation(responses.n_rows)[:max_rows]
        rows = responses.select_rows(indices).to_array(context, "projection")
        labels = training.labels[indices]
        mean = rows[:_SUBSPACE_ROWS].mean(axis=0)
        # Responses are non-negative, so only a blank image sums to zero.
        is_blank = multiply_matrices(rows, np.ones((n_features, 1)), context)[:, 0] == 0
        rows -= mean

        n_dimensions = _SUBSPACE_OVERSAMPLING * n_components
        basis = find_leading_subspace(rows[:_SUBSPACE_ROWS], n_dimensions, context)
        deviations = multiply_matrices(rows, basis, context)
        means, counts = remove_class_means(deviations, labels, context)
        within = compute_scatter(deviations, context)
        total = within + multiply_matrices(means.T * (counts / len(labels)), means, context)
        variance = max(np.trace(within), 1e-3 * np.trace(total), 1e-12)
        n_images = min(len(np.unique(training.sample_ids)), len(indices))
        shrinkage = variance * (_SHRINKAGE + _SHRINKAGE_TIMES_IMAGES / n_images)
        # Shrinkage bounds the condition number, so float32 suffices, and is twice as fast.
        scatters = np.array([total, within + shrinkage * np.eye(len(within))], np.float32)
        directions = compute_eigenpairs(*scatters)[1][:, :n_components]
        components = multiply_matrices(basis, directions, context)
        embeddings = multiply_matrices(deviations, directions, context)
        embeddings += multiply_matrices(means, directions, context)[labels]
        mean_norm = _compute_mean_norm(embeddings)

        n_scores = 0
        if score_weights:
            is_train = ~np.isin(training.sample_ids[indices], training.sample_ids[held_out])
            coefficients = fit_class_scores(
                rows[is_train], labels[is_train], n_images, basis, total, context
            )
            scores = multiply_matrices(rows, coefficients, context)
            n_scores = scores.shape[1]
            scale = np.float32(mean_norm / max(_compute_mean_norm(scores[is_train]), 1e-12))
            components = np.c_[coefficients * scale, components]
            embeddings = np.c_[scores * scale, embeddings]
            get_held_out_rows = cache(lambda: responses.select_rows(held_out).to_array(context))

            def compute_loss(score_weight: float) -> float:
                gains = np.ones(components.shape[1], np.float32)
                gains[:n_scores] = score_weight
                queries = multiply_matrices(get_held_out_rows() - mean, components, context)
                references = normalize_rows(embeddings[is_train] * gains, context)
                queries = normalize_rows(queries * gains, context)
                return _compute_log_loss(
                    references, labels[is_train], queries, training.labels[held_out], context
                )

            best_weight = select_best_option(score_weights, compute_loss)
            components[:, :n_scores] *= best_weight
            embeddings[:, :n_scores] *= best_weight
        embeddings[is_blank] = 0
        offset = -multiply_matrices(mean[None], components, context)[0]
        return cls(components, offset, mean_norm, n_scores), indices, embeddings


def _compute_mean_norm(vectors: Float32Array) -> float:
    return float(_core.split_lengths(vectors)[1].mean())


def _compute_log_loss(
    references: Float32Array,
    labels: Int32Array,
    queries: Float32Array,
    query_labels: Int32Array,
    context: ExecutionContext,
) -> float:
    """Return the log loss of classifying `queries` by `references`, both at unit length."""
    factors = np.ones(max(labels.max(), query_labels.max()) + 1)
    search_params = (_VALIDATION_ORDER, _VALIDATION_RIDGE, references.shape[1])
    search = _core.NearestSearch(references, labels, *search_params, factors, context.threads)
    distances = search.compute_distances(queries, context.threads)
    return HeldOutDistances.from_distances(distances, query_labels).compute_log_loss(len(factors))


def fit_class_scores(
    rows: Float32Array,
    labels: Int32Array,
    n_images: int,
    basis: Float32Array,
    basis_covariance: Float64Array,
    context: ExecutionContext,
) -> Float32Array:
    """Return ridge coefficients from centered `rows` to one-hot `labels`, one column per class.

    Preconditioned conjugate gradients avoid forming the full covariance, which would cost more than
    the rest of `fit`. `basis_covariance` is the covariance of `rows` in the orthonormal `basis`.
    """
    n_rows, n_features = rows.shape
    threads = context.threads
    packed_rows = _core.PackedMatrix(rows, threads)
    total_variance = float(np.square(_core.split_lengths(rows[:1000])[1]).mean())
    ridge = np.float32(_SCORE_RIDGE_TIMES_IMAGES / n_images * total_variance / n_features + 1e-12)
    variances, rotation = compute_eigenpairs(basis_covariance)
    axes = multiply_matrices(basis, rotation, context)
    # Variances outside the basis are assumed to equal the smallest one inside it.
    outside_variance = max(float(variances[-1]), 0) + ridge
    gains = (outside_variance / (np.maximum(variances, 0) + ridge) - 1).astype(np.float32)
    to_axes, from_axes = _core.PackedMatrix(axes, threads), _core.PackedMatrix(axes.T, threads)

    def apply_preconditioner(vectors: Float32Array) -> Float32Array:
        return vectors + from_axes.multiply(to_axes.multiply(vectors, threads) * gains, threads)

    targets = np.eye(labels.max() + 1, dtype=np.float32)[:, labels]
    residual = packed_rows.multiply(targets - targets.mean(axis=1, keepdims=True), threads) / n_rows
    coefficients: Float32Array = np.zeros_like(residual)
    direction = apply_preconditioner(residual)
    squared_norm = (residual * direction).sum(axis=1, keepdims=True)
    for _ in range(_SCORE_ITERATIONS):
        scores = multiply_matrices(rows, direction.T, context).T
        product = packed_rows.multiply(scores, threads) / n_rows + ridge * direction
        step = squared_norm / np.maximum((direction * product).sum(axis=1, keepdims=True), 1e-30)
        coefficients += step * direction
        residual -= step * product
        preconditioned = apply_preconditioner(residual)
        previous_squared_norm = np.maximum(squared_norm, 1e-30)
        squared_norm = (residual * preconditioned).sum(axis=1, keepdims=True)
        beta = (squared_norm / previous_squared_norm).astype(np.float32)
        direction = preconditioned + direction * beta
    return coefficients.T
