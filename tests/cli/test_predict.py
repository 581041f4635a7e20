from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gpuboost as xgb


def fit(values, labels):
    frame = pd.DataFrame({"c": values})
    model = xgb.XGBRegressor(n_estimators=12, learning_rate=0.6, max_depth=4).fit(frame, labels)
    model.save_model("model.json")
    return model


def predicted(command, text):
    Path("new.csv").write_text(text, "utf-8")
    return command("predict model.json new.csv").table().prediction.tolist()


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("c\n\n1\n\n3\n\n", [None, 1, None, 3]),
        ("c\r\n1\r\n \r\n3", [1, None, 3]),
        ('c\n1\n""\n', [1, None]),
        ("c,id\n1,a\n,\n\n3,b\n,\n", [1, None, 3]),
        ("c\n1\n" + "\n" * 40 + "3\n", [1, *[None] * 40, 3]),
    ],
)
def test_an_empty_row_keeps_its_place(command, monkeypatch, text, values):
    monkeypatch.setattr("gpuboost.cli.files.BATCH_BYTES", 16)
    model = fit([1, np.nan, 3] * 20, [10, 20, 30] * 20)
    truth = model.predict(pd.DataFrame({"c": values}, dtype=float))
    assert predicted(command, text) == pytest.approx(truth)


@pytest.mark.parametrize(
    "categories", [["NA", "null", "EU"], ["a", " a", "e\u0301"], [2**60, 2**60 + 1, 2**60 + 2]]
)
def test_every_category_that_the_model_knows_is_matched(command, categories):
    fit(pd.Categorical(categories * 40), [10, 20, 30] * 40)
    text = "c\n" + "\n".join(map(str, categories))
    assert predicted(command, text) == pytest.approx([10, 20, 30], abs=0.5)


def test_a_two_digit_year_falls_among_trainings_years(command):
    born = pd.Series(pd.date_range("1940", "1999", freq="6MS"))
    fit(born, born.dt.year)
    assert predicted(command, "c\n25/12/45\n25/12/95\n") == pytest.approx([1945, 1995], abs=2)
    pd.DataFrame({"c": born, "y": born.dt.year > 1997}).to_csv("data.csv", index=False)
    command("train data.csv --target y --rounds 1")
    assert xgb.Booster(model_file="model.json").attr("first_year:c") == "1920"


def test_a_parquet_column_without_values_has_any_type(command):
    days = pd.Series([pd.Timestamp("2024"), None] * 30)
    fit(days, [10, 20] * 30)
    pd.DataFrame({"c": [None]}).to_parquet("new.parquet")
    table = command("predict model.json new.parquet").table()
    assert table.prediction.tolist() == pytest.approx([20], abs=0.1)


def test_a_row_of_totals_is_not_predicted(command):
    fit([1.0, 2, 3] * 20, [10, 20, 30] * 20)
    Path("new.csv").write_text("name,c\na,1\nb,2\nc,2\nTotal,5\n")
    outcome = command("predict model.json new.csv")
    assert "total" in outcome.error() and outcome.out == ""


def test_a_total_is_found_in_a_column_that_is_no_feature(command):
    fit(["a", "b"] * 20, [10, 20] * 20)
    Path("new.csv").write_text("c,sold\n" + "".join(f"a,{n}\n" for n in range(50)) + "All,1225\n")
    assert "total" in command("predict model.json new.csv").error()


def test_a_code_is_matched_without_its_zeros_or_as_a_float(command):
    fit(["01234", "2", "3+"] * 40, [10, 20, 30] * 40)
    assert predicted(command, "c\n1234\n2.0\n3+\n") == pytest.approx([10, 20, 30], abs=0.5)


def test_the_missing_value_that_an_old_estimator_kept_in_an_attribute_is_read(command):
    booster = fit([1, np.nan, 3] * 20, [10, 20, 30] * 20).get_booster()
    booster.set_attr(missing="-999.0")
    booster.save_model("model.json")
    assert predicted(command, "c\n-999\n1\n") == pytest.approx([20, 10], abs=0.1)


def test_a_threshold_is_for_the_second_class_or_the_one_named(command):
    frame = pd.DataFrame({"c": range(60)})
    labels = np.where(np.random.default_rng(0).random(60) < frame.c / 60, "ok", "fraud")
    xgb.XGBClassifier(n_estimators=4).fit(frame, labels).save_model("model.json")
    frame.to_csv("data.csv", index=False)
    for option, label in (("0.3", "ok"), ("fraud=0.3", "fraud")):
        table = command(f"predict model.json data.csv --threshold {option}").table()
        assert table[f"probability_{label}"].between(0.3, 0.5).any()
        assert ((table.prediction == label) == (table[f"probability_{label}"] > 0.3)).all()


@pytest.mark.parametrize("class_count", [2, 3])
def test_reasons_are_the_largest_shap_values(command, homes, monkeypatch, class_count):
    monkeypatch.setattr("gpuboost.cli.reasons.SHAP_VALUES_AT_ONCE", 200)
    frame = homes[["area", "change"]].assign(fixed=1)
    labels = pd.qcut(homes.price, class_count, labels=False)
    model = xgb.XGBClassifier(n_estimators=3).fit(frame, labels)
    model.save_model("model.json")
    frame.to_csv("data.csv", index=False)
    table = command("predict model.json data.csv --reasons 9").table()
    shap = model.get_booster().predict(frame, pred_contribs=True, strict_shape=True)
    rows = np.arange(120)
    shap = shap[rows, table.prediction if class_count > 2 else 0, :-1]
    top = abs(shap).argmax(axis=1)
    assert table.reason_1.tolist() == frame.columns[top].tolist()
    assert np.allclose(table.reason_1_shap, shap[rows, top])
    assert np.allclose(table.reason_1_value, frame.to_numpy()[rows, top], equal_nan=True)
    assert table.columns[-1] == "reason_3_shap" and table.reason_3.isna().all()


def test_reasons_stay_text_in_a_spreadsheet(command):
    pd.DataFrame({"=c": ["@a", "+b"] * 20, "y": [0.5, 9] * 20}).to_csv("data.csv", index=False)
    command("train data.csv --target y --rounds 1")
    table = command("predict model.json data.csv --reasons 1").table()
    assert set(table.reason_1) == {"'=c"} and set(table.reason_1_value) == {"'@a", "'+b"}
    Path("new.csv").write_text("=c\n")
    assert command("predict model.json new.csv --reasons 1").table().shape == (0, 4)
