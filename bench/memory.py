"""Peak memory of whole processes on MNIST: python bench/memory.py

At 60,000 images a round of the 2007 network takes minutes, so it is stopped after two.
"""

import tempfile
from pathlib import Path

import numpy as np

import ivnet
from data import load_mnist
from measure import compute_error_percent, get_peak_megabytes, print_row, run_in_new_process

MODELS = {"default": ivnet.NeocognitronClassifier, "paper": ivnet.NeocognitronClassifier.paper}


def measure_fit(name, count, path):
    x, y, x_test, y_test = load_mnist(count)
    model = MODELS[name]()
    if name == "paper" and count == 60_000:
        model.set_params(max_iter=2)
    model.fit(x, y)
    peak = get_peak_megabytes()
    ivnet.save(model, path)
    return (
        model.n_planes_,
        peak,
        f"{path.stat().st_size / 1e6:.1f}",
        compute_error_percent(model.predict(x_test), y_test),
    )


def measure_predict(path, count):
    """Return the peak megabytes. The input is one broadcast image, so it takes no memory."""
    ivnet.load(path).predict(np.broadcast_to(load_mnist().x_test[0], (count, 28, 28)))
    return get_peak_megabytes()


if __name__ == "__main__":
    print_row(
        "setting",
        "images",
        "planes",
        "fit MB",
        "file MB",
        "error %",
        "MB to predict 2,000 and 20,000",
    )
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "model.ivnet")
        for name in MODELS:
            for count in (5000, 60_000):
                fitted = run_in_new_process(measure_fit, name, count, path)
                peaks = [
                    run_in_new_process(measure_predict, path, n)
                    for n in (2000, 20_000)
                    if count == 5000
                ]
                print_row(name, count, *fitted, peaks)
