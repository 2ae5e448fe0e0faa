"""Ragged arrays, in which segment i is `starts[i]:starts[i + 1]`, and texts encoded as such."""

import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from ivnet._utils.text import normalize_text, truncate_text
from ivnet._utils.types import Array, Int32Array, Int64Array
from ivnet._validation.checks import require

MAX_TEXT_LENGTH = 400
MAX_ALPHABET_SIZE = 10_000


def compute_starts(lengths: ArrayLike) -> Int64Array:
    """Return the offset of each segment, followed by the total length."""
    return np.concatenate([[0], np.cumsum(lengths)]).astype(np.int64)


def get_segment_ids(starts: Int64Array) -> Int64Array:
    """Return the index of each element's segment."""
    return np.repeat(np.arange(len(starts) - 1), np.diff(starts))


def iter_slices(starts: Int64Array) -> Iterator[slice]:
    return map(slice, starts[:-1].tolist(), starts[1:].tolist())


def select_segments(starts: Int64Array, indices: Int64Array) -> tuple[Int64Array, Int64Array]:
    """Return the element indices of the segments at `indices`, and the selection's offsets."""
    lengths = np.diff(starts)[indices]
    new_starts = compute_starts(lengths)
    shifts = np.repeat(starts[indices] - new_starts[:-1], lengths)
    return np.arange(new_starts[-1]) + shifts, new_starts


def normalize_transcription(text: str) -> str:
    """Apply Unicode normalization, and collapse each run of whitespace to one space."""
    return " ".join(normalize_text(text).split())


def split_characters(text: str) -> Sequence[str]:
    """Split `text` into characters, each with the combining marks that follow it."""
    if text.isascii():
        return text
    characters: list[str] = []
    for code_point in text:
        if characters and unicodedata.category(code_point).startswith("M"):
            characters[-1] += code_point
        else:
            characters.append(code_point)
    return characters


def check_alphabet(alphabet: Array) -> None:
    require(
        alphabet.dtype.kind == "U"
        and alphabet.ndim == 1
        and len(alphabet) <= MAX_ALPHABET_SIZE
        and (alphabet[:-1] < alphabet[1:]).all(),
        f"An alphabet must have at most {MAX_ALPHABET_SIZE:,} sorted, distinct strings.",
    )


def validate_texts(texts: Iterable[Any], name: str) -> list[str]:
    """Validate the argument called `name`, and return its strings normalized."""
    require(
        isinstance(texts, Iterable) and not isinstance(texts, str | bytes),
        f"{name} must be a list of strings, not {truncate_text(repr(texts), 40)}.",
    )
    normalized = []
    for index, text in enumerate(texts):
        if not isinstance(text, str):
            raise ValueError(
                f"{name}[{index}] is {truncate_text(repr(text), 40)}, not a string. Load {name} "
                "as strings, so that 007 keeps its zeros and an empty field is ''."
            )
        if len(text) > MAX_TEXT_LENGTH or "\0" in text:
            raise ValueError(f"{name}[{index}] has over {MAX_TEXT_LENGTH} characters, or a NUL.")
        normalized.append(normalize_transcription(text))
    return normalized


class LabelSequences(NamedTuple):
    """Text i is `labels[starts[i]:starts[i + 1]]`, which are indices into the sorted `alphabet`."""

    alphabet: Array
    labels: Int32Array
    starts: Int64Array

    @classmethod
    def from_strings(cls, texts: Sequence[str], base_alphabet: Iterable[str] = ()) -> Self:
        """Encode `texts` in the union of their characters and `base_alphabet`."""
        sequences = [split_characters(text) for text in texts]
        characters = np.array([character for sequence in sequences for character in sequence], str)
        alphabet = np.union1d(np.array([*base_alphabet], str), characters)
        require(
            len(alphabet) <= MAX_ALPHABET_SIZE,
            f"The alphabet has {len(alphabet):,} characters; the limit is {MAX_ALPHABET_SIZE:,}.",
        )
        labels = np.searchsorted(alphabet, characters).astype(np.int32)
        return cls(alphabet, labels, compute_starts([len(sequence) for sequence in sequences]))

    @property
    def lengths(self) -> Int64Array:
        return np.diff(self.starts)

    @property
    def text_ids(self) -> Int64Array:
        return get_segment_ids(self.starts)

    def with_alphabet(self, alphabet: Array) -> Self:
        """Return the texts with indices into `alphabet`, which has all their characters."""
        labels = np.searchsorted(alphabet, self.alphabet).astype(np.int32)[self.labels]
        return self._replace(alphabet=alphabet, labels=labels)

    def keep_characters(self, alphabet: Array) -> Self:
        """Return the texts in `alphabet`, without any other characters."""
        is_kept = np.isin(self.alphabet, alphabet)[self.labels]
        texts = self._replace(
            labels=self.labels[is_kept], starts=compute_starts(is_kept)[self.starts]
        )
        return texts.with_alphabet(alphabet)

    def count_labels(self) -> Int64Array:
        return np.bincount(self.labels, minlength=len(self.alphabet))

    def select_texts(self, indices: Int64Array) -> Self:
        elements, starts = select_segments(self.starts, indices)
        return self._replace(labels=self.labels[elements], starts=starts)

    def to_strings(self) -> list[str]:
        characters = self.alphabet[self.labels].tolist()
        return ["".join(characters[span]) for span in iter_slices(self.starts)]
