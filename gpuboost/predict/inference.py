"""A model's margins and leaves for chunks of rows, on any backend."""

from collections.abc import Iterable
from weakref import WeakKeyDictionary

import numpy as np

from gpuboost.backends.contracts.features import FeatureChunk
from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.contracts.prediction import PreparedForest
from gpuboost.backends.protocol import Backend
from gpuboost.model.forest import Forest
from gpuboost.model.model import Model
from gpuboost.predict.narrowing import narrowed

# A prepared forest, and the device memory that it holds, lasts as long as its forest.
_prepared: WeakKeyDictionary[Forest, dict[Backend, PreparedForest]] = WeakKeyDictionary()


def predict_margins(
    backend: Backend,
    model: Model,
    chunks: Iterable[FeatureChunk],
    row_count: int,
    base_margin: Array | None = None,
    rounds: range | None = None,
) -> Array:
    """float64 [outputs, rows], as `base_margin` is. Every round counts unless `rounds` is given."""
    shape = (model.output_count, row_count)
    check_base_margin(model, base_margin)
    intercepts = backend.upload(model.intercepts_for(base_margin is not None))
    trees, chunks, _ = narrowed(backend, model.forest_of(rounds), chunks)
    forest = _prepare(backend, trees, model.output_count)
    margins = backend.empty(shape, np.float64)
    for chunk in chunks:
        backend.prediction.write_margins(forest, chunk, intercepts, base_margin, margins)
    return margins


def predict_leaves(
    backend: Backend,
    model: Model,
    chunks: Iterable[FeatureChunk],
    row_count: int,
    rounds: range | None = None,
) -> Array:
    """float32 [rows, trees]: the node of each tree in which each row ends."""
    trees, chunks, _ = narrowed(backend, model.forest_of(rounds), chunks)
    forest = _prepare(backend, trees, model.output_count)
    leaves = backend.empty((row_count, trees.tree_count), np.float32)
    for chunk in chunks:
        backend.prediction.write_leaves(forest, chunk, leaves)
    return leaves


def check_base_margin(model: Model, base_margin: Array | None) -> None:
    if base_margin is not None and base_margin.shape[0] != model.output_count:
        raise ValueError(
            f"base_margin has {base_margin.shape[0]} values per row, but the model has "
            f"{model.output_count} outputs. Give one for each."
        )


def _prepare(backend: Backend, forest: Forest, output_count: int) -> PreparedForest:
    by_backend = _prepared.setdefault(forest, {})
    if backend not in by_backend:
        by_backend[backend] = backend.prediction.prepare(forest, output_count)
    return by_backend[backend]
