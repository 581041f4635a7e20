"""Settings tried on the folds: where each stopped, and what it predicts for rows it never saw."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from gpuboost.auto.rows import Fold, Positions
from gpuboost.auto.scoring import Scorer, margins_of
from gpuboost.data.input.tables import Table
from gpuboost.data.matrix import DMatrix
from gpuboost.model.model import Model
from gpuboost.numerics.elementary import Floats
from gpuboost.params import Params
from gpuboost.training import cv_many

PATIENCE = 1.5  # in rounds times the learning rate
MIN_PATIENCE = 10
CHECKPOINT_STEP = 1.3
FIRST_CHECKPOINT = 0.3  # of the best round


@dataclass(frozen=True, eq=False)
class Trial:
    """Margins are [outputs, tested rows], with the folds' test rows one after another."""

    params: Params
    models: list[Model]  # one for each fold, up to the best round
    margins: Floats
    unbiased_margins: Floats  # each fold's at a round that only the other folds chose

    @property
    def rounds(self) -> int:
        return self.models[0].round_count


class Validation:
    """One table and its folds."""

    def __init__(self, matrix: DMatrix, folds: Sequence[Fold], params: Params) -> None:
        self.matrix, self.folds = matrix, folds
        self.tested: Positions = np.concatenate([fold.test for fold in folds])
        ends = np.cumsum([0, *(len(fold.test) for fold in folds)]).tolist()
        self.spans = [np.arange(start, end) for start, end in pairwise(ends)]  # within `tested`
        self.scorer = Scorer.of(matrix, params).on(self.tested)
        self._tables: dict[int, Table] = {}

    @cached_property
    def _fold_scorers(self) -> list[Scorer]:
        params = replace(self.scorer.params, eval_metric=self._stopping_metrics)
        return [replace(self.scorer.on(span), params=params) for span in self.spans]

    @cached_property
    def _stopping_metrics(self) -> tuple[str, ...]:
        """The objective's own, where a fold tests one class and so has no AUC."""
        params = self.scorer.params
        if self.scorer.metric.is_curve:
            level = np.zeros((params.output_count(1), len(self.tested)))
            if len(self._fold_scores(level)) < len(self.folds):
                return ()
        return params.eval_metric

    def score(self, margins: Floats) -> float:
        """An AUC is the folds' mean: rows of different models, or times, must not be compared."""
        if self.scorer.metric.is_curve and (found := self._fold_scores(margins)):
            return statistics.fmean(*zip(*found, strict=True))
        return self.scorer.score(margins)

    def _fold_scores(self, margins: Floats) -> list[tuple[float, int]]:
        """Those that are defined, each with its number of rows."""
        pairs = ((self.scorer.on(span).score(margins[:, span]), len(span)) for span in self.spans)
        return [pair for pair in pairs if not math.isnan(pair[0])]

    def trials(self, candidates: Sequence[Params], most_rounds: int) -> list[Trial]:
        patience = [max(int(PATIENCE / each.learning_rate), MIN_PATIENCE) for each in candidates]
        results = cv_many(
            [replace(each, eval_metric=self._stopping_metrics) for each in candidates],
            self.matrix,
            most_rounds,
            folds=[(fold.train, fold.test) for fold in self.folds],
            early_stopping_rounds=patience,
            as_pandas=False,
            return_details=True,
            eval_train_metric=False,
        )
        return [self._trial([each.model for each in result.models]) for result in results]

    def refitted(self, candidates: Sequence[Params], rounds: Sequence[int]) -> list[Model]:
        """Each candidate's model of all rows. They grow together, as the one fold of a search."""
        rows = np.arange(self.matrix.num_row())
        unscored = {"eval_metric": (), "disable_default_eval_metric": True}
        results = cv_many(
            [replace(each, **unscored) for each in candidates],  # type: ignore[arg-type]
            self.matrix,
            rounds,
            folds=[(rows, rows[:1])],
            as_pandas=False,
            return_details=True,
            eval_train_metric=False,
        )
        return [result.models[0].model for result in results]

    def _trial(self, models: list[Model]) -> Trial:
        best = len(models[0].rounds_in())
        checkpoints = _checkpoints(best, models[0].round_count)
        stops = sorted({best, *checkpoints})
        staged = [self._staged(fold, model, stops) for fold, model in enumerate(models)]
        losses = np.array(
            [
                [scorer.loss(own[stop]) for stop in checkpoints]
                for scorer, own in zip(self._fold_scorers, staged, strict=True)
            ]
        )
        unbiased = []
        for fold, own in enumerate(staged):
            totals = [math.fsum(column) for column in np.delete(losses, fold, axis=0).T]
            unbiased.append(own[checkpoints[int(np.argmin(totals))]])
        margins = np.hstack([own[best] for own in staged])
        within = [model.within() for model in models]
        params = replace(models[0].params, eval_metric=self.scorer.params.eval_metric)
        return Trial(params, within, margins, np.hstack(unbiased))

    def _staged(self, fold: int, model: Model, stops: list[int]) -> dict[int, Floats]:
        """The margins of a fold's test rows after each of these numbers of rounds."""
        if fold not in self._tables:  # a fold's models all know the same categories
            source = self.matrix.source.take(self.folds[fold].test)
            self._tables[fold] = source.conform(model.schema).table().snapshot()
        trees = replace(model, intercepts=np.zeros_like(model.intercepts))
        staged = {0: model.intercepts[:, None]}
        for start, stop in pairwise([0, *stops]):
            staged[stop] = staged[start] + margins_of(trees, self._tables[fold], range(start, stop))
        return staged


def _checkpoints(best: int, grown: int) -> list[int]:
    """Rounds on a fixed grid, so that none owes its place to the rows that chose `best`."""
    grid = [1]
    while grid[-1] < grown:
        grid.append(min(math.ceil(grid[-1] * CHECKPOINT_STEP), grown))
    return [rounds for rounds in grid if rounds >= FIRST_CHECKPOINT * best]
