"""Drawing primitives and the color palette. Coordinates are in inches from the top left."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import replace
from functools import cache
from importlib.util import find_spec
from itertools import groupby
from typing import TYPE_CHECKING, Any

import numpy as np

from ivnet._utils.types import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure as Figure
    from matplotlib.text import Text
else:
    Figure = Any

BLACK, GRAY, LIGHT_GRAY = "#1b2433", "#667085", "#d5dae1"
BLUE, ORANGE, GREEN, PURPLE = "#1f66b3", "#c8551b", "#1b8468", "#7a4fb0"
_MARGIN = 0.25
# In points. Two lines of this size are as high as one line of a heading.
_WRAPPED_FONT_SIZE = 6.5
# These font families map every code point to a placeholder glyph.
_PLACEHOLDER_FAMILIES = ("Last Resort", "LastResort", ".LastResort", "Adobe Blank")


def require_matplotlib() -> None:
    """Raise `ImportError` with installation instructions if matplotlib is missing."""
    if find_spec("matplotlib") is None:
        raise ImportError("Plotting requires matplotlib: pip install matplotlib")


def format_percent(probability: float) -> str:
    """Format `probability` as a percentage that is never rounded to 0% or 100%."""
    if 0.01 <= probability <= 0.99:
        return f"{probability:.0%}"
    return ">99%" if probability > 0.5 else "<1%"


class Canvas:
    """A figure with a content area of `width` × `height` inches inside a margin."""

    def __init__(self, width: float, height: float) -> None:
        require_matplotlib()
        from matplotlib import pyplot

        size = width + 2 * _MARGIN, height + 2 * _MARGIN
        self.figure: Figure = pyplot.figure(figsize=size, facecolor="white", layout="none")
        self.axes = self.figure.add_axes((0, 0, 1, 1), autoscale_on=False)
        self.axes.set(xlim=(-_MARGIN, width + _MARGIN), ylim=(height + _MARGIN, -_MARGIN))
        self.axes.set_axis_off()

    def draw_image(self, rgb: Array, x: float, y: float, width: float, height: float) -> None:
        self.axes.imshow(rgb, extent=(x, x + width, y + height, y), aspect="auto")

    def draw_tile(
        self, rgb: Array, x: float, y: float, size: float, color: str = LIGHT_GRAY, lw: float = 0.8
    ) -> None:
        """Center `rgb` in a square with line width `lw`, preserving its aspect ratio."""
        height, width = size * np.array(rgb.shape[:2]) / max(rgb.shape[:2])
        self.draw_image(rgb, x + (size - width) / 2, y + (size - height) / 2, width, height)
        self.draw_box(x, y, size, size, color, lw=lw)

    def draw_box(
        self, x: float, y: float, width: float, height: float, color: str, **style: Any
    ) -> None:
        """Draw a rectangle: an outline, unless `style` has `fill=True`."""
        xs, ys = [x, x + width, x + width, x], [y, y, y + height, y + height]
        self.axes.fill(xs, ys, color=color, **{"fill": False, "lw": 0.8, **style})

    def draw_text(
        self,
        text: str,
        x: float,
        y: float,
        color: str = GRAY,
        *,
        max_width: float | None = None,
        **style: Any,
    ) -> None:
        """Draw `text` literally (no mathtext or TeX), centered on (x, y) by default."""
        style = {"size": 9, "ha": "center", "va": "center", "weight": "normal", **style}
        text, style["family"] = _select_fonts(text, style["weight"])
        artist = self.axes.text(x, y, text, color=color, parse_math=False, usetex=False, **style)
        if max_width is not None:
            self._fit_text(artist, max_width)

    def _fit_text(self, artist: Text, max_width: float) -> None:
        """Shrink `artist` to `max_width`, wrapping it first if the font would be too small."""

        def measure_scale() -> float:
            return max_width * self.figure.dpi / max(artist.get_window_extent().width, 1)

        font_size = float(artist.get_fontsize())
        text = artist.get_text()
        spaces = [match.start() for match in re.finditer(" ", text)]
        if spaces and font_size * measure_scale() < _WRAPPED_FONT_SIZE:
            middle = min(spaces, key=lambda index: abs(2 * index - len(text)))
            font_size = _WRAPPED_FONT_SIZE
            artist.set(text=f"{text[:middle]}\n{text[middle + 1 :]}", linespacing=1, size=font_size)
        artist.set_fontsize(font_size * min(measure_scale(), 1))

    def draw_heading(self, text: str, x: float, y: float, color: str = BLACK, **style: Any) -> None:
        """Draw bold text, left-aligned by default."""
        style = {"size": 10, "weight": "bold", "ha": "left", **style}
        self.draw_text(text, x, y, color, **style)

    def add_chart(self, x: float, y: float, width: float, height: float) -> Axes:
        """Add transparent axes with light spines over the given box."""
        to_figure = self.axes.transData - self.figure.transFigure
        (left, bottom), (right, top) = to_figure.transform([(x, y + height), (x + width, y)])
        axes = self.figure.add_axes((left, bottom, right - left, top - bottom), facecolor="none")
        axes.spines[["top", "right"]].set_visible(False)
        axes.spines[["left", "bottom"]].set_color(LIGHT_GRAY)
        axes.tick_params(color=LIGHT_GRAY, labelcolor=GRAY, labelsize=8)
        return axes


def _select_fonts(text: str, weight: str) -> tuple[str, list[str]]:
    """Return `text`, with unsupported characters as code points, and the families to draw it in.

    matplotlib's font fallback searches only the families that it is given.
    """
    from matplotlib import font_manager

    properties = font_manager.FontProperties(weight=weight)
    families = list(properties.get_family())
    missing = _find_missing_glyphs(font_manager.findfont(properties), set(text) - {"\n"})
    if not missing:
        return text, families
    _register_new_fonts()
    fonts = font_manager.fontManager.ttflist
    font_weight = font_manager.weight_dict[weight]
    for font in sorted(fonts, key=lambda f: ("Sans" not in f.name, f.weight != font_weight)):
        is_usable = font.style == "normal" and not font.name.startswith(_PLACEHOLDER_FAMILIES)
        if is_usable and (remaining := _find_missing_glyphs(font.fname, missing)) != missing:
            missing = remaining
            # matplotlib warns about a family without the requested weight, and many have just one.
            alias = replace(font, name=font.fname, weight=font_weight)
            if alias not in fonts:
                fonts.append(alias)
            families.append(alias.name)
    runs = (
        "U+" + " ".join(f"{ord(char):04X}" for char in run) if is_missing else "".join(run).strip()
        for is_missing, run in groupby(text, missing.__contains__)
    )
    return " ".join(filter(None, runs)), families


def _find_missing_glyphs(font_path: str, characters: set[str]) -> set[str]:
    return {char for char in characters if ord(char) not in _load_code_points(font_path)}


@cache
def _load_code_points(font_path: str) -> Array:
    from matplotlib import font_manager

    try:
        return np.fromiter(font_manager.get_font(font_path).get_charmap(), np.int32)
    except (OSError, RuntimeError):  # The file was removed or changed after matplotlib listed it.
        return np.empty(0, np.int32)


@cache
def _register_new_fonts() -> None:
    """Register the system fonts that were installed after matplotlib built its font cache."""
    from matplotlib import font_manager

    registered_paths = {font.fname for font in font_manager.fontManager.ttflist}
    for path in sorted(set(font_manager.findSystemFonts()) - registered_paths):
        with suppress(OSError, RuntimeError, ValueError):  # For example, a bitmap font.
            font_manager.fontManager.addfont(path)
