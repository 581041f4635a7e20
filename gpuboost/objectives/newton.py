"""Newton's method within a trust radius, for intercepts that have no closed form."""

from collections.abc import Callable

import numpy as np

from gpuboost.numerics.elementary import Floats

MOST_STEPS = 100
# A step that promises a smaller share of the loss than this drowns in the loss's rounding.
LOSS_RESOLUTION = 1e-13


def minimise(evaluate: Callable[[Floats], Floats], start: Floats) -> Floats:
    """Minimise a function of each entry. `evaluate` stacks their values, slopes and curvatures.

    No entry's path depends on another's, so a fold gets the intercept that it would get alone.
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
