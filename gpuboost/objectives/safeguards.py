"""Decides, from each model's training labels, where plain Newton steps would stall or overshoot.

Elsewhere a model keeps XGBoost's gradients and hessians exactly.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from gpuboost.numerics.elementary import Floats
from gpuboost.objectives.labels import LabelledRows
from gpuboost.objectives.residuals import Residuals, row_weights
from gpuboost.params import Params
from gpuboost.params.objectives import Safeguard

# Labels up to this many of the loss's own units leave hessians that min_child_weight=1 suits.
WIDEST_SPAN = 5.0
# Hessians this small, both per row and in all, leave min_child_weight=1 room for hardly a split.
LEAST_MEAN_HESSIAN = 0.01
LEAST_HESSIAN_SUM = 16.0
# The mean deviance of a constant, relative to the labels' scale. Exponential noise has 1.15.
WIDEST_DISPERSION = 3.0
# The most that a damped round takes off a margin. Longer steps leave rows far below their labels,
# from where Newton's steps climb back by only the learning rate.
LONGEST_DAMPED_STEP = 0.15
# Weights within 1/2 are sound at any rate, and shorter ones would undo a high rate.
MOST_CAUTION = 2.0
# A forest takes one step, which must be long enough to reach labels a seventh of the mean.
FOREST_CAUTION = 0.5
# Newton's step is trusted until it is this many times the way to the row's label.
MOST_OVERSHOOT = 16.0
# Nor may a round go this many times that way, if the loss is symmetric: from 2 it swings for ever.
WIDEST_SWING = 1.875
# Rows far from their labels fill min_child_weight=1 when there are this many: a group, not chance.
FAR_ROWS = 10.0
# Hessians are summed in units of 2^-20 of their mean, and rounded up. With a scale further above
# the labels' spread, that unit would let a single outlier fill a leaf.
MOST_SPREADS = 4096.0
# A row this many spreads from its label counts as one row, or a heavy outlier would set its leaf.
OUTLYING_SPREADS = 4.0


def hessian_scales(hessian: Floats, weight: Floats) -> Floats:
    """What brings each tiny total of hessians up to the total weight, and 1 for the others."""
    tiny = (hessian > 0) & (hessian < np.minimum(LEAST_HESSIAN_SUM, LEAST_MEAN_HESSIAN * weight))
    return np.divide(weight, hessian, np.ones_like(weight), where=tiny)


def safeguards(params: Params, means: Floats, sums: Floats) -> tuple[Floats, NDArray[np.bool_]]:
    """`Formula.scales` and which models need caution, in the shape of the mean labels.

    `sums` stacks the loss, gradient, hessian and weight of a constant that predicts those means.
    A scale brings a tiny typical hessian back to 1: reg_lambda and min_child_weight count in
    hessians, so the labels' unit would otherwise decide whether anything is learnt.
    """
    loss, _, hessian, weight = sums
    traits = params.traits
    if traits.safeguard != Safeguard.TINY_HESSIANS:
        of_logs = traits.safeguard == Safeguard.LARGE_LABELS
        span = 1.0 + (means if of_logs else loss / weight / np.square(traits.parameter(params)))
        wide = span > WIDEST_SPAN  # once scaled, reg_lambda no longer damps their steps
        return np.where(wide, span * span if of_logs else span, 1.0), wide
    scales = hessian_scales(hessian, weight)
    return scales, traits.long_steps(params) & (2.0 * loss > WIDEST_DISPERSION * hessian)


def outlier_guards(rows: LabelledRows, scales: Floats, slope: float) -> dict[str, Floats]:
    """Fields of `Formula` for a loss that is linear beyond `slope`."""
    spreads = np.zeros_like(scales)
    if rows.is_weighted or (scales > MOST_SPREADS).any():
        spreads = Residuals(rows, np.full(scales.shape[1], 0.5)).spreads().reshape(scales.shape)
    spreads = np.where(spreads > 0, 1.0 + spreads / slope, np.inf)  # in slopes
    weights = np.broadcast_to(np.maximum(row_weights(rows), 1.0)[:, None], scales.shape)
    means = (rows.weight_totals() / rows.unweighted().weight_totals())[:, None]
    most = (MOST_SPREADS * weights / means).clip(1.0, MOST_SPREADS)  # heavy rows raise that unit
    scales = np.minimum(scales, most * spreads)
    scales = np.where(scales > 1, scales / weights, 1.0)  # heavy weights have scaled it already
    return {
        "scales": scales.ravel(),
        "reaches": (FAR_ROWS * slope * scales * weights).ravel(),
        "weight_caps": np.dstack([OUTLYING_SPREADS * slope * spreads, weights]).reshape(-1, 2),
    }


def cautions(params: Params, cautious: NDArray[np.bool_], rates: Sequence[float]) -> Floats:
    """`Formula.cautions` [members, outputs]: a lower rate needs less for the same longest step."""
    by_member, safeguard = np.array(rates)[:, None], params.traits.safeguard
    if safeguard == Safeguard.TINY_HESSIANS:
        # A whole step, as a forest takes, overshoots however close the labels lie.
        is_whole = params.traits.long_steps(params) & (by_member >= 1)
        least = is_whole * (FOREST_CAUTION if params.num_parallel_tree > 1 else MOST_CAUTION)
        return np.where(cautious, np.minimum(by_member / LONGEST_DAMPED_STEP, MOST_CAUTION), least)
    swings = by_member / WIDEST_SWING * (safeguard == Safeguard.LARGE_ERRORS)
    return np.where(cautious, 1.0, swings.clip(1 / MOST_OVERSHOOT, 1.0))
