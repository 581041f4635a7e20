"""Every candidate of `cv_many` has the bits of its own `cv`, whatever it trains beside."""

import gc
import io
import sys

import numpy as np
import pandas as pd
import pytest

import gpuboost as xgb
from gpuboost.boosting import waves
from gpuboost.boosting.trainer import Trainer
from gpuboost.callback import LearningRateScheduler, TrainingCallback

CHOICES = {
    "max_depth": [1, 2, 3],
    "learning_rate": [0.1, 0.9, 1.9],
    "reg_lambda": [0, 1, 7],
    "reg_alpha": [0, 0.5],
    "gamma": [0, 0.05],
    "min_child_weight": [0, 0.5],
    "min_child_samples": [0, 1, 9],
    "path_smooth": [0, 0, 5],
    "extra_trees": [False, True],
    "max_delta_step": [0, 0.4],
    "subsample": [1, 0.7],
    "colsample_bytree": [1, 0.7],
    "colsample_bylevel": [1, 0.7],
    "colsample_bynode": [1, 0.6],
    "max_cat_to_onehot": [1, 8],
    "max_cat_threshold": [1, 64],
    "seed": [0, 1, 2],
}
# These keep a candidate out of the others' batch.
APART = [
    {"max_bin": 5},
    {"max_leaves": 3, "grow_policy": "lossguide"},
    {"monotone_constraints": {"a": 1}},
    {"interaction_constraints": [["a", "b"]]},
]
TASKS = [
    {"objective": "reg:squarederror", "eval_metric": ["mae", "rmse"]},
    {"objective": "binary:logistic", "eval_metric": "auc"},
    {"objective": "multi:softprob", "num_class": 3},
    {"objective": "count:poisson"},
    {"objective": "reg:quantileerror", "quantile_alpha": [0.2, 0.7]},
    {"objective": "rank:ndcg", "lambdarank_pair_method": "mean"},
]


def matrix_for(objective, random, rows=90):
    frame = pd.DataFrame({"a": random.integers(0, 9, rows), "b": random.integers(0, 6, rows) / 2})
    frame["c"] = random.choice(list("pqrstu"), rows)
    signal = frame.a / 4 - frame.b / 2 + (frame.c < "r") + random.normal(size=rows)
    labels = {"binary": signal > 0.5, "reg": signal}.get(
        objective.partition(":")[0], np.digitize(signal, [0, 1])
    )
    if objective.startswith("rank"):
        return xgb.DMatrix(frame, labels, qid=np.arange(rows) // 9)
    return xgb.DMatrix(frame, labels, weight=random.integers(1, 4, rows))


def bits(result):
    return result.history.to_dict("list"), [model.save_raw() for model in result.models]


@pytest.fixture
def batches(monkeypatch):
    """The depths of the candidates in each round that is grown."""
    seen, advance = [], Trainer.advance

    def recorded(self, limit):
        count, scores = advance(self, limit)
        seen.extend([[self.candidates[each].max_depth for each in self.wave]] * count)
        return count, scores

    monkeypatch.setattr(Trainer, "advance", recorded)
    return seen


@pytest.mark.filterwarnings("ignore:No tree could split")
@pytest.mark.parametrize("seed", range(len(TASKS)), ids=[task["objective"] for task in TASKS])
def test_each_candidate_has_the_bits_of_its_own_cv(device, seed, monkeypatch):
    random, task = np.random.default_rng(seed), TASKS[seed]
    monkeypatch.setattr(waves, "FULL_WAVE_TREES", [99, 4][seed % 2])
    monkeypatch.setattr(waves, "REBATCHING_TREES", [1, 1, 99][seed % 3])  # leave, or stay idle
    matrix = matrix_for(task["objective"], random)
    candidates = [
        task | {name: random.choice(values).item() for name, values in CHOICES.items()}
        for _ in range(4)
    ]
    candidates[1] |= APART[seed % len(APART)]
    rounds, options = [4, 2, 1, 4], {"nfold": 2, "early_stopping_rounds": 1, "return_details": True}
    together = xgb.cv_many(
        [each | {"device": device} for each in candidates], matrix, rounds, **options
    )
    for params, count, result in zip(candidates, rounds, together, strict=True):
        alone = xgb.cv(params | {"device": "cpu"}, matrix, count, **options)
        assert bits(result) == bits(alone)
        np.testing.assert_array_equal(result.predictions, alone.predictions)


def test_leaf_limited_candidates_share_a_batch(dtrain, batches):
    candidates = [
        {"max_leaves": leaves, "max_depth": depth, "grow_policy": "lossguide", "device": "cpu"}
        for leaves, depth in ((3, 2), (9, 3), (5, 4))
    ]
    together = xgb.cv_many(candidates, dtrain, 2, return_details=True)
    assert batches == [[4, 3, 2]] * 2
    for params, result in zip(candidates, together, strict=True):
        assert bits(result) == bits(xgb.cv(params, dtrain, 2, return_details=True))


def test_functions_and_callbacks_see_their_own_candidate(dtrain):
    def worst(predictions, matrix):
        return "worst", np.abs(predictions - matrix.get_label()).max()

    options = {
        "obj": lambda margins, matrix: (margins - matrix.get_label(), np.ones(len(margins))),
        "custom_metric": worst,
        "callbacks": [LearningRateScheduler([0.9, 0.5, 0.2]), xgb.callback.EarlyStopping(rounds=1)],
        "as_pandas": False,
    }
    candidates, rounds = [{"max_depth": depth} for depth in (3, 1, 2)], [1, 3, 3]
    alone = [xgb.cv(p, dtrain, n, **options) for p, n in zip(candidates, rounds, strict=True)]
    assert xgb.cv_many(candidates, dtrain, rounds, **options) == alone


def test_a_stopped_candidate_leaves_the_batch(dtrain, batches):
    candidates = [{"max_depth": 1, "eta": 0.1}, {"max_depth": 2, "eta": 2.5}]
    xgb.cv_many(candidates, dtrain, 10, early_stopping_rounds=2)
    assert batches == [[2, 1]] * 3 + [[1]] * 7


def test_full_waves_do_not_mix_depths(dtrain, batches, monkeypatch):
    monkeypatch.setattr(waves, "FULL_WAVE_TREES", 6)
    xgb.cv_many([{"max_depth": depth} for depth in (1, 3, 2, 3, 3, 1)], dtrain, 1)
    assert batches == [[3, 3, 3], [2, 1, 1]]


def test_waves_follow_memory_and_change_no_bit(dtrain, emulator, batches):
    candidates = [{"max_depth": 3, "lambda": value, "device": "cuda"} for value in range(5)]
    roomy = xgb.cv_many(candidates, dtrain, 1, as_pandas=False)
    assert batches == [[3] * 5]
    emulator.memory_cap = emulator.counters.peak_bytes * 3 // 4
    assert xgb.cv_many(candidates, dtrain, 1, as_pandas=False) == roomy
    assert len(batches) > 2


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ({"max_dept": 3}, "Unknown parameter"),
        ({"subsample": 2}, "subsample"),
        ({"eval_metric": "rsme"}, "Unknown eval_metric"),
        ({"objective": "binary:logistic"}, "needs labels"),
        ({"monotone_constraints": (1, 0, 0, 0, 1)}, "monotone_constraints"),
    ],
)
def test_a_bad_candidate_is_named_before_anything_trains(dtrain, batches, bad, cause):
    with pytest.raises(ValueError, match=rf"Candidate 2, {{'{next(iter(bad))}.*{cause}"):
        xgb.cv_many([{}, {"max_bin": 8}, bad], dtrain)
    assert not batches


def test_a_diverging_candidate_is_named_unless_it_stops_first(dtrain):
    candidates = [{"max_depth": 1, "eta": eta} for eta in (0.1, 0.2, 0.3, 0.4, 1e20)]
    with pytest.raises(ValueError, match=r"Candidate 4.*Round 2: a gradient"):
        xgb.cv_many(candidates, dtrain, 5)
    stopped = xgb.cv_many(candidates, dtrain, 5, early_stopping_rounds=1)
    assert [len(history) for history in stopped] == [5, 5, 5, 5, 1]


def test_arguments_of_the_wrong_shape_are_refused(dtrain):
    assert xgb.cv_many([], dtrain) == []
    with pytest.raises(TypeError, match="list of parameter dicts"):
        xgb.cv_many({"max_depth": 2}, dtrain)
    with pytest.raises(ValueError, match="3 values for 2 candidates"):
        xgb.cv_many([{}, {}], dtrain, [1, 2, 3])


def test_training_scores_can_be_left_out(dtrain):
    (history,) = xgb.cv_many([{"max_depth": 2}], dtrain, 2, eval_train_metric=False)
    assert history.equals(xgb.cv({"max_depth": 2}, dtrain, 2).filter(like="test"))


def test_a_constant_model_is_warned_of_though_no_tree_is_fetched(dtrain):
    with pytest.warns(UserWarning, match="No tree could split.*gamma=1e"):
        xgb.cv({"gamma": 1e9}, dtrain, 2)


def test_ctrl_c_frees_the_device(table, emulator):
    class Interrupt(TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            raise KeyboardInterrupt

    candidates = [{"max_depth": depth, "device": "cuda"} for depth in (1, 2)]
    matrix = xgb.DMatrix(*table)
    xgb.cv(candidates[0], matrix, 1)
    gc.disable()  # memory must not wait for the cycle collector
    try:
        bins_alone = emulator.counters.live_bytes
        with pytest.raises(KeyboardInterrupt):
            xgb.cv_many(candidates, matrix, callbacks=lambda index: [Interrupt()][:index])
        assert emulator.counters.live_bytes == bins_alone
    finally:
        gc.enable()


def test_the_bar_shows_the_best_score_so_far(dtrain, monkeypatch):
    terminal = type("Terminal", (io.StringIO,), {"isatty": lambda self: True})()
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setattr("gpuboost.training.progress.PATIENCE_SECONDS", 0)
    histories = xgb.cv_many([{"max_depth": 1}, {"max_depth": 3}], dtrain, 1)
    best = min(history["test-rmse-mean"][0] for history in histories)
    assert f"best test-rmse {best:.5g}" in terminal.getvalue()
