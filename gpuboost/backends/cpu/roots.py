"""Starts a round: which rows count, and the scale of their gradients. Twin: kernels/roots.cu."""

from bisect import bisect_left
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.growth import (
    EXPONENT_COUNT,
    EXPONENT_OFFSET,
    GrowthState,
    unsampled_bit,
)
from gpuboost.backends.cpu.split import Floats, uses_path_keys
from gpuboost.numerics.random import Purpose, random_bits, stream_key

GRADIENT, HESSIAN, WEIGHT = range(3)
NON_FINITE = EXPONENT_COUNT - 1

# The shift puts the mean magnitude below 2**MEAN_BITS, so that 32-bit cells rarely fill up.
MEAN_BITS = 20
# It then rises until the tenth percentile has this many bits, so that outliers drown no rows.
SMALL_BITS = 12
# Confident rows of a classifier should not force that, so there the weights decide; its
# hessians are at most a quarter of them.
BOUNDED_SMALL_BITS = 14
# No sum may leave int64.
TOTAL_BITS = 61
# With few rows speed is no concern, and float32 gradients fit whole. Whole-number weights then
# act exactly as repeated rows do.
FEW_ROWS = 1024
FEW_ROWS_TOTAL_BITS = 52
# Magnitudes are summed as integers, in units this far below the largest.
FRACTION_BITS = 20
MEAN_SQUARED_MANTISSA = 2.25

CHUNK_ROWS = 1 << 15  # temporaries stay in cache


def start_margins(intercepts: Floats, base_margin: Floats | None, margins: Floats) -> None:
    margins[:] = intercepts[:, None]
    if base_margin is not None:
        for member in np.split(margins, len(margins) // len(base_margin)):
            member += base_margin


def count_magnitudes(counts: NDArray[np.int64], values: NDArray[np.float64]) -> None:
    exponents = (values.view(np.int64) >> 52 & 0x7FF) + (EXPONENT_OFFSET - 1023)
    counts += np.bincount(exponents.clip(0, NON_FINITE), minlength=EXPONENT_COUNT)
    counts[0] -= len(values) - np.count_nonzero(values)


def count_unweighted(counts: NDArray[np.int64], pairs: NDArray[np.float32]) -> None:
    """The counts of rows of weight 1, read from the bits of their (gradient, hessian)."""
    fields = (pairs.view(np.uint32) >> 23).astype(np.uint8)
    for kind in (GRADIENT, HESSIAN):
        by_field = np.bincount(fields[:, kind], minlength=256)
        counts[kind, EXPONENT_OFFSET - 126 : EXPONENT_OFFSET + 128] += by_field[1:-1]
        counts[kind, NON_FINITE] += by_field[-1]
    counts[WEIGHT, EXPONENT_OFFSET] += len(pairs)


def counted_rows(state: GrowthState, tree: int, rows: slice) -> NDArray[np.bool_]:
    settings = state.settings[tree]
    counted = np.ones(rows.stop - rows.start, bool)
    if state.weights is not None:
        counted &= state.weights[rows] > 0
    if state.membership is not None:
        counted &= state.membership[settings["member"], rows] != 0
    if (sample_below := int(settings["sample_below"])) < 1 << 32:
        key = stream_key(
            settings["seed"], Purpose.ROW_SAMPLE, state.round_counter, settings["stream"]
        )
        first = state.first_row + rows.start
        global_rows = np.arange(first, first + len(counted), dtype=np.uint64)
        counted &= random_bits(key, global_rows) < sample_below << 32
    return counted


def start_trees(state: GrowthState, tree: int) -> None:
    counts = state.magnitude_counts[tree]
    unsampled = state.node_of_row.dtype.type(unsampled_bit(state.node_of_row.dtype))
    for first in range(0, state.row_count, CHUNK_ROWS):
        rows = slice(first, min(first + CHUNK_ROWS, state.row_count))
        counted = counted_rows(state, tree, rows)
        state.node_of_row[tree, rows] = ~counted * unsampled
        pairs = state.gradients[state.settings["margin"][tree], rows]
        kept = None if counted.all() else counted.nonzero()[0]
        if kept is not None:
            pairs = pairs.take(kept, axis=0)
        if state.weights is None:
            count_unweighted(counts, pairs)
            continue
        weights = state.weights[rows] if kept is None else state.weights[rows].take(kept)
        count_magnitudes(counts[GRADIENT], pairs[:, 0] * weights)
        count_magnitudes(counts[HESSIAN], pairs[:, 1] * weights)
        count_magnitudes(counts[WEIGHT], weights)


class Magnitudes(NamedTuple):
    nonzero: int
    total_exponent: int  # their sum is below 2 to this power
    small_exponent: int  # of the tenth percentile
    non_finite: bool
    squares: float  # roughly their sum


def summarise(counts: NDArray[np.int64]) -> Magnitudes:
    occupied = counts.nonzero()[0]
    if not len(occupied):
        return Magnitudes(0, 0, -EXPONENT_OFFSET, False, 0.0)
    exponents, present = occupied.tolist(), counts[occupied].tolist()  # a few dozen at most
    so_far, top = list(accumulate(present)), exponents[-1]
    total = sum(
        (((count << FRACTION_BITS) - 1) >> top - exponent) + 1
        for exponent, count in zip(exponents, present, strict=True)
    )
    squares = sum(
        count << FRACTION_BITS >> 2 * (top - exponent)
        for exponent, count in zip(exponents, present, strict=True)
    )
    return Magnitudes(
        so_far[-1],
        top - EXPONENT_OFFSET + 1 - FRACTION_BITS + total.bit_length(),
        exponents[bisect_left(so_far, -(-so_far[-1] // 10))] - EXPONENT_OFFSET,
        top == NON_FINITE,
        MEAN_SQUARED_MANTISSA * squares * 2.0 ** (2 * (top - EXPONENT_OFFSET) - FRACTION_BITS),
    )


def choose_shift(values: Magnitudes, weights: Magnitudes, bounded: bool) -> int:
    if values.nonzero == 0:
        return FEW_ROWS_TOTAL_BITS
    shift = max(
        MEAN_BITS - (values.total_exponent - values.nonzero.bit_length()),
        BOUNDED_SMALL_BITS - weights.small_exponent
        if bounded
        else SMALL_BITS - values.small_exponent,
    )
    if weights.nonzero <= FEW_ROWS:
        shift = max(shift, FEW_ROWS_TOTAL_BITS - values.total_exponent)
    return min(shift, TOTAL_BITS - values.total_exponent)


def init_roots(state: GrowthState) -> list[int]:
    """Returns, for each tree, a power of two that its rows stay below in all, before rounding."""
    settings, trees = state.settings, state.trees
    round_index, bounded = int(trees["round"][0]) + 1, settings["bounded_gradients"].tolist()
    state.round_counter[0] = round_index + 1
    total_bits = []
    for tree, counts in enumerate(state.magnitude_counts):
        gradients, hessians, weights = map(summarise, counts)
        shifts = [choose_shift(values, weights, bounded[tree]) for values in (gradients, hessians)]
        non_finite = gradients.non_finite or hessians.non_finite
        trees[tree] = (weights.nonzero, round_index, 1, 0, *shifts, non_finite, gradients.squares)
        total_bits.append(
            max(gradients.total_exponent + shifts[0], hessians.total_exponent + shifts[1])
        )
    state.magnitude_counts[:] = 0

    roots, limit = state.nodes[:, 0], settings["weight_limit"]
    roots["lower"], roots["upper"], roots["parent"] = -limit, limit, -1
    roots["left"] = roots["depth"] = state.routes["left"][:, 0] = 0
    if uses_path_keys(settings):
        seeds, streams = settings["seed"], settings["stream"]
        roots["path_key"] = stream_key(seeds, Purpose.NODE_COLUMNS, round_index, streams)
    return total_bits
