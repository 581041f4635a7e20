"""Grows a batch of trees, level by level, on either backend."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np

from gpuboost.backends.contracts.bins import Bins
from gpuboost.backends.contracts.growth import (
    COLUMN,
    EXPONENT_COUNT,
    GROWING_NODE,
    MAGNITUDE_KINDS,
    ROUTE,
    TREE_STATE,
    GrowthState,
)
from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.contracts.sampling import GradientSample, SampleSettings
from gpuboost.backends.workspace import Budget, steps_bytes
from gpuboost.model.schema import Schema
from gpuboost.objectives import Loss
from gpuboost.tree import settings
from gpuboost.tree.batch import Batch
from gpuboost.tree.capacity import TreeCapacity, plan_capacity
from gpuboost.tree.host_driven import HostDrivenLevels
from gpuboost.tree.levels import LevelWork, StaticLevels


@dataclass(frozen=True, eq=False)
class TrainingRows:
    """One worker's rows, and the loss on them."""

    bins: Bins
    schema: Schema
    loss: Loss
    budget: Budget = field(default_factory=Budget)


def grower_bytes(
    capacity: TreeCapacity, nodes: int, rows: int, columns: int, unordered: int, parallel: int
) -> int:
    """What a `Grower` holds on a GPU, with this many nodes in all trees together.

    `parallel` trees share their gradients.
    """
    count, children = capacity.tree_count, capacity.tree_count * 2 * capacity.pair_capacity
    per_tree = rows * capacity.node_ids.itemsize + 8 * MAGNITUDE_KINDS * EXPONENT_COUNT
    state = count * (per_tree + TREE_STATE.itemsize) + children * 8 + columns * COLUMN.itemsize
    state += nodes * (GROWING_NODE.itemsize + ROUTE.itemsize) + count // parallel * rows * 2 * 4
    return (
        state + capacity.histogram_bytes + steps_bytes(count * rows, children, columns, unordered)
    )


class Grower:
    """Write `state.gradients` and call `weigh_gradients` and `grow`, which fills `state.nodes`."""

    def __init__(self, rows: TrainingRows, batch: Batch, first_round: int) -> None:
        loss, layout, schema = rows.loss, rows.bins.layout, rows.schema
        self.backend = backend = loss.backend
        self.bins, self.workers, targets = rows.bins, loss.workers, loss.targets

        features = (schema.feature_names, schema.feature_count)
        columns = settings.column_records(layout, batch.params.monotone_signs(*features))
        groups = settings.group_bits(batch.params.interaction_groups(*features), features[1])
        self._settings = partial(
            settings.tree_records,
            feature_count=schema.feature_count,
            bounded_gradients=loss.objective.bounded_gradients,
            group_words=0 if groups is None else groups.shape[1],
        )

        members = [member.params for member in batch.members]
        count, row_count = len(batch.trees), targets.row_count
        row_counts, budgets = zip(
            *self.workers.gather((row_count, rows.budget.histogram_bytes)), strict=True
        )
        cells = backend.growth.histogram_cells(layout)
        capacity = plan_capacity(members, sum(row_counts), count, cells, min(budgets))
        trees = np.zeros(count, TREE_STATE)
        trees["round"] = first_round - 1
        by_gradient, membership = settings.samples_by_gradient(members), targets.membership
        if by_gradient:
            membership = backend.empty((count, row_count), np.uint8)
        drawn_by = settings.feature_weights(batch.params, schema.feature_count)
        self.state = state = GrowthState(
            layout=layout,
            first_row=targets.first_row,
            pair_capacity=capacity.pair_capacity,
            builds_by_rows=rows.bins.resident and self.workers.count == 1,
            bounds_weights=any([*map(settings.limits_weights, members), columns["monotone"].any()]),
            counts_rows=any(params.counts_rows for params in members),
            settings=backend.upload(self._settings(batch)),
            round_counter=backend.upload(np.array([first_round], np.int32)),
            columns=backend.upload(columns),
            feature_groups=None if groups is None else backend.upload(groups),
            weights=loss.weights,
            membership=membership,
            gradients=backend.empty((batch.margin_count, row_count, 2), np.float32),
            magnitude_counts=backend.empty((count, MAGNITUDE_KINDS, EXPONENT_COUNT), np.int64),
            trees=backend.upload(trees),
            nodes=backend.empty((count, capacity.first_node_capacity), GROWING_NODE),
            routes=backend.empty((count, capacity.first_node_capacity), ROUTE),
            node_of_row=backend.empty((count, row_count), capacity.node_ids),
            frontier_gains=backend.empty(count * 2 * capacity.pair_capacity, np.float64),
            feature_weights=None if drawn_by is None else backend.upload(drawn_by),
        )
        backend.zero(state.magnitude_counts)
        self.steps = backend.growth.prepare(state)
        self._sample: GradientSample | None = None
        if by_gradient:
            shares = np.repeat([params.subsample for params in members], batch.output_count)
            rules = shares, batch.output_count, targets.membership, self.workers.all_reduce
            self._sample = backend.sampling.by_gradient(state, SampleSettings(*rules))

        all_rows = targets.membership is None and all(params.subsample == 1 for params in members)
        self._work = LevelWork(backend, self.steps, rows.bins, self.workers, count)
        self.host_driven = not capacity.static_children
        self._levels: HostDrivenLevels | StaticLevels = (
            HostDrivenLevels(self._work, capacity, all_rows, state, batch)
            if self.host_driven
            else StaticLevels(self._work, capacity, all_rows)
        )

    @property
    def capturable(self) -> bool:
        return not self.host_driven and self._work.capturable

    def reschedule(self, batch: Batch) -> None:
        self.backend.upload(self._settings(batch), self.state.settings)

    def rewind(self, round_index: int) -> None:
        """Make the next trees belong to this round, whichever the last ones did."""
        trees = np.zeros(self.state.tree_count, TREE_STATE)
        trees["round"] = round_index - 1
        self.backend.upload(trees, self.state.trees)
        self.backend.upload(np.array([round_index], np.int32), self.state.round_counter)

    def weigh_gradients(self) -> None:
        if self._sample is not None:
            self._sample.weigh()

    def grow(self) -> None:
        self._init_roots()
        self._levels.grow()

    def root_histograms(self) -> Array:
        """int64 [trees, cells]: the start of `grow` alone."""
        self._init_roots()
        roots = self._levels.roots
        self._work.sum_rows(roots)
        return roots.histograms

    def assign_leaves(self) -> None:
        for page in self.bins.pages():
            self.steps.assign_leaves(page)

    def find_leaves(self, bins: Bins, leaves: Array) -> None:
        """Write the leaves of other rows than the training rows; like `state.node_of_row`."""
        self.backend.zero(leaves)
        for page in bins.pages():
            self.steps.find_leaves(page, leaves)

    def add_leaves(self, bins: Bins, margins: Array) -> None:
        """Add the trees to the margins of the training rows, or of any others."""
        for page in bins.pages():
            self.steps.add_leaves(page, margins, from_root=bins is not self.bins)

    def _init_roots(self) -> None:
        if self._sample is not None:
            self._sample.draw()
        self.steps.start_trees()
        self.workers.all_reduce(self.state.magnitude_counts)
        self.steps.init_roots()
