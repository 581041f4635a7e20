"""Scoring margins with a built-in metric, whose exact sums give the same bits on every device."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpuboost.auto.rows import Positions
from gpuboost.backends.protocol import Backend
from gpuboost.backends.select import select_backend
from gpuboost.data.input.tables import Table
from gpuboost.data.matrix import DMatrix, borrowed_matrix
from gpuboost.metrics import Accumulator, Metric, make_metric
from gpuboost.model.model import Model
from gpuboost.numerics.elementary import Floats
from gpuboost.objectives import make_objective
from gpuboost.params import Params
from gpuboost.predict.inference import predict_margins
from gpuboost.predict.predictor import backend_for

ROWS_WORTH_A_TRANSFER = 2_000


@dataclass(frozen=True, eq=False)
class Scorer:
    """The last of the metrics of `params`, on these labels. Margins are [outputs, rows]."""

    params: Params
    labels: Floats
    weights: Floats | None

    @classmethod
    def of(cls, matrix: DMatrix, params: Params) -> "Scorer":
        weights = matrix.get_weight()
        return cls(params, matrix.get_label(), weights if len(weights) else None)

    def on(self, rows: Positions) -> "Scorer":
        weights = None if self.weights is None else self.weights[rows]
        return Scorer(self.params, self.labels[rows], weights)

    @cached_property
    def metric(self) -> Metric:
        name = self.params.metric_names[-1]
        return make_metric(name, self.params, make_objective(self.params, 1))

    def score(self, margins: Floats) -> float:
        backend, accumulator = self._bound
        accumulator.measure(backend.upload(np.ascontiguousarray(margins)))
        return float(accumulator.finish(backend.download(accumulator.sums)).item())

    def loss(self, margins: Floats) -> float:
        """The score with lower as better; infinite where it is not defined."""
        return self.as_loss(self.score(margins))

    def as_loss(self, score: float) -> float:
        return math.inf if math.isnan(score) else -score if self.metric.maximize else score

    @cached_property
    def _bound(self) -> tuple[Backend, Accumulator]:
        is_few = len(self.labels) < ROWS_WORTH_A_TRANSFER
        backend = select_backend("cpu" if is_few else self.params.device, self.params.nthread)
        matrix = borrowed_matrix(self.labels[:, None], self.labels, weight=self.weights)
        return backend, self.metric.bind(backend, matrix.targets(backend))


def margins_of(model: Model, table: Table, rounds: range | None = None) -> Floats:
    """[outputs, rows] on the host, for a table that conforms to the model's schema."""
    trees = len(model.trees_in(rounds or range(model.round_count)))
    backend = backend_for(model.params, table.device, table.row_count * trees)
    margins = predict_margins(backend, model, table.chunks(backend), table.row_count, None, rounds)
    return np.array(backend.download(margins))
