from collections.abc import Callable

import numpy as np

from ..core.sequences import Sequences
from .boundaries import Boundaries
from .model import Model

def score(
    models: list[Model],
    sequences: Sequences,
    start: int,
    stop: int,
    over_sequences: bool,
    poll: Callable[[], None] | None,
    scores: np.ndarray,
    boundaries: Boundaries | None = None,
) -> None: ...
