"""Section 4 of the TAM paper: learn 26 clean letters, then read damaged ones.

Usage: python bench/tam_paper.py [--trials 30] [--picture docs/images/tam-letters.png]
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.pipeline import make_pipeline

from ivnet import GaborFeatures, NeocognitronClassifier, TAMClassifier
from tam_letters import LETTERS, draw_letters, remove_pixels, rotate_images, shear_images


def create_paper_pipeline(seed, **overrides):
    network = TAMClassifier.paper(random_state=seed, **overrides)
    return make_pipeline(GaborFeatures.paper(), network)


MODELS = {
    "paper, 2 epochs": lambda seed: create_paper_pipeline(seed, epochs=2),
    "paper, 5 epochs": lambda seed: create_paper_pipeline(seed, epochs=5),
    "paper, ρ up to 1,000": lambda seed: create_paper_pipeline(seed, epochs=5, max_vigilance=1000),
    "default TAM": lambda seed: make_pipeline(GaborFeatures(), TAMClassifier(random_state=seed)),
    "neocognitron": lambda seed: NeocognitronClassifier(random_state=seed),
}


def generate_test_images(letters, seed):
    """Return each condition's 26 images. The seed chooses which pixels are removed."""
    rng = np.random.default_rng(seed)
    return {
        "clean": letters,
        **{
            f"{fraction:.0%} removed": remove_pixels(letters, fraction, rng)
            for fraction in (0.1, 0.2, 0.3)
        },
        **{f"turned {degrees}°": rotate_images(letters, degrees) for degrees in (90, 180, 270)},
        "slanted 15° left": shear_images(letters, -15),
        "slanted 15° right": shear_images(letters, 15),
    }


def measure_recognition_rates(make_model, letters, trials):
    """Return the accuracy in %, as conditions × letters. Each trial has its own training order."""
    hits = []
    for seed in range(trials):
        model = make_model(seed).fit(letters, LETTERS)
        test_images = generate_test_images(letters, seed).values()
        hits.append([model.predict(images) == LETTERS for images in test_images])
    return 100 * np.mean(hits, axis=0)


def print_report(rates, conditions):
    print("| % correct |", " | ".join(rates), "|")
    print("|---" * (len(rates) + 1) + "|")
    for row, condition in enumerate(conditions):
        means = (f"{table[row].mean():.1f}" for table in rates.values())
        print(f"| {condition} |", " | ".join(means), "|")
    for name, table in rates.items():
        rate = dict(zip(conditions, table, strict=True))
        print(f"\n{name}")
        print(f"  clean, above 60%: {np.sum(rate['clean'] > 60)} letters")
        print(f"  20% removed, under 40%: {np.sum(rate['20% removed'] < 40)} letters")
        for condition in conditions[1:]:
            best = np.argsort(-rate[condition], kind="stable")[:8]
            print(f"  {condition}:", *(f"{LETTERS[i]} {rate[condition][i]:.0f}" for i in best))


def plot_rates(rates, test_images, path):
    figure = Figure(figsize=(11, 14.5), layout="constrained")
    gallery, *panels = figure.subplots(len(rates) + 1)
    shown = ["clean", "20% removed", "slanted 15° right"]
    rows = [np.hstack(np.pad(test_images[name], ((0, 0), (1, 1), (1, 1)))) for name in shown]
    extent = (0, len(LETTERS), len(shown) - 0.5, -0.5)
    gallery.imshow(np.vstack(rows), cmap="gray_r", extent=extent, interpolation="none")
    gallery.set(xticks=[], yticks=range(len(shown)), yticklabels=shown, anchor="S")
    gallery.set_title("Percent of trials in which each letter is read correctly")
    for axes, (name, table) in zip(panels, rates.items(), strict=True):
        axes.imshow(table, cmap="Blues", vmin=0, vmax=100, aspect="auto")
        axes.set_xticks(range(len(LETTERS)), LETTERS)
        axes.set_yticks(range(len(test_images)), test_images)
        axes.set_title(name, loc="left")
        for (row, column), rate in np.ndenumerate(table):
            color = "white" if rate > 55 else "black"
            axes.text(column, row, f"{rate:.0f}", ha="center", va="center", size=8, color=color)
    figure.savefig(path, dpi=90, bbox_inches="tight")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=30)
    parser.add_argument(
        "--picture", type=Path, dest="output_path", help="where to plot each letter's rates"
    )
    arguments = parser.parse_args()
    letters = draw_letters()
    test_images = generate_test_images(letters, 0)
    rates = {
        name: measure_recognition_rates(make_model, letters, arguments.trials)
        for name, make_model in MODELS.items()
    }
    print_report(rates, list(test_images))
    if arguments.output_path:
        plot_rates(rates, test_images, arguments.output_path)


if __name__ == "__main__":
    main()
