"""Every call of every estimator, at sizes far from the main benchmarks.

Usage: python bench/scaling.py [samples] [classes] [sides] [columns] [threads] [others]
Each row runs in a new process. Set IVNET_ISA=avx2 to measure that instruction set.
"""

import sys
import tempfile
from copy import copy
from pathlib import Path

import numpy as np
from sklearn.pipeline import make_pipeline

import ivnet
import synthetic
from measure import (
    compute_error_percent,
    get_peak_megabytes,
    measure_seconds,
    print_row,
    run_in_new_process,
)

TEST_COUNT, ADDED_COUNT = 1000, 32
MODELS = {
    "images": ivnet.NeocognitronClassifier,
    "images, paper": ivnet.NeocognitronClassifier.paper,
    "image features": ivnet.NeocognitronFeatures,
    "image features, paper": ivnet.NeocognitronFeatures.paper,
    "image Gabor": ivnet.GaborFeatures,
    "image Gabor + TAM": lambda: make_pipeline(ivnet.GaborFeatures(), ivnet.TAMClassifier()),
    "vectors": ivnet.InterpolatingVectorClassifier,
    "vectors, paper": ivnet.InterpolatingVectorClassifier.paper,
    "vector TAM": ivnet.TAMClassifier,
}
DEFAULT_SIZES = {"images": 28, "vectors": 64}
# Each row is a model, its samples, classes, side or columns, and threads.
SWEEPS = {
    "samples": [
        (name, n, 10, size, None)
        for name, size in DEFAULT_SIZES.items()
        for n in (1, 6000, 60_000, 600_000)
    ],
    "classes": [
        (name, n, n_classes, size, None)
        for name, size in (("images", 50), ("vectors", 64))
        for n, n_classes in ((6000, 2), (6000, 300), (60_000, 3000))
    ]
    + [("images", 600_000, 3000, 50, None)],
    "sides": [("images", 6000, 10, side, None) for side in (8, 64, 256)],
    "columns": [("vectors", 6000, 10, n_features, None) for n_features in (2, 512, 4096)],
    "threads": [(name, 60_000, 10, size, 1) for name, size in DEFAULT_SIZES.items()],
    "others": [
        (name, n, 10, 28 if name.startswith("image") else 64, None)
        for name in MODELS
        if name not in DEFAULT_SIZES
        for n in (6000, 60_000)
        if n == 6000 or not (name.startswith("image") and "paper" in name)  # See memory.py.
    ],
}


def measure_model(name, count, n_classes, size, threads):
    model, generate = (
        MODELS[name](),
        synthetic.generate_images if name.startswith("image") else synthetic.generate_vectors,
    )
    if threads:
        model.set_params(n_jobs=threads)
    y_test = np.arange(TEST_COUNT) * 7 % n_classes
    x_test = generate(y_test, n_classes, size, np.random.default_rng(2), test=True)
    with tempfile.TemporaryDirectory() as directory:
        x, y = synthetic.create_memmap(Path(directory, "x.npy"), generate, count, n_classes, size)
        fit_seconds, memory = measure_seconds(lambda: model.fit(x, y)), get_peak_megabytes()
        predict = model.predict if hasattr(model, "predict") else model.transform
        path = Path(directory, "model.npz")
        calls = [
            hasattr(model, "partial_fit")
            and (lambda: copy(model).partial_fit(x_test[:ADDED_COUNT], y_test[:ADDED_COUNT])),
            lambda: predict(x_test),
            hasattr(model, "predict_proba") and (lambda: model.predict_proba(x_test)),
            hasattr(model, "explain") and (lambda: model.explain(x_test)),
            lambda: predict(x_test[:1]),
            lambda: ivnet.save(model, path),
            lambda: ivnet.load(path),
        ]
        predict(x_test[:1])
        times = [
            f"{1000 * measure_seconds(call, 0.15):,.{2 if call is calls[4] else 1}f}"
            if call
            else ""
            for call in calls
        ]
        error_percent = (
            compute_error_percent(predict(x_test), y_test) if hasattr(model, "predict") else ""
        )
        return (
            f"{fit_seconds:.2f}",
            memory,
            *times,
            f"{path.stat().st_size / 1e6:.1f}",
            error_percent,
        )


if __name__ == "__main__":
    print_row(
        *("model", "samples", "classes", "size", "threads", "fit s", "peak MB", "add 32, ms"),
        *("predict 1,000", "probabilities", "explain", "predict 1", "save", "load"),
        *("file MB", "error %"),
    )
    for sweep in sys.argv[1:] or SWEEPS:
        for case in SWEEPS[sweep]:
            print_row(*(cell or "all" for cell in case), *run_in_new_process(measure_model, *case))
