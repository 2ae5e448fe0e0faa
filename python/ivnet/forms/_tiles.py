"""Squares of a reference's print, and their correlation with a page."""

from typing import NamedTuple

import cv2
import numpy as np

from ivnet._utils.types import Array, Float32Array, Float64Array
from ivnet.forms._page_image import MIN_MATCHES, PageImage, Warp, extract_print, resize_image
from ivnet.forms._suppression import dilate, extract_lines

_MIN_TILE_CONTRAST = 4


class Tiles(NamedTuple):
    """The most distinctive squares of the reference's print, at one level."""

    image: Float32Array
    is_detail: Array
    """The pixels that are neither lines nor fields, which tell similar forms apart."""
    radius: int
    origins: Array
    centers: Float64Array
    """In the reference's pixels."""
    patches: Float32Array
    precisions: Float64Array
    """The normalized structure tensors, because a tile of lines is located only across them."""
    detail_masks: Float32Array

    @property
    def image_size(self) -> tuple[int, int]:
        return self.image.shape[1], self.image.shape[0]


def select_tiles(
    reference: Array, is_static: Array, image_size: int, size: int, radius: int, max_count: int
) -> Tiles:
    image = extract_print(resize_image(reference, image_size))
    lines = np.maximum(*(extract_lines(image, shape) for shape in [(1, size // 2), (size // 2, 1)]))
    is_line = dilate(lines, 3) > 0.6 * dilate(image, 9)
    is_detail = (resize_image(is_static, image_size) > 127) & ~is_line
    dx, dy = (cv2.Sobel(image, -1, *order) for order in [(1, 0), (0, 1)])
    xx, xy, yy, energy = (
        cv2.blur(values, (size, size), anchor=(0, 0), borderType=cv2.BORDER_CONSTANT)
        for values in (dx * dx, dx * dy, dy * dy, is_detail * image * image)
    )
    # The smaller eigenvalue of the structure tensor measures how well a tile can be located.
    scores = (xx + yy) / 2 - np.hypot((xx - yy) / 2, xy) + 4 * energy
    scores[-size + 1 :], scores[:, -size + 1 :] = 0, 0
    # Blocks grow until their best tiles are few enough, so that the tiles cover all the print.
    for block in range(size // 3, image_size, 4):
        origins = _find_block_maxima(scores, block, (4 * _MIN_TILE_CONTRAST) ** 2)
        if len(origins) <= max_count:
            break
    xs, ys = origins.T
    tensors = np.stack([xx, xy, xy, yy], axis=-1)[ys, xs].reshape(-1, 2, 2).astype(np.float64)
    precisions = 2 * tensors / np.trace(tensors, axis1=1, axis2=2)[:, None, None]
    patches, masks = (crop_patches(values, origins, size) for values in (image, is_detail))
    has_detail = energy[ys, xs] > (2 * _MIN_TILE_CONTRAST) ** 2
    if has_detail.sum() >= MIN_MATCHES:
        masks[~has_detail] = False
    else:
        masks[:] = True
    centers = (origins + size / 2) * max(reference.shape) / image_size - 0.5
    return Tiles(
        image, is_detail, radius, origins, centers, patches, precisions, masks.astype("f4")
    )


def _find_block_maxima(scores: Array, block: int, min_score: float) -> Array:
    """Return the x and y of each block's best score, if that reaches `min_score`."""
    padded = np.pad(scores, [(0, -length % block) for length in scores.shape])
    blocks = padded.reshape(len(padded) // block, block, -1, block).swapaxes(1, 2)
    # The window keeps the maxima of adjacent blocks apart.
    window = np.sin(np.pi * (np.arange(block) + 0.5) / block)
    blocks = (blocks * np.outer(window, window)).reshape(*blocks.shape[:2], -1)
    rows, columns = np.nonzero(blocks.max(axis=2) >= min_score)
    ys, xs = np.divmod(blocks.argmax(axis=2)[rows, columns], block)
    return np.stack([block * columns + xs, block * rows + ys], axis=1)


def crop_patches(image: Array, origins: Array, size: int) -> Array:
    padded = np.pad(image, [(0, max(size - length, 0)) for length in image.shape])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (size, size))
    return np.asarray(windows[origins[:, 1], origins[:, 0]])


def rectify_print(tiles: Tiles, warp: Warp, page: PageImage) -> Float32Array:
    return extract_print(warp.rectify_page(page, (0, 0, *warp.size), tiles.image_size))


def match_tiles(tiles: Tiles, warp: Warp, page: PageImage) -> tuple[Float32Array, Float32Array]:
    """Return each tile's correlation at each shift, and the page's print with a margin."""
    padded = np.pad(rectify_print(tiles, warp, page), tiles.radius)
    windows = crop_patches(padded, tiles.origins, len(tiles.patches[0]) + 2 * tiles.radius)
    pairs = zip(windows, tiles.patches, strict=True)
    return np.array([cv2.matchTemplate(*pair, cv2.TM_CCOEFF_NORMED) for pair in pairs]), padded


def find_peaks(scores: Array, priorities: Array) -> tuple[Float64Array, Array]:
    """Return the subpixel shift and the score at which each tile has its highest priority."""
    index, size = np.arange(len(scores)), scores.shape[1] - 2
    ys, xs = np.divmod(priorities[:, 1:-1, 1:-1].reshape(len(scores), -1).argmax(axis=1), size)
    best = scores[index, ys + 1, xs + 1]
    before = np.stack([scores[index, ys + 1, xs], scores[index, ys, xs + 1]], axis=1)
    after = np.stack([scores[index, ys + 1, xs + 2], scores[index, ys + 2, xs + 1]], axis=1)
    offsets = (after - before) / (2 * (2 * best[:, None] - before - after).clip(1e-6))
    return np.stack([xs, ys], axis=1) - size // 2 + offsets.clip(-1, 1), best


def correlate_patches(first: Array, second: Array, masks: Array) -> Float32Array:
    """Return the correlation of each pair of patches, within its mask.

    Each row's mean is removed, because any two lines of text would correlate through those.
    """
    counts = masks.sum(axis=2, keepdims=True).clip(1)
    first, second = (
        masks * (patches - (patches * masks).sum(axis=2, keepdims=True) / counts)
        for patches in (first, second)
    )
    product, *energies = (
        np.einsum("nij,nij->n", *pair) for pair in [(first, second), (first,) * 2, (second,) * 2]
    )
    return np.asarray(product / np.sqrt(np.prod(energies, axis=0)).clip(1e-6), np.float32)
