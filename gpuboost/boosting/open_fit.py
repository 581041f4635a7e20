"""A fit that stays open between calls of `Booster.update`, so that a call costs one round."""

import copy
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.idle_fits import Tenancy
from gpuboost.boosting.trainer import Trainer
from gpuboost.data.matrix import DMatrix
from gpuboost.model.model import Model
from gpuboost.objectives.custom import UserFunction, given_gradients, on_device
from gpuboost.params import Params
from gpuboost.params.effects import warn_of_unused
from gpuboost.predict.kept import Margins
from gpuboost.tree.settings import SCHEDULABLE

TRAINING = "training"


class _CannotFollowError(Exception):
    """A matrix may have no room, or bins of its own. It is then predicted anew each time."""


class _Snapshot:
    """A matrix as it was. It shares the arrays, and does not keep the user's object alive."""

    def __init__(self, matrix: DMatrix, when_dropped: Callable[[Any], None]) -> None:
        self.original = weakref.ref(matrix, when_dropped)
        self.copy, self._parts = copy.copy(matrix), _parts(matrix)

    def clear(self) -> None:
        """Let go of the arrays, whoever still holds the copy."""
        vars(self.copy).clear()
        self._parts = ()

    def shows(self, matrix: object) -> bool:
        return (
            isinstance(matrix, DMatrix)
            and self.original() is matrix
            and list(map(id, _parts(matrix))) == list(map(id, self._parts))
        )


def _parts(matrix: DMatrix) -> tuple[object, ...]:
    """Each is immutable, so any change to a matrix replaces one."""
    return matrix.source, matrix._info, matrix.missing, matrix.feature_weights


class OpenFit:
    """A trainer, and what it was made from. Dropping a matrix of its, or itself, frees its memory.

    It grows a round at once, and keeps the margins of the training rows and `followed` up to date.
    """

    def __init__(
        self,
        params: Params,
        dtrain: DMatrix,
        start: Model | None,
        objective: UserFunction | None,
        followed: list[DMatrix],
    ) -> None:
        if not (objective is None or callable(objective)):
            raise TypeError("fobj must be a function; name a built-in objective in params.")
        warn_of_unused(params, objective is not None)
        self._tenancy = tenancy = Tenancy()
        self._collecting = threading.Lock()  # threads that predict may all ask for the model
        self._training = _Snapshot(dtrain, tenancy.end)
        self._sets = {str(i): _Snapshot(matrix, tenancy.end) for i, matrix in enumerate(followed)}
        for each in self._sets.values():  # they are not scored, and need no labels of their own
            each.copy.set_label(np.zeros(each.copy.num_row(), np.float32))
        known = None if start is None else start.schema
        # Categories may leave margins out of fold, and dropout rounds them unlike a prediction.
        if not (params.drops_trees or dtrain.training_schema(schema=known).category_features):
            self._sets[TRAINING] = self._training
        self._params, self._kind = params, _kind(objective)
        self._call: list[Any] = []  # the objective and its matrix, during a round
        evals = [(each.copy, name) for name, each in self._sets.items()]
        function = None if self._kind is None else self._kind(_calling(self._call))
        try:
            self._trainer = Trainer(
                [_unscored(params)], self._training.copy, evals, start, function
            )
        except (MemoryError, ValueError) as error:
            if followed:
                raise _CannotFollowError from error
            raise
        dtrain._binned = self._training.copy._binned  # for its later fits
        self.rounds = self._first_round = self._trainer.first_round
        # By matrix: the round in which it was first predicted from scratch.
        self._asked: weakref.WeakKeyDictionary[DMatrix, int] = weakref.WeakKeyDictionary()
        self._wanted: weakref.WeakSet[DMatrix] = weakref.WeakSet()
        self._follows_more = not params.drops_trees
        with tenancy.in_use():
            tenancy.begin(
                partial(_free, self._trainer, [self._training, *self._sets.values()]), self
            )
            self._advance(dtrain, objective)

    @classmethod
    def after(
        cls,
        earlier: "OpenFit | None",
        params: Params,
        dtrain: DMatrix,
        start: Model | None,
        objective: UserFunction | None,
    ) -> "OpenFit":
        """One that takes the place of `earlier`, and follows the matrices that it was asked for."""
        followed, follows_more = [], True
        if earlier is not None:
            followed, follows_more = earlier._to_follow(), earlier._follows_more
            earlier._tenancy.end()
        if followed and not params.drops_trees:
            with suppress(_CannotFollowError):
                return cls(params, dtrain, start, objective, followed)
            follows_more = False
        fit = cls(params, dtrain, start, objective, [])
        fit._follows_more &= follows_more
        return fit

    def grow(self, params: Params, dtrain: DMatrix, objective: UserFunction | None) -> bool:
        """One more round; or none, and False, if that takes a new fit."""
        with self._tenancy.in_use() as is_open:
            if not is_open or self._wanted or not self._training.shows(dtrain):
                return False
            if self._kind is not _kind(objective) or not self._takes(params):
                return False
            self._advance(dtrain, objective)
        return True

    def model(self) -> Model:
        """It outlasts the memory."""
        with self._collecting:
            return self._trainer.model(self.rounds - self._first_round)

    def margins(self, matrix: object) -> Margins | None:
        """Those of all rounds, if they are kept. A matrix that is asked for again will be."""
        for name, each in self._sets.items():
            if each.shows(matrix):
                with self._tenancy.in_use() as is_open:
                    return self._copy_of_margins(name) if is_open else None
        if not (self._follows_more and isinstance(matrix, DMatrix)):
            return None
        if self._asked.setdefault(matrix, self.rounds) < self.rounds:
            self._wanted.add(matrix)
        return None

    def _advance(self, dtrain: DMatrix, objective: UserFunction | None) -> None:
        self._call[:] = objective, dtrain.with_targets(self._trainer.target_names)
        try:
            self._trainer.advance(1)
            self.rounds += 1
        finally:
            self._call.clear()

    def _copy_of_margins(self, name: str) -> Margins:
        backend, kept = self._trainer.backend, self._trainer.margins_of(name, 0)
        values: Array = backend.empty(kept.shape, kept.dtype)
        backend.copy(kept, values)
        return Margins(backend, values)

    def _to_follow(self) -> list[DMatrix]:
        sets = [each for name, each in self._sets.items() if name != TRAINING]
        matrices = [*(each.original() for each in sets), *self._wanted]
        return [matrix for matrix in dict.fromkeys(matrices) if matrix is not None]

    def _takes(self, params: Params) -> bool:
        if params is not self._params:
            old, new = _unscored(self._params), _unscored(params)
            if replace(new, **{name: getattr(old, name) for name in SCHEDULABLE}) != old:
                return False
            self._trainer.update(new, 0)
            self._params = params
        return True


def _free(trainer: Trainer, snapshots: list[_Snapshot]) -> None:
    for each in snapshots:
        each.clear()
    trainer.close()


def _unscored(params: Params) -> Params:
    return replace(params, eval_metric=(), disable_default_eval_metric=True)


def _unmarked(function: UserFunction) -> UserFunction:
    return function


def _kind(objective: UserFunction | None) -> Callable[[UserFunction], UserFunction] | None:
    """What marks a function as taking its margins as `objective` does."""
    marks = (mark for mark in (on_device, given_gradients) if isinstance(objective, mark))
    return None if objective is None else next(marks, _unmarked)


def _calling(call: list[Any]) -> UserFunction:
    return lambda margins, _: call[0](margins, call[1])
