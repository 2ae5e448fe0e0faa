"""The conversion of a reader that has labelled windows, as in format 2, but no output layer."""

from typing import Any

import numpy as np

from ivnet import _core
from ivnet._utils.context import ExecutionContext
from ivnet._utils.threads import count_threads
from ivnet.fields._calibration import ConfidenceCalibrator
from ivnet.fields._frame_classifier import FrameClassifier
from ivnet.fields._language_model import BigramCounts
from ivnet.fields._line_search import LineSearch
from ivnet.fields._line_store import CHARACTERS_PER_FIELD, LineKind, LineStore
from ivnet.fields._model import FieldModel
from ivnet.fields._window_encoder import SlidingWindowEncoder

# Such a model's margins are larger than those of one that CTC trained.
_CONFIDENCE_SCALE = 0.75
# Touching characters are closer than their mean width.
_PITCH_SCALE = 0.85


def convert_window_model(values: dict[str, Any]) -> FieldModel:
    """Return the model whose first update is the references, each as a line of one frame."""
    old_encoder, old_classifier = values["slider"], values["scorer"]
    encoder = SlidingWindowEncoder(
        old_encoder["encoder"],
        old_encoder["axes"],
        len(old_encoder["offsets"]),
        old_encoder["constant"],
        old_classifier["projection"],
    )
    references = old_classifier["search"].references
    is_character = references.labels > 0  # Class 0 was the blank.
    lines = LineStore(
        values["alphabet"],
        _core.quantize_directions(references.sums),
        np.ones(len(references), np.int64),
        is_character.astype(np.int64),
        references.sample_ids // CHARACTERS_PER_FIELD,
        np.full(len(references), LineKind.DISTORTED, np.int8),
        references.labels[is_character] - 1,
        np.zeros(is_character.sum(), np.int32),
        references.sample_ids[is_character],
    ).select_lines(np.arange(len(references)))
    counts, record = values["succession"]["counts"], values["record"]
    model = FieldModel(
        values["settings"],
        LineSearch.create_initial(uses_foreground=True),
        encoder,
        FrameClassifier.create_empty(encoder.embedding_size),
        None,
        np.zeros(1, np.int64),
        lines,
        BigramCounts(values["alphabet"], counts) if len(counts) else BigramCounts.create_empty(),
        ConfidenceCalibrator.from_prior(
            _CONFIDENCE_SCALE * ConfidenceCalibrator.from_prior().weights
        ),
        record["ledger"],
        record["unaligned"],
        record["kept"],
        values["seed"],
        np.empty(0),
        # Half of a character's width, in frames that were half as far apart, is its whole width.
        min_pitch=_PITCH_SCALE * float(np.average(values["reaches"], weights=values["counts"])),
    )
    return model.apply_updates(0, ExecutionContext(count_threads(None)))
