"""Reruns sections 4 and 5 of Fukushima (2007) on MNIST: python bench/paper_experiments.py

The paper's figures are for ETL1, another data set, so they show trends and are not reproduced.
"""

from copy import copy
from dataclasses import replace

import numpy as np
from sklearn.neighbors import KNeighborsClassifier

from data import load_mnist, select_first_per_class
from ivnet import NeocognitronClassifier
from measure import compute_error_percent, print_row

# θ_L: the paper's errors with and without lines, its references and its segments.
ETL1_SWEEP = {
    0.0: (1.02, 1.52, 160, 1294),
    0.6: (1.00, 1.48, 161, 1312),
    0.8: (1.00, 1.30, 313, 6131),
    0.85: (0.80, 1.26, 642, 28_457),
    0.9: (0.76, 1.22, 1881, 231_321),
    0.95: (0.82, 1.22, 4195, 921_569),
    1.0: (0.80, 1.22, 5000, 1_247_500),
}
NEIGHBOR_COUNTS = (1, 3, 5)


def disable_adjusting(model, **changes):
    """Return a copy without eliminated segments. Initial learning is unaffected, so no refit."""
    variant, readout = copy(model), model.model_.readout
    search = replace(readout.search, eliminated_subsets=model.eliminated_[:0], **changes)
    variant.model_ = replace(model.model_, readout=replace(readout, search=search))
    return variant


def disable_lines(model):
    return disable_adjusting(model, order=1)


def predict_by_knn(model, images):
    """Yield the votes of the 1, 3 and 5 nearest references; a tied vote goes to the nearest."""
    top = np.concatenate(
        [
            model.layer_responses(batch)["S4"].max(axis=(2, 3))
            for batch in np.array_split(images, len(images) // 200)
        ]
    )
    ranked = model.reference_labels_[
        np.argsort(-top, axis=1, kind="stable")[:, : max(NEIGHBOR_COUNTS)]
    ]
    for k in NEIGHBOR_COUNTS:
        votes = (ranked[:, :k, None] == ranked[:, None, :k]).sum(axis=2)
        yield ranked[np.arange(len(ranked)), votes.argmax(axis=1)]


def compare_readouts(model, x, y, x_test, y_test):
    print_row(
        "read-out", "test error %", "training errors", "ETL1: test error %", "ETL1: training errors"
    )
    triplets = NeocognitronClassifier.paper(order=3).fit(x, y)
    for name, variant, *etl1 in (
        ("lines", model, 1.02, 0),
        ("lines, not adjusted", disable_adjusting(model), 1.06, 6),
        ("conventional", disable_lines(model), 1.52, 1),
        (
            "lines, no extrapolation",
            NeocognitronClassifier.paper(extrapolate=False).fit(x, y),
            "",
            "",
        ),
        ("triplets", triplets, 1.04, ""),
    ):
        print_row(
            name,
            compute_error_percent(variant.predict(x_test), y_test),
            np.sum(variant.predict(x) != y),
            *etl1,
        )
    half = select_first_per_class(y_test, 500)
    exchanged = NeocognitronClassifier.paper().fit(x_test[half], y_test[half])
    error_count = np.sum(exchanged.predict(x_test[half]) != y_test[half])
    print_row(
        "lines, sets exchanged",
        compute_error_percent(exchanged.predict(x), y),
        error_count,
        1.04,
        0,
    )


def main():
    x, y, x_test, y_test = load_mnist(5000)
    model = NeocognitronClassifier.paper().fit(x, y)
    print(f"planes {model.n_planes_}, {model.n_iter_} rounds, {len(model.eliminated_)} eliminated")
    print("ETL1: planes (16, 43, 133, 160), 6 rounds, 16 eliminated\n")
    compare_readouts(model, x, y, x_test, y_test)

    print()
    print_row("θ_L", "lines %", "no lines %", "references", "segments", "ETL1: the same four")
    for threshold, etl1 in ETL1_SWEEP.items():
        swept = NeocognitronClassifier.paper(threshold=threshold).fit(x, y) if threshold else model
        errors = [
            compute_error_percent(classifier.predict(x_test), y_test)
            for classifier in (swept, disable_lines(swept))
        ]
        print_row(threshold, *errors, swept.n_planes_[-1], swept.n_segments_, etl1)

    print()
    print_row("k nearest", "k = 1, 3, 5: error %", "ETL1")
    for name, source, etl1 in (
        ("training patterns", swept, (1.22, 1.32, 1.42)),
        ("references", model, (1.52, 2.76, 3.56)),
    ):
        print_row(
            name,
            [compute_error_percent(votes, y_test) for votes in predict_by_knn(source, x_test)],
            etl1,
        )
    pixels = load_mnist(5000).flatten_samples()
    knn_models = [
        KNeighborsClassifier(k, metric="cosine").fit(pixels.x_train, y) for k in NEIGHBOR_COUNTS
    ]
    errors = [
        compute_error_percent(classifier.predict(pixels.x_test), y_test)
        for classifier in knn_models
    ]
    print_row("raw pixels", errors, (16.40, 15.48, 14.98))


if __name__ == "__main__":
    main()
