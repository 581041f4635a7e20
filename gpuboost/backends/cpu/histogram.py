"""Sums fixed-point gradients into per-node histograms. Twin: kernels/histogram.cu."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.bins import COLUMN_BINS, BinLayout, BinPage
from gpuboost.backends.contracts.growth import GrowthState
from gpuboost.backends.cpu.packing import Bytes, Chunk, Lanes, Packing, Part, Sums
from gpuboost.backends.cpu.partition import CHUNK_ROWS, THREADED_CHUNK_ROWS, ListedRows
from gpuboost.backends.cpu.split import Fixed, Indices

ABSENT = -1
CHUNK_CELLS = 1 << 15  # rows times columns per call, which keeps the temporaries in cache
PACKED_ROWS = 2048  # with fewer, the calls per column cost more than they save
PART_SUMS = 1 << 19  # of the lanes that are summed together: 8 MB
LEAST_PART_LANES = 4  # each part rounds the gradients again


class HistogramLayout:
    """A histogram is [gradient | hessian][column][bin], with no padding.

    It holds only the columns that its tree may use, in the order that breaks ties, so the first
    of equal candidates is the winner.
    """

    def __init__(self, layout: BinLayout, usable: NDArray[np.bool_] | None = None) -> None:
        by_rank = layout.feature.argsort(kind="stable")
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


@dataclass(frozen=True, eq=False)
class Summation:
    """The listed rows of one tree, and the histograms that they are added to."""

    state: GrowthState
    tree: int
    page: BinPage
    listed: ListedRows
    cells: HistogramLayout
    histograms: Fixed  # the level's, from the tree's first slot on

    @property
    def fills_bins(self) -> bool:
        """Whether there are rows enough to pay for `add_part`'s work on every bin."""
        return self.listed.row_count >= max(PACKED_ROWS, self.listed.slot_count * COLUMN_BINS)

    def fixed_point(self, rows: Indices | slice) -> Sums:
        """gradient + hessian * 1j, each a whole number."""
        state, first_row, tree = self.state, self.page.first_row, self.state.trees[self.tree]
        pairs = state.gradients[state.settings["margin"][self.tree], first_row:].view(np.complex64)[
            :, 0
        ]
        values: Sums = (pairs[rows] if isinstance(rows, slice) else pairs.take(rows)).astype(
            complex
        )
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

    def add_cells(self) -> None:
        """Add every cell straight to its int64 sums."""
        columns, gradient_sums = self.cells.stored_columns, self.histograms.reshape(-1)
        hessian_sums = gradient_sums[self.cells.bin_total :]
        for rows, slots, values in self._chunks(CHUNK_CELLS):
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

    def parts(self, packing: Packing, thread_count: int) -> list[Part]:
        """What holds the tree's columns, divided so that threads can share it."""
        used = (self.cells.start_of_column != ABSENT).tolist()
        lanes = [lane for lane in packing.lanes if any(used[column] for column in lane.columns)]
        width = max((lane.code_count for lane in lanes), default=1)
        most = min(PART_SUMS // (self.listed.slot_count * width), len(lanes) / thread_count)
        count = int(np.ceil(len(lanes) / max(most, LEAST_PART_LANES)))
        return [*packing.entry_lists, *(Lanes(lanes[first::count]) for first in range(count))]

    def add_part(self, threaded: bool, part: Part) -> None:
        """Only for sums below 2**53, which float64 holds exactly."""
        slot_count, bin_total = self.listed.slot_count, self.cells.bin_total
        histograms = self.histograms[:slot_count, : 2 * bin_total].reshape(slot_count, 2, bin_total)
        # A chunk should touch each sum that it brings into the cache more than once.
        size = max(THREADED_CHUNK_ROWS if threaded else CHUNK_ROWS, slot_count * COLUMN_BINS)
        for column, first_bin, sums in part.sum(self._chunks(size), slot_count):
            if (start := self.cells.start_of_column[column]) != ABSENT:
                pairs = sums[:, None, :, None].view(np.float64).swapaxes(1, 3)[..., 0]
                histograms[:, :, start + first_bin :][..., : sums.shape[1]] += pairs.astype(
                    np.int64, order="C"
                )

    def _bins(self, columns: Indices, rows: Indices | slice) -> Bytes:
        assert self.page.columns is not None
        bins: Bytes = self.page.columns
        if isinstance(rows, slice):
            return bins[columns, rows]
        if columns[-1] - columns[0] < len(columns):  # they lie together
            return bins[columns[0] : columns[-1] + 1].take(rows, axis=1, mode="wrap")
        return bins.take(columns[:, None] * self.page.row_count + rows, mode="wrap")

    def _chunks(self, size: int) -> Iterator[Chunk]:
        for first in range(0, self.listed.row_count, size):
            rows, slots = self.listed.chunk(first, size)
            yield rows, slots, self.fixed_point(rows)
