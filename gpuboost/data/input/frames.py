"""Columns of pandas, polars and Arrow frames.

narwhals says what a column holds. It has no call that gives a column's codes, so each library's
own is used for that.
"""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals import dependencies
from numpy.typing import NDArray

from gpuboost.backends.select import host_threads
from gpuboost.data.input.columns import (
    MAX_EXACT_FLOAT,
    NO_CATEGORY,
    CodedColumn,
    Column,
    Measure,
    array_column,
    coded_column,
    object_column,
)
from gpuboost.data.input.limits import check_shape

ROWS_WORTH_THREADS = 1 << 16


def read_frame(data: Any) -> tuple[tuple[str, ...], int, list[Column] | NDArray[Any]] | None:
    """Names, row count, and columns or a matrix of them all; None if `data` is no frame."""
    if dependencies.is_pandas_series(data):
        data = data.to_frame()
    if dependencies.is_pandas_dataframe(data):
        check_shape(*data.shape)
        names = tuple(map(str, data.columns.tolist()))
        dtypes = set(data.dtypes.tolist())
        if len(dtypes) == 1 and _is_numpy(dtypes.pop(), "biuf"):
            return names, len(data), data.to_numpy()
        return names, len(data), _read_all(_pandas_column, names, [s for _, s in data.items()])
    frame = _as_narwhals(data)
    if frame is None:
        return None
    check_shape(*frame.shape)
    names = tuple(map(str, frame.columns))
    return names, len(frame), _read_all(_column, names, list(frame.iter_columns()))


def series_values(data: Any) -> NDArray[Any] | None:
    """The values of a series, or of a frame [rows, columns]; None if `data` is neither."""
    if dependencies.is_pandas_series(data) or dependencies.is_pandas_dataframe(data):
        values: NDArray[Any] = data.to_numpy()
        return values
    frame = _as_narwhals(data)
    if frame is None:
        return None
    values = np.stack([series.to_numpy() for series in frame.iter_columns()], axis=1)
    is_series = isinstance(nw.from_native(data, pass_through=True, allow_series=True), nw.Series)
    return values[:, 0] if is_series else values


def _as_narwhals(data: Any) -> Any:
    arrow = dependencies.get_pyarrow()
    if arrow is not None and isinstance(data, arrow.RecordBatch):
        data = arrow.Table.from_batches([data])
    found: Any = nw.from_native(data, pass_through=True, allow_series=True)
    if isinstance(found, nw.LazyFrame):
        return found.collect()
    if isinstance(found, nw.Series):
        return found.to_frame()
    return found if isinstance(found, nw.DataFrame) else None


def _read_all(read: Any, names: tuple[str, ...], columns: list[Any]) -> list[Column]:
    named = list(zip(names, columns, strict=True))
    if named and len(columns[0]) >= ROWS_WORTH_THREADS:
        return host_threads().map(lambda pair: read(*pair), named)
    return [read(*pair) for pair in named]


def _is_numpy(dtype: Any, kinds: str) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in kinds


def _pandas_column(name: str, series: Any) -> Column:
    pandas, dtype = dependencies.get_pandas(), series.dtype
    if _is_numpy(dtype, "biufcmM"):
        return array_column(name, series.to_numpy())
    if isinstance(dtype, pandas.CategoricalDtype):
        categories, category_type = dtype.categories.tolist(), dtype.categories.dtype.name.lower()
        codes, is_ordered = series.array.codes, bool(dtype.ordered)
        return coded_column(name, codes, categories, category_type, is_ordered, is_categorical=True)
    if isinstance(dtype, pandas.SparseDtype):
        return array_column(name, np.asarray(series))
    if isinstance(dtype, pandas.PeriodDtype):
        return array_column(name, series.dt.start_time.to_numpy())
    if isinstance(dtype, pandas.IntervalDtype) or pandas.api.types.infer_dtype(series) == "string":
        codes, categories = series.array.factorize()
        return CodedColumn(codes, categories.tolist())
    if _is_numpy(dtype, "OS"):
        return object_column(name, series.tolist())
    return _column(name, nw.from_native(series, series_only=True))


def _column(name: str, series: Any) -> Column:
    dtype = series.dtype
    if dtype.is_numeric() or dtype == nw.Boolean:
        values = None if series.null_count() or dtype == nw.Decimal else series.to_numpy()
        if values is not None and values.dtype.kind in "biuf":
            return Measure(values)
        if dtype == nw.Decimal or dtype.is_integer():  # Arrow will not round these in a cast
            return _rounded(name, series)
        return Measure(series.cast(nw.Float64).to_numpy())
    if dtype == nw.Date:
        return array_column(name, series.cast(nw.Datetime("ms")).to_numpy())
    if dtype == nw.Datetime and dtype.time_zone is not None:
        series = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    if dtype == nw.Datetime or dtype == nw.Duration:
        return array_column(name, series.to_numpy())
    if dtype == nw.String or dtype == nw.Categorical or dtype == nw.Enum:
        # The codes of a polars Categorical come from a cache, and mean nothing.
        is_declared = dtype == (nw.Enum if series.implementation.is_polars() else nw.Categorical)
        is_ordered = is_declared and _is_ordered(series)
        category_type, is_categorical = "str" if is_declared else None, dtype != nw.String
        return coded_column(name, *_codes(series), category_type, is_ordered, is_categorical)
    return object_column(name, series.to_list())


def _is_ordered(series: Any) -> bool:
    """Polars compares an Enum's values by its order; an Arrow dictionary has a flag."""
    return bool(series.dtype == nw.Enum or series.to_arrow().type.ordered)


def _rounded(name: str, series: Any) -> Column:
    """Floats, unless they would lose digits of a whole number."""
    values = series.to_numpy()
    if values.dtype.kind == "f" and not (np.abs(values) >= MAX_EXACT_FLOAT).any():
        return Measure(values)
    return object_column(name, series.to_list())


def _codes(series: Any) -> tuple[NDArray[np.int32], list[Any]]:
    native, polars = series.to_native(), dependencies.get_polars()
    if series.implementation.is_polars():
        if native.dtype != polars.Enum:
            native = native.cast(polars.Enum(native.unique().drop_nulls().cast(polars.String)))
        codes = native.to_physical().cast(polars.Int32).fill_null(NO_CATEGORY)
        return codes.to_numpy(), native.dtype.categories.to_list()
    arrow = dependencies.get_pyarrow()
    values = native if dependencies.is_pyarrow_chunked_array(native) else series.to_arrow()
    encoded = arrow.chunked_array(values) if isinstance(values, arrow.Array) else values
    encoded = encoded.dictionary_encode().combine_chunks()
    codes = encoded.indices.cast(arrow.int32()).fill_null(NO_CATEGORY)
    return codes.to_numpy(), encoded.dictionary.to_pylist()
