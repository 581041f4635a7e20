"""Which candidates can share launches, and which of those gain by it. No choice changes a bit."""

from collections.abc import Hashable, Sequence

from gpuboost.backends.contracts.growth import TREE_SETTINGS
from gpuboost.params import Params, Task
from gpuboost.tree.capacity import MAX_STATIC_DEPTH
from gpuboost.tree.settings import SCHEDULABLE

MAX_ROUND_TREES = 65_535  # they lie along the second axis of a CUDA grid
# A wave this large hides the cost of its launches, so shallower trees gain nothing by joining it.
FULL_WAVE_TREES = 32
FULL_WAVE_ROWS = 1 << 20  # summed over its trees
# The host makes a batch in about the time that a GPU takes for this many trees on a small table.
REBATCHING_TREES = 256
SMALL_TABLE_ROWS = 1 << 15  # with fewer rows a tree costs hardly less

# Each tree of a batch has its own value of these.
PER_TREE = frozenset(
    (
        *SCHEDULABLE,
        *(TREE_SETTINGS.names or ()),
        *("max_leaves", "max_delta_step", "subsample", "verbosity"),
        *("colsample_bytree", "colsample_bylevel", "colsample_bynode"),
    )
)


def shared_settings(params: Params) -> dict[str, Hashable]:
    """What the candidates of one trainer must agree on: the bins, the loss and how trees grow."""
    shared = {name: value for name, value in vars(params).items() if name not in PER_TREE}
    if params.traits.task == Task.RANKING:
        shared["seed"] = params.seed  # it draws the pairs
    if params.traits.max_delta_step:
        shared["max_delta_step"] = params.max_delta_step  # it damps the hessians
    shared["kind of limit on a tree's size"] = (
        params.max_leaves > 0,
        0 < params.max_depth <= MAX_STATIC_DEPTH,
    )
    return shared


def compatible_groups(candidates: Sequence[Params]) -> list[list[int]]:
    """Positions of candidates that can share a trainer. Groups with equal bins are neighbours."""
    groups: dict[Hashable, list[int]] = {}
    for index, params in enumerate(candidates):
        groups.setdefault(tuple(shared_settings(params).values()), []).append(index)
    return sorted(groups.values(), key=lambda group: candidates[group[0]].max_bin)


def deepest_first(candidates: Sequence[Params]) -> list[int]:
    sizes = [(each.max_depth or float("inf"), each.max_leaves) for each in candidates]
    return sorted(range(len(sizes)), key=sizes.__getitem__, reverse=True)


def wave_length(waiting: Sequence[Params], trees_each: int, row_count: int) -> int:
    """How many of `waiting`, which are deepest first, should grow together if memory allows.

    Every tree pays for the levels of the deepest, so a full wave ends where the depth changes.
    """
    most = min(len(waiting), MAX_ROUND_TREES // trees_each)
    for count in range(1, most):
        trees = count * trees_each
        is_full = trees >= FULL_WAVE_TREES or trees * row_count >= FULL_WAVE_ROWS
        if is_full and waiting[count].max_depth != waiting[count - 1].max_depth:
            return count
    return most


def rebatching_trees(row_count: int, on_gpu: bool) -> int:
    """How many trees cost as much as making a new batch."""
    trees = REBATCHING_TREES * SMALL_TABLE_ROWS // max(row_count, SMALL_TABLE_ROWS)
    return max(trees, 1) if on_gpu else 1
