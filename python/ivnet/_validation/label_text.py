"""Labels as text, so that a model's class 7 equals a file's label "7"."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ivnet._utils.text import normalize_text


def format_labels(values: ArrayLike) -> NDArray[np.str_]:
    """Return integer or string labels as normalized strings."""
    classes, indices = np.unique(values, return_inverse=True)
    if classes.dtype.kind == "f":
        if not (np.isfinite(classes) & (classes == classes.round())).all():
            raise ValueError("labels must be whole numbers or text")
        classes = classes.astype(np.int64)
    if classes.dtype.kind == "S":
        classes = np.strings.decode(classes)
    return np.array([normalize_text(str(name)) for name in classes])[indices]
