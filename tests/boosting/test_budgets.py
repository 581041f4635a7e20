"""What a round may cost in launches, waits and memory, as the emulator counts them."""

import gc

import gpuboost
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
