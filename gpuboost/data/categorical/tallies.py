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
    exact_sum,
    to_fixed_weights,
)
from gpuboost.data.copies import distinct_rows, hash_rows
from gpuboost.data.input.tables import as_index

LEAST_REPEATED_SHARE = 0.05  # of the rows; a few may differ in class by chance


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
    largest = max(workers.gather(counts.weights[rows].max(initial=0)))
    fixed = to_fixed_weights(counts.weights / max(largest * ROW_WEIGHT / MAX_ROW_WEIGHT, 1))
    uploaded, sample = backend.upload(fixed), gathered(counts.weights[outcomes.sample])
    return replace(
        outcomes,
        fixed_weights=uploaded,
        sample_weights=gathered(fixed[outcomes.sample]),
        weighted_noise=None,
        amounts=counts.amounts(uploaded),
        cases_per_row=exact_sum(sample * sample) / exact_sum(sample),
    )


def are_tallies(hashes: NDArray[np.uint64], classes: NDArray[np.float64]) -> bool:
    """Whether equal rows share a class far less often than any two rows do.

    Those of separate cases, or copies, share one at least as often. Equal rows of a tally would
    never, but that binning makes some different rows equal.
    """
    repeats = len(hashes) - distinct_rows(hashes)
    if repeats <= LEAST_REPEATED_SHARE * len(hashes):
        return False
    chance, pairs = _equal_pairs(classes) / math.comb(len(classes), 2), _equal_pairs(hashes)
    shortfall = chance * pairs - _equal_pairs(hash_rows([classes], hashes))
    return shortfall > max(chance * repeats / 4, 1.5 * math.sqrt(pairs * chance * (1 - chance)))


def _equal_pairs(values: NDArray[Any]) -> int:
    sizes = np.unique(values, return_counts=True)[1]
    return int((sizes * (sizes - 1)).sum()) // 2
