"""Rows that name their cells: dicts, such as a JSON request, and rows taken from a frame."""

import datetime
import difflib
import sys
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gpuboost.data.input.columns import iso_date, object_column
from gpuboost.data.input.schemas import categories_are_comparable
from gpuboost.data.input.source import Source
from gpuboost.model.schema import CATEGORY, DATE, NUMBER, Schema

Cells: TypeAlias = list[Any]  # a row's, in the order of the schema

_NAIVE_EPOCH = datetime.datetime(1970, 1, 1)
_EPOCH = _NAIVE_EPOCH.replace(tzinfo=datetime.UTC)
_PLAIN_NUMBERS = frozenset({float, int, bool, np.float64, np.int64, type(None)})


def record_cells(data: Any, schema: Schema) -> list[Cells] | None:
    """The cells of one record, or of a list of them; None if `data` is anything else."""
    if (record := _as_record(data, schema)) is not None:
        return [_cells(record, schema, "The row")]
    if not isinstance(data, list | tuple) or not data or not _is_keyed(data[0], schema):
        return None
    rows = []
    for index, row in enumerate(data):
        if (record := _as_record(row, schema)) is None:
            raise TypeError(f"Row {index} is a {type(row).__name__}, where row 0 names its cells.")
        rows.append(_cells(record, schema, f"Row {index}"))
    return rows


def records_source(rows: Sequence[Cells], schema: Schema, missing: float) -> Source:
    names = schema.display_names
    columns = []
    for name, cells in zip(names, zip(*rows, strict=True), strict=True):
        if not {list, dict}.isdisjoint(map(type, cells)):
            raise TypeError(
                f"{name!r} holds several values, but a dict is one row. Pass a list of dicts, or "
                "make a frame of the columns."
            )
        columns.append(object_column(name, list(cells)))
    return Source.of_columns(len(rows), columns, missing).renamed(names)


def plain_row(rows: Any, schema: Schema, missing: float) -> NDArray[np.float64] | None:
    """[1, features] as the trees read them, in a few microseconds.

    None unless `rows` is a list of one list, each of whose cells is None or, as its feature needs,
    a number, a category or an ISO date. All else, with its errors, is left to a `Source`.
    """
    if not (type(rows) is list and len(rows) == 1 and type(rows[0]) is list):
        return None
    cells = rows[0].copy()
    if len(cells) != schema.feature_count or (schema.xgboost_rules and schema.category_features):
        return None
    if missing == missing and missing in filter(_is_real, cells):
        return None
    for feature in _converted_features(schema.feature_types):
        cell = cells[feature]
        if cell is None or (type(cell) is float and cell != cell):
            continue
        kind = schema.as_given.feature_types[feature]
        if kind != schema.feature_types[feature]:  # a date that is read through a calendar
            return None
        if kind == DATE and (date := iso_date(cell)):
            since = date - (_EPOCH if date.tzinfo else _NAIVE_EPOCH)
            cells[feature] = since.microseconds / 1e6 + (since.days * 86_400 + since.seconds)
        elif kind == CATEGORY and (
            type(cell) is str or (type(cell) is int and schema.matches_exactly)
        ):
            code_of = schema.category_codes[feature]
            cells[feature] = code_of.get(cell)  # a new category counts as missing
            if cells[feature] is None and not categories_are_comparable([cell], code_of):
                return None
        else:
            return None
    if not _PLAIN_NUMBERS.issuperset(map(type, cells)):
        return None
    return np.array(cells, np.float64)[None]


@lru_cache(maxsize=16)
def _converted_features(types: tuple[str, ...]) -> list[int]:
    return [feature for feature, kind in enumerate(types) if kind != NUMBER]


def _is_real(cell: Any) -> bool:
    return type(cell) in _PLAIN_NUMBERS


def _is_keyed(row: Any, schema: Schema) -> bool:
    """A list of series or named tuples that has none of the model's names is read by position."""
    return isinstance(row, Mapping) or (
        schema.feature_names is not None
        and (record := _as_record(row, schema)) is not None
        and any(name in record for name in schema.feature_names)
    )


def _as_record(data: Any, schema: Schema) -> Mapping[Any, Any] | None:
    if type(data) is dict:
        return data
    if isinstance(data, Mapping):
        return None if hasattr(data, "tocsr") else data  # SciPy's DOK matrix is a dict too
    pandas = sys.modules.get("pandas")
    if isinstance(data, tuple) and hasattr(data, "_fields"):  # as from `itertuples`
        keys, cells = list(data._fields), list(data)
    elif pandas is not None and isinstance(data, pandas.Series):
        # Otherwise it is the one column of a model that has no other.
        if schema.feature_count == 1 and schema.display_names[0] not in data.index:
            return None
        keys, cells = data.index.tolist(), data.tolist()
    else:
        return None
    if schema.feature_names is None and len(cells) == schema.feature_count:
        return dict(zip(schema.display_names, cells, strict=True))  # in order, as for a frame
    record = dict(zip(keys, cells, strict=True))
    if len(record) < len(keys):
        for name in (name for name in schema.display_names if keys.count(name) > 1):
            raise ValueError(f"Column names must be unique, but the row has {name!r} twice.")
    return record


def _cells(record: Mapping[Any, Any], schema: Schema, row: str) -> Cells:
    names = schema.display_names
    if type(record) is dict:  # other mappings may make up a value for an absent key
        try:
            return [record[name] for name in names]
        except KeyError:
            pass
    by_text = {str(key): cell for key, cell in record.items()}
    if absent := [name for name in names if name not in by_text]:
        others = f" and {len(absent) - 1} more of the model's columns" if absent[1:] else ""
        near = difflib.get_close_matches(absent[0], sorted(by_text.keys() - set(names)), n=1)
        hint = f" Is its {near[0]!r} misspelt?" if near else ""
        raise ValueError(
            f"{row} lacks {absent[0]!r}{others}. For a missing value, give None.{hint}"
        )
    return [by_text[name] for name in names]
