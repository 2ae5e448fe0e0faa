"""Where a reader looks for the text line, and how it weights its line hypotheses."""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from ivnet import _core
from ivnet._estimator.component import Component
from ivnet._utils.types import Array, Float32Array, Float64Array, Int64Array
from ivnet._validation.checks import check_number, check_values
from ivnet.fields._line_images import LIGHT_TEXT, LINE_HEIGHT
from ivnet.fields._sequences import compute_starts, get_segment_ids

# The members of the engine's `RankingFeatures`, and their weights before any training.
_INITIAL_WEIGHTS = {
    "log_probability": 1,
    "is_empty": -3,
    "log_length": 1,
    "unknown_count": 0,
    "shift_error": 0,
    "height_error": 0,
    "log_foreground": 1,
    "is_band": -1,
    "is_inverted": -2,
    "is_adjusted": 0,
    "height_deviation": 0,
    "center_deviation": 0,
    "clipped_fraction": 0,
    "line_log_probability": 0,
    "line_log_length": 0,
    "line_log_height": 0,
    "line_print_fraction": 0,
    "line_log_count": 0,
}
_FEATURE_INDICES = {name: index for index, name in enumerate(_INITIAL_WEIGHTS)}
_INITIAL_BAND = (0.5, 0.55, -0.1, 0.8)
# A floor on a hypothesis's likelihood, so that a field that none reads has little influence.
_MIN_LOG_LIKELIHOOD = -7


class LineHypotheses(NamedTuple):
    """Labelled field i has the hypotheses `starts[i]:starts[i + 1]`, in the order of the search."""

    starts: Int64Array
    grids: list[_core.LineGrid]
    features: Float32Array
    log_likelihoods: Float32Array
    """Of the field's transcription."""

    @classmethod
    def concatenate_batches(cls, batches: list[Self]) -> Self:
        starts, grids, features, log_likelihoods = zip(*batches, strict=True)
        return cls(
            compute_starts(np.concatenate([*map(np.diff, starts)])),
            [grid for batch in grids for grid in batch],
            np.concatenate(features),
            np.concatenate(log_likelihoods),
        )

    def get_feature(self, name: str) -> Float32Array:
        return self.features[:, _FEATURE_INDICES[name]]


class LineSearch(Component):
    """A band in which the text usually lies, and the log-linear weights of hypotheses."""

    band: Float32Array
    """Its center and height as fractions of the image's height, its slant, and its aspect."""
    has_light_text: bool
    is_band_first: bool
    """Whether the band is read before the lines of connected components are found."""
    uses_foreground: bool
    """Whether lines are sampled after ruling lines are erased, or else from the intensity."""
    weights: Float64Array
    stroke_radius: int = 4
    """In a line image, regions wider than twice this are background. A larger value keeps blurred
    characters whole, and a smaller one removes more clutter."""
    exit_odds: float = 20.0
    """The first hypothesis suffices if its best text is this many times as probable as the next."""

    def check(self) -> None:
        check_number("line_search.stroke_radius", self.stroke_radius, 1, LINE_HEIGHT - 1)
        check_number("line_search.exit_odds", self.exit_odds, 1, 1e6)
        check_values("line_search.band", self.band, np.float32, (4,), -4, 4)
        shape = (len(_INITIAL_WEIGHTS),)
        check_values("line_search.weights", self.weights, np.float64, shape, -1e3, 1e3)

    @classmethod
    def create_initial(cls, *, uses_foreground: bool = False) -> Self:
        weights = np.array([*_INITIAL_WEIGHTS.values()], np.float64)
        return cls(np.array(_INITIAL_BAND, np.float32), False, False, uses_foreground, weights)

    def score_hypotheses(self, hypotheses: LineHypotheses) -> Float64Array:
        return np.asarray((hypotheses.features * self.weights).sum(axis=1))

    def select_best(self, hypotheses: LineHypotheses) -> Int64Array:
        """Return the index of each field's most probable hypothesis, given its transcription."""
        scores = self.score_hypotheses(hypotheses) + hypotheses.log_likelihoods
        order = np.lexsort((-scores, get_segment_ids(hypotheses.starts)))
        return order[hypotheses.starts[:-1]]

    def fit_band(self, grids: list[_core.LineGrid], image_heights: list[int]) -> Self:
        """Move the band to the median of `grids`, and give it their usual polarity."""

        def describe_grid(grid: _core.LineGrid, image_height: int) -> Array:
            x, y, dx, dy = grid.columns.T
            height = _core.TEXT_HEIGHT * dy.mean() / image_height
            aspect = np.diff(x).mean() / dy.mean()
            return np.array([(y.mean() + 0.5) / image_height, height, (dx / dy).mean(), aspect])

        band = np.median([*map(describe_grid, grids, image_heights)], axis=0).clip(-4, 4)
        has_light_text = 2 * sum(grid.source == LIGHT_TEXT for grid in grids) > len(grids)
        return replace(self, band=band.astype(np.float32), has_light_text=has_light_text)

    def fit_weights(self, hypotheses: LineHypotheses, prior_std: float) -> Self:
        """Maximize the likelihood of the vote, with a Gaussian prior around the current weights."""
        from scipy.optimize import minimize

        starts, field_ids = hypotheses.starts[:-1], get_segment_ids(hypotheses.starts)
        log_likelihoods = np.logaddexp(hypotheses.log_likelihoods, _MIN_LOG_LIKELIHOOD)

        def apply_softmax(scores: Array) -> tuple[Array, float]:
            totals = np.logaddexp.reduceat(scores, starts)
            return np.exp(scores - totals[field_ids]), totals.sum()

        def compute_loss(weights: Array) -> tuple[float, Array]:
            scores = np.einsum("hi,i->h", hypotheses.features, weights)
            priors, log_total = apply_softmax(scores)
            posteriors, log_evidence = apply_softmax(scores + log_likelihoods)
            deviations = (weights - self.weights) / prior_std
            gradient = np.einsum("h,hi->i", priors - posteriors, hypotheses.features)
            loss = log_total - log_evidence + np.square(deviations).sum() / 2
            return loss, gradient + deviations / prior_std

        weights = minimize(compute_loss, self.weights, jac=True, method="L-BFGS-B").x
        return replace(self, weights=weights)
