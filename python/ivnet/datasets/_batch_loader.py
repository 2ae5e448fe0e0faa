"""Decodes image files in ordered batches, and starts worker processes after a timeout."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from itertools import chain, islice
from typing import Generic, TypeVar

from ivnet._utils.errors import ErrorHandler, InputError
from ivnet._utils.types import Array
from ivnet.datasets._dataset import MAX_BATCH_VALUES, Dataset
from ivnet.datasets._images import File, create_image_dataset

Result = TypeVar("Result")
ExecutorFactory = Callable[[], tuple[Executor, int] | None]
"""A factory that starts an executor, and returns it with its worker count."""

# Serial decoding stops after this timeout. The file count reached by then is the task size.
_SERIAL_TIMEOUT_SECONDS = 0.04
_MAX_TASKS_PER_WORKER = 4


@dataclass(frozen=True)
class BatchLoader(Generic[File, Result]):
    """Runs `decode_file` and `process_batch` in one process, so that no pixels are pickled."""

    decode_file: Callable[[File], Array]
    process_batch: Callable[[Dataset], Result]
    batch_size: int

    def iter_results(
        self, files: Iterable[File], on_error: ErrorHandler, workers: ExecutorFactory | None
    ) -> Iterator[Result]:
        """Yield the result of each batch. `on_error` receives each unreadable file's error."""
        outcomes = self._run_parallel(iter(files), workers) if workers else self._run_serial(files)
        for outcome in outcomes:
            if isinstance(outcome, InputError):
                on_error(outcome)
            else:
                yield outcome

    def _run_serial(self, files: Iterable[File]) -> Iterator[Result | InputError]:
        images, decoded_files, value_count = list[Array](), list[File](), 0
        for file in files:
            try:
                images.append(self.decode_file(file))
            except (ValueError, OSError) as error:
                yield error
                continue
            decoded_files.append(file)
            value_count += images[-1].size
            if len(images) == self.batch_size or value_count >= MAX_BATCH_VALUES:
                yield self.process_batch(create_image_dataset(images, decoded_files))
                images, decoded_files, value_count = [], [], 0
        if images:
            yield self.process_batch(create_image_dataset(images, decoded_files))

    def _run_task(self, files: list[File]) -> list[Result | InputError]:
        return list(self._run_serial(files))

    def _run_parallel(
        self, files: Iterator[File], start_workers: ExecutorFactory
    ) -> Iterator[Result | InputError]:
        first_files = list[File]()
        yield from self._run_serial(_iter_until_timeout(files, first_files))
        if not (task_files := list(islice(files, len(first_files)))):
            return
        if not (pool := start_workers()):
            yield from self._run_serial(chain(task_files, files))
            return
        executor, worker_count = pool
        futures = deque[Future[list[Result | InputError]]]()
        while task_files:
            futures.append(executor.submit(self._run_task, task_files))
            if len(futures) >= _MAX_TASKS_PER_WORKER * worker_count:
                yield from futures.popleft().result()
            task_files = list(islice(files, len(first_files)))
        for future in futures:
            yield from future.result()


def _iter_until_timeout(files: Iterator[File], consumed: list[File]) -> Iterator[File]:
    """Yield `files`, and append them to `consumed`, until the timeout."""
    for file in files:
        consumed.append(file)
        yield file
        if len(consumed) == 1:  # The first file is not timed, because it imports Pillow.
            deadline = time.perf_counter() + _SERIAL_TIMEOUT_SECONDS
        elif time.perf_counter() > deadline:
            return
