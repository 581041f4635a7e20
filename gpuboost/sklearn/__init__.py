"""scikit-learn estimators, also under XGBoost's names."""

from gpuboost.sklearn.base import GPUBoostModel
from gpuboost.sklearn.classifier import GPUBoostClassifier
from gpuboost.sklearn.ranker import GPUBoostRanker
from gpuboost.sklearn.regressor import GPUBoostRegressor

XGBModel = GPUBoostModel
XGBRegressor = GPUBoostRegressor
XGBClassifier = GPUBoostClassifier
XGBRanker = GPUBoostRanker

__all__ = [
    "GPUBoostClassifier",
    "GPUBoostModel",
    "GPUBoostRanker",
    "GPUBoostRegressor",
    "XGBClassifier",
    "XGBModel",
    "XGBRanker",
    "XGBRegressor",
]
