"""The affine map from input rows to the feature space of the search."""

from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np

from ivnet import _core
from ivnet._estimator.component import Component
from ivnet._estimator.duplicates import create_nearest_search
from ivnet._utils.context import ExecutionContext, LazyArray, compute_chunk_size
from ivnet._utils.linalg import (
    compute_eigenpairs,
    compute_scatter,
    find_leading_subspace,
    multiply_matrices,
    normalize_rows,
    subtract_class_means,
)
from ivnet._utils.types import Array, Float32Array, Float64Array, Int32Array, Int64Array
from ivnet._validation.checks import check_number, check_values

# Whitening shrinks at most this many directions, so its cost is linear in the feature count.
_MAX_COMPONENTS = 128
# Whitening mainly shrinks the directions above this fraction of the within-class variance.
_VARIANCE_FLOOR = 0.02
_LOCAL_VARIANCE_FLOOR = 0.002
# Local whitening uses this many rows, and this many neighbors of each.
_N_LOCAL_ROWS = 1000
_N_LOCAL_NEIGHBORS = 3
# Ignored columns are divided by 2 to this power, which keeps them recoverable but negligible.
_IGNORED_EXPONENT = 50
_MAX_FLOAT = float(np.finfo(np.float64).max)
_MIN_FLOAT = float(np.finfo(np.float64).smallest_subnormal)


class FeatureScaler(Component):
    """The map that subtracts `center`, divides by `scale`, and scales `components` by `gains`."""

    center: Float64Array
    scale: Float64Array
    components: Float32Array
    """Orthonormal rows."""
    gains: Float32Array
    ignored: tuple[int, ...] = ()
    """The columns that were constant in training, and so have an arbitrary scale."""

    def check(self) -> None:
        check_values("scaler.center", self.center, np.float64, (None,), -_MAX_FLOAT, _MAX_FLOAT)
        n_features = len(self.center)
        check_values("scaler.scale", self.scale, np.float64, (n_features,), _MIN_FLOAT, _MAX_FLOAT)
        check_values("scaler.components", self.components, np.float32, (None, n_features), -2, 2)
        check_values("scaler.gains", self.gains, np.float32, (len(self.components),), 1e-6, 2)
        if self.ignored:
            check_number("min(scaler.ignored)", min(self.ignored), 0)
            check_number("max(scaler.ignored)", max(self.ignored), 0, n_features - 1)

    @classmethod
    def from_rows(
        cls, rows: Float64Array, center: Float64Array, units: Float64Array, ignored: Int64Array
    ) -> Self:
        """Scale by `units`, times the power of two that brings the RMS norm of `rows` near 1."""
        scaled = (rows - center) / units
        scaled[:, ignored] = 0
        max_abs = np.abs(scaled).max()
        rms_norm = max_abs * np.sqrt(np.square(scaled / (max_abs or 1)).sum(axis=1).mean())
        scale = np.ldexp(units, int(np.round(np.log2(rms_norm or 1))))
        scale[ignored] = np.ldexp(np.minimum(scale[ignored], 1e290), _IGNORED_EXPONENT)
        components = np.empty((0, len(center)), np.float32)
        return cls(center, scale, components, np.empty(0, np.float32), tuple(ignored.tolist()))

    def fit_whitening(
        self, rows: Array, labels: Int32Array, context: ExecutionContext, *, local: bool = False
    ) -> Self:
        """Return this scaler, refitted to shrink the directions of within-class variance.

        Variance is measured around the class means or, if `local`, between nearest neighbors.
        """
        scaler = replace(self, components=self.components[:0], gains=self.gains[:0])
        compute_deviations = _subtract_neighbors if local else subtract_class_means
        deviations = compute_deviations(scaler.transform_rows(rows, context), labels, context)
        total_variance = float(np.square(deviations, dtype=np.float64).sum()) / len(deviations)
        if total_variance < 1e-12:
            return scaler
        basis = find_leading_subspace(deviations, _MAX_COMPONENTS, context)
        scatter = compute_scatter(multiply_matrices(deviations, basis, context), context)
        variances, rotation = compute_eigenpairs(scatter)
        variance_ratios = np.maximum(variances / total_variance, 0)
        floor = _LOCAL_VARIANCE_FLOOR if local else _VARIANCE_FLOOR
        gains = (1 + variance_ratios / floor) ** -0.5
        components = multiply_matrices(rotation.T, basis.T, context)
        components[:, list(self.ignored)] = 0  # Rounding error would exceed these columns' values.
        return replace(self, components=components, gains=gains.astype(np.float32))

    def transform_rows(
        self, rows: Array, context: ExecutionContext, *, normalize: bool = False
    ) -> Float32Array:
        """Return the scaled `rows`, with unit length if `normalize`."""
        vectors = _core.standardize_rows(rows, self.center, self.scale, normalize, context.threads)
        if not len(self.components):
            return vectors
        projection, update = self._whitening_matrices
        vectors += update.multiply(projection.multiply(vectors, context.threads), context.threads)
        return normalize_rows(vectors, context) if normalize else vectors

    def transform_lazily(
        self, rows: Array, context: ExecutionContext, *, normalize: bool
    ) -> LazyArray:
        return LazyArray(
            len(rows),
            compute_chunk_size(4 * rows.shape[1]),
            lambda indices: self.transform_rows(rows[indices], context, normalize=normalize),
        )

    def invert_transform(self, vectors: Array, context: ExecutionContext) -> Float64Array:
        if len(self.components):
            scores = multiply_matrices(vectors, self.components.T, context) * (1 / self.gains - 1)
            vectors = vectors + multiply_matrices(scores, self.components, context)
        return self.center + vectors * self.scale

    @cached_property
    def _whitening_matrices(self) -> tuple[_core.PackedMatrix, _core.PackedMatrix]:
        update = self.components * (self.gains[:, None] - 1)
        return _core.PackedMatrix(self.components.T, 1), _core.PackedMatrix(update, 1)


def _subtract_neighbors(
    vectors: Float32Array, labels: Int32Array, context: ExecutionContext
) -> Float32Array:
    """Return the offsets of the first vectors' same-class neighbors, including themselves."""
    queries = vectors[:_N_LOCAL_ROWS]
    search = create_nearest_search(vectors, labels, _N_LOCAL_NEIGHBORS + 1, context)
    neighbors = search.explain(queries, context.threads)[1][:, 0]
    return np.asarray((vectors[neighbors] - queries[:, None])[neighbors >= 0])
