"""Scoring a search's test rows from their `base_margin`, which scikit-learn's scorers leave out."""

import copy
from functools import partial, update_wrapper
from inspect import signature
from typing import Any

METHODS = ("predict", "predict_proba", "score")


class MarginScorer:
    """Calls `scorer` with an estimator whose methods have the margins as their default."""

    def __init__(self, scorer: Any) -> None:
        self.scorer = scorer

    def __call__(self, estimator: Any, *rows: Any, base_margin: Any = None, **params: Any) -> Any:
        scored = copy.copy(estimator)
        for name in METHODS:
            method = getattr(estimator, name, None)
            if method is not None and "base_margin" in signature(method).parameters:
                with_margin = partial(method, base_margin=base_margin)
                setattr(scored, name, update_wrapper(with_margin, method))
        return self.scorer(scored, *rows, **params)

    def _accept_sample_weight(self) -> bool:
        """As scikit-learn asks it of a scorer, or of a plain function."""
        if hasattr(self.scorer, "_accept_sample_weight"):
            return bool(self.scorer._accept_sample_weight())
        return "sample_weight" in signature(self.scorer).parameters


def with_margins(scorer: Any) -> Any:
    """A scorer, or scikit-learn's holder of several, that also takes `base_margin`."""
    if not hasattr(scorer, "_scorers"):
        return MarginScorer(scorer)
    scorer._scorers = {name: MarginScorer(each) for name, each in scorer._scorers.items()}
    return scorer
