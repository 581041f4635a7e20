"""Exact sums, and the cache-sized chunks of rows they are taken in. Twin: kernels/sums.cuh."""

import math
from collections.abc import Callable, Iterable
from typing import TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.sums import (
    INFINITE_TERM,
    LIMB_BITS,
    LIMBS,
    SUM_WORDS,
    UNIT_EXPONENT,
)
from gpuboost.backends.contracts.targets import Targets
from gpuboost.numerics.elementary import Floats
from gpuboost.numerics.threads import Threads

Words: TypeAlias = NDArray[np.int64]
Result = TypeVar("Result")

CHUNK_CELLS = 1 << 15  # the temporaries of a formula stay in the second-level cache
THREADED_CHUNK_CELLS = 1 << 17  # shorter operations lose more to the GIL than threads gain
LIMB_MASK = (1 << LIMB_BITS) - 1


def map_chunks(
    threads: Threads, function: Callable[[slice], Result], row_count: int, width: int = 1
) -> list[Result]:
    """`function` of each chunk of rows, with overflow and NaN as silent as in a kernel."""
    threaded = threads.count > 1 and row_count * width >= 4 * THREADED_CHUNK_CELLS
    step = max(256, (THREADED_CHUNK_CELLS if threaded else CHUNK_CELLS) // width)

    def run(start: int) -> Result:
        with np.errstate(all="ignore"):
            return function(slice(start, min(start + step, row_count)))

    starts = range(0, row_count, step)
    return threads.map(run, starts) if threaded else [run(start) for start in starts]


def exact_sum(terms: Floats) -> Words:
    """The words of the sum of a 1-D array."""
    words = np.zeros(SUM_WORDS, np.int64)
    largest = _largest_magnitude(terms)
    if not largest < INFINITE_TERM:
        words[LIMBS] = np.count_nonzero(~(terms < INFINITE_TERM))
        words[LIMBS + 1] = np.count_nonzero(~(terms > -INFINITE_TERM))
        return words
    while largest:
        # Rounded to a grid this coarse, the terms add up with no error; the rest goes round again.
        rounder = math.ldexp(2.0, math.frexp(largest)[1] + len(terms).bit_length())
        coarse = terms + rounder
        coarse -= rounder
        _deposit(float(coarse.sum()), words)
        terms = np.subtract(terms, coarse, out=coarse)
        largest = _largest_magnitude(terms)
    return words


def weighted_sums(
    values: Iterable[Floats], weights: Floats | None, members: NDArray[np.uint8] | None
) -> Words:
    """[values + 1, SUM_WORDS]: the weighted sum of each array, and then that of the weights.

    Rows of weight zero and rows that are not members add nothing, even if their value is NaN.
    """
    counted: slice | NDArray[np.intp] = slice(None)
    if weights is not None and members is not None:
        counted = np.flatnonzero(weights * members)
    elif members is not None:
        counted = np.flatnonzero(members.view(np.bool_))
    elif weights is not None and not weights.all():
        counted = np.flatnonzero(weights)
    terms = [value[counted] for value in values]
    if weights is None:
        count = np.zeros(SUM_WORDS, np.int64)
        _deposit(float(len(terms[0])), count)
        return np.array([*map(exact_sum, terms), count])
    weights = weights[counted]
    return np.array([*(exact_sum(term * weights) for term in terms), exact_sum(weights)])


def member_sums(values: Iterable[Floats], targets: Targets, member: int, rows: slice) -> Words:
    """`weighted_sums` of the values of a chunk of rows, as one member counts them."""
    weights = None if targets.weights is None else targets.weights[rows]
    members = None if targets.membership is None else targets.membership[member, rows]
    return weighted_sums(values, weights, members)


def _largest_magnitude(terms: Floats) -> float:
    return max(float(terms.max()), -float(terms.min())) if len(terms) else 0.0


def _deposit(value: float, words: Words) -> None:
    position = max(math.frexp(value)[1] - 53 - UNIT_EXPONENT, 0)
    limb, shift = divmod(position, LIMB_BITS)
    units = int(math.ldexp(value, -position - UNIT_EXPONENT)) << shift
    words[limb] += units & LIMB_MASK
    words[limb + 1] += (units >> LIMB_BITS) & LIMB_MASK
    words[limb + 2] += units >> (2 * LIMB_BITS)
