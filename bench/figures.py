"""Redraws the images in docs/images from MNIST: python bench/figures.py"""

import sys
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

import ivnet
from data import load_mnist
from ivnet import pages, plot

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import synthetic_pages

OUTPUT_DIRECTORY = Path(__file__).parents[1] / "docs" / "images"


def save_figure(name, figure, dpi=130):
    """Save `figure` with a palette, which reduces the file to a third of the size."""
    buffer = BytesIO()
    figure.savefig(buffer, dpi=dpi)
    image = Image.open(buffer).convert("RGB").quantize(128, Image.Quantize.MAXCOVERAGE)
    image.save(OUTPUT_DIRECTORY / f"{name}.png", optimize=True)


def render_field(text, x, y):
    """Render `text` from MNIST digits and dots."""
    dot = np.zeros((28, 9), np.uint8)
    dot[21:24, 3:6] = 255
    glyphs = [
        dot if character == "." else x[y == int(character)][index][:, 4:24]
        for index, character in enumerate(text)
    ]
    line = Image.fromarray(255 - np.pad(np.hstack(glyphs), 4))
    return line.resize((3 * line.width, 3 * line.height), Image.Resampling.BICUBIC)


def plot_table(reader, x, y):
    """Plot the predictions for a synthetic photo of a table."""
    blank = synthetic_pages.draw_table([[""] * 5] * 7, [90, 240, 150, 150, 150], 66)
    page, texts = blank.image(), synthetic_pages.generate_numbers(7, 5, seed=3, max_digits=2)
    for (row, column), text in np.ndenumerate(np.array(texts, object)):
        text = (
            str(row + 1) if column == 0 else f"{4 * row + 3}.{row + 2}.26" if column == 1 else text
        )
        if text:
            field = render_field(text, *(array[150 * (5 * row + column) :] for array in (x, y)))
            field = field.reduce(2)
            corner = np.int64(blank.centers[row, column] - np.divide(field.size, 2)).tolist()
            page.paste(30, corner, ImageOps.invert(field))
    distortions = {"tilt": 5, "perspective": 0.08, "bend": 12, "shadow": 0.35}
    photo = synthetic_pages.simulate_photo(
        blank._replace(pixels=np.array(page)[:1000]), 2, **distortions
    ).pixels
    table = pages.tables(photo)[0]
    results = reader.read([cell for row in table.cells for cell in row])
    return plot.cells(
        photo, table.corners, *zip(*((r.text, r.confidence) for r in results), strict=True)
    )


def main():
    x, y, x_test, y_test = load_mnist()
    reader = ivnet.FieldReader.digits()
    save_figure(
        "field", plot.fields(reader, render_field("24.06.1987", x_test, y_test), examples=2)
    )
    save_figure("table", plot_table(reader, x_test, y_test), dpi=70)
    model = ivnet.NeocognitronClassifier().fit(x, y)
    save_figure("layers", plot.layers(model, x_test[4]))
    save_figure("mistakes", plot.mistakes(model, x_test, y_test, most=16))
    # For four digits, the first test image with low confidence.
    is_uncertain = model.predict_proba(x_test).max(axis=1) < 0.95
    indices = [np.flatnonzero(is_uncertain & (y_test == digit))[0] for digit in (2, 4, 5, 7)]
    save_figure("explanation", plot.explanation(model, x_test[indices], x))

    x, y, _, _ = load_mnist(2000)
    paper = ivnet.NeocognitronClassifier.paper().fit(x, y)
    save_figure("eliminated", plot.eliminated_segments(paper, x, most=12))
    # One digit, rotated by several angles: the line through two of them passes near the others.
    digit = Image.fromarray(x_test[0])
    start, end, *probes = (
        np.asarray(digit.rotate(angle, Image.Resampling.BICUBIC)) for angle in (-8, 8, -14, 0, 14)
    )
    save_figure("walk", plot.line_walk(paper, start, end, probes))
    save_figure("gabor", plot.gabor(ivnet.GaborFeatures().fit(x, y), x_test[1]))


if __name__ == "__main__":
    main()
