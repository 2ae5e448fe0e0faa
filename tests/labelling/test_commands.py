"""The commands that estimate errors, flag low confidence and edit models."""

import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn.datasets import load_wine
from sklearn.pipeline import make_pipeline

import ivnet
from cli_runner import invoke_cli, run_cli

pytestmark = pytest.mark.usefixtures("working_directory")


@pytest.mark.parametrize("method", ["neocognitron", "vectors", "tam"])
def test_estimated_interval_contains_the_test_error(method, digits):
    # With noisy labels, an estimate that saw its own samples would be far too low.
    rng = np.random.default_rng(0)
    order = rng.permutation(len(digits[1]))
    images, labels = np.uint8(15 * digits[0][order]), digits[1][order]
    labels = np.where(rng.random(len(labels)) < 0.2, rng.permutation(labels), labels)
    np.savez("train.npz", x=images[:400], y=labels[:400])
    np.savez("test.npz", x=images[400:], y=labels[400:])
    options = ["--set", "augment=200", "--set", "max_planes=24"] * (method == "neocognitron")
    stdout = run_cli("train", "train.npz", "-o", "new", "--model", method, *options).out
    low, high, error_count = re.search(
        r"interval (.*) to (.*) \((\d+) of 400 held", stdout
    ).groups()
    interval = binomtest(int(error_count), 400).proportion_ci()
    assert (low, high) == (f"{interval.low:.1%}", f"{interval.high:.1%}")
    test_error = json.loads(run_cli("evaluate", "new", "test.npz", "--json").out)["error"]["rate"]
    assert interval.low <= test_error <= interval.high


def test_evaluate_reports_classes_and_threshold_for_predict():
    report = run_cli("evaluate", "m", "unseen", "--max-error", "20%").out
    rows = run_cli("predict", "m", "unseen").rows()
    is_recalled = [row["label"] == "7" for row in rows if "/7/" in row["input"]]
    assert re.search(rf"\n  7 +{len(is_recalled)} +{np.mean(is_recalled):.2%}", report)
    threshold, accepted = re.search(r"--cut-off (.*)\. It accepts (.*)\.", report).groups()
    flags = [
        row["doubtful"] for row in run_cli("predict", "m", "unseen", "--cut-off", threshold).rows()
    ]
    assert f"{flags.count('no') / 60:.1%}" == accepted
    assert "too few samples" in run_cli("evaluate", "m", "unseen").out


def test_predict_lists_alternatives_that_train_ignores():
    result = run_cli("predict", "m", "unseen", "--top", "3", "--cut-off", "99%")
    for row in result.rows():
        assert len({row["label"], row["label_2"], row["label_3"]}) == 3
        assert row["confidence"] >= row["confidence_2"] >= row["confidence_3"]
        assert (row["doubtful"] == "yes") == (row["confidence"] < "0.9900")
    Path("predictions.csv").write_text(result.out)
    assert (
        "0 of 60 images were misclassified"
        in run_cli("train", "predictions.csv", "--add-to", "m").out
    )


def test_predict_is_restricted_to_given_classes():
    rows = run_cli("predict", "m", "unseen", "--classes", "1,7", "--top", "3").rows()
    assert {(row["label"], row["label_2"], row["label_3"]) for row in rows} == {
        ("1", "7", ""),
        ("7", "1", ""),
    }
    assert all(row["label"] == "7" for row in rows if "/7/" in row["input"])


def test_sample_is_named_and_forgotten_without_its_data():
    shutil.move("scans/9/0.png", "zero.png")
    shutil.rmtree("scans")
    assert "scans/9/0.png" in run_cli("explain", "m", "zero.png").out
    assert "Forgot 1 sample." in run_cli("edit", "m", "--forget", "scans/9/0.png").out
    assert "scans/9/0.png" not in run_cli("explain", "m", "zero.png").out
    assert run_cli("predict", "m", "zero.png").rows()[0]["label"] == "0"
    assert b"9/0.png" not in Path("m").read_bytes()


def test_edit_accepts_directories_copies_classes_and_new_names():
    shutil.copy("scans/9/0.png", "copy.png")
    before = Path("m").read_bytes()
    changes = "--forget scans/3 --forget copy.png --forget-class 4 --rename 1 one --rename 7 one"
    run_cli("edit", "m", *changes.split(), "-o", "edited")
    assert Path("m").read_bytes() == before
    assert ivnet.load("edited").classes_.tolist() == [*"025689", "one"]
    assert run_cli("predict", "edited", "copy.png").rows()[0]["label"] == "0"


def test_rows_of_a_table_are_forgotten_by_name():
    load_wine(as_frame=True).frame.to_csv("wine.csv", index=False)
    run_cli("train", "wine.csv", "-o", "wine", "--set", "class_weight={1: 2}")
    run_cli("edit", "wine", "--forget", "wine.csv:2")
    assert sorted(ivnet.load("wine").reference_samples_) == [*range(1, 178)]


@pytest.mark.parametrize("wrap", [lambda model: model, make_pipeline])
def test_class_weights_follow_a_renamed_class(wrap):
    model = wrap(ivnet.InterpolatingVectorClassifier(class_weight={1: 2}))
    ivnet.save(model.fit(*load_wine(return_X_y=True)), "weighted")
    run_cli("edit", "weighted", "--rename", "1", "5")
    assert "class_weight={5: 2}" in run_cli("info", "weighted").out


def test_model_omits_parent_directories_of_its_data(tmp_path, monkeypatch):
    data = Path("unseen").resolve()
    monkeypatch.chdir("scans")
    run_cli("train", data, "-o", "new", "--model", "vectors")
    assert b"unseen/0/" in Path("new").read_bytes()
    assert tmp_path.name.encode() not in Path("new").read_bytes()
    rows = (f"{file},{file.parent.name}\n" for file in data.glob("*/*"))
    Path("list.csv").write_text("file,label\n" + "".join(rows))
    run_cli("train", "list.csv", "-o", "listed", "--model", "vectors")
    assert b"unseen/0/" in Path("listed").read_bytes()
    assert tmp_path.name.encode() not in Path("listed").read_bytes()


def test_forget_distinguishes_images_with_the_same_name():
    shutil.copy(next(Path("unseen/9").iterdir()), "scans/9/0.png")
    Path("list.csv").write_text("file,label\nscans/9/0.png,9")
    run_cli("train", "list.csv", "--add-to", "m")
    assert "Forgot 1 sample." in run_cli("edit", "m", "--forget", "scans/9/0.png").out


@pytest.fixture
def second_directory(working_directory, monkeypatch):
    """Add another scans/1 to `m`, and change to its parent. Return its image count."""
    shutil.copytree("unseen/1", "second/scans/1")
    monkeypatch.chdir("second")
    run_cli("train", "scans", "--add-to", "../m")
    return len(list(Path("scans/1").iterdir()))


@pytest.mark.parametrize("format_path", [str, os.path.abspath])
def test_directory_of_the_same_name_is_not_forgotten(second_directory, format_path):
    result = run_cli("edit", "../m", "--forget", format_path("scans/1"))
    assert f"Forgot {second_directory} samples." in result.out
    assert "1" in ivnet.load("../m").classes_
    assert "kept 19 samples" in result.err
    assert "use --by-name" in invoke_cli("edit", "../m", "--forget", format_path("scans/1")).err
    assert "Forgot 19 samples." in run_cli("edit", "../m", "--forget", "scans/1", "--by-name").out


@pytest.mark.usefixtures("second_directory")
def test_ambiguous_name_of_a_deleted_directory_is_rejected():
    shutil.rmtree("scans")
    assert "several sources" in invoke_cli("edit", "../m", "--forget", "scans/1").err
    assert "No sample is left of '2'" in run_cli("edit", "../m", "--forget", "scans/2").out


def test_identical_image_under_another_name_is_kept():
    shutil.copy("scans/9/0.png", "scans/0/0.png")
    run_cli("train", "scans", "-o", "both", "--model", "vectors")
    assert "Forgot 1 sample." in run_cli("edit", "both", "--forget", "scans/9/0.png").out
    assert "scans/0/0.png" in run_cli("explain", "both", "scans/9/0.png").out


def test_review_counts_omitted_predictions():
    rows = run_cli("predict", "m", "unseen", "--cut-off", 0.9999).rows()
    low_count = [row["doubtful"] for row in rows].count("yes")
    result = run_cli(
        "review", "unseen", "--model", "m", "--cut-off", 0.9999, "-n", 3, "-o", "page.html"
    )
    assert f"{low_count} need a review, so {low_count - 3} are not shown" in result.out
    assert f'"omittedCount": {low_count - 3}' in Path("page.html").read_text()


def test_review_shows_only_the_selected_split():
    Path("data").mkdir()
    shutil.move("scans", "data/train")
    shutil.move("unseen", "data/test")
    for split, options in ("train", []), ("test", ["--split", "test"]):
        run_cli("review", "data", "--model", "m", "-n", 500, "-o", f"{split}.html", *options)
        shown = re.findall(r'"name": "(.*?)"', Path(f"{split}.html").read_text())
        assert sorted(shown) == sorted(map(str, Path("data", split).glob("*/*")))


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("edit m", "--forget, --forget-class and --rename is required"),
        ("edit m --forget scans/9/0.png --forget nothing.png", "no sample 'nothing.png'"),
        ("edit m --forget unseen", "no sample"),
        ("edit m --forget-class 1 --rename 11 x", "no class '11'"),
        ("edit m --forget scans", "forget everything"),
        ("edit @digits --rename 1 2 -o x", "no classes"),
        ("predict m unseen --classes 1,x", "no class 'x'"),
        ("predict m unseen --cut-off 90", "not a fraction"),
        ("review unseen -o page.txt", ".html"),
        ("review unseen --cut-off 0.9 -o page.html", "need --model"),
    ],
)
def test_invalid_usage_prints_one_line_and_changes_nothing(arguments, expected_message):
    before, result = Path("m").read_bytes(), invoke_cli(*arguments.split())
    assert result.status
    assert expected_message in result.err.splitlines()[-1]
    assert Path("m").read_bytes() == before
