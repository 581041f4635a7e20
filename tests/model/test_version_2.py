"""One file that gpuboost opens whole, and XGBoost opens if it predicts the same."""

import json
import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import gpuboost
from gpuboost.model import file, ubjson
from gpuboost.model.calendar import DAYS, calendar_of
from tests.model.version_1 import estimator_for, predictions
from tests.model.version_2 import CASES, path_of

xgboost = pytest.importorskip("xgboost")

both_forms = pytest.mark.parametrize("form", ["json", "ubj"])
pytestmark = pytest.mark.filterwarnings("error")

random = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "size": np.where(random.random(300) < 0.1, np.nan, random.normal(size=300)),
        "shop": pd.Categorical(random.choice([*"abcdefé", None], 300)),
    }
)
REAL = FRAME["size"].fillna(2) + FRAME["shop"].cat.codes % 3 + random.normal(size=300)
GRADE = np.digitize(REAL, [0.5, 2])


def trained(frame=FRAME, labels=REAL, missing=None, **params):
    return gpuboost.train(
        {"max_depth": 3, **params}, gpuboost.DMatrix(frame, labels, missing=missing), 3
    )


def assert_whole(opened, booster):
    ours, theirs = booster.model.forest, opened.model.forest
    for name in ours.nodes.dtype.names:
        assert theirs.nodes[name].tobytes() == ours.nodes[name].tobytes()
    assert opened.save_raw() == booster.save_raw()


@both_forms
@pytest.mark.parametrize(
    "params",
    [
        {},
        {"reg_alpha": 2, "max_delta_step": 0.4, "max_leaves": 5, "grow_policy": "lossguide"},
        {"objective": "reg:quantileerror", "quantile_alpha": [0.2, 0.8]},
        {"objective": "multi:softprob", "num_class": 3},
    ],
)
def test_xgboost_predicts_the_same_and_gpuboost_loses_no_bit(params, form, tmp_path):
    booster = trained(labels=GRADE, **params)
    booster.save_model(path := tmp_path / f"model.{form}")
    assert path.read_bytes() == booster.save_raw(form)
    theirs = xgboost.Booster({"nthread": 1}, model_file=path)
    np.testing.assert_allclose(theirs.inplace_predict(FRAME), booster.predict(FRAME), atol=1e-5)
    assert_whole(gpuboost.Booster(model_file=path), booster)


@both_forms
def test_xgboosts_estimator_opens_a_classifier_whatever_its_labels(form, tmp_path):
    labels = np.array(["\b\\b", "\f\0é", "\ud800"], object)[GRADE]
    ours = gpuboost.XGBClassifier(n_estimators=2).fit(FRAME, labels)
    ours.save_model(path := tmp_path / f"model.{form}")
    theirs, again = xgboost.XGBClassifier(n_jobs=1), gpuboost.XGBClassifier()
    theirs.load_model(path)
    again.load_model(path)
    np.testing.assert_allclose(theirs.predict_proba(FRAME), ours.predict_proba(FRAME), atol=1e-6)
    assert again.predict(FRAME).tolist() == ours.classes_[theirs.predict(FRAME)].tolist()


@both_forms
def test_xgboost_gets_the_best_rounds_and_gpuboost_all(form):
    booster = trained()
    booster.best_iteration = 0
    theirs = xgboost.Booster({"nthread": 1}, model_file=booster.save_raw(form))
    np.testing.assert_allclose(theirs.inplace_predict(FRAME), booster.predict(FRAME), atol=1e-5)
    assert_whole(gpuboost.Booster(model_file=booster.save_raw(form)), booster)


@both_forms
@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ({"frame": pd.DataFrame({"id": 100_000_000 + GRADE})}, "float32.*'id'"),
        ({"frame": FRAME[["size"]].fillna(-999), "missing": -999}, "-999"),
        ({"frame": FRAME.rename(columns={"size": "size<3"})}, "size<3"),
    ],
)
def test_where_xgboost_would_differ_it_refuses_the_file(arguments, reason, form, tmp_path):
    booster, path = trained(**arguments), tmp_path / f"model.{form}"
    with pytest.warns(UserWarning, match=f"only gpuboost can open.*{reason}"):
        booster.save_model(path)
    with pytest.raises(xgboost.core.XGBoostError):
        xgboost.Booster(model_file=path)
    assert_whole(gpuboost.Booster(model_file=path), booster)


def test_endless_lists_of_categories_are_left_out(monkeypatch, tmp_path):
    monkeypatch.setattr(file, "MAX_LISTED_CATEGORIES", 5)
    with pytest.warns(UserWarning, match="categories at its splits"):
        trained().save_model(tmp_path / "model.json")


def test_a_model_that_reads_a_calendar_is_not_handed_to_xgboost(tmp_path):
    days = calendar_of(DAYS).categories
    model = trained(
        pd.DataFrame({"day": pd.Categorical.from_codes(GRADE, days, ordered=True)})
    ).model
    booster = gpuboost.Booster.from_model(
        replace(model, schema=replace(model.schema, calendars=((0, DAYS),)))
    )
    with pytest.warns(UserWarning, match="dates by weekday.* 'day' as strftime"):
        booster.save_model(tmp_path / "model.ubj")
    opened = gpuboost.Booster(model_file=tmp_path / "model.ubj")
    assert opened.predict({"day": "2024-01-01"}) == booster.predict(
        pd.DataFrame({"day": [pd.Timestamp("2024")]})
    )


def test_checkpoints_do_not_warn(tmp_path):
    saving = gpuboost.callback.TrainingCheckPoint(tmp_path, interval=1)
    data = gpuboost.DMatrix(100_000_000 + GRADE[:, None], REAL)
    booster = gpuboost.train({}, data, 2, callbacks=[saving])
    assert (tmp_path / "model_1.json").read_bytes() == booster.save_raw("json")


def test_the_name_chooses_the_form(tmp_path):
    booster = trained()
    for name, form in {"a.JSON": "json", "a.model": "ubj", "a": "ubj"}.items():
        booster.save_model(tmp_path / name)
        assert (tmp_path / name).read_bytes() == booster.save_raw(form)
    assert booster.save_raw() == booster.save_raw("ubj")
    assert list(ubjson.loads(bytes(booster.save_raw()))) == ["gpuboost", "learner", "version"]
    with pytest.raises(ValueError, match="'json' or 'ubj'"):
        booster.save_raw("deprecated")


@both_forms
def test_the_order_of_attributes_does_not_change_the_bytes(form):
    model = trained().model
    first = file.model_bytes(replace(model, attributes={"a": "1", "b": "2"}), form)
    assert first == file.model_bytes(replace(model, attributes={"b": "2", "a": "1"}), form)


def test_the_binary_form_has_no_list_of_signed_bytes_which_xgboost_2_refuses():
    assert b"[$i#" not in trained().save_raw()


def test_a_plain_fit_lists_no_weight_value_or_child():
    nodes = json.loads(trained(reg_alpha=0.5).save_raw("json"))["gpuboost"]["nodes"]
    assert [nodes[name]["values"] for name in ("weight", "value", "left")] == [[], [], []]


def test_any_changed_or_lost_byte_of_the_binary_form_is_an_error():
    content = trained().save_raw()
    for place in range(19, len(content), 97):
        changed = content.copy()
        changed[place] ^= 4
        for damaged in (changed, content[:place]):
            with pytest.raises(ValueError, match=r"damaged|newer"):
                gpuboost.Booster(model_file=damaged)


def test_json_may_be_reformatted_but_xgboosts_part_may_not_be_edited():
    booster = trained()
    document = json.loads(booster.save_raw("json"))
    reformatted = json.dumps(dict(reversed(document.items())), indent=1).encode()
    assert_whole(gpuboost.Booster(model_file=reformatted), booster)
    document["learner"]["learner_model_param"]["base_score"] = "7"
    with pytest.raises(ValueError, match="altered"):
        gpuboost.Booster(model_file=json.dumps(document).encode())


@both_forms
def test_a_newer_file_says_to_upgrade(form, monkeypatch):
    with monkeypatch.context() as later:
        later.setattr("gpuboost.model.document.VERSION", 3)
        content = trained().save_raw(form)
    with pytest.raises(ValueError, match=r"version 3.*upgrade"):
        gpuboost.Booster(model_file=content)


def test_a_reader_that_takes_the_whole_version_for_numbers_is_told_to_upgrade():
    """That is how 0.1.0 reads a file that has XGBoost's keys."""
    booster = trained()
    document = json.loads(booster.save_raw("json"))
    with pytest.raises(ValueError, match=r"needs gpuboost 0\.2"):
        list(map(int, document["version"]))
    del document["gpuboost"]
    imported = gpuboost.Booster(model_file=json.dumps(document).encode())
    np.testing.assert_allclose(imported.predict(FRAME), booster.predict(FRAME), atol=1e-5)


def test_to_xgboost_and_a_binary_export_hold_only_xgboosts_document(tmp_path):
    booster = trained()
    booster.export_xgboost(path := tmp_path / "model.ubj")
    assert list(ubjson.loads(path.read_bytes())) == ["learner", "version"]
    for theirs in (booster.to_xgboost(), xgboost.Booster(model_file=path)):
        np.testing.assert_allclose(theirs.inplace_predict(FRAME), booster.predict(FRAME), atol=1e-5)


@pytest.mark.filterwarnings("ignore::UserWarning")  # of new categories
@pytest.mark.parametrize("case", CASES)
def test_the_fixtures_predict_the_same_bits(case):
    expected = json.loads(path_of(case, "predictions").read_text())
    booster = pickle.loads(path_of(case, "pickle").read_bytes())
    assert predictions(case, booster) == expected["booster"]
    for form in ("json", "ubj"):
        estimator = estimator_for(case)
        estimator.load_model(path_of(case, form))
        assert predictions(case, estimator) == expected["estimator"]


@both_forms
def test_damage_to_our_key_does_not_turn_the_file_into_an_import(form):
    damaged = trained().save_raw(form).replace(b"gpuboost", b"gpubonst", 1)
    with pytest.raises(ValueError, match="damaged"):
        gpuboost.Booster(model_file=damaged)
