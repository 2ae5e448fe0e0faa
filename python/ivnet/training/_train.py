"""Fits a new model, or extends a saved one, on labelled files."""

import os
import time
import warnings
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from sklearn.pipeline import make_pipeline

from ivnet._imaging import MAX_IMAGE_SIZE
from ivnet._inference import LabelModel
from ivnet._utils.errors import AmbiguousInputError, ErrorHandler
from ivnet._utils.text import format_count, format_list
from ivnet._utils.types import Array, StrPath
from ivnet._validation.checks import check_choice, require
from ivnet.datasets import Dataset
from ivnet.evaluation import ErrorRate, estimate_error
from ivnet.fields import AlignmentWarning, FieldModel, FieldReader, split_characters
from ivnet.interpolating import InterpolatingVectorClassifier
from ivnet.neocognitron import NeocognitronClassifier
from ivnet.output import ArgumentError
from ivnet.prediction import ModelInput, Predictor, flatten_samples, get_labels
from ivnet.pretrained import resolve_model_path
from ivnet.serialization import build_estimator, describe_estimator, iter_steps, replace_last_step
from ivnet.tam import GaborFeatures, TAMClassifier
from ivnet.training._label_variants import parse_integer, resolve_variants, warn_of_variants
from ivnet.training._model_output import ProgressHandler, open_model_output

if TYPE_CHECKING:
    from ivnet.forms import FormLabels
    from ivnet.pages import CellLabels

# For each method: its input, and its estimators for images. Rows need only the last.
_METHODS: dict[str, tuple[ModelInput, list[Any]]] = {
    "neocognitron": (ModelInput("images", MAX_IMAGE_SIZE), [NeocognitronClassifier]),
    "vectors": (ModelInput("vectors", MAX_IMAGE_SIZE), [InterpolatingVectorClassifier]),
    "tam": (ModelInput("images"), [GaborFeatures, TAMClassifier]),
    "fields": (ModelInput("fields"), [FieldReader]),
}
# `train_model` sets these itself.
_RESERVED_PARAMETERS = {"n_jobs", "verbose", "image_shape"}
_MAX_ALIGNMENT_WARNINGS = 20
# A column may not hold labels if most of its values, and more than this many, are distinct.
_MAX_PLAUSIBLE_CLASSES = 20


@dataclass(frozen=True)
class TrainingReport:
    """The result of `train_model`."""

    output: Path
    sample_kind: str
    """One of "image", "field" and "row"."""
    n_learned: int
    n_replaced: int
    """The earlier samples that were removed because the data gives them another label."""
    seconds: float
    n_classes: int
    """The number of the model's classes, or of a field reader's characters."""
    new_classes: list[str]
    """The classes that were added to an existing model."""
    error_before: ErrorRate | None
    """The error of an existing model on the data, before the update."""
    estimated_error: ErrorRate | None
    """The held-out error of a new model, unless it has too few samples."""


def train_model(
    data: StrPath,
    output: StrPath | None = None,
    *,
    add_to: StrPath | None = None,
    method: str | None = None,
    paper: bool = False,
    parameters: Mapping[str, Any] | None = None,
    merge_spellings: bool = False,
    new_classes: Collection[str] = (),
    cell_labels: "CellLabels | None" = None,
    form_labels: "FormLabels | None" = None,
    overwrite: bool = False,
    n_jobs: int | None = None,
    verbose: bool = False,
    on_progress: ProgressHandler = lambda _: None,
    on_error: ErrorHandler | None = None,
    **options: Any,
) -> TrainingReport:
    """Train on labelled data, and save the model with the names of its samples.

    Parameters
    ----------
    data : path
        Any data of `ivnet.datasets.load`, or pages with `cell_labels` or `form_labels`.
    output : path, optional
        The model file to write. By default `add_to` is updated.
    add_to : path, optional
        A model to extend with `partial_fit`.
    method : {"neocognitron", "vectors", "tam", "fields"}, optional
        By default it suits the data.
    paper : bool
        Start from the published parameters.
    parameters : mapping, optional
        Parameters of a new model's estimators.
    merge_spellings : bool
        Map a label such as Rose to the existing class rose. Otherwise it is an error.
    new_classes : collection of str
        Labels that are new classes, however they are spelled.
    cell_labels : ivnet.pages.CellLabels, optional
        The labels of the table cells on the pages `data`.
    form_labels : ivnet.forms.FormLabels, optional
        The values of the forms on the pages `data`.
    overwrite : bool
        Replace an existing `output`.
    n_jobs : int, optional
    verbose : bool
        Show progress bars.
    on_progress : callable
        Called with a message at the start of each phase.
    on_error : callable, optional
        Called with the error of each invalid image, which is skipped. By default it is raised.
    **options
        Options of `ivnet.datasets.load`.

    Returns
    -------
    TrainingReport
    """
    check_choice("method", method, [None, *_METHODS])
    if form_labels and (method := method or "fields") != "fields":
        raise ArgumentError("forms train a field reader; omit `method`")
    if add_to and (paper or parameters or method not in (None, "fields")):
        raise ArgumentError("`add_to` conflicts with `method`, `paper` and `parameters`")
    if not add_to and (merge_spellings or new_classes):
        raise ArgumentError("`merge_spellings` and `new_classes` need `add_to`")
    if paper and method == "fields":
        raise ArgumentError("a field reader has no published parameters; omit `paper`")
    path, source = Path(data), resolve_model_path(add_to) if add_to else None
    inputs = path, *(labels.path for labels in (cell_labels, form_labels) if labels)
    with open_model_output(source, output, inputs, overwrite, on_progress) as write_model:
        on_progress(f"Reading {path}")
        cells = cell_labels.load_cells(path, n_jobs, **options)[0] if cell_labels else None
        if form_labels:
            cells = form_labels.load_fields(path, n_jobs, on_error, **options)
        existing = Predictor.load(source, n_jobs=n_jobs) if source else None
        if existing:
            require(not method or existing.input.kind == "fields", f"{source} does not read fields")
        elif cells and not (method or paper):
            has_texts = any(len(split_characters(label)) > 1 for label in get_labels(cells))
            method = "fields" if has_texts else None
        model_input = existing.input if existing else _METHODS[method or "neocognitron"][0]
        dataset = model_input.load_dataset(cells or path, options, on_error, n_jobs)
        noun, labels = model_input.get_sample_noun(dataset), get_labels(dataset)
        added, error_before = [], None
        if existing:
            if noun != "field":
                labels = resolve_variants(labels, existing.classes, new_classes, merge_spellings)
                added = np.setdiff1d(labels, existing.classes).tolist()
            error_before = ErrorRate.from_errors(existing.predict(dataset).labels != labels)
            estimator, X, y = _prepare_update(existing, dataset, labels)
        else:
            if method != "fields":
                _check_classes(dataset, path)
            is_reshaped = options.get("image_shape") is not None
            estimator, X = _prepare_fit(dataset, method, paper, dict(parameters or {}), is_reshaped)
            y = labels
        on_progress(f"Training on {format_count(len(dataset), noun)}{_describe_columns(dataset)}")
        start = time.perf_counter()
        _configure_steps(estimator, n_jobs, verbose)
        with warnings.catch_warnings(action="ignore", category=AlignmentWarning):
            fit = estimator.partial_fit if existing else estimator.fit
            fit(X, y.tolist() if noun == "field" else y)
        _configure_steps(estimator, None, False)  # These belong to this run, and are not saved.
        seconds, stored = time.perf_counter() - start, describe_estimator(estimator)
        *_, last = iter_steps(stored)
        assert isinstance(last.model, LabelModel)
        model = _record_names(last.model, dataset, path)
        stored = existing.stored if existing else stored
        output = write_model(replace_last_step(stored, replace(last, model=model)))
    n_unaligned = _warn_of_unaligned_fields(model, dataset) if isinstance(model, FieldModel) else 0
    return TrainingReport(
        output=output,
        sample_kind=noun,
        n_learned=len(dataset) - n_unaligned,
        n_replaced=_count_removed(model) - _count_removed(existing.model) if existing else 0,
        seconds=seconds,
        n_classes=len(model.characters if isinstance(model, FieldModel) else model.classes),
        new_classes=added,
        error_before=error_before,
        estimated_error=None if existing else estimate_error(estimator, X, y, n_jobs=n_jobs),
    )


def _prepare_fit(
    data: Dataset, method: str | None, paper: bool, parameters: dict[str, Any], is_reshaped: bool
) -> tuple[Any, Any]:
    """Return a new estimator or pipeline, and the samples in the form that it takes."""
    are_images = data.kind == "images"
    method = method or ("neocognitron" if are_images else "vectors")
    if method == "neocognitron" and not are_images:
        message = "a neocognitron takes images; if the rows are pixels, give their shape"
        raise AmbiguousInputError(message, "image_shape")
    model_input, step_types = _METHODS[method]
    steps = [cls.paper() if paper else cls() for cls in step_types[0 if are_images else -1 :]]
    _set_parameters(steps, method, parameters)
    samples: Any = data.samples
    takes_images = are_images and model_input.kind != "vectors"
    if method == "fields":
        samples = model_input.convert_samples(data)
    elif data.columns and (is_reshaped or not takes_images):
        # Names such as pixel0 imply their own order. Any others are stored, to be matched later.
        samples = pd.DataFrame(flatten_samples(data), columns=list(data.columns), copy=False)
        if takes_images:
            steps[0].set_params(image_shape=np.shape(data.samples[0]))
    elif not takes_images:
        samples = flatten_samples(data)
    return make_pipeline(*steps) if len(steps) > 1 else steps[0], samples


def _prepare_update(predictor: Predictor, data: Dataset, labels: Array) -> tuple[Any, Any, Array]:
    """Return a saved model's last estimator, and the samples and labels for its `partial_fit`."""
    model, (*_, last) = predictor.model, iter_steps(predictor.stored)
    samples: Any = predictor.transform_dataset(data)
    if (columns := model.input_spec.columns) and np.shape(samples[0]) == model.input_spec.shape:
        samples = pd.DataFrame(np.reshape(samples, (len(data), -1)), columns=list(columns))
    if not isinstance(model, FieldModel):  # Labels are strings, but classes may be numbers.
        classes = dict(zip(predictor.classes.tolist(), model.classes, strict=True))
        for label in set(labels.tolist()) - classes.keys():
            classes[label] = label if isinstance(model.classes[0], str) else parse_integer(label)
            if classes[label] is None:
                raise ValueError(f"the model's classes are numbers, so it cannot learn {label!r}")
        labels = np.array([classes[label] for label in labels.tolist()])
    return build_estimator(last), samples, labels


def _configure_steps(estimator: Any, n_jobs: int | None, verbose: bool) -> None:
    for _, step in getattr(estimator, "steps", [("", estimator)]):
        step.set_params(n_jobs=n_jobs, verbose=verbose)


def _set_parameters(steps: list[Any], method: str, parameters: dict[str, Any]) -> None:
    if isinstance(weights := parameters.get("class_weight"), dict):  # Labels are read as strings.
        parameters["class_weight"] = {str(name): weight for name, weight in weights.items()}
    known = {name for step in steps for name in step.get_params()} - _RESERVED_PARAMETERS
    if unknown := parameters.keys() - known:
        choices = ", ".join(sorted(known))
        raise ValueError(f"model {method!r} has no parameter {min(unknown)!r}; it has {choices}")
    for step in steps:
        names = parameters.keys() & step.get_params()
        step.set_params(**{name: parameters[name] for name in names})


def _check_classes(data: Dataset, path: Path) -> None:
    classes = np.unique(get_labels(data)).tolist()
    require(len(classes) > 1, f"{path} holds only the class {classes[0]!r}; two are needed")
    if data.label_column is not None and len(classes) > max(_MAX_PLAUSIBLE_CLASSES, len(data) / 2):
        message = f"most values of {data.label_column!r} differ; is it the label column?"
        warnings.warn(message, stacklevel=2)
    warn_of_variants(classes)


def _count_removed(model: LabelModel) -> int:
    return int(np.count_nonzero(model.sample_index.labels < 0))


def _describe_columns(data: Dataset) -> str:
    if data.label_column is None:
        return ""
    labels = f"the labels in column {data.label_column!r}"
    if data.kind == "images":
        return f", with {labels}"
    identifiers = f"; {format_list(data.id_columns)} identifies the rows" if data.id_columns else ""
    return f", with {format_count(len(data.samples[0]), 'feature')} and {labels}{identifiers}"


def _record_names(model: LabelModel, dataset: Dataset, path: Path) -> LabelModel:
    """Return `model` with names for its last samples: those of `dataset`, loaded from `path`."""
    # Models are shared, so they must not reveal the directories above the data.
    working, parent = (f"{directory}{os.sep}" for directory in (Path.cwd(), path.absolute().parent))
    names = [name.removeprefix(working).removeprefix(parent) for name in dataset.names]
    if absolute := [name for name in names if name.startswith(os.sep)]:
        parent = f"{Path(os.path.commonpath(map(os.path.dirname, absolute))).parent}{os.sep}"
        names = [name.removeprefix(parent).removeprefix(os.sep) for name in names]
    return replace(model, sample_index=model.sample_index.with_names(names))


def _warn_of_unaligned_fields(model: FieldModel, data: Dataset) -> int:
    """Name the skipped fields of `data`, which `AlignmentWarning` cannot. Return their count."""
    indices = model.unaligned - (model.n_samples - len(data))
    indices, texts = indices[indices >= 0].tolist(), get_labels(data).tolist()
    for index in indices[:_MAX_ALIGNMENT_WARNINGS]:
        message = f"{data.names[index]} is skipped: it cannot be aligned with {texts[index]!r}"
        warnings.warn(message, stacklevel=2)
    if (remaining := len(indices) - _MAX_ALIGNMENT_WARNINGS) > 0:
        warnings.warn(f"{remaining:,} more unaligned fields are skipped", stacklevel=2)
    return len(indices)
