"""The names that scripts import from `xgboost.core`."""

from gpuboost.booster import Booster
from gpuboost.data.matrix import DataIter, DMatrix, QuantileDMatrix

XGBoostError = ValueError

__all__ = ["Booster", "DMatrix", "DataIter", "QuantileDMatrix", "XGBoostError"]
