"""A category's mean label is taken net of what the other features explain."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import gpuboost as gb
from tests.data.helpers import bins_of

pytestmark = pytest.mark.filterwarnings("ignore:.*a category that training did not")


def encoding_of(frame, labels, backend, **fields):
    """The bin of each id's mean. Ids count from 0, and come last."""
    return bins_of(gb.DMatrix(frame, labels, **fields), backend).layout.category_tables[-1]


@pytest.mark.parametrize("other", ["number", "category", "ordered"])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_a_mean_finds_an_effect_that_another_feature_drowns(backend, other, is_weighted):
    rng = np.random.default_rng(0)
    ids, level = np.arange(300).repeat(4), rng.integers(0, 8, 1200)
    effects, weights = rng.normal(size=300), rng.integers(1, 4, 1200) if is_weighted else None
    column = level if other == "number" else pd.Categorical(level, ordered=other == "ordered")
    frame = pd.DataFrame({"other": column, "id": pd.Categorical(ids)})
    labels = 6 * (level % 3) + effects[ids]
    assert np.corrcoef(labels.reshape(300, 4).mean(axis=1), effects)[0, 1] < 0.5
    assert np.corrcoef(encoding_of(frame, labels, backend, weight=weights), effects)[0, 1] > 0.9


def test_a_category_that_sets_the_label_is_not_blurred_by_a_noisy_witness(cpu_backend):
    rng = np.random.default_rng(0)
    ids, effects = np.arange(300).repeat(4), rng.normal(size=300)
    frame = pd.DataFrame({"x": effects[ids] + rng.normal(size=1200), "id": pd.Categorical(ids)})
    bins = encoding_of(frame, effects[ids], cpu_backend)
    assert (np.diff(bins[np.argsort(effects)].astype(int)) >= 0).all()


def test_a_category_that_repeats_the_numbers_has_almost_no_encoding(cpu_backend):
    rng = np.random.default_rng(0)
    a, b = rng.integers(0, 12, (2, 3000))
    frame = pd.DataFrame({"a": a, "b": b, "pair": pd.Categorical(12 * a + b)})
    assert len(set(encoding_of(frame, a - b + rng.normal(size=3000), cpu_backend))) <= 3


@pytest.mark.parametrize(("own_effect", "price"), [(0, 1), (3, 0)])
def test_sets_that_repeat_the_numbers_are_priced_as_noise(cpu_backend, own_effect, price):
    rng = np.random.default_rng(0)
    a, b = rng.integers(0, 12, (2, 3000))
    frame = pd.DataFrame({"a": a, "b": b, "pair": pd.Categorical(12 * a + b)})
    labels = a - b + own_effect * rng.normal(size=(12, 12))[a, b] + rng.normal(size=3000)
    layout = bins_of(gb.DMatrix(frame, labels), cpu_backend).layout
    assert layout.set_price[layout.unordered].tolist() == [price]


def test_many_columns_of_noise_do_not_take_up_a_categorys_effect(cpu_backend):
    def fidelity(seed):
        rng = np.random.default_rng(seed)
        ids, effects = np.arange(25).repeat(4), rng.normal(size=25)
        frame = pd.DataFrame(rng.normal(size=(100, 400))).assign(id=pd.Categorical(ids))
        bins = encoding_of(frame, effects[ids] + rng.normal(size=100), cpu_backend)
        return np.corrcoef(bins, effects)[0, 1] if np.ptp(bins) else 0

    assert np.mean([fidelity(seed) for seed in range(10)]) > 0.78  # plain means give 0.89


@pytest.mark.parametrize(("ids", "rows_each"), [(100, 30), (500, 6)])
def test_an_id_costs_little_on_the_amounts_of_new_ids(ids, rows_each):
    def panel(names, rows_each, seed):
        rng = np.random.default_rng(seed)
        traits, own = rng.normal(size=(len(names), 4)), np.arange(len(names)).repeat(rows_each)
        frame = pd.DataFrame(traits[own, :3]).add_prefix("x").assign(id=pd.Categorical(names[own]))
        return frame, (traits @ [2, 1, 0, 1])[own] + rng.normal(size=len(own))

    (frame, labels), (new, truth) = (
        panel(np.arange(ids), rows_each, 0),
        panel(-np.arange(1, 999), 1, 1),
    )
    with_id, without = (
        np.std(
            gb.train({"device": "cpu"}, gb.DMatrix(frame[n], labels), 25).predict(new[n]) - truth
        )
        for n in (list(frame), list(frame)[:-1])
    )
    assert with_id < 1.05 * without


def test_oversampling_with_jitter_harms_no_more_than_it_does_xgboost():
    xgboost, rng = pytest.importorskip("xgboost"), np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(8000, 3)), columns=list("abc"))
    labels = (rng.random(8000) < 1 / (1 + np.exp(3 - 1.5 * frame["a"]))).to_numpy()
    frame["zip"] = pd.Categorical(rng.integers(0, 200, 8000))
    rows = np.r_[np.arange(3000), rng.choice(np.flatnonzero(labels[:3000]), 2400)]
    train = frame.iloc[rows].copy()
    train.iloc[3000:, :3] += 0.05 * rng.normal(size=(2400, 3))
    ours, theirs = (
        library.XGBClassifier(n_estimators=30, enable_categorical=True, device="cpu")
        .fit(train, labels[rows])
        .predict_proba(frame[3000:])[:, 1]
        for library in (gb, xgboost)
    )
    assert roc_auc_score(labels[3000:], ours) > roc_auc_score(labels[3000:], theirs) - 0.01
