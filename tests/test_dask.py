"""Two single-threaded Dask workers on loopback give the same results as one process."""

import os
import re
from pathlib import Path
from unittest.mock import patch

import joblib
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.model_selection import GridSearchCV

from ivnet import NeocognitronClassifier
from ivnet._utils.threads import count_threads

da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")

DASK_PAGE = Path(__file__).parents[1] / "docs/dask.md"


@pytest.fixture(scope="module")
def client():
    with (
        patch.dict(os.environ),  # Dask sets OMP_NUM_THREADS in the parent process, so restore it.
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def test_distributed_grid_search_matches_local_scores(client, rows):
    X, y = rows

    def compute_scores():
        grid = {"order": [1, 8], "ridge": [0.1, 1]}
        search = GridSearchCV(NeocognitronClassifier(augment=0), grid, cv=2, scoring="neg_log_loss")
        return search.fit(X[:200], y[:200]).cv_results_["mean_test_score"]

    with distributed.get_task_stream() as task_stream, joblib.parallel_config("dask", n_jobs=-1):
        distributed_scores = compute_scores()
    assert task_stream.data
    assert_array_equal(distributed_scores, compute_scores())


def test_map_blocks_matches_local_probabilities(client, fitted, rows):
    X = rows[0][:90]
    chunked = da.from_array(X, chunks=(30, -1))
    probabilities = chunked.map_blocks(fitted.predict_proba, chunks=(30, 10), meta=np.empty((0, 0)))
    assert_array_equal(probabilities.compute(), fitted.predict_proba(X))


def load_documented_function(name):
    """Execute the first Python block of `DASK_PAGE`, and return its function `name`."""
    source = re.search(r"```python\n(.*?)```", DASK_PAGE.read_text(encoding="utf-8"), re.DOTALL)[1]
    namespace = {"__name__": "recipe"}
    exec(source, namespace)
    return namespace[name]


@pytest.mark.parametrize("sample_shape", [(8, 8), (64,)])
@pytest.mark.parametrize("label_type", [int, str, object])
def test_documented_recipe_accepts_empty_chunks_and_any_label_type(
    client, digits, sample_shape, label_type
):
    predict_chunks = load_documented_function("predict_chunks")
    images, labels = digits
    X, y = images[:30].reshape(30, *sample_shape), labels[:30]
    if label_type is not int:
        y = np.char.add("digit ", y.astype(str)).astype(label_type)
    model = NeocognitronClassifier(max_planes=8, augment=0).fit(X, y)
    chunked = da.from_array(X, chunks=((0, 20, 0, 10), *sample_shape))
    masked = chunked[da.arange(30, chunks=10) >= 15]  # Its chunk sizes are unknown.
    for dask_samples, local_samples in (chunked, X), (masked, X[15:]):
        predictions = predict_chunks(model, dask_samples)
        assert predictions.dtype == model.classes_.dtype
        assert_array_equal(predictions.compute(), model.predict(local_samples), strict=True)


def test_each_task_uses_one_thread(client):
    futures = [
        client.submit(count_threads, None, workers=[worker], pure=False)
        for worker in client.nthreads()
    ]
    assert client.gather(futures) == [1, 1]
    with joblib.parallel_config("dask", n_jobs=-1):
        thread_counts = joblib.Parallel()(joblib.delayed(count_threads)(None) for _ in range(4))
    assert thread_counts == [1] * 4
