"""Splits as questions with a yes and a no, in the user's names and categories."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from gpuboost.model.forest import LEAF, NO_TABLE
from gpuboost.model.model import Model
from gpuboost.model.schema import Categories, Schema
from gpuboost.model.thresholds import FRACTIONS_END, absorb_float32_cast, float32_ceiling


@dataclass(frozen=True)
class Rule:
    """Is the number below `threshold`, or the value among `categories`? Children are node ids."""

    feature: int
    threshold: float
    categories: Categories | None
    other_categories: Categories
    yes: int
    no: int
    missing: int

    def with_fewer_categories(self) -> "Rule":
        """The same split, asked about whichever side has fewer known categories."""
        if self.categories is None or len(self.categories) <= len(self.other_categories):
            return self
        return replace(
            self,
            categories=self.other_categories,
            other_categories=self.categories,
            yes=self.no,
            no=self.yes,
        )


def tree_rules(model: Model, tree: int) -> list[Rule | None]:
    """One for each node, and None for a leaf. An unknown category always answers no."""
    nodes = model.forest.tree_nodes(tree)
    thresholds = shown_thresholds(model.schema, nodes["threshold"]).tolist()
    fields = nodes[["left", "feature", "category_table", "missing_left"]].tolist()
    rules: list[Rule | None] = []
    for node, (left, feature, table, missing_left) in enumerate(fields):
        if left == LEAF:
            rules.append(None)
        elif table == NO_TABLE:
            missing = left + (not missing_left)
            rules.append(Rule(feature, thresholds[node], None, (), left, left + 1, missing))
        else:
            rules.append(category_rule(model, nodes[node]))
    return rules


def category_rule(model: Model, node: np.void) -> Rule:
    feature, left, missing_left = int(node["feature"]), int(node["left"]), node["missing_left"]
    categories = model.schema.categories[feature] or ()
    table = model.forest.category_tables[node["category_table"]]
    goes_left = categories_going_left(table, len(categories) + 1, node["threshold"], missing_left)
    unknown_left = bool(goes_left[-1] if model.schema.xgboost_rules else missing_left)
    named, is_listed = np.array(categories, object), goes_left[:-1] != unknown_left
    yes, no = (left + 1, left) if unknown_left else (left, left + 1)
    listed, others = tuple(named[is_listed]), tuple(named[~is_listed])
    return Rule(feature, np.nan, listed, others, yes, no, left + (not missing_left))


def categories_going_left(
    table: NDArray[np.uint8], category_count: int, threshold: float, missing_left: bool
) -> NDArray[np.bool_]:
    entries = np.zeros(category_count, np.uint8)
    entries[: len(table)] = table[:category_count]
    return np.where(entries == 0, missing_left, entries < threshold)


def shown_thresholds(schema: Schema, thresholds: NDArray[np.float64]) -> NDArray[np.float64]:
    """As XGBoost would have them: one that makes room for rounding to a float32 is that float32."""
    narrow = float32_ceiling(thresholds)
    has_room = absorb_float32_cast(narrow) == thresholds
    has_room &= schema.xgboost_rules | (np.abs(thresholds) < FRACTIONS_END)
    shown = thresholds.copy()
    shown[has_room] = narrow[has_room].astype(str).astype(np.float64)
    return shown


def depth_first(rules: list[Rule | None]) -> Iterator[tuple[int, int]]:
    """Each node and its depth, a parent before its children and left before right."""
    pending = [(0, 0)]
    while pending:
        node, depth = pending.pop()
        yield node, depth
        if rule := rules[node]:
            pending += [(child, depth + 1) for child in sorted((rule.yes, rule.no), reverse=True)]
