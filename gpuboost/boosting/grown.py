"""The trees that a trainer has fetched, kept by member."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.bins import BinLayout
from gpuboost.model.forest import Forest
from gpuboost.params import Params
from gpuboost.runtime.user_warnings import warn
from gpuboost.tree.collect import GrownRounds, joined, to_forest

COLLECT_BYTES = 1 << 20


class GrownTrees:
    """Node tables wait until there are enough of them, as each conversion has a fixed cost."""

    def __init__(self, layout: BinLayout) -> None:
        self._layout = layout
        self._waiting: list[GrownRounds] = []
        self._waiting_bytes = 0
        self._forests: list[Forest] = []
        self._owners: list[NDArray[np.intp]] = []  # the member of each tree, waiting or not

    def add(self, grown: GrownRounds, members: Sequence[int]) -> None:
        """`members` numbers those of the batch among all of the trainer's."""
        self._waiting.append(grown)
        self._waiting_bytes += grown.nodes.nbytes
        rounds, trees = grown.trees.shape
        self._owners.append(np.tile(np.repeat(members, trees // len(members)), rounds))

    def collect(self, least_bytes: int = COLLECT_BYTES) -> None:
        if self._waiting_bytes >= least_bytes:
            self._forests += [to_forest(grown, self._layout) for grown in joined(self._waiting)]
            self._waiting.clear()
            self._waiting_bytes = 0

    def of_member(self, member: int, tree_count: int | None) -> Forest:
        """Its first `tree_count` trees, or all."""
        self.collect(0)
        if len(self._forests) != 1:
            self._forests = [Forest.concatenate(self._forests)]
        if len(self._owners) != 1:
            self._owners = [np.concatenate([np.empty(0, np.intp), *self._owners])]
        (forest,), (owners,) = self._forests, self._owners
        wanted = np.flatnonzero(owners == member)[:tree_count]
        return forest if len(wanted) == forest.tree_count else forest.select(wanted)


def warn_of_constant(stumps: Forest, params: Params) -> None:
    warn(f"No tree could split, so the model is a constant: {_why(stumps, params)}.")


def _why(stumps: Forest, params: Params) -> str:
    """The likeliest reason that no root had a split."""
    hessian = stumps.nodes["hessian"].max()
    if hessian < 2 * params.min_child_weight:
        return (
            f"the hessians of all rows sum to {hessian:.3g}, and two children need "
            f"min_child_weight={params.min_child_weight:g} each. Lower it, or scale the weights up"
        )
    if params.max_leaves == 1:
        return "max_leaves is 1"
    limits = [
        f"{name}={getattr(params, name):g}"
        for name in ("gamma", "reg_alpha", "min_child_weight", "min_child_samples")
        if getattr(params, name) > 0
    ]
    excluded = f", or {' or '.join(limits)} rules out every split" if limits else ""
    return f"the labels or the features are constant{excluded}"
