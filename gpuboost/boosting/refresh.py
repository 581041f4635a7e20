"""Refreshing a model: its trees keep their splits, and get their sums and leaves from new rows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.growth import TREE_STATE
from gpuboost.backends.contracts.leaves import WeightedGradients
from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.contracts.workers import Workers
from gpuboost.boosting.leaf_store import Reading, as_routes, make_terms, predicted_leaves
from gpuboost.boosting.round import ScoredSet
from gpuboost.boosting.trainer import Trainer
from gpuboost.data.matrix import DMatrix
from gpuboost.model.forest import Forest
from gpuboost.model.model import Model
from gpuboost.model.refresh import pruned, refreshed
from gpuboost.objectives import Loss
from gpuboost.params import Params
from gpuboost.runtime.user_warnings import warn
from gpuboost.tree.settings import weight_limit

EXPONENT_BIAS, NON_FINITE_FIELD = 1023, 0x7FF
TOTAL_BITS = 61  # no sum may leave int64
LARGEST_SHIFT = 1000  # for gradients that are all 0


def check_refresh(params: Params, start: Model | None, rounds: int) -> None:
    if start is None or not params.updater:
        raise ValueError(
            'process_type="update" needs a model to change, as xgb_model, and '
            'updater="refresh", "prune" or "refresh,prune".'
        )
    if rounds > start.round_count:
        raise ValueError(
            f'process_type="update" was asked for {rounds} rounds, but xgb_model has '
            f"only {start.round_count}."
        )
    if "refresh" in params.updater and params.refresh_leaf:
        if params.traits.refits_leaves:
            raise ValueError(
                f"The leaves of {params.objective} are quantiles, which gpuboost does not "
                "refresh. Pass refresh_leaf=False, or train a new model."
            )
        if (
            params.monotone_signs(start.schema.feature_names, start.schema.feature_count)
            is not None
        ):
            raise ValueError(
                "Refreshed leaves would not keep monotone_constraints. Pass refresh_leaf=False, "
                "or monotone_constraints=() to give them up."
            )
    if rounds < start.round_count:
        warn(
            f"Only the first {rounds} of xgb_model's {start.round_count} rounds are updated, and "
            "the new model has no others. Ask for as many rounds as it has."
        )


class RefreshRound:
    """As `Round`, but it takes the next round of `start` in place of new trees."""

    capacity = 1

    def __init__(
        self,
        start: Model,
        loss: Loss,
        margins: Sequence[Array],
        scored: Sequence[ScoredSet],
        readings: Sequence[Reading],
        params: Callable[[], Params],
    ) -> None:
        """`margins` and `readings` are those of each set, the training rows being the first."""
        self._start, self._loss, self._backend, self._params = start, loss, loss.backend, params
        self._margins, self._scored = margins, scored
        self._gradients = self._backend.empty((*margins[0].shape, 2), np.float32)
        self._row_bits = sum(loss.workers.gather(margins[0].shape[1])).bit_length()
        self._leaves: list[Iterator[Array]] = [
            predicted_leaves(self._backend, start, read, own.shape[1])
            for read, own in zip(readings, margins, strict=True)
        ]
        self.rounds: list[Forest] = []

    def enqueue(self) -> None:
        backend, params, index = self._backend, self._params(), len(self.rounds)
        trees = self._start.trees_in(range(index, index + 1))
        forest, leaves = self._start.forest.select(trees), [next(own) for own in self._leaves]
        slots, outputs = np.arange(len(trees)), forest.trees["output"]
        terms = make_terms(slots, outputs, forest.tree_starts[:-1], 1.0)
        self._states = np.zeros((1, 1), TREE_STATE)
        values = forest.nodes["value"]  # by the nodes of the tree as it was given
        if "refresh" in params.updater:
            sums = self._leaf_sums(index, leaves[0], terms, forest)
            parallel = max(len(trees) // self._start.output_count, 1)
            rate = params.learning_rate / parallel
            of_tree = replace(params, learning_rate=rate, num_parallel_tree=parallel)
            forest = refreshed(forest, sums, of_tree, weight_limit(of_tree) or np.inf)
            values = forest.nodes["value"]
        if "prune" in params.updater:
            forest, values = pruned(replace(self._start, forest=forest, params=params))
        self.rounds.append(forest)

        routes = backend.upload(as_routes([values])[0])
        for own, margins in zip(leaves, self._margins, strict=True):
            backend.leaves.add_values(own, terms, routes, margins)
        for each in self._scored:
            for accumulator in each.accumulators.values():
                accumulator.measure(each.margins)

    def fetch(self) -> tuple[NDArray[np.void], None, list[NDArray[np.int64]]]:
        sums = [a.sums for each in self._scored for a in each.accumulators.values()]
        return self._states, None, [self._backend.download(own)[None] for own in sums]

    def _leaf_sums(
        self, index: int, leaves: Array, terms: NDArray[np.void], forest: Forest
    ) -> NDArray[np.float64]:
        """G and H of each leaf, [nodes, 2]. Fixed point makes them the same in any order."""
        backend, loss, gradients = self._backend, self._loss, self._gradients
        counter = backend.upload(np.array([index], np.int32))
        loss.write_gradients(self._margins[0], counter, gradients)
        own = backend.leaves.largest_exponents(gradients, loss.weights)
        fields = np.max(loss.workers.gather(own), axis=0)
        sums = backend.upload(np.zeros((len(forest.nodes), 2), np.int64))
        shifts = TOTAL_BITS - self._row_bits - (fields - EXPONENT_BIAS + 1)
        scales = np.ldexp(1.0, np.minimum(shifts, LARGEST_SHIFT))
        self._states["non_finite"] = is_broken = (fields == NON_FINITE_FIELD).any()
        if not is_broken:
            rows = WeightedGradients(gradients, loss.weights, scales)
            backend.leaves.sum_gradients(leaves, terms, rows, sums)
            loss.workers.all_reduce(sums)
        return np.asarray(backend.download(sums) / scales[terms["margin"]][forest.tree_of_node])


class Refresher(Trainer):
    """Makes the rounds of `start` again, from the first, for `process_type="update"`."""

    updates = True

    def __init__(
        self,
        candidates: Sequence[Params],
        dtrain: DMatrix,
        evals: Sequence[tuple[DMatrix, str]],
        start: Model,
        objective: Callable[..., Any] | None,
        workers: Workers,
    ) -> None:
        self._given = start
        super().__init__(candidates, dtrain, evals, start.of_rounds(range(0)), objective, workers)

    def model(self, rounds: int | None = None, candidate: int = 0, fold: int = 0) -> Model:
        kept = self._refreshed[:rounds]
        forest = Forest.concatenate(kept).with_tables_in_order()
        return self._base.with_trees(forest, self._given.round_starts[: len(kept) + 1])

    def _new_round(self) -> None:
        self._new_batch()
        given, candidates, backend = self._given, self.candidates, self.backend

        def read(matrix: DMatrix) -> tuple[Model, Any]:
            return given, matrix.for_prediction(given).feature_chunks(backend, given.schema)

        readings = [partial(read, rows.matrix) for rows in self._sets]
        rows = self._rows.loss, self._margins, list(self.scored.values()), readings
        refresh = RefreshRound(given, *rows, lambda: candidates[0])
        self._round, self._refreshed = refresh, refresh.rounds  # type: ignore[assignment]

    def _apply_updates(self) -> None:
        """Each round reads the parameters anew, but the loss keeps its own copy of the rate."""
        if self._updated:
            self._new_batch()
