"""Reading of fields in batches, and the explanation of their characters."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

import numpy as np

from ivnet import _core
from ivnet._utils.context import ExecutionContext
from ivnet._utils.errors import InputError
from ivnet._utils.linalg import normalize_rows, sum_by_group
from ivnet._utils.types import Array
from ivnet._validation.checks import require
from ivnet.fields._constraints import Choices, Pattern, compile_constraints, list_choices
from ivnet.fields._inputs import FieldInputs
from ivnet.fields._line_store import CHARACTERS_PER_FIELD
from ivnet.fields._model import FieldModel
from ivnet.fields._references import find_neighbors
from ivnet.fields._results import NBestLists, Reading
from ivnet.fields._sequences import get_segment_ids, iter_slices
from ivnet.interpolating import Evidence, Explanation

Result = TypeVar("Result")
ResultFunction = Callable[[FieldModel, NBestLists, ExecutionContext], list[Result]]

_FIELDS_PER_THREAD = 128
# An extension has not seen the model's characters, so its result needs this many times the odds.
_EXTENSION_ODDS = 20


def map_fields(
    model: FieldModel,
    inputs: FieldInputs,
    pattern: Pattern,
    choices: Choices,
    function: ResultFunction[Result],
    context: ExecutionContext,
) -> list[Result]:
    """Read `inputs` in chunks, and concatenate the results of `function` for each."""
    automata = _compile_automata(model, pattern, choices)
    chunk_size = _FIELDS_PER_THREAD * context.threads
    results = []
    for chunk in context.iter_chunks(len(inputs.sources), chunk_size, "reading"):
        for batch in inputs.iter_batches(range(chunk.start, chunk.stop)):
            outputs, bounds = [], model.find_max_confidences(batch[1], context)
            for part, automaton in automata.items():
                read_images = partial(part.read_images, automaton=automaton, context=context)
                n_best = inputs.apply_engine(read_images, *batch)
                outputs.append((part, n_best._replace(max_confidences=bounds)))
            candidates = [function(*output, context) for output in outputs]
            winners = _choose_models(outputs)
            results += [candidates[winner][field] for field, winner in enumerate(winners)]
    return results


def _compile_automata(
    model: FieldModel, pattern: Pattern, choices: Choices
) -> dict[FieldModel, _core.Automaton | None]:
    """Return the constraints for the model and any extension, unless one cannot satisfy them."""
    if not model.extension:
        return {model: compile_constraints(model.characters, pattern, choices)}
    choices = list_choices(choices)
    compile_constraints(model.characters, pattern, choices)  # Reports errors and unusable choices.
    automata = {}
    for part in model, model.extension:
        with suppress(ValueError), warnings.catch_warnings(action="ignore"):
            automata[part] = compile_constraints(part.own_characters, pattern, choices)
    require(automata, "No training text mixes the characters that pattern or choices requires.")
    return automata


def _choose_models(outputs: list[tuple[FieldModel, NBestLists]]) -> list[int]:
    """Return for each field the index of the model whose result stands."""
    (model, n_best), *others = outputs
    if not others:
        return [0] * len(n_best.features)
    ((extension, added_n_best),) = others
    confidences = n_best.compute_confidences(model.calibrator)
    added_confidences = added_n_best.compute_confidences(extension.calibrator)
    # The model may be confident that a field of other characters is empty, so then the
    # extension only needs to be more probably right than wrong.
    is_empty = np.diff(n_best.character_starts) == 0
    confidences[is_empty] = confidences[is_empty].clip(max=1 / (1 + _EXTENSION_ODDS))
    weighted = _EXTENSION_ODDS * confidences
    is_better = added_confidences > weighted / (weighted + 1 - confidences)
    is_added = model.find_added_texts(added_n_best.select_best_texts())
    return [*map(int, is_added & is_better)]


def read_fields(
    model: FieldModel,
    inputs: FieldInputs,
    pattern: Pattern,
    choices: Choices,
    context: ExecutionContext,
) -> list[Reading]:
    """Return each field's result. That of an invalid image has no text, and a confidence of 0."""
    if (on_error := inputs.on_error) is None:
        return map_fields(model, inputs, pattern, choices, _build_readings, context)
    errors: dict[int, InputError] = {}  # Collected, so that `on_error` receives them in order.
    inputs = inputs._replace(on_error=errors.__setitem__)
    results = map_fields(model, inputs, pattern, choices, _build_readings, context)
    for index in sorted(errors):
        on_error(index, errors[index])
        results[index] = Reading("", 0.0, (), ())
    return results


def explain_fields(
    model: FieldModel, n_best: NBestLists, context: ExecutionContext, by_character: bool = False
) -> list[tuple[Reading, Explanation]]:
    """Return results and explanations. Their samples are sample IDs, or else character IDs."""
    embeddings = normalize_rows(n_best.embeddings, context)
    names = np.append(model.own_characters, "")  # The blank's label is -1.

    def compute_evidence(labels: Array, probabilities: Array) -> list[Evidence]:
        members, weights = find_neighbors(model.search, embeddings, labels, context)
        character_ids = np.where(members >= 0, model.search.references.sample_ids[members], -1)
        samples = character_ids if by_character else character_ids // CHARACTERS_PER_FIELD
        columns: list[Array] = [names[labels], probabilities, members, weights, samples]
        spans = iter_slices(n_best.character_starts)
        return [Evidence(*(column[span] for column in columns)) for span in spans]

    probabilities, competitor_probabilities, competitors = (
        n_best.characters[:, 4:].astype(np.float64).T
    )
    answers = compute_evidence(n_best.select_best_texts().labels, probabilities)
    runners_up = compute_evidence(competitors.astype(np.int32), competitor_probabilities)
    explanations = map(Explanation, answers, runners_up)
    return list(zip(_build_readings(model, n_best, context), explanations, strict=True))


def embed_fields(_: FieldModel, n_best: NBestLists, context: ExecutionContext) -> list[Array]:
    """Return for each field the sum of its characters' unit embeddings."""
    field_ids = get_segment_ids(n_best.character_starts)
    embeddings = normalize_rows(n_best.embeddings, context)
    return list(sum_by_group(field_ids, embeddings, len(n_best.features)))


def _build_readings(model: FieldModel, n_best: NBestLists, _: ExecutionContext) -> list[Reading]:
    return n_best.build_readings(n_best.compute_confidences(model.calibrator))
