"""The figures of docs/forms.md: python bench/form_reading.py [PART...]"""

import csv
import re
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import ivnet
from command_speed import time_command
from data import get_data_directory
from ivnet import forms, training
from ivnet.forms._assembly import iter_extracted_forms
from measure import print_row

TRAINING_SHEET_COUNT = 20


def load_forms(name, split):
    """Return the pages, their values and the template."""
    directory = get_data_directory() / name
    with (directory / f"{split}.csv").open() as file:
        rows = np.array(list(csv.reader(file))[1:])
    return [directory / file for file in rows[:, 0]], rows[:, 1:], directory / "template.json"


def print_scores(title, values, labels, is_accepted=None):
    is_correct = values == labels
    scores = [is_correct.mean(), is_correct.all(axis=1).mean()]
    if is_accepted is not None:
        scores += [is_accepted.mean(), 1 - is_correct[is_accepted].mean()]
    print_row(title, *(f"{100 * score:.1f}" for score in scores))


def score_forms(title, name, empty_value, **options):
    pages, labels, template = load_forms(name, "test")
    table = forms.read_forms(pages, template, **options).to_dataframe()
    values = table.iloc[:, 2:-1].replace("", empty_value).to_numpy()
    print_scores(title, values, labels, (table["needs_review"] == "").to_numpy())


def measure_accuracy(directory):
    print_row("%", "fields", "sheets", "sheets without review", "wrong fields among those")
    score_forms("tallies, pretrained", "tallies", "0")
    score_forms("tallies, --self-train", "tallies", "0", self_train=True)
    source, labels = get_data_directory() / "tallies", directory / "labels.csv"
    lines = (source / "train.csv").read_text().replace("pages/", "").splitlines()
    labels.write_text("\n".join(lines[: 1 + TRAINING_SHEET_COUNT]))
    form_labels = forms.FormLabels(labels, source / "template.json")
    training.train_model(source / "pages", directory / "model", form_labels=form_labels)
    score_forms(
        "tallies, trained", "tallies", "0", predictor=ivnet.Predictor.load(directory / "model")
    )
    score_forms("answer-sheets", "answer-sheets", "")


def measure_speed(directory):
    from peers.ppocr import Recognizer

    pages, labels, template = load_forms("tallies", "test")
    extracted = iter_extracted_forms(pages, forms.FormTemplate.from_file(template), None, print)
    crops = [evidence.images[1] for form in extracted for evidence in form.evidence.values()]
    recognizer, own_times, peer_times = Recognizer(), [], []
    for batch_size in 1, 8:
        start = time.perf_counter()
        texts = recognizer.predict(crops, "0123456789", batch_size)
        peer_times.append(time.perf_counter() - start)
        arguments = "--form", template, "-o", directory / "results.xlsx", "--force"
        own_times.append(time_command("read", *pages, *arguments)[0])
    values = [str(int(re.sub(r"\D", "", text) or 0)) for text in texts]
    print_scores("PP-OCRv6 on the crops", np.reshape(values, labels.shape), labels)
    print_row("seconds", f"ivnet {min(own_times):.1f}", f"PP-OCRv6 {min(peer_times):.1f}")


def measure_memory(directory):
    pages, _, template = load_forms("tallies", "test")
    for count in 1, 100, 400:
        arguments = "--form", template, "-o", directory / "results.xlsx", "--force"
        seconds, megabytes = time_command("read", *(4 * pages)[:count], *arguments)
        print_row(f"{count} pages", f"{seconds:.1f} s", f"{megabytes:.0f} MB")


if __name__ == "__main__":
    benchmarks = {"accuracy": measure_accuracy, "speed": measure_speed, "memory": measure_memory}
    for name in sys.argv[1:] or benchmarks:
        with tempfile.TemporaryDirectory() as directory:
            benchmarks[name](Path(directory))
