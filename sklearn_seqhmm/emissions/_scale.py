"""The scale of each feature, relative to which floors and perturbations are set."""

from typing import NamedTuple

import numpy as np

from .._kernels.core.sequences import Sequences
from .._kernels.features.feature_moments import compute_feature_moments, pool_moments
from .._kernels.features.feature_values import profile_values
from .._parallel import Threads
from .._typing import Array, BoolArray, FloatArray
from ..inference._costs import split_work

DEFAULT_VARIANCE_FLOOR = 1e-3  # of a feature's local variance; prevents collapse onto one value


class Scale(NamedTuple):
    """Arrays of shape (n_features,). A feature that never varies gets variance 1."""

    mean: FloatArray
    variance: FloatArray
    step: FloatArray  # geometric mean size of the non-zero changes between frames
    varies: BoolArray
    minimum: FloatArray
    maximum: FloatArray
    resolution: FloatArray  # the minimum difference between values if any recur, else 0
    local_variance: FloatArray  # the variance, capped at 100 times that within levels or steps
    low: FloatArray  # about the 1/8 quantile
    high: FloatArray  # about the 7/8 quantile
    tail_extent: FloatArray  # the extremes' distance beyond those, in units of high - low

    def take(self, columns: slice) -> Scale:
        """Return the scale of the features in `columns`."""
        return Scale._make([values[columns] for values in self])

    def update_scale(self, later: Scale) -> Scale:
        """Take the scale of each feature that has been constant so far from `later`.

        The mean is unchanged, since running statistics may be centred on it.
        """
        minimum, maximum = (
            np.fmin(self.minimum, later.minimum),
            np.fmax(self.maximum, later.maximum),
        )
        has_level_shift = ~later.varies & (maximum > minimum)
        variance = np.where(has_level_shift, (maximum - minimum) ** 2 / 4, later.variance)
        later = later._replace(
            variance=variance,
            local_variance=np.where(has_level_shift, variance, later.local_variance),
            varies=later.varies | has_level_shift,
        )
        merged = Scale._make(np.where(self.varies, *pair) for pair in zip(self, later, strict=True))
        later_resolution = np.where(has_level_shift | ~later.varies, np.inf, later.resolution)
        resolution = np.minimum(merged.resolution, later_resolution)
        return merged._replace(
            mean=self.mean, minimum=minimum, maximum=maximum, resolution=resolution
        )

    def compute_floor(self, fraction: float) -> FloatArray:
        """Return each feature's variance floor: at least `fraction` of its variance.

        A value at resolution r has a probability of at most r / sqrt(2 pi variance). If
        that exceeded 1, a state would gain by collapsing onto one discrete value.
        """
        resolution_factor = min(fraction / DEFAULT_VARIANCE_FLOOR, 1) / (2 * np.pi)
        return np.maximum(fraction * self.local_variance, resolution_factor * self.resolution**2)


NO_FEATURES = Scale._make([np.zeros(0)] * len(Scale._fields))._replace(varies=np.zeros(0, bool))


def measure_moments(
    sequences: Sequences, weights: FloatArray, fallback: FloatArray, threads: Threads
) -> tuple[Array, ...]:
    """Return the first six fields of `Scale`, with `fallback` for unknown means."""
    n_features = len(fallback)
    operation_count = (1 + sequences.n_features / 4) * sequences.n_frames
    parts = threads.map(
        lambda bounds: compute_feature_moments(
            sequences, *bounds, weights, n_features, threads.check_cancelled
        ),
        split_work(sequences.sorted_lengths, operation_count),
    )
    return pool_moments(list(parts), fallback)


def measure_scale(
    sequences: Sequences, weights: FloatArray, n_features: int, threads: Threads
) -> Scale:
    """Measure the first `n_features` features, over the values that were observed."""
    if n_features == 0:
        return NO_FEATURES
    moments = measure_moments(sequences, weights, np.zeros(n_features), threads)
    return Scale(*moments, *profile_values(sequences, weights, *moments))
