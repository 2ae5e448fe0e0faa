"""The position of a field or a cell in users' documents."""

import math
from dataclasses import dataclass, field

import cv2
import numpy as np

from ivnet._utils.types import Array, Float64Array
from ivnet.pages._preprocessing import resize_page

# The size of the image of a region's surroundings, and the most of it that the region takes.
_VIEW_SIZE = np.array([768, 264])
_MAX_REGION_SIZE = np.array([700, 88])
_OUTLINE_COLOR = (47, 111, 237)


@dataclass(frozen=True, eq=False)
class Region:
    """A named area of a page.

    Attributes
    ----------
    document : str
        The path of the file.
    page : int
        The number of the page in that file, from 1.
    polygon : ndarray of shape (4, 2)
        The `(x, y)` of its corners in the pixels of `iter_pages`, clockwise from its top left.
    name : str
    """

    document: str
    page: int
    polygon: Float64Array = field(repr=False)
    name: str

    @property
    def full_name(self) -> str:
        """A name that is unique within a run, such as ``a.pdf:page2:total``."""
        return f"{self.document}:page{self.page}:{self.name}"

    def draw_surroundings(self, page: Array) -> Array:
        """Return an upright RGB view of `page` around this region, which is outlined."""
        size = np.array([math.dist(*self.polygon[:2]), math.dist(*self.polygon[1:3])])
        size *= (_MAX_REGION_SIZE / size).min()
        # A caption is usually on the left.
        origin = (_VIEW_SIZE - size) * (0.7, 0.5)
        corners = origin + size * [(0, 0), (1, 0), (1, 1), (0, 1)]
        gray, factor = resize_page(page)
        transform, _ = cv2.estimateAffine2D(
            self.polygon / factor, corners, ransacReprojThreshold=1e6
        )
        view = cv2.warpAffine(gray, transform, _VIEW_SIZE.tolist(), borderValue=160)
        view = cv2.cvtColor(view, cv2.COLOR_GRAY2RGB)
        outline = np.rint(corners + 6 * np.sign(corners - corners.mean(axis=0))).astype(np.int32)
        return cv2.polylines(view, [outline], True, _OUTLINE_COLOR, 2)
