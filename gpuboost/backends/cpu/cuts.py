"""Bin edges from a sample of rows. Twin: kernels/cuts.cu."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.bins import UNIT_WEIGHT, bin_starts
from gpuboost.numerics.threads import Threads


def select_edges(
    sample: NDArray[Any], fixed_weights: NDArray[np.int32] | None, bin_count: int, threads: Threads
) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    edges = np.full((sample.shape[1], bin_count), np.nan)

    def select(feature: int) -> int:
        values, run_weights = _runs(sample[:, feature], fixed_weights)
        chosen = values if len(values) <= bin_count else values[bin_starts(run_weights, bin_count)]
        edges[feature, : len(chosen)] = chosen + 0.0  # -0.0 becomes 0.0
        return len(values)

    return edges, np.array(threads.map(select, range(len(edges))), np.int64)


def _runs(
    column: NDArray[Any], fixed_weights: NDArray[np.int32] | None
) -> tuple[NDArray[Any], NDArray[np.int64]]:
    """The distinct numbers in order, and the fixed-point weight of each."""
    if fixed_weights is None:
        ordered = np.sort(column)
    else:
        order = np.argsort(np.ascontiguousarray(column))
        ordered, fixed_weights = column[order], fixed_weights[order]
    present = int(np.searchsorted(ordered, ordered.dtype.type(np.nan)))
    if not present:
        return ordered[:0], np.empty(0, np.int64)
    is_boundary = np.ones(present + 1, np.bool_)
    np.not_equal(ordered[1:present], ordered[: present - 1], out=is_boundary[1:-1])
    boundaries = np.flatnonzero(is_boundary)
    starts = boundaries[:-1]
    if fixed_weights is None:
        return ordered[starts], (boundaries[1:] - starts) * UNIT_WEIGHT
    return ordered[starts], np.add.reduceat(fixed_weights[:present], starts, dtype=np.int64)
