"""Everything below the readout: the encoder and the auxiliary features, fitted on one batch.

A small model refits them on a much larger batch, and maps its references to the new embedding.
"""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ivnet._estimator.component import Component, Params
from ivnet._imaging.images import Images, Pixels
from ivnet._utils.context import ExecutionContext, LazyArray, TrainingSet
from ivnet._utils.linalg import compute_eigenpairs, compute_scatter, multiply_matrices
from ivnet._utils.types import Float32Array, Int64Array
from ivnet._validation.checks import check_number, require
from ivnet.interpolating import ClassCounts, LabelBatch, ReceptiveField
from ivnet.neocognitron._augmentation import AugmentedDataset
from ivnet.neocognitron._auxiliary_features import AuxiliaryFeatures, join_features
from ivnet.neocognitron._encoder import Encoder, compute_v_connections
from ivnet.neocognitron._projection import Projection
from ivnet.neocognitron._stages import (
    FirstStageValidator,
    StageParams,
    ValidationResult,
    check_stages_trained,
    fit_first_stage,
    fit_upper_stages,
)

# With fewer non-blank images among those checked, the features would not transfer to later classes.
_MIN_NONBLANK_IMAGES = 10
_MAX_IMAGES_CHECKED = 256
# More distorted copies of one image gain little accuracy.
_MAX_COPIES_PER_IMAGE = 100
# Above this class count, the total number of copies is constant, which bounds the training time.
_MAX_AUGMENTED_CLASSES = 25
# One image in this many is held out from the class scores to validate them, within two bounds.
_IMAGES_PER_HELD_OUT = 8
_MIN_HELD_OUT = 30
_MAX_HELD_OUT = 1500
# The class scores' training time and dimension grow with the class count.
_MAX_SCORED_CLASSES = 100
# Class scores help aligned characters only above this validation loss, in nats per image.
_MIN_LOSS_FOR_SCORES = 0.5
# A task is easy below this loss per image, measured on at least this many images and classes.
_MAX_EASY_TASK_LOSS = 0.15
_MIN_EASY_TASK_IMAGES = 200
_MIN_EASY_TASK_CLASSES = 8
# Candidate weights of the class scores, in order of preference.
_ALIGNED_SCORE_WEIGHTS = (1.5, 0.5)
_UNALIGNED_SCORE_WEIGHTS = (0.5, 1.5, 3.0)
# An extractor that was fitted on this many images does not improve by refitting.
_SUFFICIENT_IMAGE_COUNT = 1000
# Minimum ratio of the batch size to the number of images learned so far.
_MIN_BATCH_RATIO = 4
# Mapping its references to the new embedding degrades a class whose ratio is below this.
_MIN_CLASS_RATIO = 2
# Refitting is still a net gain if it degrades at most this fraction of the classes.
_MAX_DEGRADED_FRACTION = 0.05
# The mapping's training set size, and its ridge as a fraction of the old embedding's mean variance.
_MAX_MAPPING_PATTERNS = 5000
_MAPPING_RIDGE = 0.01


class ExtractorParams(Params):
    """The parameters of `NeocognitronClassifier` that determine the embedding."""

    stages: StageParams
    n_components: int | None
    augment: int

    def check(self) -> None:
        check_number("augment", self.augment, 0, 10**6, integer=True)
        if self.n_components is not None:
            check_number("n_components", self.n_components, 1, 1024, integer=True)


class EncodedBatch(NamedTuple):
    """A training batch, with the feature extractor's response to each of its patterns."""

    dataset: AugmentedDataset
    responses: LazyArray
    first_copies: Int64Array
    """For each image, the index of its first known near-duplicate, or its own."""
    held_out: Int64Array | None = None
    """The indices of the patterns held out from the class scores, if there are class scores."""


class FeatureExtractor(Component):
    """The map from an image to its response: any auxiliary features, then the encoder's output."""

    encoder: Encoder
    auxiliary_features: AuxiliaryFeatures | None = None

    def check(self) -> None:
        check_stages_trained(self.encoder)
        if self.auxiliary_features:
            require(self.encoder.projection, "auxiliary_features requires encoder.projection.")

    @cached_property
    def output_size(self) -> int:
        """The dimension of a response."""
        return self.encoder.output_size + len(self.auxiliary_features or ())

    def get_receptive_field(self) -> ReceptiveField:
        """Return the references' receptive field: a window of the last C layer, or all of it."""
        top = self.encoder.architecture.top
        if top is None:
            return ReceptiveField.from_vector_size(self.output_size)
        input_size = self.encoder.architecture.stages[-1].c_cells.side
        connections = compute_v_connections(top, input_size).astype(np.float32)
        n_positions = input_size - len(connections) + 1
        require(
            top.side == n_positions,
            f"top.side must be {n_positions} to exactly cover the last C layer, not {top.side}.",
        )
        return ReceptiveField(connections, self.encoder.n_planes[-1], input_size)

    @staticmethod
    def fit(
        params: ExtractorParams, images: Images, batch: LabelBatch, context: ExecutionContext
    ) -> tuple["FeatureExtractor", EncodedBatch]:
        """Fit a feature extractor. Return it, and the batch as it encodes it."""
        encoder = fit_first_stage(params.stages, images, batch.labels, context)
        dataset = _augment_batch(params, encoder, images, batch, context)
        is_aligned = encoder.normalizer.preprocessing.normalize_moments
        auxiliary_features = None
        first_copies = np.arange(len(images))
        held_out = np.empty(0, np.int64)
        is_easy_task = False
        if params.n_components is not None:
            validator = FirstStageValidator(encoder, images, batch.labels, context)
            auxiliary_features = AuxiliaryFeatures.fit(validator, encoder.normalizer, context)
            first_copies = validator.find_first_copies()
            is_easy_task = is_aligned and _is_easy_task(validator.result)
            is_hard_task = validator.result.loss > _MIN_LOSS_FOR_SCORES * len(validator.labels)
            if is_hard_task or not is_aligned:
                held_out = _select_held_out(dataset, first_copies, len(batch.classes), context)

        train_set = dataset
        labels = batch.labels[dataset.source_indices]
        sample_ids = first_copies[dataset.source_indices]
        if params.augment and _count_nonblank(encoder, dataset, context) < _MIN_NONBLANK_IMAGES:
            train_set, labels = dataset.add_curves(labels, encoder.normalizer, context)
            sample_ids = train_set.source_indices
            held_out = held_out[:0]
        encoder = fit_upper_stages(
            encoder, params.stages, train_set, context, is_easy_task=is_easy_task
        )
        if params.n_components is not None:
            training = TrainingSet(train_set.encode_patterns(encoder, context), labels, sample_ids)
            weights = _ALIGNED_SCORE_WEIGHTS if is_aligned else _UNALIGNED_SCORE_WEIGHTS
            projection, fitted_rows, embeddings = Projection.fit(
                training, held_out, weights if len(held_out) else (), params.n_components, context
            )
            encoder = replace(encoder, projection=projection)
        outputs = dataset.encode_patterns(encoder, context)
        if params.n_components is not None and train_set is dataset:
            outputs = outputs.cache_rows(fitted_rows, embeddings)
        extractor = FeatureExtractor(encoder, auxiliary_features)
        responses = extractor._add_auxiliary_features(dataset, outputs, context)
        encoded = EncodedBatch(dataset, responses, first_copies)
        return extractor, encoded._replace(held_out=held_out) if len(held_out) else encoded

    def encode_batch(
        self, params: ExtractorParams, images: Images, batch: LabelBatch, context: ExecutionContext
    ) -> EncodedBatch:
        """Augment and encode a batch other than the one this extractor was fitted on."""
        dataset = _augment_batch(params, self.encoder, images, batch, context)
        return EncodedBatch(dataset, self.encode_dataset(dataset, context), np.arange(len(images)))

    def encode_dataset(self, dataset: AugmentedDataset, context: ExecutionContext) -> LazyArray:
        """Return the response to each pattern of `dataset`, computed on demand."""
        outputs = dataset.encode_patterns(self.encoder, context)
        return self._add_auxiliary_features(dataset, outputs, context)

    def compute_auxiliary_features(self, pixels: Pixels, context: ExecutionContext) -> Float32Array:
        """Return the leading columns of each image's response."""
        if self.auxiliary_features is None:
            return np.empty((len(pixels), 0), np.float32)
        raw_features = self.encoder.normalizer.compute_auxiliary_features(pixels, context)
        return self.auxiliary_features.transform(raw_features, context)

    def normalize_responses(
        self, responses: Float32Array, context: ExecutionContext
    ) -> tuple[Float32Array, Float32Array | float]:
        """Return projected `responses` at unit length, and a factor for the distances of each."""
        projection = self.encoder.projection
        assert projection is not None
        if self.auxiliary_features is None:
            return projection.normalize_embeddings(responses)
        n_auxiliary = len(self.auxiliary_features)
        embeddings, factors = projection.normalize_embeddings(responses[:, n_auxiliary:])
        return join_features(responses[:, :n_auxiliary], embeddings, context), factors

    def _add_auxiliary_features(
        self, dataset: AugmentedDataset, outputs: LazyArray, context: ExecutionContext
    ) -> LazyArray:
        if self.auxiliary_features is None:
            return outputs
        features = dataset.images.map_chunks(
            lambda pixels: self.compute_auxiliary_features(pixels, context), context
        )[dataset.source_indices]
        copy_features = features[len(dataset.images) :]
        copy_features += self.auxiliary_features.sample_noise(len(copy_features), context)
        return outputs._replace(
            take_rows=lambda rows: np.hstack([features[rows], outputs.take_rows(rows)])
        )


def should_refit(extractor: FeatureExtractor, classes: ClassCounts, batch: LabelBatch) -> bool:
    """Return whether an extractor fitted on `batch` would be clearly better than `extractor`."""
    n_learned = classes.counts.sum()
    if n_learned >= _SUFFICIENT_IMAGE_COUNT or len(batch.labels) < _MIN_BATCH_RATIO * n_learned:
        return False
    batch_counts = np.bincount(batch.labels, minlength=len(batch.classes))
    is_degraded = batch_counts[batch.class_mapping] < _MIN_CLASS_RATIO * classes.counts
    if extractor.auxiliary_features:
        # The new extractor could lack the auxiliary features that distinguish such a class.
        return not is_degraded.any()
    return bool(is_degraded.sum() <= _MAX_DEGRADED_FRACTION * np.count_nonzero(batch_counts))


def map_embeddings(
    embeddings: Float32Array,
    old_extractor: FeatureExtractor,
    new_extractor: FeatureExtractor,
    batch: EncodedBatch,
    context: ExecutionContext,
) -> Float32Array:
    """Map `embeddings` from the old extractor's space to the new, by ridge regression on `batch`.

    They cannot be recomputed, because the model does not store its training images.
    """
    rows = np.arange(min(_MAX_MAPPING_PATTERNS, batch.responses.n_rows))
    old_responses = old_extractor.encode_dataset(batch.dataset, context).select_rows(rows)
    inputs, _ = old_extractor.normalize_responses(old_responses.to_array(context), context)
    new_responses = batch.responses.select_rows(rows)
    targets, _ = new_extractor.normalize_responses(new_responses.to_array(context), context)
    variances, axes = compute_eigenpairs(compute_scatter(inputs, context))
    regularized = variances + _MAPPING_RIDGE * variances.mean() + 1e-9
    precision = multiply_matrices(axes / regularized, axes.T, context)
    covariance = multiply_matrices(inputs.T, targets, context) / len(rows)
    return multiply_matrices(multiply_matrices(embeddings, precision, context), covariance, context)


def _is_easy_task(result: ValidationResult) -> bool:
    n_images = result.sample_counts.sum()
    return bool(
        n_images >= _MIN_EASY_TASK_IMAGES
        and np.count_nonzero(result.sample_counts) >= _MIN_EASY_TASK_CLASSES
        and result.loss < _MAX_EASY_TASK_LOSS * n_images
    )


def _augment_batch(
    params: ExtractorParams,
    encoder: Encoder,
    images: Images,
    batch: LabelBatch,
    context: ExecutionContext,
) -> AugmentedDataset:
    """Add enough distorted copies to fill each class up to `params.augment` samples."""
    class_size = params.augment * min(1, _MAX_AUGMENTED_CLASSES / len(batch.classes))
    copies = np.clip(class_size / np.maximum(batch.classes.counts, 1) - 1, 0, _MAX_COPIES_PER_IMAGE)
    return AugmentedDataset.from_images(
        images, copies[batch.labels], encoder.normalizer, params.stages.shuffle, context
    )


def _select_held_out(
    dataset: AugmentedDataset, first_copies: Int64Array, n_classes: int, context: ExecutionContext
) -> Int64Array:
    """Return the indices of the patterns that validate the class scores; empty disables those."""
    originals = dataset.source_indices[: len(first_copies)]
    candidates = context.random.permutation(np.flatnonzero(first_copies[originals] == originals))
    n_held_out = min(len(candidates) // _IMAGES_PER_HELD_OUT, _MAX_HELD_OUT)
    if n_held_out >= _MIN_HELD_OUT and 1 < n_classes <= _MAX_SCORED_CLASSES:
        return candidates[:n_held_out]
    return candidates[:0]


def _count_nonblank(encoder: Encoder, dataset: AugmentedDataset, context: ExecutionContext) -> int:
    indices = dataset.source_indices[: min(len(dataset.images), _MAX_IMAGES_CHECKED)]
    normalized = encoder.normalizer.normalize_images(dataset.images[indices], context)
    return int(normalized.any(axis=(1, 2)).sum())
