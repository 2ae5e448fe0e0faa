"""Page preprocessing: background removal, deskewing, ridge detection and dewarping."""

import math
from collections.abc import Iterator
from typing import NamedTuple, Self

import cv2
import numpy as np
from numpy.polynomial.polynomial import polyvander

from ivnet import _core
from ivnet._utils.types import Array, Float64Array

WHITE = 255
# Maximum size of the page from which cells are cropped: 150 to 220 dpi for A4.
MAX_PAGE_SIZE = 2600
# Lines are detected at this page size, and their lengths in this package are in its pixels.
_DETECTION_SIZE = 1200
# Lines are sampled in steps, each of which averages this many pixels.
STEP_PIXELS = 4
# A dark region wider than this is shadow or background.
_MAX_FOREGROUND_WIDTH = 81
_MAX_LINE_WIDTH = 19
_MIN_BACKGROUND_INTENSITY = 48

# The matched filter for a line's cross-section is the second derivative of a Gaussian.
_OFFSETS = np.arange(-5, 6) / 1.5
_RIDGE_KERNEL = (1 - _OFFSETS**2) * np.exp(-(_OFFSETS**2) / 2)
_RIDGE_KERNEL = (_RIDGE_KERNEL - _RIDGE_KERNEL.mean()) / 2
# A ridge must exceed this response, out of 255, and this multiple of the noise level.
_MIN_RIDGE_RESPONSE = 1.0
_MIN_RIDGE_SNR = 2.5

# In steps: the minimum length of a line segment, and the maximum gap within one.
_MIN_SEGMENT_LENGTH = 7
_MAX_SEGMENT_GAP = 3
# A table has at least this many steps of line segments in each direction.
_MIN_TOTAL_LINE_LENGTH = 24
_REGION_MARGIN = 24
_MAX_FIT_POINTS = 2000
# Exponents of x and y in the warp of a horizontal line. A term without x would bend no line.
_EXPONENTS = np.array([(x, y) for x in range(1, 5) for y in range(5 - x)])
_WARP_REGULARIZATION = 30.0
# The dewarp map is exact at this pixel spacing, and interpolated in between.
_MESH_SPACING = 16


def resize_page(pixels: Array) -> tuple[Array, int]:
    """Return a uint8 grayscale page within `MAX_PAGE_SIZE`, and the downscaling factor."""
    factor = math.ceil(max(pixels.shape[:2]) / MAX_PAGE_SIZE)
    if factor == 1 and pixels.ndim == 2 and pixels.dtype == np.uint8:
        return pixels, factor
    if pixels.dtype != np.uint8:
        pixels = _normalize_intensity(_core.compute_brightness(pixels))
    height, width = (max(size // factor, 1) for size in pixels.shape[:2])
    cropped = pixels[: factor * height, : factor * width]
    page = cv2.resize(cropped, (width, height), interpolation=cv2.INTER_AREA)
    if page.ndim > 2:
        page = cv2.convertScaleAbs(_core.compute_brightness(page))
    return page, factor


def extract_foreground(page: Array) -> tuple[Array, Float64Array]:
    """Return the deskewed foreground, from 0 to 255, and the affine map from it to `page`."""
    size = np.ceil(np.array(page.shape[::-1]) * min(1, _DETECTION_SIZE / max(page.shape)))
    gray = cv2.resize(page, size.astype(int).tolist(), interpolation=cv2.INTER_AREA)
    gray = _normalize_intensity(gray)
    background = estimate_background(gray, _MAX_FOREGROUND_WIDTH // 2, _MAX_LINE_WIDTH)
    foreground = divide_by_background(gray, background, _MIN_BACKGROUND_INTENSITY)
    rotation, rotated_size = _build_rotation(_estimate_skew(foreground), *foreground.shape)
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    deskewed = cv2.warpAffine(foreground, rotation, rotated_size, flags=flags)
    scale = (page.shape[::-1] / size)[:, None]
    translation = (scale - 1) / 2 * [0, 0, 1]  # Coordinates refer to pixel centers.
    return deskewed, scale * rotation + translation


def deskew_page(page: Array) -> Array:
    """Return a grayscale page, rotated by up to 45 degrees so that its lines are horizontal."""
    _, to_page = extract_foreground(page)
    angle = math.degrees(math.atan2(to_page[1, 0], to_page[0, 0]))
    height, width = page.shape
    rotation = cv2.getRotationMatrix2D((width / 2, height / 2), angle, 1)
    return cv2.warpAffine(
        page, rotation, (width, height), None, cv2.INTER_CUBIC, cv2.BORDER_REPLICATE
    )


def divide_by_background(gray: Array, background: Array, min_intensity: int) -> Array:
    """Return how much darker `gray` is than `background`, from 0 to 255 for black."""
    # The lower bound keeps the noise of a dark desk from being amplified into foreground.
    divisor = np.maximum(background, min_intensity)
    return cv2.divide(cv2.subtract(background, gray), divisor, scale=WHITE)


def estimate_background(gray: Array, radius: int, min_border_width: int = 1) -> Array:
    """Return the morphological closing of `gray`, which removes strokes up to `2 * radius` wide.

    A dark border of at least `min_border_width` is extended outwards, so it counts as background.
    """
    border = cv2.dilate(gray, _build_kernel(min_border_width)) if min_border_width > 1 else gray
    padded = cv2.copyMakeBorder(border, radius, radius, radius, radius, cv2.BORDER_REPLICATE)
    interior = np.s_[radius:-radius, radius:-radius]
    padded[interior] = gray
    return cv2.morphologyEx(padded, cv2.MORPH_CLOSE, _build_kernel(2 * radius + 1))[interior]


def _build_kernel(size: int) -> Array:
    return cv2.getStructuringElement(cv2.MORPH_RECT, (size, size))


def _normalize_intensity(gray: Array) -> Array:
    return cv2.convertScaleAbs(gray, alpha=WHITE / float(gray.max() or 1))


def _estimate_skew(foreground: Array) -> float:
    """Return the angle within ±π/4 that has the most gradient both along and across it."""
    small = cv2.pyrDown(cv2.pyrDown(foreground)).astype(np.float32)
    gradients = cv2.Scharr(small, -1, 1, 0), cv2.Scharr(small, -1, 0, 1)
    magnitudes, angles = cv2.cartToPolar(*gradients, angleInDegrees=True)
    histogram = np.bincount(np.rint(angles).astype(np.int64).ravel() % 180, magnitudes.ravel(), 180)
    votes = np.convolve(np.tile(histogram, 3), np.hanning(13), "same")[180:360]
    degrees = np.argmax(votes[:90] * votes[90:])
    return float(np.radians(degrees if degrees < 45 else degrees - 90))


def _build_rotation(angle: float, height: int, width: int) -> tuple[Float64Array, tuple[int, int]]:
    """Return the affine map from the rotated image to the original, and the rotated size."""
    rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    size = np.ceil(np.abs(rotation) @ [width, height] / STEP_PIXELS).astype(int) * STEP_PIXELS
    shift = np.rint(([width, height] - rotation @ size) / 2)
    return np.c_[rotation, shift], (size[0], size[1])


def get_step_span(first_pixel: float, last_pixel: float) -> slice:
    return slice(int(first_pixel // STEP_PIXELS), int(last_pixel // STEP_PIXELS) + 1)


def average_steps(values: Array, starts: Array, ends: Array) -> Float64Array:
    """Return the mean of each row of `values` in each interval of steps `starts[i]:ends[i]`."""
    sums = np.cumsum(np.pad(values, [(0, 0), (1, 0)]), axis=1)
    return np.asarray((sums[:, ends] - sums[:, starts]) / (ends - starts))


class RidgeMap(NamedTuple):
    """Responses of a horizontal line filter, with one column for each step."""

    responses: Array
    edges: Array
    """The strength of vertical edges, which text has and a horizontal line has not."""
    noise_threshold: float

    @classmethod
    def from_foreground(cls, foreground: Array) -> Self:
        def pool_steps(image: Array) -> Array:
            return cv2.resize(image, None, fx=1 / STEP_PIXELS, fy=1, interpolation=cv2.INTER_AREA)

        smoothing = np.array([1, 2, 1]) / 4
        responses = cv2.sepFilter2D(pool_steps(foreground), cv2.CV_32F, smoothing, _RIDGE_KERNEL)
        edges = pool_steps(cv2.absdiff(foreground, np.roll(foreground, 2, axis=1)))
        edges = cv2.boxFilter(edges, cv2.CV_32F, (1, 5))
        # The 0.3 quantile of a half-normal distribution is 0.385 standard deviations.
        noise = np.quantile(np.abs(responses[::5, ::3]), 0.3) / 0.385
        return cls(responses, edges, max(_MIN_RIDGE_RESPONSE, _MIN_RIDGE_SNR * float(noise)))

    @property
    def is_strong(self) -> Array:
        """Where the response is due to neither text nor noise."""
        return np.asarray(self.responses > self.edges + self.noise_threshold)

    def find_peaks(self) -> Array:
        """Return a uint8 mask of the strong vertical local maxima."""
        is_peak = self.responses == cv2.dilate(self.responses, np.ones((5, 1), np.uint8))
        return np.asarray(is_peak & self.is_strong).view(np.uint8)


def compute_ridge_maps(foreground: Array) -> tuple[RidgeMap, RidgeMap]:
    """Return the ridge maps of the horizontal lines and, transposed, of the vertical lines."""
    return RidgeMap.from_foreground(foreground), RidgeMap.from_foreground(cv2.transpose(foreground))


class DewarpTransform(NamedTuple):
    """A polynomial offset of x and of y that makes the lines of a region axis-aligned."""

    origin: Float64Array
    size: Float64Array
    x_coefficients: Float64Array
    y_coefficients: Float64Array

    def map_to_source(self, points: Array) -> Float64Array:
        """Map `(x, y)` points of the dewarped image to the source, by fixed-point iteration."""
        source = target = (points.reshape(-1, 2) - self.size / 2) / self.size.max()
        for _ in range(8):
            x_offsets = _compute_monomials(source[:, ::-1]) @ self.x_coefficients
            y_offsets = _compute_monomials(source) @ self.y_coefficients
            source = np.clip(target - np.transpose((x_offsets, y_offsets)), -1, 1)
        return np.reshape(source * self.size.max() + self.size / 2 + self.origin, points.shape)

    def dewarp_image(self, image: Array) -> Array:
        x, y = (
            (np.arange(size // _MESH_SPACING) + 0.5) * _MESH_SPACING - 0.5 for size in self.size
        )
        mesh = self.map_to_source(np.dstack(np.meshgrid(x, y))).astype(np.float32)
        x_map, y_map = (
            cv2.resize(plane, None, fx=_MESH_SPACING, fy=_MESH_SPACING) for plane in cv2.split(mesh)
        )
        return cv2.remap(image, x_map, y_map, cv2.INTER_LINEAR)


def iter_dewarp_transforms(foreground: Array) -> Iterator[DewarpTransform]:
    """Yield a transform for each connected group of horizontal and vertical line segments."""
    horizontal, transposed = map(_find_segment_points, compute_ridge_maps(foreground))
    vertical = transposed[:, [1, 0, 2]]  # Swaps x and y.
    mask = np.zeros(np.array(foreground.shape) // STEP_PIXELS, np.uint8)
    indices = [(y // STEP_PIXELS, x // STEP_PIXELS) for x, y, _ in (horizontal.T, vertical.T)]
    mask[indices[0]] = mask[indices[1]] = 1
    mask = cv2.dilate(mask, _build_kernel(3))  # Joins segments that nearly touch.
    group_count, group_map = cv2.connectedComponents(mask)
    group_ids = [group_map[index] for index in indices]
    line_lengths = np.minimum(*(np.bincount(ids, minlength=group_count) for ids in group_ids))
    for group in np.flatnonzero(line_lengths >= _MIN_TOTAL_LINE_LENGTH):
        yield _fit_transform(horizontal[group_ids[0] == group], vertical[group_ids[1] == group])


def _find_segment_points(ridges: RidgeMap) -> Array:
    """Return the x, y and segment ID of each ridge peak that belongs to a long segment."""
    peaks = ridges.find_peaks()
    bridged = cv2.dilate(peaks, np.ones((1, _MAX_SEGMENT_GAP), np.uint8))
    segment_count, segment_map = cv2.connectedComponents(bridged)
    y, x = np.divmod(np.flatnonzero(peaks.view(bool)), peaks.shape[1])
    points = np.c_[STEP_PIXELS * x + STEP_PIXELS // 2, y, segment_map[y, x]]
    lengths = np.bincount(points[:, 2], minlength=segment_count)
    return np.asarray(points[lengths[points[:, 2]] >= _MIN_SEGMENT_LENGTH])


def _fit_transform(horizontal: Array, vertical: Array) -> DewarpTransform:
    points = np.r_[horizontal, vertical][:, :2]
    size = np.ceil((np.ptp(points, axis=0) + 2 * _REGION_MARGIN) / _MESH_SPACING) * _MESH_SPACING
    center = (points.min(axis=0) + points.max(axis=0)) // 2
    scale = size.max()
    x_coefficients = _fit_warp(np.fliplr(vertical[:, :2] - center) / scale, vertical[:, 2], scale)
    y_coefficients = _fit_warp((horizontal[:, :2] - center) / scale, horizontal[:, 2], scale)
    return DewarpTransform(center - size / 2, size, x_coefficients, y_coefficients)


def _fit_warp(points: Float64Array, segment_ids: Array, scale: float) -> Float64Array:
    """Return the coefficients that minimize the variance of y within each segment."""
    stride = math.ceil(len(segment_ids) / _MAX_FIT_POINTS)
    subset = np.argsort(segment_ids, kind="stable")[::stride]
    _, inverse, counts = np.unique(segment_ids[subset], return_inverse=True, return_counts=True)
    offsets = np.cumsum(counts) - counts
    values = scale * np.c_[_compute_monomials(points[subset]), points[subset, 1]]
    values -= (np.add.reduceat(values, offsets) / counts[:, None])[inverse]
    terms, y = values[:, :-1], values[:, -1]
    weights = np.ones(len(subset))
    penalty = np.diag(_WARP_REGULARIZATION * _EXPONENTS.sum(axis=1) ** 2)
    # Iteratively reweighted least squares suppresses segments that are not part of the table.
    for tolerance in 8, 4, 2, 1, 1:
        coefficients = np.linalg.solve(weights * terms.T @ terms + penalty, -weights * y @ terms)
        squared_errors = np.add.reduceat((terms @ coefficients + y) ** 2, offsets) / counts
        weights = (1 + squared_errors[inverse] / tolerance**2) ** -2
    return np.asarray(coefficients)


def _compute_monomials(points: Array) -> Float64Array:
    x, y = (polyvander(coordinates, 4).T for coordinates in points.T)
    return np.asarray(x[_EXPONENTS[:, 0]] * y[_EXPONENTS[:, 1]]).T
