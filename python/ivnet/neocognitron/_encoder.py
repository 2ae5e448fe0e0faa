"""The neocognitron below its top layer, which maps images to vectors, and its fixed connections.

Connections are square arrays that are zero outside the cell's radius.
"""

import math
from functools import cached_property

import numpy as np

from ivnet import _core
from ivnet._estimator.component import Component
from ivnet._imaging.images import Images
from ivnet._imaging.normalizer import ImageNormalizer, Preprocessing
from ivnet._utils.context import ExecutionContext, LazyArray
from ivnet._utils.types import Array, Float32Array, Float64Array
from ivnet._validation.checks import check_number, check_values, require
from ivnet.neocognitron._architecture import Architecture, CCells, Contrast, SCells
from ivnet.neocognitron._projection import Projection

_MAX_RADIUS = 128


def _compute_offsets(radius: float, *, staggered: bool) -> tuple[Float64Array, Float64Array]:
    """Return x and y of the offsets v. Those of staggered layers are half-integers (footnote 2)."""
    check_number("A layer's radius", radius, 0.75 if staggered else 0.5, _MAX_RADIUS)
    width = 2 * math.ceil(radius - 0.5) if staggered else 2 * math.ceil(radius) - 1
    offsets = np.arange(width, dtype=np.float64) - (width - 1) / 2
    return offsets[None, :], offsets[:, None]


def _compute_distances(radius: float, input_size: int, size: int, stride: int = 1) -> Float64Array:
    """Return |v| for a layer of `size` cells that is centered on one of `input_size` cells."""
    x, y = _compute_offsets(radius, staggered=(input_size - (size - 1) * stride) % 2 == 0)
    distances: Float64Array = np.hypot(x, y)
    return distances


def _normalize_sum(weights: Array, total: float) -> Float64Array:
    require(weights.sum() > 0, "A layer's center or surround is empty: check centre and radius.")
    scaled: Float64Array = weights * (total / weights.sum())
    return scaled


def compute_contrast_connections(contrast: Contrast) -> Float64Array:
    """Return (-1)^k · a_G of eq. 15 for both planes. Each sums to zero (eq. 16)."""
    x, y = _compute_offsets(contrast.radius, staggered=False)
    distances = np.hypot(x, y)
    is_inside = distances < contrast.radius
    if contrast.centre is None:
        smoothing = is_inside * 0.5 ** (distances**2)
        scale = 1 / np.sum(x * x * smoothing)
        gradients: Float64Array = np.stack([x * smoothing, y * smoothing]) * scale
        return gradients
    is_center = distances < contrast.centre
    surround_position = (distances - contrast.centre) / (contrast.radius - contrast.centre)
    surround = (is_inside & ~is_center) * contrast.falloff**surround_position
    on_center = _normalize_sum(is_center.astype(np.float64), 1) - _normalize_sum(surround, 1)
    return np.stack([-on_center, on_center])


def compute_v_connections(s_cells: SCells, input_size: int) -> Float64Array:
    """Return c_S of eq. 18."""
    distances = _compute_distances(s_cells.radius, input_size, s_cells.side)
    return (distances < s_cells.radius) * s_cells.falloff ** (distances / s_cells.radius)


def compute_c_connections(c_cells: CCells, input_size: int) -> Float64Array:
    """Return a_C of eq. 20."""
    distances = _compute_distances(c_cells.radius, input_size, c_cells.side, c_cells.stride)
    center_radius = c_cells.centre or c_cells.radius
    gaussian = np.exp(-0.5 * (distances / c_cells.sigma) ** 2)
    center = _normalize_sum((distances < center_radius) * gaussian, c_cells.gain)
    if c_cells.centre is None:
        return center
    position = np.clip((distances - center_radius) / (c_cells.radius - center_radius), 0, 1)
    surround = (position < 1) * np.sin(np.pi * position ** math.log(0.5, c_cells.ring_peak))
    return center + _normalize_sum(surround, -c_cells.surround * c_cells.gain)


def create_normalizer(architecture: Architecture, preprocessing: Preprocessing) -> ImageNormalizer:
    """Create the input layer of `architecture`, with the padding that U_G's border cells read."""
    padding = len(compute_contrast_connections(architecture.contrast)[0]) - 1
    if preprocessing.normalize_moments:
        field_of_view = architecture.aligned_span
    else:
        field_of_view = preprocessing.field_of_view * architecture.span
    pixel_spacing = field_of_view / architecture.input_side
    return ImageNormalizer(architecture.contrast.side + padding, pixel_spacing, preprocessing)


class Encoder(Component):
    """An image normalizer, the stages trained so far, and an optional projection."""

    normalizer: ImageNormalizer
    architecture: Architecture
    templates: tuple[Float32Array, ...] = ()
    """One matrix per trained stage, whose rows are the X (eq. 2) of its cell-planes."""
    projection: Projection | None = None

    def check(self) -> None:
        n_trained, n_stages = len(self.templates), len(self.architecture.stages)
        require(n_trained <= n_stages, f"templates has {n_trained} entries for {n_stages} stages.")
        for templates in self.templates:
            check_values("Encoder.templates", templates, np.float32, (None, None))
        _ = self.engine

    @cached_property
    def engine(self) -> _core.Network:
        """The native implementation of this encoder."""
        return self.build_line_engine(0, None)

    def build_line_engine(self, extra_rows: int, last_row_stride: int | None) -> _core.Network:
        """Build `engine` for inputs with up to `extra_rows` more rows, as in a text line.

        `last_row_stride` replaces the stride between the rows of the last C layer.
        """
        quantized = self.architecture.rounded
        stages = []
        for stage_index, templates in enumerate(self.templates):
            stage = self.architecture.stages[stage_index]
            c_cells = stage.c_cells
            s_layer = self.build_s_layer(stage_index, stage.s_cells.threshold)
            connections = compute_c_connections(c_cells, stage.s_cells.side)
            is_last = stage_index == len(self.templates) - 1
            row_stride = last_row_stride if last_row_stride and is_last else c_cells.stride
            c_layer = (connections, c_cells.side, c_cells.stride, c_cells.root, row_stride)
            stages.append(_core.Stage(s_layer, templates, *c_layer, extra_rows, quantized))
        projection = None
        if self.projection is not None:
            matrix = _core.PackedMatrix(
                self.projection.components, 1, quantized, signed_inputs=False
            )
            projection = (matrix, self.projection.offset)
        contrast = self.architecture.contrast
        connections = compute_contrast_connections(contrast)
        is_rectified = contrast.centre is not None
        return _core.Network(self.normalizer.engine, connections, is_rectified, stages, projection)

    @cached_property
    def output_size(self) -> int:
        """The dimension of the output vectors."""
        return self.engine.output_size

    @property
    def n_planes(self) -> tuple[int, ...]:
        """The number of cell-planes in each S layer."""
        return tuple(map(len, self.templates))

    def build_s_layer(self, stage_index: int, threshold: float) -> _core.SLayer:
        """Build the S layer of stage `stage_index`. All lower stages must be trained."""
        stages = self.architecture.stages
        if stage_index:
            input_size = stages[stage_index - 1].c_cells.side
            n_input_planes = len(self.templates[stage_index - 1])
        else:
            input_size = self.architecture.contrast.side
            n_input_planes = 2
        s_cells = stages[stage_index].s_cells
        connections = compute_v_connections(s_cells, input_size)
        return _core.SLayer(
            connections, input_size, n_input_planes, s_cells.side, threshold, s_cells.divisive
        )

    def encode_images(self, images: Images, context: ExecutionContext) -> LazyArray:
        """Return the output vector of each image, computed on demand."""
        engine = self.engine
        chunk_size = images.get_chunk_size(4 * self.output_size, context.threads)
        return LazyArray(
            len(images), chunk_size, lambda rows: engine.forward(images[rows], context.threads)
        )

    def extract_input_layer(self, normalized: Float32Array) -> Float32Array:
        """Return U_0: the `normalized` images without their padding."""
        size = self.architecture.input_side
        padding = (self.normalizer.size - size) // 2
        return normalized[:, padding : padding + size, padding : padding + size]

    def compute_layers(self, normalized: Float32Array) -> dict[str, Float32Array]:
        """Return the output of each layer as `(n, planes, size, size)`, keyed by its name."""
        outputs = [self.engine.compute_layers(image)[1:] for image in normalized]
        names = ["G", *(f"{kind}{n + 1}" for n in range(len(self.templates)) for kind in "SC")]
        return {"U0": self.extract_input_layer(normalized)[:, None]} | {
            name: np.stack(layer).transpose(0, 3, 1, 2)
            for name, layer in zip(names, zip(*outputs, strict=True), strict=True)
        }
