"""The library functions behind the command, and the command's JSON reports."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.pipeline import make_pipeline

import ivnet
from cli_runner import invoke_cli, run_cli
from ivnet import Predictor
from ivnet._estimator.sample_index import SampleIndex
from ivnet.evaluation import evaluate_model
from ivnet.inspection import explain_files, summarize_model
from ivnet.prediction import Constraint, predict_files
from ivnet.serialization._format_2 import extend_sample_index
from ivnet.training import edit_model, train_model


@pytest.fixture(autouse=True)
def _working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_clusters(path, seed):
    """Write 30 rows of three well-separated classes, and return them."""
    classes = np.arange(30) % 3
    features = np.random.default_rng(seed).normal(10 * np.eye(3)[classes]).round(4)
    frame = pd.DataFrame(features, columns=[*"xyz"]).assign(label=np.array([*"abc"])[classes])
    frame.to_csv(path, index=False)
    return frame


@pytest.fixture
def training_rows():
    frame = write_clusters("train.csv", 0)
    train_model("train.csv", "model.ivnet")
    return frame


@pytest.fixture
def scans(digits):
    for index, (image, label) in enumerate(zip(digits[0][:30], digits[1], strict=False)):
        Path(f"scans/{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.uint8(15 * image)).save(f"scans/{label}/{index}.png")


@pytest.mark.usefixtures("training_rows")
def test_predictor_matches_estimator_for_frames_and_files():
    rows = write_clusters("test.csv", 1)[[*"xyz"]]
    estimator, predictor = ivnet.load("model.ivnet"), Predictor.load("model.ivnet")
    (from_file,) = predict_files(predictor, "test.csv")
    for predictions in from_file, predictor.predict(rows), predictor.predict(rows[[*"zyx"]]):
        assert predictions.labels.tolist() == estimator.predict(rows).tolist()
        expected = estimator.predict_proba(rows).max(axis=1)
        np.testing.assert_allclose(predictions.confidences, expected, rtol=1e-6)


@pytest.mark.usefixtures("scans")
def test_predictor_matches_estimator_for_image_paths():
    train_model("scans", "model.ivnet")
    paths = sorted(Path("scans").glob("*/*.png"))
    expected = ivnet.load("model.ivnet").predict(paths).tolist()
    assert Predictor.load("model.ivnet").predict(paths).labels.tolist() == expected


def test_constraint_restricts_labels(training_rows):
    predictor = Predictor.load("model.ivnet", Constraint(pattern="[ab]"))
    assert set(predictor.predict(training_rows[[*"xyz"]]).labels) == {"a", "b"}


@pytest.mark.usefixtures("training_rows")
def test_evaluation_counts_mislabelled_row():
    frame = write_clusters("test.csv", 1)
    frame.loc[0, "label"] = "b"
    frame.to_csv("test.csv", index=False)
    result = evaluate_model(Predictor.load("model.ivnet"), "test.csv")
    assert (result.error.n_errors, result.error.n_samples, result.n_learned) == (1, 30, 0)
    report = json.loads(run_cli("evaluate", "model.ivnet", "test.csv", "--json").out)
    assert report["error"]["rate"] == result.error.rate
    assert report["confusions"] == [{"label": "b", "prediction": "a", "count": 1}]


def test_train_and_info_print_json():
    write_clusters("train.csv", 0)
    report = json.loads(run_cli("train", "train.csv", "-o", "model.ivnet", "--json").out)
    assert (report["output"], report["n_learned"], report["n_classes"]) == ("model.ivnet", 30, 3)
    summary = json.loads(run_cli("info", "model.ivnet", "--json").out)
    assert summary["input"]["columns"] == [*"xyz"]
    assert summary["steps"][0]["classes"] == summarize_model("model.ivnet").steps[0].classes


def test_summary_lists_each_estimator_of_a_nested_pipeline(digits):
    features = make_pipeline(ivnet.GaborFeatures(), "passthrough")
    pipeline = make_pipeline(features, ivnet.TAMClassifier.paper())
    ivnet.save(pipeline.fit(digits[0][:20], digits[1][:20]), "model.ivnet")
    steps = [(step.estimator, step.preset) for step in summarize_model("model.ivnet").steps]
    assert steps == [("GaborFeatures", "default"), ("TAMClassifier", "paper")]


def test_explanation_names_training_rows(training_rows):
    explanation = next(explain_files(Predictor.load("model.ivnet"), ["train.csv"]))
    rows = training_rows[[*"xyz"]]
    indices, _ = ivnet.load("model.ivnet").explain(rows).answer.examples(0, 4)
    # Line 1 of the file is its header.
    assert [name for name, _ in explanation.prediction.examples] == [
        f"train.csv:{i + 2}" for i in indices
    ]


def test_update_reports_corrected_rows(training_rows):
    training_rows[:1].assign(label="b").to_csv("corrected.csv", index=False)
    assert (
        "Replaced 1 earlier row" in run_cli("train", "corrected.csv", "--add-to", "model.ivnet").out
    )
    assert summarize_model("model.ivnet").steps[0].n_samples == 30


@pytest.mark.parametrize("seed", range(3))
def test_update_keeps_rows_that_are_equal_by_chance(seed):
    rng = np.random.default_rng(seed)
    for path in "first.csv", "second.csv":
        frame = pd.DataFrame(rng.integers(6, size=(30, 2)), columns=[*"xy"])
        frame.assign(label=rng.choice([*"pq"], 30)).to_csv(path, index=False)
    train_model("first.csv", "model.ivnet")
    assert train_model("second.csv", add_to="model.ivnet").n_replaced == 0
    assert summarize_model("model.ivnet").steps[0].n_samples == 60


def test_forget_keeps_equal_row_with_another_label():
    Path("train.csv").write_text("x,y,label\n1,1,p\n1,1,q\n2,5,p\n7,3,q\n")
    Path("mislabelled.csv").write_text("x,y,label\n1,1,q\n")
    train_model("train.csv", "model.ivnet")
    assert edit_model("model.ivnet", forget=["mislabelled.csv"]).n_removed == 1
    assert Predictor.load("model.ivnet").predict([[1, 1]]).labels.tolist() == ["p"]


def test_forget_reads_a_labelled_table_once(training_rows, monkeypatch):
    training_rows[:2].to_csv("labelled.csv", index=False)
    monkeypatch.setattr("ivnet.datasets.iter_inputs", None)
    assert edit_model("model.ivnet", forget=["labelled.csv"]).n_removed == 2


def test_forget_takes_a_table_without_labels(training_rows):
    training_rows[:2][[*"zyx"]].to_csv("unlabelled.csv", index=False)
    assert edit_model("model.ivnet", forget=["unlabelled.csv"]).n_removed == 2


@pytest.mark.usefixtures("scans")
def test_forget_continues_after_damaged_image():
    train_model("scans", "model.ivnet")
    Path("scans/1/damaged.png").write_bytes(b"\x89PNG")
    result = invoke_cli("edit", "model.ivnet", "--forget", "scans/1")
    assert (result.status, "damaged.png" in result.err) == (1, True)
    assert "Forgot 3 samples" in result.out


@pytest.mark.usefixtures("training_rows", "scans")
@pytest.mark.parametrize("invalid_input", ["scans/0/0.png", "scans", "narrow.npy"])
@pytest.mark.parametrize("command", ["predict", "explain"])
def test_vector_model_continues_after_input_of_another_size(command, invalid_input):
    np.save("narrow.npy", np.ones((4, 2)))
    result = invoke_cli(command, "model.ivnet", invalid_input, "train.csv")
    assert (result.status, invalid_input in result.err) == (1, True)
    assert result.out.endswith(run_cli(command, "model.ivnet", "train.csv").out)


@pytest.mark.usefixtures("scans")
def test_samples_without_hashes_are_located_by_position():
    Path("nines").mkdir()
    shutil.move("scans/9", "nines/9")
    files = sorted(Path("scans").glob("*/*"), key=lambda file: file.parts)
    estimator = ivnet.NeocognitronClassifier(max_planes=16, augment=0)
    estimator.fit(files, [file.parent.name for file in files])
    # This is the index that a file in format 1 gets.
    references = estimator.model_.readout.references
    index = extend_sample_index(SampleIndex.create_empty(), len(files), references)
    estimator.model_ = replace(estimator.model_, sample_index=index)
    ivnet.save(estimator, "model.ivnet")
    run_cli("train", "nines", "--add-to", "model.ivnet")
    for first, second in ("scans", "nines"), ("nines", "scans"):
        for name in "scans/1/21.png", "scans/4/4.png", "scans/2/12.png", "nines/9/19.png":
            (index,), _ = ivnet.load("model.ivnet").explain([name]).answer.examples(0, 1)
            expected = files[index] if index < len(files) else name
            out = run_cli("explain", "model.ivnet", name, "--data", first, "--data", second).out
            assert out.splitlines()[1].endswith(f" {expected}")
    shutil.copytree("scans/1", "fewer/1")
    assert "holds 3" in invoke_cli("explain", "model.ivnet", "nines", "--data", "fewer").err
    Path("scans/0").rename("scans/x")
    result = invoke_cli("explain", "model.ivnet", "nines", "--data", "scans")
    assert "do not match the model's" in result.err


@pytest.mark.usefixtures("scans")
def test_predictor_skips_damaged_image_and_rejects_bare_array():
    train_model("scans", "model.ivnet")
    predictor, errors = Predictor.load("model.ivnet"), []
    assert predictor.predict([b"\x89PNG", "scans/1/1.png"], on_error=errors.append).labels == ["1"]
    assert len(predictor.predict(["missing.png"], on_error=errors.append).names) == 0
    assert ["index 0" in str(errors[0]), "missing.png" in str(errors[1])] == [True, True]
    for shape in (64, 64), (20, 20, 3):
        with pytest.raises(ValueError, match=r"pass \[image\] for one image"):
            predictor.predict(np.zeros(shape))
