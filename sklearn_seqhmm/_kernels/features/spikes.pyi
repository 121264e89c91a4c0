from collections.abc import Callable

from ..._typing import FloatArray
from ..core.sequences import Sequences

def find_spikes(
    sequences: Sequences, thresholds: FloatArray, poll: Callable[[], None] | None
) -> list[tuple[int, int]]: ...
