from typing import disjoint_base

from ..._typing import FloatArray, IntArray
from .exponential import Exponential

@disjoint_base
class PointMasses(Exponential):
    def __init__(
        self,
        natural: FloatArray,
        term_columns: IntArray,
        term_values: FloatArray,
        mask_columns: IntArray,
        mask_values: FloatArray,
    ) -> None: ...
