"""The neocognitron's first two stages, and a sliding window that embeds each frame of a line."""

from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np

from ivnet import _core
from ivnet._estimator.component import Component, InputSpec
from ivnet._imaging.images import Images
from ivnet._imaging.preprocessing import PreprocessingParams
from ivnet._utils.context import ExecutionContext, LazyArray, TrainingSet
from ivnet._utils.linalg import (
    compute_eigenpairs,
    compute_scatter,
    multiply_matrices,
    normalize_rows,
)
from ivnet._utils.types import Array, Float32Array, Int8Array, Int64Array
from ivnet._validation.checks import check_number, check_values, require
from ivnet.fields._clustering import find_clusters
from ivnet.fields._line_images import COLUMNS_PER_FRAME, LINE_HEIGHT, LineImages
from ivnet.neocognitron import COMPACT, Encoder, FeatureModel, Projection, StageParams

_STAGE_STRIDE = 2
# The second stage is trained on this many square patches. Its threshold is lower than for single
# characters, because the strokes are fainter and thinner.
_PATCH_COUNT = 1500
_S_CELL_THRESHOLD = 0.22
_ROW_COMPONENT_COUNT = 96
# A window's rows of the last layer. Their receptive fields span about two characters.
_WINDOW_ROWS = 7
# The energy of the bias feature, relative to that of a typical window.
_BIAS_ENERGY_RATIO = 0.1
# The projection separates subclasses: a character at one offset from the frame, in one style.
# These are the largest offsets, for the whole window and for its center row.
WINDOW_RADIUS = 1.75
LOCAL_RADIUS = 1.0
_BLANK_FRACTION = 0.3
_WINDOWS_PER_STYLE = 400
_MAX_STYLES = 40
_STYLE_COMPONENT_COUNT = 96


class SlidingWindowEncoder(Component):
    """Neocognitron stages, a window over their last layer, and a projection of that window."""

    encoder: Encoder
    components: Float32Array
    """The principal components of the last layer's rows."""
    window_rows: int
    bias: float
    projection: Projection | None = None
    local_size: int = 0
    """The number of trailing components that see only the window's center row. They have as much
    weight as the others, so that a point or a narrow character is not lost among its neighbors."""

    def check(self) -> None:
        check_values("window_encoder.components", self.components, np.float32, (None, None))
        check_number("window_encoder.bias", self.bias, 0, 1e6)
        check_number("window_encoder.window_rows", self.window_rows, 1, LINE_HEIGHT)
        strides = [stage.c_cells.stride for stage in self.encoder.architecture.stages]
        require(
            self.encoder.normalizer.size == LINE_HEIGHT and strides[:-1] == [_STAGE_STRIDE],
            f"window_encoder needs size {LINE_HEIGHT} and two stages, the first of stride 2.",
        )
        _ = self.engine  # Its constructor checks the sizes.

    @property
    def embedding_size(self) -> int:
        return len(self.projection.offset) if self.projection else 0

    @cached_property
    def engine(self) -> _core.SlidingWindowEncoder:
        row_stride = COLUMNS_PER_FRAME // _STAGE_STRIDE
        network = self.encoder.build_line_engine(_core.MAX_LINE_LENGTH, row_stride)
        components = _core.PackedMatrix(self.components, 1, rounded=True, signed_inputs=False)
        projection = None
        if self.projection:
            matrix = _core.PackedMatrix(self.projection.components, 1, rounded=True)
            projection = matrix, self.projection.offset
        return _core.SlidingWindowEncoder(
            network, components, self.window_rows, self.bias, projection, self.local_size
        )

    @classmethod
    def fit(
        cls,
        lines: LineImages,
        labels: Array,
        centers: Array,
        n_planes: int,
        n_components: int,
        context: ExecutionContext,
    ) -> Self:
        """Train on `lines`, whose characters `labels` are at the ascending frames `centers`."""
        encoder = cls._fit_stages(lines, n_planes, context)
        windows = encoder.engine.compute_windows(lines.pixels, lines.starts, context.threads)[0]
        windows = normalize_rows(windows, context)
        local_size = n_components // 2
        is_used, classes = label_frames(len(windows), labels, centers, WINDOW_RADIUS, context)
        components = _fit_projection(windows[is_used], classes, n_components, context)
        if local_size:
            row_size = len(encoder.components.T)
            center_row = row_size * (_WINDOW_ROWS // 2) + np.arange(row_size)
            is_used, classes = label_frames(len(windows), labels, centers, LOCAL_RADIUS, context)
            local = _fit_projection(windows[:, center_row][is_used], classes, local_size, context)
            padded = np.zeros((len(components), len(local.T)), np.float32)
            padded[center_row], local_size = local, len(local.T)
            components = np.c_[components, padded]
        offset = -multiply_matrices(windows[is_used].mean(axis=0)[None], components, context)[0]
        return replace(encoder, projection=Projection(components, offset), local_size=local_size)

    @classmethod
    def _fit_stages(cls, lines: LineImages, n_planes: int, context: ExecutionContext) -> Self:
        """Train the second stage on patches of `lines` without labels, and then fit the PCA."""
        foreground = lines.pixels.sum(axis=1, dtype=np.float64)
        rows = context.random.choice(len(foreground), _PATCH_COUNT, p=foreground / foreground.sum())
        # The normalizer restores the one-pixel border, so the patches keep the scale of the lines.
        patches = Images(lines.crop_patches(rows).swapaxes(1, 2)[:, 1:-1, 1:-1])
        edge_stage, stage = COMPACT.stages
        stage = replace(stage, s_cells=replace(stage.s_cells, threshold=_S_CELL_THRESHOLD))
        architecture = replace(COMPACT, stages=(edge_stage, stage))
        preprocessing = PreprocessingParams(background="keep", align=False)
        params = StageParams(architecture, n_planes, None, False, preprocessing)
        encoder = FeatureModel.fit(params, InputSpec(()), patches, None, context).encoder

        identity = np.eye(encoder.n_planes[-1] * stage.c_cells.side, dtype=np.float32)
        engine = cls(encoder, identity, 1, 0.0).engine
        responses = engine.compute_windows(lines.pixels, lines.starts, context.threads)[0][:, :-1]
        energies, eigenvectors = compute_eigenpairs(compute_scatter(responses, context))
        bias = float(np.sqrt(_BIAS_ENERGY_RATIO * _WINDOW_ROWS * energies.sum()))
        components = np.ascontiguousarray(eigenvectors[:, :_ROW_COMPONENT_COUNT], np.float32)
        return cls(encoder, components, _WINDOW_ROWS, bias)

    def encode_lines(
        self, lines: LineImages, context: ExecutionContext
    ) -> tuple[Int8Array, Int64Array]:
        """Return the embedding of each frame, and the first frame of each line."""
        return self.engine.encode_lines(lines.pixels, lines.starts, context.threads)


def label_frames(
    n_frames: int, labels: Array, centers: Array, radius: float, context: ExecutionContext
) -> tuple[Array, Array]:
    """Return a mask of training frames, and the class of each: a character and its offset."""
    offsets = np.arange(n_frames, dtype=np.float64)
    nearest = np.searchsorted((centers[1:] + centers[:-1]) / 2, offsets)
    offsets -= centers[nearest]
    is_character = np.abs(offsets) <= radius
    # Blanks would otherwise dominate.
    is_used = is_character | (context.random.random_sample(n_frames) < _BLANK_FRACTION)
    return is_used, np.where(is_character, 5 * labels[nearest] + np.rint(offsets) + 2, -1)[is_used]


def _fit_projection(
    vectors: Float32Array, classes: Array, size: int, context: ExecutionContext
) -> Float32Array:
    """Return up to `size` Fisher components that separate the styles of `classes`."""
    subclasses = _split_into_styles(vectors, classes, context)
    samples = LazyArray(len(vectors), len(vectors), vectors.__getitem__)
    training = TrainingSet(samples, subclasses.astype(np.int32), np.arange(len(vectors)))
    return Projection.fit(training, subclasses[:0], [], size, context)[0].components


def _split_into_styles(
    windows: Float32Array, classes: Array, context: ExecutionContext
) -> Int64Array:
    """Return a subclass for each window, by clustering each class that is large enough."""
    centered = windows - windows.mean(axis=0)
    variances, axes = compute_eigenpairs(compute_scatter(centered, context))
    axes = (axes / np.maximum(variances, 1e-9) ** 0.25)[:, :_STYLE_COMPONENT_COUNT]
    vectors = normalize_rows(multiply_matrices(centered, axes, context), context)
    subclasses = _MAX_STYLES * np.unique(classes, return_inverse=True)[1]
    for value in np.unique(classes):
        rows = np.flatnonzero(classes == value)
        if (count := min(len(rows) // _WINDOWS_PER_STYLE, _MAX_STYLES)) > 1:
            subclasses[rows] += find_clusters(vectors[rows], count, context)[1]
    return np.unique(subclasses, return_inverse=True)[1]
