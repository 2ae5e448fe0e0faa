"""Cuts the fields out of a page that matches one page of a template."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from ivnet._utils.types import Array, Float64Array
from ivnet.forms._marks import estimate_marks, rank_selections
from ivnet.forms._page_image import PageImage, Warp
from ivnet.forms._reference import Reference
from ivnet.forms._registration import Registrar
from ivnet.forms._suppression import (
    FOREGROUND_CONTRAST,
    MAX_TEXT_HEIGHT,
    Window,
    compute_contrast,
    crop_handwriting,
    dilate,
    erase_decimal_marks,
)
from ivnet.forms._template import Box, FormField, TemplatePage
from ivnet.pages import resize_page

# The range of the reference's longer side, for which this package's lengths in pixels are chosen.
_SIZE_RANGE = (1600, 2400)
_MARGIN = MAX_TEXT_HEIGHT // 2 + 8
_BACKGROUND_RADIUS_RANGE = (15, 60)
_MIN_RELATIVE_MASS = 0.2
# A box is still empty if the digit on its left covers this fraction of it.
_MAX_BOX_OVERFLOW = 0.2
# The fraction of a box that may lie outside the image.
_MAX_CROPPED_FRACTION = 0.1


class FieldEvidence(NamedTuple):
    """What a page shows in one field."""

    polygon: Float64Array
    images: tuple[Array, ...] = ()
    """The main one, and for handwriting another for a second opinion."""
    values: dict[str, float] | None = None
    """Of marks and barcodes: the probability of each value, the best first."""
    is_reliable: bool = True
    """Whether the field is certainly this one, and its print is known."""
    is_visible: bool = True
    """Whether its box shows. Otherwise it is not known to be empty."""
    scratch_probability: float = 0
    """That the strokes are dirt or creases, because the page's others are much stronger."""
    text_suffix: str = ""
    """A dash for each empty box on the right, where a digit's box determines its value."""


def prepare_reference(pixels: Array) -> Array:
    """Return a page in grayscale, at a size within `_SIZE_RANGE`."""
    gray, _ = resize_page(pixels)
    scale = float(np.clip(max(gray.shape), *_SIZE_RANGE)) / max(gray.shape)
    size = [math.ceil(scale * length) for length in gray.shape[::-1]]
    return cv2.resize(gray, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC)


class FieldExtractor:
    """Holds all that depends only on one page of a template."""

    def __init__(self, page: TemplatePage) -> None:
        reference = prepare_reference(page.image)
        self.fields, self._scale = page.fields, max(reference.shape) / max(page.image.shape[:2])
        self._boxes = self._scale * np.reshape([field.box for field in page.fields], (-1, 4))
        self.registrar = Registrar(reference, self._boxes.tolist())
        if not page.fields:
            return
        # Only the area around the fields is processed.
        self._origin = self._boxes[:, :2].min(axis=0).astype(int) - _MARGIN
        self._size = self._boxes[:, 2:].max(axis=0).astype(int) + _MARGIN - self._origin
        self._windows = [self._get_window(field.box) for field in page.fields]
        marks = [
            (value if field.options else None, self._get_window(box))
            for field in page.fields
            for value, box in field.mark_boxes.items()
        ]
        # A filled box must not count as background.
        sizes = [min(span.stop - span.start for span in window) for _, window in marks]
        self._radius = int(np.clip(0.8 * max(sizes, default=0), *_BACKGROUND_RADIUS_RANGE))
        (left, top), (width, height) = self._origin + _MARGIN, self._size
        area = np.pad(reference, _MARGIN, mode="edge")[top : top + height, left : left + width]
        contrast = compute_contrast(area, self._radius)
        self._written = [
            (f, w) for f, w in zip(self.fields, self._windows, strict=True) if f.is_written
        ]
        for field, window in self._written:
            if field.type == "decimal" and not field.has_implied_mark:
                erase_decimal_marks(contrast, window)
        self._reference = Reference(contrast, [window for _, window in self._written], marks)

    def extract_fields(self, page: PageImage, warp: Warp, is_located: Array) -> list[FieldEvidence]:
        """Return each field's evidence, with its polygon in the pixels of `page.levels[0]`."""
        if not self.fields:
            return []
        polygons = warp.map_points(self._boxes[:, [[0, 1], [2, 1], [2, 3], [0, 3]]] - 0.5)
        self._check_polygons(polygons, page.levels[0].shape)
        (left, top), (width, height) = self._origin.tolist(), self._size.tolist()
        area = warp.rectify_page(page, (left, top, left + width, top + height), (width, height))
        contrast = compute_contrast(area, self._radius)
        is_dark = dilate(contrast, 3) > FOREGROUND_CONTRAST
        blank, is_certain = self._reference.select_blank(contrast, is_dark)
        probabilities = estimate_marks(contrast, blank.mark_boxes).tolist()
        marks, crops = zip(blank.mark_boxes, probabilities, strict=True), []
        if self._written:
            layers = blank.suppressor.suppress_print(contrast)
            crops = [
                crop_handwriting(layers, w, bool(f.length) and f.type != "text")
                for f, w in self._written
            ]
        masses = [crop.max_stroke_mass for crop in crops if crop.max_stroke_mass]
        min_mass, next_crops = _MIN_RELATIVE_MASS * float(np.median(masses or [1])), iter(crops)

        def extract_field(
            field: FormField, window: Window, polygon: Array, is_reliable: bool
        ) -> FieldEvidence:
            is_reliable &= is_certain or not self._reference.has_suspects(window)
            is_visible = blank.is_box_visible(window, is_dark)
            evidence = FieldEvidence(polygon, (~contrast[window],), None, is_reliable, is_visible)
            if field.is_written:
                images, mass, right_gap = next(next_crops)
                empty_count = int(right_gap * (field.length or 0) + _MAX_BOX_OVERFLOW)
                return evidence._replace(
                    images=images,
                    scratch_probability=max(1 - mass / min_mass, 0) if mass else 0,
                    text_suffix="-" * empty_count if field.has_implied_mark else "",
                )
            if field.type == "barcode":
                return evidence._replace(values=_decode_barcode(page.levels[0], polygon))
            if self._reference.hides_suspects(blank, window):
                evidence = evidence._replace(is_visible=False)
            options = dict(zip(field.mark_boxes, marks, strict=False))
            shares = {value: probability for value, (_, probability) in options.items()}
            if max(shares.values()) < 0.5:
                for value, (box, _) in options.items():
                    shares[value] = max(shares[value], box.estimate_outside_mark(contrast))
            return evidence._replace(values=rank_selections(shares, field.multiple))

        return [*map(extract_field, self.fields, self._windows, polygons, is_located)]

    def _get_window(self, box: Box) -> Window:
        corners = np.rint(self._scale * np.reshape(box, (2, 2))).astype(int) - self._origin
        (left, top), (right, bottom) = corners.tolist()
        return slice(top, max(bottom, top + 2)), slice(left, max(right, left + 2))

    def _check_polygons(self, polygons: Array, shape: tuple[int, ...]) -> None:
        excess = abs(polygons - polygons.clip(0, shape[::-1])).max(axis=1)
        is_cropped = (excess > _MAX_CROPPED_FRACTION * np.ptp(polygons, axis=1)).any(axis=1)
        if is_cropped.any():
            name = self.fields[is_cropped.argmax()].name
            raise ValueError(f"the field {name!r} extends beyond the image")


def _decode_barcode(page: Array, polygon: Array) -> dict[str, float]:
    """Return the text of the barcode nearest to the center of `polygon`, or "" at no confidence."""
    import zxingcpp

    # A label may be stuck beside its box, and a code needs its quiet zone.
    width, height = math.dist(*polygon[:2]), math.dist(*polygon[1:3])
    margin = min(width, height) / 2 + 10
    box = margin + np.array([(0, 0), (width, 0), (width, height), (0, height)])
    transform = cv2.getPerspectiveTransform(polygon.astype(np.float32), box.astype(np.float32))
    for zoom in 1, 2:
        size = np.ceil(zoom * (box[2] + margin)).astype(int).tolist()
        zoomed = np.diag([zoom, zoom, 1]) @ transform
        crop = cv2.warpPerspective(page, zoomed, size, None, cv2.INTER_CUBIC, cv2.BORDER_REPLICATE)
        distances = {}
        for code in zxingcpp.read_barcodes(crop, text_mode=zxingcpp.TextMode.Plain):
            first, second = code.position.top_left, code.position.bottom_right
            distances[code.text] = math.dist((first.x + second.x, first.y + second.y), size)
        if distances:
            return {min(distances, key=distances.__getitem__): 1 / len(distances)}
    return {"": 0}
