"""The image estimators: accepted input formats, and behavior that is specific to them."""

from copy import deepcopy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import gaussian_filter, zoom
from sklearn.base import clone
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.pipeline import make_pipeline

from ivnet import NeocognitronClassifier, NeocognitronFeatures


@pytest.fixture(scope="module")
def dataset(digits):
    """24 × 24 uint8 digits, light on black with a margin, and their labels."""
    ink = np.pad(zoom(digits[0][:500], (1, 2, 2), order=1), ((0, 0), (4, 4), (4, 4)))
    return np.uint8(ink / ink.max(axis=(1, 2), keepdims=True) * 255), digits[1][:500]


@pytest.fixture(scope="module")
def model(dataset):
    return NeocognitronClassifier(augment=60).fit(dataset[0][:300], dataset[1][:300])


def to_object_array(images):
    return np.fromiter(images, object)


def with_alpha(intensity, alpha):
    return np.stack(np.broadcast_arrays(intensity, intensity, intensity, alpha), axis=-1).astype(
        np.uint8
    )


INPUT_FORMATS = {
    "flat rows": lambda X: X.reshape(len(X), -1),
    "list": list,
    "nested lists": np.ndarray.tolist,
    "object array": to_object_array,
    "0 to 1": lambda X: X / 255,
    "standardized": lambda X: np.float32((X - 33.3) / 78.6),
    "16 bits": lambda X: X.astype(np.uint16) * 257,
    "big-endian": lambda X: X.astype(">f4"),
    "offset by 1e9": lambda X: X + 1e9,
    "one channel": lambda X: X[..., None],
    "one channel first": lambda X: X[:, None],
    "RGB first": lambda X: np.stack([X, X, X], axis=1),
    "RGB first, in a list": lambda X: list(np.stack([X, X, X], axis=1)),
    "RGB": lambda X: np.stack([X, X, X], axis=-1),
    "opaque RGBA": lambda X: with_alpha(X, 255),
    "inverted": lambda X: 255 - X,
    "black on transparent": lambda X: with_alpha(0, X),
    "white on transparent": lambda X: with_alpha(255, X),
}


@pytest.mark.parametrize("input_format", INPUT_FORMATS)
def test_probabilities_are_invariant_to_input_format(model, dataset, input_format):
    X = dataset[0][300:340]
    assert_allclose(
        model.predict_proba(INPUT_FORMATS[input_format](X)), model.predict_proba(X), atol=0.01
    )


def test_accuracy_is_invariant_to_polarity_scale_and_position(model, dataset):
    rng = np.random.default_rng(0)
    X, y = dataset[0][300:], dataset[1][300:]
    photographs = []
    for image in X:
        ink = np.pad(zoom(image / 255, rng.uniform(2, 4), order=1), rng.integers(0, 70, (2, 2)))
        background = np.linspace(170, 190, ink.shape[1]) + rng.normal(0, 2, ink.shape)
        photographs.append(np.uint8(background - 130 * ink))
    assert model.score(photographs, y) >= model.score(X, y) - 0.02
    assert_array_equal(
        model.predict_proba(photographs[7:8])[0], model.predict_proba(photographs)[7]
    )


def test_noise_and_blank_images_have_low_confidence(model):
    rng = np.random.default_rng(0)
    images = [*rng.random((50, 24, 24)), *rng.normal(180, 2, (10, 60, 60)), np.full((9, 9), 255)]
    assert model.predict_proba(images).max() < 0.5


def test_textured_backgrounds_are_not_removed():
    noise, y = np.random.default_rng(0).random((120, 24, 24)), np.arange(120) % 2
    sigmas = np.array([(2, 0.7), (0.7, 2)])[y]
    X = np.array([gaussian_filter(*pair) for pair in zip(noise, sigmas, strict=True)])
    model = NeocognitronClassifier(augment=0).fit(X[:60], y[:60])
    assert not model.framing_.remove_background
    assert model.score(X[60:], y[60:]) > 0.9


def test_classes_differing_only_in_size_are_separated():
    rng, y = np.random.default_rng(0), np.arange(160) % 2
    centers, radii = rng.uniform(13, 15, (160, 2, 1, 1)), 4 + 5 * y + rng.random(160)
    distances = np.linalg.norm(np.indices((28, 28)) - centers, axis=1) / radii[:, None, None]
    X = np.exp(-(((distances - 1) / 0.3) ** 2))
    assert NeocognitronClassifier(augment=0).fit(X[:80], y[:80]).score(X[80:], y[80:]) > 0.95


@pytest.mark.parametrize("shape", [(1, 1), (1, 300), (300, 1), (2, 2), (3, 4), (700, 500, 3)])
def test_predict_accepts_any_image_shape(model, shape):
    image = np.random.default_rng(0).random(shape)
    assert model.predict_proba([image]).sum() == pytest.approx(1)


def test_fit_accepts_mixed_image_sizes(dataset):
    X = [zoom(image, 1 + index % 3, order=1) for index, image in enumerate(dataset[0][:100])]
    model = NeocognitronClassifier(augment=0).fit(X, dataset[1][:100])
    assert model.score(dataset[0][100:200], dataset[1][100:200]) > 0.8
    with pytest.raises(ValueError, match="not flat rows"):
        model.predict(dataset[0][:2].reshape(2, -1))


def test_non_square_flat_rows_require_image_shape(dataset):
    X = dataset[0][:20, :, 2:22]
    with pytest.raises(ValueError, match="image_shape"):
        NeocognitronFeatures().fit(X.reshape(20, -1))
    with pytest.raises(ValueError, match="does not match"):
        NeocognitronFeatures(image_shape=(24, 24)).fit(X.reshape(20, -1))
    flat = NeocognitronFeatures(image_shape=(24, 20)).fit_transform(X.reshape(20, -1))
    assert_array_equal(flat, NeocognitronFeatures().fit_transform(X))


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (np.ones((24, 24)), r"single image as \[image\]"),
        (np.ones((0, 24, 24)), "0 samples"),
        (np.ones((2, 0, 24)), "at least one pixel"),
        (np.ones((2, 5, 24, 24)), r"shape \(5, 24, 24\)"),
        ([np.ones((5, 5)), np.ones(5)], r"shape \(5,\)"),
        ([np.ones((5, 5)), np.full((4, 4), np.nan)], "NaN"),
        (np.full((1, 4, 4, 4), [1, 1, 1, np.nan]), "NaN"),
        (np.full((1, 4, 4, 4), [1, 1, 1, np.inf]), "infinity"),
        (np.full((1, 4, 4), "a"), "real numbers"),
    ],
)
def test_predict_rejects_invalid_images(model, X, message):
    with pytest.raises(ValueError, match=message):
        model.predict(X)


def test_transformer_rejects_nan_beyond_n_patterns(dataset):
    X = np.float32(dataset[0][:20])
    X[-1, 0, 0] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        NeocognitronFeatures.paper(n_patterns=2).fit(X)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"architecture": "1980"}, "architecture"),
        ({"architecture": "2007"}, r"NeocognitronClassifier.paper\(\)"),
        ({"metric": "euclidean"}, "vectors only"),
        ({"align": True, "background": "keep"}, "align=True"),
        ({"background": "white"}, "background"),
        ({"max_planes": 0}, "max_planes"),
        ({"n_patterns": 0}, "n_patterns"),
        ({"n_components": 0}, "n_components"),
        ({"augment": -1}, "augment"),
    ],
)
def test_fit_rejects_invalid_parameters(dataset, parameters, message):
    with pytest.raises(ValueError, match=message):
        NeocognitronClassifier(**parameters).fit(dataset[0][:20], dataset[1][:20])


@pytest.mark.parametrize(
    "parameters",
    [
        {"search": "all", "order": 3, "adjust": True, "max_iter": 100, "margin": 0},
        {"n_components": None},
        {"n_components": None, "search": "all", "extrapolate": False},
        {"threshold": 1, "order": 1},
        {"background": "keep", "shuffle": False},
    ],
)
def test_paper_and_default_parameters_can_be_combined(dataset, parameters):
    model = NeocognitronClassifier(augment=0, **parameters).fit(dataset[0][:100], dataset[1][:100])
    assert model.score(dataset[0][100:200], dataset[1][100:200]) > 0.8


def test_partial_fit_does_not_change_stages(model, dataset):
    updated = deepcopy(model).partial_fit(dataset[0][300:310, ::-1], np.full(10, 77))
    assert updated.n_planes_[-1] > model.n_planes_[-1]
    before, after = (fitted.layer_responses(dataset[0][:2])["C2"] for fitted in (model, updated))
    assert_array_equal(after, before)


def test_thumbnails_require_keep_images(model, dataset):
    assert model.model_.thumbnails.images.size == 0
    with pytest.raises(ValueError, match="keep_images=True"):
        model.training_images([0])
    X, y = dataset
    with_thumbnails = NeocognitronClassifier(augment=0, keep_images=True).fit(X[:5], y[:5])
    sample_ids = (
        with_thumbnails.partial_fit(X[5:60], y[5:60]).explain(X[60:90]).answer.samples[:, 0]
    )
    assert sample_ids.min() < 5 <= sample_ids.max()
    input_layer = with_thumbnails.layer_responses(X[sample_ids])["U0"][:, 0]
    assert_allclose(with_thumbnails.training_images(sample_ids), 255 * input_layer, atol=0.51)


def test_paper_classifier_uses_paper_features(dataset):
    X, y = dataset[0][:40], dataset[1][:40]
    model = NeocognitronClassifier.paper(order=1).fit(X, y)
    layers = model.layer_responses(X)
    features = NeocognitronFeatures.paper().fit_transform(X)
    assert_array_equal(layers["C3"].transpose(0, 2, 3, 1).reshape(40, -1), features)
    assert layers["S4"].shape == (40, model.n_planes_[-1], 5, 5)
    # The conventional readout: the label of the S-cell with the largest output.
    winners = layers["S4"].max(axis=(2, 3)).argmax(axis=1)
    assert_array_equal(model.predict(X), model.reference_labels_[winners])


def test_transformer_works_in_pipelines(dataset):
    X, y = dataset
    features = NeocognitronFeatures(max_planes=16)
    classifier = make_pipeline(features, RidgeClassifier()).fit(X[:300], y[:300])
    assert classifier.score(X[300:], y[300:]) > 0.8
    assert features.n_planes_[-1] <= 16
    assert len(features.get_feature_names_out()) == features.transform(X[:1]).shape[1]
    targets = X[:100].mean(axis=(1, 2))
    regressor = make_pipeline(clone(features), Ridge()).fit(X[:100], targets)
    assert regressor.score(X[:100], targets) > 0.5


@pytest.mark.parametrize("scale", [1e-60, 1e60])
def test_predict_accepts_values_outside_float32_range(model, dataset, scale):
    images = dataset[0][:20]
    assert_array_equal(model.predict(images.astype(float) * scale), model.predict(images))


def test_predict_rejects_single_color_image(model):
    with pytest.raises(ValueError, match="one colour image"):
        model.predict(np.zeros((28, 28, 3)))


@pytest.mark.parametrize("image", [np.eye(576), np.tri(300, 576), np.tri(700, 576)])
def test_predict_rejects_single_grayscale_image(model, image):
    with pytest.raises(ValueError, match="could be one image"):
        model.predict(image)


def test_blank_first_batch_does_not_degrade_later_classes(digits):
    images, labels = digits
    model = NeocognitronClassifier(augment=50).partial_fit(np.zeros((1, 8, 8)), [10])
    model.partial_fit(images[:300], labels[:300])
    assert model.score(images[300:600], labels[300:600]) > 0.85
    assert model.predict(np.zeros((1, 8, 8))) == 10


def test_duplicate_images_do_not_reduce_confidence(digits):
    images, labels = digits
    model = NeocognitronClassifier(augment=100).fit([*images[:100]] * 2, [*labels[:100]] * 2)
    assert np.median(model.predict_proba(images[100:300]).max(axis=1)) > 0.9


def test_segment_limit_is_checked_before_reading_images():
    invalid_images = np.broadcast_to(np.nan, (60_000, 28, 28))
    with pytest.raises(ValueError, match="50,000,000 segments"):
        NeocognitronClassifier.paper(threshold=1).fit(invalid_images, np.arange(60_000) % 10)
