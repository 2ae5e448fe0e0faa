"""A prior over texts: the bigrams of the training texts, and those texts themselves."""

import re
import unicodedata
from typing import Self

import numpy as np

from ivnet._estimator.component import Component
from ivnet._utils.types import Array, Float32Array, Int64Array
from ivnet._validation.checks import check_values
from ivnet.fields._sequences import LabelSequences, check_alphabet

# Larger alphabets have too many bigrams to count.
_MAX_ALPHABET_SIZE = 256
# Added to each observed and expected count, so that few texts have little effect.
_SMOOTHING = 3
# The log odds are clipped to this range, so that a clear character outweighs an unseen bigram.
_LOG_ODDS_RANGE = (-9, 1)
_WEIGHT = 0.6
# The most by which a training text is preferred to a new one, as a logarithm.
_MAX_TEXT_LOG_ODDS = 5


class BigramCounts(Component):
    """How often each character follows each other. Index 0 is the start or the end of a text."""

    alphabet: Array
    counts: Int64Array

    def check(self) -> None:
        check_alphabet(self.alphabet)
        check_values("bigrams.counts", self.counts, np.int64, (len(self.alphabet) + 1,) * 2, 0)

    @classmethod
    def create_empty(cls) -> Self:
        return cls(np.empty(0, str), np.zeros((1, 1), np.int64))

    def count_bigrams(self, texts: LabelSequences) -> Int64Array:
        """Return these counts plus those of `texts`, for the alphabet of `texts`."""
        counts = np.zeros((len(texts.alphabet) + 1,) * 2, np.int64)
        _, own, others = np.intersect1d(self.alphabet, texts.alphabet, return_indices=True)
        own, others = np.r_[0, own + 1], np.r_[0, others + 1]
        counts[np.ix_(others, others)] = self.counts[np.ix_(own, own)]
        np.add.at(counts, _list_bigrams(texts), 1)
        return counts

    def compute_odds(self, texts: LabelSequences) -> Float32Array:
        """Return each bigram's frequency relative to chance, or no rows for a large alphabet."""
        if len(texts.alphabet) > _MAX_ALPHABET_SIZE:
            return np.empty((0, 0), np.float32)
        counts = self.count_bigrams(texts).astype(np.float64)
        expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / max(counts.sum(), 1)
        # A rare bigram follows its categories, such as a capital after a small letter.
        categories = ["", *(unicodedata.category(c[0]) for c in texts.alphabet)]
        ids = np.unique(categories, return_inverse=True)[1]
        pair_ids = ids[:, None] * len(ids) + ids
        observed, chance = (np.bincount(pair_ids.ravel(), x.ravel()) for x in (counts, expected))
        prior = ((observed + _SMOOTHING) / (chance + _SMOOTHING))[pair_ids]
        log_odds = np.log((counts + _SMOOTHING * prior) / (expected + _SMOOTHING))
        log_odds[0, 0] = 0  # Only the image determines whether a field is empty.
        return np.asarray(np.exp(_WEIGHT * log_odds.clip(*_LOG_ODDS_RANGE)), np.float32)


def compute_text_odds(texts: LabelSequences) -> tuple[LabelSequences, Float32Array]:
    """Return the distinct `texts`, and how much more probable each is than its bigrams imply.

    The probability that a text is new is estimated by the fraction that occur once (Good, 1953).
    """
    _, indices, counts = np.unique(texts.to_strings(), return_index=True, return_counts=True)
    new_count = np.count_nonzero(counts == 1) + 1
    repeated_count = len(texts.lengths) + 1 - new_count
    is_used = (texts.lengths[indices] > 0) & (len(texts.alphabet) <= _MAX_ALPHABET_SIZE)
    distinct = texts.select_texts(indices[is_used])
    if not (repeated_count and is_used.any()):
        return distinct, np.ones(len(distinct.lengths), np.float32)
    bigrams = BigramCounts.create_empty().count_bigrams(texts) + 0.5
    log_transitions = np.log(bigrams / bigrams.sum(axis=1, keepdims=True))[_list_bigrams(distinct)]
    first_bigrams = distinct.starts[:-1] + np.arange(len(distinct.lengths))
    frequencies = repeated_count / new_count * counts[is_used] / counts.sum()
    log_ratios = np.log(frequencies) - np.add.reduceat(log_transitions, first_bigrams)
    return distinct, np.asarray(1 + np.exp(log_ratios.clip(max=_MAX_TEXT_LOG_ODDS)), np.float32)


def has_spaced_letters(texts: LabelSequences) -> bool:
    """Return whether any text has three words of one character in a row."""
    return any(re.search(r"(^| )\S \S \S( |$)", text) for text in texts.to_strings())


def _list_bigrams(texts: LabelSequences) -> tuple[Int64Array, Int64Array]:
    """Return each bigram's two labels plus 1. The start and the end of a text are 0."""
    text_ids = texts.text_ids
    tokens = np.zeros(len(text_ids) + len(texts.starts), np.int64)
    tokens[np.arange(len(text_ids)) + text_ids + 1] = texts.labels + 1
    return tokens[:-1], tokens[1:]
