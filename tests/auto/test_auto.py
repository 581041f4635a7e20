import json
import pickle

import numpy as np
import pytest

from gpuboost import AutoClassifier, AutoRegressor, Booster, DMatrix, GPUBoostRegressor, cv
from gpuboost.auto.merge import merge
from tests.auto.conftest import QUICK, rmse, shop_table


def test_the_score_is_that_of_new_rows(shop_model):
    frame, labels = shop_table(4000, seed=1)
    held_out = rmse(shop_model.predict(frame) - labels)
    assert held_out < 0.75  # the noise alone is 0.67, and a constant scores 1.6
    assert shop_model.cv_score_ == pytest.approx(held_out, rel=0.07)


def test_intervals_cover_their_share_and_widen_with_the_noise(shop_model):
    frame, labels = shop_table(4000, seed=1)
    low, high = shop_model.predict_interval(frame).T
    is_inside, is_noisy = (low <= labels) & (labels <= high), frame["size"] > 0.5
    assert 0.88 <= is_inside.mean() <= 0.93
    assert is_inside[is_noisy].mean() > 0.85
    assert (high - low)[is_noisy].mean() > 1.5 * (high - low)[~is_noisy].mean()
    with pytest.raises(ValueError, match=r"needs 19,999 rows that were tested.* had 1,200"):
        shop_model.predict_interval(frame, 0.9999)


def test_a_file_and_a_pickle_hold_the_score_and_the_intervals(shop_model, tmp_path):
    frame, _ = shop_table(20, seed=2)
    shop_model.save_model(path := tmp_path / "model.json")
    loaded = AutoRegressor()
    loaded.load_model(path)
    for copy in (loaded, pickle.loads(pickle.dumps(shop_model))):
        assert np.array_equal(copy.predict_interval(frame), shop_model.predict_interval(frame))
        assert (copy.cv_score_, copy.effort) == (shop_model.cv_score_, shop_model.effort)
    assert np.array_equal(Booster(model_file=path).predict(frame), shop_model.predict(frame))
    GPUBoostRegressor(n_estimators=1).fit(frame, frame["size"]).save_model(path)
    with pytest.raises(ValueError, match="not made by an AutoRegressor"):
        loaded.load_model(path)


def test_the_booster_is_an_ordinary_one(shop_model, tmp_path):
    frame, _ = shop_table(1200)
    booster, frame = shop_model.get_booster(), frame.astype({"shop": "category"})[:20]
    expected = booster.predict(frame)
    assert booster.predict(frame, pred_contribs=True).sum(axis=1) == pytest.approx(expected)
    xgboost = pytest.importorskip("xgboost")
    booster.export_xgboost(path := tmp_path / "xgboost.json")
    exported = xgboost.Booster(model_file=path).inplace_predict(frame)
    assert exported == pytest.approx(expected, abs=1e-4)


def test_merged_fold_models_predict_their_weighted_sum_for_every_category():
    frame, labels = shop_table(150)
    matrix = DMatrix(frame, labels)
    boosters = cv({}, matrix, 3, return_details=True).models
    assert len({each.model.schema.categories for each in boosters}) > 1
    weights = [0.5, 0.3, 0.2]
    terms = [(weight, each.model) for weight, each in zip(weights, boosters, strict=True)]
    merged = Booster.from_model(merge(terms, matrix.schema, np.array([7.0])))
    expected = np.dot(weights, [each.predict(frame) for each in boosters]) + 7
    assert merged.predict(frame) == pytest.approx(expected)


def test_noise_earns_no_skill():
    rng, ratios = np.random.default_rng(0), []
    for _ in range(3):
        model = AutoRegressor(**QUICK).fit(rng.random((120, 5)), rng.normal(size=120))
        ratios.append(model.cv_score_ / model.summary_["constant_score"])
    assert np.mean(ratios) > 0.995


def test_groups_stop_a_subject_from_vouching_for_itself():
    rng = np.random.default_rng(0)
    subject = np.arange(300) % 30
    features = rng.random((30, 2))[subject] + rng.normal(0, 1e-3, (300, 2))
    labels = rng.normal(size=30)[subject]
    assert AutoRegressor(**QUICK).fit(features, labels).cv_score_ < 0.5 * labels.std()
    grouped = AutoRegressor(**QUICK).fit(features, labels, groups=[f"id{n}" for n in subject])
    assert grouped.cv_score_ > 0.9 * labels.std()


def test_limits_objective_and_constraints_hold():
    frame, labels = shop_table(300)
    settings = {"objective": "count:poisson", "eval_metric": "mae", "max_trees": 12}
    model = AutoRegressor(**settings, monotone_constraints={"size": -1}, verbosity=0)
    model.fit(frame, np.abs(labels).round())
    assert model.get_booster().model.forest.tree_count <= 12
    assert model.summary_["metric"] == "mae"
    assert json.loads(model.get_booster().save_config())["objective"] == "count:poisson"
    assert (np.diff(model.predict(frame.sort_values("size").assign(shop="s1"))) <= 0).all()


def test_probabilities_are_calibrated_even_if_the_fit_is_cut_short():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(6000, 1))
    chance = 1 / (1 + np.exp(1 - 2 * features[:, 0]))
    labels = np.where(rng.random(6000) < chance, "yes", "no")
    model = AutoClassifier(**{**QUICK, "effort": 0.02}).fit(features[:1500], labels[:1500])
    predicted = model.predict_proba(features[1500:])[:, 1]
    for rows in np.array_split(np.argsort(predicted), 4):
        assert predicted[rows].mean() == pytest.approx(chance[1500:][rows].mean(), abs=0.04)


def test_weights_say_whose_labels_count():
    rng = np.random.default_rng(0)
    features, is_heavy = rng.random((200, 1)), np.arange(200) % 2 == 0
    model = AutoRegressor(**QUICK).fit(features, is_heavy * 1.0, np.where(is_heavy, 9e6, 1e6))
    assert model.predict(features).mean() == pytest.approx(0.9, abs=0.02)


@pytest.mark.parametrize(
    ("labels", "arguments", "message"),
    [
        ("a" * 8, {}, "only one class"),
        ("ab", {}, "class 'b' is in only one row"),
        ("aaaaaaab", {}, "class 'b' is in only one row"),
        ("aaaabbbb", {"groups": [1, 1, 2, 2, 3, 3, 3, 3]}, "class 'b' is in only one group"),
        ("abababab", {"groups": [1] * 8}, "in one group"),
        ("abababab", {"groups": [1, 2, 3, None] * 2}, "groups is missing in row 3"),
        ("abababab", {"groups": [1, 2]}, "groups has shape"),
        ("abababab", {"time": [1, 2] * 4}, "fewer than three different values"),
        ("abababab", {"time": "day"}, "not a column"),
        ("abababab", {"time": list("abcdefgh")}, "have no order"),
    ],
)
def test_rows_that_cannot_be_validated_are_refused_with_the_cause(labels, arguments, message):
    with pytest.raises(ValueError, match=message):
        AutoClassifier(**QUICK).fit(np.arange(len(labels))[:, None], list(labels), **arguments)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"objective": "survival:cox"}, "objective is one of"),
        ({"objective": "reg:gamma"}, "^reg:gamma"),
        ({"effort": 0}, "effort must be above 0"),
        ({"max_trees": 0}, "max_trees must be at least 1"),
    ],
)
def test_bad_settings_are_refused_before_any_candidate_is_blamed(settings, message):
    with pytest.raises(ValueError, match=message):
        AutoRegressor(**settings).fit([[0], [1], [2]], [-1, 1, 2])


def test_two_rows_give_a_model_that_claims_no_skill():
    model = AutoRegressor(**QUICK).fit([[0], [1]], [10, 20])
    assert (np.abs(model.predict([[0], [1]]) - 15) < 5).all()
    assert model.cv_score_ >= 10


@pytest.mark.parametrize("rare", ["bb", "bbbc"])
def test_a_class_rarer_than_the_folds_is_still_learnt(rare):
    labels = np.array(list("a" * 60 + rare))
    features = np.arange(len(labels))[:, None] + 0.5
    model = AutoClassifier(**QUICK, eval_metric="auc").fit(features, labels)
    chances = model.predict_proba(features)
    assert list(model.classes_) == sorted(set(labels))
    assert chances[-1, -1] > chances[0, -1] > 0
    assert np.isfinite(model.cv_score_)
