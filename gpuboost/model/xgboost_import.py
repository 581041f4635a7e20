"""Reading XGBoost's model documents into models that predict as they do there."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gpuboost.model.forest import LEAF, NO_TABLE, NODE, TREE, Forest
from gpuboost.model.model import Model
from gpuboost.model.provenance import PLAIN_NUMBERS, Provenance
from gpuboost.model.schema import CATEGORY, NUMBER, Categories, Schema
from gpuboost.model.structure import mean_leaf_values
from gpuboost.model.thresholds import absorb_float32_cast
from gpuboost.model.validation import check_model, check_shape, read_array, require
from gpuboost.model.xgboost_format import (
    MAX_CODE,
    has_categories,
    margins_of_scores,
    read_categories,
    read_category_type,
)
from gpuboost.params import MAX_CLASSES, OBJECTIVES, Params

NEWEST_MAJOR_VERSION = 3
MAX_FEATURES = 1 << 24
MAX_TABLE_BYTES = 2 << 30
UNSET = 2**32 - 1  # how XGBoost writes a count that was left to its default
LEFT_ENTRY, RIGHT_ENTRY = 1, 2

Document = Mapping[str, Any]


class UnsupportedModelError(ValueError):
    """A sound XGBoost model that uses something gpuboost lacks."""


def from_xgboost(document: Document) -> Model:
    learner = document["learner"]
    if "gradient_booster" in learner and "gbtree_train_param" in learner["gradient_booster"]:
        raise UnsupportedModelError("it is the output of XGBoost's save_config, not of save_model")
    document = _as_gbtree(document)
    learner = document["learner"]
    _check_supported(document)
    sizes, booster = learner["learner_model_param"], learner["gradient_booster"]["model"]
    params = _read_params(learner["objective"], int(sizes["num_class"]))
    outputs = max(int(sizes["num_class"]), int(sizes.get("num_target", 1)))
    require(0 < outputs <= MAX_CLASSES, f"it declares {outputs} outputs")
    scores = np.array(json.loads(sizes["base_score"]), np.float32, ndmin=1)
    require(len(scores) in (1, outputs), "base_score does not have one entry per output")

    trees = booster["trees"]
    require(
        len(trees) == int(booster["gbtree_model_param"]["num_trees"]) == len(booster["tree_info"]),
        "it does not hold as many trees as it declares",
    )
    forest, listed = _read_trees(trees, read_array(booster["tree_info"], np.int32, "tree_info"))
    if "weight_drop" in booster:
        weights = read_array(booster["weight_drop"], np.float32, "weight_drop")
        require(len(weights) == len(trees), "weight_drop does not have one entry per tree")
        forest.nodes["value"] *= weights.repeat(forest.trees["node_count"])
    schema = _read_schema(learner, forest, listed)
    attributes = dict(learner.get("attributes", {}))
    best_iteration = attributes.pop("best_iteration", None)
    best_score = attributes.pop("best_score", None)
    params = params.updated(
        {"num_parallel_tree": booster["gbtree_model_param"].get("num_parallel_tree", 1)}
    )
    round_size = outputs * params.num_parallel_tree
    starts = booster.get("iteration_indptr") or range(0, len(trees) + 1, round_size)
    model = Model(
        forest=_with_category_tables(forest, listed, schema),
        round_starts=read_array(starts, np.int64, "iteration_indptr"),
        intercepts=margins_of_scores(params.traits.link, np.resize(scores, outputs)),
        params=params,
        schema=schema,
        best_iteration=None if best_iteration is None else int(best_iteration),
        best_score=None if best_score is None else float(best_score),
        attributes={key: str(text) for key, text in attributes.items()},
        provenance=Provenance(category_types=_category_types(booster, schema)),
    )
    if (model.best_iteration or 0) >= model.round_count:  # left behind by an earlier fit
        model = replace(model, best_iteration=None, best_score=None)
    check_model(model)
    return model


def _as_gbtree(document: Document) -> Document:
    """Older versions wrap a model with dropout in a booster of its own."""
    learner = document["learner"]
    if (booster := learner["gradient_booster"])["name"] != "dart":
        return document
    model = {**booster["gbtree"]["model"], "weight_drop": booster["weight_drop"]}
    gbtree = {"name": "gbtree", "model": model}
    return {**document, "learner": {**learner, "gradient_booster": gbtree}}


def _check_supported(document: Document) -> None:
    version, learner = list(map(int, document["version"][:3])), document["learner"]
    booster, objective = learner["gradient_booster"], learner["objective"]["name"]
    if version[0] > NEWEST_MAJOR_VERSION:
        lacking = f"the format of XGBoost {version[0]}.{version[1]}"
    elif booster["name"] != "gbtree":
        lacking = f"booster={booster['name']!r}"
    elif objective not in OBJECTIVES:
        lacking = f"objective={objective!r}"
    elif any(int(tree["tree_param"]["size_leaf_vector"]) > 1 for tree in booster["model"]["trees"]):
        lacking = "multi_strategy='multi_output_tree'"
    else:
        return
    raise UnsupportedModelError(f"it uses {lacking}, which gpuboost does not implement")


def _read_params(objective: Document, class_count: int) -> Params:
    section, *names = OBJECTIVES[objective["name"]].xgboost or ("",)
    settings = {"objective": objective["name"], "num_class": class_count}
    for name, text in objective.get(section, {}).items():
        if name in names and text != str(UNSET):
            is_word = text[0].isalpha()
            settings[name] = text if is_word else json.loads(_as_json_list(text))
    return Params.parse(settings)


def _as_json_list(text: str) -> str:
    """Before version 3.1 a list was written in round brackets."""
    return text.replace("(", "[").replace(",)", "]").replace(")", "]")


def _read_trees(
    trees: Sequence[Document], outputs: NDArray[np.int32]
) -> tuple[Forest, dict[int, NDArray[np.int64]]]:
    """The forest without category tables, and the codes that each category split sends right."""
    if not trees:
        return Forest.empty(), {}
    records = np.zeros(len(trees), TREE)
    for unknown in ("learning_rate", "gamma", "reg_lambda", "reg_alpha"):
        records[unknown] = np.nan
    records["output"] = outputs
    orders = [_node_order(tree) for tree in trees]
    records["node_count"] = [len(order) for order in orders]

    def joined(key: str, dtype: DTypeLike) -> NDArray[Any]:
        columns = [_column(tree, key, dtype) for tree in trees]
        return np.concatenate([one[order] for one, order in zip(columns, orders, strict=True)])

    nodes = np.zeros(records["node_count"].sum(), NODE)
    listed, start = {}, 0
    for tree, order in zip(trees, orders, strict=True):
        left = _column(tree, "left_children", np.int32)
        renumbered = np.full(len(left) + 1, LEAF)  # the last entry serves leaves
        renumbered[order] = np.arange(len(order))
        nodes["left"][start : start + len(order)] = renumbered[left[order]]
        for node, codes in _listed_codes(tree).items():
            if renumbered[node] != LEAF and left[node] != LEAF:
                listed[start + int(renumbered[node])] = codes
        start += len(order)
    is_split = nodes["left"] != LEAF
    conditions = joined("split_conditions", np.float32)
    nodes["feature"] = np.where(is_split, joined("split_indices", np.uint32).astype(np.int32), -1)
    nodes["category_table"] = NO_TABLE
    nodes["missing_left"] = is_split & joined("default_left", np.bool_)
    nodes["threshold"] = np.where(is_split, absorb_float32_cast(conditions), 0)
    nodes["gradient"] = nodes["weight"] = np.nan
    nodes["hessian"] = joined("sum_hessian", np.float32)
    nodes["gain"] = np.where(is_split, joined("loss_changes", np.float32), 0)
    nodes["value"] = conditions
    forest = Forest(records, nodes)
    check_shape(forest)
    nodes["value"] = mean_leaf_values(forest)
    return forest, listed


def _column(tree: Document, key: str, dtype: DTypeLike) -> NDArray[Any]:
    column = read_array(tree[key], dtype, key)
    require(len(column) == int(tree["tree_param"]["num_nodes"]), f"{key} has the wrong length")
    return column


def _node_order(tree: Document) -> NDArray[np.int64]:
    """The nodes in use, siblings side by side after their parent; as they are, if possible."""
    left, right = (_column(tree, key, np.int32) for key in ("left_children", "right_children"))
    splits = np.flatnonzero(left != LEAF)
    children = np.concatenate([left[splits], right[splits]])
    require(len(left) > 0, "a tree has no nodes")
    require(((children > 0) & (children < len(left))).all(), "a child lies outside its tree")
    require(len(np.unique(children)) == len(children), "a node has several parents")
    in_order = (right[splits] == left[splits] + 1) & (left[splits] > splits)
    if len(left) == len(children) + 1 and in_order.all():
        return np.arange(len(left))
    layers = [np.zeros(1, np.int64)]
    while len(layers[-1]):
        parents = layers[-1][left[layers[-1]] != LEAF]
        layers.append(np.stack([left[parents], right[parents]], axis=1).ravel())
    order = np.concatenate(layers)
    deleted = int(tree["tree_param"].get("num_deleted", 0))
    require(len(order) + deleted == len(left), "a node has no parent")
    return order


def _listed_codes(tree: Document) -> dict[int, NDArray[np.int64]]:
    nodes, starts, sizes, codes, kinds = (
        read_array(tree.get(key, ()), np.int64, key)
        for key in (
            "categories_nodes",
            "categories_segments",
            "categories_sizes",
            "categories",
            "split_type",
        )
    )
    require(
        np.array_equal(nodes, np.flatnonzero(kinds))
        and ((starts >= 0) & (sizes >= 0) & (starts + sizes <= len(codes))).all()
        and (codes >= 0).all(),
        "a split's list of categories is broken",
    )
    if codes.max(initial=0) >= MAX_CODE:
        raise UnsupportedModelError(f"it has a category code above the limit of {MAX_CODE - 1:,}")
    return {
        int(node): codes[start : start + size]
        for node, start, size in zip(nodes, starts, sizes, strict=True)
    }


def _read_schema(learner: Document, forest: Forest, listed: dict[int, NDArray[np.int64]]) -> Schema:
    count = int(learner["learner_model_param"]["num_feature"])
    require(0 < count <= MAX_FEATURES, f"it declares {count} features")
    require(forest.nodes["feature"].max(initial=0) < count, "a node names an unknown feature")
    kinds = learner.get("feature_types", [])
    code_counts = {feature: 1 for feature, kind in enumerate(kinds) if kind == CATEGORY}
    for node, codes in listed.items():
        feature = int(forest.nodes["feature"][node])
        code_counts[feature] = max(code_counts.get(feature, 1), int(codes.max(initial=0)) + 1)
    encodings = learner["gradient_booster"]["model"].get("cats", {}).get("enc", [])
    names_categories = any(map(has_categories, encodings))
    categories: list[Categories | None] = [None] * count
    for feature, code_count in code_counts.items():
        stored = read_categories(encodings[feature]) if names_categories else None
        categories[feature] = stored or tuple(range(code_count))
    schema = Schema(
        tuple(learner.get("feature_names", ())) or None,
        tuple(NUMBER if own is None else CATEGORY for own in categories),
        tuple(categories),
        xgboost_rules=True,
        categories_are_codes=not names_categories,
    )
    return Schema.from_dict(schema.to_dict())  # which validates it


def _category_types(booster: Document, schema: Schema) -> dict[int, str]:
    """Kept for an export, so that XGBoost takes the same frames as before."""
    types = {}
    for feature in () if schema.categories_are_codes else schema.category_features:
        encoding = booster["cats"]["enc"][feature]
        if not has_categories(encoding):
            types[feature] = PLAIN_NUMBERS
        elif "offsets" not in encoding:
            types[feature] = read_category_type(encoding)
    return types


def _with_category_tables(
    forest: Forest, listed: dict[int, NDArray[np.int64]], schema: Schema
) -> Forest:
    """Listed codes go right. The rest go left, and so does the code for unknown categories."""
    nodes = forest.nodes
    tables: dict[bytes, int] = {}
    total_bytes = 0
    for node, codes in listed.items():
        category_count = len(schema.categories[nodes["feature"][node]] or ())
        table = np.full(category_count + 1, LEFT_ENTRY, np.uint8)
        table[codes[codes < category_count]] = RIGHT_ENTRY
        nodes["category_table"][node] = tables.setdefault(table.tobytes(), len(tables))
        nodes["threshold"][node] = RIGHT_ENTRY
        total_bytes += len(table)
        if total_bytes > MAX_TABLE_BYTES:
            raise UnsupportedModelError(
                f"its category splits times their categories pass the limit of {MAX_TABLE_BYTES:,}"
            )
    return Forest(forest.trees, nodes, tuple(np.frombuffer(table, np.uint8) for table in tables))
