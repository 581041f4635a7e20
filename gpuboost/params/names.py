"""XGBoost's vocabulary: what we call by another name, what is harmless, and what we lack."""

import difflib
from collections.abc import Iterable

ALIASES = {
    "eta": "learning_rate",
    "min_split_loss": "gamma",
    "lambda": "reg_lambda",
    "alpha": "reg_alpha",
    "random_state": "seed",
    "n_jobs": "nthread",
    # LightGBM's, for the parameters that are named after its own.
    "extra_tree": "extra_trees",
    **dict.fromkeys(
        ("min_data_in_leaf", "min_data_per_leaf", "min_data", "min_samples_leaf"),
        "min_child_samples",
    ),
}

# These steer XGBoost's internals or repeat what the data says; no value changes the model here.
HARMLESS = frozenset(
    {
        "debug_synchronize",
        "enable_categorical",
        "fail_on_invalid_gpu_id",
        "max_cached_hist_node",
        "num_target",
        "predictor",
        "seed_per_iteration",
        "silent",
        "sparse_threshold",
        "use_label_encoder",
        "validate_parameters",
    }
)

# Accepted only with a value (in lower-case text) that asks for what gpuboost does anyway.
FIXED = {
    "booster": ("gbtree",),
    "tree_method": ("hist", "auto"),
    "sampling_method": ("uniform",),
    "multi_strategy": ("one_output_per_tree",),
    "num_parallel_tree": ("1",),
    "process_type": ("default",),
    "updater": ("grow_quantile_histmaker", "grow_gpu_hist"),
    "boost_from_average": ("1", "true"),
    "lambdarank_unbiased": ("0", "false"),
}

# Parameter -> the feature of XGBoost that it belongs to.
LACKING = {
    **dict.fromkeys(
        ("sample_type", "normalize_type", "rate_drop", "one_drop", "skip_drop"), "dart"
    ),
    **dict.fromkeys(("feature_selector", "top_k"), "gblinear"),
    **dict.fromkeys(("aft_loss_distribution", "aft_loss_distribution_scale"), "survival analysis"),
    "expectile_alpha": "expectile regression",
    "feature_weights": "weighted column sampling",
    "lambdarank_bias_norm": "unbiased ranking",
    "refresh_leaf": "refreshing existing trees",
}

# Parameter -> where it belongs.
MISPLACED = {
    "n_estimators": "pass num_boost_round to train or cv",
    "num_round": "pass num_boost_round to train or cv, or n_estimators to an estimator",
    "num_boost_round": "it is an argument of train and cv; estimators take n_estimators",
    "early_stopping_rounds": "it is an argument of train and cv",
    "callbacks": "it is an argument of train and cv",
    "missing": "it is an argument of DMatrix",
    "importance_type": "it is an argument of Booster.get_score",
    "gpu_id": 'choose a GPU with device="cuda:N"',
}


def suggestion(name: object, known: Iterable[str]) -> str:
    """A sentence to end an error with, naming the nearest known name; empty if none is near."""
    by_folded = {option.casefold(): option for option in known}
    nearest = difflib.get_close_matches(str(name).casefold(), by_folded, n=1)
    return f" Did you mean {by_folded[nearest[0]]!r}?" if nearest else ""
