"""Walking rows down finished trees. Twin: kernels/prediction.cu.

A few rows are walked by gathering, all trees at once. Many rows first cross the top levels in bits.
"""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.features import FeatureChunk
from gpuboost.backends.cpu.prediction_bits import WORD_ROWS, TopLevels
from gpuboost.backends.cpu.prediction_steps import Floats, Indices, Steps
from gpuboost.model.forest import Forest
from gpuboost.numerics.threads import Threads

# Walking in bits takes calls for each tree and each slot, which this many rows repay (measured).
ROWS_PER_TREE = 600
ROWS_PER_SLOT = 150
# One thread is fastest on blocks that suit its cache. Several take turns at the interpreter between
# calls, so their blocks grow with their number; past four, measured times rise again.
BLOCK_ROWS = 16_384
BLOCK_BYTES = 24 << 20  # for a block's columns and answers
MAX_THREADS = 4
GATHERED_PAIRS = 1 << 14  # (tree, row) pairs in one step, whose arrays stay in the cache
REACHED_NODES = 512  # in the padded top levels of the trees that are crossed together


class CpuForest:
    def __init__(self, forest: Forest) -> None:
        self.steps = Steps(forest)
        self.tree_count = forest.tree_count
        self.outputs = forest.trees["output"].astype(np.intp)
        slots_per_tree = len(self.steps.slot_features) / max(self.tree_count, 1)
        self._many_rows = ROWS_PER_TREE + int(ROWS_PER_SLOT * slots_per_tree)

    @cached_property
    def top(self) -> TopLevels:
        return TopLevels(self.steps)

    def walks_in_bits(self, row_count: int) -> bool:
        return row_count >= self._many_rows and self.steps.depth > 0

    def block_rows(self, rows: Floats, thread_count: int) -> int:
        if not self.walks_in_bits(len(rows)):
            return min(max(GATHERED_PAIRS // self.tree_count, 1), self._many_rows - 1)
        row_bytes = len(self.steps.slot_features) * rows.itemsize + self.top.question_count // 8
        alone = max(min(BLOCK_BYTES // row_bytes, BLOCK_ROWS), self._many_rows)
        share = -(-len(rows) // thread_count)
        return min(max(share, alone), alone * thread_count)

    def leaves_of_few(self, rows: Floats) -> Indices:
        """[trees, rows]: indices into all nodes."""
        steps, count = self.steps, len(rows)
        columns, roots = steps.columns(rows, count), steps.roots[:, None]
        if count == 1:
            return steps.walk(roots, None, columns, steps.depth)
        return steps.walk(roots.repeat(count, axis=1), np.arange(count), columns, steps.depth)

    def at_leaves_of_many(
        self, rows: Floats, of_node: NDArray[np.generic], of_exit: NDArray[np.generic]
    ) -> Iterator[NDArray[np.generic]]:
        """Tree by tree, the entry [rows] of `of_node` at each row's leaf.

        `of_exit` is `of_node[top.exits]`, which serves the trees that end within the top levels.
        """
        steps, top, count = self.steps, self.top, len(rows)
        columns = steps.columns(rows, -(-count // WORD_ROWS) * WORD_ROWS)
        answers = top.answer(columns)
        row_indices = np.arange(count)
        levels_left = (steps.depths - top.depth).tolist()
        together = REACHED_NODES >> max(top.depth, 4)
        for first in range(0, self.tree_count, together):
            positions = top.positions(answers, slice(first, first + together))
            for tree, position in enumerate(positions[:, :count], first):
                if levels_left[tree] <= 0:
                    yield of_exit[tree].take(position, mode="wrap")
                else:
                    nodes = top.exits[tree].take(position, mode="wrap")
                    leaves = steps.walk(nodes, row_indices, columns, levels_left[tree])
                    yield of_node.take(leaves, mode="wrap")


class CpuPrediction:
    def __init__(self, threads: Threads) -> None:
        self._threads = threads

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

        if chunk.row_count == 1 and forest.tree_count:  # a request cannot afford blocks or threads
            values = forest.steps.values.take(forest.leaves_of_few(chunk.values))
            np.add.at(margins[:, chunk.first_row], forest.outputs, values[:, 0])
            return

        def add_leaves(rows: Floats, place: slice) -> None:
            sums = margins[:, place]
            if forest.walks_in_bits(len(rows)):
                by_output = list(sums)
                leaves = forest.at_leaves_of_many(rows, forest.steps.values, forest.top.exit_values)
                for output, leaf_values in zip(forest.outputs.tolist(), leaves, strict=True):
                    by_output[output] += leaf_values
            else:
                values = forest.steps.values.take(forest.leaves_of_few(rows))
                _add_in_order(sums, forest.outputs, values)

        self._each_block(forest, chunk, add_leaves)

    def write_leaves(
        self, forest: CpuForest, chunk: FeatureChunk, leaves: NDArray[np.float32]
    ) -> None:
        def write(rows: Floats, place: slice) -> None:
            if forest.walks_in_bits(len(rows)):
                every_node = np.arange(len(forest.steps.left))
                found = np.stack(list(forest.at_leaves_of_many(rows, every_node, forest.top.exits)))
            else:
                found = forest.leaves_of_few(rows)
            leaves[place] = (found - forest.steps.roots[:, None]).T

        self._each_block(forest, chunk, write)

    def _each_block(
        self, forest: CpuForest, chunk: FeatureChunk, work: Callable[[Floats, slice], None]
    ) -> None:
        """Call `work` with each block of the chunk's rows, and its place among all rows."""
        if forest.tree_count == 0 or chunk.row_count == 0:
            return
        threads = min(self._threads.count, MAX_THREADS)
        size = forest.block_rows(chunk.values, threads)
        starts = range(0, chunk.row_count, size)
        # Gathering's calls are so short that threads would only contend for the interpreter.
        threads = min(threads, len(starts)) if forest.walks_in_bits(size) else 1

        def run(thread: int) -> None:
            for start in starts[thread::threads]:
                rows = chunk.values[start : start + size]
                work(rows, slice(chunk.first_row + start, chunk.first_row + start + len(rows)))

        self._threads.map(run, range(threads))


def _add_in_order(sums: NDArray[np.float64], outputs: Indices, values: Floats) -> None:
    """Add `values` [trees, rows] to their outputs' `sums` [outputs, rows], tree after tree."""
    flat, rows = sums.flatten(), sums.shape[1]  # `add.at` is fast only in one dimension
    np.add.at(flat, (outputs[:, None] * rows + np.arange(rows)).ravel(), values.ravel())
    sums[:] = flat.reshape(sums.shape)
