"""Each call uses one consistent model, despite concurrent training or `set_params`."""

import itertools
import sys
from concurrent.futures import ThreadPoolExecutor
from copy import copy, deepcopy
from dataclasses import FrozenInstanceError
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import is_classifier

import ivnet

CLASSIFIER_FACTORIES = [
    ivnet.InterpolatingVectorClassifier,
    ivnet.InterpolatingVectorClassifier.paper,
    partial(ivnet.NeocognitronClassifier, augment=10, max_planes=16),
    ivnet.TAMClassifier,
]
MODIFIED_PARAMS = {
    ivnet.InterpolatingVectorClassifier: {"search": "all", "threshold": 0, "scaling": "whitened"},
    ivnet.NeocognitronClassifier: {"order": 1, "augment": 0, "margin": 0, "keep_images": True},
    ivnet.NeocognitronFeatures: {"architecture": "2007", "align": False},
    ivnet.GaborFeatures: {"size": None, "maps": "levels", "grid": 2, "flatten": True},
    ivnet.TAMClassifier: {"alpha": 0.1, "value_range": (0, 1), "max_nodes_per_class": 1},
}


def predict_with_model_swap(estimator, X, new_model, swap_index):
    """Run `predict`, and assign `new_model` on entry to its ivnet call of index `swap_index`."""
    call_indices = itertools.count()

    def replace_model(frame, event, argument):
        is_ivnet_call = event == "call" and "ivnet" in frame.f_code.co_filename
        if is_ivnet_call and next(call_indices) == swap_index:
            estimator.model_ = new_model

    sys.setprofile(replace_model)
    try:
        return estimator.predict(X)
    finally:
        sys.setprofile(None)


def compute_outputs(estimator, X):
    return estimator.predict_proba(X) if is_classifier(estimator) else estimator.transform(X)


@pytest.mark.parametrize("create_classifier", CLASSIFIER_FACTORIES)
def test_training_does_not_affect_call_in_progress(create_classifier, rows):
    X, y = rows
    X_test = X[40:50]
    original = create_classifier().fit(X[:40], y[:40])
    updated = copy(original).partial_fit(X[40:80], y[40:80] - 10)
    original_predictions = original.predict(X_test).tolist()
    updated_predictions = updated.predict(X_test).tolist()
    assert original_predictions != updated_predictions
    for swap_index in range(40):
        predictions = predict_with_model_swap(copy(original), X_test, updated.model_, swap_index)
        assert predictions.tolist() in (original_predictions, updated_predictions)


@pytest.mark.parametrize("create_classifier", CLASSIFIER_FACTORIES)
def test_concurrent_training_loses_no_updates(create_classifier, rows):
    X, _ = rows
    classifier = create_classifier()

    def add_class(index):
        classifier.partial_fit(X[index : index + 1], [index])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add_class, range(24)))
    assert_array_equal(classifier.classes_, np.arange(24))


@pytest.mark.parametrize("estimator_type", MODIFIED_PARAMS)
def test_set_params_has_no_effect_until_next_fit(estimator_type, rows):
    X, y = rows
    X_test = X[100:120]
    original = estimator_type().fit(X[:30], y[:30])
    modified = deepcopy(original).set_params(random_state=7, **MODIFIED_PARAMS[estimator_type])
    assert_array_equal(compute_outputs(modified, X_test), compute_outputs(original, X_test))

    if is_classifier(original):
        for estimator in modified, original:
            estimator.partial_fit(2 * X[30:60], y[30:60])
        assert_array_equal(compute_outputs(modified, X_test), compute_outputs(original, X_test))

    for estimator in modified, original:
        estimator.fit(X[:30], y[:30])
    assert not np.array_equal(compute_outputs(modified, X_test), compute_outputs(original, X_test))


def test_components_are_immutable(fitted):
    with pytest.raises(FrozenInstanceError):
        fitted.model_.readout = None
    with pytest.raises(ValueError, match="read-only"):
        deepcopy(fitted).model_.readout.references.sums[0] = 0
