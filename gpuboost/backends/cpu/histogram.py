"""Sums fixed-point gradients into per-node histograms. Twin: kernels/histogram.cu.

`Summation.add_cells` serves every case. cpu/packing.py reaches the same sums faster on large nodes.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.bins import BinLayout, BinPage
from gpuboost.backends.contracts.growth import GrowthState
from gpuboost.backends.cpu.partition import ListedRows
from gpuboost.backends.cpu.split import Fixed, Indices

Bytes: TypeAlias = NDArray[np.uint8]
Sums: TypeAlias = NDArray[np.complex128]  # gradient + hessian * 1j, each a whole number

ABSENT = -1
CHUNK_CELLS = 1 << 15  # rows times columns per call, which keeps the temporaries in cache


class HistogramLayout:
    """A histogram is [kind of sum][column][bin], with no padding.

    It holds only the columns that its tree may use, in the order that breaks ties, so the first
    of equal candidates is the winner.
    """

    def __init__(self, layout: BinLayout, usable: NDArray[np.bool_] | None = None) -> None:
        by_rank = layout.by_rank
        self.tie_ranks = np.arange(len(by_rank)) if usable is None else usable[by_rank].nonzero()[0]
        self.columns = by_rank[self.tie_ranks]
        self.stored_columns = np.sort(self.columns)  # in the order of a page
        self.has_unordered = bool(layout.unordered[self.columns].any())
        self.bin_counts = layout.bin_count[self.columns]
        self.ends = self.bin_counts.cumsum()
        self.starts = self.ends - self.bin_counts
        self.bin_total = int(self.ends[-1])
        self.place_of_cell = np.arange(len(self.columns)).repeat(self.bin_counts)
        self.start_of_column = np.full(layout.column_count, ABSENT)
        self.start_of_column[self.columns] = self.starts

    @property
    def bin_of_cell(self) -> Indices:
        bins: Indices = np.arange(self.bin_total) - self.starts[self.place_of_cell]
        return bins


@dataclass(frozen=True, eq=False)
class Summation:
    """The listed rows of one tree, and the histograms that they are added to."""

    state: GrowthState
    tree: int
    page: BinPage
    listed: ListedRows
    cells: HistogramLayout
    histograms: Fixed  # the level's, from the tree's first slot on

    @cached_property
    def counts_rows(self) -> bool:
        return bool(self.state.settings["counts_rows"][self.tree])

    def add_cells(self) -> None:
        """Add every cell straight to its int64 sums."""
        columns, gradient_sums = self.cells.stored_columns, self.histograms.reshape(-1)
        hessian_sums = gradient_sums[self.cells.bin_total :]
        counts = hessian_sums[self.cells.bin_total :]
        for rows, slots, values in self.chunks(CHUNK_CELLS):
            width = min(CHUNK_CELLS // len(values), len(columns))
            repeated = np.empty((2, width, len(values)), np.int64)
            repeated[0], repeated[1] = values.real.astype(np.int64), values.imag.astype(np.int64)
            gradient, hessian = repeated.reshape(2, -1)
            for first in range(0, len(columns), width):
                some = columns[first : first + width]
                cells = self._bins(some, rows).astype(np.intp)
                cells += self.cells.start_of_column[some][:, None]
                if slots is not None:
                    cells += slots * self.histograms.shape[1]
                np.add.at(gradient_sums, cells.reshape(-1), gradient[: cells.size])
                np.add.at(hessian_sums, cells.reshape(-1), hessian[: cells.size])
                if self.counts_rows:
                    np.add.at(counts, cells.reshape(-1), 1)

    def chunks(self, size: int) -> Iterator[tuple[Indices | slice, Indices | None, Sums]]:
        """Rows of the page, the slot of each (None if there is only one), and their values."""
        for first in range(0, self.listed.row_count, size):
            rows, slots = self.listed.chunk(first, size)
            yield rows, slots, self._fixed_point(rows)

    def _fixed_point(self, rows: Indices | slice) -> Sums:
        state, first_row, tree = self.state, self.page.first_row, self.state.trees[self.tree]
        gradients = state.gradients[state.settings["margin"][self.tree]]
        pairs = gradients[first_row:].view(np.complex64)[:, 0]
        pairs = pairs[rows] if isinstance(rows, slice) else pairs.take(rows)
        values: Sums = pairs.astype(np.complex128)
        gradient, hessian = values.real, values.imag
        if state.weights is not None:
            weights = state.weights[first_row:][rows]
            gradient *= weights
            hessian *= weights
        gradient *= 2.0 ** int(tree["gradient_shift"])
        hessian *= 2.0 ** int(tree["hessian_shift"])
        np.maximum(hessian, 1.0, out=hessian)
        np.rint(values.view(np.float64), out=values.view(np.float64))
        return values

    def _bins(self, columns: Indices, rows: Indices | slice) -> Bytes:
        assert self.page.columns is not None
        bins: Bytes = self.page.columns
        if isinstance(rows, slice):
            return bins[columns, rows]
        if columns[-1] - columns[0] < len(columns):  # they lie together
            return bins[columns[0] : columns[-1] + 1].take(rows, axis=1, mode="wrap")
        return bins.take(columns[:, None] * self.page.row_count + rows, mode="wrap")
