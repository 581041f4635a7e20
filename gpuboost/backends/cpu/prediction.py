"""Walks rows down finished trees. Twin: kernels/prediction.cu.

Some trees take a block of rows at once: each step moves every (tree, row) pair one level down.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.features import FeatureChunk
from gpuboost.model.forest import NO_TABLE, Forest
from gpuboost.model.thresholds import float32_ceiling

Indices = NDArray[np.intp]
Floats = NDArray[np.floating[Any]]

BLOCK_PAIRS = 1 << 15  # (tree, row) pairs in one step, whose arrays stay in the cache
BLOCK_ROWS = 4096
BLOCK_CELLS = 1 << 19  # rows times inputs, which a block copies
TOP_LEVELS = 3  # so narrow that testing all their nodes beats looking up each row's own
TOP_ROWS = 128  # from so many rows on
STEPS_BETWEEN_SWEEPS = 6  # then pairs that have reached a leaf are set aside


class CpuForest:
    """A forest laid out so that one comparison, `value >= threshold`, means "go right".

    An *input* is a feature together with the side its missing values take. NaN fails the comparison
    and goes left; in the inputs from `first_right_input` on it is replaced by inf, which passes.
    A leaf has a NaN threshold and is its own left child, so a row that arrives stays.
    """

    def __init__(self, forest: Forest) -> None:
        nodes = forest.nodes
        self.outputs = forest.trees["output"].astype(np.intp)[:, None]
        self.roots = forest.tree_starts[:-1, None]
        self.left = forest.left_children
        self.is_split = ~forest.is_leaf
        self.depth = int(forest.tree_depths.max(initial=0))
        self.values = np.ascontiguousarray(nodes["value"])
        thresholds = np.where(self.is_split, nodes["threshold"], np.nan)
        self.thresholds = {4: float32_ceiling(thresholds), 8: thresholds}  # by item size

        span = int(nodes["feature"].max(initial=0)) + 1
        sided = (nodes["feature"] + span * ~nodes["missing_left"])[self.is_split]
        is_used = np.bincount(sided, minlength=2 * span) > 0
        self.input_features = np.flatnonzero(is_used) % span
        self.first_right_input = int(is_used[:span].sum())
        self.input_of_node = np.zeros(len(nodes), np.intp)
        self.input_of_node[self.is_split] = (np.cumsum(is_used) - 1)[sided]

        self.uses_table = self.is_split & (nodes["category_table"] != NO_TABLE)
        self.has_tables = bool(self.uses_table.any())
        if self.has_tables:
            self._join_tables(forest)

    def leaves(self, chunk: FeatureChunk) -> Iterator[tuple[slice, slice, Indices]]:
        """Block by block: some trees, a place among all rows, and the leaves [trees, rows]."""
        size = max(min(BLOCK_ROWS, BLOCK_CELLS // max(len(self.input_features), 1)), 1)
        for start in range(0, chunk.row_count, size):
            inputs = chunk.values[start : start + size].T[self.input_features]
            missing_right, count = inputs[self.first_right_input :], inputs.shape[1]
            np.putmask(missing_right, np.isnan(missing_right), np.inf)
            place = slice(chunk.first_row + start, chunk.first_row + start + count)
            rows = None if count == 1 else np.arange(count)
            for first in range(0, len(self.roots), BLOCK_PAIRS // count):
                trees = slice(first, first + BLOCK_PAIRS // count)
                if count < TOP_ROWS or self.has_tables:
                    nodes, depth = self.roots[trees].repeat(count, axis=1), self.depth
                else:
                    nodes, depth = self._cross_top(trees, inputs), self.depth - TOP_LEVELS
                yield trees, place, self._walk(nodes, rows, inputs, depth)

    def _walk(self, nodes: Indices, rows: Indices | None, inputs: Floats, depth: int) -> Indices:
        """The leaves below `nodes`, at most `depth` levels down. `inputs` is [inputs, rows].

        `rows` is broadcast against `nodes`; it is None if there is only one.
        """
        thresholds = self.thresholds[inputs.itemsize]
        for _ in range(min(depth, STEPS_BETWEEN_SWEEPS)):
            # Every index is in range; "wrap" is merely NumPy's fastest mode.
            cells = self.input_of_node.take(nodes, mode="wrap")
            if rows is not None:
                cells *= inputs.shape[1]
                cells += rows
            values = inputs.take(cells, mode="wrap")
            if self.has_tables:
                self._look_up_categories(nodes.ravel(), values.ravel())
            goes_right = values >= thresholds.take(nodes, mode="wrap")
            nodes = self.left.take(nodes, mode="wrap")
            nodes += goes_right
        if depth > STEPS_BETWEEN_SWEEPS:
            unfinished = self.is_split.take(nodes, mode="wrap").nonzero()
            if len(unfinished[0]):
                if rows is not None:
                    rows = np.broadcast_to(rows, nodes.shape)[unfinished]
                depth -= STEPS_BETWEEN_SWEEPS
                nodes[unfinished] = self._walk(nodes[unfinished], rows, inputs, depth)
        return nodes

    def _cross_top(self, trees: slice, inputs: Floats) -> Indices:
        """[trees, rows]: a shortcut to the nodes that `TOP_LEVELS` steps lead to."""
        *levels, exits = (level[:, trees] for level in self._top_levels)
        thresholds = self.thresholds[inputs.itemsize]
        positions = np.zeros((exits.shape[1], inputs.shape[1]), np.uint8)
        reached = np.ones((1, *positions.shape), np.bool_)
        for nodes in levels:
            right = inputs[self.input_of_node[nodes]] >= thresholds[nodes][..., None]
            right &= reached
            positions += right.any(axis=0).view(np.uint8) * len(nodes)
            reached = np.concatenate([reached ^ right, right])
        return exits.T.take(positions + np.arange(0, exits.size, len(exits))[:, None], mode="wrap")

    @cached_property
    def _top_levels(self) -> list[Indices]:
        """Each [positions, trees]. Of n positions, p has the children p and p + n."""
        levels = [self.roots.T]
        for _ in range(min(self.depth, TOP_LEVELS)):
            left = self.left[levels[-1]]
            levels.append(np.concatenate([left, left + self.is_split[levels[-1]]]))
        return levels

    def _join_tables(self, forest: Forest) -> None:
        """Join the category tables, each closed by a missing entry, once for either side."""
        sizes = np.array([len(table) for table in forest.category_tables])
        closing = np.zeros(1, np.uint8)
        joined = np.concatenate([part for one in forest.category_tables for part in (one, closing)])
        self.entries = np.concatenate(
            [np.where(joined == 0, np.float32(missing), joined) for missing in (np.nan, np.inf)]
        )
        tables, missing_right = forest.nodes["category_table"], ~forest.nodes["missing_left"]
        self.table_sizes = sizes[tables]
        self.table_starts = (np.cumsum(sizes + 1) - sizes - 1)[tables] + missing_right * len(joined)

    def _look_up_categories(self, nodes: Indices, values: Floats) -> None:
        """Replace each code by its table's entry, which is the closing one if it is not listed."""
        places = self.uses_table.take(nodes, mode="wrap").nonzero()[0]
        nodes, codes = nodes.take(places, mode="wrap"), values.take(places)
        sizes = self.table_sizes.take(nodes, mode="wrap")
        entries = np.where((codes >= 0) & (codes < sizes), codes, sizes).astype(np.intp)
        entries += self.table_starts.take(nodes, mode="wrap")
        values[places] = self.entries.take(entries, mode="wrap")


class CpuPrediction:
    """On one thread: the calls are so short that more would only queue for the GIL."""

    def prepare(self, forest: Forest, output_count: int) -> CpuForest:
        return CpuForest(forest)

    def write_margins(
        self,
        forest: CpuForest,
        chunk: FeatureChunk,
        intercepts: NDArray[np.float64],
        base_margin: NDArray[np.float64] | None,
        margins: NDArray[np.float64],
    ) -> None:
        own = slice(chunk.first_row, chunk.first_row + chunk.row_count)
        start = intercepts[:, None]
        margins[:, own] = start if base_margin is None else base_margin[:, own] + start
        for trees, rows, leaves in forest.leaves(chunk):
            # `add.at` adds tree after tree, as the kernel does. It is fast only in one dimension.
            sums, count = margins[:, rows].flatten(), leaves.shape[1]
            cells = forest.outputs[trees]
            if count > 1:
                cells = cells * count + np.arange(count)
            np.add.at(sums, cells.ravel(), forest.values.take(leaves.ravel(), mode="wrap"))
            margins[:, rows] = sums.reshape(-1, count)

    def write_leaves(
        self, forest: CpuForest, chunk: FeatureChunk, leaves: NDArray[np.float32]
    ) -> None:
        for trees, rows, found in forest.leaves(chunk):
            leaves[rows, trees] = (found - forest.roots[trees]).T
