"""Small fits that between them launch every kernel, each compared with the CPU's bits.

This is the program that compute-sanitizer watches.
"""

import argparse
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import scipy.sparse

import gpuboost
from bench.machine import Gpu, Machine, open_machine
from bench.shapes import Table
from gpuboost.backends.select import select_backend

ROWS, FEATURES, ROUNDS = 600, 37, 2


@dataclass(frozen=True)
class SmallFit:
    params: dict[str, Any]
    classes: int = 0  # 0 for real labels
    matrix: dict[str, Any] = field(default_factory=dict)
    container: str = "cupy"
    dtype: type = np.float32
    features: int = FEATURES
    explained: bool = False
    refreshed: bool = False
    has_copies: bool = False  # of its rows
    objective: Callable[[Any, Any], Any] | None = None


WEIGHTED = {"weight": np.geomspace(1e-3, 1e6, ROWS)}  # wide enough to overflow the int32 cells
QUERIES = {"qid": np.maximum(np.arange(ROWS) // 50, 7)}  # one long query, and several short ones
OFFSETS = {"base_margin": np.linspace(-1, 1, 3 * ROWS).reshape(3, ROWS).T}
TIMES = np.geomspace(0.01, 100, ROWS)
BOUNDS = {
    "label_lower_bound": TIMES * np.resize([1, 1, 0, 0.5], ROWS),
    "label_upper_bound": TIMES * np.resize([1, np.inf, 1, 1], ROWS),
}
CATEGORIES = {"feature_types": ["c", "c", *["q"] * (FEATURES - 2)], "enable_categorical": True}

FITS = {
    "regression": SmallFit({}, explained=True),
    "weighted": SmallFit({"max_delta_step": 1}, matrix=WEIGHTED, container="numpy", dtype=float),
    "sampled": SmallFit(
        {
            "objective": "binary:logistic",
            "eval_metric": ["auc", "aucpr"],
            "subsample": 0.7,
            "colsample_bynode": 0.5,
        },
        classes=2,
    ),
    "softmax": SmallFit({"objective": "multi:softprob", "num_class": 3}, 3, OFFSETS),
    "narrow": SmallFit({"min_child_samples": 5}, matrix=WEIGHTED, features=7),
    "half-tile": SmallFit({}, features=13),
    "huber": SmallFit({"objective": "reg:pseudohubererror"}),
    "custom": SmallFit({}, objective=lambda margins, _: (margins - np.arange(ROWS), np.ones(ROWS))),
    "lossguide": SmallFit({"grow_policy": "lossguide", "max_leaves": 6, "max_bin": 512}),
    "quantiles": SmallFit({"objective": "reg:quantileerror", "quantile_alpha": [0.2, 0.8]}),
    "expectiles": SmallFit({"objective": "reg:expectileerror", "expectile_alpha": [0.2, 0.8]}),
    "hinge": SmallFit({"objective": "binary:hinge"}, classes=2),
    "precision": SmallFit({"objective": "rank:map", "eval_metric": ["pre@5"]}, 2, QUERIES),
    "cox": SmallFit({"objective": "survival:cox"}, matrix=WEIGHTED),
    "aft": SmallFit({"objective": "survival:aft"}, matrix=BOUNDS),
    "ranking": SmallFit({"objective": "rank:ndcg", "eval_metric": ["ndcg@5"]}, 4, QUERIES),
    "pairs": SmallFit({"objective": "rank:pairwise", "lambdarank_pair_method": "mean"}, 2, QUERIES),
    "regularised": SmallFit(
        {"extra_trees": True, "min_child_samples": 20, "path_smooth": 10, "max_delta_step": 1},
        matrix={**CATEGORIES, **WEIGHTED},
        container="numpy",
    ),
    "copies": SmallFit({}, matrix=CATEGORIES, has_copies=True),
    "sparse": SmallFit({}, container="sparse"),
    "sparse-counted": SmallFit({"min_child_samples": 5}, matrix=WEIGHTED, container="sparse"),
    "forest": SmallFit(
        {"num_parallel_tree": 2, "subsample": 0.7, "objective": "reg:absoluteerror"}
    ),
    "dropout": SmallFit({"rate_drop": 1}),
    "drawn-by-weight": SmallFit(
        {"sampling_method": "gradient_based", "subsample": 0.4, "colsample_bynode": 0.3},
        matrix={**WEIGHTED, "feature_weights": np.arange(FEATURES)},
    ),
    "refreshed": SmallFit({}, matrix=WEIGHTED, refreshed=True),
    "categories": SmallFit({}, matrix=CATEGORIES, container="numpy", explained=True),
}


def make_table(fit: SmallFit) -> Table:
    random = np.random.default_rng(0)
    features = random.normal(size=(ROWS, fit.features))
    features[:, 0], features[:, 1] = random.integers(6, size=ROWS), random.integers(300, size=ROWS)
    labels = features[:, 0] % 2 + features[:, 2] * features[:, -1] + random.normal(size=ROWS)
    if fit.classes:
        labels = labels.argsort().argsort() * fit.classes // ROWS
    features[random.random(features.shape) < 0.05] = np.nan
    if fit.has_copies:
        features[-50:], labels[-50:] = features[:50], labels[:50]
    if fit.container == "sparse":  # enough rare columns, of two heights, for each kind of scan
        rare = [random.normal(size=(ROWS, 1100)) for _ in range(2)]
        features = np.hstack([features, rare[0] * (rare[0] > 2), rare[1] > 2.5])
    return Table(features.astype(fit.dtype), labels.astype(np.float32))


def outcome(fit: SmallFit, machine: Machine) -> list[bytes]:
    """The model, its scores and its predictions."""
    table = machine.place(make_table(fit), fit.container)
    if fit.container == "sparse":
        table = Table(scipy.sparse.csr_array(table.features), table.labels)
    matrix = gpuboost.DMatrix(table.features, table.labels, **fit.matrix)
    scored = gpuboost.DMatrix(table.features, table.labels, **fit.matrix)
    params, scores = {"max_depth": 4, **fit.params, "device": machine.device}, {}
    options = {"obj": fit.objective, "evals_result": scores, "verbose_eval": False}
    booster = gpuboost.train(params, matrix, ROUNDS, [(scored, "scored")], **options)
    if fit.refreshed:
        update = {"process_type": "update", "updater": "refresh", "eta": 1}
        booster = gpuboost.train(update, scored, ROUNDS, xgb_model=booster)
    rows = machine.place(make_table(fit), "cupy").features  # a few host rows would stay on the CPU
    predictions = booster.inplace_predict(rows, base_margin=fit.matrix.get("base_margin"))
    arrays = [predictions, booster.predict(rows, pred_leaf=True)]
    if fit.container == "sparse":  # SHAP is work enough to take host rows to the GPU
        arrays.append(booster.predict(table.features, pred_contribs=True))
    if fit.explained:
        arrays.append(booster.predict(rows[:40], pred_contribs=True))
        arrays.append(booster.predict(rows[:3], pred_interactions=True))
    on_host = [array if isinstance(array, np.ndarray) else array.get() for array in arrays]
    return [bytes(booster.save_raw()), repr(scores).encode(), *(a.tobytes() for a in on_host)]


def allocate_singly(machine: Gpu) -> None:
    """Bypass the pool, inside whose slabs memcheck could not see an overrun."""

    def allocate(nbytes: int) -> tuple[int, object]:
        memory = machine.cupy.cuda.Memory(nbytes)
        return memory.ptr, memory

    select_backend(machine.device, 0).device.driver.allocate = allocate


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", help="cuda, cuda:N or emulator")
    parser.add_argument("--fits", nargs="+", choices=FITS, default=list(FITS))
    options = parser.parse_args(arguments)
    machine = open_machine(options.device)
    if isinstance(machine, Gpu):
        allocate_singly(machine)
    failures = 0
    for name in options.fits:
        same = outcome(FITS[name], machine) == outcome(FITS[name], Machine())
        print(f"{name}: {'the same bits as' if same else 'DIFFERS from'} the CPU", flush=True)
        failures += not same
    return failures


if __name__ == "__main__":
    sys.exit(main())
