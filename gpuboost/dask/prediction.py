"""Lazy predictions, partition by partition."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas
from distributed import Client, Future

from gpuboost.booster import Booster
from gpuboost.dask.allocator import reusing_memory
from gpuboost.dask.matrix import DaskDMatrix
from gpuboost.dask.partitions import Part, delayed_parts, usable_client
from gpuboost.data.matrix import borrowed_matrix

# Takes a model, a table in memory, and its base margin or None.
Method: TypeAlias = Callable[[Any, Any, Any], Any]


def predict(
    client: Client | None,
    model: Any,
    data: Any,
    *,
    output_margin: bool = False,
    missing: float = np.nan,
    pred_leaf: bool = False,
    pred_contribs: bool = False,
    approx_contribs: bool = False,
    pred_interactions: bool = False,
    validate_features: bool = True,
    iteration_range: tuple[int, int] = (0, 0),
    strict_shape: bool = False,
) -> Any:
    """As `Booster.predict`, for a DaskDMatrix, a Dask array or a Dask frame.

    `model` is what `train` returned, a Booster, or the future of one. A frame gets a series or a
    frame with its own index, if the result has at most two dimensions; all else gets an array.
    """
    reading = data.reading.options if isinstance(data, DaskDMatrix) else {"missing": missing}
    options = {
        "output_margin": output_margin,
        "pred_leaf": pred_leaf,
        "pred_contribs": pred_contribs,
        "approx_contribs": approx_contribs,
        "pred_interactions": pred_interactions,
        "validate_features": validate_features,
        "iteration_range": iteration_range,
        "strict_shape": strict_shape,
    }
    booster = _booster(model)
    return map_rows(client, booster, booster, partial(_predict, reading, options), data)


def inplace_predict(
    client: Client | None,
    model: Any,
    data: Any,
    *,
    iteration_range: tuple[int, int] = (0, 0),
    predict_type: str = "value",
    missing: float = np.nan,
    validate_features: bool = True,
    base_margin: Any = None,
    strict_shape: bool = False,
) -> Any:
    """As `Booster.inplace_predict`, for a Dask array or frame. See `predict`."""
    method = calling(
        Booster.inplace_predict,
        iteration_range=iteration_range,
        predict_type=predict_type,
        missing=missing,
        validate_features=validate_features,
        strict_shape=strict_shape,
    )
    booster = _booster(model)
    return map_rows(client, booster, booster, method, data, base_margin)


def calling(function: Callable[..., Any], **options: Any) -> Method:
    return lambda model, table, margin: function(model, table, base_margin=margin, **options)


def map_rows(
    client: Client | None,
    model: Any,
    booster: Booster,
    method: Method,
    data: Any,
    base_margin: Any = None,
) -> Any:
    """The results of `method` on each partition, one below another."""
    example = _example(model, booster, method)
    shared = usable_client(client).scatter(model, broadcast=True, hash=False)
    is_aligned = base_margin is None or isinstance(base_margin, dd.DataFrame | dd.Series)
    if isinstance(data, dd.DataFrame) and is_aligned and example.ndim <= 2:
        meta = with_index(example[:0], data._meta.index)
        on_frame = partial(_on_frame, method)
        return data.map_partitions(on_frame, dask.delayed(shared), base_margin, meta=meta)
    row_counts: Any
    if isinstance(data, DaskDMatrix):
        parts, row_counts = data.parts, [extent.row_count for extent in data.extents]
    else:
        parts = delayed_parts({"data": data, "base_margin": base_margin})
        row_counts = data.chunks[0] if isinstance(data, da.Array) else [np.nan] * len(parts)
    on_part, like = dask.delayed(partial(_on_part, method)), example[:0]
    blocks = [
        da.from_delayed(on_part(shared, part), (rows, *like.shape[1:]), meta=like)
        for part, rows in zip(parts, row_counts, strict=True)
    ]
    return da.concatenate(blocks)


def _booster(model: Any) -> Booster:
    model = model.result() if isinstance(model, Future) else model
    model = model["booster"] if isinstance(model, dict) else model
    if not isinstance(model, Booster):
        raise TypeError(f"model must be a Booster or the result of train, not {type(model)}.")
    return model


def _example(model: Any, booster: Booster, method: Method) -> Any:
    """The result for a row of missing values, which shows its shape and type, and bad options."""
    table = np.full((1, booster.num_features()), np.nan)
    margin = np.zeros((1, booster.model.output_count))
    return method(model, table, margin)


def _predict(
    reading: dict[str, Any], options: dict[str, Any], booster: Booster, table: Any, margin: Any
) -> Any:
    return booster.predict(borrowed_matrix(table, base_margin=margin, **reading), **options)


def _on_part(method: Method, model: Any, part: Part) -> Any:
    with reusing_memory():
        return method(model, part["data"], part.get("base_margin"))


def _on_frame(method: Method, frame: Any, model: Any, base_margin: Any) -> Any:
    with reusing_memory():
        return with_index(method(model, frame, base_margin), frame.index)


def with_index(values: Any, index: Any) -> Any:
    if values.ndim == 1:
        return pandas.Series(values, index, name="prediction")
    return pandas.DataFrame(values, index)
