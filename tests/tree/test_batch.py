"""Members of one batch grow as if each were alone."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import gpuboost
from gpuboost.objectives import make_objective
from gpuboost.params import Params
from gpuboost.tree.batch import Batch, Member
from gpuboost.tree.collect import GrownRounds, to_forest
from gpuboost.tree.grower import Grower, TrainingRows
from tests.boosting.fits import labels_for, table

ROWS = 240
FOLDS = np.arange(ROWS) % 3 != np.arange(2)[:, None]
CANDIDATES = [
    {"max_depth": 3, "min_child_weight": 0},
    {"max_depth": 3, "extra_trees": True, "min_child_samples": 12},
    {"max_depth": 2, "path_smooth": 30},
    {"max_depth": 1, "eta": 0.9, "lambda": 7, "subsample": 0.6, "seed": 5, "max_delta_step": 0.2},
    {"max_depth": 2, "alpha": 0.5, "gamma": 0.4, "colsample_bynode": 0.6, "max_cat_to_onehot": 9},
]
CASES = {
    "classes": ({"objective": "multi:softprob"}, {"colsample_bytree": 0.6, "max_depth": 2}),
    "refitted leaves": (
        {"objective": "reg:absoluteerror", "monotone_constraints": (1, 0, 0, 0, 0)},
        {"min_child_weight": 30, "max_depth": 2},
    ),
    "host-driven": ({}, {"max_leaves": 5, "max_depth": 0, "grow_policy": "lossguide"}),
}


def boosted(backend, matrix, members):
    """The trees of two rounds, as a list for each member, and the members' margins."""
    params, targets = members[0].params, matrix.targets(backend)
    by_fold, by_member = (
        replace(targets, membership=backend.upload(masks.view(np.uint8)))
        for masks in (FOLDS, FOLDS[[member.fold for member in members]])
    )
    schema, bins = matrix.training_schema(), matrix.training_bins(backend, params, by_fold)
    loss = make_objective(params, 1).bind(backend, by_member)
    batch = Batch(tuple(members), loss.objective.output_count)
    grower = Grower(TrainingRows(bins, schema, loss), batch, 0)
    state, trees = grower.state, [[] for _ in members]
    margins = backend.upload(loss.intercepts().reshape(-1, 1).repeat(ROWS, axis=1))
    for _ in range(2):
        loss.write_gradients(margins, state.round_counter, state.gradients)
        grower.grow()
        if loss.refits_leaves:
            grower.assign_leaves()
            loss.refit_leaves(state, margins)
        grower.add_leaves(bins, margins)
        tables = [backend.download(each)[None] for each in (state.trees, state.nodes, state.routes)]
        forest = to_forest(GrownRounds(*tables, batch), bins.layout)
        for index, tree in enumerate(batch.trees):
            own = forest.select(np.array([index])).with_tables_in_order()
            trees[tree.member].append((own.trees.tolist(), own.nodes.tolist()))
    return trees, backend.download(margins).reshape(len(members), -1)


@pytest.mark.parametrize("case", CASES)
def test_each_member_has_the_bits_that_it_has_alone(backend, cpu_backend, case):
    shared, last = CASES[case]
    x, signal = table(0, ROWS, 4, value_count=12, missing=0.1)
    frame = pd.DataFrame(x).assign(
        kind=pd.Categorical(np.digitize(signal, [-1, 0, 0.5, 1]) * 3 % 5)
    )
    labels, classes = labels_for(shared.get("objective"), signal)
    matrix = gpuboost.DMatrix(frame.rename(columns=str), labels)
    members = [
        Member(Params.parse({**shared, **classes, **own}), fold)
        for own, fold in zip([*CANDIDATES, last], (1, 0, 1, 0, 1, 1), strict=True)
    ]
    trees, margins = boosted(backend, matrix, members)
    assert len({each.tobytes() for each in margins}) == len(members)
    for index, member in enumerate(members):
        own_trees, own_margins = boosted(cpu_backend, matrix, [member])
        assert any(len(nodes) > 1 for _, nodes in own_trees[0])
        assert repr(trees[index]) == repr(own_trees[0])
        assert margins[index].tobytes() == own_margins.tobytes()


def test_members_must_share_their_constraints():
    members = Member(Params.parse({})), Member(Params.parse({"monotone_constraints": (1,)}))
    with pytest.raises(ValueError, match="same monotone_constraints"):
        Batch(members, 1)
