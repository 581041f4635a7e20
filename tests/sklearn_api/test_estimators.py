import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.base import clone
from sklearn.metrics import mean_absolute_error, ndcg_score, roc_auc_score
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

import gpuboost as xgb

SMALL = {"n_estimators": 5, "max_depth": 3}
random = np.random.default_rng(0)
X = random.integers(0, 20, (300, 4)).astype(float)
y = X[:, 0] - X[:, 1] / 2 + random.normal(scale=2, size=300)
codes = np.digitize(y, [2, 8])
names = np.array(["low", "mid", "top"])[codes]


def raw(estimator):
    return estimator.get_booster().save_raw()


def test_importing_gpuboost_loads_no_heavy_library():
    heavy = {"sklearn", "pandas", "matplotlib", "dask", "cupy", "pyarrow", "scipy", "tqdm"}
    script = f"import sys, gpuboost; gpuboost.train; assert not {heavy} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_every_exported_name_resolves():
    assert all(getattr(xgb, name) for name in xgb.__all__)
    assert issubclass(xgb.XGBRFRegressor, xgb.GPUBoostRegressor)


@pytest.mark.parametrize(
    ("kind", "labels"),
    [("XGBRegressor", y), ("XGBClassifier", codes > 0), ("XGBClassifier", codes)],
)
def test_predictions_are_xgboosts(kind, labels):
    ours, theirs = (
        getattr(library, kind)(**SMALL, gamma=0.1).fit(X, labels, sample_weight=1 + codes)
        for library in (xgb, pytest.importorskip("xgboost"))
    )
    method = "predict" if kind == "XGBRegressor" else "predict_proba"
    assert np.allclose(getattr(ours, method)(X), getattr(theirs, method)(X), atol=1e-4)
    assert np.allclose(ours.feature_importances_, theirs.feature_importances_, atol=1e-4)
    assert ours.apply(X).shape == theirs.apply(X).shape


def test_an_estimator_grows_what_train_does():
    model = xgb.XGBRegressor(**SMALL, eta=0.2, subsample=0.7, random_state=4).fit(X, y)
    assert raw(model) == xgb.train(model.get_xgb_params(), xgb.DMatrix(X, y), 5).save_raw()


def test_clones_keep_every_parameter_also_of_a_subclass():
    class Own(xgb.XGBClassifier):
        def __init__(self, *, flavour=None, **kwargs):
            super().__init__(**kwargs)
            self.flavour = flavour

    given = {"flavour": 1, "max_depth": 2, "class_weight": "balanced", "eta": 0.1}
    assert given.items() <= clone(Own(**given)).get_params().items()
    assert repr(xgb.XGBClassifier(max_depth=2, eta=0.1)) == "XGBClassifier(eta=0.1, max_depth=2)"


def test_eval_set_and_x_val_stop_alike(capsys):
    model = xgb.XGBClassifier(max_depth=3, early_stopping_rounds=2)
    listed = clone(model).fit(X[:200], names[:200], eval_set=[(X[200:], names[200:])])
    assert capsys.readouterr().out.startswith("[0]\tvalidation_0-mlogloss:")
    named = clone(model).fit(X[:200], names[:200], X_val=X[200:], y_val=names[200:])
    assert capsys.readouterr().out == ""
    assert raw(listed) == raw(named)
    assert named.best_score == min(named.evals_result()["validation_0"]["mlogloss"])
    with pytest.raises(ValueError, match="'other', which is not among"):
        model.fit(X, names, X_val=X[:1], y_val=["other"])
    with pytest.raises(ValueError, match="both X_val and y_val"):
        model.fit(X, names, X_val=X)


def test_early_stopping_works_inside_a_search():
    model = xgb.XGBRegressor(n_estimators=500, early_stopping_rounds=2, validation_fraction=0.2)
    search = GridSearchCV(model, {"max_depth": [1, 2]}, cv=2, error_score="raise").fit(X, y)
    assert search.best_estimator_.get_booster().num_boosted_rounds() < 100
    assert search.best_score_ > 0.8


def test_holding_out_leaves_a_lone_class_in_training():
    labels = np.where(np.arange(300) == 7, "lone", names)
    model = xgb.XGBClassifier(**SMALL, validation_fraction=0.9, min_child_weight=0).fit(X, labels)
    lone = model.predict_proba(X)[:, list(model.classes_).index("lone")]
    assert lone[7] == lone.max() > np.median(lone)


def test_metadata_is_routed_and_x_val_is_transformed():
    with sklearn.config_context(enable_metadata_routing=True):
        model = xgb.XGBRegressor(max_depth=2, early_stopping_rounds=2)
        steps = [
            ("scale", StandardScaler()),
            ("boost", model.set_fit_request(X_val=True, y_val=True)),
        ]
        pipeline = Pipeline(steps, transform_input=["X_val"])
        pipeline.fit(X[:200], y[:200], X_val=X[200:], y_val=y[200:])
        error = np.sqrt(np.mean((pipeline.predict(X[200:]) - y[200:]) ** 2))
        assert pipeline[-1].best_score == pytest.approx(error)
        weighted = xgb.XGBRegressor(**SMALL).set_fit_request(sample_weight=True)
        weighted.set_score_request(sample_weight=False)
        params = {"sample_weight": (y > 10) * 1.0}
        assert cross_val_score(weighted, X, y, cv=2, params=params).max() < 0


def test_class_weights_are_row_weights():
    by_class = xgb.XGBClassifier(**SMALL, class_weight={"top": 4}).fit(X, names, X[:, 2])
    by_row = xgb.XGBClassifier(**SMALL).fit(X, names, X[:, 2] * np.where(names == "top", 4, 1))
    assert raw(by_class) == raw(by_row)
    balanced = xgb.XGBClassifier(n_estimators=0, class_weight="balanced").fit(X, y > 12)
    assert balanced.predict_proba(X[:1])[0] == pytest.approx([0.5, 0.5])


@pytest.mark.parametrize(
    ("objective", "labels"), [("multi:softmax", codes), ("binary:logitraw", codes > 0)]
)
def test_every_class_objective_gives_probabilities(objective, labels):
    model = xgb.XGBClassifier(**SMALL, objective=objective).fit(X, labels)
    plain = xgb.XGBClassifier(**SMALL).fit(X, labels)
    assert np.array_equal(model.predict_proba(X), plain.predict_proba(X))
    assert np.array_equal(model.predict(X), plain.predict(X))


def test_functions_as_objective_and_metric():
    def squared(truth, margins):
        return margins - truth, np.ones_like(truth)

    options = {**SMALL, "base_score": 1, "eval_metric": ["mae", mean_absolute_error]}
    model = xgb.XGBRegressor(objective=squared, **options).fit(X, y, eval_set=[(X, y)])
    scores = model.evals_result()["validation_0"]
    assert scores["mean_absolute_error"] == pytest.approx(scores["mae"])
    assert model.predict(X) == pytest.approx(xgb.XGBRegressor(**options).fit(X, y).predict(X))
    with pytest.raises(TypeError, match="squared needs a sample_weight"):
        model.fit(X, y, X[:, 2])
    rising = xgb.XGBClassifier(**SMALL, eval_metric=roc_auc_score, early_stopping_rounds=2)
    assert rising.fit(X, y > 5, X_val=X, y_val=y > 5).best_iteration == 4


def test_saving_and_pickling_keep_classes_names_and_parameters(tmp_path):
    frame = pd.DataFrame(X, columns=list("abcd"))
    model = xgb.XGBClassifier(**SMALL, subsample=0.8, random_state=3).fit(frame, names)
    model.save_model(tmp_path / "model.json")
    loaded = xgb.XGBClassifier(gamma=99)
    loaded.load_model(tmp_path / "model.json")
    for copy in (loaded, pickle.loads(pickle.dumps(model))):
        assert np.array_equal(copy.predict(frame), model.predict(frame))
        assert list(copy.feature_names_in_) == list("abcd")
        assert raw(clone(copy).fit(frame, names)) == raw(model)
    with pytest.raises(ValueError, match="is a classifier"):
        xgb.XGBRegressor().load_model(tmp_path / "model.json")


def test_continuing_keeps_the_classes():
    first = xgb.XGBClassifier(**SMALL).fit(X, names)
    both = xgb.XGBClassifier(**SMALL).fit(X, names, xgb_model=first)
    assert raw(both) == raw(xgb.XGBClassifier(max_depth=3, n_estimators=10).fit(X, names))
    some = names != "low"
    more = xgb.XGBClassifier(**SMALL).fit(X[some], names[some], xgb_model=first)
    assert list(more.classes_) == ["low", "mid", "top"]
    assert more.score(X[some], names[some]) > 0.8


@pytest.mark.parametrize("labels", [codes > 0, codes, 10 * codes - 10])
def test_device_arrays_go_in_and_come_out(labels, to_device, to_host):
    options = {"n_estimators": 2, "max_depth": 2, "early_stopping_rounds": 2}
    on_host = xgb.XGBClassifier(**options, device="cpu").fit(X, labels)
    model = xgb.XGBClassifier(**options).fit(to_device(X), to_device(labels))
    assert raw(model) == raw(on_host)
    assert np.array_equal(to_host(model.predict(to_device(X))), on_host.predict(X))
    assert np.array_equal(to_host(model.predict_proba(to_device(X))), on_host.predict_proba(X))
    assert model.score(to_device(X), to_device(labels)) == on_host.score(X, labels)


def test_a_ranker_takes_queries_in_three_ways():
    qid = np.arange(300) // 10
    frame = pd.DataFrame(X, columns=list("abcd"))
    model = xgb.XGBRanker(**SMALL, ndcg_exp_gain=False)
    by_id = clone(model).fit(frame, codes, qid=qid)
    by_column = clone(model).fit(frame.assign(qid=qid), codes)
    assert raw(by_id) == raw(by_column) == raw(clone(model).fit(frame, codes, group=[10] * 30))
    scores = by_column.predict(frame.assign(qid=qid)).reshape(30, 10)
    assert ndcg_score(codes.reshape(30, 10), scores) > 0.9
    assert by_column.score(frame.assign(qid=qid), codes) == by_id.score(frame, codes, qid=qid) > 0.9
    assert model.set_params(early_stopping_rounds=2).fit(frame, codes, qid=qid).best_score > 0.8
    with pytest.raises(ValueError, match="exactly one of qid"):
        model.fit(frame, codes)


def test_the_structure_script_runs_under_xgboosts_name(tmp_path):
    pytest.importorskip("graphviz")
    model = xgb.XGBRegressor(
        objective="reg:squarederror",
        n_estimators=3,
        max_depth=2,
        gamma=0.1,
        reg_lambda=1,
        random_state=42,
    ).fit(X, y)
    nodes = model.get_booster().trees_to_dataframe()
    assert (nodes["Tree"].nunique(), nodes["Feature"][0]) == (3, "f0")
    graph = xgb.to_graphviz(model, num_trees=0)
    assert "f0" in graph.source
    if shutil.which("dot"):
        assert Path(graph.render(tmp_path / "tree", format="png")).stat().st_size > 0
    assert any("f0" in text.get_text() for text in xgb.plot_tree(model, num_trees=0).texts)
