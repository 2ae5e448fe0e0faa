"""Thread counts for the engine and the BLAS."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from numbers import Integral

from threadpoolctl import ThreadpoolController

from ivnet import _core
from ivnet._utils.affinity import restore_affinity

# A BLAS limit applies to the whole process, so one fit must not lift it while another needs it.
_blas_limit = threading.Lock()
os.register_at_fork(
    before=_blas_limit.acquire,
    after_in_parent=_blas_limit.release,
    after_in_child=_blas_limit.release,
)


@cache
def _count_usable_cores() -> int:
    """Count cores within the CPU affinity and the container's quota, which OpenMP ignores."""
    import joblib  # Slow to import, and one image needs no threads.

    with restore_affinity():
        return int(joblib.cpu_count())


def count_threads(n_jobs: int | None) -> int:
    """Return the thread count for `n_jobs`: None and -1 mean all usable cores, -2 one fewer."""
    available = min(_count_usable_cores(), _core.get_openmp_threads())
    if n_jobs is None:
        return available
    if not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise ValueError(f"n_jobs must be None or a non-zero integer, not {n_jobs!r}.")
    return min(n_jobs, _count_usable_cores()) if n_jobs > 0 else max(1, available + 1 + n_jobs)


@cache
def _get_controller() -> ThreadpoolController:
    return ThreadpoolController()


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit the BLAS to one thread, because its results vary with the number of threads."""
    with _blas_limit, _get_controller().limit(limits=1, user_api="blas"):
        yield
