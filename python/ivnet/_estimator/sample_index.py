"""The content hash, label and name of each training sample, by which it is found again."""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from ivnet import _core
from ivnet._estimator.component import Component
from ivnet._utils.context import ExecutionContext, compute_chunk_size
from ivnet._utils.text import format_list
from ivnet._utils.types import EncodedLabels, Int32Array, Int64Array, UInt8Array
from ivnet._validation.checks import check_number, check_values, require


def compute_hashes(
    samples: Any, context: ExecutionContext, *, include_color: bool = True
) -> Int64Array:
    """Return a hash of each row, feature map or image, which is independent of its dtype."""
    if isinstance(samples, np.ndarray) and samples.ndim == 2:
        samples = samples[:, None]
    size = compute_chunk_size(8 * np.size(samples[:1][0]))
    return context.map_chunks(
        lambda chunk: _core.compute_hashes(samples[chunk], include_color, context.threads),
        len(samples),
        size,
    )


def validate_sample_ids(samples: Any, count: int) -> Int64Array:
    """Return the argument `samples` sorted and unique, for a model of `count` training samples."""
    ids = np.unique(samples if np.isscalar(samples) else list(samples))
    require(
        not ids.size or ids.dtype.kind in "iu",
        f"samples must be integer positions in the training data, not {ids.dtype} values.",
    )
    require(
        not (unknown := ids[(ids < 0) | (ids >= count)].tolist()),
        f"There is no sample {format_list(unknown)}; the model's are numbered 0 to {count - 1}.",
    )
    return ids.astype(np.int64)


class SampleIndex(Component):
    """The content hash and class index of each training sample, ordered by sample ID."""

    hashes: Int64Array
    """0 for a sample whose hash is unknown."""
    labels: Int32Array
    """-1 for a sample that has been removed."""
    hashes_include_color: bool = False
    """If false, an image has the hash of its grayscale version."""
    encoded_names: UInt8Array | None = None
    """The source file or row of each sample, if known, as NUL-terminated UTF-8."""

    def check(self) -> None:
        check_values("sample_index.labels", self.labels, np.int32, (None,), -1)
        check_values("sample_index.hashes", self.hashes, np.int64, self.labels.shape)
        if self.encoded_names is not None:
            check_values("sample_index.encoded_names", self.encoded_names, np.uint8, (None,))
            count = np.count_nonzero(self.encoded_names == 0)
            check_number("The number of sample names", count, 0, len(self.labels))

    @classmethod
    def create_empty(cls, *, include_color: bool = False) -> Self:
        """Return an index without samples."""
        return cls(np.empty(0, np.int64), np.empty(0, np.int32), include_color)

    def hash_samples(self, samples: Any, context: ExecutionContext) -> Int64Array:
        """Return the hashes that this index would record."""
        return compute_hashes(samples, context, include_color=self.hashes_include_color)

    def append_samples(self, hashes: Int64Array, labels: EncodedLabels) -> Self:
        """Return this index followed by one batch."""
        known = self.labels
        if len(known) and len(labels.classes) > len(labels.class_mapping):
            known = np.append(labels.class_mapping, np.int32(-1))[known]
        return self.replace_unchecked(
            hashes=np.concatenate([self.hashes, hashes]),
            labels=np.concatenate([known, labels.indices]),
        )

    def get_names(self) -> list[str]:
        """Return each sample's source file or row, or "" if that is unknown."""
        text = b"" if self.encoded_names is None else self.encoded_names.tobytes()
        names = text.decode(errors="surrogateescape").split("\0")[:-1]
        return names + [""] * (len(self.labels) - len(names))

    def with_names(self, latest: list[str]) -> Self:
        """Return this index with the names `latest` for its last samples."""
        names = [*self.get_names()[: len(self.labels) - len(latest)], *latest, ""]
        text = "\0".join(names).encode(errors="surrogateescape")
        return replace(self, encoded_names=np.frombuffer(text, np.uint8))

    def remove_samples(self, samples: Int64Array) -> Self:
        """Erase the hashes, labels and names of `samples`. Their IDs are not reused."""
        is_removed = np.isin(np.arange(len(self.labels)), samples)
        sample_index = replace(
            self,
            hashes=np.where(is_removed, 0, self.hashes),
            labels=np.where(is_removed, np.int32(-1), self.labels),
        )
        if self.encoded_names is None:
            return sample_index
        pairs = zip(self.get_names(), is_removed.tolist(), strict=True)
        return sample_index.with_names(["" if removed else name for name, removed in pairs])

    def map_classes(self, classes: Int32Array) -> Self:
        """Replace each class index `i` by `classes[i]`, and remove the samples that map to -1."""
        labels = np.append(classes, np.int32(-1))[self.labels]
        sample_index = replace(self, labels=labels)
        removed = np.flatnonzero((labels < 0) & (self.labels >= 0))
        return sample_index.remove_samples(removed) if len(removed) else sample_index

    def find_samples(self, hashes: Int64Array) -> Int64Array:
        """Return for each hash the ID of the latest sample that has it, or -1."""
        rows = np.flatnonzero(np.isin(self.hashes, hashes) & (self.labels >= 0))
        latest = dict(zip(self.hashes[rows].tolist(), rows.tolist(), strict=True))
        return np.array([latest.get(value, -1) for value in hashes.tolist()], np.int64)
