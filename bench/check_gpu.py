"""Everything that needs a real GPU, unattended and within a time budget.

The tests and the two sanitizers come first, side by side, and then the tests that fill the card.
The benchmark runs its cases in order until its time is up, and the kernels' profile and tuning take
what remains. Each step logs to its own file, and summary.txt says what passed, failed or was left
out.
"""

import argparse
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from bench.machine import ROOT
from bench.measure import kill_tree

CHECKS = ("tests", "memcheck", "racecheck")  # these can share the GPU
TIMINGS = ("benchmark", "profile", "tuning")
STEPS = (*CHECKS, "full-card", *TIMINGS)
# What a machine with one GPU and the test extra lacks. The logs list each test that is skipped.
MAY_LACK = ("torch", "numba", "cudf", "NCCL", "second GPU", "12 GiB")
TEST_PROCESSES = 8
CLOSING_SECONDS = 5  # for a step that keeps its own time to write its report


@dataclass(frozen=True)
class Step:
    name: str
    command: list[str]
    share: float  # of the time that is left, at most; the last step may take all of it
    keeps_time: bool = False  # takes --seconds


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

    def pytest(marked: str, *options: str) -> list[str]:
        required = ["--require-gpu", *(f"--may-skip={text}" for text in MAY_LACK)]
        chosen = ["-m", marked, *options, *([] if rehearsal else required)]
        return [sys.executable, "-m", "pytest", "-q", "--tb=short", "-rfEs", *chosen]

    cases = ["--cases", "small"] if rehearsal else []
    processes = str(min(TEST_PROCESSES, os.cpu_count() or 1))
    tests = ["tests/backends/test_device.py"] if rehearsal else ["-n", processes]
    saving = ["--output", str(folder / "benchmark.json"), *(["--commit", commit] if commit else [])]
    steps = [
        Step("tests", pytest("not fills_gpu", *tests), 0.5),
        Step("memcheck", sanitized("memcheck"), 0.5),
        Step("racecheck", sanitized("racecheck"), 0.5),
        Step("full-card", pytest("fills_gpu", "tests/scale/test_shared_gpu.py"), 0.3),
        Step("benchmark", module("bench", *cases, *saving), 0.9, keeps_time=True),
        Step("profile", module("bench.kernels", "profile", *cases), 1),
        Step("tuning", module("bench.kernels", "tuning", *cases), 1),
    ]
    return {step.name: step for step in steps}


def run_step(step: Step, folder: Path, seconds: float) -> str:
    if seconds <= (CLOSING_SECONDS if step.keeps_time else 0):
        return "left out: no time was left"
    if not shutil.which(step.command[0]):
        return f"failed: {step.command[0]} is not on the PATH"
    started, path = time.monotonic(), folder / f"{step.name}.txt"
    command = step.command + step.keeps_time * [f"--seconds={seconds - CLOSING_SECONDS}"]
    environment = os.environ | {"PYTHONUNBUFFERED": "1"}
    with path.open("w") as log:
        process = subprocess.Popen(command, cwd=ROOT, env=environment, stdout=log, stderr=log)
    try:
        status = process.wait(seconds)
    except subprocess.TimeoutExpired:
        return f"stopped after {seconds:.0f} s, unfinished"
    finally:
        if process.poll() is None:
            kill_tree(process.pid)
            process.wait()
    verdict = f"failed with status {status}" if status else "passed"
    lines = path.read_text(errors="replace").splitlines()
    left_out = [line for line in lines if line.startswith("Left out: ")]
    return " ".join([f"{verdict} in {time.monotonic() - started:.0f} s.", *left_out])


def run_steps(steps: list[Step], folder: Path, seconds: float) -> bool:
    """Whether no step failed and every check finished."""
    deadline = time.monotonic() + seconds
    checks = [step for step in steps if step.name in CHECKS]
    alone = [step for step in steps if step.name not in CHECKS]
    last = alone[-1:] or checks
    summary = folder / "summary.txt"
    summary.write_text("")

    def run(step: Step) -> bool:
        share = 1 if step in last else step.share
        verdict = run_step(step, folder, share * (deadline - time.monotonic()))
        with summary.open("a") as file:
            print(f"{step.name}: {verdict}", file=file)
        print(f"{step.name}: {verdict}", flush=True)
        if step.name in TIMINGS:
            return not verdict.startswith("failed")
        return verdict.startswith("passed")

    with ThreadPoolExecutor(len(CHECKS)) as pool:
        passed = list(pool.map(run, checks))
    return all(passed + [run(step) for step in alone])


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--steps", nargs="+", choices=STEPS, default=STEPS)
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
