"""The scikit-learn estimators, for Dask arrays and frames."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn

import dask
import dask.array as da
import numpy as np
from distributed import Client
from numpy.typing import NDArray

from gpuboost.booster import Booster
from gpuboost.callback import EvalsLog
from gpuboost.dask.matrix import DaskDMatrix
from gpuboost.dask.partitions import Part, delayed_parts, usable_client
from gpuboost.dask.prediction import map_rows, on_cpu, with_index
from gpuboost.dask.training import run_fit
from gpuboost.model.model import Model
from gpuboost.runtime.positional import by_position
from gpuboost.sklearn import GPUBoostClassifier, GPUBoostModel, GPUBoostRanker, GPUBoostRegressor
from gpuboost.sklearn.forests import GPUBoostRFClassifier, GPUBoostRFRegressor
from gpuboost.sklearn.ranker import QUERY_COLUMN
from gpuboost.sklearn.rows import Rows
from gpuboost.training.classes import codes_among, find_classes, read_labels
from gpuboost.training.fit import Fit


class DaskModel(GPUBoostModel):
    """Fits on the workers of `client`, or of the default one. Predictions are lazy."""

    client: Client | None = None
    _local: type[GPUBoostModel]

    def predict(
        self,
        X: Any,
        output_margin: bool = False,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: tuple[int, int] | None = None,
    ) -> Any:
        options = {"output_margin": output_margin, "validate_features": validate_features}
        predict = self._local.predict
        return self._map(predict, X, base_margin, iteration_range=iteration_range, **options)

    def apply(self, X: Any, iteration_range: tuple[int, int] | None = None) -> Any:
        return self._map(lambda model, table, base_margin: model.apply(table, iteration_range), X)

    def score(self, X: Any, y: Any, sample_weight: Any = None, **fields: Any) -> float:
        """As in memory, to which it brings the rows: keep them few."""
        X, y, sample_weight, fields = dask.compute(
            X, y, sample_weight, fields, scheduler=usable_client(self.client)
        )
        local = _estimator(self._local, self.missing, on_cpu(self.get_booster()))
        local.eval_metric = self.eval_metric
        return float(local.score(X, y, sample_weight, **fields))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "client"}

    def _map(
        self, function: Callable[..., Any], X: Any, base_margin: Any = None, **options: Any
    ) -> Any:
        in_memory = partial(_estimator, self._local, self.missing)

        def method(booster: Booster, table: Any, margin: Any) -> Any:
            return function(in_memory(booster), table, base_margin=margin, **options)

        return map_rows(self.client, self.get_booster(), method, X, base_margin)

    def _matrix(self, rows: Rows) -> Any:
        fields = {name: getattr(rows, name) for name in ("weight", "base_margin", "group", "qid")}
        fields |= {"missing": self.missing, "feature_types": self.feature_types}
        return DaskDMatrix(self.client, rows.X, rows.y, **fields)

    def _hold_out(self, matrix: Any, seed: int, has_classes: bool) -> NoReturn:
        raise ValueError(
            "On Dask, give early stopping an eval_set; validation_fraction is lacking."
        )

    def _run(self, fit: Fit, training: Any, evals: Sequence[Any]) -> tuple[Booster, EvalsLog]:
        trained = run_fit(self.client, fit, training, evals)
        return trained["booster"], trained["history"]


class DaskXGBRegressor(DaskModel, GPUBoostRegressor):
    _local = GPUBoostRegressor


class DaskXGBRanker(DaskModel, GPUBoostRanker):
    _local = GPUBoostRanker

    def _encode(
        self, sets: list[Rows], settings: Mapping[str, Any], start: Model | None
    ) -> tuple[list[Rows], Mapping[str, Any], NDArray[Any] | None]:
        return super()._encode([_without_query_column(rows) for rows in sets], settings, start)


class DaskXGBClassifier(DaskModel, GPUBoostClassifier):
    _local = GPUBoostClassifier

    @by_position("validate_features base_margin iteration_range")
    def predict_proba(  # type: ignore[override]
        self, X: Any, *, base_margin: Any = None, **options: Any
    ) -> Any:
        return self._map(GPUBoostClassifier.predict_proba, X, base_margin, **options)

    def _encode(
        self, sets: list[Rows], settings: Mapping[str, Any], start: Model | None
    ) -> tuple[list[Rows], Mapping[str, Any], NDArray[Any] | None]:
        if self.class_weight is not None:
            raise ValueError("On Dask, give sample_weight in place of class_weight.")
        distinct = [dask.delayed(_distinct)(part) for part in delayed_parts({"data": sets[0].y})]
        client = usable_client(self.client)
        labels = np.concatenate([own for own in client.compute(distinct, sync=True) if len(own)])
        _, settings, classes = super()._encode([Rows(None, labels)], settings, start)
        encoded = [replace(rows, y=_coded(rows.y, classes)) for rows in sets]
        return encoded, settings, classes


class DaskXGBRFRegressor(DaskXGBRegressor, GPUBoostRFRegressor):
    pass


class DaskXGBRFClassifier(DaskXGBClassifier, GPUBoostRFClassifier):
    pass


def _estimator(kind: type[GPUBoostModel], missing: float, booster: Booster) -> Any:
    local = kind(missing=missing)
    local._booster = booster
    return local


def _without_query_column(rows: Rows) -> Rows:
    if QUERY_COLUMN not in getattr(rows.X, "columns", ()):
        return rows
    if rows.qid is not None:
        raise ValueError('Give queries either as qid or as a column "qid", not both.')
    return replace(rows, X=rows.X.drop(columns=QUERY_COLUMN), qid=rows.X[QUERY_COLUMN])


def _distinct(part: Part) -> NDArray[Any]:
    labels = read_labels(part["data"])
    return find_classes(labels)[0] if len(labels) else labels


def _coded(labels: Any, classes: Any) -> Any:
    each = labels.map_blocks if isinstance(labels, da.Array) else labels.map_partitions
    return each(partial(_codes, classes), meta=_codes(classes, labels._meta))


def _codes(classes: NDArray[Any], labels: Any) -> Any:
    codes = codes_among(read_labels(labels), classes, "y") if len(labels) else np.empty(0)
    codes = codes.astype(np.float64).reshape(labels.shape)
    return with_index(codes, labels) if hasattr(labels, "index") else codes
