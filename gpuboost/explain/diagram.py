"""One tree as labelled boxes, which dot, Mermaid and matplotlib each draw in their own way."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.explain.rules import Rule, depth_first, tree_rules
from gpuboost.explain.wording import (
    amount_text,
    calendar_question,
    category_question,
    number_question,
)
from gpuboost.model.forest import Forest
from gpuboost.model.model import Model
from gpuboost.model.structure import node_scores

YES_COLOR = "#1f6fb4"
NO_COLOR = "#c8451f"
DIRECTIONS = ("TB", "LR", "BT", "RL")
STATISTICS = (("G", "H"), ("weight",), ("score",), ("gain",))  # by line
GRADIENT_PRECISION = 2.0**-20  # of a typical gradient, in fixed point
LAST_DIGIT = 5e-5  # a sum that is this share of its terms lies below the four digits shown of them


class Box(NamedTuple):
    node: int
    depth: int
    lines: list[str]
    statistics: list[str]
    leaf_value: float | None
    parent: int | None  # a node, as is `node`
    is_yes: bool
    answer: str  # on the edge from the parent

    @property
    def heading(self) -> str:
        return f"node {self.node}"

    @property
    def all_lines(self) -> list[str]:
        return [self.heading, *self.lines, *self.statistics]


def tree_boxes(
    model: Model, tree: int, names: Sequence[str], with_stats: bool, max_depth: int | None = None
) -> list[Box]:
    """Parents before their children. A split at `max_depth` is drawn without its children."""
    count = model.forest.tree_count
    if not isinstance(tree, int | np.integer) or not 0 <= tree < count:
        raise ValueError(f"there is no tree {tree!r}: the model has {count}, numbered from 0")
    if max_depth is not None and max_depth < 0:
        raise ValueError(f"max_depth must be 0 or more, not {max_depth}")
    amounts = _amounts(model.forest.select([tree]))
    values = (amounts["leaf"] + 0.0).tolist()  # adding 0 takes the sign off -0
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
        statistics = _statistics(amounts, node) if with_stats else []
        boxes.append(Box(node, depth, lines, statistics, leaf_value, *edges[node]))
    return boxes


def _amounts(tree: Forest) -> dict[str, NDArray[np.float64]]:
    """[nodes] of each. A leaf has no gain, and an imported tree no G, weight or score: NaN."""
    nodes, noise = tree.nodes, _gradient_noise(tree)
    has_no_gradient = np.abs(nodes["gradient"]) <= noise
    # A bound may still give such a node a weight, and a refit its value.
    has_no_weight = has_no_gradient & (np.abs(nodes["weight"]) * nodes["hessian"] <= noise)
    is_scaled_weight = nodes["value"] == nodes["weight"] * tree.trees["learning_rate"]
    return {
        "G": np.where(has_no_gradient, 0.0, nodes["gradient"]),
        "H": nodes["hessian"],
        "weight": np.where(has_no_weight, 0.0, nodes["weight"]),
        "score": np.where(has_no_weight, 0.0, node_scores(tree)),
        "gain": np.where(tree.is_leaf, np.nan, nodes["gain"]),
        "leaf": np.where(has_no_weight & is_scaled_weight, 0.0, nodes["value"]),
    }


def _gradient_noise(tree: Forest) -> NDArray[np.float64]:
    """[nodes]: the largest G that the rounding of gradients explains, judged by the other sums."""
    sizes, hessians, left = (
        np.abs(tree.nodes["gradient"]),
        tree.nodes["hessian"],
        tree.left_children,
    )
    steps = np.sort(np.divide(sizes, hessians, out=0 * sizes, where=hessians > 0)[tree.is_leaf])
    noise: NDArray[np.float64] = GRADIENT_PRECISION * steps[len(steps) // 2] * hessians
    splits = np.flatnonzero(~tree.is_leaf)
    cancelled = LAST_DIGIT * np.minimum(sizes[left[splits]], sizes[left[splits] + 1])
    noise[splits] = np.maximum(noise[splits], cancelled)
    return noise


def _statistics(amounts: Mapping[str, NDArray[np.float64]], node: int) -> list[str]:
    known = {key: own[node] for key, own in amounts.items() if not math.isnan(own[node])}
    lines = (
        ", ".join(f"{key}={amount_text(known[key] + 0.0)}" for key in keys if key in known)
        for keys in STATISTICS
    )
    return [line for line in lines if line]


def _question(model: Model, rule: Rule, name: str) -> list[str]:
    if rule.categories is None:
        return number_question(name, rule.threshold, model.schema.feature_types[rule.feature])
    if rule.categories and (pattern := dict(model.schema.calendars).get(rule.feature)):
        codes = model.schema.category_codes[rule.feature]
        if lines := calendar_question(name, [codes[each] for each in rule.categories], pattern):
            return lines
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
        label = "\n".join(box.all_lines)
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
            _MERMAID_UNSAFE.sub(lambda sign: f"#{ord(sign[0])};", line) for line in box.all_lines
        )
        shape = f'("{label}")' if box.leaf_value is None else f'["{label}"]'
        edge = "" if box.parent is None else f'n{box.parent} -->|"{box.answer}"| '
        lines.append(f"    {edge}n{box.node}{shape}")
    return "\n".join([*lines, ""])
