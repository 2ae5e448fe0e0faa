"""Plots of predictions and of the training examples that determine them. Lengths are in inches."""

import math
import os
from collections.abc import Iterable, Sequence
from pathlib import PurePath
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ivnet._estimator.base import create_context
from ivnet._estimator.predictions import TopKPredictions, predict_top_k
from ivnet._imaging.decode import decode_image
from ivnet._imaging.images import Pixels
from ivnet._utils.text import escape_control_characters, truncate_text
from ivnet._utils.types import Array, Int64Array, StrPath
from ivnet._validation.checks import check_number, require
from ivnet._validation.label_text import format_labels
from ivnet.fields import FieldPlotData, FieldReader, build_plot_data
from ivnet.neocognitron import NeocognitronClassifier
from ivnet.plot._canvas import BLACK, BLUE, LIGHT_GRAY, ORANGE, Canvas, Figure, format_percent
from ivnet.plot._images import convert_to_rgb, copy_first_step, load_images

MAX_INPUTS = 32
MAX_ERRORS_DRAWN = 240
# Characters and table cells with a lower confidence are drawn in orange.
_CONFIDENCE_THRESHOLD = 0.9

_EXAMPLE_SIZE = 0.66
_EXAMPLE_PITCH = 0.72
_EXAMPLE_ROW_HEIGHT = 1.16
_EXAMPLE_GROUP_GAP = 0.36
_EXAMPLE_TOP = 0.4
_SEGMENTS_PER_ROW = 12

_ERRORS_PER_ROW = 8
_ERROR_SIZE = 0.95
_ERROR_PITCH = 1.1
_ERROR_ROW_HEIGHT = 1.52
_ERROR_TOP = 0.35
_FILE_NAME_HEIGHT = 0.2
_MAX_FILE_NAME_LENGTH = 20  # In characters. Longer names would be too small to read.

_MAX_FIELD_WIDTH = 5.0
_MAX_FIELD_HEIGHT = 1.0
_CHARACTER_SIZE = 0.4
_CHARACTER_PITCH = 0.46
_LINE_HEIGHT = 0.26
# In a longer field, only the least confident characters are annotated.
_MAX_ANNOTATED_CHARACTERS = 24

_TABLE_SIZE = 9.0
_TABLE_GAP = 0.2
_TABLE_TOP = 0.3
_MAX_TABLE_PIXELS = 1600  # Along the longer axis.


def _format_prediction(label: str, max_length: int, confidence: float) -> str:
    return f"{truncate_text(label, max_length)} ({format_percent(confidence)})"


def _load_training_images(classifier: Any, training_images: Any) -> Pixels | None:
    """Validate `training_images`, which may be None if `classifier` stores thumbnails."""
    if training_images is None:
        require(
            len(classifier.model_.thumbnails.sample_ids),
            "training_images is None and the model stores no images. Pass training_images, or "
            "fit with keep_images=True.",
        )
        return None
    images = load_images(classifier, training_images)
    n_samples = classifier.model_.readout.classes.next_sample_id
    require(
        len(images) == n_samples,
        f"The model was fitted on {n_samples} images, but training_images has {len(images)}. "
        "Pass all of them, in the order given to fit and partial_fit.",
    )
    return images


def _render_examples(classifier: Any, images: Pixels | None, sample_ids: Int64Array) -> list[Array]:
    """Return the input layer of each training sample as RGB, from `images` or the thumbnails."""
    if not len(sample_ids):
        return []
    if images is None:
        inputs = classifier.training_images(sample_ids)
    else:
        inputs = _compute_input_layer(classifier, [images[index] for index in sample_ids])
    return [convert_to_rgb(image) for image in inputs]


def _compute_input_layer(classifier: Any, images: Pixels) -> Array:
    normalized = classifier.model_.normalize_images(images, create_context(classifier))
    input_layer: Array = classifier.model_.encoder.extract_input_layer(normalized)
    return input_layer


def explanation(
    model: Any, images: Any, training_images: Any = None, *, examples: int = 4
) -> Figure:
    """Plot images beside the training examples that classify them (Fukushima 2007, Fig. 8).

    Parameters
    ----------
    model : NeocognitronClassifier
    images : sequence of up to 32 images
    training_images : sequence of images, optional
        All training images, in order. Required unless `model` was fitted with `keep_images=True`.
    examples : int
        Number of highest-weight examples shown for the predicted class and for the runner-up.

    Returns
    -------
    matplotlib.figure.Figure
    """
    check_number("examples", examples, 1, 32, integer=True)
    classifier = copy_first_step(model, NeocognitronClassifier)
    training_set = _load_training_images(classifier, training_images)
    pixels = load_images(classifier, images)
    check_number("The number of images to explain", len(pixels), 1, MAX_INPUTS)
    result = classifier.explain(pixels)
    input_columns = {"input": pixels, "as seen": _compute_input_layer(classifier, pixels)}
    groups = [(result.answer, "prediction", BLUE), (result.runner_up, "runner-up", ORANGE)]
    groups = groups[: len(classifier.classes_)]
    grids = [[group.examples(row, examples) for row in range(len(pixels))] for group, *_ in groups]
    # A group is as wide as its longest row, and at least two tiles wide so that its label fits.
    widths = [max(2, *(len(ids) for ids, _ in grid)) * _EXAMPLE_PITCH for grid in grids]

    left = 2 * _EXAMPLE_PITCH + _EXAMPLE_GROUP_GAP
    row_tops = _EXAMPLE_TOP + np.arange(len(pixels)) * _EXAMPLE_ROW_HEIGHT
    canvas = Canvas(
        left + sum(widths) + (len(groups) - 1) * _EXAMPLE_GROUP_GAP,
        _EXAMPLE_TOP + len(pixels) * _EXAMPLE_ROW_HEIGHT - 0.3,
    )
    for column, (title, column_images) in enumerate(input_columns.items()):
        x = column * _EXAMPLE_PITCH
        canvas.draw_text(title, x + _EXAMPLE_SIZE / 2, _EXAMPLE_TOP - 0.13)
        for image, y in zip(column_images, row_tops, strict=True):
            canvas.draw_tile(convert_to_rgb(image), x, y, _EXAMPLE_SIZE, BLACK)
    for (group, title, color), grid, width in zip(groups, grids, widths, strict=True):
        canvas.draw_text(title, left, 0.05, ha="left")
        for row, (sample_ids, weights) in enumerate(grid):
            x, y = left, row_tops[row]
            heading = _format_prediction(group.labels[row], 10, group.probabilities[row])
            canvas.draw_heading(heading, x, y - 0.13, color, max_width=width)
            caption_y = y + _EXAMPLE_SIZE + 0.1
            tiles = _render_examples(classifier, training_set, sample_ids)
            for tile, weight in zip(tiles, weights, strict=True):
                canvas.draw_tile(tile, x, y, _EXAMPLE_SIZE, color)
                canvas.draw_text(f"{weight:.2f}", x + _EXAMPLE_SIZE / 2, caption_y, size=7.5)
                x += _EXAMPLE_PITCH
        left += width + _EXAMPLE_GROUP_GAP
    return canvas.figure


def eliminated_segments(model: Any, training_images: Any = None, *, most: int = 24) -> Figure:
    """Plot eliminated segments above the samples they misclassified (Fukushima 2007, Fig. 9).

    Parameters
    ----------
    model : NeocognitronClassifier, fitted with `adjust=True`
    training_images : sequence of images, optional
        See `explanation`.
    most : int
        Maximum number of segments, taken in the order of their misclassified samples.

    Returns
    -------
    matplotlib.figure.Figure
    """
    check_number("most", most, 1, 240, integer=True)
    classifier = copy_first_step(model, NeocognitronClassifier)
    training_set = _load_training_images(classifier, training_images)
    if not len(segments := classifier.eliminated_):
        raise ValueError(
            "model.eliminated_ has no segments. A segment is eliminated only with adjust=True, as "
            "in NeocognitronClassifier.paper(), and only if it misclassifies a training image."
        )
    segments = segments[np.argsort(segments[:, 3], kind="stable")[:most]]
    references, error_sample_ids = segments[:, :3], segments[:, 3]  # References are padded with -1.
    sample_ids = [classifier.reference_samples_[row[row >= 0]] for row in references]
    reference_tiles = [_render_examples(classifier, training_set, ids) for ids in sample_ids]
    error_tiles = _render_examples(classifier, training_set, error_sample_ids)
    size, pitch, left = _EXAMPLE_SIZE, _EXAMPLE_PITCH, 0.95
    max_order = max(map(len, reference_tiles))
    row_height = (max_order + 1) * pitch + 0.5
    canvas = Canvas(
        left + min(len(segments), _SEGMENTS_PER_ROW) * pitch,
        math.ceil(len(segments) / _SEGMENTS_PER_ROW) * row_height - 0.2,
    )
    for index, label in enumerate(classifier.reference_labels_[references[:, 0]]):
        row, column = divmod(index, _SEGMENTS_PER_ROW)
        x, y = left + column * pitch, row * row_height + 0.2
        heading = truncate_text(label, 6)
        canvas.draw_heading(heading, x + size / 2, y - 0.12, BLUE, ha="center", max_width=size)
        for tile_index, tile in enumerate(reference_tiles[index]):
            canvas.draw_tile(tile, x, y + tile_index * pitch, size, BLUE, lw=1.8)
        error_y = y + max_order * pitch + 0.08
        canvas.draw_tile(error_tiles[index], x, error_y, size, ORANGE)
        if column == 0:
            canvas.draw_text("segment\nendpoints", x - 0.12, y + max_order * pitch / 2, ha="right")
            canvas.draw_text("misclassified\nsample", x - 0.12, error_y + size / 2, ha="right")
    return canvas.figure


def mistakes(
    model: Any,
    images: Any,
    labels: ArrayLike,
    *,
    most: int = 24,
    names: Iterable[StrPath] | None = None,
) -> Figure:
    """Plot misclassified images in order of decreasing confidence.

    Parameters
    ----------
    model : classifier or pipeline
    images : sequence of images
    labels : array-like of shape (n,)
        The true labels.
    most : int
        Maximum number of images shown.
    names : iterable of str or paths, optional
        One name per image. The default is the file name of each image that has one.

    Returns
    -------
    matplotlib.figure.Figure
    """
    check_number("most", most, 1, MAX_ERRORS_DRAWN, integer=True)
    predictions = predict_top_k(model, images)
    pixels = load_images(model, images)
    file_names = _get_file_names(images) if names is None else list(map(str, names))
    if names is not None and len(file_names) != len(pixels):
        raise ValueError(f"names has {len(file_names)} entries for {len(pixels)} images.")
    return draw_errors(predictions, pixels, format_labels(labels), file_names, most)


def draw_errors(
    predictions: TopKPredictions,
    images: Pixels,
    true_labels: Array,
    names: Sequence[str],
    max_errors: int,
) -> Figure:
    """Plot the misclassified `images` from precomputed `predictions`. `names` may be empty."""
    error_indices = predictions.find_errors(true_labels)
    title = f"{len(error_indices):,} of {len(true_labels):,} misclassified"
    if len(error_indices) > max_errors:
        title += f": the {max_errors} most confident"
        error_indices = error_indices[:max_errors]
    row_height = _ERROR_ROW_HEIGHT + (_FILE_NAME_HEIGHT if names else 0)
    n_columns = np.clip(len(error_indices), 4, _ERRORS_PER_ROW)
    canvas = Canvas(
        n_columns * _ERROR_PITCH - (_ERROR_PITCH - _ERROR_SIZE),
        _ERROR_TOP + math.ceil(len(error_indices) / _ERRORS_PER_ROW) * row_height - 0.15,
    )
    canvas.draw_heading(title, 0, 0.08)
    style: dict[str, Any] = {"ha": "center", "max_width": 1.0}
    for rank, index in enumerate(error_indices):
        row, column = divmod(rank, _ERRORS_PER_ROW)
        left, top = column * _ERROR_PITCH, _ERROR_TOP + row * row_height
        canvas.draw_tile(convert_to_rgb(images[index]), left, top, _ERROR_SIZE)
        x, y = left + _ERROR_SIZE / 2, top + _ERROR_SIZE
        heading = _format_prediction(predictions.labels[index], 7, predictions.confidences[index])
        canvas.draw_heading(heading, x, y + 0.13, ORANGE, size=8.5, **style)
        caption = f"label {truncate_text(true_labels[index], 9)}"
        canvas.draw_text(caption, x, y + 0.33, BLACK, size=8.5, **style)
        if names:
            canvas.draw_text(_truncate_file_name(names[index]), x, y + 0.52, size=7, **style)
    return canvas.figure


def _get_file_names(images: Any) -> list[str]:
    """Return the file name of each path or Pillow image, or [] if no image has one."""
    if not (isinstance(images, list | tuple) or getattr(images, "ndim", None) == 1):
        return []
    names = [
        os.fsdecode(item if isinstance(item, str | os.PathLike) else getattr(item, "filename", ""))
        for item in images
    ]
    return names if any(names) else []


def _truncate_file_name(path: str) -> str:
    """Keep the end of the file name, which is its most distinctive part."""
    name = escape_control_characters(PurePath(path).name)
    return name if len(name) <= _MAX_FILE_NAME_LENGTH else "…" + name[1 - _MAX_FILE_NAME_LENGTH :]


def fields(
    model: Any,
    images: Any,
    training_images: Any = None,
    *,
    examples: int = 3,
    pattern: str | None = None,
    choices: list[str] | None = None,
) -> Figure:
    """Plot fields with each character's bounding box, confidence and nearest training examples.

    Parameters
    ----------
    model : FieldReader
    images : sequence of up to 32 images
    training_images : sequence of images, optional
        All training images, in order. Without them, examples are shown only if `model` stores its
        images, as `FieldReader.digits()` does.
    examples : int
        Number of examples per character.
    pattern, choices : optional
        Constraints on the text. See `FieldReader.read`.

    Returns
    -------
    matplotlib.figure.Figure
    """
    check_number("examples", examples, 0, 32, integer=True)
    reader = copy_first_step(model, FieldReader)
    data = build_plot_data(reader, images, training_images, examples, MAX_INPUTS, pattern, choices)
    n_rows = max((len(tiles) for field in data for tiles in field.examples), default=0)
    n_columns = min(max(len(field.examples) for field in data), _MAX_ANNOTATED_CHARACTERS)
    panel_height = 3 * _LINE_HEIGHT + _MAX_FIELD_HEIGHT + n_rows * _CHARACTER_PITCH + 0.25
    image_width = max(field.pixels.shape[1] * _get_field_scale(field) for field in data)
    width = max(image_width, n_columns * _CHARACTER_PITCH, 2.5)
    canvas = Canvas(width, len(data) * panel_height - 0.25)
    for index, field in enumerate(data):
        _draw_field(canvas, field, index * panel_height)
    return canvas.figure


def _get_field_scale(field: FieldPlotData) -> float:
    """Return the scale of the field's image, in inches per pixel."""
    height, width = field.pixels.shape[:2]
    return float(min(_MAX_FIELD_WIDTH / width, _MAX_FIELD_HEIGHT / height))


def _draw_field(canvas: Canvas, field: FieldPlotData, y: float) -> None:
    pixels, result, examples = field
    scale = _get_field_scale(field)
    height, width = pixels.shape[:2]
    heading = _format_prediction(result.text or "empty", 30, result.confidence)
    canvas.draw_heading(heading, 0, y + 0.08)
    y += _LINE_HEIGHT
    canvas.draw_image(convert_to_rgb(pixels), 0, y, width * scale, height * scale)
    canvas.draw_box(0, y, width * scale, height * scale, LIGHT_GRAY)
    order = np.argsort([character.confidence for character in result.characters], kind="stable")
    annotated_indices = sorted(order[:_MAX_ANNOTATED_CHARACTERS].tolist())
    label_y = y + _MAX_FIELD_HEIGHT + _LINE_HEIGHT
    for index, character in enumerate(result.characters):
        color = BLUE if character.confidence >= _CONFIDENCE_THRESHOLD else ORANGE
        left, top, right, bottom = scale * np.clip(character.box, 0, [width, height] * 2)
        canvas.draw_box(left, y + top, right - left, bottom - top, color)
        if index not in annotated_indices:
            continue
        x = annotated_indices.index(index) * _CHARACTER_PITCH
        label_x = x + _CHARACTER_SIZE / 2
        canvas.axes.plot([(left + right) / 2, label_x], [y + bottom, label_y - 0.09], color, lw=0.5)
        label = truncate_text(character.text.replace(" ", "␣"), 4)
        canvas.draw_heading(label, label_x, label_y, ha="center")
        percent = format_percent(character.confidence)
        canvas.draw_text(percent, label_x, label_y + 0.16, color, size=7.5)
        for row, example in enumerate(examples[index]):
            tile_y = label_y + _LINE_HEIGHT + row * _CHARACTER_PITCH
            canvas.draw_tile(convert_to_rgb(example), x, tile_y, _CHARACTER_SIZE)


def cells(page: Any, corners: ArrayLike, texts: Iterable[str], confidences: ArrayLike) -> Figure:
    """Plot a page with its table cells outlined, beside the recognized texts in the same layout.

    Parameters
    ----------
    page : array-like, path or Pillow image
    corners : array-like of shape (..., 4, 2)
        The `corners` of a `pages.Table`.
    texts, confidences : iterable of str, array-like of float
        One per cell, in row-major order. Cells with a confidence below 0.9 are orange.

    Returns
    -------
    matplotlib.figure.Figure
    """
    pixels = decode_image(page)
    quads = np.reshape(corners, (-1, 4, 2))
    texts = list(texts)
    is_confident = np.ravel(confidences) >= _CONFIDENCE_THRESHOLD
    if not len(quads) == len(texts) == len(is_confident):
        raise ValueError(
            f"corners has {len(quads)} cells, but there are {len(texts)} texts and "
            f"{len(is_confident)} confidences."
        )
    # Crop the page to the cells' bounding box, with a margin.
    points = quads.reshape(-1, 2)
    margin = 0.04 * np.ptp(points, axis=0).max()
    bounds = [points.min(axis=0) - margin, points.max(axis=0) + margin]
    (left, top), (right, bottom) = np.clip(bounds, 0, pixels.shape[1::-1]).astype(int)
    crop_size = max(right - left, bottom - top)
    stride = math.ceil(crop_size / _MAX_TABLE_PIXELS)
    scale = _TABLE_SIZE / crop_size
    width, height = scale * (right - left), scale * (bottom - top)
    canvas = Canvas(2 * width + _TABLE_GAP, height + _TABLE_TOP)
    from matplotlib.collections import PolyCollection

    threshold = format_percent(_CONFIDENCE_THRESHOLD)
    title = f"{(~is_confident).sum():,} of {len(texts):,} cells are below {threshold}"
    canvas.draw_heading(title, 0, 0.1)
    crop = pixels[top:bottom:stride, left:right:stride]
    canvas.draw_image(convert_to_rgb(crop), 0, _TABLE_TOP, width, height)
    image_quads = scale * (quads + 0.5 - [left, top]) + [0, _TABLE_TOP]
    text_quads = image_quads + np.array([width + _TABLE_GAP, 0])
    for outlines, color in (image_quads, BLUE), (text_quads, LIGHT_GRAY):
        colors = np.where(is_confident, color, ORANGE).tolist()
        canvas.axes.add_collection(PolyCollection(list(outlines), fc="none", ec=colors, lw=0.7))
    for quad, text, confident in zip(text_quads, texts, is_confident, strict=True):
        if label := truncate_text(text, 30):
            cell_width, cell_height = np.linalg.norm(quad[[1, 3]] - quad[0], axis=1)
            font_size = 72 * min(0.6 * cell_height, 1.4 * cell_width / len(label), 0.2)
            x, y = quad.mean(axis=0)
            canvas.draw_text(label, x, y, BLACK if confident else ORANGE, size=font_size)
    return canvas.figure
