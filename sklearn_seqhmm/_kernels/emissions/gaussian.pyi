from collections.abc import Sequence
from typing import disjoint_base

from ..._typing import FloatArray
from .base import Emission

@disjoint_base
class Gaussian(Emission):
    def __new__(
        cls, means: FloatArray, covariances: FloatArray, weights: FloatArray
    ) -> Gaussian: ...

def update_gaussians(
    means: FloatArray,
    covariances: FloatArray,
    statistics: Sequence[FloatArray],
    floor: FloatArray,
    update_means: bool,
    shrinkage: FloatArray | None = None,
    target: FloatArray | None = None,
) -> tuple[FloatArray, FloatArray]: ...
def is_above_floor(covariances: FloatArray, floor: FloatArray, precision: float) -> bool: ...
