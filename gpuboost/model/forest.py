"""Trees as flat host arrays."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

LEAF = -1
NO_TABLE = -1

NODE = np.dtype(
    [
        ("left", np.int32),  # within the tree, after its parent; right is left + 1; or LEAF
        ("feature", np.int32),  # -1 on a leaf
        ("level_table", np.int32),  # index into Forest.level_tables, or NO_TABLE
        ("missing_left", np.bool_),
        ("threshold", np.float64),
        ("gradient", np.float64),  # G
        ("hessian", np.float64),  # H
        ("weight", np.float64),  # before the learning rate, within any bounds; inner nodes too
        ("value", np.float64),  # what a row that ends here adds to its margin; inner nodes too
        ("gain", np.float64),  # 0 on a leaf
    ],
    align=True,
)

# Penalties are kept per tree because schedules and continued training change them.
TREE = np.dtype(
    [
        ("node_count", np.int32),
        ("output", np.int32),
        ("learning_rate", np.float64),
        ("gamma", np.float64),
        ("reg_lambda", np.float64),
        ("reg_alpha", np.float64),
    ],
    align=True,
)


@dataclass(frozen=True, eq=False)
class Forest:
    """Trees in the order in which their leaves are added: round by round, output by output.

    A number goes left when it is below `threshold`, so -inf parts missing values from all others.
    A category is first looked up in its node's level table, and that entry is compared instead;
    an entry of 0, or a level past the table's end, counts as missing. Nodes may share a table.
    """

    trees: NDArray[np.void]  # TREE [trees]
    nodes: NDArray[np.void]  # NODE [nodes of all trees], each tree's root first
    level_tables: tuple[NDArray[np.uint8], ...] = ()
