"""Tunes the vector classifier's "auto" parameters by greedy coordinate search."""

import math
from collections.abc import Iterable
from functools import cache
from typing import Literal, NamedTuple

import numpy as np

from ivnet._estimator.duplicates import find_distinct_samples
from ivnet._estimator.leave_one_out import LeaveOneOut, draw_subset
from ivnet._utils.context import ExecutionContext
from ivnet._utils.types import Array, Float64Array, Int32Array, Int64Array
from ivnet.interpolating._readout import ReadoutParams
from ivnet.interpolating._scaler import FeatureScaler
from ivnet.interpolating._search import ResolvedSearchParams

# The tuning subset has about this many values, so tuning time is similar for any dataset.
_SUBSET_VALUES = 400_000
_MIN_SUBSET_ROWS = 1000
_MAX_SUBSET_ROWS = 4000
_MAX_VALIDATION_ROWS = 600
# From this many features, the initial candidate assumes pixels or embeddings.
_MIN_WIDE_FEATURES = 32
# Candidate (order, ridge) pairs, and the ridges to try once the order is selected.
_HULLS = ((24, 0.15), (4, 0.6), (1, 0.6))
_RIDGES = (0.15, 0.6, 4.0)
# With fewer rows per feature, the covariance estimate is mostly noise.
_MIN_WHITENING_ROWS_PER_FEATURE = 5
# Local whitening improves on class whitening only for densely sampled data.
_MIN_LOCAL_WHITENING_ROWS = 500
_MIN_LOCAL_WHITENING_ROWS_PER_FEATURE = 50
# A row is an outlier if its deviation exceeds this multiple of the 90th percentile.
_MAX_DEVIATION_RATIO = 100
# Maximum distance of the cosine origin from the mean, in radii of the data.
_MAX_ORIGIN_RADII = 3
_N_MEDIAN_ROWS = 101


class _Candidate(NamedTuple):
    standardize: bool
    whitening: Literal["none", "class", "local"]
    use_newly_varying: bool
    search: ResolvedSearchParams


def tune_parameters(
    X: Array,
    labels: Int32Array,
    scaling: str,
    params: ReadoutParams,
    constant_columns: Int64Array,
    newly_varying_columns: Int64Array,
    context: ExecutionContext,
) -> tuple[FeatureScaler, ResolvedSearchParams]:
    """Return the best scaler and search parameters. Those given in `params` are fixed.

    `constant_columns` are ignored. So are `newly_varying_columns`, unless they reduce the loss.
    """
    n_rows, n_features = X.shape
    subset_size = int(np.clip(_SUBSET_VALUES // n_features, _MIN_SUBSET_ROWS, _MAX_SUBSET_ROWS))
    subset = draw_subset(labels, subset_size, context)
    rows = X[subset].astype(np.float64)
    if not np.isfinite(rows).all():
        raise ValueError("Input X contains NaN or infinity.")
    selected = np.intersect1d(_find_inliers(rows), find_distinct_samples(rows, context))
    rows, labels = rows[selected], labels[subset[selected]]
    validator = LeaveOneOut(labels, _MAX_VALIDATION_ROWS, context)
    stats = _ColumnStats(rows)
    metrics = {params.resolve_auto(1, 1, metric).metric for metric in ("cosine", "euclidean")}

    @cache
    def fit_scaler(
        standardize: bool, whitening: str, use_newly_varying: bool, metric: str
    ) -> FeatureScaler:
        if whitening != "none":
            scaler = fit_scaler(standardize, "none", use_newly_varying, metric)
            return scaler.fit_whitening(rows, labels, context, local=whitening == "local")
        units = stats.scale if standardize else np.ones(n_features)
        if metric != "cosine":
            center = stats.median.copy()
        elif len(metrics) > 1:
            center = stats.compute_cosine_origin(units)
        else:  # An explicit metric="cosine" is not centered.
            center = np.zeros(n_features)
        ignored = constant_columns
        if not use_newly_varying:
            ignored = np.union1d(ignored, newly_varying_columns)
        center[ignored] = stats.median[ignored]
        return FeatureScaler.from_rows(rows, center, units, ignored)

    @cache
    def compute_loss(candidate: _Candidate) -> float:
        *scaler_options, (order, ridge, metric) = candidate
        scaler = fit_scaler(*scaler_options, metric)
        vectors = scaler.transform_rows(rows, context, normalize=metric == "cosine")
        return validator.compute_loss(vectors, order, ridge)

    def select_best(current: _Candidate, alternatives: Iterable[_Candidate]) -> _Candidate:
        return validator.select_option(list(dict.fromkeys([current, *alternatives])), compute_loss)

    def with_search(current: _Candidate, order: int, ridge: float, metric: str) -> _Candidate:
        return current._replace(search=params.resolve_auto(order, ridge, metric))

    is_wide = n_features >= _MIN_WIDE_FEATURES
    is_auto = scaling == "auto"
    # The hull of many references fills a plane, so in up to two dimensions start from order 1.
    order = 1 if n_features <= 2 else _HULLS[0][0]
    ridge, metric = (_RIDGES[0], "cosine") if is_wide else (_RIDGES[1], "euclidean")
    standardize = (not is_wide) if is_auto else scaling != "none"
    best = _Candidate(standardize, "none", is_wide, params.resolve_auto(order, ridge, metric))
    if is_auto:
        best = select_best(best, [best._replace(standardize=not standardize)])
    if len(newly_varying_columns):
        extended = best._replace(use_newly_varying=True)
        standardized = extended._replace(standardize=best.standardize or is_auto)
        best = select_best(best, [extended, standardized])
    best = select_best(best, [with_search(best, order, ridge, name) for name in sorted(metrics)])
    # With more features than rows, whitening biases leave-one-out, but rarely reduces accuracy.
    if scaling == "whitened" or (is_auto and is_wide and n_features >= n_rows):
        best = best._replace(whitening="class")
    elif is_auto and not is_wide and n_rows >= _MIN_WHITENING_ROWS_PER_FEATURE * n_features:
        whitened = [best._replace(whitening="class")]
        min_rows = _MIN_LOCAL_WHITENING_ROWS_PER_FEATURE * n_features
        if n_rows > max(_MIN_LOCAL_WHITENING_ROWS, min_rows):
            whitened.append(best._replace(whitening="local"))
        best = select_best(best, whitened)
    hulls = [with_search(best, *hull, best.search.metric) for hull in _HULLS]
    # A subset is sparser than the full data, so it underestimates the benefit of a high order.
    best = select_best(hulls[0] if n_rows > 2 * len(subset) and n_features > 2 else best, hulls)
    order, _, metric = best.search
    if order > 1:
        best = select_best(best, [with_search(best, order, value, metric) for value in _RIDGES])
    return fit_scaler(best.standardize, best.whitening, best.use_newly_varying, metric), best.search


def _find_inliers(rows: Float64Array) -> Int64Array:
    """Return the indices of the rows without extreme values, such as missing-value sentinels."""
    deviations = np.abs(rows - _estimate_median(rows)).max(axis=1)
    max_deviation = _MAX_DEVIATION_RATIO * np.quantile(deviations, 0.9) or np.inf
    return np.flatnonzero(deviations <= max_deviation)


def _estimate_median(rows: Float64Array) -> Float64Array:
    """Return a median that occurs in each column, so that sparse columns stay sparse."""
    sample = rows[:_N_MEDIAN_ROWS]
    return np.asarray(np.sort(sample, axis=0)[len(sample) // 2])


class _ColumnStats:
    """The location and scale of each column."""

    def __init__(self, rows: Float64Array) -> None:
        self.median = _estimate_median(rows)
        centered = rows - self.median
        self.mean = self.median + centered.mean(axis=0)
        # Dividing by max_abs first prevents overflow and underflow in the squares.
        max_abs = np.abs(centered).max(axis=0)
        self.std = max_abs * (centered / np.where(max_abs > 0, max_abs, 1)).std(axis=0)
        nonzero_stds = self.std[self.std > 0]
        # Scale a sparse column as if it differed from its median in half of the rows.
        density = np.maximum(np.mean(centered != 0, axis=0), 1 / len(rows))
        sparse_scale = self.std / np.sqrt(4 * density * (1 - density) + 1e-9)
        scale = np.where(density < 0.5, sparse_scale, self.std)
        self.scale = np.where(scale > 0, scale, np.median(nonzero_stds) if len(nonzero_stds) else 1)

    def compute_cosine_origin(self, units: Float64Array) -> Float64Array:
        """Return half the mean, or a point nearer the mean if the offset would dominate.

        Half the mean spreads the directions without making two classes exactly opposite.
        """
        offset = math.hypot(*self.mean / units)
        radius = math.hypot(*self.std / units)
        return np.asarray(self.mean * (1 - min(0.5, _MAX_ORIGIN_RADII * radius / (offset or 1))))
