from sklearn.utils.estimator_checks import parametrize_with_checks

from gpuboost import AutoClassifier, AutoRegressor


@parametrize_with_checks([AutoRegressor(max_trees=6, effort=0.1), AutoClassifier(effort=0.008)])
def test_scikit_learn_check(estimator, check):
    check(estimator)
