"""Censored times, from either way of writing them, and a score that can stand in for one."""

import numpy as np

from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.contracts.survival import NO_BOUND
from gpuboost.backends.contracts.targets import Targets
from gpuboost.backends.protocol import Backend
from gpuboost.numerics.elementary import Floats, portable_exp
from gpuboost.params import Params
from gpuboost.params.objectives import Censoring


def time_bounds(targets: Targets, user: str) -> tuple[Array, Array]:
    """The lower and upper bounds [rows]: the matrix's own, or else its two label columns."""
    if targets.bounds is not None:
        return targets.bounds
    if targets.labels.shape[0] != 2:
        raise ValueError(
            f"{user} needs two bounds on each row's time: label_lower_bound and "
            "label_upper_bound, or for an estimator a y of those two columns."
        )
    return targets.labels[0], targets.labels[1]


def times_and_events(lower: Floats, upper: Floats) -> Floats:
    """[2, rows]: an event halfway between finite bounds, or else none up to the lower one."""
    lower, is_event = lower.clip(0), upper < NO_BOUND
    return np.array([np.where(is_event, lower / 2 + upper / 2, lower), is_event])


def censored_labels(backend: Backend, params: Params, targets: Targets) -> Floats:
    """Host [3, rows]: a time, whether it ends in an event, and the hazard ratio known already."""
    margins = np.zeros(targets.row_count)
    if targets.base_margin is not None:
        margins = backend.download(targets.base_margin)[0].clip(-100, 100)
    if params.traits.censoring == Censoring.SIGN:
        labels = backend.download(targets.labels)[0]
        return np.array([np.abs(labels), labels > 0, portable_exp(margins)])
    times, events = times_and_events(*map(backend.download, time_bounds(targets, params.objective)))
    return np.array([times / portable_exp(margins), events, np.ones_like(times)])


def excess_events(labels: Floats, sample: Floats, weights: Floats | None) -> Floats:
    """[1, rows]: each row's events less those expected in its time, its martingale residual.

    Both are `censored_labels`. The hazard is Nelson and Aalen's estimate from the weighted sample.
    """
    weights = np.ones(sample.shape[1]) if weights is None else weights
    order = np.lexsort([weights, *sample[::-1]])
    (times, events, ratios), weights = sample[:, order], weights[order]
    at_risk = (weights * ratios)[::-1].cumsum()[::-1][np.searchsorted(times, times)]
    hazards = np.append(0, (weights * events / at_risk).cumsum())
    expected = labels[2] * hazards[np.searchsorted(times, labels[0], side="right")]
    return np.asarray(labels[1] - expected)[None]
