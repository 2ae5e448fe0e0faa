"""Components: the immutable, self-validating records of which a fitted model consists."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from functools import cache
from numbers import Integral, Real
from types import UnionType
from typing import Any, ClassVar, Self, dataclass_transform, get_args, get_origin, get_type_hints

import numpy as np

from ivnet._validation.checks import require

_get_type_hints: Callable[[type], dict[str, Any]] = cache(get_type_hints)


@dataclass_transform(frozen_default=True)
class Component:
    """A frozen dataclass that validates itself on construction, whether trained or loaded.

    It does not validate nested components again. Its arrays become read-only. Cached properties,
    such as weights packed for the engine, are neither copied nor serialized.
    """

    __dataclass_fields__: ClassVar[dict[str, Any]]

    def __init_subclass__(cls, *, eq: bool = False, kw_only: bool = False) -> None:
        dataclass(frozen=True, eq=eq, kw_only=kw_only)(cls)

    def __post_init__(self) -> None:
        for name, hint in _get_field_types(type(self)).items():
            if not _has_type(getattr(self, name), hint):
                raise ValueError(f"{type(self).__name__}.{name} has the wrong type.")
        _make_read_only(self)
        self.check()

    def check(self) -> None:
        """Raise `ValueError` unless the fields are in range and agree with each other."""

    def get_fields(self) -> dict[str, Any]:
        """Return the dataclass fields by name."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def replace_unchecked(self, **changes: Any) -> Self:
        """Return a copy with `changes` that are known to be valid, skipping a slow validation."""
        changed = object.__new__(type(self))
        vars(changed).update(self.get_fields() | changes)
        _make_read_only(changed)
        return changed

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild_component, (type(self), self.get_fields())


class Params(Component):
    """A snapshot of an estimator's parameters at `fit`. `check` must validate each scalar field."""

    def __post_init__(self) -> None:
        for name, hint in _get_field_types(type(self)).items():
            if _is_subclass(hint, Params):
                require(isinstance(getattr(self, name), hint), f"{name} must be {hint.__name__}.")
        self.check()

    @classmethod
    def from_parameters(cls, parameters: Mapping[str, Any]) -> Self:
        """Build it from a flat mapping, from which nested `Params` also take their values."""
        values = {
            name: hint.from_parameters(parameters)
            if _is_subclass(hint, Params)
            else _copy_mapping(parameters[name])
            for name, hint in _get_field_types(cls).items()
        }
        return cls(**values)


class InputSpec(Component):
    """The shape and column names of a model's inputs."""

    shape: tuple[int, ...]
    """The shape of one training sample; () for images of differing sizes."""
    columns: tuple[str, ...] | None = None
    """The names of a data frame's columns."""
    is_flat: bool = True
    """Whether training samples came as rows, and not as a stack or list of images."""

    def check(self) -> None:
        require(all(size > 0 for size in self.shape), f"shape={self.shape} must be positive.")
        require(
            self.columns is None or len(self.columns) == math.prod(self.shape),
            f"columns must have one name for each value of shape={self.shape}.",
        )

    def check_shape(self, shape: tuple[int, ...], model_name: str) -> None:
        """Raise `ValueError` for rows or feature maps of another shape."""
        if shape != self.shape:
            actual, expected = (
                f"{sizes[0]} features" if len(sizes) == 1 else f"{sizes[0]} maps of {sizes[1]} bins"
                for sizes in (shape, self.shape)
            )
            raise ValueError(f"X has {actual}, but {model_name} is expecting {expected} as input.")


def _copy_mapping(value: Any) -> Any:
    """Copy a mapping, because the caller may mutate it later."""
    return dict(value) if isinstance(value, Mapping) else value


def _make_read_only(component: Component) -> None:
    for value in vars(component).values():
        for item in value if isinstance(value, tuple) else [value]:
            if isinstance(item, np.ndarray):
                item.flags.writeable = False


def _rebuild_component(component_type: type[Component], values: dict[str, Any]) -> Component:
    return component_type(**values)


def _get_field_types(component_type: type[Component]) -> dict[str, Any]:
    hints = _get_type_hints(component_type)
    return {field.name: hints[field.name] for field in fields(component_type)}


def _is_subclass(hint: Any, base: type) -> bool:
    return isinstance(hint, type) and issubclass(hint, base)


def _has_type(value: Any, hint: Any) -> bool:
    if hint is bool:
        return isinstance(value, int | np.bool_) and value in (0, 1)
    if hint in (int, float):
        base = Integral if hint is int else Real
        return isinstance(value, base) and not isinstance(value, bool) and math.isfinite(value)
    if isinstance(hint, UnionType):
        return any(_has_type(value, option) for option in get_args(hint))
    if get_origin(hint) is tuple:
        item_type = get_args(hint)[0]
        return isinstance(value, tuple | list) and all(_has_type(item, item_type) for item in value)
    # Every hint that is not a plain class is one of the array types.
    return isinstance(value, hint if isinstance(hint, type) else np.ndarray)
