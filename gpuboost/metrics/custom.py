"""Metrics written by the user in Python: their scores, and whether higher is better."""

import math
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.contracts.objectives import Link
from gpuboost.backends.protocol import Backend
from gpuboost.data.censoring import censored_labels
from gpuboost.numerics.elementary import Floats
from gpuboost.objectives.base import Objective, apply_link, margins_of
from gpuboost.objectives.custom import for_function
from gpuboost.params.objectives import Censoring

if TYPE_CHECKING:
    from gpuboost.data.matrix import DMatrix

MetricFunction: TypeAlias = Callable[[Any, "DMatrix"], Any]
# Trial predictions move this far towards the mean label, since many metrics refuse exactly 0 or 1.
SOFTENING = 1e-6


@dataclass(frozen=True, eq=False)
class CustomMetric:
    """`function(predictions, matrix)`, wherever it is called. If `raw`, it gets the margins."""

    function: MetricFunction
    objective: Objective
    raw: bool = False

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise TypeError("custom_metric must be a function; name built-in ones in eval_metric.")

    def scores(
        self, backend: Backend, margins: Array, matrix: "DMatrix", round_index: int
    ) -> dict[str, float]:
        link = Link.IDENTITY if self.raw else self.objective.link
        predictions = for_function(self.function, backend, apply_link(backend, link, margins))
        returned = self.function(predictions, matrix)
        pairs = returned if isinstance(returned, list) else [returned]
        try:
            scores = {str(name): float(value) for name, value in pairs}
        except (TypeError, ValueError) as error:
            raise TypeError(
                f"In round {round_index} the custom metric did not return (name, number) or a "
                f"list of such pairs: {error}"
            ) from error
        for name, value in scores.items():
            if math.isnan(value):
                raise ValueError(f"In round {round_index} the custom metric {name!r} is NaN.")
        return scores

    def rises(self, backend: Backend, name: str, matrix: "DMatrix") -> bool | None:
        """Whether true labels score above poor predictions; None if all score the same."""
        trials = _trial_predictions(self._truth(backend, matrix), self.objective)
        on_average = None
        for margins in _as_margins(trials, self.objective.params.traits.scale):
            true, *poor = (self._tried(backend, each, name, matrix) for each in margins)
            leads = [
                true - other
                for other in poor
                if not (math.isnan(true - other) or math.isclose(true, other))
            ]
            if len({lead > 0 for lead in leads}) == 1:
                return leads[0] > 0
            if leads and on_average is None:  # such as a gap in coverage, which a constant closes
                on_average = sum(leads) > 0
        return on_average

    def _truth(self, backend: Backend, matrix: "DMatrix") -> Floats:
        """The labels, or what a perfect model of censored times predicts."""
        params = self.objective.params
        if params.traits.censoring is None:
            return matrix.get_label()
        targets = replace(matrix.targets(backend), base_margin=None)
        times: Floats = censored_labels(backend, params, targets)[0]
        if params.traits.censoring == Censoring.BOUNDS:
            return times
        ranks = np.unique(-times, return_inverse=True)[1]  # hazards fall with time
        return np.asarray(ranks + 1, np.float64)

    def _tried(self, backend: Backend, margins: Floats, name: str, matrix: "DMatrix") -> float:
        """NaN where the metric is not defined, as a correlation is not for a constant."""
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            try:
                return self.scores(backend, backend.upload(margins), matrix, 0)[name]
            except Exception:  # the user's code, on predictions that it did not ask for
                return math.nan


def _trial_predictions(labels: Floats, objective: Objective) -> Floats:
    """[4, outputs, rows]: the labels, the labels shuffled, a low constant and a high one."""
    shape = (objective.output_count, len(labels))
    if objective.params.traits.scale == Link.SOFTMAX:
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
    own = Link.EXP if link == Link.SOFTMAX else link
    fits = {
        Link.IDENTITY: True,
        Link.SIGMOID: 0 < predictions.min() <= predictions.max() < 1,
        Link.EXP: predictions.min() > 0,
    }
    for scale in dict.fromkeys((own, *fits)):
        if fits[scale]:
            yield margins_of(scale, predictions.ravel()).reshape(predictions.shape)
