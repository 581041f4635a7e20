"""Nodes as a file lists them: only the entries that do not follow from other fields."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.model.forest import LEAF, NO_TABLE, NODE, Columns, starts_of
from gpuboost.model.validation import read_array, require

_WHOLE = ("gradient", "hessian")
_ON_A_LEAF = {
    "feature": -1,
    "category_table": NO_TABLE,
    "missing_left": 0,
    "threshold": 0,
    "gain": 0,
}
_PARTIAL = (*_ON_A_LEAF, "left", "weight", "value")  # each after those that it follows from


def pack_nodes(trees: NDArray[np.void], columns: Columns) -> dict[str, Any]:
    """For each field all its entries, or bits that say which are `listed`, and their `values`."""
    packed: dict[str, Any] = {name: columns[name] for name in _WHOLE}
    for name in _PARTIAL:
        column = columns[name]
        as_bits = f"u{column.itemsize}"  # which tell -0 from 0, and match NaN
        is_listed = column.view(as_bits) != _expected(name, trees, columns).view(as_bits)
        values = column.take(np.flatnonzero(is_listed))
        if values.dtype.kind == "i" and (values == values.astype(np.uint8)).all():
            values = values.astype(np.uint8)  # XGBoost 2 refuses a file with signed bytes
        bits = np.packbits(is_listed) if len(values) else np.zeros(0, np.uint8)
        packed[name] = {"listed": bits, "values": values}
    return packed


def unpack_nodes(trees: NDArray[np.void], packed: Mapping[str, Any]) -> Columns:
    columns = {name: read_array(packed[name], NODE[name], name) for name in _WHOLE}
    count, sizes = len(columns["gradient"]), trees["node_count"]
    require(len(columns["hessian"]) == count, "the lists gradient and hessian differ in length")
    require(
        (sizes > 0).all() and sizes.sum(dtype=np.int64) == count,
        "the trees' sizes do not add up to the number of nodes",
    )
    for name in _PARTIAL:
        bits = read_array(packed[name]["listed"], np.uint8, name)
        values = read_array(packed[name]["values"], NODE[name], name)
        places = np.flatnonzero(np.unpackbits(bits).view(np.bool_))
        require(
            len(places) == len(values) and (places[-1:] < count).all(),
            f"the listed nodes and the values of {name} differ in length",
        )
        columns[name] = np.require(_expected(name, trees, columns), requirements="W")
        columns[name][places] = values
    return columns


def _expected(name: str, trees: NDArray[np.void], columns: Columns) -> NDArray[Any]:
    """[nodes]: what a file does not list. This is part of the format, and must never change."""
    sizes = trees["node_count"]
    if name in _ON_A_LEAF:
        return np.broadcast_to(np.array(_ON_A_LEAF[name], NODE[name]), len(columns["gradient"]))
    if name == "left":  # in level order, a tree's k-th split has the children 2k + 1 and 2k + 2
        is_split = columns["feature"] >= 0
        left = np.cumsum(is_split, dtype=np.int32)
        left -= starts_of(sizes // 2)[:-1].astype(np.int32).repeat(sizes)
        left *= is_split
        left *= 2
        left += LEAF
        return left

    def of_tree(setting: str) -> Any:
        distinct = np.unique(trees[setting].view(np.uint64))
        return trees[setting][0] if len(distinct) == 1 else trees[setting].repeat(sizes)

    with np.errstate(all="ignore"):
        if name == "value":
            expected: NDArray[np.float64] = of_tree("learning_rate") * columns["weight"]
        else:
            gradient, alpha = columns["gradient"], of_tree("reg_alpha")
            expected = np.clip(gradient, -alpha, alpha)
            expected -= gradient
            expected /= columns["hessian"] + of_tree("reg_lambda")
            expected += 0.0  # turns -0 into 0
    expected[np.isnan(expected)] = np.nan  # its sign differs between machines
    return expected
