from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import gpuboost as xgb


def lines_of(outcome):
    """The two numbers that end each line of the tables, by the line's first word."""
    assert outcome.status == 0, outcome.err
    rows = [line.split() for line in outcome.out.splitlines()[1:] if line[-1:].isdigit()]
    return {row[0]: [float(cell) for cell in row[-2:]] for row in rows}


def test_a_regression_is_scored_with_weights_beside_the_mean(command, homes):
    homes.assign(w=(weights := np.arange(120) % 3)).to_csv("data.csv", index=False)
    command("train data.csv --target price --drop w --rounds 3")
    found = lines_of(command("evaluate model.json data.csv --weight w --metric mape"))
    predicted = command("predict model.json data.csv").table().prediction
    both = predicted, [np.average(homes.price, weights=weights)] * 120
    for name, score in (
        ("rmse", metrics.root_mean_squared_error),
        ("mae", metrics.mean_absolute_error),
        ("mape", metrics.mean_absolute_percentage_error),
    ):
        truth = [score(homes.price, values, sample_weight=weights) for values in both]
        assert found[name] == pytest.approx(truth, rel=1e-4)


@pytest.mark.parametrize(
    "classes", [["no", "yes"], [False, True], [-1, 1], [2**60, 2**60 + 1], [10, 20, 30]]
)
def test_a_classifier_from_python_is_scored_by_its_own_classes(command, homes, classes):
    features = homes[["area", "change"]]
    labels = np.array(classes)[pd.qcut(homes.price, len(classes), labels=False)]
    model = xgb.XGBClassifier(n_estimators=2, max_depth=2).fit(features, labels)
    model.save_model("model.json")
    features.assign(y=labels).to_csv("data.csv", index=False)
    found = lines_of(command("evaluate model.json data.csv --target y"))
    loss = found["logloss" if len(classes) == 2 else "mlogloss"]
    truth = metrics.log_loss(labels, model.predict_proba(features)), np.log(len(classes))
    assert loss == pytest.approx(truth, rel=1e-4)
    by_class = metrics.precision_recall_fscore_support(
        labels, model.predict(features), average=None
    )
    assert np.allclose([found[str(one)] for one in classes], np.transpose(by_class[:2]), 1e-4)


def test_a_threshold_gives_the_errors_that_predict_makes(command, homes):
    homes.assign(price=homes.price > homes.price.median()).to_csv("data.csv", index=False)
    command("train data.csv --target price --rounds 5")
    table = command("predict model.json data.csv --id price --threshold false=0.4").table()
    found = lines_of(command("evaluate model.json data.csv --threshold false=0.4"))
    assert found["error@0.6"][0] == pytest.approx((table.price != table.prediction).mean(), 1e-4)


@pytest.mark.parametrize("labels", [["$\\a$", "_b"], ["$\\a$", "_b", "c"], [0.5, 1.5]])
def test_names_stay_text_in_a_plot(command, labels):
    frame = pd.DataFrame({"$\\y$": labels * 20, "x": list(range(len(labels))) * 20})
    frame.to_csv("data.csv", index=False)
    command("train data.csv --rounds 1 --target $\\y$")
    assert command("evaluate model.json data.csv --plot scores.svg").status == 0
    assert ("$\\y$" if 0.5 in labels else "$\\a$") in Path("scores.svg").read_text()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("evaluate model.json new.csv", "'maybe' in row 2 below the header of new.csv"),
        ("train data.csv --target y --valid new.csv", "not among the trained classes: no, yes"),
        ("evaluate model.json data.csv --target x", "one of the model's features"),
        ("evaluate model.json data.csv --metric auk", "Did you mean 'auc'"),
        ("evaluate model.json data.csv --threshold 50", "--threshold must be"),
        ("predict model.json data.csv --threshold si=0.5", "the classes are no, yes"),
    ],
)
def test_what_does_not_fit_the_model_is_named(command, line, message):
    Path("data.csv").write_text("x,y\n" + "1,yes\n2,no\n" * 9)
    Path("new.csv").write_text("x,y\n1,yes\n2,maybe\n")
    command("train data.csv --target y --rounds 1")
    assert message in command(line).error()
