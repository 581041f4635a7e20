"""Sums the stored entries of a sparse table into histograms. Twin: kernels/entries.cu."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.entries import KEY_BIN_MASK, KEY_RANK_SHIFT, Entries
from gpuboost.backends.cpu.histogram import HistogramLayout, Summation
from gpuboost.backends.cpu.split import Fixed, Indices
from gpuboost.model.forest import joined_ranges, starts_of
from gpuboost.numerics.ragged import balanced_runs

CHUNK_ENTRIES = 1 << 18  # the least in one product; its copies stay in cache


@dataclass(frozen=True, eq=False)
class EntryCells:
    """The entries as a matrix of ones [rows, cells], whose product with gradients sums them."""

    entries: Entries
    every_column: HistogramLayout

    @cached_property
    def _matrix(self) -> Any:
        from scipy.sparse import csr_array  # slow to import

        keys, starts = self.entries.keys, self.entries.row_starts
        index = np.int32 if len(keys) < 1 << 31 else np.int64
        cells = np.empty(len(keys), index)
        for first in range(0, len(keys), CHUNK_ENTRIES):
            cells[first:][:CHUNK_ENTRIES] = self._cells(keys[first:][:CHUNK_ENTRIES])
        shape = len(starts) - 1, self.every_column.bin_total
        return csr_array((np.ones(len(keys), np.int8), cells, starts.astype(index)), shape)

    @cached_property
    def _absent_cells(self) -> Indices:
        return self._cells(np.sort(self.entries.absent_keys))

    def _cells(self, keys: NDArray[np.uint32]) -> Indices:
        cells: Indices = self.every_column.starts.take(keys >> KEY_RANK_SHIFT)
        cells += keys & KEY_BIN_MASK
        return cells

    def add(self, summation: Summation) -> None:
        """The absent entries' bin gets what is left of the node's total."""
        cells, every = summation.cells, self.every_column
        own: Indices | slice = slice(None)
        if cells is not every:
            own = joined_ranges(every.starts[cells.tie_ranks], cells.bin_counts)
        for slot, rows, values in _by_slot(summation):
            histogram = summation.histograms[slot, : len(values) * cells.bin_total]
            for run in self._chunks(rows):
                ones = self._matrix[rows[run]].T
                for totals, kind in zip(histogram.reshape(len(values), -1), values, strict=True):
                    sums = ones @ kind[run]
                    # The running sum may wrap, which leaves its differences exact.
                    stored = np.diff(sums.cumsum()[every.ends - 1], prepend=0)
                    sums[self._absent_cells] += kind[run].sum() - stored
                    totals += sums[own]

    def _chunks(self, rows: Indices) -> list[slice]:
        """Each is large enough to repay a pass over the cells."""
        starts = self.entries.row_starts
        size = max(CHUNK_ENTRIES, 8 * self.every_column.bin_total)
        return balanced_runs(starts_of(starts[rows + 1] - starts[rows]), size)


def _by_slot(summation: Summation) -> Iterator[tuple[int, Indices, Fixed]]:
    """Each slot that has rows, with those and their values [kinds of sum, rows]."""
    for listed, slots, pairs in summation.chunks(max(summation.listed.row_count, 1)):
        rows = np.arange(len(pairs)) if isinstance(listed, slice) else listed
        values = np.ones((3 if summation.counts_rows else 2, len(pairs)), np.int64)
        values[0], values[1] = pairs.real, pairs.imag
        if slots is None:
            yield 0, rows, values
            continue
        order = slots.astype(np.uint16).argsort(kind="stable")
        for slot, (start, stop) in enumerate(pairwise([0, *np.bincount(slots).cumsum()])):
            if start < stop:
                yield slot, rows[order[start:stop]], values.take(order[start:stop], axis=1)
