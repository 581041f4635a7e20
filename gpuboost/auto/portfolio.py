"""Which settings to try, on how many folds, and for how long. Nothing here reads a clock."""

import math
from dataclasses import dataclass, replace
from typing import Any

from gpuboost.params import Params, Task

_COMMON = {"subsample": 0.8, "min_child_weight": 0.1}
# In order of what each adds to a blend of those before it, on the design tables of bench/tables.py.
# A `learning_rate` here multiplies the one that the scout leads to.
PORTFOLIO: tuple[dict[str, Any], ...] = (
    {"max_depth": 6, "colsample_bynode": 0.4},
    {"max_depth": 7, "extra_trees": True, "reg_lambda": 30, "learning_rate": 2.5},
    {"max_depth": 1, "subsample": 0.5, "reg_lambda": 5, "learning_rate": 3},
    {"max_depth": 6, "extra_trees": True, "learning_rate": 1.2},
    {
        "max_depth": 3,
        "colsample_bynode": 0.3,
        "subsample": 0.6,
        "reg_lambda": 5,
        "learning_rate": 1.5,
    },
    {"max_depth": 8, "colsample_bynode": 0.3, "min_child_samples": 20},
    {"max_depth": 9, "extra_trees": True, "colsample_bynode": 0.6},
    {"max_depth": 2, "colsample_bynode": 0.5, "reg_lambda": 5, "learning_rate": 2},
    {"max_depth": 4, "subsample": 0.6, "min_child_samples": 5},
    {"max_depth": 8, "extra_trees": True, "path_smooth": 20},
)
CANDIDATES = 4  # at an effort of 1
FOLDS = 5
GLANCE_EFFORT = 0.01  # below it there are two folds

# The scout is a quick fit whose rounds show how much there is to learn.
SCOUT = {"max_depth": 5, "learning_rate": 0.3}
TYPICAL_SCOUT_ROUNDS, TYPICAL_RATE = 16, 0.07
SOFTMAX_RATE = 1.6  # its doubled hessians halve each step, and each round grows a tree per class
MIN_RATE, MAX_RATE = 0.01, 0.5
MOST_ROUNDS = 500  # at an effort of 1

# Cells are rows times columns times outputs. Past these, there are fewer candidates and folds.
LARGE_CELLS, HUGE_CELLS = 10_000_000, 200_000_000


@dataclass(frozen=True)
class Plan:
    base: Params
    effort: float
    max_trees: int
    row_count: int
    feature_count: int

    @property
    def output_count(self) -> int:
        return self.base.output_count(1)

    @property
    def fold_count(self) -> int:
        return (FOLDS, 3, 2)[self._size] if self.effort >= GLANCE_EFFORT else 2

    @property
    def candidate_count(self) -> int:
        count = max(round(CANDIDATES * math.sqrt(self.effort)), 1)
        return (count, min(count, 3), 1)[self._size]

    @property
    def round_budget(self) -> int:
        """For all members together."""
        return self.max_trees // self.output_count

    @property
    def most_rounds(self) -> int:
        """For one model. More rows bear more rounds."""
        rounds = MOST_ROUNDS * self.effort * max(math.sqrt(math.sqrt(self.row_count / 10_000)), 1)
        return min(math.ceil(rounds), self.round_budget)

    @property
    def scout(self) -> Params:
        return self.base.updated(_COMMON | SCOUT)

    @property
    def scout_rounds(self) -> int:
        return math.ceil(self.most_rounds / 4)

    def candidates(self, scout_rounds: int) -> list[Params]:
        """The more there is to learn, the higher the rate, though not enough to save all rounds."""
        rate = TYPICAL_RATE * math.sqrt(scout_rounds / TYPICAL_SCOUT_ROUNDS / self.effort)
        rate *= SOFTMAX_RATE if self.base.traits.task == Task.MULTICLASS else 1
        rate = max(rate, self.scout.learning_rate * scout_rounds / self.most_rounds)
        found = []
        for index in range(self.candidate_count):
            params = self.base.updated(
                _COMMON | {"learning_rate": 1} | PORTFOLIO[index % len(PORTFOLIO)]
            )
            own_rate = min(max(rate * params.learning_rate, MIN_RATE), MAX_RATE)
            found.append(with_seed(replace(params, learning_rate=own_rate), index))
        return found

    @property
    def _size(self) -> int:
        cells = self.row_count * self.feature_count * self.output_count / self.effort
        return (cells > LARGE_CELLS) + (cells > HUGE_CELLS)


def with_seed(params: Params, step: int) -> Params:
    return params.updated({"seed": (params.seed + step) % 2**63})
