"""Writing a model as XGBoost's JSON, for XGBoost and the tools that read its models."""

import itertools
import json
import re
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.model.forest import LEAF, NO_TABLE, NODE, TREE, Forest
from gpuboost.model.model import Model
from gpuboost.model.schema import CATEGORY, NUMBER, Levels, Schema
from gpuboost.model.thresholds import absorb_float32_cast
from gpuboost.model.xgboost_format import (
    MAX_CODE,
    OBJECTIVE_SETTINGS,
    margins_of_scores,
    score_of_margin,
    write_levels,
)
from gpuboost.params import Params

XGBOOST_VERSION = [3, 1, 0]  # a real one, or treelite reads the file by other rules
NO_PARENT = 2**31 - 1
FLOAT32_MAX = float(np.finfo(np.float32).max)
# An export is refused when rounding to float32 blurs more than this share of a feature's range,
# or of the predictions' range.
TOLERATED_BLUR = 1e-3
BASE_SCORE_TOLERANCE = 1e-6

_UNREADABLE = r"\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff"  # XGBoost decodes no \u, \b or \f escape
_UNREADABLE_TEXT = re.compile(f"[{_UNREADABLE}]")
_UNUSABLE_NAME = re.compile(rf"[\[\]<{_UNREADABLE}]")


def xgboost_bytes(model: Model, category_names: bool = True, allow_rounding: bool = False) -> bytes:
    """The content of an XGBoost model file, up to the best round."""
    model = model.within()  # XGBoost's Booster and treelite ignore best_iteration
    if not allow_rounding:
        _check_thresholds_survive(model)
    _check_values_survive(model, allow_rounding)
    base_score, forest = _fold_intercepts(model)
    schema, outputs = model.schema, model.output_count
    is_multiclass = model.params.objective.startswith("multi:")
    codes = {feature: _level_codes(schema, feature) for feature in schema.category_features}
    booster: dict[str, Any] = {
        "gbtree_model_param": {"num_parallel_tree": "1", "num_trees": str(forest.tree_count)},
        "iteration_indptr": list(range(0, forest.tree_count + 1, outputs)),
        "tree_info": forest.trees["output"].tolist(),
        "trees": [_tree(forest, tree, schema, codes) for tree in range(forest.tree_count)],
    }
    if codes and category_names and not _has_only_codes(schema):
        booster["cats"] = _recoder(schema, codes)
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
            "base_score": f"{base_score:.8E}",
            "boost_from_average": "0",
            "num_class": str(outputs if is_multiclass else 0),
            "num_feature": str(schema.feature_count),
            "num_target": str(1 if is_multiclass else outputs),
        },
        "objective": _objective(model.params),
    }
    document = {"learner": learner, "version": XGBOOST_VERSION}
    return json.dumps(document, ensure_ascii=False, separators=(",", ":")).encode()


def _check_thresholds_survive(model: Model) -> None:
    """Refuse features whose values the trees tell apart and float32 does not."""
    nodes = model.forest.nodes
    splits = nodes[~model.forest.is_leaf & (nodes["level_table"] == NO_TABLE)]
    splits = splits[np.isfinite(splits["threshold"])]
    rounded = _to_float32(splits["threshold"])
    is_exact = (rounded == splits["threshold"]) | (
        absorb_float32_cast(rounded) == splits["threshold"]
    )
    for feature in np.unique(splits["feature"][~is_exact]):
        thresholds = np.unique(splits["threshold"][splits["feature"] == feature])
        with np.errstate(over="ignore"):
            blur = np.spacing(np.abs(_to_float32(thresholds))).astype(np.float64)
        span = np.ptp(thresholds)
        merges_whole_numbers = blur.max() > 1
        if blur.sum() > TOLERATED_BLUR * span if span else merges_whole_numbers:
            raise ValueError(
                f"cannot export: XGBoost rounds features to float32, which blurs the splits on "
                f"{model.schema.display_names[feature]!r} (near {thresholds[0]:.17g}), so it would "
                "predict differently. Subtract an offset from the column or cast it to float32 "
                "before training, or pass allow_rounding=True."
            )


def _check_values_survive(model: Model, allow_rounding: bool) -> None:
    """Refuse margins that float32 cannot hold, or can hardly tell apart."""
    values = model.forest.nodes["value"][model.forest.is_leaf]
    span = float(np.ptp(values)) if len(values) else 0.0
    size = np.abs(model.intercepts).max() + np.abs(values).max(initial=0)
    blur = float(np.spacing(np.float32(size))) if size < FLOAT32_MAX / 2 else np.inf
    if blur == np.inf or (span and blur > TOLERATED_BLUR * span and not allow_rounding):
        raise ValueError(
            f"cannot export: XGBoost adds leaves in float32, which cannot resolve steps of "
            f"{span:.3g} in predictions near {size:.3g}. Centre and scale the target before "
            "training" + ("." if blur == np.inf else ", or pass allow_rounding=True.")
        )


def _fold_intercepts(model: Model) -> tuple[float, Forest]:
    """One base score, and a forest whose first round holds the intercepts if it cannot.

    XGBoost before 3.1 silently misreads several base scores, and a base margin replaces them.
    """
    objective, intercepts, forest = model.params.objective, model.intercepts, model.forest
    score = score_of_margin(objective, intercepts[0])
    error = np.abs(margins_of_scores(objective, np.array([score])) - intercepts)
    is_faithful = (error <= BASE_SCORE_TOLERANCE * np.abs(intercepts).clip(1)).all()
    if is_faithful and not model.needs_base_margin:
        return float(score), forest
    if forest.tree_count == 0:
        forest = _lone_leaves(len(intercepts))
    nodes = forest.nodes.copy()
    first_round = slice(forest.tree_starts[len(intercepts)])
    nodes["value"][first_round] += intercepts[forest.tree_of_node[first_round]]
    return float(score_of_margin(objective, 0)), Forest(forest.trees, nodes, forest.level_tables)


def _lone_leaves(count: int) -> Forest:
    trees, nodes = np.zeros(count, TREE), np.zeros(count, NODE)
    trees["node_count"], trees["output"] = 1, np.arange(count)
    nodes["left"], nodes["feature"], nodes["level_table"], nodes["hessian"] = LEAF, -1, NO_TABLE, 1
    return Forest(trees, nodes)


def _tree(
    forest: Forest, tree: int, schema: Schema, codes: Mapping[int, NDArray[np.int64]]
) -> dict[str, Any]:
    nodes = forest.tree_nodes(tree)
    start = forest.tree_starts[tree]
    parents = forest.parents[start : start + len(nodes)]
    is_leaf, uses_table = nodes["left"] == LEAF, nodes["level_table"] != NO_TABLE
    listed = [
        _codes_going_right(node, forest.level_tables[node["level_table"]], codes[node["feature"]])
        for node in nodes[uses_table]
    ]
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
        "parents": np.where(parents < 0, NO_PARENT, parents - start).tolist(),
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


def _to_float32(numbers: NDArray[np.float64]) -> NDArray[np.float32]:
    """Rounded as XGBoost rounds features, so that a value on a threshold stays on it."""
    return numbers.clip(-FLOAT32_MAX, FLOAT32_MAX).astype(np.float32)


def _floats(numbers: NDArray[np.float64]) -> list[float]:
    """Python floats whose text is the short form that XGBoost's parser reads back exactly."""
    return [float(text) for text in _to_float32(numbers).astype(str)]


def _codes_going_right(
    node: np.void, table: NDArray[np.uint8], codes: NDArray[np.int64]
) -> list[int]:
    entries = np.zeros(len(codes), np.uint8)
    entries[: len(table)] = table[: len(codes)]
    goes_right = np.where(entries == 0, not node["missing_left"], entries >= node["threshold"])
    # XGBoost refuses an empty list, so a split of missing from present lists an unused code.
    return sorted(codes[goes_right].tolist()) or [int(codes.max(initial=-1)) + 1]


def _level_codes(schema: Schema, feature: int) -> NDArray[np.int64]:
    """XGBoost's code for each level: its position, unless the levels can be codes themselves."""
    levels = schema.levels[feature] or ()
    if not schema.xgboost_rules and _can_be_codes(levels):
        return np.array(levels, np.int64)
    return np.arange(len(levels))


def _can_be_codes(levels: Levels) -> bool:
    return all(
        not isinstance(level, str) and 0 <= level < MAX_CODE and level == int(level)
        for level in levels
    )


def _has_only_codes(schema: Schema) -> bool:
    """Whether the model knows its categories as codes alone, from arrays or from XGBoost."""
    if schema.xgboost_rules:
        return schema.levels_are_codes
    return schema.feature_names is None and all(map(_can_be_codes, filter(None, schema.levels)))


def _recoder(schema: Schema, codes: Mapping[int, NDArray[np.int64]]) -> dict[str, Any]:
    """What lets XGBoost match a frame's categories by value, however the frame codes them."""
    encodings, orders = [], []
    for feature, name in enumerate(schema.display_names):
        levels = schema.levels[feature] or ()
        if levels and not schema.xgboost_rules and _can_be_codes(levels):
            levels = tuple(range(codes[feature].max() + 1))
        written = write_levels(levels)
        if written is None:
            raise ValueError(
                f"cannot export the levels of {name!r}: XGBoost stores only texts or whole "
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
        warnings.warn(
            f"XGBoost cannot use the feature name {name!r}, so the export has no names: "
            "give it the columns in the order of training.",
            stacklevel=4,
        )
        return []
    return list(names)


def _objective(params: Params) -> dict[str, Any]:
    objective: dict[str, Any] = {"name": params.objective}
    if settings := OBJECTIVE_SETTINGS[params.objective]:
        section, names = settings
        objective[section] = {name: _setting_text(getattr(params, name)) for name in names}
    return objective


def _setting_text(value: object) -> str:
    if isinstance(value, tuple):
        return json.dumps(value, separators=(",", ":"))
    return str(int(value) if isinstance(value, bool) else value)
