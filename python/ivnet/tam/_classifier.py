"""The TAM (Topographic Attentive Mapping) network as a scikit-learn classifier."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import assert_all_finite, check_array

from ivnet import _core
from ivnet._estimator.base import (
    Classifier,
    check_shape,
    create_context,
    create_model_property,
    get_model,
    validate_column_names,
)
from ivnet._estimator.component import InputSpec
from ivnet._utils.context import ExecutionContext
from ivnet._utils.types import Array, EncodedLabels, Float64Array, Seed
from ivnet._validation.checks import check_number
from ivnet.tam._inputs import ColumnRanges, is_image_stack
from ivnet.tam._model import TamModel, TamParams


@dataclass(kw_only=True, eq=False, repr=False)
class TAMClassifier(Classifier[TamModel]):
    """TAM network for feature maps ``(n, maps, bins)`` or tabular data ``(n, columns)``.

    The network learns one sample at a time. After a misclassification it raises the vigilance ρ,
    which inhibits the most trained nodes. If no ρ corrects the prediction, it adds a node.

    Parameters
    ----------
    epochs : int
        Number of passes of `fit` over the samples. `partial_fit` makes one, without shuffling.
    smoothing : float
        λ of eq. 3, in (0, 1). With larger values, a node's weights stay uniform for longer.
    smoothing_per_map : bool
        Whether `smoothing` is λ^(1/M), so that its effect does not depend on the number of maps.
    match_ratio : float
        OC: the minimum ratio of the true class's output to the largest output.
    max_vigilance, vigilance_steps : float, int
        ρ rises from 0 to `max_vigilance` in `vigilance_steps` equal steps.
    alpha, inhibition_rate : float
        α of eqs. 3 and 4, and b^(rate) of eq. 5.
    min_feedback : float
        A node is updated only if its feedback y* exceeds this threshold.
    max_nodes_per_class : int
        A class that reaches this limit gets no new nodes; its existing nodes are still updated.
    n_bins : int
        Number of bins in the map that encodes each column of tabular data.
    value_range : (low, high), optional
        Bounds of the columns, each a scalar or one value per column. The default is the range of
        the training samples, which widens when `partial_fit` receives values outside it.
    shuffle : bool
        Whether `fit` shuffles the samples in each epoch.
    calibrate : bool
        Whether to calibrate `predict_proba` on predictions made before each sample was learned.
    random_state : int, RandomState or None
        Seed for shuffling.
    n_jobs : int, optional
        Number of threads. The default is every core available to the process.
    verbose : bool
        Whether to print progress to standard error.

    Attributes
    ----------
    classes_ : ndarray of shape (classes,)
    n_nodes_ : int
    weights_ : ndarray of shape (nodes, maps, bins)
        w of eq. 1.
    votes_ : ndarray of shape (nodes, classes)
        p of eq. 2.
    inhibition_, experience_ : ndarray of shape (nodes, maps) and (nodes,)
        b of eq. 1, and n of eqs. 3 and 4.
    founders_ : ndarray of shape (nodes,)
        Index in `classes_` of the class for which each node was added.
    column_ranges_ : ndarray of shape (2, columns)
        Lower and upper bound of each column's bins. The shape is (2, 0) for feature maps.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from ivnet import TAMClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> TAMClassifier().fit(X, y).predict([[5.0, 3.4, 1.5, 0.2], [6.8, 3.0, 5.8, 2.2]])
    array([0, 2])
    """

    _paper: ClassVar[Mapping[str, Any]] = {
        "epochs": 5,
        "smoothing": 0.33,
        "smoothing_per_map": False,
        "match_ratio": 0.8,
        "max_vigilance": 100.0,
        "vigilance_steps": 1000,
        "min_feedback": 0.0,
        "n_bins": 10,
        "calibrate": False,
    }
    _params_type = TamParams
    _takes_stacks = True

    weights_ = create_model_property("nodes.weights")
    votes_ = create_model_property("nodes.class_weights")
    inhibition_ = create_model_property("nodes.inhibition")
    experience_ = create_model_property("nodes.experience")
    founders_ = create_model_property("nodes.initial_labels")

    epochs: int = 3
    smoothing: float = 0.1
    smoothing_per_map: bool = True
    match_ratio: float = 0.8
    max_vigilance: float = 300.0
    vigilance_steps: int = 16
    alpha: float = 1e-7
    inhibition_rate: float = 0.01
    min_feedback: float = 1e-3
    max_nodes_per_class: int = 256
    n_bins: int = 16
    value_range: tuple[ArrayLike, ArrayLike] | None = None
    shuffle: bool = True
    calibrate: bool = True
    random_state: Seed = 0
    n_jobs: int | None = None
    verbose: bool = False

    @property
    def n_nodes_(self) -> int:
        return len(self.weights_)

    @property
    def column_ranges_(self) -> Float64Array:
        ranges = get_model(self).ranges
        return np.stack([ranges.low, ranges.high]) if ranges else np.zeros((2, 0))

    def predict(self, X: ArrayLike) -> Array:
        """Predict the class with the largest output of eq. 2.

        Parameters
        ----------
        X : array-like of shape (n, maps, bins) or (n, columns)

        Returns
        -------
        ndarray of shape (n,)
            Class labels. A tie resolves to the lowest index in `classes_`.
        """
        model = get_model(self)
        samples, _ = self._validate_samples(X, model.input_spec)
        outputs = model.compute_outputs(samples, create_context(self))
        labels: Array = model.classes[outputs.argmax(axis=1)]
        return labels

    def predict_proba(self, X: ArrayLike) -> Float64Array:
        """Estimate class probabilities.

        Parameters
        ----------
        X : array-like of shape (n, maps, bins) or (n, columns)

        Returns
        -------
        ndarray of shape (n, classes)
            With `calibrate=False`, the outputs of eq. 2, normalized to sum to 1.
        """
        model = get_model(self)
        samples, _ = self._validate_samples(X, model.input_spec)
        return model.compute_probabilities(samples, create_context(self))

    def _validate_samples(self, X: Any, expected_spec: InputSpec | None) -> tuple[Array, InputSpec]:
        columns = validate_column_names(self, X, expected_spec)
        samples: Array = check_array(
            X, allow_nd=True, ensure_all_finite=False, estimator=self, input_name="X"
        )
        shape = samples.shape[1:]
        if len(shape) > 2 or 0 in shape:
            raise ValueError(
                f"X has shape {samples.shape}; it must be a table (n, columns) or feature maps "
                "(n, maps, bins). Transform images with GaborFeatures first."
            )
        if len(shape) == 1:  # The engine validates feature maps as it reads them.
            with np.errstate(invalid="ignore"):
                assert_all_finite(samples, estimator_name=type(self).__name__, input_name="X")
        check_shape(self, shape, expected_spec)
        return samples, expected_spec or InputSpec(shape, columns)

    def _fit_model(
        self,
        params: TamParams,
        input_spec: InputSpec,
        samples: Array,
        labels: EncodedLabels,
        context: ExecutionContext,
        is_batch: bool,
    ) -> TamModel:
        check_number("The number of maps or columns", input_spec.shape[0], 1, _core.MAX_MAPS)
        if samples.ndim == 3:
            if is_image_stack(samples):
                raise ValueError(
                    f"X of shape {samples.shape} looks like a stack of images. Use "
                    "make_pipeline(GaborFeatures(), TAMClassifier()). If X contains feature maps, "
                    "normalize each map to sum to 1."
                )
            ranges = None
        elif self.value_range is None:
            ranges = ColumnRanges.from_samples(samples)
        else:
            ranges = ColumnRanges.from_value_range(self.value_range, *input_spec.shape)
        model = TamModel.create_unfitted(params, input_spec, labels.classes, ranges)
        if is_batch:
            return model.fit_batch(samples, labels, context)
        return model.fit_batch(samples, labels, context, params.epochs, shuffle=params.shuffle)
