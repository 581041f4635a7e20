"""Evaluation metrics, weighted and computed where the margins are."""

from gpuboost.metrics.accumulators import Accumulator
from gpuboost.metrics.catalogue import Metric, make_metric

__all__ = ["Accumulator", "Metric", "make_metric"]
