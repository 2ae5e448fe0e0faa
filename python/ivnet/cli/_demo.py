"""``ivnet demo``: a tour on generated forms, and on the 8×8 digits of scikit-learn."""

import shlex
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw
from sklearn.datasets import load_digits

from ivnet import FieldReader, NeocognitronClassifier
from ivnet.cli._console import print_lines, print_table

# The first of the 1,797 digits are the training set, and the rest the test set.
_TRAIN_SIZE = 1000
# The largest pixel value in that data.
_MAX_PIXEL_VALUE = 16
_AMOUNT = "4,086.25"
_SHADES = "  .:+*#@@"


def run_demo(export: Path | None) -> None:
    """Read forms and a field. Then train on nine digits, add the tenth, test and explain."""
    digits = load_digits()
    images, labels = digits.images, digits.target
    if export:
        _export_images(images, labels, export)
    with TemporaryDirectory() as directory:
        _read_forms((export or Path(directory)) / "forms")
    print_lines("")
    _read_field()
    print_lines("")

    is_nine = labels[:_TRAIN_SIZE] == 9
    first, second = np.flatnonzero(~is_nine), np.flatnonzero(is_nine)
    model, start = NeocognitronClassifier(), time.perf_counter()
    model.fit(images[first], labels[first])
    _print_elapsed(f"Trained on {len(first)} small images of the digits 0 to 8", start)
    start = time.perf_counter()
    model.partial_fit(images[second], labels[second])
    _print_elapsed(f"Added the digit 9 from {len(second)} more, without retraining,", start)
    test_images, start = images[_TRAIN_SIZE:], time.perf_counter()
    accuracy = model.score(test_images, labels[_TRAIN_SIZE:])
    _print_elapsed(f"Classified {len(test_images)} test images, {accuracy:.1%} correctly,", start)

    evidence = model.explain(test_images[:3]).answer
    for row in 1, 2:
        examples = images[np.concatenate([first, second])[evidence.examples(row, 3)[0]]]
        heading = f"This is a {evidence.labels[row]:<11}because it is like these training images"
        print_lines("", heading, *_format_images(test_images[row], examples))
    print_lines("", *_list_next_steps(export))


def _read_forms(directory: Path) -> None:
    try:
        from ivnet.forms import read_forms, write_sample_forms
    except ImportError as error:
        print_lines(str(error))
        return
    write_sample_forms(directory)
    start = time.perf_counter()
    table = read_forms(directory / "scans", directory / "template.json").to_dataframe()
    _print_elapsed(f"Read {len(table)} generated scans of an order form", start)
    table["input"] = [Path(file).name for file in table["input"]]
    print_table([table.columns.tolist(), *table.to_numpy().tolist()])


def _read_field() -> None:
    image = Image.new("L", (190, 44), "white")
    ImageDraw.Draw(image).text((8, 0), _AMOUNT, font_size=36)
    image = image.rotate(2, Image.Resampling.BICUBIC, fillcolor="white")
    for row in 255 - np.asarray(image.resize((76, 11), Image.Resampling.BOX), np.int64):
        print_lines("".join(_SHADES[pixel * len(_SHADES) // 256] for pixel in row).rstrip())
    (result,) = FieldReader.digits().read(image)
    print_lines(f"The pretrained model reads {result.text} (confidence {result.confidence:.0%}).")


def _print_elapsed(action: str, start: float) -> None:
    print_lines(f"{action} in {time.perf_counter() - start:.2f} s.")


def _format_images(image: NDArray[Any], examples: NDArray[Any]) -> list[str]:
    def format_row(pixels: NDArray[Any]) -> str:
        return "".join(2 * _SHADES[int(pixel) // 2] for pixel in pixels)

    return [
        f"{format_row(line)}  |  {'  '.join(map(format_row, examples[:, y]))}".rstrip()
        for y, line in enumerate(image)
    ]


def _list_next_steps(export: Path | None) -> list[str]:
    if export is None:
        return [
            "To read a number or a date in an image, run: ivnet read photo.jpg",
            "For a stack of filled forms, start with: ivnet template scans -o editor.html",
            "For your own images, make a directory with a subdirectory for each class, and run:",
            "  ivnet train DIRECTORY -o my.ivnet",
            "  ivnet predict my.ivnet photo.jpg",
            "For such a directory to practise on, run: ivnet demo --export digits",
        ]
    paths = export, export / "forms", export / "test" / "7"
    directory, forms, sevens = (shlex.quote(str(path)) for path in paths)
    return [
        f"{directory} now holds these forms and digits as images. Try:",
        f"  ivnet read {forms}/scans --form {forms}/template.json",
        f"  ivnet train {directory} -o digits.ivnet",
        f"  ivnet evaluate digits.ivnet {directory}",
        f"  ivnet predict digits.ivnet {sevens}",
    ]


def _export_images(images: NDArray[Any], labels: NDArray[Any], directory: Path) -> None:
    directory.mkdir(parents=True)
    for index, (image, label) in enumerate(zip(images, labels, strict=True)):
        class_directory = directory / ("train" if index < _TRAIN_SIZE else "test") / str(label)
        class_directory.mkdir(parents=True, exist_ok=True)
        pixels = np.rint(255 * (1 - image / _MAX_PIXEL_VALUE)).astype(np.uint8)
        Image.fromarray(pixels).save(class_directory / f"{index:04}.png")
