"""Keys that scripts carry along: XGBoost's old ones, stray ones, and other libraries' names."""

from collections.abc import Collection, Iterable
from typing import Any

from gpuboost.params import names
from gpuboost.params.values import items_of, read_device, whole_between
from gpuboost.runtime.user_warnings import warn

Pairs = list[tuple[str, Any]]

# Two letters swapped in "eta" leave 2/3 in common. The many names of other libraries must be
# closer, or few words would be far from them all.
TYPO_LIKENESS, CLOSE_LIKENESS = 0.65, 0.8

_ROUNDS = "the rounds are num_boost_round in train and cv, and n_estimators in an estimator"

# Values of `updater` that name a tree method. It grows and prunes, so it replaces the whole list.
_METHOD_OF_UPDATER = {
    "grow_colmaker": "exact",
    **dict.fromkeys(("grow_histmaker", "grow_local_histmaker", "grow_gpu_approx"), "approx"),
}
# Old estimators print both names of these, and scripts copy that. XGBoost takes the second.
_OVERRULED_BY = {"random_state": "seed", "n_jobs": "nthread"}

# XGBoost ignores these. Key -> where it belongs, if anywhere.
STRAY = {
    **dict.fromkeys(("n_estimators", "num_boost_round", "num_boost_rounds"), _ROUNDS),
    **dict.fromkeys(("num_round", "num_rounds", "nround", "nrounds", "n_rounds"), _ROUNDS),
    **dict.fromkeys(
        ("early_stopping_rounds", "callbacks", "verbose_eval", "maximize", "obj", "custom_metric"),
        "an argument of train and cv",
    ),
    **dict.fromkeys(("evals", "evals_result", "xgb_model"), "an argument of train"),
    **dict.fromkeys(("nfold", "stratified", "shuffle"), "an argument of cv"),
    **dict.fromkeys(("eval_set", "sample_weight", "verbose"), "an argument of an estimator's fit"),
    **dict.fromkeys(("missing", "feature_names", "feature_types"), "an argument of DMatrix"),
    **dict.fromkeys(("learner", "learner_as_saved", "version"), "a part of save_config's text"),
    "class_weight": "a parameter of the classifier",
    "importance_type": "an argument of Booster.get_score",
    **dict.fromkeys(
        (
            *("num_feature", "num_features", "num_pbuffer", "num_output_group", "n_gpus"),
            *("sketch_eps", "single_precision_histogram", "deterministic_histogram"),
            *("kwargs", "feval", "task", "save_period", "nthreads", "lambda_bias"),
            *("n_splits", "tree_limit", "random_strength", "min_samples_split", "oob_score"),
        ),
        "",
    ),
}

# Ours -> LightGBM's, CatBoost's and scikit-learn's names for the same thing.
_OTHER_NAMES = {
    "n_estimators": "iterations num_iterations num_iteration num_trees num_tree n_iter max_iter",
    "early_stopping_rounds": "early_stopping_round early_stopping n_iter_no_change od_wait "
    "patience",
    "learning_rate": "shrinkage_rate lr",
    "max_depth": "depth",
    "max_leaves": "num_leaves num_leaf max_leaf max_leaf_nodes",
    "max_bin": "border_count max_bins",
    "gamma": "min_gain_to_split min_split_gain",
    "reg_lambda": "lambda_l2 l2_leaf_reg l2_regularization l2",
    "reg_alpha": "lambda_l1 l1_regularization l1",
    "min_child_weight": "min_sum_hessian_in_leaf min_sum_hessian_per_leaf min_sum_hessian "
    "min_hessian",
    "max_delta_step": "max_tree_output max_leaf_output",
    "subsample": "bagging_fraction sub_row bagging bagging_freq subsample_freq bagging_temperature",
    "sampling_method": "bootstrap_type data_sample_strategy",
    "colsample_bytree": "feature_fraction sub_feature",
    "colsample_bylevel": "rsm",
    "colsample_bynode": "feature_fraction_bynode sub_feature_bynode max_features",
    "objective": "loss_function loss application app objective_type",
    "eval_metric": "metric metrics metric_types",
    "booster": "boosting boosting_type boost",
    "rate_drop": "drop_rate",
    "num_class": "num_classes classes_count",
    "scale_pos_weight": "is_unbalance is_unbalanced unbalance unbalanced_sets",
    "class_weight": "class_weights auto_class_weights",
    "feature_types": "cat_features categorical_feature categorical_features categorical_column",
    "max_cat_to_onehot": "one_hot_max_size",
    "monotone_constraints": "monotone_constraint monotonic_cst mc",
    "interaction_constraints": "interaction_cst",
    "ndcg_exp_gain": "label_gain",
    "lambdarank_num_pair_per_sample": "lambdarank_truncation_level",
    "seed": "random_seed",
    "nthread": "num_threads num_thread thread_count",
    "device": "device_type task_type devices gpu_device_id",
    "verbosity": "logging_level",
}
OUR_NAME = {other: ours for ours, others in _OTHER_NAMES.items() for other in others.split()}
_NOTES = {
    "n_estimators": " In train and cv, it is the argument num_boost_round.",
    "feature_types": " Text and category columns need no flag.",
}


def without_habits(pairs: Iterable[tuple[str, Any]], known: Collection[str]) -> Pairs:
    """The settings in today's words, with one warning for all that is passed over."""
    kept: Pairs = []
    stray = []
    for name, value in pairs:
        if name in known or name == "gpu_id" or not _is_stray(name, known):
            kept.append((name, value))
        elif value is not None:
            stray.append(f"{name} ({STRAY[name]})" if STRAY.get(name) else name)
    if stray:
        warn(f"Not a training parameter, so ignored as in XGBoost: {'; '.join(stray)}.")
    return _with_hist(_without_overruled(kept))


def unknown_parameter(name: object, known: Iterable[str]) -> ValueError:
    meant = _meant(name, known)
    advice = f" Did you mean {meant!r}?{_NOTES.get(meant, '')}" if meant else ""
    origin = ", which is another library's" if name in OUR_NAME else ""
    return ValueError(f"Unknown parameter {name!r}{origin}.{advice}")


def _meant(name: object, known: Iterable[str]) -> str | None:
    """Our name for the nearest parameter, ours or another library's."""
    ours = [*known, "n_estimators", "early_stopping_rounds"]
    close = names.nearest(name, [*ours, *OUR_NAME], CLOSE_LIKENESS)
    return names.nearest(name, ours, TYPO_LIKENESS) if close is None else OUR_NAME.get(close, close)


def _is_stray(name: object, known: Iterable[str]) -> bool:
    """A key that is near a parameter's name was meant to act."""
    return isinstance(name, str) and (name in STRAY or not _meant(name, known))


def _without_overruled(pairs: Pairs) -> Pairs:
    given = {name: value for name, value in pairs if value is not None}
    overruled = {name for name, other in _OVERRULED_BY.items() if {name, other} <= given.keys()}
    if "random_state" in overruled and given["random_state"] != given["seed"]:
        warn(f"seed={given['seed']} is used and random_state is ignored, as in XGBoost.")
    return [pair for pair in pairs if pair[0] not in overruled]


def _with_hist(pairs: Pairs) -> Pairs:
    """Every tree method is `hist`. Before XGBoost 2, `gpu_hist` and `gpu_id` chose the device."""
    given = {name: value for name, value in pairs if value is not None}
    for updater in map(str, items_of(given.get("updater"))):
        if updater in _METHOD_OF_UPDATER:
            others = [pair for pair in pairs if pair[0] not in ("updater", "tree_method")]
            return _with_hist([*others, ("tree_method", _METHOD_OF_UPDATER[updater])])
    method = str(given.get("tree_method"))
    if method in ("exact", "approx"):
        warn(f'tree_method="{method}" runs as "hist". Raise max_bin for finer splits.')
    replaced = (
        {"gpu_id", "tree_method"} if method in ("exact", "approx", "gpu_hist") else {"gpu_id"}
    )
    ordinal = whole_between(-1)("gpu_id", given.get("gpu_id", -1))  # -1 chooses none
    device = read_device("device", given.get("device", "auto"))
    chosen: Pairs = []
    if (method == "gpu_hist" or ordinal >= 0) and device in ("auto", "cuda"):
        replaced.add("device")
        chosen = [("device", "cuda" if ordinal < 0 else f"cuda:{ordinal}")]
    return [pair for pair in pairs if pair[0] not in replaced] + chosen
