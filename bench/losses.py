"""Each objective's usual loss, computed from predictions so that no library scores itself."""

from functools import partial
from typing import Any

import numpy as np
from scipy import stats
from sklearn import metrics

QUANTILES = [0.1, 0.5, 0.9]


def pinball(labels: Any, predictions: Any) -> Any:
    errors = labels[:, None] - predictions
    return np.mean(errors * (np.array(QUANTILES) - (errors < 0)))


def expectile_loss(labels: Any, predictions: Any) -> Any:
    errors = labels[:, None] - predictions
    return np.mean(errors**2 * np.abs(np.array(QUANTILES) - (errors < 0)))


def cox_loss(labels: Any, hazards: Any) -> Any:
    """As for `aft_loss`, a negative label is a censored time."""
    order = np.argsort(np.abs(labels))
    risks = hazards[order][::-1].cumsum()[::-1][
        np.searchsorted(np.abs(labels[order]), labels)[labels > 0]
    ]
    return np.mean(np.log(risks / hazards[labels > 0]))


def aft_loss(labels: Any, times: Any) -> Any:
    noise = stats.lognorm(1, scale=times)
    return -np.mean(np.where(labels > 0, noise.logpdf(labels), noise.logsf(-labels)))


def ndcg_shortfall(labels: Any, scores: Any, queries: Any) -> Any:
    """`queries` is sorted. Queries of one length are scored together."""
    _, of_row, lengths = np.unique(queries, return_inverse=True, return_counts=True)
    total = 0.0
    for length in np.unique(lengths):
        rows = np.flatnonzero(lengths[of_row] == length).reshape(-1, length)
        total += len(rows) * metrics.ndcg_score(2 ** labels[rows] - 1, scores[rows], k=10)
    return 1 - total / len(lengths)


LOSSES = {
    "reg:squarederror": ("rmse", metrics.root_mean_squared_error),
    "reg:logistic": ("rmse", metrics.root_mean_squared_error),
    "reg:squaredlogerror": ("rmsle", metrics.root_mean_squared_log_error),
    "reg:absoluteerror": ("mae", metrics.mean_absolute_error),
    "reg:pseudohubererror": ("mphe", lambda y, p: np.mean(np.hypot(1, y - p) - 1)),
    "reg:quantileerror": ("pinball", pinball),
    "reg:gamma": ("gamma deviance", metrics.mean_gamma_deviance),
    "reg:tweedie": ("Tweedie deviance", partial(metrics.mean_tweedie_deviance, power=1.5)),
    "count:poisson": ("Poisson deviance", metrics.mean_poisson_deviance),
    "binary:logistic": ("log loss", metrics.log_loss),
    "multi:softprob": ("log loss", lambda y, p: -np.log(p[range(len(y)), y.astype(int)]).mean()),
    "reg:expectileerror": ("expectile", expectile_loss),
    "binary:hinge": ("error", metrics.zero_one_loss),
    "survival:cox": ("cox-nloglik", cox_loss),
    "survival:aft": ("aft-nloglik", aft_loss),
    "rank:map": ("1 - ndcg@10", ndcg_shortfall),
    "rank:ndcg": ("1 - ndcg@10", ndcg_shortfall),
    "rank:pairwise": ("1 - ndcg@10", ndcg_shortfall),
}


def held_out_loss(objective: str, labels: Any, predictions: Any, queries: Any = None) -> float:
    arrays = [np.asarray(array, np.float64) for array in (labels, predictions)]
    return float(LOSSES[objective][1](*arrays, *([] if queries is None else [queries])))
