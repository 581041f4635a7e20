"""The rows of the sweep: every feature and interface of the fallback, on many kinds of table."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from bench.cases import QUANTILES, Case
from bench.shapes import QUERY_ROWS, Floats, Shape, few_valued, mostly_flags

ROUNDS = 100
SIZES = (1_000, 100_000, 2_000_000)
MOST_CELLS = 200_000_000
# A longer fit is timed for fewer rounds, and its time for ROUNDS follows from theirs.
TIMED_CELL_ROUNDS = 300_000_000
BINS = 256


def skewed(normal: Floats, random: np.random.Generator) -> Floats:
    return np.exp(3 * normal)


def mostly_missing(normal: Floats, random: np.random.Generator) -> Floats:
    return np.where(random.random(normal.shape, np.float32) < 0.9, np.nan, normal)


def mostly_zero(normal: Floats, random: np.random.Generator) -> Floats:
    return normal * (normal > 2)


@dataclass(frozen=True)
class Trial:
    group: str
    case: Case
    job: str = "fit"  # a method of the interface's class in sweep_jobs.py
    interface: str = "native"
    container: str = "array"  # or "frame", "categories" (a frame with some) or "sparse"
    sizes: tuple[int, ...] = SIZES
    arguments: dict[str, Any] = field(default_factory=dict)  # of the job
    rounds: int = ROUNDS
    effort: float = 1  # a share of TIMED_CELL_ROUNDS

    @property
    def name(self) -> str:
        return self.case.name

    @property
    def outputs(self) -> int:
        return self.case.shape.classes * len(self.case.options.get("quantile_alpha", [0]))

    @property
    def timed_rounds(self) -> int:
        """Only `fit` is scaled up afterwards; the other jobs report what they did."""
        if self.group == "scaling":
            return self.rounds
        shape, params = self.case.shape, self.case.params
        scanned_bins = min(2 ** (params["max_depth"] or 6), shape.rows // 10) * BINS
        cells = (shape.rows + scanned_bins) * (shape.features + 8) * self.outputs
        cells *= self.arguments.get("nfold", 1)
        rounds = int(self.effort * TIMED_CELL_ROUNDS / cells)
        return self.rounds if rounds > self.rounds // 2 else min(max(rounds, 2), self.rounds)

    def sized(self, rows: int) -> "Trial":
        return replace(self, case=replace(self.case, shape=replace(self.case.shape, rows=rows)))

    def toy(self) -> "Trial":
        case = self.case.toy()
        if signs := case.options.get("monotone_constraints"):
            options = case.options | {"monotone_constraints": signs[: case.shape.features]}
            case = replace(case, options=options)
        return replace(self, case=case, rounds=2)


PLAIN = Shape(QUERY_ROWS, 28, "binary")
NUMBERS = replace(PLAIN, task="regression")
SMALLER = SIZES[:2]

TABLES = [
    Case("normal", PLAIN),
    Case("skewed", replace(NUMBERS, columns=skewed)),
    Case("few-valued", replace(PLAIN, columns=few_valued)),
    Case("mostly-missing", replace(PLAIN, features=50, columns=mostly_missing)),
    Case("flags", Shape(QUERY_ROWS, 54, "classes", 7, mostly_flags)),
    Case("5-columns", replace(PLAIN, features=5)),
    Case("2000-columns", replace(NUMBERS, features=2000)),
    Case("50-classes", Shape(QUERY_ROWS, 10, "classes", 50)),
    Case("depth-14", PLAIN, {"max_depth": 14}),
]
SPARSE = Case("sparse", replace(PLAIN, features=100, columns=mostly_zero))
OPTIONS = [
    Case("subsample", PLAIN, {"subsample": 0.5}),
    Case("colsample_bytree", PLAIN, {"colsample_bytree": 0.5}),
    Case("colsample_bynode", PLAIN, {"colsample_bynode": 0.5}),
    Case("lossguide", PLAIN, {"grow_policy": "lossguide", "max_leaves": 64, "max_depth": 0}),
    Case("monotone", PLAIN, {"monotone_constraints": (1, -1) + (0,) * 26}),
    Case("interaction-groups", PLAIN, {"interaction_constraints": "[[0,1,2,3],[4,5,6,7,8,9]]"}),
    Case("max_bin-1024", PLAIN, {"max_bin": 1024}),
    Case("poisson", replace(PLAIN, task="counts")),
    Case("quantiles", NUMBERS, QUANTILES),
    Case("ranking", replace(PLAIN, task="ranking")),
]


def _plain(name: str, **options: Any) -> Case:
    return Case(name, PLAIN, options)


TRIALS = [
    *(Trial("tables", case) for case in TABLES),
    Trial("tables", SPARSE, container="sparse"),
    Trial("tables", _plain("categories"), container="categories"),
    *(Trial("features", case) for case in OPTIONS),
    Trial("features", _plain("weights"), arguments={"weighted": True}),
    Trial("features", _plain("validation", eval_metric="auc"), arguments={"scored": True}),
    Trial("features", Case("custom-objective", NUMBERS), arguments={"custom": True}),
    Trial("features", _plain("cv"), "cv", sizes=SMALLER, arguments={"nfold": 3}),
    Trial("interfaces", _plain("estimator"), interface="estimator"),
    Trial("interfaces", _plain("estimator-frame"), interface="estimator", container="frame"),
    Trial("interfaces", _plain("command"), "train", "command", "frame"),
    Trial("interfaces", _plain("dask"), "train", "dask"),
    *(Trial("prediction", replace(c, name=f"predict-{c.name}"), "predict") for c in TABLES),
    Trial("prediction", replace(SPARSE, name="predict-sparse"), "predict", container="sparse"),
    Trial("prediction", _plain("predict-categories"), "predict", container="categories"),
    Trial("prediction", _plain("predict-estimator"), "predict", "estimator", "frame"),
    Trial("prediction", _plain("predict-command"), "predict", "command", "frame"),
    Trial("prediction", _plain("predict-dask"), "predict", "dask"),
    Trial("prediction", _plain("leaves"), "explain", sizes=SMALLER, arguments={"pred_leaf": True}),
    Trial("prediction", _plain("shap"), "explain", sizes=(1000,), arguments={"pred_contribs": 1}),
    Trial("calls", _plain("one-row"), "one_row", "estimator", sizes=(1000,)),
    Trial("calls", _plain("one-row-frame"), "one_row", "estimator", "frame", sizes=(1000,)),
    Trial("calls", _plain("save-and-load"), "save_and_load", sizes=(100_000,)),
    Trial("calls", _plain("import"), "import_library", sizes=(1000,)),
    Trial("scaling", _plain("base"), sizes=(100_000,), rounds=20),
    Trial("scaling", _plain("ten-times-rows"), sizes=(1_000_000,), rounds=20),
    Trial(
        "scaling",
        Case("ten-times-columns", replace(PLAIN, features=280)),
        sizes=(10**5,),
        rounds=20,
    ),
    Trial("scaling", _plain("ten-times-trees"), sizes=(100_000,), rounds=200),
    Trial("gpu-host", _plain("replayed-round"), "replayed_round", "gpu host", sizes=(1000,)),
    Trial("gpu-host", _plain("upload"), "prepare_upload", "gpu host", sizes=SIZES[2:]),
]
GROUPS = list(dict.fromkeys(trial.group for trial in TRIALS))
NAMES = [trial.name for trial in TRIALS]


def chosen_trials(names: list[str], skipped: list[str], sizes: list[int] | None) -> list[Trial]:
    """Those that `names` has and `skipped` lacks, by name, group or interface, at each size."""

    def is_in(trial: Trial, listed: list[str]) -> bool:
        return bool({trial.name, trial.group, trial.interface}.intersection(listed))

    return [
        trial.sized(rows)
        for trial in TRIALS
        if is_in(trial, names) and not is_in(trial, skipped)
        for rows in trial.sizes
        if (sizes is None or rows in sizes) and rows * trial.case.shape.features <= MOST_CELLS
    ]
