"""The rows that cuts are chosen from. They do not depend on batches, workers or the seed."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.bins import MAX_WEIGHT, UNIT_WEIGHT, Found
from gpuboost.backends.contracts.workers import Workers
from gpuboost.data.input.fields import RowField
from gpuboost.data.input.tables import Indices
from gpuboost.numerics.random import Purpose, random_bits, stream_key

MAX_SAMPLE_ROWS = 1 << 18  # at worst about 0.4 bins of rank error, of 255
MIN_SAMPLE_ROWS = 1 << 13
SAMPLE_CELLS = 1 << 25
MIN_WEIGHT = UNIT_WEIGHT // 4  # so that light rows keep some bins beside very heavy ones


@dataclass(frozen=True, eq=False)
class RowSample:
    rows: Indices  # of this worker, ascending
    fixed_weights: NDArray[np.int32] | None  # of all workers' sampled rows
    is_complete: bool  # it has every row of positive weight


def sample_size(feature_count: int) -> int:
    """A power of two."""
    size = min(max(SAMPLE_CELLS // max(1, feature_count), MIN_SAMPLE_ROWS), MAX_SAMPLE_ROWS)
    return 1 << size.bit_length() - 1


def counted_rows(row_count: int, weights: RowField | None) -> Indices:
    """Rows of weight zero are passed over, as if they were not there."""
    if weights is not None and Found.ZERO in weights.found():
        return np.flatnonzero(weights.host()[:, 0])
    return range(row_count)


def draw_sample(
    row_count: int, feature_count: int, weights: RowField | None, workers: Workers
) -> RowSample:
    counted = counted_rows(row_count, weights)
    rows, is_complete = spread_rows(counted, sample_size(feature_count), workers)
    sampled = workers.gather(None if weights is None else weights.host(rows)[:, 0])
    parts = [part for part in sampled if part is not None]
    return RowSample(rows, _fixed_weights(np.concatenate(parts)) if parts else None, is_complete)


def spread_rows(rows: Indices, size: int, workers: Workers) -> tuple[Indices, bool]:
    """This worker's share of one row from each of `size` equal runs of all workers' `rows`.

    Also says whether that is all of them. `size` is a power of two.
    """
    counts = workers.gather(len(rows))
    total, first = sum(counts), sum(counts[: workers.rank])
    if total <= size:
        return rows, True
    bounds = np.arange(0, (size + 1) * total, total)
    bounds >>= size.bit_length() - 1
    drawn = np.diff(bounds)  # in place from here on: fresh memory costs more than the arithmetic
    drawn *= _fractions()[:size]
    drawn >>= 32
    drawn += bounds[:-1]
    drawn -= first
    low, high = np.searchsorted(drawn, [0, len(rows)])
    return drawn[low:high] if isinstance(rows, range) else rows[drawn[low:high]], False


@cache
def _fractions() -> NDArray[np.int64]:
    """Random numbers below 2^32."""
    bits = random_bits(stream_key(0, Purpose.CUT_SAMPLE), np.arange(MAX_SAMPLE_ROWS))
    return (bits >> 32).astype(np.int64)


def _fixed_weights(weights: NDArray[np.float64]) -> NDArray[np.int32]:
    """Integers that average one to two units. A power of two keeps small counts in proportion."""
    if not len(weights):
        return np.empty(0, np.int32)
    weights = np.ldexp(weights, -np.frexp(weights.max())[1])
    scaled = np.ldexp(weights, 1 - np.frexp(weights.mean())[1]) * UNIT_WEIGHT
    fixed_weights: NDArray[np.int32] = np.rint(scaled).clip(MIN_WEIGHT, MAX_WEIGHT).astype(np.int32)
    return fixed_weights
