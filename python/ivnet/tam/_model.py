"""The TAM network's category layer: its nodes, training and prediction."""

import math
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np

from ivnet import _core
from ivnet._estimator.calibration import MAX_HELD_OUT, Calibration, HeldOutDistances
from ivnet._estimator.component import Component, InputSpec, Params
from ivnet._estimator.duplicates import find_first_copies
from ivnet._estimator.sample_index import SampleIndex, compute_hashes
from ivnet._utils.context import ExecutionContext, compute_chunk_size
from ivnet._utils.types import Array, EncodedLabels, Float32Array, Float64Array, Int32Array
from ivnet._validation.checks import check_choice, check_classes, check_number, check_values
from ivnet.tam._inputs import ColumnRanges, cast_maps

# The paper's values lie in [0, 1]. The excess allows for rounding error.
_MAX_NODE_VALUE = 1.001
_SUM_TOLERANCE = 0.1
# An output z is calibrated as the squared distance z ** _DISTANCE_EXPONENT, which keeps the
# inverse temperature in its usual range.
_DISTANCE_EXPONENT = -1 / 8
# Smaller outputs are rounding error from inactive nodes.
_MIN_OUTPUT = 1e-12
# In nats per map. The limit keeps distances finite.
_MAX_MISMATCH = 30
# The predictions for a network's first samples are unrepresentative, so calibration skips them.
_WARMUP_SAMPLE_COUNT = 12
# A batch with a lower fraction of distinct samples is calibrated by cross-validation.
_MIN_DISTINCT_FRACTION = 0.8
_FOLD_COUNT = 4
# Cross-validation stops once about this many samples have been held out.
_TARGET_HELD_OUT_COUNT = 500


class TamParams(Params):
    """The parameters of `TAMClassifier`, except `value_range`."""

    epochs: int
    smoothing: float
    smoothing_per_map: bool
    match_ratio: float
    max_vigilance: float
    vigilance_steps: int
    alpha: float
    inhibition_rate: float
    min_feedback: float
    max_nodes_per_class: int
    n_bins: int
    shuffle: bool
    calibrate: bool

    def check(self) -> None:
        check_number("epochs", self.epochs, 1, integer=True)
        check_number("smoothing", self.smoothing, 1e-300, 0.9999)
        check_number("match_ratio", self.match_ratio, 0.001, 1)
        check_number("max_vigilance", self.max_vigilance, 0.001, 10_000)
        check_number("vigilance_steps", self.vigilance_steps, 1, 10_000, integer=True)
        check_number("alpha", self.alpha, 1e-15, 1)
        check_number("inhibition_rate", self.inhibition_rate, 1e-6, 1)
        check_number("min_feedback", self.min_feedback, 0, 0.1)
        check_number("max_nodes_per_class", self.max_nodes_per_class, 1, 10**9, integer=True)
        check_number("n_bins", self.n_bins, 2, 1024, integer=True)
        check_choice("smoothing_per_map", self.smoothing_per_map, (False, True))
        check_choice("calibrate", self.calibrate, (False, True))
        check_choice("shuffle", self.shuffle, (False, True))

    def get_smoothing_per_map(self, n_maps: int) -> float:
        """Return λ^(1/M) of eq. 3."""
        return self.smoothing if self.smoothing_per_map else math.pow(self.smoothing, 1 / n_maps)


class Nodes(Component):
    """The paper's w, p, b and n, and the index of the class for which each node was added."""

    weights: Float32Array
    class_weights: Float32Array
    inhibition: Float32Array
    experience: Float64Array
    initial_labels: Int32Array

    def check(self) -> None:
        check_values("weights", self.weights, np.float32, (None,) * 3, 0, _MAX_NODE_VALUE)
        n_nodes, n_maps, _ = self.weights.shape
        for name, dtype, shape in (
            ("class_weights", np.float32, (n_nodes, None)),
            ("inhibition", np.float32, (n_nodes, n_maps)),
            ("experience", np.float64, (n_nodes,)),
        ):
            check_values(name, getattr(self, name), dtype, shape, 0, _MAX_NODE_VALUE)
        max_label = self.class_weights.shape[1] - 1
        check_values("initial_labels", self.initial_labels, np.int32, (n_nodes,), 0, max_label)
        for name in "weights", "class_weights":
            error = np.abs(np.einsum("...i->...", getattr(self, name)) - 1).max(initial=0)
            if error > _SUM_TOLERANCE:
                raise ValueError(f"Each row of {name} must sum to 1, but one is off by {error:g}.")

    @classmethod
    def create_empty(cls, n_maps: int, n_bins: int, n_classes: int) -> Self:
        shapes = (0, n_maps, n_bins), (0, n_classes), (0, n_maps)
        weights, class_weights, inhibition = (np.zeros(shape, np.float32) for shape in shapes)
        return cls(weights, class_weights, inhibition, np.zeros(0), np.zeros(0, np.int32))

    def with_classes(self, class_mapping: Int32Array, n_classes: int, alpha: float) -> Self:
        """Reindex the classes, and give new ones the weight that eq. 4 would have left them."""
        if self.class_weights.shape[1] == n_classes:
            return self
        prior = (alpha / (alpha + self.experience) / n_classes)[:, None]
        class_weights = np.repeat(prior, n_classes, axis=1)
        new_class_count = n_classes - len(class_mapping)
        class_weights[:, class_mapping] = self.class_weights * (1 - prior * new_class_count)
        labels = class_mapping[self.initial_labels]
        return replace(self, class_weights=class_weights.astype(np.float32), initial_labels=labels)

    def to_engine_arrays(self, active_mask: Array) -> tuple[Array, Array, Array, Array, Array]:
        """Return the fields in order, restricted to the maps in `active_mask`."""
        maps = slice(None) if active_mask.all() else active_mask
        weights, inhibition = self.weights[:, maps], self.inhibition[:, maps]
        return weights, self.class_weights, inhibition, self.experience, self.initial_labels

    @classmethod
    def from_learner(cls, learner: _core.TamLearner, active_mask: Array) -> Self:
        """Invert `to_engine_arrays`. Inactive maps get the initial values of a new node."""
        weights, class_weights, inhibition, experience, initial_labels = learner.get_nodes()
        if active_mask.all():
            return cls(weights, class_weights, inhibition, experience, initial_labels)
        n_nodes, _, n_bins = weights.shape
        full_weights = np.full((n_nodes, len(active_mask), n_bins), 1 / n_bins, np.float32)
        full_weights[:, active_mask] = weights
        full_inhibition = np.zeros((n_nodes, len(active_mask)), np.float32)
        full_inhibition[:, active_mask] = inhibition
        return cls(full_weights, class_weights, full_inhibition, experience, initial_labels)


class TamModel(Component):
    """A fitted TAM network. `ranges` encodes tabular input, and is None for feature maps."""

    params: TamParams
    input_spec: InputSpec
    classes: Array
    ranges: ColumnRanges | None
    nodes: Nodes
    sample_index: SampleIndex
    calibration: Calibration | None

    def check(self) -> None:
        check_classes(self.classes)
        n_classes = len(self.classes)
        if (count := self.nodes.class_weights.shape[1]) != n_classes:
            raise ValueError(f"class_weights has {count} columns for {n_classes} classes.")
        if self.calibration is not None and (count := len(self.calibration)) != n_classes:
            raise ValueError(f"calibration has {count} entries for {n_classes} classes.")
        n_maps, n_bins = self.nodes.weights.shape[1:]
        shape = (n_maps, n_bins) if self.ranges is None else (n_maps,)
        if self.input_spec.shape != shape:
            raise ValueError(f"input_spec.shape is {self.input_spec.shape}; weights need {shape}.")
        if self.ranges is not None and (count := len(self.ranges.low)) != n_maps:
            raise ValueError(f"ranges has {count} columns, but weights has {n_maps} maps.")

    @classmethod
    def create_unfitted(
        cls, params: TamParams, spec: InputSpec, classes: Array, ranges: ColumnRanges | None
    ) -> Self:
        n_bins = spec.shape[1] if ranges is None else params.n_bins
        nodes = Nodes.create_empty(spec.shape[0], n_bins, len(classes))
        calibration = Calibration.create_prior(len(classes)) if params.calibrate else None
        return cls(params, spec, classes, ranges, nodes, SampleIndex.create_empty(), calibration)

    def fit_batch(
        self,
        samples: Array,
        labels: EncodedLabels,
        context: ExecutionContext,
        epochs: int = 1,
        *,
        shuffle: bool = False,
    ) -> Self:
        """Return the model after `epochs` passes over `samples`."""
        model = self._expand_ranges(samples)
        learner = model._create_learner(labels)
        n_samples, n_classes = len(samples), len(labels.classes)
        # Small chunks are still in the CPU cache when the engine reads them.
        chunk_size = compute_chunk_size(16 * max(samples[0].nbytes, n_classes))
        remaining_warmup = _WARMUP_SAMPLE_COUNT - len(self.sample_index.labels)
        held_out_start = max(n_samples - MAX_HELD_OUT, remaining_warmup)
        held_out = []
        for epoch in range(epochs):
            order = context.random.permutation(n_samples) if shuffle else np.arange(n_samples)
            for chunk in context.iter_chunks(
                n_samples, chunk_size, f"epoch {epoch + 1} of {epochs}"
            ):
                targets = labels.indices[order[chunk]]
                encoded = model._encode_samples(samples[order[chunk]])
                outputs, log_sums = learner.learn(encoded, targets, context.threads)
                # In the first epoch, each sample is predicted before it is learned.
                if epoch == 0 and self.calibration and chunk.stop > held_out_start:
                    is_valid = np.isfinite(log_sums)
                    is_valid[: max(0, held_out_start - chunk.start)] = False
                    distances = model._convert_to_distances(outputs[is_valid], log_sums[is_valid])
                    held_out.append(HeldOutDistances.from_distances(distances, targets[is_valid]))
        nodes = Nodes.from_learner(learner, model._active_mask)
        hashes = compute_hashes(samples, context)
        sample_index = self.sample_index.append_samples(hashes, labels)
        model = replace(
            model, classes=labels.classes, nodes=nodes, sample_index=sample_index, calibration=None
        )
        if self.calibration is None:
            return model

        # Duplicates were predicted after their originals were learned, which is optimistic. If
        # there are many, cross-validate instead, with all copies of a sample in the same fold.
        originals = find_first_copies(
            model._encode_samples(samples), hashes, labels.indices, context
        )
        distinct = np.unique(originals)
        if _FOLD_COUNT <= len(distinct) < _MIN_DISTINCT_FRACTION * n_samples:
            folds = np.array_split(context.random.permutation(distinct), _FOLD_COUNT)
            held_out = []
            for fold in folds[: math.ceil(_TARGET_HELD_OUT_COUNT / len(folds[0]))]:
                is_train = ~np.isin(originals, fold)
                train_labels = labels._replace(indices=labels.indices[is_train])
                fold_model = replace(self, calibration=None).fit_batch(
                    samples[is_train], train_labels, context, epochs, shuffle=shuffle
                )
                distances = fold_model._compute_distances(samples[fold], context)
                held_out.append(HeldOutDistances.from_distances(distances, labels.indices[fold]))
        calibration = self.calibration.with_classes(labels.class_mapping, n_classes)
        return replace(model, calibration=calibration.refit_parameters(held_out))

    def _create_learner(self, labels: EncodedLabels) -> _core.TamLearner:
        params = self.params
        nodes = self.nodes.with_classes(labels.class_mapping, len(labels.classes), params.alpha)
        vigilances = np.linspace(0, params.max_vigilance, params.vigilance_steps + 1)
        return _core.TamLearner(
            *nodes.to_engine_arrays(self._active_mask),
            alpha=params.alpha,
            smoothing=params.get_smoothing_per_map(int(self._active_mask.sum())),
            inhibition_rate=params.inhibition_rate,
            match_ratio=params.match_ratio,
            min_feedback=params.min_feedback,
            vigilances=vigilances[1:].tolist(),
            max_nodes_per_class=params.max_nodes_per_class,
        )

    def _expand_ranges(self, rows: Array) -> Self:
        """Return the model with ranges that cover `rows`, unless the ranges are fixed."""
        if self.ranges is None or (widened := self.ranges.expand_bounds(rows)) is self.ranges:
            return self
        smoothing = self.params.get_smoothing_per_map(int(self._active_mask.sum()))
        # Eq. 3 is a running mean in which the uniform initial weights count as this experience.
        prior_experience = self.params.alpha * smoothing / (1 - smoothing)
        prior_fractions = prior_experience / (prior_experience + self.nodes.experience)
        weights = self.ranges.resample_weights(self.nodes.weights, prior_fractions, widened)
        return replace(self, ranges=widened, nodes=replace(self.nodes, weights=weights))

    def compute_outputs(self, samples: Array, context: ExecutionContext) -> Float64Array:
        """Return the outputs z of eq. 2, normalized to sum to 1."""

        def compute_chunk(chunk: slice) -> Float64Array:
            return self._engine.predict(self._encode_samples(samples[chunk]), context.threads)[0]

        chunk_size = compute_chunk_size(samples[0].nbytes)
        return context.map_chunks(compute_chunk, len(samples), chunk_size, "predicting")

    def compute_probabilities(self, samples: Array, context: ExecutionContext) -> Float64Array:
        if self.calibration is None:
            return self.compute_outputs(samples, context)
        return self.calibration.compute_probabilities(self._compute_distances(samples, context))

    def _compute_distances(self, samples: Array, context: ExecutionContext) -> Float64Array:
        def compute_chunk(chunk: slice) -> Float64Array:
            rows = samples[chunk]
            outputs, log_sums = self._engine.predict(self._encode_samples(rows), context.threads)
            if self.ranges is not None:
                # The engine receives clipped values, so penalize the clipped amount here.
                excess = np.minimum(self.ranges.measure_excess(rows), _MAX_MISMATCH * rows.shape[1])
                log_sums -= self.nodes.weights.shape[2] * excess
            return self._convert_to_distances(outputs, log_sums)

        chunk_size = compute_chunk_size(samples[0].nbytes)
        return context.map_chunks(compute_chunk, len(samples), chunk_size, "predicting")

    def _convert_to_distances(self, outputs: Float64Array, log_sums: Float64Array) -> Float64Array:
        """Return class distances whose minimum is the reciprocal of eq. 1's mean factor."""
        relative_outputs = outputs / outputs.max(axis=1, keepdims=True)
        distances: Float64Array = np.maximum(relative_outputs, _MIN_OUTPUT) ** _DISTANCE_EXPONENT
        # A sample that matches every node poorly is far from every class.
        mismatch = np.minimum(-log_sums / self._active_mask.sum(), _MAX_MISMATCH)
        distances *= np.exp(mismatch)[:, None]
        return distances

    @cached_property
    def _engine(self) -> _core.TamPredictor:
        return _core.TamPredictor(*self.nodes.to_engine_arrays(self._active_mask)[:2])

    @property
    def _active_mask(self) -> Array:
        return self.ranges.active_mask if self.ranges else np.ones(self.input_spec.shape[0], bool)

    def _encode_samples(self, samples: Array) -> Float32Array:
        return self.ranges.scale_rows(samples) if self.ranges else cast_maps(samples)
