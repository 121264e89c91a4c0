from collections.abc import Sequence
from typing import final

from ..._typing import FloatArray
from .base import Emission

@final
class Categorical(Emission):
    def __new__(cls, tables: Sequence[FloatArray], unseen: float) -> Categorical: ...

def look_up_log_likelihoods(
    tables: Sequence[FloatArray], unseen: float, values: FloatArray
) -> tuple[FloatArray, bool]: ...
