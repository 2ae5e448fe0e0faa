"""Accuracy regression tests, run only if IVNET_DATA is set. bench/ measures the exact values."""

import numpy as np
import pytest
from sklearn.svm import SVC

from ivnet import InterpolatingVectorClassifier, datasets


def load_letter(directory):
    dataset = datasets.load(directory / "letter.csv")
    X, y = dataset.samples, dataset.labels
    return X[:16_000], y[:16_000], X[16_000:], y[16_000:]


def load_usps(directory):
    with np.load(directory / "usps.npz") as archive:
        train, test = (archive[name].reshape(-1, 256) for name in ("x_train", "x_test"))
        return train, archive["y_train"], test, archive["y_test"]


@pytest.mark.parametrize("load", [load_letter, load_usps])
def test_accuracy_exceeds_svc(load, data_directory):
    X, y, *test = load(data_directory)
    model, svc = InterpolatingVectorClassifier().fit(X, y), SVC(C=10).fit(X, y)
    assert model.score(*test) > svc.score(*test)
