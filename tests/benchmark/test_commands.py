"""Every benchmark command at toy size, so that none has rotted when a GPU is at hand."""

import json
import shutil
import sys

import pytest

from bench import __main__ as benchmark
from bench import breakdown, check_gpu, publish, report, small_fits, tuning
from bench.cases import CASES
from bench.contender import Contender
from bench.machine import ROOT

REHEARSAL = ["--device", "emulator"]

pytestmark = pytest.mark.usefixtures("emulator")  # puts back what a rehearsal installs


def run_benchmark(tmp_path, *options, status=0):
    path = tmp_path / "benchmark.json"
    assert benchmark.main([*options, "--output", str(path)]) == status
    return json.loads(path.read_text())


def test_every_case_runs_beside_xgboost(tmp_path):
    pytest.importorskip("xgboost")
    results = run_benchmark(tmp_path, *REHEARSAL, "--no-cold-start", "--inputs", "cupy")
    assert [row["case"] for row in results["rows"]] == list(CASES)
    for row in results["rows"]:
        assert report.speed_up(row) > 0
        assert row["gpuboost"].get("loss", 0) == pytest.approx(row["xgboost"].get("loss", 0), 0.1)
    assert "times mean nothing" in report.render(results)


def test_the_cpu_run_names_its_hardware_and_commit(tmp_path):
    options = ["--device", "cpu", "--toy", "--cases", "small", "--no-peer", "--commit", "abc"]
    results = run_benchmark(tmp_path, *options)
    assert (results["machine"]["kind"], results["commit"]) == ("cpu", "abc")
    assert results["machine"]["cpu"]
    assert results["cold_start"]["gpuboost"]["warm_cache_seconds"] > 0
    assert results["rows"][0]["gpuboost"].keys() >= {"seconds", "round_seconds", "predict_seconds"}


def test_a_failing_row_does_not_stop_the_rest(tmp_path, monkeypatch):
    monkeypatch.setattr(Contender, "cross_validate", lambda *arguments: 1 / 0)
    options = ["--cases", "cv", "small", "--no-peer", "--no-cold-start"]
    failed, *later = run_benchmark(tmp_path, *REHEARSAL, *options, status=1)["rows"]
    assert "ZeroDivisionError" in failed["gpuboost"]["error"]
    assert [row["input"] for row in later if row["gpuboost"]["seconds"]] == ["numpy", "cupy"]


def test_the_breakdown_sets_kernels_against_their_floors(capsys):
    breakdown.main([*REHEARSAL, "--cases", "small", "classes"])
    rows = [line.split(" | ") for line in capsys.readouterr().out.splitlines()]
    with_floor = {row[0].lstrip("| ") for row in rows if len(row) == 5 and row[3][:1].isdigit()}
    assert with_floor >= {"bin_rows", "build_histograms", "route_rows", "write_softmax_gradients"}


def test_no_tuning_choice_changes_the_model(capsys):
    assert tuning.main([*REHEARSAL, "--cases", "small"]) == 0
    assert "Round, column_copy=False" in capsys.readouterr().out


@pytest.mark.parametrize("name", small_fits.FITS)
def test_the_sanitized_fits_match_the_cpu(name):
    assert small_fits.main([*REHEARSAL, "--fits", name]) == 0


def test_the_check_outlives_steps_that_fail_hang_or_are_missing(tmp_path):
    steps = [
        check_gpu.Step("tests", [sys.executable, "-c", "import time; time.sleep(60)"], 0.01),
        check_gpu.Step("memcheck", [str(tmp_path / "absent")], 0.01),
        check_gpu.Step("benchmark", [sys.executable, "-c", "raise SystemExit(3)"], 0.5),
        check_gpu.Step("tuning", [sys.executable, "-c", "print('done')"], 0.5),
    ]
    assert not check_gpu.run_steps(steps, tmp_path, 50)
    verdicts = dict(
        line.split()[:2] for line in (tmp_path / "summary.txt").read_text().splitlines()
    )
    assert verdicts == {
        "tests:": "stopped",
        "memcheck:": "skipped:",
        "benchmark:": "failed",
        "tuning:": "passed",
    }
    assert (tmp_path / "tuning.txt").read_text() == "done\n"


def test_a_step_of_the_check_runs_alone(tmp_path):
    assert check_gpu.main([*REHEARSAL, "--steps", "memcheck", "--output", str(tmp_path)]) == 0
    assert "the same bits" in (tmp_path / "memcheck.txt").read_text()


def test_results_reach_the_docs_but_a_rehearsal_never_does(tmp_path):
    page = shutil.copy(ROOT / "docs/benchmarks.md", tmp_path / "benchmarks.md")
    options = ["--cases", "small", "--no-peer", "--no-cold-start"]
    results = run_benchmark(tmp_path, *REHEARSAL, *options)
    arguments = [str(tmp_path / "benchmark.json"), "--docs", str(tmp_path)]
    with pytest.raises(SystemExit, match="no place for results from the emulator"):
        publish.main(arguments)

    results["machine"] |= {"kind": "gpu", "gpu": "Imaginary GPU", "driver": "1"}
    for row in results["rows"]:
        row["xgboost"] = {"seconds": 4 * row["gpuboost"]["seconds"]}
    (tmp_path / "benchmark.json").write_text(json.dumps(results))
    publish.main(arguments)
    publish.main(arguments)
    assert page.read_text().count("Imaginary GPU") == 1
    assert "**4.0x**" in page.read_text()
    assert (tmp_path / "speed.png").read_bytes().startswith(b"\x89PNG")
