"""The benchmark at toy size, so that none of it has rotted when a GPU is at hand."""

import json
import multiprocessing
import shutil
import sys
import time
from argparse import Namespace
from dataclasses import replace

import pytest

from bench import __main__ as benchmark
from bench import check_gpu, kernels, report, small_fits
from bench.cases import CASES
from bench.contender import Work
from bench.machine import ROOT, Emulator, Machine
from bench.measure import measure, measure_until

REHEARSAL = ["--device", "emulator"]
SLOW_TO_START = {"dask", "empty-cache", "warm-cache"}  # their processes take seconds
SMALL = CASES["small"].toy()


def run_benchmark(tmp_path, *options):
    path = tmp_path / "benchmark.json"
    assert benchmark.main([*options, "--no-peer", "--output", str(path)]) == 0
    return json.loads(path.read_text())


@pytest.mark.parametrize("name", [name for name in CASES if name not in SLOW_TO_START])
def test_a_case_does_the_same_job_as_its_peer(name):
    case = CASES[name].toy()
    pytest.importorskip(case.peer or "gpuboost")
    row = measure(case, Machine(), repeats=1, threads=1)
    ours, theirs = row["ours"], row.get("peer", row["ours"])
    assert report.values(row, "error") == [None, None]
    assert min(ours["seconds"], theirs["seconds"]) > 0
    assert ours.get("loss", 0) == pytest.approx(theirs.get("loss", 0), 0.1)


@pytest.mark.parametrize("name", ["small", "tall-paged", "cv"])
def test_a_case_has_the_cpus_loss_on_the_device(emulator, name):
    case = replace(CASES[name].toy(), peer=None)
    on_device = measure(replace(case, warm_up=True), Emulator(), 1, 1)["ours"]
    assert on_device["loss"] == measure(case, Machine(), 1, 1)["ours"]["loss"]
    assert on_device["peak_bytes"] >= 0


def test_a_library_that_fails_does_not_stop_the_other():
    case = replace(SMALL, peer="json", peer_job=lambda _: Work(lambda: 1 / 0))
    row = measure(case, Machine(), 2, 1)
    assert len(row["ours"]["runs"]) == 2
    assert "json failed on small: ZeroDivision" in report.render({"run": "", "rows": [row]})


def test_a_diverged_peer_gets_no_row():
    row = measure(replace(SMALL, peer=None), Machine(), 1, 1)
    row["peer"] = {"seconds": 1, "loss": float("nan")}
    assert (
        report.render({"run": "", "rows": [row]}).strip() == "Left out: small (the peer diverged)."
    )


def test_the_budget_ends_a_run_and_names_what_is_left_out():
    options = Namespace(seconds=0.01, device="cpu", cpu_time=False, repeats=1, threads=1)
    rows = list(measure_until(time.monotonic() - 1, [SMALL, CASES["cv"]], options))
    rows += measure_until(time.monotonic() + 60, [CASES["tiny"].toy()], options)
    assert report.render({"run": "", "rows": rows}).strip() == (
        "Left out: small, cv (no time was left); tiny (stopped, as it took too long)."
    )


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_a_run_outlives_a_case_that_ends_its_process(monkeypatch):
    fork = multiprocessing.get_context("fork")  # spawned processes take seconds to import
    monkeypatch.setattr(multiprocessing, "get_context", lambda _: fork)
    options = Namespace(seconds=400, device="cpu", cpu_time=False, repeats=1, threads=1)
    cases = [replace(SMALL, job=sys.exit, peer=None), replace(SMALL, peer=None)]
    died, after = measure_until(time.monotonic() + options.seconds, cases, options)
    assert "died" in died["ours"]["error"]
    assert after["ours"]["seconds"] > 0


def test_results_reach_the_docs_but_a_rehearsal_never_does(emulator, tmp_path):
    page = shutil.copy(ROOT / "docs/benchmarks.md", tmp_path / "benchmarks.md")
    results = run_benchmark(tmp_path, *REHEARSAL, "--cases", "small", "--commit", "abc")
    assert "times mean nothing" in results["run"]
    with pytest.raises(SystemExit, match="from a GPU or from the CPU"):
        report.publish([results], tmp_path)

    results["kind"], (row,) = "gpu", results["rows"]
    row["peer"] = {"seconds": 4 * row["ours"]["seconds"]}
    report.publish([results], tmp_path)
    report.publish([results], tmp_path)
    assert page.read_text().count("at commit abc") == page.read_text().count("**4.0x**") == 1
    assert (tmp_path / "speed.png").read_bytes().startswith(b"\x89PNG")


def test_the_profile_lists_the_kernels(emulator, capsys):
    assert kernels.main(["profile", *REHEARSAL, "--cases", "small"]) == 0
    assert "| build_histograms |" in capsys.readouterr().out


def test_no_tuning_choice_changes_the_model(emulator, capsys):
    assert kernels.main(["tuning", *REHEARSAL, "--cases", "small"]) == 0
    assert "| column_copy=False |" in capsys.readouterr().out


@pytest.mark.parametrize("name", small_fits.FITS)
def test_the_sanitized_fits_match_the_cpu(emulator, name):
    assert small_fits.main([*REHEARSAL, "--fits", name]) == 0


def test_the_check_outlives_steps_that_fail_hang_or_are_missing(tmp_path):
    python = [sys.executable, "-c"]
    steps = [
        check_gpu.Step("tests", [*python, "import time; time.sleep(60)"], 0.002),
        check_gpu.Step("memcheck", [str(tmp_path / "absent")], 0.01),
        check_gpu.Step("profile", [*python, "raise SystemExit(3)"], 0.5),
        check_gpu.Step("benchmark", [*python, "print('Left out: tall.')"], 0.5, keeps_time=True),
    ]
    assert not check_gpu.run_steps(steps, tmp_path, 50)
    lines = (tmp_path / "summary.txt").read_text().splitlines()
    assert dict(line.split()[:2] for line in lines) == {
        "tests:": "stopped",
        "memcheck:": "failed:",
        "profile:": "failed",
        "benchmark:": "passed",
    }
    assert lines[-1].endswith("Left out: tall.")


def test_a_plain_gpu_machine_can_pass_and_the_card_is_filled_by_one_process(tmp_path):
    steps = check_gpu.make_steps("cuda", tmp_path, None)
    shared, alone = steps["tests"].command, steps["full-card"].command
    assert {"--require-gpu", "--may-skip=torch", "--may-skip=second GPU"} <= {*shared} & {*alone}
    assert "not fills_gpu" in shared and "fills_gpu" in alone
    assert "-n" not in alone and "full-card" not in check_gpu.CHECKS
