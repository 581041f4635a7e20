"""What the two penalties do to one tree: gamma removes splits, and lambda shrinks weights."""

import numpy as np

import gpuboost

random = np.random.default_rng(0)
x = random.uniform(0, 10, size=(60, 1))
# A large step at 5 and a small one at 8. Any other split fits only the noise.
y = 4.0 * (x[:, 0] > 5) + 1.5 * (x[:, 0] > 8) + random.normal(scale=0.6, size=60)
data = gpuboost.DMatrix(x, y, feature_names=["x"])


def one_tree(gamma: float, reg_lambda: float) -> gpuboost.Booster:
    params = {"max_depth": 4, "eta": 1, "gamma": gamma, "lambda": reg_lambda}
    return gpuboost.train(params, data, num_boost_round=1)


print(" gamma  lambda  leaves  largest weight      loss  complexity     score")
for gamma, reg_lambda in [(0, 0), (1, 0), (5, 0), (50, 0), (0, 1), (0, 10), (0, 100)]:
    booster = one_tree(gamma, reg_lambda)
    nodes, parts = booster.trees_to_dataframe(), booster.structure_score_parts(0)
    largest = nodes.loc[nodes["Feature"] == "Leaf", "Weight"].abs().max()
    print(
        f"{gamma:6} {reg_lambda:7} {parts.leaf_count:7} {largest:15.3f} "
        f"{parts.loss:9.2f} {parts.complexity:11.2f} {parts.total:9.2f}"
    )

print("\nAt gamma 5 only the two real steps are worth a split:")
print(one_tree(gamma=5, reg_lambda=0).get_dump(with_stats=True)[0])
