"""Filled tables and their labels, as a labelled data set."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import compress, product
from pathlib import Path
from typing import Unpack

import numpy as np

from ivnet._utils.errors import raise_error
from ivnet._utils.text import format_count, format_list
from ivnet._utils.types import Array, StrPath
from ivnet._validation.checks import require
from ivnet.datasets import Dataset, TableOptions, read_label_grid
from ivnet.pages._reading import CELL_KEYS, SelectedCells, TableSelection, iter_tables


@dataclass(frozen=True)
class CellLabels:
    """The labels of table cells.

    Attributes
    ----------
    path : path
        A text table or workbook in the tables' own layout, or a corrected list of cells.
    selection : TableSelection
    """

    path: StrPath
    selection: TableSelection = field(default_factory=TableSelection)

    def load_cells(
        self, pages: StrPath, n_jobs: int | None = None, **options: Unpack[TableOptions]
    ) -> tuple[Dataset, dict[str, str]]:
        """Return the cells on `pages` that have writing and a label, and their patterns by name.

        `options` are the `ivnet.datasets.TableOptions` of the file of labels.
        """
        grid = read_label_grid(Path(self.path), options)
        # Every page must be readable, or the labels would shift.
        tables = list(iter_tables(pages, self.selection, n_jobs, raise_error))
        if grid.shape[1] > len(CELL_KEYS) and tuple(grid[0, : len(CELL_KEYS)]) == CELL_KEYS:
            table_labels = _look_up_labels(grid, tables, Path(self.path).parent)
        elif not (table_labels := _split_grid(grid, tables)):
            shapes = sorted({f"{len(cells.rows)} × {len(cells.columns)}" for cells in tables})
            raise ValueError(
                f"{self.path} has {grid.shape[0]} × {grid.shape[1]} cells, but {pages} has "
                f"{format_count(len(tables), 'table')} of {' or '.join(shapes)} (rows × columns)"
            )
        labels = np.concatenate(table_labels)
        names = np.array([name for cells in tables for name in cells.names], object)
        is_filled, is_labelled = np.concatenate([cells.is_filled for cells in tables]), labels != ""
        for missing, is_present in ("writing", is_filled), ("label", is_labelled):
            if skipped := names[(is_filled | is_labelled) & ~is_present].tolist():
                message = f"skipped {format_count(len(skipped), 'cell')} with no {missing}"
                warnings.warn(f"{message}: {format_list(skipped, 3)}", stacklevel=2)
        is_usable = is_filled & is_labelled
        require(is_usable.any(), f"no cell of {pages} has both writing and a label")
        images, patterns = list[Array](), dict[str, str]()
        for cells in tables:
            images += list(cells.to_dataset(cells.is_filled).samples)
            patterns |= cells.get_patterns(self.selection)
        images = list(compress(images, is_labelled[is_filled]))
        return Dataset(images, labels[is_usable], names[is_usable].tolist(), "images"), patterns


def _look_up_labels(
    cell_list: Array, tables: Sequence[SelectedCells], directory: Path
) -> list[Array]:
    """Return each table's labels, from a list with the columns `CELL_KEYS` and then the label."""
    records = cell_list[1:, : len(CELL_KEYS) + 1].tolist()
    # As in a list of images, a path is relative to the list, or else to the working directory.
    files = {file for file, *_ in records}
    bases = {file: directory if (directory / file).exists() else Path() for file in files}
    paths = {file: (base / file).resolve() for file, base in bases.items()}
    labels = {(paths[file], *position): label for file, *position, label in records}

    def get_table_labels(cells: SelectedCells) -> Array:
        table_key = Path(cells.file).resolve(), str(cells.page), str(cells.number)
        positions = zip(*((indices + 1).astype(str) for indices in cells.positions), strict=True)
        return np.array([labels.get((*table_key, *position), "") for position in positions])

    return [get_table_labels(cells) for cells in tables]


def _split_grid(grid: Array, tables: Sequence[SelectedCells]) -> list[Array]:
    """Return each table's labels, or an empty list if the shapes differ.

    The grid holds the labels of all tables in turn, or else those that they share. It covers the
    selected cells, or else all cells.
    """
    selected_masks = [cells.is_filled.reshape(len(cells.rows), -1) for cells in tables]
    whole_masks = [~cells.table.is_empty for cells in tables]
    # Empty columns on the left may be the table's own, or a margin in the spreadsheet.
    grids = grid, grid[:, (grid != "").any(axis=0).argmax() :]
    for labels, is_whole, is_shared in product(grids, [False, True], [False, True]):
        masks = whole_masks if is_whole else selected_masks
        first_rows = np.cumsum([len(mask) for mask in masks[:-1]], dtype=int)
        blocks = [labels] * len(tables) if is_shared else np.split(labels, first_rows)
        if all(map(_has_matching_shape, blocks, masks)):
            pairs = zip(tables, map(_resize_block, blocks, masks), strict=True)
            return [block[cells.positions] if is_whole else block.ravel() for cells, block in pairs]
    return []


def _has_matching_shape(labels: Array, is_filled: Array) -> bool:
    """Compare the shapes, allowing for the trailing empty cells that a spreadsheet omits."""
    (height, width), (rows, columns) = is_filled.shape, labels.shape
    is_within = rows <= height and (labels[:, width:] == "").all()
    return bool(is_within and is_filled[:rows, :columns].sum() == is_filled.sum())


def _resize_block(labels: Array, is_filled: Array) -> Array:
    height, width = is_filled.shape
    return np.pad(labels, [(0, height), (0, width)], constant_values="")[:height, :width]
