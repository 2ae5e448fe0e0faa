"""A directory of images and a model, in which the commands run."""

import shutil
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from cli_runner import run_cli


@pytest.fixture(scope="session")
def _template_directory(tmp_path_factory, digits):
    with chdir(tmp_path_factory.mktemp("labelling")):
        for index, (image, label) in enumerate(zip(*digits, strict=True)):
            if index < 260:
                class_directory = Path(
                    "scans" if index < 200 else "unseen", str(label if index else 9)
                )
                class_directory.mkdir(parents=True, exist_ok=True)
                Image.fromarray(np.uint8(255 - 15 * image)).save(class_directory / f"{index}.png")
        run_cli("train", "scans", "-o", "m", "--set", "max_planes=24", "--set", "augment=0")
        return Path.cwd()


@pytest.fixture
def working_directory(_template_directory, tmp_path, monkeypatch):
    """Holds scans/ (9/0.png is a mislabelled zero), unseen/, and the model m, trained on scans/."""
    monkeypatch.chdir(shutil.copytree(_template_directory, tmp_path / "work"))
