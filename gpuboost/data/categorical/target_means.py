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
from gpuboost.data.categorical.target_statistics import Outcomes, exact_sum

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


def category_means(
    backend: Backend,
    codes: Array,
    size: int,
    draws: Array | None,
    outcomes: Outcomes,
    amounts: Sequence[Array],
    workers: Workers,
    parts: int = PARTS,
) -> tuple[NDArray[np.int64], list[Means]]:
    """The fixed-point weights [parts + 1, categories], and the means of each of `amounts`."""
    summed = [outcomes.fixed_weights]
    summed += [] if outcomes.weighted_noise is None else [outcomes.weighted_noise]
    by_worker = workers.gather(backend.categories.sums(codes, size, draws, parts, summed, amounts))
    sums = np.sum([own.by_category[..., 1:] for own in by_worker], axis=0)
    squares = map(sum, zip(*(own.squares for own in by_worker), strict=True))
    weights = _of_other_parts(sums[0]) * (ROW_WEIGHT if outcomes.fixed_weights is None else 1)
    rows, seen = weights / ROW_WEIGHT, weights[-1] > 0
    # Uneven weights cost a small category less evidence than a large one, as in Kish's formula.
    worth = np.full_like(rows, outcomes.row_worth)
    if outcomes.weighted_noise is not None:
        worth = ROW_WEIGHT * weights / np.maximum(_of_other_parts(sums[1]), 1)
    unit = exact_sum(1 / worth[-1, seen]) / seen.sum()  # the typical weight of a row's evidence
    totals, evidence = np.maximum(weights.sum(axis=1, keepdims=True), 1), rows * worth
    weight, means = int(totals[-1, 0]), []
    for by_part, square in zip(sums[len(summed) :], squares, strict=True):
        own, total = _of_other_parts(by_part), int(by_part.sum())
        excess = own / ROW_WEIGHT - rows * (own.sum(axis=1, keepdims=True) / totals)
        variance = (weight * square - total * total) / weight**2
        variances = variance_components(rows[-1, seen] / unit, excess[-1, seen] / unit, variance)
        means.append(Means(evidence, excess * worth, *variances))
    return weights, means


def _of_other_parts(by_part: NDArray[np.int64]) -> NDArray[np.int64]:
    """[parts + 1, categories]: the sums over the other parts, and then over all."""
    others: NDArray[np.int64] = by_part.sum(axis=0) - np.pad(by_part, [(0, 1), (0, 0)])
    return others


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
