"""Conversion of feature maps and tabular data to the engine's input format."""

from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from ivnet._estimator.component import Component
from ivnet._imaging.images import measure_row_variation
from ivnet._utils.types import Array, Float32Array, Float64Array
from ivnet._validation.checks import check_values

_MAX_INSPECTED_SAMPLES = 100
_MIN_IMAGE_SIZE = 8
# In an image, adjacent rows differ by less than this fraction of the difference of distant rows.
_MAX_ROW_VARIATION = 0.8
_MIN_BLUR_VARIANCE = 1e-3


def is_image_stack(samples: Array) -> bool:
    """Return whether 3-D `samples` are images: rows vary smoothly and do not sum to 1."""
    samples = samples[:_MAX_INSPECTED_SAMPLES]
    return (
        min(samples.shape[1:]) >= _MIN_IMAGE_SIZE
        and measure_row_variation(samples) < _MAX_ROW_VARIATION
        and not np.allclose(samples.sum(axis=2, dtype=np.float64), 1, atol=0.01)
    )


def cast_maps(maps: Array) -> Float32Array:
    """Cast to float32. Wider floats are first scaled into range, which normalization cancels."""
    if maps.dtype.kind == "f" and maps.dtype.itemsize > 4:
        _, exponents = np.frexp(np.abs(maps).max(axis=2, keepdims=True))
        maps = np.ldexp(maps, -exponents)
    return maps.astype(np.float32, copy=False)


class ColumnRanges(Component):
    """The values that each column's first and last bins represent."""

    low: Float64Array
    high: Float64Array
    fixed: bool = False
    """Whether the ranges come from `value_range`. If so, they never widen."""

    def check(self) -> None:
        limit = float(np.finfo(np.float64).max)
        for name, bounds in ("low", self.low), ("high", self.high):
            check_values(
                f"value_range's {name}", bounds, np.float64, (self.low.size,), -limit, limit
            )
        if (self.low > self.high).any():
            raise ValueError(f"value_range has low={self.low} above high={self.high}.")

    @classmethod
    def from_samples(cls, rows: Array) -> Self:
        return cls(rows.min(axis=0).astype(np.float64), rows.max(axis=0).astype(np.float64))

    @classmethod
    def from_value_range(cls, value_range: tuple[ArrayLike, ArrayLike], n_columns: int) -> Self:
        try:
            low, high = (np.full(n_columns, bound, np.float64) for bound in value_range)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"value_range must be (low, high), each a number or {n_columns} numbers, "
                f"not {value_range!r}."
            ) from error
        if (low == high).all():
            raise ValueError(f"value_range={value_range!r} must have low < high.")
        return cls(low, high, fixed=True)

    def expand_bounds(self, rows: Array) -> Self:
        """Return the narrowest ranges that also cover `rows`, or `self` if nothing changes."""
        low = np.minimum(self.low, rows.min(axis=0))
        high = np.maximum(self.high, rows.max(axis=0))
        if self.fixed or (np.array_equal(low, self.low) and np.array_equal(high, self.high)):
            return self
        return type(self)(low.astype(np.float64), high.astype(np.float64))

    @cached_property
    def active_mask(self) -> Array:
        """The columns passed to the engine. A constant column would only favor old nodes."""
        is_varying = self.high / 2 > self.low / 2
        return is_varying if is_varying.any() else ~is_varying

    @property
    def _half_widths(self) -> Float64Array:
        # Values are halved first, because the difference of two finite floats may overflow.
        return self.high / 2 - self.low / 2

    def scale_rows(self, rows: Array) -> Float32Array:
        """Return the active columns, scaled and clipped to [0, 1]."""
        scaled = self._normalize_values(rows)
        if not self.active_mask.all():
            scaled = scaled[:, self.active_mask]
        return scaled.astype(np.float32)

    @np.errstate(over="ignore")
    def measure_excess(self, rows: Array) -> Float64Array:
        """Return each row's L1 distance from the ranges, in range widths; 0 if they are fixed."""
        half_widths = np.where(self.active_mask & (not self.fixed), self._half_widths, 0)
        half_excess = np.abs(rows / 2 - np.clip(rows, self.low, self.high) / 2)
        divisors = np.where(half_widths > 0, half_widths, np.inf)
        excess: Float64Array = (half_excess / divisors).sum(axis=1)
        return excess

    def _normalize_values(self, values: Array) -> Float64Array:
        normalized: Float64Array = np.clip(values, self.low, self.high, dtype=np.float64)
        normalized /= 2
        normalized -= self.low / 2
        normalized /= np.where(self._half_widths > 0, self._half_widths, 1)
        return normalized

    def resample_weights(
        self, weights: Float32Array, prior_fractions: Float64Array, widened: Self
    ) -> Float32Array:
        """Resample `weights` from the bins of these ranges to the bins of `widened`.

        `prior_fractions` is the uniform initial component of each node, which stays uniform.
        """
        changed_columns = np.flatnonzero((widened.low < self.low) | (widened.high > self.high))
        n_bins = weights.shape[2]
        starts, stops = widened._normalize_values(np.stack([self.low, self.high]))
        prior = prior_fractions[:, None] / n_bins
        resampled = weights.copy()
        for column in changed_columns:
            learned = np.maximum(weights[:, column] - prior, 0)
            transfer = _build_transfer_matrix(starts[column], stops[column], n_bins)
            shifted = prior + np.einsum("jh,hg->jg", learned, transfer)
            resampled[:, column] = shifted / shifted.sum(axis=1, keepdims=True)
        return resampled


def _build_transfer_matrix(start: float, stop: float, n_bins: int) -> Float64Array:
    """Return the matrix that redistributes bin weights when [0, 1] maps to [start, stop]."""
    bins = np.arange(n_bins)
    scale = stop - start
    centers = np.clip(n_bins * start + scale * (bins + 0.5) - 0.5, 0, n_bins - 1)
    interpolation = np.maximum(0, 1 - np.abs(centers[:, None] - bins))
    # A value is encoded as a Gaussian one bin wide in any range. The blur restores that width.
    blur = np.exp(-0.5 * (bins[:, None] - bins) ** 2 / max(1 - scale**2, _MIN_BLUR_VARIANCE))
    blur /= blur.sum(axis=1, keepdims=True)
    transfer: Float64Array = np.einsum("ab,bc->ac", interpolation, blur)
    return transfer
