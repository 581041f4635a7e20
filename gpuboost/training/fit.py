"""`train`: grow one model, or continue one."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeAlias

from gpuboost.backends.contracts.workers import ALONE, Workers
from gpuboost.backends.interrupts import interruptible
from gpuboost.booster import Booster
from gpuboost.boosting.refresh import Refresher, check_refresh
from gpuboost.boosting.trainer import Trainer
from gpuboost.callback import (
    EarlyStopping,
    EvalsLog,
    EvaluationMonitor,
    TrainingCallback,
    own_equivalent,
)
from gpuboost.data.matrix import DMatrix, missing_marker
from gpuboost.metrics.custom import MetricFunction
from gpuboost.model.configuration import growth_settings
from gpuboost.model.model import Model
from gpuboost.params import Params, Settings
from gpuboost.params.effects import check_same_scale, names_objective, warn_of_unused
from gpuboost.params.values import whole_between
from gpuboost.training.custom_metric import CustomMetrics, MetricRows
from gpuboost.training.loop import Candidate, LiveBooster, boost

ObjectiveFunction: TypeAlias = Callable[[Any, DMatrix], tuple[Any, Any]]
ModelSource: TypeAlias = Booster | str | os.PathLike[str] | bytes | bytearray

read_rounds = partial(whole_between(0), "num_boost_round")
_HOOKS = ("before_training", "before_iteration", "after_iteration", "after_training")


@interruptible
def train(
    params: Settings | None,
    dtrain: DMatrix,
    num_boost_round: int = 10,
    evals: Sequence[tuple[DMatrix, str]] | None = None,
    obj: ObjectiveFunction | None = None,
    maximize: bool | None = None,
    early_stopping_rounds: int | None = None,
    evals_result: EvalsLog | None = None,
    verbose_eval: bool | int | None = True,
    xgb_model: ModelSource | None = None,
    callbacks: Sequence[TrainingCallback] | None = None,
    custom_metric: MetricFunction | None = None,
) -> Booster:
    """Grow `num_boost_round` rounds of trees on `dtrain`.

    Args:
        evals: (matrix, name) pairs to score after every round.
        obj: `obj(margins, dtrain)` returns gradients and hessians, in place of the objective's.
        maximize: whether early stopping wants a high score; by default the metric decides, and
            a custom one is tried on the true labels to find out.
        early_stopping_rounds: stop when the last metric on the last of `evals` has not improved
            for this many rounds. The model then predicts with its best round.
        evals_result: a dict to fill with every score, by set and metric.
        verbose_eval: print the scores of every round (True) or of every n-th.
        xgb_model: a model, its file or its estimator, to add rounds to. `params` then changes
            that model's parameters, and the model itself is left as it is.
        custom_metric: `custom_metric(predictions, matrix)` returns (name, value) or a list of them.
    """
    start = starting_model(xgb_model)
    listed = all_callbacks(callbacks, verbose_eval, early_stopping_rounds, maximize)
    settings = fit_params(params, start, obj is not None)
    fit = Fit(settings, num_boost_round, listed, start, obj, custom_metric)
    return fit.run(dtrain, evals or (), evals_result)


def all_callbacks(
    callbacks: Sequence[TrainingCallback] | None,
    verbose_eval: bool | int | None,
    early_stopping_rounds: int | None = None,
    maximize: bool | None = None,
    show_stdv: bool = False,
) -> list[TrainingCallback]:
    """The user's callbacks, and those that the other arguments of `train` and `cv` stand for."""
    if callbacks is not None and not isinstance(callbacks, Sequence):
        raise TypeError("callbacks must be a list of TrainingCallback objects.")
    listed = list(map(own_equivalent, callbacks or ()))
    for callback in listed:
        if isinstance(callback, type) or not all(hasattr(callback, hook) for hook in _HOOKS):
            raise TypeError(f"callbacks holds {callback!r}, which is not a TrainingCallback.")
    if verbose_eval:
        listed.append(EvaluationMonitor(period=int(verbose_eval), show_stdv=show_stdv))
    if early_stopping_rounds:
        listed.append(EarlyStopping(rounds=early_stopping_rounds, maximize=maximize))
    return listed


def check_matrix(name: str, matrix: object) -> None:
    if not isinstance(matrix, DMatrix):
        raise TypeError(
            f"{name} must be a gpuboost DMatrix, not {type(matrix).__module__}."
            f"{type(matrix).__name__}. Build one with gpuboost.DMatrix(X, label=y)."
        )


@dataclass(frozen=True, eq=False)
class Fit:
    """All of a fit but its data: what `train`, the estimators and each Dask worker run."""

    params: Params
    rounds: int
    callbacks: Sequence[TrainingCallback] = ()
    start: Model | None = None
    objective: ObjectiveFunction | None = None
    metric: MetricFunction | None = None
    fields: Mapping[str, Any] = field(default_factory=dict)  # of the Model, such as its classes

    def __post_init__(self) -> None:
        object.__setattr__(self, "rounds", read_rounds(self.rounds))

    def run(
        self,
        dtrain: DMatrix,
        evals: Sequence[tuple[DMatrix, str]],
        evals_result: EvalsLog | None = None,
        workers: Workers = ALONE,
    ) -> Booster:
        self._check(dtrain, evals := list(evals))
        history = {} if evals_result is None else evals_result
        history.clear()
        kind: Callable[..., Trainer] = Trainer
        if is_update := self.params.process_type == "update":
            check_refresh(self.params, self.start, self.rounds)
            kind = Refresher
        with kind([self.params], dtrain, evals, self.start, self.objective, workers) as trainer:
            candidate = Candidate(trainer, 0, self.callbacks, history, self.fields)
            if self.metric is not None and evals:
                sets = [MetricRows(name, m.with_targets(trainer.target_names)) for m, name in evals]
                candidate.custom_metrics = CustomMetrics(self.metric, trainer, sets)
            boost(trainer, {candidate: LiveBooster(candidate)}, self.rounds)
            (booster,) = candidate.finish()
        if is_update:  # a fit that continues this model grows trees again
            growing = replace(booster.params, process_type="default", updater=())
            booster.model = replace(booster.model, params=growing)
        finished: Booster = candidate.after_training(booster)
        return finished

    def _check(self, dtrain: DMatrix, evals: Sequence[tuple[DMatrix, str]]) -> None:
        check_matrix("dtrain", dtrain)
        for entry in evals:
            if not (isinstance(entry, tuple | list) and len(entry) == 2):
                raise TypeError('evals must be a list of pairs, such as [(dvalid, "valid")].')
            check_matrix("The first item of each pair in evals", entry[0])
        names = [name for _, name in evals]
        if not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
            raise ValueError(f"The sets in evals need different names, as text; got {names}.")
        if not evals and any(isinstance(each, EarlyStopping) for each in self.callbacks):
            raise ValueError("Early stopping needs a set to score: pass evals.")


def starting_model(source: Any) -> Model | None:
    """The model to continue: all its rounds, with no best one."""
    if source is None:
        return None
    missing = getattr(source, "missing", None)  # XGBoost's estimators keep it outside the model
    if hasattr(source, "get_booster"):
        source = source.get_booster()
    settings = {}
    if not isinstance(source, Booster):
        if hasattr(source, "save_raw"):  # XGBoost's own, whose file leaves out how it grew
            source, settings = source.save_raw(), growth_settings(source.save_config())
        if not isinstance(source, str | os.PathLike | bytes | bytearray):
            raise TypeError(f"xgb_model must be a Booster or a path, not {type(source).__name__}.")
        source = Booster(settings, model_file=source)
    model: Model = source.model
    missing = missing_marker(missing, model.missing)
    return replace(model, best_iteration=None, best_score=None, missing=missing)


def fit_params(settings: Settings | Params | None, start: Model | None, is_custom: bool) -> Params:
    """The parameters of a fit: those of `start`, or else the defaults, changed by `settings`.

    `is_custom` says that the fit's objective is a function.
    """
    if start is None:
        params = Params.parse(settings)
    else:
        params = start.params.updated(settings)
        check_objective_is_known(start, is_custom or names_objective(settings))
        if not is_custom and not start.has_custom_objective:
            check_same_scale(start.grown_with or start.params, params)
    warn_of_unused(params, is_custom, None if start is None else start.params)
    return params


def check_objective_is_known(start: Model, is_given: bool) -> None:
    """Raise if the fit was given no objective, and cannot take over that of `start`."""
    if start.has_custom_objective and not is_given:
        raise ValueError(
            "xgb_model was trained with a custom objective, which a model does not store. "
            "Pass that function again, or name the objective to continue with."
        )
