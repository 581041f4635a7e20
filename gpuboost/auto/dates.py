"""The ways to read a date, and the table that shows trees the chosen ones."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.auto.rows import Sample, feature_values
from gpuboost.backends.contracts.workers import ALONE
from gpuboost.backends.select import select_backend
from gpuboost.data.input.tables import ColumnTable, JoinedTable
from gpuboost.data.matrix import DMatrix
from gpuboost.model.calendar import DAY_SECONDS, DAYS, HOUR_SECONDS, HOURS, calendar_of
from gpuboost.model.forest import Forest
from gpuboost.model.model import Model
from gpuboost.model.schema import CATEGORY, DATE, NUMBER, Schema
from gpuboost.params import Params
from gpuboost.params.constraints import monotone_signs

RAW, PARTS, LEFT_OUT = "raw", "calendar parts", "left out"
MIN_HOURS = 3  # local midnight is already two hours of UTC, with summer time
# A part that never comes round again is the raw date in disguise, until it wraps and misleads.
PERIOD_DAYS = {"hour": 1, "weekday": 7, "day of month": 31, "month": 365, "day of year": 365}
MIN_PERIODS = 1.1


def date_options(sample: Sample, params: Params) -> dict[int, tuple[str, ...]]:
    """What to try besides RAW, for each date and for the column that holds the time."""
    schema, signs = sample.schema, _signs(params, sample.schema)
    return {
        feature: (LEFT_OUT, PARTS) if kind == DATE else (LEFT_OUT,)
        for feature, kind in enumerate(schema.feature_types)
        if kind == DATE or (feature == sample.time_feature and kind != CATEGORY)
        if feature not in signs
    }


def _signs(params: Params, schema: Schema) -> dict[int, int]:
    signs = monotone_signs(params.monotone_constraints, schema.feature_names, schema.feature_count)
    return {} if signs is None else {f: sign for f, sign in enumerate(signs.tolist()) if sign}


def with_signs_by_position(params: Params, schema: Schema) -> Params:
    """Constraints in a form that still holds when calendar parts are added to the table."""
    return replace(params, monotone_constraints=tuple(_signs(params, schema).items()))


@dataclass(frozen=True, eq=False)
class View:
    """The table as trees learn from it: a date that is not RAW is blank, and parts come last."""

    sample: Sample
    readings: Mapping[int, str]  # by feature

    @cached_property
    def matrix(self) -> DMatrix:
        source, schema, matrix = self.sample.source, self.sample.schema, self.sample.matrix
        if not self._hidden:
            return matrix
        blank = np.full(source.row_count, np.nan, np.float32)
        made: list[NDArray[Any]] = [blank] * len(self._hidden)
        for feature, table in self._parts:
            codes = calendar_of(self._patterns[feature]).codes(self._seconds[feature])
            made.append(np.where(codes < 0, blank, table[codes]))
        count, added = len(schema.number_features), len(self._parts)
        blanked = [schema.number_features.index(feature) for feature in self._hidden]
        kept = [place for place in range(count) if place not in blanked]
        numbers = JoinedTable(
            [
                (source.numbers.select(np.array(kept, np.int64)), kept),
                (ColumnTable(source.row_count, made), [*blanked, *range(count, count + added)]),
            ]
        )
        names = source.names
        if names is not None:
            longest = max(names, key=len)  # which a part's name must differ from, and from all
            names += tuple(f"{longest} {index}" for index in range(added))
        types = source.types + (NUMBER,) * added
        return matrix.with_source(replace(source, names=names, types=types, numbers=numbers))

    @cached_property
    def schema(self) -> Schema:
        return self.matrix.training_schema()

    def restored(self, model: Model) -> Model:
        """A model of `matrix` as one of the user's table: a part becomes a set of its date."""
        if not self._hidden:
            return model
        own, forest = self.sample.schema, model.forest
        nodes = forest.nodes.copy()
        for index, (feature, _) in enumerate(self._parts):
            tests = nodes["feature"] == own.feature_count + index
            nodes["feature"][tests] = feature
            nodes["category_table"][tests] = len(forest.category_tables) + index
        tables = (*forest.category_tables, *(table for _, table in self._parts))
        types, categories = list(own.feature_types), list(own.categories)
        for feature, pattern in self._patterns.items():
            types[feature], categories[feature] = CATEGORY, calendar_of(pattern).categories
        schema = replace(
            own,
            feature_types=tuple(types),
            categories=tuple(categories),
            new_shares=model.schema.new_shares,
            calendars=tuple(self._patterns.items()),
        )
        forest = Forest(forest.trees, nodes, tables).with_tables_in_order()
        backend = select_backend(model.params.device, model.params.nthread)
        provenance = self.sample.matrix.provenance(backend, own, model.params.max_bin, ALONE)
        return replace(model, forest=forest, schema=schema, provenance=provenance)

    @cached_property
    def _hidden(self) -> list[int]:
        return sorted(feature for feature, reading in self.readings.items() if reading != RAW)

    @cached_property
    def _seconds(self) -> dict[int, NDArray[np.float64]]:
        """The dates that are read as parts."""
        features = (feature for feature in self._hidden if self.readings[feature] == PARTS)
        return {feature: feature_values(self.sample.source, feature) for feature in features}

    @cached_property
    def _patterns(self) -> dict[int, str]:
        patterns = {}
        for feature, seconds in self._seconds.items():
            hours = np.unique(seconds[np.isfinite(seconds)] % DAY_SECONDS // HOUR_SECONDS)
            patterns[feature] = HOURS if len(hours) >= MIN_HOURS else DAYS
        return patterns

    @cached_property
    def _parts(self) -> list[tuple[int, NDArray[np.uint8]]]:
        """For each added column, its date's feature and its value for each category."""
        return [
            (feature, table)
            for feature, pattern in self._patterns.items()
            for part, table in calendar_of(pattern).parts.items()
            if _span_in_days(self._seconds[feature]) > MIN_PERIODS * PERIOD_DAYS[part]
        ]


def _span_in_days(seconds: NDArray[np.float64]) -> float:
    known = seconds[np.isfinite(seconds)]
    return float(np.ptp(known)) / DAY_SECONDS if len(known) else 0.0
