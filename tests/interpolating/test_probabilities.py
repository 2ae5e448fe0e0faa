"""Calibration on tabular data with duplicates, label noise, imbalance and constant columns."""

import numpy as np
import pytest
from sklearn.datasets import load_wine

from ivnet import InterpolatingVectorClassifier, TAMClassifier


def compute_calibration_error(model, X, y):
    return abs(model.predict_proba(X).max(axis=1).mean() - model.score(X, y))


def add_label_noise(y, noise_rate):
    rng = np.random.default_rng(0)
    return np.where(rng.random(len(y)) < noise_rate, rng.permutation(y), y)


@pytest.mark.parametrize("n_repeats", [2, 3, 8, 25])
def test_calibration_with_near_duplicate_rows(rows, n_repeats):
    X, y = rows
    repeated = np.repeat(X[:300], n_repeats, axis=0)
    repeated += np.random.default_rng(0).normal(0, 0.05, repeated.shape)
    assert (
        compute_calibration_error(
            InterpolatingVectorClassifier().fit(repeated, np.repeat(y[:300], n_repeats)),
            X[300:],
            y[300:],
        )
        <= 0.05
    )


@pytest.mark.parametrize("noise_std", [0, 0.05])
def test_tam_is_not_overconfident_with_triplicate_rows(rows, noise_std):
    order = np.random.default_rng(0).permutation(len(rows[1]))
    X, y = rows[0][order], rows[1][order]
    repeated = np.repeat(X[:150], 3, axis=0)
    repeated += np.random.default_rng(0).normal(0, noise_std, repeated.shape) * repeated.any(axis=0)
    model = TAMClassifier().fit(repeated, np.repeat(y[:150], 3))
    assert model.predict_proba(X[300:]).max(axis=1).mean() <= model.score(X[300:], y[300:]) + 0.05


def test_random_labels_with_two_samples_per_class_give_low_confidence():
    rng = np.random.default_rng(0)
    mixing_matrix = rng.normal(size=(20, 256))
    for _ in range(5):
        model = InterpolatingVectorClassifier().fit(
            rng.normal(size=(20, 20)) @ mixing_matrix, np.repeat(range(10), 2)
        )
        confidence = model.predict_proba(rng.normal(size=(300, 20)) @ mixing_matrix).max(axis=1)
        assert np.mean(confidence >= 0.9) <= 0.01


@pytest.mark.parametrize("noise_rate", [0.1, 0.3])
def test_calibration_with_noisy_labels(rows, noise_rate):
    order = np.random.default_rng(0).permutation(len(rows[1]))
    X, y = rows[0][order], add_label_noise(rows[1][order], noise_rate)
    assert (
        compute_calibration_error(
            InterpolatingVectorClassifier().fit(X[:1000], y[:1000]), X[1000:], y[1000:]
        )
        <= 0.05
    )


@pytest.mark.parametrize("n_features", [2, 5, 40])
def test_probabilities_match_class_frequencies_unless_balanced(n_features):
    rng = np.random.default_rng(0)
    y = rng.random(6000) < 0.05
    X = rng.normal(size=(6000, n_features)) + 1.3 / n_features**0.5 * y[:, None]
    default_mean, balanced_mean = (
        InterpolatingVectorClassifier(balance=balance)
        .fit(X[:3000], y[:3000])
        .predict_proba(X[3000:])[:, 1]
        .mean()
        for balance in (0, 1)
    )
    assert 0.03 <= default_mean <= 0.07
    assert balanced_mean > 0.25


def test_singleton_class_among_noisy_labels_does_not_reduce_accuracy(rows):
    X, noisy = rows[0], add_label_noise(rows[1][:1000], 0.1)
    baseline_accuracy = (
        InterpolatingVectorClassifier().fit(X[:1000], noisy).score(X[1000:], rows[1][1000:])
    )
    noisy[0] = 99
    assert (
        InterpolatingVectorClassifier().fit(X[:1000], noisy).score(X[1000:], rows[1][1000:])
        >= baseline_accuracy - 0.003
    )


def test_constant_column_is_ignored_until_it_varies():
    X, y = load_wine(return_X_y=True)
    old, new = (np.c_[X, np.full(len(X), date)] for date in (20241231, 20250102))
    model = InterpolatingVectorClassifier().fit(old[::2], y[::2])
    np.testing.assert_allclose(model.predict_proba(new), model.predict_proba(old), atol=1e-4)
    assert model.score(new[1::2], y[1::2]) >= 0.94
    model.partial_fit(new[:6:2], [3, 3, 3])
    assert model.predict([old[0], new[0]]).tolist() == [0, 3]


@pytest.mark.parametrize(
    ("initial_value", "added_value", "n_added", "test_value"),
    [(20241231, 20250102, 1, 20250102), (1, 2, 10, 3), (0.3, 0.1 + 0.2, 30, 0.4)],
)
def test_newly_varying_column_does_not_reduce_accuracy(
    initial_value, added_value, n_added, test_value
):
    X, y = load_wine(return_X_y=True)
    old, added, new = (
        np.c_[X, np.full(len(X), value)] for value in (initial_value, added_value, test_value)
    )
    model = (
        InterpolatingVectorClassifier()
        .fit(old[::2], y[::2])
        .partial_fit(added[1::2][:n_added], y[1::2][:n_added])
    )
    assert model.score(new[1::2], y[1::2]) >= 0.94
