"""The embedding's color and size features and class scores, and refitting in `partial_fit`."""

from copy import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy.ndimage import gaussian_filter, zoom

import ivnet
from ivnet import NeocognitronClassifier, _core
from ivnet._utils.context import ExecutionContext
from ivnet._utils.linalg import compute_scatter, find_leading_subspace
from ivnet.cli import main
from ivnet.neocognitron import _projection
from synthetic_handwriting import SIDE, generate_digits, simulate_scan

TRAIN_SET, TEST_SET = generate_digits(200, seed=1), generate_digits(100, seed=2)
# RED and BLUE have equal brightness.
RED, BLUE, BLACK = (200, 35, 30), (40, 85, 192), (20, 20, 20)


def fit_classifier(images, labels):
    return NeocognitronClassifier(augment=100).fit(images, labels)


def render_in_color(inks, colors):
    background = np.array([240, 238, 230])
    pairs = zip(inks, np.broadcast_to(colors, (len(inks), 3)), strict=True)
    return [
        np.uint8(background + np.clip(ink, 0, 1)[..., None] * (color - background))
        for ink, color in pairs
    ]


def make_two_color_set(inks, digits):
    labels = [f"{color} {digit}" for color in ("red", "blue") for digit in digits]
    return render_in_color(inks, RED) + render_in_color(inks, BLUE), np.array(labels)


def make_two_size_set(inks, digits):
    small = [np.pad(zoom(ink, 0.6, order=1), SIDE // 5) for ink in inks[1::2]]
    labels = [f"large {digit}" for digit in digits[::2]] + [f"small {d}" for d in digits[1::2]]
    offsets = np.random.default_rng(len(inks)).integers(0, 80, (len(inks), 2))
    pairs = zip([*inks[::2], *small], offsets, strict=True)
    padded = [np.pad(ink, ((top, 80 - top), (left, 80 - left))) for ink, (top, left) in pairs]
    return simulate_scan(padded), np.array(labels)


@pytest.mark.parametrize("count", [20, 200])
def test_color_separates_classes(count, tmp_path):
    model = fit_classifier(*make_two_color_set(TRAIN_SET[0][:count], TRAIN_SET[1][:count]))
    ivnet.save(model, tmp_path / "model.ivnet")
    images, labels = make_two_color_set(*TEST_SET)
    predictions = ivnet.load(tmp_path / "model.ivnet").predict(images)
    assert_array_equal(
        [prediction[0] for prediction in predictions], [label[0] for label in labels]
    )
    assert np.mean(predictions != labels) <= 0.1
    assert_array_equal(model.explain(images).answer.labels, predictions)
    transparent = [
        np.uint8(np.dstack([np.full((SIDE, SIDE, 3), RED), 255 * ink])) for ink in TEST_SET[0]
    ]
    assert all(prediction.startswith("red") for prediction in model.predict(transparent))


def test_correlated_color_does_not_replace_shape():
    model = fit_classifier(
        render_in_color(TRAIN_SET[0], np.array([BLACK, RED, BLUE])[TRAIN_SET[1] % 3]), TRAIN_SET[1]
    )
    assert model.score(render_in_color(TEST_SET[0], BLUE), TEST_SET[1]) >= 0.98


def test_cli_uses_color(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for index, (image, label) in enumerate(
        zip(*make_two_color_set(*generate_digits(20, 1)), strict=True)
    ):
        (tmp_path / "colors" / label.split()[0]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(f"colors/{label.split()[0]}/{index}.png")
    Image.fromarray(render_in_color(TEST_SET[0][:1], RED)[0]).save("a.png")
    Image.fromarray(render_in_color(TEST_SET[0][:1], BLUE)[0]).save("b.png")
    for command in "train colors -o m.ivnet --quiet", "predict m.ivnet a.png b.png":
        assert main(command.split()) == 0
    lines = capsys.readouterr().out.splitlines()
    assert [line.split(",")[1] for line in lines[-2:]] == ["red", "blue"]
    assert main(["info", "m.ivnet"]) == 0
    assert "colour" in capsys.readouterr().out
    assert ivnet.datasets.load("colors").samples.shape == (40, SIDE, SIDE, 3)
    assert ivnet.datasets.load("colors", colour=False).samples.shape == (40, SIDE, SIDE)


@pytest.mark.parametrize("colors", [[BLACK], [BLACK, RED, RED]])
def test_uninformative_color_is_ignored(colors):
    model = fit_classifier(render_in_color(TRAIN_SET[0], np.resize(colors, (200, 3))), TRAIN_SET[1])
    blue, black = (
        model.predict_proba(render_in_color(TEST_SET[0], color)) for color in (BLUE, BLACK)
    )
    assert_allclose(blue, black, atol=0.05)
    assert np.mean(blue.argmax(axis=1) != TEST_SET[1]) <= 0.02


def test_size_separates_classes():
    order = np.random.default_rng(0).permutation(200)
    model = fit_classifier(
        *make_two_size_set([TRAIN_SET[0][index] for index in order], TRAIN_SET[1][order])
    )
    images, labels = make_two_size_set(
        [TEST_SET[0][index // 2] for index in range(200)], np.repeat(TEST_SET[1], 2)
    )
    assert model.score(images, labels) >= 0.95
    # With much wider margins, the size is out of range but the digit is still recognized.
    predictions = model.predict([np.pad(image, 200, constant_values=230) for image in images])
    pairs = zip(predictions, labels, strict=True)
    assert np.mean([prediction[-1] != label[-1] for prediction, label in pairs]) <= 0.03


def test_dense_characters_select_fine_architecture():
    def make_dense_set(inks, labels):
        tiles = np.array(inks)[:, 14:-14:2, 14:-14:2]
        mosaics = [np.block([[tiles[8], tile], [tiles[5], tiles[3]]]) for tile in tiles]
        return simulate_scan(mosaics), labels

    model = fit_classifier(*make_dense_set(*TRAIN_SET))
    assert model.layer_responses(simulate_scan(TEST_SET[0][:1]))["U0"].shape == (1, 1, 40, 40)
    small = fit_classifier([image[::4, ::4] for image in simulate_scan(TRAIN_SET[0])], TRAIN_SET[1])
    assert small.layer_responses(simulate_scan(TEST_SET[0][:1]))["U0"].shape == (1, 1, 28, 28)


def test_auxiliary_features_match_definitions():
    image = np.full((40, 80, 3), 200, np.uint8)
    image[4:20, 58:62] = 200, 0, 0
    normalizer = _core.ImageNormalizer(30, 0.16, True, True, True)
    features = normalizer.compute_auxiliary_features([image], 1)[0]
    hue, _, _, _, size, aspect, center_y, center_x, _, log_height = features
    height = 16 / 12**0.5
    assert hue == pytest.approx(200 / (400 + 30), abs=0.01)
    expected = np.log(height / 3200**0.5), np.log(4 / 16), 11.5 / 40, 59.5 / 80, np.log(height)
    assert_allclose([size, aspect, center_y, center_x, log_height], expected, atol=0.01)


def test_class_scores_solve_ridge_regression():
    rng = np.random.default_rng(0)
    context = ExecutionContext(2)
    labels = rng.integers(5, size=400).astype(np.int32)
    rows = (rng.normal(size=(400, 60)) + np.eye(5, 60)[labels]) / np.arange(1, 61) ** 0.5
    rows = np.float32(rows - rows.mean(axis=0))
    basis = find_leading_subspace(rows, 20, context)
    weights = _projection.fit_class_scores(
        rows, labels, 400, basis, compute_scatter(rows @ basis, context), context
    )
    covariance = np.cov(rows.T, bias=True)
    ridge = _projection._SCORE_RIDGE_TIMES_IMAGES / 400 * np.trace(covariance) / 60
    expected = np.linalg.solve(covariance + ridge * np.eye(60), rows.T @ np.eye(5)[labels] / 400)
    assert_allclose(weights, expected, atol=1e-3)


def make_textured_set(count, seed):
    """Return digits of random polarity on textured backgrounds, and their labels."""
    rng = np.random.default_rng(seed)
    inks, labels = generate_digits(count, seed)
    patches = gaussian_filter(rng.normal(size=(count, 32, 32)), (0, 2, 2))
    signs = rng.choice([-1, 1], (count, 1, 1))
    return 2 * patches + signs * zoom(np.array(inks), (1, 0.32, 0.32), order=1), labels


@pytest.fixture(scope="module")
def textured_model():
    return fit_classifier(*make_textured_set(500, 3))


def test_mixed_polarity_selects_polarity_invariance(textured_model):
    assert textured_model.framing_.polarity_invariant
    assert textured_model.model_.encoder.projection.n_scores == 10
    assert textured_model.score(*make_textured_set(300, 4)) >= 0.9


def test_large_batch_refits_small_model(textured_model):
    images, labels = make_textured_set(500, 3)
    test_set = make_textured_set(300, 4)
    model = fit_classifier(images[:10], labels[:10])
    updated = copy(model).partial_fit(images[10:], labels[10:])
    assert updated.score(*test_set) >= textured_model.score(*test_set) - 0.03
    assert updated.score(images[:10], labels[:10]) >= 0.9
    assert np.isin(np.arange(10), updated.reference_samples_).all()


def test_large_batch_preserves_absent_class():
    model = fit_classifier(simulate_scan(TRAIN_SET[0][:20]), TRAIN_SET[1][:20])
    indices = np.flatnonzero(TRAIN_SET[1] != 4)[18:]
    before = model.references_[model.reference_labels_ == 4]
    model.partial_fit(
        simulate_scan([TRAIN_SET[0][index] for index in indices]), TRAIN_SET[1][indices]
    )
    assert_array_equal(model.references_[model.reference_labels_ == 4], before)
    assert np.mean(model.predict(simulate_scan(TEST_SET[0]))[TEST_SET[1] == 4] == 4) >= 0.8
