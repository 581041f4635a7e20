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
        "use_rmm",
        "validate_parameters",
    }
)

# Accepted only with a value (in lower-case text) that asks for what gpuboost does anyway.
FIXED = {
    "booster": ("gbtree", "dart"),  # as in XGBoost, rate_drop and one_drop turn dropout on
    "tree_method": ("hist", "auto"),
    "multi_strategy": ("one_output_per_tree",),
    "boost_from_average": ("1", "true"),
    "lambdarank_unbiased": ("0", "false"),
}

GROWERS = ("grow_quantile_histmaker", "grow_gpu_hist")  # values of `updater`

# Parameter -> the feature of XGBoost that it belongs to.
LACKING = {
    **dict.fromkeys(("feature_selector", "top_k"), "gblinear"),
    "lambdarank_bias_norm": "unbiased ranking",
}


def nearest(name: object, known: Iterable[str], likeness: float = 0.6) -> str | None:
    """The known name that this may be a slip for. `likeness` is the least share in common."""
    by_folded = {option.casefold(): option for option in known}
    found = difflib.get_close_matches(str(name).casefold(), by_folded, 1, likeness)
    return by_folded[found[0]] if found else None


def suggestion(name: object, known: Iterable[str]) -> str:
    """A sentence to end an error with, naming the nearest known name; empty if none is near."""
    found = nearest(name, known)
    return "" if found is None else f" Did you mean {found!r}?"
