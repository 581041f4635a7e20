import numpy as np
import pandas as pd
import pytest

import gpuboost

xgboost = pytest.importorskip("xgboost")

random = np.random.default_rng(0)
X = pd.DataFrame(
    {"a": random.choice([-9, 1, 2, 3], 120), "b": pd.Categorical(random.choice([*"xyz"], 120))}
)
GRADE = (X["a"] + X["b"].cat.codes) % 3


@pytest.mark.parametrize("kind", ["XGBRegressor", "XGBClassifier", "XGBRanker"])
def test_to_xgboost_gives_the_same_kind_of_estimator_with_its_missing_marker(kind):
    queries = {"qid": np.arange(120) // 10} if kind == "XGBRanker" else {}
    ours = getattr(gpuboost, kind)(n_estimators=3, missing=-9).fit(X, GRADE, **queries)
    theirs = ours.to_xgboost()
    assert type(theirs) is getattr(xgboost, kind)
    np.testing.assert_allclose(theirs.predict(X), ours.predict(X), atol=1e-5)


def test_an_estimators_export_takes_the_boosters_options(tmp_path):
    ours, path = (
        gpuboost.XGBRegressor(n_estimators=3, missing=-9).fit(X, X["a"].abs()),
        tmp_path / "m.json",
    )
    with pytest.raises(ValueError, match="missing=-9"):
        ours.export_xgboost(path)
    ours.export_xgboost(path, missing=-9)
    theirs = xgboost.Booster(model_file=path).inplace_predict(X, missing=-9)
    np.testing.assert_allclose(theirs, ours.predict(X), atol=1e-5)


def test_a_classifier_of_raw_margins_keeps_its_probabilities():
    ours = gpuboost.XGBClassifier(n_estimators=3, objective="binary:logitraw").fit(X, GRADE > 0)
    np.testing.assert_allclose(ours.to_xgboost().predict_proba(X), ours.predict_proba(X), atol=1e-5)
