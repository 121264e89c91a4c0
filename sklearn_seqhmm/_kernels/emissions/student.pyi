from typing import final

from ..._typing import FloatArray
from .gaussian import Gaussian

@final
class StudentT(Gaussian):
    def __new__(
        cls, means: FloatArray, scales: FloatArray, weights: FloatArray, df: FloatArray
    ) -> StudentT: ...
