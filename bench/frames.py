"""The time from a pandas frame with text columns to bins, beside XGBoost's with its cast.

Run `python -m bench.frames`. gpuboost's time includes the statistics of its categories, which
XGBoost does not compute.
"""

import argparse
import time
from collections.abc import Callable
from statistics import median
from typing import Any

import numpy as np
import pandas as pd
import xgboost

import gpuboost
from gpuboost.backends.select import select_backend
from gpuboost.params import Params

NUMBER_COLUMNS = 12
LEVEL_COUNTS = (4, 30, 300, 10_000)


def make_frame(row_count: int) -> tuple[Any, Any]:
    rng = np.random.default_rng(0)
    columns: dict[str, Any] = {
        f"x{index}": rng.normal(size=row_count) if index % 3 else rng.integers(0, 100, row_count)
        for index in range(NUMBER_COLUMNS)
    }
    for count in LEVEL_COUNTS:
        levels = pd.array([f"level {code}" for code in range(count)], "str")
        columns[f"text{count}"] = levels.take(rng.integers(0, count, row_count))
    return pd.DataFrame(columns), rng.normal(size=row_count)


def with_gpuboost(frame: Any, labels: Any, device: str, threads: int) -> None:
    backend = select_backend(device, threads)
    matrix = gpuboost.QuantileDMatrix(frame, labels, nthread=threads, device=device)
    matrix.training_bins(backend, Params.parse(), matrix.targets(backend))
    backend.synchronize()


def with_xgboost(frame: Any, labels: Any, device: str, threads: int) -> None:
    """XGBoost bins a host frame on the CPU, whichever device then trains."""
    cast = frame.astype({f"text{count}": "category" for count in LEVEL_COUNTS})
    xgboost.QuantileDMatrix(cast, labels, nthread=threads or -1, enable_categorical=True)


def seconds(run: Callable[..., None], *arguments: Any) -> tuple[float, float]:
    wall, processor = time.perf_counter(), time.process_time()
    run(*arguments)
    return time.perf_counter() - wall, time.process_time() - processor


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", type=int, default=[1_000_000, 10_000_000])
    parser.add_argument("--device", default="auto")
    parser.add_argument("--threads", type=int, default=0)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    settings, runs = (options.device, options.threads), (with_gpuboost, with_xgboost)
    for run in runs:
        run(*make_frame(1000), *settings)
    print(f"On {select_backend(*settings).name}; seconds, with CPU time in brackets.\n")
    print("| Rows | gpuboost | XGBoost |\n|---|---|---|")
    for row_count in options.rows:
        table = make_frame(row_count)
        times = [[seconds(run, *table, *settings) for run in runs] for _ in range(options.repeats)]
        cells = [
            "{:.2f} ({:.2f})".format(*map(median, zip(*repeats, strict=True)))
            for repeats in zip(*times, strict=True)
        ]
        print(f"| {row_count:,} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
