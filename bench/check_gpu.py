"""Everything that needs a real GPU, unattended: tests, sanitizers, benchmark, breakdown, tuning.

Each step runs in its own process and logs to its own file. One that fails or runs out of time
does not stop the others.
"""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from bench.machine import ROOT

CHECKS = ("tests", "memcheck", "racecheck")  # these can share the GPU
TIMINGS = ("benchmark", "breakdown", "tuning")
TEST_PROCESSES = 8


@dataclass(frozen=True)
class Step:
    name: str
    command: list[str]
    share: float  # of the whole time, at most


def make_steps(device: str, folder: Path, commit: str | None) -> dict[str, Step]:
    rehearsal = device == "emulator"

    def module(name: str, *options: str) -> list[str]:
        return [sys.executable, "-m", name, "--device", device, *options]

    def sanitized(tool: str) -> list[str]:
        if rehearsal:  # the emulator makes these checks itself
            return module("bench.small_fits", "--fits", "regression")
        # CuPy probes the device with calls that are meant to fail.
        options = ["--tool", tool, "--error-exitcode", "1", "--report-api-errors", "no"]
        return ["compute-sanitizer", *options, *module("bench.small_fits")]

    cases = ["--cases", "small"] if rehearsal else []
    processes = str(min(TEST_PROCESSES, os.cpu_count() or 1))
    tests = ["tests/backends/test_device.py"] if rehearsal else ["--require-gpu", "-n", processes]
    saving = ["--output", str(folder / "benchmark.json"), *(["--commit", commit] if commit else [])]
    steps = [
        Step("tests", [sys.executable, "-m", "pytest", "-q", "--tb=short", *tests], 0.3),
        Step("memcheck", sanitized("memcheck"), 0.3),
        Step("racecheck", sanitized("racecheck"), 0.3),
        Step("benchmark", module("bench", *cases, *saving), 0.6),
        Step("breakdown", module("bench.breakdown", *cases), 0.1),
        Step("tuning", module("bench.tuning", *cases), 0.2),
    ]
    return {step.name: step for step in steps}


def run_step(step: Step, folder: Path, seconds: float) -> str:
    if seconds <= 0:
        return "skipped: no time left"
    if not shutil.which(step.command[0]):
        return f"skipped: {step.command[0]} is not on the PATH"
    started = time.monotonic()
    environment = os.environ | {"PYTHONUNBUFFERED": "1"}
    with (folder / f"{step.name}.txt").open("w") as log:
        process = subprocess.Popen(
            step.command, cwd=ROOT, env=environment, stdout=log, stderr=log, process_group=0
        )
    try:
        status = process.wait(seconds)
    except subprocess.TimeoutExpired:
        return f"stopped after {seconds:.0f} s"
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
    verdict = f"failed with status {status}" if status else "passed"
    return f"{verdict} in {time.monotonic() - started:.0f} s"


def run_steps(steps: list[Step], folder: Path, seconds: float) -> bool:
    """Whether all passed. A few steps get the time that all of them would have had."""
    deadline = time.monotonic() + seconds
    checks = [step for step in steps if step.name in CHECKS]
    timings = [step for step in steps if step.name not in CHECKS]
    shares = max((step.share for step in checks), default=0) + sum(step.share for step in timings)
    summary = folder / "summary.txt"
    summary.write_text("")

    def run(step: Step) -> bool:
        limit = min(seconds * step.share / min(shares, 1), deadline - time.monotonic())
        verdict = run_step(step, folder, limit)
        with summary.open("a") as file:
            print(f"{step.name}: {verdict}", file=file)
        print(f"{step.name}: {verdict}", flush=True)
        return verdict.startswith("passed")

    with ThreadPoolExecutor(len(CHECKS)) as pool:
        passed = list(pool.map(run, checks))
    return all(passed + [run(step) for step in timings])


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--steps", nargs="+", choices=CHECKS + TIMINGS, default=CHECKS + TIMINGS)
    add("--device", default="cuda", help="cuda, or emulator for a rehearsal")
    add("--seconds", type=float, default=530, help="for all steps together")
    add("--commit", help="for a copy that has no .git")
    add("--output", type=Path, default=Path("gpu-check"), help="the folder for the results")
    options = parser.parse_args(arguments)
    folder = options.output.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    steps = make_steps(options.device, folder, options.commit)
    return int(not run_steps([steps[name] for name in options.steps], folder, options.seconds))


if __name__ == "__main__":
    sys.exit(main())
