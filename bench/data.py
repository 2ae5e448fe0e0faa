"""The public data sets of the benchmarks. IVNET_DATA names the directory that holds them.

It holds mnist/ (the four IDX files), letter.csv, the archives usps.npz, signs.npz and omniglot.npz,
and meters/, photos/, cheques/, boxes/, registers/, names/, plates/ and displays/, each with
train.csv and test.csv.
For tables it holds grids/, with train.csv, and sheets/, with 1.png to 4.png.
Fashion-MNIST is read from fashion-mnist/ there, or else from Debian's dataset-fashion-mnist.
"""

import os
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ivnet import datasets


class Split(NamedTuple):
    x_train: np.ndarray
    y_train: np.ndarray
    x_test: np.ndarray
    y_test: np.ndarray

    def flatten_samples(self):
        return self._replace(
            x_train=self.x_train.reshape(len(self.x_train), -1),
            x_test=self.x_test.reshape(len(self.x_test), -1),
        )


def get_data_directory():
    return Path(os.environ["IVNET_DATA"])


@cache
def _load_split(path):
    train, test = (
        datasets.load(path, split=split, colour=True, max_side=512) for split in ("train", "test")
    )
    names = sorted({*train.labels, *test.labels}, key=lambda name: (len(name), name))
    y_train, y_test = (
        np.array([names.index(name) for name in dataset.labels]) for dataset in (train, test)
    )
    return Split(train.samples, y_train, test.samples, y_test)


def select_first_per_class(labels, count):
    """Return the indices of each class's first `count` samples, in their original order."""
    return np.sort(np.concatenate([np.flatnonzero(labels == c)[:count] for c in np.unique(labels)]))


def _select_subset(split, n, held_out):
    """Select `n / 10` per class. With `held_out`, test on the last 10,000 training images."""
    x, y = split.x_train, split.y_train
    if held_out:
        x, y, split = x[:-10_000], y[:-10_000], Split(x, y, x[-10_000:], y[-10_000:])
    indices = select_first_per_class(y, n // 10) if n < len(y) else slice(None)
    return split._replace(x_train=x[indices], y_train=y[indices])


def load_mnist(n=60_000, held_out=False):
    return _select_subset(_load_split(get_data_directory() / "mnist"), n, held_out)


def load_fashion(n=60_000, held_out=False):
    directory = get_data_directory() / "fashion-mnist"
    return _select_subset(
        _load_split(directory if directory.exists() else Path("/usr/share/datasets/fashion-mnist")),
        n,
        held_out,
    )


def load_usps():
    return _load_split(get_data_directory() / "usps.npz")


def load_images(name):
    """Load one of meters, photos, signs and omniglot."""
    path = get_data_directory() / name
    return _load_split(path if path.exists() else path.with_suffix(".npz"))


@cache
def load_fields(name, n=None):
    """Load a set of fields, with the first `n` training fields."""
    train, test = (
        datasets.load(get_data_directory() / name, split=split, colour=False)
        for split in ("train", "test")
    )
    return Split(list(train.samples[:n]), train.labels[:n], list(test.samples), test.labels)


def load_letter():
    table = datasets.load(get_data_directory() / "letter.csv", label_column="Letter")
    x, y = np.asarray(table.samples, np.float64), table.labels
    return Split(x[:16_000], y[:16_000], x[16_000:], y[16_000:])
