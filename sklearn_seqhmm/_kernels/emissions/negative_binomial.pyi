from typing import final

from ..._typing import FloatArray
from .base import Emission

@final
class NegativeBinomial(Emission):
    def __new__(cls, means: FloatArray, sizes: FloatArray) -> NegativeBinomial: ...
