"""The tables and fits behind `fixtures/version-1/`, whose files gpuboost 0.1.0 wrote.

They are a promise to users: never write them again with a later release. To add a case, run this
file as a script with 0.1.0 installed.
"""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd

import gpuboost

FOLDER = Path(__file__).parent / "fixtures" / "version-1"
TRAINING = np.arange(240)
NEW = np.array([*range(0, 240, 11), 241, 250, 263])  # the last three hold new categories
SMALL = {"n_estimators": 2, "max_depth": 2, "device": "cpu"}


def category(rows, count):
    return np.where(np.isin(rows, TRAINING), rows * 7 % count, count)


def numbers(rows):
    return pd.DataFrame({"a": rows * 37 % 101 / 10, "b": np.where(rows % 9, rows % 13, np.nan)})


def column(values):
    return pd.DataFrame({"c": values})


TABLES = {
    "text dates": lambda rows: column([f"2020-03-{day + 1:02}" for day in category(rows, 6)]),
    "ordered": lambda rows: column(
        pd.Categorical.from_codes(category(rows, 6), list("gfedcba"), ordered=True)
    ),
    "many categories": lambda rows: column([f"n{code}" for code in category(rows, 48)]),
    "intervals": lambda rows: column(pd.cut(category(rows, 6), [-1, 0, 1, 3, 5, 9])),
    "float intervals": lambda rows: column(pd.cut(category(rows, 6), [-1.0, 0.5, 2.0, 4.0, 9.0])),
    "large integers": lambda rows: column(pd.Categorical(2**60 + category(rows, 6))),
    "marked integers": lambda rows: column(2**60 + 100 * category(rows, 6)),
    "booleans and fractions": lambda rows: pd.DataFrame(
        {"c": pd.Categorical(rows % 2 == 0), "d": pd.Categorical(category(rows, 3) / 10)}
    ),
    "dates": lambda rows: column(pd.Timestamp("2020") + pd.to_timedelta(category(rows, 6), "D")),
    "quantiles": numbers,
    "classes": numbers,
    "early stopping": numbers,
    "base margin": numbers,
    "missing": lambda rows: numbers(rows).fillna(-999),
    "imported": lambda rows: numbers(rows).assign(
        c=pd.Categorical([f"n{code}" for code in category(rows, 6)])
    ),
}


def path_of(case, ending):
    return FOLDER / f"{case.replace(' ', '-')}.{ending}"


def estimator_for(case):
    return gpuboost.XGBClassifier() if case == "classes" else gpuboost.XGBRegressor()


def predictions(case, model):
    """What a booster or an estimator says of the new rows."""
    table = TABLES[case](NEW)
    margin = {"base_margin": NEW % 3 / 4} if case == "base margin" else {}
    if isinstance(model, gpuboost.Booster):
        return model.inplace_predict(table, **margin).tolist()
    if case == "classes":
        return [model.predict(table).tolist(), model.predict_proba(table).tolist()]
    return model.predict(table, **margin).tolist()


def fitted(case):
    table, model = TABLES[case](TRAINING), estimator_for(case).set_params(**SMALL)
    labels = category(TRAINING, 6) * 5 % 6 + 4 * (TRAINING % 9 == 0) + TRAINING * 37 % 101 / 50
    if case == "imported":
        import xgboost

        theirs = xgboost.XGBRegressor(**SMALL, enable_categorical=True).fit(table, labels)
        model.load_model(theirs.get_booster().save_raw())
        return model
    settings = {
        "marked integers": {"feature_types": ["c"]},
        "quantiles": {"objective": "reg:quantileerror", "quantile_alpha": [0.4, 0.5, 0.6]},
        "early stopping": {"n_estimators": 9, "early_stopping_rounds": 2},
        "base margin": {"objective": "count:poisson"},
        "missing": {"missing": -999},
    }
    arguments = {
        "early stopping": {"eval_set": [(table, labels[::-1])], "verbose": False},
        "base margin": {"base_margin": TRAINING % 3 / 4},
    }
    if case == "classes":
        labels = np.array(["low", "mid", "high"])[np.digitize(labels, [3, 6])]
    return model.set_params(**settings.get(case, {})).fit(table, labels, **arguments.get(case, {}))


def save(case):
    model = fitted(case)
    model.save_model(path_of(case, "json"))
    path_of(case, "pickle").write_bytes(pickle.dumps((model, model.get_booster())))
    expected = {
        "estimator": predictions(case, model),
        "booster": predictions(case, model.get_booster()),
    }
    path_of(case, "predictions").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    assert gpuboost.__version__ == "0.1.0"
    for case in TABLES:
        if not path_of(case, "json").exists():
            save(case)
