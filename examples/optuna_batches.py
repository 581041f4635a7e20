"""Optuna suggests candidates a batch at a time, and `cv_many` trains each batch together."""

import optuna
from sklearn.datasets import load_diabetes

import gpuboost

BATCHES, BATCH_SIZE = 2, 6  # on a GPU, try batches of 32 or 64


def suggest(trial):
    return {
        "max_depth": trial.suggest_int("max_depth", 1, 3),
        "learning_rate": trial.suggest_float("learning_rate", 0.1, 0.5, log=True),
        "subsample": trial.suggest_float("subsample", 0.5, 1),
        "reg_lambda": trial.suggest_float("reg_lambda", 0.1, 30, log=True),
    }


dtrain = gpuboost.DMatrix(*load_diabetes(return_X_y=True))
# With constant_liar, the trials of one batch keep away from each other.
sampler = optuna.samplers.TPESampler(seed=0, constant_liar=True, n_startup_trials=BATCH_SIZE)
study = optuna.create_study(direction="minimize", sampler=sampler)

for _ in range(BATCHES):
    trials = [study.ask() for _ in range(BATCH_SIZE)]
    candidates = [suggest(trial) for trial in trials]
    histories = gpuboost.cv_many(
        candidates, dtrain, 100, nfold=3, early_stopping_rounds=3, eval_train_metric=False
    )
    for trial, history in zip(trials, histories, strict=True):
        trial.set_user_attr("rounds", len(history))
        study.tell(trial, history["test-rmse-mean"].iloc[-1])

best = study.best_trial
print(f"RMSE {best.value:.1f} after {best.user_attrs['rounds']} rounds with {best.params}")
booster = gpuboost.train(best.params, dtrain, best.user_attrs["rounds"])
