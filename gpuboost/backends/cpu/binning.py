"""From raw values to bins. Twin: kernels/binning.cu."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.bins import (
    COLUMN_BINS,
    BinLayout,
    Binner,
    BinPage,
    MissedValues,
    Watch,
)
from gpuboost.backends.contracts.features import DeviceCells, FeatureChunk, HostRows, SparseRows
from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.cpu import cuts, features
from gpuboost.numerics.threads import Threads

BLOCK_CELLS = 1 << 16  # with its temporaries, a block stays in the second-level cache
BLOCK_ROWS = 1 << 13
SEARCH_WIDTH = 2 * COLUMN_BINS  # so that no probe leaves its column's edges
GRID_CELLS = 1 << 13
GRID_MANTISSA_BITS = 9  # 512 cells to the octave, so 16 octaves
GRID_COST_IN_STEPS = 2


class CpuBinning:
    def __init__(self, threads: Threads) -> None:
        self._threads = threads

    def stream(self, table: HostRows, whole: bool = False) -> Iterator[FeatureChunk]:
        return features.stream(table, self._threads, whole)

    def expand(self, table: SparseRows, whole: bool = False) -> Iterator[FeatureChunk]:
        return self.stream(table, whole)

    def gather(self, cells: DeviceCells, whole: bool = False) -> Iterator[FeatureChunk]:
        raise TypeError("the CPU backend cannot read GPU memory")

    def widen(self, chunk: FeatureChunk, out: Array, found: Array) -> None:
        features.widen(chunk, out, found)

    def select_edges(
        self, sample: FeatureChunk, fixed_weights: NDArray[np.int32] | None, bin_count: int
    ) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
        return cuts.select_edges(sample.values, fixed_weights, bin_count, self._threads)

    def binner(self, layout: BinLayout, row_count: int, watch: Watch | None = None) -> Binner:
        return _CpuBinner(layout, row_count, watch, self._threads)

    def place(self, columns: NDArray[np.uint8], page: BinPage) -> None:
        assert page.columns is not None
        page.columns[...] = columns


class _Search:
    """Finds the bins of a few columns: a guess from a grid, then steps of a binary search."""

    def __init__(self, edges: NDArray[Any], row_count: int) -> None:
        """`edges` [columns, SEARCH_WIDTH] holds the lower edges of bins 1, 2, ..., then NaN."""
        self.edges = edges.ravel()
        self._starts = np.arange(0, edges.size, SEARCH_WIDTH)[:, None]
        thresholds = edges[:, 1:COLUMN_BINS]
        self._steps = int((thresholds == thresholds).sum(axis=1).max()).bit_length()
        self._grid: NDArray[np.uint8] | None = None
        if self._steps > GRID_COST_IN_STEPS + 1 and row_count >= GRID_CELLS // 2:
            self._lay_grid(thresholds)

    def _lay_grid(self, thresholds: NDArray[Any]) -> None:
        """Cells grow with the distance from the lowest threshold, which suits skewed data too."""
        finite = np.isfinite(thresholds)
        largest = np.finfo(thresholds.dtype).max
        self._origin = thresholds.min(axis=1, where=finite, initial=largest, keepdims=True)
        highest = thresholds.max(axis=1, where=finite, initial=-largest, keepdims=True)
        self._lowest_cell = self._distance_bits(highest) - (GRID_CELLS - 2)
        self._grid_starts = np.arange(len(thresholds))[:, None] * GRID_CELLS
        cells = self._cells(thresholds)[thresholds == thresholds]
        counts = np.bincount(cells, minlength=len(thresholds) * GRID_CELLS)
        steps = int(counts.max()).bit_length()
        if steps + GRID_COST_IN_STEPS < self._steps:
            per_cell = counts.astype(np.uint8).reshape(-1, GRID_CELLS)
            self._grid = (per_cell.cumsum(axis=1, dtype=np.uint8) - per_cell).ravel()
            self._steps = steps

    def _distance_bits(self, values: NDArray[Any]) -> NDArray[Any]:
        """Never falls as the value rises, but for values below the origin, where it is negative."""
        with np.errstate(over="ignore", invalid="ignore"):
            bits: NDArray[Any] = (values - self._origin).view(f"i{values.itemsize}")
        bits >>= np.finfo(values.dtype).nmant - GRID_MANTISSA_BITS
        return bits

    def _cells(self, values: NDArray[Any]) -> NDArray[np.intp]:
        bits = self._distance_bits(values)
        bits -= np.maximum(self._lowest_cell, 0)
        cells: NDArray[np.intp] = bits.clip(0, GRID_CELLS - 1, out=bits) + self._grid_starts
        return cells

    def positions(self, values: NDArray[Any]) -> NDArray[np.uint8]:
        """How many thresholds each of `values` [columns, rows] reaches; anything for a NaN."""
        steps = [1 << power for power in reversed(range(self._steps))]
        if self._grid is not None:
            found = self._grid.take(self._cells(values), mode="wrap")
        elif steps:
            step = steps.pop(0)
            found = (values >= self.edges[self._starts + step]).view(np.uint8) * np.uint8(step)
        else:
            found = np.zeros(values.shape, np.uint8)
        for step in steps:
            reached = (values >= self.edges_at(found, step)).view(np.uint8)
            found += reached if step == 1 else reached * np.uint8(step)
        return found

    def edges_at(self, positions: NDArray[np.uint8], shift: int = 0) -> NDArray[Any]:
        edges: NDArray[Any] = self.edges.take(positions + (self._starts + shift), mode="wrap")
        return edges


class _CpuBinner:
    def __init__(
        self, layout: BinLayout, row_count: int, watch: Watch | None, threads: Threads
    ) -> None:
        self._layout, self._watch, self._threads = layout, watch, threads
        self._row_count = row_count
        self._block_rows = min(BLOCK_ROWS, features.chunk_rows(layout.feature_count), row_count)
        width = BLOCK_CELLS // max(1, self._block_rows)
        self._groups = [
            slice(first, first + width) for first in range(0, layout.column_count, width)
        ]
        self._searches: dict[np.dtype[Any], list[_Search]] = {}
        self._missed_values = [(np.empty(0, np.intp), np.empty(0))]

    def write(self, chunk: FeatureChunk, page: BinPage, first_row: int) -> None:
        dtype = chunk.values.dtype
        if dtype not in self._searches:
            self._searches[dtype] = [self._search(group, dtype) for group in self._groups]
        assert page.columns is not None
        out = page.columns[:, first_row - page.first_row :][:, : chunk.row_count]

        def write_block(block: tuple[int, slice, _Search]) -> None:
            start, group, search = block
            rows = slice(start, start + self._block_rows)
            values = np.ascontiguousarray(chunk.values[rows].T[self._layout.feature[group]])
            positions = search.positions(values)
            np.multiply(positions + 1, values == values, out=out[group, rows])
            if self._watch is not None and not np.isnan(self._watch.start[group]).all():
                unknown = (search.edges_at(positions) != values) & (values >= self._start[group])
                if unknown.any():
                    self._note_missed_values(self._watch, values, unknown, group, first_row + start)

        blocks = [
            (start, group, search)
            for start in range(0, chunk.row_count, self._block_rows)
            for group, search in zip(self._groups, self._searches[dtype], strict=True)
        ]
        if self._watch is not None:
            self._start = features.rounded_up(self._watch.start, dtype)[:, None]
        self._threads.map(write_block, blocks)

    def _search(self, group: slice, dtype: np.dtype[Any]) -> _Search:
        thresholds = self._layout.thresholds[group]
        edges = np.full((len(thresholds), SEARCH_WIDTH), np.nan)
        edges[:, :COLUMN_BINS] = thresholds
        if self._watch is not None:
            edges[:, 0] = self._watch.lowest[group]
        return _Search(features.rounded_up(edges, dtype), self._row_count)

    def _note_missed_values(
        self,
        watch: Watch,
        values: NDArray[Any],
        unknown: NDArray[np.bool_],
        group: slice,
        first_row: int,
    ) -> None:
        columns, rows = np.divmod(np.flatnonzero(unknown), values.shape[1])
        missed_values = values[columns, rows].astype(np.float64) + 0.0
        columns += group.start
        kept = ~(missed_values >= watch.stop[columns])
        if watch.weights is not None:
            kept &= watch.weights[first_row + rows] > 0
        self._missed_values.append((columns[kept], missed_values[kept]))

    def missed_values(self) -> MissedValues:
        columns, values = (
            np.concatenate(parts) for parts in zip(*self._missed_values, strict=True)
        )
        return MissedValues(len(values), columns.astype(np.int32), values)
