"""Dealing a fold's training rows into the parts of cross-fitting, with copies kept together."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.workers import Workers
from gpuboost.data.categorical.target_statistics import Outcomes
from gpuboost.data.copies import (
    MAX_DISAGREEMENT,
    distinct_rows,
    hash_rows,
    repeats_are_copies,
    telling_column,
)
from gpuboost.data.input.source import Source
from gpuboost.data.input.tables import Indices, as_index, compose
from gpuboost.numerics.random import Purpose, random_below, random_bits, stream_key

DRAWS = 100


def draw_rows(
    source: Source,
    seen: dict[int, NDArray[np.bool_]],
    features: list[int],
    number_bins: NDArray[np.uint8],
    outcomes: Outcomes,
    workers: Workers,
) -> dict[int, NDArray[np.uint8]]:
    """For each feature, a random number below DRAWS for each row, and DRAWS outside the fold.

    The rows of a query share theirs, and so do copies. No row's own label moves it.
    """
    rows, queries = outcomes.rows, outcomes.queries
    units = np.arange(len(rows)) if queries is None else queries
    units = units + sum(workers.gather(int(units.max(initial=-1)) + 1)[: workers.rank])

    def columns(rows: Indices) -> list[NDArray[Any]]:
        # Categories count among the fold's own, which those of other rows cannot shift.
        places = [
            np.append(seen[feature].cumsum(), 0).take(column.codes[as_index(rows)])
            for feature, column in source.coded.items()
        ]
        return [*number_bins[:, as_index(rows)], *places]

    def draws(shared: tuple[int, ...]) -> NDArray[np.uint8]:
        keys = _hashes(columns(rows), shared) if shared else units
        drawn = np.full(source.row_count, DRAWS, np.uint8)
        bits = random_bits(stream_key(0, Purpose.CROSS_FITTING), keys)
        drawn[as_index(rows)] = random_below(bits, DRAWS)
        return drawn

    if queries is not None:
        return dict.fromkeys(features, draws(()))
    by_worker = workers.gather(columns(compose(rows, outcomes.sample)))
    sample = [np.concatenate(parts) for parts in zip(*by_worker, strict=True)]
    encoded = [len(number_bins) + list(source.coded).index(feature) for feature in features]
    shared = _shared_by_copies(sample, encoded, outcomes.labels)
    by_shared = {each: draws(each) for each in sorted(set(shared))}
    return {feature: by_shared[each] for feature, each in zip(features, shared, strict=True)}


def _shared_by_copies(
    sample: list[NDArray[Any]], encoded: list[int], labels: NDArray[np.float64]
) -> list[tuple[int, ...]]:
    """For each encoded column, the columns in which a row's copies equal it; none if it has none.

    Copies may differ in one column, such as a row number, if they show without the encoded ones.
    A key is a column whose every category is one row and its copies. Keeping those together leaves
    nothing to learn from it, which is right for an id and wrong for a product that settles the
    label. So a key's copies must be exact, and must show without the keys.
    """

    def if_copies(shared: tuple[int, ...]) -> tuple[int, ...]:
        return shared if shared and repeats_are_copies(_hashes(sample, shared), labels) else ()

    def keys_of(shared: tuple[int, ...]) -> list[int]:
        least = (1 - MAX_DISAGREEMENT) * distinct_rows(_hashes(sample, shared))
        return [column for column in encoded if distinct_rows(sample[column]) >= least]

    def without(left_out: Sequence[int | None]) -> tuple[int, ...]:
        return tuple(column for column in range(len(sample)) if column not in left_out)

    exact, telling = if_copies(without([])), telling_column(sample)
    near = if_copies(without([telling, *encoded])) and if_copies(without([telling]))
    if not (near := near or exact):
        return [()] * len(encoded)
    near_keys, keys = keys_of(near), keys_of(without([]))
    of_keys = exact if if_copies(without(keys)) else ()
    return [of_keys if c in keys else exact if c in near_keys else near for c in encoded]


def _hashes(columns: list[NDArray[Any]], chosen: Sequence[int]) -> NDArray[np.uint64]:
    return hash_rows([columns[index] for index in chosen], np.zeros(len(columns[0]), np.uint64))
