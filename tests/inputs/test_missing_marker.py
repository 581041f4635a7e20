"""The number that stood for a missing value in training belongs to the model."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import gpuboost as xgb

random = np.random.default_rng(0)
holed = np.where(random.random((80, 2)) < 0.3, np.nan, random.normal(size=(80, 2)))
marked, y = np.nan_to_num(holed, nan=-999), np.nan_to_num(holed[:, 0], nan=5)


def trained(table, **reading):
    log, evals = {}, [(xgb.DMatrix(table, y), "valid")]
    booster = xgb.train({}, xgb.DMatrix(table, y, **reading), 2, evals, evals_result=log)
    return xgb.train({}, xgb.DMatrix(table, y), 1, xgb_model=booster), log


@pytest.mark.parametrize("container", [np.asarray, pd.DataFrame, sparse.csr_array, xgb.DMatrix])
def test_every_copy_of_the_model_reads_it_in_every_container(container):
    (booster, log), (clean, clean_log) = trained(marked, missing=-999), trained(holed)
    assert log == clean_log
    for copy in (xgb.Booster(model_file=booster.save_raw()), pickle.loads(pickle.dumps(booster))):
        for option in ({}, {"pred_leaf": True}, {"pred_contribs": True}):
            expected = clean.predict(holed, **option)
            assert np.array_equal(copy[:].predict(container(marked), **option), expected)
    assert booster.eval(xgb.DMatrix(marked, y)) == clean.eval(xgb.DMatrix(holed, y))


def test_a_device_array_is_read_with_it(to_device, to_host):
    booster = xgb.train({}, xgb.DMatrix(marked, y, missing=-999), 2)
    assert np.array_equal(to_host(booster.predict(to_device(marked))), booster.predict(holed))
    assert np.array_equal(booster.predict(xgb.DMatrix(to_device(marked))), booster.predict(holed))


def test_bins_take_it_from_their_reference_or_are_refused():
    data = xgb.QuantileDMatrix(marked, y, missing=-999)
    booster = xgb.train({}, data, 2)
    assert booster.eval(xgb.QuantileDMatrix(marked, y, ref=data)) == booster.eval(data)
    with pytest.raises(ValueError, match="missing=-999"):
        booster.predict(xgb.QuantileDMatrix(marked))


def test_fold_models_keep_it():
    result = xgb.cv({}, xgb.DMatrix(marked, y, missing=-999), 1, return_details=True)
    assert np.array_equal(result.models[0].predict(marked), result.models[0].predict(holed))
