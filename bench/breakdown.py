"""Where a fit's time goes on the GPU: each kernel beside the time that its bytes alone need."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

from bench.cases import Case
from bench.machine import Gpu, Machine, make_parser, start
from bench.measure import Plan
from bench.report import markdown_table
from gpuboost.backends.contracts.bins import TILE_COLUMNS
from gpuboost.backends.cuda.device import Device
from gpuboost.backends.select import select_backend

TIMED_ROUNDS = 10
GRADIENT_BYTES, MARGIN_BYTES, LABEL_BYTES, ROW_INDEX_BYTES, CELL_BYTES = 8, 8, 8, 4, 16
# Keeps the GPU busy while Python enqueues a round, so that no kernel's time includes a wait for it.
HEAD_START = """extern "C" __global__ void head_start() {
  for (const long long end = clock64() + 20000000; clock64() < end;) {}
}"""


class Stopwatch:
    """Host time, for the emulator."""

    def mark(self) -> Any:
        return time.perf_counter()

    def seconds(self, start: Any, end: Any) -> float:
        return end - start

    def give_head_start(self) -> None:
        """Emulated kernels run as they are launched."""


class EventStopwatch(Stopwatch):
    def __init__(self, cupy: Any, device: Device) -> None:
        self._cupy, self._stream = cupy, device.driver.stream
        self._head_start = cupy.RawKernel(HEAD_START, "head_start")

    def mark(self) -> Any:
        return self._stream.record()

    def seconds(self, start: Any, end: Any) -> float:
        end.synchronize()
        return self._cupy.cuda.get_elapsed_time(start, end) / 1000

    def give_head_start(self) -> None:
        self._head_start((1,), (1,), (), stream=self._stream)


@contextmanager
def timed_launches(device: Device, stopwatch: Stopwatch) -> Iterator[dict[str, list[Any]]]:
    """Runs graphs eagerly, and collects the two marks around every launch by kernel name."""
    marks, launch = defaultdict(list), device.launch

    def timed_launch(kernel: Any, *arguments: Any, **options: Any) -> None:
        begun = stopwatch.mark()
        launch(kernel, *arguments, **options)
        marks[kernel.name].append((begun, stopwatch.mark()))

    def eager(work: Callable[[], None]) -> Callable[[], None]:
        def replay() -> None:
            stopwatch.give_head_start()
            work()

        return replay

    backend = select_backend(device.name, 0)
    with patch.object(device, "launch", timed_launch), patch.object(backend, "capture", eager):
        yield marks


def bandwidth(device: Device, stopwatch: Stopwatch, nbytes: int) -> float:
    """Bytes read and written per second by a plain copy."""
    source, target = device.empty(nbytes, "uint8"), device.empty(nbytes, "uint8")
    device.copy(source, target)
    begun = stopwatch.mark()
    device.copy(source, target)
    return 2 * nbytes / stopwatch.seconds(begun, stopwatch.mark())


def floor_bytes(case: Case, booster: Any, rounds: int) -> dict[str, float]:
    """The least that each kernel of this design must move in the whole fit."""
    rows, features = case.shape.rows, case.shape.features
    nodes = booster.trees_to_dataframe().set_index("ID")
    trees = nodes["Tree"].nunique()
    splits = nodes[nodes["Feature"] != "Leaf"]
    # Hessian sums stand in for row counts.
    share = nodes["Cover"] / nodes.groupby("Tree")["Cover"].transform("first")
    has_splits_below = splits["Depth"] < splits["Depth"].max()
    parents = splits[has_splits_below]
    smaller = [
        min(share[yes], share[no]) for yes, no in zip(parents["Yes"], parents["No"], strict=True)
    ]
    listed, routed = rows * sum(smaller), rows * share[parents.index].sum()
    row_bytes = -(-features // TILE_COLUMNS) * TILE_COLUMNS
    gradients = rows * (trees * (MARGIN_BYTES + GRADIENT_BYTES) + rounds * LABEL_BYTES)
    return {
        "bin_rows": rows * (4 * features + row_bytes),
        "write_gradients": gradients,
        "write_softmax_gradients": gradients,
        "start_trees": rows * trees * (GRADIENT_BYTES + 1),
        "build_histograms": rows * (rounds * row_bytes + trees * GRADIENT_BYTES)
        + listed * (row_bytes + GRADIENT_BYTES + ROW_INDEX_BYTES),
        "scan_splits": len(splits) * features * 256 * CELL_BYTES,
        "route_rows": routed * 3,  # a bin, and a node id read and written
        "scatter_rows": routed + listed * ROW_INDEX_BYTES,
        "descend_rows": rows * trees * (2 * MARGIN_BYTES + 2),
    }


def break_down(plan: Plan, case: Case, stopwatch: Stopwatch, bytes_per_second: float) -> str:
    contender = plan.contender("gpuboost", case, "cupy")
    contender.fit(2)
    with timed_launches(select_backend(plan.machine.device, 0).device, stopwatch) as marks:
        booster = contender.fit(plan.rounds)
    floors = floor_bytes(case, booster, plan.rounds)
    spent = {name: sum(stopwatch.seconds(*pair) for pair in pairs) for name, pairs in marks.items()}
    rows = []
    for name in sorted(spent, key=spent.get, reverse=True):
        floor = floors.get(name, 0) / bytes_per_second
        against = [f"{1000 * floor:.3f}", f"{spent[name] / floor:.1f}"] if floor else ["", ""]
        rows.append([name, len(marks[name]), f"{1000 * spent[name]:.3f}", *against])
    return markdown_table(["Kernel", "Launches", "Time, ms", "Floor, ms", "Times the floor"], rows)


def make_stopwatch(machine: Machine, device: Device) -> Stopwatch:
    return EventStopwatch(machine.cupy, device) if isinstance(machine, Gpu) else Stopwatch()


def main(arguments: list[str] | None = None) -> None:
    parser = make_parser(__doc__, ["shapes"])
    parser.set_defaults(rounds=TIMED_ROUNDS)
    options = parser.parse_args(arguments)
    machine, cases = start(options)
    device = select_backend(machine.device, 0).device
    stopwatch = make_stopwatch(machine, device)
    speed = bandwidth(device, stopwatch, 1 << (20 if options.toy else 29))
    print(f"A copy moves {speed / 1e9:,.0f} GB/s. Totals are for {options.rounds} rounds.")
    plan = Plan(machine, options.rounds, options.repeats, options.threads)
    for case in cases:
        print(f"\n### {case.name}\n\n{break_down(plan, case, stopwatch, speed)}", flush=True)


if __name__ == "__main__":
    main()
