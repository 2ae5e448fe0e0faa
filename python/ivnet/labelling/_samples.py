"""Validates, decodes and hashes samples of any type, and selects a default estimator."""

from typing import Any

import numpy as np
from pandas import DataFrame
from pandas.util import hash_pandas_object
from scipy.sparse import issparse
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import Pipeline
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted

from ivnet._estimator.base import Classifier, find_samples
from ivnet._estimator.sample_index import compute_hashes
from ivnet._imaging import MAX_IMAGE_SIZE
from ivnet._imaging.decode import decode_images, is_image_source
from ivnet._imaging.images import Images
from ivnet._imaging.validation import is_image
from ivnet._utils.context import ExecutionContext
from ivnet._utils.threads import count_threads
from ivnet._utils.types import Array, Int64Array
from ivnet._validation.checks import require
from ivnet._validation.label_text import format_labels
from ivnet._validation.labels import encode_labels
from ivnet.fields import FieldReader, normalize_transcription
from ivnet.interpolating import InterpolatingVectorClassifier
from ivnet.neocognitron import NeocognitronClassifier

# Images are treated as fields if their median aspect ratio is at least this.
_MIN_FIELD_ASPECT_RATIO = 2.5
# Narrower ones are fields if the pretrained reader finds several digits in this fraction of them.
_MIN_NUMBER_FRACTION = 0.5
_MIN_NUMBER_CONFIDENCE = 0.3
_PROBE_COUNT = 31


def check_samples(X: Any) -> Any:
    """Return `X` as tabular data, an image stack, or a list of possibly undecoded images."""
    if hasattr(X, "columns") or (isinstance(X, np.ndarray) and X.ndim > 1):
        require(len(X), "X has 0 samples; at least one is required.")
        return X
    require(
        np.iterable(X) and not is_image_source(X) and not issparse(X),
        f"X must be a table, or a list of paths, images or arrays, not {type(X).__name__}.",
    )
    items = list(X)
    return items if items and is_image(items[0]) else check_array(items, input_name="X")


def select_samples(samples: Any, indices: Int64Array) -> Any:
    if isinstance(samples, list):
        return [samples[index] for index in indices]
    return samples.iloc[indices] if hasattr(samples, "iloc") else samples[indices]


def create_default_estimator(samples: Any) -> Any:
    """Return an estimator for rows if `samples` is 2-D, and else for fields or characters."""
    if len(getattr(samples, "shape", ())) == 2:
        return InterpolatingVectorClassifier()
    probe_indices = np.unique(np.linspace(0, len(samples) - 1, _PROBE_COUNT).astype(np.int64))
    images = decode_images(select_samples(samples, probe_indices), MAX_IMAGE_SIZE)
    aspect_ratio = np.median([image.shape[1] / image.shape[0] for image in images])
    if aspect_ratio >= _MIN_FIELD_ASPECT_RATIO or _are_numbers(images):
        return FieldReader()
    return NeocognitronClassifier()


def _are_numbers(images: list[Array]) -> bool:
    results = FieldReader.digits().read(images, on_error=lambda _: None)
    count = sum(
        result.confidence > _MIN_NUMBER_CONFIDENCE and sum(map(str.isdigit, result.text)) > 1
        for result in results
    )
    return count >= _MIN_NUMBER_FRACTION * len(images)


def decode_samples(samples: Any, model: Any) -> Any:
    """Decode a list of images as `model` would. Return other samples unchanged."""
    if not isinstance(samples, list):
        return samples
    return decode_images(samples, None if isinstance(model, FieldReader) else MAX_IMAGE_SIZE)


def hash_samples(samples: Any, context: ExecutionContext) -> Int64Array:
    """Return the content hash of each decoded sample."""
    arrays = samples if isinstance(samples, list) else np.asarray(samples)
    if np.ndim(arrays[0]) > 1:
        return compute_hashes(Images(arrays), context)
    if arrays[0].dtype.kind not in "biuf":  # A pipeline may accept strings.
        return np.array(hash_pandas_object(DataFrame(arrays), index=False), np.int64)
    return compute_hashes(arrays, context)


def is_fitted(model: Any) -> bool:
    try:
        check_is_fitted(model)
    except NotFittedError:
        return False
    return True


def create_context(model: Any) -> ExecutionContext:
    return ExecutionContext(count_threads(getattr(model, "n_jobs", None)))


def normalize_labels(model: Any, y: Any, sample_count: int) -> Array:
    """Validate `y`, and return it as strings in the format of `model`'s predictions."""
    labels = encode_labels(y, sample_count)
    names = format_labels(labels.classes)
    if isinstance(model, FieldReader):
        names = np.array([normalize_transcription(name) for name in names])
    return np.asarray(names[labels.indices])


def is_in_training_set(model: Any, samples: Any) -> Array:
    """Return whether `model` was fitted on each sample, or all False for a third-party model."""
    estimator, samples = get_final_estimator(model, samples)
    if not isinstance(estimator, Classifier | FieldReader):
        return np.zeros(len(samples), bool)
    return np.asarray(find_samples(estimator, samples) >= 0)


def get_final_estimator(model: Any, samples: Any) -> tuple[Any, Any]:
    """Unwrap fitted searches and pipelines. Return the final estimator and its input."""
    model = getattr(model, "best_estimator_", model)
    if isinstance(model, Pipeline):
        rows = model[:-1].transform(samples) if len(model) > 1 else samples
        return get_final_estimator(model[-1], rows.toarray() if hasattr(rows, "toarray") else rows)
    return model, samples
