"""26 capital letters of 15×15 pixels, and the TAM paper's distortions of them."""

import numpy as np
from scipy import ndimage

IMAGE_SIZE = 15
_STROKE_RADIUS = 0.65

# Each stroke is a line through pixels "xy", in hexadecimal digits, with y downwards.
_STROKES = {
    "A": "2d 71 cd, 49 a9",
    "B": "37 97 b5 b3 91 31 3d 9d bb b9 97",
    "C": "c3 a1 51 24 2a 5d ad cb",
    "D": "31 81 c5 c9 8d 3d 31",
    "E": "b1 31 3d bd, 37 a7",
    "F": "b1 31 3d, 37 a7",
    "G": "c3 a1 51 24 2a 5d ad cb c8 88",
    "H": "31 3d, b1 bd, 37 b7",
    "I": "51 91, 71 7d, 5d 9d",
    "J": "71 b1, 91 9b 7d 5d 3b",
    "K": "31 3d, b1 39, 66 bd",
    "L": "31 3d bd",
    "M": "2d 21 7a c1 cd",
    "N": "3d 31 bd b1",
    "O": "51 24 2a 5d 9d ca c4 91 51",
    "P": "3d 31 91 b3 b6 98 38",
    "Q": "51 24 2a 5d 9d ca c4 91 51, 89 cd",
    "R": "3d 31 91 b3 b5 97 37, 77 bd",
    "S": "b3 91 51 33 35 57 97 b9 bb 9d 5d 3b",
    "T": "21 c1, 71 7d",
    "U": "31 3b 5d 9d bb b1",
    "V": "21 7d c1",
    "W": "11 4d 74 ad d1",
    "X": "21 cd, c1 2d",
    "Y": "21 77 c1, 77 7d",
    "Z": "31 b1 3d bd",
}
LETTERS = np.array(list(_STROKES))


def draw_letters() -> np.ndarray:
    """Return shape (26, 15, 15), with 1 for foreground and 0 for background."""
    pixels = np.stack(np.meshgrid(np.arange(IMAGE_SIZE), np.arange(IMAGE_SIZE)), axis=-1)
    images = np.zeros((len(LETTERS), IMAGE_SIZE, IMAGE_SIZE), np.float32)
    for image, strokes in zip(images, _STROKES.values(), strict=True):
        for stroke in strokes.split(","):
            points = np.array([[int(digit, 16) for digit in point] for point in stroke.split()])
            for start, step in zip(points[:-1], np.diff(points, axis=0), strict=True):
                along = np.clip((pixels - start) @ step / (step @ step), 0, 1)
                distance = np.linalg.norm(pixels - start - along[..., None] * step, axis=-1)
                image[distance <= _STROKE_RADIUS] = 1
    return images


def remove_pixels(images: np.ndarray, fraction: float, rng: np.random.Generator) -> np.ndarray:
    """Return copies that each lack a random `fraction` of their foreground."""
    damaged = images.copy()
    for image in damaged:
        foreground = np.flatnonzero(image)
        image.flat[rng.choice(foreground, round(fraction * len(foreground)), replace=False)] = 0
    return damaged


def rotate_images(images: np.ndarray, degrees: int) -> np.ndarray:
    """Rotate anticlockwise by a multiple of 90°."""
    return np.rot90(images, degrees // 90, axes=(1, 2))


def shear_images(images: np.ndarray, degrees: float) -> np.ndarray:
    """Shear about the middle row; a positive angle leans to the right."""
    shear = np.tan(np.radians(degrees))
    matrix = [[1, 0, 0], [0, 1, 0], [0, shear, 1]]
    return ndimage.affine_transform(
        images, matrix, offset=(0, 0, -shear * (IMAGE_SIZE // 2)), order=0
    )
