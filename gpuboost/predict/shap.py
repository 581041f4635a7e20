"""Exact SHAP values of a model's margins, in batches of bounded size."""

import math
from collections.abc import Iterable, Iterator
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.features import FeatureChunk
from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.contracts.shap import PreparedPaths
from gpuboost.backends.host_memory import check_host_room
from gpuboost.backends.protocol import Backend
from gpuboost.model.forest import Forest, starts_of
from gpuboost.model.model import Model
from gpuboost.predict.narrowing import narrowed
from gpuboost.predict.paths import build_paths

# Of values. Enough rows to fill a GPU; a batch takes about three times this in all.
BATCH_BYTES = 64 << 20
SPARSE_VALUE_BYTES = 32  # a value and its column, in batches and again when those are joined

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


def sparse_values(
    backend: Backend,
    model: Model,
    chunks: Iterable[FeatureChunk],
    row_count: int,
    base_margin: Array | None,
    with_interactions: bool,
) -> Any:
    """The values that are not zero, as CSR [rows * outputs, all of one output's values]."""
    from scipy.sparse import csr_array  # slow to import

    width = model.schema.feature_count + 1
    shape = (row_count, model.output_count, *[width] * (1 + with_interactions))
    explainer = _Explainer(backend, model, chunks, shape, base_margin)
    sizes, columns, values = [np.empty(0, np.intp)], [np.empty(0, np.int64)], [np.empty(0)]
    for rows, batch in explainer.host_batches():
        batch = batch.reshape(len(batch) * model.output_count, -1)
        lines, places = batch.nonzero()
        if rows.start == 0:
            count = len(places) * row_count // rows.stop
            what = f"About {count:,} SHAP values that are not zero"
            check_host_room(count * SPARSE_VALUE_BYTES, what, "Explain fewer rows at a time.")
        sizes.append(np.bincount(lines, minlength=len(batch)))
        columns.append(explainer.columns_of(places))
        values.append(batch[lines, places])
    stored = np.concatenate(values), np.concatenate(columns), starts_of(np.concatenate(sizes))
    return csr_array(stored, (row_count * model.output_count, math.prod(shape[2:])))


def _explain(
    backend: Backend,
    model: Model,
    chunks: Iterable[FeatureChunk],
    shape: tuple[int, ...],
    base_margin: Array | None,
    on_device: bool,
) -> Array:
    if not on_device:
        what = f"{' x '.join(f'{length:,}' for length in shape)} SHAP values"
        cure = "Pass sparse_output=True to Booster.predict, or explain fewer rows at a time."
        check_host_room(8 * math.prod(shape), what, cure)
    explainer = _Explainer(backend, model, chunks, shape, base_margin)
    if explainer.features is not None:
        values = np.zeros(shape)
        columns = explainer.columns_of(np.arange(math.prod(explainer.row_shape[1:])))
        for rows, batch in explainer.host_batches():
            by_output = len(batch), model.output_count, -1
            values[rows].reshape(by_output)[:, :, columns] = batch.reshape(by_output)
        return backend.upload(values) if on_device else values
    streamed = backend.on_gpu and not on_device
    values = np.empty(shape) if streamed else backend.empty(shape, np.float64)
    for rows, batch in explainer.batches(None if streamed else values):
        if streamed:
            backend.download(batch, values[rows])
    return values


class _Explainer:
    """Values of `shape`, less the features of a sparse table that no tree reads."""

    def __init__(
        self,
        backend: Backend,
        model: Model,
        chunks: Iterable[FeatureChunk],
        shape: tuple[int, ...],
        base_margin: Array | None,
    ) -> None:
        self._backend, self._base_margin, self._width = backend, base_margin, shape[2]
        intercepts = model.intercepts_for(base_margin is not None)
        forest, self._chunks, self.features = narrowed(backend, model.forest, chunks)
        width = self._width if self.features is None else len(self.features) + 1
        self.row_shape = (shape[1], *[width] * (len(shape) - 2))
        what = f"One row's SHAP values, over {width - 1:,} features,"
        check_host_room(8 * math.prod(self.row_shape), what, "Explain fewer rounds.")
        self._paths, expected = _prepare(backend, forest, model.output_count)
        self._bias = backend.upload(intercepts + expected)

    def batches(self, out: Array | None = None) -> Iterator[tuple[slice, Array]]:
        """Rows and their values on the backend, which are a part of `out` if that is given."""
        backend, batch_rows = self._backend, max(1, BATCH_BYTES // (8 * math.prod(self.row_shape)))
        for chunk in self._chunks:
            for start in range(0, chunk.row_count, batch_rows):
                count = min(batch_rows, chunk.row_count - start)
                rows = slice(chunk.first_row + start, chunk.first_row + start + count)
                shape = count, *self.row_shape
                batch = backend.empty(shape, np.float64) if out is None else out[rows]
                backend.shap.write_values(
                    self._paths, chunk, start, self._bias, self._base_margin, batch
                )
                yield rows, batch

    def host_batches(self) -> Iterator[tuple[slice, NDArray[np.float64]]]:
        for rows, batch in self.batches():
            yield rows, self._backend.download(batch) if self._backend.on_gpu else batch

    def columns_of(self, places: NDArray[np.intp]) -> NDArray[np.intp]:
        """From flat places among one output's values in a batch, to those among all features'."""
        if self.features is None:
            return places
        kept, axes = np.append(self.features, self._width - 1), self.row_shape[1:]
        indices = tuple(kept[each] for each in np.unravel_index(places, axes))
        return np.ravel_multi_index(indices, [self._width] * len(axes))


def _prepare(backend: Backend, forest: Forest, output_count: int) -> _Prepared:
    by_backend = _prepared.setdefault(forest, {})
    if backend not in by_backend:
        paths = build_paths(forest, output_count)
        by_backend[backend] = backend.shap.prepare(paths), paths.expected
    return by_backend[backend]
