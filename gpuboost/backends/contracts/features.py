"""Raw feature values, as binning, prediction and SHAP read them."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.memory import Array


@dataclass(frozen=True, eq=False)
class FeatureChunk:
    """Consecutive rows of float32 or float64 values: NaN is missing, a category is its code.

    On the CPU, `values` is a NumPy array [rows, features] with any strides. On a GPU it is flat:
    a cell is `values[row * row_stride + feature * feature_stride]`, to be read by `widen` in
    kernels/features.cuh. It may be the user's memory, so it is never written to, or a reused
    buffer, so it is valid only for work enqueued before the next chunk is taken.
    """

    values: Array
    first_row: int
    row_count: int
    feature_count: int
    row_stride: int  # in elements, never negative
    feature_stride: int


class HostRows(Protocol):
    """A table on the host that can write out any run of its rows as floats."""

    row_count: int
    feature_count: int
    dtype: np.dtype[Any]  # float32 where that loses nothing, else float64
    column_major: bool  # the layout of `out` that `fill` writes fastest

    def view(self) -> NDArray[Any] | None:
        """The whole table [rows, features], if it needs no conversion."""

    def fill(self, out: NDArray[Any], start: int) -> None:
        """Write rows from `start` on into `out` [rows, features]. Threads call it at once."""


class SparseRows(HostRows, Protocol):
    """A host table in CSR form."""

    row_starts: NDArray[np.integer]  # [rows + 1]
    absent: NDArray[np.float64]  # [features]: the value of an entry that is not stored

    def entries(self, rows: slice) -> tuple[NDArray[np.integer], NDArray[Any]]:
        """The features and values of these rows' stored entries. Features ascend in a row."""


@dataclass(frozen=True, eq=False)
class DeviceCells:
    """Some rows and features of a GPU array of any real type.

    A cell is `array[offset + row * row_stride + feature * feature_stride]`.
    """

    array: Array
    offset: int
    row_stride: int
    feature_stride: int
    rows: range | NDArray[np.int64]
    features: range | NDArray[np.int64]
    missing: float  # the number, if any, that stands for NaN

    @property
    def dtype(self) -> np.dtype[Any]:
        return float_type(self.array.dtype)


def float_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """float32 if it holds every value of `dtype`, else float64."""
    narrow = dtype.itemsize <= (4 if dtype.kind == "f" else 2)
    return np.dtype(np.float32 if narrow else np.float64)
