"""Held-out log loss or RMSE on real tables, beside XGBoost, LightGBM and CatBoost.

Under `equal`, every library has a learning rate of 0.1 and stops early: 70% of the rows train, 15%
stop and 15% score. Under `defaults`, nothing is set: 70% train and 30% score. The peers are told
which columns are categories; gpuboost gets the frame as it is.
"""

import argparse
import json
import os
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bench.tables import LISTS, TABLES, Part, load

PROTOCOLS = {"equal": (0.7, 0.15), "defaults": (0.7,)}  # the shares that are not scored
EQUAL = {"n_estimators": 1000, "learning_rate": 0.1, "early_stopping_rounds": 30}
COVERAGE = 0.9

Results = dict[str, dict[str, dict[str, dict[str, float]]]]  # by protocol, table and library


@dataclass(frozen=True)
class Problem:
    task: str
    parts: list[Part]  # training, validation if the fit stops early, and test
    threads: int

    @property
    def texts(self) -> list[str]:
        return [name for name, t in self.parts[0][0].dtypes.items() if t.kind not in "biufmM"]

    @property
    def stops_early(self) -> bool:
        return len(self.parts) == 3

    def recoded(self, recode: Callable[[Any], Any]) -> "Problem":
        """With `recode` applied to each text column."""
        parts = [(x.assign(**{n: recode(x[n]) for n in self.texts}), y) for x, y in self.parts]
        return replace(self, parts=parts)

    def with_categories(self) -> "Problem":
        def cast(column: Any) -> Any:
            seen = sorted(self.parts[0][0][column.name].dropna().unique())
            return pd.Categorical(column.where(column.isin(seen)), seen)

        return self.recoded(cast)

    def estimator(self, library: str, prefix: str, **settings: Any) -> Any:
        kind = "Regressor" if self.task == "regression" else "Classifier"
        settings |= EQUAL if self.stops_early else {}
        return getattr(import_module(library), prefix + kind)(**settings)

    def loss(self, model: Any) -> float:
        frame, labels = self.parts[-1]
        if self.task == "regression":
            return float(np.sqrt(np.mean((model.predict(frame) - labels) ** 2)))
        of_true_class = model.predict_proba(frame)[np.arange(len(labels)), labels]
        return float(-np.mean(np.log(of_true_class.astype(float))))


def like_xgboost(library: str, problem: Problem) -> float:
    model = problem.estimator(library, "XGB", enable_categorical=True, n_jobs=problem.threads)
    model.fit(*problem.parts[0], eval_set=problem.parts[1:-1] or None, verbose=False)
    return problem.loss(model)


def lightgbm(problem: Problem) -> float:
    problem = problem.with_categories()
    model = problem.estimator("lightgbm", "LGBM", n_jobs=problem.threads, verbose=-1)
    frame, labels = problem.parts[1]
    validation = {"eval_X": frame, "eval_y": labels} if problem.stops_early else {}
    return problem.loss(model.fit(*problem.parts[0], **validation))


def catboost(problem: Problem) -> float:
    problem = problem.recoded(lambda column: column.fillna(""))
    quiet = {"allow_writing_files": False, "verbose": False}
    model = problem.estimator("catboost", "CatBoost", thread_count=problem.threads, **quiet)
    model.fit(*problem.parts[0], cat_features=problem.texts, eval_set=problem.parts[1:-1] or None)
    return problem.loss(model)


def auto(problem: Problem, **settings: Any) -> dict[str, float]:
    """It holds out rows for itself, so it trains on all that are not scored."""
    frames, labels = zip(*problem.parts[:-1], strict=True)
    problem = replace(problem, parts=[(pd.concat(frames), np.hstack(labels)), problem.parts[-1]])
    model = problem.estimator("gpuboost", "Auto", n_jobs=problem.threads, verbosity=0, **settings)
    model.fit(*problem.parts[0])
    found = {"loss": problem.loss(model), "cv_score": model.cv_score_}
    if problem.task == "regression":
        frame, truth = problem.parts[-1]
        low, high = model.predict_interval(frame, COVERAGE).T
        found["coverage"] = float(np.mean((low <= truth) & (truth <= high)))
    return found | {"trees": model.get_booster().model.forest.tree_count}


# A contender is a function from a problem to its held-out loss, or to that among other figures.
OURS = {
    "gpuboost": partial(like_xgboost, "gpuboost"),
    "Auto": auto,
    "Auto-1000": partial(auto, max_trees=1000),
}
PEERS = {
    "XGBoost": lambda problem: like_xgboost("xgboost", problem.with_categories()),
    "LightGBM": lightgbm,
    "CatBoost": catboost,
}
CONTENDERS = OURS | PEERS


def read_results(path: Path) -> Results:
    return json.loads(path.read_text()) if path.exists() else {}


def scores(protocol: str, table: str, options: argparse.Namespace) -> dict[str, float]:
    """Each library's loss, as a geometric mean over the splits."""
    splits = [split_scores(protocol, table, seed, options) for seed in range(options.splits)]
    return dict(pd.DataFrame(splits).dropna(axis=1).apply(statistics.geometric_mean))


def split_scores(
    protocol: str, table: str, seed: int, options: argparse.Namespace
) -> dict[str, float]:
    """A peer's loss is taken from the file if it is there; ours never is."""
    split = f"{table}/{seed}" if seed else table
    found = read_results(options.json).get(protocol, {}).get(split, {})
    if due := [name for name in options.libraries if name in OURS or name not in found]:
        parts = load(table, seed, shares=PROTOCOLS[protocol])
    for name in due:
        began = time.process_time()
        loss = CONTENDERS[name](Problem(TABLES[table].task, parts, options.threads))
        figures = loss if isinstance(loss, dict) else {"loss": loss}
        found[name] = {**figures, "cpu_seconds": round(time.process_time() - began, 1)}
        print(protocol, split, name, found[name], flush=True)
        results = read_results(options.json)  # again, as another run may share the file
        results.setdefault(protocol, {}).setdefault(split, {})[name] = found[name]
        draft = options.json.with_suffix(f".{os.getpid()}")
        draft.write_text(json.dumps(results, indent=1) + "\n")
        draft.replace(options.json)
    shown = [name for name in CONTENDERS if name in options.libraries or name in PEERS]
    return {name: found[name]["loss"] for name in shown if name in found}


def render(protocol: str, losses: dict[str, dict[str, float]]) -> str:
    """Each loss, with its ratio to the best peer's (`equal`) or to CatBoost's (`defaults`)."""
    frame = pd.DataFrame.from_dict(losses, orient="index")
    against = list(PEERS) if protocol == "equal" else ["CatBoost"]
    ratios = frame.div(frame.reindex(columns=against).min(axis=1, skipna=False), axis=0)
    cells = frame.map("{:.5g}".format) + ratios.map(" ({:.3f})".format)
    cells.loc["Geometric mean"] = ratios.apply(statistics.geometric_mean).map("{:.3f}".format)
    lines = [["Table", *frame], ["---"] * (frame.shape[1] + 1), *cells.itertuples()]
    title = (
        f"{protocol}: the loss, and its ratio to {'the best peer' if against[1:] else 'CatBoost'}"
    )
    return "\n".join([f"\n{title}\n", *(f"| {' | '.join(line)} |" for line in lines)])


def render_claims(by_table: dict[str, dict[str, float]]) -> str:
    """How an automatic fit's own score and intervals fared on the held-out rows."""
    frame = pd.DataFrame.from_dict(by_table, orient="index")
    frame["ratio"] = frame["cv_score"] / frame["loss"]
    frame = frame.reindex(columns=["ratio", "coverage", "trees", "cpu_seconds"]).astype(float)
    means = frame.mean()
    means["ratio"] = statistics.geometric_mean(frame["ratio"])
    frame.loc["Mean"] = means
    lines = [
        f"| Table | cv_score_ over the loss | A {COVERAGE:.0%} interval covers | Trees | CPU s |",
        "| --- " * 5 + "|",
    ]
    for table, ratio, coverage, trees, seconds in frame.itertuples():
        covered = "" if np.isnan(coverage) else f"{coverage:.1%}"
        lines.append(f"| {table} | {ratio:.3f} | {covered} | {trees:,.0f} | {seconds:.0f} |")
    return "\n".join(["", *lines])


def draw_chart(losses: dict[str, dict[str, float]], path: Path) -> None:
    """A dot for each table and a bar for their geometric mean, by library, over CatBoost's loss."""
    from matplotlib.figure import Figure

    frame = pd.DataFrame.from_dict(losses, orient="index")
    ratios = frame.div(frame["CatBoost"], axis=0).drop(columns="CatBoost")
    figure = Figure(figsize=(8, 3), dpi=130, layout="constrained")
    axes = figure.subplots()
    for place, (name, column) in enumerate(ratios.items()):
        color, mean = "#1f6f43" if name in OURS else "#666666", statistics.geometric_mean(column)
        axes.plot(column, np.full(len(column), place), "o", color=color, alpha=0.35)
        axes.vlines(mean, place - 0.25, place + 0.25, color=color, linewidth=3)
        axes.text(mean, place - 0.3, f"{mean:.3f}", ha="center", backgroundcolor="white")
    axes.axvline(1, color="#444444", linewidth=1, linestyle="--", zorder=0)
    axes.set_xscale("log")
    low, high = axes.get_xlim()
    ticks = [tick for tick in (0.5, 0.8, 0.9, 1, 1.2, 1.5, 2, 3, 5) if low < tick < high]
    axes.set_xticks(ticks, map(str, ticks))
    axes.minorticks_off()
    axes.set(yticks=range(ratios.shape[1]), yticklabels=ratios, ylim=(ratios.shape[1] - 0.5, -0.7))
    axes.set_xlabel(f"Held-out loss over CatBoost's on {len(frame)} tables; lower is better")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add, names = parser.add_argument, [*LISTS, *TABLES]
    add("--tables", nargs="+", default=["design"], choices=names, metavar="NAME", help=str(names))
    add("--protocols", nargs="+", choices=PROTOCOLS, default=list(PROTOCOLS))
    add("--libraries", nargs="+", choices=CONTENDERS, default=["gpuboost", *PEERS])
    add("--splits", type=int, default=1, help="random splits of each table")
    add("--threads", type=int, default=-1, help="by default every core")
    add("--json", type=Path, default=Path("accuracy.json"), help="peers found there are not rerun")
    add("--chart", type=Path, help="a picture of the last protocol's results")
    options = parser.parse_args(arguments)
    tables = [table for name in options.tables for table in LISTS.get(name, [name])]
    for protocol in options.protocols:
        losses = {table: scores(protocol, table, options) for table in tables}
        print(render(protocol, losses))
        if options.chart:
            draw_chart(losses, options.chart)
        if "Auto" in options.libraries:
            results = read_results(options.json)[protocol]
            print(render_claims({table: results[table]["Auto"] for table in tables}))


if __name__ == "__main__":
    main()
