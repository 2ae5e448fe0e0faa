"""Converts a stored model to JSON and arrays, and back. Only ivnet's components are ever built."""

import math
import reprlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ivnet._estimator.component import Component
from ivnet._utils.types import Array
from ivnet._validation.checks import require
from ivnet.serialization._schema import MODEL_TYPES, RECORDS_BY_NAME, RECORDS_BY_TYPE
from ivnet.serialization._stored import StoredEstimator, StoredPipeline

_TWISTER_WORDS = 624


class Serializer:
    """Describes values in JSON, and collects their arrays in `arrays`."""

    def __init__(self) -> None:
        self.arrays: dict[str, Array] = {}

    def encode_value(self, value: Any, name: str = "array") -> Any:
        """Return the JSON of `value`. Its arrays are named after `name`, to ease inspection."""
        match value:
            case np.generic():
                return {"scalar": self._store_array(np.asarray(value), name)}
            case float() if not math.isfinite(value):
                return {"float": str(value)}
            case None | int() | float() | str():
                return value
            case list():
                return [self.encode_value(item, name) for item in value]
            case tuple():
                return {"tuple": self.encode_value(list(value), name)}
            case dict():
                return {"dict": self.encode_value([list(pair) for pair in value.items()], name)}
            case np.ndarray() if value.dtype == object and value.ndim == 1:
                items = [item.item() if isinstance(item, np.generic) else item for item in value]
                return {"objects": self.encode_value(items, name)}
            case np.random.RandomState():
                return {"random_state": self.encode_value(_get_twister_state(value), name)}
            case StoredPipeline():
                steps = self.encode_value([list(step) for step in value.steps])
                return {"pipeline": steps, "verbose": value.verbose}
            case StoredEstimator():
                return {
                    "estimator": value.name,
                    "parameters": self._encode_fields(value.parameters),
                    "component": self.encode_value(value.model),
                    "output": value.output,
                }
            case Component() if record := RECORDS_BY_TYPE.get(type(value)):
                values = {key: getattr(value, name) for key, name in record.attributes.items()}
                return {"record": record.name, "fields": self._encode_fields(values)}
        array = np.asarray(value)
        if array.dtype.kind not in "biufUmM":
            raise TypeError(f"{name} cannot be saved: it holds {reprlib.repr(value)}.")
        return {"array": self._store_array(array, name)}

    def _encode_fields(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return {name: self.encode_value(values[name], name) for name in sorted(values)}

    def _store_array(self, array: Array, name: str) -> str:
        key = f"{len(self.arrays)}-{name}"
        self.arrays[key] = array
        return key


class Deserializer:
    """Reverses `Serializer`. Subclasses migrate older formats."""

    def __init__(self, take_array: Callable[[str], Array]) -> None:
        self._take_array = take_array

    def decode_value(self, node: Any) -> Any:
        """Return the value that the JSON `node` describes."""
        match node:
            case None | int() | float() | str():
                return node
            case list():
                return [self.decode_value(item) for item in node]
            case {"float": "inf" | "-inf" | "nan" as text}:
                return float(text)
            case {"tuple": list(items)}:
                return tuple(self.decode_value(items))
            case {"dict": list(pairs)}:
                return dict(self.decode_value(pairs))
            case {"array": str(name)}:
                return self._take_array(name)
            case {"scalar": str(name)}:
                return self._take_array(name).reshape(())[()]
            case {"objects": list(items)} if all(isinstance(i, str | int | float) for i in items):
                return np.array(items, dtype=object)
            case {"random_state": list(state)}:
                return _restore_twister(self.decode_value(state))
            case {"record": str(name), "fields": dict(values)}:
                return self.build_component(name, self.decode_fields(values))
            case {"pipeline": list(steps), "verbose": bool(verbose)}:
                return StoredPipeline([*map(tuple, self.decode_value(steps))], verbose)
            case {"estimator": name} if name not in [*MODEL_TYPES]:
                raise ValueError(f"{reprlib.repr(name)} is not one of ivnet's classes")
            case {
                "estimator": str(name),
                "parameters": dict(parameters),
                "output": None | "default" | "pandas" | "polars" as output,
            }:
                parameters = self.decode_fields(parameters)
                model = self.decode_model(name, parameters, node)
                return StoredEstimator(name, parameters, model, output)
        raise ValueError(f"{reprlib.repr(node)} describes no value")

    def decode_fields(self, nodes: Mapping[str, Any]) -> dict[str, Any]:
        """Return the values of a JSON object."""
        return {name: self.decode_value(node) for name, node in nodes.items()}

    def decode_model(self, name: str, parameters: dict[str, Any], node: dict[str, Any]) -> Any:
        """Return the fitted model of the estimator that `node` describes."""
        return self.decode_value(node["component"])

    def build_component(self, name: str, values: dict[str, Any]) -> Any:
        """Return one component. A field that the file lacks takes its default."""
        require(name in RECORDS_BY_NAME, f"{reprlib.repr(name)} is not one of ivnet's classes")
        record = RECORDS_BY_NAME[name]
        if unknown := values.keys() - record.attributes.keys():
            raise ValueError(f"{name} has no field {reprlib.repr(min(unknown))}")
        return record.component_type(**{record.attributes[key]: values[key] for key in values})


def _get_twister_state(random: "np.random.RandomState") -> list[Any]:
    state: Any = random.get_state(legacy=False)
    if state["bit_generator"] != "MT19937":
        raise TypeError("A RandomState can be saved only with its usual generator, MT19937.")
    return [state["state"]["key"], state["state"]["pos"], state["has_gauss"], state["gauss"]]


def _restore_twister(state: list[Any]) -> "np.random.RandomState":
    match state:
        # NumPy does not check the position, and would draw only zeros from a key of zeros.
        case [np.ndarray() as key, int(position), 0 | 1 as has_gauss, float(gauss)] if (
            (key.shape, key.dtype) == ((_TWISTER_WORDS,), np.uint32)
            and key[1:].any()
            and 0 <= position <= _TWISTER_WORDS
            and math.isfinite(gauss)
        ):
            random = np.random.RandomState(0)
            random.set_state(("MT19937", key, position, has_gauss, gauss))
            return random
    raise ValueError("random_state is not the state of a Mersenne Twister")
