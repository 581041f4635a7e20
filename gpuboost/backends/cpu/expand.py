"""Splits nodes into their children. Twin: kernels/expand.cu."""

import numpy as np

from gpuboost.backends.contracts.bins import MISSING_BIN
from gpuboost.backends.contracts.growth import BIN_MASK, COLUMN_SHIFT, UNORDERED_BIT, GrowthState
from gpuboost.backends.cpu.partition import Frontier
from gpuboost.backends.cpu.split import (
    CHILD_KEY_INDICES,
    SIDES,
    Indices,
    child_bounds,
    child_weight,
    node_split_params,
    uses_path_keys,
)
from gpuboost.numerics.random import random_bits


def make_children(state: GrowthState, trees: Indices, nodes: Indices, left: Indices) -> None:
    """Give each node the children `left` and `left + 1`."""
    table, routes, settings = state.nodes.reshape(-1), state.routes.reshape(-1), state.settings
    split, tree_starts = table["split"], trees * state.node_capacity
    parents, children = tree_starts + nodes, tree_starts + left + SIDES
    sums = np.empty((len(state.sum_kinds), *children.shape), np.int64)
    for kind, sides in zip(state.sum_kinds, sums, strict=True):
        sides[0] = split[f"left_{kind}"][parents]
        sides[1] = table[kind][parents] - sides[0]
        table[kind][children] = sides
    weights = child_weight(sums, node_split_params(state, trees, nodes))
    table["weight"][children] = weights
    routes["value"][children] = settings["learning_rate"][trees] * weights
    table["parent"][children], table["depth"][children] = nodes, table["depth"][parents] + 1
    table["left"][children] = routes["left"][children] = 0
    table["left"][parents] = routes["left"][parents] = left
    routes["test"][parents] = test = split["test"][parents]
    if uses_path_keys(settings):
        table["path_key"][children] = random_bits(table["path_key"][parents], CHILD_KEY_INDICES)
    if state.bounds_weights:
        parts_numbers = (test & UNORDERED_BIT == 0) & (test & BIN_MASK != MISSING_BIN)
        signs = state.columns["monotone"][test >> COLUMN_SHIFT] * parts_numbers
        bounds = child_bounds(table, parents, signs, weights)
        table["lower"][children], table["upper"][children] = bounds


def expand_nodes(state: GrowthState, frontier: Frontier, chosen: Indices | None) -> Frontier:
    """Returns the children."""
    trees, nodes = frontier.trees, frontier.nodes
    if chosen is not None:
        trees, nodes = (chosen >= 0).nonzero()[0], chosen[chosen >= 0]
    splitting = state.nodes["split"]["gain"][trees, nodes] > 0
    trees, nodes = trees[splitting], nodes[splitting]
    node_counts = state.trees["node_count"]
    state.trees["first_frontier"] = node_counts
    child_trees = trees.repeat(2)
    children = np.arange(len(child_trees)) - child_trees.searchsorted(child_trees)
    child_nodes = node_counts[child_trees] + children
    node_counts += np.bincount(child_trees, minlength=state.tree_count)
    if len(nodes):
        make_children(state, trees, nodes, child_nodes[::2])
    return Frontier(child_trees, child_nodes, children)
