"""Undoes OpenMP's binding of the calling thread, for code that counts the usable cores.

With OMP_PROC_BIND or OMP_PLACES, an OpenMP runtime binds the thread that loads it to one core.
Runtimes that load later, and joblib, would treat that as the user's CPU affinity.
"""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_BINDING_VARIABLES = {"OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY"}
_BIND_TO_PRIMARY = 2  # omp_proc_bind_primary: the user binds every thread to the same CPUs.


def _iter_cpu_sets(runtime: ctypes.CDLL) -> Iterator[set[int]]:
    """Yield each set of CPUs to which an OpenMP runtime binds threads."""
    if hasattr(runtime, "omp_get_num_places") and runtime.omp_get_proc_bind() != _BIND_TO_PRIMARY:
        for index in range(runtime.omp_get_num_places()):
            cpus = (ctypes.c_int * runtime.omp_get_place_num_procs(index))()
            runtime.omp_get_place_proc_ids(index, cpus)
            yield set(cpus)


@contextmanager
def restore_affinity() -> Iterator[None]:
    """Give this thread the affinity that it had before OpenMP bound it."""
    if sys.platform != "linux" or _BINDING_VARIABLES.isdisjoint(os.environ):
        yield
        return
    from threadpoolctl import ThreadpoolController

    initial_cpus, cpus = os.sched_getaffinity(0), set[int]()
    for library in ThreadpoolController().select(user_api="openmp").lib_controllers:
        cpu_sets = list(_iter_cpu_sets(library.dynlib))
        if cpu_sets[:1] == [initial_cpus]:  # Any other affinity is the user's own.
            cpus.update(*cpu_sets)
    os.sched_setaffinity(0, cpus or initial_cpus)
    try:
        yield
    finally:
        os.sched_setaffinity(0, initial_cpus)
