"""LambdaMART: rows of one query push each other towards the order of their labels."""

import math

import numpy as np

from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.contracts.ranking import Pairing, Pairs, Queries, QueryScore
from gpuboost.backends.contracts.targets import Targets
from gpuboost.backends.contracts.workers import Workers
from gpuboost.backends.protocol import Backend
from gpuboost.numerics.elementary import Floats
from gpuboost.objectives.base import Loss, Objective
from gpuboost.objectives.labels import LabelledRows
from gpuboost.objectives.queries import NO_CUTOFF, queries_of_folds, relevance_of


class RankingLoss(Loss):
    def __init__(
        self, objective: Objective, backend: Backend, targets: Targets, workers: Workers
    ) -> None:
        super().__init__(objective, backend, targets, workers)
        rows = LabelledRows(backend, targets, workers)
        rows.check(objective.domain, objective.name)
        self._folds = [self._make_pairs(queries) for queries in queries_of_folds(rows)]

    def write_gradients(self, margins: Array, round_counter: Array, gradients: Array) -> None:
        if self.targets.membership is not None:
            self.backend.zero(gradients)
        for fold, pairs in enumerate(self._folds):
            pairs.write_gradients(margins[fold], round_counter, gradients[fold])

    def _fit_intercepts(self) -> Floats:
        """A constant changes no order."""
        return np.zeros((self.targets.fold_count, 1))

    def _make_pairs(self, queries: Queries) -> Pairs:
        params = self.objective.params
        by_gain = params.objective == "rank:ndcg"
        pairing = Pairing(
            sampled=params.lambdarank_pair_method == "mean",
            count=params.lambdarank_num_pair_per_sample,
            weigh_by_gain=by_gain,
            divide_by_distance=params.lambdarank_score_normalization,
            normalise=params.lambdarank_normalization,
            factor=1.0 / self._mean_weight(queries),
            seed=params.seed,
            first_row=self.targets.first_row,
        )
        cutoff = NO_CUTOFF if pairing.sampled else pairing.count
        exponential = by_gain and params.ndcg_exp_gain
        relevance = relevance_of(queries, QueryScore.DISCOUNTED_GAIN, cutoff, exponential)
        return self.backend.objectives.pairs(queries, self.targets.labels[0], relevance, pairing)

    def _mean_weight(self, queries: Queries) -> float:
        """As in XGBoost, query weights are relative. Those of zero do not count."""
        own = np.ones(0) if self.weights is None else self.backend.download(self.weights)
        own = own if self.weights is None else own[queries.first_rows]
        weights = np.concatenate(self.workers.gather(own[own > 0]))
        return math.fsum(weights) / len(weights) if len(weights) else 1.0
