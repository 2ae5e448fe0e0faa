"""Traces candidate lines in a dewarped image, and selects the ruling lines of each table.

The code is written for horizontal lines, and handles vertical lines in transposed form.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple, Self

import cv2
import numpy as np

from ivnet._utils.types import Array, Float64Array, Int64Array
from ivnet.pages._preprocessing import STEP_PIXELS, RidgeMap, average_steps, get_step_span

# Lines that are closer than this count as one thick or double line.
MIN_LINE_SPACING = 9
_MIN_PEAK_COUNT = 6
# A path deviates by up to `_MAX_DEVIATION` pixels in all, and by one pixel per block of steps.
_MAX_DEVIATION = 7
_STEPS_PER_BLOCK = 4
_DEVIATION_COST = 0.02
_SHIFT_COST = 0.5
# A line has a gap where its response is below this fraction of its median.
_MIN_RELATIVE_RESPONSE = 0.25
# Maximum relative change in strength per step. Even an eroded line stays below it.
_MAX_ROUGHNESS = 0.42

_MAX_TABLES = 50
# `(is_strict, allow_merged)` for each iteration that refines a table's lines and bounds.
_SELECTION_SCHEDULE = (False, False), (False, False), (True, False), (True, True), (True, True)
# Coverage is relative to at least this fraction of the width, however much of it is occluded.
_MIN_VISIBLE_FRACTION = 0.6
# A junction is sampled this many steps to each side of the crossing line.
_JUNCTION_OFFSET = 1.25
# Initial selection: the minimum coverage, absolute and relative to the best line.
_MIN_INITIAL_COVERAGE = 0.05
_MIN_RELATIVE_COVERAGE = 0.6
# Strict selection: the minimum of both the coverage and the junction score.
_MIN_LINE_SCORE = 0.4
# A dashed line fluctuates as text does, and is accepted only above this coverage and length.
_MIN_DASHED_COVERAGE = 0.85
_MIN_DASHED_LENGTH = 120
# The fraction of the crossing lines that must run through a row, or past the outermost line.
_MIN_ROW_SUPPORT = 0.4
_MIN_OVERHANG_SUPPORT = 0.5
_ROW_INSET = 1.5  # In steps. Support is not measured this close to a row's own lines.
# A row of merged cells: the support of the two outer lines, and its maximum height in median rows.
_MIN_MERGED_ROW_SUPPORT = 0.85
_MAX_MERGED_ROW_HEIGHT = 3


class LineCandidates(NamedTuple):
    """Horizontal lines from top to bottom. Each array has shape `(n_lines, n_steps)`."""

    paths: Int64Array
    """The y coordinates."""
    strengths: Array
    """Ridge responses, in units of the noise threshold."""
    is_drawn: Array
    is_visible: Array
    """Where neither text nor a crossing line occludes the line."""

    @classmethod
    def from_ridges(cls, ridges: RidgeMap) -> Self:
        counts = ridges.find_peaks().sum(axis=1, dtype=np.float32)
        counts = cv2.GaussianBlur(counts, ksize=(1, 7), sigmaX=1.2)
        is_maximum = counts == cv2.dilate(counts, np.ones((MIN_LINE_SPACING, 1), np.uint8))
        # The blur lowers the count of a thin line to a third.
        seed_rows = np.flatnonzero(is_maximum & (3 * counts >= _MIN_PEAK_COUNT))
        paths = _trace_paths(ridges, seed_rows)
        # Adjacent seed rows often converge on the same path.
        paths = paths[np.diff(paths, axis=0, prepend=-1).any(axis=1)]
        responses = np.take_along_axis(ridges.responses, paths, 0)
        edges = np.take_along_axis(ridges.edges, paths, 0)
        is_strong = np.take_along_axis(ridges.is_strong, paths, 0)
        # The median of each line's strong responses, which sort after the zeroed weak ones.
        median_indices = -1 - is_strong.sum(axis=1) // 2
        medians = np.sort(responses * is_strong)[np.arange(len(paths)), median_indices]
        thresholds = np.maximum(ridges.noise_threshold, _MIN_RELATIVE_RESPONSE * medians)[:, None]
        is_visible = edges < np.maximum(responses, 2 * thresholds)
        return cls(paths, responses / ridges.noise_threshold, responses > thresholds, is_visible)

    def is_text(self, span: slice) -> Array:
        """Return whether each line's strength fluctuates in `span`, as that of characters does."""
        strengths = np.maximum(self.strengths[:, span], 0)
        variation = np.abs(np.diff(strengths)).sum(axis=1)
        return np.asarray(variation > _MAX_ROUGHNESS * strengths.sum(axis=1))


def _trace_paths(ridges: RidgeMap, seed_rows: Int64Array) -> Int64Array:
    """Return the path of maximum ridge response near each seed row, by the Viterbi algorithm."""
    height, step_count = ridges.responses.shape
    offsets = np.arange(-_MAX_DEVIATION, _MAX_DEVIATION + 1)
    gains = cv2.log(np.maximum((ridges.responses - ridges.edges) / ridges.noise_threshold + 1, 1))
    gains = cv2.resize(gains, None, fx=1 / _STEPS_PER_BLOCK, fy=1, interpolation=cv2.INTER_AREA)
    rows = np.clip(seed_rows + offsets[:, None], 0, height - 1)
    scores = gains.T[:, rows] - _DEVIATION_COST * np.abs(offsets)[:, None]
    for previous, current in pairwise(scores):
        best = previous.copy()
        np.maximum(best[1:], previous[:-1] - _SHIFT_COST, out=best[1:])
        np.maximum(best[:-1], previous[1:] - _SHIFT_COST, out=best[:-1])
        current += best
    shifts = np.abs(offsets - offsets[:, None])
    costs = np.where(shifts > 1, np.inf, _SHIFT_COST * shifts)
    states = [scores[-1].argmax(axis=0)]
    for previous in scores[-2::-1]:
        states.append((previous - costs[:, states[-1]]).argmax(axis=0))
    paths = np.take_along_axis(rows, np.array(states[::-1]), 0).T
    return np.repeat(paths, _STEPS_PER_BLOCK, 1)[:, :step_count]


class RulingLines(NamedTuple):
    """The candidates of one direction, and the indices of those selected for a table."""

    candidates: LineCandidates
    positions: Float64Array
    """The mean y of each candidate."""
    selected: Int64Array
    bounds: tuple[float, float]
    """The table's minimum and maximum y."""

    @property
    def span(self) -> slice:
        """`bounds`, in steps along the crossing lines."""
        return get_step_span(*self.bounds)

    @property
    def is_in_bounds(self) -> Array:
        distances = abs(self.positions - np.mean(self.bounds))
        return np.asarray(distances < np.ptp(self.bounds) / 2 + MIN_LINE_SPACING)


def iter_line_grids(
    horizontal: LineCandidates, vertical: LineCandidates
) -> Iterator[tuple[RulingLines, RulingLines]]:
    """Yield the horizontal and the vertical ruling lines of each table."""
    for _ in range(_MAX_TABLES):
        rows, columns = _init_lines(horizontal, vertical), _init_lines(vertical, horizontal)
        for is_strict, allow_merged in _SELECTION_SCHEDULE:
            new_rows = _select_lines(rows, columns, is_strict)
            new_columns = _select_lines(columns, rows, is_strict)
            if not (len(new_rows.selected) and len(new_columns.selected)):
                return
            rows = _update_bounds(new_rows, new_columns, allow_merged)
            columns = _update_bounds(new_columns, new_rows, allow_merged)
            if not (len(rows.selected) and len(columns.selected)):
                return
        yield rows, columns
        horizontal, vertical = _erase_table(rows, columns), _erase_table(columns, rows)


def _init_lines(candidates: LineCandidates, crossing: LineCandidates) -> RulingLines:
    bounds = 0, STEP_PIXELS * crossing.paths.shape[1] - 1
    return RulingLines(candidates, candidates.paths.mean(axis=1), np.arange(0), bounds)


def _erase_table(lines: RulingLines, crossing: RulingLines) -> LineCandidates:
    is_drawn = lines.candidates.is_drawn.copy()
    span, margin = crossing.span, MIN_LINE_SPACING // STEP_PIXELS
    is_drawn[lines.is_in_bounds, max(span.start - margin, 0) : span.stop + margin] = False
    return lines.candidates._replace(is_drawn=is_drawn)


def _score_lines(lines: RulingLines, crossing: RulingLines) -> tuple[Float64Array, Float64Array]:
    """Return the fractions of the table's width and of its junctions where each line is drawn."""
    is_drawn, span = lines.candidates.is_drawn, crossing.span
    is_visible = lines.candidates.is_visible[:, span]
    lengths = np.maximum(is_visible.sum(axis=1), _MIN_VISIBLE_FRACTION * is_visible.shape[1])
    coverage = (is_drawn[:, span] & is_visible).sum(axis=1) / lengths
    if not len(crossing.selected):
        return coverage, coverage
    crossing_paths = crossing.candidates.paths[crossing.selected]
    junctions = crossing_paths[:, (lines.positions // STEP_PIXELS).astype(int)].T / STEP_PIXELS
    has_left_arm, has_right_arm = (
        np.take_along_axis(is_drawn, np.clip(steps, 0, is_drawn.shape[1] - 1).astype(int), 1)
        | (steps < span.start + 1)
        | (steps >= span.stop - 1)
        for steps in (junctions - _JUNCTION_OFFSET, junctions + _JUNCTION_OFFSET)
    )
    junction_counts = (has_left_arm & has_right_arm).sum(axis=1)
    # The coverage counts as one more junction, so that one gap is not decisive in a narrow table.
    return coverage, (junction_counts + coverage) / (len(crossing.selected) + 1)


def _select_lines(lines: RulingLines, crossing: RulingLines, is_strict: bool) -> RulingLines:
    """Threshold the scores of the candidates, and apply non-maximum suppression."""
    candidates, span = lines.candidates, crossing.span
    positions = candidates.paths[:, span].mean(axis=1)
    lines = lines._replace(positions=positions)
    coverage, junction_scores = _score_lines(lines, crossing)
    if is_strict:
        is_accepted = (coverage >= _MIN_LINE_SCORE) & (junction_scores >= _MIN_LINE_SCORE)
        is_accepted &= coverage + junction_scores >= 1
        is_long = np.ptp(crossing.bounds) > _MIN_DASHED_LENGTH
        is_accepted &= (is_long & (coverage >= _MIN_DASHED_COVERAGE)) | ~candidates.is_text(span)
    else:
        bounded_coverage = np.where(lines.is_in_bounds, coverage, 0)
        threshold = _MIN_RELATIVE_COVERAGE * bounded_coverage.max(initial=0)
        is_accepted = bounded_coverage >= max(threshold, _MIN_INITIAL_COVERAGE)
    accepted = np.flatnonzero(is_accepted)
    log_strengths = np.log1p(candidates.strengths[accepted, span].clip(0))
    scores = coverage[accepted] * log_strengths.mean(axis=1)
    selected = []
    is_available = np.ones(len(positions), bool)
    for index in accepted[np.argsort(-scores, kind="stable")].tolist():
        if is_available[index]:
            selected.append(index)
            is_available &= np.abs(positions - positions[index]) >= MIN_LINE_SPACING
    return lines._replace(selected=np.array(sorted(selected, key=positions.__getitem__), int))


def _update_bounds(lines: RulingLines, crossing: RulingLines, allow_merged: bool) -> RulingLines:
    """Restrict `lines` to the longest run of rows through which the `crossing` lines pass."""
    crossing_indices = crossing.selected[crossing.is_in_bounds[crossing.selected]]
    if not len(crossing_indices):
        return lines._replace(selected=crossing_indices)
    is_drawn = crossing.candidates.is_drawn[crossing_indices]
    support = is_drawn.mean(axis=0)
    positions = lines.positions[lines.selected]
    heights = np.diff(positions)
    centers = (positions[:-1] + heights / 2) / STEP_PIXELS
    radii = np.maximum(heights / 2 / STEP_PIXELS - _ROW_INSET, 0)
    starts, ends = (centers - radii).astype(int), (centers + radii).astype(int) + 1
    supports = np.stack([support, is_drawn[[0, -1]].mean(axis=0)])
    row_support, outer_support = average_steps(supports, starts, ends)
    is_row = row_support >= _MIN_ROW_SUPPORT
    if allow_merged and len(heights):  # Only the outer lines pass through a row of merged cells.
        max_height = _MAX_MERGED_ROW_HEIGHT * np.median(heights)
        is_row |= (heights < max_height) & (outer_support > _MIN_MERGED_ROW_SUPPORT)
    run_ids = np.r_[0, np.cumsum(~is_row)]
    run_lengths = np.bincount(run_ids, np.r_[np.where(is_row, heights, 0), 0] + 1)
    is_in_run = run_ids == np.argmax(run_lengths)
    top, bottom = positions[is_in_run][[0, -1]]
    span = get_step_span(top, bottom)
    top_overhang, bottom_overhang = (
        STEP_PIXELS * np.logical_and.accumulate(outward >= _MIN_OVERHANG_SUPPORT).sum()
        for outward in (support[: span.start][::-1], support[span.stop :])
    )
    bounds = top - top_overhang, bottom + bottom_overhang
    return lines._replace(selected=lines.selected[is_in_run], bounds=bounds)
