"""Readers for image directories, manifests, IDX files, NumPy files and tabular files.

`load` reads labeled data in any of these formats, and `iter_inputs` streams unlabeled inputs.
Invalid content raises `ValueError`, and a missing file `OSError`; both name the file.
Pillow and pandas are imported only when an image or a tabular file is read.
"""

from ivnet.datasets._arrays import read_idx, read_idx_dataset, read_npz
from ivnet.datasets._dataset import Dataset, Split, drop_samples as drop_samples
from ivnet.datasets._images import (
    LazyImage,
    get_split_directory as get_split_directory,
    iter_image_files as iter_image_files,
    read_image,
    read_image_folder,
)
from ivnet.datasets._load import iter_inputs, load, map_inputs as map_inputs
from ivnet.datasets._tabular import (
    read_label_grid as read_label_grid,
    read_lines as read_lines,
    read_table,
)
from ivnet.datasets._tabular_sources import TableOptions

__all__ = [
    "Dataset",
    "LazyImage",
    "Split",
    "TableOptions",
    "iter_inputs",
    "load",
    "read_idx",
    "read_idx_dataset",
    "read_image",
    "read_image_folder",
    "read_npz",
    "read_table",
]
