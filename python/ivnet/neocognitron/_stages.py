"""Bottom-up training of the stages (A.4), shared by the transformer and the classifier."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from ivnet import _core
from ivnet._estimator.component import Component, InputSpec, Params
from ivnet._estimator.duplicates import find_first_copies
from ivnet._estimator.leave_one_out import LeaveOneOut, select_best_option
from ivnet._estimator.sample_index import compute_hashes
from ivnet._imaging.images import Images, Pixels
from ivnet._imaging.normalizer import ImageNormalizer, Preprocessing
from ivnet._imaging.preprocessing import (
    VALIDATION_ORDER,
    VALIDATION_RIDGE,
    PreprocessingParams,
    sample_images,
    select_preprocessing,
)
from ivnet._utils.context import ExecutionContext
from ivnet._utils.linalg import (
    compute_eigenpairs,
    compute_scatter,
    multiply_matrices,
    normalize_rows,
)
from ivnet._utils.types import Array, Float32Array, Int32Array, Int64Array
from ivnet._validation.checks import check_choice, check_number, require
from ivnet.neocognitron._architecture import (
    ARCHITECTURES,
    FINE,
    Architecture,
    Competition,
    Edges,
    disable_decorrelation,
)
from ivnet.neocognitron._augmentation import AugmentedDataset
from ivnet.neocognitron._encoder import (
    Encoder,
    compute_contrast_connections,
    compute_v_connections,
    create_normalizer,
)

# Without a limit, noise would create cell-planes indefinitely.
_MAX_PLANES = 1024
# The values of max_planes="auto". On easy tasks, more planes cost time and gain no accuracy.
_DEFAULT_PLANES = 144
_EASY_TASK_PLANES = 96
# Strokes narrower than this, in COMPACT's input pixels, were always classified better by FINE.
_MIN_COMPACT_STROKE_WIDTH = 2.1
# Up to this median class size, decorrelating the templates reduces accuracy.
_MAX_FEW_SHOT_CLASS_SIZE = 2
# In larger training sets, near-duplicates hardly bias the validation of the projection.
_MAX_IMAGES_TO_DEDUPLICATE = 20_000


class StageParams(Params):
    """The parameters of `NeocognitronFeatures`."""

    architecture: str | Architecture
    max_planes: int | str | None
    n_patterns: int | None
    shuffle: bool
    preprocessing: PreprocessingParams

    def check(self) -> None:
        check_choice("shuffle", self.shuffle, (True, False))
        if self.max_planes not in (None, "auto"):
            check_number("max_planes", self.max_planes, 1, _MAX_PLANES, integer=True)
        if self.n_patterns is not None:
            check_number("n_patterns", self.n_patterns, 1, integer=True)
        if not isinstance(self.architecture, Architecture):
            name = "Unless it is an Architecture, architecture"
            check_choice(name, self.architecture, [*ARCHITECTURES])
        rules = [type(stage.learning) for stage in self.get_architecture().stages]
        require(rules[:1] == [Edges], "architecture.stages[0].learning must be Edges.")
        require(Edges not in rules[1:], "In architecture.stages[1:], learning must be Competition.")

    def with_input_size(self, size: int) -> Self:
        """Return a copy with `architecture="auto"` resolved to the preset of input size `size`."""
        name = "fine" if size == FINE.input_side else "compact"
        return replace(self, architecture=name) if self.architecture == "auto" else self

    def get_architecture(self) -> Architecture:
        """Return `architecture`, or the preset that it names."""
        if isinstance(self.architecture, Architecture):
            return self.architecture
        return ARCHITECTURES[self.architecture]


class FeatureModel(Component):
    """The fitted state of `NeocognitronFeatures`."""

    input_spec: InputSpec
    encoder: Encoder

    def check(self) -> None:
        check_stages_trained(self.encoder)

    @classmethod
    def fit(
        cls,
        params: StageParams,
        input_spec: InputSpec,
        images: Images,
        labels: Int32Array | None,
        context: ExecutionContext,
    ) -> Self:
        """Train all stages. `labels` only selects the preprocessing and the architecture."""
        images.check_finite()
        encoder = fit_first_stage(params, images, labels, context)
        dataset = AugmentedDataset.from_images(
            images, np.zeros(len(images)), encoder.normalizer, params.shuffle, context
        )
        return cls(input_spec, fit_upper_stages(encoder, params, dataset, context))


class ValidationResult(NamedTuple):
    """The total log loss, and the numbers of errors and of validation samples per class."""

    loss: float
    error_counts: Array
    sample_counts: Int64Array


class FirstStageValidator:
    """Leave-one-out validation of the first stage's output, on a subset of the training images.

    The estimate is unbiased, because the first stage's templates do not depend on the data.
    """

    def __init__(
        self, encoder: Encoder, images: Images, labels: Int32Array, context: ExecutionContext
    ) -> None:
        self._encoder = encoder
        self._context = context
        self._all_images, self._all_labels = images, labels
        self.images, self.labels = sample_images(images, labels, context)
        self._leave_one_out = LeaveOneOut(self.labels, len(self.labels), context)
        self.vectors = self._encode_images(self.images)
        self.result = self.validate_vectors(self.vectors)

    def validate_vectors(self, vectors: Float32Array) -> ValidationResult:
        """Validate unit-length `vectors`, one per image of the subset."""
        if not self._leave_one_out.can_validate:
            return ValidationResult(0, np.zeros(1), np.ones(1, np.int64))
        held_out = self._leave_one_out.compute_distances(
            vectors, VALIDATION_ORDER, VALIDATION_RIDGE
        )
        labels = held_out.classes[:, 0]
        error_counts = np.bincount(labels, held_out.is_misclassified())
        loss = held_out.compute_log_loss(self._leave_one_out.n_classes)
        return ValidationResult(loss, error_counts, np.bincount(labels))

    def find_first_copies(self) -> Int64Array:
        """Return, for each training image, the index of its first near-duplicate or its own."""
        n_images = len(self._all_images)
        if not self._leave_one_out.has_near_duplicates or n_images > _MAX_IMAGES_TO_DEDUPLICATE:
            return np.arange(n_images)
        vectors = self._encode_images(self._all_images)
        hashes = compute_hashes(vectors, self._context)
        return find_first_copies(vectors, hashes, self._all_labels, self._context)

    def _encode_images(self, images: Images) -> Float32Array:
        size = self._encoder.architecture.stages[0].c_cells.side
        layer_shape = (-1, size, size, *self._encoder.n_planes)

        def subsample_cells(rows: Float32Array) -> Float32Array:
            # Adjacent C-cells overlap, so a stride of 2 loses little information.
            return rows.reshape(layer_shape)[:, ::2, ::2].reshape(len(rows), -1)

        responses = self._encoder.encode_images(images, self._context).map_rows(subsample_cells)
        return normalize_rows(responses.to_array(self._context), self._context)


def check_stages_trained(encoder: Encoder) -> None:
    """Raise `ValueError` unless `encoder` has templates for all of its stages."""
    n_trained, n_stages = len(encoder.templates), len(encoder.architecture.stages)
    require(n_trained == n_stages > 0, f"templates has {n_trained} entries for {n_stages} stages.")


def compute_edge_templates(architecture: Architecture) -> Float32Array:
    """Return the first stage's templates: U_G's response to edges through the seed cell (A.4.2)."""
    stage, contrast = architecture.stages[0], architecture.contrast
    edges = stage.learning
    assert isinstance(edges, Edges)
    connections = compute_v_connections(stage.s_cells, contrast.side)
    size = len(connections) + len(compute_contrast_connections(contrast)[0]) - 1
    coordinates = np.arange(size) - (size - 1) / 2
    angles = np.arange(edges.orientations)[:, None, None] * 2 * np.pi / edges.orientations
    edge_distances = np.cos(angles) * coordinates[None, :] + np.sin(angles) * coordinates[:, None]
    images = np.clip(edge_distances / edges.blur + 0.5, 0, 1)
    contrast_layer = Encoder(ImageNormalizer(size, 2 / size, Preprocessing()), architecture).engine
    receptive_field = _core.ReceptiveField(connections, 2, len(connections))
    return receptive_field.extract_seed_vectors(contrast_layer.forward(images, 1), 1)


def fit_first_stage(
    params: StageParams, images: Images, labels: Int32Array | None, context: ExecutionContext
) -> Encoder:
    """Select the preprocessing and architecture. Return an encoder with only its first stage."""
    initial = params.get_architecture()
    edge_templates = compute_edge_templates(initial)
    is_auto = params.architecture == "auto"
    is_few_shot = (
        labels is not None
        and np.median(np.unique(labels, return_counts=True)[1]) <= _MAX_FEW_SHOT_CLASS_SIZE
    )

    def create_encoder(preprocessing: Preprocessing, architecture: Architecture) -> Encoder:
        if is_auto and is_few_shot:
            architecture = disable_decorrelation(architecture)
        normalizer = create_normalizer(architecture, preprocessing)
        return Encoder(normalizer, architecture, (edge_templates,))

    def create_transform(preprocessing: Preprocessing) -> Callable[[Pixels], Float32Array]:
        engine = create_encoder(preprocessing, initial).engine
        return lambda pixels: engine.forward(pixels, context.threads)

    selected = select_preprocessing(params.preprocessing, images, labels, create_transform, context)
    encoder = create_encoder(selected, initial)
    if not is_auto or not selected.remove_background or images.median_side < FINE.input_side:
        return encoder
    fine_encoder = create_encoder(selected, FINE)
    if selected.stroke_width < _MIN_COMPACT_STROKE_WIDTH:
        return fine_encoder
    if labels is None:
        return encoder
    # A common seed validates both encoders on the same subset.
    seed = context.random.randint(2**31)

    def compute_loss(option: Encoder) -> float:
        return FirstStageValidator(option, images, labels, replace(context, seed=seed)).result.loss

    return select_best_option([encoder, fine_encoder], compute_loss)


def fit_upper_stages(
    encoder: Encoder,
    params: StageParams,
    dataset: AugmentedDataset,
    context: ExecutionContext,
    *,
    is_easy_task: bool = False,
) -> Encoder:
    """Self-organize the stages above the first, each in one pass over `dataset` (A.4.1)."""
    max_planes = params.max_planes or _MAX_PLANES
    if isinstance(max_planes, str):
        max_planes = _EASY_TASK_PLANES if is_easy_task else _DEFAULT_PLANES
    for stage_index, stage in enumerate(encoder.architecture.stages[1:], 1):
        learning = stage.learning
        assert isinstance(learning, Competition)
        check_number("Competition.decorrelation", learning.decorrelation, 0, 1000)
        s_layer = encoder.build_s_layer(stage_index, learning.threshold)
        organizer = _core.SelfOrganizer(s_layer, learning.hypercolumn, learning.faint, max_planes)
        patterns = dataset.encode_patterns(encoder, context)
        n_patterns = min(patterns.n_rows, params.n_patterns or patterns.n_rows)
        title = f"stage {stage_index + 1}"
        for chunk in context.iter_chunks(n_patterns, patterns.max_chunk_size, title):
            organizer.present_patterns(patterns.take_rows(chunk), context.threads)
        templates = organizer.get_sums()
        if not len(templates):
            # Blank images create no cell-plane, and a layer needs at least one.
            templates = np.zeros((1, templates.shape[1]), np.float32)
        if learning.decorrelation:
            templates = _decorrelate_templates(templates, learning.decorrelation, context)
        encoder = replace(encoder, templates=(*encoder.templates, templates))
    return encoder


def _decorrelate_templates(
    templates: Float32Array, strength: float, context: ExecutionContext
) -> Float32Array:
    """Attenuate the directions that the templates have in common."""
    normalized = normalize_rows(templates, context)
    variances, axes = compute_eigenpairs(compute_scatter(normalized, context))
    gains = 1 / (1 + strength * len(variances) * variances)
    return multiply_matrices(multiply_matrices(normalized, axes, context) * gains, axes.T, context)
