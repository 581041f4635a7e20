"""The loop over rounds, and a fit in progress as its callbacks see it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gpuboost.booster import Booster
from gpuboost.boosting.trainer import Scores, Trainer
from gpuboost.callback import (
    UNLIMITED,
    EarlyStopping,
    EvalsLog,
    EvaluationMonitor,
    TrainingCallback,
)
from gpuboost.config import get_config
from gpuboost.model.model import Model
from gpuboost.params import Settings
from gpuboost.runtime.errors import OutOfMemoryError, ParameterTypeError
from gpuboost.training.custom_metric import CustomMetrics, unknown_direction
from gpuboost.training.progress import ProgressBar

# Some candidate of a batch is nearly always close to an early stop. A few rounds grown past it cost
# less than a wait after every round.
LEAST_ROUNDS_TO_A_STOP = 4

# A set, a metric, and its entries in the log for some rounds.
Column: TypeAlias = tuple[str, str, list[Any]]


def boost(
    trainer: Trainer,
    models: Mapping["Candidate", Any],
    rounds: int | Sequence[int],
    bar: ProgressBar | None = None,
) -> None:
    """Grow each of the trainer's candidates for its `rounds`, or until its callbacks stop it.

    `models` holds, in the trainer's order, what each candidate's callbacks are given as `model`.
    """
    candidates = list(models)
    limits = [rounds] * len(models) if isinstance(rounds, int) else rounds
    if bar is None:
        with closing(ProgressBar(sum(limits))) as own:
            return boost(trainer, models, limits, own)
    bar.watch(candidates)
    while True:
        wave = [candidates[index] for index in trainer.wave]
        for candidate in wave:
            candidate.before_training(models[candidate], limits[candidate.index])
        _boost_wave(trainer, wave, bar)
        if not trainer.next_wave():
            return None


def _boost_wave(trainer: Trainer, live: list["Candidate"], bar: ProgressBar) -> None:
    """The trainer runs as many rounds ahead as the callbacks allow, which then hear of each."""
    while live := [each for each in live if not each.stops_before()]:
        to_stop = [each.rounds_to_early_stop() for each in live]
        count = max(min(to_stop), min(max(to_stop), LEAST_ROUNDS_TO_A_STOP))
        count = min(count, *(each.rounds_ahead() for each in live))
        trainer.drop_others([each.index for each in live], count)
        count, scores = trainer.advance(count)
        columns = _columns(scores, trainer.fold_count if trainer.folds else None)
        places = {index: place for place, index in enumerate(trainer.wave)}
        for each in live:
            own = [(name, key, rows[places[each.index]]) for name, key, rows in columns]
            each.hear(count, scores, own)
        bar.show()


@contextmanager
def blaming(name: str) -> Iterator[None]:
    """Say which of several candidates an error is about."""
    try:
        yield
    except (ValueError, TypeError) as error:
        if not name:
            raise
        kinds = ParameterTypeError, OutOfMemoryError, ValueError, TypeError
        kind = next(kind for kind in kinds if isinstance(error, kind))
        raise kind(f"{name}: {error}") from error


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
        self.trainer, self.index = trainer, index
        self.name = ""  # for errors, if there are other candidates
        self.callbacks, self.history, self.fields = callbacks, history, dict(fields)
        self.params = trainer.candidates[index]
        self.rank, self.has_folds = trainer.workers.rank, trainer.folds is not None
        self.custom_metrics: CustomMetrics | None = None
        self.best_iteration: int | None = None
        self.best_score: float | None = None
        self.was_stopped = False  # by a callback, after a round
        self._first_round = trainer.first_round
        self._rounds = 0  # that the callbacks have heard of; the trainer may be ahead
        self.asked_rounds, self._limit = 0, UNLIMITED  # an early stop lowers the limit
        self._before = _overriding(callbacks, "before_iteration")
        self._after = _overriding(callbacks, "after_iteration")
        self.rising = {metric.name: metric.maximize for metric in trainer.metrics}
        self._grown: dict[int, tuple[int, Model]] = {}  # by fold: the rounds, and their model

    def before_training(self, model: Any, rounds: int) -> None:
        self._shown, self.asked_rounds, self._limit = model, rounds, rounds
        for callback in self.callbacks:
            if callback.before_training(model) is not model:
                raise TypeError(f"{type(callback).__name__}.before_training must return its model.")

    def stops_before(self) -> bool:
        """Every callback hears of the round, even after one has asked to stop."""
        if self._rounds != self._limit:
            arguments = self._shown, self._rounds, self.history
            stops = [each.before_iteration(*arguments) for each in self._before]
            if not any(stops):
                return False
        self._limit = self._rounds
        self.leave()
        return True

    def leave(self) -> None:
        """It has stopped, and is still in the batch."""
        del self._shown  # which refers back to this candidate

    def hear(self, count: int, scores: Scores, columns: list[Column]) -> None:
        """Log its `columns` of the batch's next `count` rounds, and tell the callbacks."""
        if self.custom_metrics:
            self._check(self._rounds + 1)
            columns = self._with_custom_metrics(self.custom_metrics, scores)
        history = self.history
        logs = [
            (history.setdefault(name, {}).setdefault(key, []), new) for name, key, new in columns
        ]
        if not self._after:
            self._check(self._rounds + count)
            for log, new in logs:
                log.extend(new)
            self._rounds += count
            return
        for index in range(count):
            epoch = self._rounds
            self._check(epoch + 1)
            for log, new in logs:
                log.append(new[index])
            self._rounds += 1
            stops = [each.after_iteration(self._shown, epoch, history) for each in self._after]
            if any(stops):
                self._limit, self.was_stopped = self._rounds, True
                return

    def rounds_settled(self) -> int:
        """Those grown, and those that an early stop has saved."""
        return self.asked_rounds if self._rounds == self._limit else self._rounds

    def _check(self, rounds: int) -> None:
        if self.trainer.has_broken:
            with blaming(self.name):
                self.trainer.check(self.index, rounds)

    def _with_custom_metrics(self, custom: CustomMetrics, scores: Scores) -> list[Column]:
        own = self.trainer.members_of(self.index)
        last = {
            name: {key: rows[0, own] for key, rows in of.items()} for name, of in scores.items()
        }
        merged = custom.added_to(last, self.num_boosted_rounds())
        scores = {name: {key: row[None] for key, row in of.items()} for name, of in merged.items()}
        columns = _columns(scores, self.trainer.fold_count if self.has_folds else None)
        return [(name, key, rows[0]) for name, key, rows in columns]

    def after_training(self, model: Any) -> Any:
        for callback in self.callbacks:
            if (model := callback.after_training(model)) is None:
                raise TypeError(f"{type(callback).__name__}.after_training must return a model.")
        return model

    def rounds_ahead(self) -> int:
        """The most that may be grown before it hears of them."""
        if self.custom_metrics or self._before:
            return 1
        others = (each for each in self._after if type(each) is not EarlyStopping)
        allowed = (c.rounds_ahead() if "rounds_ahead" in vars(type(c)) else 1 for c in others)
        return max(1, min([self._limit - self._rounds, *allowed]))

    def rounds_to_early_stop(self) -> int:
        """The soonest. More may be grown, but perhaps in vain."""
        stoppers = (each for each in self._after if type(each) is EarlyStopping)
        return min((each.rounds_ahead() for each in stoppers), default=UNLIMITED)

    def wants_bar(self) -> bool:
        prints = self.trainer.scored and any(isinstance(c, EvaluationMonitor) for c in self._after)
        verbosity = min(self.params.verbosity, get_config()["verbosity"])
        return verbosity > 0 and self.rank == 0 and not prints

    def num_boosted_rounds(self) -> int:
        return self._first_round + self._rounds

    def maximizes(self, metric: str) -> bool:
        if self.custom_metrics and metric in self.custom_metrics.names:
            return self.custom_metrics.maximizes(metric)
        if metric not in self.rising:  # a callback has added it to the log
            raise unknown_direction(metric)
        return self.rising[metric]

    def set_param(self, params: str | Settings, value: Any = None) -> None:
        updated = self.params.updated({params: value} if isinstance(params, str) else params)
        if updated != self.params:
            self.trainer.update(updated, self.index)
            self.params = updated

    def model(self, fold: int, **fields: Any) -> Model:
        """The rounds that the callbacks have heard of. It is not built unless one of them looks."""
        if fold not in self._grown or self._grown[fold][0] != self._rounds:
            self._grown[fold] = self._rounds, self.trainer.model(self._rounds, self.index, fold)
        return replace(self._grown[fold][1], params=self.params, **self.fields, **fields)

    def finish(self) -> list[Booster]:
        """Each fold's model, now with its best round. Live boosters go on working."""
        best = {"best_iteration": self.best_iteration, "best_score": self.best_score}
        if self.params.drops_trees and self.best_iteration is not None:
            # Later rounds changed the weights of the best model's trees, so they cannot stay.
            self._rounds = max(self.best_iteration + 1 - self._first_round, 0)
        models = [self.model(fold, **best) for fold in range(self.trainer.fold_count)]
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


def _overriding(callbacks: Sequence[TrainingCallback], hook: str) -> list[TrainingCallback]:
    """The callbacks whose method of this name does something."""
    idle = getattr(TrainingCallback, hook)
    return [c for c in callbacks if getattr(getattr(c, hook), "__func__", None) is not idle]


def _columns(scores: Scores, fold_count: int | None) -> list[Column]:
    """For each set and metric, every candidate's entries in the log."""
    return [
        (name, key, rows.T.tolist() if fold_count is None else _means_and_spreads(rows, fold_count))
        for name, of in scores.items()
        for key, rows in of.items()
    ]


def _means_and_spreads(scores: NDArray[Any], fold_count: int) -> list[list[tuple[float, float]]]:
    """From [rounds, members] to [candidates][rounds]. `cumsum` fixes the order of adding."""
    by_fold = scores.reshape(len(scores), -1, fold_count).T
    with np.errstate(all="ignore"):
        means = np.cumsum(by_fold, axis=0)[-1] / fold_count
        spreads = np.sqrt(np.cumsum(np.square(by_fold - means), axis=0)[-1] / fold_count)
    pairs = zip(means.tolist(), spreads.tolist(), strict=True)
    return [list(zip(*pair, strict=True)) for pair in pairs]
