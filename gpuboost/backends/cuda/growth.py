"""Launches the kernels that grow trees."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.bins import COLUMN_BINS, TILE_COLUMNS, BinLayout, BinPage
from gpuboost.backends.contracts.entries import Entries
from gpuboost.backends.contracts.growth import MAGNITUDE_KINDS, SPLIT, SUM_KINDS, GrowthState, Level
from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.cuda.device import Device, Kernel
from gpuboost.backends.cuda.entries import BIN_CELLS, DeviceEntries, place_entries
from gpuboost.backends.cuda.rows import WARP_LANES, row_blocks

# These mirror constants and structs of the kernels.
ROW_THREADS = 256
SCATTER_ROWS_PER_THREAD = 16
STRIP_COLUMNS = 8
SCAN_THREADS = STRIP_COLUMNS * WARP_LANES
RUN_BINS = COLUMN_BINS // WARP_LANES
WIDE_STRIPS = (32, 256)  # their columns have fewer threads, and so up to 64 and 8 bins
ENTRY_THREADS = 512
ENTRY_BLOCKS = 2  # per multiprocessor
PLAN_THREADS = 256
TASK = np.dtype(
    [
        ("first_work", np.int64),
        ("first_listed", np.int64),
        ("row_count", np.int32),
        ("tree", np.int32),
        ("slot", np.int32),
        ("margin", np.int32),
    ],
    align=True,
)
TASK_TOTALS = np.dtype([("work", np.int64), ("task_count", np.int64)], align=True)


@dataclass(frozen=True)
class Tuning:
    """Choices that change the speed of growing a tree, and never the tree."""

    histogram_threads: int = 768  # per block
    histogram_blocks: int = 1  # per multiprocessor
    least_histogram_rows: int = 1024  # per block, so that clearing and flushing its cells pays
    flush_rows: int = 1024  # how many rows take as long as one flush
    rows_in_flight: int = 4  # per thread, when routing
    row_blocks: int = 12  # per multiprocessor, in the passes over all rows
    column_copy: bool = True  # route by the column-major bins where a page has them
    least_entry_rows: int = 256  # per block, as for the histogram
    least_short_columns: int = 1024  # so many with few bins repay a scan launch of their own


def tile_starts(layout: BinLayout) -> NDArray[np.int64]:
    """Where each tile's cells start in a histogram, and where the last ends; shape [tiles + 1]."""
    heights = layout.bin_count[::TILE_COLUMNS].astype(np.int64)
    return np.concatenate([[0], np.cumsum(heights * BIN_CELLS)])


class ScanRange(NamedTuple):
    """Columns that one launch scans."""

    first: int
    end: int
    strip_columns: int

    @property
    def strip_count(self) -> int:
        return -(-(self.end - self.first) // self.strip_columns)


def scan_ranges(layout: BinLayout, least_short_columns: int) -> list[ScanRange]:
    """Columns fall in height, so the later ones may go in wider strips."""
    heights, ranges, end = layout.bin_count[::TILE_COLUMNS], [], layout.column_count
    for width in reversed(WIDE_STRIPS):
        first = TILE_COLUMNS * int((heights > SCAN_THREADS // width * RUN_BINS).sum())
        if end - first >= least_short_columns:
            ranges.append(ScanRange(first, end, width))
            end = first
    return [*ranges, ScanRange(0, end, STRIP_COLUMNS)]


def from_row(array: Array | None, row: int, values_per_row: int = 1) -> Array | None:
    """A flat view that starts at a row of the first tree."""
    if array is None or row == 0:
        return array
    return array.reshape((array.nbytes // array.dtype.itemsize,))[row * values_per_row :]


def tree_tables(state: GrowthState) -> tuple[Array, Array, Array, Array, int]:
    """The first arguments of every kernel that works on nodes."""
    return state.settings, state.trees, state.nodes, state.routes, state.node_capacity


class CudaGrowth:
    def __init__(self, device: Device) -> None:
        self.device = device
        self.tuning = Tuning()

    def histogram_cells(self, layout: BinLayout) -> int:
        return int(tile_starts(layout)[-1])

    def by_column(self, layout: BinLayout, histogram: NDArray[np.int64]) -> NDArray[np.int64]:
        tiles = np.zeros((layout.tile_count, COLUMN_BINS, 3, TILE_COLUMNS), np.int64)
        used = np.arange(COLUMN_BINS) < layout.bin_count[::TILE_COLUMNS, None]
        sums, counts = np.split(histogram, [self.histogram_cells(layout)])
        tiles[used, :2] = sums.reshape(-1, 2, TILE_COLUMNS)
        tiles[used, 2] = counts.reshape(-1, TILE_COLUMNS) if len(counts) else 0
        by_kind = tiles.transpose(2, 0, 3, 1).reshape(3, -1, COLUMN_BINS)
        return by_kind[: 3 if len(counts) else 2, : layout.column_count]

    def place_entries(self, layout: BinLayout, entries: Entries) -> Entries:
        return place_entries(self.device, layout, tile_starts(layout), entries)

    def start_margins(self, intercepts: Array, base_margin: Array | None, margins: Array) -> None:
        margin_count, row_count = margins.shape
        kernel = Kernel("roots", "start_margins", (("NODE_ID", "uint8"),))
        grid = -(-row_count // (ROW_THREADS * self.tuning.rows_in_flight)), margin_count
        base = base_margin, 1 if base_margin is None else base_margin.shape[0]
        self.device.launch(kernel, grid, ROW_THREADS, intercepts, *base, row_count, margins)

    def prepare(self, state: GrowthState) -> "CudaGrowthSteps":
        return CudaGrowthSteps(self.device, state, self.tuning)


def steps_bytes(listed_rows: int, children: int, column_count: int, unordered_count: int) -> int:
    """The rows and children are those of all trees."""
    candidates = -(-column_count // STRIP_COLUMNS) + unordered_count
    per_child = 4 + 8 + TASK.itemsize + 8 * len(SUM_KINDS) + candidates * SPLIT.itemsize
    return 4 * listed_rows + children * per_child


def feature_draws_bytes(children: int, feature_count: int) -> int:
    """With `feature_weights`. The children are those of all trees."""
    return 8 * feature_count * (children + 1)


class CudaGrowthSteps:
    def __init__(self, device: Device, state: GrowthState, tuning: Tuning) -> None:
        self.device, self.state, self.tuning = device, state, tuning
        starts = tile_starts(state.layout)
        children = state.tree_count * 2 * state.pair_capacity
        self.node_ids = (("NODE_ID", state.node_of_row.dtype.name),)
        self.counts_rows = (("COUNTS_ROWS", "true" if state.counts_rows else "false"),)
        self.walking = (
            *self.node_ids,
            ("ROWS_IN_FLIGHT", str(tuning.rows_in_flight)),
            ("ANY_UNORDERED", "true" if state.layout.unordered.any() else "false"),
        )
        self.histogram_shared_bytes = int(starts[1]) * 4
        self.tile_starts, self.cells = device.upload(starts), int(starts[-1])
        self.listed_rows = device.empty(state.tree_count * state.row_count, np.uint32)
        self.frontier_rows = device.empty(children, np.uint32)
        device.zero(self.frontier_rows)
        self.cursors = device.empty(children, np.int64)
        self.tasks = device.empty(children, TASK)
        self.task_totals = device.empty(1, TASK_TOTALS)
        self.task_sums = device.empty((children, len(SUM_KINDS)), np.int64)
        self.scan_ranges = scan_ranges(state.layout, tuning.least_short_columns)
        unordered = np.flatnonzero(state.layout.unordered).astype(np.int32)
        self.unordered = device.upload(unordered)
        widest = int(state.layout.bin_count[unordered].max(initial=1))
        self.category_threads = -(-widest // WARP_LANES) * WARP_LANES
        self.candidate_count = sum(each.strip_count for each in self.scan_ranges) + len(unordered)
        self.candidates = device.empty(children * self.candidate_count, SPLIT)
        self.waits: Array | None = None
        if state.feature_weights is not None:
            self.waits = device.empty((children, state.feature_weights.shape[0]), np.uint64)

    def start_trees(self) -> None:
        state, kernel = self.state, Kernel("roots", "start_trees", self.node_ids)
        inputs = state.settings, state.round_counter, state.gradients
        rows = state.weights, state.membership, state.row_count, state.first_row
        outputs = state.node_of_row, state.magnitude_counts
        grid = self._row_grid(state.row_count)
        self.device.launch(kernel, grid, ROW_THREADS, *inputs, *rows, *outputs)

    def init_roots(self) -> None:
        state, threads = self.state, MAGNITUDE_KINDS * WARP_LANES
        kernel = Kernel("roots", "init_roots", self.node_ids)
        self._launch(kernel, state.tree_count, threads, state.magnitude_counts, state.round_counter)

    def clear_histograms(self, level: Level) -> None:
        self.device.zero(level.histograms[: self.state.tree_count * level.built])

    def partition_rows(self, level: Level, page: BinPage) -> None:
        if level.all_rows:
            self._plan_tasks(level, page)
            return
        state, children = self.state, level.children
        node_of_row = from_row(state.node_of_row, page.first_row)
        counts = children, self.frontier_rows
        self._walk("route_rows", page, state.row_count, node_of_row, *counts, shared=4 * children)
        self._plan_tasks(level, page)
        kernel = self._walker("scatter_rows", page)[0]
        grid = -(-page.row_count // (ROW_THREADS * SCATTER_ROWS_PER_THREAD)), state.tree_count
        rows = node_of_row, page.row_count, state.row_count
        lists = state.trees, children, self.cursors, self.listed_rows
        self.device.launch(kernel, grid, ROW_THREADS, *rows, *lists, shared_bytes=12 * children)

    def build_histograms(self, level: Level, page: BinPage) -> None:
        if isinstance(page.entries, DeviceEntries):
            self._sum_entries(level, page.entries)
            return
        state, tuning, limits = self.state, self.tuning, self.device.limits
        blocks_each = min(
            tuning.histogram_blocks,
            limits.shared_bytes_per_multiprocessor // self.histogram_shared_bytes,
        )
        defines = (
            ("BLOCK_THREADS", str(tuning.histogram_threads)),
            ("BLOCKS_PER_MULTIPROCESSOR", str(tuning.histogram_blocks)),
            ("WEIGHTED", "false" if state.weights is None else "true"),
            ("TILE_WIDTH", str(state.layout.tile_width)),
            *self.counts_rows,
        )
        bins = page.tiles, page.row_count, state.layout.tile_count, self.tile_starts
        gradients = from_row(state.gradients, page.first_row, 2), state.row_count
        scales = from_row(state.weights, page.first_row), state.settings, state.trees
        tasks = None if level.all_rows else self.listed_rows, self.tasks, self.task_totals
        sums = tuning.flush_rows, tuning.least_histogram_rows, level.histograms
        for counting in ("false", "true") if state.counts_rows else ("false",):
            self.device.launch(
                Kernel("histogram", "build_histograms", (*defines, ("COUNTING", counting))),
                limits.multiprocessors * blocks_each,
                tuning.histogram_threads,
                *(bins + gradients + scales + tasks + sums),
                shared_bytes=self.histogram_shared_bytes,
            )

    def _sum_entries(self, level: Level, entries: DeviceEntries) -> None:
        state, device, slots = self.state, self.device, self.state.tree_count * level.built
        hot_count, tasks = len(entries.hot_cells), (self.tasks, self.task_totals)
        device.zero(self.task_sums[:slots])
        device.launch(
            Kernel("entries", "sum_entries", self.counts_rows),
            device.limits.multiprocessors * ENTRY_BLOCKS,
            ENTRY_THREADS,
            *(entries.row_starts, entries.keys, entries.places, entries.hot_cells, hot_count),
            *(entries.row_lanes, state.gradients, state.row_count, state.weights),
            *(state.settings, state.trees, None if level.all_rows else self.listed_rows, *tasks),
            *(self.tuning.least_entry_rows, self.cells, level.histograms, self.task_sums),
            shared_bytes=4 * len(state.sum_kinds) * hot_count,
        )
        column_count = state.layout.column_count
        column_blocks = -(-column_count // ROW_THREADS)
        device.launch(
            Kernel("entries", "add_absent", self.counts_rows),
            (column_blocks, row_blocks(device, slots * ROW_THREADS, column_blocks)),
            ROW_THREADS,
            *(entries.absent_keys, column_count, self.tile_starts, self.cells, *tasks),
            *(self.task_sums, level.histograms),
        )

    def scan_splits(self, level: Level) -> None:
        state, layout, trees = self.state, self.state.layout, self.state.tree_count
        defines = (
            ("BOUNDED_WEIGHTS", "true" if state.bounds_weights else "false"),
            *self.counts_rows,
        )
        if self.waits is not None:
            kernel, grid = Kernel("feature_draws", "draw_features"), (level.children, trees)
            self._launch(kernel, grid, WARP_LANES, state.feature_weights, self.waits)
        allowed = state.columns, state.feature_groups, self.waits
        columns = *allowed, self.tile_starts, layout.tile_count
        candidates = self.candidates, self.candidate_count
        scanned = *columns, level.histograms, level.parents, trees * level.built, *candidates

        siblings = level.histograms if level.keeps_siblings(trees) else None
        first_strip = 0
        for span in self.scan_ranges:
            width = ("STRIP_WIDTH", str(span.strip_columns))
            kernel = Kernel("scan", "scan_splits", (*defines, width))
            grid, strips = (level.children * span.strip_count, trees), (span.first, span.end)
            self._launch(kernel, grid, SCAN_THREADS, *scanned, *strips, first_strip, siblings)
            first_strip += span.strip_count

        kernel, count = Kernel("category_scan", "scan_categories", defines), len(self.unordered)
        grid = level.children * count, trees
        self._launch(kernel, grid, self.category_threads, *scanned, self.unordered, count)

        kernel = Kernel("scan", "choose_splits", (*defines, width))
        self._launch(kernel, (level.children, trees), WARP_LANES, *candidates, state.frontier_gains)

    def expand_nodes(self, chosen: Array | None) -> None:
        state, kernel = self.state, Kernel("expand", "expand_nodes", self.counts_rows)
        count = 0 if chosen is None else chosen.shape[1]
        self._launch(kernel, state.tree_count, PLAN_THREADS, state.columns, chosen, count)

    def choose_nodes(self, max_splits: Array, chosen: Array) -> None:
        state, kernel = self.state, Kernel("expand", "choose_nodes", self.counts_rows)
        choice, shared = (max_splits, chosen, chosen.shape[1]), 8 * state.node_capacity
        self._launch(kernel, state.tree_count, PLAN_THREADS, *choice, shared=shared)

    def assign_leaves(self, page: BinPage) -> None:
        node_of_row = from_row(self.state.node_of_row, page.first_row)
        self._walk("descend_rows", page, self.state.row_count, node_of_row, None)

    def find_leaves(self, page: BinPage, leaves: Array) -> None:
        self._walk("descend_rows", page, leaves.shape[1], from_row(leaves, page.first_row), None)

    def add_leaves(self, page: BinPage, margins: Array, from_root: bool) -> None:
        node_of_row = None if from_root else from_row(self.state.node_of_row, page.first_row)
        row_stride, margins = margins.shape[1], from_row(margins, page.first_row)
        self._walk("descend_rows", page, row_stride, node_of_row, margins)

    def _launch(
        self, kernel: Kernel, grid: int | tuple[int, int], block: int, *rest: Array, shared: int = 0
    ) -> None:
        tables = tree_tables(self.state)
        self.device.launch(kernel, grid, block, *tables, *rest, shared_bytes=shared)

    def _walk(self, name: str, page: BinPage, *rest: Array, shared: int = 0) -> None:
        (kernel, bins), grid = self._walker(name, page), self._row_grid(page.row_count)
        self._launch(kernel, grid, ROW_THREADS, *bins, page.row_count, *rest, shared=shared)

    def _plan_tasks(self, level: Level, page: BinPage) -> None:
        state, all_rows = self.state, page.row_count if level.all_rows else -1
        slots = state.tree_count, level.children, level.built
        rules = int(state.builds_by_rows), all_rows, self.tuning.flush_rows
        plan = self.frontier_rows, self.cursors, self.tasks, self.task_totals
        self._launch(self._walker("plan_tasks", page)[0], 1, PLAN_THREADS, *slots, *rules, *plan)

    def _walker(self, name: str, page: BinPage) -> tuple[Kernel, tuple[Array, Array, Array]]:
        """A kernel of partition.cu, compiled for the bins that it is to route by."""
        bins, width = (page.tiles, None, None), self.state.layout.tile_width
        if (entries := page.entries) is not None:
            bins, width = (entries.keys, entries.row_starts, entries.absent_keys), 0
        elif page.columns is not None and self.tuning.column_copy:
            bins, width = (page.columns, None, None), 1
        return Kernel("partition", name, (*self.walking, ("PAGE_WIDTH", str(width)))), bins

    def _row_grid(self, row_count: int) -> tuple[int, int]:
        """Enough blocks to fill the device, or to cover the rows if that takes fewer."""
        tuning, trees = self.tuning, self.state.tree_count
        filling = max(self.device.limits.multiprocessors * tuning.row_blocks // trees, 1)
        return min(-(-row_count // (ROW_THREADS * tuning.rows_in_flight)), filling), trees
