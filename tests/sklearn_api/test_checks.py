from sklearn.utils.estimator_checks import parametrize_with_checks

from gpuboost import GPUBoostClassifier, GPUBoostRegressor


@parametrize_with_checks([GPUBoostRegressor(n_estimators=8), GPUBoostClassifier(n_estimators=8)])
def test_scikit_learn_check(estimator, check):
    check(estimator)
