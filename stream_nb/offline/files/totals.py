"""Telling a table's last row of totals from a record that only looks like one."""

import math
import re
from collections import Counter
from collections.abc import Iterator

import numpy as np

from stream_nb.offline.files.chunks import TableChunk

TOTAL = re.compile(r"(?i)(grand )?totals?:?|sum(me)?:?|gesamt:?")
_ROUNDING = 1e-3  # between a stated total and the sum of the cells as they are shown


class ColumnSums:
    """The sums of the columns of numbers that have passed through it."""

    def __init__(self) -> None:
        self._sums: dict[str, float] = {}
        self._addends = Counter[str]()

    def adding(self, chunks: Iterator[TableChunk]) -> Iterator[TableChunk]:
        """Yield the chunks, and add up their numbers."""
        for chunk in chunks:
            for name, column in chunk.columns.items():
                if isinstance(column, np.ndarray):
                    self._sums[name] = self._sums.get(name, 0.0) + float(np.nansum(column))
                    self._addends[name] += int(np.count_nonzero(np.abs(column) > 0))
            yield chunk

    def are_in(self, row: TableChunk) -> bool:
        """Tell whether one of a row's cells is its column's sum. A lone addend proves nothing."""
        (cells,) = row.objects()
        return any(
            isinstance(cell := cells[name], int | float)
            and self._addends[name] > 1
            and math.isclose(cell, total, rel_tol=_ROUNDING)
            for name, total in self._sums.items()
        )
