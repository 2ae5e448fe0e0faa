"""The fitted state of the vector classifier, and its training procedure."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ivnet._estimator.calibration import Calibration
from ivnet._estimator.component import Component, InputSpec, Params
from ivnet._estimator.sample_index import SampleIndex, compute_hashes
from ivnet._utils.context import ExecutionContext, TrainingSet, compute_chunk_size
from ivnet._utils.types import Array, EncodedLabels, Float64Array, Int64Array
from ivnet._validation.checks import check_choice, check_number, require
from ivnet.interpolating._edit import remove_relabeled_samples
from ivnet.interpolating._readout import (
    DistanceFunction,
    LabelBatch,
    Readout,
    ReadoutParams,
    SearchResult,
)
from ivnet.interpolating._references import ReceptiveField
from ivnet.interpolating._scaler import FeatureScaler
from ivnet.interpolating._search import ValidationSamples
from ivnet.interpolating._tuning import tune_parameters

# Each calibration sample costs a full search, and this many are sufficient.
_MAX_CALIBRATION_SAMPLES = 1000
# Up to this many rows, whitening overfits them, so calibration refits it for each fold.
_MAX_CROSS_FIT_ROWS = 500
_N_FOLDS = 5
# With more columns, as with pixels, some constant column starts to vary in nearly every batch.
_MAX_MONITORED_COLUMNS = 64
# A repeated row with another label is a correction if at least this fraction of rows is distinct.
_MIN_DISTINCT_FRACTION = 0.95


class VectorParams(Params):
    """The parameters of `InterpolatingVectorClassifier`."""

    scaling: str
    readout: ReadoutParams

    def check(self) -> None:
        check_choice("scaling", self.scaling, ("auto", "none", "standard", "whitened"))


class VectorModel(Component):
    """A feature scaler followed by a readout."""

    params: VectorParams
    input_spec: InputSpec
    scaler: FeatureScaler
    readout: Readout
    sample_index: SampleIndex
    seed: int

    def check(self) -> None:
        field = self.readout.references.receptive_field.engine
        shapes = self.input_spec.shape, self.scaler.center.shape, (field.depth,)
        require(
            all(shape == (field.layer_size,) for shape in shapes),
            f"input_spec, scaler and references must have shape ({field.layer_size},): {shapes}.",
        )
        check_number("seed", self.seed, 0, 2**32 - 1)

    @classmethod
    def fit(
        cls,
        params: VectorParams,
        input_spec: InputSpec,
        rows: Array,
        labels: EncodedLabels,
        context: ExecutionContext,
    ) -> Self:
        """Return a new model, with the "auto" parameters tuned on `rows`."""
        hashes = compute_hashes(rows, context)
        batch = LabelBatch.from_labels(None, labels)
        trainer = _Trainer(params, rows, hashes, batch, batch.sample_ids, context)
        scaler, readout = trainer.tune_and_fit()
        sample_index = SampleIndex.create_empty().append_samples(hashes, labels)
        return cls(params, input_spec, scaler, readout, sample_index, context.draw_seed())

    def fit_batch(self, rows: Array, labels: EncodedLabels, context: ExecutionContext) -> Self:
        """Return this model updated with one more batch."""
        hashes = compute_hashes(rows, context)
        context = replace(context, seed=self.seed)
        return self._remove_relabeled(hashes, labels)._add_batch(rows, hashes, labels, context)

    def _remove_relabeled(self, hashes: Int64Array, labels: EncodedLabels) -> Self:
        """Remove the earlier samples whose labels the batch corrects."""
        if not self.readout.search.is_adaptable:
            return self
        readout, sample_index = remove_relabeled_samples(
            self.readout, self.sample_index, hashes, labels
        )
        if sample_index is self.sample_index:
            return self
        # Where rows often repeat, as with categorical features, equal rows are different samples.
        stored_hashes = self.sample_index.hashes[self.sample_index.hashes != 0]
        if len(np.unique(stored_hashes)) < _MIN_DISTINCT_FRACTION * len(stored_hashes):
            return self
        return replace(self, readout=readout, sample_index=sample_index)

    def _add_batch(
        self, rows: Array, hashes: Int64Array, labels: EncodedLabels, context: ExecutionContext
    ) -> Self:
        params, scaler, references = self.params.readout, self.scaler, self.readout.references
        batch = LabelBatch.from_labels(self.readout.classes, labels)
        params.check_size(batch.classes)
        sample_index = self.sample_index.append_samples(hashes, labels)
        if self._should_retune(rows, batch):
            rows = np.concatenate([self.get_reference_rows(context), rows])
            all_labels = np.concatenate([batch.class_mapping[references.labels], batch.labels])
            sample_ids = np.concatenate([references.sample_ids, batch.sample_ids])
            batch, hashes = batch._replace(labels=all_labels), compute_hashes(rows, context)
            trainer = _Trainer(self.params, rows, hashes, batch, sample_ids, context)
            scaler, readout = trainer.tune_and_fit(scaler.ignored)
        else:
            trainer = _Trainer(self.params, rows, hashes, batch, batch.sample_ids, context)
            readout = trainer.fit_references(self.readout, scaler)
            if not params.learning_params.keeps_every_sample:
                validation = trainer.draw_validation_samples(readout, scaler)
                held_out = readout.compute_held_out_distances(validation, context)
                readout = readout.calibrate_probabilities(params, held_out)
        return replace(self, scaler=scaler, readout=readout, sample_index=sample_index)

    def _should_retune(self, rows: Array, batch: LabelBatch) -> bool:
        """Return whether to refit on all samples. The amortized cost stays linear in new rows."""
        references = self.readout.references
        keeps_every_sample = self.params.readout.learning_params.keeps_every_sample
        if not keeps_every_sample or len(references) != self.readout.classes.counts.sum():
            return False
        n_seen = batch.first_sample_id
        if _has_doubled(n_seen, len(rows)) or len(rows) >= n_seen / 4:
            return True
        # Also retune if ignored columns vary in a new class, or twice as often as before.
        has_new_class = len(batch.classes) > len(self.classes)
        if rows.shape[1] > _MAX_MONITORED_COLUMNS and not has_new_class:
            return False
        ignored = list(self.scaler.ignored)
        n_varying = int(np.count_nonzero(rows[:, ignored] != self.scaler.center[ignored]))
        if not n_varying or has_new_class:
            return n_varying > 0
        return _has_doubled(int(np.count_nonzero(references.sums[:, ignored])), n_varying)

    @property
    def classes(self) -> Array:
        return self.readout.classes.names

    def get_chunk_size(self, rows: Array, context: ExecutionContext) -> int:
        return min(compute_chunk_size(4 * rows.shape[1]), self.readout.get_chunk_size(context))

    def compute_distances(
        self, distance_function: DistanceFunction, rows: Array, context: ExecutionContext
    ) -> SearchResult:
        """Apply `distance_function` to the scaled `rows`."""
        is_cosine = self.readout.references.metric == "cosine"
        return distance_function(self.scaler.transform_rows(rows, context, normalize=is_cosine))

    def get_reference_rows(self, context: ExecutionContext) -> Float64Array:
        """Return the references in input units: sums (eq. 2) if uncentered cosine, else means."""
        references = self.readout.references
        use_means = references.metric == "euclidean" or self.scaler.center.any()
        vectors = references.compute_means() if use_means else references.sums
        return self.scaler.invert_transform(vectors, context)


@dataclass
class _Trainer:
    """The training steps for one batch of rows."""

    params: VectorParams
    rows: Array
    hashes: Int64Array
    batch: LabelBatch
    sample_ids: Int64Array
    context: ExecutionContext

    def tune_and_fit(
        self, previously_ignored: tuple[int, ...] = ()
    ) -> tuple[FeatureScaler, Readout]:
        """Tune the "auto" parameters, and fit a new scaler and a calibrated readout."""
        rows, labels, context = self.rows, self.batch.labels, self.context
        params, scaling, classes = self.params.readout, self.params.scaling, self.batch.classes
        params.check_size(classes)
        # Only a model that keeps every sample can restore an ignored column once it varies.
        can_ignore = params.learning_params.keeps_every_sample and scaling != "none"
        constant = _find_constant_columns(rows) if can_ignore else np.empty(0, np.int64)
        newly_varying = np.setdiff1d(np.array(previously_ignored, np.int64), constant)
        scaler, resolved = tune_parameters(
            rows, labels, scaling, params, constant, newly_varying, context
        )
        receptive_field = ReceptiveField.from_vector_size(rows.shape[1])
        search = params.create_search(receptive_field, resolved, len(classes))
        use_priors = search.is_adaptable and params.search_params.order != 1
        empty = Readout(classes, search, Calibration.create_prior(len(classes)), 0, use_priors)
        readout = self.fit_references(empty, scaler)
        validation = self.draw_validation_samples(readout, scaler)
        if not len(scaler.components) or len(rows) > _MAX_CROSS_FIT_ROWS:
            held_out = readout.compute_held_out_distances(validation, context)
            return scaler, readout.calibrate_probabilities(params, held_out)
        held_out = []
        for fold in np.array_split(validation.positions, min(_N_FOLDS, len(rows))):
            train = np.setdiff1d(validation.positions, fold)
            fold_scaler = scaler.fit_whitening(rows[train], labels[train], context)
            fold_readout = self.fit_references(empty, fold_scaler)
            samples = self.draw_validation_samples(fold_readout, fold_scaler)
            samples = samples._replace(positions=fold)
            held_out += fold_readout.compute_held_out_distances(samples, context)
        return scaler, readout.calibrate_probabilities(params, held_out)

    def fit_references(self, readout: Readout, scaler: FeatureScaler) -> Readout:
        # Eq. 2 sums unnormalized samples; only the search needs unit length.
        training = self._create_training_set(scaler, normalize=False)
        order = readout.search.order
        return readout.fit_references(
            self.params.readout, self.batch, training, order, self.context
        )

    def draw_validation_samples(self, readout: Readout, scaler: FeatureScaler) -> ValidationSamples:
        is_cosine = readout.references.metric == "cosine"
        training = self._create_training_set(scaler, normalize=is_cosine)
        indices = self.context.random.permutation(len(self.rows))[:_MAX_CALIBRATION_SAMPLES]
        return ValidationSamples(training, indices, self.hashes)

    def _create_training_set(self, scaler: FeatureScaler, *, normalize: bool) -> TrainingSet:
        vectors = scaler.transform_lazily(self.rows, self.context, normalize=normalize)
        return TrainingSet(vectors, self.batch.labels, self.sample_ids)


def _has_doubled(count: int, increment: int) -> bool:
    """Return whether adding `increment` takes `count` to or past the next power of two."""
    return (count + increment).bit_length() > count.bit_length()


def _find_constant_columns(rows: Array) -> Int64Array:
    """Return the columns that are constant up to rounding error, or none if all of them are."""
    columns: Int64Array = np.arange(rows.shape[1])
    for subset in rows[:_MAX_CALIBRATION_SAMPLES], rows:  # The first pass rules out most columns.
        low, high = subset[:, columns].min(axis=0), subset[:, columns].max(axis=0)
        columns = columns[np.isclose(low, high, rtol=1e-14, atol=0)]
    return columns if len(columns) < rows.shape[1] else columns[:0]
