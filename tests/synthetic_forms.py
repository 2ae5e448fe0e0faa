"""A two-page form with every type of field, and ways to damage its copies."""

import json
from pathlib import Path

import cv2
import numpy as np
import zxingcpp
from PIL import Image, ImageDraw

from ivnet.forms._samples import DIGIT_STROKES, draw_stroke

SIZE = (1240, 1754)
FIELDS = [
    [
        {"name": "surname", "type": "text", "box": [500, 400, 1100, 470]},
        {"name": "city", "type": "text", "box": [500, 520, 1100, 590], "choices": ["OSLO", "BERN"]},
        {"name": "id", "type": "text", "box": [500, 640, 1100, 710], "pattern": r"\d{4}"},
        {"name": "born", "type": "date", "box": [500, 760, 1100, 830], "format": "%d/%m/%Y"},
        {"name": "fee", "type": "decimal", "box": [500, 880, 1100, 950]},
        {"name": "children", "type": "integer", "box": [500, 1000, 1100, 1070]},
    ],
    [
        {"name": "code", "type": "barcode", "box": [500, 420, 700, 620]},
        {"name": "agrees", "type": "checkbox", "box": [500, 760, 540, 800]},
        {
            "name": "days",
            "type": "choice",
            "multiple": True,
            "options": {
                day: [500 + 90 * i, 900, 540 + 90 * i, 940] for i, day in enumerate("MTWF")
            },
        },
    ],
]
TEXTS = {"surname": "HANSEN", "city": "BERN", "id": "0472", "born": "24.12.1987", "fee": "1,250.75"}
VALUES = TEXTS | {"born": "1987-12-24", "fee": "1250.75", "children": ""}
VALUES |= {"code": "A-17/93", "agrees": "yes", "days": "M;W"}


def draw_blank(page_index):
    page, rng = Image.new("L", SIZE, "white"), np.random.default_rng(page_index)
    draw = ImageDraw.Draw(page)
    draw.text((300, 600), "DRAFT", font_size=260, fill=225)  # A watermark.
    for top in *range(120, 330, 45), *range(1250, 1600, 45):
        words = ("".join(rng.choice([*"aeiounstrlkdm"], rng.integers(2, 9))) for _ in range(11))
        draw.text((120, top), " ".join(words), font_size=28)
    for field in FIELDS[page_index]:
        for box in field.get("options", {"": field.get("box")}).values():
            draw.rectangle(box, outline=0, width=2)
        draw.text((120, box[1] + 8), field["name"], font_size=32)
        if page_index == 0:
            draw.text((box[0] + 6, box[1] + 2), "please print", font_size=13)
    return page


def write_template(directory, page_indices=(0, 1)):
    for index in page_indices:
        draw_blank(index).save(Path(directory, f"blank{index}.png"))
    pages = [{"image": f"blank{index}.png", "fields": FIELDS[index]} for index in page_indices]
    path = Path(directory, "template.json")
    path.write_text(json.dumps({"pages": pages}))
    return path


def fill_pages(texts=TEXTS):
    """Return the two pages of a form that holds `VALUES`."""
    first, second = draw_blank(0), draw_blank(1)
    for field in FIELDS[0]:
        position = field["box"][0] + 130, field["box"][1] + 14
        ImageDraw.Draw(first).text(position, texts.get(field["name"], ""), font_size=44, fill=40)
    code = zxingcpp.create_barcode(VALUES["code"], zxingcpp.BarcodeFormat.QRCode)
    second.paste(Image.fromarray(np.array(code.to_image(scale=6))), (512, 432))
    draw_stroke(second, "04 49 49 49 90", (522, 776), 46, np.random.default_rng(0))
    ImageDraw.Draw(second).ellipse([503, 903, 537, 937], fill=70)
    ImageDraw.Draw(second).line([680, 900, 720, 940, 700, 920, 720, 900, 680, 940], 40, 3)
    return first, second


def write_digits(page, text, left, center_y, height=44, pitch=64):
    rng = np.random.default_rng(0)
    for index, digit in enumerate(text):
        center = left + pitch * (index + 0.5), center_y
        draw_stroke(page, DIGIT_STROKES[int(digit)], center, height, rng)


def simulate_photo(page, degrees, seed=0):
    """Return a folded page in perspective on a dark desk, half of it in a shadow."""
    pixels, rng = np.array(page), np.random.default_rng(seed)
    ys, xs = np.mgrid[: pixels.shape[0], : pixels.shape[1]].astype(np.float32)
    pixels = cv2.remap(pixels, xs + abs(ys - 800) / 60, ys + abs(xs - 600) / 50, cv2.INTER_LINEAR)
    corners = np.float32([(0, 0), (1, 0), (1, 1), (0, 1)]) * page.size
    rotation = cv2.getRotationMatrix2D((0, 0), degrees, 0.8)[:, :2]
    targets = (corners - corners.mean(axis=0) + rng.normal(0, 35, (4, 2))) @ rotation + 900
    homography = cv2.findHomography(corners, targets)[0]
    photo = cv2.warpPerspective(pixels, homography, (1800, 1800), borderValue=70)
    light = 0.7 + 0.2 * np.tanh(np.linspace(-20, 20, 1800))
    noisy = cv2.GaussianBlur(photo, (0, 0), 0.8) * light + rng.integers(10, size=photo.shape)
    return Image.fromarray(np.uint8(noisy))
