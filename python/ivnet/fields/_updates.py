"""The update of a frame classifier by one call's lines.

An update depends only on its arguments. So repeating the updates without some fields gives exactly
the classifier that would have resulted had those fields never been added.
"""

import numpy as np

from ivnet._utils.context import ExecutionContext
from ivnet._utils.types import Array, Int64Array
from ivnet.fields._clustering import find_prototypes
from ivnet.fields._frame_classifier import FIRST_CHARACTER, FrameClassifier, Schedule
from ivnet.fields._line_store import LineKind, LineStore

UNKNOWN_CHARACTER = "\ufffd"

# Each pair is for lines whose characters are all known, and all new.
_LEARNING_RATES = (0.007, 0.02)
_EPOCHS = (3, 4)
_MAX_NEW_CELLS = (384, 1536)
_CHARACTERS_PER_CELL = 8
# Predictions may be wrong, so they are learned briefly, and a few of them slowly.
_PREDICTION_EPOCHS = 2
_HALF_RATE_FIELD_COUNT = 100
_ADAM_EPSILON = 0.02
# Batches grow with the number of lines, so that an epoch has about this many steps. Noisy
# steps would degrade known characters, and new ones need many.
_STEPS_PER_EPOCH = (100, 400)
_BATCH_SIZE_RANGE = (8, 64)
# Earlier lines are mixed in, so that they are not forgotten: as many, and at least this number.
_MIN_REHEARSALS = 64
# The range of the total number of cells.
_MIN_CELLS = 2048
_MAX_CELLS = 6000
# Each correction is presented again until its loss is below this. One that conflicts with similar
# fields then gets cells of its own.
_MAX_CORRECTION_LOSS = 0.05
_CORRECTION_ROUNDS = 5
_EXEMPLAR_ROUNDS = 3
_CORRECTION_REPEATS = 4
# A class that no text has is ignored if it is detected in this fraction of the latest lines.
_MIN_IGNORED_RATE = 0.03
_DETECTION_LINES = 300


def update_classifier(
    classifier: FrameClassifier,
    lines: LineStore,
    is_new: Array,
    is_correction: Array,
    are_predictions: bool,
    context: ExecutionContext,
) -> FrameClassifier:
    """Learn the `lines` that are new, rehearse the others, and make every correction hold."""
    if not is_new.any():
        return classifier
    novelty = classifier.compute_novelty(lines.texts.select_texts(np.flatnonzero(is_new)))
    alphabet = np.union1d(classifier.alphabet, lines.alphabet)
    classifier = classifier.with_alphabet(alphabet[alphabet != UNKNOWN_CHARACTER])
    classifier = _add_cells(classifier, lines, is_new, novelty, context)
    encoded = lines.encode_for(classifier)
    rate = float(np.interp(novelty, (0, 1), _LEARNING_RATES))
    step_count = np.interp(novelty, (0, 1), _STEPS_PER_EPOCH)

    def fit_lines(
        classifier: FrameClassifier, indices: Int64Array, epochs: int, rate: float
    ) -> FrameClassifier:
        others = np.setdiff1d(np.arange(len(lines)), indices)
        count = max(len(indices), _MIN_REHEARSALS // epochs) if len(others) else 0
        order = [
            context.random.permutation(np.r_[indices, context.random.choice(others, count)])
            for _ in range(epochs)
        ]
        batch_size = int(np.clip(len(indices) // step_count, *_BATCH_SIZE_RANGE))
        schedule = Schedule(batch_size, rate, _ADAM_EPSILON)
        return classifier.fit_output_layer(encoded, np.concatenate(order), schedule, context)

    epochs, new_rate = round(np.interp(novelty, (0, 1), _EPOCHS)), rate
    if are_predictions:
        field_count = len(np.unique(lines.sample_ids[is_new]))
        epochs, new_rate = _PREDICTION_EPOCHS, rate / (1 + _HALF_RATE_FIELD_COUNT / field_count)
    trained = fit_lines(classifier, np.flatnonzero(is_new), epochs, new_rate)
    classifier = _restore_absent_classes(trained, classifier, lines)
    indices = np.flatnonzero(is_correction & (lines.kinds != LineKind.DISTORTED))
    corrections = lines.select_lines(indices).encode_for(classifier)
    for round_index in range(_CORRECTION_ROUNDS + _EXEMPLAR_ROUNDS):
        losses, _ = classifier.align_texts(corrections, context)
        failures = indices[(losses > _MAX_CORRECTION_LOSS) & np.isfinite(losses)]
        if not len(failures):
            break
        if round_index < _CORRECTION_ROUNDS:
            classifier = fit_lines(classifier, failures, _CORRECTION_REPEATS, rate)
        else:
            failed_lines = lines.select_lines(failures).encode_for(classifier)
            classifier = classifier.add_exemplars(failed_lines, context)
    return classifier


def _restore_absent_classes(
    trained: FrameClassifier, original: FrameClassifier, lines: LineStore
) -> FrameClassifier:
    """Keep detecting what the training images lack, such as a minus, to lower the confidence.

    A class that they often hold, although their texts do not, is one that the user ignores.
    """
    classes = FIRST_CHARACTER + np.arange(len(trained.alphabet))
    absent = np.setdiff1d(classes, trained.encode_texts(lines.texts)[0])
    absent = absent[original.weights[..., absent].any(axis=(0, 1))]
    indices = np.flatnonzero(lines.kinds == LineKind.BEST)[-_DETECTION_LINES:]
    if not (len(absent) and len(indices)):
        return trained
    best_lines = lines.select_lines(indices).encode_for(trained)
    rates = trained.restore_outputs(original, absent).find_detections(best_lines).mean(axis=0)
    return trained.restore_outputs(original, absent[rates[absent] < _MIN_IGNORED_RATE])


def _add_cells(
    classifier: FrameClassifier,
    lines: LineStore,
    is_new: Array,
    novelty: float,
    context: ExecutionContext,
) -> FrameClassifier:
    n_cells = len(classifier.prototypes)
    max_count = round(np.interp(novelty, (0, 1), _MAX_NEW_CELLS))
    count = min(lines.text_lengths[is_new].sum() // _CHARACTERS_PER_CELL, max_count)
    count = min(max(count, _MIN_CELLS - n_cells), _MAX_CELLS - n_cells)
    if count <= 0:
        return classifier
    prototypes = find_prototypes(
        lines.embeddings[is_new.repeat(lines.frame_counts)], count, context
    )
    return classifier.add_cells(prototypes, lines.embeddings, context)
