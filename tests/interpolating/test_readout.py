"""Behavior shared by the vector and image classifiers."""

import pickle
from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer


@pytest.fixture
def test_set(rows):
    return rows[0][150:300], rows[1][150:300]


def test_accuracy_on_held_out_digits(fitted, test_set):
    assert fitted.score(*test_set) > 0.8


def test_predictions_scores_and_probabilities_agree(fitted, test_set):
    scores, probabilities = fitted.decision_function(test_set[0]), fitted.predict_proba(test_set[0])
    assert_array_equal(fitted.classes_[scores.argmax(axis=1)], fitted.predict(test_set[0]))
    ranked = np.take_along_axis(probabilities, scores.argsort(axis=1), axis=1)
    assert (np.diff(ranked) >= 0).all()
    assert_array_equal(probabilities.argmax(axis=1), scores.argmax(axis=1))
    assert scores.max() <= 1
    assert probabilities.min() >= 0
    assert_allclose(probabilities.sum(axis=1), 1)


def test_confidence_is_higher_for_correct_predictions(fitted, rows):
    X, y = rows[0][1000:1400], rows[1][1000:1400]
    probabilities = fitted.predict_proba(X)
    confidence = probabilities.max(axis=1)
    is_correct = probabilities.argmax(axis=1) == y
    assert confidence[is_correct].mean() > confidence[~is_correct].mean() + 0.1


def test_blank_input_has_low_confidence(fitted):
    assert fitted.predict_proba(np.zeros((1, 64))).max() < 0.5


def test_explain_returns_top_two_classes_and_their_samples(fitted, test_set, rows):
    explanation, probabilities = fitted.explain(test_set[0]), fitted.predict_proba(test_set[0])
    ranking = np.argsort(-fitted.decision_function(test_set[0]), axis=1, kind="stable")
    for rank, evidence in enumerate([explanation.answer, explanation.runner_up]):
        assert_array_equal(evidence.labels, fitted.classes_[ranking[:, rank]])
        assert_array_equal(evidence.probabilities, probabilities[np.arange(150), ranking[:, rank]])
        is_used = evidence.references >= 0
        labels = np.broadcast_to(evidence.labels[:, None], is_used.shape)[is_used]
        assert is_used[:, 0].all()
        assert_array_equal(fitted.reference_labels_[evidence.references[is_used]], labels)
        assert_array_equal(rows[1][evidence.samples[is_used]], labels)
        assert_allclose(evidence.weights.sum(axis=1), 1, rtol=1e-4)
        assert (np.diff(evidence.weights)[is_used[:, 1:]] <= 0).all()
        assert (evidence.weights[~is_used] == 0).all()
        assert (evidence.samples[~is_used] == -1).all()


def test_first_partial_fit_equals_fit(fitted, rows, test_set):
    model = clone(fitted).partial_fit(rows[0][:150], rows[1][:150])
    assert_array_equal(model.predict_proba(test_set[0]), fitted.predict_proba(test_set[0]))


def test_partial_fit_adds_classes_without_forgetting(make_classifier, rows, test_set):
    X, y = rows[0][:150], rows[1][:150]
    is_late = np.isin(y, [0, 5])  # These sort before and among the earlier classes.
    model = make_classifier().fit(X[~is_late], y[~is_late])
    was_correct = model.predict(test_set[0]) == test_set[1]
    model.partial_fit(X[is_late], y[is_late])
    is_correct = model.predict(test_set[0]) == test_set[1]
    assert_array_equal(model.classes_, np.arange(10))
    assert is_correct[was_correct].mean() > 0.9
    assert is_correct[np.isin(test_set[1], [0, 5])].mean() > 0.7
    assert_array_equal(
        np.r_[y[~is_late], y[is_late]][model.reference_samples_], model.reference_labels_
    )


def test_partial_fit_learns_from_small_batches(make_classifier, rows, test_set):
    model = make_classifier()
    for batch in np.split(np.arange(150), [32, 33, 64, 96, 128]):
        model.partial_fit(rows[0][batch], rows[1][batch])
    assert model.score(*test_set) > 0.8
    assert_array_equal(rows[1][model.reference_samples_], model.reference_labels_)


def test_declared_class_without_samples_is_never_predicted(make_classifier, rows, test_set):
    model = make_classifier().partial_fit(rows[0][1:6], rows[1][1:6], classes=np.arange(10))
    assert model.predict_proba(test_set[0]).shape == (150, 10)
    assert np.isfinite(model.decision_function(test_set[0])).all()
    assert set(model.predict(test_set[0])) <= {1, 2, 3, 4, 5}


def test_fit_discards_previous_state(fitted, rows, test_set):
    X, y = rows[0][300:320], rows[1][300:320] % 3
    refitted, fresh = deepcopy(fitted).fit(X, y), clone(fitted).fit(X, y)
    assert_array_equal(refitted.predict_proba(test_set[0]), fresh.predict_proba(test_set[0]))


def test_pickle_round_trip_preserves_predictions_and_partial_fit(make_classifier, rows, test_set):
    model = make_classifier().fit(rows[0][:35], rows[1][:35])
    model.partial_fit(rows[0][35:40], rows[1][35:40])
    restored = pickle.loads(pickle.dumps(model))
    assert_array_equal(restored.predict_proba(test_set[0]), model.predict_proba(test_set[0]))
    for estimator in (model, restored):
        estimator.partial_fit(rows[0][40:45], rows[1][40:45])
    assert_array_equal(restored.predict_proba(test_set[0]), model.predict_proba(test_set[0]))


def test_model_keeps_no_view_of_training_data(make_classifier, rows, test_set):
    X, y = np.float32(rows[0][:20]), np.int32(rows[1][:20])
    model = make_classifier().fit(X, y)
    expected = model.predict_proba(test_set[0])
    assert_array_equal(X, rows[0][:20])
    X[:], y[:] = 0, 0
    assert_array_equal(deepcopy(model).predict_proba(test_set[0]), expected)


def test_data_frames_and_string_labels(fitted, rows, test_set):
    columns = [f"p{index}" for index in range(64)]
    names = np.array(list("abcdefghij"))
    labels = pd.Series(names[rows[1][:150]], dtype="category")
    model = clone(fitted).fit(pd.DataFrame(rows[0][:150], columns=columns), labels)
    frame = pd.DataFrame(test_set[0], columns=columns)
    assert_array_equal(model.predict(frame), names[fitted.predict(test_set[0])])
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame[columns[::-1]])


def test_grid_search_over_a_pipeline(make_classifier, rows):
    pipeline = make_pipeline(FunctionTransformer(np.sqrt), make_classifier())
    grid = {f"{pipeline.steps[-1][0]}__order": [1, 2]}
    search = GridSearchCV(pipeline, grid, cv=2, error_score="raise").fit(rows[0][:60], rows[1][:60])
    assert search.best_score_ > 0.6
    assert [search.best_estimator_[-1].order_] == list(search.best_params_.values())


def test_only_verbose_shows_progress(make_classifier, rows, capfd):
    make_classifier().fit(rows[0][:20], rows[1][:20]).predict(rows[0][:5])
    assert capfd.readouterr() == ("", "")
    make_classifier(verbose=True).fit(rows[0][:20], rows[1][:20]).predict(rows[0][:5])
    out, err = capfd.readouterr()
    assert out == ""
    assert "references" in err
    assert "classifying: 100%" in err
