"""Validated, frozen settings under XGBoost's names."""

from gpuboost.params.names import OBJECTIVES, suggestion
from gpuboost.params.settings import MAX_BIN, MAX_CLASSES, Params, Settings

__all__ = ["MAX_BIN", "MAX_CLASSES", "OBJECTIVES", "Params", "Settings", "suggestion"]
