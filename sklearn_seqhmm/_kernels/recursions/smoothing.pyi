from collections.abc import Callable
from typing import Any, final

import numpy as np

from ..core.sequences import Sequences
from .boundaries import Boundaries
from .model import Model
from .statistics import ModelAccumulator

@final
class Smoother:
    def __new__(
        cls,
        model: Model,
        sequences: Sequences,
        over_sequences: bool,
        poll: Callable[[], None] | None,
        posteriors: np.ndarray | None = None,
        accumulator: ModelAccumulator | None = None,
        columns: np.ndarray | None = None,
        boundaries: Boundaries | None = None,
    ) -> Smoother: ...
    def run(self, start: int, stop: int, weights: np.ndarray | None = None) -> None: ...

def sum_all_paths(
    model: Model,
    sequences: Sequences,
    over_sequences: bool,
    poll: Callable[[], None] | None,
    start: int,
    stop: int,
    weights: np.ndarray,
    posteriors: np.ndarray | None = None,
    boundaries: Boundaries | None = None,
) -> tuple[Any, ...]: ...
