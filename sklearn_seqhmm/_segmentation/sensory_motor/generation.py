"""Generate values from a state path: the mode, a sample, or a smooth trajectory."""

from typing import NamedTuple

import numpy as np
lazy from scipy.linalg import solveh_banded
lazy from scipy.signal import lfilter

from ..._kernels.recursions.sampling import draw_persistent
from ..._typing import BoolArray, FloatArray, IntArray

MAX_AUTOCORRELATION = 0.999  # keeps the AR(1) noise stationary


class EmissionPath(NamedTuple):
    """The emission index of each frame, over concatenated sequences."""

    emissions: IntArray  # (n_frames,)
    is_start: BoolArray  # (n_frames,) True at each sequence's first frame

    @classmethod
    def from_lengths(cls, emissions: IntArray, lengths: IntArray) -> EmissionPath:
        """Build the path of sequences with the given `lengths`."""
        is_start = np.zeros(len(emissions), bool)
        is_start[np.cumsum(lengths) - lengths] = True
        return cls(emissions, is_start)


class CategoricalOutput(NamedTuple):
    """The output model of a categorical column, as (n_emissions, n_categories)."""

    probabilities: FloatArray  # marginal, per frame
    hold_probabilities: FloatArray  # of repeating the category at the next frame
    change_probabilities: FloatArray  # of the new category, given a change

    def get_mode(self) -> IntArray:
        """Return each emission's most likely code."""
        return self.probabilities.argmax(axis=1)

    def sample(self, path: EmissionPath, rng: np.random.Generator) -> IntArray:
        """Sample codes whose run lengths match those in training."""
        return draw_persistent(*self, *path, rng.random((len(path.is_start), 2)))


class ContinuousOutput(NamedTuple):
    """The output model of a continuous column, as (n_emissions,) arrays."""

    means: FloatArray
    variances: FloatArray
    delta_means: FloatArray  # of the first differences
    delta_variances: FloatArray

    def get_mode(self) -> FloatArray:
        """Return each emission's most likely value."""
        return self.means

    def sample(self, path: EmissionPath, rng: np.random.Generator) -> FloatArray:
        """Sample values with AR(1) noise whose autocorrelation matches training."""
        autocorrelation = np.clip(
            1 - np.median(self.delta_variances / self.variances) / 2, 0, MAX_AUTOCORRELATION
        )
        noise = rng.standard_normal(len(path.is_start))
        noise[1:] *= np.sqrt(1 - autocorrelation**2)
        noise = lfilter([1], [1, -autocorrelation], noise)
        return self.means[path.emissions] + np.sqrt(self.variances)[path.emissions] * noise

    def solve_trajectory(self, path: EmissionPath) -> FloatArray:
        """Return the values that maximize the joint likelihood of values and deltas.

        This is the trajectory HMM of the behaviour paper's section 5. Each frame is
        coupled only to its neighbours, so the normal equations are tridiagonal.
        """
        means, variances, delta_means, delta_variances = (
            parameter[path.emissions] for parameter in self
        )
        if len(means) == 1:
            return means
        couplings = ~path.is_start / delta_variances
        # Solve for the deviation from the means, so a large offset loses no precision.
        right_side = couplings * (delta_means - np.diff(means, prepend=means[0]))
        bands = np.array([-couplings, 1 / variances + couplings + np.append(couplings[1:], 0)])
        return means + solveh_banded(bands, right_side - np.append(right_side[1:], 0))
