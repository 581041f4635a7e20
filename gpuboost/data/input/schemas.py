"""Pairing the columns of two tables, and agreeing on one schema for several."""

import graphlib
import itertools
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from gpuboost.data.input.columns import sorted_categories
from gpuboost.data.input.spelled import (
    ANY_SPELLING,
    is_mostly,
    kind_suggested,
    merged_codes,
    obstacle,
    spelling_of,
)
from gpuboost.model.schema import CATEGORY, DATE, NUMBER, Categories, Category, Schema
from gpuboost.params import suggestion
from gpuboost.runtime.user_warnings import warn

NAMES_SHOWN = 5


def checked_names(names: Iterable[object], feature_count: int) -> tuple[str, ...]:
    texts = (names,) if isinstance(names, str) else tuple(map(str, names))
    if len(texts) != feature_count:
        raise ValueError(f"feature_names has {len(texts)} names for {feature_count} columns.")
    if len(set(texts)) < len(texts):
        repeated = [name for name, count in Counter(texts).items() if count > 1]
        raise ValueError(f"Column names must be unique; rename {_listed(repeated)}.")
    return texts


def match_columns(
    names: tuple[str, ...] | None, feature_count: int, schema: Schema
) -> Sequence[int]:
    """The table's column for each of the schema's: by name if both have names, else in order."""
    wanted = schema.feature_names
    if names is None or wanted is None or names == wanted:
        if feature_count != schema.feature_count:
            raise ValueError(
                f"X has {feature_count} features, but gpuboost is expecting "
                f"{schema.feature_count} features as input."
            )
        return range(feature_count)
    position, known = {name: index for index, name in enumerate(names)}, set(wanted)
    absent = [name for name in wanted if name not in position]
    extra = [name for name in names if name not in known]
    if absent:
        others = f" It has {_listed(extra)}, which training did not." if extra else ""
        raise ValueError(
            f"The feature names do not match: the table lacks {_listed(absent)}.{others}"
            f"{suggestion(absent[0], extra) if len(extra) > NAMES_SHOWN else ''}"
        )
    if extra:
        raise ValueError(
            f"The feature names do not match: the table has {_listed(extra)}, which training did "
            "not. Pass only the columns that the model was trained on."
        )
    return [position[name] for name in wanted]


def merge_schemas(schemas: Sequence[Schema]) -> Schema:
    """The schema of all these tables' rows together, with the first one's order of columns.

    A column with no values in some table may have any type there.
    """
    first = schemas[0]
    if all(schema == first for schema in schemas[1:]):
        return first
    places = [match_columns(s.feature_names, s.feature_count, first) for s in schemas]
    types: list[str] = []
    categories: list[Categories | None] = []
    orders = []
    for feature, name in enumerate(first.display_names):
        parts = [
            (schema.feature_types[order[feature]], schema.categories[order[feature]])
            for schema, order in zip(schemas, places, strict=True)
        ]
        own_orders = [
            dict(schema.orders).get(place[feature])
            for schema, place in zip(schemas, places, strict=True)
            if schema.categories[place[feature]]
        ]
        telling = [kind for kind, values in parts if values != ()] or [CATEGORY]
        types.append(next((kind for kind in telling if kind != NUMBER), NUMBER))
        seen: set[Category] = set().union(*(values or () for _, values in parts))
        categories.append(sorted_categories(name, seen) if types[-1] == CATEGORY else None)
        if types[-1] == CATEGORY and own_orders and all(own_orders):
            orders.append((feature, _merged_order(name, filter(None, own_orders))))
    spellings: dict[int, str] = {}
    for schema, place in zip(schemas, places, strict=True):
        spellings |= {place.index(feature): spelling for feature, spelling in schema.spellings}
    return Schema(
        first.feature_names,
        tuple(types),
        tuple(categories),
        orders=tuple(orders),
        spellings=tuple(sorted(spellings.items())),
    )


def _merged_order(name: str, orders: Iterable[Categories]) -> Categories:
    sorter: graphlib.TopologicalSorter[Category] = graphlib.TopologicalSorter()
    for order in dict.fromkeys(orders):
        sorter.add(order[0])
        for lower, higher in itertools.pairwise(order):
            sorter.add(higher, lower)
    try:
        return tuple(sorter.static_order())
    except graphlib.CycleError:
        raise ValueError(
            f"Column {name!r} is ordered in two different ways. Give it the same order everywhere."
        ) from None


def with_text_read(schema: Schema, marked: Collection[int]) -> Schema:
    """A column whose every text is a date or a decimal holds those, unless marked as a category."""
    types, categories = list(schema.feature_types), list(schema.categories)
    spellings = dict(schema.spellings)
    for feature in set(schema.category_features) - {*marked, *schema.ranks}:
        texts = categories[feature] or ()
        kind = kind_suggested(texts)
        if kind and not merged_codes(texts, kind) and (spelling := spelling_of(texts, kind)):
            types[feature], categories[feature] = kind, None
            if spelling != ANY_SPELLING:
                spellings[feature] = spelling
    if tuple(types) == schema.feature_types:
        return schema
    return replace(
        schema,
        feature_types=tuple(types),
        categories=tuple(categories),
        spellings=tuple(sorted(spellings.items())),
    )


def extend_schema(trained: Schema, own: Schema) -> Schema:
    """`trained` with the new categories of `own` after its own, whose codes stay as they are."""
    order = match_columns(own.feature_names, own.feature_count, trained)
    if trained.xgboost_rules or not trained.category_features:
        return trained
    categories, orders = list(trained.categories), dict(trained.orders)
    for feature, known in trained.as_given.category_codes.items():
        new = [
            category for category in own.categories[order[feature]] or () if category not in known
        ]
        if not new or not categories_are_comparable(new, known):
            continue
        if feature in orders:
            if (own_order := dict(own.orders).get(order[feature])) is None:
                continue  # with no place in the order, they count as missing
            name = trained.display_names[feature]
            orders[feature] = _merged_order(name, [orders[feature], own_order])
        categories[feature] = (*known, *new)
    if tuple(categories) == trained.categories:
        return trained
    return replace(trained, categories=tuple(categories), orders=tuple(orders.items()))


def warn_of_unread_text(schema: Schema, marked: Collection[int]) -> None:
    """Of many dates or decimals that had to stay categories."""
    for feature in sorted(set(schema.category_features) - {*marked, *schema.ranks}):
        texts = schema.categories[feature] or ()
        if (kind := kind_suggested(texts)) and is_mostly(texts, kind):
            words = "dates" if kind == DATE else "numbers"
            found = " and ".join(map(repr, merged_codes(texts, kind))) or obstacle(texts, kind)
            warn(
                f"Column {schema.display_names[feature]!r} looks like {words} as text, but holds "
                f"{found}. So each is a category of its own: convert it to {words}, or mark it "
                '"c" in feature_types.'
            )


def categories_are_comparable(given: Iterable[Category], known: Iterable[Category]) -> bool:
    """False if one holds only text and the other only numbers, so that nothing could match."""
    given_kinds = {isinstance(category, str) for category in given}
    has_known = False
    for category in known:
        if isinstance(category, str) in given_kinds:
            return True
        has_known = True
    return not (given_kinds and has_known)


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - NAMES_SHOWN} more" if len(names) > NAMES_SHOWN else ""
    return ", ".join(map(repr, names[:NAMES_SHOWN])) + more
