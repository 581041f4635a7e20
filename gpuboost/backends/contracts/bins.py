"""Binned training data: a byte per row and column."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.memory import Array

MISSING_BIN = 0
ANY_FOLD = -1
COLUMN_BINS = 256
TILE_COLUMNS = 32  # one memory sector per row, and one shared-memory bank per column


@dataclass(frozen=True, eq=False)
class BinLayout:
    """What the bytes of each column mean. It is the same on every backend and worker.

    A feature has one column or more: one with over 254 cuts spreads them, in ascending runs, over
    several columns, so that no kernel needs a wider type. Columns are sorted stably by falling
    `bin_count`, which gives tiles of few-valued columns short histograms. There is at least one.
    """

    feature_count: int
    feature: NDArray[np.int32]  # [columns]
    bin_count: NDArray[np.int32]  # [columns] bins in use, MISSING_BIN included; 2 to 256
    # [columns, 256]: a number x is in bins 1..b exactly when x < thresholds[column, b].
    # Entry 0 is -inf; entries from bin_count - 1 on are NaN, which no number reaches.
    thresholds: NDArray[np.float64]
    # [columns] index into `category_tables`, or -1 for a column of numbers
    category_table: NDArray[np.int32]
    category_tables: tuple[NDArray[np.uint8], ...]  # each [categories]: the bin of every category
    unordered: NDArray[np.bool_]  # [columns] split into any two sets of bins, not at a threshold
    # [columns] if unordered: each further bin has a price in gain
    free_categories: NDArray[np.int32]
    # [columns] the only fold that may split on the column, or ANY_FOLD. A column made from labels
    # belongs to the fold whose training rows they are.
    fold: NDArray[np.int32]

    @property
    def column_count(self) -> int:
        return len(self.feature)

    @property
    def tile_count(self) -> int:
        return -(-self.column_count // TILE_COLUMNS)


@dataclass(frozen=True, eq=False)
class BinPage:
    """The bins of consecutive rows, in the layouts that the backend reads."""

    first_row: int  # among this worker's rows
    row_count: int
    # uint8 [tiles, rows, 32], padded with MISSING_BIN. Always there on a GPU, never on the CPU.
    tiles: Array | None
    # uint8 [columns, rows]. Always there on the CPU; on a GPU an optional copy for faster routing.
    columns: Array | None


class Bins(Protocol):
    """All of one worker's binned rows."""

    @property
    def layout(self) -> BinLayout: ...

    @property
    def row_count(self) -> int: ...

    @property
    def resident(self) -> bool:
        """Whether `pages` yields one page, always the same, with no transfer."""

    def pages(self) -> Iterator[BinPage]:
        """The rows in order. A page is valid for work enqueued before the next is taken."""
