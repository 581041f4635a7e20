"""A user's table once it has been read: a table of numbers, and categories beside it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.select import gpu_categories, select_backend
from gpuboost.data.input.coded_table import CodedTable
from gpuboost.data.input.codes import Codes
from gpuboost.data.input.columns import (
    MAX_EXACT_FLOAT,
    NO_CATEGORY,
    CodedColumn,
    Column,
    Measure,
    kind_of,
    sorted_categories,
)
from gpuboost.data.input.schemas import categories_are_comparable, checked_names, match_columns
from gpuboost.data.input.spelled import (
    ANY_SPELLING,
    obstacle,
    spelled_values,
    spelling_of,
    stays_categories,
)
from gpuboost.data.input.tables import (
    ColumnTable,
    Indices,
    JoinedTable,
    SparseTable,
    Table,
)
from gpuboost.model.calendar import calendar_of
from gpuboost.model.feature_categories import FeatureCategories
from gpuboost.model.provenance import PLAIN_NUMBERS
from gpuboost.model.schema import CATEGORY, DATE, DURATION, NUMBER, Categories, Schema

_XGBOOST_TYPES = {"q": NUMBER, "int": NUMBER, "i": NUMBER}
_WORDS = {NUMBER: "numbers", CATEGORY: "categories", DATE: "dates", DURATION: "durations"}


@dataclass(frozen=True, eq=False)
class Source:
    names: tuple[str, ...] | None
    types: tuple[str, ...]
    numbers: Table  # every feature that is not a category, in order
    coded: dict[int, CodedColumn] = field(default_factory=dict)  # by feature, in order
    # The category type of each feature that came as a declared category, and is one no longer.
    converted: dict[int, str] = field(default_factory=dict)
    # As a LIBSVM file does: absent entries, and any columns after the last, are missing to a
    # model that learnt them so. To any other they are 0.
    omits_missing: bool = False
    spellings: tuple[tuple[int, str], ...] = ()  # as in `Schema`, of features that came as text
    # Where `numbers` are bins: whether absent entries became 0, and whether the cuts are another's.
    binned_absent: bool = False
    borrows_cuts: bool = False

    @classmethod
    def of_table(cls, table: Table) -> "Source":
        return cls(None, (NUMBER,) * table.feature_count, table)

    @classmethod
    def of_columns(cls, row_count: int, columns: Sequence[Column], missing: float) -> "Source":
        measures = [column.values for column in columns if isinstance(column, Measure)]
        coded = {i: column for i, column in enumerate(columns) if isinstance(column, CodedColumn)}
        types = tuple(map(kind_of, columns))
        return cls(None, types, ColumnTable(row_count, measures, missing), coded)

    @classmethod
    def of_schema(cls, schema: Schema, numbers: Table, coded: dict[int, CodedColumn]) -> "Source":
        names, types = schema.feature_names, schema.feature_types
        return cls(names, types, numbers, coded, spellings=schema.spellings)

    @property
    def row_count(self) -> int:
        return self.numbers.row_count

    @cached_property
    def schema(self) -> Schema:
        """Categories are those in use or in an order, sorted so that no container changes them."""
        categories: list[Categories | None] = [None] * len(self.types)
        for feature, column in self.coded.items():
            used = set(column.order or column.used_categories().values())
            categories[feature] = sorted_categories(self._name(feature), used)
        orders = tuple((f, each.order) for f, each in self.coded.items() if each.order)
        rules = self.omits_missing and not self.coded
        return Schema(
            self.names,
            self.types,
            tuple(categories),
            rules,
            orders=orders,
            spellings=self.spellings,
        )

    @property
    def marked(self) -> set[int]:
        """The features that must stay categories, whatever their text."""
        return {feature for feature, column in self.coded.items() if stays_categories(column)}

    def column_codes(self, feature: int) -> CodedColumn:
        """A feature as a category, which for numbers has their distinct values as categories."""
        if feature in self.coded:
            return self.coded[feature]
        place = self._number_features.index(feature)
        on_gpu = _coded_on_gpu(self.numbers, place)
        return on_gpu or CodedColumn.of_numbers(*self.numbers.column(place))

    def renamed(self, names: Iterable[object] | None) -> "Source":
        return replace(self, names=None if names is None else checked_names(names, len(self.types)))

    def retyped(self, given: Sequence[str] | str) -> "Source":
        """With the types of XGBoost's `feature_types`, where "c" makes numbers categories."""
        if isinstance(given, FeatureCategories):  # categories are matched by value anyway
            return self
        given = [given] * len(self.types) if isinstance(given, str) else given
        types = tuple(_XGBOOST_TYPES.get(kind, kind) for kind in given)
        if len(types) != len(self.types) or not set(types) <= set(_WORDS):
            raise ValueError(
                f'feature_types must give "q" (a number) or "c" (a category) for each of the '
                f"{len(self.types)} columns, not {list(given)[:10]}."
            )
        types = tuple(
            own if new == NUMBER and own != CATEGORY else new
            for own, new in zip(self.types, types, strict=True)
        )
        source = self
        if types != self.types:
            spellings = dict(self.spellings)
            for feature in (feature for feature in self.coded if types[feature] != CATEGORY):
                texts = list(self.coded[feature].used_categories().values())
                spelling = spelling_of(texts, types[feature]) if texts else None
                if spelling not in (None, ANY_SPELLING):
                    spellings[feature] = str(spelling)
            source = self._arranged(range(len(types)), types, self.names, spellings)
        marked = {f: replace(each, is_marked=True) for f, each in source.coded.items()}
        return replace(source, coded=marked) if marked else source

    def widened(self, schema: Schema) -> "Source":
        """With the schema's last columns, if they were omitted for having no values."""
        lacking, numbers = schema.feature_count - len(self.types), self.numbers
        if self.omits_missing and lacking > 0 and not self.names:
            assert isinstance(numbers, SparseTable)
            types = self.types + (NUMBER,) * lacking
            return replace(self, types=types, numbers=numbers.widened(lacking))
        return self

    def typed_as(self, schema: Schema) -> "Source":
        """With categories in those columns where a model has them, so that new categories show."""
        if schema.xgboost_rules or not schema.category_features:
            return self
        order, types = match_columns(self.names, len(self.types), schema), list(self.types)
        for feature in schema.as_given.category_features:
            types[order[feature]] = CATEGORY
        return self.retyped(types)

    def conform(self, schema: Schema) -> "Source":
        """With the schema's order of columns, types and codes."""
        if self.omits_missing and (whole := self.widened(schema)) is not self:
            return whole.conform(schema)
        order = match_columns(self.names, len(self.types), schema)
        source, spellings = self, dict(schema.spellings)
        if schema.xgboost_rules:
            if self.binned_absent:
                raise ValueError(
                    "The model takes a sparse matrix's absent entries as missing, but this "
                    "QuantileDMatrix binned them as 0. Use a DMatrix, or make it with missing=0."
                )
            for feature in schema.number_features if self.coded else ():
                self._check_codes_are_values(order[feature])
            source = replace(self, numbers=self.numbers.with_absent(np.nan))
        elif self.omits_missing and not schema.category_features:
            source = replace(self, numbers=self.numbers.with_absent(0))
        if schema.calendars or not isinstance(order, range) or self.types != schema.feature_types:
            dated = {
                feature: self._in_calendar(order[feature], pattern, spellings.get(feature))
                for feature, pattern in schema.calendars
            }
            types, names = schema.feature_types, schema.feature_names
            source = source._arranged(order, types, names, spellings, dated)
        if not source.coded:
            return source
        coded = {
            feature: _recode(column, schema, feature, self.names is None)
            for feature, column in source.coded.items()
        }
        return replace(source, coded=coded)

    def table(self) -> Table:
        """Every feature as a number, a category's being its code."""
        if not self.coded:
            return self.numbers
        return CodedTable(self.numbers, self.coded)

    def take(self, rows: Indices) -> "Source":
        coded = {feature: column.take(rows) for feature, column in self.coded.items()}
        return replace(self, numbers=self.numbers.take(rows), coded=coded)

    def snapshot(self) -> "Source":
        coded = {feature: column.snapshot() for feature, column in self.coded.items()}
        return replace(self, numbers=self.numbers.snapshot(), coded=coded)

    @property
    def _number_features(self) -> list[int]:
        return [feature for feature, kind in enumerate(self.types) if kind != CATEGORY]

    def _name(self, feature: int) -> str:
        return f"f{feature}" if self.names is None else self.names[feature]

    def _arranged(
        self,
        order: Sequence[int],
        types: tuple[str, ...],
        names: tuple[str, ...] | None,
        spellings: dict[int, str],
        ready: dict[int, CodedColumn] | None = None,
    ) -> "Source":
        """These columns, converted to these types. Those in `ready` are coded already."""
        place = {feature: index for index, feature in enumerate(self._number_features)}
        coded: dict[int, CodedColumn] = {}
        kept: dict[int, int] = {}  # by place among the new numbers, as is `made`
        made: dict[int, NDArray[Any]] = {}
        for feature, (own, kind) in enumerate(zip(order, types, strict=True)):
            if kind == CATEGORY:
                coded[feature] = (ready or {}).get(feature) or self.column_codes(own)
            elif own in self.coded:
                made[len(kept) + len(made)] = self._category_values(
                    own, kind, spellings.get(feature)
                )
            else:
                self._check_measure(own, place[own], kind)
                kept[len(kept) + len(made)] = place[own]
        numbers = self.numbers
        if list(kept.values()) != list(range(numbers.feature_count)):
            numbers = numbers.select(np.array(list(kept.values()), np.int64))
        if made:
            extra = ColumnTable(self.row_count, list(made.values()))
            numbers = JoinedTable([(numbers, list(kept)), (extra, list(made))])
        declared = self.converted | {
            own: str(each.category_type) for own, each in self.coded.items() if each.is_declared
        }
        converted = {
            feature: declared[own]
            for feature, own in enumerate(order)
            if own in declared and feature not in coded
        }
        return Source(
            names, types, numbers, coded, converted, spellings=tuple(sorted(spellings.items()))
        )

    def _in_calendar(self, feature: int, pattern: str, spelling: str | None) -> CodedColumn:
        """A column of dates as the categories of a calendar."""
        calendar = calendar_of(pattern)
        if feature in self.coded and self.coded[feature].categories == calendar.categories:
            return self.coded[feature]
        dates = self._arranged([feature], (DATE,), None, {0: spelling} if spelling else {})
        seconds = dates.numbers.to_numpy()[:, 0]
        codes = calendar.codes(seconds.astype(np.float64))
        return CodedColumn(codes, calendar.categories, is_marked=True)

    def _check_codes_are_values(self, feature: int) -> None:
        """Where it expects numbers, XGBoost reads a category column's codes."""
        column = self.coded.get(feature)
        if column is None or not column.is_declared:
            return
        if any(code != category for code, category in column.used_categories().items()):
            raise ValueError(
                f"Column {self._name(feature)!r} is a category column, where this XGBoost model "
                "expects numbers. XGBoost would read its codes, not its values. Pass whichever "
                "the model was trained on, as plain numbers."
            )

    def _check_measure(self, feature: int, place: int, kind: str) -> None:
        """A bare array has no way to hold dates beside numbers, so its numbers pass as seconds."""
        own = self.types[feature]
        if own == kind or (self.names is None and own == NUMBER):
            return
        if not np.isnan(self.numbers.select(range(place, place + 1)).to_numpy()).all():
            raise self._wrong_type(feature, _WORDS[own], kind)

    def _category_values(
        self, feature: int, kind: str, spelling: str | None
    ) -> NDArray[np.float64]:
        """Text may stand for a date, but for a number only where it did in training."""
        column = self.coded[feature]
        used = column.used_categories()
        lookup = np.full(len(column.categories) + 1, np.nan)
        given, has_text = list(used.values()), any(isinstance(one, str) for one in used.values())
        if used and (kind == DATE or (spelling and has_text)):
            spelling = spelling or ANY_SPELLING
            if (read := spelled_values(given, kind, spelling)) is None:
                raise self._wrong_type(feature, obstacle(given, kind, spelling), kind)
            lookup[list(used)] = read
        elif used and (kind != NUMBER or has_text):
            raise self._wrong_type(feature, f"categories such as {used.popitem()[1]!r}", kind)
        else:
            lookup[list(used)] = given
        values: NDArray[np.float64] = lookup[column.codes]
        return values

    def _wrong_type(self, feature: int, found: str, kind: str) -> ValueError:
        return ValueError(
            f"Column {self._name(feature)!r} holds {found}, where {_WORDS[kind]} are expected. "
            "Give it the type that it had in training."
        )


def _coded_on_gpu(numbers: Table, place: int) -> CodedColumn | None:
    """None for a host table, and for values so large that floats may have merged them."""
    if numbers.device is None or not numbers.row_count:
        return None
    gpu = select_backend(numbers.device, 0)
    (column,) = numbers.select(range(place, place + 1)).chunks(gpu, whole=True)
    codes, values = gpu_categories(gpu).code_values(column)
    if (np.abs(values) >= MAX_EXACT_FLOAT).any():
        return None
    return CodedColumn(Codes(codes, len(values), gpu), values.tolist(), PLAIN_NUMBERS)


def _recode(column: CodedColumn, schema: Schema, feature: int, is_bare: bool) -> CodedColumn:
    categories, code_of = schema.categories[feature], schema.category_codes[feature]
    assert categories is not None
    if column.categories is categories or feature in dict(schema.calendars):
        return column
    used = column.used_categories(schema.matches_exactly)
    unknown = len(categories) if schema.xgboost_rules else NO_CATEGORY
    from_numbers = column.category_type == PLAIN_NUMBERS
    if schema.categories_are_codes and used and column.category_type is None:
        raise ValueError(
            f"Column {schema.display_names[feature]!r} holds values such as "
            f"{used.popitem()[1]!r}, but this XGBoost model knows only codes. Pass the codes as "
            "numbers, or a pandas category column with the categories of training in their order."
        )
    if schema.categories_are_codes or (schema.xgboost_rules and from_numbers and is_bare):
        given = {code: column.categories[code] if from_numbers else code for code in used}
        codes = {old: int(new) if 0 <= new < unknown else unknown for old, new in given.items()}
    elif categories_are_comparable(used.values(), categories):
        codes = {code: code_of.get(category, unknown) for code, category in used.items()}
    else:
        raise ValueError(
            f"Column {schema.display_names[feature]!r} holds values such as "
            f"{used.popitem()[1]!r}, where categories such as {categories[0]!r} are expected. "
            "Pass the categories themselves, not their codes, as in training."
        )
    return column.recoded(codes, categories, dict(schema.orders).get(feature))
