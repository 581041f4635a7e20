"""Launches kernels/features.cu, cuts.cu and binning.cu."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.bins import (
    COLUMN_BINS,
    TILE_COLUMNS,
    BinLayout,
    Binner,
    BinPage,
    MissedValues,
    Watch,
)
from gpuboost.backends.contracts.features import DeviceCells, FeatureChunk, HostRows, SparseRows
from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.cpu.features import order_keys, rounded_up
from gpuboost.backends.cuda import entries
from gpuboost.backends.cuda.device import Device, Kernel
from gpuboost.backends.cuda.rows import BLOCK, WARP_LANES, row_blocks
from gpuboost.backends.cuda.upload import Uploader, chunk_rows

GATHER_CELLS = Kernel("features", "gather_cells")
WIDEN_CELLS = Kernel("features", "widen_cells")
PLACE_BINS = Kernel("features", "place_bins")
LIST_ORDER_KEYS = Kernel("cuts", "list_order_keys")
PACK_KEYS = Kernel("cuts", "pack_keys")
SELECT_EDGES = Kernel("cuts", "select_edges")
BIN_ROWS = {size: Kernel("binning", "bin_rows", (("VALUE_BYTES", str(size)),)) for size in (4, 8)}

MAX_SELECT_WARPS = 32
SELECT_ROWS_PER_WARP = 1024
MIN_BIN_BLOCK_ROWS = 256  # pays for the block's copy of the edges
BIN_WAVES = 4  # blocks of the same size finish unevenly, so several take each slot in turn
MAX_VIEW_CELLS = 1 << 30  # bounds the results that a consumer keeps for one chunk

MISSED_VALUE = np.dtype([("value", np.float64), ("column", np.int32)], align=True)


def sorting_bytes(value_bytes: int) -> int:
    """For each sorted cell: the value, its keys, and the sort's own space."""
    return value_bytes + 8 * (2 if value_bytes == 4 else 3)


def binner_bytes(column_count: int, value_bytes: int) -> int:
    return -(-column_count // TILE_COLUMNS) * TILE_COLUMNS * COLUMN_BINS * value_bytes


class CudaBinning:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._uploader = Uploader(device)

    def stream(self, table: HostRows, whole: bool = False) -> Iterator[FeatureChunk]:
        return self._uploader.stream(table, whole)

    def expand(self, table: SparseRows, whole: bool = False) -> Iterator[FeatureChunk]:
        return entries.expand(self._device, table, whole)

    def gather(self, cells: DeviceCells, whole: bool = False) -> Iterator[FeatureChunk]:
        in_place = (
            cells.array.dtype == cells.dtype
            and np.isnan(cells.missing)
            and isinstance(cells.rows, range)
            and isinstance(cells.features, range)
            and min(cells.row_stride, cells.feature_stride) >= 0
        )
        row_count, width = len(cells.rows), len(cells.features)
        if in_place or whole:
            step = max(1, row_count if whole else MAX_VIEW_CELLS // width)
        else:
            step = chunk_rows(self._device, row_count, width * cells.dtype.itemsize)
        feature_offset, features = self._indices(cells.features, cells.feature_stride)
        strides = cells.row_stride, cells.feature_stride
        for start in range(0, row_count, step):
            count = min(step, row_count - start)
            row_offset, rows = self._indices(cells.rows[start : start + step], cells.row_stride)
            offset = cells.offset + row_offset + feature_offset
            if in_place:
                yield FeatureChunk(cells.array[offset:], start, count, width, *strides)
                continue
            out, source = self._device.empty(count * width, cells.dtype), cells.array.dtype
            self._device.launch(
                GATHER_CELLS,
                row_blocks(self._device, count * width),
                BLOCK,
                *(cells.array, ord(source.kind), source.itemsize, offset, *strides, rows, features),
                *(count * width, width, cells.missing, cells.dtype.itemsize, out),
            )
            yield FeatureChunk(out, start, count, width, width, 1)

    def _indices(self, indices: range | NDArray[np.int64], stride: int) -> tuple[int, Array | None]:
        """An offset in elements for a run, or else a list on the device."""
        if isinstance(indices, range):
            return indices.start * stride, None
        return 0, self._device.upload(indices)

    def widen(self, chunk: FeatureChunk, out: Array, found: Array) -> None:
        self._device.launch(
            WIDEN_CELLS,
            row_blocks(self._device, chunk.row_count),
            BLOCK,
            *(chunk.values, chunk.values.dtype.itemsize, chunk.row_stride, chunk.feature_stride),
            *(chunk.row_count, chunk.feature_count, chunk.first_row, out.shape[1], out, found),
        )

    def select_edges(
        self, sample: FeatureChunk, fixed_weights: NDArray[np.int32] | None, bin_count: int
    ) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
        device, rows, features = self._device, sample.row_count, sample.feature_count
        cells = sample.values, sample.row_stride, sample.feature_stride, rows, features
        grid = row_blocks(device, rows * features)
        wide_keys = None
        if sample.values.dtype == np.float64:
            wide_keys = device.empty(rows * features, np.uint64)
            device.launch(LIST_ORDER_KEYS, grid, BLOCK, *cells, wide_keys)
            device.sort(wide_keys)
        keys = device.empty(rows * features, np.uint64)
        row_weights = None if fixed_weights is None else device.upload(fixed_weights)
        device.launch(PACK_KEYS, grid, BLOCK, *cells, wide_keys, row_weights, keys)
        device.sort(keys)
        runs = device.empty((features, rows + 1), np.uint64)
        edges = device.empty((features, bin_count + 1), np.float64)
        block = WARP_LANES * min(MAX_SELECT_WARPS, -(-rows // SELECT_ROWS_PER_WARP))
        device.launch(SELECT_EDGES, features, block, keys, rows, wide_keys, bin_count, runs, edges)
        found = device.download(edges)
        return np.sort(found[:, :-1]), found[:, -1].astype(np.int64)

    def binner(self, layout: BinLayout, row_count: int, watch: Watch | None = None) -> Binner:
        return _CudaBinner(self._device, layout, watch)

    def place(self, columns: NDArray[np.uint8], page: BinPage) -> None:
        column_count = len(columns)
        tile_count = -(-column_count // TILE_COLUMNS)
        step = chunk_rows(self._device, page.row_count, column_count)
        for start in range(0, page.row_count, step):
            bins = self._device.upload(columns[:, start : start + step])
            rows = bins.shape[1]
            self._device.launch(
                PLACE_BINS,
                (row_blocks(self._device, rows, tile_count), tile_count),
                BLOCK,
                *(bins, column_count, rows, start, page.row_count, page.tiles, page.columns),
            )


class _CudaBinner:
    def __init__(self, device: Device, layout: BinLayout, watch: Watch | None) -> None:
        self._device, self._layout, self._watch = device, layout, watch
        self._searches: dict[np.dtype[Any], tuple[Array, Array]] = {}
        self._missed_count: Array = None
        self._missed: Array = None
        if watch is not None:
            self._missed_count = device.empty(1, np.uint64)
            self._missed = device.empty(watch.capacity, MISSED_VALUE)
            device.zero(self._missed_count)

    def write(self, chunk: FeatureChunk, page: BinPage, first_row: int) -> None:
        dtype, layout, watch = chunk.values.dtype, self._layout, self._watch
        if dtype not in self._searches:
            self._searches[dtype] = self._upload_search(dtype)
        columns, edges = self._searches[dtype]
        slots = row_blocks(self._device, BLOCK * chunk.row_count, layout.tile_count)
        blocks = min(BIN_WAVES * slots, -(-chunk.row_count // MIN_BIN_BLOCK_ROWS))
        self._device.launch(
            BIN_ROWS[dtype.itemsize],
            (blocks, layout.tile_count),
            BLOCK,
            *(chunk.values, chunk.row_stride, chunk.feature_stride, chunk.row_count),
            *(columns, layout.column_count, edges),
            *(first_row - page.first_row, page.row_count, page.tiles, page.columns),
            None if watch is None or watch.weights is None else watch.weights[first_row:],
            *(0 if watch is None else watch.capacity, self._missed_count, self._missed),
        )

    def _upload_search(self, dtype: np.dtype[Any]) -> tuple[Array, Array]:
        layout, watch, key = self._layout, self._watch, f"u{dtype.itemsize}"
        fields = [("watch_start", key), ("watch_stop", key), ("feature", "i4"), ("bin_count", "i4")]
        columns = np.zeros(layout.column_count, np.dtype(fields, align=True))
        columns["feature"], columns["bin_count"] = layout.feature, layout.bin_count
        edges = np.full((layout.tile_count * TILE_COLUMNS, COLUMN_BINS), np.nan)
        edges[: layout.column_count] = layout.thresholds
        if watch is not None:
            edges[: layout.column_count, 0] = watch.lowest
            columns["watch_start"] = order_keys(rounded_up(watch.start, dtype))
            columns["watch_stop"] = order_keys(rounded_up(watch.stop, dtype))
        keys = order_keys(rounded_up(edges, dtype)).reshape(-1, TILE_COLUMNS, COLUMN_BINS)
        return self._device.upload(columns), self._device.upload(keys.transpose(0, 2, 1))

    def missed_values(self) -> MissedValues:
        count = int(self._device.download(self._missed_count)[0])
        missed = self._device.download(self._missed[:count])
        return MissedValues(count, missed["column"], missed["value"])
