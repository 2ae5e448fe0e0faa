"""What a model takes, and how data sets are loaded and converted for it."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self, TypeAlias

import numpy as np

from ivnet import datasets
from ivnet._imaging.decode import decode_image, format_source_name, is_image_source
from ivnet._imaging.images import check_stack_shape
from ivnet._imaging.sources import has_image_extension
from ivnet._inference import FittedModel, Samples, get_max_image_size
from ivnet._utils.context import ExecutionContext
from ivnet._utils.errors import AmbiguousInputError, ErrorHandler, InputError, raise_error
from ivnet._utils.text import format_list
from ivnet._utils.threads import count_threads
from ivnet._utils.types import Array, StrPath
from ivnet._validation.checks import require
from ivnet.datasets import Dataset, drop_samples
from ivnet.fields import FieldModel, find_invalid_fields, normalize_transcription
from ivnet.interpolating import VectorModel
from ivnet.tam import TamModel

LoadOptions: TypeAlias = dict[str, Any]
"""Keyword arguments for `ivnet.datasets.load` and `iter_inputs`."""


@dataclass(frozen=True)
class ModelInput:
    """The input specification of a model.

    Attributes
    ----------
    kind : {"fields", "images", "vectors"}
    max_side : int or None
        The size to which larger images are downscaled.
    shape : tuple of int
        The shape of one training sample, or () if they differed.
    columns : tuple of str or None
        The names by which a table's columns are matched.
    """

    kind: Literal["fields", "images", "vectors"]
    max_side: int | None = None
    shape: tuple[int, ...] = ()
    columns: tuple[str, ...] | None = None

    @classmethod
    def from_model(cls, model: FittedModel) -> Self:
        """Return the specification of a fitted model, or of a pipeline's first one."""
        if isinstance(model, FieldModel):
            return cls("fields")
        spec, takes_rows = model.input_spec, isinstance(model, VectorModel | TamModel)
        max_side = get_max_image_size(model)
        return cls("vectors" if takes_rows else "images", max_side, spec.shape, spec.columns)

    def get_sample_noun(self, data: Dataset) -> str:
        """Return what messages call one sample of `data`."""
        if self.kind == "fields":
            return "field"
        return "image" if data.kind == "images" else "row"

    def get_load_options(self, options: LoadOptions) -> LoadOptions:
        """Return `options`, with those that this model determines."""
        requested = options.get("columns")
        if requested and self.columns and set(requested) != set(self.columns):
            raise ValueError(
                f"the model takes the columns {format_list(self.columns)}, "
                f"and not the requested feature columns {format_list(requested)}"
            )
        return options | {
            "columns": self.columns or requested,
            "max_side": self.max_side,
            "colour": False if self.kind == "vectors" else None,
        }

    def load_dataset(
        self,
        source: StrPath | Dataset,
        options: LoadOptions,
        on_error: ErrorHandler | None,
        n_jobs: int | None,
    ) -> Dataset:
        """Return labelled data, without the invalid images, whose errors go to `on_error`."""
        is_fields, on_error = self.kind == "fields", on_error or raise_error
        if isinstance(source, Dataset):
            data = source
        else:
            path = Path(source)
            if (
                is_fields
                and path.is_dir()
                and all(has_image_extension(f.name) for f in path.iterdir())
            ):
                raise ValueError(f"{path} holds no texts; give a list with the columns file,label")
            options = self.get_load_options(options)
            data = datasets.load(path, empty_labels=is_fields, on_error=on_error, **options)
        data = self.drop_invalid_samples(data, on_error, n_jobs)
        require(len(data), "the data holds no sample that the model can read")
        if not is_fields:
            return data
        return replace(data, labels=np.array([*map(normalize_transcription, get_labels(data))]))

    def iter_batches(
        self,
        paths: StrPath | Iterable[StrPath],
        options: LoadOptions,
        on_error: ErrorHandler,
        n_jobs: int | None,
    ) -> Iterator[Dataset]:
        """Yield batches of the valid unlabelled inputs. The others' errors go to `on_error`."""
        batches = datasets.iter_inputs(paths, on_error=on_error, **self.get_load_options(options))
        for data in filter(len, (self.drop_invalid_samples(b, on_error, n_jobs) for b in batches)):
            try:
                self.convert_samples(data)
            except ValueError as error:
                on_error(error)
            else:
                yield data

    def drop_invalid_samples(
        self, data: Dataset, on_error: ErrorHandler, n_jobs: int | None = 1
    ) -> Dataset:
        """Return `data` without the images that the model would reject, and report those."""
        errors: dict[int, InputError] = {}
        # The images of one array file all have one size, so that is the whole file's error.
        are_files = data.kind == "images" and isinstance(data.names, list)
        if self.kind == "fields" and data.kind == "images":
            context = ExecutionContext(count_threads(n_jobs))
            errors = find_invalid_fields(list(data.samples), data.names, context)
        elif self.kind == "vectors" and are_files and self.shape:
            for index, image in enumerate(data.samples):
                if image.size != math.prod(self.shape):
                    errors[index] = ValueError(self._describe_size(data.names[index], image.size))
            if self.columns and len(errors) == len(data) > 1:
                # Images were given to a model of a table, so one message is enough.
                on_error(ValueError(f"{errors[0]}; {len(errors) - 1:,} more images do not fit"))
                return drop_samples(data, errors)
        for index in sorted(errors):
            on_error(errors[index])
        return drop_samples(data, errors)

    def convert_samples(self, data: Dataset) -> Samples:
        """Return the samples of `data` in the form that the fitted model takes."""
        if self.kind != "vectors" and data.kind == "images":
            return list(data.samples) if self.kind == "fields" else data.samples
        name, rows = data.names[0], flatten_samples(data)
        require(self.kind != "fields", f"{name} is a row of numbers, but fields are images")
        if not self.shape or rows.shape[1] != math.prod(self.shape):
            if self.kind == "images":
                raise AmbiguousInputError(
                    f"{name} is a row of {rows.shape[1]:,} numbers, but the model takes images; "
                    "if they are pixels, give their shape",
                    "image_shape",
                )
            hints = ["label_column"] if data.kind == "vectors" else []
            raise AmbiguousInputError(self._describe_size(name, rows.shape[1]), *hints)
        if self.columns and data.columns and data.columns != self.columns:
            # The reader sorts columns of pixels into reading order, which need not be the model's.
            positions = {column: index for index, column in enumerate(data.columns)}
            require(
                positions.keys() == set(self.columns),
                f"The model takes the columns {format_list(self.columns)}.",
            )
            rows = rows[:, [positions[column] for column in self.columns]]
        return rows.reshape(len(rows), *self.shape)

    def create_dataset(self, X: Any, on_error: ErrorHandler) -> Dataset:
        """Return images in any form, an array of rows or a data frame as a data set."""
        if isinstance(X, Dataset):
            return X
        items = [X] if is_image_source(X) else X
        require(len(items), "Found 0 samples; at least one is needed.")
        if self.kind == "vectors":
            require(
                np.ndim(X) > 1, "X must be a 2-D array or data frame, with a sample in each row."
            )
            columns = tuple(map(str, X.columns)) if hasattr(X, "columns") else None
            names = [f"row at index {index}" for index in range(len(X))]
            return Dataset(np.asarray(X), None, names, "vectors", columns)
        shape = getattr(items, "shape", ())
        require(len(shape) != 2, f"X has shape {shape}; pass [image] for one image.")
        check_stack_shape(items, self.shape)
        images, names = [], []
        for index, item in enumerate(items):
            try:  # A field reader decodes its own inputs, in threads.
                images.append(
                    item if self.kind == "fields" else decode_image(item, self.max_side, index)
                )
            except (ValueError, OSError) as error:
                on_error(error)
            else:
                names.append(format_source_name(item, index))
        return Dataset(images, None, names, "images")

    def _describe_size(self, name: str, size: int) -> str:
        return f"{name} has {size:,} values, but the model takes {math.prod(self.shape):,}"


def flatten_samples(data: Dataset) -> Array:
    """Return vectors as they are, and each image as a row of its pixels."""
    if isinstance(data.samples, list):
        for name, image in zip(data.names, data.samples, strict=True):
            require(
                image.shape == data.samples[0].shape,
                f"{data.names[0]} and {name} differ in size, but a model of vectors compares "
                "pixel with pixel; train a neocognitron for such images",
            )
    return np.reshape(data.samples, (len(data), -1))


def get_labels(data: Dataset) -> Array:
    """Return the labels of `data`, which must have some."""
    if data.labels is None:
        raise ValueError("The data has no labels.")
    return data.labels
