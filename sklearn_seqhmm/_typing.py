"""Type aliases of the arrays that pass between modules."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type FloatArray = NDArray[np.floating[Any]]
type IntArray = NDArray[np.integer[Any]]
type BoolArray = NDArray[np.bool]
type ObjectArray = NDArray[np.object_]

# Labels, categories and raw columns keep the dtype that the user gave them.
type Array = NDArray[Any]

# Validated sequences: (n_frames, n_features) arrays, or one 3-D array of them.
type SequenceList = list[Array] | Array

type RandomStateLike = int | np.random.Generator | np.random.RandomState | None
