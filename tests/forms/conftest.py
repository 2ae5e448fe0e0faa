"""Generated forms."""

import csv
import shutil

import pytest

from ivnet.forms import write_sample_forms


@pytest.fixture(scope="session")
def _sample_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("forms")
    write_sample_forms(directory, count=6)
    return directory


@pytest.fixture
def sample_values(_sample_directory, tmp_path, monkeypatch):
    """The rows of values.csv. The working directory holds all that `write_sample_forms` writes."""
    monkeypatch.chdir(shutil.copytree(_sample_directory, tmp_path / "work"))
    with (_sample_directory / "values.csv").open() as file:
        return list(csv.DictReader(file))
