"""A progress bar that only long fits pay for."""

import time
from typing import Any

from gpuboost.callback import EvalsLog

PATIENCE_SECONDS = 2.0  # a shorter fit shows no bar and does not import tqdm


class ProgressBar:
    """Drawn on a terminal or in a notebook, never into a log file."""

    def __init__(self, total: int, enabled: bool) -> None:
        self._total = total
        self._due = time.monotonic() + PATIENCE_SECONDS if enabled else float("inf")
        self._bar: Any = None

    def show(self, rounds: int, history: EvalsLog) -> None:
        if time.monotonic() < self._due:
            return
        if self._bar is None:
            from tqdm.auto import tqdm

            self._bar = tqdm(
                total=self._total, initial=rounds, unit="round", leave=False, disable=None
            )
        for data_name, metrics in list(history.items())[-1:]:
            for metric_name, scores in list(metrics.items())[-1:]:
                score = scores[-1][0] if isinstance(scores[-1], tuple) else scores[-1]
                self._bar.set_postfix_str(f"{data_name}-{metric_name} {score:.5g}", refresh=False)
        self._bar.update(rounds - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
