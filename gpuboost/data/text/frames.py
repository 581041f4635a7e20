"""A frame that pandas read from a file, as the command would have read that file."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gpuboost.data.input.columns import (
    MAX_EXACT_FLOAT,
    NO_CATEGORY,
    CodedColumn,
    Column,
    Measure,
    array_column,
)
from gpuboost.data.input.source import Source
from gpuboost.data.text.categories import KnownCategories
from gpuboost.data.text.spellings import (
    FIRST_YEAR,
    SPELLINGS,
    UnreadableError,
    read_spelled,
)
from gpuboost.data.text.texts import MISSING_NUMBERS, folded, present
from gpuboost.model.file_notes import FileNotes, first_year_attribute, numbers_among
from gpuboost.model.schema import CATEGORY, NUMBER, Categories, Category, Schema

# What `read_csv` makes missing by default, and the command may keep as a category.
_MISSING_TO_PANDAS = ("None", "NA", "#NA", "-NaN", "-nan")


def as_the_command_reads(source: Source, schema: Schema, attributes: Mapping[str, str]) -> Source:
    """The model's columns alone. What is left as it came gets the library's usual errors."""
    if source.names is None or source.numbers.device is not None:
        return source
    places = [_place(name, source.names) for name in schema.display_names]
    if None in places:
        return source
    schema, notes = schema.as_given, FileNotes.of(attributes)
    measures = [place for place, kind in enumerate(source.types) if kind != CATEGORY]
    columns: list[Column] = []
    for feature, place in enumerate(place for place in places if place is not None):
        name, kind = schema.display_names[feature], schema.feature_types[feature]
        known = schema.categories[feature]
        column: Column
        if place in source.coded:
            column = source.coded[place]
        else:
            values, marker = source.numbers.column(measures.index(place))
            column = _without(Measure(values, source.types[place]), (marker,))
            column = _without_numbers(column, notes)
        if known is not None:
            column = _as_categories(name, column, known, notes)
            if attributes.get("separator"):
                _check_no_category_is_lost(name, column, known)
        elif isinstance(column, CodedColumn):
            column = _without_numbers(_as_measure(name, column, kind, attributes, notes), notes)
        elif name in notes.dotted:
            _check_thousands(name, column.values)
        columns.append(column)
    return Source.of_columns(source.row_count, columns, np.nan).renamed(schema.feature_names)


def _place(name: str, names: tuple[str, ...]) -> int | None:
    if name in names:
        return names.index(name)
    alike = [place for place, own in enumerate(names) if folded(own) == folded(name)]
    return alike[0] if len(alike) == 1 else None


def _without(column: Measure, markers: tuple[float, ...]) -> Measure:
    if not (is_missing := np.isin(column.values, markers)).any():
        return column
    return Measure(np.where(is_missing, np.nan, column.values), column.kind)


def _without_numbers(column: Column, notes: FileNotes) -> Column:
    """Those that --missing named."""
    if isinstance(column, Measure) and column.kind == NUMBER:
        return _without(column, numbers_among(notes.missing))
    return column


def _texts(column: CodedColumn) -> Any:
    """Its categories, with null for those not in use; None unless the others are all text."""
    used = column.used_categories()
    if not all(isinstance(category, str) for category in used.values()):
        return None
    return pa.array([used.get(code) for code in range(len(column.categories))], pa.string())


def _as_categories(name: str, column: Column, known: Categories, notes: FileNotes) -> Column:
    if not all(isinstance(category, str) for category in known):
        return column
    if isinstance(column, Measure):
        if column.kind != NUMBER:
            return column
        if column.values.dtype.kind == "f" and (abs(column.values) >= MAX_EXACT_FLOAT).any():
            raise _needs_text(name, "codes too long for the floats that hold them")
        column = CodedColumn.of_numbers(column.values)
    if (texts := _texts(column)) is None:
        return _from_numbers(name, column, known)
    return CodedColumn(column.codes, KnownCategories(known, notes.missing).read(texts).to_pylist())


def _from_numbers(name: str, column: CodedColumn, known: Categories) -> CodedColumn:
    """Codes such as 01234, and true and false, that were read as numbers."""
    by_number: dict[Category, list[str]] = defaultdict(list)
    for text in map(str, known):
        readings = (SPELLINGS[spelling][1](text) for spelling in ("point", "boolean"))
        value = next((reading for reading in readings if reading is not None), None)
        if value is not None:
            by_number[int(text) if text.lstrip("-").isdecimal() else value].append(text)
    if not by_number:
        return column
    categories: list[str | None] = [None] * len(column.categories)
    for code, category in column.used_categories().items():
        first, *others = by_number.get(category, [str(category)])
        if others:
            raise _needs_text(name, f"{category!r}, which may be {first!r} or {others[0]!r}")
        categories[code] = first
    return CodedColumn(column.codes, categories)


def _as_measure(
    name: str, column: CodedColumn, kind: str, attributes: Mapping[str, str], notes: FileNotes
) -> Column:
    """Numbers, dates or durations that came as text."""
    if (texts := _texts(column)) is None:
        return column
    texts = present(texts, MISSING_NUMBERS + notes.missing)
    first_year = int(attributes.get(first_year_attribute(name), FIRST_YEAR))
    readings = {}
    for spelling in (one for one in SPELLINGS if SPELLINGS[one][0] == kind):
        with suppress(UnreadableError):
            readings[spelling] = read_spelled(texts, spelling, first_year)
    if not readings:
        return column
    trained = readings.keys() & {attributes.get("decimal"), attributes.get("date_order")}
    values, *others = [readings[spelling] for spelling in trained or readings]
    if not all(map(values.equals, others)):
        raise ValueError(
            f"Column {name!r} holds text that can be read in two ways. Convert it to numbers or "
            "dates first."
        )
    return array_column(
        name, pa.concat_arrays([values, pa.nulls(1, values.type)]).to_numpy(False)[column.codes]
    )


def _check_no_category_is_lost(name: str, column: Column, known: Categories) -> None:
    if isinstance(column, CodedColumn) and (column.codes == NO_CATEGORY).any():
        for text in _MISSING_TO_PANDAS:
            if text in known and text not in column.categories:
                raise ValueError(
                    f"Column {name!r} has missing values, and the model has a category {text!r}, "
                    "which pandas reads as missing. Read the file with keep_default_na=False, "
                    'or write "" for a value that is truly missing.'
                )


def _check_thousands(name: str, values: NDArray[Any]) -> None:
    """Read rightly, they are whole numbers, which only a missing one turns into floats."""
    given = values[values == values]
    are_small = values.dtype.kind == "f" and 0 < abs(given).max(initial=0) < 1000
    if are_small and (len(given) == len(values) or (given % 1).any()):
        raise ValueError(
            f"Column {name!r} has small decimals, but in training 1.234 meant 1234. Read the "
            'file with decimal="," and thousands=".", or give the column as integers.'
        )


def _needs_text(name: str, found: str) -> ValueError:
    return ValueError(
        f"Column {name!r} has {found}. Read it as text, with dtype={{{name!r}: str}}."
    )
