"""Base classes that adapt a fitted, immutable model to scikit-learn's estimator interface."""

import math
import os
from collections.abc import Mapping
from functools import cache
from numbers import Integral
from operator import attrgetter
from threading import Lock
from typing import Any, ClassVar, Generic, Protocol, Self, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import (
    BaseEstimator,
    ClassifierMixin,
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
)
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_random_state
from sklearn.utils.validation import validate_data

from ivnet._estimator.component import InputSpec, Params
from ivnet._estimator.sample_index import SampleIndex
from ivnet._utils.context import ExecutionContext
from ivnet._utils.threads import count_threads
from ivnet._utils.types import Array, EncodedLabels, Int64Array, Seed
from ivnet._validation.labels import encode_labels


class Model(Protocol):
    """The root component of a fitted estimator."""

    @property
    def input_spec(self) -> InputSpec: ...


class IncrementalModel(Model, Protocol):
    """The root component of a fitted classifier."""

    @property
    def classes(self) -> Array: ...

    @property
    def sample_index(self) -> SampleIndex: ...

    def fit_batch(self, samples: Any, labels: EncodedLabels, context: ExecutionContext) -> Self: ...


ModelT = TypeVar("ModelT", bound=Model)
IncrementalModelT = TypeVar("IncrementalModelT", bound=IncrementalModel)


class Estimator(BaseEstimator, Generic[ModelT]):  # type: ignore[misc]
    """Holds parameters and, once fitted, one reference to an immutable model: `model_`.

    Training ends by replacing that reference, and every other call reads it once. So no call sees
    a partial update, and a failed training call changes nothing.
    """

    _params_type: ClassVar[type[Params]]
    _takes_stacks: ClassVar[bool] = False

    model_: ModelT
    random_state: Seed
    n_jobs: int | None
    verbose: bool

    @property
    def n_features_in_(self) -> int:
        if not (shape := get_model(self).input_spec.shape):
            raise AttributeError("n_features_in_ is undefined for images of differing sizes.")
        return math.prod(shape)

    @property
    def feature_names_in_(self) -> Array:
        if (columns := get_model(self).input_spec.columns) is None:
            raise AttributeError("feature_names_in_ is undefined: X had no column names in fit.")
        return np.array(columns, object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = self._takes_stacks
        return tags


class PaperPresetMixin(Estimator[ModelT]):
    """An estimator whose method is published."""

    _paper: ClassVar[Mapping[str, Any]]

    @classmethod
    def paper(cls, **overrides: Any) -> Self:
        """Create the estimator with the published parameters.

        Parameters
        ----------
        **overrides
            Constructor arguments that replace the published ones.

        Returns
        -------
        estimator
        """
        return cls(**{**cls._paper, **overrides})


class Transformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, PaperPresetMixin[ModelT]):  # type: ignore[misc]
    """An estimator that turns images into float32 features."""

    _takes_stacks = True

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags


class Classifier(ClassifierMixin, PaperPresetMixin[IncrementalModelT]):  # type: ignore[misc]
    """An estimator that is trained on labelled samples, at once or in batches."""

    def fit(self, X: Any, y: ArrayLike) -> Self:
        """Train a new model, which replaces any earlier one.

        Parameters
        ----------
        X : samples
            In a form that the class docstring describes.
        y : array-like of shape (n_samples,)
            Integer or string labels.

        Returns
        -------
        self
        """
        with get_lock(self):
            self.model_ = self._create_model(X, y, None, is_batch=False)
        return self

    def partial_fit(self, X: Any, y: ArrayLike, classes: ArrayLike | None = None) -> Self:
        """Add samples, and any new classes, to the model.

        Parameters
        ----------
        X, y
            As for `fit`.
        classes : array-like, optional
            Classes to declare before any sample has them.

        Returns
        -------
        self
        """
        with get_lock(self):
            if not hasattr(self, "model_"):
                self.model_ = self._create_model(X, y, classes, is_batch=True)
                return self
            model = self.model_
            samples, _ = self._validate_samples(X, model.input_spec)
            labels = encode_labels(y, len(samples), model.classes, classes)
            self.model_ = model.fit_batch(samples, labels, create_context(self))
        return self

    @property
    def classes_(self) -> Array:
        return get_model(self).classes

    def _create_model(
        self, X: Any, y: ArrayLike, classes: ArrayLike | None, *, is_batch: bool
    ) -> IncrementalModelT:
        params, context = prepare_fit(self)
        samples, input_spec = self._validate_samples(X, None)
        labels = encode_labels(y, len(samples), None, classes)
        return self._fit_model(params, input_spec, samples, labels, context, is_batch)

    def _hash_samples(self, X: Any, model: IncrementalModelT) -> Int64Array:
        samples, _ = self._validate_samples(X, model.input_spec)
        return model.sample_index.hash_samples(samples, create_context(self))

    def _validate_samples(self, X: Any, known: InputSpec | None) -> tuple[Any, InputSpec]:
        """Return the validated samples and their specification, which must match `known`."""
        raise NotImplementedError

    def _fit_model(
        self,
        params: Any,
        input_spec: InputSpec,
        samples: Any,
        labels: EncodedLabels,
        context: ExecutionContext,
        is_batch: bool,
    ) -> IncrementalModelT:
        """Return a new model. `is_batch` is true for the first call to `partial_fit`."""
        raise NotImplementedError


def get_model(estimator: Estimator[ModelT]) -> ModelT:
    """Return the current model. Each public method calls this once, for a consistent snapshot."""
    try:
        return estimator.model_
    except AttributeError:
        name = type(estimator).__name__
        raise NotFittedError(f"This {name} is not fitted yet: call fit first.") from None


def create_model_property(path: str) -> Any:
    """Return a read-only fitted attribute, whose value is at the dotted `path` in the model."""
    get_value = attrgetter(path)
    return property(lambda estimator: get_value(get_model(estimator)))


def create_context(estimator: Estimator[Any]) -> ExecutionContext:
    """Return a context with the current `n_jobs` and `verbose`, which change no result."""
    return ExecutionContext(count_threads(estimator.n_jobs), bool(estimator.verbose))


def prepare_fit(estimator: Estimator[Any]) -> tuple[Any, ExecutionContext]:
    """Return the validated parameters, and a context that draws from `random_state`."""
    context, seed = create_context(estimator), estimator.random_state
    context.random = check_random_state(seed)
    context.seed = int(seed) if isinstance(seed, Integral) else context.random
    return estimator._params_type.from_parameters(vars(estimator)), context


def hash_samples(estimator: Any, X: Any) -> Int64Array:
    """Return the hash that a classifier or field reader would record for each input."""
    hashes: Int64Array = estimator._hash_samples(X, get_model(estimator))
    return hashes


def find_samples(estimator: Any, X: Any) -> Int64Array:
    """Return for each input the ID of the training sample that equals it, or -1."""
    model: IncrementalModel = get_model(estimator)
    return model.sample_index.find_samples(hash_samples(estimator, X))


def validate_column_names(
    estimator: BaseEstimator, X: Any, known: InputSpec | None
) -> tuple[str, ...] | None:
    """Return a data frame's column names, after scikit-learn has compared them with `known`."""
    dummy = _create_dummy_type(type(estimator).__name__)()
    if known and known.columns:
        dummy.feature_names_in_ = np.array(known.columns, object)
    validate_data(dummy, X, reset=known is None, skip_check_array=True, ensure_2d=False)
    return tuple(dummy.feature_names_in_) if hasattr(dummy, "feature_names_in_") else None


def check_shape(estimator: BaseEstimator, shape: tuple[int, ...], known: InputSpec | None) -> None:
    """Raise `ValueError` for rows or feature maps whose `shape` differs from the `known` one."""
    if known:
        known.check_shape(shape, type(estimator).__name__)


@cache
def _create_dummy_type(name: str) -> Any:
    """`validate_data` mutates its estimator, and uses the class name in error messages."""
    return type(name, (BaseEstimator,), {})


# Stored outside the estimators, because a lock can be neither copied nor pickled.
_locks: WeakKeyDictionary[Estimator[Any], Lock] = WeakKeyDictionary()
os.register_at_fork(after_in_child=_locks.clear)


def get_lock(estimator: Estimator[Any]) -> Lock:
    """Return the lock that serializes updates, so that concurrent training loses no batch."""
    return _locks.setdefault(estimator, Lock())
