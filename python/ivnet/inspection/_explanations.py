"""Names and draws the training samples that support a model's predictions."""

import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ivnet import plot as figures
from ivnet._estimator.base import create_context
from ivnet._estimator.sample_index import SampleIndex
from ivnet._inference import ReadoutModel
from ivnet._utils.errors import AmbiguousInputError, ErrorHandler, raise_error
from ivnet._utils.text import format_count
from ivnet._utils.types import Int64Array, StrPath
from ivnet._validation.checks import require
from ivnet.datasets import Dataset
from ivnet.fields import FieldInputs, FieldModel, explain_fields, map_fields
from ivnet.interpolating import Evidence
from ivnet.neocognitron import ImageModel
from ivnet.output import ArgumentError, check_figure_path, save_figure
from ivnet.prediction import Predictor, get_labels
from ivnet.serialization import build_estimator, iter_steps


@dataclass(frozen=True)
class ExplainedLabel:
    """A label or character, and the names and weights of the training samples that support it."""

    label: str
    confidence: float
    examples: list[tuple[str, float]]


@dataclass(frozen=True)
class InputExplanation:
    """The explained prediction for one input."""

    name: str
    prediction: ExplainedLabel
    """For a field, the whole text, which has no examples of its own."""
    runner_up: ExplainedLabel | None
    characters: list[ExplainedLabel] | None
    """For a field, each character of the text."""


def explain_files(
    predictor: Predictor,
    inputs: Sequence[StrPath],
    training_data: Sequence[StrPath] = (),
    *,
    top: int = 4,
    plot: StrPath | None = None,
    layers: StrPath | None = None,
    overwrite: bool = False,
    on_error: ErrorHandler | None = None,
    **options: Any,
) -> Iterator[InputExplanation]:
    """Find the training samples with the highest weight in each prediction.

    Parameters
    ----------
    predictor : Predictor
        Any model but TAM, which stores no samples. Its constraint is ignored.
    inputs : sequence of path
    training_data : sequence of path
        The model's training sets, in any order; samples are found by content. They are needed to
        name samples that were fitted in Python, and to draw any that the model does not store.
    top : int
        The number of examples for each label.
    plot, layers : path, optional
        PNG, PDF or SVG files: of each input beside its examples, and of every layer's response to
        one input. They are written before this function returns.
    overwrite : bool
        Replace an existing `plot` or `layers`.
    on_error : callable, optional
        Called with the error of each invalid input, which is skipped. By default it is raised.
    **options
        Options of `ivnet.datasets.load` and `iter_inputs`.

    Returns
    -------
    iterator of InputExplanation
    """
    if plot and layers and Path(plot).resolve() == Path(layers).resolve():
        raise ArgumentError("`plot` and `layers` need different files")
    figure_paths = [Path(path) for path in (plot, layers) if path]
    for path in figure_paths:
        check_figure_path(path, [predictor.name, *inputs, *training_data], overwrite)
    model, model_input, n_jobs = predictor.model, predictor.input, predictor.n_jobs
    if not isinstance(model, FieldModel | ReadoutModel):
        raise ValueError("a TAM network stores no samples, so it cannot show any")
    if layers and not isinstance(model, ImageModel):
        raise ValueError("a figure of layers needs a neocognitron for single characters")
    *_, last = iter_steps(predictor.stored)
    estimator = build_estimator(last).set_params(n_jobs=n_jobs, verbose=False)

    train_options = options | {"split": "train"}
    sets = [model_input.load_dataset(p, train_options, on_error, n_jobs) for p in training_data]
    positions = _locate_training_samples(predictor, sets, training_data)
    if isinstance(model, FieldModel):
        noun, used_positions = "field", positions[model.sample_index.labels >= 0]
    else:
        noun, used_positions = "sample", positions[model.readout.references.sample_ids]
    is_complete = bool(sets) and (used_positions >= 0).all()
    if sets and not is_complete:
        warnings.warn("some training samples are not in the training data", stacklevel=2)
    names = [n or f"training {noun} {i}" for i, n in enumerate(model.sample_index.get_names(), 1)]
    found_names = [name for data in sets for name in data.names]
    for index in np.flatnonzero(positions >= 0):
        names[index] = found_names[positions[index]]

    batches: Iterable[Dataset]
    batches = model_input.iter_batches(inputs, options, on_error or raise_error, n_jobs)
    if plot or layers:
        batches = _collect_batches(batches, 1 if layers else figures.MAX_INPUTS)
        images = [image for data in batches for image in model_input.convert_samples(data)]
        input_names = [name for data in batches for name in data.names]
        for path in figure_paths:  # The images of a manifest are known only now.
            check_figure_path(path, input_names + found_names, overwrite=True)
    if plot:
        found = [image for data in sets for image in model_input.convert_samples(data)]
        training_images = [found[position] for position in positions] if is_complete else None
        figure = _draw_examples(estimator, images, training_images, top)
        save_figure(figure, Path(plot), overwrite=overwrite)
    if layers:
        save_figure(figures.layers(estimator, images[0]), Path(layers), overwrite=overwrite)
    return _iter_explanations(predictor, estimator, batches, names, top)


def _iter_explanations(
    predictor: Predictor, estimator: Any, batches: Iterable[Dataset], names: list[str], top: int
) -> Iterator[InputExplanation]:
    def list_examples(evidence: Evidence, row: int) -> list[tuple[str, float]]:
        indices, weights = evidence.examples(row, top)
        return [*zip((names[i] for i in indices), weights.tolist(), strict=True)]

    def describe_row(evidence: Evidence, row: int) -> ExplainedLabel:
        label, confidence = str(evidence.labels[row]), float(evidence.probabilities[row])
        return ExplainedLabel(label, confidence, list_examples(evidence, row))

    model = predictor.model
    for data in batches:
        samples: Any = predictor.transform_dataset(data)
        if isinstance(model, FieldModel):
            inputs, context = FieldInputs(samples), create_context(estimator)
            results = map_fields(model, inputs, None, None, explain_fields, context)
            for name, (field, explanation) in zip(data.names, results, strict=True):
                characters = [
                    ExplainedLabel(c.text, c.confidence, list_examples(explanation.answer, row))
                    for row, c in enumerate(field.characters)
                ]
                prediction = ExplainedLabel(field.text, field.confidence, [])
                yield InputExplanation(name, prediction, None, characters)
            continue
        if (columns := model.input_spec.columns) and not isinstance(model, ImageModel):
            samples = pd.DataFrame(samples, columns=list(columns))
        explanation, has_runner_up = estimator.explain(samples), len(model.classes) > 1
        for row, name in enumerate(data.names):
            runner_up = describe_row(explanation.runner_up, row) if has_runner_up else None
            yield InputExplanation(name, describe_row(explanation.answer, row), runner_up, None)


def _collect_batches(batches: Iterable[Dataset], max_inputs: int) -> list[Dataset]:
    collected: list[Dataset] = []
    for batch in batches:
        collected.append(batch)
        if sum(map(len, collected)) > max_inputs:
            raise ValueError(f"too many inputs: this figure shows at most {max_inputs}")
    require(collected, "no input could be read, so nothing was drawn")
    return collected


def _draw_examples(estimator: Any, images: list[Any], training_images: Any, top: int) -> Any:
    model = estimator.model_
    if isinstance(model, FieldModel):
        return figures.fields(estimator, images, training_images, examples=top)
    require(isinstance(model, ImageModel), "a figure needs a neocognitron, not a model of vectors")
    if training_images is None and not len(model.thumbnails.sample_ids):
        message = "the figure needs every training set, or a model that stores its images"
        raise AmbiguousInputError(message, "training_data", "keep_images")
    return figures.explanation(estimator, images, training_images, examples=top)


def _locate_training_samples(
    predictor: Predictor, sets: list[Dataset], paths: Sequence[StrPath]
) -> Int64Array:
    """Return the position of each training sample in the concatenation of `sets`, or -1."""
    index, classes = predictor.model.sample_index, predictor.classes
    set_hashes = [predictor.hash_samples(data) for data in sets]
    unhashed_sets = _select_unhashed_sets(index, set_hashes)
    copies, labels = defaultdict(list), list[str]()
    for number, (data, hashes) in enumerate(zip(sets, set_hashes, strict=True)):
        if number not in unhashed_sets and (index.find_samples(hashes) < 0).all():
            samples = format_count(len(data), predictor.input.get_sample_noun(data))
            raise ValueError(f"{paths[number]} holds {samples}, and none is a training sample")
        for position, digest in enumerate(hashes.tolist(), len(labels)):
            copies[digest].append(position)
        labels += get_labels(data).tolist()
    positions = np.full(len(index.labels), -1)
    for sample in np.flatnonzero(np.isin(index.hashes, list(copies)) & (index.labels >= 0)):
        candidates, label = copies[int(index.hashes[sample])], classes[index.labels[sample]]
        # Of identical samples, one with the recorded label is preferred.
        positions[sample] = next((p for p in candidates if labels[p] == label), candidates[0])
    starts = np.cumsum([0, *map(len, sets)])
    ordered = [p for n in unhashed_sets for p in starts[n] + _sort_as_in_format_1(sets[n])]
    positions[: len(ordered)] = ordered
    if any(i >= 0 and labels[p] != classes[i] for p, i in zip(ordered, index.labels, strict=False)):
        raise ValueError("the labels of the training data do not match the model's, in order")
    return positions


def _select_unhashed_sets(index: SampleIndex, set_hashes: list[Int64Array]) -> list[int]:
    """Return the indices of the sets whose samples have no hash, as in a model file of format 1."""
    unhashed = np.flatnonzero((index.hashes == 0) & (index.labels >= 0))
    if not (len(unhashed) and set_hashes):
        return []
    # Unhashed samples come first. Removed ones have no hash either, so their count is a range.
    min_count = unhashed[-1] + 1
    max_count = np.append(np.flatnonzero(index.hashes), len(index.hashes))[0]
    unknown = [i for i, hashes in enumerate(set_hashes) if (index.find_samples(hashes) < 0).any()]
    for candidates in unknown, list(range(len(set_hashes))):
        totals = np.cumsum([len(set_hashes[i]) for i in candidates])
        if len(matches := np.flatnonzero((min_count <= totals) & (totals <= max_count))):
            return candidates[: matches[-1] + 1]
    raise ValueError(
        f"the model identifies {max_count:,} samples only by position, but the training data "
        f"holds {sum(map(len, set_hashes)):,}; give each of their sets, in training order"
    )


def _sort_as_in_format_1(data: Dataset) -> Int64Array:
    """Return the indices of `data` in the order of unhashed samples: files as 1, 10, 2."""
    if data.label_column is not None or not Path(data.names[0]).is_file():
        return np.arange(len(data))
    return np.array(sorted(range(len(data)), key=lambda index: Path(data.names[index]).parts))
