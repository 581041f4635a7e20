import itertools

import numpy as np
import pandas as pd
import pytest

import gpuboost as gb

STUMP = {"max_depth": 1, "eta": 1, "lambda": 0, "base_score": 0}


def frame_of(codes, **others):
    return pd.DataFrame({"c": [None if code < 0 else f"L{code:04}" for code in codes], **others})


@pytest.mark.parametrize("categories", [2, 30, 31, 32, 33, 63, 64, 65, 254, 255])
def test_one_split_parts_any_two_sets_of_categories(device, categories, monkeypatch):
    monkeypatch.setattr(
        "gpuboost.data.categorical.encoding.FEW_CATEGORIES", 256
    )  # no statistics to split by
    rng = np.random.default_rng(categories)
    effects = rng.permutation(np.arange(categories) % 2)
    effects[-2:] = 0, 1
    codes = np.arange(categories).repeat(10)
    matrix = gb.DMatrix(frame_of(codes), effects[codes])
    history = {}
    params = STUMP | {"device": device, "max_cat_threshold": 255}
    evals = [(gb.DMatrix(frame_of(codes), effects[codes]), "again")]
    model = gb.train(params, matrix, 1, evals=evals, evals_result=history, verbose_eval=False)
    assert model.predict(frame_of(range(categories))).tolist() == effects.tolist()
    assert history["again"]["rmse"] == [0]


@pytest.mark.parametrize("seed", range(4))
def test_the_set_is_that_of_a_brute_force_search(device, seed):
    rng = np.random.default_rng(seed)
    codes = np.arange(-1, 7).repeat(30)
    labels = rng.normal(size=8)[codes] + rng.normal(size=len(codes))
    model = gb.train(STUMP | {"device": device}, gb.DMatrix(frame_of(codes), labels), 1)
    best = 0
    for size in range(1, 8):
        for chosen in itertools.combinations(range(-1, 7), size):
            left = np.isin(codes, chosen)
            scores = [labels[rows].sum() ** 2 / rows.sum() for rows in (left, ~left)]
            best = max(best, sum(scores) - labels.sum() ** 2 / len(labels))
    assert model.model.forest.nodes["gain"][0] == pytest.approx(best, rel=1e-5)


@pytest.mark.parametrize(
    ("params", "most"), [({"max_cat_to_onehot": 20}, 1), ({"max_cat_threshold": 3}, 3), ({}, 6)]
)
def test_parameters_limit_the_size_of_a_set(device, params, most):
    codes = np.arange(12).repeat(40)
    matrix = gb.DMatrix(frame_of(codes), codes * 1.0)
    model = gb.train(STUMP | params | {"device": device}, matrix, 1)
    assert np.unique(model.predict(frame_of(range(12))), return_counts=True)[1].min() == most


@pytest.mark.filterwarnings("ignore:No tree could split")
def test_a_set_must_gain_more_than_noise_would(device):
    codes = np.arange(16).repeat(40)
    noise = np.random.default_rng(0).normal(size=640)
    for labels, expected in [
        (noise, [16]),
        (noise + (codes == 3), [1, 15]),
        (noise + codes % 2, [8, 8]),
    ]:
        model = gb.train({"max_depth": 1, "device": device}, gb.DMatrix(frame_of(codes), labels), 1)
        sides = np.unique(model.predict(frame_of(range(16))), return_counts=True)[1]
        assert sorted(sides) == expected


def test_a_new_category_joins_the_heavier_child(device):
    codes = np.repeat([0, 1, 2, 3], [50, 20, 50, 20])
    for sign in (1, -1):
        matrix = gb.DMatrix(frame_of(codes), sign * (codes % 2 + 1.0))
        model = gb.train(STUMP | {"device": device}, matrix, 1)
        assert model.predict(frame_of([99, -1])).tolist() == [sign, sign]


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"max_depth": 7, "subsample": 0.7, "colsample_bynode": 0.6, "min_child_weight": 0},
        {"objective": "multi:softprob", "num_class": 3, "max_cat_threshold": 4},
        {"grow_policy": "lossguide", "max_leaves": 9, "max_delta_step": 0.2, "alpha": 0.5},
        {"interaction_constraints": [["c", "x"], ["few", "many"]]},
    ],
)
def test_both_backends_choose_the_same_sets(cuda_backend, params):
    rng = np.random.default_rng(0)
    codes, few, many = (rng.integers(-1, count, 1500) for count in (37, 3, 400))
    labels = (rng.integers(0, 3, 40)[codes] + few + (rng.random(1500) < 0.3)) % 3
    frame = frame_of(codes, x=rng.random(1500), few=few.astype(str), many=many.astype(str))
    matrix = gb.DMatrix(frame, labels, weight=rng.integers(0, 4, 1500))
    on_cpu, on_gpu = (
        gb.train({"max_depth": 4, "device": device} | params, matrix, 2)
        for device in ("cpu", "cuda")
    )
    assert on_cpu.save_raw() == on_gpu.save_raw()
    assert "c" in on_cpu.get_score()
