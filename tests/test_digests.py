"""Every machine and backend grows these models, bit for bit.

After a change that is meant to alter trained models, `python -m tests.test_digests` writes the new
digests. The tables use only arithmetic and a frozen generator, so they are the same everywhere.
"""

import hashlib
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import gpuboost

PINNED = Path(__file__).with_name("digests.json")
ROWS, ROUNDS = 400, 3
NODE_FIELDS = [
    "left",
    "feature",
    "missing_left",
    "threshold",
    "gradient",
    "hessian",
    "weight",
    "value",
    "gain",
]

random = np.random.RandomState(0)
X = random.random_sample((ROWS, 6)) * 4 - 2
IDS = random.randint(0, 40, ROWS)
REAL = X[:, 0] + X[:, 1] * X[:, 2] + IDS % 3 + random.random_sample(ROWS)
POSITIVE = REAL * REAL + 0.5
BINARY, GRADE = REAL > 1.5, np.digitize(REAL, [0.5, 2.5])
WEIGHT = random.random_sample(ROWS) * 3
X[random.random_sample(X.shape) < 0.1] = np.nan
FRAME = pd.DataFrame(
    {
        "number": X[:, 0],
        "few": [f"c{each % 6}" for each in IDS],
        "many": [f"c{each}" for each in IDS],
        "ordered": pd.Categorical(np.digitize(X[:, 1], [-1, 0, 1]), ordered=True),
        "day": (18_000 + np.arange(ROWS) * 7 % 90).astype("datetime64[D]"),
    }
)
QUERIES = {"qid": np.arange(ROWS) // 20}
BOUNDS = {
    "label_lower_bound": POSITIVE * np.resize([1, 1, 0, 0.5], ROWS),
    "label_upper_bound": POSITIVE * np.resize([1, np.inf, 1, 1], ROWS),
}
SAMPLED = {"subsample": 0.7, "colsample_bytree": 0.9, "colsample_bylevel": 0.9, "seed": 5}
CLASSES = {"objective": "multi:softprob", "num_class": 3}

# Parameters, features, labels and the matrix's other arguments.
CASES = {
    "squared": ({}, X, REAL, {}),
    "weighted": ({"reg_alpha": 0.5, "gamma": 1, "max_bin": 16}, X, REAL, {"weight": WEIGHT}),
    "sampled": ({**SAMPLED, "colsample_bynode": 0.7}, X, REAL, {}),
    "lossguide": ({"grow_policy": "lossguide", "max_leaves": 7, "max_bin": 512}, X, REAL, {}),
    "monotone": ({"monotone_constraints": [1, -1, 0, 0, 0, 0]}, X, REAL, {}),
    "interactions": ({"interaction_constraints": [[0, 1], [2, 3]]}, X, REAL, {}),
    "two-targets": ({}, X, np.stack([REAL, POSITIVE], axis=1), {}),
    "sparse": ({}, scipy.sparse.csr_array(np.where(X > 1, X, 0)), REAL, {}),
    "logistic": ({"objective": "binary:logistic", "eval_metric": "auc"}, X, BINARY, {}),
    "softmax": ({**CLASSES, **SAMPLED}, X, GRADE, {}),
    "poisson": ({"objective": "count:poisson"}, FRAME, POSITIVE, {"base_margin": WEIGHT}),
    "gamma": ({"objective": "reg:gamma"}, X, POSITIVE, {}),
    "tweedie": ({"objective": "reg:tweedie"}, X, POSITIVE * BINARY, {}),
    "huber": ({"objective": "reg:pseudohubererror"}, X, POSITIVE, {}),
    "squared-log": ({"objective": "reg:squaredlogerror"}, X, POSITIVE, {}),
    "absolute": ({"objective": "reg:absoluteerror"}, X, REAL, {}),
    "quantiles": ({"objective": "reg:quantileerror", "quantile_alpha": [0.2, 0.8]}, X, REAL, {}),
    "expectiles": ({"objective": "reg:expectileerror", "expectile_alpha": [0.2, 0.8]}, X, REAL, {}),
    "hinge": ({"objective": "binary:hinge"}, X, BINARY, {}),
    "map": ({"objective": "rank:map", "eval_metric": "pre@5"}, X, BINARY, QUERIES),
    "cox": ({"objective": "survival:cox"}, FRAME, np.where(WEIGHT > 1, POSITIVE, -POSITIVE), {}),
    **{
        f"aft-{noise}": (
            {"objective": "survival:aft", "aft_loss_distribution": noise},
            table,
            None,
            BOUNDS,
        )
        for noise, table in [("normal", FRAME), ("logistic", X), ("extreme", X)]
    },
    "ndcg": ({"objective": "rank:ndcg"}, FRAME, GRADE, QUERIES),
    "pairwise": ({"objective": "rank:pairwise"}, X, GRADE, QUERIES),
    "categories": ({}, FRAME, REAL, {}),
    "categories-of-classes": (CLASSES, FRAME, GRADE, {}),
    "extra-trees": ({"extra_trees": True}, FRAME, REAL, {}),
    "counted": ({"min_child_samples": 20, "path_smooth": 15}, FRAME, REAL, {"weight": WEIGHT}),
    "forest": ({**CLASSES, **SAMPLED, "num_parallel_tree": 2}, X, GRADE, {}),
    "dropout": ({"rate_drop": 0.6, "sample_type": "weighted"}, FRAME, REAL, {}),
    "by-gradient": ({**SAMPLED, "sampling_method": "gradient_based"}, X, REAL, {"weight": WEIGHT}),
    "feature-weights": ({"colsample_bynode": 0.5}, X, REAL, {"feature_weights": WEIGHT[:6]}),
    "refreshed": ({}, FRAME, REAL, {}),
    "smooth-refit": ({"objective": "reg:absoluteerror", "path_smooth": 15}, X, REAL, {}),
}
CROSS_VALIDATED = ("logistic", "absolute", "categories-of-classes", "cox", "aft-normal")


def digest(name, device):
    """Of the trees, their scores and their margins, and not of how a file holds them."""
    params, features, labels, row_info = CASES[name]
    params = {"max_depth": 4, "device": device, **params}
    data, history = gpuboost.DMatrix(features, labels, **row_info), {}
    shown = {"evals": [(data, "train")], "evals_result": history, "verbose_eval": False}
    boosters = [gpuboost.train(params, data, ROUNDS, **shown)]
    arrays = list(history["train"].values())
    if name == "refreshed":
        update = {"process_type": "update", "updater": "refresh,prune", "gamma": 2}
        new_rows = gpuboost.DMatrix(features, POSITIVE, weight=WEIGHT)
        boosters.append(gpuboost.train(update, new_rows, ROUNDS, xgb_model=boosters[0]))
    if name in CROSS_VALIDATED:
        folds = gpuboost.cv(params, data, ROUNDS, return_details=True)
        boosters += folds.models
        arrays.append(folds.history.filter(like="mean"))
    for booster in boosters:
        arrays += [booster.model.forest.nodes[field] for field in NODE_FIELDS]
        arrays.append(booster.predict(data, output_margin=True))
    numbers = np.concatenate([np.asarray(array, float).ravel() for array in arrays])
    return hashlib.sha256(" ".join(map(float.hex, numbers.tolist())).encode()).hexdigest()[:16]


@pytest.mark.parametrize("name", CASES)
def test_a_model_has_its_pinned_bits(name, device):
    assert digest(name, device) == json.loads(PINNED.read_text())[name]


if __name__ == "__main__":
    PINNED.write_text(json.dumps({name: digest(name, "cpu") for name in CASES}, indent=2) + "\n")
