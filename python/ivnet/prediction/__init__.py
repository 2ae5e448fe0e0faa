"""Predictions from any saved model, without importing scikit-learn. See docs/workflows.md."""

from ivnet._estimator.predictions import TopKPredictions
from ivnet.prediction._files import predict_files
from ivnet.prediction._inputs import (
    LoadOptions,
    ModelInput,
    flatten_samples as flatten_samples,
    get_labels as get_labels,
)
from ivnet.prediction._predictor import (
    DEFAULT_THRESHOLD,
    Constraint,
    Patterns as Patterns,
    Predictions,
    Predictor,
    find_classes as find_classes,
)
from ivnet.prediction._rows import RowFormat
from ivnet.prediction._self_training import self_train_on_stream as self_train_on_stream

__all__ = [
    "DEFAULT_THRESHOLD",
    "Constraint",
    "LoadOptions",
    "ModelInput",
    "Predictions",
    "Predictor",
    "RowFormat",
    "TopKPredictions",
    "predict_files",
]
