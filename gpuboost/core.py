"""The names that scripts import from `xgboost.core`."""

from gpuboost.booster import Booster
from gpuboost.data.external import ExtMemQuantileDMatrix
from gpuboost.data.matrix import DataIter, DMatrix, QuantileDMatrix

XGBoostError = ValueError  # runtime/errors.py makes the errors of other kinds ValueErrors too

__all__ = [
    "Booster",
    "DMatrix",
    "DataIter",
    "ExtMemQuantileDMatrix",
    "QuantileDMatrix",
    "XGBoostError",
]
