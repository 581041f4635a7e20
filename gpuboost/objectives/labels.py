"""Checks and totals of labels, made where the labels are and agreed among workers."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.contracts.memory import Array
from gpuboost.backends.contracts.sums import SUM_WORDS, sum_values
from gpuboost.backends.contracts.targets import Targets
from gpuboost.backends.contracts.workers import Workers
from gpuboost.backends.protocol import Backend
from gpuboost.numerics.elementary import Floats
from gpuboost.params.domains import ANY_NUMBER, Domain
from gpuboost.runtime.user_warnings import warn


@dataclass(frozen=True, eq=False)
class LabelledRows:
    """One worker's share of a set of rows."""

    backend: Backend
    targets: Targets
    workers: Workers

    @property
    def member_count(self) -> int:
        return self.targets.member_count

    @property
    def is_weighted(self) -> bool:
        return self.targets.weights is not None

    def unweighted(self) -> "LabelledRows":
        """The same rows, with 1 for each weight above 0."""
        if self.targets.weights is None:
            return self
        present = self.backend.download(self.targets.weights) > 0
        weights = self.backend.upload(present.astype(np.float64))
        return replace(self, targets=replace(self.targets, weights=weights))

    def total(self, shape: tuple[int, ...], add: Callable[[Array], None]) -> Floats:
        """The values, over all workers, of the exact sums [*shape] that `add` adds to."""
        return sum_values(self._count((*shape, SUM_WORDS), add))

    def check(self, domain: Domain, user: str) -> None:
        """Raise, on every worker, if a label is outside the domain that `user` needs."""
        if domain == ANY_NUMBER:
            return
        labels = self.targets.labels
        (count,) = self._count(
            (1,), lambda found: self.backend.objectives.count_outside(labels, domain, found)
        )
        if not count:
            return
        host = self.backend.download(labels).T
        examples = [
            f"{host[row, target]:g} in row {self.targets.first_row + row:,}"
            for row, target in np.argwhere(domain.excludes(host))[:1]
        ]
        first = next(example for found in self.workers.gather(examples) for example in found)
        raise ValueError(
            f"{user} needs labels {domain.wording}, but found {count:,} outside that, first "
            f"{first}. Change the labels, or choose something that fits them."
        )

    def means(self, output_count: int, as_classes: bool = False) -> Floats:
        """Weighted mean labels, or shares of classes: [members, outputs]."""
        totals = self._sum_labels(output_count, as_classes)
        if not np.isfinite(totals).all():
            raise ValueError("A label times its weight is beyond 1e288. Scale them down.")
        if not totals[..., 1].all():
            raise ValueError("No training row has a weight above zero, in the data or in a fold.")
        return totals[..., 0] / totals[..., 1]

    def weight_totals(self) -> Floats:
        """Each member's total weight."""
        return self._sum_labels(1, False)[:, 0, 1]

    def weight_scales(self) -> Floats:
        """For each member, the power of two that puts its total weight just below 2^61."""
        exponents = np.frexp(self.weight_totals())[1]
        scales: Floats = np.ldexp(1.0, np.minimum(61 - exponents, 1023))
        return scales

    def _sum_labels(self, output_count: int, as_classes: bool) -> Floats:
        return self.total(
            (self.targets.member_count, output_count, 2),
            lambda sums: self.backend.objectives.sum_labels(self.targets, as_classes, sums),
        )

    def _count(self, shape: tuple[int, ...], add: Callable[[Array], None]) -> Array:
        counts = self.backend.empty(shape, np.int64)
        self.backend.zero(counts)
        add(counts)
        self.workers.all_reduce(counts)
        return self.backend.download(counts)


def warn_of_one_class(by_member: NDArray[np.bool_], where: str = "") -> None:
    """If any member's rows of positive weight are all of one class."""
    if by_member.any():
        rows = "The training labels" if by_member.all() else "A fold's training labels"
        warn(f"{rows} hold only one class{where}, so the model will always predict it.")
