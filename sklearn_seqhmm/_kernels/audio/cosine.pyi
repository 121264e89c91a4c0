from typing import final

from ..._typing import FloatArray

LEAF_SIZES: tuple[int, int]

@final
class Grid:
    frequencies: FloatArray
    def __new__(cls, frequencies: FloatArray, cosines: FloatArray, leaves: FloatArray) -> Grid: ...
