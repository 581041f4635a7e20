"""Gradient-boosted trees for NVIDIA GPUs, under XGBoost's API."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gpuboost import callback
    from gpuboost.auto import AutoClassifier, AutoRegressor
    from gpuboost.booster import Booster
    from gpuboost.config import build_info, config_context, get_config, set_config
    from gpuboost.data.matrix import DataIter, DMatrix
    from gpuboost.data.quantile_matrix import ExtMemQuantileDMatrix, QuantileDMatrix
    from gpuboost.explain.candidates import plot_split_candidates, split_candidates
    from gpuboost.explain.explanation import shap_explanation
    from gpuboost.explain.plots import (
        plot_importance,
        plot_learning_curve,
        plot_tree,
        to_graphviz,
        to_mermaid,
    )
    from gpuboost.objectives.custom import on_device
    from gpuboost.sklearn import (
        GPUBoostClassifier,
        GPUBoostModel,
        GPUBoostRanker,
        GPUBoostRegressor,
        GPUBoostRFClassifier,
        GPUBoostRFRegressor,
        XGBClassifier,
        XGBModel,
        XGBRanker,
        XGBRegressor,
        XGBRFClassifier,
        XGBRFRegressor,
    )
    from gpuboost.sklearn.search import SearchCV
    from gpuboost.training import cv, cv_many, train
    from gpuboost.training.memory import MemoryEstimate, estimate_memory, memory_limit

__version__ = "0.2.0"

__all__ = [
    "AutoClassifier",
    "AutoRegressor",
    "Booster",
    "DMatrix",
    "DataIter",
    "ExtMemQuantileDMatrix",
    "GPUBoostClassifier",
    "GPUBoostModel",
    "GPUBoostRFClassifier",
    "GPUBoostRFRegressor",
    "GPUBoostRanker",
    "GPUBoostRegressor",
    "MemoryEstimate",
    "QuantileDMatrix",
    "SearchCV",
    "XGBClassifier",
    "XGBModel",
    "XGBRFClassifier",
    "XGBRFRegressor",
    "XGBRanker",
    "XGBRegressor",
    "build_info",
    "callback",
    "config_context",
    "cv",
    "cv_many",
    "estimate_memory",
    "get_config",
    "memory_limit",
    "on_device",
    "plot_importance",
    "plot_learning_curve",
    "plot_split_candidates",
    "plot_tree",
    "set_config",
    "shap_explanation",
    "split_candidates",
    "to_graphviz",
    "to_mermaid",
    "train",
]

# Each name loads on first use, so that serving a model never imports scikit-learn or matplotlib.
_SUBMODULES = ("callback", "core", "dask", "plotting", "sklearn", "training")
_MODULE_OF = {
    "Booster": "booster",
    "SearchCV": "sklearn.search",
    "on_device": "objectives.custom",
    "shap_explanation": "explain.explanation",
    **dict.fromkeys(("AutoClassifier", "AutoRegressor"), "auto"),
    **dict.fromkeys(("DMatrix", "DataIter"), "data.matrix"),
    **dict.fromkeys(("ExtMemQuantileDMatrix", "QuantileDMatrix"), "data.quantile_matrix"),
    **dict.fromkeys(("MemoryEstimate", "estimate_memory", "memory_limit"), "training.memory"),
    **dict.fromkeys(("build_info", "config_context", "get_config", "set_config"), "config"),
    **dict.fromkeys(("cv", "cv_many", "train"), "training"),
    **dict.fromkeys(("plot_importance", "plot_learning_curve", "plot_tree"), "explain.plots"),
    **dict.fromkeys(("to_graphviz", "to_mermaid"), "explain.plots"),
    **dict.fromkeys(("plot_split_candidates", "split_candidates"), "explain.candidates"),
    **{name: "sklearn" for name in __all__ if name.startswith(("GPUBoost", "XGB"))},
}


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return importlib.import_module(f"gpuboost.{name}")
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'gpuboost' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"gpuboost.{_MODULE_OF[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
