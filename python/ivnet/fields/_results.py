"""The results of reading: the engine's arrays, and the objects that users get."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from ivnet._utils.types import Array, Float32Array, Float64Array, Int8Array, Int64Array
from ivnet.fields._calibration import ConfidenceCalibrator
from ivnet.fields._sequences import LabelSequences, get_segment_ids, iter_slices


class AlignmentWarning(UserWarning):
    """Some training fields could not be aligned with their transcriptions, and were skipped."""


class Character(NamedTuple):
    """One recognized character."""

    text: str
    box: tuple[float, float, float, float]
    """The approximate left, top, right and bottom, in the image's pixels."""
    confidence: float


class Alternative(NamedTuple):
    """Another hypothesis for the text of a field."""

    text: str
    confidence: float


@dataclass(frozen=True)
class Reading:
    """The recognition result for one field."""

    text: str
    confidence: float
    """The probability that the whole text is correct, with no character missing or inserted."""
    characters: tuple[Character, ...]
    alternatives: tuple[Alternative, ...]
    """The next best hypotheses, by decreasing confidence."""


class NBestLists(NamedTuple):
    """Field i has the texts `starts[i]:starts[i + 1]`, the best first, or none if constrained."""

    texts: LabelSequences
    starts: Int64Array
    probabilities: Float64Array
    """Each text's share of the vote."""
    features: Float32Array
    """For each field, the inputs of the confidence calibrator."""
    character_starts: Int64Array
    characters: Float32Array
    """For each character of the best texts: its box, its probability, and its runner-up's
    probability and label. The blank's label is -1."""
    embeddings: Int8Array
    """The frame of each of those characters."""
    max_confidences: Array | None = None

    @classmethod
    def from_arrays(cls, alphabet: Array, arrays: tuple[Array, ...]) -> Self:
        starts, probabilities, labels, text_starts, *others = arrays
        return cls(LabelSequences(alphabet, labels, text_starts), starts, probabilities, *others)

    def select_best_texts(self) -> LabelSequences:
        best = self.texts.select_texts(self.starts[:-1][np.diff(self.starts) > 0])
        return best._replace(starts=self.character_starts)

    def get_best_texts(self) -> list[str]:
        """Return each field's best text, or "" if the constraints accept none."""
        return self.select_best_texts().to_strings()

    def compute_confidences(self, calibrator: ConfidenceCalibrator) -> Float64Array:
        """Return the probability that each field's best text is correct, or 0 if it has none."""
        confidences = calibrator.compute_confidences(self.features).clip(0, self.max_confidences)
        return np.where(np.diff(self.starts), confidences, 0)

    def build_readings(self, confidences: Float64Array) -> list[Reading]:
        """Return the results, given the calibrated confidence of each field's best text."""
        field_ids = get_segment_ids(self.starts)
        is_best = np.arange(len(field_ids)) == self.starts[field_ids]
        best_confidences = confidences[field_ids]
        # The alternatives share the remaining probability, and none outranks the best.
        shares = self.probabilities / (1 + 1e-9 - self.probabilities[self.starts[field_ids]])
        others = np.minimum(best_confidences, (1 - best_confidences) * shares)
        scores = np.where(is_best, best_confidences, others).tolist()
        alternatives = list(map(Alternative, self.texts.to_strings(), scores))

        alphabet, labels, _ = self.select_best_texts()
        boxes = map(tuple, self.characters[:, :4].astype(float).round(1).tolist())
        # A character is correct whenever its whole field is.
        probabilities: Array = np.maximum(
            self.characters[:, 4].clip(max=1), confidences[get_segment_ids(self.character_starts)]
        )
        characters = tuple(map(Character, alphabet[labels].tolist(), boxes, probabilities.tolist()))
        readings = []
        spans = zip(iter_slices(self.starts), iter_slices(self.character_starts), strict=True)
        for text_span, character_span in spans:
            best, *rest = alternatives[text_span] or [Alternative("", 0.0)]
            readings.append(Reading(*best, characters[character_span], tuple(rest)))
        return readings
