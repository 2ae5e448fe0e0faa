"""Detects missing and spurious ruling lines from the contents of the cells.

A band is a row, or a transposed column. Its `profiles` have shape `(n_nonempty_cells, size)`, and
are true where a pixel row of a cell contains foreground.
"""

import cv2
import numpy as np

from ivnet._utils.types import Array
from ivnet.pages._cells import PADDING
from ivnet.pages._preprocessing import WHITE

# Band sizes within this relative tolerance count as equal.
_SIZE_TOLERANCE = 0.15
# The local size is that of this fraction of the bands within this distance.
_MIN_INLIER_FRACTION = 0.6
_NEIGHBOR_DISTANCE = 3
_MIN_CELL_FRACTION = 0.6  # Of a band's nonempty cells, which must show a defect.
_MIN_CONTINUING_FRACTION = 0.6  # Of the foreground beside a line, for a cell to count as split.
_MIN_SPLIT_CELLS = 3
_NEAR_LINE_DISTANCE = 0.2  # Relative to the local size.
# Text may straddle a missing line in at most this fraction of the cells.
_MAX_STRADDLING_FRACTION = 0.1
# Multiline text exceeds these multiples of its tallest line, in extent and in total height.
_MULTILINE_EXTENT = 2.3
_MULTILINE_HEIGHT = 1.7


def find_grid_defect(cells: list[list[Array]]) -> str:
    """Return the first rejection reason, or an empty string."""
    rows = [[_compute_mask(cell) for cell in row] for row in cells]
    columns = [[mask.T for mask in column] for column in zip(*rows, strict=True)]
    for axis_name, bands in ("row", rows), ("column", columns):
        sizes = np.array([len(band[0]) for band in bands])
        is_row = axis_name == "row"
        for index, band in enumerate(bands):
            profiles = np.array([mask.any(axis=1) for mask in band])
            profiles = profiles[profiles.any(axis=1)]
            is_body_row = is_row and index > 0
            if _is_merged(profiles, sizes, index, is_row) or (
                is_body_row and _is_multiline(profiles)
            ):
                return f"a ruling line seems to be missing within {axis_name} {index + 1}"
            if (index > 0 and _has_split_strokes(bands[index - 1], band, len(profiles))) or (
                is_body_row and _is_split_row(sizes, index)
            ):
                return f"the line before {axis_name} {index + 1} may not be a ruling line"
    return ""


def _compute_mask(cell: Array) -> Array:
    return cell[PADDING:-PADDING, PADDING:-PADDING] < (WHITE + int(cell.min())) // 2


def _estimate_local_size(sizes: Array, first: int, last: int) -> float:
    """Return the size of the bands near `first` to `last`, or NaN if it varies."""
    # Perspective changes the size of distant bands.
    neighbors = np.r_[sizes[:first][-_NEIGHBOR_DISTANCE:], sizes[last + 1 :][:_NEIGHBOR_DISTANCE]]
    median = float(np.median(neighbors)) if len(neighbors) else np.nan
    inlier_count = (abs(neighbors / median - 1) < _SIZE_TOLERANCE).sum()
    return median if inlier_count > _MIN_INLIER_FRACTION * len(neighbors) else np.nan


def _is_merged(profiles: Array, sizes: Array, index: int, is_row: bool) -> bool:
    """Return whether a band is a multiple of the local size, and text avoids the missing line."""
    if sizes[index] < 1.5 * sizes.min():  # A shortcut: the ratio below cannot be near 2 or more.
        return False
    ratio = sizes[index] / _estimate_local_size(sizes, index, index)
    band_count = np.floor(ratio + _SIZE_TOLERANCE)
    if np.isnan(ratio) or band_count < 2 or ratio / band_count >= 1 + _SIZE_TOLERANCE:
        return False
    # Text may be close to the missing line on one side, but not on both.
    line_y = int(sizes[index] / band_count)
    is_near_above = profiles[:, int((1 - _NEAR_LINE_DISTANCE) * line_y) : line_y].any(axis=1)
    is_near_below = profiles[:, line_y : int((1 + _NEAR_LINE_DISTANCE) * line_y)].any(axis=1)
    if (is_near_above & is_near_below).sum() > _MAX_STRADDLING_FRACTION * len(profiles):
        return False
    is_above, is_below = profiles[:, :line_y].any(axis=1), profiles[:, line_y:].any(axis=1)
    if is_row and index == 0:  # A header may be tall, and some of its cells may have two lines.
        return bool((is_above & is_below).sum() > _MIN_CELL_FRACTION * len(profiles))
    return is_row or bool(is_above.any() and is_below.any())


def _is_multiline(profiles: Array) -> bool:
    """Return whether most cells contain several lines of text."""
    cell_indices, edges = np.nonzero(np.diff(profiles, prepend=False, append=False))
    line_heights = np.zeros(len(profiles))
    np.maximum.at(line_heights, cell_indices[::2], edges[1::2] - edges[::2])
    extents = profiles.shape[1] - profiles[:, ::-1].argmax(axis=1) - profiles.argmax(axis=1)
    is_multiline = extents > _MULTILINE_EXTENT * line_heights
    is_multiline &= profiles.sum(axis=1) > _MULTILINE_HEIGHT * line_heights
    return bool(is_multiline.sum() > max(1, _MIN_CELL_FRACTION * len(profiles)))


def _has_split_strokes(upper_band: list[Array], lower_band: list[Array], cell_count: int) -> bool:
    """Return whether strokes continue across the line in most of `cell_count` nonempty cells."""
    split_count = 0
    for upper, lower in zip(upper_band, lower_band, strict=True):
        if upper[-1].any() and lower[0].any():
            edges = np.array([upper[-1], lower[0]])
            dilated = cv2.dilate(edges.view(np.uint8), np.ones((1, 7), np.uint8))
            split_count += (edges & dilated[::-1]).sum() > _MIN_CONTINUING_FRACTION * edges.sum()
    return split_count >= max(_MIN_SPLIT_CELLS, _MIN_CELL_FRACTION * cell_count)


def _is_split_row(sizes: Array, index: int) -> bool:
    """Return whether body rows `index - 1` and `index` add up to one, as in a struck-out row."""
    pair_size = sizes[index - 1 : index + 1].sum()
    if index < 2 or len(sizes) < 4 or pair_size > 1.5 * sizes.max():  # The last is a shortcut.
        return False
    ratio = pair_size / _estimate_local_size(sizes, index - 1, index)
    return bool(np.isfinite(ratio) and ratio < 1 + _SIZE_TOLERANCE)
