from typing import final

import numpy as np

from .streaming import DecisionRule

@final
class SyntaxRule(DecisionRule):
    def __new__(cls, labels: np.ndarray, distances: np.ndarray) -> SyntaxRule: ...
