"""Rows ranked within their queries: LambdaMART's gradients, and scores per query.

As in XGBoost, margins and gains are narrowed to float32 first. For gradients, equal margins rank in
the order of their rows; a score is the mean over all their orders.
Pair gradients are summed in fixed point, so the order of pairs cannot matter.
"""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.memory import Array


class QueryScore(IntEnum):
    """Each is measured on the model's ranking and divided by its value on the best one."""

    DISCOUNTED_GAIN = 0
    PRECISION_AT_HITS = 1
    ROC_AREA = 2
    PRECISION_AREA = 3
    PRECISION = 4  # hits above the cutoff, where the best is a hit at every rank


@dataclass(frozen=True, eq=False)
class Queries:
    """Host arrays that put the rows of one member at consecutive positions, query by query."""

    starts: NDArray[np.int32]  # [queries + 1] positions; no query is empty
    rows: NDArray[np.int32] | None  # [positions] rising within a query; None if position is row

    @property
    def count(self) -> int:
        return len(self.starts) - 1

    @property
    def size(self) -> int:
        return int(self.starts[-1])

    @property
    def first_rows(self) -> NDArray[np.int32]:
        return self.starts[:-1] if self.rows is None else self.rows[self.starts[:-1]]

    def lengths_within(self, cutoff: int) -> NDArray[np.float64]:
        return np.minimum(np.diff(self.starts), cutoff, dtype=np.float64)

    @cached_property
    def longest(self) -> int:
        return int(np.diff(self.starts).max(initial=0))


@dataclass(frozen=True, eq=False)
class Relevance:
    score: QueryScore
    cutoff: int  # ranks from here on are not scored
    exponential: bool  # a label's gain is 2^label - 1, not the label itself
    discounts: NDArray[np.float64]  # host [ranks of the longest query]


@dataclass(frozen=True)
class Pairing:
    """Which pairs of rows with different gains push each other, and how hard."""

    # Sampled: each row draws `count` partners. Otherwise: all pairs with a row in the top `count`.
    sampled: bool
    count: int
    weigh_by_gain: bool  # by the change in NDCG that a swap would make
    divide_by_distance: bool  # between the two margins
    normalise: bool  # by the query's total push, or by `count` if sampled
    factor: float  # multiplies every gradient and hessian
    seed: int
    first_row: int
    by_precision: bool = False  # the change that `weigh_by_gain` means is in average precision


class Pairs(Protocol):
    """Holds the buffers for one set of queries. Its method only enqueues work."""

    def write_gradients(self, margins: Array, round_counter: Array, gradients: Array) -> None:
        """From margins [rows] to float32 [rows, 2]; rows in no query are left alone."""


class Ranker(Protocol):
    """Holds the buffers for one set of queries. Its method only enqueues work."""

    def sum_scores(
        self, margins: Array, weights: Array | None, blank: float | None, sums: Array
    ) -> None:
        """Add the queries' weighted scores, and their weights, to the exact `sums` [2].

        A query whose best score is zero counts as `blank`, or not at all if that is None.
        """
