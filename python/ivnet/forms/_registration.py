"""Maps a reference image onto a scan or photo of the same form.

A first guess, from the page's outline or from keypoints, is refined by matching tiles of the
printed content: first coarsely, then finely. A smooth mesh absorbs folds and the scanner's slip.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from ivnet._utils.types import Array, Float64Array
from ivnet.forms._page_image import (
    MIN_MATCHES,
    PageImage,
    Warp,
    apply_homography,
    compute_mesh_weights,
    get_corners,
    match_keypoints,
)
from ivnet.forms._suppression import dilate
from ivnet.forms._template import Box
from ivnet.forms._tiles import (
    Tiles,
    correlate_patches,
    crop_patches,
    find_peaks,
    match_tiles,
    rectify_print,
    select_tiles,
)

MIN_FIT = 0.6
"""The least `Registration.fit` of a page of the same form."""
GOOD_FIT = 0.75
"""A `Registration.fit` that ends the search, if every box is located."""

# For each level: the reference's longer side, the tile size, the search radius and the tile count.
# The first has large tiles, which rows of like boxes cannot confuse.
_LEVELS = ((240, 56, 14, 24), (450, 28, 8, 70), (900, 40, 4, 110))
_KEYPOINT_SIZES = (640, 1400)
_GROWTH_STEPS = 2
_MIN_CORRELATION = 0.2
_MIN_DETAIL_CORRELATION = 0.55
_MIN_CAPTION_CONTRAST, _MIN_CAPTION_CORRELATION, _CAPTION_WIDTH = 30, 0.45, 100
_MAX_DIFFERING_CAPTIONS = 0.3
# A box is located reliably if this fraction of the nearest tiles match.
_MIN_SUPPORT, _NEARBY_TILES = 0.5, 6
# The mesh has this many intervals along the longer side.
_MESH_INTERVALS = 10
_MESH_STIFFNESS = 0.01
# The scale of each robust iteration's Cauchy weights, in pixels of the level.
_OUTLIER_SCALES = (6, 3, 2, 1)
# What a peak's correlation loses at that distance from the mesh.
_DISTANCE_COST = 0.05


class Registration(NamedTuple):
    """One attempt of a `Registrar`."""

    warp: Warp
    matched_centers: Float64Array
    """Those of the tiles whose print the page has where the warp puts it."""
    fit: float
    """The fraction of the tiles that match."""
    is_located: Array
    """For each box, whether the tiles around it match."""


class Registrar:
    """Registers pages to one grayscale reference image, whose `boxes` may be written in."""

    def __init__(self, reference: Array, boxes: Sequence[Box] = ()) -> None:
        self._reference, self._size = PageImage(reference), reference.shape[::-1]
        intervals = np.ceil(_MESH_INTERVALS * np.divide(reference.shape, max(self._size)))
        self._mesh = np.zeros((*(intervals.astype(int) + 1), 2))
        self._stiffness = _build_stiffness(*self._mesh.shape[:2])
        self._box_centers = np.reshape(boxes, (-1, 2, 2)).mean(axis=1)
        is_static = np.full(reference.shape, 255, np.uint8)
        for left, top, right, bottom in np.array(boxes, int).tolist():
            is_static[top:bottom, left:right] = 0
        self._levels = [select_tiles(reference, is_static, *level) for level in _LEVELS]
        tiles = self._levels[-1]
        scale = tiles.image_size[0] / self._size[0]
        self._is_caption = tiles.is_detail & (dilate(tiles.image, 5) > _MIN_CAPTION_CONTRAST)
        self._caption_windows = [
            _find_caption(self._is_caption, box) for box in (scale * np.array(boxes)).astype(int)
        ]

    @property
    def has_print(self) -> bool:
        """Whether the reference has enough content to register a page to."""
        return all(len(tiles.origins) >= MIN_MATCHES for tiles in self._levels[1:])

    def iter_registrations(self, page: PageImage) -> Iterator[Registration | None]:
        """Yield attempts, from the cheapest to the most general."""
        height, width = page.levels[0].shape
        corners, is_wide = get_corners((width, height)), self._size[0] > self._size[1]
        # A scan fills its image, upright or upside down, in either orientation.
        for turns in (0, 2) if is_wide == (width > height) else (1, 3):
            guess = cv2.findHomography(get_corners(self._size), np.roll(corners, turns, axis=0))[0]
            yield (scan := self._refine_guess(page, self._correct_guess(page, guess)))
            if scan and scan.fit >= GOOD_FIT:  # Keypoints would give the same guess.
                yield self._refine_guess(page, _refit_homography(scan))
                return
        for size in _KEYPOINT_SIZES:
            keypoints = self._reference.detect_keypoints(size), page.detect_keypoints(size)
            homography, similarity = match_keypoints(*keypoints)
            yield (first := self._refine_guess(page, homography))
            # On a repetitive form, only a heading's keypoints match, and they extrapolate poorly.
            corrected = self._correct_guess(page, self._correct_guess(page, similarity))
            yield (second := self._refine_guess(page, corrected))
            best = max(
                first, second, key=lambda registration: registration.fit if registration else 0
            )
            for _ in range(_GROWTH_STEPS):
                yield (best := best and self._refine_guess(page, _refit_homography(best)))

    def compare_captions(self, page: PageImage, warp: Warp) -> Array:
        """Return whether the page has each box's caption. Tiles are too sparse to show that."""
        tiles = self._levels[-1]
        padded = np.pad(rectify_print(tiles, warp, page), tiles.radius)

        def compare_caption(rows: slice, columns: slice) -> bool:
            expected, mask = tiles.image[rows, columns], self._is_caption[rows, columns]
            (height, width), span = mask.shape, 2 * tiles.radius
            area = padded[rows.start :, columns.start :][: height + span, : width + span]
            left, top = cv2.minMaxLoc(cv2.matchTemplate(area, expected, cv2.TM_CCORR))[3]
            actual, half = area[top : top + height, left : left + width], width // 2
            # Two captions may share their first or last words, so each half must match.
            halves = [np.array([x[:, :half], x[:, -half:]]) for x in (expected, actual, mask)]
            is_used = halves[2].sum(axis=(1, 2)) > mask.sum() / 4
            return bool((correlate_patches(*halves)[is_used] > _MIN_CAPTION_CORRELATION).all())

        has_caption = [not window or compare_caption(*window) for window in self._caption_windows]
        # Where many captions differ, the rest may match by chance.
        is_same_form = has_caption.count(False) <= _MAX_DIFFERING_CAPTIONS * len(has_caption) + 1
        return np.array([is_same_form and has for has in has_caption], bool)

    def count_missing_print(self, page: PageImage, warp: Warp) -> int:
        """Return how many pixels of the reference's text the page lacks."""
        tiles = self._levels[-1]
        image = rectify_print(tiles, warp, page)
        is_print = tiles.is_detail & (tiles.image > _MIN_CAPTION_CONTRAST)
        ratios = dilate(image, 2)[is_print] / tiles.image[is_print]
        return int(np.count_nonzero(ratios < 0.4 * np.median(ratios))) if len(ratios) else 0

    def _correct_guess(self, page: PageImage, homography: Array | None) -> Array | None:
        tiles = self._levels[0]
        if homography is None or len(tiles.origins) < MIN_MATCHES:
            return homography
        scores, _ = match_tiles(tiles, Warp(homography, self._mesh, self._size), page)
        shifts, _ = find_peaks(scores, scores)
        scale = self._size[0] / tiles.image_size[0]
        targets = tiles.centers + scale * shifts
        correction, _ = cv2.findHomography(tiles.centers, targets, cv2.RANSAC, 1.5 * scale)
        return None if correction is None else np.asarray(homography @ correction)

    def _refine_guess(self, page: PageImage, homography: Array | None) -> Registration | None:
        if homography is None:
            return None
        outline = apply_homography(homography, get_corners(self._size)).astype(np.float32)
        if not cv2.isContourConvex(outline) or cv2.contourArea(outline, oriented=True) <= 0:
            return None
        warp = Warp(homography, self._mesh, self._size)
        for tiles in self._levels[1:]:
            scores, image = match_tiles(tiles, warp, page)
            mesh, shifts = self._fit_mesh(tiles, scores, warp.mesh)
            warp = warp._replace(mesh=mesh)
        is_near = (abs(shifts) <= tiles.radius).all(axis=1)
        offsets = np.rint(shifts).astype(int).clip(-tiles.radius, tiles.radius) + tiles.radius
        patches = crop_patches(image, tiles.origins + offsets, len(tiles.patches[0]))
        details = correlate_patches(tiles.patches, patches, tiles.detail_masks)
        is_matched = is_near & (details > _MIN_DETAIL_CORRELATION)
        is_used = tiles.detail_masks.any(axis=(1, 2))
        centers, is_matched = tiles.centers[is_used], is_matched[is_used]
        distances = np.linalg.norm(self._box_centers[:, None] - centers, axis=2)
        supports = is_matched[distances.argsort(axis=1)[:, :_NEARBY_TILES]].mean(axis=1)
        fit = float(is_matched.mean())
        return Registration(warp, centers[is_matched], fit, supports >= _MIN_SUPPORT)

    def _fit_mesh(
        self, tiles: Tiles, scores: Array, mesh: Array
    ) -> tuple[Float64Array, Float64Array]:
        """Return the smooth mesh that follows the peaks of `scores`, and its shift of each tile.

        A tile of repetitive print has several peaks, so each iteration prefers the nearest.
        """
        scale = self._size[0] / tiles.image_size[0]
        rows, columns = compute_mesh_weights(tiles.centers, mesh.shape, self._size)
        basis = (rows[:, :, None] * columns[:, None]).reshape(len(rows), -1)
        initial = basis @ mesh.reshape(-1, 2) / scale
        # Each tile gives two equations, whitened by the square root of its precision.
        roots = np.linalg.cholesky(tiles.precisions + 1e-9 * np.eye(2))
        design = np.einsum("nke,nm->nemk", roots, basis).reshape(2 * len(rows), -1)
        expected, steps = np.zeros_like(initial), np.arange(-tiles.radius, tiles.radius + 1)
        for outlier_scale in _OUTLIER_SCALES:
            dx, dy = _DISTANCE_COST * np.square((steps - expected.T[..., None]) / outlier_scale)
            shifts, correlations = find_peaks(scores, scores - dx[:, None] - dy[:, :, None])
            errors = np.square(np.einsum("nke,nk->ne", roots, shifts - expected)).sum(axis=1)
            weights = (correlations - _MIN_CORRELATION).clip(0) / (1 + errors / outlier_scale**2)
            weighted = design.T * np.repeat(weights**2, 2)
            targets = np.einsum("nke,nk->ne", roots, initial + shifts).reshape(-1, 1)
            normal = weighted @ design + self._stiffness
            nodes = cv2.solve(normal, weighted @ targets, flags=cv2.DECOMP_CHOLESKY)[1]
            expected = basis @ nodes.reshape(-1, 2) - initial
        return np.asarray(scale * nodes, np.float64).reshape(mesh.shape), expected


def _build_stiffness(row_count: int, column_count: int) -> Float64Array:
    """Return the penalty on a mesh's curvature, and a weak one on its displacements."""
    rows, columns = np.eye(row_count), np.eye(column_count)
    penalty = 0.001 * np.eye(row_count * column_count)
    for row_order, column_order in (2, 0), (1, 1), (0, 2):
        operator = np.kron(np.diff(rows, row_order, axis=0), np.diff(columns, column_order, axis=0))
        penalty += operator.T @ operator
    return np.asarray(np.kron(_MESH_STIFFNESS * penalty, np.eye(2)), np.float64)


def _find_caption(is_caption: Array, box: Array) -> tuple[slice, slice] | None:
    """Return the window of the nearest text on the left of `box`, if there is any."""
    left, top, _, bottom = box
    columns = np.flatnonzero(is_caption[top:bottom, : max(left - 3, 0)].sum(axis=0) > 2)
    if len(columns) < MIN_MATCHES:
        return None
    return slice(top, bottom), slice(max(columns[-1] - _CAPTION_WIDTH, 0), columns[-1] + 1)


def _refit_homography(registration: Registration) -> Array | None:
    """Return the homography of the tiles that match, from which their neighbors may be found."""
    centers = registration.matched_centers
    if len(centers) < MIN_MATCHES:
        return None
    return cv2.findHomography(centers, registration.warp.map_points(centers))[0]
