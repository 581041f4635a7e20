"""`cv` and `cv_many`: folds and candidates share their bins and grow together, in batches."""

import copy
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.interrupts import interruptible
from gpuboost.booster import Booster
from gpuboost.boosting.row_sets import Folds
from gpuboost.boosting.trainer import Trainer
from gpuboost.boosting.waves import compatible_groups
from gpuboost.callback import EarlyStopping, EvalsLog, EvaluationMonitor, TrainingCallback
from gpuboost.data.matrix import DMatrix
from gpuboost.metrics.custom import MetricFunction
from gpuboost.params import Params, Settings
from gpuboost.params.effects import warn_of_unused
from gpuboost.runtime.positional import by_position
from gpuboost.runtime.user_warnings import warn
from gpuboost.training.custom_metric import CustomMetrics, MetricRows
from gpuboost.training.fit import ObjectiveFunction, all_callbacks, check_matrix, read_rounds
from gpuboost.training.folds import given_folds, make_folds
from gpuboost.training.loop import Candidate, LiveBooster, blaming, boost
from gpuboost.training.progress import ProgressBar

# These read the scores alone, so no tree need leave the device for them.
_SCORE_READERS = (EarlyStopping, EvaluationMonitor)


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


@dataclass(frozen=True, eq=False)
class _FoldRows:
    """Copies of each fold's rows, made only for users' functions."""

    matrix: DMatrix
    folds: Folds

    @cached_property
    def sides(self) -> list[MetricRows]:
        """Each fold's training rows, then its test rows."""
        sides = []
        for fold in range(len(self.folds.test)):
            for name, masks in (("train", self.folds.train), ("test", self.folds.test)):
                rows = np.flatnonzero(masks[fold])
                sides.append(MetricRows(name, self.matrix.slice(rows), fold, rows))
        return sides


class _FoldedCandidate(Candidate):
    """The `model` of the callbacks in `cv`."""

    boosters: list[Booster]
    rows: _FoldRows

    @property
    def cvfolds(self) -> list[Fold]:
        sides = self.rows.sides
        return [
            Fold(booster, sides[2 * fold].matrix, sides[2 * fold + 1].matrix)
            for fold, booster in enumerate(self.boosters)
        ]


@dataclass(frozen=True, eq=False)
class _Entry:
    """What is particular to one candidate."""

    params: Params
    rounds: int
    callbacks: list[TrainingCallback]
    name: str = ""


@interruptible
@by_position(
    "stratified folds metrics obj maximize early_stopping_rounds fpreproc as_pandas "
    "verbose_eval show_stdv seed callbacks shuffle custom_metric"
)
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

    If it stops early, the last row is the best round. Other arguments are those of `train`.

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
    check_matrix("dtrain", dtrain)
    entry = _Entry(
        _read_params(params, metrics, obj),
        read_rounds(num_boost_round),
        all_callbacks(callbacks, verbose_eval, early_stopping_rounds, maximize, show_stdv),
    )
    masks = _folds(dtrain, nfold, stratified, folds, groups, seed, shuffle, fpreproc)
    job = _Job(_FoldRows(dtrain, masks), obj, custom_metric, as_pandas, return_details)
    return job.run([entry])[0]


@interruptible
def cv_many(
    candidates: Iterable[Settings | Params | None],
    dtrain: DMatrix,
    num_boost_round: int | Sequence[int] = 10,
    nfold: int = 3,
    *,
    stratified: bool = False,
    folds: Any = None,
    groups: Any = None,
    metrics: str | Sequence[str] = (),
    obj: ObjectiveFunction | None = None,
    maximize: bool | None = None,
    early_stopping_rounds: int | Sequence[int | None] | None = None,
    fpreproc: None = None,
    as_pandas: bool = True,
    verbose_eval: bool | int | None = None,
    show_stdv: bool = True,
    seed: int = 0,
    callbacks: Sequence[TrainingCallback]
    | Callable[[int], Sequence[TrainingCallback]]
    | None = None,
    shuffle: bool = True,
    custom_metric: MetricFunction | None = None,
    return_details: bool = False,
    eval_train_metric: bool = True,
) -> list[Any]:
    """What `cv` returns for each of a list of parameter dicts, bit for bit, on the same folds.

    The candidates train together, and each stops early on its own. Other arguments are `cv`'s.

    Args:
        num_boost_round: a number, or one for each candidate. So is `early_stopping_rounds`.
        callbacks: a list, of which each candidate gets a deep copy, or a function that takes a
            candidate's position and returns its own list.
        eval_train_metric: False leaves out the scores of the training rows, which saves time.
    """
    check_matrix("dtrain", dtrain)
    if isinstance(candidates, Mapping | str) or not isinstance(candidates, Iterable):
        raise TypeError("candidates must be a list of parameter dicts. For one dict, call cv.")
    listed, entries = list(candidates), []
    all_rounds = _for_each("num_boost_round", num_boost_round, len(listed))
    patiences = _for_each("early_stopping_rounds", early_stopping_rounds, len(listed))
    for index, params in enumerate(listed):
        own = callbacks(index) if callable(callbacks) else copy.deepcopy(callbacks)
        with blaming(name := f"Candidate {index}, {params!r}"):
            own = all_callbacks(own, None, patiences[index], maximize)
            if verbose_eval:
                own.append(_monitor(index, int(verbose_eval), show_stdv))
            settings = _read_params(params, metrics, obj)
            entries.append(_Entry(settings, read_rounds(all_rounds[index]), own, name))
    masks = _folds(dtrain, nfold, stratified, folds, groups, seed, shuffle, fpreproc)
    sides = ("train", "test") if eval_train_metric else ("test",)
    job = _Job(_FoldRows(dtrain, masks), obj, custom_metric, as_pandas, return_details, sides)
    return job.run(entries)


@dataclass(frozen=True, eq=False)
class _Job:
    """What all candidates share."""

    rows: _FoldRows
    objective: ObjectiveFunction | None
    metric: MetricFunction | None
    as_pandas: bool
    return_details: bool
    sides: tuple[str, ...] = ("train", "test")

    def run(self, entries: list[_Entry]) -> list[Any]:
        groups = compatible_groups([entry.params for entry in entries])
        for first, *_ in groups[:0:-1]:  # setting up shows what the data rules out
            self._trainer([entries[first]]).close()
        results: dict[int, Any] = {}
        with closing(ProgressBar(sum(entry.rounds for entry in entries))) as bar:
            for group in groups:
                finished = self._boost([entries[index] for index in group], bar)
                results.update(zip(group, map(self._result, finished), strict=True))
        return [results[index] for index in range(len(entries))]

    def _trainer(self, entries: list[_Entry]) -> Trainer:
        callbacks = (callback for entry in entries for callback in entry.callbacks)
        keeps_trees = self.return_details or any(type(c) not in _SCORE_READERS for c in callbacks)
        with blaming(entries[0].name):
            return Trainer(
                [entry.params for entry in entries],
                self.rows.matrix,
                objective=self.objective,
                folds=self.rows.folds,
                keeps_trees=keeps_trees,
                scored_sides=self.sides,
            )

    def _boost(self, entries: list[_Entry], bar: ProgressBar) -> list[_FoldedCandidate]:
        with self._trainer(entries) as trainer:
            models = [self._candidate(trainer, index, entry) for index, entry in enumerate(entries)]
            boost(trainer, {each: each for each in models}, [each.rounds for each in entries], bar)
            if not trainer.keeps_trees:
                trainer.warn_if_constant()
        for model in models:
            model.boosters = model.finish() if trainer.keeps_trees else []
            model.after_training(model)
        return models

    def _candidate(self, trainer: Trainer, index: int, entry: _Entry) -> _FoldedCandidate:
        model = _FoldedCandidate(trainer, index, entry.callbacks, history={}, fields={})
        model.name, model.rows = entry.name, self.rows
        model.boosters = [LiveBooster(model, fold) for fold in range(trainer.fold_count)]
        if self.metric is not None:
            sides = [side for side in self.rows.sides if side.name in self.sides]
            model.custom_metrics = CustomMetrics(self.metric, trainer, sides, index)
        return model

    def _result(self, model: _FoldedCandidate) -> Any:
        last = model.best_iteration if model.was_stopped else None
        history = _table(model.history, last, self.as_pandas)
        if not self.return_details:
            return history
        return CrossValidation(history, model.boosters, self._test_rows, self.rows.matrix)

    @cached_property
    def _test_rows(self) -> list[NDArray[np.intp]]:
        return [np.flatnonzero(mask) for mask in self.rows.folds.test]


def _read_params(
    params: Settings | Params | None, metrics: str | Sequence[str], objective: Any
) -> Params:
    settings = Params.parse(params)
    settings = settings.updated({"eval_metric": metrics}) if metrics else settings
    warn_of_unused(settings, objective is not None)
    return settings


def _for_each(name: str, given: Any, count: int) -> list[Any]:
    if np.ndim(given) == 0:
        return [given] * count
    if len(given) != count:
        raise ValueError(f"{name} has {len(given)} values for {count} candidates.")
    return list(given)


def _monitor(index: int, period: int, show_stdv: bool) -> EvaluationMonitor:
    def log(line: str) -> None:
        sys.stdout.write(f"candidate {index}\t{line}")

    return EvaluationMonitor(period=period, show_stdv=show_stdv, logger=log)


def _folds(
    dtrain: DMatrix,
    count: int,
    stratified: bool,
    folds: Any,
    groups: Any,
    seed: int,
    shuffle: bool,
    fpreproc: None,
) -> Folds:
    if fpreproc is not None:
        raise ValueError("gpuboost does not implement fpreproc: the folds share one binned table.")
    if folds is None:
        return make_folds(dtrain, count, groups, stratified, shuffle, seed)
    masks = given_folds(dtrain, folds, groups)
    if stratified:
        warn("stratified has no effect on the folds given in folds.")
    if groups is not None and not hasattr(folds, "split"):
        warn("groups has no effect on the folds listed in folds.")
    return masks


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

    by_column = np.array(list(columns.values()), np.float64)  # faster than pandas reads lists
    return pandas.DataFrame(by_column.T, columns=list(columns)) if columns else pandas.DataFrame()
