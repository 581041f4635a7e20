"""Settings that belong to another objective: a fit would ignore them, or misread its trees."""

from gpuboost.params.objectives import OBJECTIVES, Censoring, Link, Task
from gpuboost.params.settings import Params, Settings
from gpuboost.runtime.user_warnings import warn

# Parameter -> the metric that reads it.
_METRICS = {
    "quantile_alpha": "quantile",
    "expectile_alpha": "expectile",
    "aft_loss_distribution": "aft-nloglik",
    "aft_loss_distribution_scale": "aft-nloglik",
    "huber_slope": "mphe",
    "tweedie_variance_power": "tweedie-nloglik",
    "ndcg_exp_gain": "ndcg",
}
_SCALE_OF_LINK = {
    Link.IDENTITY: "the labels' own units",
    Link.EXP: "logarithms",
    Link.SIGMOID: "log-odds",
    Link.SOFTMAX: "class scores",
}


def warn_of_unused(params: Params, is_custom: bool, continued: Params | None = None) -> None:
    """Name each changed setting that neither the objective nor a metric reads."""
    defaults = Params().updated({"lambdarank_pair_method": params.lambdarank_pair_method})
    for name in dict.fromkeys(name for row in OBJECTIVES.values() for name in row.uses):
        default = getattr(Params if name == "lambdarank_pair_method" else defaults, name)
        is_read = (name in params.traits.uses and not is_custom) or _is_scored(params, name)
        if getattr(params, name) != default and not is_read:
            objective = "a custom objective" if is_custom else params.objective
            objectives = [each for each, row in OBJECTIVES.items() if name in row.uses]
            cure = " Weight the rows instead." if name == "scale_pos_weight" else ""
            warn(f"{name} has no effect on {objective}, only on {', '.join(objectives)}.{cure}")
    if continued is not None and params.base_score != continued.base_score:
        warn("base_score has no effect on a continued fit, which keeps the model's intercept.")


def warn_of_no_positives(params: Params) -> None:
    """For labels of which none is 1. Classes are left alone: a batch may well lack one."""
    is_read = "scale_pos_weight" in params.traits.uses
    if params.scale_pos_weight != 1 and is_read and not params.traits.has_classes:
        warn("scale_pos_weight has no effect here: it weights rows labelled 1, and none is.")


def names_objective(settings: Settings | Params | None) -> bool:
    """Whether a user's settings choose an objective."""
    return not isinstance(settings, Params) and dict(settings or ()).get("objective") is not None


def _is_scored(params: Params, name: str) -> bool:
    scored = params.eval_metric or (params.traits.metric,)
    return name in _METRICS and any(metric.startswith(_METRICS[name]) for metric in scored)


def check_same_scale(grown_with: Params, params: Params) -> None:
    """Any margins order rows, so ranking may continue from any objective."""
    old, new = _scale(grown_with), _scale(params)
    if old != new and params.traits.task != Task.RANKING:
        raise ValueError(
            f"The model's trees add up {old} ({grown_with.objective}), but the objective "
            f"{params.objective} needs {new}. Keep the model's objective, or train a new model."
        )


def _scale(params: Params) -> str:
    traits = params.traits
    if traits.censoring == Censoring.SIGN:
        return "logarithms of hazard ratios"
    if traits.link == Link.STACKED and len(params.levels) > 1:
        return "gaps between outputs"
    return "ranking scores" if traits.task == Task.RANKING else _SCALE_OF_LINK[traits.scale]
