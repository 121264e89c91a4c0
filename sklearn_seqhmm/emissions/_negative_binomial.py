"""Negative binomial emissions."""

from collections.abc import Collection
from typing import Any

import numpy as np
lazy from scipy import stats

from .._kernels.emissions import negative_binomial as kernels
from .._model.statistics import EmissionStatistics
from .._serialization import set_module
from .._typing import Array, FloatArray, IntArray
from ._base import (
    ColumnLabels,
    ColumnSummary,
    Distribution,
    Family,
    ParameterBlock,
    compute_newton_step,
    shift_derivatives,
)
from ._marginals import Marginal
from ._poisson import MIN_EXPECTED_EVENTS

MIN_RELATIVE_EXCESS = 1e-6  # (variance - mean) / mean; below it, counts are Poisson
MAX_DISPERSION = 1e4  # keeps the size 1 / dispersion away from zero
MAX_LOG_STEP = 1.5  # in log dispersion; the quadratic model is only local

type Floors = tuple[float, FloatArray]  # the prior: minimum mean and dispersions


@set_module("sklearn_seqhmm.emissions")
class NegativeBinomial(Family["NegativeBinomialDistribution"]):
    """Overdispersed counts: the variance is mean + dispersion * mean².

    Attributes
    ----------
    means_ : ndarray of shape (n_states, n_features)
        The mean count in a frame.
    dispersions_ : ndarray of shape (n_states, n_features)
        Near zero, the counts are Poisson. SciPy's ``n`` is the inverse.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_seqhmm import HMM
    >>> from sklearn_seqhmm.emissions import NegativeBinomial
    >>> rng = np.random.default_rng(0)
    >>> X = [rng.negative_binomial(2, np.repeat([0.5, 0.05], 2000))[:, None]]
    >>> family = HMM(2, emissions=NegativeBinomial()).fit(X).emissions_
    >>> family.dispersions_.round(1).ravel()
    array([0.5, 0.5])
    """

    @classmethod
    def from_parameters(cls, means: Any, dispersions: Any) -> NegativeBinomial:
        """Make a fitted family from known parameters.

        Parameters
        ----------
        means, dispersions : array-like of shape (n_states, n_features) or (n_states,)
            Both are positive.

        Returns
        -------
        NegativeBinomial
            The family, for :meth:`~sklearn_seqhmm.HMM.from_parameters`.
        """
        return cls()._set_known_parameters(means=means, dispersions=dispersions)

    def _initialize(
        self, columns: ColumnSummary, init: NegativeBinomialDistribution | None
    ) -> tuple[NegativeBinomialDistribution, Floors]:
        min_mean, scale = MIN_EXPECTED_EVENTS / max(columns.n_frames, 1), columns.scale
        means = np.maximum(scale.mean, min_mean)
        excess = np.maximum(scale.variance * scale.varies - means, 0.1 * means)
        dispersions = np.minimum(excess / means**2, 10)
        floors = min_mean, MIN_RELATIVE_EXCESS / np.maximum(means, 1)
        return init or NegativeBinomialDistribution(means[None], dispersions[None]), floors

    def _build_distribution(self) -> NegativeBinomialDistribution:
        return NegativeBinomialDistribution(
            *self._validate_attributes(means_=(1e-300, 1e18), dispersions_=(1e-30, 1e30))
        )


class NegativeBinomialDistribution(Distribution[Floors, EmissionStatistics]):
    """The means m and the dispersions 1 / r."""

    names = ("means", "dispersions")
    is_closed_form = is_exact = False

    def pack_parameters(self, n_frames: int) -> kernels.NegativeBinomial:
        return kernels.NegativeBinomial(self.arrays[0], 1 / self.arrays[1])

    def estimate_operations(self) -> tuple[float, float]:
        return 150 * self.n_features, self.n_features

    def _differentiate_by_size(
        self, statistics: EmissionStatistics, m: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the first and second derivatives by r, at means m."""
        (n, totals, first, second), r = statistics[0].swapaxes(0, 1), 1 / self.arrays[1]
        residual = (n * m - totals) / (r + m)
        gradient = first - n * np.log1p(m / r) + residual
        return gradient, second + (n * m / r - residual) / (r + m)

    def update(
        self, statistics: EmissionStatistics, prior: Floors, fixed: Collection[str]
    ) -> NegativeBinomialDistribution:
        """Estimate the means, optimal for any r, and take a Newton step in log r."""
        means, r = self.arrays[0].copy(), 1 / self.arrays[1]
        n, totals = statistics[0][:, 0], statistics[0][:, 1]
        if "means" not in fixed:
            np.divide(totals, n, out=means, where=n > 1e-100)
        gradient, curvature = self._differentiate_by_size(statistics, means)
        step = compute_newton_step(r * gradient, r * (r * curvature + gradient), MAX_LOG_STEP)
        return self.project_arrays([means, np.exp(-step) / r], prior, fixed)

    def recenter_statistics(
        self, statistics: EmissionStatistics, previous: NegativeBinomialDistribution
    ) -> EmissionStatistics:
        means, sizes = self.arrays[0], (1 / previous.arrays[1], 1 / self.arrays[1])
        shifted = shift_derivatives(*previous._differentiate_by_size(statistics, means), *sizes)
        values = statistics[0].copy()
        values[:, 2:] += np.subtract(
            shifted, self._differentiate_by_size(statistics, means)
        ).swapaxes(0, 1)
        return EmissionStatistics([values])

    def project_arrays(
        self, arrays: list[FloatArray], prior: Floors, fixed: Collection[str]
    ) -> NegativeBinomialDistribution:
        clipped = (np.maximum(arrays[0], prior[0]), arrays[1].clip(prior[1], MAX_DISPERSION))
        return self.replace_unfixed(clipped, fixed)

    def compute_moments(self) -> tuple[FloatArray, FloatArray]:
        means, dispersions = self.arrays
        return means, means + dispersions * means**2

    def to_clustering_features(self, values: FloatArray) -> FloatArray:
        return np.log1p(abs(values))

    def compute_modes(self) -> Array:
        means, dispersions = self.arrays
        mode_ratios = np.maximum(1 - dispersions, 0)
        return (means * mode_ratios).astype(np.int64)

    def sample(self, states: IntArray, rng: np.random.Generator) -> Array:
        means, dispersions = self.take(states).arrays
        return rng.poisson(rng.gamma(1 / dispersions, means * dispersions))

    def get_marginal(self, column: int, values: FloatArray) -> Marginal:
        means, dispersions = (array[:, column, None] for array in self.arrays)
        return Marginal(stats.nbinom(1 / dispersions, 1 / (1 + means * dispersions)))

    def describe_parameters(self, prior: Floors, labels: ColumnLabels) -> list[ParameterBlock]:
        means, dispersions = self.arrays
        is_on_bound = (means * dispersions < 1e-3) | (dispersions >= MAX_DISPERSION)
        return [
            ParameterBlock("means", (None, labels), 0, on_bound=means < 4 * prior[0]),
            ParameterBlock("dispersions", (None, labels), 0, on_bound=is_on_bound),
        ]

    def compute_gradient(self, statistics: EmissionStatistics) -> list[FloatArray]:
        m, r = self.arrays[0], 1 / self.arrays[1]
        n, totals = statistics[0][:, 0], statistics[0][:, 1]
        return [
            r * (totals / m - n) / (r + m),
            -(r**2) * self._differentiate_by_size(statistics, m)[0],
        ]
