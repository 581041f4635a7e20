"""A fit's GPU memory in each layout, summed from its stages' reports, and the choice of layout."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace

from gpuboost.backends import storage
from gpuboost.backends.contracts.bins import COLUMN_BINS, TILE_COLUMNS, Bins
from gpuboost.backends.contracts.growth import (
    GROWING_NODE,
    ROUTE,
    TREE_STATE,
)
from gpuboost.backends.contracts.sums import SUM_WORDS
from gpuboost.backends.contracts.targets import Targets
from gpuboost.backends.entry_store import EntryStore, entries_bytes
from gpuboost.backends.protocol import Backend
from gpuboost.backends.storage import BinStore, Placement, placed_bytes
from gpuboost.backends.workspace import (
    Budget,
    feature_draws_bytes,
    gradient_sample_bytes,
    pairs_bytes,
    quantiles_bytes,
    risk_sets_bytes,
)
from gpuboost.boosting.result_buffer import round_capacity
from gpuboost.boosting.stepped_round import is_stepped, stepped_bytes
from gpuboost.boosting.waves import MAX_ROUND_TREES
from gpuboost.data.binning.cuts import COLUMN_CUTS, value_bins
from gpuboost.metrics import Metric
from gpuboost.params import Params, Task
from gpuboost.params.objectives import Censoring
from gpuboost.runtime.errors import OutOfMemoryError
from gpuboost.tree.capacity import TreeCapacity, plan_capacity
from gpuboost.tree.grower import grower_bytes
from gpuboost.tree.settings import samples_by_gradient

MOST_HISTOGRAM_BYTES = 8 << 30  # past this, nodes go in batches however much is free
TIGHT_HISTOGRAM_SHARE = 4  # with less than a quarter of the bins' size, paging those is better
TIGHT_RESULT_BYTES = 256 << 10
SMALL_ARRAYS_BYTES = 16 << 10  # settings and tables, of the loss and again of the grower

FEWEST_BINS = 2


@dataclass(frozen=True)
class FitShape:
    """One worker's share of a fit."""

    params: Params
    row_count: int
    all_rows: int  # of all workers
    feature_count: int
    tree_count: int  # of a round, counting a forest as one
    member_count: int
    eval_rows: tuple[int, ...]  # of each evaluation set that has bins of its own
    training_scores: int  # how many of the scored sets are made of the training rows
    metrics: Sequence[Metric]
    others: Sequence[Params] = ()  # the candidates that grow beside `params`, the deepest
    parallel: int = 1  # how many trees of each forest grow at once
    # Of the training set and then each of `eval_rows`, or None where every cell has a bin.
    entry_counts: Sequence[int | None] = ()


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

    @classmethod
    def of_entries(cls, feature_count: int, max_bin: int, entry_count: int) -> "Width":
        """That of a sparse table whose every entry has a bin of its own, while bins last."""
        filled = cls.of_numbers(feature_count, max_bin)
        columns = min(filled.column_count, feature_count + entry_count // COLUMN_CUTS)
        # Heights fall, so all tiles' padding is less than one full tile.
        bins = entry_count + FEWEST_BINS * columns + TILE_COLUMNS * COLUMN_BINS
        return cls(columns, min(filled.cells, 2 * bins))


class FitMemory:
    """What a fit needs besides its labels and weights, with the least room that a layout allows."""

    def __init__(self, shape: FitShape, width: Width, placement: Placement) -> None:
        self.shape, self.width, self.placement = shape, width, placement
        sets = (shape.row_count, *shape.eval_rows)
        self.bins = sum(
            placed_bytes(placement, rows, width.column_count)
            if entries is None
            else entries_bytes(rows, width.column_count, entries)
            for rows, entries in zip(sets, shape.entry_counts or [None] * len(sets), strict=True)
        )
        budget = {
            Placement.FAST: MOST_HISTOGRAM_BYTES,
            Placement.TIGHT: min(self.bins // TIGHT_HISTOGRAM_SHARE, MOST_HISTOGRAM_BYTES),
            Placement.PAGED: 0,
        }[placement]
        # A batch is at least one pair, whose room is enough for all of a shallow tree.
        self.capacity = self._capacity(max(budget, self._capacity(0).histogram_bytes))
        self.result_bytes = (
            Budget.result_bytes if placement == Placement.FAST else TIGHT_RESULT_BYTES
        )
        self.loss = self._loss_bytes()
        self._scored = (*shape.eval_rows, *[shape.row_count] * shape.training_scores)
        metrics = sum(each.workspace_bytes(rows) for each in shape.metrics for rows in self._scored)
        margins = sum(sets) * shape.tree_count * 8
        self.total = self.bins + self.loss + margins + metrics * shape.member_count
        self.total += self._tree_bytes(self.capacity) + SMALL_ARRAYS_BYTES

    def histogram_budget(self, available: int) -> int:
        """The most for histograms that keeps the whole fit within `available`."""
        for_trees = available - self.total + self._tree_bytes(self.capacity)
        budget = min(for_trees, MOST_HISTOGRAM_BYTES)
        while budget > self.capacity.histogram_bytes:
            capacity = self._capacity(budget)
            excess = self._tree_bytes(capacity) - for_trees
            if excess <= 0:
                return budget
            budget = capacity.histogram_bytes - excess
        return self.capacity.histogram_bytes

    def _capacity(self, histogram_bytes: int) -> TreeCapacity:
        shape, members = self.shape, [self.shape.params, *self.shape.others]
        trees = shape.tree_count * shape.parallel
        return plan_capacity(members, shape.all_rows, trees, self.width.cells, histogram_bytes)

    def _loss_bytes(self) -> int:
        params, rows = self.shape.params, self.shape.row_count * self.shape.tree_count
        total = SMALL_ARRAYS_BYTES + params.traits.refits_leaves * quantiles_bytes(rows, 0)
        if params.traits.task == Task.RANKING:
            total += pairs_bytes(rows, sampled=params.lambdarank_pair_method == "mean")
        if params.traits.censoring == Censoring.SIGN:
            total += risk_sets_bytes(rows)
        return total

    def _tree_bytes(self, capacity: TreeCapacity) -> int:
        """What grows with the trees: the grower, the refit of leaves and the result buffer."""
        shape, width, refits = self.shape, self.width, self.shape.params.traits.refits_leaves
        nodes = capacity.likely_nodes(shape.params.max_leaves)
        columns = width.column_count, width.unordered_count
        total = grower_bytes(capacity, nodes, shape.row_count, *columns, shape.parallel)
        children = capacity.tree_count * 2 * capacity.pair_capacity
        total += feature_draws_bytes(children, len(shape.params.feature_weights))
        if samples_by_gradient([shape.params, *shape.others]):
            total += gradient_sample_bytes(shape.tree_count, capacity.tree_count, shape.row_count)
        sums = (
            sum(each.sum_count for each in shape.metrics) * len(self._scored) * shape.member_count
        )
        total += refits * quantiles_bytes(0, nodes) + sums * SUM_WORDS * 8
        if is_stepped(shape.params):
            leaves = capacity.tree_count * sum(shape.eval_rows) * capacity.node_ids.itemsize
            total += stepped_bytes(shape.tree_count, shape.row_count, leaves)
        elif capacity.static_children:
            result = nodes * (GROWING_NODE.itemsize + refits * ROUTE.itemsize)
            result += shape.tree_count * TREE_STATE.itemsize + sums * SUM_WORDS * 8
            total += result * round_capacity(result, self.result_bytes)
        return total


class MemoryPlan:
    """Made when only the labels are on the backend. It refuses a fit that cannot have room."""

    def __init__(self, backend: Backend, shape: FitShape, targets: Sequence[Targets]) -> None:
        self._backend, self._shape, self._targets = backend, shape, targets
        if not backend.on_gpu:
            return
        narrowest = Width.of_numbers(shape.feature_count, FEWEST_BINS)  # no bin is made yet
        least = FitMemory(shape, narrowest, Placement.PAGED).total
        if least > (free := backend.free_bytes(least)):
            if least > (available := free + storage.movable_bytes(backend)):
                features, entries = (shape.feature_count, shape.params.max_bin), shape.entry_counts
                widest = Width.of_numbers(*features)
                if entries and entries[0] is not None:
                    widest = Width.of_entries(*features, entries[0])
                raise self._refusal(FitMemory(shape, widest, Placement.PAGED), available)
            storage.make_room(backend, least)

    def settle(self, bins: Sequence[Bins]) -> tuple[list[Bins], Budget]:
        """Lay out the training bins and then the evaluation sets', once the loss is bound."""
        backend, layout = self._backend, bins[0].layout
        stores = [each for each in bins if isinstance(each, BinStore)]
        assert len(stores) == len(bins)
        counts = [len(s.entries.keys) if isinstance(s, EntryStore) else None for s in stores]
        self._shape = replace(self._shape, entry_counts=counts)
        cells = backend.growth.histogram_cells(layout)
        self._width = width = Width(layout.column_count, cells, int(layout.unordered.sum()))
        self._placement = Placement.FAST
        if not backend.on_gpu:
            return [store.held() for store in stores], Budget()
        chosen = fast = FitMemory(self._shape, width, Placement.FAST)
        held = _held_bytes(fast, stores)
        available = backend.free_bytes(fast.total - held) + held
        if fast.total > available:
            chosen = self._fastest_with_room(width)
            for store in stores:
                store.shrink(chosen.placement)
            # Other matrices' bins make way for as many histograms as are of use.
            wanted = chosen.total - chosen.capacity.histogram_bytes + fast.capacity.histogram_bytes
            storage.make_room(backend, wanted - _held_bytes(chosen, stores), spared=stores)
            available = backend.free_bytes() + _held_bytes(chosen, stores)
        if chosen.placement != Placement.PAGED:
            for store in stores:
                store.bring_back()
        self._placement = chosen.placement
        budget = Budget(chosen.histogram_budget(available), chosen.result_bytes)
        return [store.held() for store in stores], budget

    def wave(self, waiting: Sequence[Params]) -> tuple[int, Budget]:
        """How many of these candidates, at least 1, have room to grow together; and their budget.

        It is asked after `settle`, while no wave holds memory.
        """
        backend, shape, most = self._backend, replace(self._shape, params=waiting[0]), len(waiting)

        def estimate(count: int) -> FitMemory:
            trees, members = count * shape.tree_count, count * shape.member_count
            of_wave = replace(
                shape, others=waiting[1:count], tree_count=trees, member_count=members
            )
            return FitMemory(of_wave, self._width, self._placement)

        def need(fit: FitMemory) -> int:
            masks = fit.shape.member_count * (2 * shape.row_count + sum(shape.eval_rows))
            return fit.total - fit.bins + masks

        def is_too_many(count: int) -> bool:
            fit = estimate(count)
            loses_graph = fit.capacity.static_children != alone.capacity.static_children
            return need(fit) > room or loses_graph

        alone = estimate(1)
        wanted = need(estimate(most)) if backend.on_gpu else Budget.histogram_bytes
        room = backend.affordable_bytes(wanted)
        count = 1 + bisect_left(range(2, most + 1), True, key=is_too_many)
        if not backend.on_gpu:
            return count, Budget()
        chosen = estimate(count)
        available = backend.free_bytes() + chosen.total - need(chosen)
        return count, Budget(chosen.histogram_budget(available), chosen.result_bytes)

    def forest_wave(self, params: Params) -> tuple[int, Budget]:
        """How many trees of each forest, at least 1, grow together; and their budget.

        Each keeps the room that it would have alone. It is asked when `wave` would be.
        """
        backend, shape = self._backend, replace(self._shape, params=params)
        most = min(params.num_parallel_tree, MAX_ROUND_TREES // shape.tree_count)

        def estimate(width: int) -> FitMemory:
            return FitMemory(replace(shape, parallel=width), self._width, self._placement)

        def is_too_many(width: int) -> bool:
            fit = estimate(width)
            is_cramped = replace(fit.capacity, tree_count=shape.tree_count) != alone.capacity
            return fit.total - held > room or is_cramped

        alone = estimate(1)
        held = alone.bins + alone.loss
        wanted = estimate(most).total - held if backend.on_gpu else Budget.histogram_bytes
        room = backend.affordable_bytes(wanted)
        widest = 1 + bisect_left(range(2, most + 1), True, key=is_too_many)
        wave_count = -(-params.num_parallel_tree // widest)
        width = -(-params.num_parallel_tree // wave_count)  # so that the last wave is nearly full
        if not backend.on_gpu:
            return width, Budget()
        chosen = estimate(width)
        budget = chosen.histogram_budget(backend.free_bytes() + held)
        return width, Budget(budget, chosen.result_bytes)

    def _fastest_with_room(self, width: Width) -> FitMemory:
        available = self._backend.free_bytes() + storage.movable_bytes(self._backend)
        for placement in reversed(Placement):
            estimate = FitMemory(self._shape, width, placement)
            if estimate.total <= available + estimate.loss:
                return estimate
        raise self._refusal(estimate, available + estimate.loss)

    def _refusal(self, paged: FitMemory, available: int) -> MemoryError:
        fields = [
            (t.labels, t.weights, t.base_margin, t.membership, *(t.bounds or ()))
            for t in self._targets
        ]
        labels = sum(array.nbytes for each in fields for array in each if array is not None)
        needed, free = (labels + paged.total) / 1e6, (labels + available) / 1e6
        return OutOfMemoryError(
            f"This fit needs {needed:,.1f} MB on {self._backend.name}, even with its bins paged "
            f"from host memory, and {free:,.1f} MB are free. Free other arrays on the GPU, or "
            "use fewer rows, evaluation rows or folds. To get the same model as it is, spread "
            'the rows over several GPUs with gpuboost.dask, or pass device="cpu".'
        )


def _held_bytes(estimate: FitMemory, stores: list[BinStore]) -> int:
    """The part of a fit that is already allocated."""
    return estimate.loss + sum(store.device_bytes for store in set(stores))
