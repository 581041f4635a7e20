"""Losses of one margin and one label, with their derivatives. Twin: kernels/losses.cuh."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from gpuboost.backends.contracts.objectives import LossKind
from gpuboost.numerics.elementary import Floats, portable_exp, portable_log, sigmoid

PROBABILITY_HESSIAN_FLOOR = 1e-16
LOWEST_LOG_MARGIN = -1.0 + 1e-6

Derivatives: TypeAlias = tuple[Floats, Floats | float]  # gradient, hessian


@dataclass(frozen=True)
class CellLoss:
    parameter: float

    def loss(self, margin: Floats, label: Floats) -> Floats:
        raise NotImplementedError

    def derivatives(self, margin: Floats, label: Floats) -> Derivatives:
        raise NotImplementedError

    def for_training(self, margin: Floats, label: Floats, caution: float) -> Derivatives:
        """What trees are grown from: the derivatives, wherever Newton's step is sound."""
        return self.derivatives(margin, label)


def guarded(derivatives: Derivatives, error: Floats, caution: float) -> Derivatives:
    """A step over 1 / caution times the way to the label gets the secant, which ends on it."""
    gradient, hessian = derivatives
    flat = np.abs(gradient) * caution > hessian * np.abs(error)
    return gradient, np.where(flat, gradient / error, hessian)


def damped(
    derivatives: Derivatives, expected: Floats | float, caution: Floats | float
) -> Derivatives:
    """Raises the hessian where needed to keep a step down within 1 / caution."""
    gradient, hessian = derivatives
    return gradient, np.maximum(hessian, np.maximum(hessian, expected) * caution)


class Squared(CellLoss):
    def loss(self, margin: Floats, label: Floats) -> Floats:
        return (margin - label) * (margin - label) * 0.5

    def derivatives(self, margin: Floats, label: Floats) -> Derivatives:
        return margin - label, 1.0


class SquaredLog(CellLoss):
    def loss(self, margin: Floats, label: Floats) -> Floats:
        error = portable_log((np.maximum(margin, LOWEST_LOG_MARGIN) + 1.0) / (label + 1.0))
        return error * error * 0.5

    def derivatives(self, margin: Floats, label: Floats) -> Derivatives:
        raised = np.maximum(margin, LOWEST_LOG_MARGIN) + 1.0
        error = portable_log(raised / (label + 1.0))
        return error / raised, np.maximum((1.0 - error) / (raised * raised), 0.0)

    def for_training(self, margin: Floats, label: Floats, caution: float) -> Derivatives:
        """A margin with no logarithm is pulled back by the parabola that fits at the label."""
        gradient, hessian = guarded(self.derivatives(margin, label), margin - label, caution)
        lost, at_label = margin < LOWEST_LOG_MARGIN, 1.0 / ((label + 1.0) * (label + 1.0))
        pull = (margin - label) * at_label
        return np.where(lost, pull, gradient), np.where(lost, at_label, hessian)


class PseudoHuber(CellLoss):
    """The parameter is the slope."""

    def stretch(self, error: Floats) -> Floats:
        return np.sqrt(error * error / (self.parameter * self.parameter) + 1.0)

    def loss(self, margin: Floats, label: Floats) -> Floats:
        error = margin - label
        return error * error / (self.stretch(error) + 1.0)

    def derivatives(self, margin: Floats, label: Floats) -> Derivatives:
        error = margin - label
        shrink = 1.0 / self.stretch(error)
        return error * shrink, shrink * shrink * shrink

    def for_training(self, margin: Floats, label: Floats, caution: float) -> Derivatives:
        return guarded(self.derivatives(margin, label), margin - label, caution)


class Pinball(CellLoss):
    """The parameter is alpha. The hessian of 1 only shapes the tree: leaves are refitted."""

    def loss(self, margin: Floats, label: Floats) -> Floats:
        return (margin - label) * self.derivatives(margin, label)[0]

    def derivatives(self, margin: Floats, label: Floats) -> Derivatives:
        return (margin > label) * (1.0 - self.parameter) - (margin < label) * self.parameter, 1.0


class Absolute(CellLoss):
    def loss(self, margin: Floats, label: Floats) -> Floats:
        return np.abs(margin - label)

    def derivatives(self, margin: Floats, label: Floats) -> Derivatives:
        return np.subtract(margin > label, margin < label, dtype=np.float64), 1.0


class Logistic(CellLoss):
    def loss(self, margin: Floats, label: Floats) -> Floats:
        tail = portable_log(portable_exp(-np.abs(margin)) + 1.0)
        return (np.maximum(margin, 0.0) - margin * label) + tail

    def derivatives(self, margin: Floats, label: Floats) -> Derivatives:
        probability = sigmoid(margin)
        return probability - label, np.maximum(
            (1.0 - probability) * probability, PROBABILITY_HESSIAN_FLOOR
        )


class Poisson(CellLoss):
    """The parameter multiplies the hessian; above 1, it damps the steps."""

    def loss(self, margin: Floats, label: Floats) -> Floats:
        return portable_exp(margin) - label * margin

    def derivatives(self, margin: Floats, label: Floats) -> Derivatives:
        mean = portable_exp(margin)
        return mean - label, mean * self.parameter


class Gamma(CellLoss):
    def loss(self, margin: Floats, label: Floats) -> Floats:
        return portable_exp(-margin) * label + (margin - portable_log(label) - 1.0)

    def derivatives(self, margin: Floats, label: Floats) -> Derivatives:
        ratio = portable_exp(-margin) * label
        return 1.0 - ratio, ratio

    def for_training(self, margin: Floats, label: Floats, caution: float) -> Derivatives:
        plain = self.derivatives(margin, label)
        return damped(plain, 1.0, caution) if caution else plain


class Tweedie(CellLoss):
    """The parameter is the variance power. As gamma's, its loss is half the deviance."""

    def loss(self, margin: Floats, label: Floats) -> Floats:
        least = np.where(label > 0.0, self.log_loss(portable_log(label), label), 0.0)
        return self.log_loss(margin, label) - least

    def log_loss(self, margin: Floats, label: Floats) -> Floats:
        power = self.parameter
        rising = portable_exp(margin * (2.0 - power))
        falling = portable_exp(margin * (1.0 - power)) * label
        return rising / (2.0 - power) - falling / (1.0 - power)

    def derivatives(self, margin: Floats, label: Floats) -> Derivatives:
        power = self.parameter
        rising = portable_exp(margin * (2.0 - power))
        falling = portable_exp(margin * (1.0 - power)) * label
        return rising - falling, rising * (2.0 - power) - falling * (1.0 - power)

    def for_training(self, margin: Floats, label: Floats, caution: float) -> Derivatives:
        plain = self.derivatives(margin, label)
        if not caution:
            return plain
        # A zero pulls its margin down without end, so it goes at half the pace.
        own_caution = np.where(label > 0.0, caution, caution * 2.0)
        return damped(plain, portable_exp(margin * (2.0 - self.parameter)), own_caution)


class Hinge(CellLoss):
    """As in XGBoost, a row short of the margin has a hessian of 1, and any other next to none."""

    def loss(self, margin: Floats, label: Floats) -> Floats:
        return np.maximum(1.0 - margin * (label * 2.0 - 1.0), 0.0)

    def derivatives(self, margin: Floats, label: Floats) -> Derivatives:
        sign = label * 2.0 - 1.0
        is_short = margin * sign < 1.0
        return np.where(is_short, -sign, 0.0), np.where(is_short, 1.0, PROBABILITY_HESSIAN_FLOOR)


class Expectile(CellLoss):
    """The parameter is alpha."""

    def loss(self, margin: Floats, label: Floats) -> Floats:
        return (margin - label) * self.derivatives(margin, label)[0] * 0.5

    def derivatives(self, margin: Floats, label: Floats) -> Derivatives:
        weight = np.where(margin >= label, 1.0 - self.parameter, self.parameter)
        return (margin - label) * weight, weight


LOSSES: dict[LossKind, type[CellLoss]] = {
    LossKind.SQUARED: Squared,
    LossKind.SQUARED_LOG: SquaredLog,
    LossKind.PSEUDO_HUBER: PseudoHuber,
    LossKind.PINBALL: Pinball,
    LossKind.ABSOLUTE: Absolute,
    LossKind.LOGISTIC: Logistic,
    LossKind.POISSON: Poisson,
    LossKind.GAMMA: Gamma,
    LossKind.TWEEDIE: Tweedie,
    LossKind.HINGE: Hinge,
    LossKind.EXPECTILE: Expectile,
}
