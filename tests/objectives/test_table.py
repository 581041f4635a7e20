"""The table holds every fact about an objective, so the docs' recipe is all that one needs."""

import ast
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gpuboost as xgb
from gpuboost.backends.cpu import losses
from gpuboost.params import OBJECTIVES, Link, Task, domains
from gpuboost.params.objectives import Safeguard, Traits

NEW_KIND = 99  # so that nothing can recognise the clone by its kernel function
CLONES = {
    "reg:gamma": (
        losses.Gamma,
        Traits(
            NEW_KIND,
            "gamma-deviance",
            link=Link.EXP,
            labels=lambda _: domains.POSITIVE,
            least_at_mean=True,
            safeguard=Safeguard.TINY_HESSIANS,
            long_steps=lambda _: True,
        ),
    ),
    "binary:logistic": (
        losses.Logistic,
        Traits(
            NEW_KIND,
            "logloss",
            Task.BINARY,
            Link.SIGMOID,
            labels=lambda _: domains.ZERO_TO_ONE,
            least_at_mean=True,
            bounded_gradients=True,
        ),
    ),
}

random = np.random.default_rng(0)
shop, size, offset = random.integers(60, size=900), *random.normal(size=(2, 900))
X = pd.DataFrame({"shop": pd.Categorical(shop), "size": size})
amounts = np.exp(2 * random.normal(size=60)[shop] + size + offset) * random.gamma(0.5, size=900)


@pytest.mark.parametrize("base_margin", [None, offset], ids=["plain", "base_margin"])
@pytest.mark.parametrize("original", CLONES)
def test_a_clone_added_by_the_recipe_gives_the_same_bits(original, base_margin, monkeypatch):
    twin, row = CLONES[original]
    monkeypatch.setitem(losses.LOSSES, NEW_KIND, twin)
    monkeypatch.setitem(OBJECTIVES, "clone", row)
    y = amounts > 1 if row.has_classes else amounts

    def outcome(objective):
        params = {"objective": objective, "max_depth": 2, "device": "cpu"}
        data = xgb.DMatrix(X, y, base_margin=base_margin)
        booster = xgb.train(params, data, 3)
        kind = xgb.XGBClassifier if row.has_classes else xgb.XGBRegressor
        fitted = kind(n_estimators=3, **params).fit(X, y, base_margin=base_margin)
        predict = fitted.predict_proba if row.has_classes else fitted.predict
        values = booster.predict(data), predict(X, base_margin=base_margin)
        return booster.eval(data), [each.tobytes() for each in values]

    assert outcome("clone") == outcome(original)


def test_no_code_outside_the_table_spells_an_objective_or_its_prefix():
    package = Path(xgb.__file__).parent
    spelt = [
        f"{path.relative_to(package)}:{node.lineno}"
        for path in package.rglob("*.py")
        if path != package / "params" / "objectives.py"
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Constant)
        and re.fullmatch(r"(reg|count|binary|multi|rank|survival):\w*", str(node.value))
    ]
    assert not spelt
