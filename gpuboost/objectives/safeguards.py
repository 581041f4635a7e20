"""Decides, from each model's training labels, where plain Newton steps would stall or overshoot.

Elsewhere a model keeps XGBoost's gradients and hessians exactly.
"""

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.objectives import LossKind
from gpuboost.numerics.elementary import Floats
from gpuboost.params import Params

GUARDED = (
    LossKind.SQUARED_LOG,
    LossKind.PSEUDO_HUBER,
    LossKind.POISSON,
    LossKind.GAMMA,
    LossKind.TWEEDIE,
)
# Labels up to this many of the loss's own units leave hessians that min_child_weight=1 suits.
WIDEST_SPAN = 5.0
# Hessians this small, both per row and in all, leave min_child_weight=1 room for hardly a split.
LEAST_MEAN_HESSIAN = 0.01
LEAST_HESSIAN_SUM = 16.0
# The mean deviance of a constant, relative to the labels' scale. Exponential noise has 1.15.
WIDEST_DISPERSION = 3.0
# Up to this variance power, no Tweedie step is beyond 2.
SAFE_POWER = 1.5
# A learning rate up to this shortens gamma's steps enough, and damping them too would stall.
SAFE_LEARNING_RATE = 0.05


def safeguards(
    kind: LossKind, params: Params, means: Floats, sums: Floats
) -> tuple[Floats, NDArray[np.bool_]]:
    """`Formula.scales` and `Formula.cautious`, in the shape of the mean labels.

    `sums` stacks the loss, gradient, hessian and weight of a constant that predicts those means.
    A scale brings a tiny typical hessian back to 1: reg_lambda and min_child_weight count in
    hessians, so the labels' unit would otherwise decide whether anything is learnt.
    """
    loss, _, hessian, weight = sums
    if kind in (LossKind.SQUARED_LOG, LossKind.PSEUDO_HUBER):
        of_logs = kind == LossKind.SQUARED_LOG
        span = 1.0 + (means if of_logs else loss / weight / np.square(params.huber_slope))
        wide = span > WIDEST_SPAN  # once scaled, reg_lambda no longer damps their steps
        return np.where(wide, span * span if of_logs else span, 1.0), wide
    tiny = (hessian > 0) & (hessian < np.minimum(LEAST_HESSIAN_SUM, LEAST_MEAN_HESSIAN * weight))
    long_steps = (kind == LossKind.GAMMA and params.learning_rate > SAFE_LEARNING_RATE) or (
        kind == LossKind.TWEEDIE and params.tweedie_variance_power > SAFE_POWER
    )
    scales = np.divide(weight, hessian, np.ones_like(weight), where=tiny)
    return scales, long_steps & (2.0 * loss > WIDEST_DISPERSION * hessian)
