"""Predictions from margins that a fit has kept up to date."""

from typing import NamedTuple

from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.protocol import Backend
from gpuboost.model.model import Model
from gpuboost.predict.predictor import Predictor


class Margins(NamedTuple):
    backend: Backend
    values: Array  # float64 [outputs, rows]


class KeptPredictor(Predictor):
    """Only for `values`. The fit has checked the matrix, so its rows are not read again."""

    _stays_on_device, _tree_count = False, 0

    def __init__(self, kept: Margins, model: Model, strict_shape: bool) -> None:
        self._kept, self._model, self._strict_shape = kept, model, strict_shape

    def _backend(self, walks_per_row: int) -> Backend:
        return self._kept.backend

    def _margins(self, backend: Backend) -> Array:
        return self._kept.values
