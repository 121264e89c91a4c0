from collections.abc import Sequence

import numpy as np

def extrapolate(
    parameters: Sequence[Sequence[object]], max_step_length: float
) -> tuple[list[np.ndarray], float]: ...
