import numpy as np
from scipy.special import gammaln

from gpuboost.numerics.elementary import (
    log_gamma,
    narrowed_key,
    number_of_key,
    portable_exp,
    portable_log,
)

RANDOM = np.random.default_rng(0)


def test_exp_is_good_to_the_last_bits():
    x = np.concatenate([RANDOM.uniform(-708, 709, 50_000), RANDOM.normal(size=50_000), [0, 1e-30]])
    np.testing.assert_allclose(portable_exp(x), np.exp(x), rtol=5e-16)
    assert portable_exp(np.zeros(1)) == 1


def test_log_is_good_to_the_last_bits():
    x = np.exp(np.concatenate([RANDOM.uniform(-708, 709, 50_000), RANDOM.normal(size=50_000) / 9]))
    np.testing.assert_allclose(portable_log(x), np.log(x), rtol=7e-16)
    assert portable_log(np.ones(1)) == 0


def test_both_saturate_and_pass_nan_on():
    low, high, missing = portable_exp(np.array([-np.inf, np.inf, np.nan]))
    assert 0 < low < 1e-307 and 1e307 < high < np.inf and np.isnan(missing)
    low, negative, missing = portable_log(np.array([0.0, -1.0, np.nan]))
    assert -709 < low < -708 and np.isnan(negative) and np.isnan(missing)


def test_log_gamma_matches_scipy():
    x = np.concatenate([np.arange(1.0, 50.0, 0.25), np.logspace(2, 15, 50)])
    np.testing.assert_allclose(log_gamma(x), gammaln(x), rtol=1e-12, atol=1e-12)


def test_order_keys_order_like_their_numbers():
    x = np.array([-np.inf, -3e38, -1.5, -1e-30, 0.0, 1e-30, 2.0, np.inf])
    assert (np.diff(narrowed_key(x).astype(np.int64)) > 0).all()
    np.testing.assert_array_equal(number_of_key(narrowed_key(x)), x.astype(np.float32))
    assert len(set(narrowed_key(np.array([-1e-40, -0.0, 0.0, 1e-40])))) == 1
