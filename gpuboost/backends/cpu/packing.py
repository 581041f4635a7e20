"""Forms of a page's columns that take fewer additions to sum than one per row and column.

Sums here are complex, gradient + hessian * 1j, so that one `np.add.at` does the work of two.
"""

from collections.abc import Iterable, Iterator, Sequence
from math import log2
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.bins import COLUMN_BINS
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


class Lane(NamedTuple):
    """A byte per row: one column, or several few-valued ones as the digits of a number."""

    codes: Bytes
    digits: list[Digit]  # the most significant first


class Lanes:
    def __init__(self, lanes: Sequence[Lane]) -> None:
        self.lanes = lanes

    def sum(self, chunks: Iterable[Chunk], slot_count: int) -> Iterator[ColumnSums]:
        sums = np.zeros((len(self.lanes), slot_count * COLUMN_BINS), np.complex128)
        for rows, slots, values in chunks:
            slot_starts = None if slots is None else slots * COLUMN_BINS
            cells = np.empty(len(values), np.intp)
            for (codes, _), lane_sums in zip(self.lanes, sums, strict=True):
                cells[:] = codes[rows] if isinstance(rows, slice) else codes.take(rows, mode="wrap")
                if slot_starts is not None:
                    cells += slot_starts
                np.add.at(lane_sums, cells, values)
        for (_, digits), lane_sums in zip(self.lanes, sums, strict=True):
            rest: Sums = lane_sums.reshape(slot_count, -1)[:, : _code_count(digits)]
            for column, first_bin, radix in digits[:-1]:
                rest = rest.reshape(slot_count, radix, -1)
                yield ColumnSums(column, first_bin, rest.sum(axis=2))
                rest = rest.sum(axis=1)
            yield ColumnSums(digits[-1].column, digits[-1].first_bin, rest)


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
    count = 1
    for digit in digits:
        count *= digit.radix
    return count


def _lane(bins: Bytes, digits: list[Digit]) -> Lane:
    if len(digits) == 1:
        column, first_bin, radix = digits[0]
        return Lane(bins[column], [Digit(column, 0, first_bin + radix)])
    codes = np.zeros(bins.shape[1], np.uint8)
    for column, first_bin, radix in digits:
        codes *= radix % COLUMN_BINS
        codes += bins[column] - first_bin
    return Lane(codes, digits)


def unpacked(bins: Bytes, bin_counts: NDArray[np.int32]) -> Packing:
    """For a page that is not kept, on which packing would not pay."""
    digits = [Digit(column, 0, count) for column, count in enumerate(bin_counts.tolist())]
    return Packing([_lane(bins, [digit]) for digit in digits], [])


def packed(bins: Bytes, bin_counts: NDArray[np.int32]) -> Packing:
    """`bins` is [columns, rows]."""
    sample = bins[:, :: bins.shape[1] // SAMPLE_ROWS | 1]
    digits, sparse, common = [], [], []
    for column, column_bins in enumerate(bins):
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
    lanes = []
    while digits:
        together = [digits.pop()]
        while digits and _code_count(together) * digits[0].radix <= COLUMN_BINS:
            together.append(digits.pop(0))
        lanes.append(_lane(bins, together))
    entry_lists = []
    for first in range(0, len(sparse), LISTED_COLUMNS):
        columns = np.array(sparse[first : first + LISTED_COLUMNS])
        commons = np.array(common[first : first + LISTED_COLUMNS], np.uint8)
        entry_lists.append(EntryList(bins, columns, commons, bin_counts[columns]))
    return Packing(lanes, entry_lists)
