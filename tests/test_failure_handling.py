"""Concurrent prediction, interrupts, rejected input and resource limits."""

import pickle
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from copy import deepcopy
from inspect import CO_GENERATOR

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from ivnet import InterpolatingVectorClassifier, NeocognitronClassifier

requires_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


def test_concurrent_predictions_match_serial_predictions(fitted, rows):
    batches = np.split(rows[0][:160], 16)
    expected = [fitted.predict_proba(batch) for batch in batches]
    model = deepcopy(fitted)  # The copy has no cached engine, so the threads race to build it.
    with ThreadPoolExecutor(8) as pool:
        assert_array_equal(list(pool.map(model.predict_proba, batches)), expected)


@contextmanager
def trace_calls(interrupt_at=None):
    """Yield a list that collects the names of the ivnet functions called within the block.

    Raise `KeyboardInterrupt` on entry to call number `interrupt_at`, counted from 1.
    """
    calls = []

    def record_call(frame, event, argument):
        is_ivnet = frame.f_globals.get("__name__", "").startswith("ivnet.")
        is_generator = frame.f_code.co_flags & CO_GENERATOR
        if event == "call" and is_ivnet and not is_generator:
            calls.append(frame.f_code.co_name)
            if len(calls) == interrupt_at:
                raise KeyboardInterrupt

    sys.setprofile(record_call)
    try:
        yield calls
    finally:
        sys.setprofile(None)


@pytest.mark.parametrize("method_name", ["fit", "partial_fit"])
def test_interrupted_training_leaves_model_unchanged(make_classifier, rows, method_name):
    X, y = rows
    model = make_classifier().fit(X[:12], y[:12])
    X_new, y_new = X[20:26], y[20:26] - 2
    original_pickle = pickle.dumps(model)
    original_probabilities = model.predict_proba(X_new)
    uninterrupted = deepcopy(model)
    with trace_calls() as calls:
        getattr(uninterrupted, method_name)(X_new, y_new)

    train_model = getattr(model, method_name)
    for call_number in np.linspace(1, len(calls), 12, dtype=int):
        with pytest.raises(KeyboardInterrupt), trace_calls(interrupt_at=call_number):
            train_model(X_new, y_new)
        assert pickle.dumps(model) == original_pickle
        assert_array_equal(model.predict_proba(X_new), original_probabilities)
    train_model(X_new, y_new)
    assert_array_equal(model.predict_proba(X_new), uninterrupted.predict_proba(X_new))


@pytest.mark.parametrize("method_name", ["fit", "partial_fit"])
def test_rejected_input_leaves_model_unchanged(fitted, make_classifier, rows, method_name):
    X = rows[0][:30].copy()
    X[-1, 0] = np.nan
    new_labels = 50 + np.arange(30) % 2
    for model in deepcopy(fitted), make_classifier():
        original_pickle = pickle.dumps(model)
        with pytest.raises(ValueError, match="NaN"):
            getattr(model, method_name)(X, new_labels)
        assert pickle.dumps(model) == original_pickle


def prepare_long_search(rng):
    """Return a model, its method, and arguments for which one engine call takes minutes."""
    model = InterpolatingVectorClassifier.paper(order=3, threshold=1, adjust=False)
    model.fit(rng.random((500, 12)), np.arange(500) % 2)
    return model, model.predict, [rng.random((200_000, 12))]


def prepare_long_vector_fit(rng):
    model = InterpolatingVectorClassifier.paper().fit(np.eye(2), [0, 1])
    return model, model.fit, [rng.random((100_000, 64)), rng.integers(50, size=100_000)]


def prepare_long_image_fit(rng):
    model = NeocognitronClassifier.paper().fit(rng.random((2, 9, 9)), [0, 1])
    return model, model.fit, [rng.random((20_000, 16, 16)), np.arange(20_000) % 2]


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs interval timers")
@pytest.mark.parametrize(
    "prepare_workload", [prepare_long_search, prepare_long_vector_fit, prepare_long_image_fit]
)
def test_ctrl_c_stops_native_code_within_one_second(prepare_workload):
    """The timer and the measurement both use CPU time, so system load does not affect them."""
    interrupt_delay = 0.4
    model, method, arguments = prepare_workload(np.random.default_rng(0))
    original_pickle = pickle.dumps(model)
    start_time = time.thread_time()
    previous_handler = signal.signal(signal.SIGPROF, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_PROF, interrupt_delay)
        with pytest.raises(KeyboardInterrupt):
            method(*arguments)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, previous_handler)
    assert time.thread_time() - start_time < interrupt_delay + 1
    assert pickle.dumps(model) == original_pickle


SETUP_SCRIPT = """
import pickle, resource
from pathlib import Path
import numpy as np
from sklearn.datasets import load_digits
from ivnet import InterpolatingVectorClassifier, NeocognitronClassifier

def call_with_limits(function, megabytes):
    '''Allow `megabytes` more address space and 5 to 6 s of CPU time. Print any exception.'''
    used_bytes = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    used_seconds = int(sum(resource.getrusage(resource.RUSAGE_SELF)[:2]))
    soft_limits = {
        resource.RLIMIT_AS: used_bytes + megabytes * 2**20,
        resource.RLIMIT_CPU: used_seconds + 6,
    }
    original_limits = {rlimit: resource.getrlimit(rlimit) for rlimit in soft_limits}
    for rlimit, (_, hard_limit) in original_limits.items():
        resource.setrlimit(rlimit, (soft_limits[rlimit], hard_limit))
    try:
        function()
    except Exception as error:
        print(type(error).__name__, error)
    for rlimit, limits in original_limits.items():
        resource.setrlimit(rlimit, limits)

X, y = load_digits(return_X_y=True)
model = NeocognitronClassifier(augment=0, n_jobs=2).fit(X[:100], y[:100])
"""


@requires_linux
def test_allocation_failure_in_parallel_region_raises_memory_error(run_python):
    script = """
import ivnet._imaging.validation
ivnet._imaging.validation.downscale_images = lambda images, _: images  # Keep the full size.
original_pickle = pickle.dumps(model)
original_probabilities = model.predict_proba(X)
images = np.zeros((4, 8000, 8000), np.uint8)  # Each thread needs 256 MB for a float32 copy.
call_with_limits(lambda: model.predict(images), 64)
call_with_limits(lambda: model.partial_fit(images, [1, 2, 3, 44]), 300)
call_with_limits(lambda: model.fit(images, [1, 2, 3, 44]), 300)
assert pickle.dumps(model) == original_pickle
assert (model.predict_proba(X) == original_probabilities).all()
"""
    assert run_python(SETUP_SCRIPT + script).splitlines() == ["MemoryError std::bad_alloc"] * 3


@requires_linux
def test_oversized_input_is_rejected_in_bounded_time_and_memory(run_python):
    script = """
for dtype in (np.uint8, np.float32, np.float64):
    oversized_images = np.broadcast_to(dtype(0), (2, 100_000, 100_000))
    call_with_limits(lambda: model.predict(oversized_images), 100)
    call_with_limits(lambda: model.fit(list(oversized_images), [0, 1]), 100)
vectors = np.random.default_rng(0).random((30_000, 8))
for order in (2, 3):
    classifier = InterpolatingVectorClassifier.paper(order=order, threshold=1)
    call_with_limits(lambda: classifier.fit(vectors, np.arange(30_000) % 2), 100)
"""
    errors = run_python(SETUP_SCRIPT + script).splitlines()
    assert len(errors) == 8
    for error, expected_unit in zip(errors, 6 * ["pixels"] + 2 * ["segments"], strict=True):
        assert error.startswith("ValueError")
        assert expected_unit in error


@requires_linux
def test_thread_creation_failure_reduces_thread_count(run_python):
    """The limit of 3 MB is too low for the stack of a second thread."""
    single_threaded_setup = SETUP_SCRIPT.replace("n_jobs=2", "n_jobs=1")
    script = "call_with_limits(lambda: print(len(model.set_params(n_jobs=2).predict(X[:8]))), 3)"
    assert run_python(single_threaded_setup + script).split() == ["8"]
