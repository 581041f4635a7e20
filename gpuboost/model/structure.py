"""The structure score of a tree, and pruning, from the sums that each node stores."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from gpuboost.model.forest import LEAF, NO_TABLE, Forest
from gpuboost.model.model import Model


@dataclass(frozen=True)
class ScoreParts:
    """A tree's structure score is `loss + complexity`; lower is better. Sums are over leaves."""

    loss: float  # sum of G w + H w^2 / 2: the second-order change in the training loss
    weight_penalty: float  # sum of lambda w^2 / 2 + alpha |w|
    leaf_penalty: float  # gamma / 2 for each leaf
    leaf_count: int

    @property
    def complexity(self) -> float:
        return self.weight_penalty + self.leaf_penalty

    @property
    def total(self) -> float:
        return self.loss + self.complexity


def node_scores(forest: Forest) -> NDArray[np.float64]:
    """[nodes]: each node's score as a leaf. It is -G^2 / 2(H + lambda) unless w was constrained."""
    loss, penalty = _loss_and_penalty(forest.nodes, forest.trees[forest.tree_of_node])
    return loss + penalty


def score_parts(forest: Forest, tree: int) -> ScoreParts:
    if not -forest.tree_count <= tree < forest.tree_count:
        raise IndexError(f"there is no tree {tree}: the model has {forest.tree_count} trees")
    tree %= forest.tree_count
    nodes, settings = forest.tree_nodes(tree), forest.trees[tree : tree + 1]
    leaves = nodes[nodes["left"] == LEAF]
    if np.isnan(leaves["gradient"]).any():
        raise ValueError(
            f"tree {tree} has no structure score: it came from an XGBoost file, which records "
            "neither gradient sums nor penalties"
        )
    loss, penalty = _loss_and_penalty(leaves, settings)
    leaf_penalty = settings["gamma"].item() / 2 * len(leaves)
    return ScoreParts(float(loss.sum()), float(penalty.sum()), leaf_penalty, len(leaves))


def _loss_and_penalty(
    nodes: NDArray[np.void], trees: NDArray[np.void]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    weight = nodes["weight"]
    loss = weight * (nodes["gradient"] + nodes["hessian"] * weight / 2)
    return loss, trees["reg_lambda"] * weight * weight / 2 + trees["reg_alpha"] * np.abs(weight)


def surviving_gammas(forest: Forest) -> NDArray[np.float64]:
    """[nodes]: the largest gamma that keeps each split; -inf on leaves.

    A split goes only once both its children are leaves, so this is the best gain at or below it.
    """
    gammas = np.where(forest.is_leaf, -np.inf, forest.nodes["gain"])
    for splits, left in _splits_from_below(forest):
        gammas[splits] = np.maximum(gammas[splits], np.maximum(gammas[left], gammas[left + 1]))
    return gammas


def mean_leaf_values(forest: Forest) -> NDArray[np.float64]:
    """[nodes]: the mean value of the leaves at or below each node, weighted by their hessians."""
    values, covers = forest.nodes["value"].copy(), forest.nodes["hessian"]
    for splits, left in _splits_from_below(forest):
        both = covers[left] + covers[left + 1]
        share = np.divide(covers[left], both, out=np.full(len(left), 0.5), where=both > 0)
        values[splits] = share * values[left] + (1 - share) * values[left + 1]
    return values


def _splits_from_below(forest: Forest) -> list[tuple[NDArray[np.int64], NDArray[np.int64]]]:
    """The splits at each depth and their left children, deepest first."""
    layers = [layer[~forest.is_leaf[layer]] for layer in reversed(forest.nodes_by_depth)]
    return [(splits, forest.left_children[splits]) for splits in layers]


def prune(model: Model, gamma: float) -> Model:
    """The model without the splits that `gamma` does not pay for, removed from the bottom up."""
    requested = model.params.updated({"gamma": gamma}).gamma
    forest = model.forest
    splits = surviving_gammas(forest) >= requested
    nodes = forest.nodes.copy()
    if model.params.traits.refits_leaves:  # to quantiles, which inner nodes do not record
        nodes["value"] = mean_leaf_values(forest)
    collapsed = ~splits & ~forest.is_leaf
    for name, on_leaf in _LEAF_FIELDS.items():
        nodes[name][collapsed] = on_leaf

    kept = (forest.parents < 0) | splits[forest.parents]
    kept_before = np.concatenate([[0], np.cumsum(kept)])
    starts = kept_before[forest.tree_starts]
    left = kept_before[forest.left_children] - starts[forest.tree_of_node]
    nodes["left"] = np.where(splits, left, LEAF)
    trees = forest.trees.copy()
    trees["node_count"] = np.diff(starts)
    trees["gamma"] = np.maximum(trees["gamma"], requested)
    pruned = Forest(trees, nodes[kept], forest.category_tables).select(np.arange(len(trees)))
    params = replace(model.params, gamma=max(model.params.gamma, requested))
    return replace(model, forest=pruned, params=params, best_score=None)


_LEAF_FIELDS = {
    "feature": -1,
    "category_table": NO_TABLE,
    "missing_left": False,
    "threshold": 0.0,
    "gain": 0.0,
}


def path_gammas(forest: Forest, count: int) -> NDArray[np.float64]:
    """Up to `count` rising gammas, from 0, that shrink the number of splits geometrically."""
    limits = np.sort(surviving_gammas(forest)[~forest.is_leaf])[::-1]
    if len(limits) == 0:
        return np.zeros(1)
    split_counts = np.geomspace(len(limits), max(len(limits) / 200, 1), count)[1:]
    return np.unique([0.0, *limits[np.rint(split_counts).astype(int) - 1].clip(0)])
