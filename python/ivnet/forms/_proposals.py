"""Proposes a template's fields, from the printed boxes and from where the copies differ."""

from collections.abc import Sequence
from string import ascii_uppercase
from typing import Any, NamedTuple

import cv2
import numpy as np

from ivnet._utils.types import Array
from ivnet.forms._suppression import FOREGROUND_CONTRAST, PrintSuppressor, dilate
from ivnet.prediction import Predictor
from ivnet.pretrained import DIGITS_READER_NAME

Proposal = dict[str, Any]
"""A field as a template's JSON holds it."""

# In the pixels of a prepared reference.
_MIN_CELL_SIZE = 16
_MAX_MARK_SIZE = 60
_MAX_CELL_HEIGHT = 200
_BORDER_WIDTH = 2
_MAX_OUTLINE_RATIO = 0.17
_LINE_GAP = 9
_WORD_GAP = 41
# A circle fills 0.785 of its bounding box.
_MIN_CELL_FILL = 0.74
# The fractions of a box that print, and of the copies that handwriting, must reach.
_MIN_PRINT_COVERAGE = 0.02
_MIN_WRITTEN_FRACTION = 0.3
_MIN_STROKE_PIXELS = 40
_MAX_TYPE_SAMPLES = 5
_MIN_NUMBER_CONFIDENCE = 0.6


class _Cell(NamedTuple):
    left: int
    top: int
    right: int
    bottom: int

    @property
    def width(self) -> int:
        return self.right - self.left

    @property
    def height(self) -> int:
        return self.bottom - self.top

    @property
    def is_mark_sized(self) -> bool:
        return self.width <= _MAX_MARK_SIZE and 0.7 < self.width / self.height < 1.4

    def crop_image(self, image: Array, margin: int = 0) -> Array:
        left, top = max(self.left - margin, 0), max(self.top - margin, 0)
        return image[top : self.bottom + margin, left : self.right + margin]


def propose_fields(blank: Array, copies: Sequence[Array], n_jobs: int | None) -> list[Proposal]:
    """Return the unnamed fields of a page, column by column. The images hold contrasts."""
    suppressor = PrintSuppressor(blank)
    layers = [suppressor.suppress_print(copy).handwriting for copy in copies if len(copies) > 1]
    # Print that a copy has slightly out of place must not count as handwriting.
    is_free = dilate(blank, _LINE_GAP) < 2 * FOREGROUND_CONTRAST
    strokes = [(layer > 2 * FOREGROUND_CONTRAST) & is_free for layer in layers]

    def is_written(cell: _Cell) -> bool:
        counts = np.array([cell.crop_image(mask, -4).sum() for mask in strokes])
        return bool(strokes and (counts > _MIN_STROKE_PIXELS).mean() >= _MIN_WRITTEN_FRACTION)

    def is_fillable(cell: _Cell) -> bool:
        is_print = cell.crop_image(suppressor.details, -5) > 2 * FOREGROUND_CONTRAST
        return bool(is_print.mean() < _MIN_PRINT_COVERAGE) or is_written(cell)

    cells = _find_cells(blank)
    # A bubble may hold a letter. Unlike a table's cell, it touches no other.
    rows = _group_cells([c for c in cells if is_fillable(c) or _is_bubble(c, cells)])
    fields = [_describe_row(row, cells) for row in rows]
    if strokes:
        unboxed = _find_written_areas(strokes, [_enclose_cells(row) for row in rows])
        fields += [{"type": "text", "box": list(cell)} for cell in unboxed if is_written(cell)]
        _detect_numbers([f for f in fields if f["type"] == "text"], layers, n_jobs)
    return _sort_fields(fields)


def _find_cells(blank: Array) -> list[_Cell]:
    """Return the closed rectangles and circles."""
    is_print = (blank > FOREGROUND_CONTRAST).view(np.uint8)
    closed: Array = is_print
    for shape in (1, _LINE_GAP), (_LINE_GAP, 1):
        # Gaps are closed only within long lines, or letters would merge with their boxes.
        kernel, long_kernel = np.ones(shape, np.uint8), np.ones(np.multiply(shape, 6) - 5, np.uint8)
        bridged = cv2.morphologyEx(is_print, cv2.MORPH_CLOSE, kernel)
        closed = cv2.max(closed, cv2.morphologyEx(bridged, cv2.MORPH_OPEN, long_kernel))
    contours, hierarchy = cv2.findContours(closed, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    cells = []
    for index, contour in enumerate(contours):
        left, top, width, height = cv2.boundingRect(contour)
        is_hole = hierarchy[0, index, 3] >= 0
        if is_hole and width >= _MIN_CELL_SIZE <= height <= _MAX_CELL_HEIGHT:
            fill = cv2.contourArea(cv2.convexHull(contour)) / ((width - 1) * (height - 1))
            if fill >= _MIN_CELL_FILL:
                corners = left - 1, top - 1, left + width + 1, top + height + 1
                cells.append(_Cell(*np.clip(corners, 0, blank.shape[::-1] * 2).tolist()))
    return [cell for cell in cells if not _is_letter(cell, is_print)]


def _is_letter(cell: _Cell, is_print: Array) -> bool:
    """Return whether a hole has a thick outline, as that of a large O has."""
    size = min(cell.width, cell.height)
    ring_count = cell.crop_image(is_print, size // 4).sum() - cell.crop_image(is_print, -2).sum()
    return bool(ring_count > _MAX_OUTLINE_RATIO * size * 2 * (cell.width + cell.height))


def _is_bubble(cell: _Cell, cells: Sequence[_Cell]) -> bool:
    gap = 2 * _BORDER_WIDTH
    return cell.is_mark_sized and not any(
        other is not cell
        and max(other.left - cell.right, cell.left - other.right) < gap
        and max(other.top - cell.bottom, cell.top - other.bottom) < gap
        for other in cells
    )


def _group_cells(cells: Sequence[_Cell]) -> list[list[_Cell]]:
    """Join like cells of about one character's width that follow each other in a row."""
    rows: list[list[_Cell]] = []
    for cell in sorted(cells):
        for row in rows:
            last = row[-1]
            is_alike = (
                max(abs(last.top - cell.top), abs(last.bottom - cell.bottom)) < last.height / 4
            )
            is_alike &= abs(last.width - cell.width) < last.width / 4
            is_near = cell.left - last.right < 1.5 * last.width * last.is_mark_sized + _LINE_GAP
            if is_alike and is_near and cell.width < 1.4 * cell.height:
                row.append(cell)
                break
        else:
            rows.append([cell])
    return rows


def _enclose_cells(cells: Sequence[_Cell]) -> _Cell:
    lefts, tops, rights, bottoms = zip(*cells, strict=True)
    return _Cell(min(lefts), min(tops), max(rights), max(bottoms))


def _describe_row(row: Sequence[_Cell], cells: Sequence[_Cell]) -> Proposal:
    box = list(_enclose_cells(row))
    if len(row) == 1:
        return {"type": "checkbox" if _is_bubble(row[0], cells) else "text", "box": box}
    if row[1].left - row[0].right > row[0].width / 4 and len(row) <= len(ascii_uppercase):
        return {
            "type": "choice",
            "options": dict(zip(ascii_uppercase, map(list, row), strict=False)),
        }
    return {"type": "text", "box": box, "length": min(len(row), 100)}


def _find_written_areas(strokes: Sequence[Array], boxes: Sequence[_Cell]) -> list[_Cell]:
    """Return the areas outside `boxes` in which many copies have handwriting."""
    kernel = np.ones((_LINE_GAP, _WORD_GAP), np.uint8)
    counts: Array = np.zeros(strokes[0].shape, np.uint8)
    for mask in strokes:
        is_stroke = mask.astype(np.uint8)
        for box in boxes:
            box.crop_image(is_stroke, _MIN_CELL_SIZE)[:] = 0
        counts = cv2.add(counts, cv2.dilate(is_stroke, kernel))
    is_area = (counts >= max(2, _MIN_WRITTEN_FRACTION * len(strokes))).view(np.uint8)
    stats = cv2.connectedComponentsWithStats(dilate(is_area, 5))[2][1:].tolist()
    return [
        _Cell(left, top, left + width, top + height)
        for left, top, width, height, _ in stats
        if 2 * _MIN_CELL_SIZE <= height <= _MAX_CELL_HEIGHT
    ]


def _detect_numbers(fields: list[Proposal], layers: Sequence[Array], n_jobs: int | None) -> None:
    """Make those fields integers whose handwriting the digits reader reads with confidence."""
    predictor = Predictor.load(DIGITS_READER_NAME, n_jobs=n_jobs)
    for field in fields:
        cell = _Cell(*field["box"])
        result = predictor.predict([~cell.crop_image(x, 6) for x in layers[:_MAX_TYPE_SAMPLES]])
        texts = np.char.replace(result.labels, " ", "")
        scores = (result.confidences * np.char.isdigit(texts))[texts != ""]
        if len(scores) and np.median(scores) > _MIN_NUMBER_CONFIDENCE:
            field["type"] = "integer"


def _sort_fields(fields: list[Proposal]) -> list[Proposal]:
    """Order the fields by the top of their column, which is those that share their left edge."""
    origins = np.reshape([f.get("box") or f["options"]["A"] for f in fields], (-1, 4))[:, :2]
    columns = [origins[abs(origins[:, 0] - left) < _LINE_GAP].min(axis=0) for left, _ in origins]
    keys = [
        (top // _MAX_MARK_SIZE, left, origin[1])
        for (left, top), origin in zip(columns, origins, strict=True)
    ]
    return [fields[index] for index in sorted(range(len(fields)), key=keys.__getitem__)]
