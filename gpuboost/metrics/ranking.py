"""Metrics that are a weighted mean of one score per query."""

from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.contracts.ranking import QueryScore
from gpuboost.metrics.base import Accumulator
from gpuboost.objectives.labels import LabelledRows
from gpuboost.objectives.queries import NO_CUTOFF, queries_of_folds, relevance_of


class QueryAccumulator(Accumulator):
    """A query that no ranking can score counts as `blank`, or not at all if that is None."""

    def __init__(
        self,
        rows: LabelledRows,
        score: QueryScore,
        cutoff: int = NO_CUTOFF,
        exponential: bool = False,
        blank: float | None = None,
    ) -> None:
        super().__init__(rows)
        self._blank = blank
        self._rankers = [
            rows.backend.metrics.ranker(
                queries, rows.targets.labels[0], relevance_of(queries, score, cutoff, exponential)
            )
            for queries in queries_of_folds(rows)
        ]

    def _add_up(self, margins: Array) -> None:
        weights = self.rows.targets.weights
        for fold, ranker in enumerate(self._rankers):
            ranker.sum_scores(margins[fold], weights, self._blank, self.sums[fold])
