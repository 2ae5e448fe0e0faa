"""Models and scores are bitwise independent of thread count, batch and chunk size."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from threadpoolctl import threadpool_limits

from ivnet import InterpolatingVectorClassifier
from ivnet._estimator import base as estimator
from ivnet._utils import context


def serialize_model(model):
    return pickle.dumps(model.model_)


@pytest.fixture
def set_thread_count(monkeypatch):
    """Return a setter that bypasses the core-count cap on `n_jobs`, to emulate a larger machine."""
    return lambda count: monkeypatch.setattr(estimator, "count_threads", lambda n_jobs: count)


@pytest.mark.parametrize("n_threads", [1, 5])
def test_results_are_independent_of_thread_count(fitted, rows, set_thread_count, n_threads):
    X, y = rows
    expected = fitted.decision_function(X[150:250])
    set_thread_count(n_threads)
    with threadpool_limits(min(n_threads, 2), "blas"):
        model = clone(fitted).fit(X[:150], y[:150])
    assert serialize_model(model) == serialize_model(fitted)
    assert_array_equal(model.decision_function(X[150:250]), expected)


@pytest.mark.parametrize(
    "parameters", [{}, {"scaling": "whitened"}, {"threshold": 0.8, "margin": 0.02}]
)
def test_results_on_larger_dataset_are_independent_of_thread_count(
    rows, set_thread_count, parameters
):
    states = []
    for n_threads in (1, 3):
        set_thread_count(n_threads)
        model = InterpolatingVectorClassifier(**parameters).fit(rows[0][:1500], rows[1][:1500])
        states.append((serialize_model(model), model.predict_proba(rows[0]).tobytes()))
    assert states[0] == states[1]


def test_scores_are_independent_of_batch_composition(fitted, rows):
    X = np.vstack([rows[0][150:270], np.zeros(64), 1e6 * rows[0][0]])
    order = np.random.default_rng(0).permutation(len(X))
    for method in (fitted.decision_function, fitted.predict_proba):
        batch_scores = [method(X[batch]) for batch in np.split(order, [1, 2, 5, 22, 87])]
        assert_array_equal(np.concatenate(batch_scores), method(X)[order])


def test_results_are_independent_of_chunk_size(fitted, rows, monkeypatch):
    X, y = rows
    expected = fitted.explain(X[150:180])
    monkeypatch.setattr(context, "_CHUNK_BYTES", 5000)
    model = clone(fitted).fit(X[:150], y[:150])
    assert serialize_model(model) == serialize_model(fitted)
    np.testing.assert_equal(vars(model.explain(X[150:180]).answer), vars(expected.answer))


@pytest.mark.parametrize(
    "make_estimator", [InterpolatingVectorClassifier, InterpolatingVectorClassifier.paper]
)
@pytest.mark.parametrize("labels", [["a", "b"], ["b", "a"]])
def test_tie_resolves_to_first_class(make_estimator, labels):
    model = make_estimator(metric="cosine", scaling="none").fit(np.eye(2), labels)
    assert model.predict([[1, 1]])[0] == model.explain([[1, 1]]).answer.labels[0] == "a"
