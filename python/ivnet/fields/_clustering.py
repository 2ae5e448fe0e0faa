"""Spherical k-means, which is winner-take-all competitive learning in batches."""

import numpy as np

from ivnet import _core
from ivnet._utils.context import ExecutionContext, compute_chunk_size
from ivnet._utils.linalg import normalize_rows, sum_by_group
from ivnet._utils.types import Float32Array, Int8Array, Int64Array

_ITERATIONS = 3
_VECTORS_PER_PROTOTYPE = 25
_INERTIA = 0.01  # The weight of a centroid's last position, which keeps an empty cluster valid.


def find_clusters(
    vectors: Float32Array, count: int, context: ExecutionContext
) -> tuple[Float32Array, Int64Array]:
    """Return `count` unit centroids of the unit `vectors`, and the cluster of each vector."""
    centroids = vectors[context.random.permutation(len(vectors))[:count]]
    for _ in range(_ITERATIONS):
        packed = _core.PackedMatrix(centroids.T, context.threads, rounded=True)
        chunks = context.iter_chunks(len(vectors), compute_chunk_size(16 * len(centroids)))
        clusters = np.concatenate(
            [packed.multiply(vectors[chunk], context.threads).argmax(axis=1) for chunk in chunks]
        )
        sums = sum_by_group(clusters, vectors, len(centroids))
        centroids = normalize_rows(sums + _INERTIA * centroids, context)
    return centroids, clusters


def sample_directions(embeddings: Int8Array, count: int, context: ExecutionContext) -> Float32Array:
    """Return up to `count` random rows as unit vectors."""
    return normalize_rows(embeddings[context.random.permutation(len(embeddings))[:count]], context)


def find_prototypes(embeddings: Int8Array, count: int, context: ExecutionContext) -> Float32Array:
    """Return up to `count` unit centroids of a sample of `embeddings`."""
    vectors = sample_directions(embeddings, _VECTORS_PER_PROTOTYPE * count, context)
    return find_clusters(vectors, count, context)[0]
