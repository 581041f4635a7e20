"""The rows of the benchmark."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

from bench.shapes import QUERY_ROWS, Shape, few_valued, mostly_flags, skewed_and_missing

OBJECTIVES = {
    "binary": "binary:logistic",
    "regression": "reg:squarederror",
    "counts": "count:poisson",
    "classes": "multi:softprob",
    "ranking": "rank:ndcg",
}
FEWEST_SCALED_ROWS = 10_000


@dataclass(frozen=True)
class Case:
    name: str
    shape: Shape
    options: dict[str, Any] = field(default_factory=dict)
    job: Literal["fit", "scored fit", "cv", "contributions", "interactions"] = "fit"

    @property
    def params(self) -> dict[str, Any]:
        params = {"objective": OBJECTIVES[self.shape.task], "max_depth": 6, "eta": 0.1}
        if self.shape.task == "classes":
            params["num_class"] = self.shape.classes
        return params | self.options

    def scaled(self, scale: float) -> "Case":
        rows = max(round(self.shape.rows * scale), min(self.shape.rows, FEWEST_SCALED_ROWS))
        return replace(self, shape=replace(self.shape, rows=rows - rows % QUERY_ROWS))

    def toy(self) -> "Case":
        shape = self.shape
        shape = replace(shape, rows=3 * QUERY_ROWS, features=12, classes=min(shape.classes, 3))
        return replace(self, shape=shape, options=self.options | {"max_depth": 3})


TALL = Shape(10_000_000, 28, "binary")
SMALL = Shape(100_000, 50, "binary")
QUANTILES = {"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.5, 0.9]}

GROUPS = {
    "shapes": [
        Case("tall", TALL),
        Case("deep", TALL, {"max_depth": 10}),
        Case("wide", Shape(1_000_000, 500, "regression")),
        Case("small", SMALL),
        Case("classes", Shape(580_000, 54, "classes", 7, mostly_flags)),
    ],
    "features": [
        Case("sampling", TALL, {"subsample": 0.5, "colsample_bytree": 0.5}),
        Case("lossguide", TALL, {"grow_policy": "lossguide", "max_leaves": 64, "max_depth": 0}),
        Case("auc", TALL, {"eval_metric": "auc"}, "scored fit"),
        Case("ranking", Shape(2_000_000, 50, "ranking")),
        Case("quantiles", Shape(2_000_000, 50, "regression"), QUANTILES),
        Case("cv", SMALL, {"eval_metric": "logloss"}, "cv"),
        Case("shap", SMALL, job="contributions"),
        Case("interactions", SMALL, job="interactions"),
    ],
    # No tuning choice may be made on these: they check that the choices carry over.
    "untuned": [
        Case("narrow", Shape(30_000_000, 7, "regression"), {"max_depth": 8}),
        Case("missing", Shape(3_000_000, 120, "binary", columns=skewed_and_missing)),
        Case("counts", Shape(5_000_000, 40, "counts", columns=few_valued), {"max_depth": 7}),
        Case("broad", Shape(50_000, 2_000, "binary"), {"max_depth": 5}),
        Case("many-classes", Shape(200_000, 100, "classes", 20), {"max_depth": 5}),
        Case("tiny", Shape(10_000, 20, "regression"), {"max_depth": 4}),
    ],
}
CASES = {case.name: case for group in GROUPS.values() for case in group}
GROUP_OF = {case.name: name for name, group in GROUPS.items() for case in group}


def named_cases(names: list[str]) -> list[Case]:
    """The cases and groups of cases with these names."""
    return [case for name in names for case in GROUPS.get(name) or [CASES[name]]]
