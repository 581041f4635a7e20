"""Absolute and quantile error: signs of residuals shape a tree, and quantiles fill its leaves."""

from collections.abc import Sequence

import numpy as np

from gpuboost.backends.contracts.growth import GrowthState
from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.contracts.objectives import LossKind
from gpuboost.backends.contracts.quantiles import QuantileSettings
from gpuboost.backends.contracts.targets import Targets
from gpuboost.backends.contracts.workers import Workers
from gpuboost.backends.cpu.elementary import Floats
from gpuboost.backends.protocol import Backend
from gpuboost.boosting.objectives.base import Objective
from gpuboost.boosting.objectives.pointwise import PointwiseLoss

REFINEMENTS = 3  # each search finds a float32's 24 bits more of the intercept


class QuantileLoss(PointwiseLoss):
    refits_leaves = True

    def __init__(
        self,
        objective: Objective,
        backend: Backend,
        targets: Targets,
        workers: Workers,
        *,
        kind: LossKind,
        alpha: float | Sequence[float],
    ) -> None:
        super().__init__(objective, backend, targets, workers, kind=kind, parameter=alpha)
        alphas = np.full(objective.output_count, alpha, np.float64)
        weighted = any(workers.gather(targets.weights is not None))
        scales = self.rows.weight_scales() if weighted else np.ones(targets.fold_count)
        settings = QuantileSettings(alphas, scales, workers.all_reduce)
        self._quantiles = backend.objectives.quantiles(targets, settings)

    def refit_leaves(self, state: GrowthState, margins: Array) -> None:
        self._quantiles.refit(state, margins)

    def _fit_intercepts(self) -> Floats:
        intercepts = np.zeros(self.targets.fold_count * self.objective.output_count)
        for _ in range(REFINEMENTS):
            corrections = self._quantiles.of_all_rows(intercepts)
            if not np.isfinite(corrections).all():
                raise ValueError(f"{self.objective.name} needs labels below 3e38. Scale them down.")
            if not corrections.any():
                break
            intercepts += corrections
        return intercepts.reshape(self.targets.fold_count, -1)
