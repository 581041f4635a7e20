"""What a fit takes over from `xgb_model`, and what it refuses."""

import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.pipeline import Pipeline

import gpuboost as xgb

random = np.random.default_rng(0)
X = random.integers(0, 20, (120, 3)).astype(float)
counts = 1.0 + random.poisson(5 + 3 * X[:, 0])
high, qid = counts > 30, np.arange(120) // 10


def squared(labels, margins):
    return margins - labels, np.ones_like(labels)


@pytest.mark.parametrize("by_file", [False, True])
@pytest.mark.parametrize(
    ("model", "labels"),
    [
        (xgb.XGBRegressor(objective="count:poisson", subsample=0.7, random_state=3), counts),
        (xgb.XGBRegressor(objective="reg:tweedie", tweedie_variance_power=1.2), counts),
        (xgb.XGBRegressor(objective="reg:absoluteerror", learning_rate=0.1), counts),
        (xgb.XGBRegressor(objective="reg:quantileerror", quantile_alpha=[0.2, 0.8]), counts),
        (xgb.XGBRegressor(missing=19, monotone_constraints=(1, 0, 0)), counts),
        (xgb.XGBClassifier(objective="binary:logitraw", scale_pos_weight=3), high),
        (xgb.XGBClassifier(objective="multi:softmax"), counts % 3),
        (xgb.XGBClassifier(class_weight={"a": 5}), np.where(high, "a", "b")),
        (xgb.XGBRanker(objective="rank:pairwise"), high),
    ],
)
def test_a_bare_estimator_continues_as_one_long_fit(model, labels, by_file, tmp_path):
    fields = {"qid": qid} if isinstance(model, xgb.XGBRanker) else {}
    whole = clone(model).set_params(n_estimators=3, max_depth=2).fit(X, labels, **fields)
    part = clone(whole).set_params(n_estimators=1).fit(X, labels, **fields)
    for _ in range(2):
        part.save_model(path := tmp_path / "model.json")
        source = path if by_file else part
        part = type(model)(n_estimators=1).fit(X, labels, xgb_model=source, **fields)
    assert part.get_booster().params == whole.get_booster().params
    assert np.array_equal(*(each.predict(X, output_margin=True) for each in (part, whole)))
    assert repr(part) == repr(type(model)(n_estimators=1))


def test_another_objective_must_be_on_the_same_scale():
    first = xgb.XGBRegressor(objective="count:poisson", n_estimators=1).fit(X, counts)
    with pytest.raises(ValueError, match=r"logarithms \(count:poisson\)"):
        xgb.XGBRegressor(objective="reg:squarederror").fit(X, counts, xgb_model=first)
    with pytest.raises(ValueError, match="logarithms"):
        xgb.train({"objective": "binary:logitraw"}, xgb.DMatrix(X, high), xgb_model=first)
    gamma = xgb.train({"objective": "reg:gamma"}, xgb.DMatrix(X, counts), 2, xgb_model=first)
    assert gamma.predict(X).mean() == pytest.approx(counts.mean(), rel=0.2)
    median = xgb.XGBRegressor(objective="reg:absoluteerror", n_estimators=1).fit(X, counts)
    mean = xgb.XGBRegressor(objective="reg:squarederror", n_estimators=1)
    assert mean.fit(X, counts, xgb_model=median).get_booster().params.objective == mean.objective


def test_a_custom_objective_is_not_silently_dropped():
    own = xgb.XGBRegressor(objective=squared, n_estimators=1)
    first, data = (
        pickle.loads(pickle.dumps(own.fit(X, counts).get_booster())),
        xgb.DMatrix(X, counts),
    )
    for without_it in (
        lambda: xgb.XGBRegressor().fit(X, counts, xgb_model=first),
        lambda: xgb.train({}, data, xgb_model=first.save_raw()),
        lambda: first.update(data),
        lambda: xgb.split_candidates(first, data),
    ):
        with pytest.raises(ValueError, match="custom objective"):
            without_it()
    named = xgb.train({"objective": "reg:squarederror"}, data, 1, xgb_model=first)
    assert named.predict(X) == pytest.approx(own.fit(X, counts, xgb_model=first).predict(X))
    first.set_param("objective", "reg:squarederror")
    first.update(data)
    assert first.save_raw() == named.save_raw()


@pytest.mark.parametrize(
    "settings",
    [
        {"early_stopping_rounds": 2},
        {"validation_fraction": 0.2},
        {"callbacks": [xgb.callback.EarlyStopping(rounds=2)]},
    ],
)
def test_rows_already_learnt_are_not_held_out(settings):
    first = xgb.XGBRegressor(n_estimators=1).fit(X[:80], counts[:80])
    more = xgb.XGBRegressor(n_estimators=1, **settings)
    with pytest.raises(ValueError, match="eval_set"):
        more.fit(X[:80], counts[:80], xgb_model=first)
    more.fit(X[:80], counts[:80], X_val=X[80:], y_val=counts[80:], xgb_model=first)
    assert more.get_booster().num_boosted_rounds() == 2


def test_a_model_continued_on_a_base_margin_needs_one():
    first = xgb.train({}, xgb.DMatrix(X, counts), 1)
    data, log = xgb.DMatrix(X, counts, base_margin=X[:, 0]), {}
    more = xgb.train({}, data, 1, [(data, "own")], xgb_model=first, evals_result=log)
    assert np.sqrt(np.mean((more.predict(data) - counts) ** 2)) == pytest.approx(
        log["own"]["rmse"][0]
    )
    with pytest.raises(ValueError, match="base_margin"):
        more.predict(X)


def test_numbers_marked_as_categories_stay_so_and_gain_levels():
    codes, old = X[:, :1] % 4, X[:, 0] % 4 < 3
    first = xgb.XGBRegressor(n_estimators=1, feature_types=["c"]).fit(codes[old], counts[old])
    for more in (
        xgb.XGBRegressor(n_estimators=1).fit(codes, counts, xgb_model=first).get_booster(),
        xgb.train({}, xgb.DMatrix(codes, counts), 1, xgb_model=first),
    ):
        assert more.get_categories() == {"f0": (0, 1, 2, 3)}


@pytest.mark.parametrize("objective", ["reg:squarederror", "count:poisson"])
def test_xgboosts_own_estimator_hands_on_its_rate_and_constraints(objective):
    xgboost = pytest.importorskip("xgboost")
    settings = {"learning_rate": 0.125, "max_depth": 2, "monotone_constraints": (0, 1, -1)}
    settings |= {"interaction_constraints": "[[0], [1, 2]]", "objective": objective}
    first = xgboost.XGBRegressor(n_estimators=2, **settings).fit(X, counts)
    expected = xgboost.XGBRegressor(n_estimators=4, **settings).fit(X, counts).predict(X)
    continued = xgb.XGBRegressor(n_estimators=2).fit(X, counts, xgb_model=first)
    np.testing.assert_allclose(continued.predict(X), expected, rtol=1e-5)


@pytest.mark.parametrize("is_open", [False, True])
def test_set_param_does_not_hide_a_change_of_scale(is_open):
    data = xgb.DMatrix(X, counts + 1)
    booster = xgb.train({"objective": "count:poisson"}, data, 2)
    if is_open:
        booster.update(data)
    booster.set_param("objective", "reg:squarederror")
    booster.set_param("objective", "reg:absoluteerror")
    for more in (lambda: booster.update(data), lambda: xgb.train({}, data, xgb_model=booster)):
        with pytest.raises(ValueError, match="add up logarithms"):
            more()
    booster.set_param("objective", "reg:gamma")
    booster.update(data)
    assert booster.num_boosted_rounds() == 3 + is_open
    assert booster.predict(data).mean() == pytest.approx(counts.mean() + 1, rel=0.2)


def test_a_search_continues_a_model_only_with_test_rows_that_the_user_names():
    old, new = np.split(np.arange(len(X)), 2)
    model = xgb.XGBRegressor(n_estimators=2)
    first = clone(model).fit(X[old], counts[old])
    for estimator, prefix in ((model, ""), (Pipeline([("trees", model)]), "trees__")):
        grid, given = {f"{prefix}max_depth": [2]}, {f"{prefix}xgb_model": first}
        with pytest.raises(ValueError, match="may have learnt"):
            xgb.SearchCV(estimator, grid, n_iter=None).fit(X, counts, **given)
        search = xgb.SearchCV(estimator, grid, n_iter=None, cv=[(old, new)]).fit(X, counts, **given)
        alone = clone(model).set_params(max_depth=2).fit(X[old], counts[old], xgb_model=first)
        assert search.best_score_ == alone.score(X[new], counts[new])


def test_xgboosts_own_booster_hands_on_its_dropout_and_a_short_list_of_constraints():
    xgboost = pytest.importorskip("xgboost")
    settings = {"rate_drop": 0.5, "monotone_constraints": "(1,)"}
    first = xgboost.train(settings, xgboost.DMatrix(X, counts), 2)
    found, expected = (
        xgb.train(given, xgb.DMatrix(X, counts), 3, xgb_model=source).predict(X)
        for given, source in (
            ({}, first),
            ({**settings, "monotone_constraints": (1, 0, 0)}, first.save_raw()),
        )
    )
    np.testing.assert_allclose(found, expected, rtol=1e-6)
