import numpy as np
import pytest

from gpuboost import AutoClassifier, AutoRegressor
from gpuboost.auto import notice, scoring
from gpuboost.auto.portfolio import Plan
from gpuboost.params import Params
from tests.auto.conftest import shop_table


@pytest.mark.parametrize("kind", [AutoRegressor, AutoClassifier])
def test_both_backends_save_the_same_bytes(cuda_backend, monkeypatch, kind):
    monkeypatch.setattr(scoring, "ROWS_WORTH_A_TRANSFER", 0)
    frame, labels = shop_table(60)
    labels = labels if kind is AutoRegressor else labels > 3
    models = [kind(effort=0.16, max_trees=4, device=each, verbosity=0) for each in ("cpu", "cuda")]
    weights = 1 + np.arange(60) % 3
    on_cpu, on_gpu = (each.fit(frame, labels, weights).get_booster().save_raw() for each in models)
    assert on_cpu == on_gpu


def test_a_large_table_gets_a_smaller_portfolio_whatever_the_device():
    plans = [Plan(Params(), 1, 10_000, rows, 50) for rows in (10**4, 10**6, 10**8)]
    assert [(plan.candidate_count, plan.fold_count) for plan in plans] == [(4, 5), (3, 3), (1, 2)]


def test_only_a_long_fit_without_a_gpu_says_how_long(cuda_backend, capsys):
    def said(effort=1, **settings):
        notice.announce("AutoRegressor", Plan(Params.parse(settings), effort, 10_000, 10**5, 20))
        return capsys.readouterr().err

    assert "expects to take" in said(device="cpu")
    assert said(device="cuda") == said(device="cpu", verbosity=0) == ""
    assert said(device="cpu", effort=0.01) == ""
