from typing import final

from ..._typing import FloatArray
from .exponential import Exponential

@final
class VonMises(Exponential):
    def __init__(
        self, natural: FloatArray, radians_per_unit: float, max_magnitude: float
    ) -> None: ...
