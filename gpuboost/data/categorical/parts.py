"""Dealing a fold's training rows into the parts of cross-fitting, with copies kept together."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.contracts.workers import Workers
from gpuboost.data.categorical.rows import CodedRows, CodedSample
from gpuboost.data.categorical.target_statistics import Outcomes
from gpuboost.data.copies import (
    MAX_DISAGREEMENT,
    distinct_rows,
    hash_rows,
    repeats_are_copies,
    telling_column,
)
from gpuboost.data.input.tables import as_index


def draw_rows(
    table: CodedRows,
    sample: CodedSample,
    seen: dict[int, NDArray[np.bool_]],
    features: list[int],
    outcomes: Outcomes,
    workers: Workers,
) -> Iterator[tuple[Array, list[int]]]:
    """The rows' draws, each with the features that use them.

    The rows of a query share theirs, and so do copies and the equal rows of a tally.
    No row's own label moves it.
    """
    backend, rows, queries = table.backend, outcomes.rows, outcomes.queries
    unit_count = len(rows) if queries is None else int(queries.max(initial=-1)) + 1
    first_unit = sum(workers.gather(unit_count)[: workers.rank])
    places = category_places(seen)
    by_shared: dict[tuple[int, ...], list[int]] = {(): features}
    if outcomes.cases_per_row:
        by_shared = {tuple(range(table.column_count)): features}
    elif queries is None:
        values = [*sample.number_bins, *(places[f].take(own) for f, own in sample.codes.items())]
        encoded = [len(table.number_bins) + list(table.codes).index(f) for f in features]
        shared = dict(
            zip(features, _shared_by_copies(values, encoded, outcomes.labels), strict=True)
        )
        by_shared = {own: [f for f in features if shared[f] == own] for own in shared.values()}
    for columns, users in by_shared.items():
        keys = row_hashes(table, places, columns) if columns else None
        if not columns and (queries is not None or outcomes.outside is not None):
            units = np.zeros(table.row_count, np.uint64)
            units[as_index(rows)] = first_unit + (
                np.arange(len(rows)) if queries is None else queries
            )
            keys = backend.upload(units)
        draws = backend.empty(table.row_count, np.uint8)
        backend.categories.draw(keys, first_unit, outcomes.outside, draws)
        yield draws, users


def category_places(seen: dict[int, NDArray[np.bool_]]) -> dict[int, NDArray[np.uint32]]:
    """Categories count among the fold's own, which those of other rows cannot shift."""
    return {f: np.append(own.cumsum(), 0).astype(np.uint32) for f, own in seen.items()}


def row_hashes(
    table: CodedRows, places: dict[int, NDArray[np.uint32]], chosen: Sequence[int]
) -> Array:
    """As `_hashes` of the sample, for all rows."""
    backend, features = table.backend, list(table.codes)
    hashes, own = (
        backend.empty(table.row_count, np.uint64),
        backend.empty(table.row_count, np.uint32),
    )
    backend.zero(hashes)
    for column in chosen:
        if column < len(table.number_bins):
            backend.categories.hash_column(table.number_bins[column], hashes)
        else:
            feature = features[column - len(table.number_bins)]
            backend.categories.look_up(table.codes[feature], places[feature], own)
            backend.categories.hash_column(own, hashes)
    return hashes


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
