"""A float64 reference implementation of the TAM paper's equations."""

import numpy as np
from scipy.signal import convolve2d


def gabor(theta, radius, sigma, frequency, phase=0.0, center=(0, 0), amplitude=1.0):
    """Return the filter of eq. 6 for the orientation `theta`."""
    kernel = np.empty((2 * radius + 1, 2 * radius + 1))
    for row, column in np.ndindex(kernel.shape):
        x, y = column - radius, row - radius
        exponent = (x - center[0]) ** 2 / sigma[0] ** 2 + (y - center[1]) ** 2 / sigma[1] ** 2
        cycles = frequency[0] * x * np.cos(theta) + frequency[1] * y * np.sin(theta)
        kernel[row, column] = amplitude * np.exp(-exponent / 2) * np.sin(2 * np.pi * cycles + phase)
    return kernel


def contours(image, filters):
    """Return the rectified responses (eq. 7) of `image`, rescaled to [0, 1]."""
    image = (image - image.min()) / (np.ptp(image) or 1)
    return np.array([np.maximum(0, convolve2d(image, kernel, mode="same")) for kernel in filters])


def compute_level_maps(responses, tolerance=1e-3):
    """Return the maps of eq. 8. A value up to `tolerance` levels below a bin edge rounds up."""
    scaled = 256 * responses.reshape(len(responses), -1) / responses.max()
    levels = np.minimum(255, scaled + tolerance).astype(int)
    return normalize_maps([np.bincount(*pair, 256) for pair in zip(levels, scaled, strict=True)])


def compute_cell_maps(responses, grid):
    def compute_pooling_weights(n_pixels):
        pitch = n_pixels / grid
        offsets = np.arange(n_pixels) + 0.5 - (np.arange(grid)[:, None] + 0.5) * pitch
        return np.maximum(0, 1 - np.abs(offsets) / max(1, pitch))

    # sin(π) is not exactly 0, and normalization would amplify the residue in a blank response.
    responses = np.where(responses < 1e-12, 0, responses)
    row_weights, column_weights = map(compute_pooling_weights, responses.shape[1:])
    pooled = (row_weights @ responses**4 @ column_weights.T).reshape(len(responses), -1).T
    third_largest = np.sort(np.pad(pooled, ((0, 0), (0, 1))))[:, -3, None]
    sharpened = np.maximum(0, pooled - np.maximum(third_largest, 0.1 * pooled.mean()))
    return normalize_maps(sharpened + 1e-3 * pooled.mean())


def normalize_maps(maps):
    maps = np.array(maps, np.float64)
    maps[maps.sum(axis=-1) == 0] = 1
    return maps / maps.sum(axis=-1, keepdims=True)


def encode_rows(rows, low, high, n_bins):
    values = np.clip((rows - low) / (high - low), 0, 1)[..., None]
    return normalize_maps(np.exp(-0.5 * (n_bins * values - np.arange(1, n_bins + 1) + 0.5) ** 2))


def compute_activations(f, w, p, b=0.0, rho=0.0):
    """Return x, y and z of eqs. 1 and 2. y and z are rescaled to avoid underflow."""
    x = (f * w).sum(axis=2) / (1 + rho**2 * b)
    log_y = np.log(x).sum(axis=1)
    y = np.exp(log_y - log_y.max())
    return x, y, y @ p


def compute_probabilities(maps, w, p):
    w, p = np.float64(w), np.float64(p)
    return normalize_maps([compute_activations(f, w, p)[2] for f in normalize_maps(maps)])


class Network:
    """A TAM network that reads its parameters from the `TAMClassifier` passed as `params`."""

    def __init__(self, params, n_maps, n_bins, n_classes):
        self.params = params
        self.w = np.empty((0, n_maps, n_bins))
        self.b = np.empty((0, n_maps))
        self.p = np.empty((0, n_classes))
        self.n = np.empty(0)
        self.initial_labels = []
        self.accepted_vigilances = []

    def fit_epoch(self, maps, labels):
        for f, label in zip(normalize_maps(maps), labels, strict=True):
            rho = self.find_vigilance(f, label)
            if rho is None:
                self.add_node(label)
                rho = self.params.max_vigilance
            else:
                self.accepted_vigilances.append(rho)
            self.update_nodes(f, label, rho)
        return self

    def find_vigilance(self, f, label):
        """Return the lowest ρ that passes the match test, or None if a node must be added."""
        params = self.params
        node_count = self.initial_labels.count(label)
        if node_count == 0:
            return None
        if node_count >= params.max_nodes_per_class:
            return 0
        for step in range(params.vigilance_steps + 1):
            rho = step * params.max_vigilance / params.vigilance_steps
            z = compute_activations(f, self.w, self.p, self.b, rho)[2]
            if z[label] / z.max() >= params.match_ratio:
                return rho
        return None

    def add_node(self, label):
        n_maps, n_bins = self.w.shape[1:]
        n_classes = self.p.shape[1]
        self.w = np.concatenate([self.w, np.full((1, n_maps, n_bins), 1 / n_bins)])
        self.p = np.concatenate([self.p, np.full((1, n_classes), 1 / n_classes)])
        self.b = np.concatenate([self.b, np.zeros((1, n_maps))])
        self.n = np.append(self.n, 0)
        self.initial_labels.append(label)

    def update_nodes(self, f, label, rho):
        """Apply eqs. 3 to 5."""
        params, alpha = self.params, self.params.alpha
        root = params.smoothing ** (1 if params.smoothing_per_map else 1 / len(f))  # λ^(1/M)
        x, y, z = compute_activations(f, self.w, self.p, self.b, rho)
        target = np.arange(len(z)) == label
        for j, feedback in enumerate(y * self.p[:, label] / z[label]):
            if feedback <= params.min_feedback:
                continue
            n = self.n[j] = self.n[j] + alpha * feedback * (1 - self.n[j])
            self.w[j] += alpha * feedback * (1 - root) * (f - self.w[j]) / ((alpha - n) * root + n)
            self.p[j] += alpha * feedback * (target - self.p[j]) / (alpha + n)
            self.b[j] += params.inhibition_rate * feedback * (x[j] - self.b[j])
