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
from gpuboost.boosting.memory_estimate import FitShape
from gpuboost.boosting.memory_plan import MemoryPlan
from gpuboost.boosting.rounds import RoundRunner, ScoredSet
from gpuboost.data.categorical.assembly import as_learnt
from gpuboost.data.matrix import DMatrix
from gpuboost.metrics import make_metric
from gpuboost.model.forest import Forest
from gpuboost.model.model import Model
from gpuboost.objectives import custom_objective, make_objective
from gpuboost.params import Params
from gpuboost.params.effects import warn_of_no_positives
from gpuboost.predict.inference import predict_margins
from gpuboost.runtime.user_warnings import warn
from gpuboost.tree.collect import GrownRounds, joined, to_forest
from gpuboost.tree.grower import TrainingRows
from gpuboost.tree.settings import SCHEDULABLE

# By set and metric: a score for each fold.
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


@dataclass(frozen=True, eq=False)
class Folds:
    """The rows that each fold trains on and is tested on; bool [folds, rows]."""

    train: NDArray[np.bool_]
    test: NDArray[np.bool_]


class Trainer:
    """A context manager: leaving it frees the device, and `model` still works afterwards."""

    _runner: RoundRunner

    def __init__(
        self,
        params: Params,
        dtrain: DMatrix,
        evals: Sequence[tuple[DMatrix, str]] = (),
        start: Model | None = None,
        objective: Callable[..., Any] | None = None,
        folds: Folds | None = None,
        workers: Workers = ALONE,
    ) -> None:
        self.params, self.workers, self._start = params, workers, start
        self._has_folds = folds is not None
        self._is_custom = objective is not None
        training = dtrain.with_missing(None if start is None else start.missing)
        self._missing = missing = training.missing
        evals = [(training if m is dtrain else m.with_missing(missing), name) for m, name in evals]
        device = dtrain.device if params.device in ("auto", "cuda") else None
        self.backend = select_backend(device or params.device, params.nthread)
        self._forests: list[Forest] = []  # round by round, then fold by fold
        self._uncollected: list[GrownRounds] = []
        self._rounds = 0
        self._rounds_ahead = FIRST_ROUNDS_AHEAD if self.backend.on_gpu else 1
        self._failure: ValueError | None = None
        self._warned = False
        try:
            self._set_up(training, evals, objective, folds)
        except BaseException:
            self.__exit__()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for holder_of_arrays in ("_runner", "_rows", "_margins", "_scored"):
            vars(self).pop(holder_of_arrays, None)
        self.backend.release()

    def advance(self, limit: int) -> list[Scores]:
        """Grow from 1 to `limit` rounds, waiting for the device once."""
        if self._failure is not None:
            raise self._failure
        # Workers differ in pace and in free memory, but must stop for the host at the same round.
        count = min(self.workers.gather(min(limit, self._rounds_ahead, self._runner.capacity)))
        began = time.perf_counter()
        for _ in range(count):
            self._runner.enqueue()
        if sum(grown.nodes.nbytes for grown in self._uncollected) >= COLLECT_BYTES:
            self._collect_trees()  # earlier rounds, while the device is busy with these
        grown, sums = self._runner.fetch()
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

    def update(self, params: Params) -> None:
        """Use other parameters from the next round on."""
        changed = {name for name, old in vars(self.params).items() if getattr(params, name) != old}
        if fixed := sorted(changed - {*SCHEDULABLE, *REGROWABLE}):
            raise ValueError(f"{fixed[0]} cannot change during a fit. Start a new one.")
        self.params = params
        if changed.issubset(SCHEDULABLE):
            self._runner.reschedule(params)
        else:
            del self._runner
            self._runner = self._new_runner()

    def margins(self, name: str | None = None) -> Array:
        """float64 [models, rows] of the training rows or of a named set, after the last round."""
        return self._margins if name is None else self._scored[name].margins

    def model(self, rounds: int | None = None, fold: int = 0) -> Model:
        """The starting model and the first `rounds` new rounds of one fold."""
        self._collect_trees()
        if len(self._forests) != 1:
            self._forests = [Forest.concatenate(self._forests)]
        folds, outputs = self._intercepts.shape
        trees = np.arange(self._rounds * folds * outputs).reshape(self._rounds, folds, outputs)
        forest = self._forests[0]
        if (wanted := trees[:rounds, fold]).size != trees.size:
            forest = forest.select(wanted.reshape(-1))
        forest, schema = as_learnt(
            forest, self._schema, self._layout, fold if self._has_folds else None
        )
        starts = np.arange(0, forest.tree_count + 1, outputs)
        if self._start is None:
            self._warn_if_no_split(forest)
            return Model(
                forest.with_tables_in_order(),
                starts,
                self._intercepts[fold],
                self.params,
                schema,
                needs_base_margin=self._needs_base_margin,
                missing=self._missing,
                has_custom_objective=self._is_custom,
                provenance=self._provenance,
            )
        return replace(
            self._start,
            forest=Forest.concatenate([self._start.forest, forest]).with_tables_in_order(),
            round_starts=np.append(
                self._start.round_starts, self._start.forest.tree_count + starts[1:]
            ),
            params=self.params,
            schema=schema,
            best_iteration=None,
            best_score=None,
            missing=self._missing,
            has_custom_objective=self._is_custom,
            provenance=self._start.provenance.joined(self._provenance),
        )

    def _set_up(
        self,
        dtrain: DMatrix,
        evals: Sequence[tuple[DMatrix, str]],
        custom: Callable[..., Any] | None,
        folds: Folds | None,
    ) -> None:
        backend, params, workers, start = self.backend, self.params, self.workers, self._start
        targets = dtrain.targets(backend, workers)
        if folds is not None:
            targets = replace(targets, membership=backend.upload(folds.train.view(np.uint8)))
        self.objective = make_objective(params, targets.labels.shape[0])
        if custom is not None:
            self.objective = custom_objective(custom, dtrain, self.objective)
        _check_round_trees(self.objective.output_count, targets.fold_count)
        default = () if params.disable_default_eval_metric else (self.objective.default_metric,)
        names = params.eval_metric or default
        self.metrics = [make_metric(name, params, self.objective) for name in names]
        held_out = {name: matrix for matrix, name in evals if matrix is not dtrain}
        scored = {name: matrix.targets(backend, workers) for name, matrix in held_out.items()}
        plan = self._plan_memory(dtrain, targets, list(scored.values()), len(evals))
        loss = self.objective.bind(backend, targets, workers)
        if params.scale_pos_weight != 1 and not any(workers.gather(1 in dtrain.get_label())):
            warn_of_no_positives(params)

        if start is None:
            self._intercepts = loss.intercepts()
            self._needs_base_margin = targets.base_margin is not None
        elif start.output_count != self.objective.output_count:
            raise ValueError(
                f"xgb_model has {start.output_count} outputs, but this fit has "
                f"{self.objective.output_count}. Continue with the same objective and classes."
            )
        else:
            has_margin = targets.base_margin is not None  # from now on, the model needs one
            intercepts = start.intercepts_for(has_margin)
            self._start = replace(start, intercepts=intercepts, needs_base_margin=has_margin)
            self._intercepts = intercepts[None]
        known = None if start is None else start.schema
        self._schema = dtrain.training_schema(workers, known)
        bins = dtrain.training_bins(backend, params, targets, workers, known)
        self._layout = bins.layout
        self._provenance = dtrain.provenance(backend, self._schema, params.max_bin, workers)
        others = [m.evaluation_bins(backend, self._schema, bins.layout) for m in held_out.values()]
        (bins, *others), budget = plan.settle([bins, *others])
        self._rows = TrainingRows(bins, self._schema, loss, budget)
        self._margins = self._starting_margins(dtrain, targets, training=True)

        self._scored: dict[str, ScoredSet] = {}
        if folds is not None:
            tested = replace(targets, membership=backend.upload(folds.test.view(np.uint8)))
            self._score("train", targets)
            self._score("test", tested)
        for matrix, name in evals:
            if matrix is dtrain:
                self._score(name, targets)
            else:
                margins = self._starting_margins(matrix, scored[name], training=False)
                self._score(name, scored[name], others.pop(0), margins)
        self._runner = self._new_runner()

    def _plan_memory(
        self, dtrain: DMatrix, targets: Targets, held_out: list[Targets], eval_count: int
    ) -> MemoryPlan:
        sides_of_folds = 0 if targets.membership is None else 2
        shape = FitShape(
            self.params,
            row_count=targets.row_count,
            all_rows=sum(self.workers.gather(targets.row_count)),
            feature_count=dtrain.num_col(),
            model_count=targets.fold_count * self.objective.output_count,
            eval_rows=tuple(each.row_count for each in held_out),
            training_scores=eval_count - len(held_out) + sides_of_folds,
            metrics=tuple(metric.name for metric in self.metrics),
        )
        return MemoryPlan(self.backend, shape, [targets, *held_out])

    def _score(
        self, name: str, targets: Targets, bins: Bins | None = None, margins: Array = None
    ) -> None:
        """Measure the metrics on these rows each round; no `bins` means the training rows."""
        accumulators = {m.name: m.bind(self.backend, targets, self.workers) for m in self.metrics}
        self._scored[name] = ScoredSet(
            name, bins, self._margins if bins is None else margins, accumulators
        )

    def _starting_margins(self, matrix: DMatrix, targets: Targets, training: bool) -> Array:
        backend, base_margin = self.backend, targets.base_margin
        if (start := self._start) is not None:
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
            intercepts = self.model().intercepts_for(base_margin is not None)
        margins = backend.empty((len(intercepts), targets.row_count), np.float64)
        backend.growth.start_margins(backend.upload(intercepts), base_margin, margins)
        return margins

    def _new_runner(self) -> RoundRunner:
        first_round = self._rounds + (0 if self._start is None else self._start.round_count)
        scored = list(self._scored.values())
        return RoundRunner(self._rows, self._margins, scored, self.params, first_round)

    def _scores(self, sums: list[NDArray[np.int64]], index: int) -> Scores:
        by_accumulator = iter(sums)
        return {
            name: {
                key: accumulator.finish(next(by_accumulator)[index])
                for key, accumulator in each.accumulators.items()
            }
            for name, each in self._scored.items()
        }

    def _collect_trees(self) -> None:
        outputs = self.objective.output_count
        self._forests += [
            to_forest(grown, self._layout, outputs) for grown in joined(self._uncollected)
        ]
        self._uncollected.clear()

    def _warn_if_no_split(self, forest: Forest) -> None:
        if self._warned or not 0 < forest.tree_count == len(forest.nodes):
            return
        self._warned = True
        message = f"No tree could split, so the model is a constant: {_why(forest, self.params)}."
        warn(message)


def _check_round_trees(outputs: int, folds: int) -> None:
    if outputs * folds > MAX_ROUND_TREES:
        raise ValueError(
            f"Each round would grow {outputs * folds:,} trees, one for each class, target or "
            f"quantile in each fold, and the limit is {MAX_ROUND_TREES:,}. Use fewer of them."
        )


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
