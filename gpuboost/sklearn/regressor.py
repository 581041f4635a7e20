"""The estimator for numbers, counts and quantiles."""

from collections.abc import Callable
from typing import Any

from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

from gpuboost.model.model import Model
from gpuboost.sklearn.base import GPUBoostModel, on_host


class GPUBoostRegressor(RegressorMixin, GPUBoostModel):  # type: ignore[misc]
    """Boosted trees for one target or several, with the parameters of `XGBRegressor`."""

    def __init__(
        self, *, objective: str | Callable[..., Any] | None = "reg:squarederror", **kwargs: Any
    ) -> None:
        super().__init__(objective=objective, **kwargs)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The R² of the predictions."""
        predictions = on_host(self.predict(X))
        return float(r2_score(on_host(y), predictions, sample_weight=on_host(sample_weight)))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _settings_of(self, model: Model) -> dict[str, Any]:
        if model.classes is not None:
            raise ValueError("This model is a classifier: load it into a GPUBoostClassifier.")
        return {**super()._settings_of(model), "objective": model.params.objective}
