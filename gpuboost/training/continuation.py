"""What a fit takes over from the model that it continues."""

import os
from dataclasses import replace
from typing import Any

from gpuboost.booster import Booster
from gpuboost.data.matrix import missing_marker
from gpuboost.model.model import Model
from gpuboost.params import Link, Params, Settings, Task
from gpuboost.params.effects import names_objective, warn_of_unused

_SCALE_OF_LINK = {
    Link.IDENTITY: "the labels' own units",
    Link.EXP: "logarithms",
    Link.SIGMOID: "log-odds",
    Link.SOFTMAX: "class scores",
}


def starting_model(source: Any) -> Model | None:
    """The model to continue: all its rounds, with no best one."""
    if source is None:
        return None
    missing = getattr(source, "missing", None)  # XGBoost's estimators keep it outside the model
    if hasattr(source, "get_booster"):
        source = source.get_booster()
    if not isinstance(source, Booster):
        if hasattr(source, "save_raw"):  # XGBoost's own
            source = source.save_raw()
        if not isinstance(source, str | os.PathLike | bytes | bytearray):
            raise TypeError(f"xgb_model must be a Booster or a path, not {type(source).__name__}.")
        source = Booster(model_file=source)
    model: Model = source.model
    missing = missing_marker(missing, model.missing)
    return replace(model, best_iteration=None, best_score=None, missing=missing)


def fit_params(settings: Settings | Params | None, start: Model | None, is_custom: bool) -> Params:
    """The parameters of a fit: those of `start`, or else the defaults, changed by `settings`.

    `is_custom` says that the fit's objective is a function.
    """
    if start is None:
        params = Params.parse(settings)
    else:
        params = start.params.updated(settings)
        check_objective_is_known(start, is_custom or names_objective(settings))
        if not is_custom and not start.has_custom_objective:
            _check_same_scale(start, params)
    warn_of_unused(params, is_custom, None if start is None else start.params)
    return params


def check_objective_is_known(start: Model, is_given: bool) -> None:
    """Raise if the fit was given no objective, and cannot take over that of `start`."""
    if start.has_custom_objective and not is_given:
        raise ValueError(
            "xgb_model was trained with a custom objective, which a model does not store. "
            "Pass that function again, or name the objective to continue with."
        )


def _check_same_scale(start: Model, params: Params) -> None:
    """Any margins order rows, so ranking may continue from any objective."""
    old, new = (_scale(each) for each in (start.params, params))
    if old != new and params.traits.task != Task.RANKING:
        raise ValueError(
            f"xgb_model's trees add up {old} ({start.params.objective}), but the objective "
            f"{params.objective} needs {new}. Leave objective out to keep the model's, or train "
            "a new model."
        )


def _scale(params: Params) -> str:
    traits = params.traits
    return "ranking scores" if traits.task == Task.RANKING else _SCALE_OF_LINK[traits.scale]
