"""The names that scripts import from `xgboost.core`."""

from gpuboost.booster import Booster
from gpuboost.data.matrix import DataIter, DMatrix
from gpuboost.data.quantile_matrix import ExtMemQuantileDMatrix, QuantileDMatrix

XGBoostError = ValueError  # runtime/errors.py makes the errors of other kinds ValueErrors too

__all__ = [
    "Booster",
    "DMatrix",
    "DataIter",
    "ExtMemQuantileDMatrix",
    "QuantileDMatrix",
    "XGBoostError",
]
