"""Bin edges from a sample of rows. Twin: kernels/cuts.cu."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.binning import CAP_REFINEMENTS, UNIT_MASS
from gpuboost.numerics.threads import Threads


def select_edges(
    sample: NDArray[Any], masses: NDArray[np.int32] | None, bin_count: int, threads: Threads
) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    edges = np.full((sample.shape[1], bin_count), np.nan)

    def select(feature: int) -> int:
        values, run_masses = _runs(sample[:, feature], masses)
        chosen = values if len(values) <= bin_count else values[bin_starts(run_masses, bin_count)]
        edges[feature, : len(chosen)] = chosen + 0.0  # -0.0 becomes 0.0
        return len(values)

    return edges, np.array(threads.map(select, range(len(edges))), np.int64)


def _runs(
    column: NDArray[Any], masses: NDArray[np.int32] | None
) -> tuple[NDArray[Any], NDArray[np.int64]]:
    """The distinct numbers in order, and the mass of each."""
    if masses is None:
        ordered = np.sort(column)
    else:
        order = np.argsort(np.ascontiguousarray(column))
        ordered, masses = column[order], masses[order]
    present = int(np.searchsorted(ordered, ordered.dtype.type(np.nan)))
    if not present:
        return ordered[:0], np.empty(0, np.int64)
    is_boundary = np.ones(present + 1, np.bool_)
    np.not_equal(ordered[1:present], ordered[: present - 1], out=is_boundary[1:-1])
    boundaries = np.flatnonzero(is_boundary)
    starts = boundaries[:-1]
    if masses is None:
        return ordered[starts], (boundaries[1:] - starts) * UNIT_MASS
    return ordered[starts], np.add.reduceat(masses[:present], starts, dtype=np.int64)


def bin_starts(masses: NDArray[np.int64], bin_count: int) -> NDArray[np.intp]:
    """The runs that begin a bin."""
    total = int(masses.sum())
    cap = -(-total // bin_count)
    for _ in range(CAP_REFINEMENTS):
        heavy = masses[masses >= cap]
        if not len(heavy):
            break
        cap = -(-(total - int(heavy.sum())) // (bin_count - len(heavy)))
    through = np.cumsum(np.minimum(masses, cap))
    # A run is in bin `mass before it * bin_count // all mass`.
    mass_before_bin = -(-np.arange(1, bin_count) * through[-1] // bin_count)
    starts = np.searchsorted(through, mass_before_bin) + 1
    return np.unique(np.append(starts[starts < len(masses)], 0))
