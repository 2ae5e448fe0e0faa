"""Linear algebra whose results do not depend on the number of threads."""

import numpy as np

from ivnet import _core
from ivnet._utils.context import ExecutionContext
from ivnet._utils.threads import limit_blas_threads
from ivnet._utils.types import Array, Float32Array, Float64Array, Int32Array, Int64Array

_CACHED_ROW_COUNT = 256


def multiply_matrices(left: Array, right: Array, context: ExecutionContext) -> Float32Array:
    """Return the float32 product, computed by the engine."""
    return _core.PackedMatrix(right, context.threads).multiply(left, context.threads)


def normalize_rows(vectors: Array, context: ExecutionContext) -> Float32Array:
    """Return a copy with each non-zero row scaled to length 1."""
    n_features = vectors.shape[1]
    return _core.standardize_rows(
        vectors, np.zeros(n_features), np.ones(n_features), True, context.threads
    )


def compute_scatter(rows: Float32Array, context: ExecutionContext) -> Float64Array:
    """Return the mean outer product of the rows."""
    return multiply_matrices(rows.T, rows, context).astype(np.float64) / len(rows)


def compute_eigenpairs(
    matrix: Float64Array, metric: Float64Array | None = None
) -> tuple[Float64Array, Float64Array]:
    """Return descending eigenvalues, and column eigenvectors of unit length under `metric`."""
    with limit_blas_threads():
        if metric is None:
            values, vectors = np.linalg.eigh(matrix)
        else:
            from scipy.linalg import eigh

            values, vectors = eigh(matrix, metric, driver="gvd")
    return values[::-1], vectors[:, ::-1]


def find_leading_subspace(rows: Float32Array, size: int, context: ExecutionContext) -> Float32Array:
    """Return at most `size` orthonormal columns that hold most of the rows' energy.

    This is the randomised range finder of Halko, Martinsson and Tropp (2011).
    """
    if size >= rows.shape[1]:
        return np.eye(rows.shape[1], dtype=np.float32)
    sketch = rows
    if size < len(rows):
        signs = context.random.randint(2, size=(size, len(rows)), dtype=np.int8) * 2 - 1
        sketch = multiply_matrices(signs, rows, context)
    energies, eigenvectors = compute_eigenpairs(compute_scatter(sketch.T, context))
    rank = max(1, int(np.sum(energies > 1e-6 * energies[0])))
    lengths = np.sqrt(np.maximum(energies[:rank] * rows.shape[1], 1e-30))
    return multiply_matrices(sketch.T, eigenvectors[:, :rank] / lengths, context)


def subtract_class_means(
    rows: Float32Array, labels: Int32Array, context: ExecutionContext
) -> Float32Array:
    """Return each row minus the mean of its class."""
    remove_class_means(deviations := rows.copy(), labels, context)
    return deviations


def remove_class_means(
    rows: Float32Array, labels: Int32Array, context: ExecutionContext
) -> tuple[Float32Array, Int64Array]:
    """Subtract from `rows` their class means in-place, and return the means and class sizes."""
    counts = np.bincount(labels)
    means = (
        sum_by_group(labels, rows, len(counts)) / np.maximum(counts, 1, dtype=np.float32)[:, None]
    )
    for chunk in context.iter_chunks(len(rows), _CACHED_ROW_COUNT):
        rows[chunk] -= means[labels[chunk]]
    return np.asarray(means, np.float32), counts


def sum_by_group(groups: Array, rows: Array, count: int) -> Array:
    """Return the sum of the rows in each of `count` groups."""
    from scipy.sparse import csr_array

    ones = np.ones(len(groups), rows.dtype)
    return np.asarray(
        csr_array((ones, (groups, np.arange(len(groups)))), (count, len(rows))) @ rows
    )
