"""What a round may cost in launches, waits and memory, as the emulator counts them."""

import gc

import numpy as np

import gpuboost
from gpuboost.backends.contracts.growth import TREE_STATE
from gpuboost.backends.contracts.sums import SUM_WORDS
from gpuboost.boosting import grown
from gpuboost.boosting.trainer import Trainer
from gpuboost.params import Params
from tests.boosting.fits import fit, table

DEPTH = 4


def test_a_round_is_one_replay_with_no_wait_and_few_launches(emulator):
    matrix = gpuboost.DMatrix(*table(0, 1200, 3))
    with Trainer([Params.parse({"device": "cuda", "max_depth": DEPTH})], matrix) as trainer:
        trainer.advance(2)
        emulator.counters.reset()
        trainer._round.enqueue()
        assert emulator.counters.replays == 1
        assert emulator.counters.synchronisations == 0
        assert emulator.counters.allocations == 0
        assert emulator.counters.bytes_uploaded == emulator.counters.bytes_downloaded == 0
        assert emulator.counters.launches <= 7 * DEPTH + 2


def test_a_fit_leaves_no_device_memory_behind(emulator):
    gc.disable()  # memory must not wait for the cycle collector
    try:
        booster = fit(*table(1, 300, 3), 3, device="cuda", max_depth=2)
        assert booster.num_boosted_rounds() == 3
        assert emulator.counters.live_bytes == 0
    finally:
        gc.enable()


def test_a_search_shares_launches_waits_rarely_and_fetches_no_tree(emulator, monkeypatch):
    monkeypatch.setattr("gpuboost.boosting.trainer.AHEAD_SECONDS", 1e6)
    matrix, folds, rounds = gpuboost.DMatrix(*table(0, 40, 2)), 2, 6

    def costs(candidate_count, rounds):
        candidates = [{"device": "cuda", "max_depth": 2, "eta": 0.1}] * candidate_count
        emulator.counters.reset()
        gpuboost.cv_many(candidates, matrix, rounds, folds, eval_train_metric=False)
        counters = emulator.counters
        return np.array([counters.launches, counters.synchronisations, counters.bytes_downloaded])

    costs(1, 0)  # bins the table
    one, four = (costs(count, rounds) - costs(count, 0) for count in (1, 4))
    assert four[0] == one[0] <= rounds * (7 * 2 + 5)  # folds add a metric and a pass at the roots
    assert four[1] == one[1] <= 4  # two fetches, each of the sums and the trees' states
    assert four[2] == 4 * folds * rounds * (2 * SUM_WORDS * 8 + TREE_STATE.itemsize)


def test_scheduled_rounds_become_trees_together(monkeypatch):
    calls, to_forest, rates = [], grown.to_forest, [0.3, 0.2, 0.2, 0.1]
    monkeypatch.setattr(grown, "to_forest", lambda *given: calls.append(1) or to_forest(*given))
    schedule = gpuboost.callback.LearningRateScheduler(rates)
    matrix = gpuboost.DMatrix(*table(0, 50, 2))
    booster = gpuboost.train({"device": "cpu", "max_depth": 2}, matrix, 4, callbacks=[schedule])
    assert booster.model.forest.trees["learning_rate"].tolist() == rates
    assert len(calls) == 1
