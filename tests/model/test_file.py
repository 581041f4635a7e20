import json
import os
import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from gpuboost import Booster
from gpuboost.model import file
from gpuboost.model.atomic import atomic_path
from gpuboost.model.file import model_bytes, read_model
from tests.explain.forests import random_model, random_rows

FIXTURES = Path(__file__).parent / "fixtures"
FORMS = ("json", "ubj")

pytestmark = pytest.mark.filterwarnings("ignore:The model is saved whole")


@pytest.fixture
def model():
    model = random_model(0, rounds=3, outputs=2)
    return replace(
        model,
        params=model.params.updated({"eta": 0.1, "monotone_constraints": (0, 1, 0, 0, 0)}),
        schema=replace(model.schema, feature_names=("é\n", 'a"b', "[c]", "<d>", "\ud800")),
        best_iteration=1,
        best_score=float("inf"),
        needs_base_margin=True,
        attributes={"note": "naïve"},
    )


def assert_same(loaded, model):
    for name in ("params", "schema", "best_iteration", "best_score", "needs_base_margin"):
        assert getattr(loaded, name) == getattr(model, name)
    assert loaded.attributes == model.attributes
    assert loaded.intercepts.tobytes() == model.intercepts.tobytes()
    assert loaded.forest.trees.tolist() == model.forest.trees.tolist()
    assert loaded.forest.nodes.tolist() == model.forest.nodes.tolist()
    assert list(map(bytes, loaded.forest.category_tables)) == list(
        map(bytes, model.forest.category_tables)
    )


@pytest.mark.parametrize("form", FORMS)
def test_a_model_comes_back_whole(model, tmp_path, form):
    Booster.from_model(model).save_model(tmp_path / f"model.{form}")
    assert_same(Booster(model_file=tmp_path / f"model.{form}").model, model)
    assert_same(pickle.loads(pickle.dumps(Booster.from_model(model))).model, model)


def test_the_file_is_strict_json_despite_infinite_thresholds(model):
    assert np.isinf(model.forest.nodes["threshold"]).any()
    document = json.loads(model_bytes(model, "json"), parse_constant=pytest.fail)["gpuboost"]
    assert (document["format"], document["version"]) == ("gpuboost", 2)


def test_the_file_does_not_say_where_the_model_was_trained(model):
    elsewhere = replace(model, params=model.params.updated({"device": "cuda:3", "nthread": 7}))
    assert model_bytes(elsewhere) == model_bytes(model)


def test_a_file_may_be_reformatted(model):
    text = json.dumps(json.loads(model_bytes(model, "json")), indent=2, sort_keys=True)
    assert_same(read_model(text.replace("\n", "\r\n").encode("utf-8-sig")), model)


@pytest.mark.parametrize(
    "classes",
    [
        np.array(["no", "sí"]),
        np.array(["no", "yes"], object),
        np.array([np.int64(3), np.int64(9)], object),
        np.array([b"no", b"yes"]),
        np.array([False, True]),
        np.array([-1, 2**62]),
        np.array([3, 200], np.uint8),
        np.array([0.1, 2.0], np.float32),
        np.array(["2020-01-01", "2021-01-01"], "M8[D]"),
    ],
    ids=lambda classes: str(classes.dtype),
)
@pytest.mark.parametrize("form", FORMS)
def test_classes_come_back_as_given(model, classes, form):
    loaded = read_model(model_bytes(replace(model, classes=classes), form)).classes
    np.testing.assert_array_equal(loaded, classes, strict=True)


@pytest.mark.parametrize("name", ["version-1.json", "version-1.pickle"])
def test_models_saved_in_version_1_still_open(name):
    """These files are a promise to users: never regenerate them."""
    path = FIXTURES / name
    is_pickle = name.endswith("pickle")
    booster = pickle.loads(path.read_bytes()) if is_pickle else Booster(model_file=path)
    expected = json.loads((FIXTURES / "version-1-predictions.json").read_text())
    rows = np.array(expected["rows"], float)
    assert booster.predict(rows, output_margin=True).tolist() == expected["margins"]
    assert booster.feature_names == ["shop", "price", "weight"]
    assert booster.model.classes.tolist() == ["high", "low", "middle"]
    assert (booster.best_iteration, booster.attr("note")) == (1, "kept")
    assert booster.params.learning_rate == 0.25


@pytest.mark.parametrize("form", FORMS)
def test_every_truncation_is_an_error(model, form):
    content = model_bytes(model, form)
    for length in [0, 1, 2, *range(3, len(content) - 1, 211), len(content) - 2]:
        with pytest.raises(ValueError, match=r"empty|truncated"):
            read_model(content[:length])


def edited(model, path, value):
    document = json.loads(model_bytes(model, "json"))
    place = document["gpuboost"]
    for key in path[:-1]:
        place = place[key]
    if isinstance(place, dict) and path[-1] == 0:  # list the first node's entry
        places = np.unpackbits(np.array([*place["listed"], 0], np.uint8))
        place["values"] = [value, *place["values"][places[0] :]]
        place["listed"] = np.packbits([1, *places[1:]]).tolist()
    elif value is KeyError:
        del place[path[-1]]
    else:
        place[path[-1]] = value
    return json.dumps(document).encode()


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        (("version",), 3, "newer.*upgrade"),
        (("version",), "1", "version"),
        (("format",), "other", "altered"),
        (("nodes", "gradient", 5), 0.125, "altered"),
        (("intercepts", 0), 0.125, "altered"),
        (("level_tables", 0, 0), 77, "altered"),
        (("params", "learning_rate"), 0.2, "altered"),
        (("schema", "feature_names", 0), "renamed", "altered"),
        (("best_iteration",), 0, "altered"),
        (("CRC32",), KeyError, "'CRC32' is missing"),
        (("nodes", "gain"), KeyError, "'gain' is missing"),
        (("nodes", "gain", "values"), [0.0], "differ in length"),
        (("nodes", "hessian"), [0.0], "differ in length"),
        (("nodes", "left", 0), 0, "outside its tree"),
        (("nodes", "left", 0), -5, "outside its tree"),
        (("nodes", "left", 0), 10**6, "outside its tree"),
        (("nodes", "left", 0), 2, "no parent, or several"),
        (("nodes", "left", 0), 2**32 + 1, "out of range"),
        (("nodes", "left", 0), 1.5, "whole numbers"),
        (("nodes", "feature", 0), 5, "feature"),
        (("nodes", "feature", 0), -1, "feature|outside its tree"),
        (("nodes", "level_table", 0), 3, "category table"),
        (("nodes", "threshold", 0), "nan", "threshold"),
        (("nodes", "value", 0), "inf", "not finite"),
        (("nodes", "hessian", 0), -0.5, "hessians"),
        (("trees", "node_count", 0), 1, "do not add up"),
        (("trees", "output", 0), 9, "names an output"),
        (("intercepts",), [], "intercept"),
        (("level_tables", 0, 0), 256, "out of range"),
        (("params", "objective"), "rank:ndcg", "outputs"),
        (("best_iteration",), 3, "best round"),
        (("classes",), {"type": "V8", "values": []}, "classes"),
        (("nodes",), None, "damaged"),
        (("attributes",), [], "damaged"),
    ],
)
def test_an_edited_file_is_refused_with_the_cause(model, path, value, message):
    with pytest.raises(ValueError, match=message):
        read_model(edited(model, path, value))


@pytest.mark.parametrize(
    "content", [b"a,b\n1,2\n", b"[1, 2]", b"{}", b'{"a": 1}', b"binf\0\0", pickle.dumps({"a": 1})]
)
def test_other_files_are_not_taken_for_models(tmp_path, content):
    (tmp_path / "other").write_bytes(content)
    with pytest.raises(ValueError, match="other is not a model file"):
        read_model(tmp_path / "other")


def test_the_size_limit_holds_for_saving_and_for_loading(model, tmp_path, monkeypatch):
    booster = Booster.from_model(model)
    booster.save_model(tmp_path / "model.json")
    monkeypatch.setattr(file, "MAX_FILE_BYTES", 1000)
    for action in (booster.load_model, booster.save_model):
        with pytest.raises(ValueError, match="past the limit of 1,000"):
            action(tmp_path / "model.json")


def test_version_1_files_are_still_checked():
    document = json.loads((FIXTURES / "version-1.json").read_text())
    document["nodes"]["value"][1] = 0.125
    with pytest.raises(ValueError, match="altered"):
        read_model(json.dumps(document).encode())


def test_a_failed_load_leaves_the_booster_as_it_was():
    booster = Booster.from_model(random_model(0))
    rows = random_rows(0, booster.model, 5)
    before = booster.predict(rows)
    with pytest.raises(ValueError, match="truncated"):
        booster.load_model(booster.save_raw()[:-9])
    np.testing.assert_array_equal(booster.predict(rows), before)


def test_a_failed_save_leaves_the_old_file_and_nothing_else(model, tmp_path, monkeypatch):
    path = tmp_path / "model.json"
    path.write_text("old")

    def disk_is_full(_):
        raise OSError("no space left")

    monkeypatch.setattr(os, "fsync", disk_is_full)
    with pytest.raises(OSError, match="no space"):
        Booster.from_model(model).save_model(path)
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")


def test_a_save_keeps_links_and_permissions(tmp_path):
    target, link = tmp_path / "target", tmp_path / "link"
    target.touch(0o600)
    link.symlink_to(target)
    with atomic_path(link) as temporary:
        temporary.write_text("new")
    assert (link.is_symlink(), target.read_text()) == (True, "new")
    assert target.stat().st_mode & 0o777 == 0o600


def test_saving_into_a_missing_folder_names_it(model, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"no folder .*absent"):
        Booster.from_model(model).save_model(tmp_path / "absent" / "model.json")
