"""The scikit-learn estimator for vectors, and the base class it shares with the one for images."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_array

from ivnet._estimator.base import (
    Classifier,
    IncrementalModel,
    check_shape,
    create_context,
    create_model_property,
    get_lock,
    get_model,
    validate_column_names,
)
from ivnet._estimator.component import InputSpec
from ivnet._utils.context import ExecutionContext
from ivnet._utils.text import format_list
from ivnet._utils.types import Array, EncodedLabels, Float32Array, Float64Array, Int64Array, Seed
from ivnet.interpolating._edit import get_edited_parameters, remove_samples, rename_classes
from ivnet.interpolating._model import VectorModel, VectorParams
from ivnet.interpolating._readout import (
    PAPER_READOUT,
    Explanation,
    Readout,
    ReadoutModel,
    map_distances,
)
from ivnet.interpolating._search import ExhaustiveSearch


class IncrementalReadoutModel(ReadoutModel, IncrementalModel, Protocol):
    """The model of a `ReadoutClassifier`."""


ModelT = TypeVar("ModelT", bound=IncrementalReadoutModel)


class ReadoutClassifier(Classifier[ModelT]):
    """The prediction, explanation and editing methods of a classifier with a `Readout`."""

    class_weight: dict[Any, float] | str | None

    reference_samples_: Int64Array = create_model_property("readout.references.sample_ids")
    eliminated_: Int64Array = create_model_property("readout.eliminated")
    order_: int = create_model_property("readout.search.order")
    ridge_: float = create_model_property("readout.search.ridge")
    metric_: str = create_model_property("readout.references.metric")
    n_iter_: int = create_model_property("readout.n_iter")

    @property
    def reference_labels_(self) -> Array:
        readout = get_model(self).readout
        return readout.classes.names[readout.references.labels]

    @property
    def n_segments_(self) -> int:
        search = get_model(self).readout.search
        if isinstance(search, ExhaustiveSearch):
            return search.get_engine(create_context(self)).lines
        return 0

    def predict(self, X: Any) -> Array:
        """Predict the most similar class.

        Parameters
        ----------
        X : array-like
            Samples, in any form that `fit` accepts.

        Returns
        -------
        ndarray of shape (n_samples,)
            Labels. A tie goes to the class that comes first in `classes_`.
        """
        return self._map_distances(X, _select_labels)

    def decision_function(self, X: Any) -> Float64Array:
        """Compute the similarity to each class.

        Parameters
        ----------
        X : array-like
            Samples, in any form that `fit` accepts.

        Returns
        -------
        ndarray of shape (n_samples, n_classes) or (n_samples,)
            Similarities of at most 1 or, for two classes, the log odds of the second.
        """
        return self._map_distances(X, _compute_scores)

    def predict_proba(self, X: Any) -> Float64Array:
        """Compute calibrated probabilities, which are nearly uniform for a novel input.

        Parameters
        ----------
        X : array-like
            Samples, in any form that `fit` accepts.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            With a single class, the probability that the input belongs to it.
        """
        return self._map_distances(X, Readout.compute_probabilities)

    def explain(self, X: Any) -> Explanation:
        """Find the references and training samples that support each prediction.

        Parameters
        ----------
        X : array-like
            Samples, in any form that `fit` accepts.

        Returns
        -------
        Explanation
            The evidence for the predicted class and for the runner-up.
        """
        model, context = get_model(self), create_context(self)
        samples, _ = self._validate_samples(X, model.input_spec)
        explain_vectors = model.readout.get_explain_function(context)
        chunk_size = model.get_chunk_size(samples, context)
        return model.readout.build_explanation(
            model.compute_distances(explain_vectors, samples[chunk], context)
            for chunk in context.iter_chunks(len(samples), chunk_size, "explaining")
        )

    def forget(self, samples: ArrayLike | None = None, classes: ArrayLike | None = None) -> Self:
        """Remove samples or classes from the model, without the training data.

        Parameters
        ----------
        samples : array-like of int or None
            Training sample indices, counted across `partial_fit` calls, as `explain` returns
            them. The remaining samples keep their indices.
        classes : array-like or None
            Labels of the classes to remove.

        Returns
        -------
        self
        """
        with get_lock(self):
            self.model_ = remove_samples(get_model(self), samples, classes)
        return self

    def rename(self, mapping: Mapping[Any, Any]) -> Self:
        """Rename classes, and merge those that then have the same name.

        Parameters
        ----------
        mapping : dict
            ``{old_label: new_label}``.

        Returns
        -------
        self
        """
        with get_lock(self):
            old_model = get_model(self)
            self.model_ = rename_classes(old_model, mapping)
            self.set_params(**get_edited_parameters(self.get_params(), old_model, self.model_))
        return self

    def _create_model(
        self, X: Any, y: ArrayLike, classes: ArrayLike | None, *, is_batch: bool
    ) -> ModelT:
        model = super()._create_model(X, y, classes, is_batch=is_batch)
        if isinstance(self.class_weight, dict) and not is_batch:
            # As in scikit-learn, an unknown key is an error unless every class has a weight.
            labels, keys = set(model.classes.tolist()), set(self.class_weight)
            if not (keys <= labels or labels <= keys):
                unknown = format_list(sorted(keys - labels, key=str))
                raise ValueError(f"class_weight has keys that are not classes in y: {unknown}.")
        return model

    def _map_distances(self, X: Any, function: Callable[[Readout, Float32Array], Array]) -> Array:
        model, context = get_model(self), create_context(self)
        return map_distances(
            model, self._validate_samples(X, model.input_spec)[0], function, context
        )


def _select_labels(readout: Readout, distances: Float32Array) -> Array:
    return np.asarray(readout.classes.names[distances.argmin(axis=1)])


def _compute_scores(readout: Readout, distances: Float32Array) -> Float64Array:
    if distances.shape[1] != 2:
        return 1 - distances.astype(np.float64) / 2
    # A binary score must rank the inputs in the same order as their probabilities.
    probabilities = np.maximum(readout.compute_probabilities(distances), np.finfo(float).tiny)
    log_negative, log_positive = np.log(probabilities).T
    return np.asarray(log_positive - log_negative)


@dataclass(kw_only=True, eq=False, repr=False)
class InterpolatingVectorClassifier(ReadoutClassifier[VectorModel]):
    """Classifies vectors by their similarity to the span of a few references of each class.

    The defaults keep every sample and measure the distance to the affine hull of each class's
    nearest ones. `InterpolatingVectorClassifier.paper()` is section 2 of Fukushima (2007).

    With `threshold=1`, `partial_fit` retunes the "auto" parameters whenever the sample count has
    grown substantially. Otherwise only its first call tunes them.

    Parameters
    ----------
    order : int or "auto"
        References that span a subspace: 1 for the nearest reference, 2 for lines, 3 for planes.
    search : {"nearest", "all"}
        Search each class's nearest references, or every subset of `order` references, up to 3.
    metric : {"auto", "cosine", "euclidean"}
    scaling : {"auto", "none", "standard", "whitened"}
        Features as given, divided by their standard deviation, or also decorrelated within classes.
    threshold : float
        θ_L: the similarity above which a sample merges into a reference. 1 keeps every sample.
    margin : float
        A sample creates a reference unless its class exceeds θ_L and all others by this margin.
    ridge : float or "auto"
        Regularizes the interpolating vector toward the mean of the nearest references.
    balance : float
        With 0, class priors are the training frequencies; with 1, they are uniform.
        It has no effect with `order=1` or `search="all"`.
    class_weight : dict, "balanced" or None
        Multiplier of each listed class's odds. "balanced" sets uniform priors for any `balance`.
    extrapolate : bool
        Let lines extend beyond their references.
    adjust : bool
        Eliminate the segments that misclassify a training sample.
    max_iter : int
        Maximum number of presentation rounds.
    random_state : int, RandomState or None
        Selects the samples used for tuning and calibration.
    n_jobs : int or None
        Number of threads. None uses every core available to the process.
    verbose : bool
        Show progress bars.

    Attributes
    ----------
    classes_, references_, reference_labels_, reference_samples_ : ndarray
        The classes, and each reference's vector, class and best-matching training sample.
    order_, metric_, ridge_
        The parameter values after tuning.
    n_segments_, n_iter_ : int
        Segments left after adjusting (0 unless `search="all"`), and presentation rounds.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> model = InterpolatingVectorClassifier().fit(X[::2], y[::2])
    >>> model.score(X[1::2], y[1::2]) > 0.9
    True
    """

    _paper = PAPER_READOUT | {"scaling": "none"}
    _params_type = VectorParams

    order: int | str = "auto"
    search: str = "nearest"
    metric: str = "auto"
    scaling: str = "auto"
    threshold: float = 1.0
    margin: float = 0.0
    ridge: float | str = "auto"
    balance: float = 0.0
    class_weight: dict[Any, float] | str | None = None
    extrapolate: bool = True
    adjust: bool = False
    max_iter: int = 100
    random_state: Seed = 0
    n_jobs: int | None = None
    verbose: bool = False

    @property
    def references_(self) -> Float64Array:
        """The references in input units: sums (eq. 2) with the paper's parameters, else means."""
        return get_model(self).get_reference_rows(create_context(self))

    def _validate_samples(self, X: Any, known: InputSpec | None) -> tuple[Array, InputSpec]:
        is_float_array = type(X) is np.ndarray and X.dtype.kind == "f" and X.size > 0
        if is_float_array and known and known.columns is None and X.shape[1:] == known.shape:
            return X, known  # scikit-learn's validation takes longer than a small search.
        columns = validate_column_names(self, X, known)
        rows = check_array(X, ensure_all_finite=False, estimator=self, input_name="X")
        check_shape(self, rows.shape[1:], known)
        return rows, known or InputSpec(rows.shape[1:], columns)

    def _fit_model(
        self,
        params: VectorParams,
        inputs: InputSpec,
        samples: Array,
        labels: EncodedLabels,
        context: ExecutionContext,
        is_batch: bool,
    ) -> VectorModel:
        return VectorModel.fit(params, inputs, samples, labels, context)
