import itertools
import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import gpuboost
from tests.explain.forests import CATEGORY_COUNT, random_model, random_rows
from tests.model.tasks import TASKS, shop_frame, table, task

xgboost = pytest.importorskip("xgboost")

CLOSE = {"rtol": 1e-5, "atol": 1e-5}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "exported.json"


def trained(rows, labels, rounds=4, fields=None, **params):
    matrix = gpuboost.DMatrix(rows, labels, **fields or {})
    return gpuboost.train({"max_depth": 3, "device": "cpu", **params}, matrix, rounds)


def in_xgboost(ours, path, **options):
    ours.export_xgboost(path, **options)
    return xgboost.Booster({"nthread": 1}, model_file=path)


def in_treelite(path, rows):
    treelite = pytest.importorskip("treelite")
    model = treelite.frontend.load_xgboost_model(path)
    return treelite.gtil.predict(model, rows.astype(np.float32), nthread=1).reshape(len(rows), -1)


def assert_alike_in_batch_and_singly(theirs, rows, expected):
    np.testing.assert_allclose(theirs.inplace_predict(rows), expected, **CLOSE)
    singly = np.concatenate([theirs.inplace_predict(rows[row : row + 1]) for row in range(25)])
    np.testing.assert_allclose(singly, expected[:25], **CLOSE)


def trained_for(name):
    params, rows, fields = task(name)
    return gpuboost.train({**params, "device": "cpu"}, gpuboost.DMatrix(rows, **fields), 4), rows


@pytest.mark.parametrize("name", TASKS)
def test_every_objective_predicts_and_explains_alike_in_xgboost(name, path):
    ours, rows = trained_for(name)
    theirs = in_xgboost(ours, path)
    assert_alike_in_batch_and_singly(theirs, rows, ours.predict(rows))
    for options in [{"pred_leaf": True}, {"pred_contribs": True}, {"pred_interactions": True}]:
        expected = ours.predict(rows[:50], **options)
        found = theirs.predict(xgboost.DMatrix(rows[:50]), **options)
        if name == "reg:quantileerror" and "pred_leaf" not in options:
            # XGBoost sorts a row's quantiles, but not their SHAP values.
            order = found.reshape(*found.shape[:2], -1).sum(axis=2).argsort(axis=1)
            found = found[np.arange(len(found))[:, None], order]
        np.testing.assert_allclose(found, expected, atol=1e-4)
    back = gpuboost.Booster(model_file=path)
    np.testing.assert_allclose(back.predict(rows), ours.predict(rows), **CLOSE)


@pytest.mark.parametrize("name", [name for name in TASKS if "expectile" not in name])
def test_every_objective_predicts_alike_in_treelite(name, path):
    ours, rows = trained_for(name)
    ours.export_xgboost(path)
    found = in_treelite(path, rows)
    if name == "multi:softmax":  # treelite gives the probabilities
        found = found.argmax(axis=1, keepdims=True)
    if name == "reg:quantileerror":
        found = np.sort(found, axis=1)
    np.testing.assert_allclose(found, ours.predict(rows, strict_shape=True), **CLOSE)


def test_the_base_score_is_one_number_for_xgboost_before_3_1(path):
    trained_for("multi:softprob")[0].export_xgboost(path)
    assert float(json.loads(path.read_bytes())["learner"]["learner_model_param"]["base_score"]) == 0


@pytest.mark.parametrize("margin", [-20.0, -3.0, 12.0])
@pytest.mark.parametrize("rounds", [0, 2])
def test_an_intercept_that_float32_probabilities_cannot_hold(path, margin, rounds):
    ours, rows = trained_for("binary:logistic")
    ours = gpuboost.Booster.from_model(replace(ours[:rounds].model, intercepts=np.array([margin])))
    found = in_xgboost(ours, path).inplace_predict(rows, predict_type="margin")
    np.testing.assert_allclose(found, ours.predict(rows, output_margin=True), **CLOSE)


@pytest.mark.parametrize("trained_with_margin", [False, True])
def test_a_base_margin_has_the_same_effect(path, trained_with_margin):
    rows, signal = table()
    exposure = np.linspace(1, 3, len(rows))
    fields = {"base_margin": exposure} if trained_with_margin else {}
    ours = trained(rows, signal, fields=fields, objective="count:poisson")
    np.testing.assert_allclose(
        in_xgboost(ours, path).inplace_predict(rows, base_margin=exposure),
        ours.inplace_predict(rows, base_margin=exposure),
        **CLOSE,
    )


@pytest.mark.parametrize("name", ["multi:softprob", "several labels", "reg:quantileerror"])
def test_a_base_margin_replaces_several_intercepts(path, name):
    ours, rows = trained_for(name)
    readers = ours.to_xgboost(), in_xgboost(ours, path, base_margin=True)
    margins = None, np.random.default_rng(0).normal(size=ours.predict(rows).shape)
    for theirs, margin in itertools.product(readers, margins):
        np.testing.assert_allclose(
            theirs.inplace_predict(rows, base_margin=margin),
            ours.inplace_predict(rows, base_margin=margin),
            **CLOSE,
        )


def test_an_older_xgboost_is_handed_one_base_score(monkeypatch):
    monkeypatch.setattr(xgboost, "__version__", "3.0.5")
    theirs = trained_for("multi:softprob")[0].to_xgboost()
    sizes = json.loads(theirs.save_config())["learner"]["learner_model_param"]
    assert not np.any(json.loads(sizes["base_score"]))


def test_the_export_ends_at_the_best_round(path):
    ours, rows = trained_for("reg:squarederror")
    ours.best_iteration = 1
    theirs = in_xgboost(ours, path)
    assert theirs.num_boosted_rounds() == 2
    np.testing.assert_allclose(theirs.inplace_predict(rows), ours.predict(rows), **CLOSE)


def test_categories_are_matched_by_value_in_a_differently_coded_frame(path):
    frame, labels = shop_frame()
    ours = trained(frame, labels, rounds=8, max_depth=4)
    assert len(ours.get_score()) == len(frame.columns)
    reordered = frame.assign(
        **{
            name: frame[name].cat.reorder_categories(frame[name].cat.categories[::-1])
            for name in ours.get_categories()
        }
    )
    theirs = in_xgboost(ours, path)
    for given in (frame, reordered):
        assert_alike_in_batch_and_singly(theirs, given, ours.predict(frame))
    matrix = xgboost.DMatrix(frame, enable_categorical=True)
    np.testing.assert_allclose(
        theirs.predict(matrix, pred_contribs=True),
        ours.predict(frame, pred_contribs=True),
        atol=1e-4,
    )


def test_without_category_names_treelite_takes_codes(path):
    frame, labels = shop_frame()
    ours = trained(frame, labels, rounds=8, max_depth=4)
    ours.export_xgboost(path, category_names=False)
    codes = frame.assign(size=frame["size"].astype(float))  # small whole numbers are their codes
    for name in ("town", "item", "debt"):
        code_of = {category: code for code, category in enumerate(ours.get_categories()[name])}
        codes[name] = frame[name].astype(object).map(code_of).astype(float)
    np.testing.assert_allclose(
        in_treelite(path, codes.to_numpy())[:, 0], ours.predict(frame), **CLOSE
    )


@pytest.mark.parametrize("seed", range(4))
def test_any_category_table_becomes_a_set(path, seed):
    model = random_model(seed, categorical_count=3, rounds=6)
    assert model.schema.categories[0] == tuple(range(CATEGORY_COUNT))
    ours = gpuboost.Booster.from_model(model)
    rows = np.maximum(random_rows(seed, model, 200), -9)
    assert_alike_in_batch_and_singly(in_xgboost(ours, path), rows, ours.predict(rows))
    np.testing.assert_allclose(in_treelite(path, rows)[:, 0], ours.predict(rows), **CLOSE)


def test_categories_that_xgboost_cannot_store_are_refused(path):
    frame = pd.DataFrame({"dose": pd.Categorical([0.5, 1.5] * 20)})
    with pytest.raises(ValueError, match=r"'dose'.*category_names=False"):
        trained(frame, np.arange(40) % 2).export_xgboost(path)


def test_names_stay_text(path):
    rows, labels = table()
    frame = pd.DataFrame(rows, columns=["größe", 'a "b"', "x\\y\tz", "東京\n"])
    theirs = in_xgboost(trained(frame, labels), path)
    assert theirs.feature_names == list(frame.columns)


@pytest.mark.parametrize("name", ["size [m]", "a<b", "bell\a"])
def test_names_that_xgboost_cannot_use_are_left_out(path, name):
    rows, labels = table()
    ours = trained(pd.DataFrame(rows, columns=[name, "b", "c", "d"]), labels)
    with pytest.warns(UserWarning, match="has no names"):
        theirs = in_xgboost(ours, path)
    np.testing.assert_allclose(theirs.predict(xgboost.DMatrix(rows)), ours.predict(rows), **CLOSE)


@pytest.mark.parametrize("start", [1_700_000_000, 20_240_101, 2**40])
def test_features_that_float32_would_merge_are_refused(path, start):
    steps = np.arange(300.0)
    ours = trained(pd.DataFrame({"when": start + steps}), np.sin(steps / 9))
    with pytest.raises(ValueError, match=r"float32.*'when'"):
        ours.export_xgboost(path)
    assert not path.exists()
    assert in_xgboost(ours, path, allow_rounding=True).num_boosted_rounds() == 4


def test_large_float32_features_are_exported_exactly(path):
    rows = (1e9 + 64 * np.arange(200)).astype(np.float32)[:, None]
    ours = trained(rows, np.sin(np.arange(200)), max_depth=6)
    assert_alike_in_batch_and_singly(in_xgboost(ours, path), rows, ours.predict(rows))


@pytest.mark.parametrize(("scale", "offset"), [(1, 1e9), (1e60, 0), (1e-60, 0)])
def test_targets_that_float32_would_lose_are_refused(path, scale, offset):
    ours, _ = trained_for("reg:squarederror")
    nodes = ours.model.forest.nodes.copy()
    nodes["value"] *= scale
    forest, intercepts = replace(ours.model.forest, nodes=nodes), ours.model.intercepts * scale
    ours.model = replace(ours.model, forest=forest, intercepts=intercepts + offset)
    with pytest.raises(ValueError, match="adds leaves in float32"):
        ours.export_xgboost(path)
