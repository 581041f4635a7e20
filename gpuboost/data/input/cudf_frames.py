"""cuDF frames of numbers, text and categories, which stay on their GPU."""

import sys
from typing import Any

import numpy as np

from gpuboost.backends.contracts.categories import NO_CATEGORY
from gpuboost.backends.contracts.features import float_type
from gpuboost.backends.select import device_of, select_backend
from gpuboost.data.input.codes import Codes, code_type
from gpuboost.data.input.columns import MAX_EXACT_FLOAT, CodedColumn, are_times, coded_column


def stays_on_gpu(data: Any) -> bool:
    """Whether `data` is a cuDF frame with no column that only the host can read."""
    cudf = sys.modules.get("cudf")
    if cudf is None or not isinstance(data, cudf.DataFrame):
        return False
    return all(_is_readable(data[name]) for name in data.columns)


def cudf_numbers(frame: Any) -> Any | None:
    """The columns of numbers lie apart, so they are copied into one array. None if it has none."""
    dtypes = {
        name: dtype
        for name, dtype in zip(frame.columns, frame.dtypes, strict=True)
        if _is_number(dtype)
    }
    if not dtypes:
        return None
    dtype = np.result_type(*map(float_type, set(dtypes.values())))
    return frame[list(dtypes)].astype(dtype).to_cupy(na_value=np.nan)


def cudf_categories(frame: Any) -> dict[int, CodedColumn]:
    """By feature. Only the categories themselves come to the host."""
    return {
        feature: _coded(str(name), frame[name])
        for feature, (name, dtype) in enumerate(zip(frame.columns, frame.dtypes, strict=True))
        if not _is_number(dtype)
    }


def _is_number(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf"


def _is_readable(series: Any) -> bool:
    dtype = series.dtype
    if dtype.name == "category":
        return not are_times(series.cat.categories[:1].to_pandas().tolist())
    if not _is_number(dtype):
        return dtype.name in ("object", "str", "string")
    if dtype.kind == "f" or dtype.itemsize < 8 or not series.count():
        return True
    # Floats would merge ids that are later marked as categories.
    return bool(max(-int(series.min()), int(series.max())) < MAX_EXACT_FLOAT)


def _coded(name: str, series: Any) -> CodedColumn:
    is_declared = series.dtype.name == "category"
    accessor = (series if is_declared else series.astype("category")).cat
    categories = accessor.categories.to_pandas()
    given = accessor.codes.astype(code_type(len(categories))).fillna(NO_CATEGORY).to_cupy()
    gpu = select_backend(device_of(given), 0)
    borrowed = gpu.import_array(given).array
    stored = gpu.empty(borrowed.shape, borrowed.dtype)
    gpu.copy(borrowed, stored)  # `given` may be the user's memory
    category_type = categories.dtype.name.lower() if is_declared else None
    codes = Codes(stored, len(categories), gpu)
    is_ordered = bool(accessor.ordered)
    column = coded_column(name, codes, categories.tolist(), category_type, is_ordered, is_declared)
    assert isinstance(column, CodedColumn)
    return column
