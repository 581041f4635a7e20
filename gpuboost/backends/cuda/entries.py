"""Launches kernels/entries.cu, on sparse tables and their bins."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.bins import COLUMN_BINS, TILE_COLUMNS, BinLayout
from gpuboost.backends.contracts.entries import KEY_BIN_MASK, KEY_RANK_SHIFT, Entries
from gpuboost.backends.contracts.features import FeatureChunk, SparseRows
from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.cuda.device import Device, Kernel
from gpuboost.backends.cuda.rows import BLOCK, WARP_LANES, row_blocks
from gpuboost.model.forest import joined_ranges, starts_of

EXPAND_ENTRIES = Kernel("entries", "expand_entries")
EXPANDED_BYTES = 1 << 30  # rows enough to fill a GPU, though a model reads thousands of features

BIN_CELLS = 2 * TILE_COLUMNS
HOT_BINS = 5120  # with counts they take 60 KB of shared memory, which every GPU has
SAMPLED_KEYS = 1 << 20  # to find the hot bins

COLUMN_PLACE = np.dtype(
    [
        ("first_cell", np.uint32),  # of the column's gradients in a histogram
        ("first_hot", np.uint16),  # where bin `lowest` lies among the hot bins
        ("lowest", np.uint8),  # the bins from this one to `highest` are hot
        ("highest", np.uint8),
    ],
    align=True,
)


@dataclass(frozen=True, eq=False)
class DeviceEntries(Entries):
    places: Array  # COLUMN_PLACE [columns], by tie rank
    hot_cells: Array  # uint32 [hot bins]: the gradient cell of each bin summed in shared memory
    row_lanes: int  # the threads that share a row: a power of two


def entries_bytes(row_count: int, column_count: int, entry_count: int) -> int:
    return 8 * (row_count + 1) + 4 * entry_count + (4 + COLUMN_PLACE.itemsize) * column_count


def place_entries(
    device: Device, layout: BinLayout, tile_starts: NDArray[np.int64], entries: Entries
) -> DeviceEntries:
    places, columns = np.zeros(layout.column_count, COLUMN_PLACE), layout.by_rank
    places["first_cell"] = tile_starts[columns // TILE_COLUMNS] + columns % TILE_COLUMNS
    hot, lowest, sizes = _hot_columns(entries.keys)
    places["lowest"] = 1  # above `highest`, so no bin is hot
    places["first_hot"][hot] = starts_of(sizes)[:-1]
    places["lowest"][hot], places["highest"][hot] = lowest, lowest + sizes - 1
    hot_cells = places["first_cell"][hot].repeat(sizes) + joined_ranges(lowest, sizes) * BIN_CELLS
    mean_entries = len(entries.keys) // max(len(entries.row_starts) - 1, 1)
    row_lanes = min(1 << max(mean_entries.bit_length() - 1, 0), WARP_LANES)
    arrays = entries.row_starts, entries.keys, entries.absent_keys, places
    row_starts, keys, absent_keys, places = map(device.upload, arrays)
    hot_cells = device.upload(hot_cells.astype(np.uint32))
    return DeviceEntries(row_starts, keys, absent_keys, places, hot_cells, row_lanes)


def _hot_columns(keys: NDArray[np.uint32]) -> tuple[NDArray[np.int64], ...]:
    """The tie ranks with the most entries to a bin, and the first and number of their bins in use.

    They only affect speed. Runs of keys are sampled, as a stride could miss whole columns.
    """
    if len(keys) > SAMPLED_KEYS:
        runs = keys[: len(keys) // COLUMN_BINS * COLUMN_BINS].reshape(-1, COLUMN_BINS)
        keys = runs[:: len(keys) // SAMPLED_KEYS].reshape(-1)
    ordered = np.sort(keys).astype(np.int64)
    ranks, firsts, counts = np.unique(
        ordered >> KEY_RANK_SHIFT, return_index=True, return_counts=True
    )
    sizes = ordered[firsts + counts - 1] - ordered[firsts] + 1
    order = np.argsort(sizes / counts, kind="stable")
    hot = order[sizes[order].cumsum() <= HOT_BINS]
    return ranks[hot], ordered[firsts[hot]] & KEY_BIN_MASK, sizes[hot]


def expand(device: Device, table: SparseRows, whole: bool) -> Iterator[FeatureChunk]:
    """Only the stored entries cross the bus."""
    row_count, width, dtype = table.row_count, table.feature_count, table.dtype
    row_bytes = max(width, 1) * dtype.itemsize
    room = device.affordable_bytes(min(EXPANDED_BYTES, row_count * row_bytes))
    step = max(row_count if whole else room // row_bytes, 1)
    out = device.empty(min(step, row_count) * width, dtype)
    absent = device.upload(table.absent.astype(dtype))
    for start in range(0, row_count, step):
        count = min(step, row_count - start)
        starts = table.row_starts[start : start + count + 1].astype(np.int64)
        features, values = table.entries(slice(start, start + count))
        stored = map(device.upload, (starts - starts[0], features.astype(np.int32), values))
        blocks = row_blocks(device, count * WARP_LANES)
        shape = count, width, dtype.itemsize
        device.launch(EXPAND_ENTRIES, blocks, BLOCK, *stored, absent, *shape, out)
        yield FeatureChunk(out[: count * width], start, count, width, width, 1)
