from collections.abc import Callable
from typing import Any, final

import numpy as np

from ..core.sequences import Sequences
from .model import Model

@final
class ModelAccumulator:
    def __new__(cls, model: Model, scatter: bool = False) -> ModelAccumulator: ...
    def read_and_reset(self) -> tuple[Any, ...]: ...

def sum_given_paths(
    model: Model,
    sequences: Sequences,
    over_sequences: bool,
    poll: Callable[[], None] | None,
    start: int,
    stop: int,
    weights: np.ndarray,
    states: np.ndarray | None,
    score: bool,
    scatter: bool,
) -> tuple[Any, ...]: ...
def sum_posteriors(
    model: Model, sequences: Sequences, poll: Callable[[], None] | None, posteriors: np.ndarray
) -> tuple[Any, ...]: ...
