"""What training minimises: each objective's intercept, gradients and predictions."""

from gpuboost.objectives.base import Loss, Objective
from gpuboost.objectives.custom import custom_objective
from gpuboost.objectives.pointwise import PointwiseLoss, StackedLoss, StepLoss
from gpuboost.objectives.quantile import QuantileLoss
from gpuboost.objectives.ranking import RankingLoss
from gpuboost.objectives.softmax import SoftmaxLoss
from gpuboost.objectives.survival import AftLoss, CoxLoss
from gpuboost.params import Link, Params, Task
from gpuboost.params.objectives import Censoring

__all__ = ["Loss", "Objective", "custom_objective", "make_objective"]

_LOSS_OF_TASK = {Task.MULTICLASS: SoftmaxLoss, Task.RANKING: RankingLoss}
_LOSS_OF_CENSORING = {Censoring.SIGN: CoxLoss, Censoring.BOUNDS: AftLoss}
_LOSS_OF_LINK = {Link.STEP: StepLoss, Link.STACKED: StackedLoss}


def make_objective(params: Params, target_count: int = 1) -> Objective:
    """`target_count` is the number of label columns; an objective that takes only one ignores it.

    That lets a trained model ask with its number of outputs. `bind` checks the real labels.
    """
    traits = params.traits
    if not target_count and traits.censoring != Censoring.BOUNDS:
        raise ValueError(f"The matrix has bounds but no label, which {params.objective} needs.")
    if traits.censoring is not None:
        return Objective(params, _LOSS_OF_CENSORING[traits.censoring], 1, traits.bounded_gradients)
    plain = QuantileLoss if traits.refits_leaves else PointwiseLoss
    loss = _LOSS_OF_TASK.get(traits.task) or _LOSS_OF_LINK.get(traits.link, plain)
    return Objective(params, loss, 1 if traits.outputs else target_count, traits.bounded_gradients)
