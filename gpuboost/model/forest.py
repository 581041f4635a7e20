"""Trees as flat host arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

LEAF = -1
NO_TABLE = -1
KEPT_SPANS = 4
BLOCK_RECORDS = 4096  # stay in the cache while each of their fields is copied

NODE = np.dtype(
    [
        ("left", np.int32),  # within the tree, after its parent; right is left + 1; or LEAF
        ("feature", np.int32),  # -1 on a leaf
        ("category_table", np.int32),  # index into Forest.category_tables, or NO_TABLE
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

Columns: TypeAlias = Mapping[str, NDArray[Any]]  # records, as an array for each field


@dataclass(frozen=True, eq=False)
class Forest:
    """Trees in the order in which their leaves are added.

    A number goes left when it is below `threshold`, so -inf parts missing values from all others.
    A category is first looked up in its node's category table, and that entry is compared instead;
    an entry of 0, or a category past the table's end, counts as missing. Nodes may share a table.
    """

    trees: NDArray[np.void]  # TREE [trees]
    nodes: NDArray[np.void]  # NODE [nodes of all trees], each tree's root first
    category_tables: tuple[NDArray[np.uint8], ...] = ()

    @classmethod
    def empty(cls) -> "Forest":
        return cls(np.zeros(0, TREE), np.zeros(0, NODE))

    @classmethod
    def concatenate(cls, forests: Sequence["Forest"]) -> "Forest":
        """The trees of all `forests` in order. A table object that several hold is kept once."""
        if not forests:
            return cls.empty()
        nodes = _join([forest.nodes for forest in forests], NODE)
        tables = {id(table): table for forest in forests for table in forest.category_tables}
        position = {identity: index for index, identity in enumerate(tables)}
        start = 0
        for forest in forests:
            if forest.category_tables:
                renumbered = [position[id(table)] for table in forest.category_tables] + [NO_TABLE]
                own = nodes["category_table"][start : start + len(forest.nodes)]
                own[:] = np.array(renumbered)[own]
            start += len(forest.nodes)
        trees = _join([forest.trees for forest in forests], TREE)
        return cls(trees, nodes, tuple(tables.values()))

    def with_tables_in_order(self) -> "Forest":
        """Each category table once, in order of first use, so that equal trees give equal files."""
        if not self.category_tables:
            return self
        nodes = self.nodes.copy()
        return Forest(self.trees, nodes, _keep_used_tables(nodes, self.category_tables))

    def __reduce__(self) -> tuple[object, ...]:
        return Forest, (self.trees, self.nodes, self.category_tables)  # without the cached arrays

    @property
    def tree_count(self) -> int:
        return len(self.trees)

    @cached_property
    def tree_starts(self) -> NDArray[np.int64]:
        """[trees + 1]: tree t is nodes[tree_starts[t] : tree_starts[t + 1]]."""
        return starts_of(self.trees["node_count"])

    @cached_property
    def tree_of_node(self) -> NDArray[np.int64]:
        return np.repeat(np.arange(self.tree_count), self.trees["node_count"])

    @cached_property
    def columns(self) -> Columns:
        """A second copy of the nodes, in which one field is several times as quick to scan."""
        return columns_of(self.nodes)

    def uncached(self) -> "Forest":
        """The same trees, for work whose cached arrays are not worth keeping."""
        return Forest(self.trees, self.nodes, self.category_tables)

    @cached_property
    def is_leaf(self) -> NDArray[np.bool_]:
        return np.asarray(self.nodes["left"] == LEAF)

    @cached_property
    def left_children(self) -> NDArray[np.int64]:
        """[nodes]: the left child as an index into `nodes`; a leaf gives its own index."""
        left = self.nodes["left"] + self.tree_starts[:-1].repeat(self.trees["node_count"])
        return np.where(self.is_leaf, np.arange(len(left)), left)

    @cached_property
    def nodes_by_depth(self) -> list[NDArray[np.int64]]:
        """For each depth from 0, the indices into `nodes` of all trees' nodes at that depth."""
        layers = []
        layer = self.tree_starts[:-1]
        while len(layer):
            layers.append(layer)
            left = self.left_children[layer[~self.is_leaf[layer]]]
            layer = np.stack([left, left + 1], axis=1).ravel()
        return layers

    @cached_property
    def node_depths(self) -> NDArray[np.int32]:
        depths = np.zeros(len(self.nodes), np.int32)
        for depth, layer in enumerate(self.nodes_by_depth):
            depths[layer] = depth
        return depths

    @cached_property
    def tree_depths(self) -> NDArray[np.int32]:
        return np.maximum.reduceat(self.node_depths, self.tree_starts[:-1])

    @cached_property
    def parents(self) -> NDArray[np.int64]:
        """[nodes]: the parent as an index into `nodes`; -1 for a root."""
        parents = np.full(len(self.nodes), -1, np.int64)
        splits = np.flatnonzero(~self.is_leaf)
        left = self.left_children[splits]
        parents[left] = parents[left + 1] = splits
        return parents

    def tree_nodes(self, tree: int) -> NDArray[np.void]:
        """A view of one tree's nodes."""
        return self.nodes[self.tree_starts[tree] : self.tree_starts[tree + 1]]

    def span(self, begin: int, end: int) -> "Forest":
        """A view of consecutive trees. The last few are kept, with all that was cached on them."""
        if end - begin == self.tree_count:
            return self
        spans = self._spans
        span = spans.pop((begin, end), None)
        if span is None:
            nodes = self.nodes[self.tree_starts[begin] : self.tree_starts[end]]
            span = Forest(self.trees[begin:end], nodes, self.category_tables)
        spans[begin, end] = span
        for oldest in list(spans)[:-KEPT_SPANS]:
            spans.pop(oldest, None)
        return span

    @cached_property
    def _spans(self) -> dict[tuple[int, int], "Forest"]:
        return {}

    def select(self, tree_indices: ArrayLike) -> "Forest":
        """These trees, in this order, with only the category tables that they use."""
        indices = np.asarray(tree_indices, np.int64)
        trees = self.trees.take(indices)
        nodes = self.nodes.take(joined_ranges(self.tree_starts[:-1][indices], trees["node_count"]))
        return Forest(trees, nodes, _keep_used_tables(nodes, self.category_tables))


def starts_of(sizes: ArrayLike) -> NDArray[np.int64]:
    """[parts + 1]: where consecutive parts of these sizes start, and where the last one ends."""
    return np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])


def joined_ranges(starts: NDArray[np.int64], sizes: NDArray[np.integer]) -> NDArray[np.int64]:
    """range(start, start + size) for each start and size, one after another."""
    places = starts_of(sizes)
    return np.repeat(starts - places[:-1], sizes) + np.arange(places[-1])


def columns_of(records: NDArray[np.void]) -> dict[str, NDArray[Any]]:
    """A contiguous copy of each field."""
    names = records.dtype.names or ()
    columns = {name: np.empty(len(records), records.dtype[name]) for name in names}
    for start in range(0, len(records), BLOCK_RECORDS):
        block = records[start : start + BLOCK_RECORDS]
        for name, column in columns.items():
            column[start : start + BLOCK_RECORDS] = block[name]
    return columns


def records_of(columns: Columns, dtype: np.dtype[np.void]) -> NDArray[np.void]:
    """The inverse of `columns_of`."""
    lengths = {len(column) for column in columns.values()}
    if len(lengths) != 1:
        raise ValueError(f"the lists {', '.join(columns)} differ in length")
    records = np.zeros(lengths.pop(), dtype)
    for start in range(0, len(records), BLOCK_RECORDS):
        block = records[start : start + BLOCK_RECORDS]
        for name, column in columns.items():
            block[name] = column[start : start + BLOCK_RECORDS]
    return records


def _join(parts: Sequence[NDArray[np.void]], dtype: np.dtype[np.void]) -> NDArray[np.void]:
    """Concatenate records as bytes, which is several times faster than field by field."""
    raw = [np.ascontiguousarray(part, dtype).view(np.uint8) for part in parts]
    return np.concatenate(raw).view(dtype)


def _keep_used_tables(
    nodes: NDArray[np.void], tables: tuple[NDArray[np.uint8], ...]
) -> tuple[NDArray[np.uint8], ...]:
    """The distinct tables that `nodes` use, in order; `nodes` are renumbered in place."""
    if not tables:
        return ()
    uses_table = nodes["category_table"] != NO_TABLE
    own = nodes["category_table"][uses_table]
    renumbered = np.zeros(len(tables), own.dtype)
    kept: dict[bytes, tuple[int, NDArray[np.uint8]]] = {}
    for index in dict.fromkeys(own.tolist()):
        renumbered[index], _ = kept.setdefault(tables[index].tobytes(), (len(kept), tables[index]))
    nodes["category_table"][uses_table] = renumbered[own]
    return tuple(table for _, table in kept.values())
