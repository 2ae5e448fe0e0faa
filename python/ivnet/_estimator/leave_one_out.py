"""Selects hyperparameters by leave-one-out validation on a subset of the training samples."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from ivnet._estimator.calibration import HeldOutDistances
from ivnet._estimator.duplicates import NearDuplicateFinder, create_nearest_search
from ivnet._utils.context import ExecutionContext
from ivnet._utils.types import Array, Float32Array, Int32Array, Int64Array

Option = TypeVar("Option")

# With many classes, a subset takes this many samples from some classes and omits the others.
_MIN_SAMPLES_PER_CLASS = 20
# An option must beat the first one by this many nats plus this fraction of the loss.
# Otherwise sampling noise would override a good default.
_MIN_ABSOLUTE_GAIN = 2.0
_MIN_RELATIVE_GAIN = 0.02


def rank_within_groups(sorted_groups: Array) -> Int64Array:
    """Return each element's index within its run of equal non-negative integers."""
    counts = np.bincount(sorted_groups)
    ranks: Int64Array = np.arange(len(sorted_groups)) - (counts.cumsum() - counts)[sorted_groups]
    return ranks


def draw_subset(labels: Int32Array, size: int, context: ExecutionContext) -> Int64Array:
    """Return up to `size` shuffled indices, with an equal quota for each class that is drawn."""
    shuffled = context.random.permutation(len(labels))
    if len(labels) <= size:
        return shuffled
    counts = np.bincount(labels)
    # The classes are renumbered at random, because `size` may omit the last ones.
    classes = context.random.permutation(len(counts))[labels[shuffled]]
    by_class = np.argsort(classes, kind="stable")
    quota = max(_MIN_SAMPLES_PER_CLASS, size // int(np.count_nonzero(counts)))
    selected = by_class[rank_within_groups(classes[by_class]) < quota][:size]
    return shuffled[np.sort(selected)]


class LeaveOneOut:
    """Validation on the first `max_queries` samples, excluding each one and its duplicates."""

    def __init__(self, labels: Int32Array, max_queries: int, context: ExecutionContext) -> None:
        _, self._labels, counts = np.unique(labels, return_inverse=True, return_counts=True)
        self.n_classes = len(counts)
        n_queries = max_queries if self.n_classes > 1 else 0
        self._query_indices = np.flatnonzero(counts[self._labels] > 1)[:n_queries]
        self._context = context
        # (query, sample) pairs to skip: each query's own sample, then any near-duplicates.
        self._excluded: Int64Array | None = None

    @property
    def can_validate(self) -> bool:
        """Whether there are at least two classes, and one of them has at least two samples."""
        return len(self._query_indices) > 0

    @property
    def has_near_duplicates(self) -> bool:
        """Whether the first `compute_distances` call found near-duplicates to be common."""
        return self._excluded is not None and len(self._excluded) > len(self._query_indices)

    def compute_loss(self, vectors: Float32Array, order: int, ridge: float) -> float:
        """Return the total log loss of the queries, after calibration."""
        return self.compute_distances(vectors, order, ridge).compute_log_loss(self.n_classes)

    def compute_distances(
        self, vectors: Float32Array, order: int, ridge: float
    ) -> HeldOutDistances:
        """Return the distances of the queries to their true and competing classes."""
        context = self._context
        queries, labels = vectors[self._query_indices], self._labels[self._query_indices]
        search = create_nearest_search(vectors, self._labels, order, context, ridge)
        if self._excluded is None:
            self._excluded = np.c_[np.arange(len(queries)), self._query_indices]
            if finder := NearDuplicateFinder.create_if_common(
                vectors, self._labels, queries, labels, context
            ):
                self._excluded = np.r_[self._excluded, finder.find_pairs(queries, labels)]
        distances = search.compute_distances(queries, context.threads, self._excluded)
        return HeldOutDistances.from_distances(distances, labels)

    def select_option(self, options: Sequence[Option], loss: Callable[[Option], float]) -> Option:
        """Return the best option, or the first if no sample can be held out."""
        return select_best_option(options, loss) if self.can_validate else options[0]


def select_best_option(options: Sequence[Option], loss: Callable[[Option], float]) -> Option:
    """Return the first option, unless another has a significantly lower total log loss."""
    if len(options) == 1:
        return options[0]
    losses = [loss(option) for option in options]
    losses[0] -= _MIN_ABSOLUTE_GAIN + _MIN_RELATIVE_GAIN * losses[0]
    return options[int(np.argmin(losses))]
