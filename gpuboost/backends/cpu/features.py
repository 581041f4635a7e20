"""Host tables as chunks, and numbers as ordered keys. Twin: kernels/features.cu and .cuh."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.bins import Found
from gpuboost.backends.contracts.features import FeatureChunk, HostRows
from gpuboost.numerics.threads import Threads, pieces

CHUNK_CELLS = 1 << 22


def chunk_rows(feature_count: int) -> int:
    return max(1, CHUNK_CELLS // max(1, feature_count))


def stream(table: HostRows, threads: Threads, whole: bool) -> Iterator[FeatureChunk]:
    view, features = table.view(), table.feature_count
    step = max(1, table.row_count) if whole else chunk_rows(features)
    for start in range(0, table.row_count, step):
        count = min(step, table.row_count - start)
        values = _filled(table, start, count, threads) if view is None else view[start:][:count]
        row_stride, feature_stride = values.strides
        size = values.itemsize
        yield FeatureChunk(
            values, start, count, features, abs(row_stride) // size, abs(feature_stride) // size
        )


def _filled(table: HostRows, start: int, count: int, threads: Threads) -> NDArray[Any]:
    out = np.empty((count, table.feature_count), table.dtype, "F" if table.column_major else "C")
    threads.map(lambda rows: table.fill(out[rows], start + rows.start), pieces(*out.shape))
    return out


def widen(chunk: FeatureChunk, out: NDArray[np.float64], found: NDArray[np.int32]) -> None:
    values = out[:, chunk.first_row :][:, : chunk.row_count]
    values[...] = chunk.values.T
    found |= (
        Found.NON_FINITE * (not np.isfinite(values).all())
        | Found.NEGATIVE * bool((values < 0).any())
        | Found.ZERO * bool((values == 0).any())
        | Found.POSITIVE * bool((values > 0).any())
    )


def rounded_up(values: NDArray[np.float64], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Thresholds of type `dtype` that part its values exactly as `values` do."""
    with np.errstate(over="ignore"):
        rounded = values.astype(dtype)
        below = rounded < values
        rounded[below] = np.nextafter(rounded[below], np.inf)
    return rounded


def order_keys(values: NDArray[Any]) -> NDArray[Any]:
    """Unsigned integers in the order of the numbers. Both zeros share a key; NaN has the last."""
    unsigned = np.dtype(f"u{values.itemsize}")
    sign = unsigned.type(1 << 8 * values.itemsize - 1)
    bits = values.view(unsigned)
    keys = np.where(bits > sign, -bits, bits | sign)
    keys[np.isnan(values)] = np.iinfo(unsigned).max
    return keys
