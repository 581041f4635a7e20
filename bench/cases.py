"""The rows of the benchmark, in the order that they run: what matters most comes first."""

from dataclasses import replace
from functools import partial

from bench import habits, jobs, searches, shapes
from bench.contender import Case
from bench.jobs import fit
from bench.losses import QUANTILES
from bench.shapes import Shape

TALL = Shape(10_000_000, 28)
WIDE = Shape(1_000_000, 500, "regression")
SMALL = Shape(100_000, 50)
PLAIN = Shape(2_000_000, 28)
NUMBERS = replace(PLAIN, task="regression")
FRAME = replace(PLAIN, container="frame")
CATEGORIES = replace(FRAME, rows=3_000_000, categories=(3, 5, 12, 12, 50, 50, 200, 1000))
TEXT = Shape(30_000, 30, container="text", categories=(4, 30, 300))
WORDS = Shape(200_000, 30_000, container="sparse", entries=60)
MIXED = Shape(10**6, 16, "regression", container="text", categories=(4, 30, 300, 10_000))

LOSSGUIDE = {"grow_policy": "lossguide", "max_leaves": 64, "max_depth": 0}
PINBALL = {"objective": "reg:quantileerror", "quantile_alpha": QUANTILES}
EXPECTILES = {"objective": "reg:expectileerror", "expectile_alpha": QUANTILES}
AFT = {"objective": "survival:aft", "base_score": 1}  # XGBoost fits no intercept
FOREST = {"num_parallel_tree": 100, "eta": 1, "subsample": 0.8, "colsample_bynode": 0.8}
BY_GRADIENT = {"sampling_method": "gradient_based", "subsample": 0.2}
GROUPED = {"interaction_constraints": "[[0,1,2,3],[4,5,6,7,8,9]]"}

FIVE_SHAPES = [
    Case("tall", fit, TALL),
    Case("deep", fit, TALL, {"max_depth": 10}),
    Case("wide", fit, WIDE),
    Case("small", fit, SMALL),
    Case("classes", fit, Shape(580_000, 54, "classes", 7, shapes.mostly_flags)),
]


def from_numpy(case: Case) -> Case:
    return replace(case, name=f"{case.name}-numpy", shape=replace(case.shape, container="numpy"))


def under_limit(case: Case, layout: str) -> Case:
    job = partial(jobs.limited_fit, layout=layout)
    return replace(from_numpy(case), name=f"{case.name}-{layout}", job=job, rounds=10, peer=None)


GROUPS = {
    "shapes": FIVE_SHAPES,
    "jobs": [
        Case("search", searches.search, TEXT),
        Case("update-loop", jobs.update_loop, Shape(1_000_000, 30)),
        Case("first-prediction", jobs.first_prediction, PLAIN, {"max_depth": 10}),
        Case("custom-objective", jobs.custom_objective, NUMBERS),
        Case("categories", fit, CATEGORIES),
        Case("small-lossguide", fit, Shape(50_000, 30), LOSSGUIDE | {"max_leaves": 31}),
        Case("save-ubj", partial(jobs.save_and_load, suffix="ubj"), SMALL, {"max_depth": 8}, 1000),
        Case("words", jobs.bare_fit, WORDS),
    ],
    "habits": [
        Case("scored-update-loop", habits.scored_update_loop, Shape(1_000_000, 30)),
        Case("boost-loop", habits.boost_loop, Shape(1_000_000, 30, "regression")),
        Case("schedule", habits.scheduled_fit, SMALL),
        Case("watched", habits.watched_fit, SMALL),
        Case("tuning-loop", habits.tuning_loop, SMALL),
        Case("loaded-prediction", habits.loaded_prediction, PLAIN, {"max_depth": 10}),
    ],
    "features": [
        Case("sampling", fit, TALL, {"subsample": 0.5, "colsample_bytree": 0.5}),
        Case("lossguide", fit, TALL, LOSSGUIDE),
        Case("auc", jobs.scored_fit, TALL, {"eval_metric": "auc"}),
        Case("ranking", fit, Shape(2_000_000, 50, "ranking")),
        Case("quantiles", fit, Shape(2_000_000, 50, "regression"), PINBALL),
        Case("cv", jobs.cross_validate, SMALL, {"eval_metric": "logloss"}),
        Case("shap", partial(jobs.explain, flag="pred_contribs"), SMALL),
        Case("interactions", partial(jobs.explain, flag="pred_interactions", share=0.1), SMALL),
    ],
    "ensembles": [
        Case("forest", jobs.bare_fit, SMALL, FOREST, rounds=1),
        Case("forest-tall", jobs.bare_fit, PLAIN, FOREST, rounds=1),
        Case("dropout", jobs.bare_fit, PLAIN, {"rate_drop": 0.1}),
        Case("by-gradient", jobs.bare_fit, PLAIN, BY_GRADIENT),
        Case("feature-weights", jobs.feature_weighted_fit, PLAIN, {"colsample_bynode": 0.5}),
        Case("refresh", jobs.refresh, PLAIN),
    ],
    # No tuning choice may be made on these: they check that the choices carry over.
    "untuned": [
        Case("narrow", fit, Shape(30_000_000, 7, "regression"), {"max_depth": 8}),
        Case("missing", fit, Shape(3_000_000, 120, columns=shapes.skewed_and_missing)),
        Case("counts", fit, Shape(5_000_000, 40, "counts", 1, shapes.few_valued), {"max_depth": 7}),
        Case("broad", fit, Shape(50_000, 2_000), {"max_depth": 5}),
        Case("many-classes", fit, Shape(200_000, 100, "classes", 20), {"max_depth": 5}),
        Case("tiny", fit, Shape(10_000, 20, "regression"), {"max_depth": 4}),
    ],
    "start": [
        Case("empty-cache", partial(jobs.first_fit, cached=False), SMALL, warm_up=False),
        Case("warm-cache", partial(jobs.first_fit, cached=True), SMALL, warm_up=False),
    ],
    "numpy": [from_numpy(case) for case in FIVE_SHAPES],
    "layouts": [
        under_limit(case, layout)
        for case in (FIVE_SHAPES[0], FIVE_SHAPES[2])
        for layout in ("fast", "tight", "halfway", "paged")
    ],
    "tables": [
        Case("normal", fit, PLAIN),
        Case("skewed", fit, replace(NUMBERS, columns=shapes.skewed)),
        Case("few-valued", fit, replace(PLAIN, columns=shapes.few_valued)),
        Case("mostly-missing", fit, replace(PLAIN, features=50, columns=shapes.mostly_missing)),
        Case("5-columns", fit, replace(PLAIN, features=5)),
        Case("50-classes", fit, Shape(200_000, 10, "classes", 50)),
        Case("depth-14", fit, PLAIN, {"max_depth": 14}),
        Case("sparse", fit, replace(PLAIN, features=100, container="sparse", entries=2)),
    ],
    "parameters": [
        Case("subsample", jobs.bare_fit, PLAIN, {"subsample": 0.5}),
        Case("colsample_bytree", jobs.bare_fit, PLAIN, {"colsample_bytree": 0.5}),
        Case("colsample_bynode", jobs.bare_fit, PLAIN, {"colsample_bynode": 0.5}),
        Case("monotone", jobs.bare_fit, FRAME, {"monotone_constraints": {"x0": 1, "x1": -1}}),
        Case("interaction-groups", jobs.bare_fit, PLAIN, GROUPED),
        Case("max_bin-1024", jobs.bare_fit, PLAIN, {"max_bin": 1024}),
        Case("poisson", jobs.bare_fit, replace(PLAIN, task="counts")),
        Case("hinge", jobs.bare_fit, PLAIN, {"objective": "binary:hinge"}),
        Case("expectiles", jobs.bare_fit, NUMBERS, EXPECTILES),
        Case("map", jobs.fit_to_hits, replace(PLAIN, task="ranking"), {"objective": "rank:map"}),
        Case("cox", jobs.bare_fit, replace(PLAIN, task="times")),
        Case("aft", jobs.bounded_fit, replace(PLAIN, task="times"), AFT),
        Case("weights", jobs.weighted_fit, PLAIN),
    ],
    "interfaces": [
        Case("estimator", jobs.estimator_fit, replace(PLAIN, container="numpy")),
        Case("estimator-frame", jobs.estimator_fit, FRAME),
        Case("bin-frame", jobs.bare_fit, MIXED, {"max_depth": 1}, rounds=1),
        Case("one-row", jobs.one_row, replace(PLAIN, rows=1000, container="numpy")),
        Case("one-row-frame", jobs.one_row, replace(FRAME, rows=1000)),
        Case("leaves", partial(jobs.explain, flag="pred_leaf"), SMALL),
        Case("save-json", partial(jobs.save_and_load, suffix="json"), SMALL),
        Case("streaming", jobs.streamed_fit, TALL, rounds=5, streamed=True),
        Case("command", jobs.command, FRAME, peer_job=jobs.script),
        Case("dask", jobs.dask_fit, replace(PLAIN, container="numpy"), warm_up=False),
    ],
    "auto": [
        Case("auto", searches.auto, Shape(30_000, 20, container="frame"), peer=None),
        Case("auto-tall", searches.auto, Shape(1_000_000, 50, container="frame"), peer=None),
    ],
    # Last, as XGBoost takes minutes over them.
    "batches": [
        Case("cv_many", searches.cv_many, Shape(30_000, 30), rounds=200),
        Case("cv_many-small", searches.cv_many, Shape(2_000, 30), rounds=200),
        Case("cv_many-tall", searches.cv_many, Shape(1_000_000, 30), rounds=200),
    ],
}
CASES = {case.name: case for group in GROUPS.values() for case in group}
GROUP_OF = {case.name: name for name, group in GROUPS.items() for case in group}
