"""End-to-end tests of the command."""

import os
import re
import shutil
import signal
import struct
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.datasets import load_digits, load_iris

import ivnet
from cli_runner import invoke_cli, run_cli
from ivnet.cli import cli

IMAGES, DIGITS = (255 - 15 * load_digits().images).astype(np.uint8), load_digits().target
IRIS = load_iris(as_frame=True)
FLOWERS = IRIS.data.assign(species=np.array(["007", "NA", "=1+1"])[IRIS.target])
FAST_OPTIONS = ["--set", "max_planes=16", "--set", "augment=0"]
COMMAND = [sys.executable, "-m", "ivnet"]
SERIAL_TIMEOUT = "ivnet.datasets._batch_loader._SERIAL_TIMEOUT_SECONDS"


def write_images(directory, indices):
    for index in indices:
        class_directory = Path(directory, str(DIGITS[index]))
        class_directory.mkdir(parents=True, exist_ok=True)
        Image.fromarray(IMAGES[index]).save(class_directory / f"{index}.png")


@pytest.fixture(scope="module", autouse=True)
def _working_directory(tmp_path_factory):
    with chdir(tmp_path_factory.mktemp("work")):
        write_images("scans", [n for n in range(200) if DIGITS[n] < 9])
        write_images("nines", [n for n in range(200) if DIGITS[n] == 9])
        write_images("unseen", range(200, 260))
        FLOWERS.to_csv("flowers.csv", index=False)
        run_cli("train", "scans", "-o", "digits.ivnet", *FAST_OPTIONS)
        run_cli("train", "flowers.csv", "-o", "flowers.ivnet")
        yield


@pytest.fixture
def model_path(tmp_path):
    return tmp_path / "model"


def measure_accuracy(model_path, directory="unseen"):
    rows = run_cli("predict", model_path, directory).rows()
    return np.mean([Path(row["input"]).parent.name == row["label"] for row in rows])


def test_predict_matches_the_estimator():
    (row,) = run_cli("predict", "digits.ivnet", "unseen/1/200.png").rows()
    confidence = ivnet.load("digits.ivnet").predict_proba(IMAGES[200:201]).max()
    assert row == {"input": "unseen/1/200.png", "label": "1", "confidence": f"{confidence:.4f}"}


@pytest.mark.parametrize("options", [FAST_OPTIONS, ["--model", "tam"], ["--model", "vectors"]])
def test_add_to_adds_a_class_to_each_model(model_path, options):
    run_cli("train", "scans", "-o", model_path, *options)
    assert measure_accuracy(model_path, "nines") == 0
    assert "10 classes" in run_cli("train", "nines", "--add-to", model_path).out
    assert measure_accuracy(model_path, "nines") > 0.8
    assert measure_accuracy(model_path) > 0.8
    assert "'8', '9'" in run_cli("info", model_path).out


def test_paper_and_set_options_configure_the_model(model_path):
    result = run_cli(
        "train", "flowers.csv", "-o", model_path, "--paper", "--set", "adjust=false", "-q"
    )
    expected = ivnet.InterpolatingVectorClassifier.paper(adjust=False)
    assert ivnet.load(model_path).get_params() == expected.get_params()
    assert not result.err
    assert "paper, adjust=False\n" in run_cli("info", model_path).out


def test_columns_are_matched_by_name_and_labels_stay_strings(tmp_path):
    table = tmp_path / "new.csv"
    shuffled = FLOWERS.iloc[::50, 3::-1].assign(remark="x")
    shuffled.to_csv(table, sep=";", decimal=",", index=False, encoding="utf-16")
    rows = run_cli("predict", "flowers.ivnet", table, "--encoding", "utf-16").rows()
    assert [row["label"] for row in rows] == ["007", "NA", "'=1+1"]


def test_train_warns_of_label_variants(model_path, tmp_path):
    (tmp_path / "a.csv").write_text("x,label\n1,rose\n2,Rose.\n3,a\n4,A\n")
    warning = "ivnet: warning: 'Rose.' and 'rose' are learned as two classes\n"
    assert run_cli("train", tmp_path / "a.csv", "-o", model_path, "-q").err == warning


@pytest.mark.parametrize(
    ("content", "option"),
    [
        (b"x,y\n1,2\n3,4\n", "--label-column=y"),
        ("x,label\n1,grün\n2,a\n".encode("cp850"), "--encoding=cp850"),
        ("x,label\n1,é\n2,a\n".encode("utf-32"), "--encoding=utf-32"),
        (b"x,note,label\n1,wet,a\n2,dry,b\n", "--ignore-column=note"),
        (b"x;label\n1,234;a\n2,345;b\n", "--decimal=,"),
        (b"x:label\n1:a\n2:b\n", "--separator=:"),
        (b"400,450,kind\n1,2,a\n3,4,b\n5,6,a\n", "--header"),
    ],
)
@pytest.mark.filterwarnings("default:.*Windows-1252")
def test_ambiguous_table_error_names_the_resolving_option(content, option, model_path, tmp_path):
    table = tmp_path / "a.csv"
    table.write_bytes(content)
    assert f"(use {option.partition('=')[0]}" in invoke_cli("train", table, "-o", model_path).err
    assert "2 classes" in run_cli("train", table, "-o", model_path, option).out


def test_pixel_columns_are_matched_by_name(model_path, tmp_path):
    table = pd.DataFrame(IMAGES[:60, :, :7].reshape(60, -1)).add_prefix("v").assign(y=DIGITS[:60])
    table.to_csv(tmp_path / "a.csv", index=False)
    table.iloc[:, ::-1].to_csv(tmp_path / "b.csv", index=False)
    options = ["--image-shape", "8x7", "--label-column", "y", *FAST_OPTIONS]
    run_cli("train", tmp_path / "a.csv", "-o", model_path, *options)
    assert run_cli("evaluate", model_path, tmp_path / "b.csv").out.startswith("Error: 0.00%")


def test_add_to_keeps_integer_classes(model_path, tmp_path):
    estimator = ivnet.NeocognitronClassifier(max_planes=16, augment=0, verbose=False)
    ivnet.save(estimator.fit(IMAGES[:9], DIGITS[:9]), model_path)
    run_cli("train", "unseen", "--add-to", model_path)
    assert ivnet.load(model_path).classes_.tolist() == list(range(10))
    assert "has no class" not in run_cli("evaluate", model_path, "nines").err
    np.savez(tmp_path / "more.npz", x=IMAGES[:1], y=["07"])
    assert (
        "cannot learn '07'"
        in invoke_cli("train", tmp_path / "more.npz", "--add-to", model_path).err
    )


def test_evaluate_reports_error_confusions_and_misclassifications(tmp_path):
    result = run_cli("evaluate", "digits.ivnet", "unseen", "--plot", tmp_path / "errors.svg")
    assert result.out.startswith(f"Error: {1 - measure_accuracy('digits.ivnet'):.2%}")
    assert "confusions:\n  label  prediction  count\n  9 " in result.out
    assert "unseen/9/" in result.out
    assert "has no class '9'" in result.err
    assert "<svg" in (tmp_path / "errors.svg").read_text()
    assert ".png -->" in (tmp_path / "errors.svg").read_text()


def test_explain_names_and_draws_the_examples(model_path, tmp_path):
    run_cli("train", "nines", "--add-to", "digits.ivnet", "-o", model_path)
    figure_options = ["--plot", tmp_path / "examples.png", "--layers", tmp_path / "layers.pdf"]
    result = run_cli(
        "explain",
        model_path,
        "nines/9/9.png",
        "--data",
        "scans",
        "--data",
        "nines",
        *figure_options,
    )
    assert result.out.startswith("nines/9/9.png is predicted as 9")
    assert " nines/9/" in result.out.splitlines()[1]
    assert (tmp_path / "examples.png").read_bytes().startswith(b"\x89PNG")
    assert (tmp_path / "layers.pdf").read_bytes().startswith(b"%PDF")
    swapped = run_cli("explain", model_path, "nines/9/9.png", "--data", "nines", "--data", "scans")
    assert swapped.out == result.out


def test_explain_supports_tables_and_stored_thumbnails(model_path, tmp_path):
    result = run_cli("explain", "flowers.ivnet", "flowers.csv", "--data", "flowers.csv")
    top_index = ivnet.load("flowers.ivnet").explain(IRIS.data[:1]).answer.samples[0, 0]
    assert result.out.splitlines()[1].endswith(f" flowers.csv:{top_index + 2}")
    run_cli("train", "scans", "-o", model_path, "--keep-images", *FAST_OPTIONS)
    assert (
        " scans/"
        in run_cli("explain", model_path, "nines", "--plot", tmp_path / "examples.png").out
    )


def write_table(path, labels):
    """Write a well-separated row for each label."""
    rows = [(10 * len(path.name) + 3 * index, label) for index, label in enumerate(labels)]
    pd.DataFrame(rows, columns=["x", "label"]).to_csv(path, index=False)
    return path


@pytest.mark.parametrize(
    ("known", "label"),
    [
        ("barolo", "Barolo"),
        ("no", "NO"),
        ("rosé", "Rose."),
        ("pinot noir", "pinot_noir"),
        ("A", "Ａ"),
        ("1", "1.0"),
        ("007", "7"),
        ("0.5", "0,50"),
    ],
)
def test_add_to_rejects_label_variant_without_an_option(known, label, model_path, tmp_path):
    run_cli("train", write_table(tmp_path / "a.csv", [known, "other"]), "-o", model_path)
    before, more = model_path.read_bytes(), write_table(tmp_path / "more.csv", [label, "third"])
    rejected = invoke_cli("train", more, "--add-to", model_path)
    assert (rejected.status, model_path.read_bytes()) == (1, before)
    for fragment in repr(label), repr(known), "--merge-spellings", "--new-class":
        assert fragment in rejected.err
    merged = run_cli(
        "train", more, "--add-to", model_path, "-o", tmp_path / "merged", "--merge-spellings"
    )
    assert merged.out.endswith("has 3 classes.\nNew class: 'third'\n")
    assert run_cli("predict", tmp_path / "merged", more).rows()[0]["label"] == known
    kept = run_cli("train", more, "--add-to", model_path, "--new-class", label)
    added = ", ".join(map(repr, sorted([label, "third"])))
    assert kept.out.endswith(f"has 4 classes.\nNew classes: {added}\n")
    assert "New" not in run_cli("train", more, "--add-to", model_path).out


def test_add_to_accepts_distinct_labels_that_look_similar(model_path, tmp_path):
    classes = ["a", "e", "かき", "1", "12", "B"]
    labels = ["A", "a_", "é", "がき", "-1", "1-2", "1.2", "B-", "೧"]
    run_cli("train", write_table(tmp_path / "a.csv", classes), "-o", model_path)
    more = write_table(tmp_path / "more.csv", labels)
    result = run_cli("train", more, "--add-to", model_path, "-q")
    assert ("15 classes" in result.out, result.err) == (True, "")


def test_variant_of_two_classes_is_not_merged(model_path, tmp_path):
    run_cli("train", write_table(tmp_path / "a.csv", ["rose", "Rose"]), "-o", model_path)
    more = write_table(tmp_path / "more.csv", ["ROSE"])
    assert (
        "could be any of"
        in invoke_cli("train", more, "--add-to", model_path, "--merge-spellings").err
    )


@pytest.mark.filterwarnings("default::UserWarning")
def test_id_column_message_names_the_options(model_path, tmp_path):
    table = tmp_path / "a.csv"
    table.write_text("day,x,label\n" + "".join(f"{n},{n % 2}.5,{n % 2}\n" for n in range(12)))
    assert (
        "(use --feature-column) (use --ignore-column)"
        in invoke_cli("train", table, "-o", model_path).err
    )
    features = ["--feature-column", "day", "--feature-column", "x"]
    assert not run_cli("train", table, "-o", model_path, "--force", "-q", *features).err
    assert ivnet.load(model_path).feature_names_in_.tolist() == ["day", "x"]
    table.write_text(table.read_text().partition("\n")[2])
    warning = run_cli("train", table, "-o", model_path, "--force", "--label-column", "3").err
    assert "leave the column out (use --ignore-column)" in warning


def test_corrected_predictions_serve_as_training_data(model_path, tmp_path):
    predictions = pd.DataFrame(run_cli("predict", "digits.ivnet", "unseen").rows())
    predictions["label"] = [
        Path(name).parent.name.replace("9", "'=9") for name in predictions["input"]
    ]
    predictions.to_csv(corrected := tmp_path / "predictions.csv", index=False)
    result = run_cli("train", corrected, "-o", model_path, *FAST_OPTIONS)
    assert "Training on 60 images, with the labels in column 'label'" in result.err
    again = pd.DataFrame(run_cli("predict", model_path, corrected).rows())
    assert again["label"].tolist() == predictions["label"].tolist()
    result = run_cli("train", corrected, "--add-to", "digits.ivnet", "-o", model_path, "--force")
    assert result.out.endswith("New class: '=9'\n")


@pytest.mark.parametrize("options", [FAST_OPTIONS, ["--model", "tam"], ["--model", "vectors"]])
def test_evaluate_reports_overlap_with_the_training_set(model_path, options, tmp_path):
    run_cli("train", "scans", "-o", model_path, *options)
    lines = run_cli("evaluate", model_path, "scans").out.splitlines()
    assert "optimistic: 100.00% (180 of 180 images) are in the training set" in lines[1]
    assert "on the rest" not in "".join(lines)
    unseen_report = run_cli("evaluate", model_path, "unseen").out
    assert "optimistic" not in unseen_report
    write_images(tmp_path / "mixed", [*range(9), *range(200, 260)])
    lines = run_cli("evaluate", model_path, tmp_path / "mixed").out.splitlines()
    assert "optimistic: 13.04% (9 of 69 images)" in lines[1]
    assert lines[2] == unseen_report.splitlines()[0].replace("Error", "Error on the rest")


def test_explain_finds_samples_by_content(model_path, tmp_path):
    def list_examples(data):
        lines = run_cli("explain", model_path, "unseen/1/200.png", "--data", data).out.splitlines()
        return [line.split(maxsplit=2)[2] for line in lines if line.startswith("  weight")]

    # The model then holds every sample twice.
    run_cli("train", "scans", "--add-to", "digits.ivnet", "-o", model_path)
    originals = sorted(Path("scans").glob("*/*"), reverse=True)
    rows = [(shutil.copy(f, tmp_path / f"x{f.name}"), f.parent.name) for f in originals]
    pd.DataFrame(rows, columns=["file", "label"]).to_csv(tmp_path / "list.csv", index=False)
    renamed = [str(tmp_path / f"x{Path(name).name}") for name in list_examples("scans")]
    assert list_examples(tmp_path / "list.csv") == renamed
    shutil.copytree("scans/1", tmp_path / "ones/1")
    is_from_scans = {name.startswith("scans/") for name in list_examples(tmp_path / "ones")}
    assert is_from_scans == {True, False}


def test_format_1_samples_are_named_by_number_and_later_ones_by_file(model_path):
    old_model = Path(__file__).with_name("models") / "format-1/neocognitron.ivnet"
    assert "cannot be detected" in run_cli("evaluate", old_model, "scans").err
    run_cli("train", "nines", "--add-to", old_model, "-o", model_path)
    lines = run_cli("explain", model_path, "nines/9/19.png").out.splitlines()
    assert lines[1].endswith(" nines/9/19.png")
    assert " training sample " in lines[-2]


def test_pillow_warnings_are_suppressed(tmp_path):
    overlong_tag = struct.pack("<HHHIII", 1, 271, 2, 5000, 26, 0)
    exif = b"Exif\0\0II*\0\x08\0\0\0" + overlong_tag
    Image.fromarray(IMAGES[0]).save(tmp_path / "a.jpg", exif=exif)
    command = [*COMMAND, "predict", "digits.ivnet", tmp_path / "a.jpg"]
    assert subprocess.run(command, capture_output=True, check=True).stderr == b""


def test_file_names_are_escaped_and_damaged_image_is_reported(tmp_path):
    names = ["=cmd|x.png", "a\x1b[2Jb\n.png", 'q",r;@s.png', "\u202egnp.png"]
    for name in names:
        Image.fromarray(IMAGES[0]).save(tmp_path / name)
    (tmp_path / "b\x07ad.png").write_bytes(b"not an image")
    digits = Path("digits.ivnet").resolve()
    with chdir(tmp_path):
        result = invoke_cli("predict", digits, ".")
    expected_names = ["'=cmd|x.png", "a\\x1b[2Jb\\n.png", "q\",r;'@s.png", "\\u202egnp.png"]
    assert [row["input"] for row in result.rows()] == expected_names
    assert result.status == 1
    assert result.err.startswith("ivnet: error: b\\x07ad.png")


@pytest.mark.parametrize(
    ("line", "expected_message"),
    [
        ("trian", "Did you mean"),
        ("train scans", "needs --output"),
        ("train nowhere -o new", "does not exist"),
        ("train nines -o new", "only the class '9'"),
        ("train scans -o nowhere/new", "directory does not exist"),
        ("train scans -o digits.ivnet", "--force"),
        ("train flowers.csv -o ./flowers.csv --force", "among the inputs"),
        ("train scans -o scans/0/0.png --force", "among the inputs"),
        ("train flowers.csv -o new --model neocognitron", "--image-shape"),
        ("train flowers.csv -o new --image-shape 28", "28x20"),
        ("train flowers.csv -o new --set colour=1", "has no parameter 'colour'"),
        ("train flowers.csv -o new --set order=many", "order must be"),
        ("train flowers.csv -o new --set order", "NAME=VALUE"),
        ("train flowers.csv -o new --label-column kind", "no column 'kind'"),
        (
            "train scans --add-to digits.ivnet --paper",
            "--add-to conflicts with --model, --paper and --set",
        ),
        ("train scans -o new --merge-spellings", "need --add-to"),
        ("train nines --add-to digits.ivnet --new-class 8", "no label '8'"),
        (
            "predict flowers.ivnet flowers.csv --feature-column x",
            "not the requested feature columns 'x'",
        ),
        ("predict flowers.csv flowers.csv", "not an ivnet model"),
        ("predict digits.ivnet flowers.csv", "takes images"),
        ("predict flowers.ivnet scans", "64 values, but the model takes 4"),
        ("evaluate digits.ivnet scans --plot errors", "must end in"),
        ("evaluate flowers.ivnet flowers.csv --plot new.png", "draws images"),
        ("explain digits.ivnet nines --plot new.png", "--keep-images"),
        ("explain digits.ivnet nines --layers new.png", "too many"),
        ("explain digits.ivnet nines --data unseen", "holds 60"),
        ("explain digits.ivnet nines/9/9.png --layers nines/9/9.png --force", "among the inputs"),
        ("demo --export scans", "File exists"),
    ],
)
def test_invalid_usage_prints_one_line_and_changes_nothing(line, expected_message, monkeypatch):
    def get_modification_times():
        return {path: path.stat().st_mtime_ns for path in Path().rglob("*")}

    monkeypatch.setattr(SERIAL_TIMEOUT, np.inf)  # A timeout would split a directory's batch.
    before = get_modification_times()
    result = invoke_cli(*line.split(), *["-q"] * line.startswith("train"))
    (message,) = result.err.splitlines()
    assert message.startswith("ivnet: error: ")
    assert expected_message in message
    assert (result.status > 0, result.out, get_modification_times()) == (True, "", before)


@pytest.mark.parametrize(
    "line",
    [
        "train scans",
        "train scans --add-to @digits",
        "train scans --add-to digits.ivnet --keep-images",
        "train scans -o new --new-class 8",
        "train scans -o new --fields --paper",
        "train scans -o new --fields --model tam",
        "edit digits.ivnet",
        "review scans --suspects --model digits.ivnet -o new.html",
        "review scans --pattern 1 -o new.html",
    ],
)
def test_conflicting_or_missing_options_exit_with_status_2(line):
    result = invoke_cli(*line.split())
    assert result.status == 2
    assert "--" in result.err
    assert "`" not in result.err


def test_demo_needs_no_matplotlib_and_exports_usable_data(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    lines = run_cli("demo", "--export", tmp_path / "digits").out.splitlines()
    assert any("reads 4,086.25" in line for line in lines)
    (summary,) = (line for line in lines if line.startswith("Classified"))
    assert float(re.search(r"([\d.]+)% correctly", summary)[1]) > 95
    assert len(ivnet.datasets.load(tmp_path / "digits", split="test")) == 797
    result = invoke_cli("evaluate", "digits.ivnet", "unseen", "--plot", tmp_path / "errors.png")
    assert "pip install matplotlib" in result.err


@pytest.mark.parametrize("name", sorted(cli.commands))
def test_help_has_examples(name):
    assert f"Examples:\n    ivnet {name}" in run_cli(name, "--help").out


def test_help_imports_no_large_library():
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "click" in result.stderr
    assert "numpy" not in result.stderr


@pytest.mark.parametrize(
    ("stop", "status", "message"),
    [
        (lambda process: process.stdout.close(), 1, b""),
        (lambda process: process.send_signal(signal.SIGINT), 130, b"ivnet: error: interrupted"),
    ],
    ids=["closed pipe", "Ctrl-C"],
)
def test_interruption_prints_no_traceback(stop, status, message, tmp_path):
    np.savez(tmp_path / "many.npz", x=np.ones((50_000, 4)))
    with subprocess.Popen(
        [*COMMAND, "predict", "flowers.ivnet", tmp_path / "many.npz"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    ) as process:
        assert os.read(process.stdout.fileno(), 5) == b"input"
        stop(process)
        assert process.communicate()[1].strip() == message
    assert process.returncode == status


def test_predict_read_and_edit_do_not_import_scikit_learn(run_python):
    image_path = next(Path("unseen").rglob("*.png")).resolve()
    script = f"""
        import sys
        from ivnet.cli import main

        main(["predict", {str(Path("digits.ivnet").resolve())!r}, {str(image_path)!r}])
        main(["read", {str(image_path)!r}])
        main(["edit", {str(Path("digits.ivnet").resolve())!r}, "--forget-class", "8", "-o", "less"])
        print(*{{"joblib", "pandas", "scipy", "sklearn"}} & set(sys.modules), "end")
    """
    _, predicted, _, read, *_, edited, modules = run_python(script).splitlines()
    for line, confidence in (
        (predicted, ivnet.load("digits.ivnet").predict_proba(image_path).max()),
        (read, ivnet.FieldReader.digits().read(image_path)[0].confidence),
    ):
        assert line.endswith(f",{confidence:.4f}")
    assert (edited, modules) == ("less has 8 classes.", "end")


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_worker_processes_give_the_same_predictions_and_errors(run_python, tmp_path, method):
    shutil.copytree("scans", tmp_path / "scans")
    (tmp_path / "scans/5/broken.png").write_bytes(b"no image")
    arguments = ["predict", str(Path("digits.ivnet").resolve()), str(tmp_path / "scans")]
    script = f"""
        import multiprocessing, sys
        from unittest.mock import patch
        from ivnet.cli import main

        if __name__ == "__main__":
            multiprocessing.set_start_method({method!r})
            sys.stderr = sys.stdout
            with patch({SERIAL_TIMEOUT!r}, 0):
                print(main({arguments!r}))
    """
    single_process = invoke_cli(*arguments, "--jobs", 1)
    assert "broken.png" in single_process.err
    lines = run_python(script).splitlines()
    lines.remove(single_process.err.strip())  # Its position depends on the batch sizes.
    assert lines == [*single_process.out.splitlines(), "1"]
