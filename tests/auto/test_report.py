import math
import pickle
from html.parser import HTMLParser
from io import BytesIO

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from gpuboost import AutoClassifier, AutoRegressor
from gpuboost.auto import findings
from tests.auto.conftest import QUICK

HOSTILE = "<script>$\\nope{$</script>\x1b[2J"


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape)


def by_feature(report):
    return {entry["feature"]: entry for entry in report.findings["importance"]}


def test_importance_is_the_rise_in_error_that_theory_gives():
    features = normal(1500, 4)
    labels = 2 * features[:, 0] + features[:, 1] + features[:, 3]
    entries = by_feature(AutoRegressor(**QUICK).fit(features[:, :3], labels).report())
    # Shuffling a term of variance v raises the squared error from 1 to 1 + 2 v.
    for name, variance in (("f0", 4), ("f1", 1), ("f2", 0)):
        assert entries[name]["rise"] == pytest.approx(math.sqrt(1 + 2 * variance) - 1, abs=0.2)
        assert 0 < entries[name]["error"] < 0.1


def test_a_sample_by_class_measures_what_all_rows_do(monkeypatch):
    features = normal(3000, 3)
    labels = features[:, 0] + features[:, 2] / 2 > 1.9

    def rise():
        model = AutoClassifier(**QUICK).fit(features[:, :2], labels)
        return by_feature(model.report())["f0"]["rise"]

    whole = rise()
    monkeypatch.setattr(findings, "SHUFFLED_CELLS", 1)
    assert rise() == pytest.approx(whole, rel=0.15)


@pytest.mark.parametrize("kind", [AutoRegressor, AutoClassifier])
def test_leaks_and_row_numbers_are_named_and_strong_columns_are_not(kind):
    strong, noise = normal(2, 300)
    labels = np.exp(3 * strong + noise) if kind is AutoRegressor else 3 * strong + noise > 1
    frame = pd.DataFrame(
        {
            "strong": strong,
            "refund": np.log(labels) if kind is AutoRegressor else np.where(labels, noise, np.nan),
            "line": np.argsort(noise) * 10,  # as in a shuffled tenth of a table
            "income": (1e7 * normal(3, 300)[2]).round(),
            "invoice": np.arange(300) ** 2,
            "code": [f"c{row}" for row in np.argsort(noise[::-1])],
            "age": np.arange(300) % 80,
            "day": pd.date_range("2020-01-01", periods=300),
        }
    )
    report = kind(**QUICK).fit(frame, labels).report()
    assert [leak["feature"] for leak in report.findings["leaks"]] == ["refund"]
    assert report.findings["row_numbers"] == ["line", "invoice", "code"]
    assert "'refund' alone gives the target away" in str(report)


def test_a_groups_own_rows_do_not_make_a_column_a_leak():
    groups = np.arange(1200) // 30
    traits = normal(40, 2)[groups]
    features = np.column_stack([traits[:, 0], normal(1200)])
    report = AutoRegressor(**QUICK).fit(features, traits[:, 1], groups=groups).report()
    assert report.findings["leaks"] == []


def test_the_residuals_widen_with_the_noise_and_the_report_is_saved(shop_model, tmp_path):
    report = shop_model.report()
    first, *_, last = report.findings["errors"]
    assert last[0] > first[0] and last[5] - last[1] > 2 * (first[5] - first[1])
    for shown in (f"{shop_model.cv_score_:.5g}", f"{shop_model.summary_['coverage']['0.9']:.1%}"):
        assert shown in str(report) and shown in report.to_html()
    shop_model.save_model(tmp_path / "model.ubj")
    (loaded := AutoRegressor()).load_model(tmp_path / "model.ubj")
    assert loaded.report() == report == pickle.loads(pickle.dumps(shop_model)).report()


def test_calibration_points_average_to_the_share_of_the_class():
    features = normal(600, 2)
    labels = features.sum(axis=1) > 1
    report = AutoClassifier(**QUICK).fit(sparse.csr_array(features[:, :1]), labels).report()
    predicted, observed, _ = np.transpose(report.findings["calibration"]["points"])
    assert observed.mean() == pytest.approx(labels.mean())
    assert abs(predicted - observed).mean() < 0.08


def test_users_text_stays_text():
    values = normal(100)
    frame, labels = pd.DataFrame({HOSTILE: values}), np.where(values > 0, HOSTILE, "<")
    report = AutoClassifier(**QUICK).fit(frame, labels).report()
    tags, parser = set(), HTMLParser()
    parser.handle_starttag = lambda tag, _: tags.add(tag)
    parser.feed(report._repr_html_())  # drawing it would fail if the name were read as TeX
    assert tags == {"div", "h4", "p", "table", "tr", "th", "td", "img"}
    assert "\x1b" not in str(report) and "<script>$" in str(report)


def test_a_model_that_learnt_nothing_from_a_few_rows_has_a_report():
    report = AutoRegressor(**QUICK).fit(np.ones((6, 1)), np.arange(6)).report()
    assert "No column's effect" in str(report)
    report.plot().savefig(BytesIO(), format="svg")
