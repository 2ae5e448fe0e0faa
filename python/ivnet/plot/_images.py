"""Validation of the plot functions' inputs, and conversion of images and cell-planes to RGB."""

import copy
import math
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from ivnet._estimator.base import get_model
from ivnet._imaging.decode import is_image_source
from ivnet._imaging.images import Pixels
from ivnet._imaging.validation import validate_images
from ivnet._utils.types import Array
from ivnet.neocognitron import NeocognitronClassifier, NeocognitronFeatures
from ivnet.plot._canvas import BLACK, LIGHT_GRAY, ORANGE
from ivnet.tam import GaborFeatures

# A grayscale image is inverted for display if the median of its border is below this intensity.
_DARK_BACKGROUND_THRESHOLD = 0.1
# Cell-planes are upsampled to at least this many pixels along each axis.
_MIN_PLANE_SIZE = 30
# Colors saturate at this quantile of the nonzero responses, so that outliers do not set the scale.
_SATURATION_QUANTILE = 0.98


def copy_first_step(model: Any, *expected_types: type) -> Any:
    """Return a shallow copy of `model` or its first pipeline step, which must be fitted."""
    step = model[0] if isinstance(model, Pipeline) else model
    if not isinstance(step, expected_types):
        names = " or ".join(expected_type.__name__ for expected_type in expected_types)
        raise TypeError(f"model must be a {names}, not {type(step).__name__}.")
    get_model(step)  # type: ignore[arg-type]
    return copy.copy(step)


def load_images(model: Any, X: Any) -> Pixels:
    """Validate `X` as `model` does. For a vector model, rows are taken to be square images."""
    step = model[0] if isinstance(model, Pipeline) else model
    if isinstance(step, NeocognitronClassifier | NeocognitronFeatures | GaborFeatures):
        return validate_images(step, X, step.model_.input_spec)[0].pixels
    return validate_images(NeocognitronFeatures(), X, None)[0].pixels


def load_image(model: Any, image: Any) -> Array:
    """Validate one image, which may be flattened."""
    return load_images(model, [image] if is_image_source(image) else np.asarray(image)[None])[0]


def normalize_peak(values: Array) -> Array:
    """Divide `values` by their largest magnitude."""
    normalized: Array = values / (np.abs(values).max() or 1)
    return normalized


def apply_colormap(values: Array, color: str = BLACK) -> Array:
    """Map `values` to RGB: orange at -1, white at 0 and `color` at 1."""
    positive, negative = (np.array([*bytes.fromhex(code[1:])]) / 255 for code in (color, ORANGE))
    clipped = np.clip(values, -1, 1)[..., None]
    rgb: Array = 1 - np.abs(clipped) * (1 - np.where(clipped < 0, negative, positive))
    return rgb


def convert_to_rgb(image: Array) -> Array:
    """Stretch the contrast, and invert a grayscale image with a black background, as in MNIST."""
    pixels = np.atleast_3d(np.asarray(image, np.float64))
    if pixels.shape[2] == 4:  # Composite over white.
        pixels = 1 - normalize_peak(pixels[..., 3:]) * (1 - normalize_peak(pixels[..., :3]))
    pixels = normalize_peak(pixels - pixels.min())
    if pixels.shape[2] == 3:
        return pixels
    gray = pixels[..., 0]
    border = np.concatenate([gray[0], gray[-1], gray[:, 0], gray[:, -1]])
    return apply_colormap(gray if np.median(border) < _DARK_BACKGROUND_THRESHOLD else 1 - gray)


def build_mosaic(planes: Array, n_columns: int, color: str) -> Array:
    """Arrange cell-planes `(n, size, size)` row by row in a bordered grid with one color scale."""
    n_planes, size = planes.shape[:2]
    zoom = math.ceil(_MIN_PLANE_SIZE / size)
    magnitudes = np.abs(planes[planes != 0])
    saturation = np.quantile(magnitudes, _SATURATION_QUANTILE) if len(magnitudes) else 1
    tiles = apply_colormap(planes / saturation, color).repeat(zoom, axis=1).repeat(zoom, axis=2)
    border_rgb = apply_colormap(np.ones(()), LIGHT_GRAY)
    pitch = size * zoom + 4  # One pixel of padding and one of border on each side.
    mosaic = np.ones((math.ceil(n_planes / n_columns) * pitch, n_columns * pitch, 3), np.float32)
    for index, tile in enumerate(tiles):
        top, left = pitch * (index // n_columns), pitch * (index % n_columns)
        mosaic[top + 1 : top + pitch - 1, left + 1 : left + pitch - 1] = border_rgb
        mosaic[top + 2 : top + pitch - 2, left + 2 : left + pitch - 2] = tile
    return mosaic
