"""Raw feature values, as binning, prediction and SHAP read them."""

from dataclasses import dataclass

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
