"""Synthetic fields: a line of text among the clutter of a form, as a scanner or camera sees it."""

from typing import NamedTuple

import cv2
import numpy as np

from line_renderer import HEIGHT, MARGIN, Handwriter, render_display, render_print
from sampler import Sampler
from texts import (
    CROSSED_BOX,
    DIGITS,
    EMPTY_BOX,
    UNKNOWN,
    generate_caption,
    generate_text,
    transcribe_text,
)

# The mean and the standard deviation of the rightward lean, as dx / dy.
_SLANTS = {
    "handwritten": (0.17, 0.24),
    "boxes": (0.08, 0.14),
    "printed": (0, 0.03),
    "defocused": (0, 0.05),
    "sign": (0, 0.05),
    "display": (0.1, 0.09),
}
# The symbols and dingbats of DejaVu Sans stand in for the pictures on a sign.
_EMBLEMS = [*map(chr, [*range(0x2600, 0x2680), *range(0x2729, 0x274C)])]


class Field(NamedTuple):
    image: np.ndarray
    text: str
    characters: np.ndarray
    """The center x and y, and the height of the text, at each character of `text`."""
    slant: float
    aspect: float
    is_light: bool
    is_printed: bool
    has_second_line: bool


class FieldGenerator:
    def __init__(self, profile, glyphs, seed):
        self.profile, self.sampler = profile, Sampler(seed)
        self.handwriter = Handwriter(glyphs, profile.unknown_characters, self.sampler)

    def generate_field(self):
        sampler = self.sampler
        layout = sampler.draw_key(self.profile.layout_weights)
        text = generate_text(self.profile, layout, sampler)
        pitch = sampler.uniform(1, 2.3) if layout == "boxes" else None
        foreground, characters, aspect = self._render_line(text, layout, pitch)
        slant = sampler.gauss(*_SLANTS[layout]) * (0.6 if text.isupper() else 1)
        shear = np.array([[1, -slant, 1.5 * HEIGHT * slant], [0, 1, 0]])
        foreground = cv2.warpAffine(foreground, shear, foreground.shape[::-1])
        characters[:, :2] = _transform_points(characters, shear)
        if layout in ("handwritten", "printed") and len(text) > 1 and sampler.draw_flag(0.02):
            self._draw_strikethrough(foreground)
            text = UNKNOWN * len(text)
        elif len(text) == 1 and layout != "boxes" and text in "23456789" and sampler.draw_flag(0.1):
            text = UNKNOWN  # A digit on its side, from a field that is rotated.
            turn = cv2.getRotationMatrix2D(
                characters[0, :2].tolist(), sampler.choice([90, -90]), 1.3
            )
            foreground = cv2.warpAffine(foreground, turn, foreground.shape[::-1])
        if sampler.draw_flag({"boxes": 0.5, "sign": 0.7}.get(layout, 0.18)):
            self._add_neighbors(foreground, layout, len(text), pitch)
        is_tight = sampler.draw_flag({"defocused": 0, "sign": 0.35}.get(layout, 0.5))
        width = foreground.shape[1] / HEIGHT
        rules = self._draw_boxes(len(text), pitch) if pitch else self._draw_rules(width, is_tight)
        if pitch and text.isupper() and sampler.draw_flag(0.4):
            rules = []  # Boxes in a dropout color.
        elif layout == "sign" and sampler.draw_flag(0.6):
            rules = self._draw_border(width, is_tight)
        foreground = np.maximum(foreground, self._render_rules(foreground.shape, rules))

        foreground, transform = self._crop_line(foreground, layout, is_tight)
        has_second_line = layout in ("handwritten", "printed") and sampler.draw_flag(0.012)
        if has_second_line:
            other = self._render_line(sampler.draw_string(DIGITS, 2, 5), layout, None).foreground
            other = cv2.warpAffine(other, transform, foreground.shape[::-1])
            foreground = np.vstack([foreground, other])
        elif layout != "display" and sampler.draw_flag(0.14):
            foreground, offset = self._embed_in_cell(foreground, HEIGHT * transform[1, 1])
            transform[:, 2] += offset
        characters[:, :2] = _transform_points(characters, transform)
        characters[:, 2] *= transform[1, 1]
        image = self._simulate_capture(foreground, layout, HEIGHT * transform[1, 1])
        is_light = sampler.draw_flag({"sign": 0.25, "display": 0.15}.get(layout, 0.03))

        # A space is transcribed only between two other characters.
        indices = [i for i, c in enumerate(text) if c not in (CROSSED_BOX, EMPTY_BOX)]
        indices = [
            i for i in indices if text[i] != " " or (text[i - 1 : i].strip() and text[i:].strip())
        ]
        return Field(
            255 - image if is_light else image,
            transcribe_text(text),
            np.float32(characters[indices]),
            (transform[0, 1] - slant * transform[0, 0]) / transform[1, 1],
            aspect * transform[0, 0] / transform[1, 1],
            is_light,
            layout not in ("handwritten", "boxes"),
            has_second_line,
        )

    def _render_line(self, text, layout, pitch):
        sampler = self.sampler
        if layout == "display":
            return render_display(text, sampler)
        if layout == "handwritten" or (layout == "boxes" and sampler.draw_flag(0.92)):
            return self.handwriter.render_line(text, pitch)
        unknown_characters = _EMBLEMS if layout == "sign" else self.profile.unknown_characters
        return render_print(text, unknown_characters, sampler, pitch, layout)

    def _draw_strikethrough(self, foreground):
        sampler, width = self.sampler, foreground.shape[1]
        for _ in range(sampler.choice([1, 1, 2])):
            start, end = ((x, round(HEIGHT * sampler.gauss(1.5, 0.09))) for x in (30, width - 30))
            cv2.line(foreground, start, end, 1, sampler.randint(3, 6))

    def _add_neighbors(self, foreground, layout, length, pitch):
        """Add the lines above and below, which the crop may cut."""
        sampler, width = self.sampler, foreground.shape[1]
        for direction in -1, 1:
            if sampler.draw_flag(0.4):
                continue
            if pitch:
                text = sampler.draw_string(DIGITS, length // 2 + 1, length + 1)
                other, scale, x = self.handwriter.render_line(text, pitch), 1, 0
            elif layout == "handwritten" and sampler.draw_flag(0.45):
                other = self._render_line(sampler.draw_string(DIGITS + "ABCDE", 2, 8), layout, None)
                scale, x = sampler.uniform(0.25, 0.9), sampler.uniform(0, 0.5) * width
            else:
                scale = sampler.uniform(0.2, 0.45 if layout in ("sign", "display") else 0.8)
                count = 2 + int(sampler.uniform(0.2, 1) * (width / HEIGHT - 2) / scale)
                other = self._render_line(generate_caption(count, sampler), "printed", None)
                x = sampler.uniform(0.1, 0.9) * (width - scale * other.foreground.shape[1])
            gap = sampler.uniform(0.08, 0.4 if layout == "sign" else 0.7)
            y = 1.5 * (1 - scale) + direction * (0.5 + scale / 2 + gap)
            transform = np.array([[scale, 0, x], [0, scale, HEIGHT * y]])
            other = cv2.warpAffine(other.foreground, transform, foreground.shape[::-1])
            np.maximum(foreground, other, out=foreground)

    def _draw_boxes(self, count, pitch):
        """Return the end points of the lines of `count` boxes, in digit heights."""
        sampler = self.sampler
        top, bottom = 1.5 - sampler.uniform(0.5, 1.3), 1.5 + sampler.uniform(0.25, 1)
        edges = MARGIN + pitch * np.arange(count + 1)
        rules = [(edges[0], bottom, edges[-1], bottom)]
        if sampler.draw_flag(0.2):  # A comb.
            return rules + [(x, bottom - 0.35, x, bottom) for x in edges]
        overshoot = sampler.choice([0, 2])
        rules.append((edges[0], top, edges[-1], top))
        return rules + [(x, top - overshoot, x, bottom + overshoot) for x in edges]

    def _draw_border(self, width, is_tight):
        uniform = self.sampler.uniform
        left, right = uniform(0.3, 0.8), width - uniform(0.3, 0.8)
        height = uniform(0.65, 0.85) if is_tight else uniform(1.05, 1.4)
        rules = [(left, y, right, y) for y in (1.5 - height, 1.5 + height)]
        return rules + [(x, 1.5 - height, x, 1.5 + height) for x in (left, right)]

    def _draw_rules(self, width, is_tight):
        sampler, rules = self.sampler, []
        if sampler.draw_flag(0.35):
            y = 2 + sampler.uniform(-0.1, 0.4)
            inset = sampler.uniform(0.3, 1) * sampler.draw_flag(0.3) * (width > 3)
            rules.append((inset, y, width - inset, y + sampler.draw_normal(0.015) * width))
        if sampler.draw_flag(0.1):
            y = sampler.uniform(0.4, 1.05)
            rules.append((0, y, width, y + sampler.draw_normal(0.01) * width))
        for x in sampler.uniform(0.1, 0.8), width - sampler.uniform(0.1, 0.8):
            if sampler.draw_flag(0.03 if is_tight else 0.15):  # In a tight crop, it resembles a 1.
                rules.append((x, 0, x + sampler.draw_normal(0.04), 3))
        return rules

    def _render_rules(self, shape, rules):
        image, thickness = np.zeros(shape, np.float32), self.sampler.randint(1, 4)
        intensity = self.sampler.uniform(0.3, 1.1)
        for x0, y0, x1, y1 in np.rint(HEIGHT * np.reshape(rules, (-1, 4))).astype(int).tolist():
            cv2.line(image, (x0, y0), (x1, y1), intensity, thickness)
        return image

    def _crop_line(self, foreground, layout, is_tight):
        """Rotate, crop and shrink the line. Return it and the affine transform."""
        sampler, width = self.sampler, foreground.shape[1]
        angle = sampler.draw_normal(0.03) * min(1, 6 * HEIGHT / width)
        if is_tight:
            top, bottom = 1 - sampler.uniform(-0.02, 0.45), 2 + sampler.uniform(-0.02, 0.45)
        else:
            top, bottom = sampler.uniform(0, 0.6), sampler.uniform(2.4, 3)
        left, right = (
            HEIGHT * sampler.uniform(0, 0.4 if layout == "defocused" else MARGIN) for _ in range(2)
        )
        x, y = 1.5 * HEIGHT * angle - left, -angle * width / 2 - HEIGHT * top
        transform = np.array([[1, -angle, x], [angle, 1, y]])
        size = np.array([max(HEIGHT // 2, int(width - left - right)), int(HEIGHT * (bottom - top))])
        foreground = cv2.warpAffine(foreground, transform, size)
        stretch = {
            "sign": 0.85 * sampler.draw_factor(0.2),
            "display": 1.3 * sampler.draw_factor(0.25),
        }
        scales = sampler.draw_log_uniform(12, 44) / HEIGHT * np.array([stretch.get(layout, 1), 1])
        new_size = np.maximum(4, np.rint(size * scales)).astype(int)
        transform *= (new_size / size)[:, None]
        transform[:, 2] += (new_size / size - 1) / 2
        return cv2.resize(foreground, new_size, interpolation=cv2.INTER_AREA), transform

    def _embed_in_cell(self, line, text_height):
        """Pad the line to a large cell with rules, a page edge or noise. Return its offset too."""
        sampler = self.sampler
        top, bottom, left, right = (int(text_height * sampler.uniform(0, 3.5)) for _ in range(4))
        cell = np.pad(line, ((top, bottom), (left, right)))
        height, width = cell.shape
        for _ in range(sampler.randint(0, 5)):
            thickness, intensity = sampler.choice([1, 1, 2, 3]), sampler.uniform(0.3, 1.3)
            skew = round(sampler.draw_normal(0.012 * height))
            if sampler.draw_flag(0.6):
                x = sampler.choice([sampler.randint(0, left), width - sampler.randint(0, right)])
                cv2.line(cell, (x, 0), (x + skew, height), intensity, thickness)
            else:
                y = sampler.choice([sampler.randint(0, top), height - sampler.randint(0, bottom)])
                cv2.line(cell, (0, y), (width, y + skew), intensity, thickness)
        if sampler.draw_flag(0.3):
            cell[:, : int(left * sampler.random())] = sampler.uniform(1, 2)
        if top > text_height and sampler.draw_flag(0.6):  # A prompt, or a note at the edge.
            if is_prompt := sampler.draw_flag(0.6):
                note = self._render_line(
                    generate_caption(sampler.randint(3, 12), sampler), "printed", None
                )
            else:
                text = sampler.draw_string(DIGITS + "AEK", 1, 5)
                note = self._render_line(text, sampler.choice(["printed", "handwritten"]), None)
            scale = sampler.uniform(0.4, 1.1 if is_prompt else 0.8) * text_height / HEIGHT
            x = sampler.uniform(-0.1, 0.4 if is_prompt else 0.8) * width
            y = sampler.uniform(-1.1 if is_prompt else -1.7, -0.8) * scale * HEIGHT
            transform = np.array([[scale, 0, x], [0, scale, y]])
            note = cv2.warpAffine(cv2.blur(note.foreground, (3, 3)), transform, (width, height))
            np.maximum(cell, sampler.uniform(0.4, 1) * note, out=cell)
        for _ in range(sampler.randint(0, 4)):
            x, y = sampler.randrange(width), sampler.randrange(height)
            end = (round(value + sampler.draw_normal(0.1 * text_height)) for value in (x, y))
            if not top < y < height - bottom:
                cv2.line(cell, (x, y), tuple(end), sampler.uniform(0.2, 1), sampler.randint(1, 2))
        return cell, (left, top)

    def _simulate_capture(self, foreground, layout, text_height):
        sampler, shape, is_display = self.sampler, foreground.shape, layout == "display"
        blur = sampler.uniform(0, 0.035)
        if sampler.draw_flag(0.4 if is_display else 0.1):
            blur = sampler.uniform(0.035, 0.055 if layout in ("handwritten", "boxes") else 0.075)
        if layout == "defocused":  # Print in a photo, which is legible at a larger blur.
            blur = sampler.uniform(0.07, 0.145)
            spread = cv2.dilate(foreground, np.ones((max(2, round(0.08 * text_height)),) * 2))
            foreground = foreground + sampler.random() * (spread - foreground)
        foreground = cv2.GaussianBlur(foreground, (0, 0), blur * text_height + 0.2)
        foreground /= foreground.max().clip(0.3, 1)
        is_document = layout not in ("display", "defocused")
        if is_document and layout != "sign" and text_height > 14 and sampler.draw_flag(0.1):
            noisy = foreground * (1 + 0.12 * sampler.draw_noise(shape, 2))  # A bitonal scan.
            foreground = np.float32(noisy > sampler.uniform(0.2, 0.5))
        elif is_document and text_height > 22 and sampler.draw_flag(0.35):
            foreground = 1 - (1 - foreground) * (1 - self._draw_security_pattern(shape))
        if layout == "sign":  # Graphics behind the text.
            graphics = (
                sampler.draw_noise(shape, text_height * sampler.uniform(0.15, 0.6)).clip(0.7, 1)
                - 0.7
            )
            graphics *= sampler.draw_noise(shape, 1.5 * text_height).clip(0, 1)
            foreground = np.maximum(foreground, sampler.uniform(0, 2.5) * graphics)
        if is_display:
            foreground *= (1 + 0.25 * sampler.draw_noise(shape, 30)).clip(0.3, 1.2)
        contrast = sampler.draw_log_uniform(0.1, 0.8) if is_display else sampler.uniform(0.25, 0.95)
        shading = sampler.uniform(0, 0.15 if is_display else 0.05) * sampler.draw_noise(shape, 60)
        image = sampler.uniform(130, 205 if is_display else 255) * (1 + shading)
        image *= 1 - contrast * foreground
        noise = sampler.uniform(0, 6) * contrast**0.5
        image += noise * sampler.draw_noise(shape, sampler.uniform(1, 2))
        if sampler.draw_flag(0.2):  # A scanner that saturates the paper to white.
            image *= sampler.uniform(1, 1 + 0.2 * contrast**2) * 255 / np.median(image).clip(100)
        options = [cv2.IMWRITE_JPEG_QUALITY, sampler.randint(45, 95)]
        return cv2.imdecode(cv2.imencode(".jpg", np.uint8(image.clip(0, 255)), options)[1], 0)

    def _draw_security_pattern(self, shape):
        sampler, pattern = self.sampler, 0
        y, x = np.indices(shape, np.float32)
        for _ in range(sampler.randint(1, 2)):
            phase = y + sampler.draw_normal(0.7) * x
            phase += sampler.uniform(0, 8) * np.sin(
                x / sampler.uniform(6, 40) + sampler.uniform(0, 6)
            )
            phase += sampler.uniform(0, 2) * sampler.draw_noise(shape, 25)
            pattern = np.maximum(pattern, np.sin(phase * sampler.uniform(0.7, 2)).clip(0) ** 2)
        return sampler.uniform(0.05, 0.45) * pattern


def _transform_points(points, transform):
    return points[:, :2] @ transform[:, :2].T + transform[:, 2]
