"""Robustness to forks, other OpenMP users, instruction sets, CPU limits and unusual arrays.

Invariance to thread count and batch size is in engine/test_invariance.py, image inputs are in
neocognitron/test_estimators.py and datasets/, and Ctrl-C is in test_failure_handling.py.
"""

import os
import platform
import shutil
import subprocess
import sys
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_wine

from ivnet import InterpolatingVectorClassifier, NeocognitronFeatures, _core
from oracles.interpolation import compute_hull_distances

requires_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
requires_x86_linux = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="needs Linux on x86-64"
)
requires_torch = pytest.mark.skipif(not find_spec("torch"), reason="needs PyTorch")

FIT_SCRIPT = """
import ivnet
from sklearn.datasets import load_digits
X, y = load_digits(return_X_y=True)
model = ivnet.NeocognitronClassifier(augment=0).fit(X[:300], y[:300])
assert model.score(X, y) > 0.8
"""
TORCH_SCRIPT = """
import torch
assert torch.ones(2000, 2000).exp().log().mean().round() == 1
"""


def wrap_in_fork(script):
    """Return source code that runs `script` in a forked child, with a timeout of 120 s."""
    return f"""
import os, signal
if os.fork() == 0:
    signal.alarm(120)
    exec({script!r})
    os._exit(0)
assert os.wait()[1] == 0
print("finished")
"""


@requires_linux
@pytest.mark.parametrize(
    ("parent_script", "child_script"),
    [
        pytest.param(FIT_SCRIPT, "assert model.score(X, y) > 0.8" + FIT_SCRIPT, id="after fit"),
        pytest.param(
            "import ivnet" + TORCH_SCRIPT, FIT_SCRIPT, id="after PyTorch", marks=requires_torch
        ),
        pytest.param(
            TORCH_SCRIPT, FIT_SCRIPT, id="after PyTorch, before import", marks=requires_torch
        ),
    ],
)
def test_forked_child_does_not_deadlock(run_python, parent_script, child_script):
    script = parent_script + wrap_in_fork(child_script)
    assert run_python(script, OMP_NUM_THREADS="2") == "finished"


@requires_torch
@pytest.mark.parametrize(
    "script",
    [FIT_SCRIPT + TORCH_SCRIPT, TORCH_SCRIPT + FIT_SCRIPT],
    ids=["ivnet first", "PyTorch first"],
)
def test_pytorch_works_in_either_import_order(run_python, script):
    assert run_python(2 * script + "print('finished')", OMP_NUM_THREADS="2") == "finished"


@requires_x86_linux
@pytest.mark.skipif(not (shutil.which("c++") and shutil.which("nm")), reason="needs c++ and nm")
def test_kernel_objects_export_only_the_dispatch_table(tmp_path):
    """The linker could substitute a weak symbol compiled for another instruction set.

    At -O0 nothing is inlined, so any call of a `std::` function produces such a symbol.
    """
    source_directory = Path(__file__).parents[1] / "src/cpp"
    source_path = source_directory / "kernels/table.cpp"
    object_path = tmp_path / "kernels.o"
    compiler = ["c++", "-std=c++20", "-O0", f"-I{source_directory}"]
    for isa, architecture in [("avx2", "x86-64-v3"), ("avx512", "x86-64-v4")]:
        isa_flags = [f"-march={architecture}", f"-DIVNET_ISA={isa}"]
        subprocess.run([*compiler, *isa_flags, "-c", source_path, "-o", object_path], check=True)
        stdout = subprocess.check_output(["nm", "-gCj", "--defined-only", object_path], text=True)
        symbols = {name for name in stdout.splitlines() if "personality" not in name}
        assert symbols == {f"ivnet::{isa}::table"}


@requires_x86_linux
@pytest.mark.skipif(not shutil.which("qemu-x86_64"), reason="needs qemu-x86_64")
def test_cpu_without_avx_uses_baseline_kernels(run_python):
    script = """
        import numpy as np
        from ivnet import _core
        from ivnet._imaging.normalizer import Preprocessing
        from ivnet.neocognitron import PAPER, Encoder, create_normalizer
        from ivnet.neocognitron._stages import compute_edge_templates

        normalizer = create_normalizer(PAPER, Preprocessing(True, False, True))
        encoder = Encoder(normalizer, PAPER, (compute_edge_templates(PAPER),))
        X = encoder.engine.forward([np.eye(9), np.tri(9), np.tri(9, k=2)], 2)
        receptive_field = _core.ReceptiveField([[1]], X.shape[1], 1)
        no_eliminated = np.empty((0, 3))
        for search in (
            _core.NearestSearch(X, [0, 1, 1], 2, 0.1, X.shape[1], [1, 1], 2),
            _core.ExhaustiveSearch(receptive_field, X, [0, 1, 1], 2, 2, True, no_eliminated, 2),
        ):
            assert list(search.compute_distances(X, 2).argmin(axis=1)) == [0, 1, 1]
        print(*_core.supported_isas)
    """
    # Override any inherited values, which are for the host CPU.
    environment = {"IVNET_ISA": "", "OPENBLAS_CORETYPE": "Nehalem"}
    assert run_python(script, ["qemu-x86_64", "-cpu", "Nehalem"], **environment) == "baseline"


def test_isa_override_accepts_only_known_names(run_python):
    script = """
        try:
            from ivnet import _core
            print(_core.isa)
        except ImportError as error:
            print(error)
    """
    assert run_python(script, IVNET_ISA="baseline") == "baseline"
    assert "IVNET_ISA must name" in run_python(script, IVNET_ISA="avx1024")


MOCK_ONE_CPU_QUOTA = """
import builtins, io, os.path
quota_path = "/sys/fs/cgroup/cpu.max"
real_open, real_exists = open, os.path.exists
os.path.exists = lambda path: path == quota_path or real_exists(path)
builtins.open = lambda path, *args, **options: (
    io.StringIO("100000 100000") if path == quota_path else real_open(path, *args, **options)
)
"""


@requires_linux
@pytest.mark.parametrize(
    ("limit_script", "omp_num_threads", "expected_new_threads"),
    [
        pytest.param("", "2", 1, id="no limit"),
        pytest.param("", "1", 0, id="OMP_NUM_THREADS"),
        pytest.param("threadpoolctl.threadpool_limits(1)", "2", 0, id="threadpool_limits"),
        pytest.param(
            "os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])", "2", 0, id="affinity"
        ),
        pytest.param(MOCK_ONE_CPU_QUOTA, "2", 0, id="container quota"),
    ],
)
def test_default_thread_count_respects_limits(
    run_python, limit_script, omp_num_threads, expected_new_threads
):
    if expected_new_threads and len(os.sched_getaffinity(0)) < 2:
        pytest.skip("needs two cores")
    script = f"""
import os, threadpoolctl
from ivnet import NeocognitronClassifier
{limit_script}
initial_thread_count = len(os.listdir("/proc/self/task"))
{FIT_SCRIPT}
print(len(os.listdir("/proc/self/task")) - initial_thread_count)
"""
    assert int(run_python(script, OMP_NUM_THREADS=omp_num_threads)) == expected_new_threads


@requires_linux
@pytest.mark.parametrize("first_import", ["ivnet", "sklearn"])
@pytest.mark.parametrize(
    ("before_import", "after_import", "expected_count"),
    [
        pytest.param("", "", 2, id="no limit"),
        pytest.param("os.environ['OMP_NUM_THREADS'] = '1'", "", 1, id="OMP_NUM_THREADS"),
        pytest.param("", "threadpoolctl.threadpool_limits(1)", 1, id="threadpool_limits"),
        pytest.param("os.sched_setaffinity(0, cpus[:1])", "", 1, id="affinity"),
        pytest.param("", "os.sched_setaffinity(0, cpus[-1:])", 1, id="later affinity"),
        pytest.param("", MOCK_ONE_CPU_QUOTA, 1, id="container quota"),
    ],
)
def test_thread_count_respects_limits_with_omp_proc_bind(
    run_python, first_import, before_import, after_import, expected_count
):
    """`expected_count` is both the number of threads and the number of CPUs that they may use."""
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("needs two cores")
    script = f"""
import os, threadpoolctl
cpus = sorted(os.sched_getaffinity(0))
{before_import}
import {first_import}
from ivnet import NeocognitronClassifier
{after_import}
initial_thread_ids = set(os.listdir("/proc/self/task"))
{FIT_SCRIPT}
new_thread_ids = set(os.listdir("/proc/self/task")) - initial_thread_ids
thread_ids = [0, *map(int, new_thread_ids)]  # 0 is the calling thread.
allowed_cpus = set().union(*map(os.sched_getaffinity, thread_ids))
print(len(thread_ids), len(allowed_cpus))
"""
    stdout = run_python(script, OMP_PROC_BIND="true", OMP_NUM_THREADS="2")
    assert stdout == f"{expected_count} {expected_count}"


ARRAY_CONVERTERS = {
    "strided": lambda X: X.repeat(2, axis=1)[:, ::2],
    "reversed": lambda X: X[::-1].copy()[::-1],
    "Fortran": np.asfortranarray,
    "read-only": lambda X: np.frombuffer(X.tobytes()).reshape(X.shape),
    "unaligned": lambda X: np.frombuffer(b"\0" + X.tobytes(), offset=1).reshape(X.shape),
    "big-endian": lambda X: X.astype(">f8"),
    "float32": np.float32,
    "float16": np.float16,
    "int64": np.int64,
    "uint8": np.uint8,
    "lists": np.ndarray.tolist,
}


def test_scores_are_invariant_to_memory_layout_and_dtype(make_classifier, rows):
    X, y = rows
    X_train, y_train, X_test = X[:20], y[:20], X[20:30]
    expected = make_classifier().fit(X_train, y_train).decision_function(X_test)
    for name, convert_array in ARRAY_CONVERTERS.items():
        model = make_classifier().fit(convert_array(X_train), y_train)
        assert_array_equal(model.decision_function(convert_array(X_test)), expected, err_msg=name)


def test_search_supports_offsets_beyond_32_bits():
    """The references have over 2³² values. Their unwritten pages use no physical memory."""
    n_features = 2**16
    n_references = 2**16 + 2
    try:
        references = np.zeros((n_references, n_features), np.float32)
    except MemoryError:
        pytest.skip("needs 17 GB of address space")
    references[-1, [0, -1]] = 3, 4
    labels = np.zeros(n_references, int)
    labels[-1] = 1
    # Pairs of a query and a reference. Only the first and last references remain.
    excluded = np.c_[np.zeros(n_references - 2, int), 1 : n_references - 1]
    search = _core.NearestSearch(references, labels, 1, 1.0, 1, [1, 1], 2)
    assert_allclose(search.compute_distances(np.zeros((1, n_features)), 2, excluded), [[0, 2 * 25]])


def test_partial_fit_supports_sample_ids_beyond_32_bits(rows):
    X, _ = rows
    sample_id = 2**33 + 2
    model = InterpolatingVectorClassifier.paper().fit(X[:2], [0, 1])
    readout = model.model_.readout
    classes = replace(
        readout.classes, counts=readout.classes.counts + 2**32, next_sample_id=sample_id
    )
    model.model_ = replace(model.model_, readout=replace(readout, classes=classes))
    model.partial_fit(X[2:3], [2])
    assert model.explain(X[2:3]).answer.samples[0, 0] == sample_id


@pytest.mark.parametrize("order", [1, 5])
def test_large_feature_offset_matches_float64_oracle(order):
    rng = np.random.default_rng(0)
    X = 1e6 + rng.standard_normal((400, 8))
    X[100:200] = X[:100] + 1e-3 * rng.standard_normal((100, 8))  # Near-duplicates.
    X_train, X_test = np.split(X, 2)
    y_train = np.arange(200) % 2
    model = InterpolatingVectorClassifier(
        order=order, ridge=0.5, metric="euclidean", scaling="none"
    )
    expected = compute_hull_distances(X_test, X_train, y_train, order, 0.5).argmin(axis=1)
    assert_array_equal(model.fit(X_train, y_train).predict(X_test), expected)


def test_default_probabilities_are_invariant_to_large_feature_offset():
    X, y = load_wine(return_X_y=True)

    def compute_probabilities(samples):
        model = InterpolatingVectorClassifier().fit(samples[::2], y[::2])
        return model.predict_proba(samples[1::2])

    assert_allclose(compute_probabilities(X + 1e6), compute_probabilities(X), atol=1e-3)


@pytest.mark.parametrize("scale", [1e-150, 1, 1e150])
def test_classifier_handles_unscaled_constant_and_out_of_range_features(scale):
    X, y = load_wine(return_X_y=True)
    column_scales = np.logspace(-6, 6, X.shape[1])
    constant_columns = np.full((len(X), 2), [0, 7])
    X = scale * np.c_[X * column_scales, constant_columns]
    model = InterpolatingVectorClassifier().fit(X[::2], y[::2])
    assert model.score(X[1::2], y[1::2]) > 0.9
    out_of_range = -1e20 * (X + scale)
    assert_allclose(model.predict_proba(out_of_range).sum(axis=1), 1)


def test_transform_resizes_narrow_images_and_rejects_rows_of_wrong_length():
    images = np.random.default_rng(0).random((10, 28, 20))
    model = NeocognitronFeatures(max_planes=8).fit(images)
    narrow_images = images[:, :, :7]
    expected = [model.transform([image])[0] for image in narrow_images]
    assert_array_equal(model.transform(narrow_images), expected)
    for invalid_rows in narrow_images.reshape(10, -1), images[0]:
        with pytest.raises(ValueError, match="expecting 560 features"):
            model.transform(invalid_rows)
