"""The rows that cuts are chosen from. They do not depend on batches, workers or the seed."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.binning import MAX_MASS, UNIT_MASS, Found
from gpuboost.backends.contracts.workers import Workers
from gpuboost.backends.cpu.random import Purpose, random_bits, stream_key
from gpuboost.data.fields import RowField
from gpuboost.data.tables import Indices

MAX_SAMPLE_ROWS = 1 << 18  # at worst about 0.4 bins of rank error, of 255
MIN_SAMPLE_ROWS = 1 << 13
SAMPLE_CELLS = 1 << 25
MIN_MASS = UNIT_MASS // 4  # so that light rows keep some bins beside very heavy ones


@dataclass(frozen=True, eq=False)
class RowSample:
    rows: Indices  # of this worker, ascending
    masses: NDArray[np.int32] | None  # of all workers' sampled rows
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
    """One row from each of many equal runs of all workers' rows."""
    rows, size = counted_rows(row_count, weights), sample_size(feature_count)
    counts = workers.gather(len(rows))
    total, first = sum(counts), sum(counts[: workers.rank])
    if total > size:
        bounds = np.arange(0, (size + 1) * total, total) >> size.bit_length() - 1
        drawn = bounds[:-1] + (_fractions()[:size] * np.diff(bounds) >> 32)
        low, high = np.searchsorted(drawn, [first, first + len(rows)])
        own = drawn[low:high] - first
        rows = own if isinstance(rows, range) else rows[own]
    sampled = workers.gather(None if weights is None else weights.host(rows)[:, 0])
    parts = [part for part in sampled if part is not None]
    return RowSample(rows, _masses(np.concatenate(parts)) if parts else None, total <= size)


@cache
def _fractions() -> NDArray[np.int64]:
    """Random numbers below 2^32."""
    bits = random_bits(stream_key(0, Purpose.CUT_SAMPLE), np.arange(MAX_SAMPLE_ROWS))
    return (bits >> 32).astype(np.int64)


def _masses(weights: NDArray[np.float64]) -> NDArray[np.int32]:
    """Integers that average one to two units. A power of two keeps small counts in proportion."""
    if not len(weights):
        return np.empty(0, np.int32)
    weights = np.ldexp(weights, -np.frexp(weights.max())[1])
    scaled = np.ldexp(weights, 1 - np.frexp(weights.mean())[1]) * UNIT_MASS
    masses: NDArray[np.int32] = np.rint(scaled).clip(MIN_MASS, MAX_MASS).astype(np.int32)
    return masses
