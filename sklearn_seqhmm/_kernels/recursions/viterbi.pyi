from collections.abc import Callable
from typing import Any, final

import numpy as np

from ..core.sequences import Sequences
from .boundaries import Boundaries
from .model import Model
from .statistics import ModelAccumulator

MAX_CHECKPOINT_DOUBLES: int

@final
class Checkpoints:
    def __new__(
        cls,
        model: Model,
        n_frames: int,
        over_sequences: bool = False,
        max_doubles: int | None = None,
    ) -> Checkpoints: ...

@final
class Viterbi:
    def __new__(
        cls,
        model: Model,
        sequences: Sequences,
        over_sequences: bool,
        poll: Callable[[], None] | None,
        states: np.ndarray | None = None,
        accumulator: ModelAccumulator | None = None,
        checkpoints: Checkpoints | None = None,
    ) -> Viterbi: ...
    def run(
        self,
        start: int,
        stop: int,
        weights: np.ndarray | None = None,
        scores: np.ndarray | None = None,
    ) -> None: ...
    def run_chunks(
        self, start: int, stop: int, boundaries: Boundaries, sequence_checkpoints: Checkpoints
    ) -> None: ...
    def stitch(self, split_points: list[int]) -> None: ...

def sum_best_paths(
    model: Model,
    sequences: Sequences,
    over_sequences: bool,
    poll: Callable[[], None] | None,
    start: int,
    stop: int,
    weights: np.ndarray,
    scatter: bool,
) -> tuple[Any, ...]: ...
