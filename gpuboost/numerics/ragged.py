"""Arrays that hold runs of different lengths, one after another."""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.numerics.threads import Threads

SORTED_PAIRS = 1 << 16  # at a time, which keeps a sort in cache


def search_runs(
    ordered: NDArray[Any], starts: NDArray[np.int64], ends: NDArray[np.int64], wanted: NDArray[Any]
) -> NDArray[np.int64]:
    """For each of `wanted`, the place of the first greater value in its ascending run, or the end.

    NaN gives the start.
    """
    places = starts.copy()
    for power in reversed(range(int((ends - starts).max(initial=0)).bit_length())):
        steps = np.minimum(ends - places, 1 << power)
        steps *= ordered.take(places + steps - 1, mode="wrap") <= wanted
        places += steps
    return places


def balanced_runs(starts: NDArray[np.integer], size: int) -> list[slice]:
    """Groups of consecutive runs that hold about `size` values. `starts` is [runs + 1]."""
    firsts = np.searchsorted(starts[:-1], np.arange(starts[0], starts[-1], size))
    bounds = np.unique([0, *firsts, len(starts) - 1]).tolist()
    return [slice(*pair) for pair in pairwise(bounds)]


def distinct_pairs(
    groups: NDArray[np.integer],
    values: NDArray[Any],
    weights: NDArray[np.integer] | None,
    threads: Threads,
) -> tuple[NDArray[np.integer], NDArray[Any], NDArray[np.int64]]:
    """The distinct (group, value) in ascending order, and the weight or else the count of each."""
    if not len(groups):
        return groups, values, np.empty(0, np.int64)
    sizes = np.bincount(groups)
    part_size = max(SORTED_PAIRS, len(groups) >> 15)
    part_of_pair = ((sizes.cumsum() - sizes) // part_size).astype(np.uint16)[groups]
    by_part = part_of_pair.argsort(kind="stable")  # a radix sort, for so narrow a type
    part_sizes = np.bincount(part_of_pair)

    def of_part(pairs: NDArray[np.intp]) -> tuple[NDArray[Any], ...]:
        pairs = pairs[values[pairs].argsort()]
        keys = groups[pairs].astype(np.int64) << 32 | np.arange(len(pairs))
        pairs = pairs[np.sort(keys) & 0xFFFFFFFF]
        group, value = groups[pairs], values[pairs]
        differs = (group[1:] != group[:-1]) | (value[1:] != value[:-1])
        firsts = np.flatnonzero(np.append(True, differs))
        own = np.ones(len(pairs), np.int64) if weights is None else weights[pairs]
        return group[firsts], value[firsts], np.add.reduceat(own, firsts, dtype=np.int64)

    parts = threads.map(of_part, np.split(by_part, part_sizes[part_sizes > 0].cumsum()[:-1]))
    group, value, weight = map(np.concatenate, zip(*parts, strict=True))
    return group, value, weight
