"""Objectives in which each margin meets one label."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.contracts.objectives import Formula
from gpuboost.numerics.elementary import Floats, sigmoid
from gpuboost.objectives.base import Loss, Objective, margins_of
from gpuboost.objectives.labels import LabelledRows, warn_of_one_class
from gpuboost.objectives.safeguards import cautions, hessian_scales, outlier_guards, safeguards
from gpuboost.params import Link, Task
from gpuboost.params.objectives import Safeguard

# Stands in for a mean label of 0 (or 1 minus it, for 1), whose margin would be infinite.
RAREST = 1e-6
MOST_STEPS = 100
# A step that promises a smaller share of the loss than this drowns in the loss's rounding.
LOSS_RESOLUTION = 1e-13


class PointwiseLoss(Loss):
    def __init__(self, objective: Objective, rows: LabelledRows) -> None:
        super().__init__(objective, rows)
        backend, traits = self.backend, self.traits
        self._means = rows.means(objective.output_count)
        self._formula = self._true_formula = self._make_formula(traits.parameter(objective.params))
        if traits.undamped is not None:
            self._true_formula = self._make_formula(traits.undamped)
        if traits.safeguard is not None:
            sums = self._sum_losses(self._margins_of_means())
            scales, self._cautious = safeguards(objective.params, self._means, sums)
            guards, weights = {"scales": scales.ravel()}, None
            if traits.safeguard == Safeguard.LARGE_ERRORS:
                guards = outlier_guards(rows, scales, objective.params.huber_slope)
                weights = self.targets.weights
            self._formula = dataclasses.replace(
                self._formula,
                cautions=backend.empty((scales.size,), np.float64),
                weights=weights,
                **{name: backend.upload(values) for name, values in guards.items()},
            )
            self.follow_rates([objective.params.learning_rate] * len(scales))

    def follow_rates(self, rates: Sequence[float]) -> None:
        if self._formula.cautions is not None:
            needed = cautions(self.objective.params, self._cautious, rates)
            self.backend.upload(needed.ravel(), self._formula.cautions)

    def write_gradients(self, margins: Array, round_counter: Array, gradients: Array) -> None:
        labels = self.targets.labels
        self.backend.objectives.write_gradients(self._formula, labels, margins, gradients)

    def _make_formula(self, parameter: float | Sequence[float]) -> Formula:
        parameters = np.full(self.objective.output_count, parameter, np.float64)
        is_scaled = "scale_pos_weight" in self.traits.uses
        positive_weight = self.objective.params.scale_pos_weight if is_scaled else 1.0
        assert self.traits.loss is not None
        return Formula(self.traits.loss, self.backend.upload(parameters), positive_weight)

    def _check_learnable(self) -> None:
        is_constant = (self._means == 0) | (self._means == 1)
        if self.traits.task == Task.BINARY and is_constant.any():
            output = np.flatnonzero(is_constant.any(axis=0))[0]
            column = f" in column {output}" if is_constant.shape[1] > 1 else ""
            warn_of_one_class(is_constant[:, output], column)

    def _margins_of_means(self) -> Floats:
        """Intercepts [members, outputs] at which the mean margin predicts the mean label."""
        start = margins_of(self.traits.scale, self._finite_means())
        if (base_margin := self.targets.base_margin) is None:
            return start
        offsets = dataclasses.replace(self.targets, labels=base_margin)
        return start - dataclasses.replace(self.rows, targets=offsets).means(len(base_margin))

    def _finite_means(self) -> Floats:
        """The mean labels, with a stand-in for each whose margin would be infinite."""
        means, logistic = self._means, self.traits.scale == Link.SIGMOID
        if logistic or self.traits.scale == Link.EXP:
            means = np.where(means == 0.0, RAREST, means)
        return np.where(logistic & (means == 1.0), 1.0 - RAREST, means)

    def _fit_intercepts(self) -> Floats:
        start = self._margins_of_means()
        if self.targets.base_margin is None:
            if self._formula.positive_weight == 1.0:
                if self.traits.least_at_mean:
                    return start
            elif self.traits.scale == Link.SIGMOID:  # XGBoost's choice: one Newton step from 0
                _, gradient, hessian, _ = self._sum_losses(np.zeros_like(start))
                return np.asarray(-gradient / hessian)
        best = minimise(lambda point: self._sum_losses(point)[:3], start)
        # Where the best margin is infinite, the stand-in stays.
        return np.where(self._finite_means() == self._means, best, start)

    def _sum_losses(self, intercepts: Floats) -> Floats:
        """Loss, gradient, hessian and weight: [4, members, outputs]."""
        shifts = self.backend.upload(intercepts.ravel())
        stage, formula = self.backend.objectives, self._true_formula
        totals = self.rows.total(
            (intercepts.size, 4), lambda sums: stage.sum_losses(formula, self.targets, shifts, sums)
        )
        return totals.T.reshape(4, *intercepts.shape)


class StepLoss(PointwiseLoss):
    def _fit_intercepts(self) -> Floats:
        """XGBoost's choice: the commoner class, 0 or 1, taken as a margin."""
        return np.where(self._means > 0.5, float(self.targets.base_margin is None), 0.0)


class StackedLoss(PointwiseLoss):
    """Outputs that cannot cross, since each but the first is a positive gap above the last."""

    def __init__(self, objective: Objective, rows: LabelledRows) -> None:
        super().__init__(objective, rows)
        if objective.output_count > 1 and self.targets.base_margin is None:
            slopes = sigmoid(self._fit_intercepts())
            slopes[:, 0] = 1.0
            weights = np.broadcast_to(rows.weight_totals()[:, None], slopes.shape)
            scales = hessian_scales(weights * slopes * slopes, weights)
            self._formula = dataclasses.replace(
                self._formula, scales=self.backend.upload(scales.ravel())
            )

    def write_gradients(self, margins: Array, round_counter: Array, gradients: Array) -> None:
        labels = self.targets.labels
        self.backend.objectives.write_stacked_gradients(self._formula, labels, margins, gradients)

    def _fit_intercepts(self) -> Floats:
        """XGBoost's choice: one Newton step from the mean label."""
        if self.targets.base_margin is not None and self.objective.output_count > 1:
            return np.zeros_like(self._means)  # it holds the gaps already
        start = self._margins_of_means()
        _, gradient, hessian, _ = self._sum_losses(start)
        return margins_of(Link.STACKED, np.maximum.accumulate(start - gradient / hessian, axis=1))


def minimise(evaluate: Callable[[Floats], Floats], start: Floats) -> Floats:
    """Newton's method within a trust radius, on a function of each entry.

    `evaluate` stacks their values, slopes and curvatures. No entry's path depends on another's,
    so a member gets the intercept that it would get alone.
    """
    point = start
    state = evaluate(point)
    radius = np.maximum(np.abs(start), 1.0)
    settled = np.zeros(start.shape, np.bool_)
    for _ in range(MOST_STEPS):
        loss, slope, curvature = state
        with np.errstate(all="ignore"):
            step = np.nan_to_num(-slope / np.maximum(curvature, 0.0)).clip(-radius, radius)
            trial = np.where(settled, point, point + step)
            settled |= (trial == point) | (np.abs(step * slope) <= LOSS_RESOLUTION * np.abs(loss))
        point = np.where(settled, trial, point)
        if settled.all():
            break
        trial_state = evaluate(trial)
        better = trial_state[0] < loss
        point = np.where(better, trial, point)
        state = np.where(better, trial_state, state)
        radius = np.abs(step) * np.where(better, 2.0, 0.25)
    return point
