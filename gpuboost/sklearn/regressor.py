"""The estimator for numbers, counts and quantiles."""

from typing import Any

from sklearn.base import RegressorMixin
from sklearn.metrics import d2_pinball_score, r2_score

from gpuboost.model.model import Model
from gpuboost.sklearn.base import GPUBoostModel, on_host


class GPUBoostRegressor(RegressorMixin, GPUBoostModel):  # type: ignore[misc]
    """Boosted trees for one target or several, with the parameters of `XGBRegressor`."""

    _xgboost_class = "XGBRegressor"

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The R² of the predictions; for several quantiles, the mean D² of their pinball loss."""
        labels, predictions, weights = map(on_host, (y, self.predict(X), sample_weight))
        params = self.get_booster().params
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

    def _settings_of(self, model: Model) -> dict[str, Any]:
        if model.classes is not None:
            raise ValueError("This model is a classifier: load it into a GPUBoostClassifier.")
        return {**super()._settings_of(model), "objective": model.params.objective}
