"""Few-shot, imbalanced and incremental accuracy: python bench/default_accuracy.py"""

from functools import partial

import numpy as np
from PIL import Image, ImageDraw
from sklearn import datasets
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, log_loss
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from data import load_fashion, load_images, load_letter, load_mnist, load_usps
from ivnet import InterpolatingVectorClassifier, NeocognitronClassifier
from measure import compute_error_percent, print_row
from peers import cnn

RNG = np.random.default_rng(0)


class NearestCentroid:
    """A replacement for scikit-learn's, which raises on classes of one sample."""

    def fit(self, x, y):
        self.classes = np.unique(y)
        self.means = np.array([x[y == label].mean(axis=0) for label in self.classes])
        return self

    def predict(self, x):
        return self.classes[
            (np.square(self.means).sum(axis=1) - 2 * x @ self.means.T).argmin(axis=1)
        ]


def evaluate_random_subsets(models, split, counts, repeat_count):
    """Return each model's balanced error when fitted on `counts[label]` samples per class."""
    x, y, x_test, y_test = split
    test_indices, errors = np.flatnonzero(np.isin(y_test, list(counts)))[:2000], []
    for _ in range(repeat_count):
        indices = np.concatenate(
            [
                RNG.choice(np.flatnonzero(y == label), n, replace=False)
                for label, n in counts.items()
            ]
        )
        predictions = (
            model.fit(x[indices], y[indices]).predict(x_test[test_indices]) for model in models
        )
        errors.append(
            [
                100 - 100 * balanced_accuracy_score(y_test[test_indices], predicted)
                for predicted in predictions
            ]
        )
    return " / ".join(f"{value:.1f}" for value in np.mean(errors, axis=0))


def evaluate_small_tabular():
    print_row("5-fold error %", "ivnet, unscaled", "SVC, standardised")
    for name, (x, y) in {
        "iris": datasets.load_iris(return_X_y=True),
        "wine": datasets.load_wine(return_X_y=True),
        "breast cancer": datasets.load_breast_cancer(return_X_y=True),
        "two moons": datasets.make_moons(1000, noise=0.2, random_state=0),
    }.items():
        models = InterpolatingVectorClassifier(), make_pipeline(StandardScaler(), SVC(C=10))
        print_row(
            name, *(f"{100 - 100 * cross_val_score(model, x, y).mean():.1f}" for model in models)
        )


def evaluate_embeddings():
    print_row("ivnet / logistic regression / centroid", "1 label", "5 labels", "20 labels")
    models = InterpolatingVectorClassifier(), LogisticRegression(max_iter=500), NearestCentroid()
    for name, (x, y, x_test, y_test) in {
        "MNIST": load_mnist(20_000),
        "Fashion": load_fashion(20_000),
    }.items():
        backbone = cnn.train_model(cnn.build_tuned, x[y < 5], y[y < 5], epochs=3, distortion=0.12)[
            :-1
        ]
        split = (
            cnn.compute_outputs(backbone, x[:5000]),
            y[:5000],
            cnn.compute_outputs(backbone, x_test[:3000]),
            y_test[:3000],
        )
        print_row(
            name,
            *(
                evaluate_random_subsets(models, split, dict.fromkeys(range(5, 10), n), 40)
                for n in (1, 5, 20)
            ),
        )


def evaluate_few_shot_and_imbalanced():
    # The errors are class-averaged, so rare classes count as much as common ones.
    balanced = partial(InterpolatingVectorClassifier, balance=0.75)
    print_row(
        "default / order=1", "1 each", "5 each", "20 each", "two classes, 5 each", "200 each, one 5"
    )
    for name, estimator, split, repeat_count in (
        ("MNIST images", NeocognitronClassifier, load_mnist(), 8),
        ("USPS pixels", balanced, load_usps().flatten_samples(), 30),
        ("letter", balanced, load_letter(), 30),
    ):
        classes = np.unique(split.y_train)
        class_counts = [dict.fromkeys(classes, n) for n in (1, 5, 20)]
        class_counts += [
            {classes[3]: 5, classes[8]: 5},
            dict.fromkeys(classes, 200) | {classes[8]: 5},
        ]
        print_row(
            name,
            *(
                evaluate_random_subsets(
                    (estimator(), estimator(order=1)), split, counts, repeat_count
                )
                for counts in class_counts
            ),
        )


def evaluate_incremental():
    x, y, x_test, y_test = load_mnist(5000)
    print_row("partial_fit", "error %")
    for name, batches in {
        "digits 0–7, then 8–9": [y < 8, y >= 8],
        "batches of 32": [slice(first, first + 32) for first in range(0, 5000, 32)],
        "one digit at a time": [y == digit for digit in range(10)],
        "one image, then the rest": [slice(1), slice(1, None)],
    }.items():
        model = NeocognitronClassifier()
        for batch in batches:
            model.partial_fit(x[batch], y[batch])
        print_row(name, compute_error_percent(model.predict(x_test), y_test))


def evaluate_small_first_batch():
    print_row("error % from 500 images", "one fit", "10, and then 490")
    splits = {name: load_images(name) for name in ("meters", "signs", "photos", "omniglot")}
    for name, (x, y, x_test, y_test) in (
        {"MNIST": load_mnist(), "Fashion": load_fashion()} | splits
    ).items():
        errors = []
        for seed in range(3):
            indices = np.random.default_rng(seed).permutation(len(y))[:500]
            images, labels = [x[index] for index in indices], y[indices]
            batch_model, incremental_model = (
                NeocognitronClassifier(random_state=seed) for _ in range(2)
            )
            batch_model.fit(images, labels)
            incremental_model.partial_fit(images[:10], labels[:10]).partial_fit(
                images[10:], labels[10:]
            )
            errors.append(
                [
                    compute_error_percent(model.predict(x_test), y_test)
                    for model in (batch_model, incremental_model)
                ]
            )
        print_row(name, *(f"{value:.1f}" for value in np.mean(errors, axis=0)))


def evaluate_one_shot():
    split = load_images("omniglot")
    class_subsets = [RNG.choice(np.unique(split.y_train), 20, replace=False) for _ in range(40)]
    errors = [
        evaluate_random_subsets([NeocognitronClassifier()], split, dict.fromkeys(classes, 1), 1)
        for classes in class_subsets
    ]
    print_row(
        "omniglot, 20 classes of one image: error %", f"{np.mean(list(map(float, errors))):.1f}"
    )


def simulate_photo(digit):
    """Draw `digit` at a random size and position on a noisy, unevenly lit gray background."""
    size = RNG.integers(40, 110)
    foreground = (
        np.asarray(Image.fromarray(digit).resize((size, size), Image.Resampling.BICUBIC)) / 255
    )
    top, left = RNG.integers(160 - size), RNG.integers(200 - size)
    page = np.pad(foreground, ((top, 160 - size - top), (left, 200 - size - left)))
    y, x = np.ogrid[-1:1:160j, -1:1:200j]
    illumination = 1 - 0.1 * (RNG.uniform(-1, 1) * x + RNG.uniform(-1, 1) * y + x * x + y * y)
    return (
        (255 * (0.7 - 0.55 * page) * illumination + RNG.normal(0, 5, page.shape))
        .clip(0)
        .astype(np.uint8)
    )


def draw_scribble(vertex_count):
    image = Image.new("L", (112, 112))
    ImageDraw.Draw(image).line(RNG.integers(12, 100, 2 * vertex_count).tolist(), 255, width=9)
    return np.asarray(image.reduce(4))


def evaluate_confidence_and_robustness():
    x, y, x_test, y_test = load_mnist(5000)
    model = NeocognitronClassifier().fit(x, y)
    probabilities = model.predict_proba(x_test)
    is_wrong = probabilities.argmax(axis=1) != y_test
    least_confident = np.argsort(probabilities.max(axis=1))[: len(is_wrong) // 100]
    print_row("log loss", f"{log_loss(y_test, probabilities):.4f}")
    print_row(
        "errors among the least confident 1%",
        f"{is_wrong[least_confident].sum()} of {is_wrong.sum()}",
    )
    print_row("error %, clean", compute_error_percent(model.predict(x_test), y_test))
    print_row(
        "error %, photographed",
        compute_error_percent(model.predict(list(map(simulate_photo, x_test))), y_test),
    )
    print_row("not digits", "median confidence", "fraction above 0.9")
    for name, images in {
        "blank": np.zeros((1, 28, 28)),
        "noise": RNG.random((1000, 28, 28)),
        "salt noise": RNG.random((1000, 28, 28)) > 0.9,
        **{
            f"scribbles of {n - 1} strokes": [draw_scribble(n) for _ in range(1000)]
            for n in (5, 8, 15)
        },
    }.items():
        confidence = model.predict_proba(images).max(axis=1)
        print_row(name, f"{np.median(confidence):.2f}", f"{np.mean(confidence > 0.9):.1%}")


if __name__ == "__main__":
    for benchmark in (
        evaluate_small_tabular,
        evaluate_incremental,
        evaluate_small_first_batch,
        evaluate_one_shot,
        evaluate_confidence_and_robustness,
        evaluate_embeddings,
        evaluate_few_shot_and_imbalanced,
    ):
        benchmark()
        print()
