"""Separates what was written on a registered page from the printed form.

The images hold contrasts, from 0 for the background to 255 for black. Lengths are in pixels.
"""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import cv2
import numpy as np

from ivnet._utils.types import Array, UInt8Array
from ivnet.pages import divide_by_background, estimate_background

Window: TypeAlias = tuple[slice, slice]
"""The rows and columns of a box."""

FOREGROUND_CONTRAST = 24
MIN_BACKGROUND = 40
_MIN_LINE_CONTRAST = 12
_MIN_DETAIL_CONTRAST = 60
_LINE_LENGTH = 41
# A stroke is continued across a line of up to this width.
_BRIDGE_LENGTH = 9
_PRINT_MARGIN = 1.15
_MAX_GAIN_SAMPLES = 2000
# Handwriting may overflow by half its box's height, or else half of this.
MAX_TEXT_HEIGHT = 64
# The cost of the largest shift between a box and its text, in foreground pixels.
_SHIFT_COST = 20
_MIN_STROKE_CONTRAST = 14
_MIN_STROKE_SIZE = 16
_MIN_TEXT_HEIGHT = 24
# In text heights: the margin of a field's image, and the gap that remains between boxed digits.
_PADDING, _MAX_GAP = 0.3, 0.3
# A stroke belongs to each box that holds this fraction of it.
_MIN_OWN_FRACTION = 0.3
# In a box of the reference, a dark component of this relative height may be handwriting.
_MIN_HANDWRITING_HEIGHT = 0.3


class Layers(NamedTuple):
    """The parts of a page's foreground."""

    handwriting: UInt8Array
    ruled: UInt8Array
    """The handwriting with the form's lines."""


class Handwriting(NamedTuple):
    images: tuple[UInt8Array, UInt8Array]
    """Dark on white, without and with the form's lines."""
    max_stroke_mass: float
    """The total contrast of its strongest stroke."""
    right_gap: float
    """The fraction of the box that lies to the right of its strokes."""


def compute_contrast(gray: Array, radius: int) -> UInt8Array:
    """Return the darkness of all that is narrower than `2 * radius`, against its background."""
    background = estimate_background(gray, radius)
    return np.asarray(divide_by_background(gray, background, MIN_BACKGROUND), np.uint8)


def estimate_noise(contrast: Array) -> float:
    """The background is the brightest nearby pixel, so noise offsets every contrast by this."""
    return float(np.median(contrast[::8, ::8]))


def expand_window(window: Window, margin: int) -> Window:
    rows, columns = (slice(span.start - margin, span.stop + margin) for span in window)
    return rows, columns


class PrintSuppressor:
    """Removes the print that `reference` shows."""

    def __init__(self, reference: Array) -> None:
        self._line_masks, lines = list[Array](), np.zeros_like(reference)
        for shape in (1, _LINE_LENGTH), (_LINE_LENGTH, 1):
            line = extract_lines(reference, shape)
            is_line = (line > _MIN_LINE_CONTRAST) & (line > 0.4 * dilate(reference, 7))
            self._line_masks.append(dilate(is_line * np.uint8(255), 5))
            lines = np.maximum(lines, dilate(line * is_line, 3))
        self.details: Array = reference * (reference > 1.5 * lines)
        """The print other than lines."""
        self._spread_details = dilate(self.details, 5)
        is_peak = self.details == dilate(self.details, 3)
        peaks = np.flatnonzero(is_peak & (self.details > _MIN_DETAIL_CONTRAST))
        self._gain_samples = peaks[:: len(peaks) // _MAX_GAIN_SAMPLES + 1]

    def suppress_print(self, contrast: Array) -> Layers:
        """Separate the contrast of a page that is in the reference's frame."""
        spread, samples = dilate(contrast, 3), self._gain_samples
        ratios = spread.take(samples) / self.details.take(samples) if len(samples) else 1
        gain = float(np.quantile(ratios, 0.75))
        printed: Array = cv2.convertScaleAbs(self._spread_details, alpha=gain)
        # A line's exact position and darkness are those that the page has along it.
        (horizontal, vertical), lines = self._line_masks, np.zeros_like(printed)
        for mask, shape in (horizontal, (1, _LINE_LENGTH)), (vertical, (_LINE_LENGTH, 1)):
            lines = cv2.max(lines, cv2.min(extract_lines(contrast, shape), mask))
        printed = cv2.max(printed, lines)
        excess = cv2.addWeighted(contrast, 1, printed, -_PRINT_MARGIN, -estimate_noise(contrast))
        written = cv2.divide(excess, cv2.max(255 - printed, np.full_like(printed, 100)), scale=255)
        for mask, shape in (horizontal, (_BRIDGE_LENGTH, 1)), (vertical, (1, _BRIDGE_LENGTH)):
            bridged = cv2.min(_apply_morphology(written, cv2.MORPH_CLOSE, shape), mask)
            written = cv2.max(written, cv2.min(bridged, contrast))
        ruled = cv2.max(written, cv2.min(contrast, lines))
        return Layers(np.asarray(written, np.uint8), np.asarray(ruled, np.uint8))


def find_possible_handwriting(details: Array, windows: Sequence[Window]) -> Array:
    """Return a mask of a reference's `details` that are too large for captions of `windows`."""
    is_dark = (details > _MIN_DETAIL_CONTRAST).view(np.uint8)
    labels, stats, centers = _label_strokes(is_dark)
    is_large = np.zeros(len(stats), bool)
    for rows, columns in windows:
        is_inside = (centers >= (columns.start, rows.start)) & (centers < (columns.stop, rows.stop))
        min_height = _MIN_HANDWRITING_HEIGHT * min(rows.stop - rows.start, MAX_TEXT_HEIGHT)
        is_large |= is_inside.all(axis=1) & (stats[:, cv2.CC_STAT_HEIGHT] > min_height)
    is_large[0] = False
    return np.asarray(is_large[labels])


def erase_decimal_marks(reference: Array, window: Window) -> None:
    """Remove any lone dot in the lower half of a box from the print, so that it is read."""
    crop = reference[window]
    details = PrintSuppressor(reference[expand_window(window, _MIN_TEXT_HEIGHT)]).details
    is_dark = details[(slice(_MIN_TEXT_HEIGHT, -_MIN_TEXT_HEIGHT),) * 2] > _MIN_DETAIL_CONTRAST
    # The dilation joins a caption's dots to its letters.
    labels, stats, centers = _label_strokes(dilate(is_dark.view(np.uint8), 5))
    sizes = stats[:, [cv2.CC_STAT_WIDTH, cv2.CC_STAT_HEIGHT]]
    is_dot = ((sizes > 9) & (sizes < _MIN_TEXT_HEIGHT)).all(axis=1) & (
        centers[:, 1] > len(crop) / 2
    )
    if is_dot.sum() == 1:
        crop[is_dot[labels]] = 0


def crop_handwriting(layers: Layers, window: Window, closes_gaps: bool) -> Handwriting:
    """Return the strokes that belong to one box, including their overflow."""
    rows, columns = window
    height = rows.stop - rows.start
    margin = min(height, MAX_TEXT_HEIGHT) // 2
    left, right = columns.start - margin, columns.stop + margin
    crop = layers.handwriting[rows.start - margin : rows.stop + margin, left:right].copy()
    threshold = np.clip(int(crop.max()) // 3, _MIN_STROKE_CONTRAST, FOREGROUND_CONTRAST)
    is_foreground = (crop > threshold).view(np.uint8)
    # People write low or high, so the box moves to where its edges cut the fewest strokes.
    profile = is_foreground[:, margin:-margin].sum(axis=1)
    costs = _SHIFT_COST * np.linspace(-1.3, 1, 2 * margin) ** 2
    top = int(np.argmin(profile[: 2 * margin] + profile[height:] + costs))
    strokes, max_mass = _select_strokes(
        crop, is_foreground, np.s_[top : top + height, margin:-margin]
    )
    first, inset = rows.start - margin + min(top, margin), margin - margin // 4
    ruled = layers.ruled[max(first - margin // 4, 0) : max(rows.stop, first + height) + margin // 2]
    image = _trim_strokes(strokes, closes_gaps) if max_mass else np.zeros((8, 8), np.uint8)
    start, _, width, _ = cv2.boundingRect((strokes > 2 * threshold).view(np.uint8))
    right_gap = max(1 - (start + width - margin) / (columns.stop - columns.start), 0)
    return Handwriting((~image, ~ruled[:, left + inset : right - inset]), max_mass, right_gap)


def _select_strokes(crop: Array, is_foreground: Array, window: Window) -> tuple[Array, float]:
    """Return the components that `window` holds enough of, and the mass of the strongest."""
    labels, stats, _ = _label_strokes(is_foreground)
    indices, areas = np.flatnonzero(labels > 0), stats[:, cv2.CC_STAT_AREA]
    ids, values, inside = labels.take(indices), crop.take(indices), labels[window]
    is_own = np.bincount(inside[inside > 0], minlength=len(stats)) >= _MIN_OWN_FRACTION * areas
    # The reader would enlarge specks until they look like characters, if nothing else is there.
    sizes = np.hypot(stats[:, cv2.CC_STAT_WIDTH], stats[:, cv2.CC_STAT_HEIGHT])
    masses = np.bincount(ids, values, len(stats))
    is_stroke = is_own & (sizes >= _MIN_STROKE_SIZE) & (masses >= _MIN_STROKE_CONTRAST * areas)
    strokes = np.zeros(crop.shape, np.uint8)
    strokes.put(indices, values * is_own[ids])
    return strokes, float(masses[is_stroke].max(initial=0))


def _trim_strokes(strokes: Array, closes_gaps: bool) -> Array:
    """Remove empty columns, because the reader's time is proportional to the width."""
    left, top, width, height = cv2.boundingRect(strokes)
    strokes, size = strokes[top : top + height, left : left + width], max(height, _MIN_TEXT_HEIGHT)
    if closes_gaps:
        is_near = np.convolve(strokes.any(axis=0), np.ones(int(_MAX_GAP * size)))[:width] > 0
        strokes = strokes[:, is_near]
    return np.pad(strokes, int(_PADDING * size))


def dilate(image: Array, size: int) -> Array:
    return cv2.dilate(image, np.ones((size, size), np.uint8))


def extract_lines(image: Array, shape: tuple[int, int]) -> Array:
    """Return the lines that fit `shape`. They are widened first, so a slight skew breaks none."""
    widened = _apply_morphology(image, cv2.MORPH_DILATE, (3, 1) if shape[0] == 1 else (1, 3))
    return _apply_morphology(widened, cv2.MORPH_OPEN, shape)


def _label_strokes(mask: Array) -> tuple[Array, Array, Array]:
    """Return the labels, statistics and centers of the nearly connected components."""
    return cv2.connectedComponentsWithStats(dilate(mask, 3))[1:]


def _apply_morphology(image: Array, operation: int, shape: tuple[int, int]) -> Array:
    return cv2.morphologyEx(image, operation, np.ones(shape, np.uint8))
