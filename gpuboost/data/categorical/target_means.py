"""Target encoding: each category's mean label, out of fold and shrunk toward the overall mean."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.categories import ROW_WEIGHT
from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.contracts.workers import Workers
from gpuboost.backends.protocol import Backend
from gpuboost.data.categorical.target_statistics import Outcomes, exact_sum

PARTS = 10  # a training row's means come from the other parts
STEPS_PER_ERROR = 2  # finer differences are noise, and would mostly tell the parts apart


def category_sums(
    backend: Backend,
    codes: Array,
    size: int,
    draws: Array | None,
    outcomes: Outcomes,
    workers: Workers,
    parts: int = PARTS,
) -> NDArray[np.int64]:
    """[weight, then each amount; parts + 1; categories]: over the other parts, then over all."""
    amounts = [outcomes.fixed_weights, *outcomes.amounts]
    sums = backend.categories.sums(codes, size, draws, parts, amounts)[..., 1:]
    if outcomes.fixed_weights is None:
        sums[0] *= ROW_WEIGHT
    by_part = np.pad(np.sum(workers.gather(sums), axis=0), [(0, 0), (0, 1), (0, 0)])
    others: NDArray[np.int64] = by_part.sum(axis=1, keepdims=True) - by_part
    return others


def shrunk_means(
    sums: NDArray[np.int64], variances: list[float]
) -> Iterator[tuple[NDArray[np.float64], float]]:
    """For each outcome: means [parts + 1, categories], and the rows that the prior counts as.

    Means are rounded to a fraction of their standard error. Where categories differ no more than
    chance would have them, that leaves one value, and nothing to split on.
    """
    rows, seen = sums[0] / ROW_WEIGHT, sums[0, -1] > 0
    totals = np.maximum(sums[0].sum(axis=1, keepdims=True), 1)
    sizes = rows[-1, seen]
    for amounts, variance in zip(sums[1:], variances, strict=True):
        excess = amounts / ROW_WEIGHT - rows * (amounts.sum(axis=1, keepdims=True) / totals)
        within, between = _variance_components(sizes, excess[-1, seen], variance)
        if between <= 0:
            yield np.zeros_like(excess), math.inf
            continue
        prior = within / between
        error = math.sqrt(within * exact_sum(sizes / (sizes + prior)) / exact_sum(sizes))
        yield np.rint(excess / (rows + prior) * (STEPS_PER_ERROR / error)), prior


def _variance_components(
    rows: NDArray[np.float64], excess: NDArray[np.float64], variance: float
) -> tuple[float, float]:
    """The variance of labels within categories and that between them, by one-way ANOVA."""
    total, explained = exact_sum(rows), exact_sum(excess * excess / rows)
    within = (variance * total - explained) / (total - len(rows)) if total > len(rows) else variance
    within = max(within, 1.0)  # outcomes are rounded to whole numbers
    return within, (explained - (len(rows) - 1) * within) / (total - exact_sum(rows * rows) / total)
