"""Synthetic pages with a ruled table, and simulated scanner and camera distortions."""

from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from synthetic_handwriting import generate_digits

PAGE_SIZE = 1240, 1754  # A4 at 150 dpi
BACKGROUND_INTENSITY = 245
MAX_TEXT_HEIGHT = 70
PHOTO_MARGIN = 30
# Smooth distortions are computed at this spacing in pixels, and then interpolated.
GRID_STEP = 8


class Page(NamedTuple):
    pixels: np.ndarray
    texts: list
    centers: np.ndarray
    """The x and y of the center of each cell."""

    def image(self):
        return Image.fromarray(self.pixels.copy())

    def has_same_grid(self, table):
        """Return whether `table` has this shape, and each cell contains its expected center."""
        if table.shape != self.centers.shape[:2]:
            return False
        quads = np.float32(table.corners.reshape(-1, 4, 2))
        pairs = zip(quads, self.centers.reshape(-1, 2), strict=True)
        return all(cv2.pointPolygonTest(quad, center, False) > 0 for quad, center in pairs)


def generate_numbers(row_count, column_count, seed=0, max_digits=3, empty_fraction=0.2):
    """Return the texts of a table's cells, as a list of rows."""
    rng = np.random.default_rng(seed)
    digit_counts = rng.integers(1, max_digits + 1, (row_count, column_count))
    values = rng.integers(10**digit_counts)
    is_empty = rng.random(values.shape) < empty_fraction
    return np.where(is_empty, "", values.astype(str)).tolist()


def draw_table(
    texts,
    widths=130,
    heights=56,
    *,
    corner=(110, 260),
    on=None,
    without=(),
    hand=None,
    has_open_sides=False,
    line_width=2,
    line_intensity=40,
    text_intensity=30,
):
    """Draw a table with its top left at `corner`, on a new page or on a copy of the page `on`.

    `without` lists ruling lines to omit, such as `("row", 3)`, and `has_open_sides` omits the two
    outer vertical lines. `hand` is the seed of the handwriting, or None for printed text.
    """
    row_count, column_count = np.shape(texts)
    xs = corner[0] + np.r_[0, np.cumsum(np.broadcast_to(widths, column_count))]
    ys = corner[1] + np.r_[0, np.cumsum(np.broadcast_to(heights, row_count))]
    omitted_lines = set(without)
    if has_open_sides:
        omitted_lines |= {("column", 0), ("column", column_count)}
    image = on.image() if on else _draw_letterhead()
    draw = ImageDraw.Draw(image)
    for index, y in enumerate(ys.tolist()):
        if ("row", index) not in omitted_lines:
            draw.line((xs[0], y, xs[-1], y), line_intensity, line_width)
    for index, x in enumerate(xs.tolist()):
        if ("column", index) not in omitted_lines:
            draw.line((x, ys[0], x, ys[-1]), line_intensity, line_width)

    centers = np.dstack(np.meshgrid((xs[1:] + xs[:-1]) / 2, (ys[1:] + ys[:-1]) / 2))
    text_height = min(np.median(heights), 1.2 * np.min(widths), MAX_TEXT_HEIGHT)
    if hand is None:
        render_text = _create_print_renderer(text_height)
    else:
        render_text = _create_handwriting_renderer(hand, text_height)
    for text, center in zip(np.ravel(texts), centers.reshape(-1, 2), strict=True):
        if text:
            mask = render_text(text)
            top_left = np.int64(center - np.divide(mask.size, 2)).tolist()
            image.paste(text_intensity, top_left, mask)
    return Page(np.array(image), texts, centers)


def _draw_letterhead():
    image = Image.new("L", PAGE_SIZE, BACKGROUND_INTENSITY)
    draw = ImageDraw.Draw(image)
    draw.text((110, 90), "Marks for the spring term", 20, ImageFont.load_default(44))
    draw.text((110, 170), "Teacher: ______________   Room 14", 20, ImageFont.load_default(24))
    draw.line((110, 1690, 1130, 1690), 20, 2)
    return image


def _create_print_renderer(height):
    font = ImageFont.load_default(float(0.6 * height))

    def render_text(text):
        image = Image.new("L", (int(font.getlength(text)) + 2, int(height)))
        ImageDraw.Draw(image).text(np.divide(image.size, 2), text, 255, font, "mm")
        return image

    return render_text


def _create_handwriting_renderer(seed, height):
    glyphs, _ = generate_digits(60, seed)  # Glyph i shows digit i % 10.
    rng = np.random.default_rng(seed)

    def render_text(text):
        line = np.hstack([glyphs[10 * rng.integers(6) + int(digit)][:, 22:78] for digit in text])
        image = Image.fromarray(np.uint8(255 * line))
        return image.resize((int(height * image.width / image.height), int(height)))

    return render_text


def erase_random_blobs(page, seed, fraction=0.12):
    """Erase `fraction` of the page in blobs of about 9 pixels, as a poor photocopier does."""
    width, height = PAGE_SIZE
    coarse_noise = np.random.default_rng(seed).random((height // 9, width // 9))
    noise = cv2.resize(coarse_noise, PAGE_SIZE)
    is_erased = noise < np.quantile(noise, fraction)
    return page._replace(pixels=np.where(is_erased, np.uint8(BACKGROUND_INTENSITY), page.pixels))


def _sample_homography(width, height, skew_degrees, perspective, rng):
    """Return a random homography from the page to a photo, and the photo's width and height."""
    corners = np.float32([[0, 0], [width, 0], [width, height], [0, height]])
    projected = corners + perspective * width * rng.uniform(-1, 1, (4, 2))
    projected = projected @ cv2.getRotationMatrix2D((0, 0), skew_degrees, 1)[:, :2]
    projected += PHOTO_MARGIN - projected.min(axis=0)
    photo_size = np.int64(projected.max(axis=0) + PHOTO_MARGIN)
    return cv2.getPerspectiveTransform(corners, np.float32(projected)), photo_size


def _create_coarse_grid(photo_size):
    """Return the x and y of the center of each block of `GRID_STEP` × `GRID_STEP` pixels."""
    block_counts = np.ceil(photo_size / GRID_STEP)
    axes = [(np.arange(count) + 0.5) * GRID_STEP - 0.5 for count in block_counts]
    return np.dstack(np.meshgrid(*axes))


def _resize_to_photo(coarse_values):
    return cv2.resize(np.float32(coarse_values), None, fx=GRID_STEP, fy=GRID_STEP)


def simulate_photo(page, seed=0, *, tilt=0, perspective=0, bend=0, shadow=0, blur=0.6, noise=3):
    """Simulate a photo of `page` on a dark background.

    `tilt` is the skew in degrees, `perspective` and `shadow` are fractions, `bend` and `blur` are
    in pixels, and `noise` is a standard deviation of the intensity.
    """
    rng = np.random.default_rng(seed)
    height, width = page.pixels.shape
    homography, photo_size = _sample_homography(width, height, tilt, perspective, rng)
    phases = rng.uniform(0, 6, 2)

    def compute_displacement(points):
        return bend * np.sin(np.float32(4 * points[..., ::-1] / [height, width] + phases))

    grid = _create_coarse_grid(photo_size)
    page_points = cv2.perspectiveTransform(grid, np.linalg.inv(homography))
    source_map = _resize_to_photo(page_points + compute_displacement(page_points))
    pixels = cv2.remap(np.float32(page.pixels), source_map, None, cv2.INTER_LINEAR, borderValue=60)

    shadow_origin = photo_size * rng.uniform(0.3, 0.7, 2)
    shadow_distances = (grid - shadow_origin) @ rng.normal(size=2)
    illumination = _resize_to_photo(1 - shadow * (1 + np.tanh(shadow_distances / 15)) / 2)
    pixels = cv2.GaussianBlur(pixels * illumination, (0, 0), blur)
    pixels += noise * rng.standard_normal(pixels.shape, np.float32)

    # Invert the displacement by fixed-point iteration.
    centers = page.centers
    for _ in range(2):
        centers = page.centers - compute_displacement(centers)
    centers = cv2.perspectiveTransform(centers, homography)
    return Page(np.uint8(pixels.clip(0, 255)), page.texts, centers)


def generate_random_page(seed):
    """Return a photo with a random table layout, style and distortions."""
    rng = np.random.default_rng(seed)
    row_count = int(rng.integers(2, 31))
    column_count = int(rng.integers(2, 11))
    widths = np.maximum(rng.choice([1, 1, 1, 1.5, 2, 4], column_count) * rng.uniform(60, 130), 50)
    widths = np.int64(np.maximum(widths * min(1, 1000 / widths.sum()), 45))
    heights = np.full(row_count, int(rng.uniform(34, min(90, 1300 / row_count))))
    heights[0] *= rng.choice([1, 1, 1.4, 2])
    digit_width = 0.62 * min(heights[1], MAX_TEXT_HEIGHT)
    max_digits = int(np.clip(widths.min() // digit_width, 1, 4))
    style = {
        "line_width": int(rng.integers(1, 5)),
        "line_intensity": int(rng.choice([20, 80, 150])),
        "text_intensity": int(rng.choice([30, 30, 150])),
        "has_open_sides": rng.random() < 0.12 and column_count > 2,
        "hand": seed if rng.random() < 0.6 else None,
    }
    texts = generate_numbers(row_count, column_count, seed, max_digits, rng.choice([0, 0.2, 0.8]))
    page = draw_table(texts, widths, heights, corner=(60, 260), **style)
    if rng.random() < 0.25:
        page = erase_random_blobs(page, seed)

    def sample_strength(low, high):
        """Return 0 with probability 0.5, and otherwise a uniform value."""
        return rng.uniform(low, high) * rng.integers(2)

    return simulate_photo(
        page,
        seed,
        perspective=sample_strength(0, 0.1),
        bend=sample_strength(0, 16),
        shadow=sample_strength(0, 0.6),
        noise=sample_strength(0, 7),
        tilt=sample_strength(-25, 25),
        blur=rng.uniform(0.4, 1.8),
    )
