"""A fit in progress: its rows on a backend, their margins, and the trees grown so far."""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.features import FeatureChunk
from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.contracts.targets import Targets
from gpuboost.backends.contracts.workers import ALONE, Workers
from gpuboost.backends.select import select_backend
from gpuboost.backends.workspace import Budget
from gpuboost.boosting.dropout import DropHistory, Dropout
from gpuboost.boosting.grown import GrownTrees, warn_of_constant
from gpuboost.boosting.memory_plan import FitShape, MemoryPlan
from gpuboost.boosting.round import Round, ScoredSet
from gpuboost.boosting.row_sets import Folds, RowSet, chosen_blocks, for_candidates
from gpuboost.boosting.stepped_round import SteppedRound, is_stepped
from gpuboost.boosting.waves import (
    MAX_ROUND_TREES,
    deepest_first,
    rebatching_trees,
    shared_settings,
    wave_length,
)
from gpuboost.data.categorical.assembly import as_learnt
from gpuboost.data.matrix import DMatrix
from gpuboost.metrics import make_metric
from gpuboost.model.forest import Forest, starts_of
from gpuboost.model.model import Model
from gpuboost.objectives import custom_objective, make_objective
from gpuboost.params import Params
from gpuboost.params.effects import warn_of_no_positives
from gpuboost.predict.inference import predict_margins
from gpuboost.tree.batch import Batch, Member
from gpuboost.tree.collect import to_forest
from gpuboost.tree.grower import TrainingRows
from gpuboost.tree.settings import SCHEDULABLE

# By set and metric: a score for each member of the batch.
Scores: TypeAlias = dict[str, dict[str, NDArray[np.float64]]]

# Work is enqueued this far ahead, so that Ctrl-C and the progress bar stay prompt.
AHEAD_SECONDS = 0.2
FIRST_ROUNDS_AHEAD = 4  # before a round has been timed

UPDATING = (
    'process_type="update" and updater="refresh" or "prune" go together, in train or an '
    "estimator's fit, with the model to change as xgb_model."
)

# These shape the trees alone, so they may change between rounds, at the price of a new grower.
REGROWABLE = (
    *("max_depth", "max_leaves", "grow_policy", "max_delta_step", "seed", "verbosity"),
    *("subsample", "colsample_bytree", "colsample_bylevel", "colsample_bynode"),
    *("monotone_constraints", "interaction_constraints"),
    *("extra_trees", "min_child_samples", "path_smooth"),
)


class Trainer:
    """Grows a model for each candidate on each fold: these are the members of its batches.

    The candidates share one copy of the bins, and take their turns in waves. `wave` lists those
    that are growing. It holds device memory until it is closed, and `model` still works afterwards,
    unless `keeps_trees` is off: then no tree leaves the device.
    """

    batch: Batch
    wave: list[int]
    updates = False  # whether it changes the trees that it is given, and grows none
    _round: Round | SteppedRound
    _rounds_ahead: int

    def __init__(
        self,
        candidates: Sequence[Params],
        dtrain: DMatrix,
        evals: Sequence[tuple[DMatrix, str]] = (),
        start: Model | None = None,
        objective: Callable[..., Any] | None = None,
        workers: Workers = ALONE,
        folds: Folds | None = None,
        *,
        keeps_trees: bool = True,
        scored_sides: Sequence[str] = ("train", "test"),
    ) -> None:
        self._feature_weights = dtrain.feature_weights
        candidates = list(map(self._with_feature_weights, candidates))
        self.candidates, self._waiting = list(candidates), deepest_first(candidates)
        params = candidates[self._waiting[0]]
        if len(candidates) > 1 and (start or workers.count > 1):
            raise ValueError("Several candidates train together only from scratch, on one worker.")
        if (params.process_type == "update", bool(params.updater)) != (self.updates, self.updates):
            raise ValueError(UPDATING)
        shared = shared_settings(params).items()
        for each in candidates:
            for name, _ in shared - shared_settings(each).items():
                raise ValueError(f"Candidates that train together must have the same {name}.")
        self.keeps_trees, self._scored_sides = keeps_trees, scored_sides if folds else ()
        self.workers, self.folds, self._start = workers, folds, start
        self.has_custom_objective = objective is not None
        self.first_round = 0 if start is None else start.round_count
        self.fold_count = 1 if folds is None else len(folds.train)
        missing, names = (None, None) if start is None else (start.missing, start.target_names)

        def matched(matrix: DMatrix) -> DMatrix:
            return matrix.with_missing(missing).with_targets(names).typed_for(start)

        training = matched(dtrain)
        missing = training.missing
        self.target_names = names = training.target_names or names
        evals = [(training if m is dtrain else matched(m), name) for m, name in evals]
        device = dtrain.device if params.device in ("auto", "cuda") else None
        self.backend = select_backend(device or params.device, params.nthread)
        self._broken: dict[int, int] = {}  # by candidate: its rounds before one that failed
        self._has_split = self._warned = False
        self._drops: dict[int, DropHistory] = {}  # by candidate
        try:
            self._set_up(params, training, evals, objective)
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def close(self, *_: object) -> None:
        for holder_of_arrays in (
            "_round",
            "_dropout",
            "_rows",
            "_alone",
            "_sets",
            "_plan",
            "_margins",
            "scored",
        ):
            vars(self).pop(holder_of_arrays, None)
        self.backend.release()

    __exit__ = close

    def members_of(self, candidate: int) -> slice:
        """Where a candidate of this wave is in the batch."""
        first = self.wave.index(candidate) * self.fold_count
        return slice(first, first + self.fold_count)

    def margins_of(self, name: str, candidate: int, fold: int = 0) -> Array:
        """One member's margins [outputs, rows] on a scored set, after the last grown round."""
        member, outputs = self.members_of(candidate).start + fold, self.objective.output_count
        return self.scored[name].margins[member * outputs : (member + 1) * outputs]

    def advance(self, limit: int) -> tuple[int, Scores]:
        """Grow from 1 to `limit` rounds, waiting for the device once; scores are [rounds, members].

        Rounds may be broken, which `check` tells, since an early stop may come before them.
        """
        self._apply_updates()
        # Workers differ in pace and in free memory, but must stop for the host at the same round.
        count = min(self.workers.gather(min(limit, self._rounds_ahead, self._round.capacity)))
        began = time.perf_counter()
        for _ in range(count):
            self._round.enqueue()
        self._trees.collect()  # earlier rounds, while the device is busy with these
        states, grown, sums = self._round.fetch()
        self.workers.gather(None)  # raises if a worker was lost, which leaves sums unfinished
        self._rounds_ahead = max(int(AHEAD_SECONDS * count / (time.perf_counter() - began)), 1)

        broken = states["non_finite"].reshape(count, len(self.wave), -1).any(axis=2)
        for index, place in np.argwhere(broken).tolist():
            self._broken.setdefault(self.wave[place], self._rounds + index)
        self._has_split = self._has_split or bool((states["node_count"] > 1).any())
        if grown is not None:
            folds = self.fold_count
            self._trees.add(grown, [c * folds + fold for c in self.wave for fold in range(folds)])
        self._rounds += count
        if len(self.candidates) == 1:
            self.check(0, self._rounds - count + 1)
        by_accumulator = iter(sums)
        return count, {
            name: {
                key: accumulator.finish(next(by_accumulator)).reshape(count, -1)
                for key, accumulator in each.accumulators.items()
            }
            for name, each in self.scored.items()
        }

    @property
    def has_broken(self) -> bool:
        return bool(self._broken)

    def check(self, candidate: int, rounds: int) -> None:
        """Raise if one of the candidate's first `rounds` rounds is broken."""
        if (sound := self._broken.get(candidate, rounds)) < rounds:
            raise ValueError(
                f"Round {self.first_round + sound}: a gradient or hessian is NaN or too "
                f"large for float32. Check the objective, and that labels, weights and "
                "base_margin are below 1e30."
            )

    def update(self, params: Params, candidate: int) -> None:
        """Give a candidate other parameters from the next round on."""
        params = self._with_feature_weights(params)
        changed = _changed(self.candidates[candidate], params)
        if fixed := changed - {*SCHEDULABLE, *REGROWABLE}:
            raise ValueError(f"{min(fixed)} cannot change during a fit. Start a new one.")
        self.candidates[candidate] = params
        self._updated |= changed

    def drop_others(self, candidates: list[int], rounds: int) -> None:
        """Only these of the wave need the next `rounds` rounds.

        The others leave as soon as their trees would have cost more than making a new batch.
        """
        idle = (len(self.wave) - len(candidates)) * self.fold_count * self.objective.output_count
        self._wasted += idle * rounds
        if self._wasted < rebatching_trees(self._sets[0].targets.row_count, self.backend.on_gpu):
            return
        places, size = [self.wave.index(each) for each in candidates], len(self.wave)
        margins, budget = self._margins, self._rows.budget
        del self._round, self._rows, self._margins, self.scored
        margins = [chosen_blocks(self.backend, each, places, size) for each in margins]
        self._seat(candidates, margins, budget)

    def next_wave(self) -> bool:
        """Start on the next of the waiting candidates, if there are any."""
        if not self._waiting:
            return False
        for of_last_wave in ("_round", "_dropout", "_rows", "_margins", "scored"):
            vars(self).pop(of_last_wave, None)
        waiting = [self.candidates[each] for each in self._waiting]
        count, budget = 1, self._alone.budget
        if is_stepped(waiting[0]):
            width, budget = self._plan.forest_wave(waiting[0])
            self._wave_width = min(self.workers.gather(width))
        elif len(self.candidates) > 1:
            trees = self.fold_count * self.objective.output_count
            most = wave_length(waiting, trees, self._sets[0].targets.row_count)
            count, budget = self._plan.wave(waiting[:most])
        wave, self._waiting = self._waiting[:count], self._waiting[count:]
        self._rounds = 0
        self._dropout = self._new_dropout(wave[0])
        self._rounds_ahead = FIRST_ROUNDS_AHEAD if self.backend.on_gpu else 1
        self._seat(wave, [self._starting_margins(each, count) for each in self._sets], budget)
        return True

    def warn_if_constant(self) -> None:
        """For a trainer that keeps no trees: `model` warns otherwise."""
        if self._rounds and not self._has_split:
            warn_of_constant(to_forest(self._round.latest(), self._layout), self.batch.params)

    def model(self, rounds: int | None = None, candidate: int = 0, fold: int = 0) -> Model:
        """The starting model and the first `rounds` new rounds of one member."""
        params, base = self.candidates[candidate], self._base
        per_round = self.objective.output_count * params.num_parallel_tree
        member = candidate * self.fold_count + fold
        forest = self._trees.of_member(member, None if rounds is None else rounds * per_round)
        own_fold = None if self.folds is None else fold
        forest, schema = as_learnt(forest, self._schema, self._layout, own_fold)
        if not (self._start or self._warned) and 0 < forest.tree_count == len(forest.nodes):
            self._warned = True
            warn_of_constant(forest, params)
        ends = base.forest.tree_count + np.arange(per_round, forest.tree_count + 1, per_round)
        forest = Forest.concatenate([base.forest, forest]).with_tables_in_order()
        if candidate in self._drops:
            forest = self._drops[candidate].scaled(forest)
        model = base.with_trees(forest, np.append(base.round_starts, ends))
        return replace(model, intercepts=self._intercepts[fold], params=params, schema=schema)

    def _with_feature_weights(self, params: Params) -> Params:
        """The training matrix's, if it has any."""
        weights = self._feature_weights
        return replace(params, feature_weights=weights) if weights else params

    def _set_up(
        self,
        params: Params,
        dtrain: DMatrix,
        evals: Sequence[tuple[DMatrix, str]],
        custom: Callable[..., Any] | None,
    ) -> None:
        backend, workers, start, folds = self.backend, self.workers, self._start, self.folds
        targets = dtrain.targets(backend, workers)

        def within(masks: NDArray[np.bool_]) -> Targets:
            return replace(targets, membership=backend.upload(masks.view(np.uint8)))

        targets = targets if folds is None else within(folds.train)
        self.objective = make_objective(params, targets.labels.shape[0])
        if custom is not None:
            self.objective = custom_objective(custom, dtrain, self.objective)
        if (trees := self.objective.output_count * targets.member_count) > MAX_ROUND_TREES:
            raise ValueError(
                f"Each round would grow {trees:,} trees, one for each class, target or "
                f"quantile in each fold, and the limit is {MAX_ROUND_TREES:,}. Use fewer of them."
            )
        self.metrics = [make_metric(name, params, self.objective) for name in params.metric_names]
        held_out = {name: matrix for matrix, name in evals if matrix is not dtrain}
        scored = {name: matrix.targets(backend, workers) for name, matrix in held_out.items()}
        matrices = [dtrain, *held_out.values()]
        self._plan = self._plan_memory(params, matrices, [targets, *scored.values()], len(evals))
        loss = self.objective.bind(backend, targets, workers)
        if params.scale_pos_weight != 1 and not any(workers.gather(1 in dtrain.get_label())):
            warn_of_no_positives(params)

        has_margin = targets.base_margin is not None  # from now on, the model needs one
        if start is None:
            self._intercepts = loss.intercepts()
        elif start.output_count != self.objective.output_count:
            raise ValueError(
                f"xgb_model has {start.output_count} outputs, but this fit has "
                f"{self.objective.output_count}. Continue with the same objective and classes."
            )
        else:
            self._intercepts = start.intercepts_for(has_margin)[None]
        known = None if start is None else start.schema
        self._schema = dtrain.training_schema(workers, known)
        by_fold = None
        if folds is not None:
            by_fold = dtrain.fold_bins(backend, params.max_bin, folds.train, folds.test)
        bins = dtrain.training_bins(backend, params, targets, workers, known, by_fold)
        self._layout = bins.layout
        provenance = dtrain.provenance(backend, self._schema, params.max_bin, workers)
        if by_fold is not None:
            provenance = by_fold.added_to(provenance, self._schema)
        del by_fold  # with categories, the bins are a copy
        self._base = replace(  # the model that the new rounds are added to
            start or Model(Forest.empty(), starts_of([]), np.empty(0), params, self._schema),
            intercepts=self._intercepts[0],
            needs_base_margin=has_margin,
            missing=dtrain.missing,
            target_names=self.target_names,
            grown_with=None,
            has_custom_objective=self.has_custom_objective,
            provenance=provenance if start is None else start.provenance.joined(provenance),
        )
        others = [m.evaluation_bins(backend, self._schema, bins.layout) for m in held_out.values()]
        (bins, *others), budget = self._plan.settle([bins, *others])
        self._alone = TrainingRows(bins, self._schema, loss, budget)
        self._trees = GrownTrees(self._layout)

        sides = {"train": targets}
        if folds is not None and "test" in self._scored_sides:
            sides["test"] = within(folds.test)
        own = {name: sides[name] for name in self._scored_sides}
        own |= {name: targets for matrix, name in evals if matrix is dtrain}
        self._sets = [RowSet(dtrain, targets, None, own)]
        for (name, matrix), each in zip(held_out.items(), others, strict=True):
            self._sets.append(RowSet(matrix, scored[name], each, {name: scored[name]}))
        self._score_order = [*self._scored_sides, *(name for _, name in evals)]
        self.next_wave()

    def _seat(self, wave: list[int], margins: list[Array], budget: Budget) -> None:
        """Make a batch of these candidates, who have these margins on each of the sets."""
        self.wave, self._margins, self._wasted = wave, margins, 0
        backend, alone = self.backend, self._alone.loss
        training = for_candidates(backend, alone.targets, len(wave))
        loss = alone if len(wave) == 1 else self.objective.bind(backend, training, self.workers)
        self._rows = replace(self._alone, loss=loss, budget=budget)
        scored = {}
        for rows, own in zip(self._sets, margins, strict=True):
            for name, part in rows.scored.items():
                is_training = part is alone.targets
                targets = training if is_training else for_candidates(backend, part, len(wave))
                bound = {m.name: m.bind(backend, targets, self.workers) for m in self.metrics}
                scored[name] = ScoredSet(rows.bins, own, bound)
        self.scored: dict[str, ScoredSet] = {name: scored[name] for name in self._score_order}
        self._new_round()

    def _plan_memory(
        self, params: Params, matrices: list[DMatrix], labelled: list[Targets], eval_count: int
    ) -> MemoryPlan:
        """For one candidate: the deepest. The training set comes first in both lists."""
        (dtrain, *_), (targets, *held_out) = matrices, labelled
        shape = FitShape(
            params,
            row_count=targets.row_count,
            all_rows=sum(self.workers.gather(targets.row_count)),
            feature_count=dtrain.num_col(),
            tree_count=self.fold_count * self.objective.output_count,
            member_count=targets.member_count,
            eval_rows=tuple(each.row_count for each in held_out),
            training_scores=eval_count - len(held_out) + len(self._scored_sides),
            metrics=self.metrics,
            entry_counts=[matrix.entry_count for matrix in matrices],
        )
        return MemoryPlan(self.backend, shape, labelled)

    def _starting_margins(self, rows: RowSet, candidate_count: int) -> Array:
        targets, training = rows.targets, rows.bins is None
        backend, base_margin = self.backend, targets.base_margin
        if self._start is not None:
            return predict_margins(backend, *self._reading(rows), targets.row_count, base_margin)
        intercepts = self._intercepts.reshape(-1)
        if not training:
            intercepts = self._base.intercepts_for(base_margin is not None)
        intercepts = np.tile(intercepts, candidate_count)
        margins = backend.empty((len(intercepts), targets.row_count), np.float64)
        backend.growth.start_margins(backend.upload(intercepts), base_margin, margins)
        return margins

    def _reading(self, rows: RowSet) -> tuple[Model, Iterable[FeatureChunk]]:
        """The starting model and a set's features, which go down its trees as the bins would."""
        backend, start = self.backend, self._base
        matrix = rows.matrix.for_prediction(start)
        if rows.bins is not None:
            return start, matrix.feature_chunks(backend, self._schema)
        # Categories take the out-of-fold statistics that their bins have.
        forest, chunks = matrix.as_trained(backend, self._schema, self._layout, start.forest)
        return replace(start, forest=forest), chunks

    def _new_dropout(self, candidate: int) -> Dropout | None:
        params = self.candidates[candidate]
        if not params.drops_trees:
            return None
        trees = self.objective.output_count * params.num_parallel_tree
        self._drops[candidate] = history = DropHistory(self._base, trees)
        row_counts = [rows.targets.row_count for rows in self._sets]
        dropout = Dropout(self.backend, history, row_counts, self.fold_count)
        if self._base.round_count:
            dropout.take_over(self._base, [partial(self._reading, rows) for rows in self._sets])
        return dropout

    def _new_batch(self) -> None:
        folds = range(self.fold_count)
        in_wave = [self.candidates[each] for each in self.wave]
        of_trees = [replace(each, learning_rate=each.tree_learning_rate) for each in in_wave]
        members = tuple(Member(params, fold) for params in of_trees for fold in folds)
        parallel = range(in_wave[0].num_parallel_tree)
        self.batch = Batch(members, self.objective.output_count, parallel)
        self._rows.loss.follow_rates([each.learning_rate for each in in_wave for _ in folds])
        self._updated: set[str] = set()  # the parameters that have changed since

    def _new_round(self) -> None:
        self._new_batch()
        scored, index = list(self.scored.values()), self.first_round + self._rounds
        given = self._rows, self._margins[0], scored, self.batch, index, self.keeps_trees
        if is_stepped(self.batch.params):
            self._round = SteppedRound(*given, self._wave_width, self._dropout)
        else:
            self._round = Round(*given)

    def _apply_updates(self) -> None:
        if not self._updated.issubset(SCHEDULABLE):
            del self._round
            self._new_round()
        elif self._updated:
            self._new_batch()
            self._round.reschedule(self.batch)


def _changed(old: Params, new: Params) -> set[str]:
    return {name for name, value in vars(old).items() if getattr(new, name) != value}
