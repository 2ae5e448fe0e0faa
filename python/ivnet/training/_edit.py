"""Removes samples and classes from a model file, and renames classes, without scikit-learn.

Recorded sample names are relative, so other files may have the same ones. An existing path
therefore selects samples by content, and names only decide among identical samples.
"""

import os
import warnings
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ivnet._estimator.sample_index import SampleIndex
from ivnet._inference import FittedModel, ReadoutModel
from ivnet._utils.context import ExecutionContext
from ivnet._utils.errors import AmbiguousInputError, ErrorHandler, raise_error
from ivnet._utils.text import format_count, format_list, normalize_text
from ivnet._utils.threads import count_threads
from ivnet._utils.types import Array, StrPath
from ivnet._validation.checks import require
from ivnet.datasets import Dataset
from ivnet.fields import FieldModel
from ivnet.interpolating import get_edited_parameters, remove_samples, rename_classes
from ivnet.output import ArgumentError
from ivnet.prediction import LoadOptions, Predictor, find_classes
from ivnet.pretrained import resolve_model_path
from ivnet.serialization import iter_steps, replace_last_step
from ivnet.training._label_variants import parse_integer
from ivnet.training._model_output import ProgressHandler, open_model_output


@dataclass(frozen=True)
class EditReport:
    """The result of `edit_model`."""

    output: Path
    sample_kind: str
    """Either "field" or "sample"."""
    n_removed: int
    """The number of samples that were removed."""
    removed_classes: list[Any]
    n_classes: int
    """The number of classes, or of a field reader's characters, that remain."""


def edit_model(
    model: StrPath,
    output: StrPath | None = None,
    *,
    forget: Sequence[StrPath] = (),
    by_name: bool = False,
    forget_classes: Sequence[str] = (),
    rename: Sequence[tuple[str, str]] = (),
    overwrite: bool = False,
    on_progress: ProgressHandler = lambda _: None,
    on_error: ErrorHandler | None = None,
    **options: Any,
) -> EditReport:
    """Remove samples and classes from a saved model, and then rename classes.

    Parameters
    ----------
    model : path
    output : path, optional
        By default `model` itself is updated, and only if every change succeeds.
    forget : sequence of path or str
        Files, directories or lists of samples, or recorded names or numbers of samples.
    by_name : bool
        Match recorded names even where a file of that name exists.
    forget_classes : sequence of str
    rename : sequence of (old, new)
    overwrite : bool
        Replace an existing `output`.
    on_progress : callable
        Called with a message if another process holds the lock of the file.
    on_error : callable, optional
        Called with the error of each invalid file in `forget`. By default it is raised.
    **options
        Options of `ivnet.datasets.iter_inputs`, for the files in `forget`.

    Returns
    -------
    EditReport
    """
    if not (forget or forget_classes or rename):
        raise ArgumentError("one of `forget`, `forget_classes` and `rename` is required")
    path, on_error = resolve_model_path(model), on_error or raise_error
    inputs = filter(os.path.lexists, forget)
    with open_model_output(path, output, inputs, overwrite, on_progress) as write_model:
        predictor = Predictor.load(path)
        before, (*_, step) = predictor.model, iter_steps(predictor.stored)
        if not isinstance(before, FieldModel | ReadoutModel):
            raise ValueError(f"{path} stores no samples, so it cannot be edited")
        indices = []
        for item in forget:
            indices += _find_samples(predictor, str(item), options, by_name, on_error)
        if isinstance(before, FieldModel):
            require(not (forget_classes or rename), f"{path} reads fields, so it has no classes")
            reader = before.remove_samples(indices, ExecutionContext(count_threads(None)))
            step, removed_classes = replace(step, model=reader), []
            noun, n_classes = "field", len(reader.characters)
        else:
            after, classes = before, find_classes(before.classes, forget_classes)
            if forget or forget_classes:
                after = remove_samples(before, indices, classes)
            removed_classes = np.setdiff1d(before.classes, after.classes).tolist()
            if rename:
                after = rename_classes(after, _build_mapping(after.classes, rename))
            parameters = step.parameters | get_edited_parameters(step.parameters, before, after)
            step = replace(step, model=after, parameters=parameters)
            noun, n_classes = "sample", len(after.classes)
        output = write_model(replace_last_step(predictor.stored, step))
    n_removed = _count_samples(before) - _count_samples(step.model)
    return EditReport(output, noun, n_removed, removed_classes, n_classes)


def _count_samples(model: FittedModel) -> int:
    if isinstance(model, FieldModel):
        return int(np.count_nonzero(model.sample_index.labels >= 0))
    assert isinstance(model, ReadoutModel)
    return int(model.readout.classes.counts.sum())


def _build_mapping(classes: Array, pairs: Sequence[tuple[str, str]]) -> dict[Any, Any]:
    old = find_classes(classes, [name for name, _ in pairs])
    new: list[Any] = [normalize_text(name) for _, name in pairs]
    require(len(set(old)) == len(old), "rename takes each class once")
    require(all(new), "rename takes no empty name")
    if not isinstance(classes[0], str) and None not in (integers := [*map(parse_integer, new)]):
        new = integers
    return dict(zip(old, new, strict=True))


def _find_samples(
    predictor: Predictor, item: str, options: LoadOptions, by_name: bool, on_error: ErrorHandler
) -> list[int]:
    """Return the indices of the samples that one path, recorded name or number selects."""
    index = predictor.model.sample_index
    names, name = index.get_names(), str(Path(item)).removeprefix(f"{Path.cwd()}{os.sep}")
    prefixes = name + os.sep, f"{name}:"
    named = [i for i, other in enumerate(names) if other == name or other.startswith(prefixes)]
    number = parse_integer(item) or 0
    if not named and 0 < number <= len(names) and not names[number - 1]:
        return [number - 1]
    missing_message = f"{predictor.name} has no sample {item!r}"
    if by_name or not os.path.lexists(item):
        require(named, missing_message)
        _check_single_source(index, names, named, item)
        return named
    selected = _find_by_content(predictor, names, item, options, on_error)
    same_named = [names[i] for i in sorted(set(named) - set(selected))]
    if same_named and not selected:
        hint = "its samples of that name have other content, but can be selected by name"
        raise AmbiguousInputError(f"{missing_message}; {hint}", "by_name")
    require(selected, missing_message)
    if same_named:
        kept = f"{format_count(len(same_named), 'sample')} that {item} does not hold"
        warnings.warn(f"kept {kept}, despite the name: {format_list(same_named, 3)}", stacklevel=2)
    return selected


def _check_single_source(
    index: SampleIndex, names: list[str], selected: list[int], item: str
) -> None:
    """Raise `ValueError` if the samples may stem from different sources that share a name."""
    first_by_name = {names[i]: i for i in reversed(selected)}
    has_conflict = any(index.hashes[first_by_name[names[i]]] != index.hashes[i] for i in selected)
    # The samples of one directory are consecutive, apart from removed ones.
    between = np.setdiff1d(np.arange(selected[0], max(first_by_name.values())), selected)
    require(
        not has_conflict and (index.labels[between] < 0).all(),
        f"{item!r} may name samples from several sources; give the path of the files "
        "themselves, or each sample's full name",
    )


def _find_by_content(
    predictor: Predictor, names: list[str], path: str, options: LoadOptions, on_error: ErrorHandler
) -> list[int]:
    index, indices_by_hash, selected = predictor.model.sample_index, defaultdict(list), []
    for i in np.flatnonzero(index.labels >= 0).tolist():
        indices_by_hash[int(index.hashes[i])].append(i)
    batches: Iterable[Dataset] = predictor.input.iter_batches([path], options, on_error, None)
    if predictor.input.kind == "vectors" and Path(path).is_file():
        with suppress(ValueError):  # Equal rows may differ in their labels, if the file has any.
            batches = [predictor.input.load_dataset(path, options, None, None)]
    class_indices = {label: i for i, label in enumerate(predictor.classes.tolist())}
    for batch in batches:
        for row, digest in enumerate(predictor.hash_samples(batch).tolist()):
            copies = indices_by_hash.get(digest, [])
            if batch.labels is not None and batch.labels[row] in class_indices:
                copies = [i for i in copies if index.labels[i] == class_indices[batch.labels[row]]]
            full_name = os.path.abspath(batch.names[row])  # noqa: PTH100
            selected += [i for i in copies if full_name.endswith(os.sep + names[i])] or copies
    return selected
