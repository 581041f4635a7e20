import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gpuboost as xgb


def test_the_readmes_job_trains_and_says_where(command):
    assert command("sample cancer.csv").status == 0
    report = command("train cancer.csv --target diagnosis --patience 3").out
    assert "2 classes: benign, malignant" in report and "stopped early" in report
    assert "Device:   cpu" in report or "Device:   cuda:0" in report
    table = command("predict model.json cancer.csv --id diagnosis").table()
    assert (table.diagnosis == table.prediction).mean() > 0.97
    assert np.allclose(table.probability_benign + table.probability_malignant, 1)


def test_predictions_are_the_librarys_in_every_output_format(command, homes, device):
    homes.to_csv("data.csv", index=False)
    assert (
        f"Device:   {device}"
        in command(f"train data.csv --target price --rounds 3 --device {device}").out
    )
    truth = xgb.Booster(model_file="model.json").predict(homes.drop(columns="price"))
    assert np.allclose(command("predict model.json data.csv").table().prediction, truth, 1e-13, 0)
    for name in ("out.tsv", "out.parquet"):
        assert command(f"predict model.json data.csv --id area -o {name}").status == 0
    assert np.array_equal(pd.read_parquet("out.parquet").prediction, truth)
    assert np.allclose(pd.read_csv("out.tsv", sep="\t").prediction, truth)


def test_a_model_from_python_predicts_a_file(command, homes):
    features = homes.drop(columns="price").assign(floor=pd.Categorical(np.arange(120) % 3))
    labels = np.digitize(homes.price + 3000 * (np.arange(120) % 3), [6000, 9000]) * 10
    model = xgb.XGBClassifier(n_estimators=3).fit(features, labels)
    model.save_model("model.json")
    features.iloc[:, ::-1].to_csv("data.csv", index=False)
    table = command("predict model.json data.csv").table()
    assert np.array_equal(table.prediction, model.predict(features))
    assert np.allclose(table.probability_20, model.predict_proba(features)[:, 2])


def test_a_model_without_names_takes_columns_by_position(command, homes):
    features = homes[["area", "change"]]
    model = xgb.XGBRegressor(n_estimators=2).fit(features.to_numpy(), homes.price)
    model.save_model("model.json")
    features.to_csv("data.csv", index=False)
    table = command("predict model.json data.csv").table()
    assert np.allclose(table.prediction, model.predict(features.to_numpy()))
    features.to_csv("data.csv", index=False, header=False)
    assert "add a header" in command("predict model.json data.csv").error()


def test_options_choose_task_columns_and_parameters(command, homes):
    homes = homes.assign(stars=np.arange(120) % 4, key=[f"k{n}x" for n in range(120)], w=1.0)
    homes.loc[:4, "stars"] = None
    homes.to_csv("data.csv", index=False)
    base = "train data.csv --target stars --rounds 2 --skip-unlabelled --drop price --weight w"
    report = command(base).out
    assert (
        "4 classes: 0, 1, 2, 3" in report and "5 unlabelled" in report and "Left out: key" in report
    )
    assert xgb.Booster(model_file="model.json").feature_names == list(homes.columns[:5])
    assert "regression on 'stars'" in command(base + " --task regression").out
    command(base + " -p objective=reg:quantileerror -p quantile_alpha=0.1,0.9 -p eta=0.5")
    table = command("predict model.json data.csv").table()
    assert list(table) == ["prediction_0.1", "prediction_0.9"]
    assert "learning_rate=0.5" in command("inspect model.json").out


def test_users_text_stays_text(command):
    keys = ["=1+1", "@x", "-5", "007", '+a,"b"\nc'] * 20
    frame = pd.DataFrame({"=key": keys, "x\x1b[2J": range(100), "y": ["=A1"] * 50 + ["b"] * 50})
    frame.to_csv("data.csv", index=False)
    assert "\x1b" not in command("train data.csv --target y --rounds 2").out
    table = command("predict model.json data.csv --id =key").table(dtype=str)
    assert table["'=key"][:5].tolist() == ["'=1+1", "'@x", "-5", "007", '\'+a,"b"\nc']
    assert set(table.prediction) == {"'=A1", "b"}
    command("predict model.json data.csv --id =key -o out.parquet")
    assert pd.read_parquet("out.parquet")["=key"].tolist() == keys


def test_inspect_shows_importance_trees_and_plots(command, homes):
    homes.to_csv("data.csv", index=False)
    command("train data.csv --target price --rounds 2 -p max_depth=2")
    gains = xgb.Booster(model_file="model.json").get_score(importance_type="total_gain")
    assert command("inspect model.json --top 1").out.splitlines()[-1].split()[0] == max(
        gains, key=gains.get
    )
    assert command("inspect model.json --tree 1").out.count("leaf=") == 4
    assert "has 2 trees" in command("inspect model.json --tree 2").error()
    for options in ("--plot gain.png", "--tree 0 --plot tree.png"):
        assert command(f"inspect model.json {options}").status == 0
        assert Path(options.split()[-1]).read_bytes().startswith(b"\x89PNG")


def test_doctor_compares_the_gpu_with_the_cpu(command, cuda_backend):
    outcome = command("doctor --device cuda")
    assert outcome.status == 0, outcome.err
    assert "files compiled" in outcome.out and "grow the same model" in outcome.out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train data.csv", "--target"),
        ("train absent.csv --target price", "no file absent.csv"),
        ("train data.csv --target price -p max_dept=3", "Did you mean 'max_depth'"),
        ("train data.csv --target price -p max_depth", "NAME=VALUE"),
        ("train data.csv --target price --drop aera", "Did you mean 'area'"),
        ("train data.csv --target price --device cuda:99", "cuda:99"),
        ("train data.csv --target price -o data.csv", "is an input"),
        ("train data.csv --target price -o nowhere/model.json", "no folder"),
        ("train data.csv --target city --task regression", "where a number is needed"),
        ("train data.csv --target sold", "holds dates"),
        ("train data.csv --target price --time sold --group city", "pass one"),
        ("train data.csv --target price --time city", "needs dates or numbers"),
        ("train data.csv --target price --group city", "missing in 10 rows"),
        ("train data.csv --target price --valid data.csv", "--all-rows"),
        ("train data.csv --target price --weight change", "--weight change is not"),
        ("train data.csv --target price --class-weight balanced", "needs classes"),
        ("train data.csv --target price --task classification", "--task regression"),
        ("train data.csv --target change -p objective=reg:gamma", "below the header"),
        ("export data.csv model.txt", ".onnx for ONNX"),
        ("predict data.csv data.csv", "not a model file"),
        ("sample data.csv", "holds something else"),
        ("trian", "No such command"),
    ],
)
def test_a_mistake_is_one_line_and_changes_no_file(command, homes, line, message):
    homes.to_csv("data.csv", index=False)
    before = Path("data.csv").read_bytes()
    assert message in command(line).error()
    assert [path.read_bytes() for path in Path().iterdir()] == [before]


def test_the_process_ends_with_the_status_and_no_traceback():
    ended = subprocess.run(
        [sys.executable, "-m", "gpuboost", "inspect", "absent.json"], capture_output=True, text=True
    )
    assert ended.returncode == 1
    assert "absent.json" in ended.stderr and ended.stderr.count("\n") == 1
