import inspect
import json
import pickle

import numpy as np
import pytest

import gpuboost as xgb

X = np.random.default_rng(0).normal(size=(40, 2))
CPU = {"device": "cpu"}


def their_positions(function):
    """XGBoost wraps a function to take its keyword-only arguments by position too."""
    parameters = inspect.signature(function).parameters.values()
    wrapped = getattr(function, "__code__", None) and function.__code__.co_name == "inner_f"
    kinds = (inspect.Parameter.POSITIONAL_OR_KEYWORD, wrapped and inspect.Parameter.KEYWORD_ONLY)
    lacking = "coll_cfg"  # the last of the Dask forests, for XGBoost's own collective
    return [each.name for each in parameters if each.kind in kinds and each.name != lacking]


def our_positions(function):
    return getattr(function, "positional_names", None) or their_positions(function)


def shared_functions(theirs, ours):
    for name in set(theirs.__all__) & {*dir(ours), *getattr(ours, "__all__", ())}:
        their, our = getattr(theirs, name), getattr(ours, name)
        if inspect.isfunction(their):
            yield name, their, our
        elif inspect.isclass(their):
            for method, function in inspect.getmembers(their, inspect.isfunction):
                is_public = method == "__init__" or not method.startswith("_")
                if is_public and inspect.isfunction(getattr(our, method, None)):
                    yield f"{name}.{method}", function, getattr(our, method)


@pytest.mark.parametrize("module", ["", ".callback", ".dask"])
def test_every_argument_has_its_position_in_xgboost(module):
    theirs, ours = (pytest.importorskip(name + module) for name in ("xgboost", "gpuboost"))
    functions = list(shared_functions(theirs, ours))
    assert len(functions) > 5
    differing = {
        name: wanted
        for name, their, our in functions
        if (wanted := their_positions(their)) != our_positions(our)[: len(wanted)]
    }
    differing.pop("XGBModel.__init__", None)  # an abstract base, whose order its subclasses lack
    differing.pop("DaskXGBRanker.__init__", None)  # after objective come options that we lack
    assert differing == {}


def test_arguments_by_position_arrive():
    matrix = xgb.DMatrix(X, X[:, 0] > 0, np.full(40, 2), None, np.nan, False, ["a", "b"])
    assert (matrix.feature_names, matrix.get_weight()[0]) == (["a", "b"], 2)
    booster = xgb.train({**CPU, "objective": "binary:logistic"}, matrix, 2)
    assert booster.predict(matrix, True).min() < 0
    assert xgb.XGBRegressor("reg:gamma").objective == "reg:gamma"
    with pytest.raises(TypeError, match="multiple values"):
        xgb.DMatrix(X, None, np.ones(40), weight=np.ones(40))


def test_early_stopping_keeps_its_history():
    matrix, log = xgb.DMatrix(X, X[:, 0]), {}
    stopping, noise = xgb.callback.EarlyStopping(3), xgb.DMatrix(X, X[:, 0] / 2)
    best = xgb.train(CPU, matrix, 20, [(noise, "noise")], evals_result=log, callbacks=[stopping])
    assert stopping.stopping_history == log
    assert stopping.best_scores == {
        "noise": {"rmse": log["noise"]["rmse"][: best.best_iteration + 1]}
    }


@pytest.mark.parametrize(("patience", "rows"), [(5, 5), (4, 1), (2, 1)])
def test_cv_drops_rows_only_if_it_stopped_early(patience, rows):
    for library in (xgb, pytest.importorskip("xgboost")):
        matrix = library.DMatrix(X, X[:, 0])
        assert len(library.cv({**CPU, "eta": 0}, matrix, 5, early_stopping_rounds=patience)) == rows


@pytest.mark.parametrize(
    ("kind", "fail"),
    [
        (FileNotFoundError, lambda library, booster: booster.load_model("no/model.json")),
        (FileNotFoundError, lambda library, booster: booster.save_model("no/model.json")),
        (TypeError, lambda library, _: library.train({"eta": [1]}, library.DMatrix(X, X[:, 0]))),
        (ValueError, lambda library, booster: booster.predict(library.DMatrix(np.eye(3)))),
    ],
)
def test_xgboost_error_catches_what_it_does_there(kind, fail):
    for library in (pytest.importorskip("xgboost"), xgb):
        with pytest.raises(library.core.XGBoostError) as caught:
            fail(library, library.train(CPU, library.DMatrix(X, X[:, 0]), 1))
    assert isinstance(pickle.loads(pickle.dumps(caught.value)), kind)


def test_a_full_gpu_is_an_xgboost_error_too(cuda_backend):
    with xgb.memory_limit(1000), pytest.raises(xgb.core.XGBoostError) as caught:
        xgb.train({"device": "cuda"}, xgb.DMatrix(X, X[:, 0]), 1)
    assert isinstance(caught.value, MemoryError)


@pytest.mark.filterwarnings("ignore:No tree")
class TestOneClass:
    @pytest.mark.parametrize(
        ("params", "label"),
        [
            ({"objective": "binary:logistic"}, 0),
            ({"objective": "binary:logistic", "scale_pos_weight": 3}, 1),
            ({"objective": "multi:softmax", "num_class": 3}, 2),
        ],
    )
    def test_train_predicts_it(self, device, params, label):
        with pytest.warns(UserWarning, match="only one class"):
            booster = xgb.train({**params, "device": device}, xgb.DMatrix(X, [label] * 40), 2)
        assert (booster.predict(X).round() == label).all()

    def test_a_fold_is_named(self):
        matrix = xgb.DMatrix(X, np.arange(40) == 0)
        with pytest.warns(UserWarning, match="A fold's training labels"):
            assert len(xgb.cv({**CPU, "objective": "binary:logistic"}, matrix, 2)) == 2

    @pytest.mark.parametrize("objective", [None, "multi:softprob"])
    @pytest.mark.parametrize(
        ("label", "classes"), [(0, [0, 1]), (True, [False, True]), (7, [7]), ("a", ["a"])]
    )
    def test_a_classifier_predicts_it(self, tmp_path, objective, label, classes):
        with pytest.warns(UserWarning, match="only one class"):
            fitted = xgb.XGBClassifier(objective, n_estimators=2, **CPU).fit(X, [label] * 40)
        fitted.save_model(tmp_path / "model.json")
        model = xgb.XGBClassifier()
        model.load_model(tmp_path / "model.json")
        assert (model.classes_.tolist(), model.predict(X).tolist()) == (classes, [label] * 40)
        wanted = np.tile(np.array(classes) == label, (40, 1))
        np.testing.assert_allclose(model.predict_proba(X), wanted, atol=1e-5)
        runtime = pytest.importorskip("onnxruntime")
        model.export_onnx(tmp_path / "model.onnx")
        session = runtime.InferenceSession(tmp_path / "model.onnx")
        labels, probabilities = session.run(None, {session.get_inputs()[0].name: X})
        assert labels.ravel().tolist() == [label] * 40
        np.testing.assert_allclose(probabilities.reshape(40, -1), wanted, atol=1e-5)


def test_num_class_may_exceed_the_classes_seen():
    labels = np.arange(40) % 3
    for library in (xgb, pytest.importorskip("xgboost")):
        model = library.XGBClassifier(n_estimators=1, num_class=5, **CPU).fit(X, labels)
        assert model.predict_proba(X).shape == (40, 3)
    with pytest.raises(ValueError, match="num_class is 2"):
        xgb.XGBClassifier(num_class=2).fit(X, labels)


def test_the_config_has_xgboosts_sections_and_loads_edits_from_either_place():
    xgboost = pytest.importorskip("xgboost")
    params = {**CPU, "objective": "binary:logistic", "eta": 0.125, "max_depth": 2}
    ours, theirs = (m.train(params, m.DMatrix(X, X[:, 0] > 0.5), 2) for m in (xgb, xgboost))
    config, wanted = json.loads(ours.save_config()), json.loads(theirs.save_config())["learner"]
    trees = config["learner"]["gradient_booster"]["tree_train_param"]
    for name in ("eta", "learning_rate", "max_depth", "lambda", "max_bin"):
        assert float(trees[name]) == float(wanted["gradient_booster"]["tree_train_param"][name])
    for name in ("base_score", "num_class", "num_feature", "num_target"):
        texts = [each["learner_model_param"][name] for each in (config["learner"], wanted)]
        np.testing.assert_allclose(*map(json.loads, texts), 1e-6)
    trees["eta"], config["max_depth"] = "0.5", 4
    other = xgb.Booster()
    other.load_config(json.dumps(config))
    assert other.params == ours.params.updated({"eta": 0.5, "max_depth": 4})
    other.load_config(theirs.save_config())
    assert (other.params.objective, other.params.learning_rate) == ("binary:logistic", 0.125)


@pytest.mark.parametrize("name", ["XGBRegressor", "XGBRFClassifier", "XGBRanker"])
def test_an_estimator_has_an_attribute_for_each_of_xgboosts_parameters(name):
    theirs, ours = getattr(pytest.importorskip("xgboost"), name)(), getattr(xgb, name)()
    assert [each for each in theirs.get_params() if not hasattr(ours, each)] == []


def test_build_info_has_only_xgboosts_flags():
    theirs = pytest.importorskip("xgboost").build_info()
    assert {"USE_CUDA"} <= xgb.build_info().keys() <= theirs.keys()


def test_a_saved_matrix_keeps_its_feature_weights(tmp_path):
    xgb.DMatrix(X, feature_weights=[1, 3]).save_binary(tmp_path / "matrix")
    assert xgb.DMatrix(tmp_path / "matrix").get_float_info("feature_weights").tolist() == [1, 3]


def test_xgboosts_config_of_a_ranker_loads_with_its_unset_count():
    xgboost = pytest.importorskip("xgboost")
    theirs = xgboost.train({"objective": "rank:ndcg"}, xgboost.DMatrix(X, X[:, 0] > 0), 1)
    ours = xgb.Booster()
    ours.load_config(theirs.save_config())
    assert (ours.params.objective, ours.params.lambdarank_num_pair_per_sample) == ("rank:ndcg", 32)
