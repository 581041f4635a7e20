"""Evaluation metrics, weighted and computed where the margins are."""

from gpuboost.metrics.base import Accumulator, Metric
from gpuboost.metrics.catalogue import make_metric

__all__ = ["Accumulator", "Metric", "make_metric"]
