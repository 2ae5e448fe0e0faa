"""The encoded lines of the training fields, from which the output layer can be trained again."""

from enum import IntEnum
from typing import Self

import numpy as np

from ivnet._estimator.component import Component
from ivnet._estimator.leave_one_out import rank_within_groups
from ivnet._utils.types import Array, Int8Array, Int32Array, Int64Array
from ivnet._validation.checks import check_values, require
from ivnet.fields._frame_classifier import EncodedLines, FrameClassifier
from ivnet.fields._sequences import LabelSequences, check_alphabet, compute_starts, select_segments

# A character's ID is its sample ID times this, plus a number that identifies it in its field.
CHARACTERS_PER_FIELD = 2**15


class LineKind(IntEnum):
    BEST = 0
    """The hypothesis that best matches a field's transcription."""
    OTHER = 1
    """Another hypothesis of the same field. Its text is empty if it follows another line."""
    DISTORTED = 2


class LineStore(Component):
    """Line i has `frame_counts[i]` consecutive embeddings, and `text_lengths[i]` characters."""

    alphabet: Array
    embeddings: Int8Array
    frame_counts: Int64Array
    text_lengths: Int64Array
    sample_ids: Int64Array
    kinds: Int8Array
    labels: Int32Array
    """Indices into `alphabet`. This and the next two have an item for each character."""
    frames: Int32Array
    """The index, within its line, of the frame on which the character is centered."""
    character_ids: Int64Array

    def check(self) -> None:
        check_alphabet(self.alphabet)
        check_values("lines.sample_ids", self.sample_ids, np.int64, (None,), 0)
        shape = self.sample_ids.shape
        check_values("lines.frame_counts", self.frame_counts, np.int64, shape, 1, 2**16)
        check_values("lines.text_lengths", self.text_lengths, np.int64, shape, 0, 2**16)
        check_values("lines.kinds", self.kinds, np.int8, shape, 0, max(LineKind))
        check_values("lines.embeddings", self.embeddings, np.int8, (self.frame_counts.sum(), None))
        shape = (self.text_lengths.sum(),)
        check_values("lines.labels", self.labels, np.int32, shape, 0, len(self.alphabet) - 1)
        check_values("lines.frames", self.frames, np.int32, shape, 0)
        check_values("lines.character_ids", self.character_ids, np.int64, shape, 0)
        require(
            (self.frames < self.frame_counts.repeat(self.text_lengths)).all()
            and (
                self.character_ids // CHARACTERS_PER_FIELD
                == self.sample_ids.repeat(self.text_lengths)
            ).all(),
            "lines.frames and lines.character_ids must lie within their lines.",
        )

    def __len__(self) -> int:
        return len(self.sample_ids)

    @property
    def texts(self) -> LabelSequences:
        return LabelSequences(self.alphabet, self.labels, compute_starts(self.text_lengths))

    @property
    def character_frames(self) -> Int64Array:
        """The row of `embeddings` for each character."""
        return compute_starts(self.frame_counts)[:-1].repeat(self.text_lengths) + self.frames

    @classmethod
    def create_empty(cls, embedding_size: int) -> Self:
        long, short = np.empty(0, np.int64), np.empty(0, np.int32)
        embeddings, kinds = np.empty((0, embedding_size), np.int8), np.empty(0, np.int8)
        return cls(np.empty(0, str), embeddings, long, long, long, kinds, short, short, long)

    @classmethod
    def from_lines(
        cls,
        embeddings: Int8Array,
        starts: Int64Array,
        texts: LabelSequences,
        sample_ids: Int64Array,
        kinds: Array,
    ) -> Self:
        """Return an unvalidated store, whose characters are at frame 0 until aligned."""
        text_ids = texts.text_ids
        return cls.create_empty(embeddings.shape[1]).replace_unchecked(
            alphabet=texts.alphabet,
            embeddings=embeddings,
            frame_counts=np.diff(starts),
            text_lengths=texts.lengths,
            sample_ids=sample_ids,
            kinds=kinds.astype(np.int8),
            labels=texts.labels,
            frames=np.zeros_like(texts.labels),
            character_ids=sample_ids[text_ids] * CHARACTERS_PER_FIELD
            + rank_within_groups(text_ids),
        )

    @classmethod
    def concatenate_stores(cls, stores: list[Self]) -> Self:
        alphabet = np.unique(np.concatenate([store.alphabet for store in stores]))
        values = {
            name: np.concatenate([getattr(store, name) for store in stores])
            for name in stores[0].get_fields()
        }
        labels = np.concatenate([store.texts.with_alphabet(alphabet).labels for store in stores])
        return cls(**values | {"alphabet": alphabet, "labels": labels})

    def select_lines(self, indices: Int64Array) -> Self:
        """Return the lines at `indices`, with only their characters in the alphabet."""
        frames, _ = select_segments(compute_starts(self.frame_counts), indices)
        characters, _ = select_segments(compute_starts(self.text_lengths), indices)
        used, labels = np.unique(self.labels[characters], return_inverse=True)
        return self.replace_unchecked(
            alphabet=self.alphabet[used],
            embeddings=self.embeddings[frames],
            frame_counts=self.frame_counts[indices],
            text_lengths=self.text_lengths[indices],
            sample_ids=self.sample_ids[indices],
            kinds=self.kinds[indices],
            labels=labels.astype(np.int32),
            frames=self.frames[characters],
            character_ids=self.character_ids[characters],
        )

    def count_characters(self, alphabet: Array) -> Int64Array:
        """Return how often each character of `alphabet` occurs, without its distorted copies."""
        labels = self.labels[np.unique(self.character_ids, return_index=True)[1]]
        counts = dict(zip(self.alphabet.tolist(), np.bincount(labels).tolist(), strict=False))
        return np.array([counts.get(character, 0) for character in alphabet.tolist()], np.int64)

    def encode_for(self, classifier: FrameClassifier) -> EncodedLines:
        starts = compute_starts(self.frame_counts)
        return EncodedLines(self.embeddings, starts, *classifier.encode_texts(self.texts))
