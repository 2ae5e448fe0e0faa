"""The feature layer: Gabor filters (eq. 6), contour images (eq. 7) and feature maps (eq. 8)."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Self, TypeAlias

import numpy as np

from ivnet import _core
from ivnet._estimator.component import Component, InputSpec, Params
from ivnet._imaging import MAX_IMAGE_SIZE
from ivnet._imaging.images import Images, Pixels
from ivnet._imaging.normalizer import ImageNormalizer, Preprocessing
from ivnet._imaging.preprocessing import PreprocessingParams, select_preprocessing
from ivnet._utils.context import ExecutionContext
from ivnet._utils.types import Float32Array, Float64Array, Int32Array
from ivnet._validation.checks import check_choice, check_number, check_values, require

PerAxis: TypeAlias = float | tuple[float, float]

# Number of bins in each histogram of eq. 8.
_LEVEL_COUNT = 256
# Width of a moment-normalized image, in standard deviations of its foreground.
_ALIGNED_FIELD_OF_VIEW = 4.4
# Preprocessing options are compared on cell maps with the default grid size.
_SELECTION_GRID_SIZE = 8
# A bank whose peak is below this fraction of `amplitude` is only rounding error.
_MIN_RELATIVE_PEAK = 1e-9


def gabor_bank(
    n_orientations: int,
    sigma: PerAxis,
    frequency: PerAxis,
    phase: float = 0.0,
    center: PerAxis = 0.0,
    amplitude: float = 1.0,
) -> Float64Array:
    """Return the Gabor filters of eq. 6, for θ in equal steps from 0° to 360°.

    Parameters
    ----------
    n_orientations, sigma, frequency, phase, center, amplitude
        See `GaborFeatures`. x runs along a row and y down a column, both from the middle pixel.

    Returns
    -------
    ndarray of shape (n_orientations, size, size)
        The window extends three standard deviations beyond `center`.
    """
    check_number("n_orientations", n_orientations, 2, 64, integer=True)
    check_number("phase", phase, -2 * math.pi, 2 * math.pi)
    check_number("amplitude", amplitude, 1e-6, 1e6)
    sigma_x, sigma_y = _validate_pair("sigma", sigma, 0.3, 32)
    frequency_x, frequency_y = _validate_pair("frequency", frequency, 0, 0.5)
    center_x, center_y = _validate_pair("center", center, -16, 16)

    radius = math.ceil(max(3 * sigma_x + abs(center_x), 3 * sigma_y + abs(center_y)))
    y, x = np.mgrid[-radius : radius + 1, -radius : radius + 1]
    theta = np.linspace(0, 2 * np.pi, n_orientations, endpoint=False)[:, None, None]
    envelope = np.exp(-0.5 * (((x - center_x) / sigma_x) ** 2 + ((y - center_y) / sigma_y) ** 2))
    cycles = frequency_x * x * np.cos(theta) + frequency_y * y * np.sin(theta)
    filters: Float64Array = amplitude * envelope * np.sin(2 * np.pi * cycles + phase)
    if np.abs(filters).max() < _MIN_RELATIVE_PEAK * amplitude:
        raise ValueError(f"{frequency=} and {phase=} give filters that are zero at every pixel.")
    return filters


def _validate_pair(name: str, value: PerAxis, low: float, high: float) -> tuple[float, float]:
    pair = tuple(value) if isinstance(value, tuple | list | np.ndarray) else (value, value)
    if len(pair) != 2:
        raise ValueError(f"{name} must be one number or a pair (x, y), not {value!r}.")
    for number in pair:
        check_number(name, number, low, high)
    return pair[0], pair[1]


def create_square_normalizer(size: int, preprocessing: Preprocessing) -> ImageNormalizer:
    """Return the normalizer that resamples images to `size` × `size` pixels."""
    is_aligned = preprocessing.normalize_moments
    field_of_view = _ALIGNED_FIELD_OF_VIEW if is_aligned else preprocessing.field_of_view
    return ImageNormalizer(size, field_of_view / size, preprocessing)


class GaborParams(Params):
    """The parameters of `GaborFeatures`, except those of `gabor_bank`."""

    maps: str
    grid: int
    size: int | None
    flatten: bool
    preprocessing: PreprocessingParams

    def check(self) -> None:
        check_choice("maps", self.maps, ("cells", "levels"))
        check_choice("flatten", self.flatten, (False, True))
        check_number("grid", self.grid, 1, 64, integer=True)
        if self.size is not None:
            check_number("size", self.size, 2, 512, integer=True)
        elif self.preprocessing.background == "remove" or self.preprocessing.align is True:
            raise ValueError("background='remove' and align=True need a size, not size=None.")

    @property
    def max_image_size(self) -> int | None:
        """The size to which larger images are downscaled. `size=None` disables downscaling."""
        return None if self.size is None else MAX_IMAGE_SIZE


class GaborModel(Component):
    """An optional image normalizer, followed by a filter bank."""

    params: GaborParams
    input_spec: InputSpec
    normalizer: ImageNormalizer | None
    filters: Float32Array

    def check(self) -> None:
        check_values("filters", self.filters, np.float32, (None, None, None))
        _, height, width = self.filters.shape
        require(height == width, f"filters must be square, not {height}×{width}.")
        _ = self.engine  # Its constructor validates the filters further.

    @classmethod
    def fit(
        cls,
        params: GaborParams,
        input_spec: InputSpec,
        filters: Float32Array,
        images: Images,
        labels: Int32Array | None,
        context: ExecutionContext,
    ) -> Self:
        """Create a model. `images` and `labels` only select the preprocessing."""
        images.check_finite()
        if (size := params.size) is None:
            return cls(params, input_spec, None, filters)
        layer = _core.GaborLayer(filters)

        def create_extractor(preprocessing: Preprocessing) -> Callable[[Pixels], Float32Array]:
            normalizer = create_square_normalizer(size, preprocessing)
            return lambda pixels: layer.compute_cell_maps(
                normalizer.normalize_images(pixels, context), _SELECTION_GRID_SIZE, context.threads
            ).reshape(len(pixels), -1)

        best = select_preprocessing(params.preprocessing, images, labels, create_extractor, context)
        return cls(params, input_spec, create_square_normalizer(size, best), filters)

    @cached_property
    def engine(self) -> _core.GaborLayer:
        return _core.GaborLayer(self.filters)

    @property
    def output_size(self) -> int:
        """The total number of values in the feature maps of one image."""
        per_filter = _LEVEL_COUNT if self.params.maps == "levels" else int(self.params.grid) ** 2
        return len(self.filters) * per_filter

    def compute_maps(self, images: Images, context: ExecutionContext) -> Float32Array:
        def compute_chunk(chunk: slice) -> Float32Array:
            pixels = self._normalize_images(images[chunk], context)
            if self.params.maps == "levels":
                return self.engine.compute_level_maps(pixels, context.threads)
            return self.engine.compute_cell_maps(pixels, self.params.grid, context.threads)

        pixel_count = self.normalizer.size**2 if self.normalizer else 0
        chunk_size = images.get_chunk_size(4 * max(self.output_size, pixel_count))
        maps = context.map_chunks(compute_chunk, len(images), chunk_size, "filtering")
        return maps.reshape(len(maps), -1) if self.params.flatten else maps

    def compute_contours(self, images: Images, context: ExecutionContext) -> Float32Array:
        """Return each image's rectified response to each filter (eq. 7)."""
        pixels = self._normalize_images(images[:], context)
        return self.engine.compute_contours(pixels, context.threads)

    def _normalize_images(self, pixels: Pixels, context: ExecutionContext) -> Pixels:
        return self.normalizer.normalize_images(pixels, context) if self.normalizer else pixels
