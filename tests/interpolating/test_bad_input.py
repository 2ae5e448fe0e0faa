"""Invalid and degenerate input to the vector and image classifiers."""

from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.datasets import make_moons
from sklearn.exceptions import ConvergenceWarning, NotFittedError

from ivnet import InterpolatingVectorClassifier

PREDICTION_METHODS = ["predict", "predict_proba", "decision_function", "explain"]


def assert_finite_scores(model, X):
    assert np.isfinite(model.decision_function(X)).all()
    totals = model.predict_proba(X).sum(axis=1)
    if len(model.classes_) > 1:
        assert totals == pytest.approx(1)
    else:  # The remaining probability belongs to the implicit "unknown" class.
        assert ((totals >= 0) & (totals <= 1)).all()
    assert np.isfinite(model.explain(X).answer.weights).all()


@pytest.mark.parametrize("invalid_value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_non_finite_values_are_rejected(fitted, make_classifier, rows, invalid_value, dtype):
    X, y = rows[0][:12].astype(dtype), rows[1][:12]
    X[-1, -1] = invalid_value
    for fit_method in (make_classifier().fit, deepcopy(fitted).partial_fit):
        with pytest.raises(ValueError, match=r"NaN.* infinity"):
            fit_method(X, y)
    for method_name in PREDICTION_METHODS:
        with pytest.raises(ValueError, match=r"NaN.* infinity"):
            getattr(fitted, method_name)(X)


def test_nan_outside_tuning_subset_is_rejected():
    X = np.random.default_rng(0).random((30_000, 3))
    X[12_345, 1] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        InterpolatingVectorClassifier().fit(X, np.arange(len(X)) % 2)


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (np.empty((0, 64)), "0 sample"),
        (np.empty((3, 0)), "0 feature"),
        (np.ones(64), "1D array"),
        (np.ones((3, 2, 2, 2, 2)), "dim 5|shape"),
        (np.full((3, 64), "a"), "strings"),
        (np.full((3, 64), 1j), "Complex"),
        ([[1] * 64, [1] * 63, [1]], "inhomogeneous"),
    ],
)
def test_invalid_samples_are_rejected(fitted, make_classifier, X, message):
    with pytest.raises(ValueError, match=message):
        make_classifier().fit(X, np.arange(len(X)) % 2)
    for method_name in PREDICTION_METHODS:
        with pytest.raises(ValueError, match=message):
            getattr(fitted, method_name)(X)


def test_feature_count_mismatch_is_rejected(fitted):
    for method in (fitted.predict, lambda X: deepcopy(fitted).partial_fit(X, [0, 1])):
        with pytest.raises(ValueError, match=r"49 features.* expecting 64"):
            method(np.ones((2, 49)))


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([0, 1], "3 samples but 2 labels"),
        ([0, 1, 0, 1], "3 samples but 4 labels"),
        (None, "y is None"),
        ([0, 1, np.nan], "NaN"),
        ([0.5, 1.5, 2.25], "continuous"),
        (np.eye(3), "1d array"),
        (np.array(["a", None, "b"]), "missing"),
        (["a", np.nan, "b"], "missing"),
        (pd.Series(["a", None, "b"], dtype="string"), "missing"),
        (np.array(["a", 1, "b"], object), "mix text with numbers"),
    ],
)
def test_invalid_labels_are_rejected(make_classifier, rows, y, message):
    with pytest.raises(ValueError, match=message):
        make_classifier().fit(rows[0][:3], y)


def test_partial_fit_rejects_string_labels_after_integers(fitted, rows):
    with pytest.raises(ValueError, match="mix text with numbers"):
        deepcopy(fitted).partial_fit(rows[0][:2], ["0", "1"])


@pytest.mark.parametrize("method_name", PREDICTION_METHODS)
def test_prediction_before_fit_raises_not_fitted(make_classifier, rows, method_name):
    with pytest.raises(NotFittedError):
        getattr(make_classifier(), method_name)(rows[0][:2])


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"order": 0}, "order"),
        ({"order": 2.5}, "order"),
        ({"order": "best"}, "order"),
        ({"order": 10**6}, "order"),
        ({"search": "some"}, "search"),
        ({"metric": "manhattan"}, "metric"),
        ({"threshold": 1.5}, "threshold"),
        ({"threshold": np.nan}, "threshold"),
        ({"margin": -1}, "margin"),
        ({"ridge": 0}, "ridge"),
        ({"max_iter": 0}, "max_iter"),
        ({"n_jobs": 0}, "n_jobs"),
        ({"search": "all", "order": 4}, "search='all', order"),
        ({"search": "all", "metric": "euclidean"}, "metric"),
        ({"search": "all", "ridge": 0.5}, "ridge"),
        ({"search": "nearest", "adjust": True}, "need search='all'"),
        ({"search": "nearest", "extrapolate": False}, "need search='all'"),
    ],
)
def test_invalid_parameters_are_rejected(make_classifier, rows, parameters, message):
    with pytest.raises(ValueError, match=message):
        make_classifier(**parameters).fit(rows[0][:20], rows[1][:20])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("indices", "y"),
    [
        pytest.param([-1] * 4, [0, 0, 1, 1], id="all blank"),
        pytest.param([-1, 0, 1, -1, 2], [0, 0, 1, 1, 2], id="some blank"),
        pytest.param([0, 0, 0, 1, 1, 1], [0, 0, 0, 1, 1, 1], id="duplicates"),
        pytest.param([0, 0, 0, 1], [0, 1, 2, 1], id="conflicts"),
        pytest.param([0, 10, 20, 1], [0, 0, 0, 1], id="singleton class"),
        pytest.param([0, 10, 20], [4, 4, 4], id="one class"),
        pytest.param([0], [4], id="one sample"),
    ],
)
def test_degenerate_training_sets_give_finite_scores(make_classifier, rows, indices, y):
    pool = np.vstack([rows[0][:21], np.zeros(64)])
    model = make_classifier().fit(pool[indices], y)
    assert model.n_iter_ < 10
    assert_finite_scores(model, pool)
    assert set(model.predict(pool)) <= set(y)


def test_blank_and_extreme_inputs_give_finite_scores(fitted, rows):
    X = rows[0][:3]
    assert_finite_scores(fitted, np.vstack([0 * X, 0 * X + 7, -X, 1e-30 * X, 1e30 * X]))


def test_conflicting_labels_warn_without_affecting_other_samples(rows):
    X, y = rows[0][[0, 0, 1, 2]], [0, 9, 1, 2]
    with pytest.warns(ConvergenceWarning, match="another class"):
        model = InterpolatingVectorClassifier.paper().fit(X, y)
    assert_array_equal(model.predict(X[2:]), [1, 2])


def test_reaching_max_iter_warns(rows):
    labels = np.random.default_rng(0).integers(5, size=300)
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        InterpolatingVectorClassifier.paper(max_iter=2).fit(rows[0][:300], labels)


@pytest.mark.parametrize(
    "convert", [lambda y: pd.Series(y, dtype="Int64"), lambda y: y.astype(object), list]
)
def test_integer_labels_keep_integer_dtype(rows, convert):
    model = InterpolatingVectorClassifier().partial_fit(rows[0], convert(rows[1]), classes=[])
    assert model.classes_.dtype.kind == "i"


def test_large_uint64_labels_remain_distinct():
    large = np.array([2**60, 2**60 + 1], np.uint64)
    model = InterpolatingVectorClassifier().fit([[0.0], [1.0]], large).partial_fit([[2.0]], [-1])
    assert model.predict([[0.0], [1.0], [2.0]]).tolist() == [*large.tolist(), -1]


def test_single_outlier_does_not_reduce_accuracy(digits):
    X, y = digits[0].reshape(-1, 64), digits[1]
    corrupted = X[:500].astype(float)
    corrupted[7, 20] = 1e12
    clean_model, corrupted_model = (
        InterpolatingVectorClassifier().fit(samples, y[:500]) for samples in (X[:500], corrupted)
    )
    assert corrupted_model.score(X[500:], y[500:]) > clean_model.score(X[500:], y[500:]) - 0.01


def test_duplicate_row_probabilities_match_label_frequencies():
    X, y = [[0]] * 100 + [[1]] * 100, [0] * 70 + [1] * 30 + [1] * 70 + [0] * 30
    probabilities = InterpolatingVectorClassifier().fit(X, y).predict_proba([[0], [1]])
    np.testing.assert_allclose(probabilities, [[0.7, 0.3], [0.3, 0.7]], atol=0.01)


def test_duplicated_dataset_gives_same_order_and_confidence():
    X, y = make_moons(600, noise=0.35, random_state=0)
    once = InterpolatingVectorClassifier().fit(X[:300], y[:300])
    twice = InterpolatingVectorClassifier().fit(np.tile(X[:300], (2, 1)), np.tile(y[:300], 2))
    assert twice.order_ == once.order_ > 1
    confidences = [model.predict_proba(X[300:]).max(axis=1).mean() for model in (once, twice)]
    assert confidences[1] == pytest.approx(confidences[0], abs=0.05)


@pytest.mark.parametrize("first_batch_size", [1, 10])
def test_large_offset_keeps_precision_after_small_first_batch(digits, first_batch_size):
    X, y = digits[0].reshape(-1, 64)[:30] + 1e9, digits[1][:30]
    model = InterpolatingVectorClassifier().partial_fit(X[:first_batch_size], y[:first_batch_size])
    np.testing.assert_allclose(
        model.partial_fit(X[first_batch_size:], y[first_batch_size:]).references_,
        X,
        atol=0.01,
        rtol=0,
    )


def test_set_params_does_not_change_fitted_model(fitted, rows):
    changed = deepcopy(fitted).set_params(search="all", order=5, extrapolate=False)
    assert_array_equal(changed.decision_function(rows[0]), fitted.decision_function(rows[0]))
