"""The threads, randomness and progress bars of one call, and its work in bounded chunks."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ivnet import _core
from ivnet._utils.types import Array, Float32Array, Int32Array, Int64Array

# Temporaries of this size are still reused by the allocator, not mapped afresh.
_CHUNK_BYTES = 2**24


def compute_chunk_size(row_bytes: int, threads: int = 1) -> int:
    """Return the number of rows per chunk: a power of two, and more for many `threads`.

    Training passes no `threads`, because its results must not depend on them.
    """
    rows = min(max(_CHUNK_BYTES // max(row_bytes, 1), 8), 8192)
    return (1 << rows.bit_length() - 1) * max(1, threads // 4)


@dataclass
class ExecutionContext:
    """The thread count, verbosity and random seed of one call."""

    threads: int = 1
    verbose: bool = False
    seed: "int | np.random.RandomState" = 0

    @cached_property
    def random(self) -> "np.random.RandomState":
        """The one generator from which the whole call draws."""
        if isinstance(self.seed, np.random.RandomState):
            return self.seed
        return np.random.RandomState(self.seed)

    def draw_seed(self) -> int:
        """Return a seed that a model can store for its later batches."""
        return self.seed if isinstance(self.seed, int) else self.random.randint(2**31)

    def iter_chunks(self, count: int, size: int, title: str | None = None) -> Iterator[slice]:
        """Yield slices of `size` that cover `count` samples, tracking their progress."""
        slices = (slice(first, min(first + size, count)) for first in range(0, count, size))
        return self.track_progress(slices, count, title)

    def track_progress(
        self, slices: Iterator[slice], count: int, title: str | None
    ) -> Iterator[slice]:
        """Yield `slices`, with a progress bar if `verbose` is set and `title` is given."""
        if not (title and self.verbose):
            yield from slices
            return
        from tqdm import tqdm

        with tqdm(total=count, desc=title, unit=" samples") as bar:
            for chunk in slices:
                yield chunk
                bar.update(chunk.stop - chunk.start)

    def map_chunks(
        self, function: Callable[[slice], Array], count: int, size: int, title: str | None = None
    ) -> Array:
        """Return the concatenation of `function(chunk)` for all chunks."""
        if count <= size and not self.verbose:
            return function(slice(0, count))
        out = np.empty(0)
        for chunk in self.iter_chunks(count, size, title):
            rows = function(chunk)
            if chunk.start == 0:
                out = np.empty((count, *rows.shape[1:]), rows.dtype)
            if rows.dtype == np.float32 and rows.ndim == 2:  # These can be hundreds of megabytes.
                _core.copy_rows(rows, out[chunk], self.threads)
            else:
                out[chunk] = rows
        return out


class LazyArray(NamedTuple):
    """`n_rows` vectors that are computed on demand."""

    n_rows: int
    max_chunk_size: int
    """The maximum number of rows to compute in one call."""
    take_rows: Callable[[slice | Int64Array], Float32Array]

    def map_rows(self, function: Callable[[Float32Array], Array]) -> "LazyArray":
        """Return an array whose rows are passed through `function` on demand."""
        return self._replace(take_rows=lambda indices: function(self.take_rows(indices)))

    def select_rows(self, positions: Int64Array) -> "LazyArray":
        """Return the array of the rows at `positions`."""
        return LazyArray(
            len(positions), self.max_chunk_size, lambda indices: self.take_rows(positions[indices])
        )

    def cache_rows(self, positions: Int64Array, vectors: Float32Array) -> "LazyArray":
        """Return an array that takes the rows at `positions` from `vectors`."""
        all_rows = np.arange(self.n_rows)
        cache_indices = np.full(self.n_rows, -1)
        cache_indices[positions] = np.arange(len(positions))

        def take_cached_rows(indices: slice | Int64Array) -> Float32Array:
            rows: Float32Array = vectors[cache_indices[indices]]
            if (missing := cache_indices[indices] < 0).any():
                rows[missing] = self.take_rows(all_rows[indices][missing])
            return rows

        return self._replace(take_rows=take_cached_rows)

    def to_array(self, context: ExecutionContext, title: str | None = None) -> Array:
        """Compute all rows."""
        return context.map_chunks(self.take_rows, self.n_rows, self.max_chunk_size, title)


class TrainingSet(NamedTuple):
    """Labelled samples in their order of presentation."""

    samples: LazyArray
    labels: Int32Array
    sample_ids: Int64Array
    """A distorted copy has the ID of its original."""

    def iter_batches(
        self, context: ExecutionContext, title: str, indices: Int64Array | None = None
    ) -> Iterator[tuple[Int64Array, Float32Array]]:
        """Yield the positions and vectors of the samples `indices`, by default all."""
        positions = np.arange(self.samples.n_rows) if indices is None else indices
        for chunk in context.iter_chunks(len(positions), self.samples.max_chunk_size, title):
            yield (
                positions[chunk],
                self.samples.take_rows(chunk if indices is None else positions[chunk]),
            )
