"""Evaluation metrics, weighted and computed where the margins are."""

from gpuboost.boosting.metrics.base import Meter, Metric
from gpuboost.boosting.metrics.catalogue import make_metric

__all__ = ["Meter", "Metric", "make_metric"]
