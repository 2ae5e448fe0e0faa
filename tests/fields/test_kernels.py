"""The engine's line sampling, frame classification, CTC and decoding, against float64 oracles."""

import itertools
import re
from collections import defaultdict

import numpy as np
import pytest
from hypothesis import given, strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import grey_closing, map_coordinates
from scipy.special import softmax

import synthetic_fields
from ivnet import _core
from ivnet.fields._constraints import Dfa, build_trie
from ivnet.fields._line_images import DARK_TEXT, FOREGROUND, LIGHT_TEXT
from ivnet.fields._sequences import LabelSequences

RANDOM_GENERATORS = st.integers(0, 2**32 - 1).map(np.random.default_rng)
DIRECTION_NORM = 170
CELL_GAIN = 3
REGRESSION_SCALE = 0.02


def create_columns(x, y=28, slant=0, spacing=1):
    return np.column_stack(np.broadcast_arrays(x, y, slant * spacing, spacing))


def sample_line(image, columns, source=DARK_TEXT, knots=((0, 0, 0, 0),)):
    grids = [_core.LineGrid(columns, source)]
    return _core.sample_lines([image], [0, 1], grids, [knots], 4, 1)[:2]


def test_sample_lines_is_a_top_hat_of_bilinear_samples():
    image = synthetic_fields.render_printed("4071")
    pixels, columns = sample_line(image, create_columns(np.arange(8, 88, 0.8), 26.3, -0.2, 0.9))
    x, y, dx, dy = columns.T[..., None]
    offsets = np.arange(30) - 14.5
    samples = map_coordinates(image.astype(float), [y + dy * offsets, x + dx * offsets], order=1)
    expected = grey_closing(samples, 9, mode="nearest") - samples
    assert_allclose(pixels, expected / expected.max(), atol=0.02)


def test_sample_lines_interpolates_adjustments():
    image = synthetic_fields.render_printed("4071")
    knots = [(0.1, 0, 0.3, -0.2), (-0.1, 0.2, 0.3, -0.2)]
    _, columns = sample_line(image, create_columns(np.arange(101)), knots=knots)
    x, y, dx, dy = columns.T
    assert_allclose(y, 28 + 20 * (0.1 - 0.002 * x), atol=1e-3)
    assert_allclose(dy, np.exp(0.002 * x), rtol=1e-4)
    assert_allclose(dx, 0.3 * dy, rtol=1e-4)
    assert_allclose(np.diff(x), np.exp(-0.2) * dy[:-1], rtol=1e-3)


@pytest.mark.parametrize("source", [DARK_TEXT, FOREGROUND])
@pytest.mark.parametrize("shape", [(1, 1), (1, 40), (40, 1), (5, 5), (300, 9), (700, 300)])
def test_sample_lines_accepts_noise_of_any_shape(shape, source):
    sparse_noise = np.random.default_rng(0).random(shape) ** 8
    pixels, columns = sample_line(sparse_noise, create_columns(np.arange(-9, 99, 2), 3), source)
    assert len(pixels) == len(columns)
    assert ((pixels >= 0) & (pixels <= 1.001)).all()


def test_sample_lines_is_invariant_to_polarity_and_dtype():
    image, columns = synthetic_fields.render_printed("4071"), create_columns(np.arange(90))
    expected, _ = sample_line(image, columns)
    for variant, source in (255 - image, LIGHT_TEXT), (image / 255, DARK_TEXT):
        assert_allclose(sample_line(variant, columns, source)[0], expected, atol=0.02)


def normalize_rows(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


@pytest.mark.parametrize("length", [12, 13, 31, 100])
def test_sliding_window_matches_responses_to_square_patches(length):
    rng = np.random.default_rng(length)
    normalizer = _core.ImageNormalizer(12, 0.2, False, False, False)
    contrast = rng.normal(size=(2, 3, 3))
    sums = rng.normal(size=(19, 2))
    pooling = rng.random((4, 4))
    layer = _core.SLayer(np.ones((1, 1)), 10, 2, 10, 0.3, False)

    def build_network(row_stride=0, max_extra_rows=0):
        stage = _core.Stage(layer, sums, pooling, 4, 2, True, row_stride, max_extra_rows)
        return _core.Network(normalizer, contrast, False, [stage])

    line, bias = rng.random((length, 12)), 3
    components = rng.normal(size=(4 * 19, 5))
    projection, offset = rng.normal(size=(16, 40)), rng.normal(size=40)
    packed = _core.PackedMatrix(components, 1), _core.PackedMatrix(projection, 1)
    encoder = _core.SlidingWindowEncoder(
        build_network(2, 200), packed[0], 3, bias, (packed[1], offset), 16
    )
    windows, _ = encoder.compute_windows(line, [0, length], 2)

    patches = np.stack([line[start : start + 12].ravel() for start in range(0, length - 11, 2)])
    responses = build_network().forward_normalized(patches, 1).reshape(len(patches), 4, -1)
    rows = (responses.astype(float) @ components)[:, :3].reshape(len(patches), -1)
    assert_allclose(windows[1 : len(rows) + 1], np.c_[rows, np.full(len(rows), bias)], atol=2e-4)

    parts = np.split(normalize_rows(windows.astype(float)) @ projection + offset, [24], axis=1)
    expected = DIRECTION_NORM * normalize_rows(np.hstack([*map(normalize_rows, parts)]))
    assert_allclose(
        encoder.encode_lines(line, [0, length], 2)[0], expected.clip(-63, 63), atol=0.51
    )


def generate_classifier(rng, n_cells, size, n_classes):
    """Return prototypes, thresholds, weights and biases. Half of the prototypes are half zero."""
    vectors = rng.normal(size=(n_cells, size))
    vectors[n_cells // 2 :, : size // 2] = 0
    weights = rng.normal(0, n_cells**-0.5, (n_cells, 3, n_classes + 5))
    thresholds, biases = rng.uniform(-0.1, 0.2, n_cells), rng.normal(size=n_classes + 5)
    return _core.quantize_directions(vectors), thresholds, weights, biases


def compute_tap_inputs(prototypes, thresholds, embeddings):
    """Return the cells' responses at the previous, the current and the next frame."""
    cosines = normalize_rows(embeddings.astype(float)) @ prototypes.T / DIRECTION_NORM
    responses = np.pad(CELL_GAIN * np.maximum(cosines - thresholds, 0), ((1, 1), (0, 0)))
    return np.stack([responses[:-2], responses[1:-1], responses[2:]], axis=2)


def compute_outputs(prototypes, thresholds, weights, biases, embeddings):
    inputs = compute_tap_inputs(prototypes, thresholds, embeddings)
    outputs = np.einsum("fct,cto->fo", inputs, weights) + biases
    return softmax(outputs[:, :-5], axis=1), REGRESSION_SCALE * outputs[:, -5:]


@pytest.mark.parametrize(
    ("n_cells", "size", "n_classes", "n_frames"),
    [(1, 1, 2, 1), (7, 5, 3, 2), (193, 33, 40, 5), (700, 144, 13, 31), (400, 1000, 130, 4)],
)
def test_classify_frames_matches_oracle(n_cells, size, n_classes, n_frames):
    rng = np.random.default_rng(n_cells)
    parameters = generate_classifier(rng, n_cells, size, n_classes)
    embeddings = _core.quantize_directions(rng.normal(size=(n_frames, size)))
    embeddings[0] = parameters[0][0]  # The largest product that a 16-bit sum must hold.
    outputs = _core.FrameClassifier(*parameters).classify_frames(embeddings)
    assert_allclose(outputs, np.hstack(compute_outputs(*parameters, embeddings)), atol=1e-5)


def enumerate_paths(probabilities):
    """Return for each sequence of non-blank classes its paths, each with its probability."""
    paths = defaultdict(list)
    n_frames, n_classes = probabilities.shape
    for path in itertools.product(range(n_classes), repeat=n_frames):
        classes = tuple(label for label, _ in itertools.groupby(path) if label)
        paths[classes].append((path, probabilities[np.arange(n_frames), path].prod()))
    return paths


@given(RANDOM_GENERATORS, st.integers(1, 5), st.lists(st.integers(1, 3), max_size=4))
def test_ctc_loss_and_gradient_match_exhaustive_sum(rng, n_frames, classes):
    *_, weights, biases = parameters = generate_classifier(rng, 200, 8, 4)
    embeddings = _core.quantize_directions(rng.normal(size=(n_frames, 8)))
    probabilities, regressions = compute_outputs(*parameters, embeddings)
    paths = enumerate_paths(probabilities)[tuple(classes)]
    classifier = _core.FrameClassifier(*parameters)
    lines = embeddings, [0, n_frames], classes, [0, len(classes)]
    (loss,), centers = classifier.align_texts(*lines, 1)
    if not paths:
        assert loss == np.inf
        return
    total = sum(probability for _, probability in paths)
    assert_allclose(loss, -np.log(total), atol=1e-4)
    assert (np.diff(centers) > 0).all()

    posteriors = sum(probability * np.eye(4)[list(path)] for path, probability in paths) / total
    targets = np.c_[regressions + rng.choice([-1, 1], (n_frames, 5)), np.full(n_frames, 0.5)]
    errors = np.c_[probabilities - posteriors, 0.5 * np.sign(regressions - targets[:, :5])]
    gradient = np.einsum("fct,fo->cto", compute_tap_inputs(*parameters[:2], embeddings), errors)
    # Adam's first step is rate * gradient / (|gradient| + epsilon), with the warm-up's factor.
    new_weights, new_biases = classifier.fit_output_layer(*lines, targets, [0], 1, 1.05, 2, 1)
    assert_allclose(weights - new_weights, gradient / (np.abs(gradient) + 2), atol=1e-4)
    bias_gradient = errors.sum(axis=0)
    assert_allclose(biases - new_biases, bias_gradient / (np.abs(bias_gradient) + 2), atol=1e-4)


def test_fit_output_layer_is_invariant_to_thread_count():
    rng = np.random.default_rng(0)
    classifier = _core.FrameClassifier(*generate_classifier(rng, 500, 16, 5))
    embeddings = _core.quantize_directions(rng.normal(size=(200, 16)))
    lines = embeddings, np.arange(0, 201, 10), rng.integers(1, 5, 40), np.arange(0, 41, 2)
    results = [
        classifier.fit_output_layer(*lines, None, np.arange(60) % 20, 8, 0.01, 0.01, threads)[0]
        for threads in (1, 3)
    ]
    assert_array_equal(*results)


@given(
    RANDOM_GENERATORS,
    st.sampled_from([None, "a+b?", "(ab|ba) a?", "[ab]{3}", ["ab a", "ab", "bab", "b"]]),
)
def test_decode_line_finds_best_accepted_text(rng, constraint):
    probabilities = softmax(rng.normal(0, 2.5, (5, 4)), axis=1)
    expected = defaultdict(float)
    for classes, paths in enumerate_paths(probabilities).items():
        text = " ".join("".join("_ ab"[label] for label in classes).split())
        expected[text] += sum(probability for _, probability in paths)
    automaton = None
    if isinstance(constraint, str):
        automaton = Dfa.from_pattern(constraint, " ab").build_engine()
        expected = {text: p for text, p in expected.items() if re.fullmatch(constraint, text)}
    elif constraint:
        automaton = build_trie(LabelSequences.from_strings(constraint))
        expected = {text: expected[text] for text in constraint}

    language_model = _core.LanguageModel(np.empty((0, 0)), [], [0], [], space_label=0)
    (labels, probability), *_ = _core.decode_line(probabilities, language_model, automaton)
    text = "".join(" ab"[label] for label in labels)
    # The beam omits some paths, so a probability may be too low.
    assert 0 < probability <= expected[text] * (1 + 1e-4)
    assert expected[text] > 0.8 * max(expected.values())


def test_decode_line_redistributes_probability_by_odds():
    probabilities = np.array([[0, 1, 0, 0], [0, 0, 0.6, 0.4]])
    odds = np.ones((4, 4))
    odds[1, 3] = 2
    language_model = _core.LanguageModel(odds, [0, 2], [0, 2], [3], space_label=-1)
    best, second = _core.decode_line(probabilities, language_model, None)
    assert (best, second) == (([0, 2], pytest.approx(0.8)), ([0, 1], pytest.approx(0.2)))
