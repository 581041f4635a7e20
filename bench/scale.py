"""What scale costs: `streaming` a table that is never whole, and the `layouts` of tight memory."""

import argparse
import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np

import gpuboost
from bench.contender import Contender
from bench.machine import make_parser, start
from bench.measure import WARM_UP_ROUNDS, Plan
from bench.report import markdown_table, milliseconds

FEATURES = 28
BATCH_ROWS = 250_000
LAYOUTS = ("fast", "tight", "halfway to paged", "paged")


class MadeBatches(gpuboost.DataIter):
    """Each pass makes its batches anew, as reading a file would."""

    def __init__(self, rows: int) -> None:
        super().__init__()
        self.rows, self.seconds = rows, 0.0

    def reset(self) -> None:
        self.starts = iter(range(0, self.rows, BATCH_ROWS))

    def next(self, input_data: Any) -> bool:
        if (first := next(self.starts, None)) is None:
            return False
        began, random = time.process_time(), np.random.default_rng(first)
        x = random.random((min(BATCH_ROWS, self.rows - first), FEATURES), np.float32)
        y = x[:, 0] + x[:, 1] * x[:, 2] + np.sin(6 * x[:, 3]) > 2 * random.random(len(x))
        self.seconds += time.process_time() - began
        input_data(data=x, label=y)
        return True


def stream(rows: int, rounds: int) -> tuple[float, float, int]:
    """CPU seconds of binning and of training on one thread, and the process's peak bytes."""
    batches, machine = MadeBatches(rows), {"device": "cpu", "nthread": 1}
    make_matrix, train = gpuboost.QuantileDMatrix, gpuboost.train  # imported before the timing
    began = time.process_time()
    matrix = make_matrix(batches, **machine)
    binned = time.process_time()
    train({"objective": "binary:logistic", "verbosity": 0, **machine}, matrix, rounds)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak *= 1 if sys.platform == "darwin" else 1024
    return binned - began - batches.seconds, time.process_time() - binned, peak


def streaming(options: argparse.Namespace) -> str:
    lines = []
    for rows in (options.rows // 10, options.rows):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            binning, training, peak = fresh.submit(stream, rows, options.rounds).result()
        seconds = (f"{each:.1f}" for each in (binning, training, binning + training))
        lines.append(
            [f"{rows:,}", *seconds, f"{peak / 1e6:,.0f}", f"{rows * FEATURES * 4e-6:,.0f}"]
        )
    header = ["Rows", "Binning, s", f"{options.rounds} rounds, s", "In all, s", "Peak, MB"]
    return markdown_table([*header, "Raw table, MB"], lines)


def layouts(options: argparse.Namespace) -> str:
    machine, cases = start(options)
    plan, lines = Plan(machine, options.rounds, options.repeats, options.threads), []
    for case in cases:
        contender = plan.contender("gpuboost", case, "numpy")
        sizes = gpuboost.estimate_memory(case.params, case.shape.rows, case.shape.features)
        limits = (None, sizes.tight, (sizes.tight + sizes.paged) // 2, sizes.paged)
        expected = contender.fit(plan.rounds).save_raw()
        for layout, limit in zip(LAYOUTS, limits, strict=True):
            with gpuboost.memory_limit(limit, machine.device):
                figures = _under_limit(plan, contender, expected)
            lines.append([case.name, layout, f"{(limit or sizes.fast) / 1e6:,.0f}", *figures])
    header = ["Shape", "Layout", "Estimate, MB", "Peak, MB", f"{plan.rounds} rounds, ms"]
    return markdown_table(header, lines)


def _under_limit(plan: Plan, contender: Contender, expected: bytearray) -> list[str]:
    peak = plan.machine.peak_bytes(lambda: contender.fit(WARM_UP_ROUNDS))
    seconds, booster = plan.machine.timed(lambda: contender.fit(plan.rounds))
    if booster.save_raw() != expected:
        raise AssertionError("A layout changed the model.")
    return ["" if peak is None else f"{peak / 1e6:,.0f}", milliseconds(seconds)]


def main(arguments: list[str] | None = None) -> None:
    parser = make_parser(__doc__, ["tall", "wide"])
    parser.add_argument("job", choices=["streaming", "layouts"])
    parser.add_argument("--rows", type=int, default=20_000_000, help="for streaming")
    parser.set_defaults(rounds=10)
    options = parser.parse_args(arguments)
    print((streaming if options.job == "streaming" else layouts)(options))


if __name__ == "__main__":
    main()
