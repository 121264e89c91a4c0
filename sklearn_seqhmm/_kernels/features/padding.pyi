from ..._typing import FloatArray, IntArray
from ..core.sequences import Sequences

def find_flats_and_repeats(
    sequences: Sequences, weights: FloatArray
) -> tuple[bool, bool]: ...
def measure_padding(sequences: Sequences, flats: bool, repeats: bool) -> IntArray: ...
