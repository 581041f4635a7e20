"""Categories with many categories."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import gpuboost as gb
from gpuboost.data.categorical import target_statistics
from gpuboost.data.categorical.target_means import PARTS
from tests.data.helpers import bins_of, read_bins

CPU = {"device": "cpu", "max_depth": 4}


def table(rows, categories, seed=0):
    """A frame, and each row's category's effect."""
    rng = np.random.default_rng(seed)
    codes = rng.integers(0, categories, rows)
    frame = pd.DataFrame({"id": np.char.add("u", codes.astype(str)), "x": rng.random(rows)})
    return frame, np.random.default_rng(99).normal(size=categories)[codes]


def noise(rows, seed=1):
    return np.random.default_rng(seed).normal(size=rows)


def mean_bins(matrix, bins):
    """Each row's bin of a lone category's mean labels, which are its last column."""
    return bins.layout.category_tables[-1][matrix.source.conform(matrix.schema).coded[0].codes]


def rmse(errors):
    return np.sqrt(np.mean(np.square(errors)))


@pytest.mark.parametrize("categories", [255, 256, 257, 600])
def test_the_effects_of_many_categories_are_learnt(categories):
    frame, effects = table(8000, categories)
    model = gb.train(CPU, gb.DMatrix(frame, effects + 0.5 * noise(8000)), 15)
    held_out, effects = table(2000, categories, seed=1)
    assert rmse(model.predict(held_out) - effects) < 0.22


def test_categories_that_mislead_on_their_own_are_learnt_beside_other_features():
    frame, effects = table(12_000, 150)
    frame["x"] = frame["x"] - effects  # so every category has the same mean label
    labels = frame["x"] + effects
    model = gb.train({"device": "cpu"}, gb.DMatrix(frame[:10_000], labels[:10_000]), 40)
    assert rmse(model.predict(frame[10_000:]) - labels[10_000:]) < 0.4 * labels.std()


@pytest.mark.parametrize("categories", [100, 2000, 10**6])
def test_categories_that_say_nothing_teach_nothing(categories):
    frame, labels = table(4000, categories)[0][["id"]], noise(4000)
    matrix, history = gb.DMatrix(frame, labels), {}
    gb.train(CPU, matrix, 10, [(matrix, "train")], evals_result=history, verbose_eval=False)
    assert history["train"]["rmse"][-1] > 0.93 * labels.std()


@pytest.mark.parametrize(
    ("categories", "spread", "rare", "is_encoded"),
    [(40, 0.5, 0, False), (40, 5, 0, True), (40, 0.5, 2, True), (300, 0.5, 0, True)],
)
def test_means_are_left_out_where_cheap_sets_tell_every_category_apart(
    cpu_backend, categories, spread, rare, is_encoded
):
    frame, effects = table(9000, categories)
    frame.loc[: rare - 1, "id"] = ["rare", "rarer"][:rare]
    layout = bins_of(gb.DMatrix(frame, effects + spread * noise(9000)), cpu_backend).layout
    assert (~layout.unordered[layout.feature == 0]).any() == is_encoded


def test_sets_have_no_price_where_categories_outweigh_the_noise(cpu_backend, cuda_backend):
    frame, effects = table(1000, 25)
    for spread, price in [(0.3, 0), (5, 1)]:
        matrix = gb.DMatrix(frame, effects + spread * noise(1000))
        layout = bins_of(matrix, cpu_backend).layout
        assert layout.set_price[layout.unordered].tolist() == [price]
        assert gb.cv(CPU, matrix, 2).equals(gb.cv(CPU | {"device": "cuda"}, matrix, 2))


@pytest.mark.parametrize("objective", ["reg:squarederror", "binary:logistic"])
def test_a_few_categories_that_set_the_label_are_learnt_from_two_rows_each(device, objective):
    codes = np.arange(12).repeat(2)
    frame, params = pd.DataFrame({"c": pd.Categorical(codes)}), {"objective": objective}
    model = gb.train(CPU | params | {"device": device}, gb.DMatrix(frame, codes % 2), 3)
    assert np.array_equal(model.predict(frame) > 0.5, codes % 2)


@pytest.mark.filterwarnings("ignore:No tree could split")
def test_each_fold_prices_a_few_categories_by_its_own_labels(device):
    codes, rows = np.arange(12).repeat(4), np.arange(48)
    frame, params = pd.DataFrame({"c": pd.Categorical(codes)}), CPU | {"device": device}
    folds = [(rows[::2], rows[1::2]), (rows[1::2], rows[::2])]
    matrix = gb.DMatrix(frame, np.where(rows % 2, noise(48), codes % 2))
    for order in (1, -1):
        models = gb.cv(params, matrix, 1, folds=folds[::order], return_details=True).models
        assert [len(model.get_score()) for model in models[::order]] == [1, 0]


def test_a_rows_mean_is_that_of_the_other_parts(cpu_backend):
    frame, effects = table(2000, 200)
    matrix = gb.DMatrix(frame, effects + noise(2000))
    column, source = bins_of(matrix, cpu_backend).layout.encoding.columns[-1], matrix.source
    source = source.conform(matrix.schema)
    codes, labels = source.coded[0].codes, matrix.get_label()
    labels = labels.clip(*np.sort(labels)[[2, -3]])
    for part in range(PARTS):
        others = column.cross_fit.draws % PARTS != part
        counts = np.bincount(codes[others], minlength=200)
        sums = np.bincount(codes[others], labels[others] - labels[others].mean(), 200)
        bins = column.cross_fit.tables[part]
        assert np.array_equal(bins == 0, counts == 0)
        for count in set(counts) - {0}:  # equal counts are shrunk equally
            same = np.flatnonzero(counts == count)
            assert (np.diff(bins[same][np.argsort(sums[same])].astype(int)) >= 0).all()


def test_held_out_labels_reach_no_folds_model(device):
    frame, effects = table(900, 80)
    labels, rows = effects + noise(900), np.arange(900)
    folds = [(rows[rows % 3 != fold], rows[rows % 3 == fold]) for fold in range(3)]

    def cross_validate(labels):
        matrix = gb.DMatrix(frame, labels)
        return gb.cv(CPU | {"device": device}, matrix, 2, folds=folds, return_details=True)

    result, changed = cross_validate(labels), cross_validate(np.where(rows % 3 == 1, 50, labels))
    assert result.models[1].save_raw() == changed.models[1].save_raw()
    assert "id" in result.models[1].get_score()
    by_fold = [rmse((result.predictions - labels)[test]) for _, test in folds]
    assert result.history["test-rmse-mean"].iloc[-1] == pytest.approx(np.mean(by_fold))


@pytest.mark.parametrize("kind", [gb.DMatrix, gb.QuantileDMatrix])
@pytest.mark.parametrize(
    "params", [{"subsample": 0.8}, {"objective": "multi:softprob", "num_class": 3}]
)
def test_continued_training_gives_the_bits_of_one_fit(device, kind, params, tmp_path):
    frame, effects = table(600, 70)
    frame = frame.assign(few=list("abc") * 200).mask(np.eye(600, 3, dtype=bool))
    labels, params = np.digitize(effects + noise(600), [-1, 1]), CPU | params | {"device": device}
    gb.train(params, kind(frame, labels), 2).save_model(tmp_path / "model.json")
    continued = gb.train(params, kind(frame, labels), 2, xgb_model=tmp_path / "model.json")
    assert continued.save_raw() == gb.train(params, kind(frame, labels), 4).save_raw()


def test_out_of_fold_margins_are_those_of_their_own_bins(cpu_backend):
    frame, effects = table(2000, 1500)
    matrix = gb.DMatrix(frame, effects)
    forest, layout = gb.train(CPU, matrix, 2).model.forest, bins_of(matrix, cpu_backend).layout
    before, _ = matrix.as_trained(cpu_backend, matrix.schema, layout, forest)
    gb.cv(CPU, matrix, 1)  # as another thread might
    after, _ = matrix.as_trained(cpu_backend, matrix.schema, layout, forest)
    assert before.category_tables
    assert [t.tolist() for t in before.category_tables] == [
        t.tolist() for t in after.category_tables
    ]


def test_an_id_that_settles_the_class_costs_nothing_on_new_ids():
    def panel(ids, rows_each, seed):
        rng = np.random.default_rng(seed)
        traits, own = rng.normal(size=(len(ids), 4)), np.arange(len(ids)).repeat(rows_each)
        frame = pd.DataFrame(traits[own] + 0.7 * rng.normal(size=(len(own), 4))).add_prefix("x")
        return frame.assign(id=pd.Categorical(ids[own])), (traits.sum(axis=1) > 0)[own]

    (frame, labels), (new, truth) = panel(np.arange(150), 25, 0), panel(-np.arange(1, 2000), 1, 1)
    params = CPU | {"objective": "binary:logistic"}
    model = gb.train(params, gb.DMatrix(frame, labels), 15)
    without = gb.train(params, gb.DMatrix(frame.drop(columns="id"), labels), 15)
    with pytest.warns(UserWarning, match="a category that training did not"):
        score = roc_auc_score(truth, model.predict(new))
    assert score > roc_auc_score(truth, without.predict(new.drop(columns="id"))) - 0.015
    assert np.array_equal(model.predict(frame) > 0.5, labels)


def test_a_few_wrong_labels_do_not_stop_an_id_from_settling_the_class(cpu_backend):
    frame, effects = table(4200, 50)
    for wrong_share, hidden_percent in [(0.03, 50), (0.2, 4)]:  # 3 of about 84 rows
        is_wrong = np.random.default_rng(1).random(4200) < wrong_share
        matrix = gb.DMatrix(frame, (effects > 0) ^ is_wrong)
        columns = bins_of(matrix, cpu_backend, objective="binary:logistic").layout.encoding.columns
        assert {column.cross_fit.hidden_percent for column in columns} == {hidden_percent}


def test_continued_training_learns_new_categories():
    first = gb.train(CPU, gb.DMatrix(pd.DataFrame({"c": ["m", "z"] * 20}), [0, 1] * 20), 20)
    more = pd.DataFrame({"c": ["a", "m", "z"] * 20})
    model = gb.train(CPU, gb.DMatrix(more, [5, 0, 1] * 20), 30, xgb_model=first)
    assert model.predict(more[:3]) == pytest.approx([5, 0, 1], abs=0.01)


def test_rows_of_weight_zero_change_no_statistic(cpu_backend):
    frame, effects = table(1500, 100)
    kept = noise(1500) < 0.5
    weighted = gb.DMatrix(frame, np.where(kept, effects, 1e9), weight=kept)
    expected = read_bins(bins_of(gb.DMatrix(frame[kept], effects[kept]), cpu_backend), cpu_backend)
    assert np.array_equal(read_bins(bins_of(weighted, cpu_backend), cpu_backend)[:, kept], expected)


@pytest.mark.parametrize(
    "change", [lambda y: y * 1e-8, lambda y: y + 1e9, lambda y: np.append(1e9, y[1:])]
)
def test_statistics_survive_the_scale_of_labels_and_an_outlier(cpu_backend, change):
    frame, effects = table(4000, 300)  # too many for sets alone
    matrix = gb.DMatrix(frame[["id"]], change(effects))
    bins = bins_of(matrix, cpu_backend)
    assert np.corrcoef(mean_bins(matrix, bins), effects)[0, 1] > 0.9


def test_each_class_and_target_has_its_own_statistic():
    frame, effects = table(5000, 400)
    classes = np.digitize(effects, [-1, 0, 1]) * 3 % 4
    params = CPU | {"objective": "multi:softmax", "num_class": 4, "max_depth": 1}
    model = gb.train(params, gb.DMatrix(frame, classes), 1)
    assert np.mean(model.predict(frame) == classes) > 0.99
    targets = np.stack([effects > 0, np.abs(effects) > 0.7], axis=1)
    model = gb.train(CPU | {"max_depth": 1, "eta": 1}, gb.DMatrix(frame, targets), 1)
    assert np.mean(model.predict(frame).round() == targets) > 0.99


def test_statistics_allow_for_exposure(cpu_backend):
    frame, effects = table(6000, 300)
    exposure = np.exp(2 * noise(300)[frame["id"].str[1:].astype(int)] + 3)
    counts = np.random.default_rng(0).poisson(exposure * np.exp(effects / 2))
    matrix = gb.DMatrix(frame[["id"]], counts, base_margin=np.log(exposure))
    bins = bins_of(matrix, cpu_backend, objective="count:poisson")
    assert np.corrcoef(mean_bins(matrix, bins), effects)[0, 1] > 0.9


def test_ranking_statistics_allow_for_the_query():
    frame, effects = table(6000, 300)
    queries = np.arange(6000) // 6
    labels = np.digitize(effects, [-1, 0, 1]) + queries % 20
    matrix = gb.DMatrix(frame, labels, qid=queries)
    model = gb.train(CPU | {"objective": "rank:pairwise"}, matrix, 5)
    assert np.corrcoef(model.predict(frame), effects)[0, 1] > 0.85


def test_classes_past_the_commonest_are_told_apart():
    frame = table(3000, 300)[0]
    classes = frame["id"].str[1:].astype(int) % 14
    model = gb.train(
        CPU | {"objective": "multi:softmax", "num_class": 14}, gb.DMatrix(frame, classes), 1
    )
    assert np.mean(model.predict(frame) == classes) > 0.97


def test_heavy_weights_do_not_make_noise_look_like_evidence(cpu_backend):
    frame, labels = table(4000, 200)[0][["id"]], noise(4000) > 1.6
    matrix = gb.DMatrix(frame, labels, weight=np.where(labels, 20, 1))
    assert len(set(mean_bins(matrix, bins_of(matrix, cpu_backend)))) <= 5


@pytest.mark.parametrize("kind", ["by row", "by category", "a heavy few"])
def test_uneven_weights_leave_small_categories_their_means(cpu_backend, kind):
    frame, effects = table(4000, 800)
    weights = {
        "by row": np.exp(2 * noise(4000, 2)),
        "by category": np.exp(2 * noise(800, 2))[frame["id"].str[1:].astype(int)],
        "a heavy few": np.where(noise(4000, 2) > 2, 1e4, 1),
    }[kind]
    matrix = gb.DMatrix(frame, effects + 0.3 * noise(4000), weight=weights)
    assert np.corrcoef(mean_bins(matrix, bins_of(matrix, cpu_backend)), effects)[0, 1] > 0.8


def test_rows_of_almost_no_weight_are_almost_no_evidence(cpu_backend):
    frame, effects = table(4000, 400)
    is_junk = frame["id"].str[1:].astype(int).to_numpy() < 200
    labels, weights = effects + noise(4000), np.where(is_junk, 1e-9, 1)
    matrix = gb.DMatrix(frame, labels, weight=weights)
    bins = mean_bins(matrix, bins_of(matrix, cpu_backend))
    assert bins[is_junk].std() < 0.7 * bins[~is_junk].std()


@pytest.mark.parametrize(
    "params", [{"objective": "binary:logistic"}, {"objective": "multi:softmax", "num_class": 3}]
)
def test_class_weights_change_no_encoding(cpu_backend, params):
    frame, effects = table(3000, 300)
    labels = np.digitize(effects + noise(3000), [2, 3][: params.get("num_class", 2) - 1])
    plain, weighted = (
        bins_of(gb.DMatrix(frame[["id"]], labels, weight=weights), cpu_backend, **params)
        for weights in (None, 1 / np.bincount(labels)[labels])
    )
    assert np.array_equal(read_bins(plain, cpu_backend), read_bins(weighted, cpu_backend))


@pytest.mark.parametrize("seed", range(4))
def test_a_rare_class_is_judged_by_all_rows_and_not_a_sample(cpu_backend, monkeypatch, seed):
    monkeypatch.setattr(target_statistics, "SCALE_SAMPLE_ROWS", 256)
    frame, effects = table(20_000, 2000)
    labels = 0.4 * effects + noise(20_000, seed) > 2
    matrix, ids = gb.DMatrix(frame, labels), gb.DMatrix(table(20_000, 10**5)[0], labels)
    bins = bins_of(matrix, cpu_backend, objective="binary:logistic")
    assert np.corrcoef(mean_bins(matrix, bins), effects)[0, 1] > 0.3
    column = bins_of(ids, cpu_backend, objective="binary:logistic").layout.encoding.columns[-1]
    assert column.cross_fit.hidden_percent == 5  # noise does not settle the class


def test_a_margin_does_not_make_outliers_of_a_rare_class(cpu_backend):
    frame, _ = table(20_000, 20)
    labels = (frame["id"] == "u7") & (frame["id"].groupby(frame["id"]).cumcount() < 15)
    matrix = gb.DMatrix(frame, labels, base_margin=0.1 * noise(20_000) - 7)
    bins = mean_bins(matrix, bins_of(matrix, cpu_backend, objective="binary:logistic"))
    assert bins[frame["id"] == "u7"].min() > bins[frame["id"] != "u7"].max()


def test_the_labels_of_rows_with_no_category_do_not_drown_the_others(cpu_backend):
    frame, effects = table(4000, 400)
    is_missing = np.arange(4000) % 2 == 0
    labels = np.where(is_missing, 10, 0.5) * noise(4000) + effects
    matrix = gb.DMatrix(frame.assign(id=frame["id"].mask(is_missing)), labels)
    bins = mean_bins(matrix, bins_of(matrix, cpu_backend))
    assert np.corrcoef(bins[~is_missing], effects[~is_missing])[0, 1] > 0.9
