"""Parameters in the form that the kernels read."""

from collections.abc import Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.bins import BinLayout
from gpuboost.backends.contracts.growth import COLUMN, TREE_SETTINGS
from gpuboost.data.categorical.assembly import nominal_features
from gpuboost.params import Link, Params
from gpuboost.tree.batch import Batch

# These live in device memory, so a schedule can change them under a captured graph.
SCHEDULABLE = ("learning_rate", "gamma", "reg_lambda", "reg_alpha", "min_child_weight")

# The most that one tree adds to a logarithm or to log-odds, whose hessians vanish while their
# gradients do not. From 4.36 on, logistic steps can swing for ever.
LARGEST_LOG_STEP = 4.0
# Beside the largest. Features of weight 0 are drawn only when there are too few others.
LEAST_FEATURE_WEIGHT = 2.0**-200
NO_DEPTH_LIMIT = 2**31 - 1


def limits_weights(params: Params) -> bool:
    return params.max_delta_step > 0 or params.traits.scale != Link.IDENTITY


def weight_limit(params: Params) -> float:
    """The largest leaf weight, before the learning rate; 0 is no limit."""
    if params.max_delta_step or not limits_weights(params):
        return params.max_delta_step
    round_rate = params.learning_rate * params.num_parallel_tree  # `params` are one tree's
    return LARGEST_LOG_STEP / round_rate if round_rate else 0.0


def samples_by_gradient(members: Sequence[Params]) -> bool:
    """Leaves that are quantiles of their rows need a uniform sample."""
    first = members[0]
    is_asked = first.sampling_method == "gradient_based" and not first.traits.refits_leaves
    return is_asked and any(params.subsample < 1 for params in members)


def tree_records(batch: Batch, feature_count: int, **shared: int) -> NDArray[np.void]:
    """TREE_SETTINGS [trees]; `shared` holds the fields that the loss and the columns decide."""
    in_order, records = itemgetter(*TREE_SETTINGS.names or ()), []
    for _, group in groupby(batch.trees, lambda tree: id(tree.params)):
        trees = list(group)
        values = _record_values(trees[0].params, feature_count) | shared
        for tree in trees:
            values.update(zip(tree._fields, tree, strict=True))
            records.append(in_order(values))
    table = np.array(records, TREE_SETTINGS)
    if samples_by_gradient([member.params for member in batch.members]):
        table["member"], table["sample_below"] = np.arange(len(table)), 2**32  # already drawn
    return table


def _record_values(params: Params, feature_count: int) -> dict[str, Any]:
    values, kept = {**vars(params), "feature_count": feature_count}, feature_count
    values["weight_limit"] = weight_limit(params) or np.inf
    values["max_depth"] = min(params.max_depth or NO_DEPTH_LIMIT, NO_DEPTH_LIMIT)
    values["sample_below"] = round(params.subsample * 2**32)
    values["log_margins"] = params.traits.scale != Link.IDENTITY
    values["counts_rows"] = params.counts_rows
    values["min_child_samples"] *= params.counts_rows
    for scope in ("tree", "level", "node"):
        share = values[f"colsample_by{scope}"]
        values[f"{scope}_features"] = kept = max(int(kept * share + 1e-9), 1)  # 100 * 0.29 < 29
    return values


def column_records(layout: BinLayout, signs: NDArray[np.int8] | None) -> NDArray[np.void]:
    """COLUMN [columns], from each feature's monotone sign."""
    columns = np.zeros(layout.column_count, COLUMN)
    columns["feature"], columns["bin_count"] = layout.feature, layout.bin_count
    columns["tie_rank"][np.argsort(layout.feature, kind="stable")] = np.arange(len(columns))
    columns["unordered"], columns["fold"] = layout.unordered, layout.fold
    columns["set_price"] = layout.set_price
    columns["first_cut"], columns["feature_cuts"] = _cut_ranges(layout)
    if signs is not None:
        columns["monotone"] = signs[layout.feature]
        if nominal := [feature for feature in nominal_features(layout) if signs[feature]]:
            raise ValueError(
                f"monotone_constraints: feature {nominal[0]} is categorical, and its values have "
                "no order. Give it 0, or make it an ordered categorical before the fit."
            )
    return columns


def _cut_ranges(layout: BinLayout) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """For each column, how many of its feature's cuts lie in earlier columns, and in all.

    A column of categories stands alone: it is not a part of another, but a different view.
    """
    kinds = layout.feature, layout.fold, layout.category_table
    order = np.lexsort(kinds)
    cuts, ordered = layout.bin_count[order] - 2, np.stack(kinds)[:, order]
    is_first = np.append(True, (ordered[:, 1:] != ordered[:, :-1]).any(axis=0))
    before, run, place = cuts.cumsum() - cuts, is_first.cumsum() - 1, order.argsort()
    totals = np.add.reduceat(cuts, np.flatnonzero(is_first))
    return (before - before[is_first][run])[place], totals[run][place]


def feature_weights(params: Params, feature_count: int) -> NDArray[np.float64] | None:
    if not params.feature_weights:
        return None
    weights = np.array(params.feature_weights)
    if len(weights) != feature_count:
        raise ValueError(
            f"feature_weights has {len(weights)} values, but there are {feature_count} features."
        )
    return np.asarray(np.maximum(weights / (weights.max() or 1.0), LEAST_FEATURE_WEIGHT))


def group_bits(groups: list[list[int]] | None, feature_count: int) -> NDArray[np.uint32] | None:
    """A bit for each interaction group that a feature is in; shape [features, words]."""
    if groups is None:
        return None
    bits = np.zeros((feature_count, len(groups) // 32 + 1), np.uint32)
    for index, features in enumerate(groups):
        bits[features, index // 32] |= 1 << index % 32
    return bits
