"""Converts class distances to probabilities, with parameters fitted on held-out samples.

A class's probability is proportional to its squared distance to the power -inverse_temperature.
An implicit "unknown" class gains probability with the distance to the nearest class. Its
probability, and that of label noise, is spread uniformly over all classes.
"""

import math
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np

from ivnet._estimator.component import Component
from ivnet._utils.types import Array, Float32Array, Float64Array, Int32Array, Int64Array
from ivnet._validation.checks import check_number, check_values

# The engine's squared distance to a class without references.
MAX_DISTANCE = 1e30
# Below this squared distance, two samples differ only by rounding error.
DUPLICATE_DISTANCE = 1e-8
# Lower bound on squared distances, which keeps their logarithms finite.
_MIN_DISTANCE = 1e-30
# Competing classes stored per held-out sample. A median one represents the remaining classes.
_N_COMPETITORS = 3
# Large enough to fit a few parameters, and small enough to refit after every batch.
MAX_HELD_OUT = 5000

# Grids for inverse_temperature, label_noise_rate and prior_exponent.
_INVERSE_TEMPERATURES = np.geomspace(0.5, 128, 37)
_NOISE_RATES = (0, 0.01, 0.03, 0.06, 0.1, 0.15, 0.2, 0.3, 0.4, 0.6, 0.8, 0.95)
_PRIOR_EXPONENTS = (0, 0.25, 0.5, 0.75, 1)
# Log-normal prior on inverse_temperature. It dominates when there are few misclassifications.
_PRIOR_INVERSE_TEMPERATURE = 4.0
_PRIOR_LOG_STD = 0.7
# Penalty in nats for a nonzero label_noise_rate, and again for a nonzero prior_exponent.
_PARAMETER_PENALTY = 3.0
# prior_exponent is fitted only above this ratio of the largest class size to the smallest.
_MIN_IMBALANCE_RATIO = 1.5
# Added to each probability during fitting, to bound the loss of a wrong label.
_MIN_PROBABILITY = 1e-4

# "Unknown" ties with the nearest class at this factor times this quantile of held-out distances.
_NOVELTY_FACTOR = 1.15
_NOVELTY_QUANTILE = 0.997
# Increase of the "unknown" logit from the median distance to that distance.
_NOVELTY_LOGIT_RANGE = 14
# Cap on that logit, so that rounding never erases the ranking of the classes.
_MAX_NOVELTY_LOGIT = 15
# Invalid inputs are often no farther away than atypical valid ones. So a sigmoid step gives
# "unknown" a probability of 0.1 at this quantile, and saturates at these odds just beyond it.
_OUTLIER_QUANTILE = 0.972
_OUTLIER_ODDS = 2 / 9
# Width of that step, as a fraction of the interval from the median to that quantile.
_OUTLIER_WIDTH_FRACTION = 0.1
_MIN_OUTLIER_WIDTH = 0.01
# Weight of a class's mean log distance in its offset, and the pseudocount that shrinks it to 0.
_CLASS_OFFSET_WEIGHT = 0.7
_CLASS_OFFSET_PSEUDOCOUNT = 5
# Retrying an image costs about ten predictions, so this keeps the overhead near 5%.
_RETRY_QUANTILE = 0.995


class HeldOutDistances(Component):
    """Per held-out sample: distances to its class, the nearest competitors, and a median one."""

    distances: Float32Array
    classes: Int32Array
    """-1 if there is no further class, or if model format 1 did not record it."""
    sample_ids: Int64Array
    """-1 if unknown."""

    def check(self) -> None:
        shape = None, 2 + _N_COMPETITORS
        check_values("held_out.distances", self.distances, np.float32, shape, -1, 2 * MAX_DISTANCE)
        check_values("held_out.classes", self.classes, np.int32, self.distances.shape, -1)
        check_values("held_out.sample_ids", self.sample_ids, np.int64, (len(self.classes),), -1)

    @classmethod
    def from_distances(
        cls, distances: Array, labels: Int32Array | Int64Array, sample_ids: Int64Array | None = None
    ) -> Self:
        """Build from squared `distances` of shape (n_samples, n_classes)."""
        n_classes = distances.shape[1]
        clipped = np.minimum(distances, MAX_DISTANCE, dtype=np.float32)
        padded = np.pad(clipped, ((0, 0), (0, _N_COMPETITORS + 1)), constant_values=MAX_DISTANCE)
        competing = padded.copy()
        competing[np.arange(len(labels)), labels] = np.inf
        ranks = [*range(_N_COMPETITORS), max(_N_COMPETITORS, (n_classes + 1) // 2)]
        columns: Array = np.column_stack([labels, np.argpartition(competing, ranks[-2:])[:, ranks]])
        classes = np.where(columns < n_classes, columns, -1).astype(np.int32)
        sample_ids = np.full(len(labels), -1) if sample_ids is None else sample_ids
        return cls(np.take_along_axis(padded, columns, axis=1), classes, sample_ids)

    def select_rows(self, rows: Array) -> Self:
        return type(self)(self.distances[rows], self.classes[rows], self.sample_ids[rows])

    def compute_log_distances(self) -> Float32Array:
        """Return the log distances, with the samples along the last axis."""
        return np.ascontiguousarray(np.log(np.maximum(self.distances, np.float32(_MIN_DISTANCE))).T)

    def is_misclassified(self) -> Array:
        """Return whether a competing class is at least as near as each sample's true class."""
        return np.asarray(self.distances[:, 0] >= self.distances[:, 1:].min(axis=1))

    def compute_log_loss(self, n_classes: int) -> float:
        """Return the total log loss at the best inverse temperature."""
        likelihoods = _compute_likelihoods(self.compute_log_distances(), n_classes)
        return float(_compute_losses(likelihoods, 0, 1).min())


class Calibration(Component):
    """The parameters that map squared class distances to probabilities."""

    class_offsets: Float64Array
    """Each class's typical log distance to its samples, relative to the overall mean."""
    held_out: HeldOutDistances
    inverse_temperature: float = _PRIOR_INVERSE_TEMPERATURE
    label_noise_rate: float = 0.0
    """The fraction of labels that are random."""
    prior_exponent: float = 0.0
    """The exponent on class sizes that makes probabilities match the training frequencies.
    The search applies it, so that the nearest class is also the most probable."""
    log_novelty_distance: float = math.log(MAX_DISTANCE)
    """The log squared distance at which "unknown" is as probable as the nearest class."""
    novelty_slope: float = _PRIOR_INVERSE_TEMPERATURE
    log_outlier_distance: float = math.log(MAX_DISTANCE)
    """The log squared distance at which "unknown" has a probability of 0.1."""
    outlier_width: float = _MIN_OUTLIER_WIDTH

    def check(self) -> None:
        check_values("class_offsets", self.class_offsets, np.float64, (None,), -1e3, 1e3)
        check_number("held_out.classes", self.held_out.classes.max(initial=0), 0, len(self) - 1)
        check_number("inverse_temperature", self.inverse_temperature, 0.5, 1e3)
        check_number("label_noise_rate", self.label_noise_rate, 0, 0.99)
        check_number("prior_exponent", self.prior_exponent, 0, 1)
        check_number("log_novelty_distance", self.log_novelty_distance, -1e3, 1e3)
        check_number("novelty_slope", self.novelty_slope, 0, 1e3)
        check_number("log_outlier_distance", self.log_outlier_distance, -1e3, 1e3)
        check_number("outlier_width", self.outlier_width, _MIN_OUTLIER_WIDTH, 1e3)

    def __len__(self) -> int:
        return len(self.class_offsets)

    @classmethod
    def create_prior(cls, n_classes: int, novel_distance: float = MAX_DISTANCE) -> Self:
        """Return a calibration without held-out samples."""
        empty = HeldOutDistances.from_distances(np.empty((0, 1), np.float32), np.empty(0, np.int32))
        return cls(np.zeros(n_classes), empty, log_novelty_distance=math.log(novel_distance))

    def with_classes(self, class_mapping: Int32Array, n_classes: int) -> Self:
        """Move class i to index `class_mapping[i]`. Equal indices merge classes; -1 removes one."""
        if n_classes == len(self) and (np.diff(class_mapping) > 0).all():
            return self
        offsets = np.zeros(n_classes + 1)  # The last entry absorbs index -1.
        offsets[class_mapping] = self.class_offsets
        distances = self.held_out.distances
        classes = np.append(class_mapping, np.int32(-1))[self.held_out.classes]
        is_removed = (classes < 0) & (self.held_out.classes >= 0)
        is_true_class = (classes == classes[:, :1]) & (classes >= 0)
        is_true_class[:, 0] = True
        true_distances = np.where(is_true_class, distances, MAX_DISTANCE).min(axis=1)
        is_stale = (is_true_class | is_removed)[:, 1:]
        held_out = HeldOutDistances(
            np.c_[true_distances, np.where(is_stale, MAX_DISTANCE, distances[:, 1:])],
            np.c_[classes[:, 0], np.where(is_stale, -1, classes[:, 1:])],
            self.held_out.sample_ids,
        ).select_rows(~is_removed[:, 0])
        return replace(self, class_offsets=offsets[:-1], held_out=held_out)

    def remove_samples(self, sample_ids: Int64Array) -> Self:
        """Drop the held-out rows of `sample_ids`, without refitting."""
        is_removed = np.isin(self.held_out.sample_ids, sample_ids)
        return replace(self, held_out=self.held_out.select_rows(~is_removed))

    def refit_parameters(
        self, added: list[HeldOutDistances], counts: Int64Array | None = None
    ) -> Self:
        """Refit on the stored and `added` samples. Class `counts` enable `prior_exponent`."""
        batches = (batch.get_fields().values() for batch in [self.held_out, *added])
        held_out = HeldOutDistances(
            *(np.concatenate(field)[-MAX_HELD_OUT:] for field in zip(*batches, strict=True))
        )
        if not len(held_out.sample_ids):
            return self
        log_distances = held_out.compute_log_distances()
        class_penalties = np.zeros(len(self) + 1, np.float32)
        exponents = [0.0]
        if counts is not None and counts.max() > _MIN_IMBALANCE_RATIO * counts.min():
            class_penalties[:-1] = np.log(counts.max() / np.maximum(counts, 1))
            exponents = [*_PRIOR_EXPONENTS]
        penalties = class_penalties[held_out.classes.T]
        fits = []
        for exponent in exponents:
            likelihoods = _compute_likelihoods(log_distances, len(self), exponent * penalties)
            for noise_rate in _NOISE_RATES:
                losses = _compute_losses(likelihoods, noise_rate, len(self))
                losses += _PARAMETER_PENALTY * ((exponent > 0) + (noise_rate > 0))
                inverse_temperature = float(_INVERSE_TEMPERATURES[losses.argmin()])
                fits.append((losses.min(), inverse_temperature, noise_rate, exponent))
                # The loss is nearly convex in noise_rate, and its minimum is usually low.
                if noise_rate > _NOISE_RATES[1] and fits[-1] > fits[-2]:
                    break
        _, inverse_temperature, noise_rate, exponent = min(fits)
        return replace(
            self,
            held_out=held_out,
            inverse_temperature=inverse_temperature,
            label_noise_rate=noise_rate,
            prior_exponent=exponent,
        )._fit_novelty(log_distances + exponent / inverse_temperature * penalties)

    @cached_property
    def retry_distance(self) -> float:
        """A squared distance to the nearest class that few held-out samples exceed."""
        if not len(self.held_out.distances):
            return math.exp(self.log_novelty_distance) / 2
        return float(np.quantile(self.held_out.distances.min(axis=1), _RETRY_QUANTILE))

    def compute_probabilities(
        self, distances: Array, factors: Float64Array | None = None
    ) -> Float64Array:
        """Return class probabilities. Each row sums to 1, unless there is only one class.

        `factors` are the per-class multipliers in `distances`. They do not affect novelty.
        """
        log_distances = np.log(np.maximum(distances, _MIN_DISTANCE, dtype=np.float64))
        nearest = log_distances.min(axis=1, keepdims=True)
        probabilities: Float64Array = np.exp(self.inverse_temperature * (nearest - log_distances))
        offsets = self.class_offsets if factors is None else self.class_offsets + np.log(factors)
        novelty = nearest - offsets[log_distances.argmin(axis=1), None]
        novelty_logit = self.novelty_slope * (novelty - self.log_novelty_distance)
        outlier_step = np.tanh((novelty - self.log_outlier_distance) / (2 * self.outlier_width))
        unknown_odds = np.exp(np.minimum(novelty_logit, _MAX_NOVELTY_LOGIT))
        unknown_odds += _OUTLIER_ODDS / 2 * (1 + outlier_step)
        if len(self) == 1:
            probabilities /= probabilities + unknown_odds
            return probabilities
        total = probabilities.sum(axis=1, keepdims=True)
        probabilities *= 1 - self.label_noise_rate
        probabilities += (unknown_odds + self.label_noise_rate * total) / len(self)
        probabilities /= total + unknown_odds
        return probabilities

    def _fit_novelty(self, log_distances: Float32Array) -> Self:
        nearest = log_distances.min(axis=0).astype(np.float64)
        classes = self.held_out.classes[np.arange(len(nearest)), log_distances.argmin(axis=0)]
        # Duplicates carry no information about the distance of a new sample.
        is_distinct = nearest > math.log(DUPLICATE_DISTANCE)
        if not is_distinct.any():
            return self
        nearest = nearest[is_distinct]
        bins = classes[is_distinct] + 1  # Bin 0 holds class -1.
        sums = np.bincount(bins, nearest - nearest.mean(), len(self) + 1)
        counts = np.bincount(bins, minlength=len(self) + 1)
        offsets = _CLASS_OFFSET_WEIGHT * sums / (counts + _CLASS_OFFSET_PSEUDOCOUNT)
        median, outlier, novel = np.quantile(
            nearest - offsets[bins], (0.5, _OUTLIER_QUANTILE, _NOVELTY_QUANTILE), method="higher"
        ).tolist()
        # The terms in 1 / n relax both thresholds when there are few samples.
        novel += math.log(_NOVELTY_FACTOR) + 5 / len(nearest)
        return replace(
            self,
            class_offsets=offsets[1:],
            log_novelty_distance=novel,
            novelty_slope=_NOVELTY_LOGIT_RANGE / (novel - median),
            log_outlier_distance=outlier + 1 / len(nearest),
            outlier_width=max(_OUTLIER_WIDTH_FRACTION * (outlier - median), _MIN_OUTLIER_WIDTH),
        )


def _compute_likelihoods(
    log_distances: Float32Array, n_classes: int, penalties: Float32Array | None = None
) -> Float32Array:
    """Return the probability of each sample's true class, for each inverse temperature."""
    margins = log_distances[0] - log_distances[1:]
    logits = _INVERSE_TEMPERATURES.astype(np.float32)[:, None, None] * margins
    if penalties is not None:
        logits += penalties[0] - penalties[1:]
    logits[:, -1] += math.log(max(1, n_classes - 1 - _N_COMPETITORS))
    return np.asarray(1 / (1 + np.exp(np.clip(logits, -30, 30)).sum(axis=1)))


def _compute_losses(likelihoods: Float32Array, noise_rate: float, n_classes: int) -> Float64Array:
    """Return the total log loss plus the negative log prior, for each inverse temperature."""
    smoothed = (1 - noise_rate) * likelihoods + (noise_rate / n_classes + _MIN_PROBABILITY)
    prior = 0.5 * (np.log(_INVERSE_TEMPERATURES / _PRIOR_INVERSE_TEMPERATURE) / _PRIOR_LOG_STD) ** 2
    return np.asarray(prior - np.log(smoothed).sum(axis=1, dtype=np.float64))
