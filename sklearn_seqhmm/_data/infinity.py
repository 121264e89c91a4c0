"""Reject infinite values in frames that no kernel checks."""

import numpy as np

from .._typing import Array, IntArray
from .sequences import CHUNK_DESCRIPTION


def check_no_infinity(frames: Array, lengths: IntArray | None = None) -> Array:
    """Return `frames` unless a value is infinite.

    They are one chunk or, with `lengths`, concatenated sequences.
    """
    if (is_infinite := np.isinf(frames)).any():
        first_row = is_infinite.any(axis=1).argmax()
        description = (
            CHUNK_DESCRIPTION
            if lengths is None
            else f"Sequence {(lengths.cumsum() <= first_row).sum()}"
        )
        raise ValueError(f"{description} holds infinity. Use NaN for a value that is missing.")
    return frames
