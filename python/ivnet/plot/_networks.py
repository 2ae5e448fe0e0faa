"""Plots of a network's internal responses. Lengths are in inches."""

import math
from typing import Any

import numpy as np

from ivnet._estimator.base import create_context
from ivnet._imaging.images import Pixels
from ivnet._utils.text import truncate_text
from ivnet._utils.types import Array
from ivnet._validation.checks import check_number
from ivnet.neocognitron import NeocognitronClassifier, NeocognitronFeatures
from ivnet.plot._canvas import (
    BLACK,
    BLUE,
    GRAY,
    GREEN,
    LIGHT_GRAY,
    ORANGE,
    PURPLE,
    Canvas,
    Figure,
    format_percent,
)
from ivnet.plot._images import (
    apply_colormap,
    build_mosaic,
    convert_to_rgb,
    copy_first_step,
    load_image,
    load_images,
    normalize_peak,
)
from ivnet.tam import GaborFeatures

_LAYER_TOP = 0.5
_LAYER_HEIGHT = 4.2
_LAYER_GAP = 0.28
_MAX_PLANE_SIZE = 0.95
_SCORES_WIDTH = 3.0
# More classes or cell-planes would be too small to read.
_MAX_CLASSES = 10
_MAX_PLANES = 192
_INVERSE_GOLDEN_RATIO = 0.618034

# Interpolation coefficients of `line_walk`: 0 is the start image and 1 is the end image.
_COEFFICIENTS = np.linspace(-0.5, 1.5, 9)
_BLEND_LEFT = 1.0
_BLEND_PITCH = 0.95
_BLEND_SIZE = 0.85
_BLEND_PLANE_COUNT = 9
_CHART_TOP = 2.95
_CHART_HEIGHT = 1.9
_PROBE_COLORS = BLUE, ORANGE, GREEN, PURPLE, GRAY
_PROBE_PITCH = 0.66
_MIN_NORM = 1e-30

_FILTERS_PER_ROW = 8
_FILTER_SIZE = 0.76
_FILTER_PITCH = 0.82
_INPUT_SIZE = 1.3


def layers(model: Any, image: Any) -> Figure:
    """Plot each cell-plane's response to an image, layer by layer (Fukushima 2007, Fig. 7).

    Parameters
    ----------
    model : NeocognitronClassifier or NeocognitronFeatures
        For a classifier, the plot also shows reference similarities and class probabilities.
    image : array-like, path or Pillow image

    Returns
    -------
    matplotlib.figure.Figure
    """
    network = copy_first_step(model, NeocognitronClassifier, NeocognitronFeatures)
    batch = [load_image(network, image)]
    responses = {name: layer[0] for name, layer in network.layer_responses(batch).items()}
    top_layer = responses.popitem() if isinstance(network, NeocognitronClassifier) else None
    grids = [_choose_grid(min(len(layer), _MAX_PLANES)) for layer in responses.values()]
    layers_width = sum(n_columns * plane_size + _LAYER_GAP for n_columns, plane_size in grids)
    if top_layer:
        canvas = Canvas(layers_width + _SCORES_WIDTH, _LAYER_TOP + _LAYER_HEIGHT + 0.35)
    else:
        canvas = Canvas(layers_width - _LAYER_GAP, _LAYER_TOP + _LAYER_HEIGHT)

    x = 0.0
    for (name, layer), (n_columns, plane_size) in zip(responses.items(), grids, strict=True):
        planes = layer[_find_largest(layer.sum(axis=(1, 2)), _MAX_PLANES)]
        width = n_columns * plane_size
        height = math.ceil(len(planes) / n_columns) * plane_size
        y = _LAYER_TOP + (_LAYER_HEIGHT - height) / 2
        if name == "U0":
            canvas.draw_tile(convert_to_rgb(planes[0]), x, y, plane_size)
        else:
            mosaic = build_mosaic(planes, n_columns, GREEN if "C" in name else BLUE)
            canvas.draw_image(mosaic, x, y, width, height)
        count = f"{len(planes)} of {len(layer)}" if len(planes) < len(layer) else len(layer)
        subtitle = {"U0": "input", "G": "contrast"}.get(name, f"{count} planes")
        _draw_layer_title(canvas, name, subtitle, x + width / 2)
        x += width + _LAYER_GAP
        if top_layer or name != next(reversed(responses)):
            canvas.draw_text("›", x - _LAYER_GAP / 2, _LAYER_TOP + _LAYER_HEIGHT / 2, size=15)
    if top_layer:
        _draw_class_scores(canvas, network, batch, *top_layer, x)
    return canvas.figure


def _find_largest(values: Array, count: int) -> Array:
    """Return the indices of the `count` largest values, in index order."""
    return np.sort(np.argsort(-values, kind="stable")[:count])


def _choose_grid(n_planes: int) -> tuple[int, float]:
    """Return the column count and plane size of a mosaic about three times as high as wide."""
    ideal = round(math.sqrt(n_planes / 3))
    candidates = [ideal, ideal + 1, ideal - 1] if ideal > 3 else [ideal]
    # Minimize the number of empty slots in the last row.
    n_columns = min(candidates, key=lambda candidate: -n_planes % candidate)
    n_rows = math.ceil(n_planes / n_columns)
    return math.ceil(n_planes / n_rows), min(_MAX_PLANE_SIZE, _LAYER_HEIGHT / n_rows)


def _draw_layer_title(canvas: Canvas, title: str, subtitle: str, x: float) -> None:
    canvas.draw_heading(title, x, 0.05, ha="center", size=11)
    canvas.draw_text(subtitle, x, 0.27)


def _draw_class_scores(
    canvas: Canvas, model: Any, batch: Any, layer_name: str, responses: Array, x: float
) -> None:
    """Draw one row for each of the most probable classes, with one marker per reference."""
    probabilities = model.predict_proba(batch)[0]
    class_indices = _find_largest(probabilities, _MAX_CLASSES)
    width = _SCORES_WIDTH - 1.35
    row_height = _LAYER_HEIGHT / len(class_indices)
    bar_left, bar_width = x + width + 0.2, 1.15
    _draw_layer_title(canvas, layer_name, f"{len(responses):,} references", x + width / 2)
    _draw_layer_title(canvas, "class", "probability", x + width + 0.75)
    chart = canvas.add_chart(x, _LAYER_TOP, width, _LAYER_HEIGHT)
    chart.set(ylim=(len(class_indices) - 0.5, -0.5), yticks=[])
    chart.spines["left"].set_visible(False)
    chart.locator_params(axis="x", nbins=4)
    chart.set_xlabel("similarity", color=GRAY, size=8, labelpad=1)
    for row, class_index in enumerate(class_indices):
        is_predicted = class_index == probabilities.argmax()
        color = BLUE if is_predicted else GRAY
        is_member = model.model_.readout.references.labels == class_index
        similarities = responses[is_member].max(axis=(1, 2))
        # A low-discrepancy sequence spreads the markers evenly over the row.
        jitter = np.arange(len(similarities)) * _INVERSE_GOLDEN_RATIO % 1 - 0.5
        marker_size = np.clip(300 / max(len(similarities), 1), 1.5, 12)
        chart.scatter(similarities, row + 0.6 * jitter, marker_size, color, alpha=0.6, linewidths=0)

        y = _LAYER_TOP + (row + 0.5) * row_height
        style: dict[str, Any] = {"color": BLUE} if is_predicted else {"weight": "normal"}
        label = truncate_text(model.classes_[class_index], 7)
        canvas.draw_heading(label, bar_left, y - 0.05, max_width=0.75, **style)
        percent = format_percent(probabilities[class_index])
        canvas.draw_heading(percent, bar_left + bar_width, y - 0.05, ha="right", size=8, **style)
        for fraction, fill in (1, LIGHT_GRAY), (probabilities[class_index], color):
            canvas.draw_box(bar_left, y + 0.06, bar_width * fraction, 0.05, fill, fill=True, lw=0)


def line_walk(model: Any, start: Any, end: Any, probes: Any = None) -> Figure:
    """Plot linear blends of two images in the input and last C layers (Fukushima 2007, Fig. 10).

    Parameters
    ----------
    model : NeocognitronClassifier or NeocognitronFeatures
    start, end : array-like, path or Pillow image
        The images to interpolate between and extrapolate beyond.
    probes : sequence of up to five images, optional
        Each gets a curve of its cosine similarity, in the last C layer, to the blends.

    Returns
    -------
    matplotlib.figure.Figure
    """
    network = copy_first_step(model, NeocognitronClassifier, NeocognitronFeatures)
    endpoints = [load_image(network, image) for image in (start, end)]
    inputs, features = _compute_responses(network, endpoints)
    if probes is not None:
        probes = load_images(network, probes)
        check_number("The number of probes", len(probes), 1, len(_PROBE_COLORS))
    height = 2.1 if probes is None else _CHART_TOP + _CHART_HEIGHT + 0.4
    canvas = Canvas(_BLEND_LEFT + len(_COEFFICIENTS) * _BLEND_PITCH, height)
    plane_indices = np.argsort(-np.square(features).sum(axis=(0, 2, 3)))[:_BLEND_PLANE_COUNT]
    for coefficient in _COEFFICIENTS:
        x = _get_blend_x(coefficient) - _BLEND_SIZE / 2
        rgb = apply_colormap(normalize_peak(_interpolate_pair(inputs, coefficient)))
        border = (BLACK, 1.8) if coefficient in (0, 1) else ()
        canvas.draw_tile(rgb, x, 0.25, _BLEND_SIZE, *border)
        planes = _interpolate_pair(features[:, plane_indices], coefficient)
        mosaic = build_mosaic(planes, math.ceil(len(planes) ** 0.5), GREEN)
        canvas.draw_tile(mosaic, x, 1.2, _BLEND_SIZE, lw=0)
    for coefficient, text in (0, "start"), (1, "end"):
        canvas.draw_heading(text, _get_blend_x(coefficient), 0.08, ha="center")
    for coefficient in -0.375, 0.5, 1.375:
        text = "interpolating" if 0 < coefficient < 1 else "extrapolating"
        canvas.draw_text(text, _get_blend_x(coefficient), 0.08)
    for y, text in (0.25, "input layer"), (1.2, "strongest\nplanes of the\nlast C layer"):
        canvas.draw_text(text, _BLEND_LEFT - 0.08, y + _BLEND_SIZE / 2, ha="right")
    if probes is not None:
        _draw_similarity_curves(canvas, features, *_compute_responses(network, probes))
    return canvas.figure


def _compute_responses(network: Any, images: Pixels) -> tuple[Array, Array]:
    """Return the input layer and the L2-normalized last C layer of each image."""
    encoder = network.model_.encoder
    normalized = encoder.normalizer.normalize_images(images, create_context(network))
    responses = encoder.compute_layers(normalized)
    _, features = responses.popitem()
    norms = np.sqrt(np.square(features).sum(axis=(1, 2, 3), keepdims=True))
    return responses["U0"][:, 0], features / np.maximum(norms, _MIN_NORM)


def _interpolate_pair(endpoints: Array, coefficient: float) -> Array:
    blend: Array = (1 - coefficient) * endpoints[0] + coefficient * endpoints[1]
    return blend


def _get_blend_x(coefficient: float) -> float:
    column = (coefficient - _COEFFICIENTS[0]) / (_COEFFICIENTS[1] - _COEFFICIENTS[0])
    return float(_BLEND_LEFT + _BLEND_PITCH * (0.5 + column))


def _draw_similarity_curves(
    canvas: Canvas, endpoints: Array, probe_inputs: Array, probe_features: Array
) -> None:
    coefficients = np.linspace(_COEFFICIENTS[0], _COEFFICIENTS[-1], 201)
    blends = np.stack([_interpolate_pair(endpoints, value).ravel() for value in coefficients])
    blends /= np.maximum(np.linalg.norm(blends, axis=1, keepdims=True), _MIN_NORM)
    curves = probe_features.reshape(len(probe_features), -1) @ blends.T
    left, right = _get_blend_x(coefficients[0]), _get_blend_x(coefficients[-1])
    chart = canvas.add_chart(left, _CHART_TOP, right - left, _CHART_HEIGHT)
    chart.set(xlim=(coefficients[0], coefficients[-1]), xticks=_COEFFICIENTS)
    chart.axvspan(0, 1, color=LIGHT_GRAY, alpha=0.3, linewidth=0)
    chart.set_xlabel("position on the line", color=GRAY, size=9)
    chart.set_ylabel("similarity", color=GRAY, size=9)
    canvas.draw_text("probes", _BLEND_LEFT - 0.08, _CHART_TOP - 0.42, ha="right")
    x = -math.inf
    for rank, index in enumerate(np.argsort(curves.argmax(axis=1), kind="stable")):
        color = _PROBE_COLORS[rank]
        peak = coefficients[curves[index].argmax()]
        chart.plot(coefficients, curves[index], color=color, linewidth=1.6)
        chart.plot(peak, curves[index].max(), "o", color=color, markersize=5, clip_on=False)
        # Draw the probe above its peak, without overlapping the other probes.
        max_x = right - _PROBE_PITCH * (len(curves) - 1 - rank)
        x = min(max(_get_blend_x(peak), x + _PROBE_PITCH), max_x)
        rgb = convert_to_rgb(probe_inputs[index])
        canvas.draw_tile(rgb, x - 0.3, _CHART_TOP - 0.72, 0.6, color, lw=1.6)


def gabor(model: Any, image: Any = None) -> Figure:
    """Plot each filter of a Gabor bank.

    Parameters
    ----------
    model : GaborFeatures, or a pipeline that starts with one
    image : array-like, path or Pillow image, optional
        If given, its contour image is drawn below each filter.

    Returns
    -------
    matplotlib.figure.Figure
    """
    transformer = copy_first_step(model, GaborFeatures)
    tile_rows = {"filter": apply_colormap(normalize_peak(transformer.filters_), BLUE)}
    if image is not None:
        image = load_image(transformer, image)
        contours = transformer.contours([image])[0]
        tile_rows["response"] = apply_colormap(normalize_peak(contours), GREEN)
    n_filters = len(transformer.filters_)
    left = 0.45 if image is None else _INPUT_SIZE + 0.9
    row_height = len(tile_rows) * _FILTER_PITCH + 0.3
    height = math.ceil(n_filters / _FILTERS_PER_ROW) * row_height - 0.15
    canvas = Canvas(left + min(n_filters, _FILTERS_PER_ROW) * _FILTER_PITCH, height)
    if image is not None:
        top = (height - _INPUT_SIZE) / 2 + 0.1
        canvas.draw_tile(convert_to_rgb(image), 0, top, _INPUT_SIZE, BLACK)
        canvas.draw_heading("input", _INPUT_SIZE / 2, top - 0.13, ha="center")
    for index in range(n_filters):
        row, column = divmod(index, _FILTERS_PER_ROW)
        x, y = left + column * _FILTER_PITCH, row * row_height + 0.2
        canvas.draw_text(f"{360 * index / n_filters:.4g}°", x + _FILTER_SIZE / 2, y - 0.11, BLACK)
        for name, tiles in tile_rows.items():
            canvas.draw_tile(tiles[index], x, y, _FILTER_SIZE)
            if column == 0:
                canvas.draw_text(name, x - 0.1, y + _FILTER_SIZE / 2, ha="right")
            y += _FILTER_PITCH
    return canvas.figure
