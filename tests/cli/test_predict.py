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


def test_a_row_of_totals_is_not_predicted(command):
    fit([1.0, 2, 3] * 20, [10, 20, 30] * 20)
    Path("new.csv").write_text("name,c\na,1\nb,2\nc,2\nTotal,5\n")
    outcome = command("predict model.json new.csv")
    assert "total" in outcome.error() and outcome.out == ""


def test_a_code_is_matched_without_its_zeros_or_as_a_float(command):
    fit(["01234", "2", "3+"] * 40, [10, 20, 30] * 40)
    assert predicted(command, "c\n1234\n2.0\n3+\n") == pytest.approx([10, 20, 30], abs=0.5)


def test_the_missing_value_that_an_old_estimator_kept_in_an_attribute_is_read(command):
    booster = fit([1, np.nan, 3] * 20, [10, 20, 30] * 20).get_booster()
    booster.set_attr(missing="-999.0")
    booster.save_model("model.json")
    assert predicted(command, "c\n-999\n1\n") == pytest.approx([20, 10], abs=0.1)
