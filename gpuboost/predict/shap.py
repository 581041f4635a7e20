"""Exact SHAP values of a model's margins, in batches of bounded size."""

import math
from collections.abc import Iterable
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.features import FeatureChunk
from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.contracts.shap import PreparedPaths
from gpuboost.backends.protocol import Backend
from gpuboost.model.forest import Forest
from gpuboost.model.model import Model
from gpuboost.predict.paths import build_paths

# Of values. Enough rows to fill a GPU; a batch takes about three times this in all.
BATCH_BYTES = 64 << 20

# Prepared paths, and the device memory that they hold, last as long as their forest.
_Prepared = tuple[PreparedPaths, NDArray[np.float64]]  # with `Paths.expected`
_prepared: WeakKeyDictionary[Forest, dict[Backend, _Prepared]] = WeakKeyDictionary()


def contributions(
    backend: Backend,
    model: Model,
    chunks: Iterable[FeatureChunk],
    row_count: int,
    base_margin: Array | None = None,
    on_device: bool = False,
) -> Array:
    """float64 [rows, outputs, features + 1], which sum to the margin. The last is the bias.

    `base_margin` is float64 [outputs, rows] on the backend. The result is a NumPy array, unless
    `on_device` keeps it on the backend.
    """
    shape = (row_count, model.output_count, model.schema.feature_count + 1)
    return _explain(backend, model, chunks, shape, base_margin, on_device)


def interactions(
    backend: Backend,
    model: Model,
    chunks: Iterable[FeatureChunk],
    row_count: int,
    base_margin: Array | None = None,
    on_device: bool = False,
) -> Array:
    """float64 [rows, outputs, features + 1, features + 1], which sum to the contributions."""
    width = model.schema.feature_count + 1
    shape = (row_count, model.output_count, width, width)
    return _explain(backend, model, chunks, shape, base_margin, on_device)


def _explain(
    backend: Backend,
    model: Model,
    chunks: Iterable[FeatureChunk],
    shape: tuple[int, ...],
    base_margin: Array | None,
    on_device: bool,
) -> Array:
    intercepts = model.intercepts_for(base_margin is not None)
    prepared, expected = _prepare(backend, model)
    bias = backend.upload(intercepts + expected)
    streamed = backend.on_gpu and not on_device
    values = np.empty(shape) if streamed else backend.empty(shape, np.float64)
    batch_rows = max(1, BATCH_BYTES // (8 * math.prod(shape[1:])))
    for chunk in chunks:
        for start in range(0, chunk.row_count, batch_rows):
            stop = min(start + batch_rows, chunk.row_count)
            target = values[chunk.first_row + start : chunk.first_row + stop]
            batch = backend.empty(target.shape, np.float64) if streamed else target
            backend.shap.write_values(prepared, chunk, start, bias, base_margin, batch)
            if streamed:
                backend.download(batch, target)
    return values


def _prepare(backend: Backend, model: Model) -> _Prepared:
    by_backend = _prepared.setdefault(model.forest, {})
    if backend not in by_backend:
        paths = build_paths(model.forest, model.output_count)
        by_backend[backend] = backend.shap.prepare(paths), paths.expected
    return by_backend[backend]
