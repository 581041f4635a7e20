"""Launches kernels/categories.cu."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.bins import BinPage
from gpuboost.backends.contracts.categories import ROW_WEIGHT, CodedFeature, Outcome, Sums
from gpuboost.backends.contracts.features import FeatureChunk
from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.cuda.binning import PLACE_BINS
from gpuboost.backends.cuda.device import Device, Kernel
from gpuboost.backends.cuda.rows import BLOCK, row_blocks
from gpuboost.backends.cuda.upload import chunk_rows

LOOK_UP_CODES = Kernel("categories", "look_up_codes")
TAKE_ROWS = Kernel("categories", "take_rows")
WEIGH_OUTCOME = Kernel("categories", "weigh_outcome")
ADD_ENTRIES = Kernel("categories", "add_entries")
SUM_BY_CATEGORY = Kernel("categories", "sum_by_category")
HASH_COLUMN = Kernel("categories", "hash_column")
DRAW_ROWS = Kernel("categories", "draw_rows")
PLACE_NUMBERS = Kernel("categories", "place_numbers")
LIST_VALUE_KEYS = Kernel("categories", "list_value_keys")
LIST_DISTINCT_VALUES = Kernel("categories", "list_distinct_values")
CODE_VALUES = Kernel("categories", "code_values")

SPREAD_CELLS = 1 << 10  # fewer sums than this are kept in several copies
SQUARE_COPIES = 64  # as in the kernel


class CudaCategoryRows:
    def __init__(self, device: Device) -> None:
        self._device = device

    def look_up(
        self,
        codes: Array,
        table: NDArray[Any],
        out: Array,
        draws: Array | None = None,
        starts: NDArray[np.int32] | None = None,
    ) -> None:
        on_device = None if starts is None else self._device.upload(starts)
        self._look_up(codes, self._device.upload(table), out, draws, on_device)

    def _look_up(
        self, codes: Array, table: Array, out: Array, draws: Array = None, starts: Array = None
    ) -> None:
        entries = table, len(table) - 1, table.dtype.itemsize
        self._launch(LOOK_UP_CODES, len(codes), *_column(codes), draws, starts, *entries, out)

    def take(self, arrays: Sequence[Array], rows: NDArray[np.int64]) -> list[Array]:
        chosen, taken = self._device.upload(rows.astype(np.int64, copy=False)), []
        for array in arrays:
            out = self._device.empty((*array.shape[:-1], len(rows)), array.dtype)
            source = array, array.dtype.itemsize, array.shape[-1]
            self._launch(TAKE_ROWS, out.size, *source, chosen, len(rows), out.size, out)
            taken.append(out)
        return taken

    def amounts(self, labels: Array, outcome: Outcome, fixed_weights: Array | None) -> Array:
        out = self._device.empty(labels.shape[1], np.uint32)
        self._launch(
            WEIGH_OUTCOME,
            len(out),
            *(labels[outcome.target], len(out), outcome.of_class, outcome.digit),
            *(outcome.low, outcome.high, outcome.scale, fixed_weights, ROW_WEIGHT, out),
        )
        return out

    def add_entries(
        self, bins: Array, table: NDArray[np.uint32], fixed_weights: Array | None, amounts: Array
    ) -> None:
        entries = self._device.upload(table)
        rows = bins, len(bins), entries, fixed_weights, ROW_WEIGHT, amounts
        self._launch(ADD_ENTRIES, len(bins), *rows)

    def sums(
        self,
        codes: Array,
        category_count: int,
        draws: Array | None = None,
        parts: int = 1,
        weights: Sequence[Array | None] = (None,),
        amounts: Sequence[Array] = (),
    ) -> Sums:
        copies = max(1, SPREAD_CELLS // (parts * (category_count + 1)))
        shape = len(weights) + len(amounts), copies, parts, category_count + 1
        sums = self._device.empty((shape[0], math.prod(shape[1:]) + 2 * SQUARE_COPIES), np.int64)
        self._device.zero(sums)
        rows = *_column(codes), category_count, draws, parts, weights[0], ROW_WEIGHT
        for index, own in enumerate([*weights, *amounts]):
            squares = sums[index][-2 * SQUARE_COPIES :] if index >= len(weights) else None
            self._launch(SUM_BY_CATEGORY, len(codes), *rows, own, copies, sums[index], squares)
        cells, words = np.split(self._device.download(sums), [-2 * SQUARE_COPIES], axis=1)
        halves = words[len(weights) :].reshape(-1, SQUARE_COPIES, 2).sum(axis=1).tolist()
        return Sums(cells.reshape(shape).sum(axis=1), [low + (high << 32) for low, high in halves])

    def hash_column(self, column: Array, hashes: Array) -> None:
        self._launch(HASH_COLUMN, len(column), *_column(column), hashes)

    def draw(self, keys: Array | None, first_key: int, outside: Array | None, out: Array) -> None:
        self._launch(DRAW_ROWS, len(out), keys, first_key, outside, len(out), out)

    def join(
        self,
        numbers: Iterable[FeatureChunk],
        coded: Sequence[CodedFeature],
        feature_count: int,
        whole: bool,
    ) -> Iterator[FeatureChunk]:
        device, dtype, row_count = self._device, coded[0].floats.dtype, len(coded[0].codes)
        tables = [device.upload(each.floats) for each in coded]
        others = np.delete(np.arange(feature_count, dtype=np.int32), [c.feature for c in coded])
        places = device.upload(others)
        if not len(others):
            numbers = [FeatureChunk(None, 0, row_count, 0, 0, 0)]
        most = row_count if whole else chunk_rows(device, row_count, feature_count * dtype.itemsize)
        for chunk in numbers:
            step = -(-chunk.row_count // -(-chunk.row_count // most))  # in equal pieces
            for start in range(0, chunk.row_count, step):
                first, count = chunk.first_row + start, min(step, chunk.row_count - start)
                out = device.empty((feature_count, count), dtype)
                if len(others):
                    values = chunk.values[start * chunk.row_stride :]
                    self._launch(
                        PLACE_NUMBERS,
                        count,
                        *(values, values.dtype.itemsize, chunk.row_stride, chunk.feature_stride),
                        *(count, len(others), places, dtype.itemsize, out),
                    )
                for each, table in zip(coded, tables, strict=True):
                    self._look_up(each.codes[first : first + count], table, out[each.feature])
                yield FeatureChunk(out.reshape(-1), first, count, feature_count, 1, count)

    def code_values(self, column: FeatureChunk) -> tuple[Array, NDArray[np.float64]]:
        device, rows = self._device, column.row_count
        cells = column.values, column.values.dtype.itemsize, column.row_stride, rows
        keys, count = device.empty(rows, np.uint64), device.empty(1, np.uint64)
        self._launch(LIST_VALUE_KEYS, rows, *cells, keys)
        device.sort(keys)
        device.zero(count)
        found = device.empty(rows, np.float64)
        self._launch(LIST_DISTINCT_VALUES, rows, keys, rows, count, found)
        distinct = np.sort(device.download(found[: int(device.download(count)[0])]))
        del keys, found
        codes = device.empty(rows, np.int32)
        self._launch(CODE_VALUES, rows, *cells, device.upload(distinct), len(distinct), codes)
        return codes, distinct

    def fill_tiles(self, page: BinPage) -> None:
        assert page.tiles is not None
        assert page.columns is not None
        rows, tile_count = page.row_count, len(page.tiles)
        self._device.launch(
            PLACE_BINS,
            (row_blocks(self._device, rows, tile_count), tile_count),
            BLOCK,
            *(page.columns, len(page.columns), rows, 0, rows, page.tiles, None),
        )

    def _launch(self, kernel: Kernel, threads: int, *arguments: Any) -> None:
        self._device.launch(kernel, row_blocks(self._device, threads), BLOCK, *arguments)


def _column(values: Array) -> tuple[Array, int, int]:
    return values, values.dtype.itemsize, len(values)
