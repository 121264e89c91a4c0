from typing import final

import numpy as np

from ..core.sequences import Sequences

@final
class Boundaries:
    priors: np.ndarray
    betas: np.ndarray
    alphas: np.ndarray
    weighted_betas: np.ndarray
    underflow_bounds: np.ndarray
    def __new__(cls, count: int, priors: np.ndarray, betas: np.ndarray) -> Boundaries: ...
    def update_messages(
        self,
        transmat: np.ndarray,
        is_backward: bool,
        tolerance: float,
        points: np.ndarray,
        previous: np.ndarray,
        converged: np.ndarray,
    ) -> np.ndarray: ...
    def is_consistent(
        self, transmat: np.ndarray, continuations: np.ndarray, is_smoothing: bool, tolerance: float
    ) -> bool: ...
    def count_transitions(
        self, continuations: np.ndarray, weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]: ...

def find_split_points(
    sequences: Sequences, length: float, step: int
) -> tuple[np.ndarray, np.ndarray]: ...
