"""Tools for tuning the CUDA backend, which unlike the benchmark reach inside it.

`profile` gives each kernel's time in a case's job. `tuning` compares launch settings within one
run, and checks that none of them changes the model.
"""

import ast
import statistics
import sys
import time
import traceback
from collections import defaultdict
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any
from unittest.mock import patch

from bench.contender import Contender
from bench.machine import Gpu, open_machine
from bench.measure import chosen_cases, make_parser
from bench.report import markdown_table, milliseconds
from gpuboost.backends.cuda.growth import Tuning
from gpuboost.backends.select import select_backend

# Keeps the GPU busy while Python enqueues a round, so that no kernel's time includes a wait for it.
HEAD_START = """extern "C" __global__ void head_start() {
  for (const long long end = clock64() + 20000000; clock64() < end;) {}
}"""


def profile(contender: Contender) -> list[list[object]]:
    """Runs graphs eagerly, with a mark on either side of every launch."""
    machine, backend = contender.machine, select_backend(contender.device, 0)
    device, marks, on_gpu = backend.device, defaultdict(list), isinstance(machine, Gpu)
    launch, mark = device.launch, device.driver.stream.record if on_gpu else time.perf_counter
    head_start = machine.cupy.RawKernel(HEAD_START, "head_start") if on_gpu else None

    def seconds(start: Any, end: Any) -> float:
        return machine.cupy.cuda.get_elapsed_time(start, end) / 1000 if on_gpu else end - start

    def timed_launch(kernel: Any, *arguments: Any, **options: Any) -> None:
        begun = mark()
        launch(kernel, *arguments, **options)
        marks[kernel.name].append((begun, mark()))

    def eager(work: Callable[[], None]) -> Callable[[], None]:
        def replay() -> None:
            if head_start:
                head_start((1,), (1,), (), stream=device.driver.stream)
            work()

        return replay

    contender.prepare().run()  # compiles the kernels
    work = contender.prepare()
    with patch.object(device, "launch", timed_launch), patch.object(backend, "capture", eager):
        machine.timed(work.run)
    spent = {name: sum(seconds(*pair) for pair in pairs) for name, pairs in marks.items()}
    names, total = sorted(spent, key=spent.get, reverse=True), sum(spent.values())
    return [[n, len(marks[n]), milliseconds(spent[n]), f"{spent[n] / total:.0%}"] for n in names]


def neighbours() -> list[str]:
    """Each field of `Tuning` halved and doubled, or flipped."""
    return [
        f"{name}={other}"
        for name, value in asdict(Tuning()).items()
        for other in ([not value] if isinstance(value, bool) else [value // 2, value * 2])
        if other is False or other
    ]


def tuning(contender: Contender, choices: list[str], repeats: int) -> list[list[object]]:
    growth, matrix = select_backend(contender.device, 0).growth, contender.training_matrix()
    expected = contender.train(matrix, 2).save_raw()

    def round_time(choice: str) -> str:
        pairs = [pair.split("=") for pair in choice.split(",") if pair != "default"]
        chosen = replace(Tuning(), **{name: ast.literal_eval(value) for name, value in pairs})
        try:
            with patch.object(growth, "tuning", chosen):
                if contender.train(matrix, 2).save_raw() != expected:
                    return "CHANGED THE MODEL"
                times = [contender.round_seconds(matrix) for _ in range(repeats)]
                return milliseconds(statistics.median(times))
        except Exception:  # some choices are beyond the hardware's limits
            traceback.print_exc(limit=-1)
            return "failed"

    return [[choice, round_time(choice)] for choice in ["default", *choices]]


def main(arguments: list[str] | None = None) -> int:
    parser = make_parser(__doc__, ["shapes"])
    parser.add_argument("tool", choices=["profile", "tuning"])
    example = "fields of Tuning, such as histogram_threads=512,histogram_blocks=2"
    parser.add_argument("--choices", nargs="+", default=neighbours(), help=example)
    parser.set_defaults(rounds=20)
    options = parser.parse_args(arguments)
    machine, changed = open_machine(options.device), False
    for case in chosen_cases(options, machine):
        with Contender("gpuboost", case, machine, options.threads) as contender:
            if options.tool == "profile":
                table = markdown_table(["Kernel", "Launches", "ms", "Share"], profile(contender))
            else:
                rows = tuning(contender, options.choices, options.repeats)
                table = markdown_table(["Choice", "Round, ms"], rows)
        print(f"\n### {case.name}, {case.rounds} rounds\n\n{table}", flush=True)
        changed |= "CHANGED THE MODEL" in table
    return int(changed)


if __name__ == "__main__":
    sys.exit(main())
