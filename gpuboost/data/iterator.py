"""Tables that come a batch at a time, and are never whole in memory."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpuboost.data.binning.binned import Batches
from gpuboost.data.input.columns import CodedColumn
from gpuboost.data.input.containers import read_source
from gpuboost.data.input.fields import host_vector
from gpuboost.data.input.limits import check_shape
from gpuboost.data.input.provenance import Given
from gpuboost.data.input.schemas import merge_schemas
from gpuboost.data.input.source import Source
from gpuboost.data.input.tables import Table
from gpuboost.data.row_info import FIELDS, RowInfo, join_row_info
from gpuboost.model.schema import Schema

FINGERPRINT_CELLS = 1 << 16


class DataIter(ABC):
    """A table in batches, for `QuantileDMatrix`. Every pass must give the same batches.

    The arguments are XGBoost's, for its cache of pages on disk, and have no effect.
    """

    def __init__(
        self,
        cache_prefix: str | None = None,
        release_data: bool = True,
        *,
        on_host: bool = True,
        min_cache_page_bytes: int | None = None,
    ) -> None:
        self.cache_prefix = cache_prefix

    @abstractmethod
    def reset(self) -> None:
        """Go back to the first batch."""

    @abstractmethod
    def next(self, input_data: Any) -> bool:
        """Call `input_data(data=..., label=...)` with a batch and return True, or return False.

        It also takes weight, base_margin, group, qid, feature_names and feature_types.
        """


@dataclass(frozen=True, eq=False)
class _Batch:
    data: Any
    label: Any = None
    weight: Any = None
    base_margin: Any = None
    group: Any = None
    qid: Any = None
    feature_names: Any = None
    feature_types: Any = None
    label_lower_bound: Any = None
    label_upper_bound: Any = None


class Stream:
    """An iterator's table. The first pass finds its schema, and keeps all but its features."""

    def __init__(
        self, iterator: DataIter, missing: float | None, feature_names: Any, feature_types: Any
    ) -> None:
        self._iterator, self._missing = iterator, missing
        self._names, self._types = feature_names, feature_types
        self._fingerprints: list[tuple[int, int]] = []
        self._codes: list[dict[int, CodedColumn]] | None = None
        self.device: str | None = None
        self.given: list[Given] = []
        self.marked: set[int] = set()
        schemas: list[Schema] = []
        infos: list[RowInfo] = []
        ids = []
        for batch, source in self._pass():
            self._fingerprints.append(_fingerprint(source))
            self.device = source.numbers.device
            self.given.append(Given.of(source))
            self.marked |= source.marked
            check_shape(sum(info.row_count for info in infos) + source.row_count, 1)
            schemas = [merge_schemas([*schemas, source.schema])]
            fields = {name: getattr(batch, name) for name in FIELDS}
            infos.append(RowInfo(source.row_count).updated(batch.group, batch.qid, **fields))
            infos[-1].settle()
            if batch.qid is not None:
                ids.append(np.array(host_vector(batch.qid)).ravel())
        if not infos:
            raise ValueError("The iterator gave no batches.")
        self.schema = schemas[0]
        self.info = join_row_info(infos, np.concatenate(ids) if ids else None)

    def numbers(self, schema: Schema) -> Batches:
        return Batches(self.info.row_count, len(schema.number_features), lambda: self._read(schema))

    def coded(self, schema: Schema) -> dict[int, CodedColumn]:
        """Codes take a few bytes a row, so they are kept from whichever pass came first."""
        if self._codes is None and schema.category_features:
            for _ in self._read(schema):
                pass
        batches = self._codes or [{}]
        return {
            feature: replace(first, stored=np.concatenate([b[feature].codes for b in batches]))
            for feature, first in batches[0].items()
        }

    def _read(self, schema: Schema) -> Iterator[Table]:
        codes: list[dict[int, CodedColumn]] = []
        for index, (_, source) in enumerate(self._pass()):
            if self._fingerprints[index : index + 1] != [_fingerprint(source)]:
                raise _changed(f"batch {index} is not what it was")
            conformed = source.conform(schema)
            kept = conformed.coded if self._codes is None else {}
            codes.append({f: replace(c, stored=c.codes.copy()) for f, c in kept.items()})
            yield conformed.numbers
        if len(codes) < len(self._fingerprints):
            raise _changed(f"it gave {len(self._fingerprints)} batches, and then {len(codes)}")
        self._codes = self._codes or codes

    def _pass(self) -> Iterator[tuple[_Batch, Source]]:
        given: list[_Batch] = []

        def input_data(*, data: Any, **fields: Any) -> None:
            given.append(_Batch(data, **fields))

        self._iterator.reset()
        while self._iterator.next(input_data):
            if len(given) != 1:
                raise ValueError("DataIter.next must call input_data once before returning True.")
            batch = given.pop()
            source = read_source(batch.data, self._missing)
            names = self._names if batch.feature_names is None else batch.feature_names
            types = self._types if batch.feature_types is None else batch.feature_types
            source = source if names is None else source.renamed(names)
            yield batch, source if types is None else source.retyped(types)
            del batch, source  # before the next one is loaded
        if given:
            raise ValueError("DataIter.next gave a batch but did not return True.")
        self._iterator.reset()


def _fingerprint(source: Source) -> tuple[int, int]:
    """The row count, and a checksum of evenly spaced rows."""
    step = max(1, source.row_count * len(source.types) // FINGERPRINT_CELLS)
    some = source.take(np.arange(0, source.row_count, step))
    values = some.conform(some.schema).table().to_numpy()
    checksum = zlib.crc32(repr(some.schema.categories).encode())
    return source.row_count, zlib.crc32(values.tobytes(), checksum)


def _changed(how: str) -> ValueError:
    return ValueError(
        f"The iterator changed between passes: {how}. After reset, it must give the same "
        "batches in the same order."
    )
