"""Random forests: one round of `n_estimators` trees, each on its own sample."""

from typing import Any

from gpuboost.booster import ModelSource
from gpuboost.callback import TrainingCallback
from gpuboost.params import Params
from gpuboost.runtime.positional import by_position
from gpuboost.sklearn.base import GPUBoostModel
from gpuboost.sklearn.classifier import GPUBoostClassifier
from gpuboost.sklearn.regressor import GPUBoostRegressor

POSITIONS = "learning_rate subsample colsample_bynode reg_lambda"


class ForestModel(GPUBoostModel):
    """XGBoost's defaults for a forest, and its meaning of `n_estimators`."""

    @by_position(POSITIONS)
    def __init__(
        self,
        *,
        learning_rate: float | None = 1.0,
        subsample: float | None = 0.8,
        colsample_bynode: float | None = 0.8,
        reg_lambda: float | None = 1e-5,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            learning_rate=learning_rate,
            subsample=subsample,
            colsample_bynode=colsample_bynode,
            reg_lambda=reg_lambda,
            **kwargs,
        )

    def get_num_boosting_rounds(self) -> int:
        return 1

    def get_xgb_params(self) -> dict[str, Any]:
        settings, trees = super().get_xgb_params(), super().get_num_boosting_rounds()
        if self.n_estimators is None:
            return {"num_parallel_tree": trees, **settings}
        if settings.setdefault("num_parallel_tree", trees) != trees:
            raise ValueError("n_estimators and num_parallel_tree both size a forest: give one.")
        return settings

    def load_model(self, fname: ModelSource) -> None:
        self.n_estimators = None
        super().load_model(fname)
        self.num_parallel_tree = None
        self.n_estimators = self.get_booster().params.num_parallel_tree

    def _callbacks(self, params: Params, verbose: bool | int) -> list[TrainingCallback]:
        if self.early_stopping_rounds or self.callbacks:
            raise NotImplementedError(
                "A forest is one round, so it has no early_stopping_rounds or callbacks. To boost "
                "forests, give num_parallel_tree to XGBRegressor or XGBClassifier."
            )
        return super()._callbacks(params, verbose)


class GPUBoostRFRegressor(ForestModel, GPUBoostRegressor):
    """A random forest for numbers, with the parameters of `XGBRFRegressor`."""


class GPUBoostRFClassifier(ForestModel, GPUBoostClassifier):
    """A random forest for labels of any type, with the parameters of `XGBRFClassifier`."""

    @by_position(POSITIONS)
    def __init__(self, *, class_weight: Any = None, **kwargs: Any) -> None:
        super().__init__(class_weight=class_weight, **kwargs)


class XGBRFRegressor(GPUBoostRFRegressor):
    """`GPUBoostRFRegressor` under XGBoost's name."""


class XGBRFClassifier(GPUBoostRFClassifier):
    """`GPUBoostRFClassifier` under XGBoost's name."""
