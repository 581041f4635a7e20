"""A faster way to the sums of cpu/histogram.py, for nodes that have many rows to a bin.

Sums are complex, gradient + hessian * 1j, so that one `np.add.at` does the work of two. They are
taken over *lanes*: a code for each row, whose histogram yields those of one or more columns.
"""

from collections.abc import Iterator
from math import prod
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.bins import COLUMN_BINS, MISSING_BIN, BinLayout
from gpuboost.backends.cpu.histogram import ABSENT, Bytes, Summation, Sums
from gpuboost.backends.cpu.partition import CHUNK_ROWS, THREADED_CHUNK_ROWS
from gpuboost.backends.cpu.split import Indices

PACKED_ROWS = 2048  # with fewer, the calls per column cost more than they save
GROUP_SUMS = 1 << 19  # of the lanes that are summed together: 8 MB
LEAST_GROUP_LANES = 4  # each group rounds the gradients again

ColumnSums: TypeAlias = tuple[int, int, Sums]  # a column, a bin, and [slots, bins from that one on]


class Digit(NamedTuple):
    column: int
    first_bin: int
    radix: int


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
        self.code_count = prod(digit.radix for digit in digits)

    def codes(self, rows: Indices | slice) -> Indices:
        return _of_rows(self.bytes, rows)

    def unfold(self, sums: Sums) -> Iterator[ColumnSums]:
        """`sums` is [slots, code_count]."""
        for column, first_bin, radix in self.digits[:-1]:
            by_digit = sums.reshape(len(sums), radix, -1)
            yield column, first_bin, by_digit.sum(axis=2)
            sums = by_digit.sum(axis=1)
        yield self.digits[-1].column, self.digits[-1].first_bin, sums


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
            yield column, 0, np.add.reduceat(sums, starts, axis=1)
            second += bin_count - 2


Lane: TypeAlias = DigitLane | FineLane


def pack(bins: Bytes, layout: BinLayout) -> list[Lane]:
    """`bins` is [columns, rows]."""
    by_feature: dict[tuple[int, int], list[int]] = {}  # each fold may cut a feature its own way
    for at in np.flatnonzero(layout.category_table < 0).tolist():
        by_feature.setdefault((layout.feature[at], layout.fold[at]), []).append(at)
    lanes: list[Lane] = [
        FineLane(bins, columns, layout.bin_count[columns].tolist())
        for columns in by_feature.values()
        if len(columns) > 1
    ]
    lowest, highest = bins.min(axis=1).tolist(), bins.max(axis=1).tolist()
    others = sorted(set(range(len(bins))).difference(*(lane.columns for lane in lanes)))
    digits = [Digit(at, lowest[at], highest[at] - lowest[at] + 1) for at in others]
    # The widest column left opens a lane, and the narrowest ones fill it.
    digits.sort(key=lambda digit: digit.radix)
    while digits:
        together = [digits.pop()]
        while digits and prod(digit.radix for digit in (*together, digits[0])) <= COLUMN_BINS:
            together.append(digits.pop(0))
        lanes.append(DigitLane(bins, together))
    return lanes


def pays(summation: Summation) -> bool:
    """Whether there are rows enough to repay the work on every bin, and the page is kept."""
    listed, is_kept = summation.listed, summation.page.row_count == summation.state.row_count
    return is_kept and listed.row_count >= max(PACKED_ROWS, listed.slot_count * COLUMN_BINS)


def lane_groups(summation: Summation, lanes: list[Lane], thread_count: int) -> list[list[Lane]]:
    """The lanes that hold the tree's columns, divided so that threads can share them."""
    used = (summation.cells.start_of_column != ABSENT).tolist()
    lanes = [lane for lane in lanes if any(used[column] for column in lane.columns)]
    width = max(lane.code_count for lane in lanes)
    most = min(GROUP_SUMS // (summation.listed.slot_count * width), len(lanes) / thread_count)
    count = int(np.ceil(len(lanes) / max(most, LEAST_GROUP_LANES)))
    return [lanes[first::count] for first in range(count)]


def add_lanes(summation: Summation, threaded: bool, lanes: list[Lane]) -> None:
    """Only for sums below 2**53, which float64 holds exactly."""
    slot_count, bin_total = summation.listed.slot_count, summation.cells.bin_total
    width = max(lane.code_count for lane in lanes)
    sums = np.zeros((len(lanes), slot_count * width), np.complex128)
    counts = np.zeros(sums.shape, np.int64) if summation.counts_rows else None
    # A chunk should touch each sum that it brings into the cache more than once.
    size = max(THREADED_CHUNK_ROWS if threaded else CHUNK_ROWS, slot_count * COLUMN_BINS)
    for rows, slots, values in summation.chunks(size):
        slot_starts = None if slots is None else slots * width
        cells = np.empty(len(values), np.intp)
        for index, lane in enumerate(lanes):
            cells[:] = lane.codes(rows)
            if slot_starts is not None:
                cells += slot_starts
            np.add.at(sums[index], cells, values)
            if counts is not None:
                np.add.at(counts[index], cells, 1)
    histograms = summation.histograms[:slot_count]
    gradients, hessians = histograms[:, :bin_total], histograms[:, bin_total:]
    for own, by_bin in _by_column(summation, lanes, sums):
        gradients[:, own] += by_bin.real.astype(np.int64)
        hessians[:, own] += by_bin.imag.astype(np.int64)
    if counts is not None:
        for own, by_bin in _by_column(summation, lanes, counts):
            histograms[:, 2 * bin_total :][:, own] += by_bin


def _by_column(
    summation: Summation, lanes: list[Lane], sums: NDArray[Any]
) -> Iterator[tuple[slice, NDArray[Any]]]:
    """The cells of each of the tree's columns, and their part of `sums` as [slots, bins]."""
    by_lane = sums.reshape(len(lanes), summation.listed.slot_count, -1)
    for lane, by_slot in zip(lanes, by_lane, strict=True):
        for column, first_bin, by_bin in lane.unfold(by_slot[:, : lane.code_count]):
            if (start := summation.cells.start_of_column[column]) != ABSENT:
                yield slice(start + first_bin, start + first_bin + by_bin.shape[1]), by_bin


def _of_rows(values: Bytes, rows: Indices | slice) -> Bytes:
    return values[rows] if isinstance(rows, slice) else values.take(rows, mode="wrap")
