"""The labels that an objective or a metric accepts."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Domain:
    """The labels from `low` to `high`, both included."""

    wording: str
    low: float = -math.inf
    high: float = math.inf
    whole: bool = False

    def excludes(self, labels: NDArray[np.float64]) -> NDArray[np.bool_]:
        """Which of these host labels are outside."""
        inside = (labels >= self.low) & (labels <= self.high)
        if self.whole:
            inside &= np.floor(labels) == labels
        return ~inside


ANY_NUMBER = Domain("any number")
ZERO_TO_ONE = Domain("from 0 to 1", 0.0, 1.0)
ZERO_OR_ONE = Domain("of 0 or 1", 0.0, 1.0, whole=True)
NOT_NEGATIVE = Domain("of 0 or more", 0.0)
POSITIVE = Domain("above 0", math.nextafter(0.0, 1.0))
ABOVE_MINUS_ONE = Domain("above -1", math.nextafter(-1.0, 0.0))
EXPONENTIAL_GAINS = Domain("from 0 to 31 (for larger ones, set ndcg_exp_gain=False)", 0.0, 31.0)


def classes_below(count: int) -> Domain:
    wording = f"that are whole numbers from 0 to {count - 1} (num_class is {count})"
    return Domain(wording, 0.0, count - 1.0, whole=True)


def gains(exponential: bool) -> Domain:
    return EXPONENTIAL_GAINS if exponential else NOT_NEGATIVE
