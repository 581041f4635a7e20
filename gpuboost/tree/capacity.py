"""How many nodes and histograms the trees of a fit have room for."""

from dataclasses import dataclass

import numpy as np

from gpuboost.backends.contracts.growth import MAX_PAIRS
from gpuboost.params import Params

# Deeper trees are mostly empty levels, which the host can skip.
MAX_STATIC_DEPTH = 14
FIRST_HOST_DRIVEN_NODES = 255
HOST_DRIVEN_SLOTS_PER_PAIR = 4  # two levels are in memory together


@dataclass(frozen=True)
class TreeCapacity:
    """What the trees of a fit may need. It is the same on every worker."""

    model_count: int
    cells: int  # of one histogram
    static_children: tuple[int, ...]  # the most nodes in each scanned level; empty if host-driven
    pair_capacity: int
    most_nodes: int  # per tree

    @property
    def first_node_capacity(self) -> int:
        return (
            self.most_nodes
            if self.static_children
            else min(self.most_nodes, FIRST_HOST_DRIVEN_NODES)
        )

    @property
    def histogram_bytes(self) -> int:
        static = self.static_children
        slots = (
            sum(buffer_slots(static)) if static else HOST_DRIVEN_SLOTS_PER_PAIR * self.pair_capacity
        )
        return 8 * self.cells * self.model_count * slots

    @property
    def node_ids(self) -> np.dtype[np.unsignedinteger]:
        """The narrowest type that leaves its top bit free."""
        return np.min_scalar_type(min(2 * self.most_nodes, 2**32 - 1))


def slots_per_model(children: tuple[int, ...]) -> list[int]:
    """The histograms of each static level. The last keeps no siblings, as nothing reads them."""
    return [*children[:-1], max(children[-1] // 2, 1)]


def buffer_slots(children: tuple[int, ...]) -> list[int]:
    """Even and odd levels take turns in two buffers."""
    slots = slots_per_model(children)
    return [max(slots[parity::2], default=0) for parity in (0, 1)]


def plan_capacity(
    params: Params, row_count: int, model_count: int, cells: int, histogram_bytes: int
) -> TreeCapacity:
    """`row_count` is that of all workers."""
    most_splits = max(row_count - 1, 0)
    if 0 < params.max_depth < 64:
        most_splits = min(most_splits, 2**params.max_depth - 1)
    most_pairs = max(min((most_splits + 1) // 2, params.max_leaves or row_count), 1)
    slots = histogram_bytes // (8 * cells * model_count)
    limits_leaves = 0 < params.max_leaves <= most_splits
    if 0 < params.max_depth <= MAX_STATIC_DEPTH and not limits_leaves:
        children = (1, *(2 * min(2**above, most_pairs) for above in range(params.max_depth - 1)))
        if children[-1] <= 2 * MAX_PAIRS and sum(buffer_slots(children)) <= slots:
            pairs = max(children[-1] // 2, 1)
            return TreeCapacity(model_count, cells, children, pairs, 2 * most_splits + 1)
    pairs = max(min(most_pairs, MAX_PAIRS, slots // HOST_DRIVEN_SLOTS_PER_PAIR), 1)
    return TreeCapacity(model_count, cells, (), pairs, 2 * most_splits + 1)
