"""Gabor filtering and the TAM network beside their peers: pytest bench/test_tam_speed.py

Each group of the report holds one job, so its ratios come from one run. "maps" are the Gabor maps
of MNIST at 5,000, and "table" is the UCI letter data.
"""

from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest

from data import load_letter, load_mnist
from ivnet import GaborFeatures, TAMClassifier
from tam_peers import ArtlibPeer, NumpyTAM, compute_opencv_contours


@pytest.mark.parametrize("library", ["ivnet", "opencv"])
@pytest.mark.parametrize(("count", "size"), [(1000, 28), (16, 256)])
def test_filtering(benchmark, library, count, size):
    benchmark.group = f"16 contours of {count} images of {size}×{size}"
    images = np.random.default_rng(0).random((count, size, size), np.float32)
    images[:, 0, :2] = 0, 1  # ivnet stretches each image to this range.
    features = GaborFeatures.paper().fit(images)
    with ThreadPoolExecutor(joblib.cpu_count()) as pool:
        filters = {
            "ivnet": lambda: features.contours(images),
            "opencv": lambda: compute_opencv_contours(images, features.filters_, pool).swapaxes(
                0, 1
            ),
        }
        np.testing.assert_allclose(filters["ivnet"]()[-2:], filters["opencv"]()[-2:], atol=1e-4)
        benchmark(filters[library])


MODELS = {
    "ivnet": TAMClassifier,
    "numpy": lambda: NumpyTAM(TAMClassifier()),
    "artlib_fast": lambda: ArtlibPeer(rho=0.0, alpha=1.0),
    "artlib_fine": lambda: ArtlibPeer(rho=0.85, alpha=0.01),
}
ROUNDS = {"ivnet": 5, "numpy": 2, "artlib_fast": 1, "artlib_fine": 1}


@pytest.fixture(scope="module")
def maps():
    x_train, y_train, x_test, y_test = load_mnist(5000)
    features = GaborFeatures().fit(x_train, y_train)
    return features.transform(x_train), y_train, features.transform(x_test), y_test


@pytest.fixture(scope="module")
def table():
    x_train, y_train, x_test, y_test = load_letter()
    classes = np.unique(y_train)
    return x_train, classes.searchsorted(y_train), x_test, classes.searchsorted(y_test)


@pytest.mark.parametrize("library", MODELS)
@pytest.mark.parametrize("kind", ["maps", "table"])
def test_fit(benchmark, request, kind, library):
    benchmark.group = f"fit: {kind}"
    x_train, y_train, _, _ = request.getfixturevalue(kind)
    benchmark.pedantic(lambda: MODELS[library]().fit(x_train, y_train), rounds=ROUNDS[library])


@pytest.mark.parametrize("library", MODELS)
@pytest.mark.parametrize("kind", ["maps", "table"])
def test_predict(benchmark, request, capsys, kind, library):
    benchmark.group = f"predict: {kind}"
    x_train, y_train, x_test, y_test = request.getfixturevalue(kind)
    model = MODELS[library]().fit(x_train, y_train)
    predictions = benchmark.pedantic(model.predict, [x_test], rounds=ROUNDS[library] ** 2)
    benchmark.extra_info["error_percent"] = error = 100 * np.mean(predictions != y_test)
    with capsys.disabled():
        print(f" {kind}, {library}: {error:.2f}% error")
