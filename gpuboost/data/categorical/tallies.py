"""Tables of tallies: a row for each set of features and class, with its count of cases as weight.

Such a weight is evidence, where another may only say that a row matters more. And equal rows hold
each other's label in reverse, so they must share a part.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.categories import ROW_WEIGHT
from gpuboost.backends.contracts.workers import Workers
from gpuboost.data.categorical.parts import category_places, row_hashes
from gpuboost.data.categorical.rows import CodedRows
from gpuboost.data.categorical.target_statistics import (
    MAX_ROW_WEIGHT,
    SCALE_SAMPLE_ROWS,
    Outcomes,
    PossibleCounts,
    Sampler,
    exact_sum,
    to_fixed_weights,
)
from gpuboost.data.copies import are_tallies
from gpuboost.data.input.tables import as_index

# The unit of scaled counts is sought in their smallest gaps, where rounding tells least.
COMPARED_GAPS = 64
MOST_CASES_IN_GAP = 1000
MOST_ROUNDING = 0.01  # of a case


def with_tallies(
    table: CodedRows, seen: dict[int, NDArray[np.bool_]], outcomes: Outcomes, workers: Workers
) -> Outcomes:
    """The outcomes with each weight as that many cases, if the rows are tallies."""
    if (counts := outcomes.possible_counts) is None:
        return outcomes
    backend, rows = table.backend, as_index(outcomes.rows)

    def gathered(values: NDArray[Any]) -> NDArray[Any]:
        return np.concatenate(workers.gather(values))

    hashes = row_hashes(table, category_places(seen), range(table.column_count))
    hashes = backend.download(hashes)[rows]
    # Sampling by hash keeps equal rows together, wherever they lie.
    runs = -(-sum(workers.gather(len(hashes))) // SCALE_SAMPLE_ROWS)
    chosen = hashes <= np.iinfo(np.uint64).max // runs
    if not are_tallies(gathered(hashes[chosen]), gathered(counts.classes[rows][chosen])):
        return outcomes
    cases = _cases(counts, gathered, outcomes)
    worth = max(max(workers.gather(cases[rows].max(initial=0))) * ROW_WEIGHT / MAX_ROW_WEIGHT, 1)
    fixed = to_fixed_weights(cases / worth)
    uploaded, sample = backend.upload(fixed), gathered(cases[outcomes.sample])
    return replace(
        outcomes,
        fixed_weights=uploaded,
        sample_weights=gathered(fixed[outcomes.sample]),
        weighted_noise=None,
        amounts=counts.amounts(uploaded),
        cases_per_row=exact_sum(sample * sample) / exact_sum(sample),
        row_worth=worth,
    )


def _cases(counts: PossibleCounts, gathered: Sampler, outcomes: Outcomes) -> NDArray[np.float64]:
    """The weights without any factor that a class, or the whole table, was given."""
    weights, labels = gathered(counts.weights[outcomes.sample]), outcomes.labels[0]
    if outcomes.are_classes and not (labels % 1).any():
        found = np.unique(labels)
        units = np.array([_unit(weights[labels == each]) for each in found])
        if units.all():
            places = found.searchsorted(counts.classes)
            return np.asarray(counts.weights / units.take(places, mode="clip"))
    return counts.weights / (_unit(weights) or float(weights.min()))


def _unit(weights: NDArray[np.float64]) -> float:
    """The weight of one case: the greatest common divisor, or 0 if none is found."""
    distinct = np.unique(weights)
    if not (distinct % 1).any():
        return float(math.gcd(*map(int, distinct)))
    gaps = np.sort(np.diff(distinct, prepend=0))[:COMPARED_GAPS]
    multiples = np.outer(np.arange(1, MOST_CASES_IN_GAP), gaps / gaps[0])
    fitting = np.flatnonzero((abs(multiples - np.rint(multiples)) < MOST_ROUNDING).all(axis=1))
    return float(gaps[0] / (fitting[0] + 1) if len(fitting) else 0)
