"""`train` and `cv`: the rounds of a fit, as users and their callbacks see them."""

from gpuboost.training.cross_validation import CrossValidation, cv, cv_many
from gpuboost.training.fit import train

__all__ = ["CrossValidation", "cv", "cv_many", "train"]
