"""The sweep at toy size, so that none of its jobs rots."""

import json
import subprocess
import sys

import pytest

from bench import sweep_report
from bench.machine import ROOT
from bench.sweep_cases import GROUPS, NAMES, ROUNDS, chosen_trials

# Starting their processes takes longer than all the other cases together.
SLOW_TO_START = ["dask", "predict-dask", "import"]


@pytest.mark.skipif(sys.platform != "linux", reason="the sweep forks")
def test_every_case_runs_beside_xgboost(tmp_path):
    if pytest.importorskip("xgboost").build_info()["USE_CUDA"]:
        pytest.skip("the sweep needs xgboost-cpu, as the GPU build fails in forked processes")
    path = tmp_path / "sweep.json"
    options = ["--toy", "--jobs", "2", "--output", path, "--skip", *SLOW_TO_START]
    subprocess.run([sys.executable, "-m", "bench.sweep", *options], cwd=ROOT, check=True)
    results = json.loads(path.read_text())
    assert {row["case"] for row in results["rows"]} == set(NAMES).difference(SLOW_TO_START)
    for row in results["rows"]:
        assert row["gpuboost"]["seconds"] > 0
        assert row["case"] == "replayed-round" or row["xgboost"]["seconds"] > 0
    assert "| 50-classes | **" in sweep_report.render(results)


def test_only_long_fits_are_cut_short():
    trials = chosen_trials(["normal"], [], None)
    assert [trial.timed_rounds < ROUNDS for trial in trials] == [False, False, True]
    assert min(trial.timed_rounds for trial in chosen_trials(GROUPS, [], None)) >= 2
