"""Noting how a table was given, before reading it makes every container look alike."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from gpuboost.backends.contracts.workers import Workers
from gpuboost.data.binning.cuts import Cuts
from gpuboost.data.input.columns import Category
from gpuboost.data.input.schemas import match_columns
from gpuboost.data.input.source import Source
from gpuboost.data.input.tables import SparseTable
from gpuboost.model.provenance import PLAIN_NUMBERS, Provenance
from gpuboost.model.schema import CATEGORY, Schema
from gpuboost.model.thresholds import blurred_thresholds
from gpuboost.model.xgboost_format import LEVEL_TYPES

# Text and int64 go unrecorded, so that most containers give the same file.
_RECORDED_TYPES = {PLAIN_NUMBERS, *LEVEL_TYPES} - {"int64"}


@dataclass(frozen=True, eq=False)
class Given:
    """How the columns of a table or a batch came."""

    names: tuple[str, ...] | None
    declared: list[tuple[str | None, Sequence[Any]]]  # each column's level type and levels
    has_missing: list[bool] | None  # for each column, if the table is sparse

    @classmethod
    def of(cls, source: Source) -> "Given":
        declared: list[tuple[str | None, Sequence[Any]]] = [(None, ())] * len(source.types)
        for column, category in source.categories.items():
            declared[column] = category.level_type, category.levels if category.is_declared else ()
        for column, level_type in source.converted.items():
            declared[column] = level_type, ()
        if not isinstance(source.numbers, SparseTable):
            return cls(source.names, declared, None)
        of_numbers = iter(source.numbers.has_missing().tolist())
        has_missing = [
            _has_missing(source.categories[column]) if kind == CATEGORY else next(of_numbers)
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
    blurred = frozenset((features[place], at) for place, at in blurred_thresholds(cuts.edges))
    own = reduce(Provenance.joined, (_of_table(one.conform(schema), schema) for one in tables))
    return replace(reduce(Provenance.joined, workers.gather(own)), blurred=blurred)


def _has_missing(category: Category) -> bool:
    return not np.isin(category.codes, list(category.used_levels())).all()


def _of_table(given: Given, schema: Schema) -> Provenance:
    unused = {}
    types = {
        feature: str(given.declared[feature][0])
        for feature in schema.number_features
        if given.declared[feature][0] not in (None, PLAIN_NUMBERS)
    }
    for feature, known in schema.level_codes.items():
        level_type, levels = given.declared[feature]
        if level_type in _RECORDED_TYPES:
            types[feature] = str(level_type)
        others = [level for level in levels if level not in known]
        plain = Category(np.arange(len(others)), others).used_levels()
        if new := tuple(plain[at] for at in sorted(plain) if plain[at] not in known):
            unused[feature] = new
    return Provenance(
        sparse=given.has_missing is not None,
        sparse_with_missing=frozenset(np.flatnonzero(given.has_missing or ()).tolist()),
        level_types=types,
        unused_levels=unused,
    )
