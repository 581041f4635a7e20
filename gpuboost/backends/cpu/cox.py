"""Cox's partial likelihood, with Breslow's rule for ties. Twin: kernels/cox.cu."""

import numpy as np

from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.contracts.survival import EventSteps
from gpuboost.backends.contracts.targets import Targets
from gpuboost.backends.cpu.losses import PROBABILITY_HESSIAN_FLOOR
from gpuboost.backends.cpu.sums import weighted_sums
from gpuboost.numerics.elementary import Floats, flushed, portable_exp, portable_log

LARGEST_MARGIN = 150.0  # the square of its exponential leaves room for weights


class CpuRiskSets:
    def __init__(self, steps: EventSteps, targets: Targets) -> None:
        self._steps = steps
        self._rows = rows = np.flatnonzero(steps.of_row >= 0)
        self._step_of_row = steps.of_row[rows].astype(np.intp)
        self._is_event = targets.labels[0, rows] > 0.0
        self._weights = np.ones(len(rows)) if targets.weights is None else targets.weights[rows]

    @np.errstate(all="ignore")
    def write_gradients(self, margins: Array, gradients: Array) -> None:
        ratios = portable_exp(self._bounded(margins))
        risks = ratios * self._weights
        risk_sets = self._risk_sets(risks)
        hazards = self._steps.events / risk_sets
        expected = ratios * self._running_sums(hazards)[self._step_of_row]
        squares = self._running_sums(hazards / risk_sets)[self._step_of_row]
        hessians = expected - risks * squares * ratios
        gradients[:] = 0.0, PROBABILITY_HESSIAN_FLOOR
        gradients[self._rows, 0] = flushed(expected - self._is_event)
        gradients[self._rows, 1] = np.maximum(hessians, PROBABILITY_HESSIAN_FLOOR)

    @np.errstate(all="ignore")
    def sum_losses(self, margins: Array, sums: Array) -> None:
        margins = self._bounded(margins)
        logs = portable_log(self._risk_sets(portable_exp(margins) * self._weights))
        losses = logs[self._step_of_row] - margins
        sums += weighted_sums([losses], self._weights, self._is_event.view(np.uint8))

    def _bounded(self, margins: Floats) -> Floats:
        return margins[self._rows].clip(-LARGEST_MARGIN, LARGEST_MARGIN)

    def _risk_sets(self, risks: Floats) -> Floats:
        """[steps]: the total risk of the rows that last at least as long."""
        steps, units = self._step_of_row, self._steps.units
        largest, totals = np.zeros(len(units)), np.zeros(len(units), np.int64)
        np.maximum.at(largest, steps, risks)
        np.add.at(totals, steps, (risks / largest[steps] * units[steps]).astype(np.int64))
        return self._running_sums((totals / units * largest)[::-1])[::-1]

    def _running_sums(self, values: Floats) -> Floats:
        """Within runs, and then across them, as the kernels add."""
        run = self._steps.run
        sums = np.append(values, np.zeros(-len(values) % run)).reshape(-1, run).cumsum(axis=1)
        sums[1:] += sums[:-1, -1:].cumsum(axis=0)
        return sums.ravel()[: len(values)]
