"""A large vector model beside faiss: pytest bench/test_vector_speed.py

The rows are Fashion-MNIST in nine one-pixel shifts, on 128 principal components. Each `fit`
includes one prediction, because ivnet prepares its search on first use.
"""

from itertools import product

import faiss
import numpy as np
import pytest
from scipy.stats import mode
from sklearn.decomposition import PCA

from data import load_fashion
from ivnet import InterpolatingVectorClassifier
from measure import compute_error_percent


class Ivf:
    """IVF1024,Flat with 8 probes, and a vote of ten neighbours."""

    def fit(self, x, y):
        self.index, self.labels = faiss.index_factory(x.shape[1], "IVF1024,Flat"), y
        self.index.train(x)
        self.index.add(x)
        self.index.nprobe = 8
        return self

    def predict(self, x):
        return mode(self.labels[self.index.search(x, 10)[1]], axis=1).mode


def load_shifted_fashion():
    x, y, x_test, y_test = load_fashion()
    pca = PCA(128, random_state=0).fit(x.reshape(len(x), -1).astype(np.float32))

    def project_images(images):
        return pca.transform(images.reshape(len(images), -1).astype(np.float32))

    shifts = [project_images(np.roll(x, shift, (1, 2))) for shift in product((-1, 0, 1), repeat=2)]
    return np.concatenate(shifts), np.tile(y, len(shifts)), project_images(x_test), y_test


@pytest.fixture(scope="module")
def data():
    return load_shifted_fashion()


CONTENDERS = {"ivnet": InterpolatingVectorClassifier, "faiss": Ivf}


@pytest.mark.parametrize("contender", CONTENDERS)
def test_fit(benchmark, data, contender):
    benchmark.group = "fit 540,000 × 128"
    x, y, x_test, _ = data
    benchmark.pedantic(lambda: CONTENDERS[contender]().fit(x, y).predict(x_test[:1]), rounds=3)


@pytest.mark.parametrize("contender", CONTENDERS)
def test_predict(benchmark, data, contender):
    benchmark.group = "predict 10,000 rows among 540,000 × 128"
    x, y, x_test, y_test = data
    model = CONTENDERS[contender]().fit(x, y)
    predicted = benchmark.pedantic(model.predict, (x_test,), rounds=3, warmup_rounds=1)
    benchmark.extra_info["rows/s"] = round(len(x_test) / benchmark.stats["median"])
    benchmark.extra_info["error"] = compute_error_percent(predicted, y_test)
