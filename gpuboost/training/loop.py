"""The loop over rounds, and a fit in progress as its callbacks see it."""

import math
import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from gpuboost.booster import Booster
from gpuboost.boosting.trainer import Scores, Trainer
from gpuboost.callback import UNLIMITED, EvalsLog, EvaluationMonitor, TrainingCallback
from gpuboost.config import get_config
from gpuboost.model.model import Model
from gpuboost.params import Settings
from gpuboost.training.custom_metric import CustomMetrics, unknown_direction

PATIENCE_SECONDS = 2.0  # a shorter fit shows no bar and does not import tqdm


def boost(trainer: Trainer, models: Mapping["Candidate", Any], rounds: int) -> None:
    """Grow `rounds` rounds, or until every candidate has stopped.

    `models` holds what each candidate's callbacks are given as `model`. The trainer runs as many
    rounds ahead as they allow, and they then hear of those rounds one by one.
    """
    for candidate, model in models.items():
        candidate.before_training(model)
    live, done = list(models), 0
    with closing(ProgressBar(rounds, all(each.wants_bar() for each in live))) as bar:
        while done < rounds and (live := [c for c in live if not c.stops_before(models[c])]):
            for scores in trainer.advance(min(rounds - done, *(c.rounds_ahead() for c in live))):
                live = [c for c in live if not c.stops_after(models[c], scores)]
                if not live:
                    return
                done += 1
            bar.show(done, live[0].history)


class Candidate:
    """One set of parameters in training, on all its folds: its callbacks, scores and best round.

    `index` is its place among the trainer's candidates, and `fields` are set on each of its models.
    """

    def __init__(
        self,
        trainer: Trainer,
        index: int,
        callbacks: Sequence[TrainingCallback],
        history: EvalsLog,
        fields: Mapping[str, Any],
    ) -> None:
        self.trainer, self.members = trainer, trainer.members_of(index)
        self.callbacks, self.history, self.fields = callbacks, history, dict(fields)
        self.params = trainer.batch.members[self.members[0]].params
        self.rank, self.has_folds = trainer.workers.rank, trainer.folds is not None
        self.custom_metrics: CustomMetrics | None = None
        self.best_iteration: int | None = None
        self.best_score: float | None = None
        self._first_round = trainer.first_round
        self._rounds = 0  # that the callbacks have heard of; the trainer may be ahead
        self._before = _overriding(callbacks, "before_iteration")
        self._after = _overriding(callbacks, "after_iteration")
        self._rising = {metric.name: metric.maximize for metric in trainer.metrics}
        self._grown: dict[int, tuple[int, Model]] = {}  # by fold: the rounds, and their model

    def before_training(self, model: Any) -> None:
        for callback in self.callbacks:
            if callback.before_training(model) is not model:
                raise TypeError(f"{type(callback).__name__}.before_training must return its model.")

    def stops_before(self, model: Any) -> bool:
        """Every callback hears of the round, even after one has asked to stop."""
        stops = [each.before_iteration(model, self._rounds, self.history) for each in self._before]
        return any(stops)

    def stops_after(self, model: Any, scores: Scores) -> bool:
        """Record the scores of the next round, and tell the callbacks."""
        own = slice(self.members.start, self.members.stop)
        scores = {name: {key: row[own] for key, row in of.items()} for name, of in scores.items()}
        if self.custom_metrics:
            scores = self.custom_metrics.added_to(scores, self.num_boosted_rounds())
        for data_name, metrics in scores.items():
            for metric_name, by_fold in metrics.items():
                log = self.history.setdefault(data_name, {}).setdefault(metric_name, [])
                log.append(_mean_and_spread(by_fold) if self.has_folds else by_fold.item())
        epoch, self._rounds = self._rounds, self._rounds + 1
        stops = [each.after_iteration(model, epoch, self.history) for each in self._after]
        return any(stops)

    def after_training(self, model: Any) -> Any:
        for callback in self.callbacks:
            if (model := callback.after_training(model)) is None:
                raise TypeError(f"{type(callback).__name__}.after_training must return a model.")
        return model

    def rounds_ahead(self) -> int:
        if self.custom_metrics or self._before:
            return 1
        allowed = (c.rounds_ahead() if "rounds_ahead" in vars(type(c)) else 1 for c in self._after)
        return max(1, min(allowed, default=UNLIMITED))

    def wants_bar(self) -> bool:
        prints = self.trainer.scored and any(isinstance(c, EvaluationMonitor) for c in self._after)
        verbosity = min(self.params.verbosity, get_config()["verbosity"])
        return verbosity > 0 and self.rank == 0 and not prints

    def num_boosted_rounds(self) -> int:
        return self._first_round + self._rounds

    def maximizes(self, metric: str) -> bool:
        if self.custom_metrics and metric in self.custom_metrics.names:
            return self.custom_metrics.maximizes(metric)
        if metric not in self._rising:  # a callback has added it to the log
            raise unknown_direction(metric)
        return self._rising[metric]

    def set_param(self, params: str | Settings, value: Any = None) -> None:
        updated = self.params.updated({params: value} if isinstance(params, str) else params)
        if updated != self.params:
            self.trainer.update(updated, self.members)
            self.params = updated

    def model(self, fold: int, **fields: Any) -> Model:
        """The rounds that the callbacks have heard of. It is not built unless one of them looks."""
        if fold not in self._grown or self._grown[fold][0] != self._rounds:
            self._grown[fold] = self._rounds, self.trainer.model(self._rounds, self.members[fold])
        return replace(self._grown[fold][1], params=self.params, **self.fields, **fields)

    def finish(self) -> list[Booster]:
        """Each fold's model, now with its best round. Live boosters go on working."""
        best = {"best_iteration": self.best_iteration, "best_score": self.best_score}
        models = [self.model(fold, **best) for fold in range(len(self.members))]
        del self.trainer
        self.custom_metrics = None
        return [Booster.from_model(model) for model in models]


class LiveBooster(Booster):
    """The Booster of one fold of a candidate. Copies and pickles of it are ordinary Boosters."""

    has_folds = False

    def __init__(self, candidate: Candidate, fold: int = 0) -> None:
        self._candidate, self._fold = candidate, fold
        self.rank, self.maximizes = candidate.rank, candidate.maximizes

    @property
    def model(self) -> Model:
        return self._candidate.model(self._fold)

    @model.setter
    def model(self, model: Model) -> None:
        if model.forest is not self.model.forest:
            raise ValueError("A callback cannot replace the trees of a model that is in training.")
        self._candidate.fields["attributes"] = model.attributes

    def num_boosted_rounds(self) -> int:
        return self._candidate.num_boosted_rounds()

    def set_param(self, params: str | Settings, value: Any = None) -> None:
        self._candidate.set_param(params, value)

    def _get_best(self, name: str) -> Any:
        return getattr(self._candidate, name)

    def _set_best(self, name: str, value: Any) -> None:
        setattr(self._candidate, name, value)

    def __reduce__(self) -> tuple[Any, ...]:
        return object.__new__, (Booster,), self.__getstate__()


class ProgressBar:
    """Drawn on a terminal or in a notebook, never into a log file."""

    def __init__(self, total: int, enabled: bool) -> None:
        self._total = total
        self._due = time.monotonic() + PATIENCE_SECONDS if enabled else float("inf")
        self._bar: Any = None

    def show(self, rounds: int, history: EvalsLog) -> None:
        if time.monotonic() < self._due:
            return
        if self._bar is None:
            from tqdm.auto import tqdm

            self._bar = tqdm(
                total=self._total, initial=rounds, unit="round", leave=False, disable=None
            )
        for data_name, metrics in list(history.items())[-1:]:
            for metric_name, scores in list(metrics.items())[-1:]:
                score = scores[-1][0] if isinstance(scores[-1], tuple) else scores[-1]
                self._bar.set_postfix_str(f"{data_name}-{metric_name} {score:.5g}", refresh=False)
        self._bar.update(rounds - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


def _overriding(callbacks: Sequence[TrainingCallback], hook: str) -> list[TrainingCallback]:
    """The callbacks whose method of this name does something."""
    idle = getattr(TrainingCallback, hook)
    return [c for c in callbacks if getattr(getattr(c, hook), "__func__", None) is not idle]


def _mean_and_spread(by_fold: NDArray[Any]) -> tuple[float, float]:
    """Plain Python is several times faster than NumPy on so few numbers."""
    scores = by_fold.tolist()
    mean = sum(scores) / len(scores)
    return mean, math.hypot(*(score - mean for score in scores)) / math.sqrt(len(scores))
