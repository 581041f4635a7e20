"""Finding the copies of a row, so that no split of the rows puts them on both sides."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.categories import mix_hashes
from gpuboost.data.binning.sparse import is_binned_by_entry
from gpuboost.data.input.tables import Indices, SparseTable, Table, as_index, compose
from gpuboost.numerics.ragged import balanced_runs
from gpuboost.numerics.random import random_bits

# With fewer, the rows may be all the cases that there are, and a model must see each of them.
MIN_DISTINCT_ROWS = 100
MAX_COPIED_SHARE = 0.1  # likewise for one row that makes up more of the table than this
MAX_DISAGREEMENT = 0.1  # how often copies differ in label, over how often any two rows do
MIN_REPEATS = 10  # fewer cannot be told from chance
MIN_ORIGINALS = 5  # fewer could not fill the folds
MAX_MEAN_COPIES = 10  # rows that recur more often are all the cases that there are
FEW_ROWS = MAX_MEAN_COPIES * MIN_DISTINCT_ROWS
MAX_COINCIDENCES = 0.1  # pairs of equal rows that independent columns would give
LEAST_TALLIED_SHARE = 0.05  # of rows that repeat; a few may differ in class by chance
CACHED_ROWS = 1 << 15
COLUMNS_AT_ONCE = 8


def hash_rows(columns: Sequence[NDArray[Any]], start: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """64 bits for each row, from its values in `columns` and its hash so far (at first, 0)."""
    hashes = start.copy()
    for first in range(0, len(hashes), CACHED_ROWS):
        part = hashes[first : first + CACHED_ROWS]
        for column in columns:
            mix_hashes(part, _bits(column[first : first + CACHED_ROWS]))
    return hashes


def repeats_are_copies(hashes: NDArray[np.uint64], labels: NDArray[Any]) -> bool:
    """Whether rows with equal features are copies, as after oversampling or a join.

    In a table of a few coarse columns, separate cases coincide too, and their labels differ. This
    is decided for the whole table: a choice made row by row would depend on the row's own label.
    `labels` is [targets, rows].
    """
    if not MIN_DISTINCT_ROWS <= distinct_rows(hashes) <= len(hashes) - MIN_REPEATS:
        return False
    shuffled = np.argsort(random_bits(0, np.arange(len(hashes))))
    grouped = shuffled[np.argsort(hashes[shuffled], kind="stable")]
    repeats = np.diff(hashes[grouped]) == 0
    by_chance, in_groups = (np.diff(labels[:, rows]).any(axis=0) for rows in (shuffled, grouped))
    return bool(np.sum(in_groups & repeats) <= MAX_DISAGREEMENT * by_chance.mean() * repeats.sum())


def are_tallies(hashes: NDArray[np.uint64], classes: NDArray[Any]) -> bool:
    """Whether equal rows share a class far less often than any two rows do.

    Those of separate cases, or copies, share one at least as often. Equal rows of a tally would
    never, but that binning makes some different rows equal.
    """
    repeats = len(hashes) - distinct_rows(hashes)
    if repeats <= LEAST_TALLIED_SHARE * len(hashes):
        return False
    chance, pairs = _equal_pairs(classes) / math.comb(len(classes), 2), _equal_pairs(hashes)
    agreeing = _equal_pairs(hash_rows([classes], hashes))
    # A table too small to reach three standard errors loses nothing to binning.
    by_luck = (3 if agreeing else 1.5) * math.sqrt(pairs * chance * (1 - chance))
    return chance * pairs - agreeing > max(chance * repeats / 4, by_luck)


def _equal_pairs(values: NDArray[Any]) -> int:
    sizes = np.unique(values, return_counts=True)[1]
    return int((sizes * (sizes - 1)).sum()) // 2


def distinct_rows(values: NDArray[Any]) -> int:
    return int(np.count_nonzero(np.diff(np.sort(values)))) + 1


def telling_column(columns: Sequence[NDArray[np.integer]]) -> int | None:
    """The column that alone tells the most rows apart, as a row number does among copies."""
    start, half = np.zeros(len(columns[0]), np.uint64), len(columns) // 2
    # Rows that differ in just one column are equal in a whole half of the columns.
    halves = (hash_rows(part, start) for part in (columns[:half], columns[half:]))
    if min(map(distinct_rows, halves)) > len(start) - MIN_REPEATS:
        return None
    total = sum((random_bits(*each) for each in enumerate(columns)), start)
    return int(np.argmin([distinct_rows(total - random_bits(*e)) for e in enumerate(columns)]))


def copy_groups(table: Table, labels: NDArray[Any], has_weights: bool) -> NDArray[np.intp] | None:
    """A dense code for each row, which its copies share; None if no row has a copy.

    Copies may differ in row numbers. `labels` is [rows] or [rows, targets].
    Codes count up in order of first appearance. A tally's equal rows share one too.
    """
    hashes = row_hashes(table)
    if hashes is None or distinct_rows(hashes) > len(hashes) - MIN_REPEATS:
        return None
    is_tally = has_weights and labels.size == len(hashes) and are_tallies(hashes, labels.ravel())
    if not is_tally and not repeats_are_copies(hashes, np.atleast_2d(labels.T)):
        return few_copies(table, labels)
    _, firsts, groups, sizes = np.unique(
        hashes, return_index=True, return_inverse=True, return_counts=True
    )
    is_common = sizes > MAX_COPIED_SHARE * len(hashes)
    for group in np.flatnonzero(is_common):
        is_common[group] = not _is_measured(table, firsts[group], sizes[group])
    originals = np.where(is_common[groups], np.arange(len(hashes)), firsts[groups])
    return np.unique(originals, return_inverse=True)[1]


def few_copies(table: Table, labels: NDArray[Any]) -> NDArray[np.intp] | None:
    """As `copy_groups`, for a table with too few different rows to judge by its labels."""
    if len(labels) >= FEW_ROWS or (hashes := row_hashes(table)) is None:
        return None
    _, firsts, codes = np.unique(hashes, return_index=True, return_inverse=True)
    if (
        len(firsts) >= min(MIN_DISTINCT_ROWS, len(labels))
        or (labels != labels[firsts[codes]]).any()
    ):
        return None
    if is_binned_by_entry(sparse := table.as_sparse()):
        table = table.select(np.flatnonzero(sparse.entry_counts()))
    # Row numbers would make any two rows differ, so only columns that copies share are evidence.
    originals = table.take(firsts).to_numpy()
    lasts = len(codes) - 1 - np.unique(codes[::-1], return_index=True)[1]
    is_shared = ((originals == table.take(lasts).to_numpy()) | np.isnan(originals)).all(axis=0)
    if not are_originals(originals[:, is_shared], len(labels)):
        return None
    return np.unique(firsts[codes], return_inverse=True)[1]


def are_originals(features: NDArray[Any], row_count: int) -> bool:
    """Whether separate cases would never match in these different rows of a table.

    They would not if a measurement tells them all apart, or several columns do with room to spare.
    A category or a count alone is no such thing: its values recur, and must be learnt.
    """
    count = len(features)
    if count < MIN_ORIGINALS or row_count > MAX_MEAN_COPIES * count:
        return False
    coincidences = float(math.comb(count, 2))
    for column in features.T:
        sizes = np.unique(column, return_counts=True)[1]
        if len(sizes) == count and (column > np.floor(column)).any():
            return True
        coincidences *= int((sizes * sizes).sum()) / count**2
    return coincidences < MAX_COINCIDENCES


def _is_measured(table: Table, row: int, count: int) -> bool:
    """Whether the row holds a fraction that only its `count` copies do, as no default would."""
    own = table.take(np.array([row])).to_numpy()[0]
    features = np.flatnonzero(own > np.floor(own))[:COLUMNS_AT_ONCE]
    if not len(features):
        return False
    return bool(((table.select(features).to_numpy() == own[features]).sum(axis=0) == count).any())


def row_hashes(table: Table) -> NDArray[np.uint64] | None:
    """Equal for rows that differ only in row numbers; None may stand for all rows differing."""
    sparse = table.as_sparse()
    return _entry_hashes(sparse) if is_binned_by_entry(sparse) else _cell_hashes(table)


def _cell_hashes(table: Table) -> NDArray[np.uint64] | None:
    """None if all rows differ."""
    hashes = np.zeros(table.row_count, np.uint64)
    rows: Indices = range(table.row_count)
    # Most rows are told apart by their first columns, so the others are read for few of them.
    for first in range(0, table.feature_count, COLUMNS_AT_ONCE):
        features = range(first, min(first + COLUMNS_AT_ONCE, table.feature_count))
        values = table.select(features).take(rows).to_numpy()
        columns = [column for column in values.T if not _numbers_rows(column)]
        hashes[as_index(rows)] = found = hash_rows(columns, hashes[as_index(rows)])
        ordered = np.sort(found)
        repeated = ordered[1:][ordered[1:] == ordered[:-1]]
        rows = compose(rows, np.flatnonzero(np.isin(found, repeated)))
        if not len(rows):
            return None
    return hashes


def _entry_hashes(table: SparseTable) -> NDArray[np.uint64]:
    """Sums over each row's stored entries, to which one that equals an absent entry adds 0."""
    nearly_full = np.flatnonzero(table.entry_counts() >= table.row_count - 1)
    candidates = table.select(nearly_full).to_numpy().T
    counts = np.ones(table.feature_count, np.bool_)
    counts[nearly_full] = [not _numbers_rows(column) for column in candidates]
    salts = random_bits(0, np.arange(table.feature_count))
    of_absent = random_bits(salts ^ _bits(table.absent), 0)
    hashes = np.empty(table.row_count, np.uint64)
    for rows in balanced_runs(table.row_starts, CACHED_ROWS):
        features, values = table.entries(rows)
        terms = random_bits(salts[features] ^ _bits(values), 0) - of_absent[features]
        through = np.append(np.uint64(0), (terms * counts[features]).cumsum())
        starts = table.row_starts[rows.start : rows.stop + 1]
        hashes[rows] = np.diff(through[starts - starts[0]])
    return hashes


def _numbers_rows(column: NDArray[Any]) -> bool:
    """Whole numbers that all differ. The first rows settle it for most columns."""
    return all(
        (part == np.floor(part)).all() and len(np.unique(part)) == len(part)
        for part in (column[:CACHED_ROWS], column)
    )


def _bits(values: NDArray[Any]) -> NDArray[np.uint64]:
    """Equal numbers give equal bits, in either precision: so do both zeros, and all NaNs."""
    if values.dtype.kind != "f":
        return values.astype(np.uint64)
    return np.where(values == values, values.astype(np.float64) + 0.0, np.nan).view(np.uint64)
