"""A request predicts as the same row of a frame does."""

import collections
import datetime
import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import gpuboost
from gpuboost.cli.app import app
from gpuboost.data.input.records import plain_row, record_cells
from gpuboost.predict.predictor import Predictor

random = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "size": np.where(random.random(200) < 0.2, np.nan, random.normal(size=200)),
        "rooms": random.choice([1, 2, 3, -9], 200),
        "shop": random.choice(["a", "b", "c", None], 200),
        "zone": pd.Categorical(random.choice([10, 20, 30], 200)),
        "sold": pd.Timestamp("2020") + pd.to_timedelta(random.integers(0, 9, 200), "D"),
        "lift": random.random(200) < 0.5,
    }
)
LABELS = FRAME.rank(na_option="top").sum(axis=1)
ROWS = FRAME[:20]
REQUESTS = json.loads(
    ROWS.assign(id="x").iloc[:, ::-1].to_json(orient="records", date_format="iso")
)
FIRST = REQUESTS[0]


@pytest.fixture(scope="module")
def booster():
    return gpuboost.train({"max_bin": 8}, gpuboost.DMatrix(FRAME, LABELS, missing=-9), 6)


def test_requests_predict_as_the_frame_does(booster):
    expected = booster.predict(ROWS).tolist()
    assert booster.predict(REQUESTS).tolist() == expected
    assert [booster.predict(request).item() for request in REQUESTS] == expected
    assert [booster.predict([[row[c] for c in FRAME]]).item() for row in REQUESTS] == expected
    shap = booster.predict(FIRST, pred_contribs=True)
    np.testing.assert_array_equal(shap, booster.predict(ROWS[:1], pred_contribs=True))


def test_rows_of_a_frame_predict_as_the_frame_does(booster):
    expected, wider = booster.predict(ROWS).tolist(), ROWS.assign(price=1)
    for rows in ([row for _, row in wider.iterrows()], list(wider.itertuples())):
        assert [booster.predict(row).item() for row in rows] == expected
        assert booster.predict(rows).tolist() == expected


@pytest.mark.parametrize(
    ("change", "same"),
    [
        ({"shop": "new"}, {"shop": None}),
        ({"zone": 20.0}, {"zone": 20}),
        ({"rooms": -9}, {"rooms": None}),
        ({"sold": "2020-01-04T23:00-01:00"}, {"sold": datetime.date(2020, 1, 5)}),
        ({"sold": None, "size": pd.NA}, {"sold": pd.NaT, "size": float("nan")}),
    ],
)
def test_spellings_of_one_value_agree(booster, change, same):
    for request in REQUESTS[:4]:
        assert booster.predict(request | change) == booster.predict(request | same)


def renamed(old, new):
    return {new if key == old else key: cell for key, cell in FIRST.items()}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (renamed("rooms", "Room"), "The row lacks 'rooms'.*give None.*'Room' misspelt"),
        ([FIRST, renamed("size", "x")], "Row 1 lacks 'size'"),
        (collections.defaultdict(float, renamed("size", "x")), "lacks 'size'"),
        ({}, "'size' and 5 more"),
        (FIRST | {"size": "1.5"}, "'size' holds"),
        (FIRST | {"sold": "yesterday"}, "'sold' holds"),
        (FIRST | {"sold": 5.0}, "'sold' holds"),
        (FIRST | {"shop": 1}, "'shop' holds"),
        (ROWS.to_dict("list"), "a dict is one row"),
        ([FIRST, [1, 2]], "Row 1 is a list"),
        (pd.concat([ROWS.iloc[0], ROWS.iloc[1]]), "twice"),
    ],
)
def test_a_bad_request_names_its_cause(booster, data, message):
    with pytest.raises((ValueError, TypeError), match=message):
        booster.predict(data)


def test_estimators_take_requests():
    classifier = gpuboost.XGBClassifier(n_estimators=2).fit(FRAME, FRAME["zone"].astype(str))
    assert classifier.predict(FIRST).tolist() == classifier.predict(ROWS[:1]).tolist()
    assert classifier.predict_proba(FIRST).tolist() == classifier.predict_proba(ROWS[:1]).tolist()
    ranker = gpuboost.XGBRanker(n_estimators=2).fit(FRAME, FRAME["lift"], qid=np.arange(200) // 10)
    assert ranker.predict(REQUESTS).tolist() == ranker.predict(ROWS).tolist()


def test_a_series_is_still_the_column_of_a_model_with_one_feature():
    booster = gpuboost.train({}, gpuboost.DMatrix(FRAME[["size"]], LABELS), 2)
    expected = booster.predict(ROWS[["size"]])
    np.testing.assert_array_equal(booster.predict(ROWS["size"]), expected)
    np.testing.assert_array_equal(booster.predict(ROWS.iloc[3]), expected[3:4])


def test_a_model_without_names_takes_a_row_in_order_and_a_dict_by_f0():
    numbers = FRAME[["size", "rooms"]]
    booster = gpuboost.train({}, gpuboost.DMatrix(numbers.to_numpy(), LABELS), 2)
    size, rooms = row = numbers.iloc[1]
    expected = booster.predict(numbers[1:2])
    assert booster.predict(row) == booster.predict({"f1": rooms, "f0": size}) == expected
    with pytest.raises(ValueError, match="lacks 'f0'"):
        booster.predict(row.to_dict())


def test_a_model_from_the_command_reads_a_request_as_it_read_its_file(tmp_path):
    table = pd.DataFrame({"code": ["007", "042", "x1"] * 20, "price": [1.5, 5.5, 9.5] * 20})
    table.to_csv(data := tmp_path / "data.csv", index=False)
    arguments = [
        "train",
        str(data),
        "--target",
        "price",
        "--rounds",
        "3",
        "-o",
        str(tmp_path / "m"),
    ]
    assert CliRunner().invoke(app, arguments).exit_code == 0
    booster = gpuboost.Booster(model_file=tmp_path / "m")
    expected = booster.predict(table[:1])
    assert booster.predict({"code": 7}) == booster.predict({"code": "007"}) == expected
    assert booster.predict({"code": None}) == booster.predict({"code": "new"})


@pytest.mark.parametrize(
    "change",
    [
        {"shop": "new", "zone": 25},
        {"sold": "1969-12-31T23:59:59.123457"},
        {"sold": "2020-01-04T23:00:00.3-05:30"},
    ],
)
def test_one_request_is_read_without_a_table_and_to_the_same_bits(booster, change):
    schema = booster.model.schema
    request = FIRST | {"rooms": 1} | change
    row = plain_row(record_cells(request, schema), schema, -9)
    np.testing.assert_array_equal(row, Predictor(booster.model, [request] * 2).features()[:1])
