"""`save` and `load`: the conversion between scikit-learn estimators and stored models."""

from pathlib import Path
from typing import Any

from sklearn.pipeline import Pipeline

from ivnet._estimator.base import get_model, prepare_fit
from ivnet._utils.types import StrPath
from ivnet.fields import FieldReader
from ivnet.interpolating import InterpolatingVectorClassifier
from ivnet.neocognitron import NeocognitronClassifier, NeocognitronFeatures
from ivnet.serialization._files import read_model_file, wrap_model_errors, write_model_file
from ivnet.serialization._stored import StoredEstimator, StoredPipeline
from ivnet.tam import GaborFeatures, TAMClassifier

ESTIMATOR_TYPES: dict[str, Any] = {
    estimator_type.__name__: estimator_type
    for estimator_type in (
        InterpolatingVectorClassifier,
        NeocognitronClassifier,
        NeocognitronFeatures,
        FieldReader,
        GaborFeatures,
        TAMClassifier,
    )
}


def save(model: Any, path: StrPath, *, overwrite: bool = True) -> None:
    """Write a model file. An existing file is replaced only once the new one is complete.

    Parameters
    ----------
    model : estimator or Pipeline
        A fitted ivnet estimator, or a scikit-learn `Pipeline` of them.
    path : path
        The exact name of the file.
    overwrite : bool
        If false, an existing file is kept and `FileExistsError` is raised.

    Examples
    --------
    >>> import ivnet, pathlib, tempfile
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = pathlib.Path(directory, "iris.ivnet")
    ...     ivnet.save(ivnet.InterpolatingVectorClassifier().fit(X, y), path)
    ...     ivnet.load(path).predict(X[:2])
    array([0, 0])
    """
    write_model_file(describe_estimator(model), Path(path), overwrite=overwrite)


def load(path: StrPath) -> Any:
    """Read a model file. No code from the file is run.

    Parameters
    ----------
    path : path

    Returns
    -------
    estimator or Pipeline
        The model that `save` wrote.

    Raises
    ------
    ValueError
        If the file is damaged, inconsistent or from a newer ivnet.
    """
    stored = read_model_file(Path(path))
    with wrap_model_errors(Path(path)):
        return build_estimator(stored)


def describe_estimator(estimator: Any) -> Any:
    """Return the stored form of an estimator or pipeline. Other values are returned as they are."""
    if type(estimator) is Pipeline:
        steps = [(name, describe_estimator(step)) for name, step in estimator.steps]
        return StoredPipeline(steps, bool(estimator.verbose))
    if type(estimator) not in ESTIMATOR_TYPES.values():
        return estimator
    model = get_model(estimator)
    prepare_fit(estimator)  # Validates the parameters.
    output = vars(estimator).get("_sklearn_output_config", {}).get("transform")
    return StoredEstimator(type(estimator).__name__, estimator.get_params(False), model, output)


def build_estimator(stored: Any) -> Any:
    """Reverse `describe_estimator`."""
    if isinstance(stored, StoredPipeline):
        steps = [(name, build_estimator(step)) for name, step in stored.steps]
        return Pipeline(steps, verbose=stored.verbose)
    if not isinstance(stored, StoredEstimator):
        return stored
    estimator = ESTIMATOR_TYPES[stored.name](**stored.parameters)
    prepare_fit(estimator)  # Validates the parameters.
    estimator.model_ = stored.model
    return estimator if stored.output is None else estimator.set_output(transform=stored.output)
