"""What training minimises: each objective's labels, intercept, gradients and predictions."""

from gpuboost.objectives.base import Loss, Objective
from gpuboost.objectives.catalogue import make_objective
from gpuboost.objectives.custom import custom_objective

__all__ = ["Loss", "Objective", "custom_objective", "make_objective"]
