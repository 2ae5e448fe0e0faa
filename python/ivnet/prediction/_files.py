"""Predicts files in worker processes. Threads would not help: small files are Python's work."""

import os
import signal
import threading
import warnings
from collections.abc import Iterable, Iterator
from concurrent.futures import BrokenExecutor, Executor
from contextlib import ExitStack
from functools import cache, partial
from typing import Any

from threadpoolctl import threadpool_limits

from ivnet import datasets
from ivnet._utils.errors import ErrorHandler, InputError, raise_error
from ivnet._utils.threads import count_threads
from ivnet._utils.types import StrPath
from ivnet.prediction._predictor import Predictions, Predictor
from ivnet.prediction._self_training import self_train_on_stream

# The predictors in this process, by a key from the parent. A worker receives its predictor once,
# and each task carries only the key.
_predictors: dict[int, Predictor] = {}


def predict_files(
    predictor: Predictor,
    inputs: StrPath | Iterable[StrPath],
    top: int = 1,
    *,
    self_train: bool = False,
    on_error: ErrorHandler | None = None,
    **options: Any,
) -> Iterator[Predictions]:
    """Stream the predictions for files, in order. Many images are read in worker processes.

    Parameters
    ----------
    predictor : Predictor
    inputs : path or paths
        Any inputs of `ivnet.datasets.iter_inputs`.
    top : int
        The number of results for each input.
    self_train : bool
        First adapt a field reader to the first 3,000 inputs.
    on_error : callable, optional
        Called with the error of each invalid input, which is skipped. By default it is raised.
    **options
        Options of `ivnet.datasets.iter_inputs`.

    Yields
    ------
    Predictions
    """
    on_error = on_error or raise_error
    if self_train:
        batches = predictor.input.iter_batches(inputs, options, on_error, predictor.n_jobs)
        predictor, batches = self_train_on_stream(predictor, batches, lambda data: (data, {}))
        yield from (predictor.predict(data, top, on_error=on_error) for data in batches)
        return
    options = predictor.input.get_load_options(options)
    with ExitStack() as stack:
        key = id(stack)
        _predictors[key] = predictor
        stack.callback(_predictors.pop, key)

        @cache
        def start_workers() -> tuple[Executor, int] | None:
            from concurrent.futures import ProcessPoolExecutor

            if (count := count_threads(predictor.n_jobs)) == 1:
                return None
            pool = ProcessPoolExecutor(count, initializer=_init_worker, initargs=(key, predictor))
            stack.callback(pool.shutdown, cancel_futures=True)
            return pool, count

        task = partial(_predict_batch, key, top)
        try:
            for batch, errors in datasets.map_inputs(
                task, inputs, start_workers, on_error, **options
            ):
                for error in errors:
                    on_error(error)
                yield batch
        except BrokenExecutor:
            raise OSError("a process that reads images was killed; try one job") from None


def _predict_batch(
    key: int, top: int, data: datasets.Dataset
) -> tuple[Predictions, list[InputError]]:
    errors: list[InputError] = []
    return _predictors[key].predict(data, top, on_error=errors.append), errors


def _init_worker(key: int, predictor: Predictor) -> None:
    """Use one core, leave Ctrl-C to the parent, and exit when the parent does."""
    from multiprocessing import parent_process

    def exit_with_parent() -> None:
        if parent := parent_process():
            parent.join()
            os._exit(1)

    _predictors[key] = predictor
    threadpool_limits(1, "openmp")
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    warnings.filterwarnings("ignore", module=r"PIL\.")
    threading.Thread(target=exit_with_parent, daemon=True).start()
