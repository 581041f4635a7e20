"""Noting how a table was given, before reading it makes every container look alike."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from gpuboost.backends.contracts.workers import Workers
from gpuboost.data.binning.cuts import Cuts
from gpuboost.data.input.columns import CodedColumn
from gpuboost.data.input.schemas import match_columns
from gpuboost.data.input.source import Source
from gpuboost.data.input.tables import SparseTable
from gpuboost.model.provenance import PLAIN_NUMBERS, Provenance
from gpuboost.model.schema import CATEGORY, Schema
from gpuboost.model.xgboost_format import CATEGORY_TYPES

# Text and int64 go unrecorded, so that most containers give the same file.
_RECORDED_TYPES = {PLAIN_NUMBERS, *CATEGORY_TYPES} - {"int64"}


@dataclass(frozen=True, eq=False)
class Given:
    """How the columns of a table or a batch came."""

    names: tuple[str, ...] | None
    declared: list[tuple[str | None, Sequence[Any]]]  # each column's category type and categories
    has_missing: list[bool] | None  # for each column, if the table is sparse

    @classmethod
    def of(cls, source: Source) -> "Given":
        declared: list[tuple[str | None, Sequence[Any]]] = [(None, ())] * len(source.types)
        for column, coded in source.coded.items():
            declared[column] = coded.category_type, coded.categories if coded.is_declared else ()
        for column, category_type in source.converted.items():
            declared[column] = category_type, ()
        if not isinstance(source.numbers, SparseTable):
            return cls(source.names, declared, None)
        of_numbers = iter(source.numbers.has_missing().tolist())
        has_missing = [
            _has_missing(source.coded[column]) if kind == CATEGORY else next(of_numbers)
            for column, kind in enumerate(source.types)
        ]
        return cls(source.names, declared, has_missing)

    def conform(self, schema: Schema) -> "Given":
        """With the schema's order of columns."""
        order = match_columns(self.names, len(self.declared), schema)
        has_missing = self.has_missing and [self.has_missing[column] for column in order]
        return Given(schema.feature_names, [self.declared[at] for at in order], has_missing)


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
        feature: str(given.declared[feature][0])
        for feature in schema.number_features
        if given.declared[feature][0] not in (None, PLAIN_NUMBERS)
    }
    for feature, known in schema.category_codes.items():
        category_type, categories = given.declared[feature]
        if category_type in _RECORDED_TYPES:
            types[feature] = str(category_type)
        others = [category for category in categories if category not in known]
        plain = CodedColumn(np.arange(len(others)), others).used_categories()
        if new := tuple(plain[at] for at in sorted(plain) if plain[at] not in known):
            unused[feature] = new
    return Provenance(
        sparse=given.has_missing is not None,
        sparse_with_missing=frozenset(np.flatnonzero(given.has_missing or ()).tolist()),
        category_types=types,
        unused_categories=unused,
    )
