"""Noting how a table was given, before reading it makes every container look alike."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.workers import Workers
from gpuboost.data.binning.cuts import Cuts
from gpuboost.data.input.columns import CodedColumn
from gpuboost.data.input.schemas import match_columns
from gpuboost.data.input.source import Source
from gpuboost.data.input.tables import SparseTable
from gpuboost.model.provenance import PLAIN_NUMBERS, Provenance
from gpuboost.model.schema import Schema
from gpuboost.model.xgboost_format import CATEGORY_TYPES

# Text and int64 go unrecorded, so that most containers give the same file.
_RECORDED_TYPES = {PLAIN_NUMBERS, *CATEGORY_TYPES} - {"int64"}


@dataclass(frozen=True, eq=False)
class Given:
    """How the columns of a table or a batch came."""

    names: tuple[str, ...] | None
    column_count: int
    declared: dict[int, tuple[str | None, Sequence[Any]]]  # by column: category type and categories
    has_missing: NDArray[np.bool_] | None  # [columns], if the table is sparse

    @classmethod
    def of(cls, source: Source) -> "Given":
        declared: dict[int, tuple[str | None, Sequence[Any]]] = {}
        for column, coded in source.coded.items():
            declared[column] = coded.category_type, coded.categories if coded.is_declared else ()
        for column, category_type in source.converted.items():
            declared[column] = category_type, ()
        count, has_missing = len(source.types), None
        if isinstance(source.numbers, SparseTable):
            has_missing, is_number = np.empty(count, np.bool_), np.ones(count, np.bool_)
            for column, coded in source.coded.items():
                has_missing[column], is_number[column] = _has_missing(coded), False
            has_missing[is_number] = source.numbers.has_missing()
        return cls(source.names, count, declared, has_missing)

    def conform(self, schema: Schema) -> "Given":
        """With the schema's order of columns."""
        order = match_columns(self.names, self.column_count, schema)
        if isinstance(order, range):
            return replace(self, names=schema.feature_names)
        declared = {new: self.declared[at] for new, at in enumerate(order) if at in self.declared}
        has_missing = None if self.has_missing is None else self.has_missing[list(order)]
        return Given(schema.feature_names, len(order), declared, has_missing)


def provenance_of(
    tables: Sequence[Given], schema: Schema, cuts: Cuts, workers: Workers
) -> Provenance:
    """That of a model trained with these cuts, on all workers' tables."""
    features = schema.number_features
    blurred = frozenset((features[place], at) for place, at in cuts.blurred())
    own = reduce(Provenance.joined, (_of_table(one.conform(schema), schema) for one in tables))
    return replace(reduce(Provenance.joined, workers.gather(own)), blurred=blurred)


def _has_missing(coded: CodedColumn) -> bool:
    return not np.isin(coded.codes, list(coded.used_categories())).all()


def _of_table(given: Given, schema: Schema) -> Provenance:
    unused = {}
    types = {
        feature: str(category_type)
        for feature, (category_type, _) in sorted(given.declared.items())
        if schema.categories[feature] is None and category_type not in (None, PLAIN_NUMBERS)
    }
    for feature, known in schema.category_codes.items():
        category_type, categories = given.declared.get(feature, (None, ()))
        if category_type in _RECORDED_TYPES:
            types[feature] = str(category_type)
        others = [category for category in categories if category not in known]
        plain = CodedColumn(np.arange(len(others)), others).used_categories()
        if new := tuple(plain[at] for at in sorted(plain) if plain[at] not in known):
            unused[feature] = new
    with_missing = () if given.has_missing is None else np.flatnonzero(given.has_missing).tolist()
    return Provenance(
        sparse=given.has_missing is not None,
        sparse_with_missing=frozenset(with_missing),
        category_types=types,
        unused_categories=unused,
    )
