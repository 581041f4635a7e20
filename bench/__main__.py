"""Times gpuboost beside XGBoost. Results are saved after every row."""

import importlib.util
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

from bench import cold_start, report
from bench.cases import CASES, GROUP_OF, GROUPS
from bench.machine import current_commit, make_parser, start
from bench.measure import Match, Plan


def main(arguments: list[str] | None = None) -> int:
    parser = make_parser(__doc__, list(GROUPS))
    add = parser.add_argument
    add("--inputs", nargs="+", choices=["numpy", "cupy"], help="by default all that apply")
    add("--no-peer", action="store_true", help="leave XGBoost out")
    add("--no-cold-start", action="store_true")
    add("--commit", help="for a copy that has no .git")
    add("--output", type=Path, default=Path("benchmark.json"))
    options = parser.parse_args(arguments)

    machine, cases = start(options)
    plan = Plan(machine, options.rounds, options.repeats, options.threads)
    with_peer = not options.no_peer and importlib.util.find_spec("xgboost")
    libraries = list(report.LIBRARIES) if with_peer else ["gpuboost"]
    inputs = [name for name in machine.inputs if name in (options.inputs or machine.inputs)]
    results: dict[str, Any] = {
        "machine": machine.describe(),
        "commit": options.commit or current_commit(),
        **{name: getattr(plan, name) for name in ("rounds", "repeats", "threads")},
        "rows": [],
    }

    def save() -> None:
        options.output.write_text(json.dumps(results, indent=1) + "\n")

    save()
    for case in cases:
        # The container only changes the binning, which the five shapes already show.
        everywhere = options.inputs or GROUP_OF[case.name] == "shapes"
        for container in inputs if everywhere else inputs[-1:]:
            match = Match(plan, case, container, libraries)
            match.play(with_rounds=container == inputs[-1])
            row = {"case": case.name, "group": GROUP_OF[case.name], "input": container}
            row |= {"rows": case.shape.rows, "features": case.shape.features, "params": case.params}
            results["rows"].append(row | match.figures)
            save()
            print(*report.cells_of(results["rows"][-1]).values(), sep=" | ", flush=True)

    if not options.no_cold_start:
        case = CASES["small"].toy() if options.toy else CASES["small"].scaled(options.scale)
        results["cold_start"] = {
            library: _cold_start(library, case, machine.peer_device, plan.rounds)
            for library in libraries
        }
        save()
    print(f"\n{report.render(results)}")
    ours = [row["gpuboost"] for row in [*results["rows"], results.get("cold_start")] if row]
    return int(any("error" in figures for figures in ours))


def _cold_start(*job: Any) -> dict[str, Any]:
    try:
        return cold_start.measure(*job)
    except subprocess.CalledProcessError as error:
        return {"error": f"exit status {error.returncode}"}


if __name__ == "__main__":
    sys.exit(main())
