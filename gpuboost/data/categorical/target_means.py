"""Target encoding: each category's mean label, out of fold and shrunk toward the overall mean."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.categories import ROW_WEIGHT
from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.contracts.workers import Workers
from gpuboost.backends.protocol import Backend
from gpuboost.data.categorical.target_statistics import Amounts, exact_sum

PARTS = 10  # a training row's means come from the other parts


@dataclass(frozen=True, eq=False)
class Means:
    """One outcome by category. Arrays are [parts + 1, categories]: the other parts, then all."""

    rows: NDArray[np.float64]
    excess: NDArray[np.float64]  # the sum of the outcome, less that of as many average rows
    within: float  # the variance of the outcome within categories
    between: float

    @property
    def noise_share(self) -> float:
        """The share of the outcome's variance that the category leaves unexplained."""
        return self.within / (self.within + self.between)

    def shrunk(self) -> NDArray[np.float64]:
        """In whole standard errors: finer differences would mostly tell the parts apart.

        Where categories differ no more than chance would have them, that leaves one value.
        """
        if not self.between:
            return np.zeros_like(self.excess)
        sizes, prior = self.rows[-1], self.within / self.between
        error = math.sqrt(self.within * exact_sum(sizes / (sizes + prior)) / exact_sum(sizes))
        return np.rint(self.excess / (self.rows + prior) / error)


def category_sums(
    backend: Backend,
    codes: Array,
    size: int,
    draws: Array | None,
    amounts: Sequence[Array | None],
    workers: Workers,
    parts: int = PARTS,
) -> NDArray[np.int64]:
    """[amounts, parts + 1, categories]: over the other parts, and then over all.

    The first amount is the fixed-point weight, which is None if every row has ROW_WEIGHT.
    """
    sums = backend.categories.sums(codes, size, draws, parts, amounts)[..., 1:]
    if amounts[0] is None:
        sums[0] *= ROW_WEIGHT
    by_part = np.pad(np.sum(workers.gather(sums), axis=0), [(0, 0), (0, 1), (0, 0)])
    others: NDArray[np.int64] = by_part.sum(axis=1, keepdims=True) - by_part
    return others


def category_means(sums: NDArray[np.int64], outcomes: Sequence[Amounts]) -> list[Means]:
    """From the `category_sums` of the weights and then of each outcome."""
    rows, seen = sums[0] / ROW_WEIGHT, sums[0, -1] > 0
    totals, means = np.maximum(sums[0].sum(axis=1, keepdims=True), 1), []
    for amounts, outcome in zip(sums[1:], outcomes, strict=True):
        excess = amounts / ROW_WEIGHT - rows * (amounts.sum(axis=1, keepdims=True) / totals)
        variances = variance_components(rows[-1, seen], excess[-1, seen], outcome.variance)
        means.append(Means(rows, excess, *variances))
    return means


def variance_components(
    rows: NDArray[np.float64], excess: NDArray[np.float64], variance: float
) -> tuple[float, float]:
    """The variance of labels within categories and that between them, by one-way ANOVA."""
    total, explained = exact_sum(rows), exact_sum(excess * excess / rows)
    within = (variance * total - explained) / (total - len(rows)) if total > len(rows) else variance
    within = max(within, 1.0)  # outcomes are rounded to whole numbers
    if len(rows) < 2:
        return within, 0.0
    between = (explained - (len(rows) - 1) * within) / (total - exact_sum(rows * rows) / total)
    return within, max(between, 0.0)
