"""Callbacks for `train`, `cv` and the estimators, with XGBoost's protocol."""

import math
import os
import pickle
import re
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeAlias, cast

from gpuboost.model.atomic import write_atomically
from gpuboost.params import suggestion
from gpuboost.params.values import read_non_negative, whole_between

Schedule: TypeAlias = Callable[[int], float] | Sequence[float]

UNLIMITED = sys.maxsize
SENDING_SECONDS = 1.0  # a request to a server may take far longer than a round


class TrainingCallback:
    """Override any of these methods. Returning True from a per-round one stops training.

    `model` is the Booster so far; in `cv` it stands for all folds, and has `cvfolds`. `epoch`
    counts this call's rounds from 0, also when training continues an earlier model.
    """

    # Set -> metric -> a score per round. In `cv` a score is (mean, standard deviation).
    EvalsLog: TypeAlias = dict[str, dict[str, list[Any]]]

    def before_training(self, model: Any) -> Any:
        return model

    def after_training(self, model: Any) -> Any:
        return model

    def before_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        return False

    def after_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        return False

    def rounds_ahead(self) -> int:
        """How many rounds may be grown before this callback hears of the first of them.

        Above 1 a GPU need not wait for Python, but the callback may not change parameters. It
        still hears of every round, with the model as it was then. A subclass does not inherit
        this promise: it holds only for the class that defines the method.
        """
        return 1


EvalsLog: TypeAlias = TrainingCallback.EvalsLog


class EarlyStopping(TrainingCallback):
    """Stop when a metric has not improved by more than `min_delta` for `rounds` rounds.

    It watches the last metric on the last evaluation set, unless told otherwise. The model
    predicts with its best round; `save_best` also drops the later trees. `stopping_history` holds
    the watched score of every round, and `best_scores` each that improved, by set and metric.
    """

    def __init__(
        self,
        rounds: int,
        metric_name: str | None = None,
        data_name: str | None = None,
        maximize: bool | None = None,
        save_best: bool = False,
        min_delta: float = 0.0,
    ) -> None:
        self.rounds: int = whole_between(1)("early_stopping_rounds", rounds)
        self.metric_name = metric_name
        self.data_name = data_name
        self.maximize = maximize
        self.save_best = save_best
        self.min_delta = read_non_negative("min_delta", min_delta)
        self.stopping_history: EvalsLog = {}
        self.best_scores: EvalsLog = {}

    def before_training(self, model: Any) -> Any:
        if self.save_best and model.has_folds:
            raise ValueError("save_best does not apply to cv, whose models use the best round.")
        self.current_rounds = 0  # since the best one
        self._first_round: int = model.num_boosted_rounds()
        self._scores: list[Any] | None = None
        self.stopping_history, self.best_scores = {}, {}
        return model

    def after_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        if self._scores is None:
            name, metric, self._scores = _watched(evals_log, self.data_name, self.metric_name)
            self._heard: list[Any] = []
            self._improved: list[Any] = []
            self.stopping_history = {name: {metric: self._heard}}
            self.best_scores = {name: {metric: self._improved}}
            maximize = model.maximizes(metric) if self.maximize is None else self.maximize
            self._sign = -1 if maximize else 1
            self._least_loss = math.inf
        self._heard.append(self._scores[-1])
        score = _mean(self._scores[-1])
        loss = self._sign * score
        if loss < self._least_loss - self.min_delta:
            self._least_loss = loss
            self._improved.append(self._scores[-1])
            self.current_rounds = 0
            model.best_iteration = self._first_round + epoch
            model.best_score = score
        else:
            self.current_rounds += 1
        if self.current_rounds >= self.rounds and self._least_loss == math.inf:
            raise ValueError(f"Early stopping has no best round: its metric is always {score}.")
        return self.current_rounds >= self.rounds

    def after_training(self, model: Any) -> Any:
        if not self.save_best or self._scores is None or self._least_loss == math.inf:
            return model
        best = model[: model.best_iteration + 1]
        best.best_iteration, best.best_score = model.best_iteration, model.best_score
        return best

    def rounds_ahead(self) -> int:
        """No stop can come sooner than this, so no round is grown in vain."""
        return self.rounds - self.current_rounds


class EvaluationMonitor(TrainingCallback):
    """Print the scores of every `period`-th round and of the last, on worker `rank`."""

    def __init__(
        self,
        rank: int = 0,
        period: int = 1,
        show_stdv: bool = False,
        logger: Callable[[str], object] | None = None,
    ) -> None:
        self.rank = rank
        self.period: int = whole_between(1)("period", period)
        self.show_stdv = show_stdv
        self.logger = logger

    def before_training(self, model: Any) -> Any:
        self._unprinted: tuple[int, EvalsLog] | None = None
        return model

    def after_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        if evals_log and model.rank == self.rank:
            self._unprinted = epoch, evals_log
            if epoch % self.period == 0:
                self._flush()
        return False

    def after_training(self, model: Any) -> Any:
        self._flush()
        return model

    def rounds_ahead(self) -> int:
        return UNLIMITED

    def _flush(self) -> None:
        if self._unprinted is None:
            return
        (epoch, evals_log), self._unprinted = self._unprinted, None
        line = f"[{epoch}]"
        for data_name, metrics in evals_log.items():
            for metric_name, scores in metrics.items():
                line += f"\t{data_name}-{metric_name}:{_mean(scores[-1]):.5f}"
                if self.show_stdv and isinstance(scores[-1], tuple):
                    line += f"+{scores[-1][1]:.5f}"
        (self.logger or sys.stdout.write)(line + "\n")


class TrainingCheckPoint(TrainingCallback):
    """Save `directory/name_N.json` (or `.pkl`) after round N = interval, 2 * interval, ...

    Rounds count from 0 as in XGBoost, so that file holds N + 1 of them.
    """

    default_format = "json"

    def __init__(
        self,
        directory: str | os.PathLike[str],
        name: str = "model",
        as_pickle: bool = False,
        interval: int = 100,
    ) -> None:
        self.directory = Path(directory)
        self.name = name
        self.as_pickle = as_pickle
        self.interval: int = whole_between(1)("interval", interval)

    def before_training(self, model: Any) -> Any:
        if model.has_folds:
            raise ValueError("Checkpoints do not apply to cv; ask it for the fold models instead.")
        if model.rank == 0:
            self.directory.mkdir(parents=True, exist_ok=True)
        return model

    def after_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        last_round = model.num_boosted_rounds() - 1
        if last_round == 0 or last_round % self.interval or model.rank != 0:
            return False
        stem = f"{self.name}_{last_round}"
        if self.as_pickle:
            write_atomically(self.directory / f"{stem}.pkl", pickle.dumps(model))
        else:
            content = model.save_raw(self.default_format)  # which does not warn about XGBoost
            write_atomically(self.directory / f"{stem}.{self.default_format}", content)
        return False

    def rounds_ahead(self) -> int:
        return UNLIMITED


class _Scheduler(TrainingCallback):
    """Round `epoch` is grown with the schedule's value for `epoch`."""

    def __init__(self, parameter: str, schedule: Schedule) -> None:
        if not callable(schedule) and not hasattr(schedule, "__len__"):
            raise TypeError(f"A schedule for {parameter} is a function of the round or a list.")
        self.parameter = parameter
        self.schedule = schedule

    def before_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        if callable(self.schedule):
            value = self.schedule(epoch)
        elif epoch < len(self.schedule):
            value = self.schedule[epoch]
        else:
            raise ValueError(
                f"The schedule for {self.parameter} has only {len(self.schedule)} values; "
                "give one for every round."
            )
        model.set_param(self.parameter, read_non_negative(self.parameter, value))
        return False


class LearningRateScheduler(_Scheduler):
    """Set each round's learning rate from a list, or from a function of the round."""

    def __init__(self, learning_rates: Schedule) -> None:
        super().__init__("learning_rate", learning_rates)


class GammaScheduler(_Scheduler):
    """Set each round's `gamma` from a list, or from a function of the round."""

    def __init__(self, gammas: Schedule) -> None:
        super().__init__("gamma", gammas)


class LambdaScheduler(_Scheduler):
    """Set each round's `reg_lambda` from a list, or from a function of the round."""

    def __init__(self, lambdas: Schedule) -> None:
        super().__init__("reg_lambda", lambdas)


class OptunaPruning(TrainingCallback):
    """Report each round's score to an Optuna trial, and raise `TrialPruned` when it says so.

    `observation_key` is "set-metric", as printed; by default the last metric on the last set.
    """

    def __init__(self, trial: Any, observation_key: str | None = None) -> None:
        self.trial = trial
        self.observation_key = observation_key

    def after_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        if self.observation_key is None:
            scores = _watched(evals_log, None, None)[2]
        else:
            by_key = _by_key(evals_log)
            scores = by_key[_chosen("score", self.observation_key, list(by_key))]
        self.trial.report(_mean(scores[-1]), step=epoch)
        if self.trial.should_prune():
            import optuna

            raise optuna.TrialPruned(f"Pruned at round {epoch}.")
        return False


class MLflowLogging(TrainingCallback):
    """Log the parameters and every round's scores to MLflow's active run, or to `run_id`.

    Scores are named "set-metric", with "_at_" for "@", and are sent about once a second.
    """

    def __init__(self, run_id: str | None = None) -> None:
        self.run_id = run_id

    def before_training(self, model: Any) -> Any:
        self._unsent: list[tuple[str, float, int, int]] = []
        self._due = time.monotonic() + SENDING_SECONDS
        if model.rank == 0:
            self._send({name: str(value) for name, value in model.params.to_dict().items()})
        return model

    def after_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        if model.rank == 0:
            now = int(1000 * time.time())
            for key, scores in _by_key(evals_log).items():
                name = re.sub(r"[^\w.\- ]", "_", key.replace("@", "_at_"))
                self._unsent.append((name, _mean(scores[-1]), now, epoch))
        if self._unsent and time.monotonic() >= self._due:
            self._send({})
        return False

    def after_training(self, model: Any) -> Any:
        if self._unsent:
            self._send({})
        return model

    def rounds_ahead(self) -> int:
        return UNLIMITED

    def _send(self, params: dict[str, str]) -> None:
        import mlflow
        from mlflow.entities import Metric, Param

        if self.run_id is None and mlflow.active_run() is None:
            raise ValueError("MLflowLogging needs a run: use mlflow.start_run(), or pass run_id.")
        mlflow.MlflowClient().log_batch(
            self.run_id or mlflow.active_run().info.run_id,
            [Metric(*fields) for fields in self._unsent],
            [Param(*pair) for pair in params.items()],
        )
        self._unsent, self._due = [], time.monotonic() + SENDING_SECONDS


def own_equivalent(callback: Any) -> TrainingCallback:
    """Optuna's XGBoost callback takes any model but an `xgboost.Booster` for one of `cv`."""
    kind = type(callback)
    if kind.__module__.startswith("optuna") and kind.__name__ == "XGBoostPruningCallback":
        return OptunaPruning(callback._trial, callback._observation_key)
    return cast(TrainingCallback, callback)


def _by_key(evals_log: EvalsLog) -> dict[str, list[Any]]:
    return {
        f"{data_name}-{metric_name}": scores
        for data_name, metrics in evals_log.items()
        for metric_name, scores in metrics.items()
    }


def _mean(score: float | tuple[float, float]) -> float:
    return score[0] if isinstance(score, tuple) else score


def _watched(
    evals_log: EvalsLog, data_name: str | None, metric_name: str | None
) -> tuple[str, str, list[Any]]:
    """The chosen set and metric, and their growing list of scores."""
    data_name = _chosen("evaluation set", data_name, list(evals_log))
    metrics = evals_log[data_name]
    metric_name = _chosen("metric", metric_name, list(metrics))
    return data_name, metric_name, metrics[metric_name]


def _chosen(kind: str, name: str | None, known: list[str]) -> str:
    if not known:
        raise ValueError("Stopping early needs an evaluation set and a metric: pass evals.")
    if name is not None and name not in known:
        raise ValueError(
            f"There is no {kind} named {name!r}, only {known}.{suggestion(name, known)}"
        )
    return known[-1] if name is None else name
