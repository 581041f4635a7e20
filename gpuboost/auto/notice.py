"""Telling the user, before a long fit without a GPU, how long it should take."""

import sys

from gpuboost.auto.portfolio import Plan
from gpuboost.backends.select import select_backend
from gpuboost.config import get_config

# The fallback's seconds for a tree, and for each of its cells, on one core of an AMD EPYC.
TREE_SECONDS, CELL_SECONDS = 3e-3, 8e-9
# Early stopping decides the rounds. Most tables take between these shares of the most allowed.
FEW_ROUNDS, MANY_ROUNDS = 0.15, 1.0
WORTH_SAYING_SECONDS = 10


def expected_seconds(plan: Plan) -> tuple[float, float]:
    """A range for the fallback."""
    models = plan.candidate_count * (plan.fold_count + 1) * plan.output_count
    each = TREE_SECONDS + CELL_SECONDS * plan.row_count * plan.feature_count
    longest = models * plan.most_rounds * each
    return FEW_ROUNDS * longest, MANY_ROUNDS * longest


def announce(name: str, plan: Plan) -> None:
    params, (low, high) = plan.base, expected_seconds(plan)
    is_quiet = min(params.verbosity, get_config()["verbosity"]) == 0
    if is_quiet or high < WORTH_SAYING_SECONDS:
        return
    if not select_backend(params.device, params.nthread).on_gpu:
        sys.stderr.write(
            f"{name} is running without a GPU, and expects to take {_duration(low)} to "
            f"{_duration(high)}. A lower effort is quicker.\n"
        )


def _duration(seconds: float) -> str:
    for unit, size in (("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{max(seconds, 2):.0f} seconds"
