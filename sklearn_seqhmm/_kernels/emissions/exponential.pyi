from typing import Self, disjoint_base

from ..._typing import FloatArray
from .base import Emission

@disjoint_base
class Exponential(Emission):
    def __new__(cls, natural: FloatArray, *subclass_arguments: object) -> Self: ...
