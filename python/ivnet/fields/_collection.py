"""Turns labelled fields into training lines: it finds each text's line, and distorts it."""

from typing import NamedTuple

import numpy as np
from PIL import Image

from ivnet import _core
from ivnet._utils.context import ExecutionContext
from ivnet._utils.types import Array, Int64Array, UInt8Array
from ivnet.fields._line_images import LineImages, draw_distortions
from ivnet.fields._line_search import LineHypotheses
from ivnet.fields._line_store import LineKind, LineStore
from ivnet.fields._model import THUMBNAIL_SIZE, FieldModel
from ivnet.fields._sequences import LabelSequences, compute_starts

# A transcription's deficit is how much less probable it is than the best text, in nats.
_MAX_DEFICIT = 10
_MAX_DEFICIT_PER_CHARACTER = 3
# A character with at most this many examples is not recognized reliably.
_RARE_COUNT = 5
_MAX_DEFICIT_PER_RARE_CHARACTER = 20
# A higher median deficit per character suggests that the texts are offset from their images.
_MAX_MEDIAN_DEFICIT = 5
# A correction may also override one character that was recognized with high confidence.
_CORRECTION_TOLERANCE = 20
# The first hypothesis is learned too if its height is within this log ratio of the best one's.
_MAX_HEIGHT_DIFFERENCE = 0.4
_MAX_OTHER_LINES = 2


class LineSelection(NamedTuple):
    """The grids to train on, by ascending index of their fields."""

    field_ids: Int64Array
    grids: list[_core.LineGrid]
    kinds: Array
    has_text: Array


def find_matching_fields(
    hypotheses: LineHypotheses,
    best: Int64Array,
    texts: LabelSequences,
    known: LineStore,
    is_correction: bool,
) -> Array:
    """Return whether each text matches its image, by a model that has learned `known` lines."""
    deficits = (hypotheses.get_feature("log_probability") - hypotheses.log_likelihoods)[best]
    lengths = texts.lengths
    is_rare = known.count_characters(texts.alphabet) <= _RARE_COUNT
    rare_counts = np.bincount(texts.text_ids, is_rare[texts.labels], len(lengths))
    tolerances = _MAX_DEFICIT + lengths * _MAX_DEFICIT_PER_CHARACTER
    tolerances = tolerances + rare_counts * _MAX_DEFICIT_PER_RARE_CHARACTER
    # The zeros prevent two or three fields from determining their own tolerance.
    is_used = np.isfinite(deficits) & (lengths > 0)
    median = np.median(np.r_[deficits[is_used] / lengths[is_used], 0, 0, 0])
    if not is_correction:
        # While the classifier is inaccurate, correct transcriptions have deficits too.
        tolerances = tolerances + 2 * lengths * max(median, 0)
    elif median < _MAX_MEDIAN_DEFICIT:
        tolerances = tolerances + _CORRECTION_TOLERANCE
    has_content = hypotheses.get_feature("is_empty") == 0
    has_content |= hypotheses.get_feature("log_foreground") == 0  # It follows the first proposal.
    is_blank = ~np.logical_or.reduceat(has_content, hypotheses.starts[:-1])
    # Whatever a field holds, it may be meant to be ignored.
    return np.asarray(((deficits <= tolerances) & ~is_blank) | (lengths == 0))


def _select_grids(
    hypotheses: LineHypotheses, best: Int64Array, texts: LabelSequences, copy_counts: Int64Array
) -> LineSelection:
    """Choose each field's grids, with `copy_counts` distorted ones; none if that is negative."""
    grids, rows = hypotheses.grids, []
    is_empty = hypotheses.get_feature("is_empty")
    lengths = texts.lengths
    for field in np.flatnonzero(copy_counts >= 0).tolist():
        index, indices = best[field], range(*hypotheses.starts[field : field + 2])
        same_line = [
            other
            for other in indices
            if grids[other].source == grids[index].source
            and grids[other].is_same_line(grids[index])
        ]
        # Reading usually ends at the first hypothesis of the line, so that one is learned too.
        first_spacing, spacing = (grids[i].columns[:, 3].mean() for i in (same_line[0], index))
        is_similar = abs(np.log(first_spacing / spacing)) < _MAX_HEIGHT_DIFFERENCE
        sources = [index, *(same_line[:1] if is_similar and same_line[0] != index else [])]
        others = [
            other
            for other in indices
            if not (is_empty[other] or other in (same_line if lengths[field] else sources))
        ]
        rows.append((field, index, LineKind.BEST, True))
        rows += [(field, other, LineKind.OTHER, True) for other in sources[1:]]
        rows += [(field, other, LineKind.OTHER, False) for other in others[:_MAX_OTHER_LINES]]
        copies = np.resize(sources, copy_counts[field])
        rows += [(field, other, LineKind.DISTORTED, True) for other in copies]
    field_ids, grid_ids, kinds, has_text = np.array(rows, np.int64).reshape(-1, 4).T
    return LineSelection(field_ids, [grids[i] for i in grid_ids], kinds, has_text > 0)


def collect_lines(
    model: FieldModel,
    images: list[Array],
    hypotheses: LineHypotheses,
    best: Int64Array,
    texts: LabelSequences,
    sample_ids: Int64Array,
    copy_counts: Int64Array,
    context: ExecutionContext,
) -> tuple[LineStore, LineImages]:
    """Sample and encode each field's lines. Those that are too short for their text are omitted."""
    field_ids, grids, kinds, has_text = _select_grids(hypotheses, best, texts, copy_counts)
    knots = draw_distortions(len(kinds), context.random)
    knots[kinds != LineKind.DISTORTED] = 0
    lines = LineImages.from_grids(
        images, field_ids, grids, knots, model.line_search.stroke_radius, context
    )
    embeddings, starts = model.window_encoder.encode_lines(lines, context)
    texts = texts._replace(starts=np.append(texts.starts, texts.starts[-1]))  # Add an empty text.
    texts = texts.select_texts(np.where(has_text, field_ids, len(images)))
    store = LineStore.from_lines(embeddings, starts, texts, sample_ids[field_ids], kinds)
    # A repeated character needs a blank frame before it.
    is_repeat = (np.diff(texts.labels) == 0) & (np.diff(texts.text_ids) == 0)
    min_frames = texts.lengths + np.bincount(texts.text_ids[1:], is_repeat, len(kinds))
    indices = np.flatnonzero(store.frame_counts >= np.maximum(min_frames, 1))
    return store.select_lines(indices), lines.select_lines(indices)


def crop_thumbnails(lines: LineImages, store: LineStore) -> tuple[Int64Array, UInt8Array]:
    """Return the ascending ID and the image of each character of `lines`, which `store` holds."""
    character_ids, indices = np.unique(store.character_ids, return_index=True)
    columns = lines.get_frame_columns(compute_starts(store.frame_counts))
    patches = lines.crop_patches(columns[store.character_frames[indices]])
    size = (THUMBNAIL_SIZE,) * 2
    images = [Image.fromarray(patch).resize(size, Image.Resampling.BILINEAR) for patch in patches]
    return character_ids, np.array(images, np.uint8).reshape(-1, *size)
