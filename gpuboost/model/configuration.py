"""The text of `save_config`: every parameter by name, and again in XGBoost's nested sections."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from gpuboost.model.model import Model
from gpuboost.model.xgboost_export import XGBOOST_VERSION, setting_text
from gpuboost.model.xgboost_format import score_of_margin
from gpuboost.model.xgboost_import import UNSET
from gpuboost.params import Link, Params
from gpuboost.params.names import ALIASES
from gpuboost.params.objectives import stacked_predictions

_TREE = (
    "alpha colsample_bylevel colsample_bynode colsample_bytree eta gamma grow_policy "
    "interaction_constraints lambda learning_rate max_bin max_cat_threshold max_cat_to_onehot "
    "max_delta_step max_depth max_leaves min_child_weight min_split_loss monotone_constraints "
    "refresh_leaf reg_alpha reg_lambda sampling_method subsample"
)
_DROPOUT = "normalize_type one_drop rate_drop sample_type skip_drop"
_SAVED = "learner_as_saved"  # by which `read_config` tells what a script has changed


def config_text(params: Params, model: Model | None) -> str:
    def section(names: str) -> dict[str, str]:
        return {
            name: setting_text(getattr(params, ALIASES.get(name, name))) for name in names.split()
        }

    sizes, tree_count = section("num_class"), 0 if model is None else model.forest.tree_count
    if model is not None:
        sizes["base_score"] = _base_score(model)
        sizes["num_feature"] = str(model.schema.feature_count)
        sizes["num_target"] = str(1 if params.num_class > 1 else model.output_count)
    title, *names = params.traits.xgboost or ("",)
    own = {title: section(" ".join(names))} if names else {}
    learner = {
        "generic_param": section("device n_jobs nthread random_state seed"),
        "gradient_booster": {
            "name": "gbtree",
            "dart_train_param": section(_DROPOUT),
            "gbtree_model_param": {**section("num_parallel_tree"), "num_trees": str(tree_count)},
            "gbtree_train_param": {**section("process_type"), "tree_method": "hist"},
            "tree_train_param": section(_TREE),
        },
        "learner_model_param": sizes,
        "learner_train_param": {
            "booster": "gbtree",
            **section("disable_default_eval_metric objective"),
        },
        "metrics": [{"name": name} for name in params.metric_names],
        "objective": {"name": params.objective, **own},
    }
    nested = {"learner": learner, _SAVED: learner, "version": XGBOOST_VERSION}
    return json.dumps({**params.to_dict(), **nested})


def read_config(text: str) -> Params:
    """The parameters in ours, edited in either place, or in XGBoost's own."""
    flat = json.loads(text)
    learner, saved = flat.pop("learner", {}), flat.pop(_SAVED, {})
    flat.pop("version", None)
    params, unchanged = Params.from_dict(flat), list(_settings(saved))
    known = params.to_dict().keys() - {"updater"}  # XGBoost lists there what its tree method runs
    return params.updated(
        [
            (name, value)
            for name, value in _settings(learner)
            if ALIASES.get(name, name) in known and (name, value) not in unchanged
        ]
    )


def growth_settings(text: str) -> dict[str, Any]:
    """The parameters of trees in XGBoost's `save_config`, where they are not the defaults."""
    given = dict(_settings(json.loads(text)["learner"]))
    listed = f"{_TREE} {_DROPOUT}".split()
    names = {ALIASES.get(name, name): name for name in listed if name in given}
    parsed, defaults = Params.parse({name: given[key] for name, key in names.items()}), Params()
    changed = (name for name in names if getattr(parsed, name) != getattr(defaults, name))
    settings = {name: getattr(parsed, name) for name in changed}
    if signs := settings.get("monotone_constraints"):  # XGBoost reads a short list as padded
        settings["monotone_constraints"] = (*signs, *[0] * (int(given["num_feature"]) - len(signs)))
    return settings


def _settings(section: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in section.items():
        if isinstance(value, Mapping):
            yield from _settings(value)
        elif name == "metrics":
            yield "eval_metric", [metric["name"] for metric in value]
        elif name != "lambdarank_num_pair_per_sample" or value != str(UNSET):
            yield name, value


def _base_score(model: Model) -> str:
    """The fitted intercepts, on the scale of predictions."""
    link, intercepts = model.params.traits.link, model.intercepts
    if link == Link.STACKED:
        return setting_text(tuple(stacked_predictions(intercepts).tolist()))
    return setting_text(tuple(float(score_of_margin(link, each)) for each in intercepts))
