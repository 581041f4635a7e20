"""The sample of rows that cuts are chosen from, the cuts, and their layout in byte columns.

The sample does not depend on batches, workers or the seed.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.bins import (
    ANY_FOLD,
    COLUMN_BINS,
    MAX_SAMPLE_FEATURES,
    MAX_WEIGHT,
    MISSING_BIN,
    UNIT_WEIGHT,
    BinLayout,
    Found,
    Watch,
)
from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.contracts.workers import Workers
from gpuboost.backends.protocol import Backend
from gpuboost.backends.select import host_threads
from gpuboost.backends.workspace import sorting_bytes
from gpuboost.data.input.fields import RowField
from gpuboost.data.input.tables import Indices, Table, as_index
from gpuboost.model.forest import joined_ranges, starts_of
from gpuboost.model.thresholds import blurred_thresholds, tolerant_thresholds
from gpuboost.numerics.ragged import distinct_pairs, search_runs
from gpuboost.numerics.random import Purpose, random_bits, stream_key
from gpuboost.numerics.threads import pieces

MAX_SAMPLE_ROWS = 1 << 18  # at worst about 0.4 bins of rank error, of 255
MIN_SAMPLE_ROWS = 1 << 13
SAMPLE_CELLS = 1 << 25
MIN_WEIGHT = UNIT_WEIGHT // 4  # so that light rows keep some bins beside very heavy ones

COLUMN_CUTS = COLUMN_BINS - 2  # a byte also holds the missing bin and the bin below every cut
SORTED_CELLS = 1 << 23  # at a time: bounds the sort's memory, and still fills a GPU
PADDED_EDGES = 1 << 16  # at a time, which keeps the temporaries in cache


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
    """Each bin's lowest known value. All but a feature's first give thresholds."""

    edges: NDArray[np.float64]  # feature by feature, ascending
    edge_counts: NDArray[np.int64]  # [features]
    bin_limit: int  # the most edges that a feature may have

    @classmethod
    def of_padded(cls, edges: NDArray[np.float64]) -> "Cuts":
        """From [features, bin limit], with NaN after each feature's last edge."""
        is_edge = edges == edges
        return cls(edges[is_edge], np.count_nonzero(is_edge, axis=1), edges.shape[1])

    @property
    def feature_count(self) -> int:
        return len(self.edge_counts)

    @cached_property
    def starts(self) -> NDArray[np.int64]:
        return starts_of(self.edge_counts)

    def select(self, features: Indices) -> "Cuts":
        counts, starts = self.edge_counts[as_index(features)], self.starts[as_index(features)]
        return Cuts(self.edges[joined_ranges(starts, counts)], counts, self.bin_limit)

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
        return self._laid_out(self._thresholds())

    def watched_layout(self, features: NDArray[np.bool_]) -> BinLayout:
        """With the known values of `features` as thresholds, to tell them from missed values."""
        is_exact = features.repeat(self.edge_counts)
        return self._laid_out(np.where(is_exact, self.edges, self._thresholds()))

    def blurred(self) -> Iterator[tuple[int, float]]:
        """Each feature and threshold that a value below it may reach by rounding to float32."""

        def of_block(block: tuple[NDArray[np.intp], int]) -> list[tuple[int, float]]:
            found = blurred_thresholds(self._padded(*block)[0])
            return [(int(block[0][place]), threshold) for place, threshold in found]

        return chain.from_iterable(host_threads().map(of_block, self._blocks))

    def _thresholds(self) -> NDArray[np.float64]:
        thresholds = np.empty_like(self.edges)

        def write(block: tuple[NDArray[np.intp], int]) -> None:
            padded, is_edge, places = self._padded(*block)
            thresholds[places] = tolerant_thresholds(padded)[is_edge]

        host_threads().map(write, self._blocks)
        return thresholds

    @cached_property
    def _blocks(self) -> list[tuple[NDArray[np.intp], int]]:
        """Features that are padded together, and to what width.

        Thresholds depend on whether a feature fills over half its row, so a narrower row than
        `bin_limit` is one of which it does not.
        """
        widths = np.minimum(2 << np.frexp(self.edge_counts)[1], self.bin_limit)
        blocks = []
        for width in np.unique(widths).tolist():
            features, step = np.flatnonzero(widths == width), max(PADDED_EDGES // width, 1)
            blocks += [(features[at : at + step], width) for at in range(0, len(features), step)]
        return blocks

    def _padded(
        self, features: NDArray[np.intp], width: int
    ) -> tuple[NDArray[np.float64], NDArray[np.bool_], NDArray[np.int64]]:
        """Edges [features, width] followed by NaN, which cells they fill, and where they lie."""
        counts = self.edge_counts[features]
        is_edge = np.arange(width) < counts[:, None]
        places = joined_ranges(self.starts[features], counts)
        padded = np.full(is_edge.shape, np.nan)
        padded[is_edge] = self.edges[places]
        return padded, is_edge, places

    def _laid_out(self, thresholds: NDArray[np.float64]) -> BinLayout:
        feature, first, cut_counts = self._columns
        return BinLayout(
            feature_count=self.feature_count,
            feature=feature.astype(np.int32),
            bin_count=(cut_counts + 2).astype(np.int32),
            cuts=thresholds[joined_ranges(self.starts[feature] + first + 1, cut_counts)],
            category_table=np.full(len(feature), -1, np.int32),
            category_tables=(),
            unordered=np.zeros(len(feature), np.bool_),
            set_price=np.zeros(len(feature), np.float32),
            fold=np.full(len(feature), ANY_FOLD, np.int32),
        )

    def _edge(self, features: NDArray[np.int64], places: NDArray[np.int64]) -> NDArray[np.float64]:
        """NaN past a feature's last."""
        features, places = np.broadcast_arrays(features, places)
        edges, exists = np.full(places.shape, np.nan), places < self.edge_counts[features]
        edges[exists] = self.edges[self.starts[features[exists]] + places[exists]]
        return edges

    def lower_edges(
        self, columns: NDArray[np.integer], bins: NDArray[np.integer]
    ) -> NDArray[np.float64]:
        """The lowest value of each of these bins, and NaN for the missing one.

        A column that is not its feature's first gives -inf for bin 1, which earlier ones refine.
        """
        feature, first = self._columns[0][columns], self._columns[1][columns]
        edges = self._edge(feature, np.maximum(first + bins - 1, 0))
        edges[(bins == 1) & ((first > 0) | (self.edge_counts[feature] == 0))] = -np.inf
        return np.where(bins == MISSING_BIN, np.nan, edges)

    def watch(self, features: NDArray[np.bool_], weights: Array | None, capacity: int) -> Watch:
        """Seek missed values in `features`. Each column answers for those up to its last cut."""
        feature, first, cut_counts = self._columns
        lowest = self._edge(feature, first)
        is_last = first + cut_counts + 1 >= self.edge_counts[feature]
        start = np.where(features[feature], np.where(first == 0, -np.inf, lowest), np.nan)
        stop = np.where(is_last, np.nan, self._edge(feature, first + cut_counts))
        return Watch(start, stop, lowest, weights, capacity)

    def search(self, features: NDArray[np.integer], values: NDArray[Any]) -> NDArray[np.int64]:
        """Where in `edges` each value would go: after those of its feature that it reaches."""
        return search_runs(self.edges, self.starts[features], self.starts[1:][features], values)

    def including(self, features: NDArray[np.integer], values: NDArray[Any]) -> "Cuts":
        """With a bin for every missed value, or for an even choice where the bins run out."""
        features, values, _ = distinct_pairs(features, values, None, host_threads())
        counts = np.bincount(features, minlength=self.feature_count)
        room = np.minimum(counts, self.bin_limit - self.edge_counts)
        if (room < counts).any():
            features = np.arange(len(room)).repeat(room)
            chosen = joined_ranges(np.zeros_like(room), room) * counts[features] // room[features]
            values = values[starts_of(counts)[features] + chosen]
        places = np.concatenate(
            host_threads().map(
                lambda run: self.search(features[run], values[run]), pieces(len(values), 8)
            )
        )
        places += np.arange(len(places))
        edges = np.empty(len(self.edges) + len(places))
        is_known = np.ones(len(edges), np.bool_)
        is_known[places] = False
        edges[is_known], edges[places] = self.edges, values
        return Cuts(edges, self.edge_counts + room, self.bin_limit)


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
    return together * (rows * sorting_bytes(value_bytes) + 8 * value_bins(max_bin))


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
    return Cuts.of_padded(edges), few_valued
