"""Adapts a reader to unlabelled fields, by training it on its own most confident results.

A model reproduces whatever it was trained on, right or wrong. So each field's text and confidence
come from a model that has learned only the other half of the fields.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ivnet._utils.context import ExecutionContext
from ivnet._utils.types import Array, Int64Array
from ivnet.fields._constraints import Pattern
from ivnet.fields._examination import LabelledFields, TextOrigin
from ivnet.fields._inputs import FieldInputs
from ivnet.fields._model import TRANSCRIBED, FieldModel
from ivnet.fields._reading import read_fields
from ivnet.fields._sequences import LabelSequences
from ivnet.fields._training import learn_fields

# More fields than this gain little.
MAX_SELF_TRAINING_FIELDS = 3000
# Each step trains on one half of the fields, and reads the other.
_STEP_COUNT = 4
_LEARNED_FRACTION = 0.85
_SMALL_BATCH_SIZES = (100, 300)
_STEP_AUGMENT_FRACTION = 0.3
_FINAL_AUGMENT_FRACTION = 0.6
# The initial model's weight in each vote equals that of a model that has learned this many fields.
_PRIOR_FIELD_COUNT = 30
# A result that is to be learned is worth a longer search.
_EXIT_ODDS = 10_000


class FieldGroup(NamedTuple):
    """The indices of the fields that share a pattern and choices."""

    indices: Int64Array
    pattern: Pattern
    choices: Sequence[str] | None


def self_train_model(
    model: FieldModel,
    inputs: FieldInputs,
    groups: Sequence[FieldGroup],
    context: ExecutionContext,
) -> FieldModel:
    """Add `inputs`, each of which is in one of `groups`, as one update."""
    context = model.seed_context(context)
    count = len(inputs.sources)
    indices = context.random.permutation(_find_new_fields(model, inputs, context))
    indices = indices[:MAX_SELF_TRAINING_FIELDS]
    texts, confidences = np.full(count, "", object), np.zeros(count)

    def record_votes(votes: dict[int, dict[str, float]], weight: float) -> None:
        for index, vote in votes.items():
            texts[index], confidences[index] = _combine_votes(initial_votes[index], vote, weight)

    def learn_texts(candidates: Int64Array, fraction: float, augment_fraction: float) -> FieldModel:
        selected = _select_confident(candidates[texts[candidates] != ""], confidences, fraction)
        sequences = LabelSequences.from_strings(texts.tolist())
        fields = LabelledFields(
            inputs.sources,
            sequences,
            model.n_samples,
            selected,
            TextOrigin.PREDICTION,
            augment_fraction,
        )
        return learn_fields(model, fields, context)

    def read_votes(reader: FieldModel, selected: Int64Array) -> dict[int, dict[str, float]]:
        # A small batch gains little, so its votes start from the results that `read` gives.
        is_small = len(indices) <= _SMALL_BATCH_SIZES[0]
        reader = reader if is_small else _prolong_search(reader)
        return _read_votes(reader, inputs, groups, selected, context)

    initial_votes = read_votes(model, indices)
    record_votes(initial_votes, 0)
    learned, held_out = indices[::2], indices[1::2]
    for _ in range(_STEP_COUNT):
        weight = len(learned) / (len(learned) + _PRIOR_FIELD_COUNT)
        reader = learn_texts(learned, _LEARNED_FRACTION, _STEP_AUGMENT_FRACTION)
        record_votes(read_votes(reader, held_out), weight)
        learned, held_out = held_out, learned
    earlier = np.pad(model.max_confidences, (0, model.n_samples - len(model.max_confidences)))
    # A result that is not learned may change, which helps only if many others are learned.
    fraction = float(np.interp(len(indices), _SMALL_BATCH_SIZES, (1, _LEARNED_FRACTION)))
    adapted = learn_texts(indices, fraction if len(indices) > 1 else 0, _FINAL_AUGMENT_FRACTION)
    return replace(adapted, max_confidences=np.r_[earlier, confidences])


def _find_new_fields(model: FieldModel, inputs: FieldInputs, context: ExecutionContext) -> Array:
    """Return the index of each distinct image, unless the model has its transcription."""
    index = model.sample_index
    batches = inputs.iter_batches(range(len(inputs.sources)))
    hashes = np.concatenate([index.hash_samples(images, context) for _, images in batches])
    hashes, indices = np.unique(hashes, return_index=True)
    return np.sort(indices[~np.isin(hashes, index.hashes[index.labels == TRANSCRIBED])])


def _prolong_search(model: FieldModel) -> FieldModel:
    return replace(
        model,
        line_search=replace(model.line_search, exit_odds=_EXIT_ODDS),
        extension=model.extension and _prolong_search(model.extension),
    )


def _read_votes(
    model: FieldModel,
    inputs: FieldInputs,
    groups: Sequence[FieldGroup],
    indices: Int64Array,
    context: ExecutionContext,
) -> dict[int, dict[str, float]]:
    """Return the confidence of each plausible text, for the fields at `indices`."""
    votes = {}
    for members, pattern, choices in groups:
        selected = np.intersect1d(members, indices).tolist()
        results = read_fields(model, inputs.select_images(selected), pattern, choices, context)
        for index, result in zip(selected, results, strict=True):
            votes[index] = {result.text: result.confidence, **dict(result.alternatives)}
    return votes


def _combine_votes(
    initial: dict[str, float], adapted: dict[str, float], weight: float
) -> tuple[str, float]:
    """Return the best text and its confidence, where `adapted` has the share `weight`."""
    vote = {
        text: (1 - weight) * initial.get(text, 0) + weight * adapted.get(text, 0)
        for text in initial | adapted
    }
    text, confidence = max(vote.items(), key=lambda item: item[1])
    # Training on predictions suppresses faint marks, so a longer initial text keeps its share.
    longer = sum(share for other, share in initial.items() if len(other) > len(text))
    return text, float(np.clip(1 - longer, 0, confidence))


def _select_confident(candidates: Int64Array, confidences: Array, fraction: float) -> Int64Array:
    order = np.argsort(-confidences[candidates], kind="stable")
    return np.sort(candidates[order[: int(fraction * len(candidates))]])
