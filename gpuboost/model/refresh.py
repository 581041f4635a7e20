"""Trees that keep their splits and take other sums: XGBoost's updaters `refresh` and `prune`."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from gpuboost.model.forest import Forest
from gpuboost.model.model import Model
from gpuboost.model.structure import mean_leaf_values, node_scores, prune, surviving_gammas
from gpuboost.params import Params


def refreshed(
    forest: Forest, leaf_sums: NDArray[np.float64], params: Params, weight_limit: float
) -> Forest:
    """With the G and H of `leaf_sums` [nodes, 2], and the weights and gains that follow.

    `params` has the learning rate of one tree. Without `refresh_leaf`, leaves keep their values.
    """
    sums, splits = leaf_sums.copy(), np.flatnonzero(~forest.is_leaf)
    for layer in reversed(forest.nodes_by_depth):
        parents = layer[~forest.is_leaf[layer]]
        left = forest.left_children[parents]
        sums[parents] = sums[left] + sums[left + 1]
    trees, nodes = forest.trees.copy(), forest.nodes.copy()
    nodes["gradient"], nodes["hessian"] = gradient, hessian = sums.T
    pull = -np.sign(gradient) * np.maximum(np.abs(gradient) - params.reg_alpha, 0)
    weight = np.divide(pull, hessian + params.reg_lambda, np.zeros(len(nodes)), where=hessian > 0)
    nodes["weight"] = weight.clip(-weight_limit, weight_limit) + 0.0  # never -0
    nodes["value"] = params.learning_rate * nodes["weight"]
    for name in ("learning_rate", "gamma", "reg_lambda", "reg_alpha"):
        trees[name] = getattr(params, name)

    scores, left = node_scores(Forest(trees, nodes)), forest.left_children[splits]
    nodes["gain"][splits] = 2 * (scores[splits] - scores[left] - scores[left + 1])
    if not params.refresh_leaf:
        nodes["value"][forest.is_leaf] = forest.nodes["value"][forest.is_leaf]
        if params.traits.refits_leaves:
            nodes["value"] = mean_leaf_values(Forest(trees, nodes))
    return Forest(trees, nodes, forest.category_tables)


def pruned(model: Model) -> tuple[Forest, NDArray[np.float64]]:
    """Its forest within `gamma` and `max_depth`, and what each of its old nodes now adds."""
    forest, params = model.forest, model.params
    nodes = forest.nodes.copy()
    if params.max_depth:
        nodes["gain"][forest.node_depths >= params.max_depth] = -np.inf
    marked = Forest(forest.trees, nodes, forest.category_tables)
    smaller = prune(replace(model, forest=marked), params.gamma).forest
    smaller.nodes["gain"][smaller.is_leaf] = 0

    stays_split = surviving_gammas(marked) >= params.gamma
    is_kept = (forest.parents < 0) | stays_split[forest.parents]
    values = np.zeros(len(nodes))
    values[is_kept] = smaller.nodes["value"]
    for layer in forest.nodes_by_depth:
        below = layer[~is_kept[layer]]
        values[below] = values[forest.parents[below]]
    return smaller, values
