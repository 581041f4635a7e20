"""Metrics that are a weighted mean of one error per label."""

import numpy as np

from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.contracts.metrics import ErrorFormula, ErrorKind
from gpuboost.backends.contracts.objectives import Link
from gpuboost.metrics.base import Accumulator
from gpuboost.numerics.elementary import Floats
from gpuboost.objectives.labels import LabelledRows

ROOTED = (ErrorKind.SQUARED_ERROR, ErrorKind.SQUARED_LOG_ERROR)


class MeanAccumulator(Accumulator):
    def __init__(self, rows: LabelledRows, kind: ErrorKind, link: Link, parameters: Floats) -> None:
        super().__init__(rows)
        self._formula = ErrorFormula(kind, link, rows.backend.upload(parameters))

    def _add_up(self, margins: Array) -> None:
        self.rows.backend.metrics.sum_errors(self._formula, self.rows.targets, margins, self.sums)

    def _score(self, totals: Floats) -> Floats:
        means = super()._score(totals)
        return np.sqrt(means) if self._formula.kind in ROOTED else means
