"""A model as a file describes it: plain records, which need no scikit-learn."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from ivnet._inference import FittedModel


@dataclass(frozen=True)
class StoredEstimator:
    """One fitted estimator."""

    name: str
    parameters: dict[str, Any]
    model: FittedModel
    output: str | None
    """The container chosen with `set_output`."""


@dataclass(frozen=True)
class StoredPipeline:
    """A scikit-learn pipeline. A step that is None or "passthrough" does nothing."""

    steps: list[tuple[str, "StoredModel | str | None"]]
    verbose: bool


StoredModel: TypeAlias = StoredEstimator | StoredPipeline


def iter_steps(stored: StoredModel | str | None) -> Iterator[StoredEstimator]:
    """Yield the estimator itself, or each estimator of a pipeline at any depth."""
    if isinstance(stored, StoredEstimator):
        yield stored
    elif isinstance(stored, StoredPipeline):
        for _, step in stored.steps:
            yield from iter_steps(step)


def replace_last_step(stored: StoredModel, new_step: StoredEstimator) -> StoredModel:
    """Return `stored` with its last estimator replaced by `new_step`."""
    *_, last = iter_steps(stored)

    def replace_step(node: Any) -> Any:
        if isinstance(node, StoredPipeline):
            return replace(node, steps=[(name, replace_step(step)) for name, step in node.steps])
        return new_step if node is last else node

    substituted: StoredModel = replace_step(stored)
    return substituted
