from typing import final

import numpy as np

from ..core.sequences import Sequences

@final
class Trellis:
    def __new__(cls, *args: object) -> Trellis: ...
    def filter(
        self, filtered: np.ndarray | None, scores: np.ndarray | None
    ) -> None: ...
    def smooth(
        self,
        posteriors: np.ndarray,
        weights: np.ndarray | None,
        sums: np.ndarray | None,
    ) -> None: ...
    def decode(self, path: np.ndarray) -> None: ...
    def sample(self, uniforms: np.ndarray, paths: np.ndarray) -> None: ...

def score_paths(
    logs: Sequences, start: np.ndarray, transmat: object, path: np.ndarray
) -> np.ndarray: ...
