"""A forest as one TreeEnsemble operator.

A category table that orders the categories becomes a column of numbers, which its splits share.
One that parts them in two becomes a test of membership. Categories that all such tests treat alike
form one group, and a test lists the groups of its smaller side, so rare categories cost it nothing.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.model.forest import LEAF, NO_TABLE, NODE, TREE, Forest
from gpuboost.model.schema import Schema
from gpuboost.predict.onnx.graph import Graph, Tensor
from gpuboost.predict.onnx.inputs import Features

BRANCH_LT, BRANCH_MEMBER = 1, 6
LAST_SET_ENTRY = 2  # a table with no higher entry parts its categories in two
ENTRY_VALUES = np.array([np.nan, *range(1, 256)])  # an entry of 0 counts as missing
# Some releases of ONNX Runtime wrongly merge nested sets of numbers that fit in a bit mask.
FIRST_GROUP = 100
MAX_FILE_BYTES = 2**31  # protobuf's limit
MAX_BYTES_PER_SPLIT = 48  # with its leaf


@dataclass(frozen=True, eq=False)
class _SetTests:
    nodes: NDArray[np.intp]
    members: NDArray[np.bool_]  # [nodes, groups]
    members_go_right: NDArray[np.bool_]  # [nodes]


def tree_margins(
    graph: Graph,
    forest: Forest,
    intercepts: NDArray[np.float64],
    schema: Schema,
    features: Features,
) -> Tensor:
    """[rows, outputs]."""
    forest = Forest.concatenate([_constant_trees(intercepts), forest])
    nodes = forest.nodes
    columns = [] if features.numbers is None else [features.numbers]
    column_count = len(schema.number_features)
    column_of_node = np.searchsorted(schema.number_features, nodes["feature"])
    set_tests = []
    for feature, codes in features.codes.items():
        for users, column, tests in _category_columns(forest, schema, feature, codes):
            columns.append(column.as_column())
            column_of_node[users] = column_count
            column_count += 1
            set_tests += [tests] if tests else []
    if not columns:  # no tree has a split, but the operator needs rows to count
        columns = [next(iter(features.codes.values())).cast(np.float64).as_column()]

    attributes = _ensemble(forest, column_of_node, set_tests)
    matrix = graph.add("Concat", *columns, axis=1)
    return matrix.apply("TreeEnsemble", n_targets=len(intercepts), **attributes)


def _ensemble(
    forest: Forest, column_of_node: NDArray[np.intp], set_tests: list[_SetTests]
) -> dict[str, Any]:
    """The operator's attributes. It numbers tests and leaves apart, and a root must be a test."""
    nodes, is_leaf, roots = forest.nodes, forest.is_leaf, forest.tree_starts[:-1]
    is_test = ~is_leaf
    is_test[roots] = True
    _check_size(int(is_test.sum()), set_tests)
    # Older releases of ONNX Runtime misread a root whose children have the same number, even if one
    # is a test. So a lone leaf is listed twice, and the first thrice, which keeps leaves ahead.
    copies = is_leaf * (1 + is_test)
    copies[0] += 1
    leaves = np.repeat(np.arange(len(nodes)), copies)
    test_number = np.cumsum(is_test) - 1
    number = np.where(is_leaf, np.cumsum(copies) - 1, test_number)

    modes, is_swapped = np.full(len(nodes), BRANCH_LT, np.uint8), np.zeros(len(nodes), np.bool_)
    for tests in set_tests:
        modes[tests.nodes], is_swapped[tests.nodes] = BRANCH_MEMBER, tests.members_go_right
    if_true = (forest.left_children + is_swapped)[is_test]
    if_false = (forest.left_children + (~is_swapped & ~is_leaf))[is_test]
    return {
        "tree_roots": test_number[roots].tolist(),
        "nodes_featureids": column_of_node[is_test].tolist(),
        "nodes_modes": modes[is_test],
        "nodes_splits": nodes["threshold"][is_test],
        "nodes_missing_value_tracks_true": _flags(nodes["missing_left"][is_test]),
        "nodes_truenodeids": (number[if_true] - is_leaf[is_test]).tolist(),
        "nodes_trueleafs": _flags(is_leaf[if_true]),
        "nodes_falsenodeids": number[if_false].tolist(),
        "nodes_falseleafs": _flags(is_leaf[if_false]),
        "leaf_targetids": forest.trees["output"][forest.tree_of_node[leaves]].tolist(),
        "leaf_weights": nodes["value"][leaves],
        **({"membership_values": _membership_values(set_tests)} if set_tests else {}),
    }


def _constant_trees(values: NDArray[np.float64]) -> Forest:
    """A lone leaf for each output."""
    trees, nodes = np.zeros(len(values), TREE), np.zeros(len(values), NODE)
    trees["node_count"], trees["output"] = 1, np.arange(len(values))
    nodes["left"], nodes["feature"], nodes["category_table"] = LEAF, -1, NO_TABLE
    nodes["value"] = values
    return Forest(trees, nodes)


def _category_columns(
    forest: Forest, schema: Schema, feature: int, codes: Tensor
) -> Iterator[tuple[NDArray[np.intp], Tensor, _SetTests | None]]:
    """The columns that stand for one feature, each with the nodes that test it."""
    users = np.flatnonzero(forest.nodes["feature"] == feature)
    tables, table_of_user = np.unique(forest.nodes["category_table"][users], return_inverse=True)
    entries = np.zeros((len(tables), len(schema.categories[feature] or ()) + 2), np.uint8)
    for row, index in zip(entries[:, :-1], tables, strict=True):  # the last code is missing
        table = forest.category_tables[index][: len(row)]
        row[: len(table)] = table
    is_set = entries.max(axis=1) <= LAST_SET_ENTRY
    for index in np.flatnonzero(~is_set):
        entry = codes.graph.add("Gather", entries[index], codes).cast(np.int32)
        yield users[table_of_user == index], codes.graph.add("Gather", ENTRY_VALUES, entry), None
    if is_set.any():
        by_code = np.ascontiguousarray(entries[is_set].T).view(f"V{is_set.sum()}").ravel()
        _, first_codes, groups = np.unique(by_code, return_index=True, return_inverse=True)
        group = codes.graph.add("Gather", (groups + FIRST_GROUP).astype(np.int32), codes)
        asks_set = is_set[table_of_user]
        by_group = entries[:, first_codes][table_of_user[asks_set]]
        yield users[asks_set], group.cast(np.float64), _set_tests(forest, users[asks_set], by_group)


def _set_tests(forest: Forest, users: NDArray[np.intp], entries: NDArray[np.uint8]) -> _SetTests:
    """`entries` is [users, groups]."""
    nodes, group_count = forest.nodes[users, None], entries.shape[1]
    goes_left = np.where(entries == 0, nodes["missing_left"], entries < nodes["threshold"])
    left_count = goes_left.sum(axis=1)
    # The smaller side, unless it is empty, which the operator does not allow.
    go_right = (left_count == 0) | ((2 * left_count > group_count) & (left_count < group_count))
    return _SetTests(users, goes_left != go_right[:, None], go_right)


def _membership_values(set_tests: list[_SetTests]) -> NDArray[np.float64]:
    """The members of every test in the order of the nodes, each list closed by a NaN."""
    owners, values = [], []
    for tests in set_tests:
        rows, groups = np.nonzero(tests.members)
        owners += [tests.nodes[rows], tests.nodes]
        values += [groups + FIRST_GROUP, np.full(len(tests.nodes), np.nan)]
    ordered: NDArray[np.float64] = np.concatenate(values)
    return ordered[np.argsort(np.concatenate(owners), kind="stable")]


def _check_size(test_count: int, set_tests: list[_SetTests]) -> None:
    members = sum(np.count_nonzero(tests.members) + len(tests.nodes) for tests in set_tests)
    size = test_count * MAX_BYTES_PER_SPLIT + members * np.dtype(np.float64).itemsize
    if size > MAX_FILE_BYTES:
        raise ValueError(
            f"This model's {test_count:,} splits need about {size / 2**30:.1f} GiB as ONNX, whose "
            "files hold 2 GiB. Export fewer rounds, or train shallower trees."
        )


def _flags(flags: NDArray[np.bool_]) -> list[int]:
    numbers: list[int] = flags.astype(np.uint8).tolist()
    return numbers
