"""Measurement helpers that the benchmarks share."""

import resource
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np


def compute_error_percent(predicted, labels):
    return round(100 * float(np.mean(predicted != labels)), 2)


def measure_seconds(function, min_total_seconds=0.3):
    """Call `function` repeatedly for `min_total_seconds`, and return the shortest time."""
    times = []
    while sum(times) < min_total_seconds:
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def get_peak_megabytes():
    return round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)


def run_in_new_process(function, *arguments):
    """Call `function` in a new process, because peak memory cannot be reset."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def print_row(*cells):
    """Print one row of a Markdown table."""
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
