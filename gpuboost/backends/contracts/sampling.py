"""Sampling rows by the size of their gradients: minimal variance sampling.

A row's score is weight * sqrt(g**2 + HESSIAN_SHARE * h**2), and its chance min(score / t, 1), with
the threshold t that makes the chances sum to the wanted number of rows. Its g and h are divided by
that chance, so that every sum is unbiased. Scores are rounded to the middle of one of SCORE_CELLS
ranges, four to a power of two. Integer counts then give t, however the rows are spread.

If the rows above some cell were certain, t would be the sum of the other scores over the number
of rows still wanted. The true t is the least of these.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.growth import GrowthState
from gpuboost.backends.contracts.memory import Array

SCORE_CELLS = 1024
HESSIAN_SHARE = 0.1  # XGBoost's


@dataclass(frozen=True, eq=False)
class SampleSettings:
    shares: NDArray[np.float64]  # host [rows of margins]: `subsample`
    output_count: int
    membership: Array | None  # uint8 [members, rows]: the rows to sample from
    all_reduce: Callable[[Array], None]


class GradientSample(Protocol):
    """On a GPU each step only enqueues work."""

    def weigh(self) -> None:
        """Find each row's chance, and divide the state's gradients by it. Once in a round."""

    def draw(self) -> None:
        """Write each tree's sample to its own row of the state's `membership`."""


class Sampling(Protocol):
    def by_gradient(self, state: GrowthState, settings: SampleSettings) -> GradientSample: ...
