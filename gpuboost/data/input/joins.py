"""Tables made of other tables, side by side or one below another."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.data.input.tables import DenseTable, HostTable, Indices, Table, as_index


class JoinedTable(HostTable):
    """Each part comes with the positions that its features take."""

    column_major = True

    def __init__(self, parts: Sequence[tuple[Table, Sequence[int]]]) -> None:
        self._parts = [(table.on_host(), np.array(places, np.int64)) for table, places in parts]
        self.row_count = parts[0][0].row_count
        self.feature_count = sum(table.feature_count for table, _ in parts)
        self.dtype = np.result_type(*(table.dtype for table, _ in parts))

    def fill(self, out: NDArray[Any], start: int) -> None:
        for table, places in self._parts:
            if len(places):
                part = np.empty((len(out), len(places)), out.dtype, "F")
                table.fill(part, start)
                out[:, places] = part

    def take(self, rows: Indices) -> Table:
        return JoinedTable([(table.take(rows), places.tolist()) for table, places in self._parts])

    def with_missing(self, missing: float) -> Table:
        return JoinedTable([(t.with_missing(missing), at.tolist()) for t, at in self._parts])

    def select(self, features: Indices) -> Table:
        new_place = np.full(self.feature_count, -1)
        new_place[as_index(features)] = np.arange(len(features))
        parts = []
        for table, places in self._parts:
            kept = np.flatnonzero(new_place[places] >= 0)
            parts.append((table.select(kept), new_place[places[kept]].tolist()))
        return JoinedTable(parts)


class StackedTable(HostTable):
    """The rows of each part in turn."""

    def __init__(self, parts: Sequence[Table]) -> None:
        self._parts = [table.on_host() for table in parts]
        self._starts = list(accumulate((table.row_count for table in parts), initial=0))
        self.row_count, self.feature_count = self._starts[-1], parts[0].feature_count
        self.dtype = np.result_type(*{table.dtype for table in parts})

    def fill(self, out: NDArray[Any], start: int) -> None:
        for table, first in zip(self._parts, self._starts, strict=False):
            low, high = max(start, first), min(start + len(out), first + table.row_count)
            if low < high:
                table.fill(out[low - start : high - start], low - first)

    def take(self, rows: Indices) -> Table:
        return DenseTable(self.copied()).take(rows)

    def select(self, features: Indices) -> Table:
        return StackedTable([table.select(features) for table in self._parts])


def stacked(parts: Sequence[Table]) -> Table:
    return parts[0] if len(parts) == 1 else StackedTable(parts)
