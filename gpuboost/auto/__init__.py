"""Estimators with nothing to tune: a portfolio of settings, cross-validated and blended."""

from gpuboost.auto.estimators import AutoClassifier, AutoModel, AutoRegressor

__all__ = ["AutoClassifier", "AutoModel", "AutoRegressor"]
