"""Matrix multiplication, standardization and sparse rows against float64, and network checks."""

import numpy as np
import pytest
from hypothesis import given, strategies as st
from numpy.testing import assert_array_equal

from ivnet import _core
from oracles.comparison import (
    EPSILON,
    assert_within,
    compute_rounding_bound,
    generate_sparse_array,
    generators,
    odd_sizes,
    quantize_rows,
)
from oracles.references import normalize_vectors

densities = st.sampled_from([0.0, 0.05, 0.5, 1.0])


@given(generators, odd_sizes, odd_sizes | st.sampled_from([767, 769, 1600]), odd_sizes, densities)
def test_matmul_matches_float64(rng, n_rows, inner_size, n_columns, density):
    left = generate_sparse_array(rng, (n_rows, inner_size), density) * rng.choice(
        np.float32([-1, 1]), inner_size
    )
    right = rng.standard_normal((inner_size, n_columns), np.float32)
    norms = np.outer(np.linalg.norm(left, axis=1), np.linalg.norm(right, axis=0))
    actual = _core.PackedMatrix(right, 2).multiply(left, 2)
    assert_within(actual, np.float64(left) @ right, compute_rounding_bound(inner_size) * norms)


@given(generators, odd_sizes, odd_sizes | st.just(3100), odd_sizes, densities, st.booleans())
def test_quantized_matmul_matches_float64(rng, n_rows, inner_size, n_columns, density, signed):
    """Use values near integer levels, so that float32 and float64 quantize them identically."""
    levels = 63 if signed else 127
    min_level = -levels if signed else 0
    left = rng.integers(min_level, levels, (n_rows, inner_size)) + rng.uniform(
        0, 0.4, (n_rows, inner_size)
    )
    right = rng.integers(-127, 127, (n_columns, inner_size)) + rng.uniform(
        0, 0.4, (n_columns, inner_size)
    )
    left *= rng.random(left.shape) < density
    left[:, 0], right[:, -1] = levels, -127
    left, right = (
        left * rng.lognormal(0, 3, (n_rows, 1)),
        right * rng.lognormal(0, 3, (n_columns, 1)),
    )
    actual = _core.PackedMatrix(right.T, 2, rounded=True, signed_inputs=signed).multiply(left, 2)
    max_product = inner_size * np.outer(np.abs(left).max(axis=1), np.abs(right).max(axis=1))
    assert_within(
        actual, quantize_rows(left, levels) @ quantize_rows(right, 127).T, 4 * EPSILON * max_product
    )


def test_extreme_int8_values_do_not_saturate():
    signs = np.float32([1, -1])
    packed = _core.PackedMatrix(np.tile(signs, (4000, 1)), 1, True, False)
    actual = packed.multiply(np.ones((5, 4000)), 1)
    assert_within(actual, np.tile(4000 * signs, (5, 1)), 0.01)


@pytest.mark.parametrize("shape", [(0, 3, 2), (2, 3, 0), (131, 800, 530), (259, 5, 1031)])
def test_matmul_of_small_integers_is_exact(shape):
    rng = np.random.default_rng(0)
    left, right = rng.integers(-8, 9, shape[:2]), rng.integers(-8, 9, shape[1:])
    assert_array_equal(_core.PackedMatrix(right, 2).multiply(left, 2), left @ right)


@given(generators, st.integers(2, 300), odd_sizes, odd_sizes, densities)
def test_matmul_is_independent_of_thread_count_and_other_rows(
    rng, n_rows, inner_size, n_columns, density
):
    left, right = (
        generate_sparse_array(rng, (n_rows, inner_size), density),
        rng.standard_normal((inner_size, n_columns)),
    )
    packed = _core.PackedMatrix(right, 1)
    split_index = rng.integers(1, n_rows)
    blocks = [packed.multiply(block, 1) for block in (left[:split_index], left[split_index:])]
    assert_array_equal(_core.PackedMatrix(right, 3).multiply(left, 3), np.concatenate(blocks))


@given(
    generators,
    st.sampled_from([1, 3, 1500]),
    odd_sizes,
    st.sampled_from([np.float64, np.float32, np.int64, np.uint8]),
    st.booleans(),
)
def test_standardize_rows_matches_float64(rng, n_rows, n_features, dtype, normalize):
    values = rng.uniform(0, 255, (n_rows, n_features)).astype(dtype)
    center, scale = rng.uniform(0, 255, n_features), rng.uniform(0.1, 9, n_features)
    expected = (values - center) / scale
    expected = normalize_vectors(expected) if normalize else expected
    actual = _core.standardize_rows(values, center, scale, normalize, 2)
    assert_within(actual, expected, EPSILON * np.abs(expected))


def test_standardize_rows_centers_before_casting_to_float32():
    values = 1e12 + np.arange(6.0).reshape(2, 3)
    actual = _core.standardize_rows(values, np.full(3, 1e12), np.ones(3), False, 1)
    assert_array_equal(actual, values - 1e12)


@given(generators, odd_sizes, st.sampled_from([np.nan, np.inf, -np.inf]))
def test_standardize_rows_rejects_non_finite_value_in_any_lane(rng, n_features, invalid_value):
    values = rng.random((1500, n_features))
    values.flat[rng.integers(values.size)] = invalid_value
    with pytest.raises(ValueError, match="NaN or infinity"):
        _core.standardize_rows(values, np.zeros(n_features), np.ones(n_features), False, 2)


@given(generators, odd_sizes, odd_sizes | st.just(129), densities)
def test_sparse_rows_round_trip(rng, n_rows, width, density):
    rows = generate_sparse_array(rng, (n_rows, width), density) * rng.choice(
        np.float32([-1, 1]), width
    )
    sparse_rows = _core.SparseRows(width)
    split_index = rng.integers(n_rows)
    indices = rng.integers(n_rows, size=40)
    sparse_rows.append(rows[:split_index], 1)
    sparse_rows.append(rows[split_index:], 2)
    assert_array_equal(sparse_rows.expand(indices, 2), rows[indices])


def test_sparse_rows_encode_long_zero_runs():
    dense = np.zeros((3, 200_000), np.float32)
    dense[0, [0, 65_535, 131_071]] = dense[1, -1] = 2
    rows = _core.SparseRows(dense.shape[1])
    rows.append(dense, 2)
    np.testing.assert_array_equal(rows.expand([0, 1, 2], 2), dense)


def test_network_with_row_stride_rejects_square_images():
    """Its last layer has more rows than `output_size` allows for."""
    s_layer = _core.SLayer(np.ones((1, 1)), 10, 2, 10, 0.3, False)
    stage = _core.Stage(s_layer, np.ones((3, 2)), np.ones((4, 4)), 4, 2, True, row_stride=1)
    normalizer = _core.ImageNormalizer(12, 0.2, False, False, False)
    network = _core.Network(normalizer, np.ones((2, 3, 3)), False, [stage])
    with pytest.raises(ValueError, match="only line images"):
        network.forward(np.ones((1, 12, 12)), 1)
