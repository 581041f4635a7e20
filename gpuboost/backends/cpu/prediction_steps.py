"""Walking trees by gathering: each step takes every (tree, row) pair one level down."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.model.forest import NO_TABLE, Forest
from gpuboost.model.thresholds import float32_ceiling

Indices = NDArray[np.intp]
Floats = NDArray[np.floating[Any]]

STEPS_BETWEEN_SWEEPS = 6  # then pairs that have reached a leaf are set aside
# A single row looks up every table before its walk, while that is quicker than at each step.
LOOK_UPS_PER_STEP = 1_000
TRANSPOSE_CELLS = 1 << 16  # rows are turned into columns in pieces that stay in the cache


class Steps:
    """A forest laid out so that one comparison, `value >= threshold`, means "go right".

    A *slot* is a feature together with the side its missing values take. NaN fails the comparison
    and goes left; in the slots from `first_right_slot` on it is replaced by inf, which passes.
    A leaf has a NaN threshold and is its own left child, so a row that arrives stays.
    """

    def __init__(self, forest: Forest) -> None:
        nodes, is_leaf = forest.nodes, forest.is_leaf
        self.roots = forest.tree_starts[:-1]
        self.left = forest.left_children
        self.is_split = ~is_leaf
        self.depths = forest.tree_depths
        self.depth = int(self.depths.max(initial=0))
        self.values = np.ascontiguousarray(nodes["value"])
        thresholds = np.where(is_leaf, np.nan, nodes["threshold"])
        self.thresholds = {4: float32_ceiling(thresholds), 8: thresholds}  # by item size

        span = int(nodes["feature"].max(initial=0)) + 1
        sided = (nodes["feature"] + span * ~nodes["missing_left"])[self.is_split]
        is_used = np.bincount(sided, minlength=2 * span) > 0
        self.slot_features = np.flatnonzero(is_used) % span
        self.first_right_slot = int(is_used[:span].sum())
        self.slots = np.zeros(len(nodes), np.intp)
        self.slots[self.is_split] = (np.cumsum(is_used) - 1)[sided]

        self.uses_table = self.is_split & (nodes["category_table"] != NO_TABLE)
        self.has_tables = bool(self.uses_table.any())
        self.look_ups: tuple[Indices, Indices, Indices] | None = None  # slots, sizes and starts
        self.single_row_slots = self.slots
        if self.has_tables:
            self._lay_out_tables(forest)
            self._lay_out_look_ups()

    def _lay_out_tables(self, forest: Forest) -> None:
        """Join the tables, each closed by a missing entry, once for either side."""
        sizes = np.array([len(table) for table in forest.category_tables])
        closing = np.zeros(1, np.uint8)
        joined = np.concatenate([part for one in forest.category_tables for part in (one, closing)])
        self.entries = np.concatenate(
            [np.where(joined == 0, np.float32(missing), joined) for missing in (np.nan, np.inf)]
        )
        tables, missing_right = forest.nodes["category_table"], ~forest.nodes["missing_left"]
        self.table_sizes = sizes[tables]
        self.table_starts = (np.cumsum(sizes + 1) - sizes - 1)[tables] + missing_right * len(joined)

    def _lay_out_look_ups(self) -> None:
        """For a single row, each table of each slot is one more column, after the slots."""
        nodes = np.flatnonzero(self.uses_table)
        keys = self.table_starts[nodes] * len(self.slot_features) + self.slots[nodes]
        _, firsts, places = np.unique(keys, return_index=True, return_inverse=True)
        if len(firsts) <= LOOK_UPS_PER_STEP * self.depth:
            first = nodes[firsts]
            self.look_ups = self.slots[first], self.table_sizes[first], self.table_starts[first]
            self.single_row_slots = self.slots.copy()
            self.single_row_slots[nodes] = len(self.slot_features) + places

    def columns(self, rows: Floats, length: int) -> Floats:
        """[slots, length] from [rows, features], padded with zeros."""
        count, width = rows.shape
        columns: Floats
        if count == length == 1:
            columns = rows[0].take(self.slot_features)[:, None]
        else:
            columns = np.empty((len(self.slot_features), length), rows.dtype)
            columns[:, count:] = 0
            piece = max(TRANSPOSE_CELLS // width, 16)
            for start in range(0, count, piece):
                part = rows[start : start + piece]
                columns[:, start : start + len(part)] = part.T[self.slot_features]
        right_slots = columns[self.first_right_slot :]
        missing = np.isnan(right_slots)
        if np.count_nonzero(missing):
            np.putmask(right_slots, missing, np.inf)
        if count == length == 1 and self.look_ups is not None:
            slots, sizes, starts = self.look_ups
            entries = category_positions(columns[:, 0], len(self.entries)).take(slots, mode="wrap")
            entries = np.minimum(entries, sizes) + starts
            return np.concatenate([columns[:, 0], self.entries.take(entries, mode="wrap")])[:, None]
        return columns

    def walk(self, nodes: Indices, rows: Indices | None, columns: Floats, depth: int) -> Indices:
        """The leaves below `nodes`, at most `depth` levels down.

        `rows` is broadcast against `nodes`; it is None when `columns` holds a single row.
        """
        thresholds = self.thresholds[columns.itemsize]
        slots = self.single_row_slots if rows is None else self.slots
        reads_tables = self.has_tables and slots is self.slots
        for _ in range(min(depth, STEPS_BETWEEN_SWEEPS)):
            # Every index is in range; "wrap" is merely NumPy's fastest mode.
            cells = slots.take(nodes, mode="wrap")
            if rows is not None:
                cells *= columns.shape[1]
                cells += rows
            values = columns.take(cells, mode="wrap")
            if reads_tables:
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
                nodes[unfinished] = self.walk(nodes[unfinished], rows, columns, depth)
        return nodes

    def _look_up_categories(self, nodes: Indices, values: Floats) -> None:
        places = self.uses_table.take(nodes, mode="wrap").nonzero()[0]
        nodes = nodes.take(places, mode="wrap")
        entries = category_positions(values.take(places), self.table_sizes.take(nodes, mode="wrap"))
        entries += self.table_starts.take(nodes, mode="wrap")
        values[places] = self.entries.take(entries, mode="wrap")


def category_positions(codes: Floats, sizes: Indices | int) -> Indices:
    """Each code as an index, or the table's size for a missing code or one outside the table."""
    return np.where((codes >= 0) & (codes < sizes), codes, sizes).astype(np.intp)
