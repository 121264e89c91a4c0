"""The sufficient statistics of Gaussians, and their floors and priors."""

from operator import itemgetter
from typing import NamedTuple, Self

from ..._model.statistics import EmissionStatistics
from ..._typing import Array, FloatArray
from .._scale import Scale


class Prior(NamedTuple):
    """The variance floor, and the (S, M) pseudo-frames that shrink full covariances.

    The `shrinkage` frames are uncorrelated, and have the variances `target` (S, M, D).
    """

    scale: Scale
    floor: FloatArray  # (D,)
    near_floor: FloatArray  # (D,) a smaller variance counts as at the floor
    shrinkage: FloatArray | None = None
    target: FloatArray | None = None


class Moments(EmissionStatistics):
    """Weighted sums for S states of M components over D features."""

    occupancy = property(itemgetter(0))  # (S, M)
    observed = property(itemgetter(1))  # (S, M, D) occupancy without missing values
    first = property(itemgetter(2))  # (S, M, D) of x - centre
    second = property(itemgetter(3))  # (S, M, D), or (S, M, D, D) of its products
    centre = property(itemgetter(4))  # (S, M, D)

    def recenter(self, centre: FloatArray) -> Moments:
        """Return the moments about `centre`."""
        occupancy, n, first, second, old_centre = self
        if old_centre is centre:
            return self
        shift = old_centre - centre
        shifted_first = first + n * shift
        if second.ndim == 3:
            second = second + shift * (first + shifted_first)
        else:
            half = shift[..., None] * (first + shifted_first)[..., None, :] / 2
            second = second + (half + half.swapaxes(2, 3))
        return Moments((occupancy, n, shifted_first, second, centre))

    def add(self, other: Self) -> Moments:
        pairs = zip(self[:4], other.recenter(self[4]), strict=False)
        return Moments([*(a + b for a, b in pairs), self[4]])

    def scale_by(self, factor: float) -> Moments:
        return Moments([*(factor * values for values in self[:4]), self[4]])


def compute_outer(values: Array) -> Array:
    """Return the outer product of each vector along the last axis with itself."""
    return values[..., :, None] * values[..., None, :]
