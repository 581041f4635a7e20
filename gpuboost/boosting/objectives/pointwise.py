"""Objectives in which each margin meets one label."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.contracts.objectives import Formula, Link, LossKind
from gpuboost.backends.contracts.targets import Targets
from gpuboost.backends.contracts.workers import Workers
from gpuboost.backends.cpu.elementary import Floats
from gpuboost.backends.protocol import Backend
from gpuboost.boosting.labels import LabelledRows
from gpuboost.boosting.objectives.base import Loss, Objective, margins_of
from gpuboost.boosting.objectives.newton import minimise

# Stands in for a mean label of 0 (or 1 minus it, for 1), whose margin would be infinite.
RAREST = 1e-6
# With no base margin, these are least where the prediction is the mean label.
LEAST_AT_MEAN = (
    LossKind.SQUARED,
    LossKind.LOGISTIC,
    LossKind.POISSON,
    LossKind.GAMMA,
    LossKind.TWEEDIE,
)
SCALE_POSITIVES = (LossKind.SQUARED, LossKind.LOGISTIC, LossKind.GAMMA)  # as in XGBoost


class PointwiseLoss(Loss):
    """`undamped` is the parameter that makes the hessian the true one, where training's is not."""

    def __init__(
        self,
        objective: Objective,
        backend: Backend,
        targets: Targets,
        workers: Workers,
        *,
        kind: LossKind,
        parameter: float | Sequence[float] = 0.0,
        undamped: float | None = None,
    ) -> None:
        super().__init__(objective, backend, targets, workers)
        self.rows = LabelledRows(backend, targets, workers)
        self.rows.check(objective.domain, objective.name)
        self._means = self.rows.means(objective.output_count)
        self._formula = self._make_formula(kind, parameter)
        self._true_formula = (
            self._formula if undamped is None else self._make_formula(kind, undamped)
        )

    def write_gradients(self, margins: Array, round_counter: Array, gradients: Array) -> None:
        labels = self.targets.labels
        self.backend.objectives.write_gradients(self._formula, labels, margins, gradients)

    def _make_formula(self, kind: LossKind, parameter: float | Sequence[float]) -> Formula:
        parameters = np.full(self.objective.output_count, parameter, np.float64)
        positive_weight = self.objective.params.scale_pos_weight if kind in SCALE_POSITIVES else 1.0
        return Formula(kind, self.backend.upload(parameters), positive_weight)

    def _check_learnable(self) -> None:
        means = self._means
        if self.objective.name.startswith("binary:") and (not means.any() or (means == 1).all()):
            raise ValueError(
                f"{self.objective.name} needs two classes, but there is only one class: every "
                f"label of a row with weight is {means.flat[0]:g}."
            )

    def _fit_intercepts(self) -> Floats:
        kind, base_margin = self._formula.kind, self.targets.base_margin
        link = Link.SIGMOID if kind == LossKind.LOGISTIC else self.objective.link
        means = self._means
        if link != Link.IDENTITY:
            means = np.where(means == 0.0, RAREST, means)
        if link == Link.SIGMOID:
            means = np.where(means == 1.0, 1.0 - RAREST, means)
        start = margins_of(link, means)
        if base_margin is not None:
            offsets = dataclasses.replace(self.targets, labels=base_margin)
            start = start - dataclasses.replace(self.rows, targets=offsets).means(len(base_margin))
        elif self._formula.positive_weight != 1.0:
            if kind == LossKind.LOGISTIC:  # XGBoost's choice: one Newton step from 0
                _, gradient, hessian = self._sum_losses(np.zeros_like(start))
                return np.asarray(-gradient / hessian)
        elif kind in LEAST_AT_MEAN:
            return start
        # Where the best margin is infinite, the stand-in stays.
        return np.where(means == self._means, minimise(self._sum_losses, start), start)

    def _sum_losses(self, intercepts: Floats) -> Floats:
        shifts = self.backend.upload(intercepts.ravel())
        stage, formula = self.backend.objectives, self._true_formula
        totals = self.rows.total(
            (intercepts.size, 4), lambda sums: stage.sum_losses(formula, self.targets, shifts, sums)
        )
        return totals.T[:3].reshape(3, *intercepts.shape)
