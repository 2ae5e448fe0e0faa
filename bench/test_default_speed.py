"""The default classifiers beside CNNs and an SVM: pytest bench/test_default_speed.py

Add --benchmark-json=FILE, and curves.py plots the training runs. ivnet's errors are the mean of
three seeds.
"""

from functools import partial

import numpy as np
import pytest
from sklearn.model_selection import train_test_split
from sklearn.svm import SVC

from data import load_fashion, load_images, load_letter, load_mnist, load_usps
from ivnet import InterpolatingVectorClassifier, NeocognitronClassifier
from measure import compute_error_percent
from peers import cnn, engines

PHOTO_EPOCHS = {"meters": 80, "signs": 20, "photos": 30, "omniglot": 40}
# Each data set, with the CNN's epochs and the strength of its distortions.
IMAGES = {
    "MNIST 300": (lambda: load_mnist(300), 200, 0.2),
    "MNIST 1000": (lambda: load_mnist(1000), 60, 0.2),
    "MNIST 5000": (lambda: load_mnist(5000), 30, 0.15),
    "MNIST 60000": (load_mnist, 4, 0.12),
    "USPS": (load_usps, 20, 0.12),
    "Fashion 5000": (lambda: load_fashion(5000), 30, 0.12),
    "Fashion 60000": (load_fashion, 4, 0),
    **{name: (partial(load_images, name), epochs, 0.12) for name, epochs in PHOTO_EPOCHS.items()},
}
EARLY_EPOCHS = {"MNIST 5000": 5, "MNIST 60000": 1}
FIT_CASES = [
    *((name, contender) for name in IMAGES for contender in ("ivnet", "cnn")),
    *((name, "small-cnn") for name in IMAGES if name.startswith("MNIST")),
    *((name, "early-cnn") for name in EARLY_EPOCHS),
]
# The setting for speed that docs/performance.md gives.
FAST_PARAMS = {"max_planes": 32, "n_components": 48, "order": 12, "margin": 0.2}
VECTORS = {
    "letter": load_letter,
    "USPS": lambda: load_usps().flatten_samples(),
    "MNIST": lambda: load_mnist(5000).flatten_samples(),
}


@pytest.mark.parametrize(("name", "contender"), FIT_CASES)
def test_fit(benchmark, name, contender):
    benchmark.group = f"fit: {name}"
    load_split, epochs, distortion = IMAGES[name]
    x, y, x_test, y_test = load_split()
    if contender == "ivnet":
        unfitted, models = (NeocognitronClassifier(random_state=seed) for seed in range(3)), []
        benchmark.pedantic(lambda: models.append(next(unfitted).fit(x, y)), rounds=3)
        predicted = np.array([model.predict(x_test) for model in models])
    else:
        build = cnn.build_small if contender == "small-cnn" else cnn.build_tuned
        epochs = EARLY_EPOCHS[name] if contender == "early-cnn" else epochs
        if name in PHOTO_EPOCHS:
            x, x_test = cnn.normalize_images(x), cnn.normalize_images(x_test)
        model = benchmark.pedantic(cnn.train_model, (build, x, y, epochs, distortion), rounds=1)
        predicted = cnn.compute_outputs(model, x_test).argmax(axis=1)
    benchmark.extra_info["error"] = compute_error_percent(predicted, y_test)


@pytest.fixture(scope="module")
def models():
    return {
        f"ivnet-{name}{count}": NeocognitronClassifier(**params).fit(*load_mnist(count)[:2])
        for name, params in (("", {}), ("fast-", FAST_PARAMS))
        for count in (5000, 60_000)
    }


@pytest.mark.parametrize(
    "contender",
    [
        *(f"ivnet-{name}{count}" for name in ("", "fast-") for count in (60_000, 5000)),
        *engines.ENGINES,
        *(f"small-{engine}" for engine in ("onnxruntime", "openvino-f32", "openvino-int8")),
    ],
)
def test_predict(benchmark, models, contender):
    benchmark.group = "predict 8,192 digits"
    _, _, x_test, y_test = load_mnist()
    images = x_test[:8192]
    if contender in models:
        benchmark.pedantic(models[contender].predict, (images,), rounds=9, warmup_rounds=1)
        benchmark.extra_info["error"] = compute_error_percent(
            models[contender].predict(x_test), y_test
        )
    else:
        build = cnn.build_small if contender.startswith("small") else cnn.build_tuned
        run_inference = engines.compile_fastest(
            contender.removeprefix("small-"),
            build(28, 10).eval(),
            cnn.to_input(images),
            (8, 32, 128),
        )
        benchmark.pedantic(run_inference, rounds=5)
    benchmark.extra_info["images/s"] = round(len(images) / benchmark.stats["median"])


@pytest.mark.parametrize("contender", ["ivnet-5000", "ivnet-60000", "onnxruntime"])
def test_one_at_a_time(benchmark, models, contender):
    benchmark.group = "predict 1,000 digits one at a time"
    images = load_mnist().x_test[:1000]
    if contender in models:
        benchmark(lambda: [models[contender].predict(image) for image in images[:, None]])
    else:
        inputs = cnn.to_input(images)[:, None]
        benchmark(
            engines.compile_model(contender, cnn.build_tuned(28, 10).eval(), inputs[0]), inputs
        )


@pytest.mark.parametrize("contender", ["ivnet", "svc"])
@pytest.mark.parametrize("name", VECTORS)
def test_vectors(benchmark, name, contender):
    benchmark.group = f"fit and predict vectors: {name}"
    x, y, x_test, y_test = VECTORS[name]()
    x, x_test = x.astype(np.float64), x_test.astype(np.float64)
    models = (
        (InterpolatingVectorClassifier(random_state=seed) for seed in range(3))
        if contender == "ivnet"
        else iter([SVC(C=10, gamma=tune_gamma(x, y))] * 3)
    )
    predicted = []
    benchmark.pedantic(lambda: predicted.append(next(models).fit(x, y).predict(x_test)), rounds=3)
    benchmark.extra_info["error"] = compute_error_percent(np.array(predicted), y_test)


def tune_gamma(x, y):
    """Return the multiple of scikit-learn's default that is best on a held-out quarter."""
    x, x_held, y, y_held = train_test_split(x, y, random_state=0)
    gammas = np.array([0.5, 1, 2, 4, 8, 16]) / (x.shape[1] * x.var())
    return max(gammas, key=lambda gamma: SVC(C=10, gamma=gamma).fit(x, y).score(x_held, y_held))
