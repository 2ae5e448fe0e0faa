"""Active learning: selects the samples that are most informative to label."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import scale
from sklearn.utils import check_array
from threadpoolctl import threadpool_limits

from ivnet import _core
from ivnet._estimator.duplicates import create_nearest_search, find_first_duplicates
from ivnet._estimator.leave_one_out import rank_within_groups
from ivnet._estimator.predictions import predict_top_k
from ivnet._imaging.validation import validate_images
from ivnet._utils.context import ExecutionContext
from ivnet._utils.linalg import (
    compute_eigenpairs,
    compute_scatter,
    find_leading_subspace,
    multiply_matrices,
    normalize_rows,
    sum_by_group,
)
from ivnet._utils.threads import limit_blas_threads
from ivnet._utils.types import Array, Float32Array, Int64Array
from ivnet._validation.checks import check_number
from ivnet.fields import FieldInputs, FieldReader, embed_fields, map_fields
from ivnet.labelling._samples import (
    check_samples,
    create_context,
    create_default_estimator,
    decode_samples,
    get_final_estimator,
    hash_samples,
    is_fitted,
    is_in_training_set,
    select_samples,
)
from ivnet.neocognitron import NeocognitronClassifier, NeocognitronFeatures
from ivnet.tam import GaborFeatures

# Limiting the candidate pool bounds time and memory.
_MAX_POOL_SIZE = 10_000
_MIN_CANDIDATES_PER_SUGGESTION = 5
# With a fitted model, the pool is this least confident fraction. A smaller one is mostly outliers.
_UNCERTAIN_FRACTION = 0.2
_SAMPLES_PER_CHUNK = 1024
# Each vector is replaced by the mean of its neighbors, so that clusters follow dense regions.
_SMOOTHING_NEIGHBORS = 6
_SMOOTHING_ITERATIONS = 2
_MAX_KMEANS_ITERATIONS = 30
# The parameters of the embedding were tuned on held-out training images.
_COMPONENT_COUNT = 96
_SUBSPACE_DIMENSION = 4 * _COMPONENT_COUNT
_WHITENING_NEIGHBORS = 4
# Whitening adds this fraction of the mean variance to each variance.
_WHITENING_REGULARIZATION = 0.3
# Weight of the foreground height, which separates o from O, relative to a unit shape vector.
_HEIGHT_WEIGHT = 0.7


def suggest(X: Any, n: int, model: Any = None) -> Int64Array:
    """Select the samples that are most informative to label.

    Parameters
    ----------
    X : images or tabular data
    n : int
        The number of samples. Duplicates are suggested once, so there may be fewer.
    model : estimator, optional
        If fitted, the selection is diverse, has low confidence and excludes training samples.
        Otherwise it is only diverse, and an unfitted model only determines the sample type.

    Returns
    -------
    ndarray of int
        Indices into `X`, the most representative first.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> sorted(y[suggest(X, 3)].tolist())
    [0, 1, 2]
    """
    check_number("n", n, 1, integer=True)
    samples = check_samples(X)
    model = create_default_estimator(samples) if model is None else model
    context = create_context(model)
    min_pool_size = _MIN_CANDIDATES_PER_SUGGESTION * n
    if is_fitted(model):
        pool_size = min(int(_UNCERTAIN_FRACTION * len(samples)), _MAX_POOL_SIZE)
        pool = _rank_by_margin(samples, model, context)[: max(pool_size, min_pool_size)]
        candidates = decode_samples(select_samples(samples, pool), model)
    else:
        pool = context.random.permutation(len(samples))[: max(_MAX_POOL_SIZE, min_pool_size)]
        candidates = decode_samples(select_samples(samples, pool), model)
        unique = np.unique(find_first_duplicates(hash_samples(candidates, context)))
        pool, candidates = pool[unique], select_samples(candidates, unique)
    if len(pool) <= n:
        return pool
    return pool[_select_diverse(_compute_embeddings(candidates, model, context), n, context)]


def _rank_by_margin(samples: Any, model: Any, context: ExecutionContext) -> Int64Array:
    """Return the unique samples outside the training set, by ascending confidence margin."""

    def score_chunk(chunk: slice) -> tuple[Any, ...]:
        batch = decode_samples(select_samples(samples, np.arange(chunk.start, chunk.stop)), model)
        predictions = predict_top_k(model, batch, 2)
        first, second = np.nan_to_num(predictions.ranked_confidences.T)
        return first - second, hash_samples(batch, context), is_in_training_set(model, batch)

    results = map(score_chunk, context.iter_chunks(len(samples), _SAMPLES_PER_CHUNK))
    margins, hashes, is_seen = map(np.concatenate, zip(*results, strict=True))
    unseen = np.unique(find_first_duplicates(hashes)[~is_seen])
    return unseen[np.argsort(margins[unseen], kind="stable")]


def _select_diverse(vectors: Float32Array, n: int, context: ExecutionContext) -> Int64Array:
    """Return the index of the most central vector of each of `n` clusters, largest first."""
    # With too many neighbors, a small cluster would be smoothed into the next.
    neighbor_count = min(_SMOOTHING_NEIGHBORS, len(vectors) // n // 2 + 1)
    neighbors = _find_neighbors(vectors, neighbor_count, context)
    indices = np.repeat(np.arange(len(vectors)), neighbors.shape[1])
    sources, targets = np.r_[indices, neighbors.ravel()], np.r_[neighbors.ravel(), indices]
    degrees = np.bincount(sources)
    edges = targets[np.argsort(sources, kind="stable")]
    adjacency = csr_array((np.ones(len(edges), np.float32), edges, np.r_[0, degrees.cumsum()]))
    smoothed: Array = vectors
    for _ in range(_SMOOTHING_ITERATIONS):
        smoothed = adjacency @ smoothed / degrees[:, None]
    # A model needs more training samples in sparse regions.
    weights = np.linalg.norm(vectors[:, None] - vectors[neighbors], axis=2).mean(axis=1) + 1e-9
    with limit_blas_threads(), threadpool_limits(1, "openmp"), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # There may be fewer than n clusters.
        kmeans = KMeans(n, max_iter=_MAX_KMEANS_ITERATIONS, random_state=context.random)
        clusters = kmeans.fit_predict(smoothed.astype(np.float32), sample_weight=weights)
    centers = sum_by_group(clusters, weights[:, None] * vectors, n)[clusters]
    centers /= np.bincount(clusters, weights)[clusters, None]
    order = np.lexsort((np.linalg.norm(vectors - centers, axis=1), clusters))
    ranks = rank_within_groups(clusters[order])
    return order[np.lexsort((-np.bincount(clusters)[clusters[order]], ranks))[:n]]


def _compute_embeddings(samples: Any, model: Any, context: ExecutionContext) -> Float32Array:
    """Return unsupervised embeddings. `model` determines the sample type, and may be unfitted."""
    if is_fitted(model) and len(getattr(samples, "shape", ())) == 2:
        model, samples = get_final_estimator(model, samples)
    if isinstance(model, FieldReader):
        reader = model if is_fitted(model) else FieldReader.digits()
        inputs = FieldInputs(list(samples))
        own_model = replace(reader.model_, extension=None)  # An extension has other embeddings.
        rows = map_fields(own_model, inputs, None, None, embed_fields, context)
        return normalize_rows(np.array(rows), context)
    takes_images = isinstance(model, NeocognitronClassifier | NeocognitronFeatures | GaborFeatures)
    if not (takes_images or isinstance(samples, list) or samples.ndim > 2):
        standardized = scale(check_array(samples, dtype=np.float64, input_name="X"))
        return _whiten_locally(_apply_pca(standardized.astype(np.float32), context), context)
    features = NeocognitronFeatures(
        n_jobs=context.threads, image_shape=model.image_shape if takes_images else None
    )
    images = validate_images(features, samples, None)[0]
    responses = normalize_rows(features.fit_transform(images.pixels), context)
    shapes = _whiten_locally(normalize_rows(_apply_pca(responses, context), context), context)
    normalizer = features.model_.encoder.normalizer
    heights = images.map_chunks(
        lambda pixels: normalizer.compute_auxiliary_features(pixels, context), context
    )[:, _core.COLOR_FEATURE_COUNT]
    height_feature = _HEIGHT_WEIGHT * (heights - np.median(heights))
    return normalize_rows(np.c_[normalize_rows(shapes, context), height_feature], context)


def _find_neighbors(vectors: Float32Array, count: int, context: ExecutionContext) -> Int64Array:
    """Return the indices of up to `count` nearest neighbors of each of two or more `vectors`."""
    order = min(count + 1, len(vectors))
    labels = np.zeros(len(vectors), np.int32)
    search = create_nearest_search(vectors, labels, order, context)
    neighbors = search.explain(vectors, context.threads)[1][:, 0, 1:]
    return np.where(neighbors < 0, np.arange(len(vectors))[:, None], neighbors)


def _apply_pca(rows: Float32Array, context: ExecutionContext) -> Float32Array:
    """Center `rows`, modifying the argument, and return their principal components."""
    rows -= rows.mean(axis=0)
    subspace = find_leading_subspace(rows, _SUBSPACE_DIMENSION, context)
    projected = multiply_matrices(rows, subspace, context)
    _, components = compute_eigenpairs(compute_scatter(projected, context))
    return multiply_matrices(projected, components[:, :_COMPONENT_COUNT], context)


def _whiten_locally(rows: Float32Array, context: ExecutionContext) -> Float32Array:
    """Whiten the differences between neighbors, which seldom change the class."""
    differences: Array = rows[:, None] - rows[_find_neighbors(rows, _WHITENING_NEIGHBORS, context)]
    scatter = compute_scatter(differences.reshape(-1, rows.shape[1]), context)
    variances, components = compute_eigenpairs(scatter)
    scales = np.sqrt(np.abs(variances) + _WHITENING_REGULARIZATION * variances.mean() + 1e-12)
    return multiply_matrices(rows, components / scales, context)
