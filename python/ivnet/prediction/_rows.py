"""Lays out predictions as the rows of a table."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ivnet._estimator.predictions import TopKPredictions
from ivnet.output import Rows, Value
from ivnet.prediction._predictor import DEFAULT_THRESHOLD


class RowFormat(NamedTuple):
    """The columns of a table of results, as `ivnet.output.open_row_writer` takes them.

    Attributes
    ----------
    result_name : str
        The name of the column of results, such as "label" or "text".
    top : int
        The number of results for each input.
    cut_off : float or None
        If given, a column flags the results with a lower confidence.
    """

    result_name: str
    top: int
    cut_off: float | None

    @property
    def threshold(self) -> float:
        """The confidence below which a workbook highlights a result."""
        return DEFAULT_THRESHOLD if self.cut_off is None else self.cut_off

    def build_header(self, *key_names: str) -> list[str]:
        """Return the column names. `key_names` are those that identify an input."""
        flag = [] if self.cut_off is None else ["doubtful"]
        names = self.result_name, "confidence"
        others = [f"{name}_{rank}" for rank in range(2, self.top + 1) for name in names]
        return [*key_names, *names, *flag, *others]

    def build_rows(self, key_columns: Sequence[Sequence[Value]], top_k: TopKPredictions) -> Rows:
        """Return a row for each input, which starts with its values in `key_columns`."""
        columns: list[Sequence[Value]] = []
        for labels, confidences in zip(*(ranked.T.tolist() for ranked in top_k), strict=True):
            columns += labels, confidences
        is_low = top_k.confidences < self.threshold
        if self.cut_off is not None:
            columns.insert(2, is_low.tolist())
        highlighted = [(row, len(key_columns)) for row in np.flatnonzero(is_low).tolist()]
        return Rows(list(zip(*key_columns, *columns, strict=True)), highlighted)
