"""Finds a sample's duplicates, which leave-one-out must exclude together with the sample."""

from typing import Any, Self

import numpy as np

from ivnet import _core
from ivnet._estimator.calibration import DUPLICATE_DISTANCE, MAX_DISTANCE
from ivnet._estimator.sample_index import compute_hashes
from ivnet._utils.context import ExecutionContext
from ivnet._utils.types import Array, Float32Array, Int32Array, Int64Array

_Labels = Int32Array | Int64Array

# Maximum size of a group of near-duplicates, in the first search and in the second.
_NEIGHBOR_COUNTS = (16, 128)
# Maximum ratio of a near-duplicate's squared distance to that of the class's next sample.
_MAX_GAP_RATIO = 0.2
# If the class has no further sample: maximum ratio to the squared distance of the next class.
_MAX_CLASS_GAP_RATIO = 0.02
# Gaps also occur by chance, so they count only if this fraction of the samples has one.
_MIN_DUPLICATE_FRACTION = 0.3
# Number of samples from which that fraction is estimated.
DUPLICATE_SAMPLE_SIZE = 64
# An all-pairs comparison takes seconds beyond this many multiply-adds.
_MAX_MULTIPLY_ADDS = 250 * 10**9


def find_first_duplicates(hashes: Int64Array) -> Int64Array:
    """Return the index of each hash's first occurrence."""
    _, first_indices, inverse = np.unique(hashes, return_index=True, return_inverse=True)
    return first_indices[inverse]


def find_last_duplicates(hashes: Int64Array) -> Int64Array:
    """Return the index of each hash's last occurrence."""
    return len(hashes) - 1 - find_first_duplicates(hashes[::-1])[::-1]


def find_distinct_samples(samples: Any, context: ExecutionContext) -> Int64Array:
    """Return the indices of the samples that equal no earlier sample."""
    return np.unique(find_first_duplicates(compute_hashes(samples, context)))


def find_first_copies(
    samples: Array, hashes: Int64Array, labels: Int32Array, context: ExecutionContext
) -> Int64Array:
    """Return the index of each sample's first duplicate or near-duplicate."""
    first_indices = find_first_duplicates(hashes)
    if len(samples) * samples.size <= _MAX_MULTIPLY_ADDS:
        pool = np.asarray(samples, np.float32).reshape(len(samples), -1)
        if finder := NearDuplicateFinder.create_if_common(pool, labels, pool, labels, context):
            np.minimum.at(first_indices, *finder.find_pairs(pool, labels).T)
    return first_indices


def create_nearest_search(
    vectors: Float32Array, labels: _Labels, order: int, context: ExecutionContext, ridge: float = 1
) -> _core.NearestSearch:
    """Return a search over all components of `vectors`, with equal class factors."""
    factors = np.ones(labels.max() + 1)
    n_features = vectors.shape[1]
    return _core.NearestSearch(vectors, labels, order, ridge, n_features, factors, context.threads)


class NearDuplicateFinder:
    """A search for rescans or repeated measurements in a pool of labeled vectors."""

    def __init__(
        self, pool: Float32Array, labels: _Labels, n_neighbors: int, context: ExecutionContext
    ) -> None:
        self._pool = pool
        self._labels = labels
        self._threads = context.threads
        self._search = create_nearest_search(pool, labels, n_neighbors, context)

    @classmethod
    def create_if_common(
        cls,
        pool: Float32Array,
        pool_labels: _Labels,
        queries: Float32Array,
        query_labels: _Labels,
        context: ExecutionContext,
    ) -> Self | None:
        """Return a finder if enough of the first `queries` have near-duplicates in `pool`."""
        queries = queries[:DUPLICATE_SAMPLE_SIZE]
        for n_neighbors in _NEIGHBOR_COUNTS:
            finder = cls(pool, pool_labels, n_neighbors, context)
            pairs, may_have_more = finder._search_gaps(queries, query_labels[: len(queries)])
            if len(np.unique(pairs[:, 0])) / len(queries) >= _MIN_DUPLICATE_FRACTION:
                return finder
            if may_have_more.mean() < _MIN_DUPLICATE_FRACTION:
                break
        return None

    def find_pairs(self, queries: Float32Array, labels: _Labels) -> Int64Array:
        """Return a (query index, pool index) row for each near-duplicate."""
        return self._search_gaps(queries, labels)[0]

    def _search_gaps(self, queries: Float32Array, labels: _Labels) -> tuple[Int64Array, Array]:
        """Pair each query with the neighbors of its class that precede the last gap in distance.

        Also return whether even its last neighbor is close, as it would be in a larger group.
        """

        def compute_distances(indices: Int64Array) -> Float32Array:
            differences = self._pool[indices] - queries
            distances = np.einsum("ij,ij->i", differences, differences)
            return np.where(indices < 0, np.float32(MAX_DISTANCE), distances)

        _, neighbors, _ = self._search.explain(queries, self._threads)
        indices, next_class = neighbors[:, 0], neighbors[:, 1, 0]
        distances = np.column_stack([compute_distances(column) for column in indices.T])
        next_class_distances = np.where(next_class < 0, 0, compute_distances(next_class))
        fallback = next_class_distances[:, None] * (_MAX_CLASS_GAP_RATIO / _MAX_GAP_RATIO)
        next_distances = np.where(indices[:, 1:] < 0, fallback, distances[:, 1:])
        is_gap = distances[:, :-1] < _MAX_GAP_RATIO * next_distances
        is_gap &= distances[:, :-1] > DUPLICATE_DISTANCE  # The query itself is at distance 0.
        is_gap &= (indices[:, :-1] >= 0) & (self._labels[indices[:, 0]] == labels)[:, None]
        rows, ranks = np.nonzero(np.logical_or.accumulate(is_gap[:, ::-1], axis=1)[:, ::-1])
        may_have_more = distances[:, -1] < _MAX_GAP_RATIO / 2 * next_class_distances
        return np.column_stack([rows, indices[rows, ranks]]), may_have_more
