"""A model that the command trained, given its file as pandas reads it."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gpuboost as xgb


def train(command, cells, options="", separator=","):
    """The model and the command's predictions, for a column whose every cell has its own label."""
    rows = [[f"k{n}x", cells[n % len(cells)], f"{n % len(cells)}"] for n in range(120)]
    Path("data.csv").write_text(
        "\n".join(map(separator.join, [["key", " c", "y"], *rows])), "utf-8"
    )
    outcome = command(f"train data.csv --target y --task regression --rounds 2 {options}")
    assert outcome.status == 0, outcome.err
    predicted = command("predict model.json data.csv").table().prediction
    assert predicted.nunique() == len(cells)
    return xgb.Booster(model_file="model.json"), predicted


@pytest.mark.parametrize(
    ("cells", "options", "separator"),
    [
        (["01/02/2024", "25/01/2024", "", "03/02/2024"], "", ","),
        (["01/02/55", "02/01/55"], "--date-order mdy", ","),
        (["2024-01-02", "2024-01-02T10:00+02:00", "?"], "", ","),
        (["13:05", "1:06 PM"], "", ","),
        (["01234", "2", "", "1.50"], "--categorical c", ","),
        ([str(2**60), str(2**60 + 1)], "", ","),
        (["true", "false", ""], "", ","),
        (["TRUE", "FALSE"], "--categorical c", ","),
        (["1,5", "1.234,5", "1,234"], "", ";"),
        (["$12", "(3)", "45%", "?"], "", ","),
        ([" Oslo", "Rome ", "Zu\u0308rich"], "", ","),
        (["-5000", "5", "-999", "7"], "--missing -999", ","),
    ],
)
def test_the_predictions_are_the_commands(command, cells, options, separator):
    booster, predicted = train(command, cells, options, separator)
    frame = pd.read_csv("data.csv", sep=separator)
    for data in (frame, xgb.DMatrix(frame)):
        assert np.allclose(booster.predict(data), predicted, 1e-13, 0)


@pytest.mark.parametrize(
    ("cells", "options", "message", "cure"),
    [
        (["None", "Brick", ""], "", "keep_default_na=False", {"keep_default_na": False}),
        (["01", "1"], "--categorical c", "may be '01' or '1'", {"dtype": str}),
        ([str(2**60), str(2**60 + 1), ""], "", "too long", {"dtype": str}),
        (["1.000", "25"], "--decimal comma", "meant 1234", {"decimal": ",", "thousands": "."}),
    ],
)
def test_what_pandas_loses_is_an_error_with_a_cure(command, cells, options, message, cure):
    booster, predicted = train(command, cells, options, ";")
    with pytest.raises(ValueError, match=message):
        booster.predict(pd.read_csv("data.csv", sep=";"))
    assert np.allclose(booster.predict(pd.read_csv("data.csv", sep=";", **cure)), predicted)


def test_a_date_order_that_training_did_not_show_is_not_guessed(command):
    booster, _ = train(command, ["2024-01-02", "2024-02-01"])
    with pytest.raises(ValueError, match="two ways"):
        booster.predict(pd.DataFrame({"c": ["01/02/2024"]}))
