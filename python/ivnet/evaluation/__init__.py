"""Measures a model's errors. See docs/workflows.md."""

from ivnet.evaluation._metrics import (
    ClassScore,
    Confusion,
    Coverage,
    ErrorRate,
    Evaluation,
    Misclassification,
    estimate_error,
    evaluate_model,
)

__all__ = [
    "ClassScore",
    "Confusion",
    "Coverage",
    "ErrorRate",
    "Evaluation",
    "Misclassification",
    "estimate_error",
    "evaluate_model",
]
