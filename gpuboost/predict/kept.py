"""Predictions from margins that a fit has kept up to date."""

from typing import Any, NamedTuple

from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.protocol import Backend
from gpuboost.predict.predictor import Predictor


class Margins(NamedTuple):
    backend: Backend
    values: Array  # float64 [outputs, rows]


class KeptPredictor(Predictor):
    """It checks the table and shapes the values as usual, but walks no tree."""

    def __init__(self, kept: Margins, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._kept = kept

    def _backend(self, walks_per_row: int) -> Backend:
        return self._kept.backend

    def _margins(self, backend: Backend) -> Array:
        return self._kept.values
