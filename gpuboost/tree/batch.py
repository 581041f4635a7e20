"""Which trees grow together in one round."""

from dataclasses import dataclass
from typing import NamedTuple, Self

from gpuboost.params import Params

# These describe the columns and the loss, of which a batch has one copy.
SHARED = ("objective", "monotone_constraints", "interaction_constraints")


@dataclass(frozen=True)
class Member:
    """One model in training, with margins of its own."""

    params: Params  # with the learning rate of one tree
    fold: int = 0  # its training rows, and the category columns that were encoded from them


class BatchTree(NamedTuple):
    params: Params
    member: int  # its row of `Targets.membership`
    fold: int
    output: int
    margin: int  # the row of gradients that it reads, and of margins that it adds to
    stream: int  # of random numbers; the other members do not shift it


@dataclass(frozen=True)
class Batch:
    members: tuple[Member, ...]
    output_count: int
    parallel: range = range(1)  # which of a forest's trees each output grows

    def __post_init__(self) -> None:
        for name in SHARED:
            if any(getattr(m.params, name) != getattr(self.params, name) for m in self.members):
                raise ValueError(f"The members of a batch must have the same {name}.")

    @classmethod
    def of_folds(cls, params: Params, fold_count: int, output_count: int) -> Self:
        return cls(tuple(Member(params, fold) for fold in range(fold_count)), output_count)

    @property
    def params(self) -> Params:
        """The first member's, to read what is shared."""
        return self.members[0].params

    @property
    def margin_count(self) -> int:
        return len(self.members) * self.output_count

    @property
    def trees(self) -> list[BatchTree]:
        """Member by member, then output by output, with the trees of a forest side by side."""
        outputs = self.output_count
        return [
            BatchTree(member.params, index, member.fold, output, index * outputs + output, stream)
            for index, member in enumerate(self.members)
            for output in range(outputs)
            for stream in (place * outputs + output for place in self.parallel)
        ]
