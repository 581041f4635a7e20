"""LambdaMART's gradients, from pairs of ranked rows. Twin: kernels/pairs.cu."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.contracts.ranking import Pairing, Queries, Relevance
from gpuboost.backends.cpu.ranking import CpuRanker, Order
from gpuboost.numerics.elementary import (
    LOG2_E,
    Floats,
    flushed,
    number_of_key,
    portable_exp,
    portable_log,
)
from gpuboost.numerics.random import Purpose, random_below, random_bits, stream_key

LOWEST_EXPONENT = -300.0  # its exponential can still be squared
DISTANCE_FLOOR = 0.01
RECIPROCAL_UNIT = 2.0**56  # a query's sum fits an int64
BLOCK_PAIRS = 1 << 15  # the temporaries of a block stay in the second-level cache


@dataclass(frozen=True, eq=False)
class Ranked:
    """Arrays by place, which is a query's start plus a rank."""

    margin: Floats
    power: Floats
    gain: Floats
    discount: Floats
    reciprocal_rank: Floats | None = None

    def __getitem__(self, index: Any) -> "Ranked":
        fields: Any = (None if each is None else each[index] for each in vars(self).values())
        return Ranked(*fields)


class CpuPairs:
    def __init__(
        self, queries: Queries, labels: Array, relevance: Relevance, pairing: Pairing
    ) -> None:
        self._ranker = ranker = CpuRanker(queries, labels, relevance)
        self._pairing = pairing
        lengths = ranker.lengths.astype(np.int64)
        pairs = lengths * (pairing.count if pairing.sampled else np.minimum(lengths, pairing.count))
        # A pair pushes with less than 2^7, so at this scale a query's sums stay below 2^62.
        self._fixed_scales = self._scales = np.ldexp(1.0, 55 - np.frexp(pairs)[1])
        if pairing.weigh_by_gain:
            best = ranker.best_scores
            self._scales = self._fixed_scales / np.where(best > 0.0, best, np.inf)
        self._batches = [] if pairing.sampled else list(_like_lengths(lengths, pairing.count))

    def write_gradients(self, margins: Array, round_counter: Array, gradients: Array) -> None:
        ranker, queries = self._ranker, self._ranker.queries
        order = ranker.rank(ranker.by_position(margins))
        margin = number_of_key(order.keys)
        power = portable_exp(np.maximum(margin - margin[ranker.start_of_position], LOWEST_EXPONENT))
        ranked = Ranked(margin, power, ranker.gains[order.positions], ranker.discount_of_place)
        if self._pairing.by_precision:
            ranked = self._discounted_by_precision(ranked)
        # Where no margins differ, every distance is 0, and a floor of 1 divides by nothing.
        differ = margin[queries.starts[:-1]] != margin[queries.starts[1:] - 1]
        floors = np.where(differ, DISTANCE_FLOOR, 1.0)
        pushes = np.zeros((2, queries.size), np.int64)
        totals = np.zeros(queries.count, np.int64)
        if self._pairing.sampled:
            self._push_sampled_pairs(ranked, floors, order, int(round_counter[0]), pushes)
        for batch in self._batches:
            totals[batch] = self._push_top_pairs(ranked, floors, batch, pushes)
        factors = np.repeat(self._factors(totals), ranker.lengths)
        rows = ranker.rows_of(order.positions)
        gradients[rows, 0] = flushed(pushes[0] * factors)
        gradients[rows, 1] = flushed(pushes[1] * factors * 2.0)

    def _discounted_by_precision(self, ranked: Ranked) -> Ranked:
        ranks, starts = self._ranker.rank_of_place + 1.0, self._ranker.start_of_position
        terms = (ranked.gain * [np.ones_like(ranks), RECIPROCAL_UNIT / ranks]).astype(np.int64)
        before = terms.cumsum(axis=1) - terms  # it may wrap, but not within a query
        hits, reciprocals = before - before[:, starts]
        discount = hits / ranks - reciprocals / RECIPROCAL_UNIT
        return replace(ranked, discount=discount, reciprocal_rank=1.0 / ranks)

    def _push(
        self, own: Ranked, other: Ranked, scale: Floats, floor: Floats
    ) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """The gradient on `own`, and the hessian; `other` gets the opposite gradient."""
        lead = own.gain - other.gain
        if self._pairing.weigh_by_gain:
            common = own.discount - other.discount
            if own.reciprocal_rank is not None and other.reciprocal_rank is not None:
                ahead = own.reciprocal_rank - other.reciprocal_rank
                common += ahead * (ahead * lead < 0.0)  # a hit that moves up counts itself
            common *= lead
            np.abs(common, out=common)
            common *= scale
        else:
            common = (lead != 0.0) * scale
        powers = own.power + other.power
        divisor = powers * powers
        if self._pairing.divide_by_distance:
            distance = own.margin - other.margin
            np.abs(distance, out=distance)
            distance += floor
            divisor *= distance
        common /= divisor
        # Selecting by bit masks is several times as fast as np.where on unpredictable choices.
        own_bits, other_bits = own.power.view(np.int64), other.power.view(np.int64)
        swap = own_bits ^ other_bits
        swap &= lead.view(np.int64) >> 63
        common *= (swap ^ other_bits).view(np.float64)
        swap ^= own_bits
        hessian = np.multiply(common, swap.view(np.float64), out=divisor)
        common *= powers
        return -np.copysign(common, lead, out=common).astype(np.int64), hessian.astype(np.int64)

    def _push_top_pairs(
        self, ranked: Ranked, floors: Floats, batch: NDArray[np.intp], pushes: NDArray[np.int64]
    ) -> NDArray[np.int64]:
        """Work on [queries, top ranks, partner ranks], padded to the batch's longest query."""
        lengths = self._ranker.lengths[batch, None]
        ranks = np.arange(lengths[-1, 0])
        real = ranks < lengths
        places = self._ranker.queries.starts[batch, None] + np.minimum(ranks, lengths - 1)
        padded = ranked[places]
        scales = (self._scales[batch, None] * real)[:, None, :]
        floor = floors[batch, None, None]
        sums = np.zeros((2, *places.shape), np.int64)
        totals = np.zeros(len(batch), np.int64)
        for top, partners in _blocks(min(self._pairing.count, len(ranks)), len(ranks)):
            scale = scales[:, :, partners]
            if partners.start < top.stop:
                scale = scale * (ranks[top, None] < ranks[partners])
            own, other = padded[:, top, None], padded[:, None, partners]
            gradient, hessian = self._push(own, other, scale, floor)
            sums[0, :, top] += gradient.sum(axis=2)
            sums[0, :, partners] -= gradient.sum(axis=1)
            sums[1, :, top] += hessian.sum(axis=2)
            sums[1, :, partners] += hessian.sum(axis=1)
            totals += np.abs(gradient, out=gradient).sum(axis=(1, 2))
        pushes[:, places[real]] = sums[:, real]
        return totals

    def _push_sampled_pairs(
        self, ranked: Ranked, floors: Floats, order: Order, round_index: int, pushes: Array
    ) -> None:
        """In the best ranking a row's equals lie together: partners come from either side."""
        ranker, pairing = self._ranker, self._pairing
        best, size = ranker.best_order, ranker.queries.size
        firsts = np.flatnonzero((np.roll(best.keys, 1) != best.keys) | (ranker.rank_of_place == 0))
        counts = np.diff(firsts, append=size)
        above, equals = np.repeat(firsts, counts), np.repeat(counts, counts)
        query = ranker.query_of_position
        choices: Any = (ranker.lengths[query] - equals).astype(np.uint64)
        place_of_position = np.empty(size, np.intp)
        place_of_position[order.positions] = np.arange(size)
        places = place_of_position[best.positions]
        rows = ranker.rows_of(best.positions).astype(np.int64)
        key = stream_key(pairing.seed, Purpose.RANK_PAIRS, round_index)
        row_keys = random_bits(key, rows + pairing.first_row)
        own, scale, floor = ranked[places], self._scales[query], floors[query]
        for draw in range(pairing.count):
            drawn = random_below(random_bits(row_keys, draw), choices).astype(np.intp)
            drawn += ranker.start_of_position
            # A row with no choice meets one of its equals, to no effect.
            others = places[drawn + equals * ((drawn >= above) & (choices > 0))]
            gradient, hessian = self._push(own, ranked[others], scale, floor)
            pushes[0, places] += gradient
            pushes[1, places] += hessian
            np.subtract.at(pushes[0], others, gradient)
            np.add.at(pushes[1], others, hessian)

    def _factors(self, fixed_totals: NDArray[np.int64]) -> Floats:
        pairing = self._pairing
        factors: Floats = pairing.factor / self._fixed_scales
        if pairing.normalise and pairing.sampled:
            factors /= pairing.count
        elif pairing.normalise:
            pushed = fixed_totals > 0
            totals = (fixed_totals * 2.0 / self._fixed_scales)[pushed]
            factors[pushed] *= portable_log(totals + 1.0) * LOG2_E / totals
        return factors


def _like_lengths(lengths: NDArray[np.int64], top: int) -> Iterator[NDArray[np.intp]]:
    """Batches of queries in rising length, each within a block's pairs unless it is one query."""
    by_length = np.argsort(lengths, kind="stable")
    pairs = (lengths * np.minimum(lengths, top))[by_length]
    stop = len(lengths)
    while stop:
        start = max(0, stop - max(1, BLOCK_PAIRS // int(pairs[stop - 1])))
        yield by_length[start:stop]
        stop = start


def _blocks(top: int, length: int) -> Iterator[tuple[slice, slice]]:
    side = min(top, 128)
    width = BLOCK_PAIRS // side
    for first in range(0, top, side):
        for first_partner in range(first, length, width):
            yield slice(first, min(first + side, top)), slice(first_partner, first_partner + width)
