"""A matrix's values and cuts in the shapes that XGBoost's getters give."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.data.binning.cuts import Cuts
from gpuboost.data.input.tables import SparseTable, Table
from gpuboost.model.schema import Schema
from gpuboost.numerics.threads import pieces


def stored_values(table: SparseTable) -> Any:
    """A CSR matrix of floats, with NaN for each stored entry that is missing."""
    from scipy import sparse  # slow to import

    features, values = table.entries(slice(0, table.row_count))
    shape = table.row_count, table.feature_count
    return sparse.csr_matrix((values, features, table.row_starts), shape)


def sparse_values(table: Table) -> Any:
    """A CSR matrix. A missing value is stored as NaN, since an absent entry is read as 0."""
    from scipy import sparse  # slow to import

    shape = table.row_count, table.feature_count
    stored = table.as_sparse()
    if stored is not None and not np.nan_to_num(stored.absent).any():
        return stored_values(stored).copy()
    host, parts = table.on_host(), [sparse.csr_matrix((0, shape[1]), dtype=table.dtype)]
    for rows in pieces(*shape):
        values = np.empty((len(range(shape[0])[rows]), shape[1]), table.dtype)
        host.fill(values, rows.start)
        cells = tuple(np.indices(values.shape).reshape(2, -1))
        parts.append(sparse.csr_matrix((values.ravel(), cells), values.shape))
    return sparse.vstack(parts, "csr")


def quantile_cuts(schema: Schema, cuts: Cuts) -> tuple[NDArray[np.uint64], NDArray[np.float64]]:
    """Where each feature's values start, and the values: the bounds of its bins, or its codes."""
    of_numbers = (
        np.concatenate([[-np.inf], edges[1:], [np.inf]])
        for edges in np.split(cuts.edges, np.cumsum(cuts.edge_counts)[:-1])
    )
    values = [
        next(of_numbers) if categories is None else np.arange(len(categories), dtype=np.float64)
        for categories in schema.categories
    ]
    return np.cumsum([0, *map(len, values)], dtype=np.uint64), np.concatenate(values)
