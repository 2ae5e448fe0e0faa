"""`GaborFeatures`: equations, invariances, pipelines and validation."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from ivnet import GaborFeatures, TAMClassifier
from ivnet._imaging.normalizer import Preprocessing
from tam import oracle

DIGITS = load_digits()
IMAGES = DIGITS.images[:20]
parametrize_presets = pytest.mark.parametrize(
    "transformer", [GaborFeatures(), GaborFeatures.paper()]
)


class RowsAsImages(GaborFeatures):
    """An adapter for scikit-learn's checks that treats a row of any length as a 1×n image."""

    def fit(self, X, y=None):
        shape = X.shape if hasattr(X, "shape") else np.asarray(X).shape
        self.image_shape = (1, shape[1]) if len(shape) == 2 else None
        try:
            return super().fit(X, y)
        finally:
            self.image_shape = None


@parametrize_with_checks([RowsAsImages(flatten=True), RowsAsImages.paper(flatten=True)])
def test_passes_scikit_learn_checks(estimator, check):
    check(estimator)


def test_filters_and_contours_match_eqs_6_and_7():
    parameters = {
        "sigma": (1.0, 1.5),
        "frequency": (0.1, 0.3),
        "phase": 0.4,
        "center": (1.0, -0.5),
        "amplitude": 3.0,
    }
    transformer = GaborFeatures.paper(**parameters).fit(IMAGES)
    filters = [oracle.gabor(np.radians(22.5 * index), 5, **parameters) for index in range(16)]
    assert_allclose(transformer.filters_, filters, atol=1e-6)
    expected = [oracle.contours(image, filters) for image in IMAGES]
    assert_allclose(transformer.contours(IMAGES), expected, atol=1e-5)


def test_rotation_by_180_degrees_swaps_opposite_orientations():
    transformer = GaborFeatures.paper().fit(IMAGES)
    rotated = transformer.contours(IMAGES[:, ::-1, ::-1])[:, :, ::-1, ::-1]
    assert_allclose(rotated, np.roll(transformer.contours(IMAGES), 8, axis=1), atol=1e-5)


@pytest.mark.parametrize(
    ("transformer", "shape"), [(GaborFeatures(), (64, 16)), (GaborFeatures.paper(), (16, 256))]
)
def test_each_map_sums_to_one(transformer, shape):
    images = np.concatenate([IMAGES, np.full((1, 8, 8), 3)])
    maps = transformer.fit_transform(images)
    assert maps.shape == (21, *shape)
    assert_allclose(maps.sum(axis=2), 1, rtol=1e-5)
    assert_allclose(maps[-1], 1 / shape[1], rtol=1e-5)
    flattened = clone(transformer).set_params(flatten=True).fit_transform(images)
    assert_array_equal(flattened, maps.reshape(21, -1))


@parametrize_presets
def test_maps_are_invariant_to_batch_threads_and_flattening(transformer):
    images = [*IMAGES[:5], np.kron(IMAGES[5], np.ones((5, 3))), IMAGES[6, :7, :5], IMAGES[7]]
    batch_maps = transformer.fit(IMAGES).transform(images)
    restored = pickle.loads(pickle.dumps(transformer)).set_params(n_jobs=1)
    assert_array_equal(batch_maps, [restored.transform([image])[0] for image in images])
    assert_array_equal(batch_maps[:5], transformer.transform(IMAGES[:5].reshape(5, 64)))


def test_pipeline_is_robust_to_scale_offset_and_polarity():
    images, labels = np.kron(DIGITS.images, np.ones((1, 3, 3))), DIGITS.target
    images = np.pad(images, ((0, 0), (2, 2), (2, 2)))
    model = make_pipeline(GaborFeatures(), TAMClassifier()).fit(images[:1200], labels[:1200])
    assert model.score(images[1200:], labels[1200:]) > 0.9
    upscaled = np.kron(images[1200:1400], np.ones((1, 2, 2)))
    dark_on_gray = 200 - 10 * np.pad(upscaled, ((0, 0), (50, 4), (6, 30)))
    assert model.score(dark_on_gray, labels[1200:1400]) > 0.85


def test_auto_align_preserves_discriminative_scale():
    rng = np.random.default_rng(0)
    labels = np.arange(120) % 2
    y, x = np.mgrid[-14:14, -14:14]
    radii = 5 + 5 * labels + rng.uniform(-1, 1, 120)
    rings = np.array([np.abs(np.hypot(x, y) - radius) < radius / 4 for radius in radii])
    rings = np.clip(rings * rng.uniform(0.3, 1.5, rings.shape), 0, 1)
    model = make_pipeline(GaborFeatures(), TAMClassifier()).fit(rings[:80], labels[:80])
    assert model.score(rings[80:], labels[80:]) == 1


def test_flattened_maps_work_with_regressor():
    targets = IMAGES.mean(axis=(1, 2)) + 0.123
    model = make_pipeline(GaborFeatures(flatten=True), Ridge()).fit(IMAGES, targets)
    assert model.score(IMAGES, targets) > 0.9


def test_verbose_prints_progress_to_stderr(capsys):
    GaborFeatures(verbose=True).fit_transform(IMAGES)
    out, err = capsys.readouterr()
    assert not out
    assert "20/20" in err


@pytest.mark.parametrize(
    "parameters",
    [
        {"n_orientations": 1},
        {"sigma": 0},
        {"sigma": (1, 2, 3)},
        {"frequency": 0.6},
        {"frequency": 0},
        {"phase": np.nan},
        {"center": "middle"},
        {"amplitude": 0},
        {"maps": "edges"},
        {"grid": 0},
        {"size": 1000},
        {"background": "white"},
        {"align": True, "size": None},
        {"align": True, "background": "keep"},
    ],
)
def test_error_names_invalid_parameter(parameters):
    with pytest.raises(ValueError, match=next(iter(parameters))):
        GaborFeatures(**parameters).fit(IMAGES)


@parametrize_presets
def test_rejects_nan_and_unbatched_images(transformer):
    transformer.fit(IMAGES)
    for method in transformer.fit, transformer.transform, transformer.contours:
        with pytest.raises(ValueError, match="NaN"):
            method(np.full((1, 8, 8), np.nan))
    with pytest.raises(ValueError, match="single image"):
        transformer.transform(IMAGES[0])


def test_size_none_rejects_mixed_sizes_and_oversized_images():
    transformer = GaborFeatures.paper().fit(IMAGES)
    with pytest.raises(ValueError, match="one size"):
        transformer.contours([IMAGES[0], IMAGES[1, :5]])
    with pytest.raises(ValueError, match="too large"):
        transformer.transform(np.zeros((1, 4200, 4200), np.uint8))


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda model: replace(model, filters=np.ones((16, 9), np.float32)),
        lambda model: replace(model, filters="text"),
        lambda model: replace(model.normalizer, preprocessing=(True,)),
        lambda model: replace(model.normalizer, preprocessing=Preprocessing(False, False, True)),
        lambda model: replace(model.input_spec, shape=(8, -8)),
        lambda model: replace(model.input_spec, shape=8),
    ],
)
def test_components_reject_inconsistent_fields(corrupt):
    model = GaborFeatures().fit(IMAGES).model_
    with pytest.raises(ValueError, match=r"filters|preprocessing|alignment|sizes|shape"):
        corrupt(model)
