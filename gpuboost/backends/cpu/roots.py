"""Starts a round: which rows count, and the scale of their gradients. Twin: kernels/roots.cu."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.growth import (
    EXPONENT_COUNT,
    EXPONENT_OFFSET,
    GrowthState,
    resting_bit,
)
from gpuboost.backends.cpu.random import Purpose, random_bits, stream_key
from gpuboost.backends.cpu.split import Floats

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

CHUNK_ROWS = 1 << 15  # temporaries stay in cache


def start_margins(intercepts: Floats, base_margin: Floats | None, margins: Floats) -> None:
    for model, intercept in enumerate(intercepts):
        if base_margin is None:
            margins[model] = intercept
        else:
            np.add(base_margin[model % len(base_margin)], intercept, out=margins[model])


def count_magnitudes(counts: NDArray[np.int64], values: NDArray[np.float64]) -> None:
    exponents = (values.view(np.int64) >> 52 & 0x7FF) + (EXPONENT_OFFSET - 1023)
    counts += np.bincount(exponents.clip(0, NON_FINITE), minlength=EXPONENT_COUNT)
    counts[0] -= len(values) - np.count_nonzero(values)


def counted_rows(state: GrowthState, model: int, rows: slice) -> NDArray[np.bool_]:
    settings = state.settings[0]
    fold, output = divmod(model, int(settings["output_count"]))
    counted = np.ones(rows.stop - rows.start, bool)
    if state.weights is not None:
        counted &= state.weights[rows] > 0
    if state.membership is not None:
        counted &= state.membership[fold, rows] != 0
    if settings["sample_below"] >> 32 == 0:
        key = stream_key(settings["seed"], Purpose.ROW_SAMPLE, state.round_counter, output)
        global_rows = np.arange(state.first_row + rows.start, state.first_row + rows.stop)
        counted &= random_bits(key, global_rows) >> 32 < settings["sample_below"]
    return counted


def start_trees(state: GrowthState, model: int) -> None:
    counts = state.magnitude_counts[model]
    resting = state.node_of_row.dtype.type(resting_bit(state.node_of_row.dtype))
    for first in range(0, state.row_count, CHUNK_ROWS):
        rows = slice(first, min(first + CHUNK_ROWS, state.row_count))
        counted = counted_rows(state, model, rows)
        state.node_of_row[model, rows] = ~counted * resting
        kept = rows if counted.all() else first + np.flatnonzero(counted)
        gradients = state.gradients[model, kept]
        weights = np.ones(len(gradients)) if state.weights is None else state.weights[kept]
        count_magnitudes(counts[GRADIENT], gradients[:, 0] * weights)
        count_magnitudes(counts[HESSIAN], gradients[:, 1] * weights)
        count_magnitudes(counts[WEIGHT], weights)


class Magnitudes(NamedTuple):
    nonzero: int
    total_exponent: int  # their sum is below 2 to this power
    small_exponent: int  # of the tenth percentile
    non_finite: bool


def summarise(counts: NDArray[np.int64]) -> Magnitudes:
    exponents = np.flatnonzero(counts)
    if not len(exponents):
        return Magnitudes(0, 0, -EXPONENT_OFFSET, False)
    present, top = counts[exponents], int(exponents[-1])
    so_far = present.cumsum()
    total = int(((((present << FRACTION_BITS) - 1) >> np.minimum(top - exponents, 62)) + 1).sum())
    return Magnitudes(
        int(so_far[-1]),
        top - EXPONENT_OFFSET + 1 - FRACTION_BITS + total.bit_length(),
        int(exponents[np.count_nonzero(10 * so_far < so_far[-1])]) - EXPONENT_OFFSET,
        top == NON_FINITE,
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


def plant_root(state: GrowthState, model: int) -> None:
    settings = state.settings[0]
    gradients, hessians, weights = map(summarise, state.magnitude_counts[model])
    state.magnitude_counts[model] = 0
    round_index = state.trees[model]["round"] + 1
    state.round_counter[0] = round_index + 1
    state.trees[model] = (
        *(weights.nonzero, round_index, 1, 0),
        choose_shift(gradients, weights, settings["bounded_gradients"]),
        choose_shift(hessians, weights, settings["bounded_gradients"]),
        gradients.non_finite or hessians.non_finite,
    )
    output = model % settings["output_count"]
    limit = settings["max_delta_step"] or np.inf
    state.nodes[model, 0] = state.routes[model, 0] = 0
    root = state.nodes[model, 0]
    root["lower"], root["upper"], root["parent"] = -limit, limit, -1
    root["path_key"] = stream_key(settings["seed"], Purpose.NODE_COLUMNS, round_index, output)[0]
