"""What is done for each row of a categorical column. The host keeps what is done per category.

*Codes* are int8, int16 or int32 [rows]: a category's position, or NO_CATEGORY.
*Draws* are uint8 [rows]: a random number below DRAWS, or DRAWS for a row outside the fold.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.bins import BinPage
from gpuboost.backends.contracts.features import FeatureChunk
from gpuboost.backends.contracts.memory import Array

NO_CATEGORY = -1
DRAWS = 100
ROW_WEIGHT = 1 << 10  # the fixed-point weight of a row's worth of evidence


@dataclass(frozen=True)
class Outcome:
    """A whole number for each row, made from one target's labels."""

    target: int = 0
    of_class: int = -1  # if not negative, a label counts as 1 if it is this class, and else as 0
    digit: int = -1  # if not negative, a label counts as this binary digit of its class
    low: float = 0.0
    high: float = 0.0
    scale: float = 0.0

    def unscaled(self, labels: NDArray[np.float64]) -> NDArray[np.float64]:
        """`labels` is [targets, rows]."""
        values: NDArray[np.float64] = labels[self.target]
        if self.of_class >= 0:
            values = (values == self.of_class).astype(np.float64)
        elif self.digit >= 0:
            values = (values.astype(np.int64) >> self.digit & 1).astype(np.float64)
        return values

    def of(self, labels: NDArray[np.float64]) -> NDArray[np.int64]:
        values = self.unscaled(labels).clip(self.low, self.high)
        values -= self.low
        values *= self.scale
        whole: NDArray[np.int64] = np.rint(values, out=values).astype(np.int64)
        return whole


@dataclass(frozen=True, eq=False)
class CodedFeature:
    feature: int
    codes: Array
    floats: NDArray[Any]  # what trees read for each code, and last for NO_CATEGORY


@dataclass(frozen=True, eq=False)
class Sums:
    by_category: NDArray[np.int64]  # [weights + amounts, parts, 1 + categories]: NO_CATEGORY first
    squares: list[int]  # of each amount times its outcome, over the rows that have a category


class CategoryRows(Protocol):
    def look_up(
        self,
        codes: Array,
        table: NDArray[Any],
        out: Array,
        draws: Array | None = None,
        starts: NDArray[np.int32] | None = None,
    ) -> None:
        """Write each code's entry of a host table, whose last entry is for NO_CATEGORY.

        With `draws`, a row reads the table from `starts[its draw]` on. A start of NO_CATEGORY
        hides the row's category.
        """

    def take(self, arrays: Sequence[Array], rows: NDArray[np.int64]) -> list[Array]:
        """`array[..., rows]` of each."""

    def amounts(self, labels: Array, outcome: Outcome, fixed_weights: Array | None) -> Array:
        """uint32 [rows]: the outcome times the row's uint32 weight, by default ROW_WEIGHT."""

    def add_entries(
        self, bins: Array, table: NDArray[np.uint32], fixed_weights: Array | None, amounts: Array
    ) -> None:
        """Add each row's entry of a host table to its amount, weighted as in `amounts`."""

    def sums(
        self,
        codes: Array,
        category_count: int,
        draws: Array | None = None,
        parts: int = 1,
        weights: Sequence[Array | None] = (None,),
        amounts: Sequence[Array] = (),
    ) -> Sums:
        """Over the fold's rows. A row's part is its draw modulo `parts`.

        A weight of None counts the rows. `amounts` are outcomes of up to 2^14, times the first
        of `weights`, or times ROW_WEIGHT if that is None.
        """

    def hash_column(self, column: Array, hashes: Array) -> None:
        """Mix uint8 or uint32 [rows] into uint64 [rows], as `mix_hashes` does."""

    def draw(self, keys: Array | None, first_key: int, outside: Array | None, out: Array) -> None:
        """The draw of each uint64 key. Without `keys`, they count up from `first_key`.

        `outside` is 0 for the fold's rows, and DRAWS for the others.
        """


class GpuCategoryRows(CategoryRows, Protocol):
    """What keeps a table from passing through the host."""

    def join(
        self,
        numbers: Iterable[FeatureChunk],
        coded: Sequence[CodedFeature],
        feature_count: int,
        whole: bool,
    ) -> Iterator[FeatureChunk]:
        """Chunks of all features; `numbers` holds those that are not `coded`, if there are any."""

    def code_values(self, column: FeatureChunk) -> tuple[Array, NDArray[np.float64]]:
        """Codes for a chunk of one feature, and its distinct values in ascending order."""

    def fill_tiles(self, page: BinPage) -> None:
        """From the page's column copy."""


def crossed_codes(codes: NDArray[np.integer], starts: NDArray[np.int32]) -> NDArray[np.integer]:
    """The entry that `look_up` reads for each row, given the row's start."""
    crossed: NDArray[np.integer] = starts + codes
    crossed[(codes == NO_CATEGORY) | (starts == NO_CATEGORY)] = NO_CATEGORY
    return crossed


def mix_hashes(hashes: NDArray[np.uint64], bits: NDArray[Any]) -> None:
    """Make each row's hash depend on one more unsigned value."""
    hashes += bits
    hashes ^= hashes >> 32
    hashes *= 0x9E3779B97F4A7C15
    hashes ^= hashes >> 29
