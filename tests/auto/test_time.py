import pickle

import numpy as np
import pandas as pd
import pytest

import gpuboost
from gpuboost import AutoRegressor, DMatrix
from gpuboost.auto.rows import make_folds, read_sample
from gpuboost.model.calendar import DAYS, HOURS, calendar_of
from tests.auto.conftest import QUICK, rmse


def days_from(start, count):
    return pd.DataFrame({"x": np.arange(count) % 5 / 5, "day": pd.date_range(start, periods=count)})


def sales(frame):
    return frame["x"] + 3 * (frame["day"].dt.day_of_week >= 5)


@pytest.fixture(scope="module")
def weekly_model():
    frame = days_from("2024-01-01", 300)
    return AutoRegressor(**QUICK).fit(frame, sales(frame), time="day")


@pytest.mark.parametrize("pattern", [DAYS, HOURS])
def test_a_calendars_categories_are_those_of_strftime(pattern):
    seconds = np.random.default_rng(0).integers(-4e9, 8e9, 500)
    calendar = calendar_of(pattern)
    names = np.array(calendar.categories)[calendar.codes(seconds.astype(float))]
    assert list(names) == list(pd.to_datetime(seconds, unit="s").strftime(pattern))
    assert calendar.codes(np.array([np.nan, np.inf])).tolist() == [-1, -1]


def test_forward_folds_test_only_later_rows_of_new_groups():
    rng = np.random.default_rng(0)
    times = rng.integers(0, 40, 200)
    groups = (times + rng.integers(0, 2, 200)) // 2
    sample = read_sample(DMatrix(rng.random((200, 1)), rng.random(200)), None, groups, times)
    folds = make_folds(sample, 5, 0)
    assert len(folds) == 5
    for fold in folds:
        assert times[fold.train].max() < times[fold.test].min()
        assert not set(groups[fold.train]) & set(groups[fold.test])


def test_the_final_model_learns_from_the_latest_rows():
    step = np.arange(400)
    is_new = (step >= 370) & (step % 2 == 0)  # in the last fold's test rows alone
    features = np.column_stack([is_new, step % 3])
    model = AutoRegressor(**QUICK).fit(features, 5.0 * is_new + 4 * (step % 3), time=step)
    before, after = model.predict([[0, 1], [1, 1]])
    assert after - before > 3


def test_a_weekly_pattern_carries_on_for_years(weekly_model):
    later = days_from("2091-03-01", 30)
    assert weekly_model.summary_["dates"] == {"day": "calendar parts"}
    predictions = weekly_model.predict(later)
    assert rmse(predictions - sales(later)) < 0.25  # 1.4 without the weekday
    as_text = later.assign(day=later["day"].dt.strftime("%Y-%m-%d"))[["day", "x"]]
    assert np.array_equal(pickle.loads(pickle.dumps(weekly_model)).predict(as_text), predictions)
    with pytest.raises(ValueError, match="'day' holds numbers, where dates are expected"):
        weekly_model.predict(later.assign(day=1))


def test_a_split_on_a_part_is_one_on_its_column(weekly_model):
    later, booster = days_from("2030-01-01", 35), weekly_model.get_booster()
    values = booster.predict(later, pred_contribs=True)
    assert booster.feature_names == ["x", "day"]
    weekend = sales(later) - later["x"]
    assert rmse(values[:, 1] - (weekend - weekend.mean())) < 0.25
    assert "weekday Sat to Sun" in gpuboost.to_mermaid(booster) + gpuboost.to_mermaid(booster[1])


def test_a_model_of_calendar_parts_can_be_continued(weekly_model):
    later = days_from("2030-01-01", 70)
    labels = sales(later) + 1
    booster = gpuboost.train({}, DMatrix(later, labels), 10, xgb_model=weekly_model.get_booster())
    assert rmse(booster.predict(later) - labels) < 0.25


def test_onnx_reads_the_calendar_too(weekly_model, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    weekly_model.export_onnx(path := tmp_path / "model.onnx")
    rows = days_from("1969-12-20", 20)
    rows = rows.assign(day=[*rows["day"].dt.strftime("%Y-%m-%dT23:30")[:-1], ""])
    feed = {"x": rows["x"].to_numpy(), "day": np.array(rows["day"], object)}
    found = onnxruntime.InferenceSession(path).run(None, feed)[0]
    assert found.ravel() == pytest.approx(weekly_model.predict(rows), abs=1e-9)


def test_xgboost_takes_the_calendar_as_categories_once_that_is_confirmed(weekly_model):
    pytest.importorskip("xgboost")
    later, booster = days_from("2030-01-01", 20), weekly_model.get_booster()
    with pytest.raises(ValueError, match=r"'day' as strftime\('%m-%d %u'\)"):
        booster.to_xgboost()
    given = later.assign(day=later["day"].dt.strftime("%m-%d %u").astype("category"))
    found = booster.to_xgboost(calendars=True).inplace_predict(given)
    assert found == pytest.approx(booster.predict(later), abs=1e-5)


def test_a_lasting_change_keeps_the_raw_date():
    frame = days_from("2024-01-01", 300)
    model = AutoRegressor(**QUICK).fit(frame, 3.0 * (np.arange(300) > 100), time="day")
    assert model.summary_["dates"] == {"day": "raw"}


def test_a_time_that_only_misleads_is_left_out():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.random(400), "step": np.arange(400)})
    labels = frame["x"] + 2 * (frame["step"] % 40 >= 36)  # a burst ends each fold's training rows
    model = AutoRegressor(**QUICK).fit(frame, labels, time="step")
    assert model.summary_["dates"] == {"step": "left out"}
    assert model.feature_importances_[1] == 0


def test_the_hour_of_a_timestamp_is_a_part():
    stamps = pd.DataFrame({"at": pd.date_range("2024-01-01", periods=400, freq="5h")})
    labels = 2.0 * (stamps["at"].dt.hour >= 18)
    model = AutoRegressor(**QUICK).fit(stamps, labels)
    assert model.predict(stamps + pd.Timedelta(days=4000)) == pytest.approx(labels, abs=0.3)
