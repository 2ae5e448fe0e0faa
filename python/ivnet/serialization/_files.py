"""The one reader and the one writer of model files. Both validate the whole model."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ivnet._inference import (
    ClassifierModel,
    FittedModel,
    TransformerModel,
    compute_probabilities,
    transform_samples,
)
from ivnet._utils.atomic_write import open_atomic
from ivnet._utils.context import ExecutionContext
from ivnet._utils.errors import wrap_file_errors
from ivnet._utils.npy import ARCHIVE_ERRORS
from ivnet._utils.types import Array
from ivnet._validation.checks import require
from ivnet.fields import FieldInputs, FieldModel, read_fields
from ivnet.interpolating import VectorModel
from ivnet.serialization._archive import ArchiveReader, write_archive
from ivnet.serialization._codec import Deserializer, Serializer
from ivnet.serialization._format_1 import Format1Deserializer
from ivnet.serialization._format_2 import Format2Deserializer
from ivnet.serialization._schema import FORMAT, MODEL_TYPES
from ivnet.serialization._stored import StoredEstimator, StoredModel, StoredPipeline, iter_steps
from ivnet.tam import TamModel

_DESERIALIZERS = {1: Format1Deserializer, 2: Format2Deserializer, FORMAT: Deserializer}
_MAX_CAUSE_LENGTH = 300


def read_model_file(path: Path) -> StoredModel:
    """Read and validate a model of any format. Only format 1 needs scikit-learn."""
    with path.open("rb") as file, wrap_file_errors(path, *ARCHIVE_ERRORS):
        archive = ArchiveReader(file)
        match archive.read_header():
            case {"format": "ivnet", "version": int(version)} if version > FORMAT:
                raise ValueError(
                    f"has format {version}, and this ivnet reads up to {FORMAT}: upgrade ivnet"
                )
            case {"format": "ivnet", "version": int(version), "model": node} if version > 0:
                with wrap_model_errors(path):
                    stored: StoredModel = _DESERIALIZERS[version](archive.take_array).decode_value(
                        node
                    )
                    archive.check_all_taken()
                    _validate_model(stored)
                return stored
        raise ValueError("is not an ivnet model: its header does not describe one")


def write_model_file(stored: StoredModel, path: Path, *, overwrite: bool) -> None:
    """Validate a model, and write it atomically in the current format."""
    _validate_model(stored)
    serializer = Serializer()
    header = {"format": "ivnet", "version": FORMAT, "model": serializer.encode_value(stored)}
    with open_atomic(path, overwrite=overwrite) as file:
        write_archive(file, header, serializer.arrays)


@contextmanager
def wrap_model_errors(path: Path) -> Iterator[None]:
    """Report a value of the wrong type or size, or a missing one, as an inconsistent model."""
    with wrap_file_errors(path):
        try:
            with np.errstate(all="ignore"):  # Absurd values become NaN, which the checks reject.
                yield
        except (ValueError, TypeError, ArithmeticError, LookupError, AttributeError) as error:
            cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
            cause = cause.partition("\n")[0][:_MAX_CAUSE_LENGTH]
            raise ValueError(f"holds an inconsistent model: {cause}") from error


def _validate_model(stored: StoredModel) -> None:
    """Check what no single component can: that the steps fit together and give finite outputs."""
    _check_structure(stored)
    models = [step.model for step in iter_steps(stored)]
    require(models, "A pipeline needs at least one estimator.")
    last, context = models[-1], ExecutionContext()
    transformers = [model for model in models if isinstance(model, TransformerModel)]
    if isinstance(stored, StoredPipeline):
        has_reader = any(isinstance(model, FieldModel) for model in models)
        require(not has_reader, "A field reader is saved alone, not in a pipeline.")
    require(
        all(isinstance(model, TransformerModel) for model in models[:-1]),
        "Only the last step may classify.",
    )
    outputs: Any = transform_samples(transformers, _create_test_input(models[0]), context)
    if isinstance(last, FieldModel):
        outputs = read_fields(last, FieldInputs(list(outputs)), None, None, context)[0].confidence
    elif isinstance(last, ClassifierModel):
        outputs = compute_probabilities(last, outputs, context)
    require(np.isfinite(outputs).all(), "Its outputs are not finite.")


def _check_structure(node: object) -> None:
    if isinstance(node, StoredEstimator):
        require(type(node.model) is MODEL_TYPES[node.name], f"This is no {node.name}'s model.")
    elif isinstance(node, StoredPipeline):
        for name, step in node.steps:
            require(isinstance(name, str), "A pipeline's steps must be named by strings.")
            if not (step is None or (isinstance(step, str) and step == "passthrough")):
                _check_structure(step)
    else:
        name = type(node).__name__
        raise TypeError(f"A model file holds ivnet's estimators and pipelines of them, not {name}.")


def _create_test_input(model: FittedModel) -> Array:
    if isinstance(model, VectorModel):
        return np.asarray(model.scaler.center + model.scaler.scale / 2)[None]
    if isinstance(model, TamModel):
        return np.ones((1, *model.input_spec.shape))
    return np.eye(16 if isinstance(model, FieldModel) else 8)[None]
