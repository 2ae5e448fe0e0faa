"""The data for a plot of results, with the training characters that each one resembles."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ivnet._estimator.base import create_context, get_model
from ivnet._imaging.decode import decode_image, decode_images, format_source_name
from ivnet._utils.context import ExecutionContext
from ivnet._utils.linalg import normalize_rows
from ivnet._utils.types import Array, Int64Array
from ivnet._validation.checks import check_number, require
from ivnet.fields._constraints import Choices, Pattern
from ivnet.fields._inputs import FieldInputs, list_images
from ivnet.fields._line_images import LineImages
from ivnet.fields._line_store import CHARACTERS_PER_FIELD
from ivnet.fields._model import FieldModel
from ivnet.fields._reader import FieldReader
from ivnet.fields._reading import explain_fields, map_fields
from ivnet.fields._results import Reading


class FieldPlotData(NamedTuple):
    """An image, its result, and for each character the patches of its highest-weight references."""

    pixels: Array
    reading: Reading
    examples: list[list[Array]]


def build_plot_data(
    reader: FieldReader,
    images: Any,
    training_images: Any,
    examples: int,
    max_images: int,
    pattern: Pattern,
    choices: Choices,
) -> list[FieldPlotData]:
    """Recognize `images`, and collect up to `examples` training patches for each character."""
    model, context = get_model(reader), create_context(reader)
    sources = list_images(images)
    check_number("len(images)", len(sources), 1, max_images)
    if training_images is not None:
        training_images = list_images(training_images)
        require(
            len(training_images) == model.n_samples,
            f"training_images has {len(training_images):,} images, but the reader was trained on "
            f"{model.n_samples:,}. Pass all of them, in order.",
        )

    def get_patches(character_ids: Int64Array) -> list[Array]:
        is_added = (
            model.extension and np.isin(character_ids, model.extension.lines.character_ids).any()
        )
        part = model.extension if model.extension and is_added else model
        if training_images is not None:
            return [_find_patch(part, training_images, i, context) for i in character_ids]
        store = part.thumbnails
        return list(store.get_images(character_ids[np.isin(character_ids, store.sample_ids)]))

    names = [format_source_name(source, index) for index, source in enumerate(sources)]
    inputs = FieldInputs(decode_images(sources), names=names)
    explain_characters = partial(explain_fields, by_character=True)
    pairs = map_fields(model, inputs, pattern, choices, explain_characters, context)
    plot_data = []
    for image, (result, explanation) in zip(inputs.sources, pairs, strict=True):
        rows = range(len(result.characters))
        patches = [get_patches(explanation.answer.examples(row, examples)[0]) for row in rows]
        plot_data.append(FieldPlotData(image, result, patches))
    return plot_data


def _find_patch(
    model: FieldModel, training_images: list[Any], character_id: int, context: ExecutionContext
) -> Array:
    """Crop the frame of a training image that is nearest to the reference `character_id`."""
    index = character_id // CHARACTERS_PER_FIELD
    images = [decode_image(training_images[index], index=index)]
    any_text = model.lines.texts.select_texts(np.zeros(1, np.int64))
    grids = model.search_lines(images, any_text, context)[1].grids
    knots = np.zeros((len(grids), 1, 4), np.float32)
    lines = LineImages.from_grids(
        images,
        np.zeros(len(grids), np.int64),
        grids,
        knots,
        model.line_search.stroke_radius,
        context,
    )
    embeddings, starts = model.window_encoder.encode_lines(lines, context)
    require(len(embeddings), f"training_images[{index}] was not used in training.")
    references = model.search.references
    reference = references.sums[np.argmax(references.sample_ids == character_id)]
    frame = np.argmax(normalize_rows(embeddings, context) @ reference)
    return np.asarray(lines.crop_patches(lines.get_frame_columns(starts)[[frame]])[0])
