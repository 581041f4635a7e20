"""Scores from a user's Python function, added to those of the built-in metrics."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.contracts.workers import ALONE, Workers
from gpuboost.boosting.metrics.custom import call_metric
from gpuboost.boosting.trainer import Scores, Trainer
from gpuboost.data.matrix import DMatrix

MetricFunction: TypeAlias = Callable[[Any, DMatrix], Any]


@dataclass(frozen=True, eq=False)
class ScoredSet:
    """An evaluation set, or one side of one fold."""

    name: str
    matrix: DMatrix
    fold: int = 0
    rows: NDArray[np.intp] | None = None  # of the training matrix, for a fold


class CustomMetrics:
    """The function gets predictions or, as in XGBoost, margins when the objective is custom."""

    def __init__(
        self,
        function: MetricFunction,
        trainer: Trainer,
        sets: Sequence[ScoredSet],
        raw: bool,
        workers: Workers = ALONE,
    ) -> None:
        if not callable(function):
            raise TypeError("custom_metric must be a function; name built-in ones in eval_metric.")
        self._function = function
        self._trainer = trainer
        self._sets = sets
        self._raw = raw
        self._workers = workers

    def added_to(self, scores: Scores, round_index: int) -> Scores:
        """`scores` of the last grown round, with the function's after the built-in ones."""
        backend, objective = self._trainer.backend, self._trainer.objective
        by_fold: dict[tuple[str, str], list[float]] = {}
        for scored in self._sets:
            margins = self._margins(scored)
            for name, value in call_metric(
                self._function, backend, objective, margins, scored.matrix, self._raw, round_index
            ):
                by_worker = self._workers.gather(value)  # all must agree on when to stop
                by_fold.setdefault((scored.name, name), []).append(sum(by_worker) / len(by_worker))
        merged = {scored.name: dict(scores.get(scored.name, {})) for scored in self._sets}
        for (data_name, name), values in by_fold.items():
            merged[data_name].pop(name, None)  # it may take a built-in metric's name
            merged[data_name][name] = np.array(values)
        return merged

    def _margins(self, scored: ScoredSet) -> Array:
        if scored.rows is None:
            return self._trainer.margins(scored.name)
        backend, outputs = self._trainer.backend, self._trainer.objective.output_count
        of_fold = self._trainer.margins()[scored.fold * outputs : (scored.fold + 1) * outputs]
        return backend.upload(backend.download(of_fold).take(scored.rows, axis=1))
