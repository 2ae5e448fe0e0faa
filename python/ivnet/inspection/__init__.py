"""Describes a model, and explains its predictions by training samples. See docs/workflows.md."""

from ivnet.inspection._explanations import ExplainedLabel, InputExplanation, explain_files
from ivnet.inspection._summary import ModelSummary, StepSummary, summarize_model

__all__ = [
    "ExplainedLabel",
    "InputExplanation",
    "ModelSummary",
    "StepSummary",
    "explain_files",
    "summarize_model",
]
