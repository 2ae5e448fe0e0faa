"""One interface to the predictions of every classifier, pipeline and field reader."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self, TypeAlias

import numpy as np

from ivnet import _inference, serialization
from ivnet._estimator.predictions import TopKPredictions
from ivnet._inference import ClassifierModel, LabelModel, ReadoutModel, Samples, TransformerModel
from ivnet._utils.context import ExecutionContext
from ivnet._utils.errors import ErrorHandler, InputError, raise_error
from ivnet._utils.text import format_list, normalize_text
from ivnet._utils.threads import count_threads
from ivnet._utils.types import Array, Float64Array, Int64Array, StrPath
from ivnet._validation.checks import check_number, require
from ivnet._validation.label_text import format_labels
from ivnet.datasets import Dataset, drop_samples, read_lines
from ivnet.fields import FieldGroup, FieldInputs, FieldModel, read_fields, self_train_model
from ivnet.interpolating import remove_samples
from ivnet.prediction._inputs import ModelInput
from ivnet.pretrained import resolve_model_path
from ivnet.serialization import StoredModel, iter_steps, replace_last_step

DEFAULT_THRESHOLD = 0.9
"""The confidence below which a result needs a review, unless another threshold is given."""

# A smaller batch is predicted in less time than it takes to count the usable cores.
_MIN_PARALLEL_BATCH = 32


@dataclass(frozen=True)
class Constraint:
    """The labels or texts that a model may give. A result must satisfy all that is given.

    Attributes
    ----------
    pattern : str, optional
        A regular expression for the whole label or text.
    choices : sequence of str, optional
        The allowed labels or texts.
    classes : sequence of str
        A classifier's allowed classes. An item may name several between commas.
    """

    pattern: str | None = None
    choices: Sequence[str] | None = None
    classes: Sequence[str] = ()

    @classmethod
    def from_file(cls, path: StrPath, pattern: str | None = None, **options: Any) -> Self:
        """Return the choices on the lines of a text file or sheet, read with `TableOptions`."""
        table_options: Any = options
        return cls(pattern, read_lines(Path(path), table_options))

    def __bool__(self) -> bool:
        return self.pattern is not None or self.choices is not None or bool(self.classes)


Patterns: TypeAlias = Mapping[str, str | Constraint]


@dataclass(frozen=True)
class Predictions:
    """The results for a batch.

    Attributes
    ----------
    names : sequence of str
        Each input's path, row or index.
    top_k : TopKPredictions
        Each input's likeliest labels or texts, and their confidences.
    """

    names: Sequence[str]
    top_k: TopKPredictions

    @property
    def labels(self) -> Array:
        """The likeliest label or text of each input, as a string."""
        return self.top_k.labels

    @property
    def confidences(self) -> Float64Array:
        """The probability that each of `labels` is right."""
        return self.top_k.confidences


class Predictor:
    """Predicts with a classifier, a pipeline or a field reader. Create it with `load`.

    Attributes
    ----------
    input : ModelInput
        What the model takes.
    constraint : Constraint
    n_jobs : int or None

    Examples
    --------
    >>> from PIL import Image, ImageDraw
    >>> image = Image.new("L", (200, 50), "white")
    >>> ImageDraw.Draw(image).text((10, 5), "1,250.75", font_size=32)
    >>> Predictor.load("@digits").predict([image]).labels.tolist()
    ['1,250.75']
    """

    def __init__(
        self,
        stored: StoredModel,
        constraint: Constraint | None = None,
        n_jobs: int | None = None,
        name: str = "the model",
    ) -> None:
        *first_steps, last = iter_steps(stored)
        if not isinstance(last.model, LabelModel):
            raise ValueError(f"{name} holds a {last.name}, which gives features and no labels")
        self.stored, self.name, self.n_jobs = stored, name, n_jobs
        self.constraint = constraint or Constraint()
        self.input = ModelInput.from_model((first_steps or [last])[0].model)
        self.model: LabelModel = last.model
        self._transformers = [s.model for s in first_steps if isinstance(s.model, TransformerModel)]
        self._by_pattern: dict[str | Constraint, Predictor] = {}
        self._constrained_model, self._allowed_classes = self._apply_constraint()

    @classmethod
    def load(
        cls, path: StrPath, constraint: Constraint | None = None, *, n_jobs: int | None = None
    ) -> Self:
        """Load and validate a model file.

        Parameters
        ----------
        path : path
            A model file, or "@digits" or "@alphanumeric" for a pretrained reader.
        constraint : Constraint, optional
        n_jobs : int, optional
            Threads, and the processes of `predict_files`. By default, every usable core.

        Returns
        -------
        Predictor
        """
        path = resolve_model_path(path)
        return cls(serialization.read_model_file(path), constraint, n_jobs, str(path))

    @classmethod
    def from_estimator(
        cls, estimator: Any, constraint: Constraint | None = None, *, n_jobs: int | None = None
    ) -> Self:
        """Return a predictor for a fitted estimator or pipeline. The rest is as for `load`."""
        return cls(serialization.describe_estimator(estimator), constraint, n_jobs)

    @property
    def classes(self) -> Array:
        """A classifier's classes, or a field reader's characters, as strings."""
        model = self.model
        return format_labels(model.characters if isinstance(model, FieldModel) else model.classes)

    def predict(
        self,
        X: Any,
        top: int = 1,
        *,
        patterns: Patterns | None = None,
        on_error: ErrorHandler | None = None,
    ) -> Predictions:
        """Predict the likeliest labels or texts.

        Parameters
        ----------
        X : Dataset, list of images, array or data frame
        top : int
            The number of results for each input.
        patterns : mapping, optional
            By the name of a sample, a pattern or a `Constraint` that replaces `constraint` for it.
        on_error : callable, optional
            Called with the error of each unreadable or invalid image, which is then left out of
            the result. By default the error is raised.

        Returns
        -------
        Predictions
        """
        check_number("top", top, 1, integer=True)
        on_error = on_error or raise_error
        data = self.input.create_dataset(X, on_error)
        if not patterns:
            return self._predict_dataset(data, top, on_error)
        groups = [
            predictor._predict_dataset(
                drop_samples(data, np.flatnonzero(~is_member).tolist()), top, on_error
            )
            for predictor, is_member in self._group_samples(data, patterns)
        ]
        rows = {name: row for row, name in enumerate(n for group in groups for n in group.names)}
        names = [name for name in data.names if name in rows]
        top_k = TopKPredictions.concatenate_batches([group.top_k for group in groups])
        return Predictions(names, top_k.select_rows(np.array([rows[n] for n in names], np.int64)))

    def self_train(
        self,
        X: Any,
        *,
        patterns: Patterns | None = None,
        on_error: ErrorHandler | None = None,
    ) -> "Predictor":
        """Return a predictor whose field reader has adapted to unlabelled fields.

        Parameters
        ----------
        X, patterns, on_error
            As for `predict`.

        Returns
        -------
        Predictor
        """
        model = self.check_reads_fields("self-training needs a field reader")
        on_error = on_error or raise_error
        data = self.input.create_dataset(X, on_error)
        data = self.input.drop_invalid_samples(data, on_error, self.n_jobs)
        if not len(data):
            return self
        groups = [
            FieldGroup(np.flatnonzero(is_member), p.constraint.pattern, p.constraint.choices)
            for p, is_member in self._group_samples(data, patterns or {})
        ]
        inputs = FieldInputs(list(self.transform_dataset(data)), None, data.names)
        model = self_train_model(
            model, inputs, groups, ExecutionContext(count_threads(self.n_jobs))
        )
        *_, last = iter_steps(self.stored)
        stored = replace_last_step(self.stored, replace(last, model=model))
        return Predictor(stored, self.constraint, self.n_jobs, self.name)

    def check_reads_fields(self, hint: str) -> FieldModel:
        """Return the field reader's model, or else raise an error that ends with `hint`."""
        if not isinstance(self.model, FieldModel):
            raise ValueError(f"{self.name} does not read fields; {hint}")
        return self.model

    def with_pattern(self, pattern: str | Constraint | None) -> "Predictor":
        """Return this predictor with `pattern` instead of its constraint, unless that is None."""
        if pattern is not None and pattern not in self._by_pattern:
            constraint = Constraint(pattern) if isinstance(pattern, str) else pattern
            predictor = Predictor(self.stored, constraint, self.n_jobs, self.name)
            self._by_pattern[pattern] = predictor
        return self if pattern is None else self._by_pattern[pattern]

    def transform_dataset(self, data: Dataset) -> Samples:
        """Return the samples of `data` as they reach the last step of a pipeline."""
        samples = self.input.convert_samples(data)
        return _inference.transform_samples(self._transformers, samples, self._get_context(data))

    def hash_samples(self, data: Dataset) -> Int64Array:
        """Return the content hash that the model would record for each sample of `data`."""
        return _inference.hash_samples(
            self.model, self.transform_dataset(data), self._get_context(data)
        )

    def find_training_samples(self, data: Dataset) -> Int64Array:
        """Return the index of the latest training sample that equals each sample, or -1."""
        return self.model.sample_index.find_samples(self.hash_samples(data))

    def _group_samples(self, data: Dataset, patterns: Patterns) -> list[tuple["Predictor", Array]]:
        """Return the predictor of each distinct pattern, and a mask of its samples."""
        sample_patterns = np.array([patterns.get(name) for name in data.names], object)
        distinct = dict.fromkeys(sample_patterns)
        return [(self.with_pattern(pattern), sample_patterns == pattern) for pattern in distinct]

    def _predict_dataset(self, data: Dataset, top: int, on_error: ErrorHandler) -> Predictions:
        model = self._constrained_model
        with np.errstate(all="ignore"):
            if isinstance(model, FieldModel):
                data, top_k = self._read_fields(model, data, top, on_error)
            elif len(data := self.input.drop_invalid_samples(data, on_error)):
                top_k = self._classify_samples(model, data, top)
            else:
                top_k = TopKPredictions.create_empty(top)
        message = f"{self.name}: holds an inconsistent model: its outputs are not finite"
        require(np.isfinite(top_k.confidences).all(), message)
        return Predictions(data.names, top_k)

    def _read_fields(
        self, model: FieldModel, data: Dataset, top: int, on_error: ErrorHandler
    ) -> tuple[Dataset, TopKPredictions]:
        errors: dict[int, InputError] = {}
        inputs = FieldInputs(list(self.transform_dataset(data)), errors.__setitem__, data.names)
        pattern, choices = self.constraint.pattern, self.constraint.choices
        results = read_fields(model, inputs, pattern, choices, self._get_context(data))
        for error in errors.values():
            on_error(error)
        valid = np.delete(np.arange(len(data)), list(errors))
        top_k = TopKPredictions.from_readings(results, top).select_rows(valid)
        return drop_samples(data, errors), top_k

    def _classify_samples(self, model: ClassifierModel, data: Dataset, top: int) -> TopKPredictions:
        context, is_allowed = self._get_context(data), np.isin(model.classes, self._allowed_classes)

        def compute_probabilities(samples: Samples) -> Array:
            probabilities = _inference.compute_probabilities(model, samples, context)
            if is_allowed.all():
                return probabilities
            allowed = probabilities[:, is_allowed] + np.finfo(float).tiny
            return np.asarray(allowed / allowed.sum(axis=1, keepdims=True))

        classes, samples = model.classes[is_allowed], self.transform_dataset(data)
        return TopKPredictions.from_probabilities(compute_probabilities, classes, samples, top)

    def _apply_constraint(self) -> tuple[LabelModel, Array]:
        """Return the model to run, and a classifier's allowed classes."""
        model, constraint = self.model, self.constraint
        if isinstance(model, FieldModel):
            require(not constraint.classes, "a field reader has no classes; give it a pattern")
            return model, np.empty(0)
        if not constraint:
            return model, model.classes
        known = self.classes.tolist()
        named = [
            n for item in constraint.classes for n in ([item] if item in known else item.split(","))
        ]
        is_allowed = np.ones(len(known), bool)
        for labels in filter(None, (named, constraint.choices)):
            is_allowed &= np.isin(model.classes, find_classes(model.classes, labels))
        try:
            is_allowed &= [bool(re.fullmatch(constraint.pattern or "(?s).*", n)) for n in known]
        except re.error as error:
            raise ValueError(
                f"pattern={constraint.pattern!r} is not a valid regular expression: {error}"
            ) from None
        require(is_allowed.any(), f"no class of {self.name} matches the pattern and choices")
        allowed, excluded = model.classes[is_allowed], model.classes[~is_allowed].tolist()
        # The default search only estimates distant classes, so the excluded ones must leave it.
        if excluded and isinstance(model, ReadoutModel) and model.readout.search.is_adaptable:
            model = remove_samples(model, None, excluded)
        return model, allowed

    def _get_context(self, data: Dataset) -> ExecutionContext:
        is_large = len(data) >= _MIN_PARALLEL_BATCH
        return ExecutionContext(count_threads(self.n_jobs) if is_large else 1)


def find_classes(classes: Array, labels: Iterable[str]) -> list[Any]:
    """Return the item of `classes`, which may be a number, for each label that a user typed."""
    known = dict(zip(format_labels(classes).tolist(), classes.tolist(), strict=True))
    names = [*map(normalize_text, labels)]
    if unknown := [name for name in names if name not in known]:
        raise ValueError(
            f"the model has no class {format_list(unknown)}; it has {format_list([*known], 12)}"
        )
    return [known[name] for name in names]
