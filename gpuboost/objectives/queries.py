"""Each fold's rows, grouped by query."""

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.objectives import Domain
from gpuboost.backends.contracts.ranking import Queries, QueryScore, Relevance
from gpuboost.numerics.elementary import LOG2_E, portable_log
from gpuboost.objectives.labels import NOT_NEGATIVE, LabelledRows

NO_CUTOFF = 2**31 - 1
EXPONENTIAL_GAINS = Domain("from 0 to 31 (for larger ones, set ndcg_exp_gain=False)", 0.0, 31.0)


def gain_domain(exponential: bool) -> Domain:
    return EXPONENTIAL_GAINS if exponential else NOT_NEGATIVE


def relevance_of(queries: Queries, score: QueryScore, cutoff: int, exponential: bool) -> Relevance:
    discounts = 1.0 / (portable_log(np.arange(2, queries.longest + 2, dtype=np.float64)) * LOG2_E)
    return Relevance(score, cutoff, exponential, discounts)


def queries_of_folds(rows: LabelledRows) -> list[Queries]:
    """As in XGBoost, rows with no query ids are one query."""
    targets = rows.targets
    codes = targets.query_of_row
    if codes is None:
        if rows.workers.count > 1 and targets.row_count:
            raise ValueError("Ranking on several workers needs query ids: pass qid.")
        codes = np.zeros(targets.row_count, np.int32)
    order = None
    if (codes[1:] < codes[:-1]).any():
        keys = codes.astype(np.int64) << 32 | np.arange(len(codes))
        keys.sort()  # several times as fast as a stable argsort
        order = keys.astype(np.int32)
    if targets.membership is None:
        return [_group(codes, order)]
    order = np.arange(len(codes), dtype=np.int32) if order is None else order
    membership = rows.backend.download(targets.membership)
    return [_group(codes, order[members[order] != 0]) for members in membership]


def _group(codes: NDArray[np.int32], order: NDArray[np.int32] | None) -> Queries:
    codes = codes if order is None else codes[order]
    changes = np.flatnonzero(codes[1:] != codes[:-1]) + 1
    starts = np.concatenate([[0], changes, [len(codes)]]) if len(codes) else np.zeros(1)
    return Queries(starts.astype(np.int32), order)
