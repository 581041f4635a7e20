"""What is done for each row of a categorical column. Twin: kernels/categories.cu."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.categories import (
    DRAWS,
    NO_CATEGORY,
    ROW_WEIGHT,
    Outcome,
    Sums,
    crossed_codes,
    mix_hashes,
)
from gpuboost.backends.contracts.memory import Array
from gpuboost.numerics.random import Purpose, random_below, random_bits, stream_key
from gpuboost.numerics.threads import Threads

BLOCK_ROWS = 1 << 16  # with its temporaries, a block stays in the second-level cache


class CpuCategoryRows:
    def __init__(self, threads: Threads) -> None:
        self._threads = threads

    def look_up(
        self,
        codes: Array,
        table: NDArray[Any],
        out: Array,
        draws: Array | None = None,
        starts: NDArray[np.int32] | None = None,
    ) -> None:
        def write(rows: slice) -> None:
            entries = codes[rows]
            if draws is not None and starts is not None:
                entries = crossed_codes(entries, starts.take(draws[rows]))
            table.take(entries, out=out[rows], mode="wrap")

        self._in_blocks(write, len(codes))

    def take(self, arrays: Sequence[Array], rows: NDArray[np.int64]) -> list[Array]:
        return [array.take(rows, axis=-1) for array in arrays]

    def amounts(self, labels: Array, outcome: Outcome, fixed_weights: Array | None) -> Array:
        out = np.empty(labels.shape[1], np.uint32)

        def write(rows: slice) -> None:
            weights = ROW_WEIGHT if fixed_weights is None else fixed_weights[rows]
            out[rows] = outcome.of(labels[:, rows]) * weights

        self._in_blocks(write, len(out))
        return out

    def add_entries(
        self, bins: Array, table: NDArray[np.uint32], fixed_weights: Array | None, amounts: Array
    ) -> None:
        def add(rows: slice) -> None:
            weights = ROW_WEIGHT if fixed_weights is None else fixed_weights[rows]
            amounts[rows] += table.take(bins[rows]) * weights

        self._in_blocks(add, len(bins))

    def sums(
        self,
        codes: Array,
        category_count: int,
        draws: Array | None = None,
        parts: int = 1,
        weights: Sequence[Array | None] = (None,),
        amounts: Sequence[Array] = (),
    ) -> Sums:
        width = category_count + 1
        # Rows outside the fold go to one more part, which is dropped.
        sums = np.zeros((len(weights) + len(amounts), (parts + 1) * width), np.int64)
        squares = [0] * len(amounts)
        starts = np.append(np.arange(DRAWS) % parts, parts) * width + 1
        for rows in _blocks(len(codes)):
            cells = codes[rows] + (starts[:1] if draws is None else starts.take(draws[rows]))
            for total, own in zip(sums, weights, strict=False):
                np.add.at(total, cells, 1 if own is None else own[rows].astype(np.int64))
            is_squared = (codes[rows] != NO_CATEGORY) & (cells < parts * width)
            divisors = ROW_WEIGHT if weights[0] is None else weights[0][rows]
            for place, own in enumerate(amounts):
                terms = own[rows].astype(np.int64)
                np.add.at(sums[len(weights) + place], cells, terms)
                outcomes = own[rows] // divisors * is_squared
                squares[place] += int(terms @ outcomes.astype(np.int64))  # a block's fit 62 bits
        return Sums(sums.reshape(len(sums), parts + 1, width)[:, :-1], squares)

    def hash_column(self, column: Array, hashes: Array) -> None:
        self._in_blocks(lambda rows: mix_hashes(hashes[rows], column[rows]), len(hashes))

    def draw(self, keys: Array | None, first_key: int, outside: Array | None, out: Array) -> None:
        stream = stream_key(0, Purpose.CROSS_FITTING)

        def write(rows: slice) -> None:
            own = np.arange(rows.start, rows.stop) + first_key if keys is None else keys[rows]
            out[rows] = random_below(random_bits(stream, own), DRAWS)

        self._in_blocks(write, len(out))
        if outside is not None:
            np.maximum(out, outside, out=out)

    def _in_blocks(self, write: Callable[[slice], None], row_count: int) -> None:
        self._threads.map(write, _blocks(row_count))


def _blocks(row_count: int) -> list[slice]:
    starts = range(0, row_count, BLOCK_ROWS)
    return [slice(start, min(start + BLOCK_ROWS, row_count)) for start in starts]
