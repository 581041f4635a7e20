"""Times the chosen cases. The libraries are warmed up and then take turns; a time is a median."""

import argparse
import multiprocessing
import statistics
import time
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any

import psutil

from bench.cases import CASES, GROUP_OF, GROUPS
from bench.contender import Case, Contender
from bench.machine import Machine, open_machine

CPU_SCALE = 0.02
FEWEST_SCALED_ROWS = 10_000
WARM_UP_ROWS = 5000
ENOUGH_SECONDS = 5  # a library that has been timed for this long needs no more repeats
LONGEST_CASE = 0.25  # as a share of a time budget, so that a slow case cannot take it all

Row = dict[str, Any]


def make_parser(description: str | None, default_cases: list[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    add, names = parser.add_argument, [*GROUPS, *CASES]
    add("--cases", nargs="+", default=default_cases, choices=names, metavar="NAME", help=str(names))
    add("--device", default="cuda", help="cuda, cuda:N, cpu, or emulator for a rehearsal")
    add("--scale", type=float, help=f"share of the rows; by default 1, or {CPU_SCALE} on the CPU")
    add("--rows", nargs="+", type=int, help="run each case at these sizes instead")
    add("--rounds", type=int, help="by default each case's own")
    add("--repeats", type=int, default=3)
    add("--threads", type=int, default=0, help="by default every core")
    add("--toy", action="store_true", help="tiny tables, two rounds, one thread and no repeats")
    return parser


def chosen_cases(options: argparse.Namespace, machine: Machine) -> list[Case]:
    cases = [case for name in options.cases for case in GROUPS.get(name) or [CASES[name]]]
    if options.toy or machine.kind == "emulator":
        options.repeats = options.threads = 1
        return [case.toy() for case in cases]
    scale = options.scale or (CPU_SCALE if machine.kind == "cpu" else 1)
    return [
        replace(case.sized(rows), rounds=options.rounds or case.rounds)
        for case in cases
        for rows in options.rows
        or [max(round(case.shape.rows * scale), min(case.shape.rows, FEWEST_SCALED_ROWS))]
    ]


def heading(case: Case) -> Row:
    row = {"case": case.name, "group": GROUP_OF.get(case.name), "peer_name": case.peer}
    return row | {"rows": case.shape.rows, "features": case.shape.features, "rounds": case.rounds}


def measure(case: Case, machine: Machine, repeats: int, threads: int) -> Row:
    """The figures of `ours` and of the `peer`. One that fails drops out, and its error is kept."""
    names = {"ours": "gpuboost"} | ({"peer": case.peer} if case.peer else {})
    figures: dict[str, Row] = {side: {} for side in names}
    contenders, last = {}, {}

    def warm_up(side: str) -> None:
        small = case.brief().sized(min(case.shape.rows, WARM_UP_ROWS))
        with Contender(names[side], small, machine, threads) as contender:
            contender.prepare().run()
        with Contender(names[side], case.brief(), machine, threads) as contender:
            figures[side]["peak_bytes"] = machine.peak_bytes(contender.prepare().run)

    def enter(side: str) -> None:
        contenders[side] = stack.enter_context(Contender(names[side], case, machine, threads))

    def time_once(side: str) -> None:
        runs = figures[side].setdefault("runs", [])
        if sum(runs) < ENOUGH_SECONDS:
            last.pop(side, None)  # freed outside the timing
            work = contenders[side].prepare()
            seconds, outcome = machine.timed(work.run)
            runs.append(seconds)
            figures[side]["seconds"], last[side] = statistics.median(runs), (work, outcome)

    def conclude(side: str) -> None:
        work, outcome = last.pop(side)
        figures[side] |= {name: figure(outcome) for name, figure in work.figures.items()}

    with ExitStack() as stack:
        for step in [*[warm_up] * case.warm_up, enter, *[time_once] * repeats, conclude]:
            for side in [side for side in names if "error" not in figures[side]]:
                try:
                    step(side)
                except Exception as error:
                    traceback.print_exc()
                    figures[side]["error"] = f"{type(error).__name__}: {error}".splitlines()[0]
    return heading(case) | figures


def measure_all(cases: list[Case], options: argparse.Namespace) -> Iterator[Row]:
    machine = open_machine(options.device)
    if options.cpu_time:
        machine.clock = time.process_time
    return (measure(case, machine, options.repeats, options.threads) for case in cases)


def _send_all(cases: list[Case], options: argparse.Namespace, sender: Any) -> None:
    for row in measure_all(cases, options):
        sender.send(row)


def measure_until(deadline: float, cases: list[Case], options: argparse.Namespace) -> Iterator[Row]:
    """`measure_all` in another process, which is replaced if a case overruns or crashes it."""
    spawn, due = multiprocessing.get_context("spawn"), list(cases)
    longest = LONGEST_CASE * options.seconds if len(due) > 1 else options.seconds
    while due and time.monotonic() < deadline:
        receiver, sender = spawn.Pipe(duplex=False)
        worker = spawn.Process(target=_send_all, args=(due, options, sender))
        worker.start()
        sender.close()
        ending: Row = {"left_out": "stopped, as it took too long"}
        try:
            while due and receiver.poll(max(min(deadline - time.monotonic(), longest), 0)):
                yield receiver.recv()
                del due[0]
        except EOFError:
            ending = {"ours": {"error": "the process died, in either library"}}
        finally:
            kill_tree(worker.pid)
            worker.join()
        if due:
            yield heading(due.pop(0)) | ending
    yield from (heading(case) | {"left_out": "no time was left"} for case in due)


def kill_tree(pid: int) -> None:
    with suppress(psutil.NoSuchProcess):
        root = psutil.Process(pid)
        for process in [root, *root.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
