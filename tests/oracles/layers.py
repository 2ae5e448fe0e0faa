"""The cells of the appendix. A layer is (size, size, planes), centered on the one below it."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import map_coordinates

# The paper leaves 0 / 0 undefined. S-cells output 0 if their V-cell is at or below this value.
MIN_V_CELL_OUTPUT = 1e-5


def extract_windows(layer, width, size, stride=1):
    """Return u(n + v, κ), indexed [n_y, n_x, v_y, v_x, κ], with zero padding."""
    margin = ((size - 1) * stride + width - len(layer)) // 2
    padded = np.pad(np.float64(layer), ((margin, margin), (margin, margin), (0, 0)))
    views = sliding_window_view(padded, (width, width), axis=(0, 1))[::stride, ::stride]
    return np.moveaxis(views, 2, -1)


def extract_inputs(layer, c, size):
    """Return each S-cell's x, over the v where c(v) > 0, and the weights of eq. 12."""
    x = extract_windows(layer, len(c), size)[:, :, c > 0].reshape(size, size, -1)
    return x, np.repeat(np.float64(c[c > 0]), layer.shape[2])


def interpolate_bilinear(image, x, y):
    """Interpolate bilinearly, replicating the edge pixels outside the image."""
    return map_coordinates(np.float64(image), [y, x], order=1, mode="nearest")


def compute_contrast(image, a, rectified=True):
    """Compute eq. 15, where `a` holds (-1)^k a_G for each k."""
    x = extract_windows(image[..., None], a.shape[1], len(image) - a.shape[1] + 1)[..., 0]
    sums = np.einsum("yxij,kij->yxk", x, a)
    return np.maximum(sums, 0) if rectified else sums


def compute_v_cells(layer, c, size):
    """Compute eq. 18."""
    x, weights = extract_inputs(layer, c, size)
    return np.sqrt(x**2 @ weights)


def compute_similarities(layer, c, sums, size, min_v_output=0.0):
    """Compute eq. 8, for planes whose seed cells' inputs add up to the rows of `sums`."""
    x, weights = extract_inputs(layer, c, size)
    a = weights * sums  # Eq. 21.
    b = np.sqrt((a**2 / weights).sum(axis=1))  # Eq. 22.
    v = compute_v_cells(layer, c, size)[..., None]
    is_active = (b > 0) & (v > min_v_output)
    return np.divide(x @ a.T, b * v, out=np.zeros(is_active.shape), where=is_active)


def compute_s_cells(layer, c, sums, size, threshold, divisive=True):
    """Compute eq. 17, or its subtractive form φ[s - θ]·‖x‖."""
    excess = np.maximum(
        compute_similarities(layer, c, sums, size, MIN_V_CELL_OUTPUT) - threshold, 0
    )
    return (
        excess / (1 - threshold)
        if divisive
        else excess * compute_v_cells(layer, c, size)[..., None]
    )


def compute_blur(layer, a, size, stride):
    """Compute the sum in eq. 20."""
    return np.einsum("yxijk,ij->yxk", extract_windows(layer, len(a), size, stride), a)


def compute_c_cells(layer, a, size, stride, sqrt_activation=False):
    """Compute eq. 20, or the same with a square root instead of ψ."""
    sums = np.maximum(compute_blur(layer, a, size, stride), 0)
    return np.sqrt(sums) if sqrt_activation else sums / (1 + sums)


def learn_cell_planes(patterns, c, size, threshold, hypercolumn, min_relative_norm, max_planes):
    """Return each plane's X (A.4.1). An input with no response in its hypercolumn adds a plane."""
    cells = np.indices((size, size)).reshape(2, -1)
    in_hypercolumn = np.hypot(*(cells[:, :, None] - cells[:, None])) < hypercolumn
    sums = np.empty((0, np.count_nonzero(c) * patterns.shape[3]))
    for pattern in patterns:
        x, v = (
            extract_inputs(pattern, c, size)[0].reshape(size**2, -1),
            compute_v_cells(pattern, c, size).ravel(),
        )
        n_existing = len(sums)
        while True:
            u = compute_s_cells(pattern, c, sums, size, threshold).reshape(size**2, -1)
            local_max = (in_hypercolumn * u.max(axis=1, initial=0)).max(axis=1)
            is_uncovered = (local_max == 0) & (v > min_relative_norm * v.max())
            if len(sums) == max_planes or not is_uncovered.any():
                break
            sums = np.vstack([sums, x[np.argmax(v * is_uncovered)]])
        winners = u * (u == local_max[:, None])
        for plane in np.flatnonzero(winners[:, :n_existing].any(axis=0)):
            sums[plane] += x[winners[:, plane].argmax()]  # Eq. 21, at the seed cell.
    return sums
