"""What is known about each row besides its features."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.memory import Array


@dataclass(frozen=True, eq=False)
class Targets:
    """One worker's labels and weights on a backend: finite, with no negative weight.

    Margins and gradients are [members * outputs, rows]. Members of a batch that share a fold each
    have its mask in `membership`, so that losses and metrics need not know of folds.
    """

    row_count: int
    labels: Array  # float64 [targets, rows]; no targets if there are only bounds
    weights: Array | None = None  # float64 [rows]; a query's weight is repeated on its rows
    base_margin: Array | None = None  # float64 [outputs, rows]
    query_of_row: NDArray[np.int32] | None = None  # host [rows]: dense codes, in any order
    membership: Array | None = None  # uint8 [members, rows]: 1 where the member counts the row
    first_row: int = 0  # this worker's first row among all workers' rows
    bounds: tuple[Array, Array] | None = None  # float64 [rows] each, and maybe infinite

    @property
    def member_count(self) -> int:
        return 1 if self.membership is None else int(self.membership.shape[0])
