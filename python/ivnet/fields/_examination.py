"""What a model finds in labelled fields before it learns them: their lines, and its own errors."""

from enum import Enum, auto
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ivnet._estimator.sample_index import compute_hashes
from ivnet._utils.context import ExecutionContext
from ivnet._utils.types import Array, Float32Array, Int64Array
from ivnet.fields._collection import collect_lines, find_matching_fields
from ivnet.fields._inputs import FieldInputs
from ivnet.fields._line_images import LineImages
from ivnet.fields._line_search import LineHypotheses
from ivnet.fields._line_store import LineStore
from ivnet.fields._model import FieldModel
from ivnet.fields._sequences import LabelSequences

_BATCH_SIZE = 512


class TextOrigin(Enum):
    """How far the texts of a training call can be trusted."""

    INITIAL = auto()
    """Transcriptions for a new model."""
    CORRECTION = auto()
    """Transcriptions that may contradict a confident result."""
    PREDICTION = auto()
    """The model's own results."""


class LabelledFields(NamedTuple):
    """The fields of one training call. `images[0]` gets the sample ID `first_id`."""

    images: list[Any]
    texts: LabelSequences
    first_id: int
    indices: Int64Array
    """The fields that this model learns."""
    origin: TextOrigin
    augment_fraction: float = 1
    """Scales the model's `augment` in an update."""


class Examination(NamedTuple):
    """The findings for one batch of fields."""

    sample_ids: Int64Array
    hashes: Int64Array
    image_heights: Int64Array
    hypotheses: LineHypotheses
    is_aligned: Array
    lines: LineStore
    line_images: LineImages
    """Those of `lines`, or none if they are not needed."""
    confidence_features: Float32Array
    is_correct: Array
    is_held_out: Array
    """Whether the field is new to the model, and has only characters that the model reads."""


def examine_fields(
    examiner: FieldModel,
    learner: FieldModel,
    fields: LabelledFields,
    indices: Int64Array,
    copy_counts: Int64Array,
    context: ExecutionContext,
) -> list[Examination]:
    """Find and check the lines of the fields at `indices`, and encode them for `learner`."""
    inputs = FieldInputs(fields.images)
    # A model without samples may still train its own encoder on the line images.
    keeps_images = learner.params.keep_images or not len(examiner.lines)

    def examine_batch(batch: list[int], images: list[Array]) -> Examination:
        texts = fields.texts.select_texts(np.array(batch))
        sample_ids = fields.first_id + np.array(batch)
        search_lines = partial(examiner.search_lines, texts=texts, context=context)
        n_best, hypotheses = inputs.apply_engine(search_lines, batch, images)
        best = examiner.line_search.select_best(hypotheses)
        is_correction = fields.origin is TextOrigin.CORRECTION
        is_aligned = find_matching_fields(
            hypotheses, best, texts, examiner.current_lines, is_correction
        )
        counts = np.where(is_aligned, copy_counts[batch], -1)
        lines, line_images = collect_lines(
            learner, images, hypotheses, best, texts, sample_ids, counts, context
        )
        is_aligned &= np.isin(sample_ids, lines.sample_ids) | (texts.lengths == 0)

        hashes = compute_hashes(images, context, include_color=False)
        is_held_out = ~np.isin(hashes, examiner.sample_index.hashes)
        is_held_out &= examiner.count_unknown_characters(texts) == 0
        return Examination(
            sample_ids,
            hashes,
            np.array([*map(len, images)]),
            hypotheses,
            is_aligned,
            lines,
            line_images if keeps_images else line_images.select_lines(best[:0]),
            n_best.features,
            np.array(n_best.get_best_texts()) == texts.to_strings(),
            is_held_out,
        )

    return [
        examine_batch(*batch)
        for chunk in context.iter_chunks(len(indices), _BATCH_SIZE, "learning")
        for batch in inputs.iter_batches(indices[chunk].tolist())
    ]
