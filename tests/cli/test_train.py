import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import gpuboost as xgb


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("count", [80, 150, 300])
def test_copies_of_a_row_do_not_flatter_the_held_out_score(command, monkeypatch, suffix, count):
    monkeypatch.setattr("gpuboost.cli.files.BATCH_BYTES", 8000)
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(count, 3)), columns=["a", "b", "y"])
    frame["town"] = random.choice(["Oslo", "Rome", None], count)
    frame["day"] = pd.to_datetime(random.integers(0, 999, count), unit="D")
    frame = pd.concat([frame] * 4).assign(
        key=[f"k{n}x" for n in range(4 * count)], id=range(4 * count)
    )
    frame = frame.assign(line=range(4 * count), loaded=pd.to_datetime(range(4 * count), unit="s"))
    getattr(frame, f"to_{suffix}")(f"data.{suffix}", index=False)
    report = command(f"train data.{suffix} --target y --rounds 8 -p eta=1").out
    assert scores_in(report, "Held out")["rmse"] > 0.75


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["café", "cafe\u0301", "tea"], "2 classes: café, tea"),
        (["a b", "a\xa0b", "\u200bc", "c"], "2 classes: a b, c"),
        (["yes", "yes", "YES", "no"], "2 classes: no, yes"),
        (["True", "True", "TRUE", "False"], "2 classes: False, True"),
        (["Y", "Y", "y", "N"], "2 classes: N, Y"),
        (["Not OK", "Not OK", "not ok", "OK"], "2 classes: Not OK, OK"),
        (["up", "up", "Up", "down"], "2 classes: down, up"),
        (["A1", "A1", "\uff21\uff11", "B2"], "2 classes: A1, B2"),
        (["don't", "don't", "don\u2019t", "do"], "2 classes: do, don't"),
        (["AA", "Aa", "aa"], "3 classes"),
        (["AA", "Aa", "aa", "unknown"], "4 classes"),
        (["AaBb", "AABb", "aabb", "none"], "4 classes"),
        (["01", "02"], "2 classes: 01, 02"),
        ([2**60, 2**60 + 1], f"2 classes: {2**60}, {2**60 + 1}"),
    ],
)
def test_a_label_in_two_forms_is_one_class(command, labels, classes):
    pd.DataFrame({"y": labels * 10}).assign(x=lambda f: f.index).to_csv("data.csv", index=False)
    assert classes in command("train data.csv --target y --rounds 1").out


def test_an_identifier_differs_in_every_row_of_every_batch(command, monkeypatch):
    monkeypatch.setattr("gpuboost.cli.files.BATCH_BYTES", 3000)
    stores = [f"S{n}x" for n in range(400)]
    for cells, is_left_out in ((stores, True), (stores * 2, False)):
        pd.DataFrame({"store": cells, "x": 1, "y": 0.5}).to_csv("data.csv", index=False)
        report = command("train data.csv --target y --rounds 1").out
        assert "Saved" in report and ("Left out: store" in report) == is_left_out


@pytest.mark.parametrize("name", ["Id", "row_id", "PassengerId", "index", "rownames"])
def test_a_row_number_does_not_give_a_sorted_target_away(command, name):
    noise = np.random.default_rng(0).permutation(80)
    frame = pd.DataFrame({name: range(80), "paid": noise, "y": ["no"] * 40 + ["yes"] * 40})
    frame.to_csv("data.csv", index=False)
    assert f"Left out: {name} " in command("train data.csv --target y --rounds 1").out
    assert xgb.Booster(model_file="model.json").feature_names == ["paid"]


@pytest.mark.parametrize(
    "labels", [[*map(str, range(20)), *["unknown"] * 5], [f"{n} days" for n in range(20)]]
)
def test_a_target_of_quantities_is_not_taken_for_classes(command, labels):
    pd.DataFrame({"x": 1, "y": labels * 5}).to_csv("data.csv", index=False)
    line = "train data.csv --target y --rounds 1"
    assert "mostly numbers" in command(line).error()
    assert command(f"{line} --task classification").status == 0


def test_decimals_that_parquet_holds_as_text_are_numbers(command):
    frame = pd.DataFrame({"x": [f"{n}.5" for n in range(120)], "code": ["01", "02"] * 60})
    frame.assign(version=[f"1.{n % 30}" for n in range(120)], y=range(120)).to_parquet(
        "data.parquet"
    )
    assert command("train data.parquet --target y --rounds 1").status == 0
    assert xgb.Booster(model_file="model.json").feature_types == ["float", "c", "c"]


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


def scores_in(report, label):
    [line] = [line for line in report.splitlines() if line.startswith(label)]
    return {name: float(score) for name, score in map(str.split, line[10:].split(", "))}


def test_a_validation_file_is_read_as_training_was_and_scored(command, homes):
    homes["price"] = np.where(homes.price > homes.price.median(), "dear", "cheap")
    homes[:80].to_csv("data.csv", index=False)
    valid = homes[80:]
    saved = valid.assign(price=valid.price.str.upper(), city=valid.city.str.lower()).iloc[:, ::-1]
    saved.to_csv("valid.csv", index=False, sep=";", decimal=",", date_format="%d.%m.%Y")
    report = command("train data.csv --target price --valid valid.csv --rounds 4").out
    assert "80 to train on, 40 held out" in report
    chances = xgb.Booster(model_file="model.json").predict(valid.drop(columns="price"))
    dear = valid.price == "dear"
    truth = {
        "logloss": metrics.log_loss(dear, chances),
        "auc": metrics.roc_auc_score(dear, chances),
    }
    assert scores_in(report, "Held out") == pytest.approx(truth, rel=1e-4)
    constant = {"logloss": metrics.log_loss(dear, [dear.mean()] * 40), "auc": 0.5}
    assert scores_in(report, "Constant") == pytest.approx(constant, rel=1e-4)


def test_the_latest_rows_are_held_out_and_all_rows_brings_them_back(command):
    days = np.random.default_rng(0).permutation(100) // 4
    frame = pd.DataFrame({"day": pd.to_datetime(days, unit="D"), "y": days + 0.5})
    frame.to_csv("data.csv", index=False, date_format="%d/%m/%Y")
    line = "train data.csv --target y --time day --rounds 9 -p eta=1 --validation-fraction 0.21"
    assert "20 held out ('day' from 21/01/1970 on)" in command(line).out
    assert command("predict model.json data.csv").table().prediction.max() < 20
    assert "on all 100" in command(line + " --all-rows").out
    assert command("predict model.json data.csv").table().prediction.max() > 23


def test_a_group_stays_on_one_side_and_is_no_feature(command):
    random = np.random.default_rng(0)
    people = pd.DataFrame(random.normal(size=(50, 2)), columns=["x", "y"]).assign(who=range(50))
    visits = pd.concat([people] * 6).assign(z=random.normal(size=300))
    visits.to_csv("data.csv", index=False)
    report = command("train data.csv --target y --group who --rounds 5 -p eta=1").out
    assert "60 held out (10 of the 50 groups" in report
    assert scores_in(report, "Held out")["rmse"] > 0.9 * scores_in(report, "Constant")["rmse"]
    assert xgb.Booster(model_file="model.json").feature_names == ["x", "z"]


@pytest.mark.parametrize(("option", "share"), [("balanced", 0.5), ("YES=2", 1 / 3), ("no=1", 0.2)])
def test_class_weights_move_the_probabilities(command, option, share):
    pd.DataFrame({"x": 1, "y": ["yes"] * 20 + ["no"] * 80}).to_csv("data.csv", index=False)
    command(f"train data.csv --target y --rounds 1 --class-weight {option}")
    assert np.allclose(command("predict model.json data.csv").table().probability_yes, share)


def test_spellings_of_one_id_are_one_group(command):
    who = [form.format(n) for n in range(10) for form in ("{}", "00{}", "{}.0", "p{}", "P{}")]
    pd.DataFrame({"who": who, "x": range(50), "y": np.arange(50) / 4}).to_csv("data.csv")
    assert "of the 20 groups" in command("train data.csv --target y --group who --rounds 1").out
