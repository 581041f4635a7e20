import pickle

import numpy as np
import pytest

import gpuboost as xgb
from gpuboost import callback

SHALLOW = {"max_depth": 3}


def test_a_callback_sees_the_model_of_each_round_and_can_stop(dtrain, dvalid, device):
    class Watch(callback.TrainingCallback):
        def before_training(self, model):
            self.seen = []
            return model

        def after_iteration(self, model, epoch, evals_log):
            assert isinstance(model, xgb.Booster)
            assert len(evals_log["valid"]["rmse"]) == model.num_boosted_rounds() == epoch + 1
            self.seen.append(model.predict(dvalid))
            model.set_attr(last=epoch)
            return epoch == 2

    watch = Watch()
    params = SHALLOW | {"device": device}
    booster = xgb.train(params, dtrain, 10, [(dvalid, "valid")], callbacks=[watch])
    assert (booster.num_boosted_rounds(), booster.attr("last")) == (3, "2")
    for end, seen in enumerate(watch.seen, start=1):
        assert np.array_equal(seen, booster.predict(dvalid, iteration_range=(0, end)))


def test_early_stopping_watches_what_it_is_told_and_can_be_reused(dtrain, dvalid):
    stopping = callback.EarlyStopping(
        rounds=3, data_name="valid", metric_name="mae", save_best=True
    )
    params = SHALLOW | {"eval_metric": ["mae", "rmse"]}
    for _ in range(2):
        history = {}
        evals = [(dvalid, "valid"), (dtrain, "train")]
        booster = xgb.train(params, dtrain, 99, evals, callbacks=[stopping], evals_result=history)
        scores = history["valid"]["mae"]
        assert booster.num_boosted_rounds() - 1 == np.argmin(scores) == len(scores) - 4
        assert booster.best_score == min(scores)


def test_min_delta_and_a_mistyped_metric(dtrain):
    evals = [(dtrain, "train")]
    demanding = callback.EarlyStopping(rounds=2, min_delta=100)
    assert xgb.train(SHALLOW, dtrain, 20, evals, callbacks=[demanding]).best_iteration == 0
    with pytest.raises(ValueError, match="Did you mean 'rmse'"):
        xgb.train(
            {}, dtrain, 5, evals, callbacks=[callback.EarlyStopping(rounds=2, metric_name="rms")]
        )


def test_a_rising_metric_is_maximised(table):
    dtrain = xgb.DMatrix(table[0], table[1] > 5)
    params = SHALLOW | {"objective": "binary:logistic", "eval_metric": "auc"}
    booster = xgb.train(params, dtrain, 6, [(dtrain, "train")], early_stopping_rounds=2)
    assert booster.best_iteration == 5


def test_monitor_prints_each_period_and_the_last_round(dtrain):
    lines = []
    monitor = callback.EvaluationMonitor(period=3, logger=lines.append)
    xgb.train(SHALLOW, dtrain, 5, [(dtrain, "train")], verbose_eval=False, callbacks=[monitor])
    assert [line.split(":")[0] for line in lines] == [f"[{n}]\ttrain-rmse" for n in (0, 3, 4)]


@pytest.mark.parametrize("as_pickle", [False, True])
def test_a_checkpoint_resumes_to_the_same_bits(dtrain, tmp_path, as_pickle):
    params = SHALLOW | {"subsample": 0.7}
    saver = callback.TrainingCheckPoint(tmp_path / "new", interval=3, as_pickle=as_pickle)
    whole = xgb.train(params, dtrain, 8, callbacks=[saver])
    paths = sorted((tmp_path / "new").iterdir())
    assert [path.stem for path in paths] == ["model_3", "model_6"]
    start = pickle.loads(paths[0].read_bytes()) if as_pickle else paths[0]
    assert not as_pickle or type(start) is xgb.Booster
    assert xgb.train(params, dtrain, 4, xgb_model=start).save_raw() == whole.save_raw()


@pytest.mark.parametrize(
    ("scheduler", "name", "values"),
    [
        (callback.LearningRateScheduler, "eta", [0.9, 0.1, 0.5]),
        (callback.GammaScheduler, "gamma", [500, 0, 100]),
        (callback.LambdaScheduler, "lambda", [100, 0, 10]),
    ],
)
def test_a_schedule_gives_each_round_its_value(dtrain, device, scheduler, name, values):
    by_hand = None
    for value in values:
        by_hand = xgb.train(SHALLOW | {name: value, "device": "cpu"}, dtrain, 1, xgb_model=by_hand)
    for schedule in (values, lambda epoch: values[epoch]):
        scheduled = xgb.train(
            SHALLOW | {"device": device}, dtrain, 3, callbacks=[scheduler(schedule)]
        )
        assert scheduled.save_raw() == by_hand.save_raw()


def test_a_short_or_negative_schedule_is_an_error(dtrain):
    with pytest.raises(ValueError, match="only 1 values"):
        xgb.train({}, dtrain, 2, callbacks=[callback.GammaScheduler([1])])
    with pytest.raises(ValueError, match="learning_rate must be 0 or more"):
        xgb.train({}, dtrain, 2, callbacks=[callback.LearningRateScheduler(lambda epoch: -1)])


def test_a_subclass_of_a_built_in_callback_may_change_parameters(dtrain):
    class Freeze(callback.EvaluationMonitor):
        def after_iteration(self, model, epoch, evals_log):
            if epoch == 1:
                model.set_param("eta", 0)

    frozen = xgb.train(SHALLOW, dtrain, 6, callbacks=[Freeze()])
    assert np.array_equal(frozen.predict(dtrain), xgb.train(SHALLOW, dtrain, 2).predict(dtrain))


def test_optuna_prunes_a_poor_trial(dtrain, dvalid):
    optuna = pytest.importorskip("optuna")

    def objective(trial):
        pruning = callback.OptunaPruning(trial, "valid-rmse")
        params = SHALLOW | {"eta": [0.5, 0.001][trial.number]}
        xgb.train(params, dtrain, 5, [(dvalid, "valid")], callbacks=[pruning])
        return trial.number

    study = optuna.create_study(pruner=optuna.pruners.MedianPruner(n_startup_trials=1))
    study.optimize(objective, n_trials=2)
    assert [trial.state.name for trial in study.trials] == ["COMPLETE", "PRUNED"]
    assert [len(trial.intermediate_values) for trial in study.trials] == [5, 1]
