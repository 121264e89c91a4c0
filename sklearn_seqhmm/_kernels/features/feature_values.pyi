from ..._typing import BoolArray, FloatArray
from ..core.sequences import Sequences

def profile_values(
    sequences: Sequences,
    weights: FloatArray,
    means: FloatArray,
    variances: FloatArray,
    steps: FloatArray,
    varies: BoolArray,
    minima: FloatArray,
    maxima: FloatArray,
) -> FloatArray: ...
