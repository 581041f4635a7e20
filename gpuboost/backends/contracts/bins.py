"""Binned training data, a byte per row and column, and how raw values become it."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntFlag
from functools import cached_property
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.entries import Entries
from gpuboost.backends.contracts.features import DeviceCells, FeatureChunk, HostRows, SparseRows
from gpuboost.backends.contracts.memory import Array
from gpuboost.model.forest import starts_of

MISSING_BIN = 0
FREE_CATEGORIES = 4  # their sets are fewer than a number's thresholds, so they have no price
ANY_FOLD = -1
COLUMN_BINS = 256
TILE_COLUMNS = 32  # one memory sector per row, and one shared-memory bank per column

# One sort key holds a feature, a 32-bit value and a fixed-point weight.
MAX_SAMPLE_FEATURES = 1 << 12
MAX_WEIGHT = (1 << 20) - 1
UNIT_WEIGHT = 1 << 10
CAP_REFINEMENTS = 3


def tile_width(column_count: int) -> int:
    """The bytes of a row in a tile. A narrow table's only tile is not padded to a whole sector."""
    return 8 if column_count <= 8 else 16 if column_count <= 16 else TILE_COLUMNS


def tiled_row_bytes(column_count: int) -> int:
    return max(-(-column_count // TILE_COLUMNS), 1) * tile_width(column_count)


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
    cuts: NDArray[np.float64]  # column by column, the `bin_count - 2` thresholds between its bins
    # [columns] index into `category_tables`, or -1 for a column of numbers
    category_table: NDArray[np.int32]
    category_tables: tuple[NDArray[np.uint8], ...]  # each [categories]: the bin of every category
    unordered: NDArray[np.bool_]  # [columns] split into any two sets of bins, not at a threshold
    # [columns] if unordered: the share of the full price in gain that its sets pay
    set_price: NDArray[np.float32]
    # [columns] the only fold that may split on the column, or ANY_FOLD. A column made from labels,
    # or cut for a drifting feature, belongs to the fold whose training rows made it.
    fold: NDArray[np.int32]

    @property
    def column_count(self) -> int:
        return len(self.feature)

    @property
    def tile_count(self) -> int:
        return -(-self.column_count // TILE_COLUMNS)

    @property
    def tile_width(self) -> int:
        return tile_width(self.column_count)

    @cached_property
    def by_rank(self) -> NDArray[np.intp]:
        """The columns in the order of their features, which is the order that breaks ties."""
        return self.feature.argsort(kind="stable")

    @cached_property
    def cut_starts(self) -> NDArray[np.int64]:
        """[columns + 1]: where each column's `cuts` start."""
        return starts_of(self.bin_count - 2)

    def threshold_after(
        self, columns: NDArray[np.integer], bins: NDArray[np.integer]
    ) -> NDArray[np.float64]:
        """A number is in bins 1..b of a column exactly when it is below the threshold after b.

        That is -inf after MISSING_BIN, and from the last bin on NaN, which no number reaches.
        """
        columns, bins = np.broadcast_arrays(columns, bins)
        thresholds = np.where(bins == MISSING_BIN, -np.inf, np.nan)
        is_cut = (bins != MISSING_BIN) & (bins < self.bin_count[columns] - 1)
        thresholds[is_cut] = self.cuts[self.cut_starts[columns[is_cut]] + bins[is_cut] - 1]
        return thresholds

    @cached_property
    def thresholds(self) -> NDArray[np.float64]:
        """[columns, 256]: `threshold_after` every bin. Too large for a wide sparse table."""
        thresholds = np.full((self.column_count, COLUMN_BINS), np.nan)
        thresholds[:, MISSING_BIN] = -np.inf
        thresholds[:, 1:][np.arange(2, COLUMN_BINS + 1) < self.bin_count[:, None]] = self.cuts
        return thresholds


@dataclass(frozen=True, eq=False)
class BinPage:
    """The bins of consecutive rows, in the layouts that the backend reads."""

    first_row: int  # among this worker's rows
    row_count: int
    # uint8 [tiles, rows, tile width], padded with MISSING_BIN. Only on a GPU.
    tiles: Array | None
    # uint8 [columns, rows]. Always there on the CPU; on a GPU an optional copy for faster routing.
    columns: Array | None
    entries: Entries | None = None  # of a sparse table, which has neither of the others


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


class Found(IntFlag):
    """The kinds of value seen in an array."""

    NON_FINITE = 1
    NEGATIVE = 2
    ZERO = 4
    POSITIVE = 8


@dataclass(frozen=True, eq=False)
class Watch:
    """Where to look for *missed values*: values of few-valued features that the sample missed.

    A value is missed in a column if start <= value, not value >= stop, and it is not the lower
    edge of its bin. So a `start` of NaN watches nothing, and a `stop` of NaN has no end.
    """

    start: NDArray[np.float64]  # [columns]
    stop: NDArray[np.float64]  # [columns]
    lowest: NDArray[np.float64]  # [columns] the lower edge of bin 1; NaN if no value is known
    weights: Array | None  # float64 [rows]: a row of weight zero has no missed values
    capacity: int  # how many missed values there is room for


@dataclass(frozen=True, eq=False)
class MissedValues:
    count: int  # more than the arrays hold, if the watch had no room for them all
    columns: NDArray[np.int32]  # in any order, with repeats
    values: NDArray[np.float64]


class Binner(Protocol):
    """Bins chunks by the thresholds of one layout."""

    def write(self, chunk: FeatureChunk, page: BinPage, first_row: int) -> None:
        """Fill the rows of `page` from this worker's row `first_row` on, in each of its layouts."""

    def missed_values(self) -> MissedValues:
        """Those of all chunks so far. Only for a binner with a watch."""


class Binning(Protocol):
    def stream(self, table: HostRows, whole: bool = False) -> Iterator[FeatureChunk]:
        """A host table on the backend: in bounded chunks, or if `whole` in one, which lasts."""

    def expand(self, table: SparseRows, whole: bool = False) -> Iterator[FeatureChunk]:
        """As `stream`, with the absent entries filled in on the backend."""

    def gather(self, cells: DeviceCells, whole: bool = False) -> Iterator[FeatureChunk]:
        """As `stream`, with no copy of floats that can be read where they lie. GPU only."""

    def widen(self, chunk: FeatureChunk, out: Array, found: Array) -> None:
        """Copy into float64 `out` [features, all rows], and add to the `Found` in int32 [1]."""

    def select_edges(
        self, sample: FeatureChunk, fixed_weights: NDArray[np.int32] | None, bin_count: int
    ) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
        """The lowest sampled value of each bin, and each feature's number of distinct values.

        Edges are [features, bin_count], ascending, with NaN for bins left unused. With enough
        bins each distinct value has one. Otherwise bins hold equal weights, after the weight of a
        frequent value is capped at about one bin's worth. A row's weight is UNIT_WEIGHT by default.
        """

    def binner(self, layout: BinLayout, row_count: int, watch: Watch | None = None) -> Binner:
        """A binner that will see `row_count` rows in all. Every column must be one of numbers."""

    def place(self, columns: NDArray[np.uint8], page: BinPage) -> None:
        """Fill each layout of `page` from host bins [columns, rows]."""


def bin_starts(fixed_weights: NDArray[np.int64], bin_count: int) -> NDArray[np.intp]:
    """Which of these runs of equal values begin a bin."""
    total = int(fixed_weights.sum())
    cap = -(-total // bin_count)
    for _ in range(CAP_REFINEMENTS):
        heavy = fixed_weights[fixed_weights >= cap]
        if not len(heavy):
            break
        cap = -(-(total - int(heavy.sum())) // (bin_count - len(heavy)))
    through = np.cumsum(np.minimum(fixed_weights, cap))
    # A run is in bin `weight before it * bin_count // all weight`.
    weight_before_bin = -(-np.arange(1, bin_count) * through[-1] // bin_count)
    starts = np.searchsorted(through, weight_before_bin) + 1
    return np.unique(np.append(starts[starts < len(fixed_weights)], 0))
