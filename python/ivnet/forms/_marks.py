"""Decides which check boxes and bubbles are marked."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import cv2
import numpy as np

from ivnet._utils.types import Array, Float64Array
from ivnet.forms._suppression import (
    FOREGROUND_CONTRAST,
    Window,
    dilate,
    estimate_noise,
    expand_window,
)

_OUTLINE_WIDTH = 3
_SEARCH_RADIUS = 4
_RING_WIDTH = 32
_BLUR_PROFILE = ((3, 1.2), (5, 0.7), (7, 0.25))
# The odds of a mark are a power of two ratios: of its strokes' area to a fraction of its
# box, and of its darkness to a fraction of that of the page's other marks.
_NEUTRAL_COVERAGE, _COVERAGE_EXPONENT = 0.025, 3
_NEUTRAL_DARKNESS, _DARKNESS_EXPONENT = 0.42, 7
_MIN_TYPICAL_DARKNESS = 90.0
# Among fills, a stroke with less than this fraction of their coverage is probably stray.
_STRAY_FRACTION = 0.1
# A faint trace or a stroke outside the box is at least this probably a mark, so it is reviewed.
_UNCERTAIN_PROBABILITY = 0.3
# A box of the reference is marked if it is this much darker inside than its peers.
_MAX_BLANK_EXCESS = 20
_MIN_PEERS = 3


class MarkBox:
    """One box of the contrast image `reference`. It is too small for the page's registration."""

    def __init__(self, reference: Array, window: Window, is_outside: Array) -> None:
        """`is_outside` marks the pixels that belong to no box."""
        self._size = min(reference[window].shape)
        self._ring_window = expand_window(window, _RING_WIDTH)
        is_free = dilate(reference[self._ring_window], 7) < FOREGROUND_CONTRAST
        self._is_ring = is_outside[self._ring_window] & is_free
        self._search_window = expand_window(window, _OUTLINE_WIDTH + _SEARCH_RADIUS)
        self._print = reference[expand_window(window, _OUTLINE_WIDTH)].copy()
        self._is_peak = self._print > max(0.7 * self._print.max(), FOREGROUND_CONTRAST)
        self._peak_contrast = self._print[self._is_peak].mean() if self._is_peak.any() else 0
        # A photo blurs the print.
        spreads = [weight * dilate(self._print, size) for size, weight in _BLUR_PROFILE]
        self._spread = np.max(spreads, axis=0).astype(np.float32)

    def measure_strokes(self, contrast: Array, noise: float) -> tuple[float, float]:
        """Return the fraction of the box that a page's strokes cover, and their darkness."""
        area, top, left, gain = contrast[self._search_window], _SEARCH_RADIUS, _SEARCH_RADIUS, 0
        if self._peak_contrast:
            left, top = cv2.minMaxLoc(cv2.matchTemplate(area, self._print, cv2.TM_CCORR))[3]
        patch = area[top:, left:][: len(self._print), : self._print.shape[1]]
        if self._peak_contrast:
            gain = np.median(dilate(patch, 3)[self._is_peak]) / self._peak_contrast
        inside = np.s_[_OUTLINE_WIDTH:-_OUTLINE_WIDTH, _OUTLINE_WIDTH:-_OUTLINE_WIDTH]
        pixels = (patch - gain * self._spread)[inside] - noise
        if not len(strokes := pixels[pixels > FOREGROUND_CONTRAST]):
            return 0, 0
        rank = 9 * len(strokes) // 10
        return len(strokes) / pixels.size, float(np.partition(strokes, rank)[rank])

    def estimate_outside_mark(self, contrast: Array) -> float:
        """Return the probability that a circle around the box, or a tick beside it, marks it."""
        count = np.count_nonzero(
            contrast[self._ring_window][self._is_ring] > 2 * FOREGROUND_CONTRAST
        )
        return _UNCERTAIN_PROBABILITY * min(count / (2 * self._size), 1) ** 2


def estimate_marks(contrast: Array, boxes: Sequence[MarkBox]) -> Float64Array:
    """Return the probability that each box is marked, on a page in the reference's frame."""
    noise = estimate_noise(contrast)
    measures = [box.measure_strokes(contrast, noise) for box in boxes]
    coverages, darknesses = np.reshape(measures, (-1, 2)).T
    typical_coverage, typical = 0.0, _MIN_TYPICAL_DARKNESS
    if (is_candidate := coverages > _NEUTRAL_COVERAGE).any():
        typical_coverage = float(np.median(coverages[is_candidate]))
        typical = max(np.quantile(darknesses[is_candidate], 0.75), typical)
    neutral_coverage = max(_NEUTRAL_COVERAGE, _STRAY_FRACTION * typical_coverage)
    size_odds = (coverages / neutral_coverage) ** _COVERAGE_EXPONENT
    darkness_odds = (darknesses / (_NEUTRAL_DARKNESS * typical)) ** _DARKNESS_EXPONENT
    is_large = size_odds / (1 + size_odds)
    is_dark = np.maximum(darkness_odds / (1 + darkness_odds), _UNCERTAIN_PROBABILITY * is_large)
    return np.asarray(is_large * is_dark)


def rank_selections(probabilities: Mapping[str, float], multiple: bool) -> dict[str, float]:
    """Return the most probable value of a choice, and the next, given each option's probability."""
    marked = {name for name, probability in probabilities.items() if probability > 0.5}
    certainties = {name: max(p, 1 - p) for name, p in probabilities.items()}
    confidence = float(np.prod([*certainties.values()]))
    weakest = min(certainties, key=certainties.__getitem__)
    ranked = [
        (marked, confidence),
        (marked ^ {weakest}, confidence * (1 / certainties[weakest] - 1)),
    ]
    if len(marked) > 1 and not multiple:  # One of them may be struck out.
        ranked = [(marked, 0), *(({name}, 0) for name in probabilities if name in marked)]
    return {";".join(n for n in probabilities if n in names): share for names, share in ranked}


def erase_marks(reference: Array, boxes: Sequence[tuple[str | None, Window]]) -> None:
    """Clear what may be marks. An option has its value, which it may show; a check box has None."""
    groups: dict[tuple[int, str], list[Window]] = defaultdict(list)
    for value, window in boxes:
        if value is None:
            _crop_interior(reference[window])[:] = 0
        else:
            groups[round(2 * np.log2(reference[window].size)), value].append(window)
    for size, value in [key for key, windows in groups.items() if len(windows) < _MIN_PEERS]:
        groups[size, ""] += groups.pop((size, value))
    for windows in groups.values():
        levels = [_crop_interior(reference[window]).mean() for window in windows]
        lightest = reference[windows[np.argmin(levels)]].copy()
        for window, level in zip(windows, levels, strict=True):
            if level > min(levels) + _MAX_BLANK_EXCESS:
                reference[window] = cv2.resize(lightest, reference[window].shape[::-1])


def _crop_interior(box: Array) -> Array:
    height, width = box.shape
    return box[height // 6 : height - height // 6, width // 6 : width - width // 6]
