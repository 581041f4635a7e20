"""What `train` and `inspect` say about models."""

from collections.abc import Mapping

import numpy as np

from gpuboost.cli.terminal import listed, printable, say
from gpuboost.explain.importance import importance_values
from gpuboost.model.model import Model
from gpuboost.model.schema import CATEGORY, DATE, DURATION, NUMBER

BAR_LETTERS = 30
_KIND_NAMES = {NUMBER: "numeric", CATEGORY: "categorical", DATE: "date", DURATION: "duration"}


def show_features(kinds: Mapping[str, str]) -> None:
    label = "Features:"
    for kind, kind_name in _KIND_NAMES.items():
        names = [name for name in kinds if kinds[name] == kind]
        if names:
            shown = listed(names, 4 if kind == NUMBER else 20)
            say(f"{label:9} {len(names):,} {kind_name}: {shown}")
            label = ""


def show_importance(model: Model, importance_type: str, count: int) -> None:
    values = importance_values(model, importance_type)
    top = [feature for feature in np.argsort(-values, kind="stable")[:count] if values[feature] > 0]
    say(f"Top features, by share of {importance_type}:" if top else "No tree has a split.")
    names = [printable(model.schema.display_names[feature]) for feature in top]
    width = max(map(len, names), default=0)
    for name, feature in zip(names, top, strict=True):
        bar = "#" * round(BAR_LETTERS * values[feature] / values[top[0]])
        say(f"  {name:{width}}  {values[feature] / values.sum():6.1%}  {bar}".rstrip())
