"""Splits nodes into their children. Twin: kernels/expand.cu."""

import numpy as np

from gpuboost.backends.contracts.bins import MISSING_BIN
from gpuboost.backends.contracts.growth import (
    BIN_MASK,
    COLUMN_SHIFT,
    GROWING_NODE,
    UNORDERED_BIT,
    GrowthState,
)
from gpuboost.backends.cpu.random import random_bits
from gpuboost.backends.cpu.split import Indices, leaf_weight, node_pricing

# Past the indices that shuffled_position draws from the same key.
CHILD_KEY_INDICES = np.array([[64], [65]])


def make_children(state: GrowthState, model: int, nodes: Indices, first_child: int) -> None:
    table, routes = state.nodes[model], state.routes[model]
    parents = table[nodes]
    split = parents["split"]
    pairs = np.zeros((len(nodes), 2), GROWING_NODE)
    sides = pairs.T
    for kind in ("gradient", "hessian"):
        sides[kind] = split[f"left_{kind}"], parents[kind] - split[f"left_{kind}"]
    weights = leaf_weight(sides["gradient"], sides["hessian"], node_pricing(state, model, nodes))
    sides["weight"], sides["parent"], sides["depth"] = weights, nodes, parents["depth"] + 1
    sides["path_key"] = random_bits(parents["path_key"], CHILD_KEY_INDICES)
    sides["lower"], sides["upper"] = parents["lower"], parents["upper"]
    if state.bounds_weights:
        test = split["test"]
        parts_numbers = (test & UNORDERED_BIT == 0) & (test & BIN_MASK != MISSING_BIN)
        direction = state.columns["monotone"][test >> COLUMN_SHIFT] * parts_numbers * [[-1], [1]]
        # All leaves on one side of a monotone split stay on that side of this weight.
        middle = (weights[0] + weights[1]) / 2
        np.copyto(sides["lower"], middle, where=direction > 0)
        np.copyto(sides["upper"], middle, where=direction < 0)

    children = slice(first_child, first_child + pairs.size)
    table[children] = pairs.reshape(-1)
    routes[children] = 0
    routes["value"][children] = state.settings[0]["learning_rate"] * table["weight"][children]
    table["left"][nodes] = routes["left"][nodes] = np.arange(children.start, children.stop, 2)
    routes["test"][nodes] = split["test"]


def expand_nodes(state: GrowthState, model: int, chosen: Indices | None) -> None:
    tree = state.trees[model]
    node_count = int(tree["node_count"])
    nodes = np.arange(tree["first_fresh"], node_count) if chosen is None else chosen[chosen >= 0]
    nodes = nodes[state.nodes[model]["split"]["gain"][nodes] > 0]
    if len(nodes):
        make_children(state, model, nodes, node_count)
    tree["first_fresh"], tree["node_count"] = node_count, node_count + 2 * len(nodes)
