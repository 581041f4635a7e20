"""How many nodes and histograms the trees of a fit have room for."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpuboost.backends.contracts.growth import MAX_PAIRS
from gpuboost.params import Params

# Deeper trees are mostly empty levels, which the host can skip.
MAX_STATIC_DEPTH = 14
FIRST_HOST_DRIVEN_NODES = 255
# The tables of a host-driven tree grow with it, and hold splits that are later undone.
LIKELY_HOST_DRIVEN_NODES = 1 << 16
LIKELY_NODES_PER_LEAF = 16
HOST_DRIVEN_SLOTS = 4  # per pair of children, as two levels are in memory together


@dataclass(frozen=True)
class TreeCapacity:
    """What the trees of a fit may need. It is the same on every worker."""

    tree_count: int
    cells: int  # of one histogram
    static_children: tuple[int, ...]  # the most nodes in each scanned level; empty if host-driven
    pair_capacity: int
    most_nodes: int  # per tree

    @property
    def first_node_capacity(self) -> int:
        if self.static_children:
            return self.most_nodes
        return min(self.most_nodes, FIRST_HOST_DRIVEN_NODES)

    def likely_nodes(self, max_leaves: int) -> int:
        """Of all trees, once their tables have grown."""
        likely = max_leaves * LIKELY_NODES_PER_LEAF or LIKELY_HOST_DRIVEN_NODES
        return self.tree_count * min(self.most_nodes, max(likely, self.first_node_capacity))

    @property
    def histogram_bytes(self) -> int:
        static = self.static_children
        slots = sum(buffer_slots(static)) if static else HOST_DRIVEN_SLOTS * self.pair_capacity
        return 8 * self.cells * self.tree_count * slots

    @property
    def node_ids(self) -> np.dtype[np.unsignedinteger]:
        """The narrowest type that leaves its top bit free."""
        return np.min_scalar_type(min(2 * self.most_nodes, 2**32 - 1))


def slots_per_tree(children: tuple[int, ...]) -> list[int]:
    """The histograms of each static level. The last keeps no siblings, as nothing reads them."""
    return [*children[:-1], max(children[-1] // 2, 1)]


def buffer_slots(children: tuple[int, ...]) -> list[int]:
    """Even and odd levels take turns in two buffers."""
    slots = slots_per_tree(children)
    return [max(slots[parity::2], default=0) for parity in (0, 1)]


def plan_capacity(
    members: Sequence[Params], row_count: int, tree_count: int, cells: int, histogram_bytes: int
) -> TreeCapacity:
    """Every tree gets what the largest needs. `row_count` is that of all workers."""
    depth = max(params.max_depth or 64 for params in members)
    most_splits = min(max(row_count - 1, 0), 2 ** min(depth, 64) - 1)
    most_leaves = max(params.max_leaves or row_count for params in members)
    most_pairs = max(min((most_splits + 1) // 2, most_leaves), 1)
    if any(params.counts_rows for params in members):
        cells += cells // 2
    slots = histogram_bytes // (8 * cells * tree_count)
    limits_leaves = any(0 < params.max_leaves <= most_splits for params in members)
    if depth <= MAX_STATIC_DEPTH and not limits_leaves:
        children = (1, *(2 * min(2**above, most_pairs) for above in range(depth - 1)))
        if children[-1] <= 2 * MAX_PAIRS and sum(buffer_slots(children)) <= slots:
            pairs = max(children[-1] // 2, 1)
            return TreeCapacity(tree_count, cells, children, pairs, 2 * most_splits + 1)
    pairs = max(min(most_pairs, MAX_PAIRS, slots // HOST_DRIVEN_SLOTS), 1)
    return TreeCapacity(tree_count, cells, (), pairs, 2 * most_splits + 1)
