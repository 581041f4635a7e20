"""`Booster.update` in a loop: the model of `train`, at the cost of one round a call."""

import gc
import pickle
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import gpuboost
from gpuboost.backends import idle_fits
from gpuboost.boosting import grown, open_fit
from tests.boosting.fits import table

X, Y = table(0, 120, 3, missing=0.1)
CPU = {"device": "cpu", "max_depth": 2, "subsample": 0.8}
CUDA = CPU | {"device": "cuda"}


@pytest.fixture
def openings(monkeypatch):
    made, trainer = [], open_fit.Trainer
    monkeypatch.setattr(open_fit, "Trainer", lambda *given: made.append(1) or trainer(*given))
    return made


def with_categories(rows):
    codes = np.random.default_rng(len(rows)).integers(0, 40, len(rows))
    return pd.DataFrame({"x": rows[:, 0], "c": pd.Categorical(codes)})


def squared_error(margins, matrix):
    return margins - matrix.get_label(), np.ones_like(margins)


@pytest.mark.parametrize("form", [np.asarray, with_categories])
def test_a_scripts_loop_gives_what_train_does_and_opens_twice(device, form, openings):
    params = CPU | {"device": device, "objective": "binary:logistic"}
    training, held_out = (gpuboost.DMatrix(form(X[s:]), Y[s:] > 0) for s in (0, 70))
    unlabelled, sets = gpuboost.DMatrix(form(X[:9])), [(training, "a"), (held_out, "b")]
    booster, seen = gpuboost.Booster(params, [training]), []

    def look(model):
        values = [model.predict(each).tobytes() for each in (training, held_out, unlabelled)]
        return model.eval_set(sets), values

    for iteration in range(4):
        booster.update(training, iteration)
        booster.predict(training, output_margin=True)[:] = 0  # the caller's own array
        seen.append(look(booster))
    assert len(openings) == 2
    whole = gpuboost.train(params, training, 4)
    assert seen == [look(whole[:rounds]) for rounds in range(1, 5)]
    assert booster.save_raw() == whole.save_raw()


@pytest.mark.parametrize(
    "params",
    [
        {"num_parallel_tree": 2},
        {"booster": "dart", "rate_drop": 0.5},
        {"objective": "reg:quantileerror", "quantile_alpha": [0.2, 0.8]},
    ],
)
def test_other_kinds_of_round_are_kept_as_they_are_predicted(params):
    matrices = gpuboost.DMatrix(X, Y), gpuboost.DMatrix(X[:30])
    booster = gpuboost.Booster(CPU | params)
    for iteration in range(6):
        booster.update(matrices[0], iteration)
        for each in matrices:
            np.testing.assert_array_equal(booster.predict(each), booster.copy().predict(each))
    assert booster.save_raw() == gpuboost.train(CPU | params, matrices[0], 6).save_raw()


CHANGES = {
    "labels": lambda booster, matrix: matrix.set_label(-Y),
    "weights": lambda booster, matrix: matrix.set_weight(np.abs(Y)),
    "margins": lambda booster, matrix: matrix.set_base_margin(Y / 2),
    "rate": lambda booster, matrix: booster.set_param("eta", 0.9),
    "depth": lambda booster, matrix: booster.set_param("max_depth", 1),
    "loss": lambda booster, matrix: booster.set_param("objective", "reg:absoluteerror"),
    "model": lambda booster, matrix: booster.load_model(booster[:1].save_raw()),
    "best": lambda booster, matrix: booster.set_attr(best_iteration=0, note="kept"),
    "closed": lambda booster, matrix: idle_fits.close_idle_fits(),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_no_change_goes_unseen(change):
    def run(between):
        booster, matrix, seen = gpuboost.Booster(CPU), gpuboost.DMatrix(X, Y), []
        for iteration in range(5):
            booster.update(matrix, iteration)
            if iteration == 2:
                change(booster, matrix)
            booster = between(booster)
            seen.append((booster.predict(matrix).tobytes(), booster.eval(matrix)))
        return seen, booster.save_raw()

    assert run(lambda booster: booster) == run(gpuboost.Booster.reset)


def test_matrices_with_bins_of_their_own_or_a_new_margin_are_predicted_rightly():
    booster, matrix = gpuboost.Booster(CPU), gpuboost.DMatrix(X, Y)
    for other in (gpuboost.DMatrix(X[:50]), gpuboost.QuantileDMatrix(X[:50], device="cpu")):
        for iteration in range(6):
            booster.update(matrix)
            if iteration == 3:
                other.set_base_margin(Y[:50])
            np.testing.assert_array_equal(booster.predict(other), booster.copy().predict(other))


def test_a_failed_round_loses_nothing():
    booster, matrix = gpuboost.Booster(CPU), gpuboost.DMatrix(X, Y)
    for iteration in range(4):
        booster.update(matrix, iteration, squared_error)
        if iteration == 2:
            with pytest.raises(ValueError, match="Round 3"):
                booster.update(matrix, 3, lambda margins, _: (margins * np.nan, margins))
    whole = gpuboost.train(CPU, matrix, 4, obj=squared_error)
    assert pickle.loads(pickle.dumps(booster)).save_raw() == whole.save_raw()


def test_a_call_costs_one_round_however_many_came_before(emulator, monkeypatch):
    training, held_out = gpuboost.DMatrix(X, Y), gpuboost.DMatrix(X[:50], Y[:50])
    booster, counters, costs = gpuboost.Booster(CUDA), emulator.counters, []
    for iteration in range(7):
        counters.reset()
        booster.set_param("eta", 0.3 / (1 + iteration))
        booster.update(training, iteration)
        booster.eval(held_out)
        costs.append((counters.launches, counters.synchronisations, counters.bytes_uploaded))
        if iteration == 2:  # from here on, no model is assembled
            monkeypatch.setattr(open_fit.OpenFit, "model", None)
    assert len(set(costs[4:])) == 1
    assert np.less_equal(costs[-1], (7 * 2 + 6, 3, 256)).all()


@pytest.mark.parametrize("dropped", ["booster", "matrix"])
def test_memory_goes_with_the_booster_or_the_matrix(emulator, dropped):
    gc.disable()
    try:
        held = {"booster": gpuboost.Booster(CUDA), "matrix": gpuboost.DMatrix(X, Y)}
        gpuboost.train(CUDA, held["matrix"], 1)
        of_matrix = emulator.counters.live_bytes
        for _ in range(2):
            held["booster"].update(held["matrix"], 0, squared_error)
        del held[dropped]
        assert emulator.counters.live_bytes == (of_matrix if dropped == "booster" else 0)
        assert dropped == "booster" or held["booster"].model.round_count == 2
    finally:
        gc.enable()


def test_an_idle_fit_makes_way_for_other_work(emulator):
    booster, matrix = gpuboost.Booster(CUDA), gpuboost.DMatrix(X, Y)
    booster.update(matrix)
    emulator.memory_cap = emulator.counters.live_bytes + (64 << 10)
    whole = gpuboost.train(CUDA, matrix, 2)
    booster.update(matrix)
    assert booster.save_raw() == whole.save_raw()


def test_threads_that_predict_between_rounds_collect_each_tree_once(monkeypatch):
    training, to_forest = gpuboost.DMatrix(X, Y), grown.to_forest
    whole, booster = gpuboost.train(CPU, training, 4), gpuboost.Booster(CPU, [training])
    for _ in range(3):
        booster.update(training)
    monkeypatch.setattr(grown, "to_forest", lambda *given: time.sleep(0.02) or to_forest(*given))
    with ThreadPoolExecutor(2) as pool:
        predictions = list(pool.map(booster.predict, [X, X]))
    np.testing.assert_array_equal(predictions, [whole[:3].predict(X)] * 2)
    booster.update(training)
    assert booster.save_raw() == whole.save_raw()


def test_a_copy_made_before_the_first_round_predicts_the_intercept():
    booster = gpuboost.Booster(CPU, [gpuboost.DMatrix(X, Y)])
    np.testing.assert_allclose(booster.copy().predict(X), Y.mean(), rtol=1e-6)
