"""One library on one case. Both libraries run the same lines, which are XGBoost's fastest."""

from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

from bench.cases import Case
from bench.shapes import QUERY_ROWS, Table

FOLDS = 5
RANKED_TOP = 10


@dataclass(frozen=True)
class Contender:
    library: ModuleType
    case: Case
    params: dict[str, Any]
    training: Table
    held_out: Table

    def matrix(self, table: Table, **options: Any) -> Any:
        if self.case.shape.task == "ranking":
            options["group"] = np.full(len(table.labels) // QUERY_ROWS, QUERY_ROWS)
        threads = self.params.get("nthread")
        return self.library.QuantileDMatrix(
            table.features, table.labels, nthread=threads, **options
        )

    def train(self, matrix: Any, rounds: int) -> Any:
        evals = []
        if self.case.job == "scored fit":
            evals = [(self.matrix(self.held_out, ref=matrix), "held_out")]
        return self.library.train(self.params, matrix, rounds, evals=evals, verbose_eval=False)

    def fit(self, rounds: int) -> Any:
        """From the raw table to a model, binning included."""
        return self.train(self.matrix(self.training), rounds)

    def cross_validate(self, rounds: int) -> float:
        matrix = self.library.DMatrix(self.training.features, self.training.labels)
        history = self.library.cv(self.params, matrix, rounds, nfold=FOLDS, as_pandas=False)
        return float(history[f"test-{self.params['eval_metric']}-mean"][-1])

    def explain(self, booster: Any, features: Any) -> Any:
        flag = "pred_contribs" if self.case.job == "contributions" else "pred_interactions"
        return booster.predict(self.library.DMatrix(features), **{flag: True})

    def held_out_loss(self, booster: Any) -> float:
        """The objective's usual loss, computed here; for ranking, 1 - NDCG@10."""
        from sklearn import metrics  # not at the top, where a cold start would pay for it

        labels = _on_host(self.held_out.labels).astype(np.float64)
        scores = _on_host(booster.inplace_predict(self.held_out.features)).astype(np.float64)
        task = self.case.shape.task
        if "quantile_alpha" in self.params:
            errors, levels = labels[:, None] - scores, np.array(self.params["quantile_alpha"])
            return float(np.maximum(levels * errors, (levels - 1) * errors).mean())
        if task == "ranking":
            gains, scores = (2**labels - 1).reshape(-1, QUERY_ROWS), scores.reshape(-1, QUERY_ROWS)
            return 1 - float(metrics.ndcg_score(gains, scores, k=RANKED_TOP, ignore_ties=True))
        if task == "classes":
            return float(-np.log(scores[np.arange(len(labels)), labels.astype(int)]).mean())
        loss = {
            "binary": metrics.log_loss,
            "counts": metrics.mean_poisson_deviance,
            "regression": metrics.root_mean_squared_error,
        }[task]
        return float(loss(labels, scores))


def _on_host(array: Any) -> Any:
    return array if isinstance(array, np.ndarray) else array.get()
