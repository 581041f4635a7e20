"""Every built-in metric, under XGBoost's name."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from gpuboost.backends.contracts.metrics import CLASS_ERRORS, ErrorKind
from gpuboost.backends.contracts.ranking import QueryScore
from gpuboost.backends.contracts.survival import AftTerm
from gpuboost.backends.contracts.targets import Targets
from gpuboost.backends.contracts.workers import ALONE, Workers
from gpuboost.backends.protocol import Backend
from gpuboost.backends.workspace import curves_bytes, ranker_bytes, risk_sets_bytes
from gpuboost.metrics.accumulators import (
    Accumulator,
    AftAccumulator,
    CoxAccumulator,
    MeanAccumulator,
    QueryAccumulator,
    of_areas,
)
from gpuboost.objectives import Objective
from gpuboost.objectives.labels import LabelledRows
from gpuboost.objectives.ranking import NO_CUTOFF
from gpuboost.params import Link, Params, Task, domains, suggestion
from gpuboost.params.values import read_number

MEANS = {
    "rmse": (ErrorKind.SQUARED_ERROR, domains.ANY_NUMBER),
    "rmsle": (ErrorKind.SQUARED_LOG_ERROR, domains.ABOVE_MINUS_ONE),
    "mae": (ErrorKind.ABSOLUTE_ERROR, domains.ANY_NUMBER),
    "mape": (ErrorKind.RELATIVE_ERROR, domains.ANY_NUMBER),
    "mphe": (ErrorKind.PSEUDO_HUBER_ERROR, domains.ANY_NUMBER),
    "quantile": (ErrorKind.PINBALL_ERROR, domains.ANY_NUMBER),
    "expectile": (ErrorKind.EXPECTILE_ERROR, domains.ANY_NUMBER),
    "logloss": (ErrorKind.LOG_LOSS, domains.ZERO_TO_ONE),
    "error": (ErrorKind.WRONG_SIDE, domains.ZERO_TO_ONE),
    "poisson-nloglik": (ErrorKind.POISSON_LOG_LOSS, domains.NOT_NEGATIVE),
    "gamma-nloglik": (ErrorKind.GAMMA_LOG_LOSS, domains.POSITIVE),
    "gamma-deviance": (ErrorKind.GAMMA_DEVIANCE, domains.POSITIVE),
    "tweedie-nloglik": (ErrorKind.TWEEDIE_LOG_LOSS, domains.NOT_NEGATIVE),
    "mlogloss": (ErrorKind.CLASS_LOG_LOSS, domains.ANY_NUMBER),
    "merror": (ErrorKind.WRONG_CLASS, domains.ANY_NUMBER),
}
RANKED = {
    "ndcg": QueryScore.DISCOUNTED_GAIN,
    "map": QueryScore.PRECISION_AT_HITS,
    "pre": QueryScore.PRECISION,
}
OF_BOUNDS = {"aft-nloglik": AftTerm.LOSS, "interval-regression-accuracy": AftTerm.INSIDE}
SURVIVAL = (*OF_BOUNDS, "cox-nloglik")
TAKE_ARGUMENT = ("error", "tweedie-nloglik", *RANKED)
METRICS = (*MEANS, "auc", "aucpr", *RANKED, *SURVIVAL)
PRECISION_CUTOFF = 32  # XGBoost's. Over a whole query, precision would ignore the order.


@dataclass(frozen=True, eq=False)
class Metric:
    name: str
    make_accumulator: Callable[[LabelledRows], Accumulator]
    domain: domains.Domain
    target_count: int | None  # label columns; None if it reads bounds
    maximize: bool = False
    # What a GPU holds for each member: bytes for so many rows, and a number of exact sums.
    workspace_bytes: Callable[[int], int] = lambda row_count: 0
    sum_count: int = 2
    is_curve: bool = False  # an area from the order of all rows, which needs two classes

    def bind(self, backend: Backend, targets: Targets, workers: Workers = ALONE) -> Accumulator:
        """Check the labels and allocate what every round needs."""
        if self.target_count not in (None, targets.labels.shape[0]):
            raise ValueError(
                f"An evaluation set has {targets.labels.shape[0]} label columns, but the model "
                f"is trained on {self.target_count}, as the metric {self.name} expects."
            )
        rows = LabelledRows(backend, targets, workers)
        rows.check(self.domain, f"The metric {self.name}")
        return self.make_accumulator(rows)


def make_metric(name: str, params: Params, objective: Objective) -> Metric:
    # A trailing minus makes a query with nothing relevant score 0, not 1.
    strict = name.startswith(("ndcg", "map@", "map-")) and name.endswith("-")
    stem, marked, argument = name[: -1 if strict else None].partition("@")
    if stem not in METRICS:
        raise ValueError(
            f"Unknown eval_metric {name!r}.{suggestion(stem, METRICS)} "
            f"gpuboost has {', '.join(METRICS)}."
        )
    if marked and stem not in TAKE_ARGUMENT:
        raise ValueError(f"eval_metric {stem} takes nothing after an @: got {name!r}.")
    number = read_number(f"What follows the @ in {name!r}", argument) if marked else None
    if stem in MEANS:
        return _mean_metric(name, stem, number, params, objective)
    if stem in ("auc", "aucpr"):
        return _area_metric(name, params, objective)
    if stem in SURVIVAL:
        return _survival_metric(name, params, objective)
    if objective.output_count > 1:
        raise ValueError(f"eval_metric {name} needs a model with one output to rank rows by.")
    if number is not None and not (number.is_integer() and number >= 1):
        raise ValueError(f"eval_metric {name!r} needs a whole number from 1 on after the @.")
    by_gain = stem == "ndcg"
    cutoff = number or (PRECISION_CUTOFF if stem == "pre" else NO_CUTOFF)
    accumulator = partial(
        QueryAccumulator,
        score=RANKED[stem],
        cutoff=int(min(cutoff, NO_CUTOFF)),
        exponential=by_gain and params.ndcg_exp_gain,
        blank=0.0 if strict else 1.0,
    )
    domain = domains.gains(params.ndcg_exp_gain) if by_gain else domains.ZERO_OR_ONE
    return Metric(name, accumulator, domain, 1, maximize=True, workspace_bytes=ranker_bytes)


def _survival_metric(name: str, params: Params, objective: Objective) -> Metric:
    if objective.output_count > 1:
        raise ValueError(f"eval_metric {name} needs a model with one output, a logarithm.")
    if (term := OF_BOUNDS.get(name)) is None:
        of_risks = partial(CoxAccumulator, name=name)
        return Metric(name, of_risks, domains.ANY_NUMBER, 1, workspace_bytes=risk_sets_bytes)
    accumulator = partial(AftAccumulator, name=name, params=params, term=term)
    maximize = term == AftTerm.INSIDE
    return Metric(name, accumulator, domains.ANY_NUMBER, None, maximize, sum_count=len(AftTerm))


def _area_metric(name: str, params: Params, objective: Objective) -> Metric:
    outputs, as_classes = objective.output_count, params.traits.task == Task.MULTICLASS
    accumulator = partial(of_areas, outputs, as_classes, name == "aucpr")
    domain = params.traits.labels(params) if as_classes else domains.ZERO_TO_ONE
    memory = partial(curves_bytes, tree_count=outputs), 3 * outputs
    return Metric(name, accumulator, domain, objective.target_count, True, *memory, is_curve=True)


def _mean_metric(
    name: str, stem: str, number: float | None, params: Params, objective: Objective
) -> Metric:
    kind, domain = MEANS[stem]
    if (params.traits.task == Task.MULTICLASS) != (kind in CLASS_ERRORS):
        raise ValueError(
            f"eval_metric {name} does not fit {objective.name}: mlogloss and merror are for "
            "multi:softmax and multi:softprob, whose other metrics are auc and aucpr."
        )
    link = objective.link
    if kind in CLASS_ERRORS:
        domain = params.traits.labels(params)
    elif kind == ErrorKind.LOG_LOSS and params.traits.scale == Link.SIGMOID:
        link = Link.SIGMOID
    parameters = np.full(objective.output_count, _parameter(stem, number, objective))
    accumulator = partial(MeanAccumulator, kind=kind, link=link, parameters=parameters)
    return Metric(name, accumulator, domain, objective.target_count)


def _parameter(stem: str, number: float | None, objective: Objective) -> float | Sequence[float]:
    params = objective.params
    match stem:
        case "mphe":
            return params.huber_slope
        case "error" if number is None:
            return 0.5 if params.traits.probabilities is None else 0.0  # of log-odds
        case "tweedie-nloglik" if number is None:
            return params.tweedie_variance_power
        case "tweedie-nloglik" if number is not None and not 1 < number < 2:
            raise ValueError(f"tweedie-nloglik needs a power above 1 and below 2, not {number:g}.")
        case "quantile" | "expectile":
            alphas = params.quantile_alpha if stem == "quantile" else params.expectile_alpha
            if len(alphas) not in (1, objective.output_count):
                raise ValueError(
                    f"eval_metric {stem} needs {stem}_alpha: one value, or one for each of the "
                    f"model's {objective.output_count} outputs."
                )
            return alphas
    return number or 0.0
