"""LambdaMART: rows of one query push each other towards the order of their labels."""

import math

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.contracts.ranking import Pairing, Pairs, Queries, QueryScore, Relevance
from gpuboost.numerics.elementary import LOG2_E, Floats, portable_log
from gpuboost.objectives.base import Loss, Objective
from gpuboost.objectives.labels import LabelledRows

NO_CUTOFF = 2**31 - 1


class RankingLoss(Loss):
    def __init__(self, objective: Objective, rows: LabelledRows) -> None:
        super().__init__(objective, rows)
        self._members = [self._make_pairs(queries) for queries in queries_of_members(rows)]

    def write_gradients(self, margins: Array, round_counter: Array, gradients: Array) -> None:
        if self.targets.membership is not None:
            self.backend.zero(gradients)
        for member, pairs in enumerate(self._members):
            pairs.write_gradients(margins[member], round_counter, gradients[member])

    def _fit_intercepts(self) -> Floats:
        """A constant changes no order."""
        return np.zeros((self.targets.member_count, 1))

    def _make_pairs(self, queries: Queries) -> Pairs:
        params = self.objective.params
        by_gain, by_precision = self.traits.weighs_by_gain, self.traits.weighs_by_precision
        pairing = Pairing(
            sampled=params.lambdarank_pair_method == "mean",
            count=params.lambdarank_num_pair_per_sample,
            weigh_by_gain=by_gain or by_precision,
            by_precision=by_precision,
            divide_by_distance=params.lambdarank_score_normalization,
            normalise=params.lambdarank_normalization,
            factor=1.0 / self._mean_weight(queries),
            seed=params.seed,
            first_row=self.targets.first_row,
        )
        cutoff = NO_CUTOFF if pairing.sampled or by_precision else pairing.count
        exponential = by_gain and params.ndcg_exp_gain
        score = QueryScore.PRECISION_AT_HITS if by_precision else QueryScore.DISCOUNTED_GAIN
        relevance = relevance_of(queries, score, cutoff, exponential)
        return self.backend.objectives.pairs(queries, self.targets.labels[0], relevance, pairing)

    def _mean_weight(self, queries: Queries) -> float:
        """As in XGBoost, query weights are relative. Those of zero do not count."""
        own = np.ones(0) if self.weights is None else self.backend.download(self.weights)
        own = own if self.weights is None else own[queries.first_rows]
        weights = np.concatenate(self.workers.gather(own[own > 0]))
        return math.fsum(weights) / len(weights) if len(weights) else 1.0


def relevance_of(queries: Queries, score: QueryScore, cutoff: int, exponential: bool) -> Relevance:
    discounts = 1.0 / (portable_log(np.arange(2, queries.longest + 2, dtype=np.float64)) * LOG2_E)
    return Relevance(score, cutoff, exponential, discounts)


def queries_of_members(rows: LabelledRows) -> list[Queries]:
    """As in XGBoost, rows with no query ids are one query."""
    targets = rows.targets
    codes = targets.query_of_row
    if codes is None:
        if rows.workers.count > 1 and targets.row_count:
            raise ValueError("Ranking on several workers needs query ids: pass qid.")
        codes = np.zeros(targets.row_count, np.int32)
    order = None
    if (codes[1:] < codes[:-1]).any():
        keys = codes.astype(np.int64) << 32 | np.arange(len(codes))
        keys.sort()  # several times as fast as a stable argsort
        order = keys.astype(np.int32)
    if targets.membership is None:
        return [_group(codes, order)]
    order = np.arange(len(codes), dtype=np.int32) if order is None else order
    membership = rows.backend.download(targets.membership)
    return [_group(codes, order[members[order] != 0]) for members in membership]


def _group(codes: NDArray[np.int32], order: NDArray[np.int32] | None) -> Queries:
    codes = codes if order is None else codes[order]
    changes = np.flatnonzero(codes[1:] != codes[:-1]) + 1
    starts = np.concatenate([[0], changes, [len(codes)]]) if len(codes) else np.zeros(1)
    return Queries(starts.astype(np.int32), order)
