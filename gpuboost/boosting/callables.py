"""Where estimators pickled by version 0.1.0 look for `on_device`."""

from gpuboost.objectives.custom import on_device

__all__ = ["on_device"]
