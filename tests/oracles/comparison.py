"""Hypothesis strategies, error bounds, and comparison with an oracle."""

import numpy as np
from hypothesis import strategies as st

EPSILON = float(np.finfo(np.float32).eps)

generators = st.integers(0, 2**32 - 1).map(np.random.default_rng)
# Sizes around the SIMD widths 4, 8 and 16, and around the panel widths built from them.
odd_sizes = st.sampled_from([1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 33, 47, 49, 63, 64, 65, 97])


def generate_sparse_array(rng, shape, density):
    """Return float32 values in [0, 1), of which about the fraction `density` is nonzero."""
    return rng.random(shape, np.float32) * (rng.random(shape) < density)


def compute_rounding_bound(terms):
    """Return the error bound of a float32 inner product, relative to the product of the norms."""
    return EPSILON * (4 + np.sqrt(terms))


def quantize_rows(rows, levels):
    """Round each row to integer multiples of its largest magnitude divided by `levels`."""
    steps = np.abs(np.float64(rows)).max(axis=-1, keepdims=True) / levels
    return np.rint(rows / np.maximum(steps, 1e-300)) * steps


def assert_within(actual, expected, tolerance):
    """Assert closeness within an elementwise `tolerance`, and report the worst element."""
    assert np.shape(actual) == np.shape(expected)
    excess = np.nan_to_num(np.abs(actual - expected) - tolerance, nan=np.inf)
    if (excess > 0).any():
        index = tuple(map(int, np.unravel_index(excess.argmax(), excess.shape)))
        allowed = np.broadcast_to(tolerance, excess.shape)[index]
        raise AssertionError(f"index {index}: {actual[index]} != {expected[index]} ± {allowed}")
