"""A round is any number of trees, each of which names its output."""

import json
import pickle
from dataclasses import replace

import numpy as np
import pytest

import gpuboost
from gpuboost.model.schema import Schema
from tests.explain.forests import leaf, model_of, split

xgboost = pytest.importorskip("xgboost")

# Tree t gives 2^t to the second row, and nothing to the first.
OUTPUTS, STARTS = [1, 1, 0, 1, 0, 0, 1], [0, 2, 3, 7]
ROWS = np.array([[0.0], [1.0]])
BY_ROUND = np.array([[0, 1 + 2], [4, 0], [16 + 32, 8 + 64]])
INTERCEPTS = np.array([0.5, 0.25])


def uneven(starts=STARTS, outputs=OUTPUTS, device="cpu"):
    roots = [split(0, 0.5, leaf(0.0), leaf(2.0**tree)) for tree in range(len(outputs))]
    model = model_of(roots, Schema.of_numbers(1), intercepts=INTERCEPTS)
    model.forest.trees["output"] = outputs
    params = model.params.updated({"device": device})
    return gpuboost.Booster.from_model(replace(model, round_starts=np.array(starts), params=params))


def expected(rounds):
    return INTERCEPTS + ROWS * BY_ROUND[rounds].sum(axis=0)


@pytest.mark.parametrize(("begin", "end"), [(0, 3), (0, 1), (1, 2), (1, 3)])
def test_a_range_of_rounds_predicts_and_explains_with_its_own_trees(
    device, to_device, to_host, begin, end
):
    booster, rows = uneven(device=device), to_device(ROWS)
    within, margins = {"iteration_range": (begin, end)}, expected(slice(begin, end))
    np.testing.assert_array_equal(to_host(booster.predict(rows, **within)), margins)
    leaves = to_host(booster.predict(rows, pred_leaf=True, **within)).reshape(2, -1)
    assert leaves.tolist() == [[node] * (STARTS[end] - STARTS[begin]) for node in (1, 2)]
    shap = to_host(booster.predict(rows, pred_contribs=True, **within))
    np.testing.assert_allclose(shap[:, :, 0], margins - margins.mean(axis=0))
    np.testing.assert_allclose(shap.sum(axis=2), margins)


@pytest.mark.parametrize("rounds", [slice(1, 3), slice(0, 3, 2), slice(None, None, -1), slice(0)])
def test_slices_take_whole_rounds(rounds):
    sliced = uneven()[rounds]
    assert [len(each.get_dump()) for each in sliced] == [2, 1, 4][rounds]
    np.testing.assert_array_equal(sliced.predict(ROWS), expected(rounds))


def test_uneven_rounds_have_no_strict_shape_of_leaves():
    with pytest.raises(ValueError, match="no strict shape"):
        uneven().predict(ROWS, pred_leaf=True, strict_shape=True)


def test_files_and_pickles_keep_the_rounds():
    booster = uneven()
    booster.best_iteration = 1
    content = booster.save_raw()
    for opened in (gpuboost.Booster(model_file=content), pickle.loads(pickle.dumps(booster))):
        assert opened.model.round_starts.tolist() == STARTS
        np.testing.assert_array_equal(opened.predict(ROWS), expected(slice(2)))


@pytest.mark.parametrize("starts", [[], [1, 7], [0, 6], [0, 8], [0, 3, 3, 7], [0, 4, 2, 7]])
def test_rounds_that_do_not_divide_the_trees_are_refused(starts):
    document = json.loads(uneven().save_raw("json"))
    document["gpuboost"]["round_starts"] = starts
    with pytest.raises(ValueError, match="rounds do not divide"):
        gpuboost.Booster(model_file=json.dumps(document).encode())


def test_training_adds_rounds_after_uneven_ones():
    matrix = gpuboost.DMatrix(ROWS, np.eye(2))
    longer = gpuboost.train({"min_child_weight": 0}, matrix, 2, xgb_model=uneven())
    assert longer.model.round_starts.tolist() == [*STARTS, 9, 11]
    np.testing.assert_array_equal(longer[:3].predict(ROWS), expected(slice(3)))


def test_xgboost_predicts_the_same_rounds_though_the_first_lacks_an_output(tmp_path):
    uneven().export_xgboost(path := tmp_path / "model.json")
    theirs, back = xgboost.Booster(model_file=path), gpuboost.Booster(model_file=path)
    for end in (1, 2, 3):
        for booster in (theirs, back):
            found = booster.inplace_predict(ROWS, iteration_range=(0, end))
            np.testing.assert_array_equal(found, expected(slice(end)))
