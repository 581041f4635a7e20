"""The one path from a user's table to the features that a model reads."""

import math
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from gpuboost.backends.contracts.features import FeatureChunk
from gpuboost.backends.protocol import Backend
from gpuboost.data.input.columns import NO_CATEGORY
from gpuboost.data.input.containers import read_source
from gpuboost.data.input.records import plain_row, record_cells, records_source
from gpuboost.data.input.schemas import match_columns
from gpuboost.data.input.source import Source
from gpuboost.data.input.tables import DenseTable, Table
from gpuboost.data.matrix import DMatrix
from gpuboost.model.file_notes import FILE_NOTES
from gpuboost.model.schema import Schema
from gpuboost.runtime.user_warnings import warn

# New categories are worth a warning past those expected by this many rows plus this share of all.
SURPRISING_ROWS, SURPRISING_SHARE = 10, 0.1


def open_table(
    data: Any,
    schema: Schema,
    missing: float | None = math.nan,
    attributes: Mapping[str, str] | None = None,
) -> Table:
    """Any container or matrix, with the schema's order of columns and its category codes.

    A model's `attributes` say how its file was written, if the command trained it.
    """
    if (
        type(data) is np.ndarray
        and data.shape[1:] == (schema.feature_count,)
        and data.dtype.kind == "f"
        and not schema.category_features
        and missing is not None
    ):
        return DenseTable(data, missing)  # a single row cannot afford the general way
    is_from_command = attributes is not None and FILE_NOTES in attributes
    missing, rows = math.nan if missing is None else missing, record_cells(data, schema)
    if not is_from_command and (row := plain_row(rows or data, schema, missing)) is not None:
        return DenseTable(row)
    if rows:
        source = records_source(rows, schema, missing)
    else:
        source = data.source if isinstance(data, DMatrix) else read_source(data, missing)
    if attributes and is_from_command and (rows or _may_be_from_pandas(data)):
        from gpuboost.data.text.frames import as_the_command_reads  # Arrow is slow to import

        source = as_the_command_reads(source, schema, attributes)
    conformed = source.conform(schema)
    if source.row_count > SURPRISING_ROWS:
        _warn_of_new_categories(source, conformed, schema)
    return conformed.table()


def _may_be_from_pandas(data: Any) -> bool:
    """A QuantileDMatrix no longer has its values."""
    pandas = sys.modules.get("pandas")
    return type(data) is DMatrix or (pandas is not None and isinstance(data, pandas.DataFrame))


def _warn_of_new_categories(given: Source, conformed: Source, schema: Schema) -> None:
    for feature, share in schema.new_shares:
        most = SURPRISING_ROWS + (share + SURPRISING_SHARE) * given.row_count
        if conformed.coded[feature].row_codes.count([NO_CATEGORY]) <= most:
            continue
        own = given.column_codes(match_columns(given.names, len(given.types), schema)[feature])
        known = schema.category_codes[feature]
        used = own.used_categories(schema.matches_exactly)  # any other stands for missing
        new = {code: category for code, category in used.items() if category not in known}
        if (count := own.row_codes.count(list(new))) > most:
            warn(
                f"In {count:,} of {given.row_count:,} rows, column "
                f"{schema.display_names[feature]!r} has a category that training did not, such as "
                f"{new.popitem()[1]!r}. They count as missing; check how they are spelt."
            )


def feature_chunks(
    data: Any, backend: Backend, schema: Schema, missing: float | None = math.nan
) -> Iterator[FeatureChunk]:
    return open_table(data, schema, missing).chunks(backend)
