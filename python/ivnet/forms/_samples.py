"""Generates filled copies of a simple form, to try the commands on."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from ivnet._utils.types import Array, StrPath
from ivnet.output import format_csv

DIGIT_STROKES = [
    "50 23 16 38 68 76 73 50",
    "51 53 56 59",
    "22 40 71 64 28 29 58 89",
    "21 50 72 44 76 58 28",
    "50 33 15 46 86 63 61 65 69",
    "70 40 31 34 64 76 58 28",
    "60 33 26 48 77 65 36",
    "10 40 80 71 55 49",
    "62 40 22 45 67 49 27 45 62",
    "72 40 22 44 72 66 59",
]
"""The control points of each digit's stroke, as xy pairs with coordinates from 0 to 9."""

_PAGE_SIZE = (1240, 1754)
_ITEMS = ("apples", "pears", "plums", "cherries")
_DELIVERIES = ("pickup", "post", "courier")
_BOX_SIZE = 64
_PARAGRAPH = (
    "Please write one digit in each box, and add up the number of crates.",
    "Orders that reach the orchard by Friday are packed on the next Monday.",
    "Empty crates may be returned at any market stall of the cooperative.",
)


def write_sample_forms(directory: StrPath, count: int = 5, seed: int = 0) -> None:
    """Write `count` filled order forms into `directory`, which is created.

    It then holds the directory scans, blank.png, template.json, and the values in values.csv.
    """
    directory, random = Path(directory), np.random.default_rng(seed)
    (directory / "scans").mkdir(parents=True)
    blank, fields = _draw_blank()
    blank.save(directory / "blank.png")
    sums = [{"total": "total", "terms": _ITEMS}]
    template = {"pages": [{"image": "blank.png", "fields": fields}], "sums": sums}
    (directory / "template.json").write_text(json.dumps(template, indent=1), encoding="utf-8")
    rows = [["input", *(field["name"] for field in fields)]]
    for number in range(1, count + 1):
        crates = [int(10 ** random.uniform(0, 2.3)) for _ in _ITEMS]
        delivery, is_paid = str(random.choice(_DELIVERIES)), random.random() < 0.5
        values = [*map(str, [*crates, sum(crates)]), delivery, "yes" if is_paid else ""]
        page = _fill_form(blank, fields, values, random)
        rows.append([f"scans/order-{number:02}.jpg", *values])
        _simulate_scan(page, random).save(directory / rows[-1][0], quality=85)
    (directory / "values.csv").write_text(format_csv(rows), encoding="utf-8")


def _draw_blank() -> tuple[Image.Image, list[dict[str, Any]]]:
    page = Image.new("L", _PAGE_SIZE, "white")
    draw, fields = ImageDraw.Draw(page), list[dict[str, Any]]()

    def draw_box(left: int, top: int, size: int) -> list[int]:
        draw.rectangle(box := [left, top, left + size, top + size], width=2, outline=0)
        return box

    draw.text((120, 120), "Fruit order form", font_size=64)
    for top in 240, 1400:
        draw.multiline_text((120, top), "\n".join(_PARAGRAPH), font_size=28, spacing=16)
    for row, name in enumerate([*_ITEMS, "total"]):
        top = 460 + (_BOX_SIZE + 24) * row
        caption = f"Crates of {name}" if name in _ITEMS else "Total number of crates"
        draw.text((120, top + 14), caption, font_size=34)
        first, _, last = (draw_box(620 + _BOX_SIZE * column, top, _BOX_SIZE) for column in range(3))
        fields.append({"name": name, "type": "integer", "box": first[:2] + last[2:], "length": 3})
    draw.text((120, 1000), "Delivery", font_size=34)
    options = {}
    for column, name in enumerate(_DELIVERIES):
        options[name] = draw_box(620 + 100 * column, 1000, 44)
        draw.text((642 + 100 * column, 1075), name, font_size=24, anchor="mm")
    draw.text((120, 1180), "Already paid", font_size=34)
    fields.append({"name": "delivery", "type": "choice", "options": options})
    return page, [*fields, {"name": "paid", "type": "checkbox", "box": draw_box(620, 1180, 44)}]


def _fill_form(
    blank: Image.Image, fields: list[dict[str, Any]], values: list[str], random: np.random.Generator
) -> Image.Image:
    page = blank.copy()
    for field, value in zip(fields, values, strict=True):
        if field["type"] == "integer":
            _, top, right, _ = field["box"]
            for index, digit in enumerate(reversed(value)):
                center = right - _BOX_SIZE * (index + 0.5), top + 0.6 * _BOX_SIZE
                draw_stroke(page, DIGIT_STROKES[int(digit)], center, 0.7 * _BOX_SIZE, random)
        elif value:
            left, top, right, bottom = field.get("box") or field["options"][value]
            for stroke in ["00 99", "90 09"] if "options" in field else ["04 49 49 49 90"]:
                draw_stroke(page, stroke, ((left + right) / 2, (top + bottom) / 2), 44, random)
    return page


def draw_stroke(
    page: Image.Image, stroke: str, center: Any, height: float, random: np.random.Generator
) -> None:
    """Draw the curve through the control points `stroke`, with a writer's variation."""
    points: Array = np.array([[*map(int, pair)] for pair in stroke.split()]) - 4.5
    points = (points + random.normal(0, 0.25, points.shape)) @ random.normal(np.eye(2), 0.06)
    for _ in range(3):  # Chaikin's corner cutting.
        cuts = np.stack([3 * points[:-1] + points[1:], points[:-1] + 3 * points[1:]], axis=1) / 4
        points = np.r_[points[:1], cuts.reshape(-1, 2), points[-1:]]
    curve = random.normal(center, height / 20) + points * [0.85, 1] * height / 9
    ImageDraw.Draw(page).line(curve.ravel().tolist(), fill=50, width=3, joint="curve")


def _simulate_scan(page: Image.Image, random: np.random.Generator) -> Image.Image:
    angle, (dx, dy) = random.normal(0, 1), random.normal(0, 12, 2)
    page = page.rotate(angle, Image.Resampling.BILINEAR, translate=(dx, dy), fillcolor="white")
    pixels = 0.9 * np.asarray(page.filter(ImageFilter.GaussianBlur(0.7)), np.float32)
    return Image.fromarray((pixels + random.integers(12, size=pixels.shape)).astype(np.uint8))
