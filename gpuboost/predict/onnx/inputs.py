"""The graph's inputs: one for each raw column, read as `predict` reads it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuboost.data.input.columns import MAX_EXACT_FLOAT, CodedColumn
from gpuboost.model.calendar import CYCLE_DAYS, HOUR_SECONDS, Calendar, calendar_of
from gpuboost.model.file_notes import FileNotes, numbers_among
from gpuboost.model.model import Model
from gpuboost.model.schema import CATEGORY, DATE, DURATION, NUMBER, Schema
from gpuboost.model.thresholds import to_float32
from gpuboost.predict.onnx.dates import date_seconds
from gpuboost.predict.onnx.graph import ROWS, Graph, Tensor
from gpuboost.runtime.user_warnings import warn

# What ONNX Runtime's Python interface makes of the missing values in an array of objects.
MISSING_TEXTS = ("None", "nan", "<NA>")
MISSING_ID = -(2**63)
_DESCRIPTIONS = {NUMBER: "number", DURATION: "seconds", DATE: "ISO date", CATEGORY: "category"}


@dataclass(frozen=True)
class Features:
    numbers: Tensor | None  # [rows, number features], with NaN for missing
    # [rows] by feature. A feature with n categories has n for an unknown one, n + 1 for missing.
    codes: dict[int, Tensor]


def read_features(graph: Graph, model: Model) -> Features:
    """A model of plain numbers with no names takes one matrix, as it did in training."""
    schema, calendars = model.schema.as_given, dict(model.schema.calendars)
    if schema.feature_names is None and set(schema.feature_types) == {NUMBER}:
        matrix = graph.input("features", np.float64, (ROWS, schema.feature_count))
        return Features(_without_marker(matrix, model.missing), {})
    columns, codes = [], {}
    missing_numbers = numbers_among(FileNotes.of(model.attributes).missing)
    for feature, name in enumerate(schema.display_names):
        kind = schema.feature_types[feature]
        if not name:
            raise ValueError(f"ONNX needs a name for every input, and column {feature} has none.")
        dtype = _category_type(schema, feature) if kind == CATEGORY else np.float64
        given = graph.input(name, object if kind == DATE else dtype, doc=_DESCRIPTIONS[kind])
        if kind == CATEGORY:
            codes[feature] = _codes(given, dtype, model, feature)
        elif feature in calendars:
            seconds = _without_marker(date_seconds(given), model.missing)
            codes[feature] = _calendar_codes(seconds, calendar_of(calendars[feature]))
        else:
            for marker in missing_numbers if kind == NUMBER else ():
                given = _without_marker(given, marker)
            columns.append((date_seconds(given) if kind == DATE else given).as_column())
    if not columns:
        return Features(None, codes)
    return Features(_without_marker(graph.add("Concat", *columns, axis=1), model.missing), codes)


def _without_marker(numbers: Tensor, missing: float | None) -> Tensor:
    if missing is None:
        return numbers
    return numbers.apply("Equal", float(missing)).where(np.nan, numbers)


def _calendar_codes(seconds: Tensor, calendar: Calendar) -> Tensor:
    is_missing = seconds.apply("IsNaN")
    hours = is_missing.where(0.0, seconds) // float(HOUR_SECONDS)
    days = hours // 24.0
    in_cycle = days.cast(np.int64).apply("Mod", CYCLE_DAYS)
    codes = seconds.graph.add("Gather", calendar.day_codes, in_cycle).cast(np.int64)
    if calendar.has_hours:
        codes += (hours - days * 24.0).cast(np.int64)
    return is_missing.where(len(calendar.categories) + 1, codes)


def _category_type(schema: Schema, feature: int) -> type:
    """Text, or float64 unless that would confuse one long id with another."""
    categories = schema.categories[feature] or ()
    numbers = [category for category in categories if not isinstance(category, str)]
    if not numbers:
        return object
    if len(numbers) == len(categories):
        are_floats = all(float(number) == number for number in numbers)
        are_short = max(map(abs, numbers)) < MAX_EXACT_FLOAT
        if are_short or (are_floats and not schema.matches_exactly):
            return np.float64
        if all(isinstance(number, int) for number in numbers):
            for dtype in (np.int64, np.uint64):
                if np.iinfo(dtype).min <= min(numbers) and max(numbers) <= np.iinfo(dtype).max:
                    return dtype
        if are_floats:
            return np.float64
    raise ValueError(
        f"Column {schema.display_names[feature]!r} has categories that no one ONNX type holds, "
        f"such as {categories[0]!r} and {categories[-1]!r}. Convert it to text and train again."
    )


def _codes(given: Tensor, dtype: type, model: Model, feature: int) -> Tensor:
    schema = model.schema
    code_of: dict[Any, int] = dict(schema.category_codes[feature])
    unknown, missing = len(code_of), len(code_of) + 1
    marker = [] if model.missing is None else [model.missing]
    if dtype is object:
        _warn_of_missing_texts(given.name, code_of)
        code_of = dict.fromkeys(MISSING_TEXTS, missing) | code_of
    elif dtype is np.float64:
        code_of = dict.fromkeys(marker, missing) | _float32_codes(code_of) | code_of
        code_of[np.nan] = missing
        if schema.categories_are_codes:
            given = _without_marker(given, model.missing).apply("Floor")
    else:
        # LabelEncoder takes no unsigned keys, so ids are matched by their bits.
        ids = np.array(list(code_of), dtype).view(np.int64).tolist()
        markers = [int(number) for number in marker if number % 1 == 0 and abs(number) < 2**63]
        code_of = dict.fromkeys([MISSING_ID, *markers], missing)
        code_of |= {key: code for code, key in enumerate(ids)}
        given, dtype = given.cast(np.int64), np.int64
    return given.apply(
        "LabelEncoder",
        keys_tensor=np.array(list(code_of), dtype),
        values_tensor=np.array(list(code_of.values()), np.int64),
        default_tensor=np.array([unknown if schema.xgboost_rules else missing], np.int64),
    )


def _float32_codes(code_of: dict[Any, int]) -> dict[Any, int]:
    """The codes of the float32 values that stand for these categories, as 0.1 does in both."""
    column = CodedColumn.of_numbers(to_float32(np.array(list(code_of), np.float64)))
    read = column.used_categories().items()
    return {column.categories[at]: code_of[found] for at, found in read if found in code_of}


def _warn_of_missing_texts(name: str, code_of: dict[Any, int]) -> None:
    if taken := [text for text in MISSING_TEXTS if text in code_of]:
        free = [repr(text) for text in MISSING_TEXTS if text not in code_of]
        warn(
            f"Column {name!r} has the category {taken[0]!r}, which is also what ONNX Runtime makes "
            f"of a missing Python value. Pass this column's missing values as "
            f"{free[-1] if free else 'text that is no category'}."
        )
