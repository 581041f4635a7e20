"""Scores from a user's Python function, added to those of the built-in metrics."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.contracts.workers import Workers
from gpuboost.boosting.trainer import Scores, Trainer
from gpuboost.data.matrix import DMatrix, borrowed_matrix
from gpuboost.data.row_info import FIELDS
from gpuboost.metrics.custom import CustomMetric, MetricFunction


@dataclass(frozen=True, eq=False)
class MetricRows:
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
        sets: Sequence[MetricRows],
        candidate: int = 0,
    ) -> None:
        self._metric = CustomMetric(function, trainer.objective, trainer.has_custom_objective)
        self._trainer, self._workers, self._candidate = trainer, trainer.workers, candidate
        # A metric need not be a mean over rows, so each worker scores the rows of all.
        self._sets = [replace(s, matrix=_all_labels(s.matrix, self._workers)) for s in sets]
        self.names: set[str] = set()  # of the scores that the function has given

    def added_to(self, scores: Scores, round_index: int) -> Scores:
        """`scores` of the last grown round, with the function's after the built-in ones."""
        by_fold: dict[tuple[str, str], list[float]] = {}
        for scored in self._sets:
            arguments = (self._trainer.backend, self._margins(scored), scored.matrix, round_index)
            for name, value in self._metric.scores(*arguments).items():
                agreed = self._workers.gather(value)[0]  # all must stop at the same round
                by_fold.setdefault((scored.name, name), []).append(agreed)
                self.names.add(name)
        merged = {scored.name: dict(scores.get(scored.name, {})) for scored in self._sets}
        for (data_name, name), values in by_fold.items():
            merged[data_name].pop(name, None)  # it may take a built-in metric's name
            merged[data_name][name] = np.array(values)
        return merged

    def maximizes(self, name: str) -> bool:
        """Whether the score of this name is higher for better predictions."""
        for scored in reversed(self._sets):
            rises = self._metric.rises(self._trainer.backend, name, scored.matrix)
            if (agreed := self._workers.gather(rises)[0]) is not None:
                return bool(agreed)
        raise unknown_direction(name)

    def _margins(self, scored: MetricRows) -> Array:
        backend = self._trainer.backend
        own = self._trainer.margins_of(scored.name, self._candidate, scored.fold)
        if scored.rows is not None:
            return backend.upload(backend.download(own).take(scored.rows, axis=1))
        if self._workers.count == 1:
            return own
        return backend.upload(np.concatenate(self._workers.gather(backend.download(own)), axis=1))


def unknown_direction(name: str) -> ValueError:
    return ValueError(
        f"Early stopping cannot tell whether a higher {name!r} is better: that takes a metric "
        "which scores true labels and poor predictions differently. Pass maximize=True or "
        "maximize=False, to train or cv or in callbacks=[EarlyStopping(...)]."
    )


def _all_labels(matrix: DMatrix, workers: Workers) -> DMatrix:
    """With several workers, a matrix of all their labels, weights, margins and queries."""
    if workers.count == 1:
        return matrix
    own = {name: matrix.get_float_info(name) for name in FIELDS}
    by_worker = workers.gather({**own, "group": matrix.get_group()})
    fields = {
        name: np.concatenate(parts)
        for name in by_worker[0]
        if (parts := [each[name] for each in by_worker if each[name].size])
    }
    return borrowed_matrix(
        np.broadcast_to(np.nan, (sum(workers.gather(matrix.num_row())), matrix.num_col())), **fields
    )
