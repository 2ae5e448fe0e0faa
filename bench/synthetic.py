"""Labelled images and vectors of any number, size and class count, for timing."""

import numpy as np

from data import load_mnist


def _sample_digits(labels, rng, test):
    x, y = load_mnist()[2:] if test else load_mnist()[:2]
    order, counts = np.argsort(y), np.bincount(y)
    return x[order[(np.cumsum(counts) - counts)[labels] + rng.integers(counts[labels])]]


def generate_images(labels, n_classes, size, rng, test=False):
    """Return warped digits. Beyond ten classes, each image is a 2 × 2 grid of digits."""
    if n_classes <= 10:
        glyphs = _sample_digits(labels, rng, test)
    else:
        a, b, c, d = (
            _sample_digits(labels * 3 // 10**exponent % 10, rng, test) for exponent in range(4)
        )
        glyphs = np.block([[a[:, 3:, 3:], b[:, 3:, :-3]], [c[:, :-3, 3:], d[:, :-3, :-3]]])
    coordinates, width = (np.arange(size) + 0.5) / size, glyphs.shape[1]
    offsets = rng.uniform(-0.04, 0.04, (2, len(labels), 1)) * np.sin(2 * np.pi * coordinates)
    rows, columns = ((coordinates + offsets) * width).astype(int)
    return glyphs[np.arange(len(labels))[:, None, None], rows[:, :, None], columns[:, None, :]]


def generate_vectors(labels, n_classes, n_features, rng, test=False):
    """Return overlapping 24-dimensional clusters, mapped nonlinearly to `n_features`."""
    fixed_rng = np.random.default_rng(0)
    centers, projection = (
        fixed_rng.normal(size=(n_classes, 24)),
        fixed_rng.normal(size=(24, n_features)) / 7,
    )
    latent = centers[labels] + 0.8 * rng.normal(size=(len(labels), 24))
    return np.tanh(latent @ projection).astype(np.float32)


def create_memmap(path, generate, count, n_classes, size):
    """Return a training set whose samples are memory-mapped from `path`."""
    rng, labels = np.random.default_rng(1), np.arange(count) % n_classes
    first = generate(labels[:1], n_classes, size, rng)
    samples = np.lib.format.open_memmap(path, "w+", first.dtype, (count, *first.shape[1:]))
    chunk_size = max(1, 2**22 // first.size)
    for start in range(0, count, chunk_size):
        samples[start : start + chunk_size] = generate(
            labels[start : start + chunk_size], n_classes, size, rng
        )
    return np.load(path, mmap_mode="r"), labels
