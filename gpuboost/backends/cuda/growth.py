"""Launches the kernels that grow trees."""

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.bins import COLUMN_BINS, TILE_COLUMNS, BinLayout, BinPage
from gpuboost.backends.contracts.growth import MAGNITUDE_KINDS, SPLIT, GrowthState, Level
from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.cuda.device import Device, Kernel
from gpuboost.backends.cuda.tuning import Tuning

# These mirror constants and structs of the kernels.
WARP_LANES = 32
BIN_CELLS = 2 * TILE_COLUMNS
ROW_THREADS = 256
SCATTER_ROWS_PER_THREAD = 16
STRIP_COLUMNS = 8
SCAN_THREADS = STRIP_COLUMNS * WARP_LANES
PLAN_THREADS = 256
TASK = np.dtype(
    [
        ("first_work", np.int64),
        ("first_listed", np.int64),
        ("row_count", np.int32),
        ("model", np.int32),
        ("slot", np.int32),
        ("unused", np.int32),
    ],
    align=True,
)
TASK_TOTALS = np.dtype([("work", np.int64), ("task_count", np.int64)], align=True)


def tile_starts(layout: BinLayout) -> NDArray[np.int64]:
    """Where each tile's cells start in a histogram, and where the last ends; shape [tiles + 1]."""
    heights = layout.bin_count[::TILE_COLUMNS].astype(np.int64)
    return np.concatenate([[0], np.cumsum(heights * BIN_CELLS)])


def from_row(array: Array | None, row: int, values_per_row: int = 1) -> Array | None:
    """A flat view that starts at a row of the first model."""
    if array is None or row == 0:
        return array
    return array.reshape((array.nbytes // array.dtype.itemsize,))[row * values_per_row :]


class CudaGrowth:
    def __init__(self, device: Device) -> None:
        self.device = device
        self.tuning = Tuning()

    def histogram_cells(self, layout: BinLayout) -> int:
        return int(tile_starts(layout)[-1])

    def by_column(self, layout: BinLayout, histogram: NDArray[np.int64]) -> NDArray[np.int64]:
        tiles = np.zeros((layout.tile_count, COLUMN_BINS, 2, TILE_COLUMNS), np.int64)
        used = np.arange(COLUMN_BINS) < layout.bin_count[::TILE_COLUMNS, None]
        tiles[used] = histogram.reshape(-1, 2, TILE_COLUMNS)
        return tiles.transpose(2, 0, 3, 1).reshape(2, -1, COLUMN_BINS)[:, : layout.column_count]

    def start_margins(self, intercepts: Array, base_margin: Array | None, margins: Array) -> None:
        models, row_count = margins.shape
        self.device.launch(
            Kernel("roots", "start_margins", (("NODE_ID", "uint8"),)),
            (-(-row_count // (ROW_THREADS * self.tuning.rows_in_flight)), models),
            ROW_THREADS,
            *(intercepts, base_margin, 1 if base_margin is None else base_margin.shape[0]),
            *(row_count, margins),
        )

    def prepare(self, state: GrowthState) -> "CudaGrowthSteps":
        return CudaGrowthSteps(self.device, state, self.tuning)


class CudaGrowthSteps:
    def __init__(self, device: Device, state: GrowthState, tuning: Tuning) -> None:
        self.device, self.state, self.tuning = device, state, tuning
        starts = tile_starts(state.layout)
        children = state.model_count * 2 * state.pair_capacity
        self.node_ids = (("NODE_ID", state.node_of_row.dtype.name),)
        self.walking = (
            *self.node_ids,
            ("ROWS_IN_FLIGHT", str(tuning.rows_in_flight)),
            ("ANY_UNORDERED", "true" if state.layout.unordered.any() else "false"),
        )
        self.histogram_shared_bytes = int(starts[1]) * 4
        self.tile_starts = device.upload(starts)
        self.listed_rows = device.empty(state.model_count * state.row_count, np.uint32)
        self.frontier_rows = device.empty(children, np.uint32)
        device.zero(self.frontier_rows)
        self.cursors = device.empty(children, np.int64)
        self.tasks = device.empty(children, TASK)
        self.task_totals = device.empty(1, TASK_TOTALS)
        self.strip_count = -(-state.layout.column_count // STRIP_COLUMNS)
        unordered = np.flatnonzero(state.layout.unordered).astype(np.int32)
        self.unordered = device.upload(unordered)
        widest = int(state.layout.bin_count[unordered].max(initial=1))
        self.category_threads = -(-widest // WARP_LANES) * WARP_LANES
        self.candidate_count = self.strip_count + len(unordered)
        self.candidates = device.empty(children * self.candidate_count, SPLIT)

    def start_trees(self) -> None:
        state = self.state
        self.device.launch(
            Kernel("roots", "start_trees", self.node_ids),
            self._row_grid(state.row_count),
            ROW_THREADS,
            *(state.settings, state.round_counter, state.gradients, state.weights),
            *(state.membership, state.row_count, state.first_row),
            *(state.node_of_row, state.magnitude_counts),
        )

    def init_roots(self) -> None:
        state = self.state
        self.device.launch(
            Kernel("roots", "init_roots", self.node_ids),
            state.model_count,
            MAGNITUDE_KINDS * WARP_LANES,
            *(state.settings, state.magnitude_counts, state.node_capacity),
            *(state.round_counter, state.trees, state.nodes, state.routes),
        )

    def clear_histograms(self, level: Level) -> None:
        self.device.zero(level.histograms[: self.state.model_count * level.built])

    def partition_rows(self, level: Level, page: BinPage) -> None:
        if level.all_rows:
            self._plan_tasks(level, page)
            return
        state = self.state
        node_of_row = from_row(state.node_of_row, page.first_row)
        kernel, bins = self._walker("route_rows", page)
        self.device.launch(
            kernel,
            self._row_grid(page.row_count),
            ROW_THREADS,
            *(bins, page.row_count, state.row_count),
            *(state.trees, state.nodes, state.routes, state.node_capacity),
            *(level.children, node_of_row, self.frontier_rows),
            shared_bytes=4 * level.children,
        )
        self._plan_tasks(level, page)
        block_rows = ROW_THREADS * SCATTER_ROWS_PER_THREAD
        self.device.launch(
            self._walker("scatter_rows", page)[0],
            (-(-page.row_count // block_rows), state.model_count),
            ROW_THREADS,
            *(node_of_row, page.row_count, state.row_count, state.trees),
            *(level.children, self.cursors, self.listed_rows),
            shared_bytes=12 * level.children,
        )

    def build_histograms(self, level: Level, page: BinPage) -> None:
        state, tuning, limits = self.state, self.tuning, self.device.limits
        blocks_each = min(
            tuning.histogram_blocks,
            limits.shared_bytes_per_multiprocessor // self.histogram_shared_bytes,
        )
        defines = (
            ("BLOCK_THREADS", str(tuning.histogram_threads)),
            ("BLOCKS_PER_MULTIPROCESSOR", str(tuning.histogram_blocks)),
            ("WEIGHTED", "false" if state.weights is None else "true"),
        )
        self.device.launch(
            Kernel("histogram", "build_histograms", defines),
            limits.multiprocessors * blocks_each,
            tuning.histogram_threads,
            *(page.tiles, page.row_count, state.layout.tile_count, self.tile_starts),
            *(from_row(state.gradients, page.first_row, 2), state.row_count),
            *(from_row(state.weights, page.first_row), state.trees),
            *(None if level.all_rows else self.listed_rows, self.tasks, self.task_totals),
            *(tuning.flush_rows, tuning.least_histogram_rows, level.histograms),
            shared_bytes=self.histogram_shared_bytes,
        )

    def scan_splits(self, level: Level) -> None:
        state, layout = self.state, self.state.layout
        defines = (("BOUNDED_WEIGHTS", "true" if state.bounds_weights else "false"),)
        self.device.launch(
            Kernel("scan", "scan_splits", defines),
            (level.children * self.strip_count, state.model_count),
            SCAN_THREADS,
            *(state.settings, state.trees, state.columns, layout.column_count),
            *(state.feature_groups, self.tile_starts, layout.tile_count),
            *(level.histograms, level.parents, state.model_count * level.built),
            level.histograms if level.keeps_siblings(state.model_count) else None,
            *(state.nodes, state.routes, state.node_capacity),
            *(self.candidate_count, self.candidates),
        )
        self.device.launch(
            Kernel("category_scan", "scan_categories", defines),
            (level.children * len(self.unordered), state.model_count),
            self.category_threads,
            *(state.settings, state.trees, state.columns, self.unordered, len(self.unordered)),
            *(state.feature_groups, self.tile_starts, layout.tile_count),
            *(level.histograms, level.parents, state.model_count * level.built),
            *(state.nodes, state.node_capacity, self.strip_count, self.candidates),
        )
        self.device.launch(
            Kernel("scan", "choose_splits", defines),
            (level.children, state.model_count),
            WARP_LANES,
            *(state.trees, self.candidates, self.candidate_count),
            *(state.node_capacity, state.nodes, state.frontier_gains),
        )

    def expand_nodes(self, chosen: Array | None) -> None:
        state = self.state
        self.device.launch(
            Kernel("expand", "expand_nodes"),
            state.model_count,
            PLAN_THREADS,
            *(state.settings, state.columns, chosen, 0 if chosen is None else chosen.shape[1]),
            *(state.node_capacity, state.trees, state.nodes, state.routes),
        )

    def assign_leaves(self, page: BinPage) -> None:
        self._descend_rows(page, self.state.node_of_row, None, self.state.row_count)

    def add_leaves(self, page: BinPage, margins: Array, from_root: bool) -> None:
        node_of_row = None if from_root else self.state.node_of_row
        self._descend_rows(page, node_of_row, margins, margins.shape[1])

    def _descend_rows(
        self, page: BinPage, node_of_row: Array | None, margins: Array | None, row_stride: int
    ) -> None:
        state = self.state
        kernel, bins = self._walker("descend_rows", page)
        self.device.launch(
            kernel,
            self._row_grid(page.row_count),
            ROW_THREADS,
            *(bins, page.row_count, row_stride),
            *(state.nodes, state.routes, state.node_capacity),
            *(from_row(node_of_row, page.first_row), from_row(margins, page.first_row)),
        )

    def _plan_tasks(self, level: Level, page: BinPage) -> None:
        state, all_rows = self.state, page.row_count if level.all_rows else -1
        self.device.launch(
            self._walker("plan_tasks", page)[0],
            1,
            PLAN_THREADS,
            *(state.trees, state.model_count, state.node_capacity, level.children, level.built),
            *(int(state.builds_by_rows), all_rows, self.tuning.flush_rows),
            *(state.nodes, self.frontier_rows, self.cursors, self.tasks, self.task_totals),
        )

    def _walker(self, name: str, page: BinPage) -> tuple[Kernel, Array]:
        """A kernel of partition.cu, compiled for the bins that it is to route by."""
        bins, width = page.tiles, TILE_COLUMNS
        if page.columns is not None and self.tuning.column_copy:
            bins, width = page.columns, 1
        return Kernel("partition", name, (*self.walking, ("PAGE_WIDTH", str(width)))), bins

    def _row_grid(self, row_count: int) -> tuple[int, int]:
        """Enough blocks to fill the device, or to cover the rows if that takes fewer."""
        tuning, models = self.tuning, self.state.model_count
        filling = max(self.device.limits.multiprocessors * tuning.row_blocks // models, 1)
        return min(-(-row_count // (ROW_THREADS * tuning.rows_in_flight)), filling), models
