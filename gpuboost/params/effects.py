"""Settings that a fit would ignore, because they belong to another objective."""

from gpuboost.params.settings import Params, Settings
from gpuboost.runtime.user_warnings import warn

_LOGISTIC = ("binary:logistic", "binary:logitraw")
_WEIGHTED_REGRESSION = ("reg:squarederror", "reg:gamma", "reg:logistic")
_RANKING = ("rank:ndcg", "rank:pairwise")

# Parameter -> the objectives whose gradients it changes.
_OBJECTIVES = {
    "scale_pos_weight": (*_LOGISTIC, *_WEIGHTED_REGRESSION),
    "quantile_alpha": ("reg:quantileerror",),
    "huber_slope": ("reg:pseudohubererror",),
    "tweedie_variance_power": ("reg:tweedie",),
    "lambdarank_pair_method": _RANKING,
    "lambdarank_num_pair_per_sample": _RANKING,
    "lambdarank_normalization": _RANKING,
    "lambdarank_score_normalization": _RANKING,
    "ndcg_exp_gain": ("rank:ndcg",),
}
# Parameter -> the metric that reads it, and the objectives that have that metric by default.
_METRICS = {
    "quantile_alpha": ("quantile", ("reg:quantileerror",)),
    "huber_slope": ("mphe", ("reg:pseudohubererror",)),
    "tweedie_variance_power": ("tweedie-nloglik", ("reg:tweedie",)),
    "ndcg_exp_gain": ("ndcg", _RANKING),
}


def warn_of_unused(params: Params, is_custom: bool, continued: Params | None = None) -> None:
    """Name each changed setting that neither the objective nor a metric reads."""
    defaults = Params().updated({"lambdarank_pair_method": params.lambdarank_pair_method})
    for name, objectives in _OBJECTIVES.items():
        default = getattr(Params if name == "lambdarank_pair_method" else defaults, name)
        is_read = (params.objective in objectives and not is_custom) or _is_scored(params, name)
        if getattr(params, name) != default and not is_read:
            objective = "a custom objective" if is_custom else params.objective
            cure = " Weight the rows instead." if name == "scale_pos_weight" else ""
            warn(f"{name} has no effect on {objective}, only on {', '.join(objectives)}.{cure}")
    if continued is not None and params.base_score != continued.base_score:
        warn("base_score has no effect on a continued fit, which keeps the model's intercept.")


def warn_of_no_positives(params: Params) -> None:
    """For labels of which none is 1. Classes are left alone: a batch may well lack one."""
    if params.scale_pos_weight != 1 and params.objective in _WEIGHTED_REGRESSION:
        warn("scale_pos_weight has no effect here: it weights rows labelled 1, and none is.")


def names_objective(settings: Settings | Params | None) -> bool:
    """Whether a user's settings choose an objective."""
    return not isinstance(settings, Params) and dict(settings or ()).get("objective") is not None


def _is_scored(params: Params, name: str) -> bool:
    if name not in _METRICS:
        return False
    metric, by_default = _METRICS[name]
    if not params.eval_metric:
        return params.objective in by_default
    return any(given.startswith(metric) for given in params.eval_metric)
