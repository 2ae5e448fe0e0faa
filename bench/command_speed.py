"""Times the command and model files on MNIST: python bench/command_speed.py [help|train|predict]"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from PIL import Image

import ivnet
from data import load_mnist

MNIST = Path(os.environ["IVNET_DATA"]) / "mnist"
# A child's peak memory starts from its parent's, so a small launcher process runs it.
LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1000)
"""


def time_python(*arguments):
    """Return the wall seconds and peak megabytes (on Linux) of one Python process."""
    command = [sys.executable, "-c", LAUNCHER, sys.executable, *map(str, arguments)]
    return tuple(map(float, subprocess.check_output(command).split()))


def time_command(*arguments):
    return time_python("-m", "ivnet", *arguments)


def measure_median_seconds(function, repeats):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def write_and_sync(path, content):
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def time_help(_):
    print(f"--help: {statistics.median(time_command('--help')[0] for _ in range(9)):.3f} s")
    print(f"demo: {time_command('demo')[0]:.1f} s")


def time_train(directory):
    data, model, path = load_mnist(), ivnet.NeocognitronClassifier(), directory / "mnist.ivnet"
    fit_seconds = measure_median_seconds(lambda: model.fit(data.x_train, data.y_train), 1)
    total_seconds, megabytes = time_command("train", MNIST, "-o", path, "--quiet")
    overhead = total_seconds - fit_seconds
    print(
        f"fit: {fit_seconds:.2f} s; train: {total_seconds:.2f} s ({overhead:+.2f} s), "
        f"{megabytes:.0f} MB"
    )
    content = path.read_bytes()
    print(f"model file: {len(content) / 1e6:.1f} MB")
    for name, function in {
        "save": lambda: ivnet.save(model, path),
        "plain write and fsync": lambda: write_and_sync(directory / "plain", content),
        "load": lambda: ivnet.load(path),
        "plain read": path.read_bytes,
    }.items():
        print(f"{name}: {1000 * measure_median_seconds(function, 9):.1f} ms")
    edit_arguments = (
        "edit",
        path,
        "--forget-class",
        9,
        "--rename",
        7,
        1,
        "-o",
        directory / "e",
        "--force",
    )
    print(f"edit: {statistics.median(time_command(*edit_arguments)[0] for _ in range(9)):.2f} s")


def time_predict(directory):
    data, path = load_mnist(), directory / "mnist.ivnet"
    ivnet.save(ivnet.NeocognitronClassifier().fit(data.x_train, data.y_train), path)
    small_directory, large_directory = directory / "few", directory / "many"
    small_directory.mkdir()
    large_directory.mkdir()
    for number, image in enumerate(data.x_test):
        Image.fromarray(image).save(small_directory / f"{number}.png")
        for copy in range(10):
            (large_directory / f"{copy}-{number}.png").hardlink_to(
                small_directory / f"{number}.png"
            )
    startup_commands = {
        "import numpy, PIL.Image": lambda: time_python("-c", "import numpy, PIL.Image"),
        "predict, one file": lambda: time_command("predict", path, small_directory / "0.png"),
        "read, one file": lambda: time_command("read", small_directory / "0.png"),
    }
    rounds = [[start()[0] for start in startup_commands.values()] for _ in range(15)]
    for name, times in zip(startup_commands, zip(*rounds, strict=True), strict=True):
        print(f"{name}: {statistics.median(times):.3f} s")
    for count, inputs in (10_000, small_directory), (100_000, large_directory):
        total_seconds, memory = time_command("predict", path, inputs)
        print(f"predict, {count:,} PNG files: {total_seconds:.1f} s, {memory:.0f} MB")


if __name__ == "__main__":
    benchmarks = {"help": time_help, "train": time_train, "predict": time_predict}
    for name in sys.argv[1:] or benchmarks:
        with tempfile.TemporaryDirectory() as directory_name:
            benchmarks[name](Path(directory_name))
