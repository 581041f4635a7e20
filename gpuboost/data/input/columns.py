"""One column of a user's table: numbers, dates, durations or categories."""

import datetime
import decimal
import math
import numbers
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.categories import NO_CATEGORY as NO_CATEGORY
from gpuboost.data.input.codes import Codes, code_type
from gpuboost.data.input.limits import check_category_count
from gpuboost.model.provenance import PLAIN_NUMBERS
from gpuboost.model.schema import CATEGORY, DATE, DURATION, NUMBER, Categories, Category

MAX_EXACT_FLOAT = 1 << 53
_MISSING_TYPES = {"NoneType", "NAType", "NaTType"}  # by name, so that pandas need not be imported
_ISO_DATE = re.compile(r"\d{4}-\d\d(-\d\d([T ]\d\d:.+)?)?")
_TICKS_PER_SECOND = {"ms": 10**3, "us": 10**6, "ns": 10**9, "ps": 10**12}


@dataclass(frozen=True, eq=False)
class CodedColumn:
    stored: NDArray[np.integer] | Codes  # positions in `categories`, or NO_CATEGORY
    categories: Sequence[Any]  # as the container holds them: in any order, and not all in use
    # The categories' dtype where the user declared them, so that the codes are the user's own;
    # PLAIN_NUMBERS where they are a column's distinct numbers; None where only values count.
    category_type: str | None = None
    order: Categories | None = None  # of an ordered column: all its categories, ascending
    is_marked: bool = False  # its type is settled, so its text is not read as dates or numbers
    is_categorical: bool = False  # by its dtype, and not plain text

    @classmethod
    def of_numbers(cls, values: NDArray[Any], missing: float = math.nan) -> "CodedColumn":
        is_present = (values == values) & (values != missing)
        codes = np.full(len(values), NO_CATEGORY)
        categories, codes[is_present] = np.unique(values[is_present], return_inverse=True)
        return cls(codes, categories.tolist(), PLAIN_NUMBERS)

    @cached_property
    def row_codes(self) -> Codes:
        stored = self.stored
        return stored if isinstance(stored, Codes) else Codes(stored, len(self.categories))

    @property
    def codes(self) -> NDArray[np.integer]:
        """On the host, which may cost a pass over the rows."""
        return self.row_codes.host()

    def take(self, rows: range | NDArray[np.int64]) -> "CodedColumn":
        return replace(self, stored=self.row_codes.take(rows))

    def snapshot(self) -> "CodedColumn":
        return replace(self, stored=self.row_codes.snapshot())

    @property
    def is_declared(self) -> bool:
        """Whether the codes are the user's own, as those of a pandas category column are."""
        return self.category_type not in (None, PLAIN_NUMBERS)

    def used_categories(self, exactly: bool = True) -> dict[int, Category]:
        """The categories that some row has, by code. See `Schema.matches_exactly`."""
        given = {code: self.categories[code] for code in self.row_codes.used()}
        if not exactly and self.category_type == PLAIN_NUMBERS:
            given = {code: float(category) for code, category in given.items()}
        plain = ((code, _plain_category(category, exactly)) for code, category in given.items())
        return {code: category for code, category in plain if category is not None}

    def recoded(
        self, new_codes: Mapping[int, int], categories: Categories, order: Categories | None
    ) -> "CodedColumn":
        """Codes that `new_codes` lacks become missing."""
        lookup = np.full(len(self.categories) + 1, NO_CATEGORY, code_type(len(categories)))
        lookup[list(new_codes)] = list(new_codes.values())
        category_type = PLAIN_NUMBERS if self.category_type == PLAIN_NUMBERS else None
        return CodedColumn(
            self.row_codes.recoded(lookup), categories, category_type, order, is_marked=True
        )


@dataclass(frozen=True, eq=False)
class Measure:
    values: NDArray[Any]  # of any real type
    kind: str = NUMBER


Column: TypeAlias = Measure | CodedColumn


def kind_of(column: Column) -> str:
    return CATEGORY if isinstance(column, CodedColumn) else column.kind


def sorted_categories(name: str, categories: set[Category]) -> Categories:
    check_category_count(name, len(categories))
    texts = sorted(category for category in categories if isinstance(category, str))
    return (*sorted(category for category in categories if not isinstance(category, str)), *texts)


def are_times(categories: Sequence[Any]) -> bool:
    return bool(categories) and isinstance(categories[0], (datetime.date, *_SPANS))


def coded_column(
    name: str,
    codes: NDArray[np.integer] | Codes,
    categories: list[Any],
    category_type: str | None,
    is_ordered: bool,
    is_categorical: bool,
) -> Column:
    """A column that its container stores as codes. Dates and durations keep their order."""
    if are_times(categories):
        times = object_column(name, [*categories, None])
        assert isinstance(times, Measure)
        return Measure(times.values[CodedColumn(codes, categories).codes], times.kind)
    plain = (category for category in map(_plain_category, categories) if category is not None)
    order = tuple(dict.fromkeys(plain)) if is_ordered else None
    return CodedColumn(codes, categories, category_type, order, is_categorical=is_categorical)


def iso_date(category: Category) -> datetime.datetime | None:
    """The time that text such as 2026-03, 2026-03-31 or 2026-03-31T12:00Z names, if it is such."""
    if not isinstance(category, str) or not (match := _ISO_DATE.fullmatch(category.strip())):
        return None
    try:
        return datetime.datetime.fromisoformat(match[0] if match[1] else f"{match[0]}-01")
    except ValueError:
        return None


def array_column(name: str, values: NDArray[Any]) -> Column:
    kind = values.dtype.kind
    if kind in "biuf":
        return Measure(values)
    if kind in "mM":
        return Measure(_seconds(values), DATE if kind == "M" else DURATION)
    if kind == "c":
        raise ValueError(f"Complex data not supported: pass the parts of column {name!r} apart.")
    return object_column(name, values.tolist())


def object_column(name: str, values: list[Any]) -> Column:
    """A column of Python objects, whose types say what it holds."""
    types = set(map(type, values))
    present = {kind for kind in types if kind.__name__ not in _MISSING_TYPES}
    if not present or any(issubclass(kind, str | bytes) for kind in present):
        return _text_column(name, values)
    if present != types:
        values = [value if type(value) in present else None for value in values]
    if any(issubclass(kind, datetime.date | np.datetime64) for kind in present):
        return array_column(name, np.array([_instant(name, value) for value in values], "M8[us]"))
    if any(issubclass(kind, _SPANS) for kind in present):
        return array_column(name, np.array([_span(name, value) for value in values], "m8[us]"))
    if any(issubclass(kind, complex) for kind in present):
        return array_column(name, np.zeros(0, np.complex128))
    if any(issubclass(kind, numbers.Integral) for kind in present) and any(
        isinstance(value, numbers.Integral) and MAX_EXACT_FLOAT < abs(int(value)) < 1 << 64
        for value in values
    ):
        # As objects, because float64 would merge ids that are later marked as categories.
        return Measure(np.array([math.nan if v is None else v for v in values], object))
    try:
        return Measure(np.array([math.nan if value is None else float(value) for value in values]))
    except TypeError as error:
        raise TypeError(f"Column {name!r} must hold numbers, text or dates: {error}") from None


_SPANS = (datetime.timedelta, datetime.time, np.timedelta64)


def _text_column(name: str, values: list[Any]) -> CodedColumn:
    try:
        code_of = {category: code for code, category in enumerate(dict.fromkeys(values))}
    except TypeError as error:
        raise TypeError(f"Column {name!r} must hold numbers, text or dates: {error}") from None
    for category in code_of:
        if not isinstance(category, str | bytes) and not _is_missing(category):
            text = next(category for category in code_of if isinstance(category, str | bytes))
            raise ValueError(
                f"Column {name!r} mixes text with other values, such as {text!r} and {category!r}. "
                "Convert it all to numbers, or all to text."
            )
    return CodedColumn(np.fromiter(map(code_of.get, values), np.int32, len(values)), list(code_of))


def _is_missing(value: Any) -> bool:
    return type(value).__name__ in _MISSING_TYPES or bool(value != value)


def _plain_category(category: Any, exactly: bool = True) -> Category | None:
    """Text or a finite number, as a model file can hold it; None if it stands for missing."""
    if type(category) is str or type(category) is int:
        return category
    if _is_missing(category):
        return None
    if isinstance(category, bytes):
        return category.decode(errors="backslashreplace")
    if exactly and type(category).__name__ == "Interval":
        ends = f"{_plain_category(category.left)}, {_plain_category(category.right)}"
        return f"{'(['[category.closed_left]}{ends}{')]'[category.closed_right]}"
    if exactly and isinstance(category, decimal.Decimal) and category.is_finite():
        return _plain_number(category if category == int(category) else float(category))
    if isinstance(category, numbers.Real | np.bool_) and math.isfinite(category):
        return _plain_number(category)
    return str(category)


def _plain_number(category: Any) -> int | float:
    """A float32 stands for its shortest decimal, so 0.1 is one category in either precision."""
    if category == int(category):
        return int(category)
    narrow = np.float32(category)
    return float(str(narrow)) if float(narrow) == category else float(category)


def _instant(name: str, value: Any) -> Any:
    if isinstance(value, datetime.datetime) and value.tzinfo is not None:
        return value.astimezone(datetime.UTC).replace(tzinfo=None)
    return _of_type(name, value, (datetime.date, np.datetime64), "dates")


def _span(name: str, value: Any) -> Any:
    if isinstance(value, datetime.time):  # a time of day is the time since midnight
        midnight = datetime.datetime.min
        return datetime.datetime.combine(midnight, value.replace(tzinfo=None)) - midnight
    return _of_type(name, value, _SPANS, "durations")


def _of_type(name: str, value: Any, types: tuple[type, ...], words: str) -> Any:
    if _is_missing(value):
        return None
    if not isinstance(value, types):
        raise ValueError(f"Column {name!r} mixes {words} with other values, such as {value!r}.")
    return value


def _seconds(values: NDArray[Any]) -> NDArray[np.float64]:
    """The same instant gives the same float, whatever its unit."""
    unit = np.datetime_data(values.dtype)[0]
    ticks_per_second = _TICKS_PER_SECOND.get(unit, 1)
    unit = unit if ticks_per_second > 1 else "s"
    ticks = values.astype(f"{values.dtype.kind}8[{unit}]", copy=False).view(np.int64)
    whole = ticks // ticks_per_second
    seconds: NDArray[np.float64] = (ticks - whole * ticks_per_second) / ticks_per_second
    seconds += whole
    seconds[np.isnat(values)] = np.nan
    return seconds
