"""The estimator for numbers, counts and quantiles."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import RegressorMixin
from sklearn.metrics import d2_pinball_score, r2_score

from gpuboost.backends.contracts.survival import NO_BOUND
from gpuboost.backends.select import select_backend
from gpuboost.data.input.target_names import in_target_order
from gpuboost.data.matrix import borrowed_matrix
from gpuboost.metrics import make_metric
from gpuboost.model.model import Model
from gpuboost.objectives import make_objective
from gpuboost.params import Params
from gpuboost.params.objectives import Censoring, objectives_where
from gpuboost.sklearn.base import GPUBoostModel, on_host
from gpuboost.sklearn.rows import Rows


class GPUBoostRegressor(RegressorMixin, GPUBoostModel):  # type: ignore[misc]
    """Boosted trees for one target or several, with the parameters of `XGBRegressor`."""

    _xgboost_class = "XGBRegressor"

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The R² of the predictions; for several quantiles, the mean D² of their pinball loss.

        For censored times or several expectiles, it is minus the objective's own metric.
        """
        booster = self.get_booster()
        params, y = booster.params, in_target_order(y, booster.model.target_names)
        if params.traits.censoring or (
            "expectile_alpha" in params.traits.uses and params.levels[1:]
        ):
            margins = on_host(self.predict(X, output_margin=True))
            return -_own_metric(params, margins, _as_label(y, params.objective), sample_weight)
        labels, predictions, weights = map(on_host, (y, self.predict(X), sample_weight))
        if "quantile_alpha" not in params.traits.uses or len(params.quantile_alpha) == 1:
            return float(r2_score(labels, predictions, sample_weight=weights))
        scores = [
            d2_pinball_score(labels, column, sample_weight=weights, alpha=alpha)
            for alpha, column in zip(params.quantile_alpha, predictions.T, strict=True)
        ]
        return float(sum(scores) / len(scores))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _encode(
        self, sets: list[Rows], settings: Mapping[str, Any], start: Model | None
    ) -> tuple[list[Rows], Mapping[str, Any], NDArray[Any] | None]:
        objective = settings.get("objective")
        return [replace(rows, y=_as_label(rows.y, objective)) for rows in sets], settings, None

    def _settings_of(self, model: Model) -> dict[str, Any]:
        if model.classes is not None:
            raise ValueError("This model is a classifier: load it into a GPUBoostClassifier.")
        return {**super()._settings_of(model), "objective": model.params.objective}


def _as_label(y: Any, objective: str | None) -> Any:
    """A label is finite, so the largest number stands for an infinite bound."""
    if objective not in objectives_where(lambda row: row.censoring == Censoring.BOUNDS):
        return y
    return np.asarray(on_host(y), np.float64).clip(-NO_BOUND, NO_BOUND)


def _own_metric(params: Params, margins: NDArray[Any], y: Any, weights: Any) -> float:
    backend, columns = select_backend("cpu", params.nthread), margins.reshape(len(margins), -1)
    targets = borrowed_matrix(columns, y, weight=weights).targets(backend)
    bound = make_metric(params.traits.metric, params, make_objective(params)).bind(backend, targets)
    bound.measure(backend.upload(columns.T))
    return float(bound.finish(bound.sums)[0])
