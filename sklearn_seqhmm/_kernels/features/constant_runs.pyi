from ..._typing import FloatArray, IntArray
from ..core.sequences import Sequences

def find_runs(
    sequences: Sequences, weights: FloatArray, min_length: int
) -> tuple[list[tuple[int, float, float]], FloatArray]: ...
def mask_constant_runs(
    sequences: Sequences, features: IntArray, values: FloatArray, before: FloatArray
) -> tuple[Sequences, FloatArray]: ...
