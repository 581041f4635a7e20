"""Writing a model as XGBoost's JSON, for XGBoost and the tools that read its models."""

import itertools
import json
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.model.forest import LEAF, NO_TABLE, NODE, TREE, Forest
from gpuboost.model.model import Model
from gpuboost.model.provenance import PLAIN_NUMBERS
from gpuboost.model.schema import CATEGORY, NUMBER, Categories, Schema
from gpuboost.model.thresholds import to_float32
from gpuboost.model.xgboost_fidelity import (
    check_marker_survives,
    check_thresholds_survive,
    check_values_survive,
    codes_going_left,
    for_sparse_input,
)
from gpuboost.model.xgboost_format import (
    MAX_CODE,
    is_whole,
    margins_of_scores,
    score_of_margin,
    write_categories,
)
from gpuboost.params import Params, Task
from gpuboost.runtime.user_warnings import warn

XGBOOST_VERSION = [3, 1, 0]  # a real one, or treelite reads the file by other rules
NO_PARENT = 2**31 - 1
BASE_SCORE_TOLERANCE = 1e-6

_UNREADABLE = r"\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff"  # XGBoost decodes no \u, \b or \f escape
_UNREADABLE_TEXT = re.compile(f"[{_UNREADABLE}]")
_UNUSABLE_NAME = re.compile(rf"[\[\]<{_UNREADABLE}]")


def xgboost_bytes(
    model: Model,
    category_names: bool = True,
    allow_rounding: bool = False,
    sparse: bool | None = None,
    missing: float | None = None,
    base_margin: bool = False,
) -> bytes:
    """The content of an XGBoost model file, up to the best round."""
    model = model.within()  # XGBoost's Booster and treelite ignore best_iteration
    if not allow_rounding:
        check_thresholds_survive(model)
    check_values_survive(model, allow_rounding)
    check_marker_survives(model, missing)
    model = for_sparse_input(model, sparse)
    base_score, model = _place_intercepts(model, base_margin)
    forest, schema, outputs = model.forest, model.schema, model.output_count
    is_multiclass = model.params.traits.task == Task.MULTICLASS
    codes = {feature: _category_codes(schema, feature) for feature in schema.category_features}
    booster: dict[str, Any] = {
        "gbtree_model_param": {
            "num_parallel_tree": str(model.parallel_trees or 1),
            "num_trees": str(forest.tree_count),
        },
        "iteration_indptr": model.round_starts.tolist(),
        "tree_info": forest.trees["output"].tolist(),
        "trees": [_tree(forest, tree, schema, codes) for tree in range(forest.tree_count)],
    }
    if category_names and (recoder := _recoder(model, codes))["sorted_idx"]:
        booster["cats"] = recoder
    kinds = [CATEGORY if kind == CATEGORY else NUMBER for kind in schema.feature_types]
    learner = {
        "attributes": {
            key: text
            for key, text in model.attributes.items()
            if not _UNREADABLE_TEXT.search(key + text)
        },
        "feature_names": _usable_names(schema),
        "feature_types": kinds if codes or schema.feature_names else [],
        "gradient_booster": {"model": booster, "name": "gbtree"},
        "learner_model_param": {
            "base_score": base_score,
            "boost_from_average": "0",
            "num_class": str(outputs if is_multiclass else 0),
            "num_feature": str(schema.feature_count),
            "num_target": str(1 if is_multiclass else outputs),
        },
        "objective": _objective(model.params),
    }
    document = {"learner": learner, "version": XGBOOST_VERSION}
    return json.dumps(document, ensure_ascii=False, separators=(",", ":")).encode()


def _place_intercepts(model: Model, base_margin: bool) -> tuple[str, Model]:
    """The base score's text, and a model whose first round holds the intercepts if it cannot.

    A base margin replaces a base score, but not leaves. XGBoost before 3.1 silently misreads a
    list of base scores, so only a base margin is worth one.
    """
    link, intercepts, forest = model.params.traits.link, model.intercepts, model.forest
    if not model.needs_base_margin:
        scores = np.array([score_of_margin(link, each) for each in intercepts])
        if _give_intercepts(scores[:1], model):
            return f"{scores[0]:.8E}", model
        if base_margin and _give_intercepts(scores, model):
            return f"[{','.join(f'{score:.8E}' for score in scores)}]", model
        if base_margin:
            raise ValueError(
                "cannot export for a base_margin: XGBoost's float32 base score cannot hold the "
                "intercept. Leave base_margin out, and subtract the intercept from the margins."
            )
    starts = model.round_starts if model.round_count else np.zeros(2, np.int64)
    treeless = np.setdiff1d(np.arange(len(intercepts)), forest.trees["output"][: starts[1]])
    forest = Forest.concatenate([_lone_leaves(treeless), forest])
    _, first_trees = np.unique(forest.trees["output"], return_index=True)
    for tree, intercept in zip(first_trees, intercepts, strict=True):
        forest.tree_nodes(tree)["value"] += intercept
    model = model.with_trees(forest, np.append(0, starts[1:] + len(treeless)))
    return f"{score_of_margin(link, 0):.8E}", model


def _give_intercepts(scores: NDArray[np.float32], model: Model) -> bool:
    error = np.abs(margins_of_scores(model.params.traits.link, scores) - model.intercepts)
    return bool((error <= BASE_SCORE_TOLERANCE * np.abs(model.intercepts).clip(1)).all())


def _lone_leaves(outputs: NDArray[np.int64]) -> Forest:
    trees, nodes = np.zeros(len(outputs), TREE), np.zeros(len(outputs), NODE)
    trees["node_count"], trees["output"] = 1, outputs
    nodes["left"], nodes["feature"], nodes["category_table"] = LEAF, -1, NO_TABLE
    nodes["hessian"] = 1
    return Forest(trees, nodes)


def _tree(
    forest: Forest, tree: int, schema: Schema, codes: Mapping[int, NDArray[np.int64]]
) -> dict[str, Any]:
    nodes, listed = _with_sets(forest, tree, codes)
    is_leaf, uses_table = nodes["left"] == LEAF, nodes["category_table"] != NO_TABLE
    parents, splits = np.full(len(nodes), NO_PARENT), np.flatnonzero(~is_leaf)
    parents[nodes["left"][splits]] = parents[nodes["left"][splits] + 1] = splits
    sizes = list(map(len, listed))
    has_no_weight = is_leaf | np.isnan(nodes["weight"])
    return {
        "base_weights": _floats(np.where(has_no_weight, nodes["value"], nodes["weight"])),
        "categories": list(itertools.chain(*listed)),
        "categories_nodes": np.flatnonzero(uses_table).tolist(),
        "categories_segments": [0, *itertools.accumulate(sizes)][:-1],
        "categories_sizes": sizes,
        "default_left": nodes["missing_left"].astype(int).tolist(),
        "id": tree,
        "left_children": nodes["left"].tolist(),
        "loss_changes": _floats(nodes["gain"]),
        "parents": parents.tolist(),
        "right_children": np.where(is_leaf, LEAF, nodes["left"] + 1).tolist(),
        "split_conditions": _floats(np.where(is_leaf, nodes["value"], nodes["threshold"])),
        "split_indices": nodes["feature"].clip(0).tolist(),
        "split_type": uses_table.astype(int).tolist(),
        "sum_hessian": _floats(nodes["hessian"]),
        "tree_param": {
            "num_deleted": "0",
            "num_feature": str(schema.feature_count),
            "num_nodes": str(len(nodes)),
            "size_leaf_vector": "1",
        },
    }


def _floats(numbers: NDArray[np.float64]) -> list[float]:
    """Python floats whose text is the short form that XGBoost's parser reads back exactly."""
    return [float(text) for text in to_float32(numbers).astype(str)]


def _with_sets(
    forest: Forest, tree: int, codes: Mapping[int, NDArray[np.int64]]
) -> tuple[NDArray[np.void], list[list[int]]]:
    """A tree's nodes, and the codes that each split on a category sends right.

    XGBoost sends a code that it does not know left, so children are swapped where ours go right.
    """
    nodes, listed = forest.tree_nodes(tree).copy(), []
    for node in nodes if forest.category_tables else ():  # parents come first, so swaps lie ahead
        if node["category_table"] == NO_TABLE:
            continue
        own = codes[node["feature"]]
        goes_left = codes_going_left(forest, node, np.arange(len(own) + 1))
        if not goes_left[-1]:
            children = nodes[node["left"] : node["left"] + 2]
            children[:] = children[::-1].copy()
            node["missing_left"] = not node["missing_left"]
        # XGBoost refuses an empty list, so a split of missing from present lists an unused code.
        right = own[goes_left[:-1] != goes_left[-1]]
        listed.append(sorted(right.tolist()) or [int(own.max(initial=-1)) + 1])
    return nodes, listed


def _category_codes(schema: Schema, feature: int) -> NDArray[np.int64]:
    """XGBoost's code for each category: its position, unless the values can be codes themselves."""
    categories = schema.categories[feature] or ()
    if not schema.xgboost_rules and _can_be_codes(categories):
        return np.array(categories, np.int64)
    return np.arange(len(categories))


def _can_be_codes(categories: Categories) -> bool:
    return all(is_whole(category, 0, MAX_CODE) for category in categories)


def _came_as_numbers(model: Model, feature: int) -> bool:
    """Whether XGBoost will take this category's values for its codes."""
    schema = model.schema
    if schema.categories_are_codes or model.provenance.category_types.get(feature) == PLAIN_NUMBERS:
        return True
    has_text = any(isinstance(category, str) for category in schema.categories[feature] or ())
    return not (schema.xgboost_rules or schema.feature_names or has_text)


def _stored_categories(model: Model, feature: int, codes: NDArray[np.int64]) -> Categories:
    """The category of each code. XGBoost refuses a frame that so much as declares another."""
    schema, categories = model.schema, model.schema.categories[feature] or ()
    are_codes = not schema.xgboost_rules and _can_be_codes(categories)
    if _came_as_numbers(model, feature):
        if are_codes or schema.xgboost_rules:
            return ()
        raise ValueError(
            f"cannot export the category {schema.display_names[feature]!r}: XGBoost would take "
            f"its numbers for codes, which are whole and from 0 to {MAX_CODE - 1:,}. Train on a "
            "pandas category column, or pass category_names=False and give XGBoost the codes."
        )
    if categories and are_codes:
        categories = tuple(range(codes.max() + 1))
    return tuple(dict.fromkeys(categories + model.provenance.unused_categories.get(feature, ())))


def _recoder(model: Model, codes: Mapping[int, NDArray[np.int64]]) -> dict[str, Any]:
    """What lets XGBoost match a frame's categories by value, however the frame codes them."""
    encodings, orders = [], []
    for feature, name in enumerate(model.schema.display_names):
        if feature not in codes and feature in model.provenance.category_types:
            raise ValueError(
                f"cannot export: {name!r} is a category column that the model reads as numbers or "
                "dates, where XGBoost would read its codes. Pass category_names=False, and give "
                "XGBoost the numbers, or seconds since 1970."
            )
        categories = _stored_categories(model, feature, codes[feature]) if feature in codes else ()
        written = write_categories(categories, model.provenance.category_types.get(feature))
        if written is None:
            raise ValueError(
                f"cannot export the categories of {name!r}: XGBoost stores only texts or whole "
                "numbers. Pass category_names=False, and give XGBoost the codes."
            )
        encodings.append(written[0])
        orders.append(written[1])
    return {
        "enc": encodings,
        "feature_segments": [0, *itertools.accumulate(map(len, orders))],
        "sorted_idx": list(itertools.chain(*orders)),
    }


def _usable_names(schema: Schema) -> list[str]:
    names = schema.feature_names or ()
    for name in filter(_UNUSABLE_NAME.search, names):
        warn(
            f"XGBoost cannot use the feature name {name!r}, so the export has no names: "
            "give it the columns in the order of training."
        )
        return []
    return list(names)


def _objective(params: Params) -> dict[str, Any]:
    if params.traits.xgboost is None:
        raise ValueError(f"cannot export: XGBoost has no objective like {params.objective}.")
    objective: dict[str, Any] = {"name": params.traits.xgboost_name or params.objective}
    section, *names = params.traits.xgboost
    if names:
        objective[section] = {name: _setting_text(getattr(params, name)) for name in names}
    return objective


def _setting_text(value: object) -> str:
    if isinstance(value, tuple):
        return json.dumps(value, separators=(",", ":"))
    return str(int(value) if isinstance(value, bool) else value)
