"""Poisson emissions."""

from collections.abc import Collection
from typing import Any

import numpy as np
lazy from scipy import stats

from .._kernels.emissions import poisson as kernels
from .._model.statistics import EmissionStatistics
from .._serialization import set_module
from .._typing import Array, FloatArray, IntArray
from ._base import ColumnLabels, ColumnSummary, Distribution, Family, ParameterBlock
from ._marginals import Marginal

# The minimum expected events in all training frames, which costs at most as many nats.
# With a rate of zero, one event would make a state or a class impossible.
MIN_EXPECTED_EVENTS = 0.005


@set_module("sklearn_seqhmm.emissions")
class Poisson(Family["PoissonDistribution"]):
    """Counts of events, with a rate for each column in each state.

    Attributes
    ----------
    rates_ : ndarray of shape (n_states, n_features)
        The mean count in a frame. After training on N frames it is at least 0.005 / N.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_seqhmm import HMM
    >>> from sklearn_seqhmm.emissions import Poisson
    >>> X = [np.random.default_rng(0).poisson(np.repeat([1, 6, 1], 300))[:, None]]
    >>> HMM(2, emissions=Poisson()).fit(X).emissions_.rates_.round().ravel()
    array([1., 6.])
    """

    @classmethod
    def from_parameters(cls, rates: Any) -> Poisson:
        """Make a fitted family from known parameters.

        Parameters
        ----------
        rates : array-like of shape (n_states, n_features) or (n_states,)
            The mean counts.

        Returns
        -------
        Poisson
            The family, for :meth:`~sklearn_seqhmm.HMM.from_parameters`.
        """
        return cls()._set_known_parameters(rates=rates)

    def _initialize(
        self, columns: ColumnSummary, init: PoissonDistribution | None
    ) -> tuple[PoissonDistribution, float]:
        floor = MIN_EXPECTED_EVENTS / max(columns.n_frames, 1)
        return init or PoissonDistribution(np.maximum(columns.scale.mean, floor)[None]), floor

    def _build_distribution(self) -> PoissonDistribution:
        return PoissonDistribution(*self._validate_attributes(rates_=(0, 1e18)))


class PoissonDistribution(Distribution[float, EmissionStatistics]):
    """The (n_states, n_features) rates. The prior is their floor."""

    names = ("rates",)

    def pack_parameters(self, n_frames: int) -> kernels.Poisson:
        (rates,) = self.arrays
        natural = np.full((self.n_emissions, 2, self.n_features), -np.inf)
        natural[:, 0] = -rates
        np.log(rates, out=natural[:, 1], where=rates > 0)
        return kernels.Poisson(natural)

    def update(
        self, statistics: EmissionStatistics, prior: float, fixed: Collection[str]
    ) -> PoissonDistribution:
        """rate[j] = sum_t gamma[t, j] x[t] / sum_t gamma[t, j], where x is observed."""
        observed, totals = statistics[0].swapaxes(0, 1)
        rates = self.arrays[0].copy()
        np.divide(totals, observed, out=rates, where=observed > 1e-100)
        return self.project_arrays([rates], prior, fixed)

    def project_arrays(
        self, arrays: list[FloatArray], prior: float, fixed: Collection[str]
    ) -> PoissonDistribution:
        return self if "rates" in fixed else PoissonDistribution(np.maximum(arrays[0], prior))

    def compute_moments(self) -> tuple[FloatArray, FloatArray]:
        return self.arrays[0], self.arrays[0]

    def compute_modes(self) -> Array:
        return self.arrays[0].astype(np.int64)

    def sample(self, states: IntArray, rng: np.random.Generator) -> Array:
        return rng.poisson(self.arrays[0][states])

    def get_marginal(self, column: int, values: FloatArray) -> Marginal:
        return Marginal(stats.poisson(self.arrays[0][:, column, None]))

    def describe_parameters(self, prior: float, labels: ColumnLabels) -> list[ParameterBlock]:
        return [ParameterBlock("rates", (None, labels), 0, on_bound=self.arrays[0] < 4 * prior)]

    def compute_gradient(self, statistics: EmissionStatistics) -> list[FloatArray]:
        observed, totals = statistics[0].swapaxes(0, 1)
        return [totals / self.arrays[0] - observed]
