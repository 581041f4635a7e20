"""Times every feature and interface of the NumPy fallback beside XGBoost's CPU build.

Each measurement runs in a process of its own, so that its peak memory can be read. Results are
saved after every row. Linux only.
"""

import argparse
import ctypes
import json
import multiprocessing
import resource
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

from bench import sweep_report
from bench.machine import ROOT, Machine, current_commit
from bench.report import LIBRARIES
from bench.shapes import Table, make_tables
from bench.sweep_cases import GROUPS, NAMES, Trial, chosen_trials
from bench.sweep_jobs import INTERFACES, tables_of

PAGE = ROOT / "docs" / "cpu-speed.md"
FORK = multiprocessing.get_context("fork")
Figures = dict[str, Any]


def peak_bytes() -> int:
    return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def measure(library: str, trial: Trial, tables: list[Table], threads: int) -> Figures:
    with tempfile.TemporaryDirectory() as folder:
        jobs = INTERFACES[trial.interface](library, trial, tables, threads, Path(folder))
        with jobs.cleanup:
            if (work := getattr(jobs, trial.job)(**trial.arguments)) is None:
                return {}
            peak_before, began = peak_bytes(), (jobs.cpu_seconds(), time.perf_counter())
            work()
            wall = time.perf_counter() - began[1]
            seconds = [jobs.cpu_seconds() - began[0], wall]
    figures: Figures = {"timed_rounds": jobs.rounds}
    if trial.job in ("fit", "cv"):  # elsewhere, preparing may have set the peak
        figures["peak_bytes"] = peak_bytes() - peak_before
    for clock, name in enumerate(("seconds", "wall_seconds")):
        figures[name] = seconds[clock] / jobs.calls
        if ends := [end[clock] for end in jobs.round_ends]:
            figures[name] += (trial.rounds - len(ends)) * (ends[-1] - ends[0]) / (len(ends) - 1)
    return figures


def in_own_process(work: Callable[[], Figures]) -> Figures:
    """A fork shares the tables, and starts its peak memory afresh."""
    receiver, sender = FORK.Pipe(duplex=False)

    def answer() -> None:
        try:
            sender.send(work())
        except Exception as error:
            sender.send({"error": f"{type(error).__name__}: {error}".splitlines()[0]})

    process = FORK.Process(target=answer)
    process.start()
    sender.close()
    try:
        return receiver.recv()
    except EOFError:
        return {"error": "the process died"}
    finally:
        process.join()


def run_trial(trial: Trial, threads: int, libraries: list[str]) -> Figures:
    tables, shape = tables_of(trial), trial.case.shape
    make_tables.cache_clear()
    ctypes.CDLL(None).malloc_trim(0)  # or a fit could take freed memory unseen
    row = {"case": trial.name, "group": trial.group, "job": trial.job, "threads": threads}
    row |= {"rows": shape.rows, "features": shape.features, "rounds": trial.rounds}
    for library in libraries:
        row[library] = in_own_process(lambda name=library: measure(name, trial, tables, threads))
    return row


def warm_up(libraries: list[str]) -> None:
    """Loads what the libraries import on first use, so that no measurement pays for it."""
    features, labels = vars(tables_of(chosen_trials(["categories"], [], None)[0])[0]).values()
    for library in map(import_module, libraries):
        options = {"n_estimators": 2, "n_jobs": 1, "device": "cpu", "enable_categorical": True}
        library.XGBClassifier(verbosity=0, **options).fit(features, labels).predict(features)


def likely_cost(trial: Trial) -> int:
    return trial.case.shape.rows * (trial.case.shape.features + 4 * trial.outputs)


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add, names = parser.add_argument, [*GROUPS, *INTERFACES, *NAMES]
    listing = f"groups ({', '.join(GROUPS)}), interfaces or cases ({', '.join(NAMES)})"
    add("--cases", nargs="+", default=GROUPS, choices=names, metavar="NAME", help=listing)
    add("--skip", nargs="+", default=[], choices=names, metavar="NAME")
    add("--rows", nargs="+", type=int, help="only the cases of these sizes")
    add("--threads", nargs="+", type=int, default=[1], help="of each library")
    add("--jobs", type=int, default=1, help="cases to run at once")
    add("--effort", type=float, default=1, help="below 1, long fits are timed for fewer rounds")
    add("--no-peer", action="store_true", help="leave XGBoost out")
    add("--toy", action="store_true", help="each case once, on a tiny table")
    add("--commit", help="for a copy that has no .git")
    add("--output", type=Path, default=Path("sweep.json"))
    add("--show", nargs="+", type=Path, metavar="JSON", help="print saved results, and run nothing")
    add("--publish", action="store_true", help=f"with --show: write them into {PAGE.name} too")
    options = parser.parse_args(arguments)
    if options.show:
        tables = sweep_report.render(*(json.loads(path.read_text()) for path in options.show))
        if options.publish:
            import_module("bench.publish").write_tables(tables, "sweep", PAGE)  # loads matplotlib
        print(tables)
        return 0

    trials = chosen_trials(options.cases, options.skip, options.rows)
    trials = [replace(trial, effort=options.effort) for trial in trials]
    if options.toy:
        trials = list({trial.name: trial.toy() for trial in trials}.values())
    libraries = list(LIBRARIES[:1] if options.no_peer else LIBRARIES)
    commit = options.commit or current_commit()
    results = {"machine": Machine().describe(), "commit": commit, "jobs": options.jobs, "rows": []}
    warm_up(libraries)
    warnings.filterwarnings("ignore", "This process .* is multi-threaded")  # idle BLAS threads
    if options.jobs > 1:
        trials.sort(key=likely_cost, reverse=True)
    with ProcessPoolExecutor(options.jobs, FORK) as pool:
        rows = [pool.submit(run_trial, t, n, libraries) for t in trials for n in options.threads]
        for row in as_completed(rows):
            results["rows"].append(row.result())
            options.output.write_text(json.dumps(results, indent=1) + "\n")
            print(sweep_report.line(row.result()), file=sys.stderr, flush=True)
    print(sweep_report.render(results))
    return int(any("error" in row["gpuboost"] for row in results["rows"]))


if __name__ == "__main__":
    sys.exit(main())
