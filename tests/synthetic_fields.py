"""Field images in synthetic handwriting, and in Pillow's default font."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont

import synthetic_handwriting


def generate_numbers(count, seed):
    """Return `count` strings of 2 to 5 digits."""
    rng = np.random.default_rng(seed)
    return ["".join(rng.choice([*"0123456789"], rng.integers(2, 6))) for _ in range(count)]


def render_handwritten(texts, seed=0):
    """Render slanted, often touching digits, 23 pixels high."""
    rng = np.random.default_rng(seed)
    glyphs, _ = synthetic_handwriting.generate_digits(200, seed)
    fields = []
    for text in texts:
        line = np.zeros((100, 60 * len(text) + 100))
        x = 0
        for digit in text:
            glyph = glyphs[10 * rng.integers(20) + int(digit)]  # Glyph i shows digit i % 10.
            line[:, x : x + 100] = np.maximum(line[:, x : x + 100], glyph)
            x += rng.integers(32, 52)
        slant = rng.uniform(-0.1, 0.4)
        shear_matrix = (1, slant, -50 * slant, 0, 1, 0)  # The middle row stays fixed.
        image = Image.fromarray(np.float32(line[:, : x + 80]))
        image = image.transform(image.size, Image.Transform.AFFINE, shear_matrix)
        fields.append(np.asarray(image.reduce(2)))
    return synthetic_handwriting.simulate_scan(fields, seed)


def render_printed(text, font_size=28, gap=1):
    """Render dark `text` on a background of intensity 240, with `gap` pixels between characters."""
    font = ImageFont.load_default(font_size)
    text_width = int(font.getlength(text)) + gap * len(text)
    image = Image.new("L", (text_width + font_size, 2 * font_size), 240)
    x = font_size / 2
    for character in text:
        ImageDraw.Draw(image).text((x, font_size / 3), character, 20, font)
        x += font.getlength(character) + gap
    return np.array(image)


def generate_words(count, seed, letters="ABEHKLNORSTUX"):
    """Return `count` strings of one word, or of two joined by a space or a hyphen."""
    rng = np.random.default_rng(seed)

    def generate_word():
        return "".join(rng.choice([*letters], rng.integers(2, 5)))

    return [
        generate_word() + rng.choice(["", " " + generate_word(), "-" + generate_word()])
        for _ in range(count)
    ]
