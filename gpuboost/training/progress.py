"""The progress bar of a long fit or search."""

import math
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gpuboost.training.loop import Candidate

PATIENCE_SECONDS = 2.0  # a shorter fit shows no bar and does not import tqdm
REFRESH_SECONDS = 0.1


class ProgressBar:
    """Counts all candidates' rounds. Drawn on a terminal or in a notebook, never into a log."""

    def __init__(self, total: int) -> None:
        self._total = total
        self.caption = ""  # shown in place of the candidates' own scores
        self._due = time.monotonic() + PATIENCE_SECONDS
        self._candidates: list[Candidate] = []
        self._bar: Any = None

    def watch(self, candidates: Sequence["Candidate"]) -> None:
        self._candidates += candidates
        if not all(each.wants_bar() for each in candidates):
            self._due = math.inf

    def show(self) -> None:
        if (now := time.monotonic()) < self._due:
            return
        self._due = now + REFRESH_SECONDS
        rounds = sum(each.rounds_settled() for each in self._candidates)
        if self._bar is None:
            from tqdm.auto import tqdm

            shown = {"total": self._total, "initial": rounds, "postfix": self._score()}
            self._bar = tqdm(**shown, unit="round", leave=False, disable=None)
        else:
            self._bar.set_postfix_str(self._score(), refresh=False)
            self._bar.update(rounds - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def _score(self) -> str:
        """The last metric on the last set: a lone candidate's latest score, or the best so far."""
        started = [each for each in self._candidates if each.history]
        if self.caption or not started:
            return self.caption
        data_name, logs = list(started[0].history.items())[-1]
        if len(self._candidates) == 1:
            metric = list(logs)[-1]
            return f"{data_name}-{metric} {_mean(logs[metric][-1]):.5g}"
        if not (built_in := [name for name in logs if name in started[0].rising]):
            return ""
        metric = built_in[-1]
        scores = [
            _mean(log[-1 if each.best_iteration is None else each.best_iteration])
            for each in started
            if (log := each.history.get(data_name, {}).get(metric))
        ]
        best = max(scores) if started[0].rising[metric] else min(scores)
        return f"best {data_name}-{metric} {best:.5g}"


def _mean(entry: float | tuple[float, float]) -> float:
    return entry[0] if isinstance(entry, tuple) else entry
