"""Evaluation metrics, weighted and computed where the margins are."""

from gpuboost.metrics.base import Meter, Metric
from gpuboost.metrics.catalogue import make_metric

__all__ = ["Meter", "Metric", "make_metric"]
