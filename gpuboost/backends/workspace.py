"""The memory that each stage takes on a GPU. The reports need no GPU, only a shape."""

from dataclasses import dataclass

from gpuboost.backends.cuda.binning import binner_bytes as binner_bytes
from gpuboost.backends.cuda.binning import sorting_bytes as sorting_bytes
from gpuboost.backends.cuda.growth import feature_draws_bytes as feature_draws_bytes
from gpuboost.backends.cuda.growth import steps_bytes as steps_bytes
from gpuboost.backends.cuda.metrics import curves_bytes as curves_bytes
from gpuboost.backends.cuda.quantiles import quantiles_bytes as quantiles_bytes
from gpuboost.backends.cuda.ranking import pairs_bytes as pairs_bytes
from gpuboost.backends.cuda.ranking import ranker_bytes as ranker_bytes
from gpuboost.backends.cuda.sampling import gradient_sample_bytes as gradient_sample_bytes
from gpuboost.backends.cuda.survival import risk_sets_bytes as risk_sets_bytes
from gpuboost.backends.cuda.upload import upload_bytes as upload_bytes


@dataclass(frozen=True)
class Budget:
    """What the arrays that can do with less may take. The defaults are the CPU's."""

    histogram_bytes: int = 256 << 20  # past this, nodes go in batches and lose the subtraction
    result_bytes: int = 16 << 20
