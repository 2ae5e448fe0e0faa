"""Shared fixtures and the Hypothesis profile."""

import os
import shutil
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path
from textwrap import dedent

import pytest
from hypothesis import HealthCheck, settings
from sklearn.datasets import load_digits

from ivnet import InterpolatingVectorClassifier, NeocognitronClassifier

# A background process inherits SIG_IGN for SIGINT, with which the Ctrl-C tests would hang.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "seeded",
    max_examples=40,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def digits():
    """scikit-learn's 1,797 digits of 8 × 8 pixels, and their labels; both read-only."""
    bunch = load_digits()
    bunch.images.flags.writeable = bunch.target.flags.writeable = False
    return bunch.images, bunch.target


@pytest.fixture(scope="session")
def data_directory():
    """The directory of public data sets that IVNET_DATA names."""
    if not os.environ.get("IVNET_DATA"):
        pytest.skip("IVNET_DATA is not set")
    return Path(os.environ["IVNET_DATA"])


@pytest.fixture
def run_python(tmp_path):
    """A function that runs a script in a subprocess, in `tmp_path`, and returns its stdout."""

    def run_script(script, launcher=(), **environment):
        (tmp_path / "script.py").write_text(dedent(script), encoding="utf-8")
        process = subprocess.run(
            [*launcher, sys.executable, "script.py"],
            cwd=tmp_path,
            env=os.environ | environment,
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert process.returncode == 0, process.stdout + process.stderr
        return process.stdout.strip()

    return run_script


@pytest.fixture
def page():
    """A Chromium page, on which a script error or a network request fails the test."""
    from playwright.sync_api import sync_playwright

    if not (program := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as driver:
        page, page_errors = driver.chromium.launch(executable_path=program).new_page(), []
        page.on("pageerror", lambda error: page_errors.append(error))
        page.on(
            "request",
            lambda request: request.url.startswith("http") and page_errors.append(request.url),
        )
        yield page
        assert not page_errors


CLASSIFIERS = {
    "vectors": InterpolatingVectorClassifier,
    "paper vectors": InterpolatingVectorClassifier.paper,
    "images": partial(NeocognitronClassifier, augment=30),  # Less augmentation, for speed.
    "paper images": NeocognitronClassifier.paper,
}


@pytest.fixture(scope="session", params=CLASSIFIERS)
def make_classifier(request):
    """A factory for each entry of `CLASSIFIERS`. All accept the samples of `rows`."""
    return CLASSIFIERS[request.param]


@pytest.fixture(scope="session")
def rows(digits):
    """The digits with shape `(1797, 64)`, and their labels."""
    images, labels = digits
    return images.reshape(-1, 64), labels


@pytest.fixture(scope="session")
def fitted(make_classifier, rows):
    """A classifier fitted on the first 150 rows. Copy it before mutating it."""
    X, y = rows
    return make_classifier().fit(X[:150], y[:150])
