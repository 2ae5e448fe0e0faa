"""Data augmentation: the training images in presentation order, followed by distorted copies."""

from typing import NamedTuple

import numpy as np

from ivnet._imaging.images import Images
from ivnet._imaging.normalizer import ImageNormalizer
from ivnet._utils.context import ExecutionContext, LazyArray
from ivnet._utils.types import Float32Array, Float64Array, Int32Array, Int64Array
from ivnet.neocognitron._encoder import Encoder

# The copies cycle through this many distortions, which bounds the time to generate them.
_MAX_DISTORTIONS = 512
# Maximum deviation of an entry of the affine matrix from the identity.
_MAX_AFFINE_DEVIATION = 0.15
# Translation and elastic displacement, in pixels of an input layer of `_REFERENCE_SIZE`.
_MAX_TRANSLATION = 0.5
_ELASTIC_STD = 0.7
_REFERENCE_SIZE = 30
# The elastic displacement interpolates this many random control points per axis.
_N_KNOTS = 3
# Synthetic curves added to a nearly blank first batch, and the copies per image in that case.
_N_CURVES = 300
_COPIES_WITH_CURVES = 10.0


class AugmentedDataset(NamedTuple):
    """Pattern i is `images[source_indices[i]]` under `distortions[distortion_indices[i]]`."""

    images: Images
    source_indices: Int64Array
    distortion_indices: Int32Array
    """-1 for an undistorted pattern."""
    distortions: Float32Array
    """Each row is a displacement field, followed by a flag that inverts the polarity."""

    @classmethod
    def from_images(
        cls,
        images: Images,
        mean_copy_counts: Float64Array,
        normalizer: ImageNormalizer,
        shuffle: bool,
        context: ExecutionContext,
    ) -> "AugmentedDataset":
        """Create a dataset of all `images`, then about `mean_copy_counts[i]` copies of image i."""
        rng, n_images = context.random, len(images)
        originals = rng.permutation(n_images) if shuffle else np.arange(n_images)
        copy_counts = (mean_copy_counts + rng.random_sample(n_images)).astype(np.int64)
        copies = rng.permutation(np.repeat(np.arange(n_images), copy_counts))
        n_distortions = min(len(copies), _MAX_DISTORTIONS)
        displacements = _generate_displacements(n_distortions, normalizer.size, rng)
        is_inverted = np.zeros(n_distortions, np.float32)
        is_inverted[1::2] = normalizer.preprocessing.polarity_invariant
        distortions = np.column_stack([displacements, is_inverted])
        indices = np.r_[np.full(n_images, -1), np.arange(len(copies)) % _MAX_DISTORTIONS]
        return cls(images, np.r_[originals, copies], indices.astype(np.int32), distortions)

    def add_curves(
        self, labels: Int32Array, normalizer: ImageNormalizer, context: ExecutionContext
    ) -> tuple["AugmentedDataset", Int32Array]:
        """Return a dataset of the first images and random curves (a class each), and its labels."""
        head = slice(min(len(self.images), _N_CURVES))
        curves = _generate_curves(context.random)
        images = Images([*self.images[self.source_indices[head]], *curves])
        copy_counts = np.full(len(images), _COPIES_WITH_CURVES)
        dataset = self.from_images(images, copy_counts, normalizer, True, context)
        image_labels = np.r_[labels[head], labels.max() + 1 + np.arange(_N_CURVES)].astype(np.int32)
        return dataset, image_labels[dataset.source_indices]

    def encode_patterns(self, encoder: Encoder, context: ExecutionContext) -> LazyArray:
        """Return the output of `encoder` for each pattern, computed on demand."""

        def encode_rows(rows: slice | Int64Array) -> Float32Array:
            pixels = self.images[self.source_indices[rows]]
            distortions = (self.distortions, self.distortion_indices[rows])
            return encoder.engine.forward(pixels, context.threads, distortions)

        chunk_size = self.images.get_chunk_size(4 * encoder.output_size)
        return LazyArray(len(self.source_indices), chunk_size, encode_rows)


def _generate_displacements(count: int, size: int, rng: "np.random.RandomState") -> Float32Array:
    """Return random affine plus elastic warps, as each pixel's offset along x and then along y."""
    coordinates = np.arange(size) - (size - 1) / 2
    knots = np.linspace(coordinates[0], coordinates[-1], _N_KNOTS)
    basis = np.exp(-0.5 * ((coordinates[:, None] - knots) * 1.5 * _N_KNOTS / size) ** 2)
    basis /= np.sqrt(np.square(basis).sum(axis=1, keepdims=True))
    knot_offsets = rng.standard_normal((count, 2, _N_KNOTS, _N_KNOTS))
    elastic = np.einsum("yi,naix->nayx", basis, np.einsum("naij,xj->naix", knot_offsets, basis))
    x_slope, y_slope, translation = rng.uniform(-1, 1, (3, count, 2, 1, 1))
    affine = _MAX_AFFINE_DEVIATION * (x_slope * coordinates + y_slope * coordinates[:, None])
    offsets = (_ELASTIC_STD * elastic + _MAX_TRANSLATION * translation) * size / _REFERENCE_SIZE
    return np.asarray(affine + offsets, np.float32).reshape(count, 2 * size * size)


def _generate_curves(rng: "np.random.RandomState") -> Float32Array:
    """Return `_N_CURVES` images of one random smooth stroke each, light on dark."""
    size, n_points, n_harmonics = 28, 48, 3
    frequencies = np.arange(1, n_harmonics + 1)[:, None]
    phases = rng.uniform(0, 2 * np.pi, (2, _N_CURVES, n_harmonics, 1))
    harmonics = np.sin(frequencies * np.linspace(0, 4, n_points) + phases) / frequencies
    paths = (rng.standard_normal(phases.shape) * harmonics).sum(axis=2)
    paths -= paths.mean(axis=2, keepdims=True)
    paths *= 0.36 * size / np.abs(paths).max(axis=(0, 2), keepdims=True)
    coordinates = np.arange(size) - (size - 1) / 2
    y_profiles, x_profiles = np.exp(-np.square(paths[..., None] - coordinates))
    images = np.einsum("npy,npx->nyx", y_profiles, x_profiles)
    return np.asarray(np.minimum(images, 1), np.float32)
