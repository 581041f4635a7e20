"""One boosting round: gradients, trees, margins and metrics. `Round._steps` lists them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.bins import Bins
from gpuboost.backends.contracts.memory import Array
from gpuboost.boosting.result_buffer import ResultBuffer
from gpuboost.metrics import Accumulator
from gpuboost.tree.batch import Batch
from gpuboost.tree.collect import GrownRounds
from gpuboost.tree.grower import Grower, TrainingRows
from gpuboost.tree.replay import Replayed, Work


@dataclass(frozen=True, eq=False)
class ScoredSet:
    """Rows whose metrics are measured after every round."""

    bins: Bins | None  # None for the training rows
    margins: Array  # float64 [members * outputs, rows]
    accumulators: dict[str, Accumulator]


def _run_all(steps: Sequence[Work]) -> None:
    for step in steps:
        step()


class Round:
    """Run eagerly the first time, which loads the kernels, and then replayed as a graph."""

    def __init__(
        self,
        rows: TrainingRows,
        margins: Array,
        scored: Sequence[ScoredSet],
        batch: Batch,
        first_round: int,
        keeps_trees: bool = True,
    ) -> None:
        self.loss, self.backend, self.batch = rows.loss, rows.loss.backend, batch
        self.margins, self.scored, self.keeps_trees = margins, scored, keeps_trees
        self.grower = Grower(rows, self.batch, first_round)
        self._sums = [a.sums for each in scored for a in each.accumulators.values()]
        # A host-driven tree's arrays change their length, and it makes the host wait anyway.
        self._buffer: ResultBuffer | None = None
        if not self.grower.host_driven:
            self._buffer = ResultBuffer(self.backend, self._results(), rows.budget.result_bytes)
        self._work = self._graphs()

    @property
    def capacity(self) -> int:
        """The most rounds between two fetches."""
        return 1 if self._buffer is None else self._buffer.capacity

    def reschedule(self, batch: Batch) -> None:
        self.batch = batch
        self.grower.reschedule(batch)

    def enqueue(self) -> None:
        _run_all(self._work)
        if self._buffer is not None:
            self._buffer.keep(self._results())

    def fetch(self) -> tuple[NDArray[np.void], GrownRounds | None, list[NDArray[np.int64]]]:
        """The rounds since the last fetch: the trees' states, the trees if kept, and the sums."""
        if self._buffer is None:
            results: list[Any] = [self.backend.download(array)[None] for array in self._results()]
        else:
            results = self._buffer.fetch()
        sums, tables = results[: len(self._sums)], results[len(self._sums) :]
        return tables[0], self._grown(*tables) if self.keeps_trees else None, sums

    def latest(self) -> GrownRounds:
        """The last round's trees, kept or not."""
        return self._grown(*(self.backend.download(array)[None] for array in self._tables()))

    def _grown(self, trees: Any, nodes: Any, routes: Any = None) -> GrownRounds:
        return GrownRounds(trees, nodes, routes, self.batch)

    def _tables(self) -> list[Array]:
        state = self.grower.state
        return [state.trees, state.nodes, *([state.routes] if self.loss.refits_leaves else [])]

    def _results(self) -> list[Array]:
        return [*self._sums, *self._tables()[: None if self.keeps_trees else 1]]

    def _steps(self) -> list[tuple[Work, bool]]:
        """The round's work in order, and whether each step can be captured."""
        grower, loss, state = self.grower, self.loss, self.grower.state
        gradients = partial(
            loss.write_gradients, self.margins, state.round_counter, state.gradients
        )
        steps: list[tuple[Work, bool]] = [(gradients, loss.capturable)]
        steps += [(grower.weigh_gradients, True), (grower.grow, True)]
        if loss.refits_leaves:
            steps.append((grower.assign_leaves, True))
            steps.append((partial(loss.refit_leaves, state, self.margins), loss.capturable))
        steps.append((partial(grower.add_leaves, grower.bins, self.margins), True))
        for each in self.scored:
            if each.bins is not None:
                steps.append(
                    (partial(grower.add_leaves, each.bins, each.margins), each.bins.resident)
                )
            for accumulator in each.accumulators.values():
                steps.append((partial(accumulator.measure, each.margins), accumulator.capturable))
        return [(work, capturable and grower.capturable) for work, capturable in steps]

    def _graphs(self) -> list[Work]:
        """Consecutive steps that can be captured are joined into one graph."""
        joined: list[Work] = []
        for capturable, group in groupby(self._steps(), key=lambda step: step[1]):
            work = partial(_run_all, [step for step, _ in group])
            joined.append(Replayed(self.backend, work) if capturable else work)
        return joined
