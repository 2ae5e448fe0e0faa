"""Assigns a role to each column of a tabular file: label, feature, pixel or row ID.

Rows are often sorted by class, so a row ID that is used as a feature would leak the labels.
"""

import math
import re
import warnings
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from ivnet._utils.errors import AmbiguousInputError, AmbiguousInputWarning
from ivnet._utils.text import format_list, normalize_text
from ivnet.datasets._layout import LABEL_NAMES, TableLayout, is_text, normalize_name
from ivnet.datasets._tabular_sources import TableOptions

IGNORE_HINT = "leave the column out"

_NUMBERED_PIXEL = re.compile(r"(?:pixel|pix|px)[ _.]?(\d{1,9})", re.IGNORECASE)
_ROW_AND_COLUMN_PIXEL = re.compile(r"(?:pixel_)?(\d{1,9})[x_](\d{1,9})", re.IGNORECASE)
# Spreadsheets and pandas append ".1" to a duplicate name.
_ID_NAME = re.compile(r"(id|unnamed: 0|level_0)(\.\d+)*", re.IGNORECASE)
# These may also name a feature or a label, such as a UV index or a class_id. They include the empty
# name, which pandas and R give to their row numbers.
_AMBIGUOUS_ID_NAME = re.compile(
    r"""(index | idx | unnamed:\ \d+)? (\.\d+)* | \# | .*[\W_]id | id[\W_].* | .*(?-i:[a-z]I[Dd])
    | (sample|specimen|row|record|case|observation|serial) [\W_]* (id|idx|index|no|nr|num|number)\.?
    """,
    re.IGNORECASE | re.VERBOSE,
)
_INTEGER = re.compile(r"(\d{1,18})(?:[.,]0)?")
_FRACTION = re.compile(r"[-+]?\d*[.,]0*[1-9]\d*")
_MIN_COUNTER_FRACTION = 0.9  # tolerates a few deleted or duplicated rows
_MIN_COUNTER_ROWS = 10  # a measurement may be 1, 2, 3 in a few rows
_MIN_SHUFFLED_COUNTER_ROWS = 20  # fewer small integers may be distinct by chance
_MIN_OFFSET_COUNTER_ROWS = 100  # shorter ranges that start above 1 are often years or ages


@dataclass(frozen=True)
class ColumnRoles:
    """The 0-based indices of the label and feature columns."""

    label: int | None
    features: list[int]
    feature_names: tuple[str, ...]  # spelled as in the `columns` option, if it is set
    image_shape: tuple[int, int] | None
    id_names: tuple[str, ...]


class ColumnSelector:
    """Selects columns by their names, their sampled cells and the user's options."""

    def __init__(self, layout: TableLayout, options: TableOptions) -> None:
        self._names = layout.names
        self._cells = layout.sample_cells
        self._has_header = layout.has_header
        self._options = options

    def assign_roles(self, *, require_label: bool) -> ColumnRoles:
        requested = self._options.get("columns")
        infer_features = requested is None
        if not (infer_features or self._has_header):
            raise ValueError("has no header, so its columns cannot be matched by name")
        if require_label and infer_features:  # Only training data must have every ignored column.
            _find_columns(self._names, self._get_ignored_names())
        names = [] if requested is None else [normalize_text(name) for name in requested]
        features = _find_columns(self._names, names)
        candidates = sorted(set(self.list_columns()) - set(features))
        label: int | None
        if require_label:
            label = self.find_label(candidates, accept_only_candidate=not infer_features)
        elif (label := self.find_label_by_name(candidates)) is None and infer_features:
            label = self._find_text_column(candidates)

        id_names: tuple[str, ...] = ()
        if infer_features:
            features = [column for column in candidates if column != label]
            self._check_row_counters(features)
            id_names = self._find_id_names(label)
            names = [self._names[column] for column in features]
        if not features:
            raise AmbiguousInputError(
                "has no feature columns; separate cells by commas, semicolons, tabs, bars or "
                "spaces, or specify the separator",
                "separator",
            )
        if label in features:
            raise ValueError(f"column {self._names[label]!r} cannot be both label and feature")
        _find_columns(names, names)  # raises for a duplicate name
        order, image_shape = _infer_pixel_grid(names)
        sorted_names = tuple(names[i] for i in order)
        return ColumnRoles(label, [features[i] for i in order], sorted_names, image_shape, id_names)

    def list_columns(self, *, include_ids: bool = False) -> list[int]:
        """Return all columns except ignored ones, unnamed empty ones and, by default, row IDs."""
        ignored = set(map(normalize_name, self._get_ignored_names()))
        return [
            column
            for column, name in enumerate(self._names)
            if (name or self._cells[column])
            and normalize_name(name) not in ignored
            and (include_ids or not self._is_id(column))
        ]

    def find_label_by_name(self, candidates: list[int]) -> int | None:
        """Return `label_column` if it exists, or else the only candidate in `LABEL_NAMES`."""
        name = self._options.get("label_column")
        if name is not None and normalize_name(name) in map(normalize_name, self._names):
            return _find_columns(self._names, [name])[0]
        matches = self._match_label_names(candidates)
        return matches[0] if len(matches) == 1 else None

    def find_label(self, candidates: list[int], *, accept_only_candidate: bool) -> int:
        """Return the label column, or raise `ValueError` if it is missing or ambiguous."""
        names = self._names
        if (name := self._options.get("label_column")) is not None:
            return _find_columns(names, [name])[0]
        if len(matches := self._match_label_names(candidates)) == 1:
            return matches[0]
        if accept_only_candidate and len(candidates) == 1:
            return candidates[0]
        if not matches and (column := self._find_text_column(candidates)) is not None:
            cells = self._cells[column]
            if len(set(cells)) < len(cells):  # Unique strings are sample names, not labels.
                return column
        hint = format_list(names) if self._has_header else f"1 to {len(names)} (there is no header)"
        parameters = ["label_column"]
        if has_several_text_columns := sum(is_text(self._cells[c]) for c in candidates) > 1:
            parameters.append("ignore_columns")
            hint += f"; if one holds comments, {IGNORE_HINT}"
        if has_several_text_columns or len(names) == 1:
            parameters.append("separator")
            hint += "; if these are not its columns, specify the separator"
        raise AmbiguousInputError(
            f"cannot tell which column holds the labels; choose one of {hint}", *parameters
        )

    def _get_ignored_names(self) -> list[str]:
        if (names := self._options.get("ignore_columns")) is None:
            return []
        return [names] if isinstance(names, str) else list(names)

    def _is_id(self, column: int) -> bool:
        name = self._names[column]
        return bool(name or column == 0) and is_id_column(name, self._cells[column])

    def _match_label_names(self, candidates: list[int]) -> list[int]:
        return [c for c in candidates if normalize_name(self._names[c]) in LABEL_NAMES]

    def _find_text_column(self, candidates: list[int]) -> int | None:
        """Return the only text column, if it is the first or last of the non-empty candidates."""
        non_empty = [column for column in candidates if self._cells[column]]
        matches = [column for column in non_empty if is_text(self._cells[column])]
        if len(matches) == 1 and matches[0] in (non_empty[0], non_empty[-1]):
            return matches[0]
        return None

    def _check_row_counters(self, features: list[int]) -> None:
        """Reject a column that counts the rows: it may be a feature, or it may leak the labels."""
        counters = [self._names[c] for c in features if is_row_counter(self._cells[c])]
        if len(counters) in (0, len(features)):
            return
        message = f"column {format_list(counters)} counts the rows; "
        if self._has_header:
            message += f"if it is a feature, list the feature columns, or else {IGNORE_HINT}"
            raise AmbiguousInputError(message, "columns", "ignore_columns")
        # Without a header, no option can confirm the column as a feature.
        message += f"unless it is a feature, {IGNORE_HINT}"
        warnings.warn(AmbiguousInputWarning(message, "ignore_columns"), stacklevel=2)

    def _find_id_names(self, label: int | None) -> tuple[str, ...]:
        """Return the names of the ID columns. Warn about numeric IDs that are not consecutive."""
        columns = [c for c in self.list_columns(include_ids=True) if c != label and self._is_id(c)]
        for column in columns:
            if not (is_text(self._cells[column]) or _is_consecutive(self._cells[column])):
                message = (
                    f"column {self._names[column]!r} is read as row IDs, and not as a feature; "
                    "to keep it, list the feature columns"
                )
                warnings.warn(AmbiguousInputWarning(message, "columns"), stacklevel=2)
        return tuple(self._names[column] for column in columns)


def is_id_column(name: str, cells: list[str]) -> bool:
    """Return whether `name` denotes row IDs, and `cells` are consistent with that."""
    is_unambiguous = _ID_NAME.fullmatch(name)
    if not (is_unambiguous or _AMBIGUOUS_ID_NAME.fullmatch(name)):
        return False
    if any(map(_FRACTION.fullmatch, cells)):  # a refractive index, or an inner diameter
        return False
    if is_unambiguous or not cells or 2 * len(set(cells)) > len(cells):
        return True
    # Concatenated files have duplicate IDs, because the counter restarts.
    return _has_unit_steps(_parse_integers(cells))


def is_row_counter(cells: list[str]) -> bool:
    """Return whether `cells` are consecutive integers, too many to be a coincidence."""
    if len(cells) < _MIN_COUNTER_ROWS or len(set(cells)) < _MIN_COUNTER_FRACTION * len(cells):
        return False
    values = _parse_integers(cells)
    if len(values) >= _MIN_SHUFFLED_COUNTER_ROWS:
        values.sort()
    return _has_unit_steps(values) and (values[0] <= 1 or len(values) >= _MIN_OFFSET_COUNTER_ROWS)


def _is_consecutive(cells: list[str]) -> bool:
    """Return whether `cells` are distinct integers that fill a range, in any order."""
    values = set(_parse_integers(cells))
    value_range = max(values, default=0) - min(values, default=0)
    return len(values) == len(cells) and value_range < len(cells)


def _parse_integers(cells: list[str]) -> list[int]:
    """Return `cells` as integers, or an empty list if any is not an integer."""
    values = [int(match[1]) for match in map(_INTEGER.fullmatch, cells) if match]
    return values if len(values) == len(cells) else []


def _has_unit_steps(values: list[int]) -> bool:
    unit_step_count = sum(b - a == 1 for a, b in pairwise(values))
    return unit_step_count >= _MIN_COUNTER_FRACTION * (len(values) - 1) > 0


def _find_columns(names: list[str], requested: Sequence[str]) -> list[int]:
    """Return the index in `names` of each requested name. An exact match precedes another case."""
    columns_by_key = defaultdict(list)
    for column, name in enumerate(names):
        columns_by_key[normalize_name(name)].append(column)
    if missing := [name for name in requested if normalize_name(name) not in columns_by_key]:
        raise ValueError(f"has no column {format_list(missing)}; it has {format_list(names)}")
    spellings = set(map(normalize_text, requested))
    columns = []
    for name in map(normalize_text, requested):
        candidates = columns_by_key[normalize_name(name)]
        exact_matches = [c for c in candidates if names[c] == name]
        # If both x and X are requested, neither may substitute for the other.
        matches = exact_matches or [c for c in candidates if names[c] not in spellings]
        if len(matches) != 1:
            raise ValueError(f"has {'several columns' if matches else 'no column'} named {name!r}")
        columns += matches
    return columns


def _infer_pixel_grid(names: list[str]) -> tuple[list[int], tuple[int, int] | None]:
    """Return the column order, and the image shape if all names are like ``pixel12`` or ``3x7``."""
    for pattern in (_NUMBERED_PIXEL, _ROW_AND_COLUMN_PIXEL):
        matches = map(pattern.fullmatch, names)
        positions = [tuple(map(int, match.groups())) for match in matches if match]
        if len(positions) < len(names):
            continue
        if pattern is _NUMBERED_PIXEL:
            height = width = math.isqrt(len(names))
        else:
            height, width = (len(set(axis)) for axis in zip(*positions, strict=True))
        if height * width == len(names) and min(height, width) > 1:
            return sorted(range(len(names)), key=positions.__getitem__), (height, width)
    return list(range(len(names))), None
