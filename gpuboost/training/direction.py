"""Whether a user's metric rises or falls as predictions get better, found by trying it."""

import math
import warnings
from collections.abc import Callable, Iterator

import numpy as np

from gpuboost.backends.contracts.objectives import Link
from gpuboost.numerics.elementary import Floats
from gpuboost.objectives.base import Objective, margins_of

# Trial predictions move this far towards the mean label, since many metrics refuse exactly 0 or 1.
SOFTENING = 1e-6


def metric_rises(
    score: Callable[[Floats], float], labels: Floats, objective: Objective
) -> bool | None:
    """Compare the score of the true labels with those of poor predictions; None if all are equal.

    `score` takes margins [outputs, rows], and `labels` is [rows] or [rows, targets].
    """
    trials = _trial_predictions(labels, objective)
    on_average = None
    for margins in _as_margins(trials, objective.link):
        true, *poor = (_tried(score, each) for each in margins)
        leads = [
            true - other
            for other in poor
            if not (math.isnan(true - other) or math.isclose(true, other))
        ]
        if len({lead > 0 for lead in leads}) == 1:
            return leads[0] > 0
        if leads and on_average is None:  # such as a gap in coverage, which a constant can close
            on_average = sum(leads) > 0
    return on_average


def _trial_predictions(labels: Floats, objective: Objective) -> Floats:
    """[4, outputs, rows]: the labels, the labels shuffled, a low constant and a high one."""
    shape = (objective.output_count, len(labels))
    if objective.link in (Link.SOFTMAX, Link.ARGMAX):
        true = (labels == np.arange(shape[0])[:, None]).astype(np.float64)
    else:
        true = np.broadcast_to(labels.T, shape)
    low, high = true.min(), true.max()
    if low == high:
        low, high = min(low, 0.0), max(high, 1.0)
    shuffled = true[:, np.random.default_rng(0).permutation(len(labels))]
    trials = np.stack([true, shuffled, np.full(shape, low), np.full(shape, high)])
    return np.asarray(trials + SOFTENING * (trials.mean() - trials))


def _as_margins(predictions: Floats, link: Link) -> Iterator[Floats]:
    """On the objective's scale first. With a custom objective, the metric may assume another."""
    own = {Link.SOFTMAX: Link.EXP, Link.ARGMAX: Link.EXP, Link.SORTED: Link.IDENTITY}.get(
        link, link
    )
    fits = {
        Link.IDENTITY: True,
        Link.SIGMOID: 0 < predictions.min() <= predictions.max() < 1,
        Link.EXP: predictions.min() > 0,
    }
    for scale in dict.fromkeys((own, *fits)):
        if fits[scale]:
            yield margins_of(scale, predictions.ravel()).reshape(predictions.shape)


def _tried(score: Callable[[Floats], float], margins: Floats) -> float:
    """NaN where the metric is not defined, as a correlation is not for a constant."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        try:
            return score(margins)
        except Exception:  # the user's code, on predictions that it did not ask for
            return math.nan
