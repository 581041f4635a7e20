"""Loss-guided steps that the GPU takes without waiting for the host."""

import pytest

import gpuboost
from gpuboost.boosting.trainer import Trainer
from gpuboost.params import Params
from gpuboost.tree import host_driven
from tests.boosting.fits import assert_backends_agree, table

LOSSGUIDE = {"grow_policy": "lossguide", "max_leaves": 8, "max_depth": 0, "max_bin": 8, "eta": 0.05}


def test_a_tree_takes_a_few_waits_however_deep(emulator):
    matrix = gpuboost.DMatrix(*table(0, 200, 2))
    with Trainer([Params.parse(LOSSGUIDE | {"device": "cuda"})], matrix) as trainer:
        trainer.advance(1)
        emulator.counters.reset()
        trainer.advance(1)
        assert emulator.counters.synchronisations <= 4
        assert trainer.model().forest.tree_depths[1] >= 3


@pytest.mark.parametrize("widths", [[1], [1, 1, 1, 1], [1, 2, 4, 4, 4, 4, 4]])
def test_steps_too_few_narrow_or_many_change_no_tree(cuda_backend, monkeypatch, widths):
    monkeypatch.setattr("gpuboost.tree.capacity.FIRST_HOST_DRIVEN_NODES", 11)
    monkeypatch.setattr(
        host_driven.HostDrivenLevels,
        "_widths_ahead",
        lambda levels: widths if levels.backend.on_gpu else [],
    )
    x, y = table(1, 100, 2, value_count=4)
    assert_backends_agree(x, y.round(), **LOSSGUIDE)
