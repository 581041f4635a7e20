"""From any container that a user may pass to a `Source`."""

import math
import os
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.features import DeviceCells
from gpuboost.backends.select import device_of, is_device_array, select_backend, shape_of
from gpuboost.data.input.columns import Column, array_column
from gpuboost.data.input.cudf_frames import cudf_categories, cudf_numbers, stays_on_gpu
from gpuboost.data.input.limits import check_shape
from gpuboost.data.input.source import Source
from gpuboost.data.input.tables import ColumnTable, DenseTable, DeviceTable, SparseTable, Table
from gpuboost.model.schema import CATEGORY, NUMBER
from gpuboost.numerics import bfloat16


def read_source(data: Any, missing: float | None = None) -> Source:
    """Nothing is copied that can be read where it lies."""
    missing = math.nan if missing is None else float(missing)
    if bfloat16.is_bfloat16(data):
        missing = bfloat16.rounded(missing)
    if isinstance(data, np.ndarray | list | tuple):
        return _read_array(data, missing)
    if is_device_array(data):
        _check_table_shape(shape_of(data))
        return Source.of_table(device_table(data, missing))
    sparse = sys.modules.get("scipy.sparse")
    if sparse is not None and sparse.issparse(data):
        return Source.of_table(_sparse_table(data, missing))
    if isinstance(data, str | os.PathLike):
        raise TypeError("data must be a table, not a path. Read the file with pandas or polars.")
    if stays_on_gpu(data):
        return _read_cudf(data, missing)

    from gpuboost.data.input.frames import read_frame  # narwhals is slow to import

    frame = read_frame(data)
    if frame is None:
        if not hasattr(data, "__array__"):
            raise TypeError(
                "data must be a frame, an array, a sparse matrix or a list of rows, "
                f"not {type(data).__name__}."
            )
        return _read_array(data, missing)
    names, row_count, columns = frame
    _check_table_shape((row_count, len(names)))
    if isinstance(columns, list):
        return Source.of_columns(row_count, columns, missing).renamed(names)
    return Source.of_table(DenseTable(columns, missing)).renamed(names)


def host_array(data: Any) -> NDArray[Any]:
    """As `np.asarray`, but masked cells are missing, and numbers beside text stay numbers."""
    if isinstance(data, np.ma.MaskedArray):
        if data.dtype.kind in "biuf":
            return np.asarray(np.where(np.ma.getmaskarray(data), np.nan, data.data))
        return np.array(data.tolist(), object)
    if getattr(data, "requires_grad", False):
        data = data.detach()
    if bfloat16.is_bfloat16(data):
        return bfloat16.widened(np.asarray(bfloat16.as_bits(data)))
    try:
        values = np.asarray(data)
    except ValueError as error:
        raise ValueError(f"The rows must all have the same length: {error}") from None
    if values.dtype.kind in "US" and isinstance(data, list | tuple):
        return np.array(data, object)
    return values


def device_table(data: Any, missing: float = math.nan) -> Table:
    """A GPU array of one or two dimensions; one dimension is one feature."""
    backend = select_backend(device_of(data), 0)
    strided = backend.import_array(data)
    dtype = strided.array.dtype
    if dtype.kind == "c":
        raise ValueError(f"Complex data not supported: a GPU array must be real, not {dtype}.")
    if dtype.kind not in "biuf" and dtype != bfloat16.BFLOAT16:
        raise ValueError(f"A GPU array must hold numbers, not {dtype}.")
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            missing = float(dtype.type(missing))
    (row_count, width, *_), (row_stride, stride, *_) = (*strided.shape, 1), (*strided.strides, 0)
    rows, features = range(row_count), range(width)
    cells = DeviceCells(strided.array, strided.offset, row_stride, stride, rows, features, missing)
    return DeviceTable(backend, cells)


def _read_array(data: Any, missing: float) -> Source:
    values = data if type(data) is np.ndarray and data.dtype.kind != "V" else host_array(data)
    fields = values.dtype.names
    if fields is not None and values.ndim == 1:
        _check_table_shape((len(values), len(fields)))
        named = [array_column(name, values[name]) for name in fields]
        return Source.of_columns(len(values), named, missing).renamed(fields)
    _check_table_shape(values.shape)
    if values.dtype.kind in "biuf":
        return Source.of_table(DenseTable(values, missing))
    columns: list[Column] = [array_column(f"f{i}", column) for i, column in enumerate(values.T)]
    return Source.of_columns(len(values), columns, missing)


def _read_cudf(frame: Any, missing: float) -> Source:
    _check_table_shape(frame.shape)
    (row_count, width), values, coded = frame.shape, cudf_numbers(frame), cudf_categories(frame)
    numbers = ColumnTable(row_count, []) if values is None else device_table(values, missing)
    types = tuple(CATEGORY if feature in coded else NUMBER for feature in range(width))
    return Source(None, types, numbers, coded).renamed(map(str, frame.columns))


def _sparse_table(matrix: Any, missing: float) -> Table:
    _check_table_shape(matrix.shape, is_sparse=True)
    if matrix.dtype.kind == "c":
        raise ValueError("Complex data not supported: pass the real and imaginary parts apart.")
    from scipy.sparse import csr_array  # slow to import

    # A new object over the same arrays: SciPy remembers that a matrix's entries are in order even
    # after its `indices` are assigned to, which is the usual way to renumber columns.
    given = matrix.tocsr()
    rows = csr_array((given.data, given.indices, given.indptr), given.shape)
    if not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    return SparseTable(rows, missing)


def _check_table_shape(shape: tuple[int, ...], is_sparse: bool = False) -> None:
    if len(shape) != 2:
        raise ValueError(
            f"data must have rows and columns, but its shape is {shape}. Reshape your data: "
            "reshape(-1, 1) makes it one feature, and reshape(1, -1) one row."
        )
    if not shape[1]:
        raise ValueError(f"data has 0 feature(s) (shape={shape}) while a minimum of 1 is required.")
    check_shape(shape[0], shape[1], is_sparse)
