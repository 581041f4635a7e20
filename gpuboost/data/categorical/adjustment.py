"""Taking from the labels what the features that are not target-encoded explain.

A category's mean of what is left has less noise, and does not repeat those features. They are
fitted additively, by backfitting, on a sample of the rows.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.bins import COLUMN_BINS, MISSING_BIN
from gpuboost.backends.contracts.categories import ROW_WEIGHT
from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.protocol import Backend
from gpuboost.data.categorical.target_means import variance_components
from gpuboost.data.categorical.target_statistics import OUTCOME_RANGE, Outcomes, exact_sum
from gpuboost.numerics.elementary import portable_log

FITTED_ROWS = 1 << 12
MOST_COLUMNS = 16  # each costs a pass over every row
GROUPS = 16  # a column with more bins is fitted in this many runs of them
STEPS = (0.5, 1.0)  # of each sweep; a half step first lets correlated columns share an effect
HEADROOM = 3 * OUTCOME_RANGE  # what an amount's 32 bits leave for the effects


def adjusted_amounts(
    backend: Backend, columns: Sequence[Array], sample: list[NDArray[np.uint8]], outcomes: Outcomes
) -> list[Array]:
    """Each outcome less its additive fit; none if no column explains anything.

    `columns` are bins [rows], and `sample` has those of the outcomes' sampled rows.
    """
    fitted = slice(None, None, -(-len(outcomes.sample_weights) // FITTED_ROWS))
    weights = outcomes.sample_weights[fitted] / ROW_WEIGHT
    group_of_bin = [_groups(bins[fitted]) for bins in sample]
    groups = [table.take(bins[fitted]) for table, bins in zip(group_of_bin, sample, strict=True)]
    fits = [_backfit(groups, values[fitted], weights) for values in outcomes.sample_outcomes]
    if not any(fits):
        return []
    adjusted = []
    for given, effects in zip(outcomes.amounts, fits, strict=True):
        # Amounts are unsigned, so each effect is counted down from its largest.
        spans = exact_sum(np.array([np.ptp(effect) for effect in effects.values()]))
        scale = min(HEADROOM / max(spans, 1), 1)
        amounts = backend.empty(len(given), np.uint32)
        backend.copy(given, amounts)
        for place, effect in effects.items():
            table = ((effect.max() - effect) * scale).astype(np.uint32).take(group_of_bin[place])
            backend.categories.add_entries(columns[place], table, outcomes.fixed_weights, amounts)
        adjusted.append(amounts)
    return adjusted


def _groups(bins: NDArray[np.uint8]) -> NDArray[np.intp]:
    """[COLUMN_BINS]: runs of bins with equal shares of the rows, and 0 for the missing bin."""
    if bins.max() <= GROUPS:
        return np.minimum(np.arange(COLUMN_BINS), GROUPS)
    counts = np.bincount(bins[bins != MISSING_BIN], minlength=COLUMN_BINS)
    middles = 2 * counts.cumsum() - counts
    groups: NDArray[np.intp] = 1 + middles * GROUPS // (2 * counts.sum() + 1)
    groups[MISSING_BIN] = 0
    return groups


def _backfit(
    groups: list[NDArray[np.intp]], values: NDArray[np.int64], weights: NDArray[np.float64]
) -> dict[int, NDArray[np.float64]]:
    """By place, the effect of each group of the columns that explain the most on their own."""
    residuals = values.astype(np.float64)
    # The best of many columns explain much by chance, and would take up the category's own effect.
    luck = float(portable_log(np.array([max(len(groups) / MOST_COLUMNS, 1)]))[0])
    alone = np.array([_effects(own, residuals, weights, luck)[1] for own in groups])
    places = np.argsort(-alone, kind="stable")[: min(MOST_COLUMNS, np.count_nonzero(alone > 0))]
    effects = {place: np.zeros(GROUPS + 1) for place in places.tolist()}
    for step in STEPS:
        for place, effect in effects.items():
            residuals += effect.take(groups[place])
            effect += step * (_effects(groups[place], residuals, weights)[0] - effect)
            residuals -= effect.take(groups[place])
    return effects


def _effects(
    groups: NDArray[np.intp],
    values: NDArray[np.float64],
    weights: NDArray[np.float64],
    luck: float = 0,
) -> tuple[NDArray[np.float64], float]:
    """Each group's shrunk mean less the overall mean, and the variance that these explain.

    The variance is 0 unless under one in exp(`luck`) columns of noise would explain as much.
    """
    weighted = weights * values
    rows, sums, squares = (
        np.asarray(np.bincount(groups, terms, GROUPS + 1), np.float64)
        for terms in (weights, weighted, weighted * values)
    )
    total, seen = exact_sum(rows), rows > 0
    mean = exact_sum(sums) / total
    excess, variance = sums - rows * mean, exact_sum(squares) / total - mean * mean
    within, between = variance_components(rows[seen], excess[seen], variance)
    effects = excess * between / (rows * between + within)
    explained = exact_sum(effects * excess)
    by_chance = 2 * within * (math.sqrt((seen.sum() - 1) * luck) + luck)  # Laurent and Massart
    return effects, explained if explained > by_chance else 0.0
