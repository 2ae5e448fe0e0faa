"""Tests of the layers and their self-organization against the equations of the appendix."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from ivnet import NeocognitronFeatures, _core
from ivnet.neocognitron import PAPER
from ivnet.neocognitron._encoder import (
    compute_c_connections,
    compute_contrast_connections,
    compute_v_connections,
)
from oracles import layers as oracle
from oracles.comparison import (
    EPSILON,
    assert_within,
    compute_rounding_bound,
    generate_sparse_array,
    generators,
    odd_sizes,
)
from oracles.references import normalize_vectors


def create_identity_normalizer(size):
    """Return a normalizer that only scales a `size` × `size` image to the range [0, 1]."""
    return _core.ImageNormalizer(size, 2 / size)


def scale_min_max(image):
    return (np.float64(image) - image.min()) / (np.ptp(image) or 1)


def generate_connections(rng, width):
    """Return random V-cell connections, some of which are zero."""
    c = rng.uniform(0.2, 1, (width, width)) * (rng.random((width, width)) < 0.8)
    c[width // 2, width // 2] = 1
    return np.float32(c)


def choose_layer_size(rng, input_size, width, stride):
    """Return the size of a layer that is centered on, and covers, one of `input_size` cells."""
    excess = {size: (size - 1) * stride + width - input_size for size in range(1, input_size + 5)}
    return rng.choice([size for size, cells in excess.items() if cells >= 0 and cells % 2 == 0][:2])


def check_s_cells(actual, u_below, c, sums, threshold, divisive):
    expected = oracle.compute_s_cells(u_below, c, sums, len(actual), threshold, divisive)
    v = oracle.compute_v_cells(u_below, c, len(actual))[..., None]
    tolerance = 2 * compute_rounding_bound(sums.shape[1]) * (1 / (1 - threshold) if divisive else v)
    is_at_silence_threshold = np.isclose(v, oracle.MIN_V_CELL_OUTPUT, rtol=1e-4, atol=0)
    assert_within(actual, expected, np.where(is_at_silence_threshold, 1, tolerance))


def check_c_cells(actual, u_below, a, stride, root):
    expected = oracle.compute_c_cells(u_below, a, len(actual), stride, root)
    tolerance = compute_rounding_bound(a.size) * oracle.compute_blur(
        u_below, np.abs(a), len(actual), stride
    )
    power = 2 if root else 1  # A square root amplifies rounding errors near zero.
    assert_within(np.float64(actual) ** power, expected**power, tolerance)


@given(generators, st.integers(1, 35), st.integers(1, 7), st.booleans())
def test_contrast_layer_matches_oracle(rng, size, width, rectified):
    image = rng.random((size + width - 1,) * 2, np.float32)
    a = rng.standard_normal((2, width, width), np.float32)
    normalizer = create_identity_normalizer(len(image))
    u_0, u_g = _core.Network(normalizer, a, rectified, []).compute_layers(
        normalizer.normalize_images([image], 1)[0]
    )
    assert_within(u_0[..., 0], scale_min_max(image), 4 * EPSILON * len(image))
    expected = oracle.compute_contrast(u_0[..., 0], a, rectified)
    assert_within(u_g, expected, compute_rounding_bound(width**2) * width * np.linalg.norm(a))


@pytest.mark.parametrize("divisive", [True, False])
@pytest.mark.parametrize("root", [True, False])
@given(generators, st.integers(2, 13), st.lists(odd_sizes, min_size=1, max_size=3))
def test_s_and_c_cells_match_oracle(divisive, root, rng, size, plane_counts):
    images = generate_sparse_array(rng, (3, size, size), rng.choice([0.1, 1]))
    normalizer = create_identity_normalizer(size)
    stages, stage_params = [], []
    n_input_planes = 2
    for planes in plane_counts:
        c, threshold = generate_connections(rng, rng.integers(1, 5)), rng.choice([0, 0.25, 0.625])
        s_size, stride = choose_layer_size(rng, size, len(c), 1), rng.integers(1, 4)
        width = 2 * rng.integers(1, 4) - s_size % 2
        a = np.float32(rng.uniform(-0.4, 1, (width, width)) * generate_connections(rng, width))
        sums = generate_sparse_array(rng, (planes, np.count_nonzero(c) * n_input_planes), 0.7)
        layer = _core.SLayer(c, size, n_input_planes, s_size, threshold, divisive)
        size = choose_layer_size(rng, s_size, width, stride)
        n_input_planes = planes
        stages.append(_core.Stage(layer, sums, a, size, stride, root))
        stage_params.append((c, sums, threshold, a, stride))
    network = _core.Network(normalizer, [[[1]], [[-0.5]]], rng.random() < 0.5, stages)
    # `forward` reuses its scratch memory between images; `compute_layers` does not.
    for image, response in zip(images, network.forward(images, 1), strict=True):
        trace = network.compute_layers(
            create_identity_normalizer(len(image)).normalize_images([image], 1)[0]
        )
        assert_array_equal(response, trace[-1].ravel())
        for stage_index, (c, sums, threshold, a, stride) in enumerate(stage_params):
            u_below, u_s, u_c = trace[2 * stage_index + 1 : 2 * stage_index + 4]
            check_s_cells(u_s, u_below, c, sums, threshold, divisive)
            check_c_cells(u_c, u_s, a, stride, root)


@given(generators, st.sampled_from([4, 12, 20]), odd_sizes, st.booleans(), st.integers(1, 5))
def test_quantized_s_cells_are_within_error_bound(rng, n_inputs, planes, divisive, stride):
    image, c, normalizer = (
        generate_sparse_array(rng, (7, 7), 0.4),
        generate_connections(rng, 3),
        create_identity_normalizer(7),
    )
    edges = _core.SLayer(np.ones((1, 1)), 7, 2, 7, 0.1, False)
    first = _core.Stage(
        edges, rng.standard_normal((n_inputs, 2)), np.ones((1, 1)), 7, 1, True, rounded=True
    )
    sums = rng.standard_normal((planes, np.count_nonzero(c) * n_inputs), np.float32)
    a = generate_connections(rng, 7)
    layer = _core.SLayer(c, 7, n_inputs, 7, 0.25, divisive)
    second = _core.Stage(layer, sums, a, 3, stride, True, rounded=True)
    network = _core.Network(normalizer, [[[1]], [[-0.5]]], False, [first, second])
    u_below, u_s, u_c = network.compute_layers(normalizer.normalize_images([image], 1)[0])[3:]
    # The quantization error of each input and each weight is at most half a step.
    v, weights = oracle.compute_v_cells(u_below, c, 7)[..., None], np.repeat(c[c > 0], n_inputs)
    norms = np.sqrt(np.square(sums) @ weights)
    input_error = u_below.max() / 254
    weight_errors = np.abs(sums * weights).max(axis=1) / 254
    input_sums = oracle.compute_blur(u_below, c > 0, 7, 1).sum(axis=2, keepdims=True)
    errors = input_error * (np.abs(sums) @ weights + len(weights) * weight_errors)
    errors = errors + weight_errors * input_sums
    gains = 1 / (0.75 * np.maximum(v, 1e-9)) if divisive else 1
    assert_within(
        u_s,
        oracle.compute_s_cells(u_below, c, sums, 7, 0.25, divisive),
        1.01 * gains * errors / norms + 1e-6,
    )
    check_c_cells(u_c, u_s, a, stride, True)


@given(generators, st.integers(2, 9), odd_sizes, odd_sizes)
def test_projection_matches_oracle(rng, size, components, count):
    images, contrast = rng.random((count, size, size), np.float32), [[[1]], [[-0.5]]]
    axes = rng.standard_normal((2 * size * size, components), np.float32)
    offset = rng.standard_normal(components, np.float32)
    responses = _core.Network(create_identity_normalizer(size), contrast, False, []).forward(
        images, 2
    )
    network = _core.Network(
        create_identity_normalizer(size), contrast, False, [], (_core.PackedMatrix(axes, 1), offset)
    )
    embeddings = normalize_vectors(responses) @ axes + offset
    tolerance = (
        compute_rounding_bound(len(axes))
        * np.linalg.norm(axes)
        / np.linalg.norm(embeddings, axis=1)
    )
    units, lengths = _core.split_lengths(network.forward(images, 2))
    assert_within(units, normalize_vectors(embeddings), tolerance[:, None] + 4 * EPSILON)
    assert_within(
        lengths / np.linalg.norm(embeddings, axis=1, keepdims=True),
        np.ones((count, 1)),
        tolerance[:, None] + 8 * EPSILON,
    )


@given(generators, st.integers(1, 19), st.integers(1, 19), st.integers(0, 14))
def test_distortion_matches_oracle(rng, height, width, extra):
    size = max(height, width) + extra
    image = rng.random((height, width), np.float32)
    shifts = rng.normal(0, 2, (2, size, size)).astype(np.float32)
    network = _core.Network(create_identity_normalizer(size), np.ones((2, 1, 1)), False, [])
    is_inverted = rng.integers(2)
    actual = network.forward([image], 1, (np.append(shifts, is_inverted)[None], np.int32([0])))
    y, x = (np.indices((size, size)) + shifts[::-1] + 0.5) / size
    expected = oracle.interpolate_bilinear(scale_min_max(image), x * width - 0.5, y * height - 0.5)
    expected = 1 - expected if is_inverted else expected
    assert_within(actual.reshape(size, size, 2)[..., 0], expected, 8 * EPSILON * size)


@given(generators, st.integers(1, 9), st.integers(1, 5), st.integers(1, 5))
def test_downscaling_averages_pixels(rng, size, y_factor, x_factor):
    image = rng.random((size * y_factor, size * x_factor), np.float32)
    expected = scale_min_max(image).reshape(size, y_factor, size, x_factor).mean(axis=(1, 3))
    assert_within(
        create_identity_normalizer(size).normalize_images([image], 1)[0],
        expected,
        8 * EPSILON * (size + 2),
    )


@given(generators, st.integers(1, 5), st.integers(1, 5), odd_sizes, odd_sizes)
def test_top_layer_matches_oracle(rng, width, size, planes, references):
    c, input_size = generate_connections(rng, width), size + width - 1
    layers = generate_sparse_array(
        rng, (3, input_size, input_size, planes), rng.choice([0.02, 0.3, 1])
    )
    receptive_field = _core.ReceptiveField(c, planes, input_size)
    sums = rng.standard_normal((references, receptive_field.depth), np.float32)
    expected = np.array([oracle.compute_similarities(layer, c, sums, size) for layer in layers])
    actual = receptive_field.compute_similarities(sums, layers.reshape(3, -1), 2)
    assert_within(actual, expected, 2 * compute_rounding_bound(receptive_field.depth))


@pytest.mark.parametrize(
    ("input_size", "planes", "width", "size", "threshold", "hypercolumn", "max_planes"),
    [
        (5, 3, 3, 5, 0.7, 1.5, 1000),
        (7, 2, 2, 8, 0.8, 3.1, 1000),
        (6, 17, 1, 6, 0.75, 0.5, 1000),
        (9, 5, 4, 10, 0.55, 2.1, 7),
        (13, 40, 6, 14, 0.36, 3.1, 1000),  # Large enough to use several threads.
    ],
)
def test_self_organization_matches_oracle(
    input_size, planes, width, size, threshold, hypercolumn, max_planes
):
    rng = np.random.default_rng(input_size)
    c, patterns = (
        generate_connections(rng, width),
        rng.random((12, input_size, input_size, planes), np.float32) ** 4,
    )
    patterns[3] = 0
    layer = _core.SLayer(c, input_size, planes, size, threshold, True)
    organizer = _core.SelfOrganizer(layer, hypercolumn, 0.3, max_planes)
    organizer.present_patterns(patterns[:5].reshape(5, -1), 1)
    organizer.present_patterns(patterns[5:].reshape(7, -1), 2)
    expected = oracle.learn_cell_planes(patterns, c, size, threshold, hypercolumn, 0.3, max_planes)
    assert len(expected) > 2
    assert expected.max() > 1, "no plane was reinforced"
    assert_allclose(organizer.get_sums(), expected, rtol=1e-5)


@pytest.fixture(scope="module")
def paper(digits):
    return NeocognitronFeatures.paper().fit(digits[0][:20])


def test_paper_layer_sizes_match_appendix(paper, digits):
    _, k2, k3 = paper.n_planes_
    shapes = {name: cells.shape[1:] for name, cells in paper.layer_responses(digits[0][:1]).items()}
    assert shapes == {
        "U0": (1, 65, 65),
        "G": (2, 71, 71),
        "S1": (16, 68, 68),
        "C1": (16, 37, 37),
        "S2": (k2, 38, 38),
        "C2": (k2, 21, 21),
        "S3": (k3, 22, 22),
        "C3": (k3, 13, 13),
    }
    assert PAPER.top.side == 5
    assert [stage.s_cells.threshold for stage in PAPER.stages] == [0.55, 0.50, 0.56]
    learning_rules = [stage.learning for stage in PAPER.stages[1:]]
    assert [(learning.threshold, learning.hypercolumn) for learning in learning_rules] == [
        (0.64, 3.1),
        (0.67, 3.1),
    ]


def compute_radii(connections):
    return np.hypot(*(np.indices(connections.shape) - (len(connections) - 1) / 2))


def test_paper_contrast_filters_are_mexican_hats():
    off, on = compute_contrast_connections(PAPER.contrast)
    v = compute_radii(on)
    assert_array_equal(np.sign(on), np.select([v < 1.2, v < 3.3], [1, -1]))
    assert_array_equal(off, -on)
    assert on.sum() == pytest.approx(0, abs=1e-12)  # Eq. 16.


@pytest.mark.parametrize(
    ("stage_index", "input_size", "radius", "taps"),
    [(0, 71, 3.4, 32), (1, 37, 3.4, 32), (2, 21, 3.4, 32), (3, 13, 4.9, 69)],
)
def test_paper_v_connections_decrease_with_radius(stage_index, input_size, radius, taps):
    c = compute_v_connections(
        [*(stage.s_cells for stage in PAPER.stages), PAPER.top][stage_index], input_size
    )
    assert_array_equal(c > 0, compute_radii(c) < radius)
    assert np.count_nonzero(c) == taps
    assert (np.diff(c.flat[compute_radii(c).argsort(axis=None)]) <= 1e-12).all()


@pytest.mark.parametrize(
    ("stage_index", "center", "radius", "taps"),
    [(0, 3.4, 9.4, 276), (1, 3.4, 7.4, 172), (2, 4.4, 4.4, 60)],
)
def test_paper_c_connections_have_center_and_surround(stage_index, center, radius, taps):
    a = compute_c_connections(
        PAPER.stages[stage_index].c_cells, PAPER.stages[stage_index].s_cells.side
    )
    v = compute_radii(a)
    assert_array_equal(np.sign(a), np.select([v < center, v < radius], [1, -1]))
    assert np.count_nonzero(a) == taps


def test_each_edge_plane_responds_most_to_its_orientation(paper):
    y, x = np.indices((65, 65)) - 32
    angles = np.radians(22.5 * np.arange(16))[:, None, None]
    edges = np.clip(np.cos(angles) * x + np.sin(angles) * y + 0.5, 0, 1)
    responses = paper.layer_responses(edges)["S1"][:, :, 30:38, 30:38].max(axis=(2, 3))
    assert_array_equal(responses.argmax(axis=1), np.arange(16))
    assert responses.diagonal().min() > 0.5


@pytest.mark.parametrize("create_estimator", [NeocognitronFeatures.paper, NeocognitronFeatures])
def test_full_network_matches_oracle(create_estimator, digits):
    model, image = create_estimator().fit(digits[0][:20]), digits[0][25:26]
    default_output = model.transform(image)
    architecture = replace(model.model_.encoder.architecture, rounded=False)
    encoder = replace(model.model_.encoder, architecture=architecture)
    model.model_ = replace(model.model_, encoder=encoder)
    trace = encoder.engine.compute_layers(encoder.normalizer.engine.normalize_images(image, 1)[0])
    rectified = architecture.contrast.centre is not None
    u = oracle.compute_contrast(
        trace[0][..., 0], compute_contrast_connections(architecture.contrast), rectified
    )
    assert_within(trace[1], u, 2 * compute_rounding_bound(49))
    for stage_index, (stage, sums) in enumerate(
        zip(architecture.stages, model.templates_, strict=True)
    ):
        s, blur = stage.s_cells, stage.c_cells
        c, a = compute_v_connections(s, len(u)), compute_c_connections(blur, s.side)
        u_below, u_s, u_c = trace[2 * stage_index + 1 : 2 * stage_index + 4]
        check_s_cells(u_s, u_below, c, sums, s.threshold, s.divisive)
        check_c_cells(u_c, u_s, a, blur.stride, blur.root)
        u = oracle.compute_s_cells(u, c, sums, s.side, s.threshold, s.divisive)
        u = oracle.compute_c_cells(u, a, blur.side, blur.stride, blur.root)
    # `u` is computed in float64 throughout. Divisive layers amplify errors in small inputs.
    assert np.linalg.norm(model.transform(image) - u.ravel()) < 1e-3 * np.linalg.norm(u)
    assert np.linalg.norm(default_output - u.ravel()) < 0.03 * np.linalg.norm(u)
