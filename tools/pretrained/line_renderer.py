"""Draws one line of text as handwriting, print or seven-segment digits."""

import math
import unicodedata
from functools import cache
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from glyphs import POINT_SPACING
from strokes import TYPICAL_ASPECT
from texts import CROSSED_BOX, DIGITS, EMPTY_BOX, LONG_DASH, RAISED_POINT, UNKNOWN

HEIGHT = 48  # Of a digit, in pixels. A line is three times as high, with its text in the middle.
MARGIN = 0.9  # Before and after the text, in digit heights.

_FONT_DIRECTORY = Path("/usr/share/fonts")
_NARROW_FONTS = [
    "*/bebas-neue/BebasNeue-[RB]*.?tf",
    "*/dosis/Dosis-[MSB]*.?tf",
    "*/liberation/LiberationSansNarrow-[RB]*.ttf",
    "*/roboto/unhinted/RobotoCondensed-[RMB]*.ttf",
    "*/routed-gothic/routed-gothic*.ttf",
    "*/yanone-kaffeesatz/YanoneKaffeesatz-[RB]*.?tf",
    "*/b612/B612*-[RB]*.?tf",
    "*/opendin/OSP-DIN.ttf",
    "*/roadgeek/RG2014B.ttf",
    "*/roadgeek/RG2014[CDE].ttf",
]
_TEXT_FONTS = [
    "*/dejavu/DejaVuSans.ttf",
    "*/dejavu/DejaVu[SM]*.ttf",
    "*/liberation/LiberationS*.ttf",
    "*/liberation/Liberation*.ttf",
    "*/roboto/unhinted/RobotoTTF/*.ttf",
    "*/crosextra/Carlito*.ttf",
    "*/open-sans/OpenSans-[RSLC]*.ttf",
    "*/lato/Lato-[RMS]*.ttf",
    "*/cantarell/Cantarell-[RB]*.otf",
    "*/inconsolata/*.otf",
    "*/ocr-b/OCRB.otf",
    "*/comic-neue/*.otf",
]
_DIGIT_SOURCES = {"scans": 27, "uji": 17, "templates": 50, "fonts": 6}
_CAPITAL_SOURCES = {"uji": 42, "templates": 46, "fonts": 12}
# Among block capitals, these are sometimes written as small letters.
_SMALL_CAPITALS = "AEMNRU"
# The range of a symbol's height, relative to a digit's.
_SYMBOL_SIZES = {"+": (0.45, 0.75), "/": (1.3, 1.7), "(": (1.1, 1.4), ")": (1.1, 1.4)}
_SEGMENTS = "abcdef bc abdeg abcdg bcfg acdfg acdefg abc abcdefg abcdfg".split()  # noqa: SIM905
_SEGMENT_ENDS = {
    "a": ((0, 0), (1, 0)),
    "b": ((1, 0), (1, 0.5)),
    "c": ((1, 0.5), (1, 1)),
    "d": ((0, 1), (1, 1)),
    "e": ((0, 0.5), (0, 1)),
    "f": ((0, 0), (0, 0.5)),
    "g": ((0, 0.5), (1, 0.5)),
}


class Line(NamedTuple):
    foreground: np.ndarray
    characters: np.ndarray
    """The center x and y, and the height of the text, at each character."""
    aspect: float
    """The typical width of a character, relative to its height."""


def trace_segment(start, end):
    return np.linspace(start, end, int(math.dist(start, end) / POINT_SPACING) + 2)


class Handwriter:
    """Draws handwriting. Each line has its own random style."""

    def __init__(self, glyphs, unknown_characters, sampler):
        self.glyphs, self.sampler = glyphs, sampler
        # In handwriting, these three cannot be told from digits.
        characters = [c for c in unknown_characters if c not in "BDG"]
        self.unknown_characters = [c for c in characters if c in glyphs["uji"]]

    def render_line(self, text, pitch=None):
        """With `pitch`, center each character in a box of that width."""
        sampler = self.sampler
        sources = sampler.draw_key(_DIGIT_SOURCES), sampler.draw_key(_CAPITAL_SOURCES)
        aspect = sampler.draw_factor(0.2) * (0.9 if pitch else 1)
        size_std, zero_size = (
            sampler.uniform(0.03, 0.17),
            sampler.choice([1, 1, 1, 0.85, 0.7, 0.55]),
        )
        gap = sampler.draw_key({-0.02: 9, 0.05: 26, 0.13: 34, 0.28: 22, 0.5: 7, 0.8: 2})
        if text.isupper() and sampler.draw_flag(0.35):  # Block capitals often stand far apart.
            gap = sampler.uniform(0.3, 1)
        gap_std = 0.05 + sampler.uniform(0, 0.35) * gap
        trend = (sampler.draw_normal(0.025) - 0.012) * 5 / max(5, len(text))
        is_joined = not pitch and sampler.draw_flag(0.25)
        x, parts, characters, previous = MARGIN, [np.empty((0, 2))], [], None
        for index, character in enumerate(text):
            line_size = size = math.exp(trend * (index - len(text) / 2))
            if character in (" ", EMPTY_BOX):
                width = pitch or sampler.uniform(0.9, 1.7) + 1.5 * gap
                characters.append((x + (width - gap) / 2, 0, line_size))
                x, previous = x + width, None
                continue
            points, y = self._draw_glyph(character, sources), 0
            if is_full_size := character.isalnum() and character != "½":
                size *= sampler.draw_factor(size_std) * (zero_size if character == "0" else 1)
                size *= zero_size**0.5 if character == "O" else 1
                y = sampler.draw_normal(size_std / 2) + max(0, 1 - size) * sampler.uniform(0, 0.5)
                if character in "1345679" and sampler.draw_flag(size_std):  # A long stroke.
                    extension = sampler.uniform(0.15, 0.5)
                    size, y = (
                        size + extension,
                        y + extension * (0.5 if character in "3579" else -0.4),
                    )
                    points = points * (1 / (1 + extension), 1)
                points = size * self._distort_glyph(points, aspect)
            if pitch:
                points = points * (min(1, pitch / (np.ptp(points[:, 0]) + 0.01)), 1)
            left, right = points[:, 0].min(), points[:, 0].max()
            if pitch:
                center = x + pitch / 2 + sampler.draw_normal(0.09 * pitch)
                x, y = x + pitch, y + sampler.draw_normal(0.07)
            else:
                padding = sampler.uniform(0.06, 0.16) * (right - left < 0.3)
                padding += 0 if is_full_size else max(0, 0.13 - gap)
                center = x + padding + (right - left) / 2
                x += right - left + 2 * padding + max(sampler.gauss(gap, gap_std), -0.12)
            points = points + np.array([center - (left + right) / 2, y])
            if character == "0" and sampler.draw_flag(0.06 if pitch else 0.01):
                end = np.array([0.5, -sampler.choice([0, 0.55, 0.55]) if pitch else -0.55])
                parts.append(trace_segment(-end, end) + np.array([center, y]))
            is_digit = character in DIGITS
            is_linked = is_joined and is_digit and previous is not None
            if is_linked and sampler.draw_flag(0.85 if character == "0" else 0.3):
                parts.append(self._draw_ligature(previous, points, text[index - 1]))
            previous = points if is_digit else None
            parts.append(points)
            # The line follows only a part of one character's deviation.
            own_box = center, 0.7 * y, size**0.7 * line_size**0.3
            characters.append(own_box if is_full_size else (center, 0, line_size))
        foreground = self._render_points(np.concatenate(parts), x + MARGIN)
        characters = np.reshape(characters, (-1, 3)) + np.array([0, 1.5, 0])
        return Line(foreground, HEIGHT * characters, TYPICAL_ASPECT * aspect)

    def _choose_glyph(self, source, character):
        return self.sampler.choice(self.glyphs[source][character])

    def _draw_glyph(self, character, sources):
        sampler = self.sampler
        base, *accents = unicodedata.normalize("NFD", character)
        if base.isascii() and base.isalnum():
            weights = _DIGIT_SOURCES if base in DIGITS else _CAPITAL_SOURCES
            is_own_style = sampler.draw_flag(0.75)
            source = sources[base not in DIGITS] if is_own_style else sampler.draw_key(weights)
            parts = [self._choose_glyph(source, base)]
            if base in _SMALL_CAPITALS and sampler.draw_flag(0.04):
                parts = [0.8 * self._choose_glyph("uji", base.lower()) + (0, 0.1)]
            if character == "I" and sampler.draw_flag(0.35):  # Many writers dot a capital I.
                dot = sampler.draw_log_uniform(0.03, 0.4) * self._choose_glyph("templates", "O")
                stem = trace_segment((0, -sampler.uniform(-0.05, 0.45)), (0, 0.5))
                y = stem[0, 1] - sampler.uniform(0.2, 0.45)
                parts = [stem, dot + np.array([sampler.draw_normal(0.08), y])]
            for accent in accents:
                y = 0.66 if accent == "\u0327" else -sampler.uniform(0.62, 0.8)
                mark = self._choose_glyph("templates", accent) * sampler.uniform(0.17, 0.28)
                parts.append(mark * (1.4, 1) + (sampler.draw_normal(0.08), y))
            return np.concatenate(parts)
        if character == UNKNOWN and sampler.draw_flag(0.2):  # A small cross or tick.
            points = self._choose_glyph("templates", sampler.choice("XX+V"))
            return sampler.uniform(0.45, 0.85) * points * (1.3, 1) + (0, sampler.uniform(-0.2, 0.5))
        if character == UNKNOWN and self.unknown_characters and sampler.draw_flag(0.85):
            points = self._choose_glyph("uji", sampler.choice(self.unknown_characters))
            return sampler.uniform(0.65, 1.1) * points
        if character == UNKNOWN:  # A scribble.
            knots = sampler.arrays.uniform(-0.5, 0.5, (sampler.randint(7, 16), 2))
            return np.concatenate([*map(trace_segment, knots, knots[1:])])
        if character == CROSSED_BOX:
            return sampler.uniform(0.9, 1.6) * self._choose_glyph("templates", "X") * (1.3, 1)
        if character in _SYMBOL_SIZES:
            size = sampler.uniform(*_SYMBOL_SIZES[character])
            return size * self._choose_glyph("templates", character)
        return self._draw_symbol(character)

    def _draw_symbol(self, character):
        uniform, normal = self.sampler.uniform, self.sampler.draw_normal

        def draw_dot(y):
            # A dot that is too small to see would train the reader to output dots at random.
            angles = np.linspace(0, 2 * np.pi, 16)[:, None] + (0, uniform(0.7, 2.4))
            return uniform(0.02, 0.06) * np.cos(angles) + (0, y)

        def draw_dash(y, width):
            return trace_segment((0, y), (width, y + normal(0.06 * width)))

        def draw_tick(y):
            return trace_segment((0, y), (normal(0.05) - 0.08, y + uniform(0.22, 0.45)))

        match character:
            case ".":
                return draw_dot(uniform(0.3, 0.5))
            case ":":
                return np.r_[draw_dot(-0.2), draw_dot(0.3)]
            case ",":
                return draw_tick(uniform(0.3, 0.45))
            case "'":
                return draw_tick(-uniform(0.55, 0.75))
            case "-":
                return draw_dash(uniform(-0.1, 0.25), uniform(0.3, 0.8))
            case "=":
                y, width = uniform(-0.2, 0.15), uniform(0.25, 0.6)
                return np.r_[draw_dash(y, width), draw_dash(y + uniform(0.17, 0.28), width)]
            case "½":
                one, slash, two = (self._choose_glyph("templates", part) for part in "1/2")
                return np.r_[0.45 * one - (0.25, 0.35), 0.9 * slash, 0.45 * two + (0.28, 0.35)]
        if character == RAISED_POINT:
            return draw_dot(uniform(-0.15, 0.1))
        if character == LONG_DASH:
            return draw_dash(uniform(0, 0.35), uniform(0.8, 2))
        return uniform(0.9, 1.2) * self._choose_glyph("uji", character)

    def _distort_glyph(self, points, aspect):
        sampler = self.sampler
        waves = np.sin(points * sampler.uniform(3, 7) + sampler.arrays.uniform(0, 6.3, 2))
        points = points + waves @ sampler.arrays.normal(0, 0.032, (2, 2))
        shears = sampler.draw_normal(0.09), sampler.draw_normal(0.09)
        return points @ [[aspect * sampler.draw_factor(0.12), shears[0]], [shears[1], 1]]

    def _draw_ligature(self, previous, points, previous_character):
        direction = (1, 0.6) if previous_character in "12" else (1, -1.3)
        start, end = previous[np.argmax(previous @ direction)], points[np.argmin(points @ (0.6, 1))]
        ligature = trace_segment(start, end)
        sag = self.sampler.uniform(0, 0.12)
        ligature[:, 1] += sag * np.sin(np.linspace(0, np.pi, len(ligature)))
        return ligature

    def _render_points(self, points, width):
        sampler = self.sampler
        image = np.zeros((3 * HEIGHT, int(width * HEIGHT)), np.uint8)
        x, y = np.rint((points + np.array([0, 1.5])) * HEIGHT).astype(int).T
        image[y.clip(0, len(image) - 1), x.clip(0, image.shape[1] - 1)] = 1
        stroke_width = sampler.draw_log_uniform(0.04, 0.15) * HEIGHT
        pen_size = [max(2, round(stroke_width * sampler.draw_factor(0.15))) for _ in range(2)]
        image = cv2.dilate(image, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, pen_size))
        pressure = 1 + sampler.uniform(0, 0.3) * sampler.draw_noise(image.shape, 14)
        return image * pressure.clip(0.3, 1.15)


@cache
def _find_fonts(pattern):
    paths = sorted(_FONT_DIRECTORY.glob(pattern))
    if not paths:
        raise FileNotFoundError(f"No font matches {_FONT_DIRECTORY / pattern}.")
    return paths


@cache
def _load_font(path):
    """Return the font at the size at which its digits are `HEIGHT` pixels high."""
    _, top, _, bottom = ImageFont.truetype(path, 200).getbbox("1")
    return ImageFont.truetype(path, round(200 * HEIGHT / (bottom - top)))


@cache
def _render_character(path, character):
    """Return the image and the advance. The image is None if the font lacks the character."""
    image = Image.new("L", (2 * HEIGHT, 2 * HEIGHT))
    font = _load_font(path)
    ImageDraw.Draw(image).text((HEIGHT // 4, 1.5 * HEIGHT), character, 255, font, anchor="ls")
    pixels = np.asarray(image)
    is_missing = character not in " \uffff" and (
        not pixels.any() or np.array_equal(pixels, _render_character(path, "\uffff")[0])
    )
    return None if is_missing else pixels, font.getlength(character)


@cache
def _has_marked_zero(path):
    """Return whether the font's zero has a dot or a slash at its center."""
    pixels, _ = _render_character(path, "0")
    return pixels[tuple(np.argwhere(pixels > 127).mean(axis=0).round().astype(int))] > 127


def render_print(text, unknown_characters, sampler, pitch, layout):
    patterns = (
        _NARROW_FONTS if sampler.draw_flag(0.75 if layout == "sign" else 0.1) else _TEXT_FONTS
    )
    if text != text.upper():  # Some narrow fonts have capitals instead of small letters.
        patterns = _TEXT_FONTS
    path = sampler.choice(_find_fonts(sampler.choice(patterns)))
    while layout == "defocused" and _has_marked_zero(path):  # When blurred, it is an 8.
        path = sampler.choice(_find_fonts(sampler.choice(patterns)))
    tracking = sampler.choice([0, sampler.uniform(-0.04, 0.15)]) * HEIGHT
    if len(text) > 2 and " " not in text and sampler.draw_flag(0.08):
        tracking = sampler.uniform(0.2, 1) * HEIGHT
    image = np.zeros(
        (3 * HEIGHT, int((len(text) + 3) * (max(1.8, pitch or 0) * HEIGHT + tracking))), np.uint8
    )
    x, centers = MARGIN * HEIGHT, []
    for character in text:
        character = {CROSSED_BOX: "X", EMPTY_BOX: " "}.get(character, character)
        character = sampler.choice(unknown_characters) if character == UNKNOWN else character
        glyph, advance = _render_character(path, character)
        if glyph is None:
            glyph, advance = _render_character(_find_fonts(_TEXT_FONTS[0])[0], character)
        step = (
            advance
            + tracking
            + (character == " ") * (tracking + 0.6 * sampler.random() ** 4 * HEIGHT)
        )
        step = pitch * HEIGHT if pitch else step
        left = max(0, int(x + (step - advance) / 2) - HEIGHT // 4)
        region = image[HEIGHT // 2 : HEIGHT // 2 + 2 * HEIGHT, left : left + 2 * HEIGHT]
        np.maximum(region, glyph, out=region)
        centers.append((x + step / 2, 1.5 * HEIGHT, HEIGHT))
        x += step
    foreground = image[:, : int(x + MARGIN * HEIGHT)] / np.float32(255)
    aspect = 0.85 * _render_character(path, "0")[1] / HEIGHT
    return Line(foreground, np.reshape(centers, (-1, 3)), aspect)


def render_display(text, sampler):
    """Draw seven-segment digits. Segments that are off may be faintly visible."""
    width, thickness = sampler.uniform(0.42, 0.62), sampler.uniform(0.08, 0.19)
    inset, off_intensity = sampler.uniform(0.01, 0.05), sampler.uniform(-0.35, 0.15)
    pitch = width + thickness + sampler.uniform(0.12, 0.35)
    omitted = {} if sampler.draw_flag(0.8) else {"6": "a", "9": "d"}
    # A smaller last digit is a decimal, and then its point may be missing.
    last_size = sampler.uniform(0.45, 0.75) if text[-2] == "." and sampler.draw_flag(0.45) else 1
    image = np.zeros((3 * HEIGHT, int((len(text) * pitch + 2) * HEIGHT)), np.float32)
    x, centers = MARGIN, []
    for index, character in enumerate(text):
        if character == ".":
            centers.append(x - (pitch - width) / 2)
            center = int(centers[-1] * HEIGHT), int(1.97 * HEIGHT)
            if last_size == 1 or sampler.draw_flag(0.5):
                cv2.circle(image, center, round(HEIGHT * sampler.uniform(0.04, 0.1)), 1, -1)
            continue
        size = last_size if index == len(text) - 1 else 1
        segments = _SEGMENTS[int(character)] + "f" * (character == "7" and sampler.draw_flag(0.3))
        for name, ends in _SEGMENT_ENDS.items():
            start, end = (np.array([x + u * width * size, 2 - size * (1 - v)]) for u, v in ends)
            direction = (end - start) / math.dist(start, end)
            start, end = start + inset * direction, end - inset * direction
            along = direction * thickness * size / 2
            across = along[::-1]
            corners = [start, start + along + across, end - along + across]
            corners += [end, end - along - across, start + along - across]
            is_on = name in segments and name != omitted.get(character)
            if intensity := 1 if is_on else max(0, off_intensity):
                cv2.fillConvexPoly(image, np.int32(HEIGHT * np.array(corners)), intensity)
        centers.append(x + width * size * (1 if character == "1" else 0.5))
        x += pitch
    if sampler.draw_flag(0.3):  # A unit, which is not transcribed.
        origin = int((x + 0.05) * HEIGHT), int(HEIGHT * sampler.choice([1.35, 2]))
        unit = sampler.choice(["kWh", "kW", "kg", "V", "mA", "Hz"])
        mask, scale = np.zeros(image.shape, np.uint8), sampler.uniform(0.55, 1.3)
        image += cv2.putText(mask, unit, origin, cv2.FONT_HERSHEY_SIMPLEX, scale, 255, 2) / 255
    characters = HEIGHT * np.array([(center, 1.5, 1) for center in centers])
    return Line(image[:, : int((x + MARGIN) * HEIGHT)], characters, width + thickness)
