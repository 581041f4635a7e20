"""Models saved by 0.1.0 predict the same bits."""

import json
import pickle

import pytest

import gpuboost
from tests.model.version_1 import TABLES, estimator_for, path_of, predictions

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # of new categories, and XGBoost


def assert_same_bits(case, estimator, booster):
    expected = json.loads(path_of(case, "predictions").read_text())
    assert predictions(case, estimator) == expected["estimator"]
    assert predictions(case, booster) == expected["booster"]


def loaded(case, path):
    estimator = estimator_for(case)
    estimator.load_model(path)
    return estimator, gpuboost.Booster(model_file=path)


@pytest.mark.parametrize("case", TABLES)
def test_a_file_predicts_the_same_bits_also_once_saved_again(case, tmp_path):
    estimator, booster = loaded(case, path_of(case, "json"))
    assert_same_bits(case, estimator, booster)
    estimator.save_model(tmp_path / "again.json")
    again = loaded(case, tmp_path / "again.json")[0]
    assert_same_bits(case, again, gpuboost.Booster(model_file=booster.save_raw()))


@pytest.mark.parametrize("case", TABLES)
def test_a_pickle_predicts_the_same_bits_also_once_pickled_again(case):
    estimator, booster = pickle.loads(path_of(case, "pickle").read_bytes())
    assert_same_bits(case, estimator, booster)
    assert_same_bits(case, *pickle.loads(pickle.dumps((estimator, booster))))
    assert estimator.get_params()["device"] == "cpu"  # and no newer parameter is absent


def test_a_pickle_keeps_its_callbacks_and_marked_functions():
    estimator = pickle.loads(path_of("functions", "pickle").read_bytes())
    assert estimator.predict([[0, 1], [38, 39]]).tolist() == [
        14.624242422797463,
        22.868531469531824,
    ]
    assert isinstance(estimator.eval_metric, gpuboost.on_device)
    assert estimator.callbacks[0].rounds == 2
