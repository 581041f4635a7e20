"""scikit-learn estimators, also under XGBoost's names."""

from gpuboost.sklearn.base import GPUBoostModel
from gpuboost.sklearn.classifier import GPUBoostClassifier
from gpuboost.sklearn.forests import (
    GPUBoostRFClassifier,
    GPUBoostRFRegressor,
    XGBRFClassifier,
    XGBRFRegressor,
)
from gpuboost.sklearn.ranker import GPUBoostRanker
from gpuboost.sklearn.regressor import GPUBoostRegressor

XGBModel = GPUBoostModel


# Classes of their own, since `make_pipeline` names a step after its class.
class XGBRegressor(GPUBoostRegressor):
    """`GPUBoostRegressor` under XGBoost's name."""


class XGBClassifier(GPUBoostClassifier):
    """`GPUBoostClassifier` under XGBoost's name."""


class XGBRanker(GPUBoostRanker):
    """`GPUBoostRanker` under XGBoost's name."""


__all__ = [
    "GPUBoostClassifier",
    "GPUBoostModel",
    "GPUBoostRFClassifier",
    "GPUBoostRFRegressor",
    "GPUBoostRanker",
    "GPUBoostRegressor",
    "XGBClassifier",
    "XGBModel",
    "XGBRFClassifier",
    "XGBRFRegressor",
    "XGBRanker",
    "XGBRegressor",
]
