"""Fisher scores: the whitened gradients by the means and the covariances."""

from collections.abc import Sequence
from itertools import combinations_with_replacement

import numpy as np

from ..._typing import BoolArray, FloatArray
from .components import GaussianComponents
from .moments import Moments


class Scores:
    """Converts statistics to scores, which are zero for features outside `varies`."""

    def __init__(self, gaussians: GaussianComponents, varies: BoolArray) -> None:
        self.is_full, self.varies = gaussians.is_full, varies
        deviations = np.sqrt(gaussians.variances)
        self.whitener = varies / deviations
        if gaussians.is_full:
            # The symmetric square root is invariant to the order of the features.
            units = deviations[..., None] * deviations[..., None, :]
            eigenvalues, eigenvectors = np.linalg.eigh(gaussians.covariances / units)
            root = eigenvectors / np.sqrt(eigenvalues)[..., None, :] @ eigenvectors.swapaxes(2, 3)
            self.whitener = varies[:, None] * root * self.whitener[..., None, :]

    def get_names(self, features: Sequence[str]) -> dict[str, Sequence[str]]:
        """Return the names of one component's scores, for each parameter."""
        pairs = (
            list(map("_".join, combinations_with_replacement(features, 2)))
            if self.is_full
            else features
        )
        return {"means": features, "covariances": pairs}

    @property
    def n_scores(self) -> int:
        """The number of scores per component."""
        n = len(self.varies)
        return n + (n * (n + 1) // 2 if self.is_full else n)

    def compute_scores(self, statistics: Moments) -> tuple[FloatArray, FloatArray]:
        """Return the mean and covariance scores, from statistics stacked on axis 0."""
        whitener, expected = self.whitener, statistics.observed * self.varies
        if not self.is_full:
            excess = statistics.second * whitener**2 - expected
            return statistics.first * whitener, excess / np.sqrt(2)
        i, j = np.triu_indices(len(self.varies))
        excess = (whitener @ statistics.second @ whitener.swapaxes(2, 3))[..., i, j]
        excess[..., i == j] = (excess[..., i == j] - expected) / np.sqrt(2)
        return (whitener @ statistics.first[..., None])[..., 0], excess
