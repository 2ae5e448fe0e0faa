"""An invalid input is reported, and the rest of the batch is still processed."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw

import ivnet
import synthetic_fields
from cli_runner import invoke_cli, run_cli
from ivnet import datasets

TEXTS = ["12", "345", "6789"]
FIELD_FILES = [f"fields/{index}.png" for index in range(len(TEXTS))]


def draw_dotted_line():
    """Return a field whose line is too long to read."""
    image = Image.new("L", (3000, 60), 255)
    for x in range(0, 3000, 10):
        ImageDraw.Draw(image).ellipse((x, 30, x + 4, 35), fill=0)
    return image


INVALID_INPUT_WRITERS = {
    "missing.png": lambda path: None,
    "damaged.png": lambda path: path.write_bytes(b"\x89PNG"),
    "dotted.png": lambda path: draw_dotted_line().save(path),
    "wide.png": lambda path: Image.new("L", (16_385, 2)).save(path),
    "empty-directory": Path.mkdir,
    "damaged.npz": lambda path: path.write_bytes(b"PK"),
    "numbers.csv": lambda path: path.write_text("a,b\n1,2\n"),
    "list.csv": lambda path: path.write_text("file,note\n,x\n"),
}


@pytest.fixture(autouse=True)
def _working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("fields").mkdir()
    for file, text in zip(FIELD_FILES, TEXTS, strict=True):
        Image.fromarray(synthetic_fields.render_printed(text)).save(file)


@pytest.fixture
def scans(digits):
    for index, (image, label) in enumerate(zip(digits[0][:30], digits[1], strict=False)):
        Path(f"scans/{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.uint8(15 * image)).save(f"scans/{label}/{index}.png")


@pytest.mark.parametrize("name", INVALID_INPUT_WRITERS)
def test_read_reports_an_invalid_input_and_reads_the_others(name):
    INVALID_INPUT_WRITERS[name](Path(name))
    result = invoke_cli("read", FIELD_FILES[0], name, *FIELD_FILES[1:])
    assert [row["text"] for row in result.rows()] == TEXTS
    (message,) = result.err.splitlines()
    assert (result.status, name in message) == (1, True)


@pytest.mark.parametrize("name", ["missing.png", "damaged.png", "dotted.png"])
@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("explain @digits", "'6789'"),
        ("review --model @digits -o page.html", "3 images"),
        ("review --fields -o page.html", "3 images"),
    ],
)
def test_other_commands_skip_an_invalid_input(command, expected, name):
    INVALID_INPUT_WRITERS[name](Path(name))
    result = invoke_cli(*command.split(), name, "fields")
    assert (result.status, expected in result.out, name in result.err) == (1, True, True)


@pytest.mark.parametrize("name", ["missing.png", "damaged.png", "dotted.png"])
def test_train_and_evaluate_skip_an_invalid_image_in_a_manifest(name):
    INVALID_INPUT_WRITERS[name](Path(name))
    rows = [f"{name},1", *map(",".join, zip(FIELD_FILES, TEXTS, strict=True))]
    Path("labels.csv").write_text("\n".join(["file,label", *rows]))
    for command, expected in [
        ("evaluate @digits labels.csv", "0 of 3 fields"),
        ("train labels.csv --fields -o model --set augment=20", "Trained on 3 fields"),
    ]:
        result = invoke_cli(*command.split())
        assert (result.status, expected in result.out, name in result.err) == (1, True, True)


@pytest.mark.usefixtures("scans")
def test_vector_model_skips_damaged_images_and_images_of_another_size():
    Path("scans/3/damaged.png").write_bytes(b"")
    result = invoke_cli("train", "scans", "--model", "vectors", "-o", "model")
    assert (result.status, "Trained on 30 images" in result.out) == (1, True)
    shutil.copy(FIELD_FILES[0], "scans/3/damaged.png")
    result = invoke_cli("predict", "model", "scans")
    assert all(Path(row["input"]).parent.name == row["label"] for row in result.rows())
    assert (result.status, len(result.rows())) == (1, 30)
    assert result.err.startswith("ivnet: error: scans/3/damaged.png has ")


def test_predict_skips_a_row_with_an_invalid_feature():
    Path("train.csv").write_text("a,b,label\n1,2,x\n8,9,y\n")
    run_cli("train", "train.csv", "-o", "model")
    Path("new.csv").write_text("a,b\n1,2\n3,\n8,9\n1,2\nn/a,2\n")
    result = invoke_cli("predict", "model", "new.csv")
    assert [row["input"] for row in result.rows()] == ["new.csv:2", "new.csv:4", "new.csv:5"]
    assert result.err.splitlines() == [
        "ivnet: error: new.csv: row 3, column 'b' is empty",
        "ivnet: error: new.csv: row 6, column 'a' holds 'n/a', not a number",
    ]


def test_reader_reports_each_invalid_image_and_keeps_the_order():
    reader, errors = ivnet.FieldReader.digits(), []
    images = [FIELD_FILES[0], b"junk", draw_dotted_line(), "missing.png", FIELD_FILES[1]]
    results = reader.read(images, on_error=errors.append)
    assert [result.text for result in results] == ["12", "", "", "", "345"]
    assert [result.confidence for result in results[1:4]] == [0, 0, 0]
    assert [str(error)[:16] for error in errors[:2]] == ["image at index 1", "image at index 2"]
    assert isinstance(errors[2], FileNotFoundError)
    with pytest.raises(ValueError, match="image at index 1: a field's line is longer"):
        reader.read([FIELD_FILES[0], draw_dotted_line()])


@pytest.mark.usefixtures("scans")
def test_load_keeps_labels_aligned_after_an_invalid_image():
    Path("scans/0/0.png").write_bytes(b"")
    errors = []
    data = datasets.load("scans", on_error=errors.append)
    assert [Path(name).parent.name for name in data.names] == data.labels.tolist()
    assert (len(data), len(errors)) == (29, 1)
