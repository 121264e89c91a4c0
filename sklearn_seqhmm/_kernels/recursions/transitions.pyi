from typing import Self, disjoint_base, final

import numpy as np

@disjoint_base
class TransitionSource:
    def __new__(cls, *args: object) -> Self: ...

@final
class ConstantTransitions(TransitionSource):
    def allocate_statistics(self) -> tuple[np.ndarray, np.ndarray]: ...

@final
class VaryingTransitions(TransitionSource):
    def allocate_statistics(self) -> tuple[np.ndarray, np.ndarray]: ...

@final
class Logits(TransitionSource):
    def allocate_statistics(self) -> np.ndarray: ...
    def unpack_statistics(self, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]: ...

def as_exact_probabilities(values: object, shape: tuple[int, ...]) -> np.ndarray | None: ...
