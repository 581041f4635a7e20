"""`cv`: the folds share one binned table and grow together, as members of one batch."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.interrupts import interruptible
from gpuboost.booster import Booster
from gpuboost.boosting.trainer import Folds, Trainer
from gpuboost.callback import EvalsLog, TrainingCallback
from gpuboost.data.matrix import DMatrix
from gpuboost.metrics.custom import MetricFunction
from gpuboost.params import Params, Settings
from gpuboost.params.effects import warn_of_unused
from gpuboost.runtime.user_warnings import warn
from gpuboost.training.custom_metric import CustomMetrics, MetricRows
from gpuboost.training.fit import ObjectiveFunction, all_callbacks, check_matrix, read_rounds
from gpuboost.training.folds import given_folds, make_folds
from gpuboost.training.loop import Candidate, LiveBooster, boost


@dataclass(frozen=True, eq=False)
class CrossValidation:
    """What `cv(..., return_details=True)` returns."""

    history: Any  # what `cv` returns otherwise
    models: list[Booster]  # one per fold; after early stopping they predict with the best round
    test_rows: list[NDArray[np.intp]]  # one array per fold
    dtrain: DMatrix

    @cached_property
    def predictions(self) -> NDArray[np.float64]:
        """Each row's prediction by the model that did not train on it; NaN if no fold tests it."""
        tested = np.concatenate(self.test_rows)
        if np.bincount(tested).max() > 1:
            raise ValueError("A row is tested by several folds; predict with `models` instead.")
        by_fold = [
            model.predict(self.dtrain.slice(rows))
            for model, rows in zip(self.models, self.test_rows, strict=True)
        ]
        predictions = np.full((self.dtrain.num_row(), *by_fold[0].shape[1:]), np.nan)
        predictions[tested] = np.concatenate(by_fold)
        return predictions


@dataclass
class Fold:
    """An item of `model.cvfolds` in a callback, under XGBoost's names."""

    bst: Booster
    dtrain: DMatrix
    dtest: DMatrix


class _FoldedCandidate(Candidate):
    """The `model` of the callbacks in `cv`."""

    boosters: list[Booster]
    matrix: DMatrix
    folds: Folds

    @cached_property
    def sides(self) -> list[MetricRows]:
        """Each fold's training rows, then its test rows. Only users' functions need the copies."""
        sides = []
        for fold in range(len(self.folds.test)):
            for name, masks in (("train", self.folds.train), ("test", self.folds.test)):
                rows = np.flatnonzero(masks[fold])
                sides.append(MetricRows(name, self.matrix.slice(rows), self.members[fold], rows))
        return sides

    @property
    def cvfolds(self) -> list[Fold]:
        return [
            Fold(booster, self.sides[2 * fold].matrix, self.sides[2 * fold + 1].matrix)
            for fold, booster in enumerate(self.boosters)
        ]


@interruptible
def cv(
    params: Settings | None,
    dtrain: DMatrix,
    num_boost_round: int = 10,
    nfold: int = 3,
    *,
    stratified: bool = False,
    folds: Any = None,
    groups: Any = None,
    metrics: str | Sequence[str] = (),
    obj: ObjectiveFunction | None = None,
    maximize: bool | None = None,
    early_stopping_rounds: int | None = None,
    fpreproc: None = None,
    as_pandas: bool = True,
    verbose_eval: bool | int | None = None,
    show_stdv: bool = True,
    seed: int = 0,
    callbacks: Sequence[TrainingCallback] | None = None,
    shuffle: bool = True,
    custom_metric: MetricFunction | None = None,
    return_details: bool = False,
) -> Any:
    """Cross-validate: a row per round of each metric's mean and deviation over the folds.

    After early stopping the last row is the best round. Other arguments are those of `train`.

    Args:
        stratified: give every fold the same share of each label.
        folds: a scikit-learn splitter, or (training rows, test rows) pairs, in place of `nfold`.
        groups: a value per row; rows that share one stay in one fold. By default the queries,
            or else the copies of a row.
        metrics: replaces `eval_metric`.
        as_pandas: return a DataFrame; otherwise a dict of lists.
        seed: for the folds. The trees' seed is in `params`.
        return_details: return a `CrossValidation`, with fold models and out-of-fold predictions.
    """
    if fpreproc is not None:
        raise ValueError("gpuboost does not implement fpreproc: the folds share one binned table.")
    check_matrix("dtrain", dtrain)
    settings = Params.parse(params).updated({"eval_metric": metrics or None})
    warn_of_unused(settings, obj is not None)
    rounds = read_rounds(num_boost_round)
    listed = all_callbacks(callbacks, verbose_eval, early_stopping_rounds, maximize, show_stdv)
    if folds is None:
        masks = make_folds(dtrain, nfold, groups, stratified, shuffle, seed)
    else:
        masks = given_folds(dtrain, folds, groups)
        if stratified:
            warn("stratified has no effect on the folds given in folds.")
        if groups is not None and not hasattr(folds, "split"):
            warn("groups has no effect on the folds listed in folds.")
    with Trainer([settings], dtrain, objective=obj, folds=masks) as trainer:
        model = _FoldedCandidate(trainer, 0, listed, history={}, fields={})
        model.matrix, model.folds = dtrain, masks
        model.boosters = [LiveBooster(model, fold) for fold in range(len(masks.test))]
        if custom_metric is not None:
            model.custom_metrics = CustomMetrics(custom_metric, trainer, model.sides)
        boost(trainer, {model: model}, rounds)
        model.boosters = model.finish()
    model.after_training(model)
    history = _table(model.history, model.best_iteration, as_pandas)
    if not return_details:
        return history
    test_rows = [np.flatnonzero(mask) for mask in masks.test]
    return CrossValidation(history, model.boosters, test_rows, dtrain)


def _table(history: EvalsLog, best_iteration: int | None, as_pandas: bool) -> Any:
    end = None if best_iteration is None else best_iteration + 1
    columns = {
        f"{data_name}-{metric}-{statistic}": [score[place] for score in scores[:end]]
        for data_name, metrics in history.items()
        for metric, scores in metrics.items()
        for place, statistic in enumerate(("mean", "std"))
    }
    if not as_pandas:
        return columns
    import pandas

    return pandas.DataFrame(columns)
