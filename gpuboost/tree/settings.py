"""Parameters in the form that the kernels read."""

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.bins import BinLayout
from gpuboost.backends.contracts.growth import COLUMN, SETTINGS
from gpuboost.data.categorical.assembly import nominal_features
from gpuboost.params import Link, Params

# These live in device memory, so a schedule can change them under a captured graph.
SCHEDULABLE = ("learning_rate", "gamma", "reg_lambda", "reg_alpha", "min_child_weight")

# The most that one tree adds to a logarithm or to log-odds, whose hessians vanish while their
# gradients do not. From 4.36 on, logistic steps can swing for ever.
LARGEST_LOG_STEP = 4.0


def weight_limit(params: Params) -> float:
    """The largest leaf weight, before the learning rate; 0 is no limit."""
    if params.max_delta_step or params.traits.scale == Link.IDENTITY:
        return params.max_delta_step
    return LARGEST_LOG_STEP / params.learning_rate if params.learning_rate else 0.0


def scheduled(settings: NDArray[np.void], params: Params) -> NDArray[np.void]:
    """A copy of the SETTINGS record with the schedulable values of `params`."""
    settings = settings.copy()
    for name in SCHEDULABLE:
        settings[name] = getattr(params, name)
    settings["max_delta_step"] = weight_limit(params)
    return settings


def settings_record(
    params: Params,
    columns: NDArray[np.void],
    groups: NDArray[np.uint32] | None,
    feature_count: int,
    output_count: int,
    bounded_gradients: bool,
) -> NDArray[np.void]:
    """SETTINGS [1]."""
    settings = np.zeros(1, SETTINGS)
    settings["seed"] = params.seed
    settings["sample_below"] = round(params.subsample * 2**32)
    settings["feature_count"] = kept = feature_count
    for name, fraction in (
        ("tree_features", params.colsample_bytree),
        ("level_features", params.colsample_bylevel),
        ("node_features", params.colsample_bynode),
    ):
        settings[name] = kept = max(int(kept * fraction + 1e-9), 1)  # 100 * 0.29 is below 29
    settings["output_count"] = output_count
    settings["bounded_gradients"] = bounded_gradients
    limited = params.max_delta_step > 0 or params.traits.scale != Link.IDENTITY
    settings["bounds_weights"] = limited or columns["monotone"].any()
    settings["group_words"] = 0 if groups is None else groups.shape[1]
    settings["max_cat_to_onehot"] = params.max_cat_to_onehot
    settings["max_cat_threshold"] = params.max_cat_threshold
    return scheduled(settings, params)


def column_records(layout: BinLayout, signs: NDArray[np.int8] | None) -> NDArray[np.void]:
    """COLUMN [columns], from each feature's monotone sign."""
    columns = np.zeros(layout.column_count, COLUMN)
    columns["feature"], columns["bin_count"] = layout.feature, layout.bin_count
    columns["tie_rank"][np.argsort(layout.feature, kind="stable")] = np.arange(len(columns))
    columns["unordered"], columns["fold"] = layout.unordered, layout.fold
    columns["free_categories"] = layout.free_categories
    if signs is not None:
        columns["monotone"] = signs[layout.feature]
        if nominal := [feature for feature in nominal_features(layout) if signs[feature]]:
            raise ValueError(
                f"monotone_constraints: feature {nominal[0]} is categorical, and its values have "
                "no order. Give it 0, or make it an ordered categorical before the fit."
            )
    return columns


def group_bits(groups: list[list[int]] | None, feature_count: int) -> NDArray[np.uint32] | None:
    """A bit for each interaction group that a feature is in; shape [features, words]."""
    if groups is None:
        return None
    bits = np.zeros((feature_count, len(groups) // 32 + 1), np.uint32)
    for index, features in enumerate(groups):
        bits[features, index // 32] |= 1 << index % 32
    return bits
