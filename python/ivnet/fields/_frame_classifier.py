"""The third S layer, and the linear output layer that gives each frame's class probabilities."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from ivnet import _core
from ivnet._estimator.component import Component
from ivnet._utils.context import ExecutionContext
from ivnet._utils.linalg import multiply_matrices
from ivnet._utils.types import Array, Float16Array, Float32Array, Int8Array, Int32Array, Int64Array
from ivnet._validation.checks import check_values, require
from ivnet.fields._clustering import sample_directions
from ivnet.fields._sequences import LabelSequences, check_alphabet, iter_slices

# The outputs are the logits of these two classes, those of the alphabet, and the regressions.
BLANK, UNKNOWN = 0, 1
FIRST_CHARACTER = 2
_REGRESSION_SIZE = 5
_TAPS = 3
# The fraction of the training frames to which a cell responds.
_RESPONSE_RATE = 0.06
_MAX_THRESHOLD_FRAMES = 2000
_INITIAL_BLANK_LOGIT = 4
_MAX_BIAS = 1e4
# An exemplar adds about 12 to the logit of its class, for a frame that equals it.
_EXEMPLAR_THRESHOLD = 0.97
_EXEMPLAR_WEIGHT = 130
_MIN_EXEMPLAR_PROBABILITY = 0.9


class EncodedLines(NamedTuple):
    """Lines as the engine trains on them. Line i has the frames `starts[i]:starts[i + 1]`."""

    embeddings: Int8Array
    starts: Int64Array
    classes: Int32Array
    text_starts: Int64Array


class Schedule(NamedTuple):
    """The parameters of Adam."""

    batch_size: int
    learning_rate: float
    epsilon: float


class FrameClassifier(Component):
    """S-cells with the response φ[cosine - θ], and a linear layer over three frames of them."""

    alphabet: Array
    prototypes: Int8Array
    thresholds: Float32Array
    weights: Float16Array
    """With the axes cell, frame and output."""
    biases: Float32Array

    def check(self) -> None:
        check_alphabet(self.alphabet)
        n_outputs = FIRST_CHARACTER + len(self.alphabet) + _REGRESSION_SIZE
        check_values("classifier.prototypes", self.prototypes, np.int8, (None, None))
        n_cells = len(self.prototypes)
        check_values("classifier.thresholds", self.thresholds, np.float32, (n_cells,), -1, 1)
        check_values(
            "classifier.biases", self.biases, np.float32, (n_outputs,), -_MAX_BIAS, _MAX_BIAS
        )
        require(
            self.weights.dtype == np.float16
            and self.weights.shape == (n_cells, _TAPS, n_outputs)
            and np.isfinite(self.weights).all(),
            f"classifier.weights must be finite float16 of shape {n_cells, _TAPS, n_outputs}.",
        )

    @cached_property
    def engine(self) -> _core.FrameClassifier:
        return _core.FrameClassifier(self.prototypes, self.thresholds, self.weights, self.biases)

    @classmethod
    def create_empty(cls, embedding_size: int) -> Self:
        """Return a classifier without characters, whose cells are the signed embedding axes."""
        biases = np.zeros(FIRST_CHARACTER + _REGRESSION_SIZE, np.float32)
        biases[BLANK] = _INITIAL_BLANK_LOGIT
        axes = 127 * np.eye(embedding_size, dtype=np.int8)
        thresholds = np.zeros(2 * embedding_size, np.float32)
        weights = np.zeros((len(thresholds), _TAPS, len(biases)), np.float16)
        return cls(
            np.empty(0, str),
            np.stack([axes, -axes], axis=1).reshape(-1, embedding_size),
            thresholds,
            weights,
            biases,
        )

    def encode_texts(self, texts: LabelSequences) -> tuple[Int32Array, Int64Array]:
        """Return the classes of `texts`, and their offsets. Other characters are `UNKNOWN`."""
        classes = FIRST_CHARACTER + np.searchsorted(self.alphabet, texts.alphabet)
        classes[~np.isin(texts.alphabet, self.alphabet)] = UNKNOWN
        return classes.astype(np.int32)[texts.labels], texts.starts

    def with_alphabet(self, alphabet: Array) -> Self:
        """Return the classifier of a sorted `alphabet`. New characters start as unknown ones."""
        if np.array_equal(alphabet, self.alphabet):
            return self
        labels = np.arange(len(alphabet), dtype=np.int32)
        classes, _ = self.encode_texts(LabelSequences(alphabet, labels, np.empty(0, np.int64)))
        outputs = np.r_[BLANK, UNKNOWN, classes, np.arange(-_REGRESSION_SIZE, 0)]
        biases = self.biases[outputs]
        is_new = classes == UNKNOWN
        biases[FIRST_CHARACTER + labels[is_new]] -= np.log1p(is_new.sum())
        return replace(self, alphabet=alphabet, weights=self.weights[..., outputs], biases=biases)

    def compute_novelty(self, texts: LabelSequences) -> float:
        """Return the fraction of the characters of `texts` that have no class."""
        classes, _ = self.encode_texts(texts)
        return int(np.count_nonzero(classes == UNKNOWN)) / max(len(classes), 1)

    def add_cells(
        self, prototypes: Float32Array, embeddings: Int8Array, context: ExecutionContext
    ) -> Self:
        """Add a cell for each unit prototype, with a threshold that few of `embeddings` exceed."""
        vectors = sample_directions(embeddings, _MAX_THRESHOLD_FRAMES, context)
        cosines = multiply_matrices(prototypes, vectors.T, context)
        rank = int((1 - _RESPONSE_RATE) * (len(vectors) - 1))
        cosines.partition(rank, axis=1)
        thresholds = cosines[:, rank].clip(-1, 0.9)
        weights = np.zeros((len(prototypes), *self.weights.shape[1:]), np.float16)
        return self._append_cells(_core.quantize_directions(prototypes), thresholds, weights)

    def add_exemplars(self, lines: EncodedLines, context: ExecutionContext) -> Self:
        """Add a cell for each misclassified frame. It overrides the others for near duplicates."""
        _, centers = self.align_texts(lines, context)
        classes = np.full(len(lines.embeddings), BLANK)
        line_starts = lines.starts[:-1].repeat(np.diff(lines.text_starts))
        classes[line_starts + np.rint(centers).astype(np.int64)] = lines.classes
        spans = iter_slices(lines.starts)
        outputs = np.concatenate([self.engine.classify_frames(lines.embeddings[s]) for s in spans])
        frames = np.flatnonzero(
            outputs[np.arange(len(classes)), classes] < _MIN_EXEMPLAR_PROBABILITY
        )
        weights = np.zeros((len(frames), *self.weights.shape[1:]), np.float16)
        weights[np.arange(len(frames)), _TAPS // 2, classes[frames]] = _EXEMPLAR_WEIGHT
        thresholds = np.full(len(frames), _EXEMPLAR_THRESHOLD, np.float32)
        return self._append_cells(lines.embeddings[frames], thresholds, weights)

    def _append_cells(
        self, prototypes: Int8Array, thresholds: Float32Array, weights: Float16Array
    ) -> Self:
        return replace(
            self,
            prototypes=np.r_[self.prototypes, prototypes],
            thresholds=np.r_[self.thresholds, thresholds],
            weights=np.r_[self.weights, weights],
        )

    def fit_output_layer(
        self,
        lines: EncodedLines,
        order: Int64Array,
        schedule: Schedule,
        context: ExecutionContext,
        targets: Float32Array | None = None,
    ) -> Self:
        """Continue from the current weights, with the CTC loss of the lines at `order`."""
        weights, biases = self.engine.fit_output_layer(
            *lines, targets, order, *schedule, context.threads
        )
        return replace(self, weights=weights.astype(np.float16), biases=biases)

    def restore_outputs(self, original: Self, classes: Int64Array) -> Self:
        """Give `classes` the odds against the blank that they have in `original`."""
        weights, biases = self.weights.copy(), self.biases.copy()
        weights[..., classes] = original.weights[..., classes] + (
            self.weights[..., [BLANK]] - original.weights[..., [BLANK]]
        )
        biases[classes] = original.biases[classes] + self.biases[BLANK] - original.biases[BLANK]
        return replace(self, weights=weights, biases=biases)

    def find_detections(self, lines: EncodedLines) -> Array:
        """Return for each line and output whether any frame's value is above one half."""
        spans = iter_slices(lines.starts)
        outputs = (self.engine.classify_frames(lines.embeddings[span]) for span in spans)
        return np.array([(frames > 0.5).any(axis=0) for frames in outputs])

    def align_texts(
        self, lines: EncodedLines, context: ExecutionContext
    ) -> tuple[Float32Array, Float32Array]:
        """Return each line's CTC loss, and the frame within its line of each character."""
        return self.engine.align_texts(*lines, context.threads)
