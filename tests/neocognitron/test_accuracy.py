"""Accuracy regression tests, which need IVNET_DATA. bench/ measures the exact error rates."""

import numpy as np
import pytest
from sklearn.metrics import log_loss

from ivnet import NeocognitronClassifier, datasets


@pytest.fixture(scope="module")
def mnist(data_directory):
    train, test = (
        datasets.load(data_directory / "mnist", split=split) for split in ("train", "test")
    )
    return train.samples[:5000], train.labels[:5000], test.samples, test.labels


@pytest.fixture(scope="module")
def model(mnist):
    return NeocognitronClassifier().fit(*mnist[:2])


def test_default_accuracy_on_5000_digits(model, mnist):
    X, y = mnist[2:]
    probabilities = model.predict_proba(X)
    is_misclassified = model.classes_[probabilities.argmax(axis=1)] != y
    least_confident = probabilities.max(axis=1).argsort()[: len(y) // 100]
    assert is_misclassified.mean() <= 0.007
    assert log_loss(y, probabilities) <= 0.03
    assert is_misclassified[least_confident].sum() >= is_misclassified.sum() / 2


def test_blank_and_noise_images_have_low_confidence(model):
    images = [np.zeros((28, 28)), *np.random.default_rng(0).random((100, 28, 28))]
    assert model.predict_proba(images).max() < 0.5


def test_accuracy_is_invariant_to_polarity_scale_and_position(model, mnist):
    X, y = mnist[2][:2000], mnist[3][:2000]
    enlarged = np.pad(X.repeat(2, axis=1).repeat(2, axis=2), ((0, 0), (3, 30), (41, 0)))
    assert model.score(190 - enlarged // 2, y) >= model.score(X, y) - 0.005


def test_partial_fit_adds_classes_without_forgetting(mnist):
    X, y = mnist[:2]
    is_new_class = np.isin(y, ["8", "9"])
    model = (
        NeocognitronClassifier()
        .fit(X[~is_new_class], y[~is_new_class])
        .partial_fit(X[is_new_class], y[is_new_class])
    )
    assert model.score(*mnist[2:]) >= 0.99


def test_paper_order_2_outperforms_order_1(mnist):
    X, y, X_test, y_test = mnist[0][:1000], mnist[1][:1000], mnist[2][:2000], mnist[3][:2000]
    line_model, point_model = (
        NeocognitronClassifier.paper(order=order).fit(X, y) for order in (2, 1)
    )
    assert (line_model.predict(X) != y).sum() <= 2
    assert line_model.score(X_test, y_test) > point_model.score(X_test, y_test) > 0.85
