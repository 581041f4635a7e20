"""A small table, and labels and parameters for every objective."""

import numpy as np
import pandas as pd

TASKS = {
    "reg:squarederror": {},
    "reg:squaredlogerror": {},
    "reg:pseudohubererror": {"huber_slope": 2.0},
    "reg:absoluteerror": {},
    "reg:quantileerror": {"quantile_alpha": [0.25, 0.5, 0.75]},
    "reg:expectileerror": {"expectile_alpha": [0.25, 0.5, 0.75]},
    "binary:hinge": {},
    "rank:map": {},
    "survival:aft": {"aft_loss_distribution": "logistic", "aft_loss_distribution_scale": 1.5},
    "survival:cox": {},
    "reg:logistic": {},
    "reg:gamma": {},
    "reg:tweedie": {"tweedie_variance_power": 1.25},
    "count:poisson": {},
    "binary:logistic": {},
    "binary:logitraw": {},
    "multi:softprob": {"num_class": 3},
    "multi:softmax": {"num_class": 3},
    "rank:ndcg": {},
    "rank:pairwise": {},
    "several targets": {"objective": "reg:squarederror"},
    "several labels": {"objective": "binary:logistic"},
}


def table(row_count=300, seed=0):
    """float64 features with missing values, and a positive signal."""
    random = np.random.default_rng(seed)
    rows = random.normal(size=(row_count, 4))
    rows[:, 3] = np.round(rows[:, 3], 1)
    signal = np.exp(0.5 * rows[:, 0] + 0.3 * rows[:, 1] * rows[:, 2] + 0.3 * rows[:, 3])
    missing = random.random(rows.shape) < 0.1
    rows[missing] = np.nan
    return rows, signal + missing[:, 2]


def task(name):
    """Parameters, features, and the other arguments of a DMatrix."""
    rows, signal = table()
    params = {"objective": name, "max_depth": 3, "nthread": 1, **TASKS[name]}
    grades = np.digitize(signal, [0.7, 1.6])
    if name.startswith("rank"):
        grades = grades // 2 if name == "rank:map" else grades
        return params, rows, {"label": grades, "qid": np.arange(len(rows)) // 20}
    is_censored = np.arange(len(rows)) % 3 == 0
    if name == "survival:aft":
        upper = np.where(is_censored, np.inf, signal)
        return params, rows, {"label_lower_bound": signal, "label_upper_bound": upper}
    if name == "survival:cox":
        return params, rows, {"label": np.where(is_censored, -signal, signal)}
    if name.startswith("several"):
        return params, rows, {"label": np.stack([grades > 0, grades > 1], axis=1) * 1.0}
    if "logi" in name or "hinge" in name:
        return params, rows, {"label": grades > 0}
    return params, rows, {"label": grades if name.startswith("multi") else signal}


def shop_frame(row_count=600, seed=0):
    """Categories of texts and of whole numbers, a few and many, with missing values."""
    random = np.random.default_rng(seed)
    towns = ["Zürich", "a", "Ab", "東京", "ab", "z z", 'q"']
    town, size = random.integers(len(towns), size=row_count), random.integers(4, size=row_count)
    item, price = random.integers(70, size=row_count), random.normal(size=row_count)
    frame = pd.DataFrame(
        {
            "town": pd.Categorical(np.array(towns)[town]),
            "price": price,
            "size": pd.Categorical(np.array([40, 3, 12, 7])[size]),
            "item": pd.Categorical([f"item {number}" for number in item]),
            "debt": pd.Categorical(np.array([-5, 2, 10**10])[item % 3]),
        }
    )
    no_town = random.random(row_count) < 0.1
    frame.loc[no_town, "town"] = np.nan
    effect = np.where(no_town, 3, town % 3) + (size % 2) * price + np.sin(item) + (item % 3 == 1)
    return frame, effect
