import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gpuboost as xgb


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_copies_of_a_row_do_not_flatter_the_held_out_score(command, monkeypatch, suffix):
    monkeypatch.setattr("gpuboost.cli.files.BATCH_BYTES", 8000)
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(150, 3)), columns=["a", "b", "y"])
    frame["town"] = random.choice(["Oslo", "Rome", None], 150)
    frame["day"] = pd.to_datetime(random.integers(0, 999, 150), unit="D")
    frame = pd.concat([frame] * 4).assign(key=[f"k{n}x" for n in range(600)], id=range(600))
    getattr(frame, f"to_{suffix}")(f"data.{suffix}", index=False)
    report = command(f"train data.{suffix} --target y --rounds 8 -p eta=1").out
    assert float(report.split("Held out: rmse ")[1].split()[0]) > 0.75


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["café", "cafe\u0301", "tea"], "2 classes: café, tea"),
        (["a b", "a\xa0b", "\u200bc", "c"], "2 classes: a b, c"),
        (["yes", "yes", "YES", "no"], "2 classes: no, yes"),
        (["True", "True", "TRUE", "False"], "2 classes: False, True"),
        (["AA", "Aa", "aa"], "3 classes"),
        (["01", "02"], "2 classes: 01, 02"),
        ([2**60, 2**60 + 1], f"2 classes: {2**60}, {2**60 + 1}"),
    ],
)
def test_a_label_in_two_forms_is_one_class(command, labels, classes):
    pd.DataFrame({"y": labels * 10}).assign(x=lambda f: f.index).to_csv("data.csv", index=False)
    assert classes in command("train data.csv --target y --rounds 1").out


def test_a_closed_pipe_does_not_lose_the_model(command, homes, monkeypatch):
    homes.to_csv("data.csv", index=False)
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "w") as pipe, monkeypatch.context() as patch:
        patch.setattr("sys.stdout", pipe)
        assert command("train data.csv --target price --rounds 1").status == 0
    assert Path("model.json").exists()


def test_text_is_a_date_unless_it_is_marked_as_a_category(command):
    days = pd.date_range("2024-01-01", periods=120).astype(str)
    sizes = pd.Categorical(["S", "M", "L"] * 40, ["S", "M", "L"], ordered=True)
    frame = pd.DataFrame({"day": days, "batch": [*days[:2]] * 60, "size": sizes, "y": range(120)})
    frame.to_parquet("data.parquet")
    assert command("train data.parquet --target y --categorical batch --rounds 2").status == 0
    booster = xgb.Booster(model_file="model.json")
    assert booster.feature_types == ["date", "c", "c"]
    table = command("predict model.json data.parquet").table()
    frame["day"] = pd.to_datetime(frame.day)
    assert np.allclose(table.prediction, booster.predict(frame.drop(columns="y")))


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("first", [2**60, -(2**60)])
def test_ids_too_long_for_floats_stay_distinct(command, suffix, first):
    frame = pd.DataFrame({"c": [first, first + 1, first + 2] * 40, "y": [0.5, 1.5, 2.5] * 40})
    getattr(frame, f"to_{suffix}")(f"data.{suffix}", index=False)
    assert command(f"train data.{suffix} --target y --rounds 3 -p eta=1").status == 0
    table = command(f"predict model.json data.{suffix}").table()
    assert np.allclose(table.prediction, frame.y, atol=0.1)
