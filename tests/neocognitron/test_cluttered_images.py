"""Normalization is invariant to transparency, color, ruling lines, shadows and stroke width."""

import numpy as np
import pytest
from hypothesis import given, strategies as st
from numpy.testing import assert_allclose
from PIL import Image, ImageDraw

from ivnet import NeocognitronClassifier, _core

SIDE = 120


def draw_strokes(*strokes, width=8):
    """Return a foreground image with values from 0 to 1."""
    image = Image.new("L", (SIDE, SIDE))
    for stroke in strokes:
        ImageDraw.Draw(image).line(stroke, 255, width)
    return np.asarray(image) / 255


SEVEN_PATH = [(35, 30), (85, 30), (55, 95)]
SEVEN = draw_strokes(SEVEN_PATH)


def normalize_image(image, aligned=True, remove_clutter=True):
    normalizer = _core.ImageNormalizer(
        30, 0.17 if aligned else 2 / 30, True, True, aligned, remove_clutter, stroke_width=2.5
    )
    return normalizer.normalize_images([image], threads=1)[0]


def assert_normalizes_like(image, ink, aligned=True):
    actual, expected = (
        normalize_image(image, aligned).ravel(),
        normalize_image(ink, aligned).ravel(),
    )
    assert np.corrcoef(actual, expected)[0, 1] > 0.95


def add_background(ink, illumination=1.0):
    return 200 * illumination * (1 - 0.7 * ink) + np.random.default_rng(0).normal(0, 2, ink.shape)


@pytest.mark.parametrize(("dtype", "white"), [("u1", 255), ("u2", 65535), ("f4", 1), ("f8", 1)])
@pytest.mark.parametrize(
    "layout", ["margin", "wide margin", "inverted with margin", "zero alpha", "alpha only"]
)
def test_alpha_channel_does_not_hide_foreground(layout, dtype, white):
    gray, alpha = {
        "margin": (1 - SEVEN, np.pad(np.ones((100, 100)), 10)),
        "wide margin": (1 - SEVEN, np.pad(np.ones((80, 80)), 20)),
        "inverted with margin": (SEVEN, np.pad(np.ones((100, 100)), 10)),
        "zero alpha": (1 - SEVEN, 0 * SEVEN),
        "alpha only": (0 * SEVEN + 0.3, SEVEN),
    }[layout]
    image = (white * np.dstack([gray, gray, gray, alpha])).astype(dtype)
    assert_allclose(normalize_image(image), normalize_image(SEVEN), atol=1e-4)


@pytest.mark.parametrize("channel", range(4))
def test_nan_in_any_channel_is_rejected(channel):
    image = np.float32(np.dstack([SEVEN] * 4))
    image[3, 3, channel] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        normalize_image(image)


def test_isoluminant_foreground_is_detected():
    image = np.where(SEVEN[..., None], (245, 10, 10), (10, 130, 10))
    assert_normalizes_like(image + np.random.default_rng(0).normal(0, 2, image.shape), SEVEN)


@pytest.mark.parametrize("mode", ["P", "PA", "LA", "CMYK", "HSV", "YCbCr", "RGBX"])
def test_predict_accepts_pillow_modes(digits, mode):
    X, y = np.uint8(255 - 15 * digits[0][:40]), digits[1][:40]
    model = NeocognitronClassifier(augment=0).fit(X[:30], y[:30])
    images = [Image.fromarray(image).convert("RGB") for image in X[30:]]
    if mode.startswith("P"):
        images = [image.quantize() for image in images]
    images = [image.convert(mode) for image in images]
    assert_allclose(model.predict_proba(images), model.predict_proba(X[30:]), atol=0.02)


@given(
    sides=st.sets(st.integers(0, 3), min_size=1),
    inset=st.integers(0, 15),
    thickness=st.integers(1, 4),
    aligned=st.booleans(),
)
def test_detached_ruling_lines_are_removed(sides, inset, thickness, aligned):
    ink = SEVEN.copy()
    for side in sides:
        np.rot90(ink, side)[inset : inset + thickness] = 1
    assert_normalizes_like(1 - ink, SEVEN, aligned)
    assert_normalizes_like(add_background(ink), SEVEN, aligned)


def test_box_near_border_is_removed():
    frame = draw_strokes([(5, 5), (114, 5), (114, 114), (5, 114), (5, 5)], width=2)
    assert_normalizes_like(1 - SEVEN - frame, SEVEN)


TOP, BOTTOM = [(0, 2), (119, 2)], [(0, 117), (119, 117)]
LEFT, RIGHT, STEM = [(2, 0), (2, 119)], [(117, 0), (117, 119)], [(60, 0), (60, 119)]
CHARACTERS = {
    "one": [STEM],
    "dash": [[(0, 60), (119, 60)]],
    "two dashes": [[(25, 1), (95, 1)], BOTTOM],
    "two dashes with margins": [[(25, 30), (95, 30)], [(4, 90), (115, 90)]],
    "three dashes": [[(20, 1), (100, 1)], [(30, 60), (90, 60)], [(0, 118), (119, 118)]],
    "T": [TOP, STEM],
    "short T": [[(0, 30), (119, 30)], [(60, 30), (60, 90)]],
    "L": [LEFT, BOTTOM],
    "square": [TOP, BOTTOM, LEFT, RIGHT],
}


@pytest.mark.parametrize("name", CHARACTERS)
def test_straight_strokes_are_not_removed_as_shadows(name):
    ink = draw_strokes(*CHARACTERS[name], width=3)
    is_foreground = ink.reshape(30, 4, 30, 4).mean(axis=(1, 3)) > 0.4
    assert normalize_image(1 - ink, aligned=False, remove_clutter=False)[is_foreground].min() > 0.3
    assert (
        normalize_image(add_background(ink), aligned=False, remove_clutter=False)[
            is_foreground
        ].min()
        > 0.3
    )


@pytest.mark.parametrize("margin", [0, 25])
def test_tight_crops_of_straight_strokes_are_classified(margin):
    """The strokes resemble ruling lines, and one character is another inside a box."""
    inner = [(40, 40), (80, 40), (80, 80), (40, 80), (40, 40)]
    characters = CHARACTERS | {"回": [*CHARACTERS["square"], inner]}
    del characters["two dashes with margins"]
    inks, labels = (
        [draw_strokes(*strokes, width=3) for strokes in characters.values()],
        list(characters),
    )
    train_images = [
        1 - np.pad(draw_strokes(*strokes, width=width), margin)
        for width in (3, 4)
        for strokes in characters.values()
    ]
    model = NeocognitronClassifier(augment=60).fit(train_images, 2 * labels)
    assert model.predict([add_background(ink) for ink in inks]).tolist() == labels


def make_shadow(angle, offset):
    y, x = np.mgrid[-1 : 1 : SIDE * 1j, -1 : 1 : SIDE * 1j]
    return np.where(x * np.cos(angle) + y * np.sin(angle) > offset, 0.7, 1)


@pytest.mark.parametrize("angle", range(6))
def test_shadow_beside_character_is_removed(angle):
    assert_normalizes_like(add_background(SEVEN, make_shadow(angle, 0.6)), SEVEN)


@pytest.mark.parametrize("angle", range(6))
def test_shadow_across_character_only_reduces_contrast(angle):
    actual, ink = (
        normalize_image(add_background(SEVEN, make_shadow(angle, 0)), aligned=False),
        normalize_image(SEVEN, aligned=False),
    )
    assert actual[ink == 0].max() < 0.1
    assert actual[ink > 0.9].min() > 0.2


@pytest.mark.parametrize("width", [1, 2])
def test_hairlines_are_dilated_to_stroke_width(width):
    actual = normalize_image(1 - draw_strokes(SEVEN_PATH, width=width))
    assert actual.max() > 0.9
    assert actual.sum() == pytest.approx(normalize_image(SEVEN).sum(), rel=0.3)
