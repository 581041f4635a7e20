"""The estimator that orders the rows of each query."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import narwhals.stable.v2 as nw
from numpy.typing import NDArray

from gpuboost.backends.select import select_backend
from gpuboost.data.row_info import RowInfo
from gpuboost.metrics import make_metric
from gpuboost.metrics.custom import CustomMetric
from gpuboost.model.model import Model
from gpuboost.objectives import make_objective
from gpuboost.params import Task
from gpuboost.params.objectives import objectives_where
from gpuboost.predict import evaluation
from gpuboost.runtime.positional import by_position
from gpuboost.sklearn.base import GPUBoostModel
from gpuboost.sklearn.functions import as_metric, by_query
from gpuboost.sklearn.rows import Rows, evaluation_rows

QUERY_COLUMN = "qid"


class GPUBoostRanker(GPUBoostModel):
    """Boosted trees for ranking, with the parameters of `XGBRanker`.

    Queries come from `qid` (an id per row, in any order), from `group` (the size of each run of
    rows), or from a frame's column named "qid", which is then no feature.
    """

    _default_objective = Task.RANKING.value
    _xgboost_class = "XGBRanker"

    @by_position(
        "group qid sample_weight base_margin eval_set eval_group eval_qid verbose "
        "xgb_model sample_weight_eval_set base_margin_eval_set feature_weights"
    )
    def fit(  # type: ignore[override]
        self,
        X: Any,
        y: Any,
        *,
        sample_weight: Any = None,
        group: Any = None,
        qid: Any = None,
        base_margin: Any = None,
        eval_set: Sequence[tuple[Any, Any]] | None = None,
        eval_group: Sequence[Any] | None = None,
        eval_qid: Sequence[Any] | None = None,
        sample_weight_eval_set: Sequence[Any] | None = None,
        base_margin_eval_set: Sequence[Any] | None = None,
        X_val: Any = None,
        y_val: Any = None,
        qid_val: Any = None,
        sample_weight_val: Any = None,
        base_margin_val: Any = None,
        verbose: bool | int | None = None,
        xgb_model: Any = None,
        feature_weights: Any = None,
    ) -> Self:
        """As `GPUBoostModel.fit`. Weights are per query, and whole queries are held out."""
        evaluated = evaluation_rows(
            eval_set,
            Rows(X_val, y_val, sample_weight_val, base_margin_val, qid=qid_val),
            sample_weight_eval_set=sample_weight_eval_set,
            base_margin_eval_set=base_margin_eval_set,
            eval_group=eval_group,
            eval_qid=eval_qid,
        )
        verbose = bool(eval_set) if verbose is None else verbose
        sets = [Rows(X, y, sample_weight, base_margin, group, qid), *evaluated]
        return self._fit(sets, verbose, xgb_model, feature_weights)

    def predict(
        self,
        X: Any,
        output_margin: bool = False,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: tuple[int, int] | None = None,
    ) -> Any:
        """A score for each row: within a query, higher ranks first."""
        return super().predict(
            _split_queries(X)[0],
            output_margin=output_margin,
            validate_features=validate_features,
            base_margin=base_margin,
            iteration_range=iteration_range,
        )

    def apply(self, X: Any, iteration_range: tuple[int, int] | None = None) -> Any:
        return super().apply(_split_queries(X)[0], iteration_range)

    def score(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        qid: Any = None,
        group: Any = None,
        base_margin: Any = None,
    ) -> float:
        """The last metric of `eval_metric`, as a mean over the queries; by default NDCG.

        A loss is negated, since scikit-learn's searches take the highest score.
        """
        model = self.get_booster().model
        objective = make_objective(model.params, model.output_count)
        matrix = self._matrix(_with_queries(Rows(X, y, sample_weight, base_margin, group, qid)))
        last = self._metrics()[-1] if self._metrics() else None
        function = as_metric([last] if callable(last) else [], by_query)
        custom = None if function is None else CustomMetric(function, objective)
        named = {"eval_metric": () if custom else last, "disable_default_eval_metric": bool(custom)}
        model = replace(model, params=model.params.updated(named))
        name, value = evaluation.scores(model, matrix, model.rounds_in(), custom).popitem()
        if custom is None:
            return value if make_metric(name, model.params, objective).maximize else -value
        return -value if custom.rises(select_backend("cpu", 1), name, matrix) is False else value

    def _metric_function(self) -> Callable[..., Any] | None:
        return as_metric([metric for metric in self._metrics() if callable(metric)], by_query)

    def _encode(
        self, sets: list[Rows], settings: Mapping[str, Any], start: Model | None
    ) -> tuple[list[Rows], Mapping[str, Any], NDArray[Any] | None]:
        return [_with_queries(rows) for rows in sets], settings, None

    def _check_objective(self, objective: str) -> None:
        if objective not in (known := objectives_where(lambda row: row.task == Task.RANKING)):
            raise ValueError(f"A ranker's objective is {' or '.join(known)}, not {objective}.")


def search_queries(X: Any, y: Any, params: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Each row's query, and `fit`'s arguments with a value per row, so that folds can cut them."""
    given = Rows(X, y, params.get("sample_weight"), None, params.get("group"), params.get("qid"))
    rows = _with_queries(given)
    info = RowInfo(len(y)).updated(rows.group, rows.qid, weight=rows.weight)
    by_row = {name: value for name, value in params.items() if name != "group"}
    if rows.group is not None:
        by_row["qid"] = info.query_of_row
    if info.row_weight is not None:
        by_row["sample_weight"] = info.row_weight.host()[:, 0]
    return info.query_of_row, by_row


def _split_queries(X: Any) -> tuple[Any, Any]:
    """The features, and the query column if there is one."""
    frame = nw.from_native(X, pass_through=True)
    if isinstance(frame, nw.LazyFrame) and QUERY_COLUMN in frame.collect_schema():
        frame = frame.collect()
    if not isinstance(frame, nw.DataFrame) or QUERY_COLUMN not in frame.columns:
        return X, None
    return frame.drop(QUERY_COLUMN).to_native(), frame[QUERY_COLUMN].to_native()


def _with_queries(rows: Rows) -> Rows:
    X, column = _split_queries(rows.X)
    if sum(source is not None for source in (rows.group, rows.qid, column)) != 1:
        raise ValueError(
            'Each set of rows needs its queries from exactly one of qid, group or a column "qid" '
            "(eval_qid or eval_group for eval_set, and qid_val for X_val)."
        )
    return rows if column is None else replace(rows, X=X, qid=column)
