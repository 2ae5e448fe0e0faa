"""`FieldReader` beside a CRNN and PP-OCRv6, in one run: python bench/field_reading.py [PART...]

The parts are pretrained, self-training, training, inference and scaling; by default, all.
"""

import copy
import re
import string
import sys
import time
import unicodedata
import warnings

import numpy as np

import data
from ivnet import FieldReader
from ivnet.fields import AlignmentWarning
from measure import get_peak_megabytes, measure_seconds, print_row, run_in_new_process

# Each data set, its training size, and the CRNN's width and epochs.
DATASETS = [
    ("cheques", None, 128, 60),
    ("cheques", 100, 128, 300),
    ("boxes", None, 96, 60),
    ("registers", None, 64, 60),
    ("displays", None, 160, 150),
    ("names", None, 192, 120),
    ("plates", None, 128, 100),
]
# Each set's pretrained reader, the pattern for self-training, and what its labels omit. That is
# removed from the results of any reader that has not seen the labels.
UNLABELLED = {
    "cheques": ("digits", r"\d+", r"\D"),
    "boxes": ("digits", r"\d{1,3}", r"\D"),
    "registers": ("digits", r"\d+", r"\D"),
    "displays": ("digits", r"\d+(\.\d)?", r"[^\d.]"),
    "names": ("alphanumeric", None, r"^.*(NOM|:) *|[\u0300-\u036f]"),
    "plates": ("alphanumeric", r"[A-Z0-9]+", r"[^A-Z0-9]"),
}
OCR_CHARACTERS = {
    "digits": string.digits + ".,-/ ",
    "alphanumeric": string.ascii_letters + string.digits + ".,-/: ",
}
warnings.simplefilter("ignore", AlignmentWarning)


def time_call(function, *arguments):
    start = time.perf_counter()
    return function(*arguments), time.perf_counter() - start


def compare_texts(name, predictions, labels):
    if name == "boxes":  # They are integers, whose leading zeros writers may omit.
        predictions, labels = (
            np.strings.lstrip(np.array(x, str), "0") for x in (predictions, labels)
        )
    return np.asarray(predictions) == np.asarray(labels)


def evaluate_results(name, texts, results, labels):
    """Return in % the accuracy, and above confidence 0.9 the errors and the correct results."""
    is_correct = compare_texts(name, texts, labels)
    is_confident = np.array([result.confidence > 0.9 for result in results])
    confident_errors = (is_confident & ~is_correct).sum() / max(is_confident.sum(), 1)
    return 100 * np.array([is_correct.mean(), confident_errors, is_confident[is_correct].mean()])


def evaluate_training(name, split, seed_count=3):
    """Return the means of `evaluate_results`, the range of the accuracy, and the fit seconds."""
    rows = []
    for seed in range(seed_count):
        reader = FieldReader(random_state=seed)
        _, seconds = time_call(reader.fit, split.x_train, split.y_train)
        results = reader.read(split.x_test)
        texts = [result.text for result in results]
        rows.append([*evaluate_results(name, texts, results, split.y_test), seconds])
    *metrics, seconds = np.mean(rows, axis=0)
    return np.round([*metrics, np.ptp(rows, axis=0)[0], seconds], 1)


def measure_training():
    from peers import crnn

    columns = "correct %", "wrong above 0.9 %", "correct ones above 0.9 %", "range", "fit s"
    print_row("data", *columns, "CRNN correct %", "its fit s")
    for name, count, width, epochs in DATASETS:
        split = data.load_fields(name, count)
        metrics, x = evaluate_training(name, split), crnn.normalize_images(split.x_train, width)
        model, seconds = time_call(crnn.train_model, x, split.y_train, epochs)
        predictions = crnn.predict(model, crnn.normalize_images(split.x_test, width))
        accuracy = 100 * compare_texts(name, predictions, split.y_test).mean()
        print_row(f"{name}, {len(x)}", *metrics, round(accuracy, 1), round(seconds))
    split = data.load_fields("cheques")
    corrupted = split.y_train.copy()
    corrupted[::20] = np.roll(corrupted[::20], 1)
    metrics = evaluate_training("cheques", split._replace(y_train=corrupted))
    print_row("cheques, 5% wrong texts", *metrics)


def remove_omitted(name, texts):
    """Return `texts` in capitals without accents, and without what the labels of `name` omit."""
    omitted = UNLABELLED[name][2]
    return [re.sub(omitted, "", unicodedata.normalize("NFD", text.upper())) for text in texts]


def evaluate_unlabelled(name, reader, images, labels, pattern=None):
    results = reader.read(images, pattern)
    texts = remove_omitted(name, [result.text for result in results])
    return evaluate_results(name, texts, results, remove_omitted(name, labels))


def measure_pretrained():
    from peers import ppocr

    ocr = ppocr.Recognizer()
    print_row("data", "correct %", "wrong above 0.9 %", "correct ones above 0.9 %", "PP-OCRv6 %")
    for name, (model, _, _) in UNLABELLED.items():
        split, reader = data.load_fields(name), FieldReader.from_pretrained(model)
        ocr_texts = remove_omitted(name, ocr.predict(split.x_test, OCR_CHARACTERS[model]))
        is_correct = compare_texts(name, ocr_texts, remove_omitted(name, split.y_test))
        metrics = evaluate_unlabelled(name, reader, split.x_test, split.y_test)
        print_row(name, *metrics.round(1), round(100 * is_correct.mean(), 1))


def measure_self_training():
    """Self-train on all of a set's images, and on up to ten batches of 20 test images."""
    columns = "correct %", "wrong above 0.9 %", "correct ones above 0.9 %", "s", "fit s"
    print_row("data", "before %", *columns, "batches of 20: mean gain", "worst gain")
    for name, (model, pattern, _) in UNLABELLED.items():
        split, pretrained = data.load_fields(name), FieldReader.from_pretrained(model)
        images, gains = [*split.x_train, *split.x_test], []
        for start in range(0, min(200, len(split.y_test) - 19), 20):
            batch = split.x_test[start : start + 20], split.y_test[start : start + 20], pattern
            readers = pretrained, copy.copy(pretrained).self_train(batch[0], pattern)
            before, after = (evaluate_unlabelled(name, reader, *batch)[0] for reader in readers)
            gains.append(after - before)
        reader, seconds = time_call(copy.copy(pretrained).self_train, images, pattern)
        _, fit_seconds = time_call(FieldReader().fit, images, [*split.y_train, *split.y_test])
        before, after = (
            evaluate_unlabelled(name, reader, split.x_test, split.y_test, pattern)
            for reader in (pretrained, reader)
        )
        row = before[0], *after, seconds, fit_seconds, np.mean(gains), min(gains)
        print_row(name, *np.round(row, 1))


def measure_inference():
    from peers import crnn, engines, ppocr

    def print_speed(name, function, count, min_seconds=2):
        print_row(name, round(count / measure_seconds(function, min_seconds)))

    split = data.load_fields("cheques")
    images, reader = split.x_test, FieldReader().fit(split.x_train, split.y_train)
    pretrained, ocr, count = FieldReader.digits(), ppocr.Recognizer(), len(images)
    print_row("reader", "fields/s")
    print_speed("trained", lambda: reader.predict(images), count)
    print_speed("trained, one at a time", lambda: [reader.predict([x]) for x in images], count)
    print_speed("pretrained", lambda: pretrained.predict(images), count)
    for size in 1, 8:
        name = f"PP-OCRv6, batches of {size}"
        print_speed(name, lambda size=size: ocr.predict(images, string.digits, size), count)
    x, model = crnn.normalize_images(images[:256], 128), crnn.Crnn(string.digits).eval()
    for engine in (name for name in engines.ENGINES if name != "pytorch"):
        print_speed(
            f"CRNN, {engine}", engines.compile_fastest(engine, model, x, (4, 16)), len(x), 1
        )


def _fit_copies(count):
    """Return the seconds and peak megabytes to fit cheques, repeated with varying margins."""
    split = data.load_fields("cheques")
    indices = np.arange(count) % len(split.y_train)
    margins = np.arange(count) // len(split.y_train)
    images = [
        np.pad(split.x_train[index], pad, "edge")
        for index, pad in zip(indices, margins, strict=True)
    ]
    _, fit_seconds = time_call(FieldReader().fit, images, split.y_train[indices])
    return round(fit_seconds, 1), get_peak_megabytes()


def measure_scaling():
    print_row("fields", "fit s", "peak MB")
    for count in 1000, 10_000:
        print_row(count, *run_in_new_process(_fit_copies, count))


if __name__ == "__main__":
    benchmarks = {
        "scaling": measure_scaling,
        "pretrained": measure_pretrained,
        "self-training": measure_self_training,
        "inference": measure_inference,
        "training": measure_training,
    }
    for name in sys.argv[1:] or benchmarks:
        benchmarks[name]()
