"""Compares tuning choices within one run, and checks that none of them changes the model."""

import ast
import sys
import traceback
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, replace
from typing import Any
from unittest.mock import patch

from bench.cases import Case
from bench.machine import make_parser, start
from bench.measure import Plan
from bench.report import markdown_table, milliseconds
from gpuboost.backends.cuda import upload
from gpuboost.backends.cuda.tuning import Tuning
from gpuboost.backends.select import select_backend

TIMED_ROUNDS = 30
DEFAULT, EAGER = "default", "eager"
UPLOAD_CHUNK_MIB = (8, 16, 32, 64)


def neighbours() -> list[str]:
    """Each field of `Tuning` halved and doubled, or flipped."""
    return [
        f"{name}={other}"
        for name, value in asdict(Tuning()).items()
        for other in ([not value] if isinstance(value, bool) else [value // 2, value * 2])
        if other is False or other
    ]


def chosen(backend: Any, choice: str) -> AbstractContextManager[Any]:
    if choice == DEFAULT:
        return nullcontext()
    if choice == EAGER:
        return patch.object(backend, "capture", lambda work: work)
    pairs = [pair.split("=") for pair in choice.split(",")]
    tuning = replace(Tuning(), **{name: ast.literal_eval(value) for name, value in pairs})
    return patch.object(backend.growth, "tuning", tuning)


def round_times(plan: Plan, case: Case, choices: list[str]) -> list[str]:
    backend = select_backend(plan.machine.device, 0)
    contender = plan.contender("gpuboost", case, "cupy")
    matrix = contender.matrix(contender.training)
    expected = contender.train(matrix, 2).save_raw()

    def cell(choice: str) -> str:
        try:
            with chosen(backend, choice):
                if contender.train(matrix, 2).save_raw() != expected:
                    return "CHANGED THE MODEL"
                times = sorted(plan.round_seconds(contender, matrix) for _ in range(plan.repeats))
                return milliseconds(times[len(times) // 2])
        except Exception:  # some choices are beyond the hardware's limits
            traceback.print_exc(limit=-1)
            return "failed"

    return [cell(choice) for choice in choices]


def upload_times(plan: Plan, case: Case) -> list[str]:
    contender = plan.contender("gpuboost", case, "numpy")
    cells = []
    for mebibytes in UPLOAD_CHUNK_MIB:
        with patch.object(upload, "CHUNK_BYTES", mebibytes << 20):
            runs = [plan.machine.timed(lambda: contender.fit(1)) for _ in range(plan.repeats + 1)]
        cells.append(milliseconds(min(seconds for seconds, _ in runs)))
    return cells


def main(arguments: list[str] | None = None) -> int:
    parser = make_parser(__doc__, ["shapes"])
    parser.set_defaults(rounds=TIMED_ROUNDS)
    parser.add_argument(
        "--choices",
        nargs="+",
        default=[EAGER, *neighbours()],
        help=f"`{EAGER}`, or fields of Tuning, such as histogram_threads=512,histogram_blocks=2",
    )
    options = parser.parse_args(arguments)
    machine, cases = start(options)
    plan = Plan(machine, options.rounds, options.repeats, options.threads)
    choices = [DEFAULT, *options.choices]
    labels = [f"Round, {choice}" for choice in choices]
    labels += [f"First round from NumPy, chunks of {size} MiB" for size in UPLOAD_CHUNK_MIB]
    columns = []
    for case in cases:
        columns.append(round_times(plan, case, choices) + upload_times(plan, case))
        print(case.name, *columns[-1], flush=True)
    header = ["Milliseconds", *(case.name for case in cases)]
    print(f"\n{Tuning()}\n\n{markdown_table(header, list(zip(labels, *columns, strict=True)))}")
    return int(any("CHANGED THE MODEL" in column for column in columns))


if __name__ == "__main__":
    sys.exit(main())
