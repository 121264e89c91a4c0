from typing import final

from ..._typing import BoolArray, FloatArray
from .base import Emission

@final
class Regression(Emission):
    def __new__(
        cls,
        family: str,
        intercept: FloatArray,
        coef: FloatArray,
        covariances: FloatArray | None,
        centre: FloatArray,
    ) -> Regression: ...

def solve_per_state(
    information: FloatArray, gradient: FloatArray, is_free: BoolArray, damping: float
) -> FloatArray | None: ...
def update_covariances(
    products: FloatArray, steps: FloatArray, old: FloatArray, is_shared: bool
) -> FloatArray: ...
