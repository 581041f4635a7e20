"""A fit in progress, as callbacks see it. No Model is built unless one of them looks."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from gpuboost.booster import Booster
from gpuboost.boosting.trainer import Trainer
from gpuboost.callback import EvalsLog
from gpuboost.model.model import Model
from gpuboost.params import Params, Settings
from gpuboost.training.custom_metric import CustomMetrics, unknown_direction


class Run:
    """What the callbacks have been told so far. The trainer may be some rounds ahead."""

    def __init__(
        self,
        trainer: Trainer,
        params: Params,
        *,
        first_round: int = 0,
        rank: int = 0,
        fold_count: int | None = None,
        is_evaluated: bool,
        history: EvalsLog,
        notes: Mapping[str, Any],
    ) -> None:
        self.trainer = trainer
        self.params = params
        self.first_round = first_round
        self.rank = rank
        self.has_folds = fold_count is not None
        self.is_evaluated = is_evaluated
        self.history = history
        self.notes = dict(notes)  # fields of Model that the trainer knows nothing of
        self.custom_metrics: CustomMetrics | None = None
        self.rounds = 0
        self.best_iteration: int | None = None
        self.best_score: float | None = None
        self._fold_count = fold_count or 1
        self._rising = {metric.name: metric.maximize for metric in trainer.metrics}
        self._grown: dict[int, tuple[int, Model]] = {}  # by fold: the rounds, and their model

    def num_boosted_rounds(self) -> int:
        return self.first_round + self.rounds

    def maximizes(self, metric: str) -> bool:
        custom = self.custom_metrics
        if custom is not None and metric in custom.names:
            return custom.maximizes(metric)
        if metric not in self._rising:  # a callback has added it to the log
            raise unknown_direction(metric)
        return self._rising[metric]

    def set_param(self, params: str | Settings, value: Any = None) -> None:
        self.use(self.params.updated({params: value} if isinstance(params, str) else params))

    def use(self, params: Params) -> None:
        if params != self.params:
            self.trainer.update(params)
            self.params = params

    def model(self, fold: int) -> Model:
        """Every round so far predicts: only a finished model has a best round."""
        if fold not in self._grown or self._grown[fold][0] != self.rounds:
            self._grown[fold] = self.rounds, self.trainer.model(self.rounds, fold)
        grown = self._grown[fold][1]
        return replace(
            grown, params=self.params, best_iteration=None, best_score=None, **self.notes
        )

    def finish(self) -> list[Booster]:
        """The finished model of each fold. Live boosters that a callback kept go on working."""
        best = {"best_iteration": self.best_iteration, "best_score": self.best_score}
        models = [replace(self.model(fold), **best) for fold in range(self._fold_count)]  # type: ignore[arg-type]
        del self.trainer
        self.custom_metrics = None
        return [Booster.from_model(model) for model in models]


class LiveBooster(Booster):
    """The Booster of one fold of a run. Copies and pickles of it are ordinary Boosters."""

    def __init__(self, run: Run, fold: int = 0) -> None:
        self._run = run
        self._fold = fold
        self.rank = run.rank
        self.has_folds = False
        self.maximizes = run.maximizes

    @property
    def model(self) -> Model:
        return self._run.model(self._fold)

    @model.setter
    def model(self, model: Model) -> None:
        if model.forest is not self.model.forest:
            raise ValueError("A callback cannot replace the trees of a model that is in training.")
        self._run.use(model.params)
        self._run.notes["attributes"] = model.attributes
        if model.best_iteration is not None:
            self._run.best_iteration = model.best_iteration
        if model.best_score is not None:
            self._run.best_score = model.best_score

    @property
    def best_iteration(self) -> int:
        if self._run.best_iteration is None:
            raise AttributeError("best_iteration is defined only when early stopping is used.")
        return self._run.best_iteration

    @best_iteration.setter
    def best_iteration(self, iteration: int | None) -> None:
        self._run.best_iteration = iteration

    @property
    def best_score(self) -> float:
        if self._run.best_score is None:
            raise AttributeError("best_score is defined only when early stopping is used.")
        return self._run.best_score

    @best_score.setter
    def best_score(self, score: float | None) -> None:
        self._run.best_score = score

    def num_boosted_rounds(self) -> int:
        return self._run.num_boosted_rounds()

    def set_param(self, params: str | Settings, value: Any = None) -> None:
        self._run.set_param(params, value)

    def __reduce__(self) -> tuple[Any, ...]:
        return object.__new__, (Booster,), self.__getstate__()
