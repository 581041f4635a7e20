from contextlib import redirect_stdout
from io import StringIO

import numpy as np
import pandas as pd
import pytest

import gpuboost
from gpuboost.cli.app import run

QUICK = "--auto --effort 0.03 --device cpu"


def sales(start, count):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "day": pd.date_range(start, periods=count),
            "shop": random.choice(["north", "south"], count),
            "price": random.random(count).round(3),
        }
    )
    frame["sold"] = 5 * (frame.day.dt.day_of_week >= 5) + (frame.shop == "north") - frame.price
    return frame


@pytest.fixture(scope="module")
def weekly(tmp_path_factory):
    """A model that reads its date by the calendar, a later file, and what training printed."""
    folder = tmp_path_factory.mktemp("weekly")
    past, later, model = (folder / name for name in ("past.csv", "later.csv", "model.json"))
    sales("2024-01-01", 300).to_csv(past, index=False, sep=";", decimal=",")
    sales("2031-03-01", 30).to_csv(later, index=False)
    line = f"train {past} --target sold --time day --valid {later} -o {model} {QUICK}"
    with redirect_stdout(StringIO()) as printed:
        assert run(line.split()) == 0
    (estimator := gpuboost.AutoRegressor()).load_model(model)
    assert estimator.summary_["dates"] == {"day": "calendar parts"}
    return estimator, f"{model} {later}", printed.getvalue()


@pytest.fixture
def later():
    return sales("2031-03-01", 30).drop(columns="sold")


def test_auto_prints_the_report_and_the_score_that_evaluate_gives(command, weekly, later):
    estimator, files, printed = weekly
    assert str(estimator.report()) in printed and "forward folds" in printed
    errors = estimator.predict(later) - sales("2031-03-01", 30).sold
    score = f"{np.sqrt(np.mean(errors**2)):.5g}"
    assert f"Held out: rmse {score}" in printed and score in command(f"evaluate {files}").out


def test_predict_gives_the_estimators_intervals_and_reasons(command, weekly, later):
    estimator, files, _ = weekly
    table = command(f"predict {files} --interval 0.8 --reasons 3").table()
    np.testing.assert_allclose(table[["lower", "upper"]], estimator.predict_interval(later, 0.8))
    whole = pd.read_csv(files.split()[1])  # with the target, and dates as text
    np.testing.assert_allclose(table[["lower", "upper"]], estimator.predict_interval(whole, 0.8))
    assert set(table.reason_1) == {"day"} and table.reason_1_value[0] == "2031-03-01"
    explained = gpuboost.shap_explanation(estimator, later)
    shap = table.filter(like="_shap").sum(axis=1)
    np.testing.assert_allclose(shap + explained.base_values, table.prediction, atol=1e-9)
    assert "Ask for less" in command(f"predict {files} --interval 0.9999").error()
    assert "--interval" in command(f"predict {files} --interval 90").error()


def test_a_calendar_model_goes_to_onnx_but_not_to_xgboost(command, weekly, later):
    runtime = pytest.importorskip("onnxruntime")
    estimator, files, _ = weekly
    assert command(f"export {files.split()[0]} model.onnx").status == 0
    request = {name: later[name].astype(str).to_numpy(object) for name in ("day", "shop")}
    session = runtime.InferenceSession("model.onnx")
    [served] = session.run(None, {**request, "price": later.price.to_numpy()})
    np.testing.assert_allclose(served, estimator.predict(later), rtol=1e-9)
    assert "by weekday" in command(f"export {files.split()[0]} theirs.json").error()


def test_auto_fits_what_the_estimator_does(command, homes):
    homes = homes.drop(columns="sold").assign(street=np.arange(120) // 4, week=np.arange(120) // 8)
    homes["price"] = np.where(homes.price > homes.price.median(), "dear", "cheap")
    homes.to_csv("homes.csv", index=False)
    options = "--group street --time week --drop week --max-trees 9 -p seed=3 -p eval_metric=auc"
    outcome = command(f"train homes.csv --target price {QUICK} {options}")
    assert "forward folds of whole groups" in outcome.out, outcome.err
    features = homes.drop(columns=["price", "street", "week"])
    expected = gpuboost.AutoClassifier(
        effort=0.03, max_trees=9, random_state=3, eval_metric="auc", device="cpu"
    ).fit(features, homes.price, groups=homes.street, time=homes.week)
    predicted = command("predict model.json homes.csv").table()
    np.testing.assert_allclose(predicted.probability_dear, expected.predict_proba(features)[:, 1])
    assert "one number" in command("predict model.json homes.csv --interval 0.9").error()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--auto -p eta=0.1", "--auto chooses eta"),
        ("--auto --rounds 5", "--rounds"),
        ("--auto --validation-fraction 0.1", "--validation-fraction"),
        ("--effort 2", "--effort needs --auto"),
        ("--auto --time city", "--time needs dates or numbers"),
        ("--auto --effort 0", "--effort"),
    ],
)
def test_options_that_do_not_go_with_auto_are_refused(command, homes, options, words):
    homes.to_csv("homes.csv", index=False)
    assert words in command(f"train homes.csv --target price --device cpu {options}").error()
