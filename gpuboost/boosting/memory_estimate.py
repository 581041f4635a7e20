"""The device memory that a fit takes in each layout. Tests hold it against counted allocations."""

from dataclasses import dataclass

from gpuboost.backends.contracts.bins import COLUMN_BINS, TILE_COLUMNS
from gpuboost.backends.contracts.growth import (
    COLUMN,
    EXPONENT_COUNT,
    GROWING_NODE,
    MAGNITUDE_KINDS,
    ROUTE,
    SPLIT,
    TREE_STATE,
)
from gpuboost.backends.contracts.quantiles import MOST_HISTOGRAM_CELLS
from gpuboost.backends.contracts.sums import SUM_WORDS
from gpuboost.backends.cuda.growth import STRIP_COLUMNS
from gpuboost.backends.storage import Placement, placed_bytes
from gpuboost.boosting.result_buffer import MOST_ROUNDS, RESULT_BYTES
from gpuboost.data.binning.cuts import COLUMN_CUTS, value_bins
from gpuboost.params import Params, Task
from gpuboost.tree.capacity import FIRST_HOST_DRIVEN_NODES, TreeCapacity, plan_capacity

MOST_HISTOGRAM_BYTES = 8 << 30  # past this, nodes go in batches however much is free
TIGHT_HISTOGRAM_SHARE = 4  # with less than a quarter of the bins' size, paging those is better
TIGHT_RESULT_BYTES = 256 << 10
# The tables of a host-driven tree grow with it, and hold splits that are later undone.
LIKELY_HOST_DRIVEN_NODES = 1 << 16
LIKELY_NODES_PER_LEAF = 16
SEARCH_BYTES, SEARCH_CELLS = 40, 512  # to find the quantile of a node
CHILD_BYTES = 56  # a frontier node's task, counts and gain
SMALL_ARRAYS_BYTES = 16 << 10  # settings and tables, of the loss and again of the grower

# Bytes for each row and model.
MARGIN_BYTES = 8
GROWING_BYTES = 8 + 4  # gradients, and a place in a list; a node id comes on top
REFIT_BYTES, PAIR_BYTES = 4, 80
SAMPLED_PAIR_BYTES = 12
ACCUMULATOR_BYTES = {"auc": 33, "aucpr": 33, "ndcg": 30, "map": 30}


@dataclass(frozen=True)
class FitShape:
    """One worker's share of a fit."""

    params: Params
    row_count: int
    all_rows: int  # of all workers
    feature_count: int
    model_count: int
    eval_rows: tuple[int, ...]  # of each evaluation set that has bins of its own
    training_scores: int  # how many of the scored sets are made of the training rows
    metrics: tuple[str, ...]


@dataclass(frozen=True)
class Width:
    column_count: int
    cells: int  # of one histogram
    unordered_count: int = 0

    @classmethod
    def of_numbers(cls, feature_count: int, max_bin: int) -> "Width":
        """That of features that fill all their bins."""
        full, other_cuts = divmod(value_bins(max_bin) - 1, COLUMN_CUTS)
        columns = feature_count * (full + (other_cuts > 0))
        tiles, full_tiles = -(-columns // TILE_COLUMNS), -(-feature_count * full // TILE_COLUMNS)
        bins = full_tiles * COLUMN_BINS + (tiles - full_tiles) * (other_cuts + 2)
        return cls(columns, 2 * TILE_COLUMNS * bins)


def result_bytes(placement: Placement) -> int:
    return RESULT_BYTES if placement == Placement.FAST else TIGHT_RESULT_BYTES


class FitMemory:
    """What a fit needs besides its labels and weights, with the least room that a layout allows."""

    def __init__(self, shape: FitShape, width: Width, placement: Placement) -> None:
        self.shape, self.width, self.placement = shape, width, placement
        sets = (shape.row_count, *shape.eval_rows)
        self.bins = sum(placed_bytes(placement, rows, width.column_count) for rows in sets)
        budget = {
            Placement.FAST: MOST_HISTOGRAM_BYTES,
            Placement.TIGHT: min(self.bins // TIGHT_HISTOGRAM_SHARE, MOST_HISTOGRAM_BYTES),
            Placement.PAGED: 0,
        }[placement]
        # A batch is at least one pair, whose room is enough for all of a shallow tree.
        self.capacity = self._room(max(budget, self._room(0).histogram_bytes))
        self.loss = self._loss_bytes()
        margins = sum(sets) * shape.model_count * MARGIN_BYTES
        self.total = self.bins + self.loss + margins + self._accumulator_bytes()
        self.total += self._tree_bytes(self.capacity) + SMALL_ARRAYS_BYTES

    def histogram_budget(self, available: int) -> int:
        """The most for histograms that keeps the whole fit within `available`."""
        for_trees = available - self.total + self._tree_bytes(self.capacity)
        budget = min(for_trees, MOST_HISTOGRAM_BYTES)
        while budget > self.capacity.histogram_bytes:
            capacity = self._room(budget)
            excess = self._tree_bytes(capacity) - for_trees
            if excess <= 0:
                return budget
            budget = capacity.histogram_bytes - excess
        return self.capacity.histogram_bytes

    def _room(self, histogram_bytes: int) -> TreeCapacity:
        shape = self.shape
        return plan_capacity(
            [shape.params], shape.all_rows, shape.model_count, self.width.cells, histogram_bytes
        )

    def _loss_bytes(self) -> int:
        params = self.shape.params
        each = REFIT_BYTES * params.traits.refits_leaves
        if params.traits.task == Task.RANKING:
            each += PAIR_BYTES + SAMPLED_PAIR_BYTES * (params.lambdarank_pair_method == "mean")
        return each * self.shape.row_count * self.shape.model_count + SMALL_ARRAYS_BYTES

    def _accumulator_bytes(self) -> int:
        shape = self.shape
        each = sum(
            ACCUMULATOR_BYTES.get(name.split("@")[0].rstrip("-"), 0) for name in shape.metrics
        )
        rows = sum(shape.eval_rows) + shape.training_scores * shape.row_count
        return each * rows * shape.model_count

    def _tree_bytes(self, capacity: TreeCapacity) -> int:
        """Those of the grower and the result buffer."""
        shape, models = self.shape, self.shape.model_count
        nodes = models * capacity.most_nodes
        if not capacity.static_children:
            likely = shape.params.max_leaves * LIKELY_NODES_PER_LEAF or LIKELY_HOST_DRIVEN_NODES
            nodes = min(nodes, models * max(likely, FIRST_HOST_DRIVEN_NODES))
        sums = sum(3 * models if name.startswith("auc") else 2 for name in shape.metrics)
        sums *= len(shape.eval_rows) + shape.training_scores
        kept = nodes * GROWING_NODE.itemsize + models * TREE_STATE.itemsize + sums * SUM_WORDS * 8
        total = capacity.histogram_bytes + kept + nodes * ROUTE.itemsize
        if shape.params.traits.refits_leaves:
            kept += nodes * ROUTE.itemsize
            total += nodes * SEARCH_BYTES + 8 * min(nodes * SEARCH_CELLS, MOST_HISTOGRAM_CELLS)
        if capacity.static_children:
            total += min(max(result_bytes(self.placement), kept), MOST_ROUNDS * kept)
        candidates = -(-self.width.column_count // STRIP_COLUMNS) + self.width.unordered_count
        per_model = shape.row_count * (GROWING_BYTES + capacity.node_ids.itemsize)
        per_model += 2 * capacity.pair_capacity * (candidates * SPLIT.itemsize + CHILD_BYTES)
        total += self.width.column_count * COLUMN.itemsize
        return total + models * (per_model + 8 * MAGNITUDE_KINDS * EXPONENT_COUNT)
