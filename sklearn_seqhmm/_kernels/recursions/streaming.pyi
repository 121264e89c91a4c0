from typing import Any, disjoint_base, final

import numpy as np

from .model import Model

@final
class Filter:
    n_frames: int
    def __new__(cls, models: list[Model]) -> Filter: ...
    def update(self, frames: np.ndarray, transitions: object = None) -> bool: ...
    def save(self) -> np.ndarray: ...
    def restore(self, rows: np.ndarray, n_frames: int) -> None: ...
    def get_log_likelihoods(self) -> np.ndarray: ...
    def compute_posterior(self) -> np.ndarray: ...

@disjoint_base
class DecisionRule: ...

@final
class Decoder:
    filter: Filter
    has_unseen: bool
    n_pending: int
    def __new__(
        cls,
        model: Model,
        max_latency: int,
        emits_window: bool,
        rule: DecisionRule | None = None,
        penalized: Model | None = None,
    ) -> Decoder: ...
    def save(self) -> tuple[Any, ...]: ...
    def restore(self, saved: tuple[Any, ...]) -> None: ...
    def update(
        self, frames: np.ndarray, transitions: object = None, final: bool = False
    ) -> tuple[np.ndarray, np.ndarray]: ...
