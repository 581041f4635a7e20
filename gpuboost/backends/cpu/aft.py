"""The accelerated failure time model. Twin: kernels/aft.cu, which explains the formulas."""

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.contracts.survival import NO_BOUND, AftFormula, Noise
from gpuboost.backends.contracts.targets import Targets
from gpuboost.backends.cpu.losses import PROBABILITY_HESSIAN_FLOOR
from gpuboost.backends.cpu.sums import Words, map_chunks, member_sums
from gpuboost.numerics.elementary import (
    Floats,
    flushed,
    portable_exp,
    portable_log,
    sigmoid,
    softplus,
)
from gpuboost.numerics.threads import Threads

LOG_SQRT_2_PI = 0.9189385332046728
SERIES_REACH = 3.0
LARGEST_EXPONENT = 300.0
NARROWEST = 1e-5
LEAST_SHARE = 1e-16
LARGEST_DERIVATIVE = 15.0


class CpuAft:
    def __init__(self, threads: Threads, formula: AftFormula, targets: Targets) -> None:
        self._threads, self._formula, self._targets = threads, formula, targets

    def write_gradients(self, margins: Array, gradients: Array) -> None:
        def write_chunk(rows: slice) -> None:
            for member, own in enumerate(margins[:, rows]):
                _, gradient, hessian = evaluate(self._formula, own, rows)
                pairs = gradients[member, rows]
                pairs[:, 0] = flushed(gradient.clip(-LARGEST_DERIVATIVE, LARGEST_DERIVATIVE))
                pairs[:, 1] = hessian.clip(PROBABILITY_HESSIAN_FLOOR, LARGEST_DERIVATIVE)

        map_chunks(self._threads, write_chunk, margins.shape[1])

    def sum_terms(self, margins: Array | None, shifts: Array | None, sums: Array) -> None:
        formula, targets = self._formula, self._targets

        def sum_chunk(rows: slice) -> Words:
            chunk_sums = np.empty(sums.shape, np.int64)
            for member in range(targets.member_count):
                own = np.full(rows.stop - rows.start, 0.0 if shifts is None else shifts[member])
                if margins is not None:
                    own += margins[member if shifts is None else 0, rows]
                times = portable_exp(own)
                inside = (times >= formula.lower[rows]) & (times <= formula.upper[rows])
                terms = *evaluate(formula, own, rows), inside.astype(np.float64)
                chunk_sums[member] = member_sums(terms, targets, member, rows)
            return chunk_sums

        sums += sum(map_chunks(self._threads, sum_chunk, targets.row_count))


def evaluate(formula: AftFormula, margins: Floats, rows: slice) -> tuple[Floats, Floats, Floats]:
    """The negative log-likelihood, and its derivatives by the margin."""
    noise, scale = formula.noise, formula.scale
    lower, upper = formula.lower[rows], formula.upper[rows]
    has_low, has_high = lower > 0.0, upper < NO_BOUND
    log_lower = portable_log(np.where(has_low, lower, 1.0))
    log_upper = portable_log(np.where(has_high, upper, 1.0))
    low, high = (log_lower - margins) / scale, (log_upper - margins) / scale
    is_narrow = has_low & has_high & (log_upper - log_lower < NARROWEST * scale)
    narrow, wide = np.flatnonzero(is_narrow), np.flatnonzero((has_low | has_high) & ~is_narrow)
    found = np.zeros((3, len(margins)))
    found[:, wide] = interval(noise, low[wide], high[wide], has_low[wide], has_high[wide])
    found[:, narrow] = density(noise, (low[narrow] + high[narrow]) * 0.5)
    widths = upper[narrow] - lower[narrow]
    found[0, narrow] += portable_log(scale * (lower[narrow] / np.where(widths, widths, 1.0)))
    return found[0], -found[1] / scale, found[2] / (scale * scale)


def density(noise: Noise, z: Floats) -> Floats:
    """[3, rows], as from each function below: minus a logarithm, its slope and its curvature."""
    if noise == Noise.NORMAL:
        return np.array([z * z * 0.5 + LOG_SQRT_2_PI, z, np.ones_like(z)])
    if noise == Noise.LOGISTIC:
        below, above = sigmoid(z), sigmoid(-z)
        return np.array([softplus(z) * 2.0 - z, below - above, below * above * 2.0])
    power = portable_exp(np.minimum(z, LARGEST_EXPONENT))
    return np.array([power - z, power - 1.0, power])


def normal_tail(z: Floats) -> Floats:
    square = z * z
    exponent = square * 0.5 + LOG_SQRT_2_PI
    height = portable_exp(-exponent)
    series = np.ones_like(z)
    for odd in range(65, 1, -2):
        series *= square
        series *= 1.0 / odd
        series += 1.0
    tail = 0.5 - height * z * series
    far = np.flatnonzero(np.abs(z) >= SERIES_REACH)
    size, excess = np.abs(z[far]), np.zeros(len(far))
    for depth in range(48, 0, -1):
        excess = depth / (size + excess)
    far_hazard = size + excess
    tail[far] = 1.0 - height[far] / far_hazard
    hazard = height / tail
    found = np.array([-portable_log(tail), hazard, hazard * (hazard - z)])
    above = exponent[far] + portable_log(far_hazard), far_hazard, far_hazard * excess
    found[:, far] = np.where(z[far] > 0.0, above, found[:, far])
    return found


def tail(noise: Noise, side: Floats, z: Floats) -> Floats:
    """Of the chance that side * noise is above z, for a side of 1 or -1."""
    if noise == Noise.NORMAL:
        return normal_tail(z)
    if noise == Noise.LOGISTIC:
        hazard = sigmoid(z)
        return np.array([softplus(z), hazard, hazard * sigmoid(-z)])
    exponent = np.minimum(side * z, LARGEST_EXPONENT)
    power = portable_exp(exponent)
    rest = portable_exp(-power)
    ratio = np.where(power < 1e-4, 1.0 - power * (0.5 - power / 6.0), (1.0 - rest) / power)
    hazard = rest / ratio
    below = -exponent - portable_log(ratio), hazard, hazard * (hazard - 1.0 + power)
    return np.where(side > 0.0, (power * (z - exponent + 1.0), power, power), below)


def interval(
    noise: Noise, low: Floats, high: Floats, has_low: NDArray[np.bool_], has_high: NDArray[np.bool_]
) -> Floats:
    side = np.where(~has_high | (has_low & (low + high > 0.0)), 1.0, -1.0)
    found = tail(noise, side, np.where(side > 0.0, low, -high))
    both = np.flatnonzero(has_low & has_high)
    inner, outer = found[:, both], tail(noise, side[both], np.where(side > 0.0, high, -low)[both])
    ratio = portable_exp(inner[0] - outer[0])
    share = np.maximum(1.0 - ratio, LEAST_SHARE)
    spread = (inner[1] - outer[1]) / share
    found[0, both] = inner[0] - portable_log(share)
    found[1, both] = (inner[1] - ratio * outer[1]) / share
    found[2, both] = (inner[2] - ratio * outer[2]) / share + ratio * spread * spread
    found[1] *= side
    return found
