"""Discount the evidence of windows that have missing values.

A classifier is as confident of an empty window as of a complete one. So the log
likelihood ratio of two classes is multiplied by the fraction of their separation that
lies in the observed values: 1 in a complete window, and 0 in an empty one.
"""

from typing import NamedTuple, Self

import numpy as np

from ..._typing import Array, FloatArray, IntArray
from .window_statistics import compute_class_means

# In squared standard deviations. With equal class means, all features weigh the same.
MIN_SEPARATION = 1e-9


class Coverage(NamedTuple):
    """Which features separate the classes, and how often training observed them."""

    class_means: FloatArray  # (n_classes, N_STATISTICS, n_features), standardized
    observed_fractions: FloatArray  # (n_features,)

    @classmethod
    def fit(cls, windows: list[Array], codes: IntArray, weights: FloatArray) -> Self:
        """Estimate both from the training windows and their class indices."""
        return cls(
            compute_class_means(windows, codes, weights),
            np.average(_measure_observed(windows), axis=0, weights=weights),
        )

    def measure_ratios(self, windows: list[Array]) -> FloatArray:
        """Return each feature's observed fraction, relative to training; at most 1."""
        observed, expected = _measure_observed(windows), self.observed_fractions
        ratios = np.divide(
            observed, expected, out=np.ones_like(observed), where=observed < expected
        )
        return ratios * observed.any(axis=1, keepdims=True)

    def compute_discounts(self, ratios: FloatArray, best: IntArray) -> FloatArray:
        """Return the factor on each class's log ratio to each window's `best` class.

        `ratios` is the result of `measure`. With s[k, d] the squared distance in
        feature d between the means of class k and of the best class:

            factor[k] = sum_d s[k, d] ratios[d] / sum_d s[k, d]
        """
        factors = np.ones((len(best), len(self.class_means)))
        is_incomplete = (ratios < 1).any(axis=1)
        for code in np.unique(best[is_incomplete]):
            rows = is_incomplete & (best == code)
            differences = self.class_means - self.class_means[code]
            separations = (differences**2).sum(axis=1) + MIN_SEPARATION
            factors[rows] = ratios[rows] @ separations.T / separations.sum(axis=1)
        return factors


def _measure_observed(windows: list[Array]) -> FloatArray:
    """Return the fraction that is not NaN, of shape (n_windows, n_features)."""
    is_missing = np.isnan(np.concatenate(windows))
    if not is_missing.any():
        return np.ones((len(windows), is_missing.shape[1]))
    lengths = np.fromiter(map(len, windows), np.intp)
    counts = np.add.reduceat(is_missing, lengths.cumsum() - lengths, dtype=np.intp)
    return 1 - counts / lengths[:, None]
