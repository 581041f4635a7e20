"""Why a node split as it did, and what came second: the gain of every candidate threshold."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.bins import MISSING_BIN
from gpuboost.backends.select import select_backend
from gpuboost.data.matrix import DMatrix
from gpuboost.explain.plots import PLAIN_TEXT
from gpuboost.explain.rules import categories_going_left, shown_thresholds
from gpuboost.explain.sources import ModelSource, model_of
from gpuboost.explain.wording import amount_text, category_question, number_question, shortened
from gpuboost.model.forest import NO_TABLE
from gpuboost.model.model import Model
from gpuboost.model.schema import DATE, DURATION
from gpuboost.tree.candidates import Candidates, candidate_gains

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_PANELS_PER_ROW = 3
_QUESTION_WIDTH = 30
_LAST_DATE = 9e9  # seconds either side of 1970 that a date axis can show


def split_candidates(booster: ModelSource, data: DMatrix, tree_idx: int = 0, node: int = 0) -> Any:
    """A DataFrame of the splits that `data` offers at one node, the best allowed one first.

    Rows go left when they are below `Split`, or when their category is in `Category`.
    """
    import pandas as pd

    model = model_of(booster)
    if not isinstance(data, DMatrix):
        raise TypeError("gains need labels, so data must be a DMatrix: pass DMatrix(X, y)")
    if model.has_custom_objective:
        raise ValueError("gains need gradients, and a model does not store its custom objective")
    backend = select_backend(data.device or model.params.device, model.params.nthread)
    matched = data.with_missing(model.missing).with_targets(model.target_names)
    found = candidate_gains(backend, model, tree_idx, node, matched)
    table = found.table
    described, chosen = _categories_and_choice(
        model, found, model.forest.tree_nodes(tree_idx)[node]
    )
    frame = pd.DataFrame(
        {
            "Feature": np.array(model.schema.display_names, object)[table["feature"]],
            "Split": shown_thresholds(model.schema, table["threshold"]),
            "Category": described,
            "MissingLeft": table["missing_left"],
            "Gain": table["gain"],
            "Allowed": table["allowed"],
            "Chosen": chosen,
            "LeftG": table["left_gradient"],
            "LeftH": table["left_hessian"],
            "RightG": table["right_gradient"],
            "RightH": table["right_hessian"],
        }
    )
    return frame.take(np.lexsort((-table["gain"], ~table["allowed"]))).reset_index(drop=True)


def _categories_and_choice(
    model: Model, found: Candidates, node: np.void
) -> tuple[NDArray[np.object_], NDArray[np.bool_]]:
    """For each candidate, any categories that go left, and whether it is the node's split."""
    table, layout = found.table, found.layout
    described = np.full(len(table), None, object)
    chosen = (table["feature"] == node["feature"]) & (table["threshold"] == node["threshold"])
    for column in np.unique(table["column"][np.isnan(table["threshold"])]):
        feature = layout.feature[column]
        categories = np.array(model.schema.categories[feature], object)
        bin_of_category = layout.category_tables[layout.category_table[column]]
        taken = None
        if feature == node["feature"] and node["category_table"] != NO_TABLE:
            own_table = model.forest.category_tables[node["category_table"]]
            taken = categories_going_left(own_table, len(categories), node["threshold"], False)
        for index in np.flatnonzero((table["column"] == column) & np.isnan(table["threshold"])):
            left_bins = np.unpackbits(table["left_bins"][index])
            entries = np.where(bin_of_category == MISSING_BIN, 0, 2 - left_bins[bin_of_category])
            left = categories_going_left(entries, len(categories), 2, False)
            described[index] = categories[left].tolist()
            chosen[index] = taken is not None and np.array_equal(left, taken)
    return described, chosen


def plot_split_candidates(
    booster: ModelSource,
    data: DMatrix,
    tree_idx: int = 0,
    node: int = 0,
    *,
    max_num_features: int = 6,
) -> "Figure":
    """Gain against threshold at one node, in a panel for each of the best features."""
    import matplotlib.pyplot as plt

    if max_num_features < 1:
        raise ValueError(f"max_num_features must be 1 or more, not {max_num_features}")
    model, table = model_of(booster), split_candidates(booster, data, tree_idx, node)
    if table.empty:
        raise ValueError(f"no feature parts the rows that reach node {node} of tree {tree_idx}")
    names = table["Feature"].unique()[:max_num_features]
    columns = min(len(names), _PANELS_PER_ROW)
    rows = -(-len(names) // columns)
    figure = plt.figure(figsize=(max(4.0 * columns, 6.0), 0.6 + 3.0 * rows), layout="constrained")
    marks: dict[str, Any] = {}
    for place, name in enumerate(names):
        ax = figure.add_subplot(rows, columns, place + 1, sharey=figure.axes[0] if place else None)
        marks |= _draw_feature(ax, model, table[table["Feature"] == name])
        if table["Allowed"][0]:
            marks["best gain"] = ax.axhline(table["Gain"][0], color="gray", ls="--", lw=0.8)
        if place % columns == 0:
            ax.set_ylabel("Gain")
    figure.suptitle(f"Candidate splits at node {node} of tree {tree_idx}")
    figure.legend(marks.values(), marks.keys(), loc="outside lower center", ncols=5, frameon=False)
    return figure


def _draw_feature(ax: "Axes", model: Model, table: Any) -> dict[str, Any]:
    """One feature's rows of the table, best first. Returns the legend's entries."""
    best = table.iloc[0]
    feature = model.schema.display_names.index(best["Feature"])
    kind, categories = model.schema.feature_types[feature], model.schema.categories[feature]
    if best["Category"] is None:
        question = number_question("", best["Split"], kind)
    else:
        question = category_question("", tuple(best["Category"]), len(categories or ()))
    asked = " ".join(question).strip()
    if categories is not None and len(asked) > _QUESTION_WIDTH:
        asked = f"{len(best['Category']):,} of {len(categories):,} categories"
    summary = f"{asked}: gain {amount_text(best['Gain'])}"
    ax.set_title(f"{shortened(best['Feature'], 42)}\n{summary}", size=10, **PLAIN_TEXT)

    if categories is None:
        x = table["Split"].to_numpy()
        ax.set_xlabel("Threshold in seconds" if kind == DURATION else "Threshold")
    else:
        x = np.array([len(left) if left else -np.inf for left in table["Category"]], float)
        ax.set(xlabel="Categories sent left", xlim=(0, len(categories)))
        ax.locator_params(axis="x", integer=True)
    is_missing_split, finite = x == -np.inf, x[np.isfinite(x)]
    x = x.clip(finite.min(), finite.max()) if len(finite) else np.zeros_like(x)
    if kind == DATE and np.abs(x).max() < _LAST_DATE:
        x = x.astype("datetime64[s]")
        ax.tick_params(axis="x", labelrotation=30)

    gain, allowed = table["Gain"].to_numpy(), table["Allowed"].to_numpy()
    curve = np.flatnonzero(~is_missing_split)[np.argsort(x[~is_missing_split])]
    if categories is None:  # sets of categories lie on no one curve
        ax.plot(x[curve], gain[curve], color="C0", lw=0.8, alpha=0.6)
    styles: dict[str, tuple[NDArray[np.bool_], dict[str, Any]]] = {
        "allowed": (allowed & ~is_missing_split, {"marker": ".", "color": "C0", "ms": 4}),
        "not allowed": (~allowed & ~is_missing_split, {"marker": "x", "color": "gray", "ms": 4}),
        "missing or not": (is_missing_split, {"marker": "s", "color": "C2", "ms": 5}),
        "chosen": (table["Chosen"].to_numpy(), {"marker": "*", "color": "C3", "ms": 13}),
    }
    ax.grid(alpha=0.3)
    return {
        label: ax.plot(x[shown], gain[shown], ls="", **style)[0]
        for label, (shown, style) in styles.items()
        if shown.any()
    }
