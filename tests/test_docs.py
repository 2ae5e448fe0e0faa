"""The Python and shell examples of the manual, and the doctests, run without errors."""

import doctest
import gzip
import pkgutil
import re
import shlex
import shutil
import struct
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import ivnet
import synthetic_fields
import synthetic_pages
from cli_runner import run_cli

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
MODULE_NAMES = [
    module.name
    for module in pkgutil.walk_packages(ivnet.__path__, "ivnet.")
    if not module.name.endswith(("__main__", "_core"))
]


def find_code_blocks(text, language):
    return re.finditer(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def extract_script(page):
    """Concatenate the Python blocks of `page`, preserving their line numbers for tracebacks."""
    text = page.read_text(encoding="utf-8")
    script = ""
    for block in find_code_blocks(text, "python"):
        line_index = text.count("\n", 0, block.start(1))
        script += "\n" * (line_index - script.count("\n")) + block[1]
    return script


def extract_commands(page):
    """Return the arguments of each `ivnet` command in the shell blocks of `page`."""
    commands = []
    for block in find_code_blocks(page.read_text(encoding="utf-8"), "sh"):
        for line in block[1].replace("&&", "\n").splitlines():
            command_line, _, _ = line.partition(" > ")  # Drop the redirection of stdout.
            tokens = shlex.split(command_line, comments=True)
            if tokens[:1] == ["ivnet"]:
                commands.append(tokens[1:])
    return commands


def write_idx(path, array):
    header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
    path.write_bytes(gzip.compress(header + np.uint8(array).tobytes()))


def write_manifest(path, labels_by_path):
    lines = [f"{image_path},{label}" for image_path, label in labels_by_path.items()]
    Path(path).write_text("\n".join(["file,label", *lines]))


@pytest.fixture
def _script_inputs(tmp_path, digits):
    """Small versions of the input files of the Python examples."""
    images, labels = np.uint8(digits[0] * 15), digits[1]
    (tmp_path / "mnist").mkdir()
    (tmp_path / "scans").mkdir()
    for split, indices in [("train", slice(300)), ("t10k", slice(300, 400))]:
        write_idx(tmp_path / f"mnist/{split}-images-idx3-ubyte.gz", images[indices])
        write_idx(tmp_path / f"mnist/{split}-labels-idx1-ubyte.gz", labels[indices])
    for image, name in zip(images, ["photo.jpg", "scans/0.png", "scans/1.png"], strict=False):
        Image.fromarray(255 - image).resize((64, 64)).save(tmp_path / name)
    table_page = synthetic_pages.draw_table(synthetic_pages.generate_numbers(3, 3))
    table_page.image().save(tmp_path / "marks.pdf")


@pytest.fixture
def _command_inputs(tmp_path, monkeypatch):
    """Small versions of the input files of the shell examples, in the working directory."""
    monkeypatch.chdir(tmp_path)
    texts_by_path = {}
    for text in "1034", "567", "8290":
        Path("scans", text).mkdir(parents=True)
        for font_size in 24, 28, 32:
            path = f"scans/{text}/{font_size}.png"
            Image.fromarray(synthetic_fields.render_printed(text, font_size)).save(path)
            texts_by_path[path] = text
    write_manifest("cheques.csv", texts_by_path)
    shutil.copytree("scans", "new-scans")
    Image.fromarray(synthetic_fields.render_printed("42")).save("photo.jpg")
    cell_texts = [["1", "2", "3"]] * 3
    for name in "marks.pdf", "forms.pdf", "sheet.png":
        synthetic_pages.draw_table(cell_texts).image().save(name)
    Path("sheet.csv").write_text("\n".join(map(",".join, cell_texts)))


def simulate_review_download(arguments):
    """Write a manifest where the page of `ivnet review` would save one."""
    manifest_path = Path(arguments[arguments.index("-o") + 1]).with_suffix(".csv")
    if "--table" in arguments:
        shutil.copy("cheques.csv", manifest_path)
    else:
        image_paths = sorted(Path("digits/train").glob("*/*.png"))[::20]
        write_manifest(manifest_path, {path: path.parent.name for path in image_paths})


@pytest.mark.usefixtures("_script_inputs")
@pytest.mark.parametrize("page", list(filter(extract_script, PAGES)), ids=lambda page: page.name)
def test_python_examples_run(page, run_python):
    run_python(extract_script(page), MPLBACKEND="agg")  # Asserts an exit status of 0.


@pytest.mark.usefixtures("_command_inputs")
@pytest.mark.parametrize("page", list(filter(extract_commands, PAGES)), ids=lambda page: page.name)
def test_shell_examples_run(page):
    for arguments in extract_commands(page):
        run_cli(*arguments)  # Asserts an exit status of 0.
        if arguments[0] == "review":
            simulate_review_download(arguments)


def test_doctests_pass(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    results = [doctest.testmod(import_module(name)) for name in MODULE_NAMES]
    assert sum(result.attempted for result in results) > 0
    assert sum(result.failed for result in results) == 0
