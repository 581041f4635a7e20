"""Pictures of a model. Each takes a Booster, a fitted estimator or a Model.

matplotlib and graphviz are imported by the functions that use them.
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from gpuboost.explain.diagram import (
    NO_COLOR,
    YES_COLOR,
    Box,
    checked_direction,
    dot_text,
    mermaid_text,
    tree_boxes,
)
from gpuboost.explain.importance import get_score
from gpuboost.explain.sources import FilePath, ModelSource, feature_names, model_of
from gpuboost.explain.wording import amount_text, name_lines, printable, shortened

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Users' names must not be read as TeX.
PLAIN_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}
IDEAL_LINE: dict[str, Any] = {"color": "gray", "ls": "--", "lw": 1}

_MAX_BARS_INCHES = 100.0


def plot_tree(
    booster: ModelSource,
    fmap: FilePath = "",
    num_trees: int | None = None,
    rankdir: str | None = None,
    ax: "Axes | None" = None,
    with_stats: bool = False,
    tree_idx: int = 0,
    max_depth: int | None = None,
    yes_color: str | None = None,
    no_color: str | None = None,
    condition_node_params: Mapping[str, object] | None = None,
    leaf_node_params: Mapping[str, object] | None = None,
) -> "Axes":
    """Draw one tree with matplotlib. `num_trees` is XGBoost's older name for `tree_idx`.

    Of the Graphviz attributes in `condition_node_params` and `leaf_node_params`, `fillcolor` has
    an effect here.
    """
    from gpuboost.explain.tree_picture import Colors, draw_tree

    boxes = _boxes(booster, fmap, tree_idx, num_trees, with_stats, max_depth)
    fills = [
        (params or {}).get("fillcolor") for params in (condition_node_params, leaf_node_params)
    ]
    colors = Colors(yes_color or YES_COLOR, no_color or NO_COLOR, *fills)
    return draw_tree(boxes, checked_direction(rankdir), colors, ax)


def to_graphviz(
    booster: ModelSource,
    fmap: FilePath = "",
    num_trees: int | None = None,
    rankdir: str | None = None,
    yes_color: str | None = None,
    no_color: str | None = None,
    condition_node_params: Mapping[str, object] | None = None,
    leaf_node_params: Mapping[str, object] | None = None,
    with_stats: bool = False,
    tree_idx: int = 0,
    max_depth: int | None = None,
    **graph_attributes: object,
) -> Any:
    """One tree as a `graphviz.Source`."""
    import graphviz

    boxes = _boxes(booster, fmap, tree_idx, num_trees, with_stats, max_depth)
    graph = {"rankdir": checked_direction(rankdir), **graph_attributes}
    text = dot_text(boxes, graph, yes_color, no_color, condition_node_params, leaf_node_params)
    return graphviz.Source(text)


def to_mermaid(
    booster: ModelSource,
    *,
    fmap: FilePath = "",
    num_trees: int | None = None,
    rankdir: str | None = None,
    with_stats: bool = False,
    tree_idx: int = 0,
    max_depth: int | None = None,
) -> str:
    """One tree as the text of a Mermaid flowchart."""
    boxes = _boxes(booster, fmap, tree_idx, num_trees, with_stats, max_depth)
    return mermaid_text(boxes, checked_direction(rankdir))


def _boxes(
    booster: ModelSource,
    fmap: FilePath,
    tree_idx: int,
    num_trees: int | None,
    with_stats: bool,
    max_depth: int | None,
) -> list[Box]:
    if num_trees is not None and tree_idx not in (0, num_trees):
        raise ValueError(
            f"tree_idx={tree_idx} and num_trees={num_trees} both choose the tree: pass only one"
        )
    model = model_of(booster)
    tree = tree_idx if num_trees is None else num_trees
    return tree_boxes(model, tree, feature_names(model, fmap), with_stats, max_depth)


def plot_importance(
    booster: ModelSource | Mapping[str, float],
    ax: "Axes | None" = None,
    height: float = 0.6,
    xlim: tuple[float, float] | None = None,
    ylim: tuple[float, float] | None = None,
    title: str | None = "Feature importance",
    xlabel: str | None = "Importance score",
    ylabel: str | None = "Features",
    fmap: FilePath = "",
    importance_type: str = "weight",
    max_num_features: int | None = None,
    grid: bool = True,
    show_values: bool = True,
    values_format: str | None = None,
    **bar_style: Any,
) -> "Axes":
    """A bar for each feature, the largest on top. `booster` may also be what `get_score` gave."""
    import matplotlib.pyplot as plt

    is_scores = isinstance(booster, Mapping)
    scores = booster if is_scores else get_score(model_of(booster), importance_type, fmap)
    if not scores:
        raise ValueError("there is no importance to plot: no tree of this model has a split")
    if max_num_features is not None and max_num_features < 1:
        raise ValueError(f"max_num_features must be 1 or more, not {max_num_features}")
    ranked = sorted(scores.items(), key=lambda pair: -pair[1])[:max_num_features][::-1]
    labels = ["\n".join(name_lines(name, width=40, lines=2)) for name, _ in ranked]
    values = [value for _, value in ranked]
    if ax is None:
        row_inches = 0.1 + 0.16 * max(label.count("\n") + 1 for label in labels)
        inches = min(max(3.0, 1.2 + row_inches * len(ranked)), _MAX_BARS_INCHES)
        _, ax = plt.subplots(figsize=(8, inches), layout="constrained")
    bars = ax.barh(range(len(ranked)), values, height=height, **bar_style)
    if show_values:
        texts = [values_format.format(v=v) if values_format else amount_text(v) for v in values]
        ax.bar_label(bars, texts, padding=3, **PLAIN_TEXT)
    ax.set_yticks(range(len(ranked)), labels, **PLAIN_TEXT)
    ax.margins(x=0.15)
    ax.set(xlim=xlim, ylim=ylim or (-0.7, len(ranked) - 0.3), axisbelow=True)
    ax.set(title=title or "", xlabel=xlabel or "", ylabel=ylabel or "")
    ax.grid(False)
    if grid:
        ax.grid(axis="x", alpha=0.4)
    return ax


def plot_learning_curve(
    results: Any,
    *,
    metric: str | None = None,
    best_iteration: int | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """One metric against the round, for each evaluation set; by default the last metric.

    `results` is a fitted estimator, the `evals_result` of `train`, or what `cv` returned.
    """
    import matplotlib.pyplot as plt

    if hasattr(results, "evals_result"):
        if best_iteration is None:
            best_iteration = model_of(results).best_iteration
        results = results.evals_result()
    curves = _curves(results)
    metrics = list(dict.fromkeys(name for _, name in curves))
    metric = metric or metrics[-1]
    if metric not in metrics:
        raise ValueError(f"metric must be one of {', '.join(metrics)}, not {metric!r}")
    if ax is None:
        _, ax = plt.subplots(layout="constrained")
    entries = {}
    for (set_name, name), (means, spreads) in curves.items():
        if name == metric:
            [line] = ax.plot(means, marker="." if len(means) < 30 else "")
            entries[line] = shortened(set_name, 40)
            if spreads is not None:
                band = np.subtract(means, spreads), np.add(means, spreads)
                ax.fill_between(range(len(means)), *band, color=line.get_color(), alpha=0.2, lw=0)
    if best_iteration is not None:
        entries[ax.axvline(best_iteration, color="gray", ls="--")] = f"best round: {best_iteration}"
    _add_legend(ax, entries)
    ax.set_xlabel("Round")
    ax.set_ylabel(printable(metric), **PLAIN_TEXT)
    ax.locator_params(axis="x", integer=True)
    ax.grid(alpha=0.4)
    return ax


_Curve = tuple[Sequence[float], Sequence[float] | None]  # means, and their spread over folds


def _curves(results: Any) -> dict[tuple[str, str], _Curve]:
    """By evaluation set and metric."""
    curves: dict[tuple[str, str], _Curve] = {}
    for key, entry in results.items() if hasattr(results, "items") else ():
        if isinstance(entry, Mapping):
            curves |= {(key, name): (values, None) for name, values in entry.items()}
        elif str(key).endswith("-mean"):
            column = key.removesuffix("-mean")
            set_name, _, name = column.partition("-")
            curves[set_name, name] = list(entry), list(results[f"{column}-std"])
    if not curves:
        raise ValueError(
            "there are no evaluation results to plot: pass an estimator fitted with eval_set, "
            "the evals_result dictionary that train filled, or the result of cv"
        )
    return curves


def _add_legend(ax: "Axes", entries: Mapping[Any, str]) -> None:
    """A legend whose labels stay text, even with dollar signs or a leading underscore."""
    legend = ax.legend(list(entries), ["label"] * len(entries))
    for text, label in zip(legend.get_texts(), entries.values(), strict=True):
        text.set(text=label, **PLAIN_TEXT)


def label_axes(axes: "Axes", title: str, across: str, up: str) -> None:
    axes.set_title(title, **PLAIN_TEXT)
    axes.set_xlabel(across, **PLAIN_TEXT)
    axes.set_ylabel(up, **PLAIN_TEXT)
