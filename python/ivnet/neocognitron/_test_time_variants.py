"""Classifies a cluttered image under several clutter filters, and keeps the best-matching one."""

import math
from collections.abc import Callable

import numpy as np

from ivnet._imaging.images import Pixels
from ivnet._utils.context import ExecutionContext, compute_chunk_size
from ivnet._utils.types import Float32Array, Int64Array
from ivnet.interpolating import SearchResult
from ivnet.neocognitron._encoder import Encoder

# Indices into the output of `normalize_variants`: the unfiltered image, one variant per mode of the
# clutter filter (engine/imaging/clutter.hpp), and the variant with the secondary background.
_UNFILTERED = 0
_CONSERVATIVE = 1
_SECONDARY_BACKGROUND = -1
# A fragment of one character often resembles another, so a variant's distances are multiplied by
# exp(penalty). The penalties were tuned on cluttered held-out digits.
_BASE_PENALTY = 0.1
# Per variant, for removing the whole foreground. Removing straight lines or rings is free.
_REMOVAL_PENALTIES = np.array([0, 0, 0, 0.7, 0, 0.7, 0.7, 0.7, 0.7, 0], np.float32)
# For a variant that consists entirely of what the conservative filter removes.
_RESTORATION_PENALTY = 0.7
# A character has one stroke width. This is the penalty for keeping, and the discount for removing,
# strokes whose width differs from that of the others by a factor of e.
_STROKE_WIDTH_PENALTY = 0.7


def search_best_variants(
    encoder: Encoder,
    pixels: Pixels,
    search: Callable[[Float32Array, Int64Array | slice], SearchResult],
    retry_distance: float,
    context: ExecutionContext,
) -> tuple[SearchResult, dict[int, Float32Array]]:
    """Return the search result of each image's best variant, and the non-default best variants.

    `search` takes the encoder's outputs and the indices of their images. Variants are tried only
    for an image that the normalizer flags as cluttered, or whose squared distance to every class
    exceeds `retry_distance`. A variant is accepted only if it is nearer than `retry_distance`.
    """
    normalizer, threads = encoder.normalizer, context.threads
    outputs, needs_retry = encoder.engine.forward_with_flags(pixels, threads)
    result = search(outputs, slice(None))
    distances = result[0]
    best_variants: dict[int, Float32Array] = {}
    needs_retry |= np.minimum.reduce(distances, 1) > retry_distance
    (retry_indices,) = needs_retry.nonzero()
    if not (len(retry_indices) and normalizer.preprocessing.remove_background):
        return result, best_variants
    default_mode = _CONSERVATIVE if normalizer.preprocessing.remove_clutter else _UNFILTERED
    chunk_size = compute_chunk_size(64 * normalizer.size**2)
    for chunk in context.iter_chunks(len(retry_indices), chunk_size):
        chunk_pixels = [pixels[index] for index in retry_indices[chunk]]
        variants, stats = normalizer.engine.normalize_variants(chunk_pixels, threads)
        # The candidates are the non-empty variants that differ from the default one.
        is_different = (stats != stats[:, default_mode, None]).any(axis=2)
        rows, modes = np.nonzero(stats.any(axis=2) & is_different)
        if not len(rows):
            continue
        candidates = variants[rows, modes]
        indices = retry_indices[chunk][rows]
        retried = search(encoder.engine.forward_normalized(candidates, threads), indices)
        retried[0][...] *= _compute_penalty_factors(stats, distances.shape[1])[rows, modes, None]
        min_distances = retried[0].min(axis=1)
        order = np.lexsort((min_distances, rows))
        best = order[np.unique(rows[order], return_index=True)[1]]
        max_accepted = distances[indices[best]].min(axis=1, initial=retry_distance)
        best = best[min_distances[best] < max_accepted]
        for array, replacement in zip(result, retried, strict=True):
            array[indices[best]] = replacement[best]
        best_variants |= zip(indices[best].tolist(), candidates[best], strict=True)
    return result, best_variants


def _compute_penalty_factors(stats: Float32Array, n_classes: int) -> Float32Array:
    """Return exp(penalty) per image and variant. `stats[image, variant]` is (perimeter, area)."""
    baseline = stats[:, _CONSERVATIVE, None]
    perimeter, baseline_perimeter = stats[..., 0], baseline[..., 0]
    shared, difference = np.minimum(stats, baseline), np.abs(stats - baseline)
    shared_width = (shared[..., 1] + 1) / (shared[..., 0] + 1)
    difference_width = (difference[..., 1] + 1) / (difference[..., 0] + 1)
    width_penalties = _STROKE_WIDTH_PENALTY * np.abs(np.log(difference_width / shared_width))
    width_penalties = np.where(baseline_perimeter > 0, width_penalties, 0)
    removed_fraction = np.maximum(0, 1 - perimeter / np.maximum(baseline_perimeter, 1))
    # With more classes, a fragment is more likely to match one of them.
    class_count_penalty = max(0.0, math.log10(n_classes) - 1)
    removal_penalties = np.maximum(0, _REMOVAL_PENALTIES - width_penalties) + class_count_penalty
    penalties = _BASE_PENALTY + removed_fraction * removal_penalties
    penalties[:, _UNFILTERED] = width_penalties[:, _UNFILTERED]
    penalties[:, _CONSERVATIVE] = 0
    restored_fraction = np.maximum(0, 1 - baseline_perimeter / np.maximum(perimeter, 1))
    restored_fraction[:, _SECONDARY_BACKGROUND] = 0
    factors: Float32Array = np.exp(penalties + _RESTORATION_PENALTY * restored_fraction**2)
    return factors
