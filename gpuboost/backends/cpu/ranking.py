"""Rows ranked within their queries, and scores per query. Twin: kernels/ranking.cu."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.contracts.ranking import Queries, QueryScore, Relevance
from gpuboost.backends.cpu.elementary import Floats, flushed, narrowed_key, portable_exp
from gpuboost.backends.cpu.sums import weighted_sums

LN2 = 0.6931471805599453


@dataclass(frozen=True, eq=False)
class Order:
    """What stands at each place, which is a query's start plus a rank."""

    positions: NDArray[np.intp]
    keys: NDArray[np.uint32]  # order keys of the values


class CpuRanker:
    def __init__(self, queries: Queries, labels: Array, relevance: Relevance) -> None:
        self.queries = queries
        self._relevance = relevance
        self.lengths = np.diff(queries.starts)
        self.query_of_position = np.repeat(np.arange(queries.count), self.lengths)
        self.start_of_position = np.repeat(queries.starts[:-1].astype(np.intp), self.lengths)
        self.rank_of_place = np.arange(queries.size) - self.start_of_position
        self.discount_of_place = relevance.discounts[self.rank_of_place]
        labels = self.by_position(labels)
        gains = portable_exp(labels * LN2) - 1.0 if relevance.exponential else labels
        self.gains = flushed(gains).astype(np.float32).astype(np.float64)
        self.best_order = self.rank(self.gains)
        self.best_scores = self._score_queries(self.best_order)

    def by_position(self, values: Array) -> Array:
        return values if self.queries.rows is None else values[self.queries.rows]

    def rows_of(self, positions: Array) -> Array:
        return positions if self.queries.rows is None else self.queries.rows[positions]

    def rank(self, values: Floats) -> Order:
        """One plain sort of (query, falling key, offset) serves as many queries as fit 64 bits."""
        offset_bits = self.queries.longest.bit_length()
        packed = self.query_of_position.view(np.uint64) << 32
        packed |= ~narrowed_key(values)
        packed <<= offset_bits
        packed |= self.rank_of_place.view(np.uint64)
        for part in np.split(packed, self.queries.starts[:: 1 << (32 - offset_bits)][1:]):
            part.sort()
        offsets = packed.view(np.intp) & ((1 << offset_bits) - 1)
        return Order(offsets + self.start_of_position, ~(packed >> offset_bits).astype(np.uint32))

    def sum_scores(
        self, margins: Array, weights: Array | None, blank: float | None, sums: Array
    ) -> None:
        scores = self._score_queries(self.rank(self.by_position(margins)))
        scored = self.best_scores != 0.0
        ratios = np.full(len(scores), blank or 0.0)
        np.divide(scores, self.best_scores, out=ratios, where=scored)
        if weights is not None:
            weights = weights[self.queries.first_rows]
        sums += weighted_sums([ratios], weights, scored.view(np.uint8) if blank is None else None)

    def _score_queries(self, order: Order) -> Floats:
        score, cutoff = self._relevance.score, self._relevance.cutoff
        gains, ranks = self.gains[order.positions], self.rank_of_place
        if score == QueryScore.DISCOUNTED_GAIN:
            terms = gains * self.discount_of_place
        else:
            hits = np.cumsum(gains)
            hits -= (hits - gains)[self.start_of_position]
            if score == QueryScore.PRECISION_AT_HITS:
                terms = gains * hits / (ranks + 1.0)
            else:
                terms = self._tie_areas(order, hits)
        # bincount adds in order, as the kernel's loop does.
        sums = np.bincount(self.query_of_position, terms * (ranks < cutoff), self.queries.count)
        return np.asarray(sums, np.float64)

    def _tie_areas(self, order: Order, hits: Floats) -> Floats:
        """The area that each run of equal margins adds, at the run's last place."""
        ranks = self.rank_of_place
        ends = np.flatnonzero((np.roll(order.keys, -1) != order.keys) | (np.roll(ranks, -1) == 0))
        hits, seen = hits[ends], ranks[ends] + 1.0
        misses = seen - hits
        follows = np.diff(self.query_of_position[ends], prepend=-1) == 0
        earlier_hits, earlier_misses = np.roll(hits, 1) * follows, np.roll(misses, 1) * follows
        areas = np.zeros(len(ranks))
        if self._relevance.score == QueryScore.ROC_AREA:
            areas[ends] = (misses - earlier_misses) * (hits + earlier_hits)
        else:
            areas[ends] = (hits - earlier_hits) * hits / seen
        return areas
