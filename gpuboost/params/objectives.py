"""The table of objectives. No other module knows one by name: each reads `Params.traits`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum, IntEnum
from typing import TYPE_CHECKING

import numpy as np

from gpuboost.numerics.elementary import Floats, inverse_softplus, portable_exp, softplus
from gpuboost.params import domains

if TYPE_CHECKING:
    from gpuboost.params.settings import Params


class Task(Enum):
    """Each value is the task's default objective."""

    REGRESSION = "reg:squarederror"
    BINARY = "binary:logistic"
    MULTICLASS = "multi:softprob"
    RANKING = "rank:ndcg"


class LossKind(IntEnum):
    """A function of kernels/losses.cuh, and its twin in backends/cpu/losses.py."""

    SQUARED = 0
    SQUARED_LOG = 1
    PSEUDO_HUBER = 2
    PINBALL = 3
    ABSOLUTE = 4
    LOGISTIC = 5
    POISSON = 6
    GAMMA = 7
    TWEEDIE = 8
    HINGE = 9
    EXPECTILE = 10


class Link(IntEnum):
    IDENTITY = 0
    SIGMOID = 1
    EXP = 2
    SORTED = 3  # each row's outputs in rising order
    SOFTMAX = 4
    ARGMAX = 5  # one column: the first output with the largest margin
    STEP = 6  # 1 above a margin of 0, and otherwise 0
    STACKED = 7  # the first margin, then each output a softplus of its margin above the last


LEAST_GAP = 1e-6  # between STACKED outputs, as in XGBoost


def stacked_predictions(margins: Floats) -> Floats:
    """`Link.STACKED` of margins [outputs, ...]."""
    return np.concatenate([margins[:1], softplus(margins[1:]) + LEAST_GAP]).cumsum(axis=0)


def stacked_margins(predictions: Floats) -> Floats:
    """The margins that give these predictions [..., outputs] under `Link.STACKED`."""
    gaps = np.maximum(np.diff(predictions) - LEAST_GAP, LEAST_GAP)
    return np.concatenate([predictions[..., :1], inverse_softplus(gaps)], axis=-1)


class Censoring(Enum):
    """How labels say that only a bound on a time is known."""

    SIGN = 1  # a negative label is a time that the row outlasted
    BOUNDS = 2  # each row has a lower and an upper bound


class Safeguard(Enum):
    """What makes plain Newton steps fail, for objectives/safeguards.py to look for."""

    LARGE_LABELS = 1
    LARGE_ERRORS = 2  # in units of the loss's parameter
    TINY_HESSIANS = 3


@dataclass(frozen=True)
class Traits:
    """A row of the table. A fact that depends on the settings is a function of them."""

    loss: LossKind | None  # None unless the loss is of one margin and one label
    metric: str  # the default one
    task: Task = Task.REGRESSION
    link: Link = Link.IDENTITY  # from margins to predictions, of which base_score is one
    probabilities: str | None = None  # the objective that gives them, where `link` does not
    labels: Callable[["Params"], domains.Domain] = lambda _: domains.ANY_NUMBER
    outputs: Callable[["Params"], int] | None = None  # None is one for each label column
    metric_argument: Callable[["Params"], str] = lambda _: ""
    uses: tuple[str, ...] = ()  # the settings that it reads, and other objectives ignore
    parameter: Callable[["Params"], float | tuple[float, ...]] = lambda _: 0.0  # of `loss`
    undamped: float | None = None  # the parameter of the true hessian, if training's is damped
    max_delta_step: float = 0.0  # the default
    least_at_mean: bool = False  # the best constant predicts the mean label
    bounded_gradients: bool = False
    refits_leaves: bool = False  # to the quantile `parameter` of their residuals
    weighs_by_gain: bool = False  # a pair counts by the change in NDCG from swapping it
    weighs_by_precision: bool = False  # or by the change in average precision
    censoring: Censoring | None = None
    safeguard: Safeguard | None = None
    long_steps: Callable[["Params"], bool] = lambda _: False  # to damp if labels are dispersed
    # The section of XGBoost's file that holds its settings, then their names; None if XGBoost
    # lacks it.
    xgboost: tuple[str, ...] | None = None
    xgboost_name: str | None = None  # if not ours

    @property
    def scale(self) -> Link:
        """The link under which margins mean labels: IDENTITY, SIGMOID, EXP or SOFTMAX."""
        link = OBJECTIVES[self.probabilities].link if self.probabilities else self.link
        return Link.IDENTITY if link in (Link.SORTED, Link.STEP, Link.STACKED) else link

    @property
    def has_classes(self) -> bool:
        return self.task in (Task.BINARY, Task.MULTICLASS)


_PAIRING = (
    "lambdarank_pair_method",
    "lambdarank_num_pair_per_sample",
    "lambdarank_normalization",
    "lambdarank_score_normalization",
)
_AFT_NOISE = ("aft_loss_distribution", "aft_loss_distribution_scale")
_REG_LOSS = ("reg_loss_param", "scale_pos_weight")
_SQUARED = Traits(
    LossKind.SQUARED, "rmse", uses=("scale_pos_weight",), least_at_mean=True, xgboost=_REG_LOSS
)
_LOGISTIC = replace(
    _SQUARED,
    loss=LossKind.LOGISTIC,
    metric="logloss",
    task=Task.BINARY,
    link=Link.SIGMOID,
    labels=lambda _: domains.ZERO_TO_ONE,
    bounded_gradients=True,
)
_POISSON = Traits(
    LossKind.POISSON,
    "poisson-nloglik",
    link=Link.EXP,
    labels=lambda _: domains.NOT_NEGATIVE,
    least_at_mean=True,
    safeguard=Safeguard.TINY_HESSIANS,
)
_SOFTMAX = Traits(
    None,
    "mlogloss",
    Task.MULTICLASS,
    Link.SOFTMAX,
    labels=lambda params: domains.classes_below(params.num_class),
    outputs=lambda params: params.num_class,
    bounded_gradients=True,
    xgboost=("softmax_multiclass_param", "num_class"),
)
_PAIRWISE = Traits(
    None,
    "ndcg",
    Task.RANKING,
    outputs=lambda _: 1,
    metric_argument=lambda params: (
        f"@{params.lambdarank_num_pair_per_sample}" * (params.lambdarank_pair_method == "topk")
    ),
    uses=_PAIRING,
    xgboost=("lambdarank_param", *_PAIRING, "ndcg_exp_gain"),
)

OBJECTIVES = {
    "reg:squarederror": _SQUARED,
    "reg:squaredlogerror": Traits(
        LossKind.SQUARED_LOG,
        "rmsle",
        labels=lambda _: domains.ABOVE_MINUS_ONE,
        safeguard=Safeguard.LARGE_LABELS,
        xgboost=_REG_LOSS,
    ),
    "reg:logistic": replace(_LOGISTIC, task=Task.REGRESSION, metric="rmse"),
    "reg:pseudohubererror": Traits(
        LossKind.PSEUDO_HUBER,
        "mphe",
        uses=("huber_slope",),
        parameter=lambda params: params.huber_slope,
        safeguard=Safeguard.LARGE_ERRORS,
        xgboost=("pseudo_huber_param", "huber_slope"),
    ),
    "reg:absoluteerror": Traits(
        LossKind.ABSOLUTE, "mae", parameter=lambda _: 0.5, refits_leaves=True, xgboost=("",)
    ),
    "reg:quantileerror": Traits(
        LossKind.PINBALL,
        "quantile",
        link=Link.SORTED,
        outputs=lambda params: len(params.quantile_alpha),
        uses=("quantile_alpha",),
        parameter=lambda params: params.quantile_alpha,
        refits_leaves=True,
        xgboost=("quantile_loss_param", "quantile_alpha"),
    ),
    "reg:expectileerror": Traits(
        LossKind.EXPECTILE,
        "expectile",
        link=Link.STACKED,
        outputs=lambda params: len(params.expectile_alpha),
        uses=("expectile_alpha",),
        parameter=lambda params: params.expectile_alpha,
        xgboost=("expectile_loss_param", "expectile_alpha"),
    ),
    "reg:gamma": replace(
        _SQUARED,
        loss=LossKind.GAMMA,
        metric="gamma-deviance",
        link=Link.EXP,
        labels=lambda _: domains.POSITIVE,
        safeguard=Safeguard.TINY_HESSIANS,
        long_steps=lambda _: True,
    ),
    "reg:tweedie": replace(
        _POISSON,
        loss=LossKind.TWEEDIE,
        metric="tweedie-nloglik",
        metric_argument=lambda params: f"@{params.tweedie_variance_power:g}",
        uses=("tweedie_variance_power",),
        parameter=lambda params: params.tweedie_variance_power,
        long_steps=lambda params: params.tweedie_variance_power > 1.5,  # or none is beyond 2
        xgboost=("tweedie_regression_param", "tweedie_variance_power"),
    ),
    "count:poisson": replace(
        _POISSON,
        parameter=lambda params: float(portable_exp(np.array([params.max_delta_step]))[0]),
        undamped=1.0,
        max_delta_step=0.7,
        xgboost=("poisson_regression_param", "max_delta_step"),
    ),
    "binary:logistic": _LOGISTIC,
    "binary:logitraw": replace(_LOGISTIC, link=Link.IDENTITY, probabilities="binary:logistic"),
    "binary:hinge": Traits(
        LossKind.HINGE,
        "error",
        Task.BINARY,
        Link.STEP,
        labels=lambda _: domains.ZERO_OR_ONE,
        bounded_gradients=True,
        xgboost=("",),
    ),
    "multi:softmax": replace(_SOFTMAX, link=Link.ARGMAX, probabilities="multi:softprob"),
    "multi:softprob": _SOFTMAX,
    "rank:ndcg": replace(
        _PAIRWISE,
        labels=lambda params: domains.gains(params.ndcg_exp_gain),
        uses=(*_PAIRING, "ndcg_exp_gain"),
        weighs_by_gain=True,
    ),
    "rank:map": replace(
        _PAIRWISE, metric="map", labels=lambda _: domains.ZERO_OR_ONE, weighs_by_precision=True
    ),
    "rank:pairwise": _PAIRWISE,
    "survival:aft": Traits(
        None,
        "aft-nloglik",
        link=Link.EXP,
        outputs=lambda _: 1,
        uses=_AFT_NOISE,
        censoring=Censoring.BOUNDS,
        xgboost=("aft_loss_param", *_AFT_NOISE),
    ),
    "survival:cox": Traits(
        None,
        "cox-nloglik",
        link=Link.EXP,
        outputs=lambda _: 1,
        censoring=Censoring.SIGN,
        xgboost=("",),
    ),
}
ALIASES = {"reg:linear": "reg:squarederror"}
FOR_NUM_CLASS_ALONE = "multi:softmax"  # as in XGBoost
FOR_SIZES = "reg:gamma"  # a log scale keeps them positive, and makes errors relative


def objectives_where(holds: Callable[[Traits], bool]) -> list[str]:
    return [name for name, traits in OBJECTIVES.items() if holds(traits)]
