"""The printed content of a reference image, which may be a blank form or a filled one."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ivnet._utils.types import Array
from ivnet.forms._marks import MarkBox, erase_marks
from ivnet.forms._suppression import (
    FOREGROUND_CONTRAST,
    PrintSuppressor,
    Window,
    dilate,
    expand_window,
    find_possible_handwriting,
)

# Boxes that have less of the reference's content show that it was filled in.
_MIN_RECALL = 0.7
_MIN_DIFFERING_FRACTION = 0.1
_MIN_SUSPECT_PIXELS = 20
# A page with fewer new pixels in its boxes, relative to that content, adds nothing.
_MIN_ADDED_FRACTION = 0.03
# The mean difference in contrast below which a page is the reference's own scan.
_MAX_IDENTICAL_DIFFERENCE = 20
# A box that shows less of its print may be covered.
_MIN_VISIBLE_FRACTION = 0.4


class BlankForm:
    """A contrast image of only the print."""

    def __init__(self, contrast: Array, mark_windows: Sequence[Window]) -> None:
        self.contrast, self.is_print = contrast, contrast > 2 * FOREGROUND_CONTRAST
        is_outside = np.ones(contrast.shape, bool)
        for window in mark_windows:
            is_outside[expand_window(window, 4)] = False
        self.mark_boxes = [MarkBox(contrast, window, is_outside) for window in mark_windows]

    @cached_property
    def suppressor(self) -> PrintSuppressor:
        return PrintSuppressor(self.contrast)

    def is_box_visible(self, window: Window, is_dark: Array) -> bool:
        outline = expand_window(window, 4)
        found = is_dark[outline][self.is_print[outline]]
        return bool(found.sum() >= _MIN_VISIBLE_FRACTION * len(found))


class Reference:
    """Large content of its boxes is print only if a page has it too, so each page decides."""

    def __init__(
        self, contrast: Array, text_windows: list[Window], marks: list[tuple[str | None, Window]]
    ) -> None:
        mark_windows = [window for _, window in marks]
        self._windows = text_windows + mark_windows
        self._as_blank = BlankForm(contrast, mark_windows)
        erased = contrast.copy()
        if text_windows:
            details = self._as_blank.suppressor.details
            is_suspect = dilate(find_possible_handwriting(details, text_windows).view(np.uint8), 3)
            erased[(is_suspect > 0) & (details > 0)] = 0
        erase_marks(erased, marks)
        self._as_filled = BlankForm(erased, mark_windows)
        self._is_suspect = self._as_blank.is_print & (dilate(erased, 5) < FOREGROUND_CONTRAST)
        self._is_free = dilate(contrast, 7) < FOREGROUND_CONTRAST
        self._suspect_windows = [*filter(self.has_suspects, self._windows)]

    def has_suspects(self, window: Window) -> bool:
        """Return whether `window` has content that may be either print or handwriting."""
        return bool(self._is_suspect[window].sum() >= _MIN_SUSPECT_PIXELS)

    def hides_suspects(self, blank: BlankForm, window: Window) -> bool:
        """Return whether `blank` takes such content for print. Every copy may share a mark."""
        return blank is self._as_blank and self.has_suspects(window)

    def select_blank(self, contrast: Array, is_dark: Array) -> tuple[BlankForm, bool]:
        """Return the print for a page in the reference's frame, and whether that is certain."""
        if not self._suspect_windows:
            return self._as_blank, True
        recalls = [is_dark[w][self._is_suspect[w]].mean() for w in self._suspect_windows]
        if np.mean(np.less(recalls, _MIN_RECALL)) >= _MIN_DIFFERING_FRACTION:
            return self._as_filled, True
        is_added = (contrast > 2 * FOREGROUND_CONTRAST) & self._is_free
        added_count = sum(is_added[window].sum() for window in self._windows)
        if added_count >= _MIN_ADDED_FRACTION * self._is_suspect.sum():
            return self._as_blank, True
        # The page is an unused form, or else the filled reference itself.
        differences = (contrast.astype(int) - self._as_blank.contrast)[self._is_suspect]
        is_identical = abs(differences).mean() < _MAX_IDENTICAL_DIFFERENCE
        return self._as_filled if is_identical else self._as_blank, False
