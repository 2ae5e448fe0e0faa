"""A page's image, its keypoints, and the warp that maps a reference onto it."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from ivnet._utils.types import Array, Float32Array, Float64Array
from ivnet.forms._suppression import MIN_BACKGROUND
from ivnet.forms._template import Box
from ivnet.pages import divide_by_background

MIN_MATCHES = 8
_MAP_STEP = 16
_MIN_LEVEL_SIZE = 200
_MAX_KEYPOINTS = 6000
_MAX_DISTANCE_RATIO = 0.8
# Print is what a closing of this size removes, which excludes shadows and solid fills.
_STROKE_KERNEL = np.ones((5, 5), np.uint8)
_THUMBNAIL_SIZE = 240
_MIN_PRINT_CONTRAST = 8


class _Keypoints(NamedTuple):
    positions: Array
    descriptors: Array
    tolerance: float
    """How far a fold may move a keypoint from where a homography puts it."""


class PageImage:
    """A grayscale image with its successive halvings, which are sampled without aliasing."""

    def __init__(self, image: Array) -> None:
        self.levels, self._keypoints = [image], dict[int, _Keypoints]()
        while min(image.shape) > _MIN_LEVEL_SIZE:
            height, width = (size // 2 for size in image.shape)
            even = image[: 2 * height, : 2 * width]
            image = cv2.resize(even, (width, height), interpolation=cv2.INTER_AREA)
            self.levels.append(image)

    def is_blank(self) -> bool:
        """Return whether the page has no print, apart from its edges."""
        image = extract_print(resize_image(self.levels[-1], _THUMBNAIL_SIZE))
        return bool(np.count_nonzero(image[8:-8, 8:-8] > _MIN_PRINT_CONTRAST) < MIN_MATCHES)

    def detect_keypoints(self, size: int) -> _Keypoints:
        """Return the SIFT keypoints that the image has when its longer side is `size`."""
        if size not in self._keypoints:
            image, sift = resize_image(self.levels[0], size), cv2.SIFT.create(_MAX_KEYPOINTS)
            keypoints, descriptors = sift.detectAndCompute(image, None)
            length = max(self.levels[0].shape)
            positions = length / size * (np.reshape([k.pt for k in keypoints], (-1, 2)) + 0.5) - 0.5
            self._keypoints[size] = _Keypoints(positions, descriptors, length / 150)
        return self._keypoints[size]


class Warp(NamedTuple):
    """A map from the reference to a page: a mesh of displacements, and then a homography."""

    homography: Float64Array
    mesh: Float64Array
    """With the axes row, column and coordinate. Its nodes span `size`."""
    size: tuple[int, int]
    """The reference's width and height."""

    def map_points(self, points: Array) -> Float64Array:
        """Return the page's coordinates of `points`, whose last axis is x and y."""
        flat = points.reshape(-1, 2).astype(np.float64)
        rows, columns = compute_mesh_weights(flat, self.mesh.shape, self.size)
        displaced = flat + (np.tensordot(rows, self.mesh, 1) * columns[..., None]).sum(axis=1)
        return apply_homography(self.homography, displaced).reshape(points.shape)

    def rectify_page(self, page: PageImage, box: Box, size: tuple[int, int]) -> Array:
        """Return what `page` holds in `box` of the reference, resized to `size`."""
        origin, extent = np.array(box[:2]), np.subtract(box[2:], box[:2])
        # The map is interpolated between these points, which extend beyond the image.
        xs, ys = (_MAP_STEP * (np.arange(-1, length // _MAP_STEP + 2) + 0.5) for length in size)
        grid = origin + np.dstack(np.meshgrid(xs, ys)) * extent / size - 0.5
        rows = compute_mesh_weights(grid[:, 0], self.mesh.shape, self.size)[0]
        columns = compute_mesh_weights(grid[0], self.mesh.shape, self.size)[1]
        grid += columns @ np.tensordot(rows, self.mesh, 1)
        points = apply_homography(self.homography, grid.reshape(-1, 2)).reshape(grid.shape)
        row, column = len(ys) // 2, len(xs) // 2
        spacing = math.dist(points[row, column], points[row, column - 1]) / _MAP_STEP
        level = int(np.clip(np.log2(spacing + 1e-9) + 0.4, 0, len(page.levels) - 1))
        sparse = ((points + 0.5) / 2**level - 0.5).astype(np.float32)
        dense = cv2.resize(sparse, None, fx=_MAP_STEP, fy=_MAP_STEP)
        dense = dense[_MAP_STEP:, _MAP_STEP:][: size[1], : size[0]]
        return cv2.remap(
            page.levels[level], dense, None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE
        )


def get_corners(size: tuple[int, int]) -> Float64Array:
    return np.array([(0, 0), (1, 0), (1, 1), (0, 1)], np.float64) * size


def apply_homography(homography: Array, points: Array) -> Float64Array:
    return np.asarray(cv2.perspectiveTransform(points[None], homography)[0], np.float64)


def compute_mesh_weights(
    points: Array, shape: tuple[int, ...], size: tuple[int, int]
) -> list[Float64Array]:
    """Return each point's linear interpolation weights for the mesh's rows, and for its columns."""
    positions = (points / size).clip(0, 1).T[::-1]
    return [
        (1 - abs(position[:, None] * (count - 1) - np.arange(count))).clip(0)
        for position, count in zip(positions, shape[:2], strict=True)
    ]


def resize_image(image: Array, longer_side: int) -> Array:
    size = np.rint(np.multiply(image.shape[::-1], longer_side / max(image.shape))).clip(1)
    return cv2.resize(image, size.astype(int).tolist(), interpolation=cv2.INTER_AREA)


def extract_print(gray: Array) -> Float32Array:
    background = cv2.morphologyEx(gray, cv2.MORPH_CLOSE, _STROKE_KERNEL)
    contrast = divide_by_background(gray, background, MIN_BACKGROUND)
    return np.asarray(cv2.GaussianBlur(contrast, (3, 3), 0), np.float32)


def match_keypoints(reference: _Keypoints, page: _Keypoints) -> tuple[Array | None, Array | None]:
    """Return a homography and a similarity from `reference` to `page`, if any keypoints agree."""
    if min(len(reference.positions), len(page.positions)) < MIN_MATCHES:
        return None, None
    matches = [
        (first.queryIdx, first.trainIdx)
        for first, second in cv2.BFMatcher().knnMatch(reference.descriptors, page.descriptors, k=2)
        if first.distance < _MAX_DISTANCE_RATIO * second.distance
    ]
    # Many keypoints of like boxes may choose one target, on which a degenerate map would agree.
    _, indices, counts = np.unique([t for _, t in matches], True, return_counts=True)
    if len(indices := indices[counts == 1]) < MIN_MATCHES:
        return None, None
    sources, targets = np.array(matches)[indices].T
    points = reference.positions[sources], page.positions[targets]
    homography, _ = cv2.findHomography(*points, cv2.USAC_MAGSAC, page.tolerance)
    similarity, _ = cv2.estimateAffinePartial2D(*points, ransacReprojThreshold=2 * page.tolerance)
    return homography, None if similarity is None else np.r_[similarity, [[0, 0, 1]]]
