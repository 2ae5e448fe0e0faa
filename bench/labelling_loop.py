"""The figures of docs/labelling.md: python bench/labelling_loop.py [--held-out] [PART...]"""

import sys
from copy import copy

import numpy as np

from data import load_images, load_mnist
from ivnet import NeocognitronClassifier, labelling
from measure import compute_error_percent, measure_seconds, print_row

HELD_OUT = "--held-out" in sys.argv


def load_photos():
    x, y, x_test, y_test = load_images("photos")
    if not HELD_OUT:
        return x, y, x_test, y_test
    train, test = np.split(np.random.default_rng(0).permutation(len(y)), [4000])
    return select_samples(x, train), y[train], select_samples(x, test), y[test]


def select_samples(x, indices):
    return [x[index] for index in indices]


def replace_random_labels(y, count, rng):
    """Return `y` with `count` labels changed, and their indices."""
    corrupted, y = rng.choice(len(y), count, replace=False), y.copy()
    y[corrupted] = (y[corrupted] + rng.integers(1, 10, count)) % 10
    return y, corrupted


def evaluate_subset(indices, x, y, x_test, y_test):
    return compute_error_percent(
        NeocognitronClassifier().fit(select_samples(x, indices), y[indices]).predict(x_test), y_test
    )


def measure_suggest():
    print_row(
        "5 labels a class", "error %: suggested", "random", "random, 5 of each class", "seconds"
    )
    for name, split in ("MNIST", load_mnist(held_out=HELD_OUT)), ("photos", load_photos()):
        x, y = split[:2]
        n, errors = 5 * len(set(y)), []
        for seed in range(6):
            order = np.random.default_rng(seed).permutation(len(y))
            stratified = np.concatenate([order[y[order] == label][:5] for label in set(y)])
            suggested = order[labelling.suggest(select_samples(x, order), n)]
            errors.append(
                [evaluate_subset(indices, *split) for indices in (suggested, order[:n], stratified)]
            )
        time = measure_seconds(lambda x=x, n=n: labelling.suggest(x, n))
        print_row(name, *np.mean(errors, axis=0).round(2), f"{time:.1f}")


def measure_suspects():
    x, y, *_ = load_mnist()
    print_row("planted among the first 60", "time, in fits")
    for seed in range(5):
        rng = np.random.default_rng(seed + 100 * HELD_OUT)
        indices = rng.choice(len(y), 2000, replace=False)
        labels, corrupted = replace_random_labels(y[indices], 60, rng)
        data = x[indices], labels
        hit_count = np.isin(labelling.suspects(*data)[:60], corrupted).sum()
        time = measure_seconds(lambda data=data: labelling.suspects(*data))
        print_row(
            hit_count,
            round(time / measure_seconds(lambda data=data: NeocognitronClassifier().fit(*data)), 1),
        )


def measure_threshold():
    x, y, x_test, y_test = load_mnist(300, HELD_OUT)
    model, rng = NeocognitronClassifier().fit(x, y), np.random.default_rng(0)
    confidences, is_wrong = model.predict_proba(x_test).max(axis=1), model.predict(x_test) != y_test
    print_row(
        "error allowed",
        "labels",
        "% of splits with a threshold",
        "% of those that hold",
        "accepted %",
    )
    for max_error, count in (0.01, 500), (0.01, 2000), (0.005, 2000):
        outcomes = []
        for _ in range(100):
            calibration, test = np.split(rng.permutation(len(y_test)), [count])
            try:
                min_confidence = labelling.threshold(
                    model, x_test[calibration], y_test[calibration], max_error
                )
            except ValueError:
                continue
            accepted = is_wrong[test][confidences[test] >= min_confidence]
            outcomes.append([accepted.mean() <= max_error, len(accepted) / len(test)])
        print_row(max_error, count, len(outcomes), *(100 * np.mean(outcomes, axis=0)).round())


def measure_forget():
    print_row(
        "MNIST",
        "wrong labels given: before, after",
        "error %: after, never seen",
        "forget, rename s",
    )
    for n in 2000, 60_000:
        x, y, x_test, y_test = load_mnist(n, HELD_OUT)
        y, corrupted = replace_random_labels(y, 100, np.random.default_rng(0))
        model = NeocognitronClassifier().fit(x, y)
        edited = copy(model).forget(corrupted)
        clean = NeocognitronClassifier().fit(np.delete(x, corrupted, 0), np.delete(y, corrupted))
        memorized = [
            (variant.predict(x[corrupted]) == y[corrupted]).sum().item()
            for variant in (model, edited)
        ]
        errors = [
            compute_error_percent(variant.predict(x_test), y_test) for variant in (edited, clean)
        ]
        times = [
            measure_seconds(lambda model=model, corrupted=corrupted: copy(model).forget(corrupted)),
            measure_seconds(lambda model=model: copy(model).rename({1: 7})),
        ]
        print_row(n, memorized, errors, np.round(times, 2))


if __name__ == "__main__":
    selected = set(sys.argv[1:]) - {"--held-out"}
    for benchmark in measure_suggest, measure_suspects, measure_threshold, measure_forget:
        if not selected or benchmark.__name__.removeprefix("measure_") in selected:
            benchmark()
