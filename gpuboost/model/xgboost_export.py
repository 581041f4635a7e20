"""Writing a model as XGBoost's document, for XGBoost and the tools that read its models."""

import itertools
import json
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypedDict, Unpack

import numpy as np
from numpy.typing import NDArray

from gpuboost.model.encoding import UBJSON, encode
from gpuboost.model.forest import LEAF, NO_TABLE, NODE, TREE, Columns, Forest, starts_of
from gpuboost.model.model import Model
from gpuboost.model.provenance import PLAIN_NUMBERS
from gpuboost.model.schema import CATEGORY, NUMBER, Categories, Schema
from gpuboost.model.thresholds import to_float32
from gpuboost.model.ubjson import Objects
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
from gpuboost.params import Link, Params, Task
from gpuboost.params.objectives import stacked_predictions
from gpuboost.runtime.user_warnings import warn

XGBOOST_VERSION = [3, 1, 0]  # a real one, or treelite reads the file by other rules
FIRST_WITH_SCORE_LISTS = [3, 1]
NO_PARENT = 2**31 - 1
BASE_SCORE_TOLERANCE = 1e-6

_UNREADABLE = r"\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff"  # XGBoost decodes no \u, \b or \f escape
_UNREADABLE_TEXT = re.compile(f"[{_UNREADABLE}]")
_UNUSABLE_NAME = re.compile(rf"[\[\]<{_UNREADABLE}]")


class ExportOptions(TypedDict, total=False):
    """See `Booster.export_xgboost`."""

    category_names: bool
    allow_rounding: bool
    sparse: bool | None
    missing: float | None
    base_margin: bool
    calendars: bool


def xgboost_bytes(model: Model, form: str, **options: Unpack[ExportOptions]) -> bytearray:
    """The content of a file that holds XGBoost's document and nothing else."""
    document = xgboost_document(replace(model, forest=model.forest.uncached()), **options)
    if (name := unusable_name(model.schema)) is not None:
        warn(
            f"XGBoost cannot use the feature name {name!r}, so the export has no names: "
            "give it the columns in the order of training."
        )
    return encode(document, form)


def xgboost_booster(model: Model, **options: Unpack[ExportOptions]) -> Any:
    """Here the reader's version is known, so several intercepts can stay base scores."""
    import xgboost  # optional

    version = [int(part) for part in xgboost.__version__.split(".")[:2]]
    if version >= FIRST_WITH_SCORE_LISTS and _give_intercepts(_base_scores(model), model):
        options.setdefault("base_margin", True)
    return xgboost.Booster(model_file=xgboost_bytes(model, UBJSON, **options))


def unusable_name(schema: Schema) -> str | None:
    return next(filter(_UNUSABLE_NAME.search, schema.feature_names or ()), None)


def xgboost_document(
    model: Model,
    category_names: bool = True,
    allow_rounding: bool = False,
    sparse: bool | None = None,
    missing: float | None = None,
    base_margin: bool = False,
    calendars: bool = False,
) -> dict[str, Any]:
    """The rounds up to the best one; ValueError if XGBoost would predict otherwise."""
    if model.schema.calendars and not calendars:
        names = model.schema.display_names
        texts = ", and ".join(
            f"{names[f]!r} as strftime({of!r})" for f, of in model.schema.calendars
        )
        raise ValueError(
            f"cannot export: the model splits dates by weekday, month and the like, which XGBoost "
            f"cannot work out from a date. Use export_onnx, or give XGBoost categories of {texts}, "
            "in UTC, and confirm that with calendars=True."
        )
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
        "trees": _trees(forest, schema, codes),
    }
    has_categories = codes or model.provenance.category_types
    if category_names and has_categories and (recoder := _recoder(model, codes))["sorted_idx"]:
        booster["cats"] = recoder
    kinds = [CATEGORY if kind == CATEGORY else NUMBER for kind in schema.feature_types]
    learner = {
        "attributes": {
            key: text
            for key, text in model.attributes.items()
            if not _UNREADABLE_TEXT.search(key + text)
        },
        "feature_names": list(schema.feature_names or ()) if unusable_name(schema) is None else [],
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
    return {"learner": learner, "version": XGBOOST_VERSION}


def _place_intercepts(model: Model, base_margin: bool) -> tuple[str, Model]:
    """The base score's text, and a model whose first round holds the intercepts if it cannot.

    A base margin replaces a base score, but not leaves. XGBoost before 3.1 silently misreads a
    list of base scores, so only a base margin is worth one.
    """
    link, intercepts, forest = model.params.traits.link, model.intercepts, model.forest
    if not model.needs_base_margin:
        scores = _base_scores(model)
        if _give_intercepts(scores[:1], model):
            return f"{scores[0]:.8E}", model
        if base_margin and _give_intercepts(scores, model):
            return f"[{','.join(f'{score:.8E}' for score in scores)}]", model
        if base_margin:
            raise ValueError(
                "cannot export for a base_margin: XGBoost's float32 base score cannot hold the "
                "intercept. Leave base_margin out, and subtract the intercept from the margins."
            )
        # Under a stacked link, even the neutral score stands for margins other than 0.
        neutral = np.full(len(intercepts), score_of_margin(link, 0))
        intercepts = intercepts - margins_of_scores(link, neutral)
    starts = model.round_starts if model.round_count else np.zeros(2, np.int64)
    treeless = np.setdiff1d(np.arange(len(intercepts)), forest.trees["output"][: starts[1]])
    forest = Forest.concatenate([_lone_leaves(treeless), forest])
    _, first_trees = np.unique(forest.trees["output"], return_index=True)
    for tree, intercept in zip(first_trees, intercepts, strict=True):
        forest.tree_nodes(tree)["value"] += intercept
    model = model.with_trees(forest, np.append(0, starts[1:] + len(treeless)))
    return f"{score_of_margin(link, 0):.8E}", model


def _base_scores(model: Model) -> NDArray[np.float32]:
    if (link := model.params.traits.link) == Link.STACKED:
        return stacked_predictions(model.intercepts).astype(np.float32)
    return np.array([score_of_margin(link, each) for each in model.intercepts])


def _give_intercepts(scores: NDArray[np.float32], model: Model) -> bool:
    scores = np.resize(scores, model.output_count)
    error = np.abs(margins_of_scores(model.params.traits.link, scores) - model.intercepts)
    return bool((error <= BASE_SCORE_TOLERANCE * np.abs(model.intercepts).clip(1)).all())


def _lone_leaves(outputs: NDArray[np.int64]) -> Forest:
    trees, nodes = np.zeros(len(outputs), TREE), np.zeros(len(outputs), NODE)
    trees["node_count"], trees["output"] = 1, outputs
    nodes["left"], nodes["feature"], nodes["category_table"] = LEAF, -1, NO_TABLE
    nodes["hessian"] = 1
    return Forest(trees, nodes)


def _trees(forest: Forest, schema: Schema, codes: Mapping[int, NDArray[np.int64]]) -> Objects:
    nodes, listed = _with_sets(forest, codes)
    starts, counts = forest.tree_starts, forest.trees["node_count"]
    left, uses_table = nodes["left"], nodes["category_table"] != NO_TABLE
    is_leaf, roots = left == LEAF, starts[:-1].astype(np.int32).repeat(counts)
    parents, splits = np.full(len(left), NO_PARENT, np.int32), np.flatnonzero(~is_leaf)
    roots_of_splits = roots.take(splits)
    children = np.add(left.take(splits), roots_of_splits, dtype=np.intp)
    parents[children] = parents[children + 1] = splits - roots_of_splits
    values, weights = to_float32(nodes["value"]), to_float32(nodes["weight"])
    by_node = {
        "base_weights": np.where(is_leaf | np.isnan(weights), values, weights),
        "default_left": nodes["missing_left"],
        "left_children": left,
        "loss_changes": to_float32(nodes["gain"]),
        "parents": parents,
        "right_children": left + ~is_leaf,
        "split_conditions": np.where(is_leaf, values, to_float32(nodes["threshold"])),
        "split_indices": nodes["feature"].clip(0),
        "split_type": uses_table,
        "sum_hessian": to_float32(nodes["hessian"]),
    }
    sets, sizes = np.flatnonzero(uses_table), np.array(list(map(len, listed)), np.int64)
    first_sets, first_codes = np.searchsorted(sets, starts), starts_of(sizes)
    codes_before = first_codes[first_sets]  # each tree
    by_set = {
        "categories_nodes": (sets - roots[sets]).astype(np.int32),
        "categories_segments": first_codes[:-1] - codes_before[:-1].repeat(np.diff(first_sets)),
        "categories_sizes": sizes,
    }
    arrays = {
        **{key: (entries, starts) for key, entries in by_node.items()},
        **{key: (entries, first_sets) for key, entries in by_set.items()},
        "categories": (np.concatenate([np.zeros(0, np.int32), *listed]), codes_before),
    }
    shared = {"num_deleted": "0", "num_feature": str(schema.feature_count), "size_leaf_vector": "1"}
    of_size = {count: {**shared, "num_nodes": str(count)} for count in set(counts.tolist())}
    others = {"id": range(len(counts)), "tree_param": [of_size[each] for each in counts.tolist()]}
    return Objects(len(counts), arrays, others)


def _with_sets(
    forest: Forest, codes: Mapping[int, NDArray[np.int64]]
) -> tuple[Columns, list[NDArray[np.int32]]]:
    """The nodes by field, and the codes that each split on a category sends right.

    XGBoost sends a code that it does not know left, so children are swapped where ours go right.
    """
    nodes, listed, swapped = forest.columns, {}, []
    for index in np.flatnonzero(nodes["category_table"] != NO_TABLE).tolist():
        node = forest.nodes[index]
        own = codes[node["feature"]]
        goes_left = codes_going_left(forest, node, np.arange(len(own) + 1))
        if not goes_left[-1]:
            swapped.append(index)
        # XGBoost refuses an empty list, so a split of missing from present lists an unused code.
        right = np.sort(own[goes_left[:-1] != goes_left[-1]])
        listed[index] = np.array(right if len(right) else [own.max(initial=-1) + 1], np.int32)
    if not swapped:
        return nodes, list(listed.values())
    nodes = {**nodes, "missing_left": nodes["missing_left"].copy()}
    nodes["missing_left"][swapped] ^= True
    order, left = np.arange(len(forest.nodes)), forest.left_children[swapped]
    order[left], order[left + 1] = left + 1, left
    nodes = {name: column.take(order) for name, column in nodes.items()}
    return nodes, [listed[index] for index in order[nodes["category_table"] != NO_TABLE].tolist()]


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


def _objective(params: Params) -> dict[str, Any]:
    if params.traits.xgboost is None:
        raise ValueError(f"cannot export: XGBoost has no objective like {params.objective}.")
    objective: dict[str, Any] = {"name": params.traits.xgboost_name or params.objective}
    section, *names = params.traits.xgboost
    if names:
        objective[section] = {name: setting_text(getattr(params, name)) for name in names}
    return objective


def setting_text(value: object) -> str:
    if isinstance(value, tuple):
        return json.dumps(value, separators=(",", ":"))
    return str(int(value) if isinstance(value, bool) else value)
