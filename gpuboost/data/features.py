"""The one path from a user's table to the features that a model reads."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from gpuboost.backends.contracts.features import FeatureChunk
from gpuboost.backends.protocol import Backend
from gpuboost.data.containers import read_source
from gpuboost.data.matrix import DMatrix
from gpuboost.data.tables import DenseTable, Table
from gpuboost.model.schema import Schema


def open_table(data: Any, schema: Schema, missing: float | None = math.nan) -> Table:
    """Any container or matrix, with the schema's order of columns and its category codes."""
    if (
        type(data) is np.ndarray
        and data.shape[1:] == (schema.feature_count,)
        and data.dtype.kind == "f"
        and not schema.category_features
        and missing is not None
    ):
        return DenseTable(data, missing)  # a single row cannot afford the general way
    source = data.source if isinstance(data, DMatrix) else read_source(data, missing)
    return source.conform(schema).table()


def feature_chunks(
    data: Any, backend: Backend, schema: Schema, missing: float | None = math.nan
) -> Iterator[FeatureChunk]:
    return open_table(data, schema, missing).chunks(backend)
