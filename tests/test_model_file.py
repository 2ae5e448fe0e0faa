"""Round trips through `ivnet.save` and `ivnet.load`, and atomic replacement of the file."""

import errno
import json
import os
import zipfile
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.datasets import load_digits, load_iris
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import ivnet
from ivnet import (
    GaborFeatures,
    InterpolatingVectorClassifier,
    NeocognitronClassifier,
    NeocognitronFeatures,
    TAMClassifier,
)
from ivnet.neocognitron import COMPACT

IMAGES, DIGIT_LABELS = (array[:40] for array in (load_digits().images, load_digits().target))
MIXED_SIZE_IMAGES = [np.pad(image, index % 3) for index, image in enumerate(IMAGES)]
IRIS_X, IRIS_Y = load_iris(return_X_y=True)
IRIS_DATAFRAME = pd.DataFrame(IRIS_X, columns=["länge", "$w$", "a,b", "=1"])

# Each case is an estimator, its samples and their labels.
CASES = {
    "vectors": (InterpolatingVectorClassifier(), IRIS_X, IRIS_Y),
    "vectors, paper": (InterpolatingVectorClassifier.paper(order=3), IRIS_X, IRIS_Y),
    "whitened": (
        InterpolatingVectorClassifier(scaling="whitened", threshold=0.5, max_iter=1),
        IRIS_X,
        IRIS_Y * 1.0,
    ),
    "dataframe": (
        InterpolatingVectorClassifier(),
        IRIS_DATAFRAME,
        pd.Series(np.array(["007", "NA", "é"])[IRIS_Y]),
    ),
    "large scale": (InterpolatingVectorClassifier(), IRIS_X * 1e150, IRIS_Y > 0),
    "one class": (InterpolatingVectorClassifier(), IRIS_X[:1], IRIS_Y[:1]),
    "NumPy scalars": (
        InterpolatingVectorClassifier(order=np.int8(3), ridge=np.float32(0.1), n_jobs=np.int64(1)),
        IRIS_X,
        IRIS_Y,
    ),
    "RandomState": (
        InterpolatingVectorClassifier(random_state=np.random.RandomState(3)),
        IRIS_X,
        IRIS_Y,
    ),
    "images": (
        NeocognitronClassifier(max_planes=8, augment=9, keep_images=True),
        MIXED_SIZE_IMAGES,
        DIGIT_LABELS,
    ),
    "images, paper": (NeocognitronClassifier.paper(max_planes=8), IMAGES[:8], DIGIT_LABELS[:8] % 2),
    "features": (
        NeocognitronFeatures(architecture=replace(COMPACT, span=np.float32(1.1)), max_planes=8),
        IMAGES.reshape(40, 64),
        DIGIT_LABELS,
    ),
    "blank": (NeocognitronClassifier(augment=0), np.zeros((4, 8, 8, 3)), ["a"] * 4),
    "gabor": (GaborFeatures.paper(sigma=[1, 2], center=(0, 1)), IMAGES, DIGIT_LABELS),
    "tam": (
        TAMClassifier(value_range=(0, IRIS_DATAFRAME.max())),
        IRIS_DATAFRAME,
        IRIS_Y.astype(str),
    ),
    "tam, paper": (TAMClassifier.paper(), IRIS_X, IRIS_Y),
    "pipeline": (
        make_pipeline(GaborFeatures(), "passthrough", TAMClassifier()),
        IMAGES,
        DIGIT_LABELS,
    ),
    "nested, pandas output": (
        make_pipeline(
            make_pipeline(NeocognitronFeatures(max_planes=4).set_output(transform="pandas")),
            InterpolatingVectorClassifier(),
        ),
        IMAGES,
        DIGIT_LABELS,
    ),
}


def compute_outputs(model, X):
    return model.predict_proba(X) if hasattr(model, "predict_proba") else model.transform(X)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model"


@pytest.fixture(scope="module")
def iris_model():
    return InterpolatingVectorClassifier().fit(IRIS_X, IRIS_Y)


@pytest.mark.parametrize("case", CASES)
def test_round_trip_preserves_outputs_and_partial_fit(case, path):
    estimator, X, y = CASES[case]
    model = clone(estimator).fit(X, y)
    ivnet.save(model, path)
    loaded = ivnet.load(path)
    assert_array_equal(compute_outputs(loaded, X), compute_outputs(model, X), strict=True)
    if hasattr(model, "predict"):
        assert_array_equal(loaded.predict(X), model.predict(X), strict=True)
    original_bytes = path.read_bytes()
    ivnet.save(loaded, path)
    assert path.read_bytes() == original_bytes
    if hasattr(model, "partial_fit"):
        loaded.partial_fit(X[:1], y[:1])
        model.partial_fit(X[:1], y[:1])
        assert_array_equal(compute_outputs(loaded, X), compute_outputs(model, X))
        ivnet.save(loaded, path)


def test_round_trip_preserves_parameter_types(path):
    model = GaborFeatures(sigma=(1, 2.0), phase=np.float32(0.1), center=[0, 1]).fit(IMAGES)
    ivnet.save(model, path)
    assert repr(ivnet.load(path).get_params()) == repr(model.get_params())


def test_load_uses_default_for_missing_parameter(iris_model, path):
    """A later release may add parameters that existing files lack."""
    ivnet.save(iris_model, path)
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    header = json.loads(members["header.json"])
    del header["model"]["parameters"]["balance"]
    members["header.json"] = json.dumps(header)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    assert_array_equal(ivnet.load(path).predict_proba(IRIS_X), iris_model.predict_proba(IRIS_X))


def test_save_writes_npz_without_adding_an_extension(iris_model, path):
    ivnet.save(iris_model, str(path))
    assert list(path.parent.iterdir()) == [path]
    with np.load(path, allow_pickle=False) as archive:
        (name,) = [name for name in archive if name.endswith("sums")]
        assert_array_equal(archive[name], iris_model.model_.readout.references.sums)


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left")])
def test_failed_save_preserves_existing_file(iris_model, path, monkeypatch, error):
    def write_partial_array(stream, *_, **__):
        stream.write(b"partial")
        raise error

    path.write_bytes(b"old")
    monkeypatch.setattr(np.lib.format, "write_array", write_partial_array)
    with pytest.raises(type(error)) as exc_info:
        ivnet.save(iris_model, path)
    assert getattr(exc_info.value, "filename", str(path)) == str(path)
    assert path.read_bytes() == b"old"
    assert list(path.parent.iterdir()) == [path]


def test_save_preserves_symlink_and_permissions(iris_model, path):
    path.touch(0o600)
    link = path.with_name("link")
    link.symlink_to(path)
    ivnet.save(iris_model, link)
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o600
    assert ivnet.load(path).n_features_in_ == 4


def test_save_rejects_special_files_and_missing_directory(iris_model, path):
    os.mkfifo(path)
    for target in path, path.parent:
        with pytest.raises(OSError, match="not an ordinary file"):
            ivnet.save(iris_model, target)
    with pytest.raises(FileNotFoundError, match="directory does not exist"):
        ivnet.save(iris_model, path.parent / "missing" / "model")


def test_save_rejects_models_that_could_not_be_loaded(path):
    with pytest.raises(NotFittedError):
        ivnet.save(InterpolatingVectorClassifier(), path)
    with pytest.raises(TypeError, match="not StandardScaler"):
        ivnet.save(
            make_pipeline(StandardScaler(), InterpolatingVectorClassifier()).fit(IRIS_X, IRIS_Y),
            path,
        )
    with pytest.raises(ValueError, match="epochs"):
        ivnet.save(TAMClassifier().fit(IRIS_X, IRIS_Y).set_params(epochs=0), path)
    assert not list(path.parent.iterdir())


def test_pipeline_memory_is_not_saved(path):
    """`memory` names a cache of pickles, and loading a pickle can execute code."""
    model = make_pipeline(GaborFeatures(), TAMClassifier()).fit(IMAGES, DIGIT_LABELS)
    ivnet.save(model.set_params(memory="cache"), path)
    assert ivnet.load(path).memory is None
