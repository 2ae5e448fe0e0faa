"""The two searches for the distance to each class's references, and leave-one-out on them."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import ClassVar, NamedTuple, Self, TypeAlias, TypeVar

import numpy as np

from ivnet import _core
from ivnet._estimator.calibration import HeldOutDistances
from ivnet._estimator.component import Component, Params
from ivnet._estimator.duplicates import (
    DUPLICATE_SAMPLE_SIZE,
    NearDuplicateFinder,
    find_first_duplicates,
)
from ivnet._estimator.leave_one_out import rank_within_groups
from ivnet._utils.context import ExecutionContext, TrainingSet, compute_chunk_size
from ivnet._utils.types import Float32Array, Float64Array, Int64Array
from ivnet._validation.checks import check_choice, check_number, check_values, require
from ivnet.interpolating._references import References

SearchT = TypeVar("SearchT")
EngineT = TypeVar("EngineT")
_QueryTransform = Callable[[Float32Array], tuple[Float32Array, Float32Array | float]]

# With sorted components, the coarse pass reads this many for up to 10 classes, and one more for
# each further class, up to the maximum.
_MIN_COARSE_COMPONENTS = 32
_MAX_COARSE_COMPONENTS = 64
# Pruning retains this fraction of the budget, so that it is rarely needed.
_PRUNED_BUDGET_FRACTION = 0.85
# Below any log distance ratio, so that misclassified references are pruned first.
_MISCLASSIFIED_PRIORITY = -1000


class ResolvedSearchParams(NamedTuple):
    """Concrete values for the search parameters that accept "auto"."""

    order: int
    ridge: float
    metric: str


class SearchParams(Params):
    """The parameters of a search. `ReadoutParams` rejects unsupported combinations."""

    order: int | str
    metric: str
    ridge: float | str
    balance: float
    extrapolate: bool
    adjust: bool

    def check(self) -> None:
        check_choice("metric", self.metric, ("auto", "cosine", "euclidean"))
        check_choice("extrapolate", self.extrapolate, (True, False))
        check_choice("adjust", self.adjust, (True, False))
        check_number("balance", self.balance, 0, 2)
        if self.ridge != "auto":
            check_number("ridge, unless 'auto',", self.ridge, 1e-3, 1e6)


def _cache_engine(
    build: Callable[[SearchT, ExecutionContext], EngineT],
) -> Callable[[SearchT, ExecutionContext], EngineT]:
    """Build a search's engine on first use only, so that adding references repacks nothing."""

    def get_engine(search: SearchT, context: ExecutionContext) -> EngineT:
        cache: dict[str, EngineT] = vars(search)
        if "_engine" not in cache:
            cache["_engine"] = build(search, context)
        return cache["_engine"]

    return get_engine


class _BaseSearch(Component):
    """The squared distance from vectors to the span of each class's references."""

    max_order: ClassVar[int]
    needs_unit_length: ClassVar[bool]
    """Whether the caller must normalize vectors for the cosine metric."""
    matches_at_positions: ClassVar[bool]
    """Whether references can be matched at several positions of a layer."""
    is_adaptable: ClassVar[bool]
    """Whether rare classes can be favored and references removed. The paper does neither."""

    references: References
    n_classes: int
    order: int

    def check(self) -> None:
        check_number("search.order", self.order, 1, self.max_order)
        label = self.references.labels.max(initial=0)
        require(
            label < self.n_classes,
            f"Reference label {label} matches none of the classes (n_classes={self.n_classes}).",
        )


class NearestSearch(_BaseSearch):
    """`search="nearest"`: the distance to the affine hull of each class's nearest references."""

    max_order = 256
    needs_unit_length = True
    matches_at_positions = False
    is_adaptable = True

    ridge: float
    components_sorted: bool
    """Whether components are sorted by importance, so that the coarse pass can read a prefix."""
    class_factors: Float64Array
    """The multiplier of each class's squared distance."""
    inverse_temperature: float
    """The calibration's value, which converts duplicate counts to distances."""

    def check(self) -> None:
        super().check()
        check_number("search.ridge", self.ridge, 1e-3, 1e6)
        check_number("search.inverse_temperature", self.inverse_temperature, 0.5, 1e3)
        check_values("class_factors", self.class_factors, np.float64, (self.n_classes,), 1e-30)

    def with_references(self, references: References, n_classes: int, order: int) -> Self:
        """Return this search over other `references`, with its class factors reset."""
        factors = np.ones(n_classes)
        return replace(
            self, references=references, n_classes=n_classes, order=order, class_factors=factors
        )

    def with_class_factors(self, class_factors: Float64Array, inverse_temperature: float) -> Self:
        return replace(self, class_factors=class_factors, inverse_temperature=inverse_temperature)

    def prune_references(
        self, references: References, budget: int, min_class_size: int, context: ExecutionContext
    ) -> References:
        """Drop the references that leave-one-out misclassifies, then those with most margin."""
        labels = references.labels
        search = self.with_references(references, int(labels.max()) + 1, self.order)
        engine = search.get_engine(context)
        vectors = references.get_search_vectors(context)

        def compute_margins(chunk: slice) -> Float32Array:
            rows = np.arange(chunk.stop - chunk.start)
            excluded = np.c_[rows, rows + chunk.start]
            distances = engine.compute_distances(vectors[chunk], context.threads, excluded)
            held_out = HeldOutDistances.from_distances(distances, labels[chunk])
            log_distances = held_out.compute_log_distances()
            return np.asarray(log_distances[1:].min(axis=0) - log_distances[0])

        chunk_size = compute_chunk_size(8 * labels.max())
        margins = context.map_chunks(compute_margins, len(labels), chunk_size)
        priorities = np.where(margins < 0, _MISCLASSIFIED_PRIORITY + margins, -margins)
        by_class = np.lexsort((-priorities, labels))
        priorities[by_class[rank_within_groups(labels[by_class]) < min_class_size]] = np.inf
        retained = np.argsort(-priorities, kind="stable")[: int(_PRUNED_BUDGET_FRACTION * budget)]
        return references.select_rows(np.sort(retained))

    @_cache_engine
    def get_engine(self, context: ExecutionContext) -> _core.NearestSearch:
        vectors = self.references.get_search_vectors(context)
        n_coarse_components = vectors.shape[1]
        if self.components_sorted:
            n_required = _MIN_COARSE_COMPONENTS + max(0, self.n_classes - 10)
            n_coarse_components = min(n_coarse_components, n_required, _MAX_COARSE_COMPONENTS)
        return _core.NearestSearch(
            vectors,
            self.references.labels,
            self.order,
            self.ridge,
            n_coarse_components,
            self.class_factors,
            context.threads,
            cosine=self.references.metric == "cosine",
            inverse_temperature=self.inverse_temperature,
        )


class ExhaustiveSearch(_BaseSearch):
    """`search="all"`: the paper's search over every subset of references (eq. 6)."""

    max_order = 3
    needs_unit_length = False
    matches_at_positions = True
    is_adaptable = False
    ridge = 0.0

    extrapolate: bool
    eliminated_subsets: Int64Array
    """Per subset: three reference indices or -1, and the sample that it misclassified."""
    class_factors: Float64Array | None = None

    def check(self) -> None:
        super().check()
        check_values("eliminated_subsets", self.eliminated_subsets, np.int64, (None, 4), -1)
        if (factors := self.class_factors) is not None:
            check_values("class_factors", factors, np.float64, (self.n_classes,), 0, 1e12)
        members = self.eliminated_subsets[:, :3]
        labels = self.references.labels
        require(
            (self.eliminated_subsets[:, [0, 1, 3]] >= 0).all()
            and (members < len(labels)).all()
            and ((members < 0) | (labels[members] == labels[members[:, :1]])).all(),
            f"Each eliminated subset must hold reference indices below {len(labels)} of one class.",
        )

    def with_references(self, references: References, n_classes: int, order: int) -> Self:
        _core.check_subset_count(np.bincount(references.labels), order)
        return replace(
            self, references=references, n_classes=n_classes, order=order, class_factors=None
        )

    def with_class_factors(self, class_factors: Float64Array, inverse_temperature: float) -> Self:
        factors = None if (class_factors == 1).all() else class_factors
        return self if factors is self.class_factors else replace(self, class_factors=factors)

    def remove_misclassifying_subsets(
        self, training: TrainingSet, context: ExecutionContext
    ) -> Self:
        """Run the adjusting phase (section 2.4): drop the subsets that misclassify a sample.

        This can break a sample that relied on a dropped subset, so it repeats until convergence.
        Class scores only decrease, so the result does not depend on the order of the samples.
        """
        search = self
        pending = np.arange(training.samples.n_rows if self.order > 1 else 0)
        while len(pending):
            engine = search.get_engine(context)
            violation_batches, recheck_batches = [], []
            for indices, vectors in training.iter_batches(context, "adjusting", pending):
                violations, rows = engine.audit(vectors, training.labels[indices], context.threads)
                violations[:, 3] = training.sample_ids[indices[violations[:, 3]]]
                violation_batches.append(violations)
                recheck_batches.append(indices[rows])
            violations = np.concatenate(violation_batches)
            if not len(violations):
                break
            _, first_indices = np.unique(violations[:, :3], axis=0, return_index=True)
            eliminated = np.concatenate([search.eliminated_subsets, violations[first_indices]])
            search = replace(search, eliminated_subsets=eliminated)
            pending = np.concatenate(recheck_batches)
        return search

    @_cache_engine
    def get_engine(self, context: ExecutionContext) -> _core.ExhaustiveSearch:
        return _core.ExhaustiveSearch(
            self.references.receptive_field.engine,
            self.references.sums,
            self.references.labels,
            self.n_classes,
            self.order,
            self.extrapolate,
            self.eliminated_subsets[:, :3],
            context.threads,
            () if self.class_factors is None else self.class_factors,
        )


Search: TypeAlias = NearestSearch | ExhaustiveSearch


class ValidationSamples(NamedTuple):
    """The samples of the latest batch to hold out."""

    training: TrainingSet
    positions: Int64Array
    """Their indices in `training`."""
    hashes: Int64Array
    """The content hashes of the whole batch, in input order."""
    prepare: _QueryTransform = lambda vectors: (vectors, 1)
    """Maps training vectors to search queries and a distance multiplier for each."""


def iter_held_out_distances(
    search: Search, validation: ValidationSamples, counts: Int64Array, context: ExecutionContext
) -> Iterator[HeldOutDistances]:
    """Yield distances in chunks, excluding the references of each sample and of its duplicates."""
    references, training = search.references, validation.training
    # A reference's source is its sample or, in this batch, that sample's first duplicate.
    first_id = training.sample_ids.min()
    batch_ids = first_id + np.flatnonzero(np.bincount(training.sample_ids - first_id))
    original_ids = batch_ids[find_first_duplicates(validation.hashes)]
    sources = original_ids[np.searchsorted(batch_ids, references.sample_ids)]
    source_ids = np.where(references.sample_ids < first_id, references.sample_ids, sources)
    is_original = np.isin(training.sample_ids[validation.positions], original_ids)
    is_singleton = counts[training.labels[validation.positions]] <= 1
    indices = validation.positions[is_original & ~is_singleton]

    # A sample is presented before its augmented copies, so its own reference comes first.
    pool_ids, pool_rows = np.unique(source_ids, return_index=True)
    finder = None
    # References that are matched at several positions have no single distance to compare.
    if len(indices) and references.receptive_field.size == 1:
        finder = NearDuplicateFinder.create_if_common(
            references.get_search_vectors(context, pool_rows),
            references.labels[pool_rows],
            validation.prepare(training.samples.take_rows(indices[:DUPLICATE_SAMPLE_SIZE]))[0],
            training.labels[indices[:DUPLICATE_SAMPLE_SIZE]],
            context,
        )
    reference_counts = np.bincount(references.labels, minlength=len(counts))
    for chunk, vectors in training.iter_batches(context, "calibrating", indices):
        queries, factors = validation.prepare(vectors)
        labels, sample_ids = training.labels[chunk], training.sample_ids[chunk]
        pairs = np.column_stack([np.arange(len(chunk)), sample_ids])
        if finder:
            rows, pool_indices = finder.find_pairs(queries, labels).T
            pairs = np.unique(np.r_[pairs, np.c_[rows, pool_ids[pool_indices]]], axis=0)
        excluded = _expand_to_references(pairs, source_ids)
        distances = search.get_engine(context).compute_distances(queries, context.threads, excluded)
        # Skip a sample if every reference of its class is excluded.
        rows, reference_indices = excluded.T
        same_class_rows = rows[references.labels[reference_indices] == labels[rows]]
        is_valid = reference_counts[labels] > np.bincount(same_class_rows, minlength=len(chunk))
        yield HeldOutDistances.from_distances(
            (distances * factors)[is_valid], labels[is_valid], sample_ids[is_valid]
        )


def _expand_to_references(pairs: Int64Array, source_ids: Int64Array) -> Int64Array:
    """Expand each (query, sample ID) row to a (query, reference) row per reference of that ID."""
    queries, sample_ids = pairs.T
    candidates = np.flatnonzero(np.isin(source_ids, sample_ids))
    candidates = candidates[np.argsort(source_ids[candidates], kind="stable")]
    starts = np.searchsorted(source_ids[candidates], sample_ids, "left")
    counts = np.searchsorted(source_ids[candidates], sample_ids, "right") - starts
    ranks = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    reference_indices = candidates[np.repeat(starts, counts) + ranks]
    return np.column_stack([np.repeat(queries, counts), reference_indices])
