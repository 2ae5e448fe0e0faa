"""The readout shared by the vector and image classifiers: classes, search and calibration."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from ivnet import _core
from ivnet._estimator.calibration import MAX_DISTANCE, Calibration, HeldOutDistances
from ivnet._estimator.component import Component, Params
from ivnet._utils.context import ExecutionContext, TrainingSet, compute_chunk_size
from ivnet._utils.types import (
    Array,
    EncodedLabels,
    Float32Array,
    Float64Array,
    Int32Array,
    Int64Array,
)
from ivnet._validation.checks import (
    check_choice,
    check_classes,
    check_number,
    check_values,
    require,
)
from ivnet.interpolating._references import LearningParams, ReceptiveField, References
from ivnet.interpolating._search import (
    ExhaustiveSearch,
    NearestSearch,
    ResolvedSearchParams,
    Search,
    SearchParams,
    ValidationSamples,
    iter_held_out_distances,
)

PAPER_READOUT = {
    "order": 2,
    "search": "all",
    "metric": "cosine",
    "threshold": 0.0,
    "margin": 0.0,
    "extrapolate": True,
    "adjust": True,
    "max_iter": 100,
}
SearchResult = tuple[Array, ...]
"""Squared class distances, then any other arrays with one row per query."""
DistanceFunction = Callable[[Float32Array], SearchResult]

# Keeps sums of sample counts well within int64.
_MAX_SAMPLES = 2**40
# Lower bound on a rare class's distance factor when class sizes are not priors. Without it, one
# mistyped label could dominate a model that has noisy labels.
_MIN_CLASS_FACTOR = 0.75
# Class weights are clipped to [1 / _MAX_WEIGHT, _MAX_WEIGHT], and their distance factors likewise,
# to stay within the range of float32.
_MAX_WEIGHT = 1e100
_MAX_WEIGHT_FACTOR = 1e6


@dataclass(frozen=True)
class Evidence:
    """The evidence for one class per input, for n inputs. Unused columns hold -1, or weight 0."""

    labels: Array
    """(n,) The class."""
    probabilities: Float64Array
    """(n,) Its probability, as from `predict_proba`."""
    references: Int64Array
    """(n, order) Row indices into `references_`, by descending weight."""
    weights: Float32Array
    """(n, order) Their coefficients in the interpolating vector; a negative one extrapolates."""
    samples: Int64Array
    """(n, order) Each reference's training sample index, counted across `partial_fit` calls."""

    def examples(self, row: int, most: int | None = None) -> tuple[Int64Array, Float64Array]:
        """Return the distinct training samples that support one input, by descending weight.

        Parameters
        ----------
        row : int
            Index of the input.
        most : int or None
            Maximum number of samples to return.

        Returns
        -------
        samples, weights : ndarray
            Training sample indices, and each one's weight summed over its augmented copies.
        """
        is_used = self.samples[row] >= 0
        samples, inverse = np.unique(self.samples[row, is_used], return_inverse=True)
        weights = np.bincount(inverse, self.weights[row, is_used]).astype(np.float64)
        by_weight = np.argsort(-weights, kind="stable")[:most]
        return samples[by_weight], weights[by_weight]


@dataclass(frozen=True)
class Explanation:
    """The evidence for the predicted class and for the second most probable class."""

    answer: Evidence
    runner_up: Evidence


class ClassCounts(Component):
    """Sorted class names, and the sample count of each class."""

    names: Array
    counts: Int64Array
    next_sample_id: int
    """The first unused ID. Sample IDs count from 0 in training order."""

    def check(self) -> None:
        check_classes(self.names)
        check_values("classes.counts", self.counts, np.int64, (len(self),), 0, _MAX_SAMPLES)
        check_number("next_sample_id", self.next_sample_id, int(self.counts.sum()), _MAX_SAMPLES)

    def __len__(self) -> int:
        return len(self.names)


class LabelBatch(NamedTuple):
    """The labels of one `fit` or `partial_fit` call."""

    classes: ClassCounts
    """The model's classes, including this batch."""
    labels: Int32Array
    """Each sample's index in `classes`."""
    class_mapping: Int32Array
    """Each previously known class's index in `classes`."""

    @classmethod
    def from_labels(cls, previous: ClassCounts | None, labels: EncodedLabels) -> Self:
        """Return the batch after the samples of `previous`, which is None for the first batch."""
        counts = np.bincount(labels.indices, minlength=len(labels.classes))
        next_sample_id = len(labels.indices)
        if previous is not None:
            counts[labels.class_mapping] += previous.counts
            next_sample_id += previous.next_sample_id
        classes = ClassCounts(labels.classes, counts, next_sample_id)
        return cls(classes, labels.indices, labels.class_mapping)

    @property
    def first_sample_id(self) -> int:
        return self.classes.next_sample_id - len(self.labels)

    @property
    def sample_ids(self) -> Int64Array:
        return np.arange(self.first_sample_id, self.classes.next_sample_id)


class ReadoutParams(Params):
    """The parameters shared by the vector and image classifiers."""

    search: str
    search_params: SearchParams
    learning_params: LearningParams
    class_weight: dict[Any, float] | str | None = None

    def check(self) -> None:
        if isinstance(self.class_weight, dict):
            for name, weight in self.class_weight.items():
                check_number(f"class_weight[{name!r}]", weight, 0)
        else:
            check_choice("Unless it is a dict, class_weight", self.class_weight, (None, "balanced"))
        check_choice("search", self.search, ("nearest", "all"))
        params = self.search_params
        if params.order != "auto":
            name = f"With search={self.search!r}, order"
            check_number(name, params.order, 1, self.search_type.max_order, integer=True)
        require(
            self.search == "all" or (params.extrapolate and not params.adjust),
            "adjust=True and extrapolate=False need search='all', not search='nearest'.",
        )
        require(
            self.search == "nearest" or (params.metric != "euclidean" and params.ridge == "auto"),
            "search='all' (eq. 6) requires metric='cosine' and ridge='auto', "
            f"not metric={params.metric!r} and ridge={params.ridge!r}.",
        )

    @property
    def search_type(self) -> type[Search]:
        return ExhaustiveSearch if self.search == "all" else NearestSearch

    def compute_class_weights(self, names: Array) -> Float64Array | None:
        """Return each class's weight relative to the median, if `class_weight` is a dict."""
        if not isinstance(self.class_weight, dict):
            return None
        weights = np.array([self.class_weight.get(name, 1) for name in names.tolist()], float)
        median = np.median(weights[weights > 0]) if weights.any() else 1
        return np.asarray(np.clip(weights / median, 1 / _MAX_WEIGHT, _MAX_WEIGHT))

    def resolve_auto(self, order: int, ridge: float, metric: str) -> ResolvedSearchParams:
        """Return the search parameters, using the arguments for those that are "auto"."""
        requested = self.search_params
        if self.search == "all":
            order, metric = 2, "cosine"
        return ResolvedSearchParams(
            order if isinstance(requested.order, str) else int(requested.order),
            ridge if isinstance(requested.ridge, str) else float(requested.ridge),
            metric if requested.metric == "auto" else requested.metric,
        )

    def check_size(self, classes: ClassCounts) -> None:
        """Raise before training if every sample becomes a reference and there are too many."""
        if self.search == "all" and self.learning_params.keeps_every_sample:
            _core.check_subset_count(classes.counts, self.resolve_auto(1, 1, "cosine").order)

    def create_search(
        self, receptive_field: ReceptiveField, resolved: ResolvedSearchParams, n_classes: int
    ) -> Search:
        """Return a search without references."""
        order, ridge, metric = resolved
        references = References.create_empty(receptive_field, metric)
        if self.search == "nearest":
            return NearestSearch(references, n_classes, order, ridge, False, np.ones(n_classes), 1)
        extrapolate, eliminated = self.search_params.extrapolate, np.empty((0, 4), np.int64)
        return ExhaustiveSearch(references, n_classes, order, extrapolate, eliminated)


class Readout(Component):
    """The mapping from vectors to classes, probabilities and explanations."""

    classes: ClassCounts
    search: Search
    calibration: Calibration
    n_iter: int
    """The number of presentation rounds for the latest batch."""
    use_class_priors: bool = False
    """Whether class sizes estimate class priors, as in tabular data."""
    weight_factors: Float64Array | None = None
    """The contribution of `class_weight` to the search's class factors."""

    def check(self) -> None:
        counts = self.classes.counts
        require(
            self.search.n_classes == len(self.calibration) == len(counts),
            f"The readout has {len(counts)} classes, but its search has {self.search.n_classes} "
            f"and its calibration has {len(self.calibration)}.",
        )
        require(
            counts.all() or counts[self.references.labels].all(),
            "references.labels contains a class whose entry in classes.counts is 0.",
        )
        max_sample_id = self.referenced_sample_ids.max(initial=0)
        require(
            max_sample_id < self.classes.next_sample_id,
            f"The model refers to sample ID {max_sample_id}, which it never saw in training.",
        )
        if self.weight_factors is not None:
            check_values("weight_factors", self.weight_factors, np.float64, counts.shape, 1e-7)

    @property
    def references(self) -> References:
        return self.search.references

    @property
    def eliminated(self) -> Int64Array:
        if isinstance(self.search, ExhaustiveSearch):
            return self.search.eliminated_subsets
        return np.empty((0, 4), np.int64)

    @property
    def referenced_sample_ids(self) -> Int64Array:
        """The sample IDs that an explanation or an eliminated subset can contain."""
        return np.concatenate([self.references.sample_ids, self.eliminated[:, 3]])

    @classmethod
    def create_for_images(
        cls,
        params: ReadoutParams,
        classes: ClassCounts,
        receptive_field: ReceptiveField,
        resolved: ResolvedSearchParams,
        novel_distance: float | None,
    ) -> Self:
        """Return a readout without references. Only projected embeddings have `novel_distance`."""
        search = params.create_search(receptive_field, resolved, len(classes))
        if novel_distance and isinstance(search, NearestSearch):
            search = replace(search, components_sorted=True)
        calibration = Calibration.create_prior(len(classes), novel_distance or MAX_DISTANCE)
        return cls(classes, search, calibration, 0)

    def fit_references(
        self,
        params: ReadoutParams,
        batch: LabelBatch,
        training: TrainingSet,
        order: int,
        context: ExecutionContext,
    ) -> Self:
        """Return the readout after learning `training`, which holds the samples of `batch`."""
        references = self.references
        n_classes = len(batch.classes)
        if n_classes > len(self.classes):
            references = references.replace_unchecked(labels=batch.class_mapping[references.labels])
        prune = self.search.prune_references if isinstance(self.search, NearestSearch) else None
        references, n_iter = references.fit_samples(
            training, params.learning_params, n_classes, prune, context
        )
        search = self.search.with_references(references, n_classes, order)
        if params.search_params.adjust and isinstance(search, ExhaustiveSearch):
            search = search.remove_misclassifying_subsets(training, context)
        calibration = self.calibration.with_classes(batch.class_mapping, n_classes)
        return self.replace_unchecked(
            classes=batch.classes, search=search, calibration=calibration, n_iter=n_iter
        )._update_class_factors(params)

    def with_references(self, references: References) -> Self:
        """Return this readout with other `references` of the same classes."""
        return replace(self, search=replace(self.search, references=references))

    def map_classes(self, names: Array, class_mapping: Int32Array) -> Self:
        """Move class i to `names[class_mapping[i]]`. Equal indices merge; -1 removes a class.

        The result needs `calibrate_probabilities` if classes are merged, removed or weighted.
        """
        is_retained = class_mapping >= 0
        counts = np.zeros(len(names), np.int64)
        np.add.at(counts, class_mapping[is_retained], self.classes.counts[is_retained])
        references = self.references
        if not is_retained.all():
            references = references.select_rows(is_retained[references.labels])
        references = references.replace_unchecked(labels=class_mapping[references.labels])
        search = self.search.with_references(references, len(names), self.search.order)
        if isinstance(self.search, NearestSearch) and len(names) == len(self.classes):
            factors = self.search.class_factors[np.argsort(class_mapping)]
            search = search.with_class_factors(factors, self.search.inverse_temperature)
        return replace(
            self,
            classes=ClassCounts(names, counts, self.classes.next_sample_id),
            search=search,
            calibration=self.calibration.with_classes(class_mapping, len(names)),
            weight_factors=None,
        )

    def compute_held_out_distances(
        self, validation: ValidationSamples, context: ExecutionContext
    ) -> list[HeldOutDistances]:
        """Return the leave-one-out distances of `validation`, with all class factors at 1."""
        counts = self.classes.counts
        inverse_temperature = self.calibration.inverse_temperature
        search = self.search.with_class_factors(np.ones(len(counts)), inverse_temperature)
        return list(iter_held_out_distances(search, validation, counts, context))

    def calibrate_probabilities(
        self, params: ReadoutParams, held_out: list[HeldOutDistances]
    ) -> Self:
        """Refit the calibration on its stored samples and `held_out`."""
        counts = self.classes.counts if self.use_class_priors else None
        calibration = self.calibration.refit_parameters(held_out, counts)
        return self.replace_unchecked(calibration=calibration)._update_class_factors(params)

    def _update_class_factors(self, params: ReadoutParams) -> Self:
        """Return a validated copy whose search scales distances by class priors and weights."""
        inverse_temperature = self.calibration.inverse_temperature
        counts = np.maximum(self.classes.counts, 1)
        is_balanced = params.class_weight == "balanced"
        balance = 0 if params.search_params.order == 1 else params.search_params.balance
        exponent = (1 if is_balanced else balance) - self.calibration.prior_exponent
        factors = (counts / counts.max()) ** (exponent / inverse_temperature)
        if not (self.search.is_adaptable or is_balanced):
            factors = np.ones(len(counts))
        elif not (self.use_class_priors or is_balanced):
            factors = np.maximum(factors, _MIN_CLASS_FACTOR)
        weight_factors = None
        if (weights := params.compute_class_weights(self.classes.names)) is not None:
            weight_factors = np.clip(
                weights ** (-1 / inverse_temperature), 1 / _MAX_WEIGHT_FACTOR, _MAX_WEIGHT_FACTOR
            )
            factors = factors * weight_factors
        search = self.search.with_class_factors(factors, inverse_temperature)
        return replace(self, search=search, weight_factors=weight_factors)

    def get_chunk_size(self, context: ExecutionContext) -> int:
        """Return the maximum number of inputs whose class distances are held at once."""
        return compute_chunk_size(8 * self.search.n_classes, context.threads)

    def get_distance_function(self, context: ExecutionContext) -> DistanceFunction:
        """Return a function that computes only the class distances."""
        engine = self.search.get_engine(context)
        return lambda vectors: (engine.compute_distances(vectors, context.threads),)

    def get_explain_function(self, context: ExecutionContext) -> DistanceFunction:
        """Return a function that also computes the top two classes' references and weights."""
        engine = self.search.get_engine(context)
        return lambda vectors: engine.explain(vectors, context.threads)

    def compute_probabilities(self, distances: Float32Array) -> Float64Array:
        return self.calibration.compute_probabilities(distances, self.weight_factors)

    def build_explanation(self, chunks: Iterable[SearchResult]) -> Explanation:
        """Combine the results of `get_explain_function` for consecutive chunks."""
        chunk_fields = [self._compute_evidence(*result) for result in chunks]
        fields = [np.concatenate(field) for field in zip(*chunk_fields, strict=True)]
        return Explanation(*(Evidence(*(field[:, rank] for field in fields)) for rank in (0, 1)))

    def _compute_evidence(
        self, distances: Float32Array, references: Int64Array, weights: Float32Array
    ) -> SearchResult:
        """Return the fields of `Evidence`, with the top two classes along axis 1."""
        best = distances.argmin(axis=1)
        competing = np.where(np.arange(len(self.classes)) == best[:, None], np.inf, distances)
        top_two = np.column_stack([best, competing.argmin(axis=1)])
        probabilities = np.take_along_axis(self.compute_probabilities(distances), top_two, axis=1)
        if len(self.classes) == 1:
            probabilities[:, 1] = 0  # There is no runner-up.
        by_weight = np.argsort(np.where(references < 0, np.inf, -weights), axis=2, kind="stable")
        references = np.take_along_axis(references, by_weight, axis=2)
        weights = np.take_along_axis(weights, by_weight, axis=2)
        sample_ids = np.where(references < 0, -1, self.references.sample_ids[references])
        return self.classes.names[top_two], probabilities, references, weights, sample_ids


class ReadoutModel(Protocol):
    """A model that converts its inputs to vectors and passes them to a `Readout`."""

    @property
    def readout(self) -> Readout: ...

    def get_chunk_size(self, samples: Any, context: ExecutionContext, /) -> int: ...

    def compute_distances(
        self, distance_function: DistanceFunction, samples: Any, context: ExecutionContext, /
    ) -> SearchResult: ...


def map_distances(
    model: ReadoutModel,
    samples: Any,
    function: Callable[[Readout, Float32Array], Array],
    context: ExecutionContext,
) -> Array:
    """Return `function(readout, distances)` for `samples`, computed in chunks."""
    distance_function = model.readout.get_distance_function(context)

    def process_chunk(chunk: slice) -> Array:
        distances = model.compute_distances(distance_function, samples[chunk], context)[0]
        return function(model.readout, distances)

    if len(samples) == 1 and not context.verbose:
        return process_chunk(slice(None))
    chunk_size = model.get_chunk_size(samples, context)
    return context.map_chunks(process_chunk, len(samples), chunk_size, "classifying")
