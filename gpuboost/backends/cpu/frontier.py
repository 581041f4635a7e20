"""The nodes that the latest step made, across all trees."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.growth import Level
from gpuboost.backends.cpu.split import Indices


class Frontier(NamedTuple):
    """Tree by tree, with siblings side by side; each field has shape [nodes]."""

    trees: Indices
    nodes: Indices  # within its tree
    children: Indices  # among the frontier nodes of its tree


class Families(NamedTuple):
    """What a level sums from rows: each frontier node, or with subtraction one of each pair."""

    built: Indices  # into `Frontier`; a sibling's index differs in its lowest bit
    slots: Indices  # of the level's histograms
    tree_starts: list[int]  # [trees + 1]


def choose_families(
    frontier: Frontier, level: Level, tree_count: int, sizes: NDArray[np.int64] | None
) -> Families:
    """`sizes` [frontier nodes] is needed if the level subtracts: the smaller child is built."""
    if sizes is None:
        built, trees, within = np.arange(len(frontier.nodes)), frontier.trees, frontier.children
    else:
        built = np.arange(0, len(sizes), 2) + (sizes[1::2] < sizes[::2])
        trees, within = frontier.trees[::2], frontier.children[::2] >> 1
    tree_starts = trees.searchsorted(np.arange(tree_count + 1)).tolist()
    return Families(built, trees * level.built + within, tree_starts)
