import gc

import numpy as np
import pytest
from sklearn.metrics import root_mean_squared_error

import gpuboost as xgb
from gpuboost.boosting.trainer import Trainer

SHALLOW = {"max_depth": 3}
SAMPLED = {"max_depth": 3, "subsample": 0.7, "colsample_bytree": 0.8, "colsample_bynode": 0.7}


def test_scores_are_those_of_each_rounds_predictions(dtrain, dvalid, device):
    history = {"stale": {}}
    evals = [(dtrain, "train"), (dvalid, "held-out")]
    booster = xgb.train(SHALLOW | {"device": device}, dtrain, 5, evals, evals_result=history)
    assert list(history) == ["train", "held-out"]
    for matrix, name in evals:
        predictions = [booster.predict(matrix, iteration_range=(0, end)) for end in range(1, 6)]
        truth = [root_mean_squared_error(matrix.get_label(), each) for each in predictions]
        assert history[name]["rmse"] == pytest.approx(truth)


def test_early_stopping_and_printing_match_xgboosts(table, capsys):
    X, y = table
    outcomes = []
    for library in (xgb, pytest.importorskip("xgboost")):
        evals = [(library.DMatrix(X[300:], y[300:]), "valid")]
        booster = library.train(
            SHALLOW,
            library.DMatrix(X[:300], y[:300]),
            100,
            evals=evals,
            early_stopping_rounds=3,
            verbose_eval=4,
        )
        lines = [line[:-2] for line in capsys.readouterr().out.splitlines()]
        outcomes.append((booster.best_iteration, booster.num_boosted_rounds(), lines[:3]))
    assert outcomes[0] == outcomes[1]


def test_ten_rounds_saved_loaded_and_ten_more_are_twenty(dtrain, device, tmp_path):
    params = SAMPLED | {"seed": 7, "device": device}
    whole = xgb.train(params, dtrain, 20).save_raw()
    half = xgb.train(params, dtrain, 10)
    half.save_model(tmp_path / "half.json")
    assert xgb.train(params, dtrain, 10, xgb_model=tmp_path / "half.json").save_raw() == whole
    assert xgb.train({}, dtrain, 10, xgb_model=half).save_raw() == whole
    assert half.num_boosted_rounds() == 10


def test_continuing_forgets_the_best_round_and_counts_from_the_start(dtrain, dvalid):
    evals = [(dvalid, "valid")]
    stopped = xgb.train(SHALLOW, dtrain, 100, evals, early_stopping_rounds=2)
    assert not hasattr(xgb.train({}, dtrain, 1, xgb_model=stopped), "best_iteration")
    start = xgb.train(SHALLOW, dtrain, 2)
    resumed = xgb.train({}, dtrain, 100, evals, early_stopping_rounds=2, xgb_model=start)
    assert resumed.save_raw() == stopped.save_raw()


def test_no_rounds_give_the_intercept(dtrain):
    predictions = xgb.train({}, dtrain, 0).predict(dtrain)
    assert predictions == pytest.approx(np.full(300, dtrain.get_label().mean()))


def test_custom_metric_sees_predictions_and_steers_early_stopping(table, device):
    X, y = table
    dtrain, dvalid = xgb.DMatrix(X[:300], y[:300] > 5), xgb.DMatrix(X[300:], y[300:] > 5)

    def fit_score(probabilities, matrix):
        return [("fit_score", -np.mean((probabilities - matrix.get_label()) ** 2))]

    history = {}
    booster = xgb.train(
        SHALLOW | {"objective": "binary:logistic", "device": device},
        dtrain,
        50,
        [(dvalid, "valid")],
        custom_metric=fit_score,
        early_stopping_rounds=2,
        evals_result=history,
    )
    assert list(history["valid"]) == ["logloss", "fit_score"]
    assert booster.best_iteration == np.argmax(history["valid"]["fit_score"]) > 0
    assert booster.best_score == pytest.approx(fit_score(booster.predict(dvalid), dvalid)[0][1])


def test_custom_objective_gives_the_built_in_model(dtrain):
    def squared(margins, matrix):
        return margins - matrix.get_label(), np.ones_like(margins)

    params = SHALLOW | {"base_score": 0.5}
    custom = xgb.train(params, dtrain, 3, obj=squared).predict(dtrain)
    assert custom == pytest.approx(xgb.train(params, dtrain, 3).predict(dtrain))


def test_trainer_runs_ahead_wastes_no_round_and_builds_one_model(dtrain, dvalid, monkeypatch):
    limits, grown, models = [], [], []
    advance, model = Trainer.advance, Trainer.model

    def counted_advance(self, limit):
        limits.append(limit)
        count, scores = advance(self, limit)
        grown.extend(range(count))
        return count, scores

    monkeypatch.setattr(Trainer, "advance", counted_advance)
    monkeypatch.setattr(Trainer, "model", lambda *given: models.append(given[1:]) or model(*given))
    booster = xgb.train(SHALLOW, dtrain, 500, [(dvalid, "valid")], early_stopping_rounds=7)
    assert max(limits) == 7
    assert len(grown) == booster.num_boosted_rounds() == booster.best_iteration + 8
    assert [given for given in models if given] == [(len(grown), 0, 0)]


@pytest.mark.parametrize("failure", [KeyboardInterrupt, RuntimeError])
@pytest.mark.parametrize("interface", ["train", "cv", "estimator"])
def test_an_interrupted_fit_frees_the_device(table, emulator, failure, interface):
    class Interrupt(xgb.callback.TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            assert emulator.counters.live_bytes > 0
            raise failure

    params = SHALLOW | {"device": "cuda"}
    with pytest.raises(failure):
        if interface == "estimator":
            xgb.XGBRegressor(**params, callbacks=[Interrupt()]).fit(*table)
        else:
            getattr(xgb, interface)(params, xgb.DMatrix(*table), 50, callbacks=[Interrupt()])
    gc.collect()
    assert emulator.counters.live_bytes == 0


def test_a_kept_traceback_of_ctrl_c_holds_no_device_memory(table, emulator, monkeypatch):
    def interrupted(runner):
        raise KeyboardInterrupt

    monkeypatch.setattr("gpuboost.boosting.round.Round.fetch", interrupted)
    with pytest.raises(KeyboardInterrupt) as kept:
        xgb.XGBRegressor(**SHALLOW, device="cuda").fit(*table, X_val=table[0] + 1, y_val=table[1])
    assert kept.tb is not None
    assert emulator.counters.live_bytes == 0


def test_a_long_fit_shows_a_bar_on_a_terminal_only(dtrain, monkeypatch, capsys):
    monkeypatch.setattr("gpuboost.training.progress.PATIENCE_SECONDS", 0)
    xgb.train(SHALLOW, dtrain, 3)
    assert capsys.readouterr().err == ""
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    xgb.train(SHALLOW | {"verbosity": 0}, dtrain, 3)
    with xgb.config_context(verbosity=0):
        xgb.train(SHALLOW, dtrain, 3)
    assert capsys.readouterr().err == ""
    xgb.train(SHALLOW, dtrain, 3)
    assert "/3" in capsys.readouterr().err


def test_mistaken_arguments_are_named(table, dtrain, dvalid):
    with pytest.raises(TypeError, match="dtrain must be a gpuboost DMatrix"):
        xgb.train({}, table[0])
    with pytest.raises(TypeError, match="list of pairs"):
        xgb.train({}, dtrain, evals=[dvalid])
    with pytest.raises(ValueError, match="different names"):
        xgb.train({}, dtrain, evals=[(dtrain, "a"), (dvalid, "a")])
    with pytest.raises(ValueError, match="pass evals"):
        xgb.train({}, dtrain, early_stopping_rounds=3)
    with pytest.raises(ValueError, match="num_boost_round must be at least 0"):
        xgb.train({}, dtrain, -1)
    with pytest.raises(TypeError, match="not a TrainingCallback"):
        xgb.train({}, dtrain, callbacks=[print])
