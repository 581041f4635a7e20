import copy
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import gpuboost
from gpuboost import Booster, DMatrix
from gpuboost.predict import predictor
from tests.model.tasks import table, task


def trained_for(name, rounds=5, **extra):
    params, rows, fields = task(name)
    return gpuboost.train({**params, "device": "cpu", **extra}, DMatrix(rows, **fields), rounds)


@pytest.fixture
def booster():
    return trained_for("reg:squarederror")


@pytest.fixture
def rows():
    return table()[0]


KINDS = ["output_margin", "pred_leaf", "pred_contribs", "pred_interactions", "training"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", ["binary:logistic", "multi:softprob", "multi:softmax"])
def test_device_input_gets_the_same_bits_on_the_device(name, kind, rows, to_device, to_host):
    booster, rows = trained_for(name, rounds=2), rows[:40].astype(np.float32)
    expected = booster.predict(DMatrix(rows), **{kind: True})
    found = to_host(booster.predict(to_device(rows), **{kind: True}))
    np.testing.assert_array_equal(found, expected, strict=True)
    from_matrix = booster.predict(DMatrix(to_device(rows)), **{kind: True})
    np.testing.assert_array_equal(from_matrix, expected, strict=True)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", ["reg:squarederror", "multi:softprob"])
def test_zero_rows_give_an_empty_result_of_the_right_shape(name, kind, rows, to_device, to_host):
    booster = trained_for(name, rounds=2)
    shape = (0, *booster.predict(rows[:2], **{kind: True}).shape[1:])
    assert booster.predict(rows[:0], **{kind: True}).shape == shape
    assert to_host(booster.predict(to_device(rows[:0]), **{kind: True})).shape == shape


def test_host_rows_go_to_the_gpu_only_when_they_are_many(booster, rows, emulator, monkeypatch):
    monkeypatch.setattr(predictor, "WALKS_WORTH_A_TRANSFER", 1000)
    expected = booster.predict(rows)
    booster.set_param("device", "cuda")
    np.testing.assert_array_equal(booster.predict(rows[:10]), expected[:10])
    assert emulator.counters.launches == 0
    np.testing.assert_array_equal(booster.predict(rows), expected, strict=True)
    assert emulator.counters.launches > 0


def test_training_margins_are_the_predicted_ones(device):
    params, rows, fields = task("multi:softprob")
    matrix, log = DMatrix(rows, **fields), {}
    booster = gpuboost.train(
        {**params, "device": device},
        matrix,
        3,
        evals=[(matrix, "a")],
        evals_result=log,
        verbose_eval=False,
    )
    assert booster.eval(matrix, "a", 2) == f"[2]\ta-mlogloss:{log['a']['mlogloss'][-1]!r}"


def test_eval_set_reports_each_set_and_a_custom_metric(booster):
    rows, labels = table()
    matrix = DMatrix(rows, labels)
    line = booster.eval_set([(matrix, "a"), (matrix, "b")], 7, lambda found, _: ("n", len(found)))
    round_mark, *fields = line.split("\t")
    scores = {name: float(value) for name, value in (field.split(":") for field in fields)}
    rmse = pytest.approx(np.sqrt(np.mean((booster.predict(rows) - labels) ** 2)))
    assert (round_mark, scores) == ("[7]", {"a-rmse": rmse, "a-n": 300, "b-rmse": rmse, "b-n": 300})


def test_the_best_round_predicts_by_default(booster, rows):
    every_round = booster.predict(rows)
    assert not hasattr(booster, "best_iteration")
    booster.best_iteration = 1
    for kind in KINDS:
        expected = booster[:2].predict(rows, **{kind: True})
        np.testing.assert_array_equal(booster.predict(rows, **{kind: True}), expected)
    np.testing.assert_array_equal(booster.inplace_predict(rows), booster[:2].predict(rows))
    np.testing.assert_array_equal(booster.predict(rows, iteration_range=(0, 5)), every_round)


@pytest.mark.parametrize("rounds", [(0, 6), (3, 2), (-1, 2), (0, 2.5), 3, (1, 2, 3)])
def test_a_bad_iteration_range_is_an_error(booster, rows, rounds):
    with pytest.raises(ValueError, match="iteration_range"):
        booster.predict(rows, iteration_range=rounds)


def test_slices_add_up(rows):
    booster = trained_for("multi:softprob")
    intercepts = booster.model.intercepts
    parts = [part.predict(rows, output_margin=True) - intercepts for part in booster]
    for chosen in (slice(1, 4), slice(None, None, 2), slice(-2, None)):
        found = booster[chosen].predict(rows, output_margin=True)
        np.testing.assert_allclose(found, sum(parts[chosen]) + intercepts, atol=1e-12)
    np.testing.assert_array_equal(
        booster[1:4].predict(rows), booster.predict(rows, iteration_range=(1, 4))
    )
    for past_the_end in (5, -6, slice(0, 6)):
        with pytest.raises(IndexError, match="5 rounds"):
            booster[past_the_end]


def test_a_model_trained_with_a_base_margin_demands_one(rows):
    labels, margin = table()[1], np.linspace(0, 1, len(rows))
    matrix = DMatrix(rows, labels, base_margin=margin)
    booster = gpuboost.train({"device": "cpu"}, matrix, 2)
    without = booster.inplace_predict(rows, base_margin=np.zeros(len(rows)))
    np.testing.assert_allclose(booster.predict(matrix), without + margin)
    assert without.mean() == pytest.approx((labels - margin).mean(), abs=0.02)
    for kind in ("training", "pred_contribs"):
        with pytest.raises(ValueError, match="trained with a base_margin"):
            booster.predict(rows, **{kind: True})
    for wrong in (margin[:-1], np.stack([margin, margin], axis=1)):
        with pytest.raises(ValueError, match="base_margin"):
            booster.inplace_predict(rows, base_margin=wrong)


def test_a_base_margin_may_be_flat_for_several_outputs(rows):
    booster = trained_for("multi:softprob")
    margin = np.random.default_rng(0).normal(size=(len(rows), 3))
    np.testing.assert_array_equal(
        booster.inplace_predict(rows, base_margin=margin.ravel()),
        booster.inplace_predict(rows, base_margin=margin),
    )


def test_another_marker_for_missing(booster, rows):
    marked = np.nan_to_num(rows, nan=-999)
    np.testing.assert_array_equal(
        booster.inplace_predict(marked, missing=-999), booster.predict(rows)
    )


def test_columns_are_taken_by_position_only_on_request(booster, rows):
    expected = booster.predict(rows)
    booster.feature_names = list("abcd")
    renamed = pd.DataFrame(rows, columns=list("wxyz"))
    with pytest.raises(ValueError, match="'a'"):
        booster.predict(renamed)
    np.testing.assert_array_equal(booster.predict(renamed, validate_features=False), expected)
    with pytest.raises(ValueError, match="feature_names"):
        booster.feature_names = ["a", "b"]


def test_attributes_are_saved_and_copies_are_independent(booster):
    booster.set_attr(note="x", count=3, best_iteration="2", best_score=0.5)
    for twin in (booster.copy(), copy.deepcopy(booster), Booster(model_file=booster.save_raw())):
        assert twin.attributes() == {
            "note": "x",
            "count": "3",
            "best_iteration": "2",
            "best_score": "0.5",
        }
        twin.set_attr(note=None, best_iteration=None)
        assert (twin.attr("note"), booster.attr("note"), booster.best_iteration) == (None, "x", 2)
    with pytest.raises(ValueError, match="5 rounds"):
        booster.best_iteration = 5


def test_parameters_round_trip_and_cannot_break_the_model(booster):
    booster.set_param({"eta": 0.05, "nthread": 3})
    other = Booster()
    other.load_config(booster.save_config())
    assert other.params == booster.params
    with pytest.raises(ValueError, match="3 outputs"):
        booster.set_param({"objective": "multi:softprob", "num_class": 3})
    with pytest.raises(ValueError, match="no model yet"):
        other.predict(np.zeros((1, 4)))


def test_round_by_round_training_equals_train(booster):
    params, rows, fields = task("reg:squarederror")
    matrix = DMatrix(rows, **fields)
    by_update, by_boost = (Booster({**params, "device": "cpu"}, [matrix]) for _ in range(2))
    for iteration in range(5):
        by_update.update(matrix, iteration)
        gradients = by_boost.predict(matrix, output_margin=True) - fields["label"]
        by_boost.boost(matrix, iteration, grad=gradients, hess=np.ones(len(rows)))
    assert by_update.save_raw() == booster.save_raw()
    np.testing.assert_array_equal(by_boost.predict(rows), booster.predict(rows))


def test_the_histogram_of_thresholds_counts_every_split(booster):
    histogram = booster.get_split_value_histogram("f0", bins=3)
    assert len(histogram) <= 3
    assert histogram["Count"].sum() == booster.get_fscore()["f0"]


def test_a_gpu_models_pickle_predicts_without_cupy(booster, rows, tmp_path):
    expected = repr(booster.predict(rows[:1]).item())
    booster.set_param("device", "cuda")
    (tmp_path / "pickle").write_bytes(pickle.dumps((booster, np.tile(rows, (20, 1)))))
    script = """
import pickle, sys
booster, rows = pickle.load(open(sys.argv[1], "rb"))
print(repr(booster.predict(rows)[0].item()))
print(*{"cupy", "sklearn", "pandas", "matplotlib", "scipy"} & set(sys.modules))
"""
    command = [sys.executable, "-c", script, tmp_path / "pickle"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert printed.split() == [expected]


def test_a_gpu_that_is_not_there_is_an_error_even_for_one_row(booster, rows, emulator):
    booster.set_param("device", "cuda:7")
    with pytest.raises(ValueError, match="cuda:7"):
        booster.predict(rows[:1])


def test_threads_share_a_booster(booster, rows):
    ranges = [(begin, end) for end in range(1, 6) for begin in range(end)] * 4
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda rounds: booster.predict(rows, iteration_range=rounds), ranges))
    for rounds, predictions in zip(ranges, found, strict=True):
        np.testing.assert_array_equal(predictions, booster[slice(*rounds)].predict(rows))
