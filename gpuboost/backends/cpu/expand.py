"""Splits nodes into their children. Twin: kernels/expand.cu."""

import numpy as np

from gpuboost.backends.contracts.bins import MISSING_BIN
from gpuboost.backends.contracts.growth import BIN_MASK, COLUMN_SHIFT, UNORDERED_BIT, GrowthState
from gpuboost.backends.cpu.frontier import Frontier
from gpuboost.backends.cpu.split import Fixed, Floats, Indices, leaf_weight, node_split_params
from gpuboost.numerics.random import random_bits

SIDES = np.array([[0], [1]])
# Past the indices that `shuffles` draws from the same key.
CHILD_KEY_INDICES = 64 + SIDES


def _sides(total: Fixed, left: Fixed) -> Fixed:
    return np.array((left, total - left))


def _pass_bounds_down(
    state: GrowthState, parents: Indices, children: Indices, weights: Floats
) -> None:
    table = state.nodes.reshape(-1)
    test = table["split"]["test"][parents]
    parts_numbers = (test & UNORDERED_BIT == 0) & (test & BIN_MASK != MISSING_BIN)
    direction = state.columns["monotone"][test >> COLUMN_SHIFT] * parts_numbers * (2 * SIDES - 1)
    # All leaves on one side of a monotone split stay on that side of this weight.
    middle = (weights[0] + weights[1]) / 2
    table["lower"][children] = np.where(direction > 0, middle, table["lower"][parents])
    table["upper"][children] = np.where(direction < 0, middle, table["upper"][parents])


def make_children(state: GrowthState, models: Indices, nodes: Indices, left: Indices) -> None:
    """Give each node the children `left` and `left + 1`."""
    table, routes, settings = state.nodes.reshape(-1), state.routes.reshape(-1), state.settings[0]
    split, tree_starts = table["split"], models * state.node_capacity
    parents, children = tree_starts + nodes, tree_starts + left + SIDES
    gradient = _sides(table["gradient"][parents], split["left_gradient"][parents])
    hessian = _sides(table["hessian"][parents], split["left_hessian"][parents])
    weights = leaf_weight(gradient, hessian, node_split_params(state, models, nodes))
    table["gradient"][children], table["hessian"][children] = gradient, hessian
    table["weight"][children] = weights
    routes["value"][children] = settings["learning_rate"] * weights
    table["parent"][children], table["depth"][children] = nodes, table["depth"][parents] + 1
    table["left"][children] = routes["left"][children] = 0
    table["left"][parents] = routes["left"][parents] = left
    routes["test"][parents] = split["test"][parents]
    if settings["node_features"] < settings["level_features"]:
        table["path_key"][children] = random_bits(table["path_key"][parents], CHILD_KEY_INDICES)
    if state.bounds_weights:
        _pass_bounds_down(state, parents, children, weights)


def expand_nodes(state: GrowthState, frontier: Frontier, chosen: Indices | None) -> Frontier:
    """Returns the children."""
    models, nodes = frontier.models, frontier.nodes
    if chosen is not None:
        models, nodes = (chosen >= 0).nonzero()[0], chosen[chosen >= 0]
    splitting = state.nodes["split"]["gain"][models, nodes] > 0
    models, nodes = models[splitting], nodes[splitting]
    node_counts = state.trees["node_count"]
    state.trees["first_frontier"] = node_counts
    child_models = models.repeat(2)
    children = np.arange(len(child_models)) - child_models.searchsorted(child_models)
    child_nodes = node_counts[child_models] + children
    node_counts += np.bincount(child_models, minlength=state.model_count)
    if len(nodes):
        make_children(state, models, nodes, child_nodes[::2])
    return Frontier(child_models, child_nodes, children)
