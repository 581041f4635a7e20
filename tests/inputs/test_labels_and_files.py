"""Labels, weights, parameters and model files: what works, and what is an error."""

import os
import pickle

import numpy as np
import pandas as pd
import pytest

import gpuboost as xgb

random = np.random.default_rng(0)
X = random.uniform(-1, 1, (120, 3))
y = 2 * X[:, 0] + random.normal(size=120)
high = X[:, 0] > 0


def with_first(value, values):
    return np.r_[value, values[1:]]


@pytest.mark.parametrize(
    "labels",
    [
        np.where(high, "yes", "no"),
        np.where(high, "yes", "no").astype(np.dtypes.StringDType()),
        (3 * high).astype(">i4"),
        high,
        np.where(high, 1, -1),
        np.where(high, 70, np.where(X[:, 1] > 0, 3, 5)).astype(np.uint8),
        np.where(high, 2.0, 1.0),
        np.where(high, "1", "0").tolist(),
        pd.Series(np.where(high, "b", "a"), dtype="category"),
        pd.Series(np.where(high, 2**60 + 1, 2**60), dtype="Int64"),
        pd.Series(high, dtype="boolean"),
    ],
    ids=lambda labels: str(getattr(labels, "dtype", "list")),
)
def test_class_labels_come_back_as_given_and_a_refit_forgets_them(labels):
    model = xgb.XGBClassifier(n_estimators=5).fit(X, np.arange(120) % 4).fit(X, labels)
    given = np.asarray(labels).tolist()
    assert repr(model.predict(X).tolist()) == repr(given)
    assert model.classes_.tolist() == sorted(set(given))
    assert model.score(X, labels) == 1


@pytest.mark.parametrize("objective", ["reg:squarederror", "binary:logistic"])
@pytest.mark.parametrize(
    ("features", "labels", "message"),
    [
        (X, with_first(np.nan, high), "NaN"),
        (X, with_first(np.inf, high), "inf"),
        (X[:0], high[:0], "no rows"),
        (X, high[:100], "100.*120|120.*100"),
    ],
    ids=["nan", "inf", "empty", "short"],
)
def test_unusable_labels_are_errors(fit, objective, features, labels, message):
    with pytest.raises(ValueError, match=message):
        fit(features, labels, objective=objective)


@pytest.mark.parametrize(
    ("objective", "label"),
    [
        ("count:poisson", -1),
        ("reg:gamma", 0),
        ("reg:tweedie", -1),
        ("reg:logistic", 2),
        ("reg:squaredlogerror", -1),
    ],
)
def test_a_label_outside_the_objectives_domain_is_an_error(fit, objective, label):
    with pytest.raises(ValueError, match=objective):
        fit(X, with_first(label, np.full(120, 0.5)), objective=objective)


@pytest.mark.parametrize("options", [{"y": np.ones(120)}, {"y": high, "weight": high * 1.0}])
@pytest.mark.filterwarnings("ignore:No tree")
def test_one_class_trains_with_a_warning_and_is_predicted(fit, options):
    with pytest.warns(UserWarning, match="only one class"):
        fitted = fit(X, objective="binary:logistic", **options)
    assert (fitted.predict(X) > 0.999).all()


@pytest.mark.parametrize("first", [-1, np.nan, np.inf, 0])
def test_bad_weights_are_errors(fit, first):
    with pytest.raises(ValueError, match="weight"):
        fit(X, y, weight=with_first(first, np.full(120, first != 0)))


def test_query_ids_may_be_unsorted_text():
    qid = np.arange(120) % 10
    order = np.argsort(qid, kind="stable")
    params = {"objective": "rank:ndcg", "max_depth": 2}
    tidy = xgb.train(params, xgb.DMatrix(X[order], high[order], qid=qid[order]), 3).predict(X)
    texts = [f"query {number}" for number in qid]
    assert xgb.train(params, xgb.DMatrix(X, high, qid=texts), 3).predict(X) == pytest.approx(tidy)
    ranker = xgb.XGBRanker(n_estimators=3, max_depth=2).fit(X, high, qid=texts)
    assert ranker.predict(X) == pytest.approx(tidy)


def test_no_rows_get_an_empty_prediction_of_the_right_shape(fit):
    assert fit(X, y, 2).predict(X[:0]).shape == (0,)
    assert fit(X, high, 2, objective="binary:logistic").predict(X[:0]).shape == (0,)
    assert fit(X, np.column_stack([y, y]), 2).predict(X[:0]).shape == (0, 2)
    classifier = xgb.XGBClassifier(n_estimators=2).fit(X, np.arange(120) % 3)
    assert classifier.predict(X[:0]).shape == (0,)
    assert classifier.predict_proba(X[:0]).shape == (0, 3)
    assert classifier.get_booster().predict(X[:0], pred_contribs=True).shape == (0, 3, 4)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"learning_rat": 0.1}, "Did you mean 'learning_rate'"),
        ({"eval_metric": "rmes"}, "Did you mean 'rmse'"),
        ({"gamma": np.nan}, "gamma"),
        ({"subsample": 2}, "subsample"),
        ({"eta": 0.1, "learning_rate": 0.2}, "eta"),
        ({"monotone_constraints": (1, 0)}, "2 entries for 3 features"),
        ({"interaction_constraints": [[0, 3]]}, "feature 3"),
        ({"booster": "gblinear"}, "gblinear"),
        ({"num_class": 3, "objective": "reg:squarederror"}, "num_class"),
    ],
)
def test_bad_parameters_are_errors(fit, params, message):
    with pytest.raises(ValueError, match=message):
        fit(X, y, **params)


def test_every_way_to_predict_uses_the_best_round(fit):
    model = fit(X[:80], y[:80], 50, valid=(X[80:], y[80:]), patience=3)
    booster = model.booster
    best = fit(X[:80], y[:80], booster.best_iteration + 1).predict(X)
    assert booster.num_boosted_rounds() == booster.best_iteration + 4
    for predictions in (
        model.predict(X),
        booster.inplace_predict(X),
        xgb.Booster(model_file=booster.save_raw()).predict(X),
        pickle.loads(pickle.dumps(booster)).predict(X),
    ):
        assert np.array_equal(predictions, best)
    assert booster.predict(X, pred_contribs=True).sum(axis=1) == pytest.approx(best)


@pytest.mark.parametrize("holder", [xgb.Booster, xgb.XGBRegressor])
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[: len(text) // 2], "truncated"),
        (lambda text: text.replace(b'"max_depth":6', b'"max_depth":7'), "altered"),
        (lambda text: text.replace(b'"version":2', b'"version":99'), "later|newer"),
    ],
)
def test_a_damaged_model_file_is_an_error(holder, damage, message, tmp_path):
    path = tmp_path / "model.json"
    path.write_bytes(damage(xgb.train({}, xgb.DMatrix(X, y), 1).save_raw("json")))
    with pytest.raises(ValueError, match=message):
        holder().load_model(path)


def test_a_failed_save_leaves_the_old_file_whole(tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError("No space left on device")

    path = tmp_path / "model.json"
    path.write_text("old")
    model = xgb.XGBRegressor(n_estimators=1).fit(X, y)
    monkeypatch.setattr(os, "fsync", full_disk)
    for holder in (model, model.get_booster()):
        with pytest.raises(OSError, match="No space"):
            holder.save_model(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
