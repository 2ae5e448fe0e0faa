"""The best labels of a classifier or field reader, as strings."""

from collections.abc import Callable, Sequence
from functools import singledispatch
from typing import Any, NamedTuple, Self

import numpy as np

from ivnet._utils.context import compute_chunk_size
from ivnet._utils.types import Array, Float64Array, Int64Array
from ivnet._validation.label_text import format_labels


class TopKPredictions(NamedTuple):
    """For each sample, its likeliest labels as text and their probabilities, the best first."""

    ranked_labels: Array
    ranked_confidences: Float64Array
    """NaN where there is no further label."""

    @property
    def labels(self) -> Array:
        """The best label of each sample."""
        return self.ranked_labels[:, 0]

    @property
    def confidences(self) -> Float64Array:
        """The probability of each of `labels`."""
        return self.ranked_confidences[:, 0]

    @classmethod
    def from_probabilities(
        cls, predict_proba: Callable[[Any], Array], names: Array, samples: Any, top: int = 1
    ) -> Self:
        """Rank the classes `names` by `predict_proba`, in chunks that bound the memory."""
        classes, chunk_size = format_labels(names), compute_chunk_size(8 * len(names))
        batches = []
        for start in range(0, len(samples) or 1, chunk_size):
            probabilities = predict_proba(samples[start : start + chunk_size])
            best = (
                probabilities.argmax(axis=1, keepdims=True)
                if top == 1
                else np.argsort(-probabilities, axis=1, kind="stable")[:, :top]
            )
            batches.append(cls(classes[best], np.take_along_axis(probabilities, best, axis=1)))
        return cls.concatenate_batches(batches)._pad_ranks(top)

    @classmethod
    def from_readings(cls, readings: Sequence[Any], top: int = 1) -> Self:
        """Take the best texts of a field reader's results."""
        absent = [("", np.nan)] * top
        rows = [[(r.text, r.confidence), *r.alternatives, *absent][:top] for r in readings]
        texts = np.array([[text for text, _ in row] for row in rows])
        return cls(texts, np.array([[confidence for _, confidence in row] for row in rows]))

    @classmethod
    def create_blank(cls, top: int, confidence: float) -> Self:
        """Return the empty text as the prediction for one sample."""
        return cls(np.array([[""]]), np.full((1, 1), confidence, float))._pad_ranks(top)

    @classmethod
    def create_empty(cls, top: int) -> Self:
        """Return the predictions for no samples."""
        return cls(np.empty((0, top), str), np.empty((0, top)))

    @classmethod
    def concatenate_batches(cls, batches: list[Self]) -> Self:
        """Return the rows of all `batches`, in order."""
        return cls(*map(np.concatenate, zip(*batches, strict=True)))

    def select_rows(self, indices: Array) -> Self:
        """Return the predictions for the samples `indices`."""
        return type(self)(self.ranked_labels[indices], self.ranked_confidences[indices])

    def _pad_ranks(self, top: int) -> Self:
        widths = (0, 0), (0, top - self.ranked_labels.shape[1])
        return type(self)(
            np.pad(self.ranked_labels, widths, constant_values=""),
            np.pad(self.ranked_confidences, widths, constant_values=np.nan),
        )

    def find_errors(self, true_labels: Array) -> Int64Array:
        """Return the indices of the misclassified samples, by decreasing confidence."""
        if true_labels.shape != self.labels.shape:
            raise ValueError(
                f"{len(self.labels)} samples need one label each, not {true_labels.shape}."
            )
        errors = np.flatnonzero(self.labels != true_labels)
        return errors[np.argsort(-self.confidences[errors], kind="stable")]


@singledispatch
def predict_top_k(
    estimator: Any, samples: Any, top: int = 1, pattern: Any = None, choices: Any = None
) -> TopKPredictions:
    """Predict with any scikit-learn classifier. `FieldReader` registers its own implementation."""
    if pattern is not None or choices is not None:
        raise ValueError(f"pattern and choices need a FieldReader, not {type(estimator).__name__}.")
    classes = estimator.classes_
    return TopKPredictions.from_probabilities(estimator.predict_proba, classes, samples, top)
