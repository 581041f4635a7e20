"""What TreeSHAP needs to know of a forest before it sees a row. See contracts/shap.py."""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.shap import NO_SPLIT, PASS, POINTS, SPLIT, Paths
from gpuboost.model.forest import Forest
from gpuboost.predict.quadrature import gauss_legendre

# The trees' largest leaves add up to less than 2^56 units. That is finer than float64, and leaves
# room in int64 for a value that is many times their sum.
_UNIT_BITS = 56


def build_paths(forest: Forest, output_count: int) -> Paths:
    layers = [layer[~forest.is_leaf[layer]] for layer in forest.nodes_by_depth[:-1]]
    depth_starts = np.cumsum([0] + [len(layer) for layer in layers])
    nodes = np.concatenate([np.zeros(0, np.int64), *layers])
    children = forest.left_children[nodes][:, None] + np.arange(2)
    outputs = forest.trees["output"][forest.tree_of_node[nodes]]

    splits = np.zeros(len(nodes), SPLIT)
    category_entries = _describe_tests(forest, nodes, splits)
    _link(forest, nodes, children, splits)
    _find_previous(splits, depth_starts)
    shares = _cover_shares(forest.nodes["hessian"][children])
    splits["left_share"] = shares[:, 0]
    zero_fraction, feature_count, reach = _descend(splits, depth_starts, shares)
    splits["zero_fraction"] = zero_fraction[:, None] * shares

    leaves = np.where(forest.is_leaf, forest.nodes["value"], 0.0)
    units = _units(forest, leaves, output_count)
    splits["leaf"] = leaves[children] / units[outputs, None]
    # bincount adds in order, where sum's order may depend on the machine.
    portions = (reach[:, None] * shares * leaves[children]).ravel()
    expected = np.zeros(output_count)
    expected += np.bincount(np.repeat(outputs, 2), portions, output_count)
    expected += np.bincount(forest.trees["output"], leaves[forest.tree_starts[:-1]], output_count)

    passes, unknown_factor = _passes(feature_count, zero_fraction)
    root_outputs = outputs[: len(layers[0]) if layers else 0]
    return Paths(
        splits,
        depth_starts,
        root_outputs,
        category_entries,
        passes,
        unknown_factor,
        units,
        expected,
    )


def _describe_tests(
    forest: Forest, nodes: NDArray[np.int64], splits: NDArray[np.void]
) -> NDArray[np.uint8]:
    """Fill in how each split routes a row, and return the category tables, end to end."""
    for name in ("feature", "threshold", "missing_left"):
        splits[name] = forest.nodes[name][nodes]
    lengths = np.array([len(table) for table in forest.category_tables], np.int64)
    tables = forest.nodes["category_table"][nodes]  # NO_TABLE picks the appended last entry
    splits["table_start"] = np.append(np.cumsum(lengths) - lengths, -1)[tables]
    splits["table_length"] = np.append(lengths, 0)[tables]
    return np.concatenate([*forest.category_tables, np.zeros(1, np.uint8)])


def _link(
    forest: Forest, nodes: NDArray[np.int64], children: NDArray[np.int64], splits: NDArray[np.void]
) -> None:
    split_of_node = np.full(len(forest.nodes) + 1, NO_SPLIT, np.int32)  # the last: a root's parent
    split_of_node[nodes] = np.arange(len(nodes))
    parents = forest.parents[nodes]
    splits["child"] = split_of_node[children]
    splits["parent"] = split_of_node[parents]
    splits["side"] = (parents >= 0) & (nodes != forest.left_children[parents])


def _find_previous(splits: NDArray[np.void], depth_starts: NDArray[np.int64]) -> None:
    """Climb from all splits at once, each until it meets its own feature."""
    features, parents = splits["feature"].copy(), splits["parent"].astype(np.int64)
    depths = np.repeat(np.arange(len(depth_starts) - 1), np.diff(depth_starts))
    splits["previous"] = splits["previous_depth"] = NO_SPLIT
    wanted = features.copy()
    below = np.arange(len(splits))  # for the splits still climbing, where they have come to
    for depth, first in enumerate(depth_starts[1:-1]):
        below = below[first - depth_starts[depth] :]
        above = parents[below]
        found = np.flatnonzero(features[above] == wanted[first:])
        climbers = first + found
        splits["previous"][climbers] = above[found]
        splits["previous_depth"][climbers] = depths[above[found]]
        splits["previous_side"][climbers] = splits["side"][below[found]]
        wanted[climbers] = -1
        below = above


def _cover_shares(covers: NDArray[np.float64]) -> NDArray[np.float64]:
    """[splits, 2]: each child's share of the two covers, and halves where both are zero."""
    totals = covers[:, :1] + covers[:, 1:]
    shares: NDArray[np.float64] = np.divide(
        covers, totals, out=np.full_like(covers, 0.5), where=totals > 0
    )
    return shares


def _descend(
    splits: NDArray[np.void], depth_starts: NDArray[np.int64], shares: NDArray[np.float64]
) -> tuple[NDArray[np.float64], int, NDArray[np.float64]]:
    """Each split's z, the most features on one path, and each split's zero fraction."""
    zero_fraction, reach = np.ones(len(splits)), np.ones(len(splits))
    feature_counts = np.ones(len(splits), np.int64)
    for first, last in pairwise(depth_starts[1:]):
        layer = splits[first:last]
        parent, previous = layer["parent"], layer["previous"]
        is_new = previous == NO_SPLIT
        passed = zero_fraction[previous] * shares[previous, layer["previous_side"]]
        zero_fraction[first:last] = np.where(is_new, 1.0, passed)
        feature_counts[first:last] = feature_counts[parent] + is_new
        reach[first:last] = reach[parent] * shares[parent, layer["side"]]
    return zero_fraction, int(feature_counts.max(initial=1)), reach


def _units(forest: Forest, leaves: NDArray[np.float64], output_count: int) -> NDArray[np.float64]:
    largest = np.maximum.reduceat(np.abs(leaves), forest.tree_starts[:-1])
    _, exponents = np.frexp(np.bincount(forest.trees["output"], largest, output_count))
    smallest_normal = np.finfo(np.float64).minexp
    powers = np.maximum(exponents - _UNIT_BITS, smallest_normal)
    units: NDArray[np.float64] = np.ldexp(np.ones(output_count), powers)
    return units


def _passes(
    feature_count: int, zero_fraction: NDArray[np.float64]
) -> tuple[NDArray[np.void], NDArray[np.float64]]:
    """Enough points for a path with `feature_count` features, and each split's unknown_factor."""
    pass_count = -(-feature_count // (2 * POINTS))
    known, weights = (part.reshape(-1, POINTS) for part in gauss_legendre(pass_count * POINTS))
    unknown = 1 - known
    passes = np.zeros(pass_count, PASS)
    passes["root_reach"] = weights / (unknown * unknown)
    passes["leverage"] = 0.5 / (unknown * unknown)
    unknown_factor = np.empty((pass_count, len(zero_fraction), POINTS))
    for at in np.ndindex(known.shape):
        unknown_factor[at[0], :, at[1]] = unknown[at] / (zero_fraction * unknown[at] + known[at])
    return passes, unknown_factor
