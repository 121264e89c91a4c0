from typing import final

from scipy.sparse import csr_array

from ..._typing import Array, FloatArray
from .cosine import Grid

DELTA_CONTEXT_FRAMES: int

@final
class Frames:
    bounds: list[int]
    def __new__(cls, signals: list[Array], frame_length: int, hop_length: int) -> Frames: ...

@final
class Analyzer:
    def __new__(
        cls,
        n_coefficients: int,
        remove_dc_offset: bool,
        taper: FloatArray,
        grid: Grid,
        lag_window: FloatArray,
        quadratures: list[tuple[Grid, FloatArray]],
        bands: csr_array | None,
        cosines: FloatArray | None,
    ) -> Analyzer: ...
    def analyse(
        self, frames: Frames, start: int, stop: int, out: FloatArray, energy: bool
    ) -> bool: ...

def finalize_cepstra(
    out: FloatArray, bounds: list[int], energy: bool, subtract_mean: bool, deltas: int
) -> None: ...
