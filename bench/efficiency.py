"""Each hot kernel's fraction of one core's peak, and each job's serial fraction.

Usage: python bench/efficiency.py
The peak is the best float32 matrix product, NumPy's or ivnet's, on one thread.
"""

from dataclasses import replace
from functools import partial

import numpy as np
from sklearn.pipeline import make_pipeline
from threadpoolctl import threadpool_limits

import ivnet
from data import load_mnist
from ivnet import _core
from ivnet._utils.context import ExecutionContext
from measure import measure_seconds, print_row

RNG = np.random.default_rng(0)
PAIR_COUNT = 9


def generate_uniform(*shape):
    return RNG.random(shape, np.float32)


def measure_stage_rates(name, model, images):
    """Yield the multiply-adds per second of each S layer, including its V- and C-cell time."""
    layers, previous_seconds = model.layer_responses(images[:32]), None
    encoder = model.model_.encoder
    for stage_index in range(len(model.templates_) + 1):
        network = replace(encoder, templates=model.templates_[:stage_index], projection=None).engine
        seconds_per_image = measure_seconds(partial(network.forward, images, 1)) / len(images)
        if stage_index:
            dense = (
                model.templates_[stage_index - 1].size * layers[f"S{stage_index}"].shape[-1] ** 2
            )
            active = np.mean(layers[f"C{stage_index - 1}" if stage_index > 1 else "G"] != 0)
            yield (
                f"{name} stage {stage_index}",
                dense / (seconds_per_image - previous_seconds),
                active,
            )
        previous_seconds = seconds_per_image
    if encoder.architecture.top:
        responses, search = (
            network.forward(images, 1),
            model.model_.readout.search.get_engine(ExecutionContext()),
        )
        seconds_per_image = measure_seconds(lambda: search.compute_distances(responses, 1)) / len(
            images
        )
        yield (
            f"{name} top layer",
            model.references_.size * 25 / seconds_per_image,
            np.mean(responses != 0),
        )


def measure_kernel_rates(x, y):
    """Yield each kernel's name, dense multiply-adds per second, and nonzero input fraction."""
    left, right = generate_uniform(1024, 2304), _core.PackedMatrix(generate_uniform(2304, 768), 1)
    yield "dense product", left.size * 768 / measure_seconds(lambda: right.multiply(left, 1)), 1
    for name, model, count in (
        ("default", ivnet.NeocognitronClassifier(), 512),
        ("2007", ivnet.NeocognitronClassifier.paper(), 64),
    ):
        yield from measure_stage_rates(name, model.fit(x, y), x[:count])

    references, samples, labels = (
        generate_uniform(20_000, 160),
        generate_uniform(768, 160),
        np.arange(20_000) % 10,
    )
    nearest = _core.NearestSearch(references, labels, 1, 1, 160, np.ones(10), 1)
    yield (
        "nearest search",
        references.size * 768 / measure_seconds(lambda: nearest.compute_distances(samples, 1)),
        1,
    )
    window, no_eliminated = _core.ReceptiveField([[1]], 160, 1), np.empty((0, 3))
    lines = _core.ExhaustiveSearch(
        window, references[:2000], labels[:2000], 10, 2, True, no_eliminated, 1
    )
    similarities = generate_uniform(256, 2000)
    yield (
        "line search",
        4
        * lines.lines
        * len(similarities)
        / measure_seconds(lambda: lines.search(similarities, 1)),
        1,
    )
    images = generate_uniform(4, 256, 256)
    # Half of the filters are the negatives of the others, and cost nothing.
    gabor = ivnet.GaborFeatures.paper(n_jobs=1).fit(images)
    yield (
        "Gabor filters",
        gabor.filters_.size / 2 * images.size / measure_seconds(lambda: gabor.contours(images)),
        1,
    )


def report_peak_fractions(x, y):
    square = generate_uniform(2048, 2048)
    with threadpool_limits(1):
        blas = 2048**3 / measure_seconds(lambda: square @ square)
    rates = list(measure_kernel_rates(x, y))
    peak = max(blas, rates[0][1])
    print(f"{_core.isa}; peak {2e-9 * peak:.0f} GFLOP/s on one core")
    print_row("kernel", "inputs not zero", "fraction of peak: as if dense", "counting only those")
    for name, rate, active in rates:
        print_row(name, f"{active:.0%}", f"{rate / peak:.0%}", f"{active * rate / peak:.0%}")


def report_serial_fractions(x, y):
    """Extrapolate from one and two threads by Amdahl's law, ignoring memory bandwidth."""
    print_row("job", "two threads against one", "serial part", "16 cores", "64 cores")
    for name, model, samples, labels, test_count in (
        ("default, 60,000", ivnet.NeocognitronClassifier(), *load_mnist()[:2], 5000),
        ("2007, 5,000", ivnet.NeocognitronClassifier.paper(), x, y, 1000),
        ("vectors, 5,000", ivnet.InterpolatingVectorClassifier(), x.reshape(len(x), -1), y, 5000),
        (
            "Gabor and TAM, 5,000",
            make_pipeline(ivnet.GaborFeatures(), ivnet.TAMClassifier()),
            x,
            y,
            5000,
        ),
    ):
        for method, arguments in (("fit", (samples, labels)), ("predict", (samples[:test_count],))):
            call, speedups = partial(getattr(model, method), *arguments), []
            # Paired runs see the same background load on a shared machine.
            for _ in range(PAIR_COUNT):
                with threadpool_limits(1, "openmp"):
                    single_thread_seconds = measure_seconds(call, min_total_seconds=0.1)
                with threadpool_limits(2, "openmp"):
                    speedups.append(
                        single_thread_seconds / measure_seconds(call, min_total_seconds=0.1)
                    )
            speedup = np.median(speedups)
            serial = max(0, 2 / speedup - 1)
            speeds = (f"{1 / (serial + (1 - serial) / cores):.1f}×" for cores in (16, 64))
            print_row(f"{name}: {method}", f"{speedup:.2f}×", f"{serial:.0%}", *speeds)


if __name__ == "__main__":
    for report in (report_peak_fractions, report_serial_fractions):
        report(*load_mnist(5000)[:2])
        print()
