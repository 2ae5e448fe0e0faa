"""Extracts table cells as dark text on white, without ruling lines, shadows or noise."""

from itertools import product
from typing import NamedTuple

import cv2
import numpy as np

from ivnet._utils.types import Array, Float64Array, Int64Array
from ivnet.pages._preprocessing import WHITE, estimate_background

PADDING = 12
_UNIT_SQUARE = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
_MIN_CELL_PIXELS = 8
# The minimum cell size for legible text, as a fraction of the page size.
_MIN_LEGIBLE_SIZE = 1 / 35
# Fractions of the cell scale. Ruling lines and adjacent text may intrude into the margin.
_INSET = 0.03
_MAX_STROKE_RADIUS = 0.3
_MARGIN = 0.17
_MAX_NOISE_SIZE = 0.12
# Around small text, the cell scale is limited to this multiple of the character height.
_MAX_SCALE_PER_CHARACTER = 3.5
_CHARACTER_HEIGHT_QUANTILE = 0.8  # Of all components, which include noise and punctuation.
# Text needs this fraction of the table's maximum contrast, clipped to the range from the noise
# level to the contrast of a faint pencil.
_MIN_RELATIVE_CONTRAST = 0.2
_MIN_CONTRAST_RANGE = 12, 36
# Fractions of a cell's peak contrast: the edge of a stroke, and the halo that blur leaves.
_STROKE_EDGE_LEVEL = 0.3
_HALO_LEVEL = 0.15
_MIN_EDGE_LEVEL = 0.7  # Relative to the minimum contrast of text.
# A cell is inverted if its background is below this fraction of its maximum intensity.
_MAX_INVERTED_BACKGROUND = 0.65
# A component in the margin is a line fragment above this aspect ratio or relative height.
_MIN_LINE_ASPECT_RATIO = 6
_MIN_LINE_HEIGHT = 0.85


class _CellAtlas(NamedTuple):
    """The layout of all cells in one image, `PADDING` apart, so that one call filters them all."""

    widths: Int64Array
    heights: Int64Array

    @property
    def origins(self) -> tuple[Int64Array, Int64Array]:
        """The x of each column and the y of each row."""
        x, y = (np.cumsum(sizes + PADDING) - sizes for sizes in self)
        return x, y

    @property
    def scales(self) -> Float64Array:
        """The shorter side of each cell, limited to the median row height."""
        heights = self.heights.clip(max=np.median(self.heights))
        return np.asarray(np.minimum.outer(heights, self.widths))

    def fill_cells(self, values: Array) -> Array:
        """Return an atlas image in which each cell has its entry of `values`."""
        # Each cell includes the padding after it, and the first also includes that before it.
        widths, heights = (np.r_[sizes[0] + PADDING, sizes[1:]] + PADDING for sizes in self)
        return values.astype(np.uint8).repeat(widths, axis=1).repeat(heights, axis=0)

    def get_views(self, image: Array, margin: int = 0) -> list[Array]:
        """Return a view of each cell of the atlas `image`, in row-major order."""
        columns, rows = (
            [slice(*bounds) for bounds in np.c_[starts - margin, starts + sizes + margin].tolist()]
            for starts, sizes in zip(self.origins, self, strict=True)
        )
        return [image[region] for region in product(rows, columns)]


def extract_cells(page: Array, corners: Float64Array) -> list[list[Array]]:
    """Return the rectified, cleaned cells of each row. `corners` are coordinates on `page`."""
    top_left, top_right, _, bottom_left = np.moveaxis(corners, 2, 0)
    widths = np.linalg.norm(top_right - top_left, axis=2).clip(_MIN_CELL_PIXELS).mean(axis=0)
    heights = np.linalg.norm(bottom_left - top_left, axis=2).clip(_MIN_CELL_PIXELS).mean(axis=1)
    min_scale = _MIN_LEGIBLE_SIZE * max(page.shape)
    inset = _INSET * min(*widths, *heights, 2 * min_scale)
    atlas = _CellAtlas(*(np.rint(size - 2 * inset).astype(np.int64) for size in (widths, heights)))
    foreground = atlas.fill_cells(np.zeros(corners.shape[:2]))
    quads = corners.reshape(-1, 4, 2).astype(np.float32)
    views = atlas.get_views(foreground)
    for view, quad, scale in zip(views, quads, atlas.scales.flat, strict=True):
        size = view.shape[::-1]
        target = (_UNIT_SQUARE * np.add(size, 2 * inset) - inset).astype(np.float32)
        to_cell = cv2.getPerspectiveTransform(quad, target)
        pixels = cv2.warpPerspective(page, to_cell, size, borderMode=cv2.BORDER_REPLICATE)
        view[:] = _remove_background(pixels, int(_MAX_STROKE_RADIUS * scale))
    cleaned = _clean_cells(foreground, atlas, min_scale)
    cells = [view.copy() for view in atlas.get_views(cleaned, PADDING)]
    return [cells[start : start + len(widths)] for start in range(0, len(cells), len(widths))]


def _remove_background(pixels: Array, radius: int) -> Array:
    """Return the contrast against the cell's own background, for either polarity."""
    blurred: Array = cv2.blur(pixels, (3, 3))
    interior = np.s_[radius:-radius, radius:-radius]
    threshold = _MAX_INVERTED_BACKGROUND * int(pixels[interior].max())
    # Invert a mostly dark cell, if it is dark throughout once light strokes are removed. Beside a
    # shadow, the bright region is wider than a stroke, and remains.
    if (
        _estimate_median(pixels) < threshold
        and WHITE - estimate_background(~blurred, radius)[interior].min() < threshold
    ):
        pixels, blurred = ~pixels, ~blurred
    background = estimate_background(blurred, radius)
    return cv2.divide(cv2.subtract(background, pixels), background, scale=WHITE)


def _estimate_median(pixels: Array) -> int:
    subsample = np.sort(pixels[::4, ::4], axis=None, kind="stable")
    return int(subsample[len(subsample) // 2])


def _clean_cells(foreground: Array, atlas: _CellAtlas, min_scale: float) -> Array:
    """Return the atlas image as dark text on white, without components that are not text."""
    blurred = cv2.blur(foreground, (3, 3))
    statistics = []
    for view, scale in zip(atlas.get_views(blurred), atlas.scales.flat, strict=True):
        margin = int(_MARGIN * scale) + 1
        interior = view[margin:-margin, margin:-margin]
        statistics.append((_estimate_median(view), interior.max(), view.max()))
    # Noise or a printed tint raises a cell's median.
    noise, interior_max, cell_max = np.array(statistics, float).T.reshape(3, *atlas.scales.shape)
    contrast = interior_max - noise
    min_contrast = np.clip(_MIN_RELATIVE_CONTRAST * contrast.max(), *_MIN_CONTRAST_RANGE)
    # The margin may hold a line that is darker than the text, so it is only a fallback.
    peaks = np.where(contrast > min_contrast, interior_max, cell_max) - noise
    edge_levels = noise + np.maximum(_STROKE_EDGE_LEVEL * peaks, _MIN_EDGE_LEVEL * min_contrast)
    thresholds = atlas.fill_cells(np.where(peaks > min_contrast, edge_levels, WHITE))
    text_mask = _build_text_mask(cv2.compare(blurred, thresholds, cv2.CMP_GT), atlas, min_scale)
    strokes: Array = cv2.subtract(foreground, atlas.fill_cells(noise + _HALO_LEVEL * peaks))
    return np.asarray(~(strokes & text_mask))


def _build_text_mask(binary: Array, atlas: _CellAtlas, min_scale: float) -> Array:
    contours, _ = cv2.findContours(binary, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    mask = np.zeros_like(binary)
    if contours:
        boxes = np.array([cv2.boundingRect(contour) for contour in contours])
        indices = np.flatnonzero(_is_text(boxes[:, :2], boxes[:, 2:], atlas, min_scale))
        cv2.drawContours(mask, [contours[i] for i in indices.tolist()], -1, WHITE, cv2.FILLED)
    return cv2.dilate(mask, np.ones((5, 5), np.uint8))


def _is_text(positions: Array, sizes: Array, atlas: _CellAtlas, min_scale: float) -> Array:
    """Return whether each bounding box is text, and not noise or an intrusion into the cell."""
    column_x, row_y = atlas.origins
    columns = np.searchsorted(column_x, positions[:, 0] + 1, "right") - 1
    rows = np.searchsorted(row_y, positions[:, 1] + 1, "right") - 1
    cell_ids = rows * len(column_x) + columns
    cell_sizes = np.c_[atlas.widths[columns], atlas.heights[rows]]
    starts = positions - np.c_[column_x[columns], row_y[rows]]
    ends = starts + sizes
    widths, heights = sizes.T
    extents = sizes.max(axis=1)
    character_height = np.quantile(heights, _CHARACTER_HEIGHT_QUANTILE)
    max_scale = max(_MAX_SCALE_PER_CHARACTER * character_height, min_scale)
    scales = atlas.scales[rows, columns].clip(max=max_scale)

    is_in_margin = np.minimum(ends, cell_sizes - starts).min(axis=1) < _MARGIN * scales
    is_touching = np.minimum(starts, cell_sizes - ends).min(axis=1) <= 0
    is_line = widths > _MIN_LINE_ASPECT_RATIO * heights
    is_line |= heights > _MIN_LINE_HEIGHT * cell_sizes[:, 1]
    is_stroke = (extents > _MAX_NOISE_SIZE * scales) & ~(is_in_margin & (is_touching | is_line))
    is_character = is_stroke & (~is_in_margin | (heights > character_height / 2))

    # The bounding box of each cell's strokes. With `ends` negated, a minimum finds all four sides.
    bounds = np.full((len(column_x) * len(row_y), 4), cell_sizes.max())
    np.minimum.at(bounds, cell_ids[is_stroke], np.c_[starts, -ends][is_stroke])
    left, top, right, bottom = np.abs(bounds[cell_ids].T)
    # A decimal point is near the strokes but never right of them all, and may touch the line below.
    radii = (bottom - top) / 2
    is_near = (starts >= np.c_[left - radii, top - radii]) & (ends <= np.c_[right, bottom + radii])
    is_point = is_near.all(axis=1) & (extents < radii) & (starts.min(axis=1) > 0)
    return np.asarray((is_stroke | is_point) & np.isin(cell_ids, cell_ids[is_character]))
