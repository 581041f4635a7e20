"""Small models for the tests of dumps and pictures, and a reader of pictures."""

import io
from xml.etree import ElementTree

import matplotlib.pyplot as plt
import numpy as np

from gpuboost.model.schema import CATEGORY, NUMBER, Schema
from tests.explain.forests import leaf, model_of, split

AWKWARD_NAMES = [
    'say "hi"',
    "a[0]<b>&lt;",
    r"$\alpha$ to $5",
    "$x^^$",
    "two\nlines",
    "back\\N\\",
    "`*_x_*` #1;",
    "größe, цена",
]


def fruit_model():
    """Apples and cherries go left, and so do missing fruit. Dates lie past the table's end."""
    fruits = ("apple", "banana", "cherry", "date", "elder")
    schema = Schema(("size", "fruit", "unused"), (NUMBER, CATEGORY, NUMBER), (None, fruits, None))
    by_fruit = split(1, 1.5, leaf(-1.0, 3), leaf(0.25, 1), 2.0, category_table=0, missing_left=True)
    first = split(0, 2.5, by_fruit, leaf(2.0, 4), 9.0)
    second = split(0, -np.inf, leaf(0.5, 1), leaf(-0.125, 5), 1.0, missing_left=True)
    return model_of([first, second, leaf(0.75, 8)], schema, tables=[[1, 2, 1]])


def named_model(name):
    """One split on a category, with `name` for both the feature and a category."""
    schema = Schema((name,), (CATEGORY,), ((name, "b", "c"),))
    return model_of([split(0, 1.5, leaf(1.0), leaf(2.0), category_table=0)], schema, [[1, 2, 2]])


def wordy_model():
    """A full tree of depth 4, with long names and a column of 3,000 categories."""
    names = ("average_monthly_spend_on_groceries_last_12_months", "W" * 200, "destination airport")
    categories = tuple(f"Airport number {code}" for code in range(3000))
    schema = Schema(names, (NUMBER, NUMBER, CATEGORY), (None, None, categories))

    def grow(height, path):
        if height == 0:
            return leaf(-0.0123456 * (path - 20), 12345)
        feature = path % 3
        children = grow(height - 1, 2 * path), grow(height - 1, 2 * path + 1)
        return split(feature, 1.23456789, *children, category_table=0 if feature == 2 else -1)

    return model_of([grow(4, 1)], schema, [np.arange(3000) % 3])


def drawn_texts(ax):
    """What a reader sees: text read as TeX would come out in pieces, or fail to draw."""
    with plt.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(file := io.BytesIO(), format="svg")
    return [text.text for text in ElementTree.fromstring(file.getvalue()).iterfind(".//{*}text")]
