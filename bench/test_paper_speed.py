"""The 2007 network beside dense engines of the same shapes: pytest bench/test_paper_speed.py"""

from copy import copy

import numpy as np
import pytest
import pyximport

from data import load_mnist
from ivnet import NeocognitronClassifier, _core
from ivnet._utils.threads import count_threads
from peers import dense, engines

IMAGE_COUNT = 512


@pytest.fixture(scope="module")
def model():
    return NeocognitronClassifier.paper().fit(*load_mnist(5000)[:2])


@pytest.mark.parametrize("contender", ["ivnet", "one-thread", *engines.FLOAT32, "openvino-bf16"])
def test_predict(benchmark, model, contender):
    benchmark.group = f"2007 network: predict {IMAGE_COUNT} images, planes {model.n_planes_}"
    images = load_mnist().x_test[:IMAGE_COUNT]
    if contender in engines.ENGINES:
        inputs = model.layer_responses(images[:32])["U0"].repeat(IMAGE_COUNT // 32, axis=0)
        run_inference = engines.compile_fastest(
            contender, dense.build_network(model.n_planes_), inputs, (1, 8, 32)
        )
        benchmark.pedantic(run_inference, rounds=3)
    else:
        threaded = copy(model).set_params(n_jobs=1 if contender == "one-thread" else None)
        benchmark.pedantic(threaded.predict, (images,), rounds=9, warmup_rounds=1)
    benchmark.extra_info["images/s"] = round(IMAGE_COUNT / benchmark.stats["median"])


@pytest.mark.parametrize("contender", ["ivnet"])
def test_fit(benchmark, contender):
    """Compare with 10,000 images at the fastest float32 engine's rate: two forward passes."""
    benchmark.group = "2007 network: fit 5,000 images"
    benchmark.pedantic(NeocognitronClassifier.paper().fit, load_mnist(5000)[:2], rounds=1)


@pytest.mark.parametrize("contender", ["ivnet", "cython"])
@pytest.mark.parametrize(("per_class", "rows"), [(17, 25 * 512), (500, 25 * 32)])
def test_line_search(benchmark, contender, per_class, rows):
    first, second = (
        np.add.outer(per_class * np.arange(10), ends).ravel()
        for ends in np.triu_indices(per_class, 1)
    )
    benchmark.group = f"line search: {len(first):,} segments, {rows} positions"
    vectors = np.random.default_rng(0).random((10 * per_class + rows, 64), np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    references, inputs = np.split(vectors, [10 * per_class])
    s = np.einsum("id,jd->ij", inputs, references)
    s_ij = np.einsum("id,jd->ij", references, references)[first, second]

    labels, threads = np.repeat(np.arange(10), per_class), count_threads(None)
    window, no_eliminated = _core.ReceptiveField([[1]], 64, 1), np.empty((0, 3))
    search = _core.ExhaustiveSearch(window, references, labels, 10, 2, True, no_eliminated, threads)
    pyximport.install(language_level=3)
    from peers import line_loop

    pairs = first.astype(np.int32), second.astype(np.int32)
    starts = np.linspace(0, len(first), 11).astype(np.int32)
    searches = {
        "ivnet": lambda: search.search(s, threads),
        "cython": lambda: line_loop.search(s, *pairs, s_ij, starts),
    }
    np.testing.assert_allclose(searches["ivnet"](), searches["cython"](), atol=1e-4)
    benchmark(searches[contender])
