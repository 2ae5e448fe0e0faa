"""Manifests: tables of image paths, such as ``file,label`` or the output of ``ivnet predict``."""

import filecmp
import glob
import os
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np

from ivnet._imaging.sources import has_image_extension
from ivnet._utils.csv_escape import unescape_formula
from ivnet._utils.errors import ErrorHandler, FileContentError
from ivnet._utils.text import escape_control_characters, truncate_text
from ivnet.datasets._column_roles import is_id_column, is_row_counter
from ivnet.datasets._dataset import Dataset
from ivnet.datasets._images import load_labeled_images
from ivnet.datasets._layout import is_text, normalize_name
from ivnet.datasets._tabular import TabularFile, get_cells

Image = TypeVar("Image")

_PATH_COLUMN_NAMES = ("file", "filename", "path", "input")
# The columns that `ivnet predict` and `ivnet read` write besides the input and its prediction.
_DIAGNOSTIC_COLUMN = re.compile(r"confidence|doubtful|(confidence|label|text)_\d+")
_REVIEW_MANIFEST_PREFIX = '\ufefffile,label\n"'.encode()
# The suffix that browsers append to a download whose name already exists.
_DOWNLOAD_NUMBER = re.compile(r"( ?\(\d+\))+$")
_SAMPLE_PATH_COUNT = 20  # enough to infer the base directory
_MAX_DISPLAYED_PATH_LENGTH = 200  # a cell may hold a whole paragraph


@dataclass(frozen=True)
class ManifestEntry:
    """One row of a manifest. `path` is None if its cell is empty."""

    path: Path | None
    manifest_path: Path
    row: int

    def __fspath__(self) -> str:
        return str(self.path)

    def read_image(self, read_file: Callable[[Path], Image]) -> Image:
        """Return ``read_file(path)``, and add the manifest and row to any error."""
        if self.path is None:
            message = f"{self.manifest_path}: row {self.row} has no path"
            raise FileContentError(escape_control_characters(message))
        try:
            return read_file(self.path)
        except OSError as error:
            path = truncate_text(self.path, _MAX_DISPLAYED_PATH_LENGTH)
            message = f"row {self.row}: {path}: {error.strerror}"
            raise OSError(error.errno, message, str(self.manifest_path)) from error
        except ValueError as error:
            message = f"{self.manifest_path}: row {self.row}: {error}"
            raise FileContentError(escape_control_characters(message)) from error


@dataclass(frozen=True)
class Manifest:
    """A tabular file in which the column at index `path_column` holds image paths."""

    table: TabularFile
    path_column: int

    @classmethod
    def from_table(cls, table: TabularFile) -> Self | None:
        """Return `table` as a manifest, or None if it holds features."""
        keys = list(map(normalize_name, table.layout.names))
        cells = table.layout.sample_cells
        requested = table.options.get("columns")
        if requested is not None and set(map(normalize_name, requested)) <= set(keys):
            return None
        candidates = table.selector.list_columns(include_ids=True)
        label = table.selector.find_label_by_name(candidates)
        path_columns = (c for c in candidates if c != label and _is_path_column(keys[c], cells[c]))
        if (path_column := next(path_columns, None)) is None:
            return None
        manifest = cls(table, path_column)
        other_columns = manifest._list_label_candidates()
        if len(other_columns) == 1 or all(c == label or is_text(cells[c]) for c in other_columns):
            return manifest
        # The numeric columns may be features of the images, or only metadata such as their sizes.
        is_id = is_id_column(keys[path_column], cells[path_column])
        return manifest if not is_id and manifest._find_base_directories() else None

    def read_dataset(
        self, load_file: Callable[[Path], Any], on_error: ErrorHandler, *, allow_empty: bool
    ) -> Dataset:
        """Load every image with its label, which may be empty if `allow_empty`."""
        table = self.table
        _check_latest_download(table.path)
        candidates = self._list_label_candidates()
        column = table.selector.find_label(candidates, accept_only_candidate=True)
        labels = np.concatenate(
            [table.get_labels(c, column, allow_empty=allow_empty) for c in table.iter_chunks()]
        )
        labels = np.array([unescape_formula(label) for label in labels])
        entries = list(self.iter_entries())
        data = load_labeled_images(entries, labels, lambda e: e.read_image(load_file), on_error)
        return replace(data, label_column=table.layout.names[column])

    def iter_entries(self) -> Iterator[ManifestEntry]:
        directory, *alternatives = self._find_base_directories() or [self.table.path.parent]
        if Path() in alternatives:
            warnings.warn(
                f"the paths in {escape_control_characters(self.table.path)} are resolved relative "
                "to that file, though the working directory has other files of the same names",
                stacklevel=2,
            )
        for chunk in self.table.iter_chunks():
            cells = map(str, get_cells(chunk, self.path_column))
            for row, cell in zip(chunk.index, cells, strict=True):
                path = _resolve_path(directory, cell) if cell.strip() else None
                yield ManifestEntry(path, self.table.path, row)

    def is_loadable(self) -> bool:
        """Return whether some column may hold labels, and any of the first files exists."""
        return bool(self._list_label_candidates() and self._find_base_directories())

    def _list_label_candidates(self) -> list[int]:
        names, cells = self.table.layout.names, self.table.layout.sample_cells
        candidates = [
            column
            for column in self.table.selector.list_columns()
            if column != self.path_column
            and not _DIAGNOSTIC_COLUMN.fullmatch(normalize_name(names[column]))
        ]
        non_counters = [column for column in candidates if not is_row_counter(cells[column])]
        label = self.table.selector.find_label_by_name(candidates)
        return non_counters if non_counters and label is None else candidates

    def _find_base_directories(self) -> list[Path]:
        """Return the directories in which the most sampled paths exist, the most likely first."""
        directories = [self.table.path.parent]
        # Paths in a prediction file are relative to the working directory of the command.
        if normalize_name(self.table.layout.names[self.path_column]) == "input":
            directories += [Path(), *directories[0].resolve().parents]
        cells = self.table.layout.sample_cells[self.path_column][:_SAMPLE_PATH_COUNT]
        # So are those from a review page, whose manifest is saved in the download directory.
        if all(cell.startswith("./") for cell in cells):
            directories.append(Path())
        directory_by_files: dict[frozenset[Path], Path] = {}
        for directory in directories:
            paths = filter(os.path.exists, (_resolve_path(directory, cell) for cell in cells))
            directory_by_files.setdefault(frozenset(path.resolve() for path in paths), directory)
        max_count = max(map(len, directory_by_files))
        return [path for files, path in directory_by_files.items() if len(files) == max_count > 0]


def _resolve_path(directory: Path, cell: str) -> Path:
    name = unescape_formula(cell.strip())
    # Convert Windows separators. Unlike os.path.exists, Path.exists raises for an overlong name.
    if "\\" in name and not os.path.exists(directory / name):  # noqa: PTH110
        name = name.replace("\\", "/")
    return directory / name


def _check_latest_download(path: Path) -> None:
    """Raise `ValueError` if a review page has saved a newer manifest under a numbered name."""
    if not _is_review_manifest(path):
        return
    stem = _DOWNLOAD_NUMBER.sub("", path.stem)
    newer_files = [
        file
        for file in path.parent.glob(f"{glob.escape(stem)}*).csv")
        if _DOWNLOAD_NUMBER.sub("", file.stem) == stem
        and _is_review_manifest(file)
        and file.stat().st_mtime_ns > path.stat().st_mtime_ns
    ]
    latest = max(newer_files, key=lambda file: file.stat().st_mtime_ns, default=None)
    if latest and not filecmp.cmp(path, latest, shallow=False):
        raise ValueError(
            f"was saved again later, as {latest.name!r}; pass that file, or rename one of the two"
        )


def _is_review_manifest(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return file.read(len(_REVIEW_MANIFEST_PREFIX)) == _REVIEW_MANIFEST_PREFIX
    return False


def _is_path_column(name: str, cells: list[str]) -> bool:
    cells = cells[:_SAMPLE_PATH_COUNT]
    if name in _PATH_COLUMN_NAMES and is_text(cells):
        return True
    return 2 * sum(map(has_image_extension, cells)) > len(cells)
