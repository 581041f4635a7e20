"""One tree as labelled boxes, which dot, Mermaid and matplotlib each draw in their own way."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gpuboost.explain.rules import Rule, depth_first, tree_rules
from gpuboost.explain.wording import amount_text, category_question, number_question
from gpuboost.model.forest import Forest
from gpuboost.model.model import Model
from gpuboost.model.structure import node_scores

YES_COLOR = "#1f6fb4"
NO_COLOR = "#c8451f"
DIRECTIONS = ("TB", "LR", "BT", "RL")


class Box(NamedTuple):
    node: int
    depth: int
    lines: list[str]
    statistics: list[str]
    leaf_value: float | None
    parent: int | None  # a node, as is `node`
    is_yes: bool
    answer: str  # on the edge from the parent


def tree_boxes(
    model: Model, tree: int, names: Sequence[str], with_stats: bool, max_depth: int | None = None
) -> list[Box]:
    """Parents before their children. A split at `max_depth` is drawn without its children."""
    count = model.forest.tree_count
    if not isinstance(tree, int | np.integer) or not 0 <= tree < count:
        raise ValueError(f"there is no tree {tree!r}: the model has {count}, numbered from 0")
    if max_depth is not None and max_depth < 0:
        raise ValueError(f"max_depth must be 0 or more, not {max_depth}")
    values = model.forest.tree_nodes(tree)["value"].tolist()
    statistics = _statistics(model.forest.select([tree])) if with_stats else [[] for _ in values]
    rules = [rule and rule.with_fewer_categories() for rule in tree_rules(model, tree)]
    edges: dict[int, tuple[int | None, bool, str]] = {0: (None, False, "")}
    boxes = []
    for node, depth in depth_first(rules):
        if max_depth is not None and depth > max_depth:
            continue
        rule = rules[node]
        if rule is None:
            lines = [f"leaf={amount_text(values[node])}"]
        else:
            lines = _question(model, rule, names[rule.feature])
            lines += ["(more below)"] * (depth == max_depth)
            yes = rule.missing if rule.categories == () else rule.yes
            for child in (rule.yes, rule.no):
                answer = ("yes" if child == yes else "no") + ", missing" * (child == rule.missing)
                edges[child] = (node, child == yes, answer)
        leaf_value = values[node] if rule is None else None
        boxes.append(Box(node, depth, lines, statistics[node], leaf_value, *edges[node]))
    return boxes


def _statistics(tree: Forest) -> list[list[str]]:
    """Lines for each node. A leaf has no gain, and an imported tree no scores."""
    gains = np.where(tree.is_leaf, np.nan, tree.nodes["gain"])
    amounts = np.stack([gains, tree.nodes["hessian"], node_scores(tree)], axis=1)
    return [
        [
            f"{key}={amount_text(amount)}"
            for key, amount in zip(("gain", "cover", "score"), row, strict=True)
            if not math.isnan(amount)
        ]
        for row in amounts.tolist()
    ]


def _question(model: Model, rule: Rule, name: str) -> list[str]:
    if rule.categories is None:
        return number_question(name, rule.threshold, model.schema.feature_types[rule.feature])
    return category_question(
        name, rule.categories, len(rule.categories) + len(rule.other_categories)
    )


def checked_direction(rankdir: str | None) -> str:
    if rankdir is not None and rankdir not in DIRECTIONS:
        raise ValueError(f"rankdir must be one of {', '.join(DIRECTIONS)}, not {rankdir!r}")
    return rankdir or "TB"


def yes_first(boxes: list[Box]) -> list[Box]:
    return sorted(boxes, key=lambda box: (box.depth, box.parent, not box.is_yes))


def dot_text(
    boxes: list[Box],
    graph_attributes: Mapping[str, object] | None = None,
    yes_color: str | None = None,
    no_color: str | None = None,
    condition_attributes: Mapping[str, object] | None = None,
    leaf_attributes: Mapping[str, object] | None = None,
) -> str:
    lines = [
        "digraph {",
        f"    graph [{_attributes({'ordering': 'out', **(graph_attributes or {})})}]",
        '    node [shape="box" fontname="Helvetica" fontsize="12"]',
        '    edge [fontname="Helvetica" fontsize="10"]',
    ]
    for box in yes_first(boxes):
        style: Mapping[str, object] = leaf_attributes or {}
        if box.leaf_value is None:
            style = {"style": "rounded", **(condition_attributes or {})}
        label = "\n".join(box.lines + box.statistics)
        lines.append(f"    {box.node} [{_attributes({'label': label, **style})}]")
        if box.parent is not None:
            color = (yes_color or YES_COLOR) if box.is_yes else (no_color or NO_COLOR)
            edge = _attributes({"label": box.answer, "color": color})
            lines.append(f"    {box.parent} -> {box.node} [{edge}]")
    return "\n".join([*lines, "}", ""])


# Graphviz reads HTML entities and backslash codes even within quotes.
_DOT_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;", "\n": "\\n"})


def _attributes(values: Mapping[str, object]) -> str:
    return " ".join(f'{key}="{str(text).translate(_DOT_ESCAPES)}"' for key, text in values.items())


# Mermaid reads a label as HTML, Markdown and TeX. Letters and digits are safe, and so are the
# signs that join them within a word or a number.
_MERMAID_UNSAFE = re.compile(r"[^\w ,=.+…-]|[.+-](?![^\W_])|_(?![^\W_])|(?<![^\W_])_")


def mermaid_text(boxes: list[Box], direction: str = "TB") -> str:
    lines = [f"flowchart {direction}"]
    for box in yes_first(boxes):
        label = "<br/>".join(
            _MERMAID_UNSAFE.sub(lambda sign: f"#{ord(sign[0])};", line)
            for line in box.lines + box.statistics
        )
        shape = f'("{label}")' if box.leaf_value is None else f'["{label}"]'
        edge = "" if box.parent is None else f'n{box.parent} -->|"{box.answer}"| '
        lines.append(f"    {edge}n{box.node}{shape}")
    return "\n".join([*lines, ""])
