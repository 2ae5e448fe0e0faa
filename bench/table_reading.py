"""The figures of docs/tables.md: python bench/table_reading.py [PART...]"""

import csv
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
from PIL import Image

import ivnet
from command_speed import time_command
from data import get_data_directory
from ivnet import pages
from ivnet.pages._table import detect_table_candidates
from measure import compute_error_percent, measure_seconds, print_row

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import synthetic_pages
from cli_runner import run_cli


def read_table(*arguments):
    return list(csv.reader(run_cli("read", "--table", *arguments).out.splitlines()))


def measure_grids(_):
    reader, error_counts = ivnet.FieldReader.digits(), []
    with (get_data_directory() / "grids/train.csv").open() as file:
        for record in csv.DictReader(file):
            tables = pages.tables(get_data_directory() / "grids" / record["file"])
            expected = np.char.strip([*record["label"]], "0")  # 0 stands for an empty cell.
            if tables and tables[0].shape == (9, 9):
                texts = reader.predict([cell for row in tables[0].cells for cell in row])
                error_counts.append((texts != expected).sum())
            else:
                error_counts.append(len(expected))
    print_row(
        "grids",
        f"{error_counts.count(0)} of {len(error_counts)} fully correct",
        f"{sum(error_counts)} wrong cells",
    )


def measure_sheets(directory):
    labels = np.repeat(np.arange(40)[:, None] % 10, 32, axis=1).astype(str)
    np.savetxt(directory / "labels.csv", labels, "%s", ",")
    first, *others = sorted((get_data_directory() / "sheets").glob("*.png"))
    for options in [], ["--fields"]:
        model = directory / f"{len(options)}.ivnet"
        run_cli(
            "train", first, "--table", "--labels", directory / "labels.csv", "-o", model, *options
        )
        texts = np.array([read_table(path, "--model", model) for path in others])
        print_row(
            "sheets", *options, texts.shape, f"{compute_error_percent(texts, labels)}% errors"
        )


def measure_synthetic(_):
    outcomes = Counter()
    for seed in range(5000, 5500):
        page = synthetic_pages.generate_random_page(seed)
        table, rejection_reason = next(iter(detect_table_candidates(page.pixels)), (None, "none"))
        if rejection_reason:
            outcomes["reported"] += 1
        else:
            outcomes["correct" if page.has_same_grid(table) else "wrong"] += 1
    print_row("synthetic photos", dict(outcomes))


def draw_a4_page(seed):
    """Return a page at 300 dpi, with 200 handwritten numbers."""
    page = synthetic_pages.draw_table(
        synthetic_pages.generate_numbers(25, 8, seed, empty_fraction=0), 128, 54, hand=seed
    )
    return page.image().resize((2480, 3508), Image.Resampling.BICUBIC)


def measure_speed(directory):
    reader, path, rng = ivnet.FieldReader.digits(), directory / "a4.png", np.random.default_rng(0)
    clean = draw_a4_page(0)
    gray, color = (
        Image.fromarray(np.uint8((pixels + rng.normal(0, 2, pixels.shape)).clip(0, 255)))
        for pixels in (np.array(clean), np.array(clean.convert("RGB")))
    )
    scans = {"colour scan": color, "grey scan": gray, "noise-free": clean}
    print_row("A4 page, ms", "decoding", "fields", "limit", "file to CSV", "each of 10 pages")
    for name, image in (scans | {"black and white": clean.convert("1", dither=0)}).items():
        image.save(path)
        cells = [cell for cells in pages.tables(path)[0].cells for cell in cells]
        decoding, fields, total, ten_pages = (
            1000 * measure_seconds(function, 2)
            for function in (
                lambda: Image.open(path).load(),
                lambda cells=cells: reader.read(cells),
                lambda: read_table(path),
                lambda: read_table(*[path] * 10),
            )
        )
        print_row(
            name, *map(round, (decoding, fields, 3 * decoding + fields, total, ten_pages / 10))
        )
    print_row(
        "the whole process, s",
        round(min(time_command("read", path, "--table")[0] for _ in range(5)), 2),
    )


def measure_memory(directory):
    images = [draw_a4_page(seed) for seed in range(4)]
    for count in 20, 200:
        path = directory / f"{count}.pdf"
        images[0].save(path, save_all=True, append_images=(images * 50)[1:count], resolution=300)
        total, megabytes = time_command("read", path, "--table")
        print_row(f"PDF of {count} pages", f"{total:.1f} s", f"{megabytes:.0f} MB")


if __name__ == "__main__":
    benchmarks = {
        "grids": measure_grids,
        "sheets": measure_sheets,
        "synthetic": measure_synthetic,
        "speed": measure_speed,
        "memory": measure_memory,
    }
    for name in sys.argv[1:] or benchmarks:
        with tempfile.TemporaryDirectory() as directory:
            benchmarks[name](Path(directory))
