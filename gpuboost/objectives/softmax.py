"""One class out of several."""

import math

import numpy as np

from gpuboost.backends.contracts.memory import Array
from gpuboost.numerics.elementary import Floats, portable_log
from gpuboost.objectives.base import Loss, Objective
from gpuboost.objectives.labels import LabelledRows, warn_of_one_class

SHARE_FLOOR = 1e-6  # added as in XGBoost, so that an absent class has a finite intercept
MOST_SCALINGS = 100
SETTLED_STEP = 1e-7


class SoftmaxLoss(Loss):
    def __init__(self, objective: Objective, rows: LabelledRows) -> None:
        super().__init__(objective, rows)
        self._shares = self.rows.means(objective.output_count, as_classes=True)

    def write_gradients(self, margins: Array, round_counter: Array, gradients: Array) -> None:
        self.backend.objectives.write_softmax_gradients(
            self.objective.output_count, self.targets.labels, margins, gradients
        )

    def _check_learnable(self) -> None:
        warn_of_one_class(np.count_nonzero(self._shares, axis=1) < 2)

    def _fit_intercepts(self) -> Floats:
        wanted = portable_log(self._shares + SHARE_FLOOR)
        intercepts = wanted if self.targets.base_margin is None else self._scale_towards(wanted)
        means = np.array([[math.fsum(member) / len(member)] for member in intercepts.tolist()])
        centred: Floats = intercepts - means
        return centred

    def _scale_towards(self, wanted: Floats) -> Floats:
        """Iterative scaling: shift each class until its mean probability is the wanted one."""
        intercepts = wanted
        moving = np.ones((len(wanted), 1), np.bool_)
        for _ in range(MOST_SCALINGS):
            steps = (
                wanted - portable_log(self._mean_probabilities(intercepts) + SHARE_FLOOR)
            ) * moving
            intercepts = intercepts + steps
            moving &= (np.abs(steps) * self._shares > SETTLED_STEP).any(axis=1, keepdims=True)
            if not moving.any():
                break
        return intercepts

    def _mean_probabilities(self, intercepts: Floats) -> Floats:
        shifts = self.backend.upload(intercepts)
        totals = self.rows.total(
            (*intercepts.shape, 2),
            lambda sums: self.backend.objectives.sum_probabilities(self.targets, shifts, sums),
        )
        return totals[..., 0] / totals[..., 1]
