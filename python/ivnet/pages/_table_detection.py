"""Locates the tables of a page, and the boundaries of their cells."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import cv2
import numpy as np

from ivnet._utils.types import Array, Float64Array
from ivnet.pages._preprocessing import (
    STEP_PIXELS,
    average_steps,
    compute_ridge_maps,
    extract_foreground,
    get_step_span,
    iter_dewarp_transforms,
)
from ivnet.pages._ruling_lines import MIN_LINE_SPACING, LineCandidates, RulingLines, iter_line_grids

# Crossing lines that overhang by this fraction of a row indicate a row without an outer line.
_MIN_OPEN_ROW_HEIGHT = 0.75
_DEFAULT_ROW_HEIGHT = 27  # Applies if a table has only one line.
# Lines that are closer than this fraction of a row are a double line.
_MAX_DOUBLE_LINE_GAP = 0.4
_MAX_DOUBLE_LINE_PIXELS = 7
# A line's edge is where its intensity falls to this fraction of the peak.
_LINE_EDGE_LEVEL = 0.25

_MIN_CELL_COUNT = 3
# A cell edge counts as drawn above the first coverage, and as missing below the second.
_DRAWN_COVERAGE = 0.7
_MISSING_COVERAGE = 0.5
# A table needs this fraction of drawn edges, and this `TableGrid.score`.
_MIN_DRAWN_FRACTION = 0.7
_MIN_GRID_SCORE = 8
# No physical page warps so much that the area of a cell changes by this factor.
_MAX_AREA_RATIO = 3
_MAX_OVERLAP = 0.3  # Of the smaller of two distinct tables.
# The width of the image border, as a fraction of the image size.
_IMAGE_BORDER = 0.007
# A line is wavy if it deviates from the others by more than this many pixels per step.
_MAX_WAVINESS = 0.1
_MIN_WAVY_LINE_COVERAGE = 0.8
# An unselected line may be a faded ruling line if it has `_FULL_EDGE_COVERAGE` in this fraction
# of the cells. The lower fraction applies if two of those cells are adjacent.
_FULL_EDGE_COVERAGE = 0.9
_FADED_FRACTION = 0.49  # Exactly half of the cells suffice.
_FADED_FRACTION_IF_ADJACENT = 0.15
_MIN_ERODED_COVERAGE = 0.7  # Of the whole line, because all of its gaps may lie at junctions.


class CellBoundaries(NamedTuple):
    """The boundaries between rows, from top to bottom. Those between columns are transposed."""

    paths: Float64Array
    """The y of each boundary at each step."""
    positions: Float64Array
    half_widths: Float64Array
    """The extent of each line above and below its path."""
    is_short: tuple[bool, ...]
    """Whether the first and the last row lack an outer line, and are too short to be certain."""

    @classmethod
    def from_lines(cls, lines: RulingLines, crossing: RulingLines, foreground: Array) -> Self:
        """Return a boundary for each selected line, and for each open side of the table."""
        paths: Array = cv2.blur(lines.candidates.paths[lines.selected].astype(float), (9, 1))
        positions = lines.positions[lines.selected]
        half_widths = _measure_half_widths(lines, crossing.span, foreground)
        min_height = _MIN_OPEN_ROW_HEIGHT * min(np.diff(positions), default=_DEFAULT_ROW_HEIGHT)
        # An open column of short numbers may be narrow, but it is as wide as the rows are high.
        if len(crossing.selected) > 1:
            min_height = min(np.median(np.diff(crossing.positions[crossing.selected])), min_height)
        is_short = [False, False]
        for side, bound in zip((0, -1), lines.bounds, strict=True):
            overhang = bound - positions[side]
            if abs(overhang) >= MIN_LINE_SPACING + STEP_PIXELS:
                is_short[side] = abs(overhang) < min_height
                index = len(positions) if side else 0
                paths = np.insert(paths, index, paths[side] + overhang, axis=0)
                positions = np.insert(positions, index, bound)
                half_widths = np.insert(half_widths, index, 0, axis=0)
        return cls(paths, positions, half_widths, tuple(is_short))

    def select_valid(self, is_empty: Any) -> list[int]:
        """Return the row indices, without empty artifacts of an overshoot or a double line."""
        heights = np.diff(self.positions)
        max_gap = min(_MAX_DOUBLE_LINE_GAP * np.quantile(heights, 0.8), 2 * MIN_LINE_SPACING)
        is_thin = heights < max_gap
        is_thin[[0, -1]] |= self.is_short
        return np.flatnonzero(~(is_thin & is_empty)).tolist() or [0]

    def get_interiors(self, x: Float64Array) -> tuple[Float64Array, Float64Array]:
        """Return the top and the bottom of each row at `x`, excluding the lines."""
        y = self.paths[:, np.clip(x // STEP_PIXELS, 0, self.paths.shape[1] - 1).astype(int)]
        return (y + self.half_widths[:, 1:])[:-1], (y - self.half_widths[:, :1])[1:]


def _measure_half_widths(lines: RulingLines, span: slice, foreground: Array) -> Float64Array:
    paths = lines.candidates.paths[lines.selected]
    steps = np.arange(paths.shape[1])[span]
    radius = MIN_LINE_SPACING
    # The axes are the line, the step, the side (above or below) and the distance from the path.
    offsets = np.outer([-1, 1], np.arange(radius + 1))
    y = (paths[:, steps, None, None] + offsets).clip(0, len(foreground) - 1)
    x = STEP_PIXELS * steps[:, None, None] + STEP_PIXELS // 2
    profiles = np.sort(foreground[y, x], axis=1)
    median, first_quintile = profiles[:, len(steps) // 2], profiles[:, len(steps) // 5]
    background = median.min(axis=2, keepdims=True)
    edge_level = background + _LINE_EDGE_LEVEL * (median[..., :1] - background)
    # Foreground that runs parallel to nearly the whole line is the other half of a double line.
    parallel_extents = np.where(first_quintile > edge_level, np.arange(1, radius + 2), 0)
    double_extents = parallel_extents[..., :_MAX_DOUBLE_LINE_PIXELS].max(axis=2)
    return np.asarray(np.maximum(np.argmax(median <= edge_level, axis=2), double_extents), float)


class TableGrid(NamedTuple):
    """The geometry of a candidate table."""

    rows: CellBoundaries
    columns: CellBoundaries
    corners: Float64Array
    is_occluded: Array
    """Whether each cell lacks three or more edges, as under a thumb."""
    score: int
    """The number of drawn cell edges, minus the number of undrawn ones."""
    rejection_reason: str

    @property
    def outline(self) -> Array:
        """The convex hull of the four outer corners."""
        top, bottom = self.corners[0], self.corners[-1]
        corners = top[0, 0], top[-1, 1], bottom[-1, 2], bottom[0, 3]  # Clockwise.
        return cv2.convexHull(np.array(corners, np.float32))

    def is_cropped(self, page: Array) -> bool:
        """Return whether the edge of `page` passes through a cell, or truncates an outer row."""
        corners, size = self.corners, np.array(page.shape[::-1])
        inner = (corners + corners.mean(axis=2, keepdims=True)) / 2
        sides = corners[0, :, 0], corners[-1, :, 2], corners[:, 0, 0], corners[:, -1, 2]
        margins = [np.median(np.minimum(side, size - side).min(axis=1)) for side in sides]
        is_at_border = np.less(margins, _IMAGE_BORDER * size.max())
        is_truncated = is_at_border & (*self.rows.is_short, *self.columns.is_short)
        return bool(is_truncated.any() or ((inner < 0) | (inner > size)).any())

    def has_overlap(self, other: Self) -> bool:
        area = cv2.intersectConvexConvex(self.outline, other.outline)[0]
        return area > _MAX_OVERLAP * min(cv2.contourArea(grid.outline) for grid in (self, other))


def detect_grids(page: Array) -> list[TableGrid]:
    """Return the grids on `page`, largest first. Of overlapping grids, keep the best scoring."""
    grids = list[TableGrid]()
    for grid in sorted(_iter_grids(page), key=lambda grid: -grid.score):
        if not any(map(grid.has_overlap, grids)):
            grids.append(grid)
    return sorted(grids, key=lambda grid: -cv2.contourArea(grid.outline))


def _iter_grids(page: Array) -> Iterator[TableGrid]:
    foreground, to_page = extract_foreground(page)
    for transform in iter_dewarp_transforms(foreground):
        dewarped = transform.dewarp_image(foreground)
        candidates = map(LineCandidates.from_ridges, compute_ridge_maps(dewarped))
        for horizontal, vertical in iter_line_grids(*candidates):
            rows = CellBoundaries.from_lines(horizontal, vertical, dewarped)
            columns = CellBoundaries.from_lines(vertical, horizontal, dewarped.T)
            if (len(rows.positions) - 1) * (len(columns.positions) - 1) < _MIN_CELL_COUNT:
                continue
            row_edges = _compute_edge_coverage(horizontal, rows, columns)
            column_edges = _compute_edge_coverage(vertical, columns, rows).T
            coverage = np.r_[row_edges.ravel(), column_edges.ravel()]
            is_drawn = coverage[~np.isnan(coverage)] > _DRAWN_COVERAGE  # Open sides do not count.
            score = int(is_drawn.sum() - (~is_drawn).sum())
            if score < _MIN_GRID_SCORE or is_drawn.sum() < _MIN_DRAWN_FRACTION * len(is_drawn):
                continue
            dewarped_corners = _compute_corners(rows, columns)
            corners = transform.map_to_source(dewarped_corners)
            areas = _compute_areas(corners), _compute_areas(dewarped_corners)
            if (np.maximum(*areas) >= _MAX_AREA_RATIO * np.minimum(*areas)).any():
                continue
            edges = [row_edges[:-1], row_edges[1:], column_edges[:, :-1], column_edges[:, 1:]]
            is_occluded = (np.array(edges) < _MISSING_COVERAGE).sum(axis=0) > 2
            reason = _find_line_defect(horizontal, rows, columns, "row")
            reason = reason or _find_line_defect(vertical, columns, rows, "column")
            corners = corners @ to_page[:, :2].T + to_page[:, 2]
            yield TableGrid(rows, columns, corners, is_occluded, score, reason)


def _compute_corners(rows: CellBoundaries, columns: CellBoundaries) -> Float64Array:
    """Return the `(x, y)` corners of each cell's interior, clockwise from the top left."""
    top, bottom = rows.get_interiors(columns.positions)
    left, right = columns.get_interiors(rows.positions)
    x = left.T[:-1], right.T[:-1], right.T[1:], left.T[1:]
    y = top[:, :-1], top[:, 1:], bottom[:, 1:], bottom[:, :-1]
    return np.stack([np.stack(x, axis=2), np.stack(y, axis=2)], axis=3)


def _compute_areas(corners: Float64Array) -> Float64Array:
    return np.asarray(np.linalg.det(corners[..., [1, 3], :] - corners[..., :1, :]))


def _compute_edge_coverage(
    lines: RulingLines, rows: CellBoundaries, columns: CellBoundaries
) -> Float64Array:
    """Return the drawn fraction of each row boundary in each column, or NaN for an open side."""
    coverage = np.full((len(rows.positions), len(columns.positions) - 1), np.nan)
    has_line = np.isin(rows.positions, lines.positions[lines.selected])
    coverage[has_line] = _compute_column_means(lines.candidates.is_drawn[lines.selected], columns)
    return coverage


def _compute_column_means(mask: Array, columns: CellBoundaries) -> Float64Array:
    """Return the mean of `mask`, of shape `(n_lines, n_steps)`, within each table column."""
    steps = np.clip(columns.positions // STEP_PIXELS, 0, mask.shape[1] - 2).astype(int)
    starts = steps[:-1] + 1  # Excludes the steps in which the column's own lines lie.
    return average_steps(mask, starts, np.maximum(steps[1:], starts + 1))


def _find_line_defect(
    lines: RulingLines, rows: CellBoundaries, columns: CellBoundaries, axis_name: str
) -> str:
    """Return a rejection reason if lines are wavy or a faded line is unselected, or else ""."""
    candidates = lines.candidates
    span = get_step_span(columns.positions[0], columns.positions[-1])
    paths = candidates.paths[:, span]
    median_path = np.median((paths - paths[:, :1])[lines.selected], axis=0)
    is_wavy = np.abs(np.diff(paths - median_path)).mean(axis=1) > _MAX_WAVINESS
    has_gaps = candidates.is_drawn[:, span].mean(axis=1) < _MIN_WAVY_LINE_COVERAGE
    if (is_wavy & has_gaps)[lines.selected].sum() > 1:
        return "its ruling lines are too distorted to trace"
    is_detected = candidates.is_drawn & candidates.is_visible
    is_full = _compute_column_means(is_detected, columns) > _FULL_EDGE_COVERAGE
    has_adjacent = (is_full[:, 1:] & is_full[:, :-1]).any(axis=1)
    min_fractions = np.where(has_adjacent, _FADED_FRACTION_IF_ADJACENT, _FADED_FRACTION)
    is_faded = is_full.mean(axis=1) > min_fractions
    is_eroded = is_detected[:, span].mean(axis=1) > _MIN_ERODED_COVERAGE
    for position in lines.positions[(is_faded | is_eroded) & ~is_wavy & ~candidates.is_text(span)]:
        number = int(np.searchsorted(rows.positions, position))
        distance = np.abs(rows.positions - position).min()
        if 0 < number < len(rows.positions) and distance >= MIN_LINE_SPACING:
            return f"there is a partial ruling line within {axis_name} {number}"
    return ""
