from collections.abc import Callable

import numpy as np

from ..core.sequences import Sequences
from .boundaries import Boundaries
from .model import Model

def write_filtered(
    model: Model,
    sequences: Sequences,
    start: int,
    stop: int,
    over_sequences: bool,
    poll: Callable[[], None] | None,
    scores: np.ndarray,
    filtered: np.ndarray,
    columns: np.ndarray | None = None,
    boundaries: Boundaries | None = None,
    frame_scores: np.ndarray | None = None,
) -> None: ...
def write_log_likelihoods(
    model: Model, sequences: Sequences, poll: Callable[[], None] | None, logs: np.ndarray
) -> None: ...
def find_outliers(
    model: Model, sequences: Sequences, poll: Callable[[], None] | None
) -> np.ndarray: ...
