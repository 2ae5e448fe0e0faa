"""Validation of image arrays, and a batch of them that is not copied."""

from collections.abc import Callable, Iterator

import numpy as np

from ivnet import _core
from ivnet._utils.context import ExecutionContext, compute_chunk_size
from ivnet._utils.types import Array, Float32Array, Int64Array

CHANNELS = (1, 3, 4)
MAX_UINT16 = 2**16 - 1
Pixels = Array | list[Array]
"""A stack of images, which may be memory-mapped, or a list of images of differing sizes."""


class Images:
    """Images that the engine can read. The engine itself checks that their values are finite.

    A stack keeps its dtype in `pixels`. Indexing converts the selected images.
    """

    def __init__(self, pixels: Pixels) -> None:
        if len(pixels) == 0:
            raise ValueError(f"Found 0 samples (shape={np.shape(pixels)}); at least 1 is required.")
        self.pixels: Pixels = (
            [validate_image(image) for image in pixels]
            if isinstance(pixels, list)
            else _validate_layout(np.asarray(pixels), n_batch_axes=1)
        )

    def __len__(self) -> int:
        return len(self.pixels)

    def __iter__(self) -> Iterator[Array]:
        return map(_convert_dtype, self.pixels)

    def __getitem__(self, indices: slice | Int64Array) -> Pixels:
        if isinstance(self.pixels, np.ndarray):
            return _convert_dtype(self.pixels[indices])
        if isinstance(indices, slice):
            return self.pixels[indices]
        return [self.pixels[index] for index in indices]

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of each image, or () if they differ."""
        shapes = {image.shape for image in self._get_representatives()}
        return shapes.pop() if len(shapes) == 1 else ()

    @property
    def median_side(self) -> float:
        """The median of the images' longer sides."""
        return float(np.median([max(image.shape[:2]) for image in self._get_representatives()]))

    @property
    def max_side(self) -> int:
        """The longest side of any image."""
        return int(max(max(image.shape[:2]) for image in self._get_representatives()))

    def get_chunk_size(self, output_bytes: int = 0, threads: int = 1) -> int:
        """Return the number of images to process at once, if each yields `output_bytes`."""
        float32_bytes = 4 * max([image.size for image in self._get_representatives()])
        return compute_chunk_size(max(output_bytes, float32_bytes), threads)

    def select_rows(self, indices: Int64Array) -> "Images":
        return Images([self.pixels[index] for index in indices])

    def map_chunks(self, function: Callable[[Pixels], Array], context: ExecutionContext) -> Array:
        """Apply `function` to each chunk of images, and concatenate the results."""
        return context.map_chunks(
            lambda chunk: function(self[chunk]), len(self), self.get_chunk_size()
        )

    def check_finite(self) -> None:
        """Reject NaN and infinity, for callers that do not pass every image to the engine."""
        chunk_size = self.get_chunk_size()
        for start in range(0, len(self), chunk_size):
            chunk = self.pixels[start : start + chunk_size]
            for array in chunk if isinstance(chunk, list) else [chunk]:
                if array.dtype.kind == "f" and not np.isfinite(array).all():
                    raise ValueError("An image contains NaN or infinity.")

    def _get_representatives(self) -> list[Array]:
        """Return at least one image of each shape."""
        return self.pixels if isinstance(self.pixels, list) else [self.pixels[0]]


def validate_image(array: Array) -> Array:
    """Return one image with its channels last, and with the values that its file would give."""
    return _convert_dtype(_validate_layout(array, n_batch_axes=0))


def check_stack_shape(X: object, expected_shape: tuple[int, ...]) -> None:
    """Reject a 3-D array that may be one color image, unless its items have `expected_shape`."""
    shape = tuple(getattr(X, "shape", ()))
    may_be_color_image = len(shape) == 3 and shape[2] in CHANNELS and shape[1] > max(CHANNELS)
    if may_be_color_image and shape[1:] != expected_shape:
        raise ValueError(
            f"X has shape {shape}, so it could be one colour image or many narrow ones; "
            "pass [image] for one image, or list(images)."
        )


def rescale_pixels(values: Array, max_value: int) -> Float32Array:
    """Map the range from 0 to `max_value` to the range from 0 to 255."""
    return values.astype(np.float32) / np.float32(max_value / 255)


@np.errstate(all="ignore")
def measure_row_variation(stack: Array) -> float:
    """Return the ratio of the differences between adjacent and distant rows. Low for images."""
    values = stack.astype(np.float64)
    adjacent, distant = (
        np.abs(values - np.roll(values, shift, axis=1)).sum() for shift in (1, stack.shape[1] // 3)
    )
    return float(adjacent / distant)


def _validate_layout(array: Array, n_batch_axes: int) -> Array:
    shape = array.shape[n_batch_axes:]
    if len(shape) == 3 and shape[0] in CHANNELS and shape[2] not in CHANNELS:
        array = np.moveaxis(array, n_batch_axes, -1)  # PyTorch puts the channels first.
        shape = array.shape[n_batch_axes:]
    if array.dtype.kind not in "buif":
        raise ValueError(f"Pixels must be real numbers, not {array.dtype}.")
    if 0 in shape or not (len(shape) == 2 or (len(shape) == 3 and shape[2] in CHANNELS)):
        raise ValueError(
            f"An image has shape {shape}; it must be (h, w), or (h, w, 3 or 4) for colour, "
            "with at least one pixel."
        )
    if shape[0] * shape[1] > _core.MAX_PIXELS:
        raise ValueError(f"An image of shape {shape} has over {_core.MAX_PIXELS:,} pixels.")
    return array


def _convert_dtype(array: Array) -> Array:
    """Scale bool and uint16 like 1-bit and 16-bit files, so that both forms have one hash."""
    if array.dtype.type is np.uint16:
        return rescale_pixels(array, MAX_UINT16)
    return array * np.uint8(255) if array.dtype.type is np.bool_ else array
