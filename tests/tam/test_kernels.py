"""The Gabor and TAM kernels against the oracle, at sizes around every SIMD width."""

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from ivnet import TAMClassifier, _core
from ivnet.tam import gabor_bank
from tam import oracle

hypothesis_settings = settings(max_examples=40, deadline=None, derandomize=True, database=None)
generators = st.integers(0, 2**32 - 1).map(np.random.default_rng)
image_sizes = st.integers(1, 37)


def generate_peaked_maps(rng, *shape):
    return oracle.normalize_maps(rng.random(shape) ** 8 + 1e-4).astype(np.float32)


@hypothesis_settings
@given(generators, image_sizes, image_sizes, st.integers(2, 17), st.sampled_from([0.0, 0.7]))
def test_contours_match_oracle(rng, height, width, n_orientations, phase):
    filters = gabor_bank(n_orientations, (0.9, 1.3), 0.2, phase)
    images = rng.random((2, height, width), np.float32)
    expected = [oracle.contours(np.float64(image), filters) for image in images]
    assert_allclose(_core.GaborLayer(filters).compute_contours(images, 2), expected, atol=5e-6)


@hypothesis_settings
@given(
    generators,
    st.lists(st.tuples(image_sizes, image_sizes), min_size=1, max_size=3),
    st.integers(1, 19),
)
def test_cell_maps_match_oracle_for_mixed_sizes(rng, shapes, grid):
    filters = gabor_bank(int(rng.choice([2, 5, 16])), 1.2, 0.2, phase=0.3 * rng.integers(2))
    images = [rng.random(shape, np.float32) for shape in shapes]
    contours = [oracle.contours(np.float64(image), filters) for image in images]
    expected = [oracle.compute_cell_maps(responses, grid) for responses in contours]
    actual = _core.GaborLayer(filters).compute_cell_maps(images, grid, 1)
    assert_allclose(actual, expected, atol=2e-3)


@pytest.mark.parametrize("shape", [(15, 15), (3, 33), (18, 4)])
def test_level_maps_match_oracle(shape):
    filters = gabor_bank(16, 1.2, 0.2)
    images = np.random.default_rng(0).random((3, *shape)) < 0.3
    level_maps = _core.GaborLayer(filters).compute_level_maps(images, 2)
    for image, actual in zip(images, level_maps, strict=True):
        # Rounding may move a value across a bin edge, so bound the cumulative sums on both sides.
        contours = oracle.contours(1.0 * image, filters)
        lower = oracle.compute_level_maps(contours, tolerance=12e-4).cumsum(1)
        upper = oracle.compute_level_maps(contours, tolerance=8e-4).cumsum(1)
        assert_allclose(actual.cumsum(1), np.clip(actual.cumsum(1), lower, upper), atol=1e-5)


@hypothesis_settings
@given(generators, st.integers(1, 150), st.integers(1, 20), st.integers(1, 35), st.integers(1, 19))
def test_prediction_from_maps_matches_oracle(rng, n_nodes, n_maps, n_bins, n_classes):
    weights = generate_peaked_maps(rng, n_nodes, n_maps, n_bins)
    class_weights = generate_peaked_maps(rng, n_nodes, n_classes)
    samples = rng.random((53, n_maps, n_bins)) * (rng.random((53, n_maps, n_bins)) < 0.3)
    samples[::2] = 7 * samples[::2] + 0.05
    predicted, log_sums = _core.TamPredictor(weights, class_weights).predict(samples, 2)
    assert_allclose(
        predicted, oracle.compute_probabilities(samples, weights, class_weights), atol=2e-5
    )
    matches = np.einsum("nih,jih->nji", oracle.normalize_maps(samples), weights).prod(axis=2)
    assert_allclose(log_sums, np.log(matches.sum(axis=1)), atol=5e-3)


@hypothesis_settings
@given(generators, st.integers(1, 20), st.integers(2, 35))
def test_prediction_from_tabular_data_matches_oracle(rng, n_columns, n_bins):
    weights = generate_peaked_maps(rng, 9, n_columns, n_bins)
    class_weights = generate_peaked_maps(rng, 9, 3)
    rows = rng.random((20, n_columns), np.float32).round(1)
    expected = oracle.compute_probabilities(
        oracle.encode_rows(rows, 0, 1, n_bins), weights, class_weights
    )
    assert_allclose(
        _core.TamPredictor(weights, class_weights).predict(rows, 1)[0], expected, atol=1e-4
    )


def test_products_of_the_smallest_weights_stay_finite():
    weights = np.zeros((2, 100, 2), np.float32)
    weights[:, :, 0] = 1
    weights[1, 0] = 0.5
    sample = np.tile([0, 1], (1, 100, 1))
    assert_allclose(
        _core.TamPredictor(weights, np.eye(2)).predict(sample, 1)[0], [[0, 1]], atol=1e-8
    )


@pytest.mark.parametrize(
    ("model", "n_maps", "n_bins"),
    [
        (TAMClassifier(), 1, 7),
        (TAMClassifier(), 17, 16),
        (TAMClassifier(vigilance_steps=19, alpha=0.05, inhibition_rate=0.1), 5, 3),
        (TAMClassifier(max_nodes_per_class=2), 9, 4),
        (TAMClassifier.paper(), 4, 10),
        (TAMClassifier.paper(vigilance_steps=20), 1000, 3),
    ],
)
def test_learning_matches_oracle(model, n_maps, n_bins):
    rng = np.random.default_rng(n_maps)
    clusters = rng.integers(6, size=70)
    samples = generate_peaked_maps(rng, 6, n_maps, n_bins)[clusters] + generate_peaked_maps(
        rng, 70, n_maps, n_bins
    )
    labels = np.where(rng.random(70) < 0.15, rng.integers(3, size=70), clusters % 3)
    model.set_params(epochs=1, shuffle=False).fit(samples, labels)
    expected = oracle.Network(model, n_maps, n_bins, 3).fit_epoch(samples, labels)

    assert_array_equal(model.founders_, expected.initial_labels)
    assert model.n_nodes_ > 3
    assert_allclose(model.weights_, expected.w, atol=2e-4)
    assert_allclose(model.votes_, expected.p, atol=2e-4)
    assert_allclose(model.inhibition_, expected.b, rtol=2e-3, atol=1e-7)
    assert_allclose(model.experience_, expected.n, rtol=2e-3, atol=1e-12)


@pytest.mark.parametrize("invalid_value", [np.nan, np.inf, -np.inf, -1e-3])
@pytest.mark.parametrize("n_bins", [3, 16, 19])
def test_invalid_value_is_rejected_in_every_bin(invalid_value, n_bins):
    valid_samples = np.ones((2, 18, n_bins), np.float32)
    model = TAMClassifier().fit(valid_samples, [0, 1])
    for bin_index in range(n_bins):
        samples = valid_samples.copy()
        samples[1, 17 - bin_index % 18, bin_index] = invalid_value
        with pytest.raises(ValueError, match="negative value, NaN, infinity"):
            model.predict(samples)
        with pytest.raises(ValueError, match="negative value, NaN, infinity"):
            model.partial_fit(samples, [0, 1])


def create_learner(**overrides):
    arguments = {
        "weights": np.full((1, 2, 2), 0.5),
        "class_weights": [[1.0]],
        "inhibition": [[0, 0]],
        "experience": [0],
        "initial_labels": [0],
        "alpha": 1e-7,
        "smoothing": 0.1,
        "inhibition_rate": 0.01,
        "match_ratio": 0.8,
        "min_feedback": 0,
        "vigilances": [1],
        "max_nodes_per_class": 9,
    }
    return _core.TamLearner(**arguments | overrides)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: _core.GaborLayer(np.ones((2, 4, 4))), "odd size"),
        (lambda: _core.GaborLayer(np.ones((2, 3, 5))), "square"),
        (lambda: _core.GaborLayer(np.ones((0, 3, 3))), "square"),
        (lambda: _core.GaborLayer(np.full((2, 3, 3), np.nan)), "NaN"),
        (
            lambda: _core.GaborLayer(np.ones((2, 3, 3))).compute_cell_maps(
                np.ones((1, 4, 4)), 0, 1
            ),
            "grid",
        ),
        (lambda: _core.GaborLayer(np.ones((2, 3, 3))).compute_contours([], 1), "no images"),
        (lambda: _core.TamPredictor(np.ones((0, 2, 2)), np.ones((0, 2))), "each node"),
        (lambda: _core.TamPredictor(np.ones((2, 2, 2)), np.ones((1, 2))), "each node"),
        (lambda: _core.TamPredictor(np.ones((1, 0, 2)), [[1]]), "one map"),
        (lambda: _core.TamPredictor(np.ones((1, 2, 2)), [[1]]).predict([[0]], 1), "do not match"),
        (lambda: create_learner(class_weights=np.ones((1, 0))), "one class"),
        (lambda: create_learner(initial_labels=[1]), "no class"),
        (lambda: create_learner(inhibition=[[0]]), "differ in shape"),
        (lambda: create_learner(vigilances=[]), "vigilance"),
        (lambda: create_learner(vigilances=[np.nan]), "vigilance"),
        (lambda: create_learner().learn([[0, 0]], [1], 1), "unknown class"),
        (lambda: create_learner().learn([[0, 0]], [0, 0], 1), "one label"),
        (lambda: create_learner().learn([[0, 0, 0]], [0], 1), "do not match"),
    ],
)
def test_engine_rejects_inconsistent_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()
