"""A model's error rates: on labelled data, or on training samples that are held out."""

import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaincinv
from sklearn.base import clone

from ivnet._inference import ReadoutModel
from ivnet._utils.errors import ErrorHandler
from ivnet._utils.text import format_list
from ivnet._utils.types import Array, Float64Array, StrPath
from ivnet._validation.checks import require
from ivnet._validation.label_text import format_labels
from ivnet.datasets import Dataset
from ivnet.fields import FieldModel, split_characters
from ivnet.labelling import find_threshold, predict_out_of_fold
from ivnet.neocognitron import ImageModel
from ivnet.output import check_figure_path, save_figure
from ivnet.plot import MAX_ERRORS_DRAWN, draw_errors
from ivnet.prediction import Predictor, get_labels

if TYPE_CHECKING:
    from ivnet.forms import FormLabels
    from ivnet.pages import CellLabels

_THRESHOLDS = (0.5, 0.8, 0.9, 0.95, 0.99, 0.999)
# Up to this sample count, leave-one-out underestimates the error, because the projection was
# fitted on the held-out sample. Such models are refitted on folds.
_MAX_REFITTED_SAMPLES = 1000
_FOLD_COUNT = 4
# The folds' models make this fraction of the augmented copies, which saves over half their time.
_FOLD_AUGMENT_FRACTION = 0.25
# The probability in each tail of a 95% confidence interval.
_TAIL_AREA = 0.025


@dataclass(frozen=True)
class ErrorRate:
    """A number of errors among samples, with the 95% Clopper-Pearson interval of its rate."""

    n_errors: int
    n_samples: int
    rate: float
    low: float
    high: float

    @classmethod
    def from_errors(cls, is_error: Array) -> Self:
        """Return the rate of the true values in `is_error`, which must not be empty."""
        errors, total = int(is_error.sum()), len(is_error)
        # The interval's formula is undefined at the two ends.
        low = betaincinv(errors, total - errors + 1, _TAIL_AREA) if errors else 0
        high = betaincinv(errors + 1, total - errors, 1 - _TAIL_AREA) if errors < total else 1
        return cls(errors, total, errors / total, float(low), float(high))


@dataclass(frozen=True)
class ClassScore:
    """The scores of one class, or of one character of fields. An undefined ratio is None."""

    label: str
    count: int
    recall: float | None
    precision: float | None


@dataclass(frozen=True)
class Coverage:
    """The fraction of predictions that reach the confidence `threshold`, and their error rate."""

    threshold: float
    accepted: float
    error_rate: float | None


@dataclass(frozen=True)
class Confusion:
    """How often one label was predicted as another."""

    label: str
    prediction: str
    count: int


@dataclass(frozen=True)
class Misclassification:
    """One prediction that differs from its label."""

    label: str
    prediction: str
    confidence: float
    input: str


@dataclass(frozen=True)
class Evaluation:
    """The result of `evaluate_model`."""

    sample_kind: str
    """One of "image", "field" and "row"."""
    error: ErrorRate
    n_characters: int | None
    n_character_edits: int | None
    """For fields, the total Levenshtein distance between labels and predictions."""
    n_learned: int
    """The samples that are in the training set, which make `error` optimistic."""
    unseen_error: ErrorRate | None
    classes: list[ClassScore]
    coverage: list[Coverage]
    """Measured on the unseen samples, as is `safe_threshold`."""
    safe_threshold: Coverage | None
    threshold_failure: str | None
    """The reason why there is no `safe_threshold`."""
    confusions: list[Confusion]
    misclassifications: list[Misclassification]
    """The most confident first."""


def evaluate_model(
    predictor: Predictor,
    data: StrPath | Dataset,
    *,
    max_error: float = 0.01,
    top: int = 8,
    cell_labels: "CellLabels | None" = None,
    form_labels: "FormLabels | None" = None,
    plot: StrPath | None = None,
    overwrite: bool = False,
    on_error: ErrorHandler | None = None,
    **options: Any,
) -> Evaluation:
    """Measure a model's errors on labelled data.

    Parameters
    ----------
    predictor : Predictor
        The model, with the constraint that it will be used with.
    data : path or Dataset
        Any data of `ivnet.datasets.load`, or pages with `cell_labels` or `form_labels`.
    max_error : float
        The error rate that predictions above `safe_threshold` stay under, with 95% confidence.
    top : int
        The number of confusions and of misclassifications to list.
    cell_labels : ivnet.pages.CellLabels, optional
        The labels of the table cells on the pages `data`.
    form_labels : ivnet.forms.FormLabels, optional
        The values of the forms on the pages `data`, which are read as `read_forms` does.
    plot : path, optional
        A PNG, PDF or SVG file in which to draw those misclassifications.
    overwrite : bool
        Replace an existing `plot`.
    on_error : callable, optional
        Called with the error of each invalid image, which is skipped. By default it is raised.
    **options
        Options of `ivnet.datasets.load`. Here `split` is "test" by default.

    Returns
    -------
    Evaluation
    """
    if plot:
        inputs = predictor.name, None if isinstance(data, Dataset) else data
        check_figure_path(Path(plot), inputs, overwrite)
    model_input, patterns, options = predictor.input, None, {"split": "test"} | options
    if cell_labels and not isinstance(data, Dataset):
        data, patterns = cell_labels.load_cells(data, predictor.n_jobs, **options)
    if form_labels and not isinstance(data, Dataset):
        dataset, top_k = form_labels.read_fields(data, predictor, on_error, **options)
    else:
        dataset = model_input.load_dataset(data, options, on_error, predictor.n_jobs)
        top_k = predictor.predict(dataset, patterns=patterns).top_k
    labels, names = get_labels(dataset), dataset.names
    if plot:  # The images of a manifest are known only now.
        check_figure_path(Path(plot), names, overwrite=True)
        has_images = dataset.kind == "images"
        require(has_images or model_input.kind == "images", "a plot draws images, not table rows")
        images = dataset.samples if has_images else model_input.convert_samples(dataset)
        figure = draw_errors(top_k, images, labels, names, min(top, MAX_ERRORS_DRAWN))
        save_figure(figure, Path(plot), overwrite=overwrite)
    is_fields, is_error = model_input.kind == "fields", top_k.labels != labels
    pairs = list(zip(labels.tolist(), top_k.labels.tolist(), strict=True))
    classes, n_edits = _score_classes(pairs, is_fields)
    known = set(predictor.classes.tolist())
    unknown = [score.label for score in classes if score.count and score.label not in known]
    if unknown and not form_labels:
        message = f"the model has no class {format_list(unknown)}; those samples count as errors"
        warnings.warn(message, stacklevel=2)
    index, is_unseen = predictor.model.sample_index, predictor.find_training_samples(dataset) < 0
    if not len(index.labels) or (index.labels[index.hashes == 0] >= 0).any():
        message = "some training samples have no hash, so overlap with this data cannot be detected"
        warnings.warn(message, stacklevel=2)
    unseen = top_k.confidences[is_unseen], is_error[is_unseen]
    safe_threshold = failure = None
    try:
        safe_threshold = _measure_coverage(*unseen, find_threshold(*unseen, max_error))
    except ValueError as reason:
        failure = str(reason)
    confusions = Counter(sorted(pair for pair in pairs if pair[0] != pair[1]))
    return Evaluation(
        sample_kind=model_input.get_sample_noun(dataset),
        error=ErrorRate.from_errors(is_error),
        n_characters=sum(score.count for score in classes) if is_fields else None,
        n_character_edits=n_edits if is_fields else None,
        n_learned=int(np.count_nonzero(~is_unseen)),
        unseen_error=ErrorRate.from_errors(is_error[is_unseen]) if is_unseen.any() else None,
        classes=classes,
        coverage=[_measure_coverage(*unseen, t) for t in _THRESHOLDS] if is_unseen.any() else [],
        safe_threshold=safe_threshold,
        threshold_failure=failure,
        confusions=[Confusion(*pair, count) for pair, count in confusions.most_common(top)],
        misclassifications=[
            Misclassification(pairs[i][0], pairs[i][1], float(top_k.confidences[i]), names[i])
            for i in top_k.find_errors(labels)[:top].tolist()
        ],
    )


def _score_classes(pairs: list[tuple[str, str]], is_fields: bool) -> tuple[list[ClassScore], int]:
    """Return the scores of each class, or of each character of fields, and the edit count."""
    labelled, predicted, correct, n_edits = Counter[str](), Counter[str](), Counter[str](), 0
    for pair in pairs:
        expected, actual = (split_characters(text) if is_fields else [text] for text in pair)
        distance, matches = _align_symbols(expected, actual)
        labelled.update(expected)
        predicted.update(actual)
        correct.update(matches)
        n_edits += distance
    scores = [
        ClassScore(
            symbol,
            labelled[symbol],
            correct[symbol] / labelled[symbol] if labelled[symbol] else None,
            correct[symbol] / predicted[symbol] if predicted[symbol] else None,
        )
        for symbol in sorted(labelled | predicted)
    ]
    return scores, n_edits


def _align_symbols(expected: Sequence[str], actual: Sequence[str]) -> tuple[int, Sequence[str]]:
    """Return the Levenshtein distance, and the matched symbols of the alignment that has most."""
    if expected == actual:
        return 0, expected
    row: list[tuple[int, tuple[str, ...]]] = [(cost, ()) for cost in range(len(actual) + 1)]
    for cost, symbol in enumerate(expected, 1):
        above, row = row, [(cost, ())]
        for column, other in enumerate(actual):
            options = [(n + 1, matches) for n, matches in (*above[column : column + 2], row[-1])]
            if symbol == other:
                options.append((above[column][0], (*above[column][1], symbol)))
            row.append(min(options, key=lambda option: (option[0], -len(option[1]))))
    return row[-1]


def _measure_coverage(confidences: Float64Array, is_error: Array, threshold: float) -> Coverage:
    accepted = is_error[confidences >= threshold]
    error_rate = float(accepted.mean()) if len(accepted) else None
    return Coverage(threshold, len(accepted) / len(is_error), error_rate)


def estimate_error(
    estimator: Any, X: Any, y: ArrayLike, *, n_jobs: int | None = None
) -> ErrorRate | None:
    """Estimate the error on unseen samples, from training samples that are held out.

    Parameters
    ----------
    estimator : fitted classifier, pipeline or field reader
    X, y : the data that it was fitted on
    n_jobs : int, optional

    Returns
    -------
    ErrorRate or None
        None if there are too few samples to hold any out.
    """
    model, labels = Predictor.from_estimator(estimator).model, format_labels(y)
    is_small = len(labels) <= _MAX_REFITTED_SAMPLES
    is_biased = is_small and isinstance(model, ImageModel) and model.encoder.projection is not None
    if isinstance(model, FieldModel):
        is_error = ~model.calibrator.is_correct
    elif isinstance(model, ReadoutModel) and not is_biased:
        is_error = model.readout.calibration.held_out.is_misclassified()
    else:
        unfitted = clone(estimator)
        changes = {name: n_jobs for name in unfitted.get_params() if name.endswith("n_jobs")}
        if is_biased:
            name = next(name for name in unfitted.get_params() if name.endswith("augment"))
            changes[name] = int(_FOLD_AUGMENT_FRACTION * unfitted.get_params()[name])
        is_error = _find_out_of_fold_errors(unfitted.set_params(**changes), X, labels, is_small)
    return ErrorRate.from_errors(is_error) if len(is_error) else None


def _find_out_of_fold_errors(unfitted: Any, X: Any, labels: Array, uses_all_folds: bool) -> Array:
    """Return whether each out-of-fold prediction is an error, for classes of several samples."""
    _, inverse, counts = np.unique(labels, return_inverse=True, return_counts=True)
    if counts.max() < 2:
        return np.empty(0, bool)
    max_folds = _FOLD_COUNT if uses_all_folds else 1
    indices, predictions = predict_out_of_fold(
        unfitted, X, labels, _FOLD_COUNT, max_folds=max_folds
    )
    return np.asarray(predictions.labels != labels[indices])[counts[inverse[indices]] > 1]
