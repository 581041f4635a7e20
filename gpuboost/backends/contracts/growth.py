"""The steps of growing a batch of trees, and the records they work on.

The structured dtypes mirror the structs of kernels/tree.cuh. Gradient sums are fixed-point:
a row adds rint(g * weight * 2**gradient_shift), and likewise for h but at least 1.
Where rows are counted, their number is a third kind of sum, after gradient and hessian.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.bins import BinLayout, BinPage
from gpuboost.backends.contracts.entries import Entries
from gpuboost.backends.contracts.memory import Array

# One record for each tree of the batch; tree/batch.py explains its first integers.
TREE_SETTINGS = np.dtype(
    [
        ("learning_rate", np.float64),
        ("gamma", np.float64),
        ("reg_lambda", np.float64),
        ("reg_alpha", np.float64),
        ("min_child_weight", np.float64),
        ("path_smooth", np.float64),
        ("weight_limit", np.float64),  # on a leaf, before the learning rate; may be infinite
        ("seed", np.uint64),
        ("sample_below", np.uint64),  # a row is sampled when 32 random bits are below this
        *((name, np.int32) for name in ("member", "fold", "output", "margin", "stream")),
        ("max_depth", np.int32),  # no node this deep is split
        ("feature_count", np.int32),
        ("tree_features", np.int32),  # drawn from all features
        ("level_features", np.int32),  # drawn from the tree's
        ("node_features", np.int32),  # drawn from the level's
        ("bounded_gradients", np.int32),
        ("group_words", np.int32),  # 0: no interaction constraints
        ("max_cat_to_onehot", np.int32),
        ("max_cat_threshold", np.int32),
        ("extra_trees", np.int32),
        ("counts_rows", np.int32),  # if not, its counts stay 0 whatever the other trees do
        ("min_child_samples", np.int32),
        ("log_margins", np.int32),  # whether they are logarithms or log-odds
    ],
    align=True,
)

COLUMN = np.dtype(
    [
        ("feature", np.int32),
        ("bin_count", np.int32),
        ("tie_rank", np.int32),  # place in the order of (feature, column)
        ("monotone", np.int32),  # -1, 0 or 1
        ("unordered", np.int32),
        ("set_price", np.float32),
        ("fold", np.int32),  # the only one that may use the column, or ANY_FOLD
        # The columns that share one feature's cuts share one draw under extra_trees.
        ("first_cut", np.int32),  # how many of those cuts are in earlier columns
        ("feature_cuts", np.int32),
    ],
    align=True,
)

TREE_STATE = np.dtype(
    [
        ("row_count", np.int64),  # rows that count in this tree, on all workers
        ("round", np.int32),
        ("node_count", np.int32),
        ("first_frontier", np.int32),  # nodes from here on were made by the latest step
        ("gradient_shift", np.int32),
        ("hessian_shift", np.int32),
        ("non_finite", np.int32),  # a gradient or hessian was NaN or infinite: nothing is summed
        ("gradient_squares", np.float64),  # roughly their sum: it is found from the exponents
    ],
    align=True,
)

SPLIT = np.dtype(
    [
        ("gain", np.float64),  # 0: no split is allowed, and the other fields mean nothing
        ("left_gradient", np.int64),
        ("left_hessian", np.int64),
        ("left_rows", np.int64),  # if rows are counted
        ("tie_order", np.uint32),  # tie_rank << 9 | bin << 1 | missing_left; the lowest wins
        ("test", np.uint32),  # column << 10 | unordered << 9 | missing_left << 8 | bin
        ("left_bins", np.uint32, (8,)),  # if unordered: bit b, MISSING_BIN's too, sends b left
    ],
    align=True,
)
MISSING_LEFT_BIT = 1 << 8
UNORDERED_BIT = 1 << 9
COLUMN_SHIFT = 10
BIN_MASK = 0xFF
TIE_RANK_SHIFT = 9

GROWING_NODE = np.dtype(
    [
        ("gradient", np.int64),
        ("hessian", np.int64),
        ("rows", np.int64),  # if rows are counted
        ("weight", np.float64),
        ("lower", np.float64),  # bounds on the weight, from monotone constraints
        ("upper", np.float64),
        ("path_key", np.uint64),  # random, and set by the way from the root, not by the numbering
        ("left", np.int32),  # 0 while a leaf; the right child is left + 1
        ("parent", np.int32),  # -1 at the root
        ("depth", np.int32),
        ("slot", np.int32),  # of its histogram, in the level that made the node
        ("split", SPLIT),  # the best one found, taken or not
    ],
    align=True,
)

# What a row needs of a node, packed so that a whole level stays in cache.
ROUTE = np.dtype(
    [
        ("left", np.int32),
        ("test", np.uint32),
        ("value", np.float64),  # learning_rate * weight
    ],
    align=True,
)

SUM_KINDS = ("gradient", "hessian", "rows")

# Magnitudes are counted by binary exponent, from 2**-256 up; the last count is of non-finite ones.
EXPONENT_COUNT = 512
EXPONENT_OFFSET = 256
MAGNITUDE_KINDS = 3  # gradient, hessian, weight

# A step's children must fit the counters that routing keeps in shared memory.
MAX_PAIRS = 2048


def unsampled_bit(node_ids: np.dtype[np.unsignedinteger]) -> int:
    """The top bit of a node id marks a row that is routed but adds to no histogram."""
    return 1 << (8 * node_ids.itemsize - 1)


@dataclass(eq=False)
class GrowthState:
    """The arrays of one fit. Between steps `nodes` and `routes` may be replaced by longer ones."""

    layout: BinLayout
    first_row: int  # of this worker, among all workers' rows
    pair_capacity: int  # the most nodes per tree that one step splits
    # Build the child with fewer rows. Pages and workers cannot agree on that without another
    # pass, so otherwise it is the one with the smaller hessian.
    builds_by_rows: bool
    bounds_weights: bool  # a limit or a monotone constraint may clip a weight in some tree
    counts_rows: bool  # some tree has min_child_samples or path_smooth
    settings: Array  # TREE_SETTINGS [trees]
    round_counter: Array  # int32 [1]: the round whose gradients are written next
    columns: Array  # COLUMN [columns]
    feature_groups: Array | None  # uint32 [features, group_words]: a bit per interaction group
    weights: Array | None  # float64 [rows]
    membership: Array | None  # uint8 [members, rows]
    gradients: Array  # float32 [margin rows, rows, 2], unweighted
    magnitude_counts: Array  # int64 [trees, MAGNITUDE_KINDS, EXPONENT_COUNT]
    trees: Array  # TREE_STATE [trees]
    nodes: Array  # GROWING_NODE [trees, node capacity]
    routes: Array  # ROUTE [trees, node capacity]
    node_of_row: Array  # uint8, uint16 or uint32 [trees, rows]; see `unsampled_bit`
    frontier_gains: Array  # float64 [trees * 2 * pair_capacity], used as [trees, level.children]
    feature_weights: Array | None = None  # float64 [features], above 0: features are drawn by them

    @property
    def tree_count(self) -> int:
        return int(self.node_of_row.shape[0])

    @property
    def row_count(self) -> int:
        return int(self.node_of_row.shape[1])

    @property
    def sum_kinds(self) -> tuple[str, ...]:
        return SUM_KINDS if self.counts_rows else SUM_KINDS[:2]

    @property
    def node_capacity(self) -> int:
        return int(self.nodes.shape[1])


@dataclass(frozen=True, eq=False)
class Level:
    """Room for the histograms of the frontier nodes.

    The first `trees * built` slots are summed from rows. With `parents`, only one child of each
    pair is; its sibling is the parent less that child, kept `trees * built` slots further on
    if `histograms` has room for it.
    """

    children: int  # the most frontier nodes in any tree; 1 for the roots
    histograms: Array  # int64 [slots, cells]
    parents: Array | None  # the histograms of the level before
    all_rows: bool = False  # roots that hold every row, which need no partition

    @property
    def built(self) -> int:
        return self.children if self.parents is None else self.children // 2

    def keeps_siblings(self, tree_count: int) -> bool:
        return bool(self.histograms.shape[0] > tree_count * self.built)


class GrowthSteps(Protocol):
    """The steps of one fit, in the order of their use. On a GPU each only enqueues work."""

    def start_trees(self) -> None:
        """Put every row in its root, unsampled if it does not count, and count the magnitudes."""

    def init_roots(self) -> None:
        """Choose the fixed-point shifts, make the roots the frontier nodes, and count the round."""

    def clear_histograms(self, level: Level) -> None:
        """Zero the slots that are summed from rows."""

    def partition_rows(self, level: Level, page: BinPage) -> None:
        """Move rows to the frontier, give its nodes slots, and list the rows of the built ones."""

    def build_histograms(self, level: Level, page: BinPage) -> None:
        """Add the listed rows to their nodes' histograms."""

    def scan_splits(self, level: Level) -> None:
        """Find each frontier node's best split, and note its gain in `frontier_gains`."""

    def expand_nodes(self, chosen: Array | None) -> None:
        """Give nodes their children, which become the frontier nodes.

        `chosen` is int32 [trees, pairs], padded with -1; None takes the whole frontier.
        """

    def assign_leaves(self, page: BinPage) -> None:
        """Move rows all the way down to their leaves."""

    def find_leaves(self, page: BinPage, leaves: Array) -> None:
        """Write the leaves of other rows to `leaves`, which is like `node_of_row` and zeroed."""

    def add_leaves(self, page: BinPage, margins: Array, from_root: bool) -> None:
        """Add each row's leaf value to its tree's row of the float64 margins.

        Training rows go on from the nodes that they are in, and other rows start `from_root`.
        """


class Growth(Protocol):
    def histogram_cells(self, layout: BinLayout) -> int:
        """The int64 cells of one node's histogram, whose order is the backend's own.

        Counts of rows come after them, and take half as many again.
        """

    def by_column(self, layout: BinLayout, histogram: NDArray[np.int64]) -> NDArray[np.int64]:
        """A host copy of one histogram as [kinds of sum, columns, COLUMN_BINS]."""

    def place_entries(self, layout: BinLayout, entries: Entries) -> Entries:
        """The bins of a sparse table, from the host, as a page holds them."""

    def start_margins(self, intercepts: Array, base_margin: Array | None, margins: Array) -> None:
        """Write base_margin [outputs, rows] + intercepts to margins [members * outputs, rows]."""

    def prepare(self, state: GrowthState) -> GrowthSteps:
        """Allocate what the steps need besides `state`."""
