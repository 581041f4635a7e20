"""Lazy predictions, partition by partition."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
from dask.dataframe.utils import meta_frame_constructor, meta_series_constructor
from distributed import Client, Future

from gpuboost.booster import Booster
from gpuboost.dask.matrix import DaskDMatrix
from gpuboost.dask.partitions import Part, delayed_parts, usable_client
from gpuboost.data.matrix import borrowed_matrix

# Takes a Booster, a table in memory, and its base margin or None.
Method: TypeAlias = Callable[[Booster, Any, Any], Any]


def predict(
    client: Client | None,
    model: Any,
    data: Any,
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
    return map_rows(client, _booster(model), partial(_predict, reading, options), data)


def inplace_predict(
    client: Client | None,
    model: Any,
    data: Any,
    iteration_range: tuple[int, int] = (0, 0),
    predict_type: str = "value",
    missing: float = np.nan,
    validate_features: bool = True,
    base_margin: Any = None,
    strict_shape: bool = False,
) -> Any:
    """As `Booster.inplace_predict`, for a Dask array or frame. See `predict`."""

    def method(booster: Booster, table: Any, margin: Any) -> Any:
        return booster.inplace_predict(
            table,
            iteration_range=iteration_range,
            predict_type=predict_type,
            missing=missing,
            validate_features=validate_features,
            base_margin=margin,
            strict_shape=strict_shape,
        )

    return map_rows(client, _booster(model), method, data, base_margin)


def map_rows(
    client: Client | None,
    booster: Booster,
    method: Method,
    data: Any,
    base_margin: Any = None,
) -> Any:
    """The results of `method` on each partition, one below another."""
    example = _example(booster, method)
    shared = usable_client(client).scatter(booster, broadcast=True, hash=False)
    is_aligned = base_margin is None or isinstance(base_margin, dd.DataFrame | dd.Series)
    if isinstance(data, dd.DataFrame) and is_aligned and example.ndim <= 2:
        meta = with_index(example[:0], data._meta)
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


def on_cpu(booster: Booster) -> Booster:
    """For the little that the client computes: it need not have the workers' GPUs."""
    model = booster.model
    return Booster.from_model(replace(model, params=replace(model.params, device="cpu")))


def _example(booster: Booster, method: Method) -> Any:
    """The result for a row of missing values, which shows its shape and type, and bad options."""
    table = np.full((1, booster.num_features()), np.nan)
    margin = np.zeros((1, booster.model.output_count))
    return method(on_cpu(booster), table, margin)


def _predict(
    reading: dict[str, Any], options: dict[str, Any], booster: Booster, table: Any, margin: Any
) -> Any:
    return booster.predict(borrowed_matrix(table, base_margin=margin, **reading), **options)


def _on_part(method: Method, booster: Booster, part: Part) -> Any:
    return method(booster, part["data"], part.get("base_margin"))


def _on_frame(method: Method, frame: Any, booster: Booster, base_margin: Any) -> Any:
    return with_index(method(booster, frame, base_margin), frame)


def with_index(values: Any, like: Any) -> Any:
    """A series or a frame with the index of `like`, and of its library: pandas or cuDF."""
    if values.ndim == 1:
        return meta_series_constructor(like)(values, index=like.index, name="prediction")
    return meta_frame_constructor(like)(values, index=like.index)
