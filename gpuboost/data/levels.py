"""How each category becomes columns of bins."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.targets import Targets
from gpuboost.backends.contracts.workers import Workers
from gpuboost.backends.protocol import Backend
from gpuboost.data.columns import NO_LEVEL, Category
from gpuboost.model.schema import Schema
from gpuboost.params import Params


@dataclass(frozen=True, eq=False)
class CrossFit:
    """Tables for the training rows, none of which has seen the labels of the rows that use it."""

    tables: NDArray[np.uint8]  # [parts, levels]
    part_of_row: NDArray[np.uint8]


@dataclass(frozen=True, eq=False)
class LevelColumn:
    feature: int
    table: NDArray[np.uint8]  # [levels]: the bin of each level
    bin_count: int
    unordered: bool = False
    cross_fit: CrossFit | None = None

    def training_tables(self) -> NDArray[np.uint8]:
        """The bin of each of `training_codes`."""
        return self.table if self.cross_fit is None else self.cross_fit.tables.ravel()

    def training_codes(self, codes: NDArray[np.integer]) -> NDArray[np.integer]:
        if self.cross_fit is None:
            return codes
        crossed = self.cross_fit.part_of_row * np.int32(len(self.table)) + codes
        crossed[codes == NO_LEVEL] = NO_LEVEL
        return crossed

    def repeated(self, table: NDArray[np.uint8]) -> NDArray[np.uint8]:
        """Another table of this feature, as it is, for each of `training_codes`."""
        assert self.cross_fit is not None
        tables = np.zeros_like(self.cross_fit.tables)
        tables[:, : len(table)] = table[: len(self.table)]
        return tables.ravel()


def level_columns(
    backend: Backend,
    categories: dict[int, Category],
    schema: Schema,
    params: Params,
    targets: Targets,
    workers: Workers,
) -> list[LevelColumn]:
    columns = []
    for feature, category in categories.items():
        count = len(category.levels) + schema.xgboost_rules
        bins = min(max(count, 1), 255)
        table = (np.arange(count) * bins // max(count, 1) + 1).astype(np.uint8)
        columns.append(LevelColumn(feature, table, bins + 1))
    return columns
