"""A model's scores on labelled rows, beside those of the best constant prediction."""

import warnings
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.workers import ALONE
from gpuboost.backends.select import select_backend
from gpuboost.cli.dataset import Rows
from gpuboost.data.row_info import RowInfo
from gpuboost.model.model import Model
from gpuboost.objectives import make_objective
from gpuboost.objectives.base import apply_link
from gpuboost.predict.evaluation import score_margins
from gpuboost.predict.predictor import Predictor


class Scored:
    """Only the rows' margins are kept, and never all their features."""

    def __init__(self, model: Model, rows: Rows) -> None:
        self.labels, self.weights = rows.targets()
        self._params = replace(model.params, base_score=None, scale_pos_weight=1.0)
        self._objective = make_objective(self._params, model.output_count)
        self._backend = select_backend("cpu", model.params.nthread)
        info = RowInfo(len(self.labels)).updated(label=self.labels, weight=self.weights)
        self._targets = info.targets(self._backend, ALONE)
        parts = [
            Predictor(model, table, strict_shape=True).values(output_margin=True)
            for table, _ in rows.batches()
        ]
        self._margins = np.ascontiguousarray(np.concatenate(parts).T)

    def predictions(self) -> NDArray[np.float64]:
        """[rows, outputs]."""
        return np.asarray(apply_link(self._backend, self._objective.link, self._margins))

    def of_model(self, metrics: Sequence[str]) -> dict[str, float]:
        return self._scores(self._margins, metrics)

    def of_constant(self, metrics: Sequence[str]) -> dict[str, float]:
        """The constant is the one that the objective finds best for these very rows."""
        try:
            with warnings.catch_warnings(action="ignore"):  # they are about learning from the rows
                [intercepts] = self._objective.bind(self._backend, self._targets).intercepts()
        except ValueError:  # no constant is best, as for counts that are all zero
            return dict.fromkeys(metrics, np.nan)
        return self._scores(np.repeat(intercepts[:, None], len(self.labels), axis=1), metrics)

    def _scores(self, margins: NDArray[np.float64], metrics: Sequence[str]) -> dict[str, float]:
        return score_margins(self._backend, self._objective, self._targets, margins, metrics)


def score_text(score: float) -> str:
    return "undefined" if np.isnan(score) else f"{score:.5g}"
