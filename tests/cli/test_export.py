import sys

import numpy as np
import pandas as pd
import pytest

import gpuboost.cli


@pytest.fixture
def frame(command):
    frame = pd.DataFrame({"x": np.arange(60.0), "town": ["Oslo", "Rome", "Bern"] * 20})
    frame.assign(y=frame.x + 30.5 * (frame.town == "Rome")).to_csv("data.csv", index=False)
    command("train data.csv --target y --rounds 3")
    return frame


def test_xgboost_predicts_the_same_from_an_export(command, frame):
    xgboost = pytest.importorskip("xgboost")
    assert command("export model.json out.json").status == 0
    found = xgboost.Booster(model_file="out.json").inplace_predict(
        frame.astype({"town": "category"})
    )
    assert np.allclose(found, command("predict model.json data.csv").table().prediction)


def test_onnx_runtime_predicts_the_same_from_an_export(command, frame):
    runtime = pytest.importorskip("onnxruntime")
    assert command("export model.json out.onnx").status == 0
    inputs = {name: frame[name].to_numpy() for name in frame}
    [found] = runtime.InferenceSession("out.onnx").run(None, inputs)
    assert np.allclose(found, command("predict model.json data.csv").table().prediction, 1e-9, 0)


def test_a_refusal_names_the_option_that_overrides_it(command):
    frame = pd.DataFrame({"x": 2**40 + np.arange(60), "y": np.arange(60) / 2})
    frame.to_csv("data.csv", index=False)
    command("train data.csv --target y --rounds 1")
    assert "pass --allow-rounding" in command("export model.json out.json").error()
    assert command("export model.json out.json --allow-rounding").status == 0


def test_a_missing_package_names_its_extra(command, frame, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    monkeypatch.delitem(sys.modules, "gpuboost.cli.score_plots", raising=False)
    monkeypatch.delattr(gpuboost.cli, "score_plots", raising=False)
    for line in ("inspect model.json", "evaluate model.json data.csv"):
        assert '"gpuboost-trees[plot]"' in command(f"{line} --plot out.png").error()


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_numbers_named_by_missing_are_missing_in_every_reader(command, suffix):
    runtime, xgboost = map(pytest.importorskip, ["onnxruntime", "xgboost"])
    x = np.tile([-5000, -999, -1, np.nan, 5.5], 20)  # the CSV file has -999.0
    frame = pd.DataFrame({"x": x, "y": np.tile([0.5, 7, 8, 9, 3], 20)})
    getattr(frame, f"to_{suffix}")(f"data.{suffix}", index=False)
    command(f"train data.{suffix} --target y --rounds 3 --missing -999 --missing -1")
    expected = command(f"predict model.json data.{suffix}").table().prediction
    assert expected[0] != expected[1] == expected[2] == expected[3] != expected[4]
    assert np.allclose(gpuboost.Booster(model_file="model.json").predict(frame), expected)
    command("export model.json out.onnx")
    assert np.allclose(runtime.InferenceSession("out.onnx").run(None, {"x": x})[0], expected)
    with pytest.raises(xgboost.core.XGBoostError):
        xgboost.Booster(model_file="model.json")
    assert "--missing=-999.0. Replace -1 with NaN" in command("export model.json out.json").error()
    assert command("export model.json out.json --missing=-999").status == 0
