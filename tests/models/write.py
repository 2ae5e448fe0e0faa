"""Write the golden files of the current model format: `python tests/models/write.py`.

Run it once for each format, with the release that introduces the format. Released files never
change, because every later release must open them. Together the models hold every stored class.

`NAME.expected.npz` holds `inputs`, the model's `outputs` for them, and for some models:
`texts` (a field reader's results) and `train_inputs` (the first training samples, in order).
"""

import sys
from contextlib import chdir
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from PIL import Image
from sklearn.pipeline import make_pipeline

import ivnet
from ivnet import InterpolatingVectorClassifier, NeocognitronClassifier
from ivnet.cli import main
from ivnet.neocognitron import COMPACT, SCells
from ivnet.serialization import FORMAT

sys.path.insert(0, str(Path(__file__).parents[1]))
import synthetic_fields

OUTPUT_DIRECTORY = Path(__file__).resolve().with_name(f"format-{FORMAT}")
LABELS = np.arange(60) % 3
STRING_LABELS = np.array(["007", "NA", "é"], object)[LABELS]
INPUT_COUNT = 6
FIELD_WIDTH = 180
RNG = np.random.RandomState(0)


def generate_strokes():
    """Return lines in three directions, with random offsets from the center."""
    y, x = np.mgrid[-5:6, -5:6]
    angles = RNG.normal(LABELS, 0.3)[:, None, None]
    offsets = RNG.normal(0, 1, len(LABELS))[:, None, None]
    distances = x * np.cos(angles) + y * np.sin(angles) - offsets
    return np.uint8(255 * np.exp(-(distances**2)))


def generate_color_strokes():
    """Return lines whose class is given by their colour alone."""
    strokes = RNG.permutation(generate_strokes())
    colors = np.eye(3, dtype=np.uint8)[LABELS]
    return strokes[..., None] * colors[:, None, None]


def generate_table():
    """Return three Gaussian clusters and a constant column."""
    means = 1 + 2 * np.eye(4)[LABELS]
    return pd.DataFrame(RNG.normal(means), columns=[*"wxyz"]).assign(k=1)


def generate_fields(count, seed):
    """Return a stack of handwritten numbers, and their texts."""
    texts = synthetic_fields.generate_numbers(count, seed)
    images = [image[:, :FIELD_WIDTH] for image in synthetic_fields.render_handwritten(texts, seed)]
    padded = [
        np.pad(image, ((0, 0), (0, FIELD_WIDTH - image.shape[1])), "median") for image in images
    ]
    return np.stack(padded), texts


def write_golden_files(name, model, inputs, train_inputs=None):
    ivnet.save(model, OUTPUT_DIRECTORY / f"{name}.ivnet")
    arrays = {"inputs": inputs}
    if isinstance(model, ivnet.FieldReader):
        results = model.read(inputs)
        arrays["texts"] = [result.text for result in results]
        arrays["outputs"] = [result.confidence for result in results]
    elif hasattr(model, "predict_proba"):
        arrays["outputs"] = model.predict_proba(inputs)
    else:
        arrays["outputs"] = model.transform(inputs)
    if train_inputs is not None:
        arrays["train_inputs"] = train_inputs[:INPUT_COUNT]
    np.savez_compressed(OUTPUT_DIRECTORY / f"{name}.expected.npz", **arrays)


def write_estimators():
    small_params = {"max_planes": 6, "n_components": 8}
    top_architecture = replace(COMPACT, top=SCells(side=3, radius=1.5))
    gabor = ivnet.GaborFeatures(n_orientations=4, grid=3)
    features = ivnet.NeocognitronFeatures(max_planes=2).set_output(transform="pandas")
    # Each entry is a model, the generator of its inputs, and its labels.
    cases = {
        "vectors": (
            InterpolatingVectorClassifier(scaling="whitened", class_weight={"NA": 2.0}),
            generate_table,
            STRING_LABELS,
        ),
        "vectors-paper": (InterpolatingVectorClassifier.paper(), generate_table, STRING_LABELS),
        "features": (ivnet.NeocognitronFeatures(max_planes=4), generate_strokes, LABELS),
        "features-paper": (ivnet.NeocognitronFeatures.paper(max_planes=4), generate_strokes, None),
        "neocognitron": (
            NeocognitronClassifier(**small_params, augment=0, keep_images=True),
            generate_strokes,
            LABELS,
        ),
        "neocognitron-color": (
            NeocognitronClassifier(**small_params, augment=30),
            generate_color_strokes,
            LABELS,
        ),
        "neocognitron-top": (
            NeocognitronClassifier.paper(
                architecture=top_architecture, max_planes=8, random_state=np.random.RandomState(1)
            ),
            generate_strokes,
            LABELS,
        ),
        "gabor": (ivnet.GaborFeatures(n_orientations=4, grid=2), generate_strokes, LABELS),
        "gabor-paper": (ivnet.GaborFeatures.paper(n_orientations=2), generate_strokes, None),
        "tam": (ivnet.TAMClassifier(n_bins=8), generate_table, STRING_LABELS),
        "tam-paper": (
            ivnet.TAMClassifier.paper(value_range=(-3, 7)),
            generate_table,
            STRING_LABELS,
        ),
        "pipeline": (
            make_pipeline(gabor, ivnet.TAMClassifier(epochs=1)),
            generate_strokes,
            LABELS,
        ),
        "pipeline-pandas": (
            make_pipeline(features, InterpolatingVectorClassifier()),
            generate_strokes,
            LABELS,
        ),
    }
    for name, (model, generate_inputs, labels) in cases.items():
        train_inputs = generate_inputs()
        model.fit(train_inputs, labels)
        has_hashes = hasattr(model, "partial_fit")
        inputs = generate_inputs()[:INPUT_COUNT]
        write_golden_files(name, model, inputs, train_inputs if has_hashes else None)


def write_edited_classifier():
    """Write a model with sample names, a removed sample and a renamed class."""
    with TemporaryDirectory() as directory, chdir(directory):
        for index, (image, label) in enumerate(zip(generate_strokes(), LABELS, strict=True)):
            Path(f"scans/{label}").mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(f"scans/{label}/{index}.png")
        options = "--set max_planes=6 --set n_components=8 --set augment=0"
        assert main(f"train scans -o model {options}".split()) == 0
        assert main(["edit", "model", "--forget", "scans/0/3.png", "--rename", "2", "two"]) == 0
        model = ivnet.load("model")
    write_golden_files("neocognitron-edited", model, generate_strokes()[:INPUT_COUNT])


def write_field_reader():
    """Write a reader with its own encoder, after `partial_fit`."""
    train_images, train_texts = generate_fields(80, 0)
    reader = ivnet.FieldReader(
        max_planes=24, n_components=48, augment=150, max_references=2000, keep_images=True
    )
    reader.fit(train_images, train_texts)
    reader.partial_fit([synthetic_fields.render_printed("7.5")], ["7.5"])
    inputs, _ = generate_fields(20, 1)
    inputs[10:, 20:26] = np.median(inputs)  # Damaged strokes give confidences well below 1.
    write_golden_files("fields", reader, inputs, train_images)


if __name__ == "__main__":
    OUTPUT_DIRECTORY.mkdir()  # Raises if this format's files exist, so none is overwritten.
    write_estimators()
    write_edited_classifier()
    write_field_reader()
