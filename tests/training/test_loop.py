"""Candidates that train together each keep their own scores, early stop and trees."""

import pytest

import gpuboost
from gpuboost.boosting.trainer import Trainer
from gpuboost.callback import EarlyStopping, LearningRateScheduler
from gpuboost.params import Params
from gpuboost.training.folds import make_folds
from gpuboost.training.loop import Candidate, boost
from tests.boosting.fits import table


def test_each_candidate_gets_what_its_own_cv_gives(device):
    matrix = gpuboost.DMatrix(*table(0, 60, 2))
    settings = [{"max_depth": 3, "eta": 1.9}, {"max_depth": 1, "subsample": 0.8, "lambda": 4}]
    settings = [{"device": device, **each} for each in settings]
    callbacks = [[EarlyStopping(rounds=1)], [LearningRateScheduler(lambda at: 0.3 / (1 + at))]]
    folds = make_folds(matrix, 2, None, False, True, 0)
    with Trainer([Params.parse(each) for each in settings], matrix, folds=folds) as trainer:
        together = [Candidate(trainer, at, own, {}, {}) for at, own in enumerate(callbacks)]
        boost(trainer, {each: each for each in together}, 5)
    assert together[0].num_boosted_rounds() < together[1].num_boosted_rounds() == 5

    for candidate, params in zip(together, settings, strict=True):
        alone = gpuboost.cv(
            params, matrix, 5, 2, callbacks=candidate.callbacks, return_details=True
        )
        means = [mean for mean, _ in candidate.history["test"]["rmse"]]
        assert means[: len(alone.history)] == alone.history["test-rmse-mean"].tolist()
        assert [b.save_raw() for b in candidate.finish()] == [b.save_raw() for b in alone.models]


def test_candidates_must_share_their_bins():
    matrix = gpuboost.DMatrix(*table(0, 60, 2))
    folds = make_folds(matrix, 2, None, False, True, 0)
    with pytest.raises(ValueError, match="same max_bin"):
        Trainer([Params(), Params(max_bin=16)], matrix, folds=folds)
