"""Times gpuboost beside a peer, case by case. Results are saved after every row."""

import json
import sys
import time
from dataclasses import replace
from pathlib import Path

import psutil

from bench import report
from bench.cases import GROUPS
from bench.machine import open_machine
from bench.measure import chosen_cases, make_parser, measure_all, measure_until


def main(arguments: list[str] | None = None, began: float | None = None) -> int:
    began = began or time.monotonic()
    parser = make_parser(__doc__, list(GROUPS))
    add = parser.add_argument
    add("--seconds", type=float, help="finish within this time, and say what was left out")
    add("--cpu-time", action="store_true", help="count this process's CPU time, on a busy machine")
    add("--no-peer", action="store_true")
    add("--commit", help="for a copy that has no .git")
    add("--output", type=Path, default=Path("benchmark.json"))
    options = parser.parse_args(arguments)

    machine = open_machine(options.device)
    cases = chosen_cases(options, machine)
    cases = [replace(case, peer=None) if options.no_peer else case for case in cases]
    clock, threads = "CPU" if options.cpu_time else "Wall", options.threads or "all"
    method = f"{clock} time, median of up to {options.repeats}; threads: {threads}"
    results = {"kind": machine.kind, "run": f"{machine.describe(options.commit)}. {method}."}
    results["rows"] = rows = []
    if options.seconds:
        measured = measure_until(began + options.seconds, cases, options)
    else:
        measured = measure_all(cases, options)
    for row in measured:
        rows.append(row)
        options.output.write_text(json.dumps(results, indent=1) + "\n")
        print(*filter(None, report.cells_of(row).values()), sep=" | ", flush=True)
    print(f"\n{report.render(results)}")
    return int(any("error" in row.get("ours", {}) for row in rows))


if __name__ == "__main__":
    age = time.time() - psutil.Process().create_time()  # the imports count against --seconds
    sys.exit(main(began=time.monotonic() - age))
