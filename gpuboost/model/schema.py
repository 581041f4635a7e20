"""The columns that a model was trained on."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress, count, repeat
from operator import is_, is_not, or_
from typing import Any, TypeAlias

from gpuboost.model.calendar import calendar_of

NUMBER = "float"  # booleans and integers too, so that the container cannot change the model
CATEGORY = "c"
DATE = "date"  # seconds since 1970-01-01 UTC
DURATION = "duration"  # seconds
FEATURE_TYPES = (NUMBER, CATEGORY, DATE, DURATION)
# Of text: the mark before a number's decimals, and the order of a date's day, month and year.
SPELLINGS_OF = {NUMBER: ("point", "comma"), DATE: ("dmy", "mdy")}

Category: TypeAlias = str | int | float
CATEGORY_KINDS = (str, int, float)
Categories: TypeAlias = tuple[Category, ...]


@dataclass(frozen=True)
class Schema:
    """A category's code is its position in `categories[feature]`, which is None for other types.

    An imported model has `xgboost_rules`: an absent sparse entry is missing, a bare array holds
    the codes of categories, and an unknown category has the code after the last.

    Models of 0.1.0 lack `matches_exactly`: they round plain integers to float64 before matching
    them, and tell the interval (0, 2] from (0.0, 2.0].
    """

    feature_names: tuple[str, ...] | None  # None for a table without column names
    feature_types: tuple[str, ...]
    categories: tuple[Categories | None, ...]
    xgboost_rules: bool = False
    categories_are_codes: bool = False  # the file named none, so a frame's own codes are used
    matches_exactly: bool = True
    orders: tuple[tuple[int, Categories], ...] = ()  # each ordered feature's, ascending
    # Features, each with the share of rows that training expects to have a new category.
    new_shares: tuple[tuple[int, float], ...] = ()
    # Features that are given as dates and read as categories, each with its calendar's pattern.
    calendars: tuple[tuple[int, str], ...] = ()
    # Numbers and dates that came as text, each with the only spelling that read its column.
    spellings: tuple[tuple[int, str], ...] = ()

    @classmethod
    def of_numbers(cls, feature_count: int, names: tuple[str, ...] | None = None) -> "Schema":
        return cls(names, (NUMBER,) * feature_count, (None,) * feature_count)

    @property
    def feature_count(self) -> int:
        return len(self.feature_types)

    @cached_property
    def display_names(self) -> tuple[str, ...]:
        """The feature names, or f0, f1, ... where there are none."""
        return self.feature_names or tuple(f"f{index}" for index in range(self.feature_count))

    @cached_property
    def category_features(self) -> tuple[int, ...]:
        """The features that have categories."""
        return tuple(compress(count(), map(is_not, self.categories, repeat(None))))

    @cached_property
    def number_features(self) -> tuple[int, ...]:
        """All other features: dates and durations are numbers too."""
        return tuple(compress(count(), map(is_, self.categories, repeat(None))))

    @cached_property
    def category_codes(self) -> dict[int, dict[Category, int]]:
        """The code of each category, by feature."""
        return {
            feature: {name: code for code, name in enumerate(self.categories[feature] or ())}
            for feature in self.category_features
        }

    @cached_property
    def ranks(self) -> dict[int, list[int]]:
        """Each category's place in its order, by ordered feature and code."""
        places = {f: {name: rank for rank, name in enumerate(order)} for f, order in self.orders}
        return {f: [own[name] for name in self.category_codes[f]] for f, own in places.items()}

    @cached_property
    def as_given(self) -> "Schema":
        """The schema of the user's table, in which a calendar's feature holds dates."""
        types, categories = list(self.feature_types), list(self.categories)
        for feature, _ in self.calendars:
            types[feature], categories[feature] = DATE, None
        return replace(self, feature_types=tuple(types), categories=tuple(categories), calendars=())

    def to_dict(self) -> dict[str, Any]:
        return {
            "feature_names": None if self.feature_names is None else list(self.feature_names),
            "feature_types": list(self.feature_types),
            "levels": [None if own is None else list(own) for own in self.categories],
            "xgboost_rules": self.xgboost_rules,
            "levels_are_codes": self.categories_are_codes,
            "matches_exactly": self.matches_exactly,
            "orders": [[feature, list(order)] for feature, order in self.orders],
            "new_shares": [list(pair) for pair in self.new_shares],
            **({"calendars": [list(pair) for pair in self.calendars]} if self.calendars else {}),
            **({"spellings": [list(pair) for pair in self.spellings]} if self.spellings else {}),
        }

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> "Schema":
        """The inverse of `to_dict`. Raises ValueError for anything that it could not have made."""
        names, types, categories = map(fields.get, ("feature_names", "feature_types", "levels"))
        if not isinstance(types, list) or sum(map(types.count, FEATURE_TYPES)) < len(types):
            raise ValueError(f"feature_types must be a list drawn from {FEATURE_TYPES}")
        if names is not None and not (_are_distinct(names, (str,)) and len(names) == len(types)):
            raise ValueError("feature_names must hold one distinct text for each feature")
        if not isinstance(categories, list) or len(categories) != len(types):
            raise ValueError("levels must hold one entry for each feature")
        of_feature: list[Categories | None] = [None] * len(types)
        # A sparse table has millions of plain features, which are passed over at C's speed.
        listed = compress(count(), map(or_, map(CATEGORY.__eq__, types), map(bool, categories)))
        for feature in listed:
            if types[feature] != CATEGORY or not _are_distinct(categories[feature], CATEGORY_KINDS):
                raise ValueError("a feature's categories must be distinct texts or numbers")
            of_feature[feature] = tuple(categories[feature])
        keys = "xgboost_rules", "levels_are_codes", "matches_exactly"
        flags = {key: fields.get(key, False) for key in keys}
        if not all(isinstance(flag, bool) for flag in flags.values()):
            raise ValueError(f"{', '.join(keys)} must be true or false")
        orders = tuple((feature, tuple(order)) for feature, order in fields.get("orders", ()))
        shares = tuple((feature, float(share)) for feature, share in fields.get("new_shares", ()))
        if any(feature < 0 or types[feature] != CATEGORY for feature, _ in orders + shares):
            raise ValueError("orders and new_shares must name categorical features")
        if any(set(order) != set(categories[feature]) for feature, order in orders):
            raise ValueError("an order must list its feature's categories")
        calendars = tuple((feature, pattern) for feature, pattern in fields.get("calendars", ()))
        if any(f < 0 or tuple(categories[f]) != calendar_of(of).categories for f, of in calendars):
            raise ValueError("a calendar's feature must list that calendar's categories")
        spellings = tuple((feature, spelling) for feature, spelling in fields.get("spellings", ()))
        known = [*SPELLINGS_OF[NUMBER], *SPELLINGS_OF[DATE]]
        if any(f not in range(len(types)) or each not in known for f, each in spellings):
            raise ValueError(f"spellings must pair features with one of {known}")
        return cls(
            None if names is None else tuple(names),
            tuple(types),
            tuple(of_feature),
            categories_are_codes=flags.pop("levels_are_codes"),
            **flags,
            orders=orders,
            new_shares=shares,
            calendars=calendars,
            spellings=spellings,
        )


def _are_distinct(values: object, types: tuple[type, ...]) -> bool:
    return (
        isinstance(values, list)
        and all(isinstance(value, types) for value in values)
        and len(set(values)) == len(values)
    )
