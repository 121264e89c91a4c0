from collections.abc import Callable

from ..._typing import Array, FloatArray
from ..core.sequences import Sequences

def compute_feature_moments(
    sequences: Sequences,
    start: int,
    stop: int,
    weights: FloatArray,
    n_features: int,
    poll: Callable[[], None] | None,
) -> FloatArray: ...
def pool_moments(partial_moments: list[FloatArray], fallback: FloatArray) -> tuple[Array, ...]: ...
