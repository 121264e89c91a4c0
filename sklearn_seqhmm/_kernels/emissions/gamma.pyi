from typing import final

from ..._typing import FloatArray
from .exponential import Exponential

@final
class Gamma(Exponential):
    def __init__(self, natural: FloatArray, resolutions: FloatArray) -> None: ...

def compute_natural_parameters(
    means: FloatArray, stds: FloatArray, zero_mass: FloatArray
) -> FloatArray: ...
def estimate_stds(sums: FloatArray, means: FloatArray, old: FloatArray) -> FloatArray: ...
