from collections.abc import Sequence
from typing import final

import numpy as np

from ..emissions.base import Emission

@final
class Model:
    n_states: int
    n_emissions: int
    n_features: int
    n_arc_blocks: int
    n_sums: int
    emission_work: float
    has_high_in_degree: bool
    is_normalised: bool
    def __new__(
        cls,
        startprob: np.ndarray,
        transmat: object,
        emissions: Sequence[Emission],
        emission_of: np.ndarray | None = None,
        labels: object = None,
        penalty: object = None,
        outliers: object = None,
    ) -> Model: ...
