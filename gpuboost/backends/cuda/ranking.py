"""Launches kernels/ranking.cu."""

import numpy as np

from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.contracts.ranking import Queries, Relevance
from gpuboost.backends.cuda.device import Device, Kernel
from gpuboost.backends.cuda.rows import BLOCK, row_blocks

COUNTED_RUN = 128  # keys sorted by counting; longer queries are merged from such runs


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
