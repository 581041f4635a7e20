"""The sample of rows that cuts are chosen from, the cuts, and their layout in byte columns.

The sample does not depend on batches, workers or the seed.
"""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.bins import (
    ANY_FOLD,
    COLUMN_BINS,
    MAX_SAMPLE_FEATURES,
    MAX_WEIGHT,
    UNIT_WEIGHT,
    BinLayout,
    Found,
    MissedValues,
    Watch,
)
from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.contracts.workers import Workers
from gpuboost.backends.protocol import Backend
from gpuboost.backends.workspace import sorting_bytes
from gpuboost.data.input.fields import RowField
from gpuboost.data.input.tables import Indices, Table
from gpuboost.model.thresholds import tolerant_thresholds
from gpuboost.numerics.random import Purpose, random_bits, stream_key

MAX_SAMPLE_ROWS = 1 << 18  # at worst about 0.4 bins of rank error, of 255
MIN_SAMPLE_ROWS = 1 << 13
SAMPLE_CELLS = 1 << 25
MIN_WEIGHT = UNIT_WEIGHT // 4  # so that light rows keep some bins beside very heavy ones

COLUMN_CUTS = COLUMN_BINS - 2  # a byte also holds the missing bin and the bin below every cut
SORTED_CELLS = 1 << 23  # at a time: bounds the sort's memory, and still fills a GPU


@dataclass(frozen=True, eq=False)
class RowSample:
    rows: Indices  # of this worker, ascending
    fixed_weights: NDArray[np.int32] | None  # of all workers' sampled rows
    is_complete: bool  # it has every row of positive weight


def sample_size(feature_count: int) -> int:
    """A power of two."""
    size = min(max(SAMPLE_CELLS // max(1, feature_count), MIN_SAMPLE_ROWS), MAX_SAMPLE_ROWS)
    return 1 << size.bit_length() - 1


def counted_rows(row_count: int, weights: RowField | None) -> Indices:
    """Rows of weight zero are passed over, as if they were not there."""
    if weights is not None and Found.ZERO in weights.found():
        return np.flatnonzero(weights.host()[:, 0])
    return range(row_count)


def draw_sample(
    row_count: int, feature_count: int, weights: RowField | None, workers: Workers
) -> RowSample:
    counted = counted_rows(row_count, weights)
    rows, is_complete = spread_rows(counted, sample_size(feature_count), workers)
    sampled = workers.gather(None if weights is None else weights.host(rows)[:, 0])
    parts = [part for part in sampled if part is not None]
    return RowSample(rows, _fixed_weights(np.concatenate(parts)) if parts else None, is_complete)


def spread_rows(rows: Indices, size: int, workers: Workers) -> tuple[Indices, bool]:
    """This worker's share of one row from each of `size` equal runs of all workers' `rows`.

    Also says whether that is all of them. `size` is a power of two.
    """
    counts = workers.gather(len(rows))
    total, first = sum(counts), sum(counts[: workers.rank])
    if total <= size:
        return rows, True
    bounds = np.arange(0, (size + 1) * total, total)
    bounds >>= size.bit_length() - 1
    drawn = np.diff(bounds)  # in place from here on: fresh memory costs more than the arithmetic
    drawn *= _fractions()[:size]
    drawn >>= 32
    drawn += bounds[:-1]
    drawn -= first
    low, high = np.searchsorted(drawn, [0, len(rows)])
    return drawn[low:high] if isinstance(rows, range) else rows[drawn[low:high]], False


@cache
def _fractions() -> NDArray[np.int64]:
    """Random numbers below 2^32."""
    bits = random_bits(stream_key(0, Purpose.CUT_SAMPLE), np.arange(MAX_SAMPLE_ROWS))
    return (bits >> 32).astype(np.int64)


def _fixed_weights(weights: NDArray[np.float64]) -> NDArray[np.int32]:
    """Integers that average one to two units. A power of two keeps small counts in proportion."""
    if not len(weights):
        return np.empty(0, np.int32)
    weights = np.ldexp(weights, -np.frexp(weights.max())[1])
    scaled = np.ldexp(weights, 1 - np.frexp(weights.mean())[1]) * UNIT_WEIGHT
    fixed_weights: NDArray[np.int32] = np.rint(scaled).clip(MIN_WEIGHT, MAX_WEIGHT).astype(np.int32)
    return fixed_weights


def value_bins(max_bin: int) -> int:
    """A few bins are given up where they would need one more column: 256 gives 255."""
    return min(max_bin, -(-max_bin // COLUMN_BINS) * COLUMN_CUTS + 1)


@dataclass(frozen=True, eq=False)
class Cuts:
    """Each bin's lowest known value, ascending and then NaN. All but the first give thresholds."""

    edges: NDArray[np.float64]  # [features, value bins]

    @cached_property
    def edge_counts(self) -> NDArray[np.int64]:
        counts: NDArray[np.int64] = np.count_nonzero(self.edges == self.edges, axis=1)
        return counts

    @cached_property
    def _columns(self) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.int64]]:
        """For each column in layout order: its feature, first edge and number of cuts."""
        cut_counts = np.maximum(self.edge_counts - 1, 0)
        widths = np.maximum(-(-cut_counts // COLUMN_CUTS), 1)
        feature = np.repeat(np.arange(len(widths)), widths)
        first = (np.arange(len(feature)) - (np.cumsum(widths) - widths)[feature]) * COLUMN_CUTS
        counts = np.minimum(cut_counts[feature] - first, COLUMN_CUTS)
        order = np.argsort(-counts, kind="stable")
        return feature[order], first[order], counts[order]

    @cached_property
    def layout(self) -> BinLayout:
        return self._laid_out(tolerant_thresholds(self.edges))

    def watched_layout(self, features: NDArray[np.bool_]) -> BinLayout:
        """With the known values of `features` as thresholds, to tell them from missed values."""
        edges = np.where(features[:, None], self.edges, tolerant_thresholds(self.edges))
        return self._laid_out(edges)

    def _laid_out(self, edges: NDArray[np.float64]) -> BinLayout:
        feature, first, cut_counts = self._columns
        thresholds = np.full((len(feature), COLUMN_BINS), np.nan)
        thresholds[:, 0] = -np.inf
        for start in range(0, edges.shape[1] - 1, COLUMN_CUTS):
            run, columns = edges[:, start + 1 :][:, :COLUMN_CUTS], first == start
            thresholds[columns, 1 : 1 + run.shape[1]] = run[feature[columns]]
        return BinLayout(
            feature_count=len(self.edges),
            feature=feature.astype(np.int32),
            bin_count=(cut_counts + 2).astype(np.int32),
            thresholds=thresholds,
            category_table=np.full(len(feature), -1, np.int32),
            category_tables=(),
            unordered=np.zeros(len(feature), np.bool_),
            free_categories=np.zeros(len(feature), np.int32),
            fold=np.full(len(feature), ANY_FOLD, np.int32),
        )

    def lower_edges(self) -> NDArray[np.float64]:
        """[columns, 256]: the lowest value of each bin, and NaN for the missing one.

        A column that is not its feature's first gives -inf for bin 1, which earlier ones refine.
        """
        feature, first, _ = self._columns
        edges = np.roll(self._laid_out(self.edges).thresholds, 1, axis=1)
        known = (first == 0) & (self.edge_counts[feature] > 0)
        edges[known, 1] = self.edges[feature[known], 0]
        return edges

    def watch(self, features: NDArray[np.bool_], weights: Array | None, capacity: int) -> Watch:
        """Seek missed values in `features`. Each column answers for those up to its last cut."""
        feature, first, cut_counts = self._columns
        lowest = self.edges[feature, first]
        is_last = first + cut_counts + 1 >= self.edge_counts[feature]
        start = np.where(features[feature], np.where(first == 0, -np.inf, lowest), np.nan)
        stop = np.where(is_last, np.nan, self.edges[feature, first + cut_counts])
        return Watch(start, stop, lowest, weights, capacity)

    def including(self, found: list[MissedValues]) -> "Cuts":
        """With a bin for every missed value, or for an even choice where the bins run out."""
        features = self.layout.feature[np.concatenate([each.columns for each in found])]
        order = np.argsort(features, kind="stable")
        values = np.concatenate([each.values for each in found])[order]
        affected, starts = np.unique(features[order], return_index=True)
        edges = self.edges.copy()
        for feature, repeated in zip(affected, np.split(values, starts[1:]), strict=True):
            new, known = np.unique(repeated), self.edge_counts[feature]
            room = min(len(new), edges.shape[1] - known)
            edges[feature, known : known + room] = new[np.arange(room) * len(new) // room]
            edges[feature].sort()
        return Cuts(edges)


def sorted_cells(backend: Backend, table: Table) -> int:
    """How many to sort at a time."""
    each = sorting_bytes(table.dtype.itemsize)
    return backend.affordable_bytes(SORTED_CELLS * each) // each


def feature_groups(row_count: int, feature_count: int, most_cells: int) -> list[range]:
    """Runs of features, of about equal size, that are sorted together."""
    widest = min(MAX_SAMPLE_FEATURES, max(1, most_cells // row_count))
    total, count = feature_count, -(-feature_count // widest)
    return [range(total * index // count, total * (index + 1) // count) for index in range(count)]


def select_cuts_bytes(rows: int, features: int, max_bin: int, value_bytes: int, fast: bool) -> int:
    """The peak on a GPU for a sample of this shape. Unless `fast`, features are sorted singly."""
    together = max(map(len, feature_groups(rows, features, SORTED_CELLS))) if fast else 1
    return together * (rows * sorting_bytes(value_bytes) + 8 * value_bins(max_bin)) + rows * 4


def select_cuts(
    backend: Backend, sample: Table, fixed_weights: NDArray[np.int32] | None, max_bin: int
) -> tuple[Cuts, NDArray[np.bool_]]:
    """The cuts of a sample, and which features have few enough values to leave bins unused."""
    bin_count = value_bins(max_bin)
    edges = np.empty((sample.feature_count, bin_count))
    few_valued = np.empty(sample.feature_count, np.bool_)
    most_cells = sorted_cells(backend, sample)
    for group in feature_groups(sample.row_count, sample.feature_count, most_cells):
        (chunk,) = sample.select(group).chunks(backend, whole=True)
        run = slice(group.start, group.stop)
        edges[run], distinct = backend.binning.select_edges(chunk, fixed_weights, bin_count)
        few_valued[run] = distinct < bin_count
        del chunk  # before the next is made
    return Cuts(edges), few_valued
