"""Decoding of field images at full size, in bounded batches."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ivnet import _core
from ivnet._imaging.decode import decode_image, format_source_name, is_image_source
from ivnet._imaging.images import CHANNELS
from ivnet._utils.context import ExecutionContext
from ivnet._utils.errors import InputError, wrap_file_errors
from ivnet._utils.types import Array
from ivnet._validation.checks import require

MAX_FIELD_SIDE = 16_384
# A batch ends once it holds this many pixel values.
_MAX_BATCH_VALUES = 2**25
# Replaces an invalid image, so that the other images keep their indices.
_BLANK_IMAGE = np.zeros((1, 1), np.uint8)

Result = TypeVar("Result")
IndexedErrorHandler = Callable[[int, InputError], object]


class FieldInputs(NamedTuple):
    """The undecoded images of one call."""

    sources: list[Any]
    on_error: IndexedErrorHandler | None = None
    """Receives the index and the error of each invalid image. By default the error is raised."""
    names: Sequence[str] | None = None
    """The images' names in error messages. By default these are their paths or indices."""

    def iter_batches(self, indices: Iterable[int]) -> Iterator[tuple[list[int], list[Array]]]:
        """Yield the indices and the pixels of the images at `indices`, in bounded batches."""
        batch: dict[int, Array] = {}
        value_count = 0
        for index in indices:
            batch[index] = self._load_or_blank(self._decode_image, index)
            value_count += batch[index].size
            if value_count > _MAX_BATCH_VALUES:
                yield list(batch), list(batch.values())
                batch, value_count = {}, 0
        if batch:
            yield list(batch), list(batch.values())

    def select_images(self, indices: list[int]) -> "FieldInputs":
        """Return the images at `indices` with their names. An invalid one raises its error."""
        sources = [self.sources[index] for index in indices]
        return FieldInputs(sources, names=[*map(self._get_name, indices)])

    def apply_engine(
        self, function: Callable[[list[Array]], Result], indices: list[int], images: list[Array]
    ) -> Result:
        """Return `function(images)`. An image that the engine rejects is reported by its name."""
        try:
            return function(images)
        except ValueError:
            validate = partial(self._load_or_blank, self._validate_image)
            return function(list(map(validate, indices, images)))

    def _decode_image(self, index: int) -> Array:
        pixels = decode_image(self.sources[index], index=index)
        if max(pixels.shape[:2]) > MAX_FIELD_SIDE:
            with wrap_file_errors(self._get_name(index)):
                raise ValueError(f"has a side of over {MAX_FIELD_SIDE:,} pixels")
        return pixels

    def _validate_image(self, index: int, pixels: Array) -> Array:
        with wrap_file_errors(self._get_name(index)):
            _core.check_fields([pixels], 1)
        return pixels

    def _load_or_blank(self, load: Callable[..., Array], index: int, *arguments: object) -> Array:
        try:
            return load(index, *arguments)
        except (ValueError, OSError) as error:
            if self.on_error is None:
                raise
            self.on_error(index, error)
            return _BLANK_IMAGE

    def _get_name(self, index: int) -> str:
        return self.names[index] if self.names else format_source_name(self.sources[index], index)


def list_images(images: Any) -> list[Any]:
    """Return one undecoded item for each field in the argument `images`."""
    if is_image_source(images):
        return [images]
    shape: Any = images.shape if isinstance(images, np.ndarray) and images.dtype != object else ()
    require(
        len(shape) != 2 and not (len(shape) == 3 and shape[2] in CHANNELS),
        f"images has shape {shape}, which is that of one image. Pass a list: [image].",
    )
    require(
        hasattr(images, "__iter__") and not hasattr(images, "columns"),
        f"images must be a list of paths, images or arrays, not {type(images).__name__}.",
    )
    sources = list(images)
    require(sources, "images has 0 samples; at least one is required.")
    return sources


def find_invalid_fields(
    images: Any, names: Sequence[str], context: ExecutionContext
) -> dict[int, InputError]:
    """Return the error of each image that a field reader would reject, by its index."""
    errors: dict[int, InputError] = {}
    inputs = FieldInputs(list_images(images), errors.__setitem__, names)
    for batch in inputs.iter_batches(range(len(inputs.sources))):
        inputs.apply_engine(partial(_core.check_fields, threads=context.threads), *batch)
    return errors
