"""Summarizes a saved model: its input, parameters, classes and size."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

from ivnet._inference import ClassifierModel, ReadoutModel
from ivnet._utils.types import StrPath
from ivnet.fields import FieldModel
from ivnet.neocognitron import FeatureModel, ImageModel
from ivnet.prediction import ModelInput
from ivnet.pretrained import resolve_model_path
from ivnet.serialization import load
from ivnet.tam import TamModel


@dataclass(frozen=True)
class StepSummary:
    """One estimator. A value that does not apply to it is None."""

    estimator: str
    preset: str
    """Either "default" or "paper", whichever is closer to the parameters."""
    parameters: dict[str, str]
    """The `repr` of each parameter that differs from the preset."""
    classes: list[str] | None = None
    characters: list[str] | None = None
    n_samples: int | None = None
    min_class_size: int | None = None
    n_unaligned: int | None = None
    n_references: int | None = None
    order: int | None = None
    metric: str | None = None
    n_planes: list[int] | None = None
    auxiliary_features: list[str] | None = None
    n_thumbnails: int | None = None
    n_nodes: int | None = None


@dataclass(frozen=True)
class ModelSummary:
    """The result of `summarize_model`."""

    path: Path
    n_bytes: int
    input: ModelInput
    steps: list[StepSummary]


def summarize_model(model: StrPath) -> ModelSummary:
    """Validate a model file, and describe it.

    Parameters
    ----------
    model : path
        A model file, or "@digits".

    Returns
    -------
    ModelSummary
    """
    path = resolve_model_path(model)
    steps = list(_iter_estimators(load(path)))
    model_input = ModelInput.from_model(steps[0].model_)
    return ModelSummary(path, path.stat().st_size, model_input, [*map(_summarize_step, steps)])


def _iter_estimators(estimator: Any) -> Iterator[Any]:
    if isinstance(estimator, Pipeline):
        for _, step in estimator.steps:
            yield from _iter_estimators(step)
    elif isinstance(estimator, BaseEstimator):  # A step may be None or "passthrough".
        yield estimator


def _summarize_step(estimator: Any) -> StepSummary:
    model, values = estimator.model_, dict[str, Any]()
    if isinstance(model, ClassifierModel):
        values["classes"] = [*map(str, model.classes)]
    if isinstance(model, FieldModel):
        values["characters"] = model.characters.tolist()
        values["n_samples"] = model.n_samples
        values["n_unaligned"] = len(model.unaligned)
        values["n_references"] = len(model.search.references)
        values["n_thumbnails"] = len(model.thumbnails.sample_ids)
    if isinstance(model, ReadoutModel):
        counts = model.readout.classes.counts
        values |= {"n_samples": int(counts.sum()), "min_class_size": int(counts.min())}
        values |= {"order": int(estimator.order_), "metric": estimator.metric_}
        values["n_references"] = len(model.readout.references)
    if isinstance(model, ImageModel | FeatureModel):
        values["n_planes"] = list(estimator.n_planes_)
    if isinstance(model, ImageModel):
        values["n_thumbnails"] = len(model.thumbnails.sample_ids)
        if features := model.feature_extractor.auxiliary_features:
            usage = {"colour": features.has_color, "size and position": features.has_size}
            values["auxiliary_features"] = [name for name, is_used in usage.items() if is_used]
    if isinstance(model, TamModel):
        values["n_nodes"] = estimator.n_nodes_
    preset, changes = "default", _find_changed_parameters(estimator, type(estimator)())
    if not isinstance(model, FieldModel):
        paper_changes = _find_changed_parameters(estimator, estimator.paper())
        if len(paper_changes) < len(changes):
            preset, changes = "paper", paper_changes
    return StepSummary(type(estimator).__name__, preset, changes, **values)


def _find_changed_parameters(estimator: Any, preset: Any) -> dict[str, str]:
    actual = {name: repr(value) for name, value in estimator.get_params().items()}
    return {name: text for name, text in actual.items() if text != repr(getattr(preset, name))}
