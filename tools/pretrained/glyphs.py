"""Handwritten glyphs as points on their center lines, of height 1 and centered on the origin."""

import string
from collections import defaultdict

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont
from skimage.morphology import skeletonize

import ivnet
from strokes import ACCENT_TEMPLATES, TEMPLATES, trace_template

POINT_SPACING = 1 / 90
_MNIST_COUNT = 40_000
_GLYPHS_PER_TEMPLATE = 100
# A thicker stroke, relative to the glyph's height, is a filled loop and has no center line.
_MAX_STROKE_RADIUS = 0.13


def load_glyphs(data_directory):
    """Return for each source a dict from a character to its glyphs."""
    rng = np.random.default_rng(0)
    templates = {
        character: [
            _resample_strokes(trace_template(template, rng))
            for template in text.split(";")
            for _ in range(_GLYPHS_PER_TEMPLATE)
        ]
        for character, text in (TEMPLATES | ACCENT_TEMPLATES).items()
    }
    return {
        "scans": _load_scans(data_directory),
        "uji": _load_uji(data_directory / "uji.npz"),
        "fonts": _load_fonts(data_directory / "fonts"),
        "templates": templates,
    }


def _normalize_points(points):
    low, high = points.min(axis=0), points.max(axis=0)
    width, height = high - low
    return np.float32((points - (low + high) / 2) / max(height, width / 2, 1e-6))


def _resample_strokes(strokes):
    width, height = np.ptp(np.concatenate(strokes), axis=0)
    spacing = POINT_SPACING * max(height, width / 2, 1e-3)
    points = []
    for stroke in strokes:
        distances = np.r_[0, np.cumsum(np.hypot(*np.diff(stroke, axis=0).T))]
        targets = np.linspace(0, distances[-1], int(distances[-1] / spacing) + 2)
        points.append(np.column_stack([np.interp(targets, distances, axis) for axis in stroke.T]))
    return _normalize_points(np.concatenate(points))


def _trace_bitmap(image, size):
    """Return the skeleton of a light-on-black `image` as a list of one glyph, or of none."""
    image = cv2.resize(image, (size, size), interpolation=cv2.INTER_CUBIC)
    mask = image > 0.55 * image.max()
    y, x = np.nonzero(skeletonize(mask))
    radius = cv2.distanceTransform(np.uint8(np.pad(mask, 1)), cv2.DIST_L2, 3).max()
    if len(y) < 30 or radius > _MAX_STROKE_RADIUS * np.ptp(y):
        return []
    return [_normalize_points(np.column_stack([x, y]))]


def _load_scans(data_directory):
    glyphs = defaultdict(list)
    for name, margin in ("mnist", 0), ("usps.npz", 3):
        dataset = ivnet.datasets.load(data_directory / name)
        for image, label in zip(dataset.samples[:_MNIST_COUNT], dataset.labels, strict=False):
            glyphs[str(label)] += _trace_bitmap(np.pad(image, margin), 112)
    return dict(glyphs)


def _load_uji(path):
    with np.load(path) as archive:
        strokes = np.split(archive["points_mm"], np.cumsum(archive["stroke_length"])[:-1])
        labels, stroke_samples = archive["y"], archive["stroke_sample"]
    samples, glyphs = defaultdict(list), defaultdict(list)
    for stroke, index in zip(strokes, stroke_samples, strict=True):
        samples[index].append(stroke)
    for index, sample in samples.items():
        glyphs[str(labels[index])].append(_resample_strokes(sample))
    return dict(glyphs)


def _load_fonts(directory):
    glyphs = defaultdict(list)
    for path in sorted(directory.rglob("*.ttf")):
        font = ImageFont.truetype(path, 100)
        for character in string.digits + string.ascii_uppercase:
            image = Image.new("L", (220, 220))
            ImageDraw.Draw(image).text((50, 150), character, 255, font, anchor="ls")
            if image.getbbox():
                glyphs[character] += _trace_bitmap(np.asarray(image), 220)
    return dict(glyphs)
