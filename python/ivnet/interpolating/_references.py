"""Reference vectors and their initial learning (sections 2.2 and 3.3)."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Self
from weakref import WeakValueDictionary

import numpy as np

from ivnet import _core
from ivnet._estimator.component import Component, Params
from ivnet._utils.context import ExecutionContext, TrainingSet
from ivnet._utils.linalg import normalize_rows
from ivnet._utils.types import Array, Float32Array, Int32Array, Int64Array
from ivnet._validation.checks import check_choice, check_number, check_values

# Target reference count of a model with a margin. The margin decays to 0 as the count nears it.
_BUDGET = 26_000
_BUDGET_PER_CLASS = 40
# Above the budget, only misclassified samples create references. Pruning costs accuracy, so it
# starts only at this multiple of the budget.
_MAX_BUDGET_RATIO = 1.1
# A class below budget / (n_classes * this) references keeps the full margin, so it can always grow.
_SMALL_CLASS_DIVISOR = 8

# Buffers with spare capacity, keyed by id and number of rows in use. `pop` is atomic, so two
# models that share a buffer never both append to it.
_growable_buffers: WeakValueDictionary[tuple[int, int], Float32Array] = WeakValueDictionary()


class ReceptiveField(Component):
    """The input positions at which each reference is matched.

    The input is a layer of `size` × `size` cells with `planes` values each. A plain vector is a
    layer of one cell.
    """

    connections: Float32Array
    """The square kernel of weights c in eq. 12, which slides over the layer."""
    planes: int
    size: int

    @classmethod
    def from_vector_size(cls, n_features: int) -> Self:
        return cls(np.ones((1, 1), np.float32), n_features, 1)

    def check(self) -> None:
        check_values("receptive_field.connections", self.connections, np.float32, (None, None), 0)
        _ = self.engine  # Its constructor validates the sizes.

    @cached_property
    def engine(self) -> _core.ReceptiveField:
        return _core.ReceptiveField(self.connections, self.planes, self.size)


class LearningParams(Params):
    """The parameters that decide whether a sample is merged into a reference or creates one."""

    threshold: float
    margin: float
    max_iter: int

    def check(self) -> None:
        check_number("threshold", self.threshold, -1, 1)
        check_number("margin", self.margin, 0, 2)
        check_number("max_iter", self.max_iter, 1, integer=True)

    @property
    def keeps_every_sample(self) -> bool:
        """Whether θ_L = 1. No similarity exceeds it, so every sample creates a reference."""
        return self.threshold >= 1


class References(Component):
    """The vectors that represent the training samples, one per row."""

    receptive_field: ReceptiveField
    metric: str
    sums: Float32Array
    """X of eq. 2: the sum of the samples merged into each reference."""
    labels: Int32Array
    counts: Int32Array
    """The number of samples in each sum."""
    sample_ids: Int64Array
    """The sample that best matches each reference."""

    def check(self) -> None:
        check_choice("references.metric", self.metric, ("cosine", "euclidean"))
        n_features = self.receptive_field.engine.depth
        check_values("references.sums", self.sums, np.float32, (None, n_features))
        check_values("references.labels", self.labels, np.int32, (len(self),), 0)
        check_values("references.counts", self.counts, np.int32, (len(self),), 1, 2**30)
        check_values("references.sample_ids", self.sample_ids, np.int64, (len(self),), 0)

    @classmethod
    def create_empty(cls, receptive_field: ReceptiveField, metric: str) -> Self:
        sums = np.empty((0, receptive_field.engine.depth), np.float32)
        labels = counts = np.empty(0, np.int32)
        return cls(receptive_field, metric, sums, labels, counts, np.empty(0, np.int64))

    def __len__(self) -> int:
        return len(self.sums)

    def compute_means(self) -> Float32Array:
        return np.asarray(np.divide(self.sums, self.counts[:, None], dtype=np.float32))

    def get_search_vectors(
        self, context: ExecutionContext, rows: Int64Array | slice = slice(None)
    ) -> Float32Array:
        """Return `rows` as unit vectors for the cosine metric, and otherwise as means."""
        if self.metric == "cosine":
            return normalize_rows(self.sums[rows], context)
        return self.compute_means()[rows] if self.counts.max(initial=0) > 1 else self.sums[rows]

    def select_rows(self, rows: Array) -> Self:
        """Return the references selected by `rows`, a mask or an index array."""
        names = "sums", "labels", "counts", "sample_ids"
        return self.replace_unchecked(**{name: getattr(self, name)[rows] for name in names})

    def fit_samples(
        self,
        training: TrainingSet,
        params: LearningParams,
        n_classes: int,
        prune: Callable[[Self, int, int, ExecutionContext], Self] | None,
        context: ExecutionContext,
    ) -> tuple[Self, int]:
        """Present `training` until a round adds no reference. Return the result and round count.

        `prune(references, budget, min_class_size, context)` is called if the budget is exceeded.
        """
        if params.keeps_every_sample:
            return self.append_samples(training, context), 1
        budget = _BUDGET + _BUDGET_PER_CLASS * n_classes
        min_class_size = max(_BUDGET_PER_CLASS, budget // (_SMALL_CLASS_DIVISOR * n_classes))
        # A later batch may append its misclassified samples afterward, so reserve capacity.
        n_reserved = training.samples.n_rows if len(self) else 0
        max_references = max(budget, _MAX_BUDGET_RATIO * budget - n_reserved)

        def create_learner(initial: Self) -> _core.ReferenceLearner:
            return _core.ReferenceLearner(
                self.receptive_field.engine,
                self.metric == "cosine",
                params.threshold,
                params.margin,
                budget,
                *(initial.sums, initial.labels, initial.counts, initial.sample_ids),
                context.threads,
                min_class_size,
            )

        learner = create_learner(self)
        for n_iter in range(1, params.max_iter + 1):
            previous_size = len(learner)
            n_conflicts = 0
            learner.start_round()
            for indices, vectors in training.iter_batches(context, f"references, round {n_iter}"):
                n_conflicts += learner.present_samples(
                    vectors, training.labels[indices], training.sample_ids[indices], context.threads
                )
                if prune and params.margin > 0 and len(learner) > max_references:
                    current = type(self)(self.receptive_field, self.metric, *learner.get_state())
                    learner = create_learner(prune(current, budget, min_class_size, context))
            if len(learner) <= previous_size:
                break
        if n_conflicts:
            _warn_convergence(
                f"{n_conflicts} samples equal samples of another class, so they cannot be learned."
            )
        elif len(learner) > previous_size and params.max_iter > 1:
            _warn_convergence(f"References were still being added at max_iter={params.max_iter}.")
        return type(self)(self.receptive_field, self.metric, *learner.get_state()), n_iter

    def append_samples(self, training: TrainingSet, context: ExecutionContext) -> Self:
        """Return these references followed by a new one for each sample of `training`."""
        sums = _extend_rows(self.sums, training.samples.n_rows)
        new_sums = sums[len(self) :]
        for indices, vectors in training.iter_batches(context, "references"):
            seeds = self.receptive_field.engine.extract_seed_vectors(vectors, context.threads)
            new_sums[indices[0] : indices[-1] + 1] = seeds
        ones = np.ones(len(new_sums), np.int32)
        added = replace(
            self, sums=new_sums, labels=training.labels, counts=ones, sample_ids=training.sample_ids
        )
        # `self` and `added` are both validated. Validating the result would cost O(model size).
        return added.replace_unchecked(
            sums=sums,
            labels=np.concatenate([self.labels, added.labels]),
            counts=np.concatenate([self.counts, added.counts]),
            sample_ids=np.concatenate([self.sample_ids, added.sample_ids]),
        )


def _extend_rows(rows: Float32Array, n_new: int) -> Float32Array:
    """Return `rows`, unmodified, plus `n_new` uninitialized rows, in amortized O(n_new) time."""
    n_rows = len(rows) + n_new
    buffer = _growable_buffers.pop((id(rows.base), len(rows)), None)
    if buffer is None or n_rows > len(buffer):
        buffer = np.empty((n_rows + n_rows // 2, rows.shape[1]), np.float32)
        buffer[: len(rows)] = rows
    _growable_buffers[id(buffer), n_rows] = buffer
    return buffer[:n_rows]


def _warn_convergence(message: str) -> None:
    from sklearn.exceptions import ConvergenceWarning

    warnings.warn(message, ConvergenceWarning, stacklevel=2)
