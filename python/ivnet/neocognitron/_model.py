"""The fitted state of the image classifier, and its training and prediction pipelines."""

from dataclasses import replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from ivnet import _core
from ivnet._estimator.calibration import DUPLICATE_DISTANCE
from ivnet._estimator.component import Component, InputSpec, Params
from ivnet._estimator.duplicates import find_last_duplicates
from ivnet._estimator.sample_index import SampleIndex
from ivnet._imaging.images import Images, Pixels
from ivnet._utils.context import ExecutionContext, LazyArray, TrainingSet
from ivnet._utils.linalg import normalize_rows
from ivnet._utils.types import Array, EncodedLabels, Float32Array, Int64Array, UInt8Array
from ivnet._validation.checks import check_choice, check_number, check_values, require
from ivnet.interpolating import (
    ClassCounts,
    DistanceFunction,
    LabelBatch,
    Readout,
    ReadoutParams,
    SearchResult,
    ValidationSamples,
    remove_relabeled_samples,
)
from ivnet.neocognitron._encoder import Encoder
from ivnet.neocognitron._feature_extractor import (
    EncodedBatch,
    ExtractorParams,
    FeatureExtractor,
    map_embeddings,
    should_refit,
)
from ivnet.neocognitron._test_time_variants import search_best_variants

# The values of order="auto" and ridge="auto" for images, tuned on held-out training images.
_AUTO_ORDER = 32
_AUTO_RIDGE = 0.3
# The distance at which the outlier probability is 0.5, until held-out samples calibrate it.
_INITIAL_OUTLIER_DISTANCE = 1.5
# Calibration holds out as many samples as this many multiply-adds allow, within two bounds.
_CALIBRATION_BUDGET = 2 * 10**11
_MIN_CALIBRATION_SAMPLES = 300
_MAX_CALIBRATION_SAMPLES = 5000
# Maximum squared distance between two embeddings of the same image, due to int8 quantization.
_SAME_IMAGE_DISTANCE = 5e-5


class ImageParams(Params):
    """The parameters of `NeocognitronClassifier`."""

    readout: ReadoutParams
    feature_extractor: ExtractorParams
    keep_images: bool

    def check(self) -> None:
        check_choice("keep_images", self.keep_images, (True, False))
        require(
            self.readout.search_params.metric != "euclidean",
            "metric='euclidean' is for vectors only: S-cells compute the cosine similarity.",
        )
        if self.feature_extractor.stages.get_architecture().top is not None:
            require(
                self.readout.search_type.matches_at_positions
                and not self.feature_extractor.n_components,
                "An architecture with a top S layer, such as '2007', needs search='all' and "
                "n_components=None; start from NeocognitronClassifier.paper().",
            )


class ThumbnailStore(Component):
    """Normalized copies of the training images that explanations refer to, by ascending ID."""

    sample_ids: Int64Array
    images: UInt8Array

    def check(self) -> None:
        check_values("thumbnails.sample_ids", self.sample_ids, np.int64, (None,), 0)
        check_values("thumbnails.images", self.images, np.uint8, (len(self.sample_ids), None, None))
        require((np.diff(self.sample_ids) > 0).all(), "thumbnails.sample_ids must be increasing.")

    @classmethod
    def create_empty(cls, size: int) -> Self:
        """Create a store for images of `size` × `size` pixels."""
        return cls(np.empty(0, np.int64), np.empty((0, size, size), np.uint8))

    def append_images(
        self,
        sample_ids: Int64Array,
        images: Images,
        first_id: int,
        encoder: Encoder,
        context: ExecutionContext,
    ) -> Self:
        """Return a copy with those of `images`, numbered from `first_id`, in `sample_ids`."""
        new_ids = np.unique(sample_ids[sample_ids >= first_id])
        thumbnails = [self.images]
        for chunk in context.iter_chunks(len(new_ids), images.get_chunk_size()):
            pixels = images[new_ids[chunk] - first_id]
            layer = encoder.extract_input_layer(
                encoder.normalizer.normalize_images(pixels, context)
            )
            thumbnails.append(np.rint(255 * layer).astype(np.uint8))
        return type(self)(np.concatenate([self.sample_ids, new_ids]), np.concatenate(thumbnails))

    def select_samples(self, sample_ids: Int64Array) -> Self:
        """Return a copy with only the thumbnails of `sample_ids`."""
        is_selected = np.isin(self.sample_ids, sample_ids)
        return type(self)(self.sample_ids[is_selected], self.images[is_selected])

    def get_images(self, sample_ids: ArrayLike) -> UInt8Array:
        """Return the thumbnails of `sample_ids`."""
        if len(missing := np.setdiff1d(sample_ids, self.sample_ids)):
            raise ValueError(
                f"The model stores no training image for sample {missing[0]}: "
                "fit with keep_images=True."
            )
        return self.images[np.searchsorted(self.sample_ids, np.asarray(sample_ids))]


class ImageModel(Component):
    """The fitted state of `NeocognitronClassifier`: a feature extractor and a readout."""

    params: ImageParams
    input_spec: InputSpec
    feature_extractor: FeatureExtractor
    readout: Readout
    thumbnails: ThumbnailStore
    sample_index: SampleIndex
    seed: int

    def check(self) -> None:
        check_number("seed", self.seed, 0, 2**32 - 1)
        check_choice("references.metric", self.readout.references.metric, ["cosine"])
        actual = self.readout.references.receptive_field.engine.layer_size
        expected = self.feature_extractor.output_size
        require(actual == expected, f"The references' input size is {actual}, not {expected}.")
        shape, size = self.thumbnails.images.shape[1:], self.encoder.architecture.input_side
        require(shape == (size, size), f"The thumbnails' shape is {shape}, not {(size, size)}.")

    @classmethod
    def fit(
        cls,
        params: ImageParams,
        input_spec: InputSpec,
        images: Images,
        labels: EncodedLabels,
        context: ExecutionContext,
    ) -> Self:
        """Fit the feature extractor, and then the readout."""
        batch = LabelBatch.from_labels(None, labels)
        params.readout.check_size(batch.classes)
        extractor, encoded = FeatureExtractor.fit(params.feature_extractor, images, batch, context)
        readout = _create_readout(params.readout, batch.classes, extractor)
        thumbnails = ThumbnailStore.create_empty(extractor.encoder.architecture.input_side)
        auxiliary = extractor.auxiliary_features
        index = SampleIndex.create_empty(include_color=bool(auxiliary and auxiliary.has_color))
        index = index.append_samples(index.hash_samples(images, context), labels)
        model = cls(params, input_spec, extractor, readout, thumbnails, index, 0)
        return replace(model._fit_readout(encoded, batch, context), seed=context.draw_seed())

    def fit_batch(self, images: Images, labels: EncodedLabels, context: ExecutionContext) -> Self:
        """Return a copy of this model that is also trained on `images`."""
        readout, index = self.readout, self.sample_index
        hashes = index.hash_samples(images, context)
        if readout.search.is_adaptable:
            # An image that occurs more than once takes its last label.
            labels = labels._replace(indices=labels.indices[find_last_duplicates(hashes)])
            readout, index = remove_relabeled_samples(readout, index, hashes, labels)
        batch = LabelBatch.from_labels(readout.classes, labels)
        self.params.readout.check_size(batch.classes)
        # Each batch has its own seed, and so its own distortions.
        seeds = [np.random.RandomState(self.seed).randint(2**31), batch.first_sample_id % 2**32]
        context = replace(context, seed=np.random.RandomState(seeds))
        extractor, params = self.feature_extractor, self.params.feature_extractor
        can_refit = readout.search.is_adaptable and self.encoder.projection is not None
        if can_refit and should_refit(extractor, readout.classes, batch):
            # The input size is fixed, so that thumbnails and distortions suit both extractors.
            stages = params.stages.with_input_size(self.encoder.architecture.input_side)
            params = replace(params, stages=stages)
            extractor, encoded = FeatureExtractor.fit(params, images, batch, context)
            sums = map_embeddings(
                readout.references.sums, self.feature_extractor, extractor, encoded, context
            )
            receptive_field = extractor.get_receptive_field()
            references = replace(readout.references, receptive_field=receptive_field, sums=sums)
            readout = _create_readout(self.params.readout, readout.classes, extractor)
            readout = readout.with_references(references)
        else:
            encoded = extractor.encode_batch(params, images, batch, context)
        index = index.append_samples(hashes, labels)
        model = replace(self, feature_extractor=extractor, readout=readout, sample_index=index)
        return model._fit_readout(encoded, batch, context)

    @property
    def encoder(self) -> Encoder:
        """The image normalizer, the stages and the optional projection."""
        return self.feature_extractor.encoder

    @property
    def classes(self) -> Array:
        """The sorted class labels."""
        return self.readout.classes.names

    def get_chunk_size(self, images: Images, context: ExecutionContext) -> int:
        """Return the number of images to classify at once."""
        max_images = images.get_chunk_size(4 * self.encoder.output_size, context.threads)
        return min(max_images, self.readout.get_chunk_size(context))

    def compute_distances(
        self, distance_function: DistanceFunction, pixels: Pixels, context: ExecutionContext
    ) -> SearchResult:
        """Return the result of `distance_function` for the best variant of each image."""
        return self._search_variants(distance_function, pixels, context)[0]

    def normalize_images(self, pixels: Pixels, context: ExecutionContext) -> Float32Array:
        """Return each image normalized, in the variant that is classified."""
        normalized = self.encoder.normalizer.normalize_images(pixels, context)
        distance_function = self.readout.get_distance_function(context)
        for index, variant in self._search_variants(distance_function, pixels, context)[1].items():
            normalized[index].flat = variant
        return normalized

    def compute_layers(self, images: Images, context: ExecutionContext) -> dict[str, Float32Array]:
        """Return the encoder's layers, and the top S layer, whose planes are the references."""
        normalized = self.normalize_images(images[:], context)
        flattened = normalized.reshape(len(normalized), -1)
        outputs = self.encoder.engine.forward_normalized(flattened, context.threads)
        auxiliary = self.feature_extractor.compute_auxiliary_features(images[:], context)
        queries, _ = self._to_queries(np.hstack([auxiliary, outputs]), context)
        references = self.readout.references
        top_layer = references.receptive_field.engine.compute_similarities(
            references.sums, queries, context.threads
        )
        top_name = f"S{len(self.encoder.templates) + 1}"
        return self.encoder.compute_layers(normalized) | {top_name: top_layer.transpose(0, 3, 1, 2)}

    def _search_variants(
        self, distance_function: DistanceFunction, pixels: Pixels, context: ExecutionContext
    ) -> tuple[SearchResult, dict[int, Float32Array]]:
        auxiliary = None
        if self.feature_extractor.auxiliary_features:
            auxiliary = self.feature_extractor.compute_auxiliary_features(pixels, context)

        def search_outputs(outputs: Float32Array, rows: Int64Array | slice) -> SearchResult:
            responses = outputs if auxiliary is None else np.hstack([auxiliary[rows], outputs])
            queries, factors = self._to_queries(responses, context)
            result = distance_function(queries)
            np.multiply(result[0], factors, result[0])
            return result

        retry_distance = self.readout.calibration.retry_distance
        return search_best_variants(self.encoder, pixels, search_outputs, retry_distance, context)

    def _to_queries(
        self, responses: Float32Array, context: ExecutionContext
    ) -> tuple[Float32Array, Float32Array | float]:
        """Return `responses` as search queries, and a factor for the distances of each."""
        if self.encoder.projection is not None:
            return self.feature_extractor.normalize_responses(responses, context)
        if self.readout.search.needs_unit_length:
            return normalize_rows(responses, context), 1
        return responses, 1

    def _fit_readout(
        self, encoded: EncodedBatch, batch: LabelBatch, context: ExecutionContext
    ) -> Self:
        """Return a copy with the references, calibration and thumbnails updated from a batch."""
        params = self.params.readout
        images, sources = encoded.dataset.images, encoded.dataset.source_indices
        responses = encoded.responses
        if params.learning_params.max_iter > 1 or params.search_params.adjust:
            responses = _cache_as_sparse(responses, context)
        unscaled = TrainingSet(responses, batch.labels[sources], batch.first_sample_id + sources)
        queries = responses.map_rows(lambda rows: self._to_queries(rows, context)[0])
        training = unscaled._replace(samples=queries)
        # The affine hull of one sample's distorted copies is no better than the nearest copy.
        auto_order = _AUTO_ORDER if batch.classes.counts.max() > 1 else 1
        order = params.resolve_auto(auto_order, 1, "cosine").order
        readout = self.readout.fit_references(params, batch, training, order, context)
        if batch.first_sample_id and readout.search.is_adaptable:
            readout = _add_misclassified_samples(readout, training, len(images), context)

        held_out = encoded.held_out
        if held_out is None:
            top = self.encoder.architecture.top
            cost_per_sample = readout.references.sums.size * (top.side**2 if top else 1)
            n_held_out = max(_CALIBRATION_BUDGET // cost_per_sample, _MIN_CALIBRATION_SAMPLES)
            n_held_out = min(n_held_out, _MAX_CALIBRATION_SAMPLES)
            held_out = context.random.permutation(len(images))[:n_held_out]
        hashes = self.sample_index.hashes[-len(images) :][encoded.first_copies]
        validation = ValidationSamples(
            unscaled, held_out, hashes, lambda rows: self._to_queries(rows, context)
        )
        distances = readout.compute_held_out_distances(validation, context)
        readout = readout.calibrate_probabilities(params, distances)

        thumbnails = self.thumbnails
        if self.params.keep_images:
            thumbnails = thumbnails.append_images(
                readout.referenced_sample_ids, images, batch.first_sample_id, self.encoder, context
            )
        return replace(self, readout=readout, thumbnails=thumbnails)


def _create_readout(
    params: ReadoutParams, classes: ClassCounts, extractor: FeatureExtractor
) -> Readout:
    search_params = params.resolve_auto(_AUTO_ORDER, _AUTO_RIDGE, "cosine")
    outlier_distance = _INITIAL_OUTLIER_DISTANCE if extractor.encoder.projection else None
    return Readout.create_for_images(
        params, classes, extractor.get_receptive_field(), search_params, outlier_distance
    )


def _add_misclassified_samples(
    readout: Readout, training: TrainingSet, n_samples: int, context: ExecutionContext
) -> Readout:
    """Add a reference for each of the first `n_samples` samples that `readout` misclassifies.

    A model at its size limit merges most samples into references that may not classify them.
    Also remove the references of earlier copies of these samples that have another label.
    """
    references = readout.references
    first_sample_id = training.sample_ids.min()
    misclassified_chunks, outdated_chunks = [], []
    for indices, vectors in training.iter_batches(context, "checking", np.arange(n_samples)):
        labels = training.labels[indices]
        distances, neighbors, weights = readout.get_explain_function(context)(vectors)
        # A sample that is already a reference gains nothing from a second one.
        is_new = distances[np.arange(len(indices)), labels] > DUPLICATE_DISTANCE
        misclassified_chunks.append(indices[is_new & (distances.argmin(axis=1) != labels)])
        # Hashes do not match a rescaled copy of an image, and format 1 files have none.
        dominant = np.take_along_axis(neighbors, weights.argmax(axis=2)[..., None], axis=2)[..., 0]
        rows, ranks = np.nonzero((dominant >= 0) & (references.labels[dominant] != labels[:, None]))
        competitors = dominant[rows, ranks]
        differences = references.get_search_vectors(context, competitors) - vectors[rows]
        is_same_image = np.square(differences).sum(axis=1) < _SAME_IMAGE_DISTANCE
        sample_ids = references.sample_ids[competitors[is_same_image]]
        outdated_chunks.append(sample_ids[sample_ids < first_sample_id])
    indices = np.concatenate(misclassified_chunks)
    outdated_ids = np.concatenate(outdated_chunks)
    if not len(indices) and not len(outdated_ids):
        return readout
    references = references.select_rows(~np.isin(references.sample_ids, outdated_ids))
    misclassified = TrainingSet(
        training.samples.select_rows(indices),
        training.labels[indices],
        training.sample_ids[indices],
    )
    return readout.with_references(references.append_samples(misclassified, context))


def _cache_as_sparse(vectors: LazyArray, context: ExecutionContext) -> LazyArray:
    """Compute `vectors` once and store them in sparse form, for training with several passes."""
    cache = _core.SparseRows(vectors.take_rows(slice(0, 1)).shape[1])
    for chunk in context.iter_chunks(vectors.n_rows, vectors.max_chunk_size, "responses"):
        cache.append(vectors.take_rows(chunk), context.threads)
    indices: Array = np.arange(vectors.n_rows)
    return vectors._replace(take_rows=lambda rows: cache.expand(indices[rows], context.threads))
