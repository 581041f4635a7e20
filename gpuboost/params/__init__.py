"""Validated, frozen settings under XGBoost's names."""

from gpuboost.params.names import suggestion
from gpuboost.params.objectives import OBJECTIVES, Link, Task
from gpuboost.params.settings import MAX_BIN, MAX_CLASSES, Params, Settings

__all__ = [
    "MAX_BIN",
    "MAX_CLASSES",
    "OBJECTIVES",
    "Link",
    "Params",
    "Settings",
    "Task",
    "suggestion",
]
