"""Plots of models and their predictions. Each function returns a matplotlib `Figure`.

matplotlib is imported on first use. Exports outside `__all__` are for the command line interface.
"""

from ivnet.plot._canvas import require_matplotlib as require_matplotlib
from ivnet.plot._networks import gabor, layers, line_walk
from ivnet.plot._predictions import (
    MAX_ERRORS_DRAWN as MAX_ERRORS_DRAWN,
    MAX_INPUTS as MAX_INPUTS,
    cells,
    draw_errors as draw_errors,
    eliminated_segments,
    explanation,
    fields,
    mistakes,
)

__all__ = [
    "cells",
    "eliminated_segments",
    "explanation",
    "fields",
    "gabor",
    "layers",
    "line_walk",
    "mistakes",
]
