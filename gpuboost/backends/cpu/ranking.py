"""Rows ranked within their queries, and scores per query. Twin: kernels/ranking.cu."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.contracts.ranking import Queries, QueryScore, Relevance
from gpuboost.backends.cpu.sums import weighted_sums
from gpuboost.numerics.elementary import Floats, flushed, narrowed_key, portable_exp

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
        if relevance.score == QueryScore.PRECISION:
            self.best_scores = queries.lengths_within(relevance.cutoff)
        else:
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
        """A run of equal margins scores the mean over all of its orders."""
        score, ranks = self._relevance.score, self.rank_of_place
        gains = self.gains[order.positions]
        begins = (np.roll(order.keys, 1) != order.keys) | (ranks == 0)
        run = np.cumsum(begins) - 1
        # bincount adds in order, as the kernel's loops do.
        hits, size = np.bincount(run, gains)[run], np.bincount(run)[run]
        if score == QueryScore.DISCOUNTED_GAIN:
            terms = hits / size * self.discount_of_place
        elif score == QueryScore.PRECISION:
            terms = hits / size
        else:
            first = np.flatnonzero(begins)[run]
            before = np.cumsum(gains) - gains
            earlier_hits = before[first] - before[self.start_of_position]
            if score == QueryScore.ROC_AREA:
                terms = (size - hits) * (2.0 * earlier_hits + hits) * begins
            elif score == QueryScore.PRECISION_AREA:
                terms = hits * (earlier_hits + hits) / (ranks + size) * begins
            else:
                others = (hits - 1.0) / np.maximum(size - 1.0, 1.0)
                hits_so_far = earlier_hits + 1.0 + (ranks - ranks[first]) * others
                terms = hits / size * hits_so_far / (ranks + 1.0)
        scored = terms * (ranks < self._relevance.cutoff)
        return np.asarray(np.bincount(self.query_of_position, scored, self.queries.count), float)
