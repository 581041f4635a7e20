"""The cuts and bins of a sparse table, from its stored entries alone.

They are those of its dense form. SciPy's matrices lie on the host, so the work is done there.
"""

from collections.abc import Iterable
from functools import partial
from typing import Any, TypeGuard

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.bins import MISSING_BIN, UNIT_WEIGHT, BinLayout, bin_starts
from gpuboost.backends.contracts.entries import KEY_BIN_MASK, KEY_RANK_SHIFT, Entries
from gpuboost.backends.select import host_threads
from gpuboost.data.binning.cuts import Cuts, value_bins
from gpuboost.data.input.limits import MAX_FEATURES
from gpuboost.data.input.tables import SparseTable
from gpuboost.model.forest import joined_ranges, starts_of
from gpuboost.numerics.ragged import balanced_runs, distinct_pairs, search_runs

CELLS_PER_ENTRY = 10  # with fewer, a byte for every cell is about as small, and faster to sum
PIECE_ENTRIES = 1 << 16  # with its temporaries, a piece stays in cache

Pairs = tuple[NDArray[np.integer], NDArray[Any]]  # features, and a value of each


def is_few(entry_count: int, row_count: int, feature_count: int) -> bool:
    """Whether a sparse table of this shape keeps a bin for each entry, not for each cell."""
    cells = row_count * feature_count
    return entry_count * CELLS_PER_ENTRY <= cells or feature_count > MAX_FEATURES


def is_binned_by_entry(table: object) -> TypeGuard[SparseTable]:
    return isinstance(table, SparseTable) and is_few(
        table.entry_count, table.row_count, table.feature_count
    )


def select_sparse_cuts(
    sample: SparseTable, fixed_weights: NDArray[np.int32] | None, max_bin: int
) -> tuple[Cuts, NDArray[np.bool_]]:
    """As `select_cuts`. A feature's absent entries are one value, with the weight of them all."""
    bin_count, width = value_bins(max_bin), sample.feature_count
    if fixed_weights is None:
        fixed_weights = np.full(sample.row_count, UNIT_WEIGHT, np.int32)
    features, values = sample.entries(slice(0, sample.row_count))
    weights = fixed_weights.repeat(np.diff(sample.row_starts))
    absent_weights = fixed_weights.sum() - np.bincount(features, weights, width).astype(np.int64)
    features, values = np.append(features, np.arange(width)), np.append(values, sample.absent)
    weights = np.append(weights, absent_weights)
    present = (values == values) & (weights > 0)
    features, values, run_weights = distinct_pairs(
        features[present], values[present], weights[present], host_threads()
    )
    distinct = np.bincount(features, minlength=width)
    starts, is_edge = starts_of(distinct), distinct[features] <= bin_count
    for feature in np.flatnonzero(distinct > bin_count):  # one in `bin_count` entries at most
        run = slice(starts[feature], starts[feature + 1])
        is_edge[run][bin_starts(run_weights[run], bin_count)] = True
    edges = values[is_edge].astype(np.float64) + 0.0  # -0.0 becomes 0.0
    counts = np.bincount(features[is_edge], minlength=width)
    return Cuts(edges, counts, bin_count), distinct < bin_count


def missed_values(table: SparseTable, cuts: Cuts, watched: NDArray[np.bool_]) -> list[Pairs]:
    """The values of `watched` features that are not among their edges, with repeats."""

    def unknown(features: NDArray[np.integer], values: NDArray[Any]) -> Pairs:
        kept = watched[features] & (values == values)
        features, values = features[kept], values[kept]
        places = cuts.search(features, values)
        is_known = places > cuts.starts[features]
        is_known[is_known] = cuts.edges[places[is_known] - 1] == values[is_known]
        return features[~is_known], values[~is_known] + 0.0

    pieces = balanced_runs(table.row_starts, PIECE_ENTRIES)
    found = host_threads().map(lambda rows: unknown(*table.entries(rows)), pieces)
    every_feature = np.arange(table.feature_count, dtype=np.int32)
    features, values = unknown(every_feature, table.absent.astype(table.dtype))
    if len(features):  # stored in every sampled row, which is rare enough to count only now
        has_absent = table.entry_counts()[features] < table.row_count
        features, values = features[has_absent], values[has_absent]
    return [*found, (features, values)]


class EntryBinner:
    """Makes the keys of a layout of numbers."""

    def __init__(self, layout: BinLayout) -> None:
        self._layout = layout
        self._widths = np.bincount(layout.feature)  # columns, of each feature
        self._first_ranks = starts_of(self._widths)
        self._cut_starts = layout.cut_starts[layout.by_rank]
        self._cut_ends = layout.cut_starts[layout.by_rank + 1]
        self._has_spread_features = layout.column_count > layout.feature_count

    def entries(self, tables: Iterable[SparseTable]) -> Entries:
        """Of the rows of at least one table, in turn. They must agree on what absent means."""
        sizes, keys = [], [np.empty(0, np.uint32)]
        for table in tables:
            pieces = balanced_runs(table.row_starts, PIECE_ENTRIES)
            keys += host_threads().map(partial(self._row_keys, table), pieces)
            sizes.append(np.diff(self._key_starts(table)))
        absent_keys = np.empty(self._layout.column_count, np.uint32)
        absent_keys[self._layout.by_rank] = self._keys(np.arange(len(self._widths)), table.absent)
        return Entries(starts_of(np.concatenate(sizes)), np.concatenate(keys), absent_keys)

    def _key_starts(self, table: SparseTable) -> NDArray[np.integer]:
        starts: NDArray[np.integer] = table.row_starts
        if not self._has_spread_features:
            return starts
        features, _ = table.entries(slice(0, table.row_count))
        return starts_of(self._widths[features]).take(starts)

    def _row_keys(self, table: SparseTable, rows: slice) -> NDArray[np.uint32]:
        return self._keys(*table.entries(rows))

    def _keys(self, features: NDArray[np.integer], values: NDArray[Any]) -> NDArray[np.uint32]:
        """One for each column of each value's feature."""
        ranks = features.astype(np.int64)
        if self._has_spread_features:
            widths = self._widths[features]
            ranks, values = joined_ranges(self._first_ranks[ranks], widths), values.repeat(widths)
        starts = self._cut_starts[ranks]
        bins = search_runs(self._layout.cuts, starts, self._cut_ends[ranks], values) - starts + 1
        bins[values != values] = MISSING_BIN
        return np.asarray(ranks << KEY_RANK_SHIFT | bins, np.uint32)


def lower_edges(cuts: Cuts, entries: Entries) -> SparseTable:
    """The table whose every value is the lowest of its bin."""
    layout = cuts.layout
    feature_of_rank = layout.feature[layout.by_rank]
    opens_feature = np.diff(feature_of_rank, prepend=-1) > 0

    def read(keys: NDArray[np.uint32]) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
        """Where each value's keys start, and the value."""
        ranks = keys >> KEY_RANK_SHIFT
        edges = cuts.lower_edges(layout.by_rank[ranks], keys & KEY_BIN_MASK)
        firsts = np.flatnonzero(opens_feature[ranks])
        return firsts, np.maximum.reduceat(edges, firsts)

    firsts, values = read(entries.keys)
    features = feature_of_rank[entries.keys[firsts] >> KEY_RANK_SHIFT]
    row_starts = np.asarray(firsts.searchsorted(entries.row_starts))
    _, absent = read(np.sort(entries.absent_keys))
    return SparseTable.of_entries(row_starts, features, values, absent)
