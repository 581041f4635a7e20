from sklearn.utils.estimator_checks import parametrize_with_checks

from gpuboost import AutoClassifier, AutoRegressor


@parametrize_with_checks([AutoRegressor(effort=0.008), AutoClassifier(effort=0.004)])
def test_scikit_learn_check(estimator, check):
    check(estimator)
