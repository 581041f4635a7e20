"""From a user's table to predictions: where they are computed, and the shapes they come back in."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends import select
from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.contracts.objectives import Link
from gpuboost.backends.interrupts import interruptible
from gpuboost.backends.protocol import Backend
from gpuboost.data.features import open_table
from gpuboost.data.input.fields import row_values
from gpuboost.data.input.tables import Table
from gpuboost.data.matrix import DMatrix, missing_marker
from gpuboost.model.model import Model
from gpuboost.objectives.base import apply_link
from gpuboost.params import Params
from gpuboost.predict import shap
from gpuboost.predict.inference import check_base_margin, predict_leaves, predict_margins

# Work is counted in walks of one row down one tree, some 5 ns each on a CPU core. Both backends
# give the same bits, so host rows go to a GPU only when that repays the trip, or its start-up.
WALKS_WORTH_A_TRANSFER = 20_000
WALKS_WORTH_STARTING_CUDA = 100_000_000
WALKS_PER_SHAP_LEAF = 4


def backend_for(params: Params, data_device: str | None, walks: int) -> Backend:
    if data_device is not None:
        return select.select_backend(data_device, params.nthread)
    cpu = select.select_backend("cpu", params.nthread)
    if params.device == "auto" and not select.gpus.opened and walks < WALKS_WORTH_STARTING_CUDA:
        return cpu
    # Selected for few rows too, so that an unusable GPU is an error on the first call.
    chosen = select.select_backend(params.device, params.nthread)
    return cpu if walks < WALKS_WORTH_A_TRANSFER else chosen


def _open(data: Any, model: Model, missing: float) -> Table:
    data = data.for_prediction(model) if isinstance(data, DMatrix) else data
    return open_table(data, model.schema, missing, model.attributes)


class Predictor:
    """One model and one table. Device arrays get device arrays back; all else gets NumPy's."""

    def __init__(
        self,
        model: Model,
        data: Any,
        iteration_range: tuple[int, int] | None = None,
        strict_shape: bool = False,
        validate_features: bool = True,
        missing: float | None = None,
        base_margin: Any = None,
    ) -> None:
        self._model = model
        self._rounds = model.rounds_in(iteration_range)
        self._tree_count = len(model.trees_in(self._rounds))
        self._strict_shape = strict_shape
        missing = missing_marker(missing, model.missing)
        self._data = data = data.with_missing(missing) if isinstance(data, DMatrix) else data
        missing = np.nan if missing is None else missing
        self._given_margin = base_margin
        try:
            self._table = _open(data, model, missing)
        except ValueError:
            if validate_features:
                raise
            # The names do not match, and the user asks for columns to be taken by position.
            unnamed = replace(model.schema, feature_names=None)
            self._table = _open(data, replace(model, schema=unnamed, attributes={}), missing)
        self._row_count = self._table.row_count
        self._stays_on_device = select.is_device_array(data)
        self._device = self._table.device
        if self._stays_on_device and self._device is None:  # its categories were coded on the host
            self._device = select.device_of(data)

    def features(self) -> NDArray[np.float64]:
        """The table as the trees read it: columns in the model's order, and categories as codes."""
        features = np.empty((self._row_count, self._model.schema.feature_count))
        for chunk in self._table.chunks(select.select_backend("cpu", 1)):
            features[chunk.first_row : chunk.first_row + chunk.row_count] = chunk.values
        return features

    @interruptible
    def values(self, output_margin: bool) -> Any:
        """[rows, outputs] of predictions, or of margins."""
        model = self._model
        backend = self._backend(self._tree_count)
        margins = self._margins(backend)
        link = Link.IDENTITY if output_margin else model.params.traits.link
        values = apply_link(backend, link, margins)
        return self._deliver(backend, values, self._shape(values.shape))

    @interruptible
    def leaves(self) -> Any:
        """[rows, trees] of node numbers; strictly, [rows, rounds, outputs, parallel trees]."""
        model, rounds = self._model, self._rounds
        shape = self._shape((self._row_count, self._tree_count))
        if self._strict_shape:
            if (parallel := model.of_rounds(rounds).parallel_trees) is None:
                raise ValueError(
                    "This model's rounds hold different trees, so its leaves have no strict shape. "
                    "Leave strict_shape out to get [rows, trees]."
                )
            shape = (self._row_count, len(rounds), model.output_count, parallel)
        backend = self._backend(self._tree_count)
        chunks = self._table.chunks(backend)
        leaves = predict_leaves(backend, model, chunks, self._row_count, rounds)
        return self._deliver(backend, leaves, shape)

    @interruptible
    def shap_values(self, interactions: bool) -> Any:
        """[rows, outputs, features + 1], with one more such axis for interactions."""
        model = self._model.of_rounds(self._rounds)
        backend = self._backend(len(model.forest.nodes) * WALKS_PER_SHAP_LEAF // 2)
        explain = shap.interactions if interactions else shap.contributions
        chunks, base_margin = self._table.chunks(backend), self._base_margin(backend)
        check_base_margin(model, base_margin)
        values = explain(
            backend, model, chunks, self._row_count, base_margin, self._stays_on_device
        )
        shape = self._shape(values.shape)
        if model.output_count > 1 and model.params.traits.link == Link.SORTED:
            values = self._in_order_of_predictions(backend, values)
        if self._stays_on_device:
            return self._deliver(backend, values, shape)
        return values.reshape(shape)

    @interruptible
    def sparse_shap_values(self, interactions: bool) -> Any:
        """The same as a SciPy CSR array, with all of a row's axes laid end to end."""
        model = self._model.of_rounds(self._rounds)
        backend = self._backend(len(model.forest.nodes) * WALKS_PER_SHAP_LEAF // 2)
        chunks, base_margin = self._table.chunks(backend), self._base_margin(backend)
        check_base_margin(model, base_margin)
        rows, outputs = self._row_count, model.output_count
        values = shap.sparse_values(backend, model, chunks, rows, base_margin, interactions)
        if outputs > 1 and model.params.traits.link == Link.SORTED:
            values = values[(self._sorting(backend) + outputs * np.arange(rows)[:, None]).ravel()]
        return values.reshape(rows, outputs * values.shape[1]).tocsr()

    def _sorting(self, backend: Backend) -> NDArray[np.intp]:
        """[rows, outputs]: each row's outputs, by rising margin."""
        return np.argsort(backend.download(self._margins(backend)).T, axis=1, kind="stable")

    def _in_order_of_predictions(self, backend: Backend, values: Array) -> Array:
        """Where a row's quantiles cross they are sorted, and their SHAP values go with them."""
        order = self._sorting(backend)
        crossing = np.flatnonzero((order != np.arange(order.shape[1])).any(axis=1))
        if not len(crossing):
            return values
        host = backend.download(values) if self._stays_on_device else values
        host[crossing] = host[crossing[:, None], order[crossing]]
        return backend.upload(host) if self._stays_on_device else host

    def _margins(self, backend: Backend) -> Array:
        chunks, base_margin = self._table.chunks(backend), self._base_margin(backend)
        return predict_margins(
            backend, self._model, chunks, self._row_count, base_margin, self._rounds
        )

    def _backend(self, walks_per_row: int) -> Backend:
        return backend_for(self._model.params, self._device, self._row_count * walks_per_row)

    def _base_margin(self, backend: Backend) -> Array | None:
        given, shape = self._given_margin, (self._row_count, self._model.output_count)
        names = self._model.target_names
        if given is not None:
            if shape[1] > 1 and getattr(given, "shape", None) == (shape[0] * shape[1],):
                given = given.reshape(shape)  # XGBoost takes it flat too
            return row_values(given, "base_margin", self._row_count, backend, names)
        return self._data.base_margin(backend, names) if isinstance(self._data, DMatrix) else None

    def _shape(self, strict: tuple[int, ...]) -> tuple[int, ...]:
        if self._strict_shape or strict[1] != 1:
            return strict
        return strict[:1] + strict[2:]

    def _deliver(self, backend: Backend, array: Array, shape: tuple[int, ...]) -> Any:
        if self._stays_on_device:
            return backend.export_array(array.reshape(shape), self._data)
        return (backend.download(array) if backend.on_gpu else array).reshape(shape)
