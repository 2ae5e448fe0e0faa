"""Active learning, label error detection and confidence thresholds."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st
from sklearn.compose import make_column_transformer
from sklearn.datasets import make_blobs
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import synthetic_fields
from ivnet import FieldReader, InterpolatingVectorClassifier, NeocognitronClassifier
from ivnet.labelling import find_threshold, suggest, suspects, threshold
from ivnet.labelling._samples import create_default_estimator


@pytest.fixture(scope="module")
def model(rows):
    return InterpolatingVectorClassifier().fit(rows[0][:200], rows[1][:200])


def test_suggested_images_give_higher_accuracy_than_first_images(digits):
    x, y = digits
    scores = [
        NeocognitronClassifier(augment=300).fit(x[indices], y[indices]).score(x, y)
        for indices in (suggest(x, 30), np.arange(30))
    ]
    assert scores[0] > scores[1] + 0.03


def test_suggest_covers_every_cluster_of_tabular_data():
    x, y = make_blobs([400, 100, 30, 30], n_features=6, random_state=0)
    assert set(y[suggest(pd.DataFrame(x * [1, 1e6, 1, 1, 1e-3, 1]), 8)]) == {0, 1, 2, 3}


def test_suggest_with_fitted_model_selects_unseen_uncertain_samples(model, rows):
    indices = suggest(rows[0], 30, model)
    assert indices.min() >= 200
    assert 1 - model.score(rows[0][indices], rows[1][indices]) > 1.5 * (1 - model.score(*rows))


@given(st.integers(1, 12), st.integers(1, 15), st.integers(1, 3), st.integers(1, 3))
def test_suggestions_are_distinct(count, n, copies, width):
    x = np.tile(np.random.default_rng(count).normal(size=(count, width)), (copies, 1))
    assert len(set(suggest(x, n) % count)) == len(suggest(x, n)) == min(n, count)


@pytest.mark.parametrize(
    ("length", "expected"), [(1, "NeocognitronClassifier"), (2, "FieldReader")]
)
def test_default_estimator_depends_on_the_content_of_square_images(length, expected):
    texts = [text[:length] for text in synthetic_fields.generate_numbers(40, 0)]
    images = [
        np.pad(x, ((20, 20), (0, 0)), "median") for x in synthetic_fields.render_handwritten(texts)
    ]
    assert type(create_default_estimator(images)).__name__ == expected


def test_suggest_and_suspects_accept_fields():
    texts = synthetic_fields.generate_numbers(80, 0)
    images = synthetic_fields.render_handwritten(texts)
    assert len(set(suggest(images, 5, FieldReader()))) == 5
    texts[7] = "989898"
    assert 7 in suspects(images, texts, FieldReader(augment=150, max_planes=48))[:4]


@pytest.mark.parametrize("shape", [(8, 8), (64,)])
def test_suspects_ranks_corrupted_labels_first(digits, shape):
    y, corrupted = digits[1][:600].copy(), np.arange(3, 600, 30)
    y[corrupted] = (y[corrupted] + 4) % 10
    assert np.isin(suspects(digits[0][:600].reshape(-1, *shape), y)[:20], corrupted).sum() >= 17


def test_third_party_estimators_are_supported():
    x, y = make_blobs(600, centers=[[0, 0], [6, 6]], random_state=0)
    classifier = LogisticRegression().fit(x, y)
    assert 0.5 <= threshold(classifier, x, y, 0.02) < 1
    assert len(suggest(x, 4, classifier)) == 4
    y[5] = 1 - y[5]
    assert suspects(x, y, classifier).tolist() == [5]


def test_pipeline_with_string_column_is_supported_in_grid_search():
    x, y = make_blobs(300, centers=[[0, 0], [6, 6]], random_state=0)
    table = pd.DataFrame(x, columns=["a", "b"]).assign(word=["p", "q"] * 150)
    encoder = make_column_transformer((OneHotEncoder(), ["word"]), remainder="passthrough")
    pipeline = make_pipeline(encoder, InterpolatingVectorClassifier())
    search = GridSearchCV(pipeline, {}, cv=2).fit(table[:250], y[:250])
    assert suggest(table, 5, search).min() >= 250
    y[5] = 1 - y[5]
    assert suspects(table, y, pipeline)[0] == 5


def test_threshold_bound_holds_and_is_tight():
    rng, thresholds = np.random.default_rng(0), []
    for _ in range(300):
        confidences = rng.uniform(0.7, 1, 2000)
        thresholds.append(find_threshold(confidences, rng.random(2000) > confidences, 0.1))
    # The error rate above a threshold c is (1 - c) / 2.
    assert np.mean(np.array(thresholds) >= 0.8) >= 0.95
    assert np.median(thresholds) < 0.86


def test_threshold_excludes_training_samples(model, rows):
    x, y = rows
    min_confidence = threshold(model, x[200:1000], y[200:1000], 0.05)
    assert min_confidence == threshold(model, x[:1000], y[:1000], 0.05)
    is_accepted = model.predict_proba(x[1000:]).max(axis=1) >= min_confidence
    assert is_accepted.mean() > 0.5
    assert model.score(x[1000:][is_accepted], y[1000:][is_accepted]) >= 0.95


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model, x, y: threshold(model, x[:300], y[:300], 0.01), "too few .* not 100"),
        (lambda model, x, y: threshold(model, x, y[::-1], 0.01), "No threshold meets the bound"),
        (lambda model, x, y: threshold(model, x, y, 5), "error rate must be .* not 5"),
        (lambda model, x, y: suggest(x, 0), "n must"),
        (lambda model, x, y: suggest("scans", 5), "list of paths"),
        (lambda model, x, y: suspects(x, y[1:]), "1,?796"),
        (lambda model, x, y: suspects(x[:10], y[:10]), "only once"),
    ],
)
def test_invalid_arguments_raise_descriptive_errors(model, rows, call, message):
    with pytest.raises(ValueError, match=message):
        call(model, *rows)
