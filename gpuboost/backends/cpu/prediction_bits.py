"""Walking the top levels of trees with one bit per row, 64 rows to an operation.

Each distinct question that the trees ask is answered once for all rows. A level then costs a few
bitwise operations per node, which beats gathering until levels are some hundred nodes wide.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.cpu.prediction_steps import Floats, Indices, Steps, category_positions

WORD_ROWS = 64
MAX_LEVELS = 8  # a row's path is gathered into a byte
COMPARED_CELLS = 1 << 20  # answers stay in the cache until they are packed

# Measured costs in nanoseconds per row. They choose between methods that give the same result.
QUESTION_COST = 0.05
NODE_COST = 0.009
STEP_COST = 2.0

Words = NDArray[np.uint64]
_BIT_MASKS = (1 << np.arange(8, dtype=np.uint8))[:, None]


@dataclass(frozen=True)
class _Questions:
    """The consecutive questions that read one slot."""

    slot: int
    first: int
    nodes: Indices  # one node that asks each
    # For categories, uint8 [questions / 8, levels + 1]: bit k answers the row's k-th question.
    answers_by_level: NDArray[np.uint8] | None


class TopLevels:
    """Every tree, padded to a complete one of `depth` levels.

    Position p of level d has the children p and p + 2^d, so a position spells out a path.
    """

    def __init__(self, steps: Steps) -> None:
        self._steps = steps
        levels = [steps.roots[None, :]]
        for _ in range(min(steps.depth, MAX_LEVELS)):
            left = steps.left[levels[-1]]
            levels.append(np.concatenate([left, left + steps.is_split[levels[-1]]]))
        self.depth = _cheapest_depth(steps, levels)
        self.exits = np.ascontiguousarray(levels[self.depth].T)  # [trees, positions]
        self.exit_values = steps.values[self.exits]

        splits = _splits_of(steps, levels[: self.depth])
        askers, question_of_split = _distinct_questions(steps, splits)
        self.question_count = len(askers)
        question_of_node = np.full(len(steps.left), len(askers))  # leaves: never right
        question_of_node[splits] = question_of_split
        self._level_questions = [question_of_node[level] for level in levels[: self.depth]]
        kinds = 2 * steps.slots[askers] + steps.uses_table[askers]
        starts = np.flatnonzero(np.diff(kinds, prepend=-1)).tolist()
        self._groups = [
            _group_questions(steps, first, askers[first:end])
            for first, end in zip(starts, [*starts[1:], len(askers)], strict=False)
        ]

    def answer(self, columns: Floats) -> Words:
        """[questions + 1, rows / 64]: a set bit sends the row right."""
        length = columns.shape[1]
        answers = np.empty((self.question_count + 1, length // 8), np.uint8)
        answers[-1] = 0
        thresholds = self._steps.thresholds[columns.itemsize]
        batch = max(COMPARED_CELLS // length // 8, 1) * 8
        for group in self._groups:
            column, by_level = columns[group.slot], group.answers_by_level
            own = answers[group.first : group.first + len(group.nodes)]
            if by_level is None:
                limits = thresholds.take(group.nodes)[:, None]
            else:
                codes = category_positions(column, by_level.shape[1] - 1)
            for start in range(0, len(own), batch):
                if by_level is None:
                    goes_right = column >= limits[start : start + batch]
                else:
                    packed = by_level[start // 8 : (start + batch) // 8].take(codes, 1, mode="wrap")
                    goes_right = (packed[:, None] & _BIT_MASKS).reshape(-1, length)
                    goes_right = goes_right[: len(own) - start]
                own[start : start + batch] = np.packbits(goes_right, axis=1, bitorder="little")
        return answers.view(np.uint64)

    def positions(self, answers: Words, trees: slice) -> NDArray[np.uint8]:
        """[trees, rows]: where each row leaves the top levels, as an index into `exits`."""
        shape = (len(self.exits[trees]), answers.shape[1])
        turns = np.empty((self.depth, *shape), np.uint64)
        reached = np.empty((1 << self.depth >> 1, *shape), np.uint64)
        reached[0] = np.iinfo(np.uint64).max
        for level, questions in enumerate(self._level_questions):
            width, is_last = 1 << level, level == self.depth - 1
            right = answers.take(
                questions[:, trees], 0, None if is_last else reached[width : 2 * width], "wrap"
            )
            right &= reached[:width]
            np.bitwise_or.reduce(right, axis=0, out=turns[level])
            if not is_last:
                reached[:width] ^= right
        paths = _spread_to_bytes(turns[-1])
        for turn in turns[-2::-1]:
            paths <<= 1
            paths |= _spread_to_bytes(turn)
        return paths.view(np.uint8).reshape(shape[0], -1)


def _spread_to_bytes(words: Words) -> Words:
    return np.unpackbits(words.view(np.uint8), bitorder="little").view(np.uint64)


def _splits_of(steps: Steps, levels: list[Indices]) -> Indices:
    nodes = np.concatenate(levels, axis=None)
    return nodes[steps.is_split[nodes]]


def _distinct_questions(steps: Steps, splits: Indices) -> tuple[Indices, Indices]:
    """The first asker of each question, in order of slot, and the question that each split asks."""
    keys = [steps.thresholds[8][splits], steps.slots[splits]]
    if steps.has_tables:
        keys.insert(1, np.where(steps.uses_table[splits], steps.table_starts[splits], -1))
    order = np.lexsort(keys)
    is_new = np.arange(len(splits)) == 0
    for key in keys:
        is_new[1:] |= key[order[1:]] != key[order[:-1]]
    questions = np.empty(len(splits), np.intp)
    questions[order] = np.cumsum(is_new) - 1
    return splits[order[is_new]], questions


def _cheapest_depth(steps: Steps, levels: list[Indices]) -> int:
    """How many levels, at least one, to walk in bits before gathering."""
    askers, _ = _distinct_questions(steps, _splits_of(steps, levels[:-1]))
    is_asker = np.zeros(len(steps.left), np.bool_)
    is_asker[askers] = True
    extra_costs = [
        QUESTION_COST * is_asker[level].sum() + NODE_COST * level.size - STEP_COST * len(level[0])
        for level in levels[:-1]
    ]
    return int(np.argmin(np.cumsum(extra_costs))) + 1


def _group_questions(steps: Steps, first: int, nodes: Indices) -> _Questions:
    slot = int(steps.slots[nodes[0]])
    if not steps.uses_table[nodes[0]]:
        return _Questions(slot, first, nodes, None)
    codes = np.arange(steps.table_sizes[nodes].max() + 1)
    packed = []
    for start in range(0, len(nodes), 8):
        eight = nodes[start : start + 8, None]
        places = steps.table_starts[eight] + np.minimum(codes, steps.table_sizes[eight])
        goes_right = steps.entries[places] >= steps.thresholds[4][eight]
        packed.append(np.packbits(goes_right, axis=0, bitorder="little"))
    return _Questions(slot, first, nodes, np.concatenate(packed))
