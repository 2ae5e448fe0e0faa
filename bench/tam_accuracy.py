"""The TAM network's errors on MNIST and on tables: python bench/tam_accuracy.py"""

import time

from sklearn.datasets import load_iris, load_wine
from sklearn.model_selection import RepeatedStratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline

from data import load_letter, load_mnist
from ivnet import GaborFeatures, TAMClassifier


def report_split(name, steps, split):
    model, start = make_pipeline(*steps), time.perf_counter()
    model.fit(split.x_train, split.y_train)
    fitted = time.perf_counter()
    error = 100 * (1 - model.score(split.x_test, split.y_test))
    times = f"fit {fitted - start:.2f} s, predict {time.perf_counter() - fitted:.2f} s"
    print(f"{name}: {error:.2f}% error, {model[-1].n_nodes_} nodes, {times}", flush=True)


def main():
    folds = RepeatedStratifiedKFold(n_splits=10, n_repeats=10, random_state=0)
    for name, load in ("iris", load_iris), ("wine", load_wine):
        for setting, model in ("default", TAMClassifier()), ("paper", TAMClassifier.paper()):
            error = 1 - cross_val_score(model, *load(return_X_y=True), cv=folds).mean()
            print(f"{name}, {setting}: {100 * error:.2f}% error")
    report_split("UCI letter", [TAMClassifier()], load_letter())
    for count in 5000, 60_000:
        report_split(f"MNIST at {count}", [GaborFeatures(), TAMClassifier()], load_mnist(count))
    report_split(
        "MNIST at 5000, paper", [GaborFeatures.paper(), TAMClassifier.paper()], load_mnist(5000)
    )


if __name__ == "__main__":
    main()
