"""Each objective's held-out loss on real tables, beside XGBoost's and LightGBM's.

Run `python -m bench.objectives`. All three libraries get the same float32 matrix, in which
categories are codes, and every loss is computed here from their predictions.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import lightgbm
import numpy as np
import pandas as pd
import xgboost
from numpy.typing import NDArray

import gpuboost
from bench.losses import LOSSES, QUANTILES, held_out_loss
from bench.tables import labelled, read

Floats = NDArray[np.float64]

ROUNDS = 200
SHARED = {"learning_rate": 0.1, "max_depth": 6, "reg_lambda": 1.0, "nthread": 1}
LIGHTGBM = {"num_leaves": 64, "verbosity": -1}
HELD_OUT = 0.25


@dataclass(frozen=True)
class Table:
    features: NDArray[np.float32]
    labels: Floats
    queries: NDArray[np.int64] | None = None  # sorted
    offsets: Floats | None = None

    def take(self, rows: NDArray[np.bool_]) -> "Table":
        parts = (None if part is None else part[rows] for part in (self.queries, self.offsets))
        return Table(self.features[rows], self.labels[rows], *parts)

    def split(self, seed: int) -> tuple["Table", "Table"]:
        units = np.arange(len(self.labels)) if self.queries is None else self.queries
        held_out = (np.random.default_rng(seed).random(units.max() + 1) < HELD_OUT)[units]
        return self.take(~held_out), self.take(held_out)


def matrix_of(frame: pd.DataFrame) -> NDArray[np.float32]:
    texts = frame.select_dtypes(exclude=["number", "bool"])
    codes = {name: column.astype("category").cat.codes for name, column in texts.items()}
    return np.asarray(frame.assign(**codes), np.float32)


def flights() -> Table:
    frame, labels = labelled("flights")
    return Table(matrix_of(frame.select_dtypes("number")), labels.astype(float))


def diamonds(target: str = "price", numeric: bool = False) -> Table:
    frame = read("ggplot2", "diamonds")
    features = (frame.select_dtypes("number") if numeric else frame).drop(columns=target)
    return Table(matrix_of(features), matrix_of(frame[[target]])[:, 0].astype(float))


def votes() -> Table:
    frame = read("stevedata", "TV16").dropna(subset="votetrump")
    return Table(matrix_of(frame.drop(columns=["uid", "votetrump"])), frame.votetrump.to_numpy())


def lectures() -> Table:
    frame = read("lme4", "InstEval")
    return Table(matrix_of(frame.drop(columns="y")), frame.y.to_numpy(float))


def murders() -> Table:
    frame = read("wooldridge", "countymurders")
    features = matrix_of(frame.drop(columns=frame.filter(regex="murd|rate|arrest").columns))
    return Table(features, frame.murders.to_numpy(float), offsets=np.log(frame.popul.to_numpy()))


def movies() -> Table:
    frame = read("dslabs", "movielens").sort_values("userId", kind="stable")
    frame = frame.assign(ratings=frame.groupby("movieId").rating.transform("size"))
    features = frame[["movieId", "year", "timestamp", "ratings"]]
    features = pd.concat([features, frame.genres.str.get_dummies("|")], axis=1)
    return Table(matrix_of(features), np.ceil(frame.rating.to_numpy()), frame.userId.to_numpy())


@dataclass(frozen=True)
class Task:
    objective: str
    table_name: str
    load: Callable[[], Table]
    lightgbm: str | None  # its name for the objective, if it has it
    settings: dict[str, object] = field(default_factory=dict)


ALPHAS: dict[str, object] = {"quantile_alpha": QUANTILES}
CUTS: dict[str, object] = {"num_class": 5}
TASKS = [
    Task("reg:squarederror", "diamonds, numeric", partial(diamonds, numeric=True), "l2"),
    Task("reg:squarederror", "InstEval", lectures, "l2"),
    Task("binary:logistic", "flights, numeric", flights, "binary"),
    Task("binary:logistic", "TV16", votes, "binary"),
    Task("reg:logistic", "TV16", votes, "cross_entropy"),
    Task("multi:softprob", "diamonds, cut", partial(diamonds, "cut"), "multiclass", CUTS),
    Task("reg:absoluteerror", "diamonds", diamonds, "l1"),
    Task("reg:absoluteerror", "InstEval", lectures, "l1"),
    Task("reg:quantileerror", "diamonds", diamonds, "quantile", ALPHAS),
    Task("reg:quantileerror", "InstEval", lectures, "quantile", ALPHAS),
    Task("reg:pseudohubererror", "InstEval", lectures, None),
    Task("reg:pseudohubererror", "diamonds", diamonds, None),
    Task("reg:squaredlogerror", "InstEval", lectures, None),
    Task("reg:squaredlogerror", "diamonds", diamonds, None),
    Task("reg:gamma", "diamonds", diamonds, "gamma"),
    Task("count:poisson", "countymurders", murders, "poisson"),
    Task("reg:tweedie", "countymurders", murders, "tweedie"),
    Task("rank:ndcg", "movielens", movies, "lambdarank"),
    Task("rank:pairwise", "movielens", movies, None),
]


def peer_offsets(train: Table, table: Table) -> Floats | None:
    """The peers fit no intercept on top of an exposure, so they are given the overall rate."""
    if train.offsets is None:
        return None
    return table.offsets + np.log(train.labels.sum() / np.exp(train.offsets).sum())


def with_gpuboost(task: Task, train: Table, test: Table, device: str) -> Floats:
    settings = {"objective": task.objective, "device": device, **SHARED, **task.settings}
    matrix = gpuboost.DMatrix(
        train.features, train.labels, qid=train.queries, base_margin=train.offsets
    )
    booster = gpuboost.train(settings, matrix, ROUNDS)
    return booster.inplace_predict(test.features, base_margin=test.offsets)


def with_xgboost(task: Task, train: Table, test: Table) -> Floats:
    settings = {"objective": task.objective, **SHARED, **task.settings}
    offsets = peer_offsets(train, train)
    matrix = xgboost.DMatrix(train.features, train.labels, qid=train.queries, base_margin=offsets)
    booster = xgboost.train(settings, matrix, ROUNDS)
    return booster.inplace_predict(test.features, base_margin=peer_offsets(train, test))


def with_lightgbm(task: Task, train: Table, test: Table) -> Floats:
    def predict(settings: dict[str, object]) -> Floats:
        groups = None if train.queries is None else np.unique(train.queries, return_counts=True)[1]
        offsets = peer_offsets(train, train)
        matrix = lightgbm.Dataset(train.features, train.labels, group=groups, init_score=offsets)
        settings = {"objective": task.lightgbm, **SHARED, **LIGHTGBM, **settings}
        predictions = np.asarray(lightgbm.train(settings, matrix, ROUNDS).predict(test.features))
        return predictions if offsets is None else predictions * np.exp(peer_offsets(train, test))

    if task.lightgbm == "quantile":  # one fit for each, sorted as the other two libraries do
        return np.sort(np.column_stack([predict({"alpha": alpha}) for alpha in QUANTILES]))
    return predict(task.settings)


def mean_loss(task: Task, fit: Callable[[Task, Table, Table], Floats], split_count: int) -> float:
    losses = [
        held_out_loss(task.objective, test.labels, fit(task, train, test), test.queries)
        for train, test in map(task.load().split, range(split_count))
    ]
    return float(np.mean(losses))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--splits", type=int, default=3, help="random splits to average over")
    parser.add_argument("--only", default="", help="keep objectives whose name contains this")
    options = parser.parse_args()
    print("| Objective | Table | Loss | gpuboost | XGBoost | LightGBM | Against XGBoost |")
    print("|---|---|---|--:|--:|--:|--:|")
    for task in (task for task in TASKS if options.only in task.objective):
        ours = mean_loss(task, partial(with_gpuboost, device=options.device), options.splits)
        theirs = mean_loss(task, with_xgboost, options.splits)
        third = f"{mean_loss(task, with_lightgbm, options.splits):.5g}" if task.lightgbm else ""
        loss = LOSSES[task.objective][0]
        cells = f"`{task.objective}`", task.table_name, loss, f"{ours:.5g}", f"{theirs:.5g}"
        print("|", " | ".join([*cells, third, f"{ours / theirs - 1:+.1%}"]), "|", flush=True)


if __name__ == "__main__":
    main()
