"""Synthetic handwritten digits at the size of a scanned table cell, and clutter to add to them."""

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage
from scipy.interpolate import make_interp_spline

SIDE = 100
# The control points of each digit's stroke, as xy pairs with coordinates from 0 to 9.
_CONTROL_POINTS = [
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


def draw_shape(ink, shape, points, degrees=0, **style):
    """Return `ink` with an added Pillow `shape`, rotated by `degrees`."""
    layer = Image.new("L", ink.shape[::-1])
    getattr(ImageDraw.Draw(layer), shape)(np.ravel(points).tolist(), **style)
    return np.maximum(ink, np.asarray(layer.rotate(degrees, Image.Resampling.BILINEAR)) / 255)


def generate_digits(count, seed):
    """Return `count` foreground images with values from 0 to 1, and their labels."""
    rng = np.random.default_rng(seed)
    labels = np.arange(count) % 10
    inks = []
    for label in labels:
        points = np.array([[int(x), int(y)] for x, y in _CONTROL_POINTS[label].split()]) - 4.5
        points = (points + rng.normal(0, 0.35, points.shape)) @ (
            np.eye(2) + rng.normal(0, 0.07, (2, 2))
        )
        curve = make_interp_spline(np.linspace(0, 1, len(points)), points, 2)(np.linspace(0, 1, 60))
        style = {"fill": 255, "width": int(rng.integers(4, 7)), "joint": "curve"}
        ink = draw_shape(np.zeros((SIDE, SIDE)), "line", SIDE / 2 + curve * [4.8, 5.8], **style)
        inks.append(ndimage.gaussian_filter(ink, 0.7))
    return inks, labels


def simulate_scan(inks, seed=0):
    """Return uint8 images with a dark foreground on a noisy gray background."""
    rng = np.random.default_rng(seed)
    return [np.uint8((230 - 200 * ink + rng.normal(0, 3, ink.shape)).clip(0, 255)) for ink in inks]


def _find_bottom_row(ink):
    return int(np.flatnonzero(ink.max(axis=1) > 0.3)[-1])


_Y, _X = np.mgrid[:SIDE, :SIDE]
_EIGHT = generate_digits(9, 0)[0][8]
# Functions that add clutter which is separate from the character, or which touches it.
DETACHED = {
    "distant dot": lambda ink: draw_shape(
        np.pad(ink, (0, 150)), "ellipse", (220, 210, 226, 216), fill=255
    ),
    "low contrast with a dot": lambda ink: draw_shape(
        0.2 * ink, "rectangle", (6, 6, 7, 7), fill=255
    ),
    "low contrast in a box": lambda ink: draw_shape(
        0.25 * ink, "rectangle", (4, 4, 95, 95), outline=255, width=2
    ),
    "thick box": lambda ink: draw_shape(ink, "rectangle", (3, 3, 96, 96), outline=255, width=5),
    "box on the border": lambda ink: draw_shape(
        ink, "rectangle", (0, 0, 99, 99), outline=255, width=3
    ),
    "skewed box": lambda ink: draw_shape(
        ink, "rectangle", (7, 7, 92, 92), degrees=4, outline=255, width=2
    ),
    "page edge": lambda ink: np.pad(ink, ((0, 0), (30, 0)), constant_values=1.1),
    "wide page edge": lambda ink: np.pad(ink, ((0, 40), (70, 0)), constant_values=1.1),
    "black corners": lambda ink: np.asarray(
        Image.fromarray(np.float32(ink)).rotate(5, fillcolor=1.1)
    ),
    "adjacent character": lambda ink: np.maximum(ink, np.roll(_EIGHT, 52, axis=1) * (_X > 86)),
    "punch hole": lambda ink: draw_shape(
        np.pad(ink, ((0, 0), (30, 0))), "ellipse", (6, 40, 28, 62), fill=255
    ),
}
TOUCHING = {
    "ruling line": lambda ink: draw_shape(
        ink,
        "line",
        (0, _find_bottom_row(ink) - 3, 99, _find_bottom_row(ink) - 3),
        fill=255,
        width=2,
    ),
    "skewed ruling line": lambda ink: draw_shape(
        np.pad(ink, 9), "line", (0, 60, 117, 60), 5, fill=255, width=2
    )[9:-9, 9:-9],
    "dashed ruling line": lambda ink: np.maximum(
        ink, (abs(_Y - _find_bottom_row(ink)) < 1.5) * (_X % 6 < 3)
    ),
    "comb": lambda ink: np.maximum(
        ink, (abs(_Y - 78) < 1.5) | ((abs(abs(_X - 50) - 42) < 1) & (abs(_Y - 66) < 12))
    ),
    "box": lambda ink: draw_shape(
        ink, "rectangle", (14, 5, 86, _find_bottom_row(ink)), outline=255, width=2
    ),
    "grid background": lambda ink: np.maximum(
        ink, 0.5 * (((_X + 7) % 22 < 2) | ((_Y + 7) % 22 < 2))
    ),
    "dot matrix": lambda ink: ndimage.grey_dilation((ink > 0.2) * (_X % 5 + _Y % 5 == 0) * 1.0, 3),
    "dark shadow": lambda ink: 1 - (1 - ink) * np.where(_X + 0.3 * _Y > 70, 0.4, 1),
}
