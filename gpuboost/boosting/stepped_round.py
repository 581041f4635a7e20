"""A round that the host leads step by step: that of a random forest, or one with dropout."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.growth import TREE_STATE
from gpuboost.backends.contracts.memory import Array
from gpuboost.boosting.dropout import Drop, Dropout
from gpuboost.boosting.leaf_store import make_terms
from gpuboost.boosting.round import ScoredSet
from gpuboost.params import Params
from gpuboost.tree.batch import Batch
from gpuboost.tree.collect import GrownRounds
from gpuboost.tree.grower import Grower, TrainingRows
from gpuboost.tree.replay import Replayed


def is_stepped(params: Params) -> bool:
    return params.num_parallel_tree > 1 or params.drops_trees


def stepped_bytes(margin_count: int, rows: int, eval_leaf_bytes: int) -> int:
    """What a `SteppedRound` holds besides its grower. Dropout's leaves use what room is left."""
    return 8 * margin_count * rows + eval_leaf_bytes


@dataclass(frozen=True, eq=False)
class _Wave:
    """Host copies of the tables of a wave's trees, without those that only fill it up."""

    places: NDArray[np.intp]  # among the trees of the round
    trees: NDArray[np.void]
    nodes: NDArray[np.void]
    routes: NDArray[np.void]


class SteppedRound:
    """As `Round`, for one candidate. The trees of a row of margins grow `wave_width` at a time.

    All waves read the same gradients, and each row of margins gets its trees in the model's order,
    so the width changes no bit.
    """

    capacity = 1

    def __init__(
        self,
        rows: TrainingRows,
        margins: Array,
        scored: Sequence[ScoredSet],
        batch: Batch,
        first_round: int,
        keeps_trees: bool,
        wave_width: int,
        dropout: Dropout | None,
    ) -> None:
        self.loss, self.backend, self.dropout = rows.loss, rows.loss.backend, dropout
        self.scored, self._round_index, self._width = scored, first_round, wave_width
        self.keeps_trees = keeps_trees
        self._plan_waves(batch)
        self.grower = grower = Grower(rows, self._waves[0], first_round)
        self._grow = Replayed(self.backend, grower.grow) if grower.capturable else grower.grow
        self._seen = self.backend.empty(margins.shape, np.float64)  # what the new trees correct

        state, held_out = grower.state, [each for each in scored if each.bins is not None]
        self._bins = [each.bins for each in held_out if each.bins is not None]
        self._margins = [margins, *(each.margins for each in held_out)]
        self._leaves = [state.node_of_row] + [
            self.backend.empty((state.tree_count, own.shape[1]), state.node_of_row.dtype)
            for own in self._margins[1:]
        ]

    def reschedule(self, batch: Batch) -> None:
        self._plan_waves(batch)
        self.grower.reschedule(self._waves[0])

    def enqueue(self) -> None:
        state, dropout, drop = self.grower.state, self.dropout, Drop(np.empty(0, np.intp), 1, 1)
        self.backend.copy(self._margins[0], self._seen)
        if dropout is not None:
            drop = dropout.history.choose(self.batch.params, self._round_index)
            dropout.add_dropped(drop, -1.0, [self._seen])
            dropout.add_dropped(drop, drop.factor - 1, self._margins)
        self.loss.write_gradients(self._seen, state.round_counter, state.gradients)
        self.grower.weigh_gradients()

        waves = [self._grow_wave(batch, drop.new_weight) for batch in self._waves]
        for each in self.scored:
            for accumulator in each.accumulators.values():
                accumulator.measure(each.margins)
        self._grown = self._joined(waves)
        if dropout is not None:
            self._note_trees(dropout, drop, waves)
        self._round_index += 1

    def fetch(self) -> tuple[NDArray[np.void], GrownRounds | None, list[NDArray[np.int64]]]:
        sums = [a.sums for each in self.scored for a in each.accumulators.values()]
        grown = self._grown if self.keeps_trees else None
        return self._grown.trees, grown, [self.backend.download(own)[None] for own in sums]

    def latest(self) -> GrownRounds:
        return self._grown

    def _plan_waves(self, batch: Batch) -> None:
        """All are as wide, so the last may hold a few trees that are thrown away."""
        self.batch, width = batch, self._width
        self._waves = [
            replace(batch, parallel=range(n, n + width)) for n in batch.parallel[::width]
        ]

    def _grow_wave(self, batch: Batch, weight: float) -> _Wave:
        backend, grower, state = self.backend, self.grower, self.grower.state
        if len(self._waves) > 1:
            grower.reschedule(batch)
            grower.rewind(self._round_index)
        self._grow()
        grower.assign_leaves()
        if self.loss.refits_leaves:
            self.loss.refit_leaves(state, self._seen)
        for bins, leaves in zip(self._bins, self._leaves[1:], strict=True):
            grower.find_leaves(bins, leaves)

        total = len(self.batch.parallel)
        margin, index = np.divmod(np.arange(state.tree_count), self._width)
        index += batch.parallel.start
        kept = np.flatnonzero(index < total)
        terms = make_terms(kept, margin[kept], kept * state.node_capacity, weight)
        for leaves, margins in zip(self._leaves, self._margins, strict=True):
            backend.leaves.add_values(leaves, terms, state.routes, margins)
        if self.dropout is not None:
            runs = [slice(0, state.tree_count)]
            if len(kept) < state.tree_count:
                count = total - batch.parallel.start
                runs = [slice(n, n + count) for n in range(0, state.tree_count, self._width)]
            for store, leaves in zip(self.dropout.stores, self._leaves, strict=True):
                for run in runs:
                    store.append(leaves[run])

        trees, nodes, routes = map(backend.download, (state.trees, state.nodes, state.routes))
        used = kept, slice(trees["node_count"].max())
        if len(self._waves) > 1:
            trees, nodes, routes = trees[kept], nodes[used], routes[used]
        return _Wave((margin * total + index)[kept], trees, nodes, routes)

    def _joined(self, waves: list[_Wave]) -> GrownRounds:
        def whole(parts: list[NDArray[Any]]) -> NDArray[Any]:
            if len(parts) == 1:
                return parts[0][None]
            table = np.zeros((len(states), max(part.shape[1] for part in parts)), parts[0].dtype)
            for wave, part in zip(waves, parts, strict=True):
                table[wave.places, : part.shape[1]] = part
            return table[None]

        states = np.empty(sum(len(wave.places) for wave in waves), TREE_STATE)
        for wave in waves:
            states[wave.places] = wave.trees
        routes = whole([wave.routes for wave in waves]) if self.loss.refits_leaves else None
        return GrownRounds(states[None], whole([wave.nodes for wave in waves]), routes, self.batch)

    def _note_trees(self, dropout: Dropout, drop: Drop, waves: list[_Wave]) -> None:
        places = np.concatenate([wave.places for wave in waves])
        values = [
            routes["value"][:count].copy()
            for wave in waves
            for routes, count in zip(wave.routes, wave.trees["node_count"], strict=True)
        ]
        numbers = dropout.note(values, (places // len(self.batch.parallel)).tolist())
        dropout.end_round(drop, numbers[np.argsort(places)])
