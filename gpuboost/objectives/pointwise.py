"""Objectives in which each margin meets one label."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.contracts.objectives import Formula, Link, LossKind
from gpuboost.backends.contracts.targets import Targets
from gpuboost.backends.contracts.workers import Workers
from gpuboost.backends.protocol import Backend
from gpuboost.numerics.elementary import Floats
from gpuboost.objectives.base import Loss, Objective, margins_of
from gpuboost.objectives.labels import LabelledRows
from gpuboost.objectives.newton import minimise
from gpuboost.objectives.safeguards import GUARDED, safeguards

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
        if kind in GUARDED:
            sums = self._sum_losses(self._margins_of_means())
            scales, cautious = safeguards(kind, objective.params, self._means, sums)
            self._formula = dataclasses.replace(
                self._formula,
                scales=backend.upload(scales.ravel()),
                cautious=backend.upload(cautious.ravel().astype(np.uint8)),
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

    def _margins_of_means(self) -> Floats:
        """Intercepts [folds, outputs] at which the mean margin predicts the mean label."""
        logistic = self._formula.kind == LossKind.LOGISTIC
        start = margins_of(Link.SIGMOID if logistic else self.objective.link, self._finite_means())
        if (base_margin := self.targets.base_margin) is None:
            return start
        offsets = dataclasses.replace(self.targets, labels=base_margin)
        return start - dataclasses.replace(self.rows, targets=offsets).means(len(base_margin))

    def _finite_means(self) -> Floats:
        """The mean labels, with a stand-in for each whose margin would be infinite."""
        means, logistic = self._means, self._formula.kind == LossKind.LOGISTIC
        if logistic or self.objective.link == Link.EXP:
            means = np.where(means == 0.0, RAREST, means)
        return np.where(logistic & (means == 1.0), 1.0 - RAREST, means)

    def _fit_intercepts(self) -> Floats:
        kind, start = self._formula.kind, self._margins_of_means()
        if self.targets.base_margin is None:
            if self._formula.positive_weight == 1.0:
                if kind in LEAST_AT_MEAN:
                    return start
            elif kind == LossKind.LOGISTIC:  # XGBoost's choice: one Newton step from 0
                _, gradient, hessian, _ = self._sum_losses(np.zeros_like(start))
                return np.asarray(-gradient / hessian)
        best = minimise(lambda point: self._sum_losses(point)[:3], start)
        # Where the best margin is infinite, the stand-in stays.
        return np.where(self._finite_means() == self._means, best, start)

    def _sum_losses(self, intercepts: Floats) -> Floats:
        """Loss, gradient, hessian and weight: [4, folds, outputs]."""
        shifts = self.backend.upload(intercepts.ravel())
        stage, formula = self.backend.objectives, self._true_formula
        totals = self.rows.total(
            (intercepts.size, 4), lambda sums: stage.sum_losses(formula, self.targets, shifts, sums)
        )
        return totals.T.reshape(4, *intercepts.shape)
