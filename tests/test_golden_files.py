"""Model files of every released format load with unchanged outputs, and support `partial_fit`."""

import re
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.pipeline import Pipeline

import ivnet
import synthetic_fields
from cli_runner import run_cli
from ivnet._estimator.base import find_samples
from ivnet.serialization._schema import MODEL_TYPES, RECORDS_BY_NAME

MODELS_DIRECTORY = Path(__file__).with_name("models")
GOLDEN_FILES = sorted(MODELS_DIRECTORY.glob("format-*/*.ivnet"))
READER_FILES = [path for path in GOLDEN_FILES if path.stem == "fields"]


def load_expected_arrays(path):
    with np.load(path.with_suffix(".expected.npz")) as archive:
        return dict(archive)


def format_test_id(path):
    return f"{path.parent.name}/{path.stem}"


def convert_inputs(model, inputs):
    if hasattr(model, "feature_names_in_"):
        return pd.DataFrame(inputs, columns=model.feature_names_in_)
    return inputs


def compute_outputs(model, inputs):
    if isinstance(model, ivnet.FieldReader):
        return [result.confidence for result in model.read(inputs)]
    return model.predict_proba(inputs) if hasattr(model, "predict") else model.transform(inputs)


@pytest.mark.parametrize("path", GOLDEN_FILES, ids=format_test_id)
def test_outputs_match_expected_values_and_round_trip(path, tmp_path):
    model, arrays = ivnet.load(path), load_expected_arrays(path)
    inputs = convert_inputs(model, arrays["inputs"])
    outputs = compute_outputs(model, inputs)
    # The output layer of a format-2 reader is fitted on load. It agrees on the undamaged inputs.
    rows, tolerance = (slice(10), 0.05) if path in READER_FILES else (slice(None), 2e-3)
    assert_allclose(outputs[rows], arrays["outputs"][rows], atol=tolerance)
    ivnet.save(model, tmp_path / "model")
    assert_array_equal(compute_outputs(ivnet.load(tmp_path / "model"), inputs), outputs)


@pytest.mark.parametrize(
    "path",
    [path for path in GOLDEN_FILES if re.match("vectors|neocognitron|tam", path.stem)],
    ids=format_test_id,
)
def test_partial_fit_adds_class_to_classifier(path):
    model = ivnet.load(path)
    inputs = convert_inputs(model, load_expected_arrays(path)["inputs"])
    predictions = model.predict(inputs)
    new_label = "new" if isinstance(predictions[0], str) else 99
    new_input = np.eye(16)[None] + np.eye(16)[::-1] if inputs.ndim > 2 else 9 - 4 * inputs[:1]
    model.partial_fit(new_input, [new_label])
    assert model.predict(new_input) == new_label
    assert np.mean(model.predict(inputs) == predictions) > 0.8


@pytest.mark.parametrize("path", READER_FILES, ids=format_test_id)
def test_field_reader_reproduces_texts_and_adds_character(path):
    reader, arrays = ivnet.load(path), load_expected_arrays(path)
    results = reader.read(arrays["inputs"])
    for result, text, label in zip(
        results, arrays["texts"], synthetic_fields.generate_numbers(20, 1), strict=True
    ):
        # The stored texts of the damaged inputs are wrong, and other wrong ones may replace them.
        assert result.text == label if text == label else result.confidence < 0.5
    texts = ["X7", "4X1", "XX2"]
    images = [synthetic_fields.render_printed(text) for text in texts]
    assert reader.partial_fit(images, texts).predict(images).tolist() == texts
    assert reader.predict(arrays["inputs"][:10]).tolist() == arrays["texts"][:10].tolist()


@pytest.mark.parametrize(
    "path",
    [path for path in GOLDEN_FILES if "train_inputs" in load_expected_arrays(path)],
    ids=format_test_id,
)
def test_training_samples_are_found_by_their_stored_hashes(path):
    model = ivnet.load(path)
    inputs = convert_inputs(model, load_expected_arrays(path)["train_inputs"])
    assert find_samples(model, inputs).tolist() == list(range(len(inputs)))


def test_load_preserves_sample_names_and_edits(tmp_path):
    path = MODELS_DIRECTORY / "format-2/neocognitron-edited.ivnet"
    assert ivnet.load(path).classes_.tolist() == ["0", "1", "two"]
    assert "samples      59;" in run_cli("info", path).out
    result = run_cli("edit", path, "--forget", "scans/1/4.png", "-o", tmp_path / "model")
    assert "Forgot 1 sample." in result.out


def test_every_estimator_and_stored_class_is_in_a_golden_file(tmp_path):
    models, headers = [ivnet.load(path) for path in GOLDEN_FILES], ""
    for model in models:
        ivnet.save(model, tmp_path / "model")
        with zipfile.ZipFile(tmp_path / "model") as archive:
            headers += archive.read("header.json").decode()
    assert set(re.findall(r'"estimator":"(\w+)"', headers)) == set(MODEL_TYPES)
    assert set(re.findall(r'"record":"(\w+)"', headers)) == set(RECORDS_BY_NAME)
    # Only format 2 writes this encoding, so the stored file must cover it.
    with zipfile.ZipFile(MODELS_DIRECTORY / "format-2/fields.ivnet") as archive:
        assert '"128ths"' in archive.read("header.json").decode()
    assert Pipeline in set(map(type, models))
