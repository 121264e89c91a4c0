"""The parameters of a Gaussian mixture in each state."""

from typing import Self

import numpy as np

from ..._typing import FloatArray
from .._base import Distribution
from .moments import Moments, Prior


class GaussianComponents(Distribution[Prior, Moments]):
    """The parameters of S states of M components over D features.

    A tied covariance is repeated: over all components if `tying` is "tied", or over a
    component's features if it is "spherical".
    """

    def __init__(
        self,
        means: FloatArray,  # (S, M, D)
        covariances: FloatArray,  # (S, M, D), or (S, M, D, D) if full
        weights: FloatArray,  # (S, M)
        tying: str | None = None,
    ) -> None:
        self.means, self.covariances, self.weights = means, covariances, weights
        self.arrays = means, covariances, weights
        self.tying, self.is_full = tying, covariances.ndim == 4
        self.n_components = means.shape[1]
        # A full covariance's shrinkage and imputation depend on its current value.
        self.is_closed_form = not self.is_full

    def replace_arrays(self, *arrays: FloatArray) -> Self:
        means, covariances, weights = arrays
        return type(self)(means, covariances, weights, self.tying)

    @property
    def covariance_type(self) -> str:
        """The value of the public parameter `covariance_type`."""
        return self.tying or ("full" if self.is_full else "diag")

    @property
    def variances(self) -> FloatArray:
        """The diagonals of the covariances, of shape (S, M, D)."""
        return self.covariances.diagonal(0, 2, 3) if self.is_full else self.covariances

    def compute_log_determinants(self) -> FloatArray:
        """Return log det of each covariance, of shape (S, M)."""
        if self.is_full:
            return np.linalg.slogdet(self.covariances)[1]
        return np.log(self.covariances).sum(axis=2)
