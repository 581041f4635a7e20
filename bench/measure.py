"""Times one case. The libraries are warmed up and then take turns; each time is a median."""

import importlib
import statistics
import traceback
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import gpuboost
from bench.cases import Case
from bench.contender import Contender
from bench.machine import Machine
from bench.shapes import QUERY_ROWS, make_tables

WARM_UP_ROWS = 50 * QUERY_ROWS
WARM_UP_ROUNDS = 3
PREDICTED_ROWS = 2_000_000
EXPLAINED_SHARE = {"contributions": 1, "interactions": 0.1}


@dataclass(frozen=True)
class Plan:
    machine: Machine
    rounds: int
    repeats: int
    threads: int = 0

    def contender(self, library: str, case: Case, container: str) -> Contender:
        machine = self.machine
        device = machine.device if library == "gpuboost" else machine.peer_device
        params = case.params | {"device": device}
        if self.threads:
            params["nthread"] = self.threads
        tables = [
            table if device == "cpu" else machine.place(table, container)
            for table in make_tables(case.shape)
        ]
        return Contender(importlib.import_module(library), case, params, *tables)

    def round_seconds(self, contender: Contender, matrix: Any) -> float:
        """The cost of one more round, on a matrix that has been trained on before."""
        one, _ = self.machine.timed(lambda: contender.train(matrix, 1))
        many, _ = self.machine.timed(lambda: contender.train(matrix, self.rounds))
        return (many - one) / max(self.rounds - 1, 1)


class Match:
    """The figures of each library. One that fails drops out, and its error is kept."""

    def __init__(self, plan: Plan, case: Case, container: str, libraries: list[str]) -> None:
        self.plan, self.case, self.container = plan, case, container
        self.figures: dict[str, dict[str, Any]] = {library: {} for library in libraries}
        self._outcomes: dict[str, Any] = {}
        self._contenders: dict[str, Contender] = {}

    def play(self, with_rounds: bool) -> None:
        self._each(self._enter)
        if self.case.job == "cv":
            self._each(lambda _, contender: contender.cross_validate(WARM_UP_ROUNDS))
            self._time("seconds", lambda _, contender: contender.cross_validate(self.plan.rounds))
            self._note("loss", lambda library, _: self._outcomes[library])
        elif self.case.job in EXPLAINED_SHARE:
            self._play_explanation()
        else:
            self._play_fit(with_rounds)

    def _enter(self, library: str, _: object) -> None:
        contender = self.plan.contender(library, self.case, self.container)
        self._contenders[library] = contender
        replace(contender, training=contender.training.head(WARM_UP_ROWS)).fit(WARM_UP_ROUNDS)

    def _play_fit(self, with_rounds: bool) -> None:
        plan = self.plan
        # The sampled fit is not timed, and doubles as the warm-up at full size.
        self._note(
            "peak_bytes", lambda _, c: plan.machine.peak_bytes(lambda: c.fit(WARM_UP_ROUNDS))
        )
        self._time("seconds", lambda _, contender: contender.fit(plan.rounds))
        boosters = dict(self._outcomes)
        self._note("loss", lambda library, contender: contender.held_out_loss(boosters[library]))
        self._time(
            "predict_seconds",
            lambda name, c: boosters[name].inplace_predict(c.training.features[:PREDICTED_ROWS]),
        )
        if with_rounds:
            self._note("round_seconds", self._round_seconds)
        if plan.machine.device != "cpu" and self.case.job == "fit":
            self._note("tight_peak_bytes", self._tight_peak_bytes)

    def _tight_peak_bytes(self, library: str, contender: Contender) -> int | None:
        """The peak with the tight layout's estimate as the limit."""
        if library != "gpuboost":
            return None
        shape = self.case.shape
        estimate = gpuboost.estimate_memory(contender.params, shape.rows, shape.features)
        with gpuboost.memory_limit(estimate.tight):
            return self.plan.machine.peak_bytes(lambda: contender.fit(WARM_UP_ROUNDS))

    def _round_seconds(self, _: str, contender: Contender) -> float:
        matrix = contender.matrix(contender.training)
        contender.train(matrix, 1)
        return self.plan.round_seconds(contender, matrix)

    def _play_explanation(self) -> None:
        rows = int(self.case.shape.rows * EXPLAINED_SHARE[self.case.job])
        boosters = self._each(lambda _, contender: contender.fit(self.plan.rounds))
        self._each(lambda name, c: c.explain(boosters[name], c.training.features[:QUERY_ROWS]))
        self._time("seconds", lambda name, c: c.explain(boosters[name], c.training.features[:rows]))

    def _time(self, figure: str, work: Callable[[str, Contender], Any]) -> None:
        def once(library: str, contender: Contender) -> None:
            self._outcomes.pop(library, None)  # freed outside the timing
            seconds, outcome = self.plan.machine.timed(lambda: work(library, contender))
            self._outcomes[library] = outcome
            runs = self.figures[library].setdefault(f"{figure}_of_each_run", [])
            runs.append(seconds)
            self.figures[library][figure] = statistics.median(runs)

        for _ in range(self.plan.repeats):
            self._each(once)

    def _note(self, figure: str, work: Callable[[str, Contender], Any]) -> None:
        for library, value in self._each(work).items():
            self.figures[library][figure] = value

    def _each(self, work: Callable[[str, Any], Any]) -> dict[str, Any]:
        results = {}
        for library, figures in self.figures.items():
            if "error" not in figures:
                try:
                    results[library] = work(library, self._contenders.get(library))
                except Exception as error:
                    traceback.print_exc()
                    figures["error"] = f"{type(error).__name__}: {error}".splitlines()[0]
        return results
