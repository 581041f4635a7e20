"""Tables and small fits that the grower's tests share."""

import numpy as np

import gpuboost


def table(seed, rows, features, value_count=None, missing=0.0):
    """Features, with `value_count` values each if given, and a signal with interactions."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, features))
    if value_count:
        x = random.integers(0, value_count, (rows, features)) / value_count * 4 - 2
    signal = x[:, 0] + np.sin(2 * x[:, -1]) + x[:, features // 2] * x[:, features // 3]
    x[random.random(x.shape) < missing] = np.nan
    return x.astype(np.float32), signal + 0.3 * random.normal(size=rows)


def labels_for(objective, signal):
    if objective == "binary:logistic":
        return signal > np.median(signal), {}
    if objective == "multi:softprob":
        return np.digitize(signal, np.quantile(signal, [0.2, 0.6])), {"num_class": 3}
    return signal, {}


def fit(x, y, rounds=2, weight=None, **params):
    return gpuboost.train({"verbosity": 0, **params}, gpuboost.DMatrix(x, y, weight=weight), rounds)


def fit_gradients(x, gradient, hessian, **params):
    """The nodes of one tree grown on given gradients, at a learning rate of 1."""
    booster = gpuboost.train(
        {"eta": 1, "base_score": 0, **params},
        gpuboost.DMatrix(x, np.zeros(len(x))),
        1,
        obj=lambda *_: (np.asarray(gradient, float), np.asarray(hessian, float)),
    )
    return booster.model.forest.nodes


def assert_same_model(first, second):
    for field in first.model.forest.nodes.dtype.names:
        np.testing.assert_array_equal(
            first.model.forest.nodes[field], second.model.forest.nodes[field], err_msg=field
        )
    assert bytes(first.save_raw()) == bytes(second.save_raw())


def assert_backends_agree(x, y, rounds=2, **params):
    on_cpu, on_cuda = (fit(x, y, rounds, device=device, **params) for device in ("cpu", "cuda"))
    assert_same_model(on_cpu, on_cuda)
    return on_cpu
