"""Removes samples and classes from a model, and renames classes, without the training data."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any, TypeVar

import numpy as np

from ivnet._estimator.sample_index import SampleIndex, validate_sample_ids
from ivnet._utils.text import format_list
from ivnet._utils.types import Array, EncodedLabels, Int64Array
from ivnet._validation.checks import require
from ivnet.interpolating._readout import ClassCounts, Readout

Model = TypeVar("Model", bound=Any)
"""A component with `readout`, `sample_index` and `params.readout`."""


def remove_relabeled_samples(
    readout: Readout, sample_index: SampleIndex, hashes: Int64Array, labels: EncodedLabels
) -> tuple[Readout, SampleIndex]:
    """Remove each earlier sample whose hash occurs in the batch, but only with other labels."""
    ids = np.flatnonzero(np.isin(sample_index.hashes, hashes) & (sample_index.labels >= 0))
    batch_pairs = set(zip(hashes.tolist(), labels.indices.tolist(), strict=True))
    old_labels = labels.class_mapping[sample_index.labels[ids]]
    old_pairs = zip(sample_index.hashes[ids].tolist(), old_labels.tolist(), strict=True)
    ids = ids[np.array([pair not in batch_pairs for pair in old_pairs], bool)]
    return _drop_samples(readout, sample_index, ids) if len(ids) else (readout, sample_index)


def remove_samples(model: Model, samples: Any, classes: Any) -> Model:
    """Return `model` without `samples`, `classes`, and any class that loses all its samples."""
    require(
        model.readout.search.is_adaptable,
        "forget requires search='nearest', but the model uses the paper's search, search='all'.",
    )
    old_classes = model.readout.classes
    is_removed = np.zeros(len(old_classes), bool)
    is_removed[_find_class_indices(old_classes.names, [] if classes is None else classes)] = True
    sample_ids = validate_sample_ids([] if samples is None else samples, old_classes.next_sample_id)
    readout, sample_index = _drop_samples(model.readout, model.sample_index, sample_ids)
    is_removed |= (readout.classes.counts == 0) & (old_classes.counts > 0)
    has_samples = (readout.classes.counts > 0) & ~is_removed
    require(
        has_samples.any(),
        f"samples and classes cover all {old_classes.counts.sum()} training samples. "
        "To forget everything, fit a new model.",
    )
    had_references = np.bincount(model.readout.references.labels, minlength=len(old_classes)) > 0
    has_references = np.bincount(readout.references.labels, minlength=len(old_classes)) > 0
    orphaned = old_classes.names[has_samples & had_references & ~has_references]
    if len(orphaned):
        raise ValueError(
            f"samples={format_list(sample_ids.tolist())} own all references of class "
            f"{format_list(orphaned.astype(str).tolist())}, which has other samples. Pass the "
            "class to forget(classes=...), then call partial_fit with its remaining samples."
        )
    class_mapping = np.where(is_removed, -1, np.cumsum(~is_removed) - 1).astype(np.int32)
    readout = readout.map_classes(old_classes.names[~is_removed], class_mapping)
    readout = readout.calibrate_probabilities(model.params.readout, [])
    return _replace_readout(model, readout, sample_index=sample_index.map_classes(class_mapping))


def rename_classes(model: Model, mapping: Mapping[Any, Any]) -> Model:
    """Return `model` with classes renamed by `mapping`. Classes with equal names are merged."""
    require(
        isinstance(mapping, Mapping),
        f"mapping must be a dict from old names to new names, not {type(mapping).__name__}.",
    )
    old_names = model.readout.classes.names
    names = old_names.tolist()
    indices = _find_class_indices(old_names, list(mapping))
    for index, name in zip(indices, mapping.values(), strict=True):
        names[index] = name
    require(
        all(isinstance(name, str) for name in names)
        or all(isinstance(name, Real | np.bool_) and name % 1 == 0 for name in names),
        f"mapping yields the classes {format_list(names)}, but they must be all text or all whole "
        "numbers. To change the label type, rename every class.",
    )
    new_names, inverse = np.unique(names, return_inverse=True)
    if new_names.dtype.kind == "f" and old_names.dtype.kind != "f":
        new_names = new_names.astype(np.int64)
    class_mapping = inverse.astype(np.int32)
    params = model.params.readout
    if isinstance(weights := params.class_weight, dict):
        # In a merge, the weight of the class that keeps its name takes precedence.
        renamed = {mapping[name]: weights[name] for name in weights if name in mapping}
        unchanged = {name: weights[name] for name in weights if name not in mapping}
        params = replace(params, class_weight=renamed | unchanged)
    readout = model.readout.map_classes(new_names, class_mapping)
    if len(new_names) < len(old_names) or params.class_weight:
        readout = readout.calibrate_probabilities(params, [])
    sample_index = model.sample_index.map_classes(class_mapping)
    model_params = replace(model.params, readout=params)
    return _replace_readout(model, readout, params=model_params, sample_index=sample_index)


def get_edited_parameters(parameters: dict[str, Any], before: Any, after: Any) -> dict[str, Any]:
    """Return the parameters to set after an edit: `class_weight`, if unchanged since `fit`."""
    weights = parameters.get("class_weight")
    is_unchanged = isinstance(weights, dict) and weights == before.params.readout.class_weight
    return {"class_weight": after.params.readout.class_weight} if is_unchanged else {}


def _drop_samples(
    readout: Readout, sample_index: SampleIndex, sample_ids: Int64Array
) -> tuple[Readout, SampleIndex]:
    """Remove the distinct `sample_ids`, without refitting the calibration."""
    classes, references = readout.classes, readout.references
    labels = sample_index.labels[sample_ids]
    counts = classes.counts - np.bincount(labels[labels >= 0], minlength=len(classes))
    is_retained = ~np.isin(references.sample_ids, sample_ids) & (counts > 0)[references.labels]
    readout = replace(
        readout.with_references(references.select_rows(is_retained)),
        classes=ClassCounts(classes.names, counts, classes.next_sample_id),
        calibration=readout.calibration.remove_samples(sample_ids),
    )
    return readout, sample_index.remove_samples(sample_ids)


def _replace_readout(model: Model, readout: Readout, **changes: Any) -> Model:
    """Apply `readout` and `changes`, and drop the thumbnails that are no longer referenced."""
    if thumbnails := getattr(model, "thumbnails", None):
        changes["thumbnails"] = thumbnails.select_samples(readout.referenced_sample_ids)
    return replace(model, readout=readout, **changes)


def _find_class_indices(class_names: Array, requested: Any) -> list[int]:
    indices = {name: index for index, name in enumerate(class_names.tolist())}
    names = [requested] if np.isscalar(requested) else list(requested)
    if unknown := [name for name in names if name not in indices]:
        unknown = [name.item() if isinstance(name, np.generic) else name for name in unknown]
        raise ValueError(
            f"The model has no class {format_list(unknown)}; it has {format_list([*indices])}."
        )
    return [indices[name] for name in names]
