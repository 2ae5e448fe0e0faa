"""Converts every form of `X` that the image estimators accept to `Images`."""

import math
from typing import Any

import numpy as np
from sklearn.utils import check_array

from ivnet._estimator.base import validate_column_names
from ivnet._estimator.component import InputSpec
from ivnet._imaging import MAX_IMAGE_SIZE
from ivnet._imaging.decode import decode_images, downscale_images, is_image_source
from ivnet._imaging.images import Images, check_stack_shape, measure_row_variation
from ivnet._utils.types import Array
from ivnet._validation.checks import check_number

# Within these limits, a 2-D array may be one image, and not one flattened image per row.
_MAX_ASPECT_RATIO = 8
_MAX_ROW_VARIATION = 0.6


def validate_images(
    estimator: Any, X: Any, spec: InputSpec | None, max_side: int | None = MAX_IMAGE_SIZE
) -> tuple[Images, InputSpec]:
    """Return the images in `X`, downscaled to `max_side`, and their input specification.

    `spec` is that of the fitted model, which flat rows must match, or None during `fit`.
    """
    if is_image_source(X):
        X = [X]
    elif getattr(X, "ndim", None) == 1 and X.dtype.kind in "OU":
        X = list(X)
    if isinstance(X, list | tuple) and len(X) > 0 and is_image(X[0]):
        images = Images(decode_images(X, max_side))
        return images, spec or InputSpec(images.shape, None, is_flat=False)
    is_flat = len(X.shape if hasattr(X, "shape") else np.asarray(X).shape) <= 2
    columns = validate_column_names(estimator, X, spec) if is_flat else None
    stack = Images(_reshape_rows(estimator, X, spec) if is_flat else np.asarray(X))
    if spec:
        check_stack_shape(X, spec.shape)
    return downscale_images(stack, max_side), spec or InputSpec(stack.shape, columns, is_flat)


def is_image(item: Any) -> bool:
    """Return whether an item of a list is an image, and not a flat row."""
    return is_image_source(item) or np.ndim(item) > 1


def _reshape_rows(estimator: Any, X: Any, spec: InputSpec | None) -> Array:
    rows: Array = check_array(X, ensure_all_finite=False, estimator=estimator, input_name="X")
    n_features = rows.shape[1]
    shape = spec.shape if spec else _infer_image_shape(n_features, estimator.image_shape)
    if not shape or n_features != math.prod(shape):
        expected = f"{math.prod(shape)} features" if shape else "images, not flat rows,"
        raise ValueError(
            f"X has {n_features} features, but {type(estimator).__name__} is expecting {expected} "
            "as input. A 2-D array holds one flat image per row; pass a single image as [image]."
        )
    if spec and not spec.is_flat and isinstance(X, np.ndarray) and _may_be_gray_image(rows):
        raise ValueError(
            f"X has shape {rows.shape}, so it could be one image or many flat ones. "
            f"Pass [image] for one, or reshape them to (n, {', '.join(map(str, shape))})."
        )
    return rows.reshape(len(rows), *shape)


def _may_be_gray_image(rows: Array) -> bool:
    """Return whether `rows` is square, or its adjacent rows are far more similar than others."""
    aspect_ratio = max(rows.shape) / min(rows.shape)
    return aspect_ratio == 1 or (
        aspect_ratio <= _MAX_ASPECT_RATIO and measure_row_variation(rows[None]) < _MAX_ROW_VARIATION
    )


def _infer_image_shape(n_features: int, image_shape: tuple[int, ...] | None) -> tuple[int, ...]:
    if image_shape is None:
        size = math.isqrt(n_features)
        if size * size != n_features:
            raise ValueError(
                f"Flat rows of {n_features} values are not square images: set image_shape=(h, w)."
            )
        return size, size
    if np.shape(image_shape) not in ((2,), (3,)):
        raise ValueError(f"image_shape must be (h, w) or (h, w, channels), not {image_shape!r}.")
    for size in image_shape:
        check_number("Each size in image_shape", size, 1, integer=True)
    if math.prod(image_shape) != n_features:
        raise ValueError(f"image_shape={image_shape} does not match rows of {n_features} values.")
    return tuple(image_shape)
