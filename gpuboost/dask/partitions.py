"""Dask collections as runs of rows, and how those are shared out among workers."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any, TypeAlias

import dask
import dask.array as da
import dask.dataframe as dd
from distributed import Client, get_client

from gpuboost.data.input.fields import host_vector

Part: TypeAlias = dict[str, Any]  # the same rows of "data", "label" and so on, in memory


def usable_client(client: Client | None) -> Client:
    client = get_client() if client is None else client
    if not isinstance(client, Client):
        raise TypeError(f"The first argument must be a Dask Client, not {type(client).__name__}.")
    if client.asynchronous:
        raise ValueError("gpuboost does not implement asynchronous Dask clients.")
    return client


def delayed_parts(collections: Mapping[str, Any]) -> list[Any]:
    """A delayed `Part` for each partition of "data". Other arrays are cut where it is."""
    data, pieces = collections["data"], {}
    for name, collection in collections.items():
        if collection is not None or name == "data":
            pieces[name] = _pieces(name, collection, data)
            if len(pieces[name]) != len(pieces["data"]):
                raise ValueError(
                    f"{name} has {len(pieces[name])} partitions, but the data has "
                    f"{len(pieces['data'])}. Partition them alike."
                )
    return [
        dask.delayed(_joined)(tuple(pieces), *values)
        for values in zip(*pieces.values(), strict=True)
    ]


def _pieces(name: str, collection: Any, data: Any) -> list[Any]:
    if isinstance(collection, dd.DataFrame | dd.Series):
        # The optimiser may merge the partitions of a narrow selection, and not those of a wide one.
        return list(collection.to_delayed(optimize_graph=False))
    if not isinstance(collection, da.Array):
        raise TypeError(
            f"{name} must be a Dask array, frame or series, not {type(collection).__name__}."
        )
    chunks: dict[int, Any] = dict.fromkeys(range(1, collection.ndim), -1)
    if isinstance(data, da.Array) and data.shape[0] == collection.shape[0]:  # NaN if unknown
        chunks[0] = data.chunks[0]
    return list(collection.rechunk(chunks).to_delayed().ravel())


def _joined(names: Sequence[str], *values: Any) -> Part:
    part = dict(zip(names, values, strict=True))
    for name, value in part.items():
        if value.shape[0] != part["data"].shape[0]:
            raise ValueError(
                f"A partition of {name} has {value.shape[0]:,} rows, but that of the data has "
                f"{part['data'].shape[0]:,}. Partition them alike."
            )
    return part


def without_rows(part: Part) -> Part:
    by_position = {
        name: value.iloc if hasattr(value, "iloc") else value for name, value in part.items()
    }
    return {name: rows[:0].copy() for name, rows in by_position.items()}


@dataclass(frozen=True)
class Extent:
    """What the client knows of a partition."""

    row_count: int
    end_queries: tuple[Any, Any] | None  # those of its first row and its last

    @classmethod
    def of(cls, part: Part) -> "Extent":
        row_count = part["data"].shape[0]
        if "qid" not in part or not row_count:
            return cls(row_count, None)
        queries = host_vector(part["qid"]).ravel()
        return cls(row_count, (queries[0], queries[-1]))


def even_runs(extents: Sequence[Extent], most: int) -> list[slice]:
    """Up to `most` runs of partitions, with about as many rows each, that cut no query in two."""
    starts = list(accumulate((extent.row_count for extent in extents), initial=0))
    allowed = [
        index + 1
        for index, (before, after) in enumerate(pairwise(extents))
        if not (before.end_queries and after.end_queries)
        or before.end_queries[1] != after.end_queries[0]
    ]
    count, cuts, low = min(most, len(allowed) + 1), [], 0
    for run in range(1, count):
        high = len(allowed) - (count - 1 - run)  # leaves a cut for each later run
        ideal = starts[-1] * run / count
        above = bisect_left(allowed, ideal, low, high - 1, key=starts.__getitem__)
        near = min(above, max(above - 1, low), key=lambda at: abs(starts[allowed[at]] - ideal))
        cuts.append(allowed[near])
        low = near + 1
    return [slice(*ends) for ends in pairwise([0, *cuts, len(extents)])]
