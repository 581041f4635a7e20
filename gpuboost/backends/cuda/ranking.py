"""Launches kernels/ranking.cu and pairs.cu."""

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.contracts.ranking import Pairing, Queries, QueryScore, Relevance
from gpuboost.backends.cuda.device import Device, Kernel
from gpuboost.backends.cuda.rows import BLOCK, WARP_LANES, row_blocks

COUNTED_RUN = 128  # keys sorted by counting; longer queries are merged from such runs

REACH = 128  # the most partners that a thread takes for a top row

RANKED = np.dtype([(name, np.float64) for name in ("margin", "power", "gain", "discount")])
SWITCHES = ("sampled", "count", "weigh_by_gain", "divide_by_distance", "normalise", "by_precision")
PAIRING = np.dtype(
    [("seed", np.uint64), ("first_row", np.int64), ("factor", np.float64)]
    + [(name, np.int32) for name in SWITCHES],
    align=True,
)


def ranker_bytes(row_count: int) -> int:
    return row_count * (4 + 8 + 2 * 8 + 2)  # a query, a gain, keys, and a share of the scores


class CudaRanker:
    def __init__(
        self, device: Device, queries: Queries, labels: Array, relevance: Relevance
    ) -> None:
        self._device = device
        self._relevance = relevance
        self._query_count, self._longest = queries.count, queries.longest
        self.size = size = queries.size
        self.starts = device.upload(queries.starts)
        self.rows = None if queries.rows is None else device.upload(queries.rows)
        self.discounts = device.upload(relevance.discounts)
        self.query_of_position = device.empty(size, np.int32)
        self.gains = device.empty(size, np.float64)
        self.best_scores = device.empty(queries.count, np.float64)
        self._scores = device.empty(queries.count, np.float64)
        self._keys = device.empty(size, np.uint64), device.empty(size, np.uint64)
        self._launch(
            *("prepare_positions", size, self.starts, queries.count, size, self.rows, labels),
            *(int(relevance.exponential), self.query_of_position, self.gains),
        )
        if relevance.score == QueryScore.PRECISION:
            device.upload(queries.lengths_within(relevance.cutoff), self.best_scores)
        else:
            self._score_queries(self.rank_best(), self.best_scores)

    def rank(self, margins: Array) -> Array:
        """Keys in rank order, valid until the next ranking."""
        return self._sort(margins, self.rows)

    def rank_best(self) -> Array:
        return self._sort(self.gains, None)

    def sum_scores(
        self, margins: Array, weights: Array | None, blank: float | None, sums: Array
    ) -> None:
        self._score_queries(self.rank(margins), self._scores)
        self._device.launch(
            Kernel("ranking", "sum_query_scores"),
            row_blocks(self._device, self._query_count),
            BLOCK,
            *(self.starts, self._query_count, self.rows, weights, self._scores, self.best_scores),
            *(int(blank is not None), blank or 0.0, sums),
        )

    def _sort(self, values: Array, rows: Array | None) -> Array:
        size, (spare, keys) = self.size, self._keys
        layout = self.starts, self.query_of_position, size
        self._launch("write_keys", size, values, rows, size, spare)
        self._launch("sort_runs", size, *layout, COUNTED_RUN, spare, keys)
        run = COUNTED_RUN
        while run < self._longest:
            self._launch("merge_runs", size, *layout, run, keys, spare)
            keys, spare, run = spare, keys, 2 * run
        return keys

    def _score_queries(self, keys: Array, scores: Array) -> None:
        self._launch(
            *("score_queries", self._query_count, self.starts, self._query_count),
            *(int(self._relevance.score), self._relevance.cutoff),
            *(keys, self.gains, self.discounts, scores),
        )

    def _launch(self, name: str, threads: int, *arguments: Array) -> None:
        self._device.launch(Kernel("ranking", name), -(-threads // BLOCK), BLOCK, *arguments)


def pairs_bytes(row_count: int, sampled: bool) -> int:
    each = RANKED.itemsize + 2 * 8 + 2 + sampled * (4 + 8)  # 2 is a share of the queries' totals
    return ranker_bytes(row_count) + row_count * each


class CudaPairs:
    def __init__(
        self,
        device: Device,
        queries: Queries,
        labels: Array,
        relevance: Relevance,
        pairing: Pairing,
    ) -> None:
        self._device = device
        self._ranker = CudaRanker(device, queries, labels, relevance)
        fields = tuple(getattr(pairing, name) for name in PAIRING.names or ())
        self._pairing = device.upload(np.array([fields], PAIRING))
        self._by_precision = pairing.by_precision
        self._ranked = device.empty(queries.size, RANKED)
        self._pushes = device.empty((queries.size, 2), np.int64)
        self._totals = device.empty(queries.count, np.int64)
        self._place_of_position: Array | None = None
        if pairing.sampled:
            self._place_of_position = device.empty(queries.size, np.int32)
            self._best_keys = device.empty(queries.size, np.uint64)
            device.copy(self._ranker.rank_best(), self._best_keys)
        else:
            self._stretches = device.upload(_far_stretches(queries))

    def write_gradients(self, margins: Array, round_counter: Array, gradients: Array) -> None:
        ranker, size = self._ranker, self._ranker.size
        layout = ranker.starts, ranker.query_of_position, size
        keys = ranker.rank(margins)
        self._launch(
            *("gather_ranked", size, *layout, keys, ranker.gains, ranker.discounts),
            *(self._ranked, self._place_of_position),
        )
        if self._by_precision:
            count = self._totals.shape[0]
            self._launch("discount_by_precision", count, ranker.starts, count, self._ranked)
        self._device.zero(self._totals)
        pairs = self._ranked, ranker.best_scores, self._pushes
        if self._place_of_position is not None:
            self._device.zero(self._pushes)
            self._launch(
                *("push_sampled_pairs", size, self._pairing, *layout, ranker.rows, round_counter),
                *(self._best_keys, self._place_of_position, *pairs),
            )
        else:
            count = self._stretches.shape[0]
            self._launch(
                "push_near_pairs", size, self._pairing, *layout, REACH, *pairs, self._totals
            )
            self._launch(
                *("push_far_pairs", count * WARP_LANES, self._pairing, ranker.starts),
                *(self._stretches, count, REACH, *pairs, self._totals),
            )
        self._launch(
            *("write_rank_gradients", size, self._pairing, *layout, ranker.rows, keys),
            *(self._pushes, self._totals, gradients),
        )

    def _launch(self, name: str, threads: int, *arguments: Array) -> None:
        self._device.launch(Kernel("pairs", name), -(-threads // BLOCK), BLOCK, *arguments)


def _far_stretches(queries: Queries) -> NDArray[np.int32]:
    """[stretches, 2]: a query and a first rank, for every `REACH` ranks after the first."""
    counts = (np.diff(queries.starts) - 1) // REACH
    query = np.repeat(np.arange(queries.count), counts)
    index = np.arange(len(query)) - (np.cumsum(counts) - counts)[query]
    return np.column_stack([query, (index + 1) * REACH]).astype(np.int32)
