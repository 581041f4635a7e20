"""Forms of a page's columns that take fewer additions to sum than one per row and column.

Sums here are complex, gradient + hessian * 1j, so that one `np.add.at` does the work of two.
"""

from collections.abc import Iterable, Iterator, Sequence
from math import log2, prod
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.bins import COLUMN_BINS, MISSING_BIN, BinLayout
from gpuboost.backends.cpu.split import Indices

Sums: TypeAlias = NDArray[np.complex128]
Bytes: TypeAlias = NDArray[np.uint8]
# Rows of the page, the slot of each (None if there is only one), and their fixed-point values.
Chunk: TypeAlias = tuple[Indices | slice, Indices | None, Sums]

SAMPLE_ROWS = 512
ENTRY_COST = 3.5  # of a listed entry, against a byte of a lane
LISTED_COLUMNS = 256  # per list, so that an entry fits 16 bits
BLOCK_CELLS = 1 << 18


class ColumnSums(NamedTuple):
    column: int
    first_bin: int
    sums: Sums  # [slots, bins from `first_bin` on]


class Part(Protocol):
    def sum(self, chunks: Iterable[Chunk], slot_count: int) -> Iterator[ColumnSums]:
        """The histograms of this part's columns."""


class Digit(NamedTuple):
    column: int
    first_bin: int
    radix: int


class Lane(Protocol):
    """A code for each row, whose histogram yields those of one or more columns."""

    columns: list[int]
    code_count: int

    def codes(self, rows: Indices | slice) -> Indices: ...

    def unfold(self, sums: Sums) -> Iterator[ColumnSums]:
        """`sums` is [slots, code_count]."""


def _of_rows(values: Bytes, rows: Indices | slice) -> Bytes:
    return values[rows] if isinstance(rows, slice) else values.take(rows, mode="wrap")


class DigitLane:
    """One column, or several few-valued ones as the digits of a byte, the highest first."""

    def __init__(self, bins: Bytes, digits: list[Digit]) -> None:
        column, first_bin, radix = digits[0]
        self.bytes = bins[column]
        if len(digits) == 1:
            digits = [Digit(column, 0, first_bin + radix)]
        else:
            self.bytes = self.bytes - first_bin
            for column, first_bin, radix in digits[1:]:
                self.bytes *= radix
                self.bytes += bins[column] - first_bin
        self.digits, self.columns = digits, [digit.column for digit in digits]
        self.code_count = _code_count(digits)

    def codes(self, rows: Indices | slice) -> Indices:
        return _of_rows(self.bytes, rows)

    def unfold(self, sums: Sums) -> Iterator[ColumnSums]:
        for column, first_bin, radix in self.digits[:-1]:
            by_digit = sums.reshape(len(sums), radix, -1)
            yield ColumnSums(column, first_bin, by_digit.sum(axis=2))
            sums = by_digit.sum(axis=1)
        yield ColumnSums(self.digits[-1].column, self.digits[-1].first_bin, sums)


class FineLane:
    """A feature whose cuts take several columns. The sum of its bins tells them all."""

    def __init__(self, bins: Bytes, columns: list[int], bin_counts: list[int]) -> None:
        self.bins, self.columns, self.bin_counts = bins, columns, bin_counts
        self.code_count = sum(bin_counts) - len(columns) + 1

    def codes(self, rows: Indices | slice) -> Indices:
        codes = _of_rows(self.bins[self.columns[0]], rows).astype(np.uint32)
        for column in self.columns[1:]:
            codes += _of_rows(self.bins[column], rows)
        return codes

    def unfold(self, sums: Sums) -> Iterator[ColumnSums]:
        # The lowest number is in bin 1 of every column, and each cut that it passes adds one.
        second = len(self.columns) + 1
        for column, bin_count in zip(self.columns, self.bin_counts, strict=True):
            starts = np.concatenate([[MISSING_BIN, 1], second + np.arange(bin_count - 2)])
            yield ColumnSums(column, 0, np.add.reduceat(sums, starts, axis=1))
            second += bin_count - 2


class Lanes:
    def __init__(self, lanes: Sequence[Lane]) -> None:
        self.lanes = lanes

    def sum(self, chunks: Iterable[Chunk], slot_count: int) -> Iterator[ColumnSums]:
        width = max(lane.code_count for lane in self.lanes)
        sums = np.zeros((len(self.lanes), slot_count * width), np.complex128)
        for rows, slots, values in chunks:
            slot_starts = None if slots is None else slots * width
            cells = np.empty(len(values), np.intp)
            for lane, lane_sums in zip(self.lanes, sums, strict=True):
                cells[:] = lane.codes(rows)
                if slot_starts is not None:
                    cells += slot_starts
                np.add.at(lane_sums, cells, values)
        for lane, lane_sums in zip(self.lanes, sums, strict=True):
            yield from lane.unfold(lane_sums.reshape(slot_count, width)[:, : lane.code_count])


class EntryList:
    """Columns that are mostly in one bin. Only the others are listed; that one gets the rest."""

    def __init__(
        self, bins: Bytes, columns: Indices, common: Bytes, bin_counts: NDArray[np.int32]
    ) -> None:
        self.columns, self.starts = columns, np.append(0, bin_counts.cumsum())
        self.common_cells = self.starts[:-1] + common
        self.row_starts = np.zeros(bins.shape[1] + 1, np.intp)
        entries, block_rows = [], BLOCK_CELLS // len(columns)
        for first in range(0, bins.shape[1], block_rows):
            block = np.ascontiguousarray(bins[columns, first : first + block_rows].T)
            at = (block != common).reshape(-1).nonzero()[0]
            rows = at // len(columns)
            cells = self.starts.take(at - rows * len(columns)) + block.take(at)
            entries.append(cells.astype(np.uint16))
            counts = np.bincount(rows, minlength=len(block))
            self.row_starts[first + 1 :][: len(block)] = self.row_starts[first] + counts.cumsum()
        self.entries = np.concatenate(entries)

    def sum(self, chunks: Iterable[Chunk], slot_count: int) -> Iterator[ColumnSums]:
        width = self.starts[-1]
        sums, totals = (np.zeros(slot_count * size, np.complex128) for size in (width, 1))
        for rows, slots, values in chunks:
            firsts = self.row_starts[:-1][rows]
            counts = self.row_starts[1:][rows] - firsts
            owners = np.arange(len(values)).repeat(counts)
            if isinstance(rows, slice):
                cells = self.entries[firsts[0] :][: len(owners)].astype(np.intp)
            else:
                places = (firsts + counts - counts.cumsum()).take(owners, mode="wrap")
                places += np.arange(len(owners))
                cells = self.entries.take(places, mode="wrap").astype(np.intp)
            if slots is None:
                totals += values.sum()
            else:
                np.add.at(totals, slots, values)
                cells += (slots * width).take(owners, mode="wrap")
            np.add.at(sums, cells, values.take(owners, mode="wrap"))
        by_slot = sums.reshape(slot_count, width)
        listed = np.add.reduceat(by_slot, self.starts[:-1], axis=1)
        by_slot[:, self.common_cells] = totals[:, None] - listed
        for column, start, stop in zip(self.columns, self.starts, self.starts[1:], strict=False):
            yield ColumnSums(column, 0, by_slot[:, start:stop])


class Packing(NamedTuple):
    lanes: list[Lane]
    entry_lists: list[EntryList]


def _code_count(digits: Sequence[Digit]) -> int:
    return prod(digit.radix for digit in digits)


def _fine_lanes(bins: Bytes, layout: BinLayout) -> tuple[list[Lane], list[int]]:
    """Those of the layout, and the columns that are in none of them."""
    of_numbers = layout.category_table < 0
    is_fine = np.bincount(layout.feature[of_numbers], minlength=layout.feature_count) > 1
    lanes: list[Lane] = []
    for feature in is_fine.nonzero()[0]:
        columns = (of_numbers & (layout.feature == feature)).nonzero()[0]
        lanes.append(FineLane(bins, columns.tolist(), layout.bin_count[columns].tolist()))
    return lanes, (~(of_numbers & is_fine[layout.feature])).nonzero()[0].tolist()


def unpacked(bins: Bytes, layout: BinLayout) -> Packing:
    """For a page that is not kept, on which packing would not pay."""
    lanes, others = _fine_lanes(bins, layout)
    lanes += [DigitLane(bins, [Digit(c, 0, int(layout.bin_count[c]))]) for c in others]
    return Packing(lanes, [])


def packed(bins: Bytes, layout: BinLayout) -> Packing:
    """`bins` is [columns, rows]."""
    lanes, others = _fine_lanes(bins, layout)
    sample = bins[:, :: bins.shape[1] // SAMPLE_ROWS | 1]
    digits, sparse, common = [], [], []
    for column in others:
        column_bins = bins[column]
        counts, first_bin = np.bincount(sample[column]), int(column_bins.min())
        radix = int(column_bins.max()) - first_bin + 1
        share_of_lane = 1 / int(log2(COLUMN_BINS) / log2(max(radix, 2)))
        if (1 - counts.max() / sample.shape[1]) * ENTRY_COST < share_of_lane:
            sparse.append(column)
            common.append(counts.argmax())
        else:
            digits.append(Digit(column, first_bin, radix))

    # The widest column left opens a lane, and the narrowest ones fill it.
    digits.sort(key=lambda digit: digit.radix)
    while digits:
        together = [digits.pop()]
        while digits and _code_count(together) * digits[0].radix <= COLUMN_BINS:
            together.append(digits.pop(0))
        lanes.append(DigitLane(bins, together))
    entry_lists = []
    for first in range(0, len(sparse), LISTED_COLUMNS):
        columns = np.array(sparse[first : first + LISTED_COLUMNS])
        commons = np.array(common[first : first + LISTED_COLUMNS], np.uint8)
        entry_lists.append(EntryList(bins, columns, commons, layout.bin_count[columns]))
    return Packing(lanes, entry_lists)
