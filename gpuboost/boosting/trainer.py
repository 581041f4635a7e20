"""A fit in progress: its rows on a backend, their margins, and the trees grown so far."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.bins import Bins
from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.contracts.targets import Targets
from gpuboost.backends.contracts.workers import ALONE, Workers
from gpuboost.backends.select import select_backend
from gpuboost.boosting.memory_plan import FitShape, MemoryPlan
from gpuboost.boosting.round import Round, ScoredSet
from gpuboost.data.categorical.assembly import as_learnt
from gpuboost.data.matrix import DMatrix
from gpuboost.metrics import make_metric
from gpuboost.model.forest import Forest, starts_of
from gpuboost.model.model import Model
from gpuboost.objectives import custom_objective, make_objective
from gpuboost.params import Params
from gpuboost.params.effects import warn_of_no_positives
from gpuboost.predict.inference import predict_margins
from gpuboost.runtime.user_warnings import warn
from gpuboost.tree.batch import Batch, Member
from gpuboost.tree.collect import GrownRounds, joined, to_forest
from gpuboost.tree.grower import TrainingRows
from gpuboost.tree.settings import SCHEDULABLE

# By set and metric: a score for each member of the batch.
Scores: TypeAlias = dict[str, dict[str, NDArray[np.float64]]]

# Work is enqueued this far ahead, so that Ctrl-C and the progress bar stay prompt.
AHEAD_SECONDS = 0.2
FIRST_ROUNDS_AHEAD = 4  # before a round has been timed
COLLECT_BYTES = 1 << 20
MAX_ROUND_TREES = 65_535  # they lie along the second axis of a CUDA grid

# These shape the trees alone, so they may change between rounds, at the price of a new grower.
REGROWABLE = (
    *("max_depth", "max_leaves", "grow_policy", "max_delta_step", "seed", "verbosity"),
    *("subsample", "colsample_bytree", "colsample_bylevel", "colsample_bynode"),
    *("monotone_constraints", "interaction_constraints"),
)
# The seed and max_delta_step also reach the bins or the loss, of which a batch has one copy.
PER_CANDIDATE = {*SCHEDULABLE, *REGROWABLE} - {"seed", "max_delta_step"}


@dataclass(frozen=True, eq=False)
class Folds:
    """The rows that each fold trains on and is tested on; bool [folds, rows]."""

    train: NDArray[np.bool_]
    test: NDArray[np.bool_]


class Trainer:
    """Grows a model for each candidate on each fold: these are the members of its batch.

    It holds device memory until it is closed, and `model` still works afterwards.
    """

    batch: Batch
    _round: Round

    def __init__(
        self,
        candidates: Sequence[Params],
        dtrain: DMatrix,
        evals: Sequence[tuple[DMatrix, str]] = (),
        start: Model | None = None,
        objective: Callable[..., Any] | None = None,
        workers: Workers = ALONE,
        folds: Folds | None = None,
    ) -> None:
        params, *others = candidates
        if others and (folds is None or evals or start):
            raise ValueError("Several candidates train together only from scratch, on folds.")
        if fixed := {name for each in others for name in _changed(params, each)} - PER_CANDIDATE:
            raise ValueError(f"Candidates that train together must have the same {min(fixed)}.")
        self.workers, self.folds, self._start = workers, folds, start
        self.has_custom_objective = objective is not None
        self.first_round = 0 if start is None else start.round_count
        self._fold_count = 1 if folds is None else len(folds.train)
        training = dtrain.with_missing(None if start is None else start.missing)
        missing = training.missing
        evals = [(training if m is dtrain else m.with_missing(missing), name) for m, name in evals]
        device = dtrain.device if params.device in ("auto", "cuda") else None
        self.backend = select_backend(device or params.device, params.nthread)
        self._forests: list[Forest] = []  # round by round, then member by member
        self._uncollected: list[GrownRounds] = []
        self._rounds = 0
        self._rounds_ahead = FIRST_ROUNDS_AHEAD if self.backend.on_gpu else 1
        self._failure: ValueError | None = None
        self._warned = False
        try:
            self._set_up(candidates, training, evals, objective)
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def close(self, *_: object) -> None:
        for holder_of_arrays in ("_round", "_rows", "_margins", "scored"):
            vars(self).pop(holder_of_arrays, None)
        self.backend.release()

    __exit__ = close

    def members_of(self, candidate: int) -> range:
        return range(candidate * self._fold_count, (candidate + 1) * self._fold_count)

    def advance(self, limit: int) -> list[Scores]:
        """Grow from 1 to `limit` rounds, waiting for the device once."""
        if self._failure is not None:
            raise self._failure
        # Workers differ in pace and in free memory, but must stop for the host at the same round.
        count = min(self.workers.gather(min(limit, self._rounds_ahead, self._round.capacity)))
        began = time.perf_counter()
        for _ in range(count):
            self._round.enqueue()
        if sum(grown.nodes.nbytes for grown in self._uncollected) >= COLLECT_BYTES:
            self._collect_trees()  # earlier rounds, while the device is busy with these
        grown, sums = self._round.fetch()
        self.workers.gather(None)  # raises if a worker was lost, which leaves sums unfinished
        self._rounds_ahead = max(int(AHEAD_SECONDS * count / (time.perf_counter() - began)), 1)

        if len(broken := np.flatnonzero(grown.trees["non_finite"].any(axis=1))):
            count = int(broken[0])  # an early stop may come before it
            self._failure = ValueError(
                f"Round {grown.trees['round'][count, 0]}: a gradient or hessian is NaN or too "
                f"large for float32. Check the objective, and that labels, weights and "
                "base_margin are below 1e30."
            )
            if count == 0:
                raise self._failure
        self._uncollected.append(grown.first(count))
        self._rounds += count
        return [self._scores(sums, index) for index in range(count)]

    def update(self, params: Params, members: range) -> None:
        """Give these members other parameters from the next round on."""
        listed = list(self.batch.members)
        changed = _changed(listed[members[0]].params, params)
        if fixed := changed - {*SCHEDULABLE, *REGROWABLE}:
            raise ValueError(f"{min(fixed)} cannot change during a fit. Start a new one.")
        for index in members:
            listed[index] = Member(params, listed[index].fold)
        self.batch = replace(self.batch, members=tuple(listed))
        if changed.issubset(SCHEDULABLE):
            self._round.reschedule(self.batch)
        else:
            del self._round
            self._round = self._new_round()

    def model(self, rounds: int | None = None, member: int = 0) -> Model:
        """The starting model and the first `rounds` new rounds of one member."""
        self._collect_trees()
        if len(self._forests) != 1:
            self._forests = [Forest.concatenate(self._forests)]
        own, base, forest = self.batch.members[member], self._base, self._forests[0]
        places = [place for place, tree in enumerate(self.batch.trees) if tree.member == member]
        firsts = np.arange(self._rounds)[:rounds] * len(self.batch.trees)
        if len(wanted := np.add.outer(firsts, places).ravel()) != forest.tree_count:
            forest = forest.select(wanted)
        fold = None if self.folds is None else own.fold
        forest, schema = as_learnt(forest, self._schema, self._layout, fold)
        if not (self._start or self._warned) and 0 < forest.tree_count == len(forest.nodes):
            self._warned = True
            warn(f"No tree could split, so the model is a constant: {_why(forest, own.params)}.")
        ends = base.forest.tree_count + len(places) * np.arange(1, len(firsts) + 1)
        forest = Forest.concatenate([base.forest, forest]).with_tables_in_order()
        model = base.with_trees(forest, np.append(base.round_starts, ends))
        return replace(model, intercepts=self._intercepts[member], params=own.params, schema=schema)

    def _set_up(
        self,
        candidates: Sequence[Params],
        dtrain: DMatrix,
        evals: Sequence[tuple[DMatrix, str]],
        custom: Callable[..., Any] | None,
    ) -> None:
        backend, workers, start, folds = self.backend, self.workers, self._start, self.folds
        params, targets = candidates[0], dtrain.targets(backend, workers)

        def within(masks: NDArray[np.bool_], copies: int = len(candidates)) -> Targets:
            membership = np.tile(masks, (copies, 1)).view(np.uint8)
            return replace(targets, membership=backend.upload(membership))

        by_fold = targets = targets if folds is None else within(folds.train)
        if folds is not None and len(candidates) > 1:  # the candidates share their bins
            by_fold = within(folds.train, 1)
        self.objective = make_objective(params, targets.labels.shape[0])
        if custom is not None:
            self.objective = custom_objective(custom, dtrain, self.objective)
        if (trees := self.objective.output_count * targets.member_count) > MAX_ROUND_TREES:
            raise ValueError(
                f"Each round would grow {trees:,} trees, one for each class, target or "
                f"quantile in each fold, and the limit is {MAX_ROUND_TREES:,}. Use fewer of them."
            )
        members = (Member(each, fold) for each in candidates for fold in range(self._fold_count))
        self.batch = Batch(tuple(members), self.objective.output_count)
        self.metrics = [make_metric(name, params, self.objective) for name in params.metric_names]
        held_out = {name: matrix for matrix, name in evals if matrix is not dtrain}
        scored = {name: matrix.targets(backend, workers) for name, matrix in held_out.items()}
        plan = self._plan_memory(dtrain, targets, list(scored.values()), len(evals))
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
        bins = dtrain.training_bins(backend, params, by_fold, workers, known)
        self._layout = bins.layout
        provenance = dtrain.provenance(backend, self._schema, params.max_bin, workers)
        self._base = replace(  # the model that the new rounds are added to
            start or Model(Forest.empty(), starts_of([]), np.empty(0), params, self._schema),
            intercepts=self._intercepts[0],
            needs_base_margin=has_margin,
            missing=dtrain.missing,
            has_custom_objective=self.has_custom_objective,
            provenance=provenance if start is None else start.provenance.joined(provenance),
        )
        others = [m.evaluation_bins(backend, self._schema, bins.layout) for m in held_out.values()]
        (bins, *others), budget = plan.settle([bins, *others])
        self._rows = TrainingRows(bins, self._schema, loss, budget)
        self._margins = self._starting_margins(dtrain, targets, training=True)

        self.scored: dict[str, ScoredSet] = {}
        if folds is not None:
            self._score("train", targets)
            self._score("test", within(folds.test))
        for matrix, name in evals:
            if matrix is dtrain:
                self._score(name, targets)
            else:
                margins = self._starting_margins(matrix, scored[name], training=False)
                self._score(name, scored[name], others.pop(0), margins)
        self._round = self._new_round()

    def _plan_memory(
        self, dtrain: DMatrix, targets: Targets, held_out: list[Targets], eval_count: int
    ) -> MemoryPlan:
        sides_of_folds = 0 if targets.membership is None else 2
        shape = FitShape(
            self.batch.params,
            row_count=targets.row_count,
            all_rows=sum(self.workers.gather(targets.row_count)),
            feature_count=dtrain.num_col(),
            tree_count=len(self.batch.trees),
            member_count=targets.member_count,
            eval_rows=tuple(each.row_count for each in held_out),
            training_scores=eval_count - len(held_out) + sides_of_folds,
            metrics=self.metrics,
        )
        return MemoryPlan(self.backend, shape, [targets, *held_out])

    def _score(
        self, name: str, targets: Targets, bins: Bins | None = None, margins: Array = None
    ) -> None:
        """Measure the metrics on these rows each round; no `bins` means the training rows."""
        accumulators = {m.name: m.bind(self.backend, targets, self.workers) for m in self.metrics}
        self.scored[name] = ScoredSet(
            bins, self._margins if bins is None else margins, accumulators
        )

    def _starting_margins(self, matrix: DMatrix, targets: Targets, training: bool) -> Array:
        backend, base_margin = self.backend, targets.base_margin
        if self._start is not None:
            start = self._base
            if training:  # categories then take the out-of-fold statistics that their bins have
                forest, chunks = matrix.as_trained(
                    backend, self._schema, self._layout, start.forest
                )
                start = replace(start, forest=forest)
            else:
                chunks = matrix.feature_chunks(backend, self._schema)
            return predict_margins(backend, start, chunks, targets.row_count, base_margin)
        intercepts = self._intercepts.reshape(-1)
        if not training:
            intercepts = self._base.intercepts_for(base_margin is not None)
        margins = backend.empty((len(intercepts), targets.row_count), np.float64)
        backend.growth.start_margins(backend.upload(intercepts), base_margin, margins)
        return margins

    def _new_round(self) -> Round:
        scored, index = list(self.scored.values()), self.first_round + self._rounds
        return Round(self._rows, self._margins, scored, self.batch, index)

    def _scores(self, sums: list[NDArray[np.int64]], index: int) -> Scores:
        by_accumulator = iter(sums)
        return {
            name: {
                key: accumulator.finish(next(by_accumulator)[index])
                for key, accumulator in each.accumulators.items()
            }
            for name, each in self.scored.items()
        }

    def _collect_trees(self) -> None:
        self._forests += [to_forest(grown, self._layout) for grown in joined(self._uncollected)]
        self._uncollected.clear()


def _changed(old: Params, new: Params) -> set[str]:
    return {name for name, value in vars(old).items() if getattr(new, name) != value}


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
        for name in ("gamma", "reg_alpha", "min_child_weight")
        if getattr(params, name) > 0
    ]
    excluded = f", or {' or '.join(limits)} rules out every split" if limits else ""
    return f"the labels or the features are constant{excluded}"
