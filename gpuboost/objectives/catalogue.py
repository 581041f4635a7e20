"""Every built-in objective, under XGBoost's name."""

from dataclasses import replace
from functools import partial

import numpy as np

from gpuboost.backends.contracts.objectives import Domain, Link, LossKind
from gpuboost.numerics.elementary import portable_exp
from gpuboost.objectives import labels
from gpuboost.objectives.base import Objective
from gpuboost.objectives.pointwise import PointwiseLoss
from gpuboost.objectives.quantile import QuantileLoss
from gpuboost.objectives.queries import gain_domain
from gpuboost.objectives.ranking import RankingLoss
from gpuboost.objectives.softmax import SoftmaxLoss
from gpuboost.params import Params


def make_objective(params: Params, target_count: int = 1) -> Objective:
    """`target_count` is the number of label columns; an objective that takes only one ignores it.

    That lets a trained model ask with its number of outputs. `bind` checks the real labels.
    """

    def pointwise(
        kind: LossKind,
        metric: str,
        link: Link = Link.IDENTITY,
        domain: Domain = labels.ANY_NUMBER,
        parameter: float = 0.0,
        undamped: float | None = None,
    ) -> Objective:
        loss = partial(PointwiseLoss, kind=kind, parameter=parameter, undamped=undamped)
        bounded = kind == LossKind.LOGISTIC
        return Objective(params, loss, target_count, link, domain, metric, bounded, target_count)

    match params.objective:
        case "reg:squarederror":
            return pointwise(LossKind.SQUARED, "rmse")
        case "reg:squaredlogerror":
            return pointwise(LossKind.SQUARED_LOG, "rmsle", Link.IDENTITY, labels.ABOVE_MINUS_ONE)
        case "reg:pseudohubererror":
            return pointwise(LossKind.PSEUDO_HUBER, "mphe", parameter=params.huber_slope)
        case "reg:absoluteerror":
            median = partial(QuantileLoss, kind=LossKind.ABSOLUTE, alpha=0.5)
            return replace(pointwise(LossKind.ABSOLUTE, "mae"), make_loss=median)
        case "reg:quantileerror":
            alphas = params.quantile_alpha
            loss = partial(QuantileLoss, kind=LossKind.PINBALL, alpha=alphas)
            return Objective(params, loss, len(alphas), Link.SORTED, labels.ANY_NUMBER, "quantile")
        case "reg:logistic":
            return pointwise(LossKind.LOGISTIC, "rmse", Link.SIGMOID, labels.ZERO_TO_ONE)
        case "binary:logistic":
            return pointwise(LossKind.LOGISTIC, "logloss", Link.SIGMOID, labels.ZERO_TO_ONE)
        case "binary:logitraw":
            return pointwise(LossKind.LOGISTIC, "logloss", Link.IDENTITY, labels.ZERO_TO_ONE)
        case "count:poisson":
            damping = float(portable_exp(np.array([params.max_delta_step]))[0])
            form = LossKind.POISSON, "poisson-nloglik", Link.EXP, labels.NOT_NEGATIVE
            return pointwise(*form, parameter=damping, undamped=1.0)
        case "reg:gamma":
            return pointwise(LossKind.GAMMA, "gamma-deviance", Link.EXP, labels.POSITIVE)
        case "reg:tweedie":
            power = params.tweedie_variance_power
            form = LossKind.TWEEDIE, f"tweedie-nloglik@{power:g}", Link.EXP, labels.NOT_NEGATIVE
            return pointwise(*form, parameter=power)
        case "multi:softmax" | "multi:softprob":
            link = Link.ARGMAX if params.objective == "multi:softmax" else Link.SOFTMAX
            classes = labels.classes_below(params.num_class)
            return Objective(params, SoftmaxLoss, params.num_class, link, classes, "mlogloss", True)
        case "rank:ndcg" | "rank:pairwise":
            by_gain = params.objective == "rank:ndcg"
            domain = gain_domain(params.ndcg_exp_gain) if by_gain else labels.ANY_NUMBER
            truncated = params.lambdarank_pair_method == "topk"
            metric = f"ndcg@{params.lambdarank_num_pair_per_sample}" if truncated else "ndcg"
            return Objective(params, RankingLoss, 1, Link.IDENTITY, domain, metric)
    raise ValueError(f"gpuboost does not implement the objective {params.objective!r}.")
