"""Training and prediction on a Dask cluster, under the names of `xgboost.dask`."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if find_spec("distributed") is None:
    raise ImportError('gpuboost.dask needs Dask: pip install "gpuboost-trees[dask]"')

from gpuboost.dask.matrix import DaskDMatrix, DaskQuantileDMatrix
from gpuboost.dask.prediction import inplace_predict, predict
from gpuboost.dask.training import train

if TYPE_CHECKING:
    from gpuboost.dask.estimators import (
        DaskXGBClassifier,
        DaskXGBRanker,
        DaskXGBRegressor,
        DaskXGBRFClassifier,
        DaskXGBRFRegressor,
    )

__all__ = [
    "DaskDMatrix",
    "DaskQuantileDMatrix",
    "DaskXGBClassifier",
    "DaskXGBRFClassifier",
    "DaskXGBRFRegressor",
    "DaskXGBRanker",
    "DaskXGBRegressor",
    "inplace_predict",
    "predict",
    "train",
]


def __getattr__(name: str) -> Any:
    """The estimators load on first use, so that workers need not import scikit-learn."""
    if name not in __all__:
        raise AttributeError(f"module 'gpuboost.dask' has no attribute {name!r}")
    return getattr(import_module("gpuboost.dask.estimators"), name)
