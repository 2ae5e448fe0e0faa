"""Tests of `InterpolatingVectorClassifier`."""

from copy import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import datasets
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import parametrize_with_checks

from ivnet import InterpolatingVectorClassifier
from oracles.interpolation import compute_hull_distances


@parametrize_with_checks([InterpolatingVectorClassifier()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks([InterpolatingVectorClassifier.paper()])
def test_scikit_learn_checks_on_paper_preset(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "load",
    [
        pytest.param(lambda: datasets.load_iris(return_X_y=True), id="iris"),
        pytest.param(lambda: datasets.load_wine(return_X_y=True), id="wine"),
        pytest.param(lambda: datasets.load_breast_cancer(return_X_y=True), id="cancer"),
        pytest.param(lambda: datasets.make_moons(1000, noise=0.2, random_state=0), id="moons"),
    ],
)
def test_accuracy_on_unscaled_data_is_within_2_points_of_scaled_svc(load):
    X, y = load()
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    accuracy = cross_val_score(InterpolatingVectorClassifier(), X, y, cv=folds).mean()
    svc_accuracy = cross_val_score(
        make_pipeline(StandardScaler(), SVC(C=10)), X, y, cv=folds
    ).mean()
    assert accuracy >= svc_accuracy - 0.02


def test_confidence_matches_accuracy_in_each_quartile():
    X, y = datasets.make_blobs(6000, 4, centers=3, cluster_std=5, random_state=0)
    probabilities = InterpolatingVectorClassifier().fit(X[:2000], y[:2000]).predict_proba(X[2000:])
    confidence = probabilities.max(axis=1)
    is_correct = probabilities.argmax(axis=1) == y[2000:]
    for quartile in np.split(confidence.argsort(), 4):
        assert confidence[quartile].mean() == pytest.approx(is_correct[quartile].mean(), abs=0.07)


@pytest.mark.parametrize(
    "counts",
    [[0, 0, 0, 5, 0, 0, 0, 0, 5, 0], [1] * 10, [5] * 10, [20] * 10, [120] * 8 + [3, 120]],
    ids=["two classes", "1 each", "5 each", "20 each", "one rare"],
)
def test_auto_order_is_no_worse_than_order_1_on_small_or_imbalanced_data(counts, rows):
    X, y = rows
    rng = np.random.default_rng(0)
    gains = []
    for _ in range(max(10, 1000 // sum(counts))):  # Small samples have the highest variance.
        class_indices = [
            rng.permutation(np.flatnonzero(y == k))[:count] for k, count in enumerate(counts)
        ]
        train = np.concatenate(class_indices)
        test = np.setdiff1d(np.flatnonzero(np.isin(y, y[train])), train)
        models = [InterpolatingVectorClassifier(order=order, balance=0.75) for order in ("auto", 1)]
        predictions = [model.fit(X[train], y[train]).predict(X[test]) for model in models]
        gains.append(
            np.subtract(*(balanced_accuracy_score(y[test], predicted) for predicted in predictions))
        )
    assert np.mean(gains) >= -2 * np.std(gains) / np.sqrt(len(gains))


def test_scores_match_hull_distances_up_to_scale():
    X, y = np.random.default_rng(0).standard_normal((90, 6)), np.arange(90) % 3
    model = InterpolatingVectorClassifier(order=5, ridge=0.5, metric="euclidean", scaling="none")
    scores = model.fit(X[:60], y[:60]).decision_function(X[60:])
    expected = compute_hull_distances(X[60:], X[:60], y[:60], 5, 0.5)[
        np.arange(30), scores.argmax(axis=1)
    ]
    scores = 1 - scores.max(axis=1)
    assert_allclose(scores / np.linalg.norm(scores), expected / np.linalg.norm(expected), atol=1e-5)


@pytest.mark.parametrize("scaling", ["auto", "none", "standard", "whitened"])
@pytest.mark.parametrize("metric", ["auto", "cosine", "euclidean"])
def test_references_equal_samples_in_input_units(scaling, metric):
    X, y = datasets.load_wine(return_X_y=True)
    model = InterpolatingVectorClassifier(scaling=scaling, metric=metric).fit(X, y)
    assert np.abs(model.references_ - X[model.reference_samples_]).max() < 1e-5 * X.max()
    assert_array_equal(model.reference_labels_, y[model.reference_samples_])


def test_paper_preset_fits_training_set_with_few_references(rows):
    X, y = rows[0][:1000], rows[1][:1000]
    line_model, point_model = (
        InterpolatingVectorClassifier.paper(order=k).fit(X, y) for k in (2, 1)
    )
    assert len(line_model.references_) < 200
    assert (line_model.predict(X) != y).sum() <= (point_model.predict(X) != y).sum() <= 2


def test_single_sample_partial_fit_matches_batch_accuracy():
    X, y = datasets.load_wine(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(X))
    model = InterpolatingVectorClassifier()
    train, test = order[:100], order[100:]
    for index in train:
        model.partial_fit(X[[index]], y[[index]])
    batch_model = InterpolatingVectorClassifier().fit(X[train], y[train])
    assert model.score(X[test], y[test]) >= batch_model.score(X[test], y[test]) - 0.04
    assert_allclose(model.references_, X[train], rtol=1e-3)


def test_partial_fit_on_shallow_copies_is_independent(rows):
    X, y = rows
    model = InterpolatingVectorClassifier().fit(X[:70], y[:70]).partial_fit(X[70:75], y[70:75])
    first_copy = copy(model).partial_fit(X[75:80], y[75:80])
    references = first_copy.references_
    copy(model).partial_fit(X[80:85], y[80:85])
    assert_array_equal(first_copy.references_, references)
    assert len(model.references_) == 75
