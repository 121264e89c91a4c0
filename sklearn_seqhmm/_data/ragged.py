"""The container of all ragged output."""

from collections.abc import Iterable

import numpy as np

from .._typing import ObjectArray


def make_ragged_array(items: Iterable[object]) -> ObjectArray:
    """Return a 1-D object array with one element per item, even if shapes are equal."""
    return np.fromiter(items, dtype=object)
