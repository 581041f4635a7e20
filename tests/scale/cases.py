"""One awkward table and one fit, whose bits no layout or cluster may change."""

import numpy as np
import pandas as pd

import gpuboost

PARAMS = {
    "objective": "binary:logistic",
    "eval_metric": ["auc", "logloss"],
    "max_depth": 3,
    "max_bin": 32,
    "subsample": 0.7,
    "colsample_bynode": 0.8,
    "seed": 5,
    "nthread": 1,
    "verbosity": 0,
}


def awkward_frame(rows, seed=0):
    """Features, labels and weights, sorted so that no part of the rows is like the whole."""
    random = np.random.default_rng(seed)
    numbers = random.normal(size=(rows, 3)).astype(np.float32)
    numbers[:, 0].sort()
    colour, town = random.integers(0, 6, rows), np.sort(random.integers(0, 300, rows))
    signal = 2 * numbers[:, 0] + numbers[:, 1] + (colour % 2) + np.sin(town)
    labels = (signal + random.normal(size=rows) > 0.5) * 1.0
    numbers[:, 1:][random.random((rows, 2)) < 0.15] = np.nan
    frame = pd.DataFrame(numbers, columns=["rising", "gappy", "noise"])
    frame["steps"] = np.arange(rows) * 7 // rows
    frame["colour"] = np.array(["red", "green", "blue", "teal", "grey", None], object)[colour]
    frame["town"] = [f"town {number}" for number in town]
    weights = random.exponential(size=rows) * (random.random(rows) > 0.05)
    return frame, labels, weights


def run(dtrain, dvalid, rounds=3, **params):
    """The model's file and every score."""
    log = {}
    evals = [(dtrain, "train"), (dvalid, "valid")]
    booster = gpuboost.train(
        {**PARAMS, **params}, dtrain, rounds, evals, evals_result=log, verbose_eval=False
    )
    return bytes(booster.save_raw()), log


def matrix(table):
    frame, labels, weights = table
    return gpuboost.DMatrix(frame, labels, weight=weights)


class Batches(gpuboost.DataIter):
    def __init__(self, table, bounds):
        super().__init__()
        self.table, self.bounds = table, bounds

    def reset(self):
        self.runs = map(slice, self.bounds, self.bounds[1:])

    def next(self, input_data):
        if (rows := next(self.runs, None)) is None:
            return False
        features, labels, weights = self.table
        input_data(data=features[rows], label=labels[rows], weight=weights[rows])
        return True
