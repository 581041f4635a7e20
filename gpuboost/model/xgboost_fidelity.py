"""Making XGBoost's rules give a model's predictions, or refusing where they cannot."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from gpuboost.model.file_notes import FileNotes, numbers_among
from gpuboost.model.forest import LEAF, NO_TABLE, Forest, starts_of
from gpuboost.model.model import Model
from gpuboost.model.thresholds import FLOAT32_MAX, absorb_float32_cast, to_float32
from gpuboost.numerics.random import random_bits

TOLERATED_BLUR = 1e-3  # the share of the leaves' range that rounding to float32 may hide
LEAST_STEP = 10  # in roundings of the intercept: a sum over many trees is off by about as many
# A prediction is lost if rounding moves it by more than both of these.
TOLERATED_ERROR, TOLERATED_RELATIVE_ERROR = 0.1, 0.01
PROBE_ROWS = 128
LOST_SHARE = 0.05  # of those rows: a few predictions may lie near 0 by chance


def check_thresholds_survive(model: Model) -> None:
    """Refuse splits between values that float32 does not tell apart."""
    if model.provenance.blurred == frozenset():
        return
    nodes, splits = model.forest.nodes, np.flatnonzero(_tests_numbers(model.forest))
    features, thresholds = nodes["feature"][splits], nodes["threshold"][splits]
    if model.provenance.blurred is None:  # the values are unknown, so any rounding may matter
        rounded = to_float32(thresholds)
        is_rounded = (rounded != thresholds) & (absorb_float32_cast(rounded) != thresholds)
        is_rounded &= np.isfinite(thresholds)
    else:
        is_rounded = np.isin(thresholds, [at for _, at in model.provenance.blurred])
    features, thresholds = features[is_rounded], thresholds[is_rounded]
    blurred = set(zip(features.tolist(), thresholds.tolist(), strict=True))
    if model.provenance.blurred is not None:
        blurred &= model.provenance.blurred
    if blurred:
        feature, threshold = min(blurred)
        raise ValueError(
            f"cannot export: XGBoost rounds features to float32, which blurs the splits on "
            f"{model.schema.display_names[feature]!r} (near {threshold:.17g}), so it would "
            "predict differently. Subtract an offset from the column or cast it to float32 "
            "before training, or pass allow_rounding=True."
        )


def check_values_survive(model: Model, allow_rounding: bool) -> None:
    """Refuse margins that float32 cannot hold, or can hardly tell apart."""
    nodes = model.forest.columns
    values = nodes["value"].take(np.flatnonzero(nodes["left"] == LEAF))
    span = float(np.ptp(values)) if len(values) else 0.0
    size = np.abs(model.intercepts).max() + np.abs(values).max(initial=0)
    blur = float(np.spacing(np.float32(size))) if size < FLOAT32_MAX / 2 else np.inf
    if blur == np.inf:
        raise _unresolved(span, size, "")
    if allow_rounding:
        return
    if span and blur > TOLERATED_BLUR * span:
        raise _unresolved(span, size, ", or pass allow_rounding=True")
    # A distant leaf widens the range, and drags along the intercept, where every sum starts.
    start = float(np.abs(model.intercepts).max())
    blur = float(np.spacing(np.float32(start)))
    if blur > TOLERATED_BLUR and (step := _typical_step(model.forest)) < LEAST_STEP * blur:
        raise _unresolved(step, start, ", or pass allow_rounding=True")
    if span and LEAST_STEP * np.spacing(np.float32(size)) > TOLERATED_ERROR:
        _check_small_predictions_survive(model, size)


def _check_small_predictions_survive(model: Model, size: float) -> None:
    """Where large leaves cancel, the small prediction that is left has all of their rounding."""
    leaves, outputs = _probed_leaves(model.forest), model.forest.trees["output"]
    for output, intercept in enumerate(model.intercepts):
        terms = np.insert(leaves[:, outputs == output], 0, intercept, axis=1)
        exact, rounded = terms.sum(axis=1), to_float32(terms).cumsum(axis=1)[:, -1]
        errors = np.abs(rounded - exact)
        is_lost = errors > np.maximum(TOLERATED_RELATIVE_ERROR * np.abs(exact), TOLERATED_ERROR)
        if is_lost.mean() > LOST_SHARE:
            worst = np.argmax(errors * is_lost)
            raise ValueError(
                f"cannot export: XGBoost adds leaves in float32, whose rounding near {size:.3g} "
                f"turns a prediction of {exact[worst]:.3g} into {rounded[worst]:.3g}. Take the "
                "target's logarithm before training, or pass allow_rounding=True."
            )


def _probed_leaves(forest: Forest) -> NDArray[np.float64]:
    """[PROBE_ROWS, trees]: the leaves of made-up rows, drawn evenly between the thresholds."""
    nodes, children = forest.nodes, forest.left_children
    thresholds, ranks = np.unique(nodes["threshold"], return_inverse=True)
    starts = nodes["feature"].astype(np.int64) * len(thresholds)
    tests, test_of_node = np.unique(starts + ranks, return_inverse=True)
    first, end = np.searchsorted(tests, [starts, starts + len(thresholds)])
    share_going_left = (test_of_node - first + 1) / (end - first + 1)
    table_starts = starts_of(np.array([*map(len, forest.category_tables), 1]))
    entries = np.concatenate([*forest.category_tables, [0]])  # the last serves NO_TABLE
    table_sizes, table_starts = np.diff(table_starts), table_starts[:-1]
    at = np.tile(forest.tree_starts[:-1], (PROBE_ROWS, 1))
    rows = np.arange(PROBE_ROWS)[:, None]
    while not forest.is_leaf[at].all():
        cell = (nodes["feature"][at].astype(np.int64) + 1) * PROBE_ROWS + rows
        draws, table = (random_bits(0, cell) >> 32) / 2**32, nodes["category_table"][at]
        entry = entries[table_starts[table] + (draws * table_sizes[table]).astype(np.int64)]
        in_set = np.where(entry == 0, nodes["missing_left"][at], entry < nodes["threshold"][at])
        goes_left = np.where(table == NO_TABLE, draws < share_going_left[at], in_set)
        at = children[at] + (~goes_left & ~forest.is_leaf[at])
    return np.asarray(nodes["value"][at])


def _typical_step(forest: Forest) -> float:
    """The median, over distinct splits, of the widest gap between a split's children.

    The widest, since a converging fit repeats its splits with ever smaller steps.
    """
    at = np.flatnonzero(~forest.is_leaf)
    splits, values = forest.nodes[at], forest.nodes["value"]
    left = forest.tree_starts[forest.tree_of_node[at]] + splits["left"]
    tests = np.stack([splits["feature"], splits["threshold"]], axis=1)
    distinct, test_of_split = np.unique(tests, axis=0, return_inverse=True)
    steps = np.zeros(len(distinct))
    np.maximum.at(steps, test_of_split.ravel(), np.abs(values[left] - values[left + 1]))
    return float(np.median(steps[steps > 0])) if steps.any() else np.inf


def _unresolved(step: float, size: float, way_out: str) -> ValueError:
    return ValueError(
        f"cannot export: XGBoost adds leaves in float32, which cannot resolve steps of {step:.3g} "
        f"in sums near {size:.3g}. Centre the target or take its logarithm before "
        f"training{way_out}."
    )


def check_marker_survives(model: Model, missing: float | None) -> None:
    """Refuse to lose the number that stands for missing, unless XGBoost will be told of it."""
    markers = numbers_among(FileNotes.of(model.attributes).missing)
    if model.missing is not None and not (model.missing == 0 and model.provenance.sparse):
        markers = (model.missing, *markers)
    if missing in markers:
        return
    for marker in markers:
        if (_sends_left(model, marker) == model.forest.nodes["missing_left"]).all():
            continue
        others = "".join(f" Replace {other:g} with NaN." for other in markers if other != marker)
        raise ValueError(
            f"cannot export: the model takes {marker:g} for a missing value, which XGBoost's file "
            f"cannot record. Give XGBoost missing={marker!r} whenever it predicts, and confirm "
            f"that with export_xgboost(path, missing={marker!r}).{others}"
        )


def for_sparse_input(model: Model, sparse: bool | None) -> Model:
    """Missing values go the way of 0, since XGBoost reads an absent entry as missing."""
    absent_is_missing = model.schema.xgboost_rules or model.missing == 0
    if absent_is_missing or not (model.provenance.sparse if sparse is None else sparse):
        return model
    nodes, zero_left = model.forest.nodes.copy(), _sends_left(model, 0)
    changed = nodes["feature"][zero_left != nodes["missing_left"]]
    torn = model.provenance.sparse_with_missing.intersection(changed.tolist())
    if torn:
        raise ValueError(
            f"cannot export for sparse input: the model tells zeros from missing values in "
            f"{model.schema.display_names[min(torn)]!r}, and XGBoost reads an absent entry as "
            "missing. Pass sparse=False, and give XGBoost dense input."
        )
    nodes["missing_left"] = zero_left
    return replace(model, forest=Forest(model.forest.trees, nodes, model.forest.category_tables))


def codes_going_left(
    forest: Forest, node: np.void, codes: NDArray[np.integer]
) -> NDArray[np.bool_]:
    """Where a split on a category sends each of these codes."""
    table = np.append(forest.category_tables[node["category_table"]], np.uint8(0))
    entries = table.take(codes, mode="clip")
    return np.asarray(np.where(entries == 0, node["missing_left"], entries < node["threshold"]))


def _tests_numbers(forest: Forest) -> NDArray[np.bool_]:
    return np.asarray(~forest.is_leaf & (forest.nodes["category_table"] == NO_TABLE))


def _sends_left(model: Model, number: float) -> NDArray[np.bool_]:
    """[nodes]: where a cell that holds this number goes. On a leaf, `missing_left`."""
    forest, nodes = model.forest, model.forest.nodes
    left = np.where(_tests_numbers(forest), number < nodes["threshold"], nodes["missing_left"])
    for index in np.flatnonzero(nodes["category_table"] != NO_TABLE):
        code = model.schema.category_codes[nodes["feature"][index]].get(number)
        if code is not None:
            left[index] = codes_going_left(forest, nodes[index], np.array([code]))[0]
    return left
