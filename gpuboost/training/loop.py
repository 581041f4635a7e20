"""The round loop of `train` and `cv`: the trainer runs as far ahead as the callbacks allow."""

import math
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from gpuboost.callback import (
    UNLIMITED,
    EarlyStopping,
    EvalsLog,
    EvaluationMonitor,
    TrainingCallback,
)
from gpuboost.config import get_config
from gpuboost.params.values import whole_between
from gpuboost.training.custom_metric import CustomMetrics
from gpuboost.training.live import Run
from gpuboost.training.progress import ProgressBar

_HOOKS = ("before_training", "before_iteration", "after_iteration", "after_training")


@dataclass(frozen=True)
class Rounds:
    """How many rounds to grow, and who hears of them."""

    count: int
    callbacks: Sequence[TrainingCallback]

    @classmethod
    def plan(
        cls,
        num_boost_round: int,
        callbacks: Sequence[TrainingCallback] | None,
        early_stopping_rounds: int | None,
        maximize: bool | None,
        verbose_eval: bool | int | None,
        show_stdv: bool = False,
    ) -> "Rounds":
        """From the arguments that `train` and `cv` share."""
        if callbacks is not None and not isinstance(callbacks, Sequence):
            raise TypeError("callbacks must be a list of TrainingCallback objects.")
        listed = list(callbacks or ())
        for callback in listed:
            if isinstance(callback, type) or not all(hasattr(callback, hook) for hook in _HOOKS):
                raise TypeError(f"callbacks holds {callback!r}, which is not a TrainingCallback.")
        if verbose_eval:
            listed.append(EvaluationMonitor(period=int(verbose_eval), show_stdv=show_stdv))
        if early_stopping_rounds:
            listed.append(EarlyStopping(rounds=early_stopping_rounds, maximize=maximize))
        return cls(whole_between(0)("num_boost_round", num_boost_round), listed)

    def has(self, kind: type[TrainingCallback]) -> bool:
        return any(isinstance(callback, kind) for callback in self.callbacks)

    def grow(self, run: Run, model: Any, custom: CustomMetrics | None) -> None:
        """Grow the rounds, recording scores in `run.history`. Callbacks are shown `model`."""
        run.custom_metrics = custom
        for callback in self.callbacks:
            if callback.before_training(model) is not model:
                raise TypeError(f"{type(callback).__name__}.before_training must return its model.")
        prints = run.is_evaluated and self.has(EvaluationMonitor)
        verbosity = min(run.params.verbosity, get_config()["verbosity"])
        shown = verbosity > 0 and run.rank == 0 and not prints
        with closing(ProgressBar(self.count, shown)) as bar:
            self._loop(run, model, custom, bar)

    def finish(self, model: Any) -> Any:
        for callback in self.callbacks:
            model = callback.after_training(model)
            if model is None:
                raise TypeError(f"{type(callback).__name__}.after_training must return a model.")
        return model

    def _loop(self, run: Run, model: Any, custom: CustomMetrics | None, bar: ProgressBar) -> None:
        before = [callback.before_iteration for callback in self._using("before_iteration")]
        listeners = self._using("after_iteration")
        after = [callback.after_iteration for callback in listeners]
        history = run.history
        while run.rounds < self.count:
            if before and _any_stops(before, model, run.rounds, history):
                return
            limit = (
                1 if custom or before else min(self.count - run.rounds, _rounds_ahead(listeners))
            )
            for scores in run.trainer.advance(limit):
                if custom:
                    scores = custom.added_to(scores, run.num_boosted_rounds())
                for data_name, metrics in scores.items():
                    for metric_name, by_fold in metrics.items():
                        log = history.setdefault(data_name, {}).setdefault(metric_name, [])
                        log.append(_mean_and_spread(by_fold) if run.has_folds else by_fold.item())
                run.rounds += 1
                if after and _any_stops(after, model, run.rounds - 1, history):
                    return
            bar.show(run.rounds, history)

    def _using(self, hook: str) -> list[TrainingCallback]:
        """The callbacks whose method of this name does something."""
        idle = getattr(TrainingCallback, hook)
        return [
            callback
            for callback in self.callbacks
            if getattr(getattr(callback, hook), "__func__", None) is not idle
        ]


def _rounds_ahead(callbacks: Sequence[TrainingCallback]) -> int:
    allowed = (
        callback.rounds_ahead() if "rounds_ahead" in vars(type(callback)) else 1
        for callback in callbacks
    )
    return max(1, min(allowed, default=UNLIMITED))


def _any_stops(hooks: list[Callable[..., bool]], model: Any, epoch: int, log: EvalsLog) -> bool:
    """Every callback hears of the round, even after one has asked to stop."""
    stop = False
    for hook in hooks:
        if hook(model, epoch, log):
            stop = True
    return stop


def _mean_and_spread(by_fold: NDArray[Any]) -> tuple[float, float]:
    """Plain Python is several times faster than NumPy on so few numbers."""
    scores = by_fold.tolist()
    mean = sum(scores) / len(scores)
    return mean, math.hypot(*(score - mean for score in scores)) / math.sqrt(len(scores))
