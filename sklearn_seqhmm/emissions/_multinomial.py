"""Multinomial emissions."""

from collections.abc import Collection
from typing import Any

import numpy as np
lazy from scipy import stats

from .._kernels.core.probabilities import sum_weighted_logs, update_probabilities
from .._kernels.emissions import multinomial as kernels
from .._model.statistics import EmissionStatistics
from .._serialization import set_module
from .._typing import Array, BoolArray, FloatArray, IntArray
from .._validation import check_distribution, check_integer, validate_probabilities
from ._base import ColumnLabels, ColumnSummary, Distribution, Family, ParameterBlock
from ._marginals import Marginal
from ._poisson import MIN_EXPECTED_EVENTS


@set_module("sklearn_seqhmm.emissions")
class Multinomial(Family["MultinomialDistribution"]):
    """Counts that divide each frame's total among the columns. The total may vary.

    The model conditions on the total, so a frame with any NaN counts as not observed.

    Attributes
    ----------
    probabilities_ : ndarray of shape (n_states, n_features)
        Each column's probability.
    total_ : int
        The total that `sample` and `forecast` assume: the mean in training, rounded.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_seqhmm import HMM
    >>> from sklearn_seqhmm.emissions import Multinomial
    >>> rng = np.random.default_rng(0)
    >>> tables = np.repeat([[0.7, 0.2, 0.1], [0.1, 0.2, 0.7]], 200, axis=0)
    >>> X = [rng.multinomial(rng.integers(1, 20, 400), tables)]
    >>> HMM(2, emissions=Multinomial()).fit(X).emissions_.probabilities_.round(1)
    array([[0.7, 0.2, 0.1],
           [0.1, 0.2, 0.7]])
    """

    @classmethod
    def from_parameters(cls, probabilities: Any, total: int = 1) -> Multinomial:
        """Make a fitted family from known parameters.

        Parameters
        ----------
        probabilities : array-like of shape (n_states, n_features)
            Each row sums to 1.
        total : int, default=1
            The total count of a sampled frame.

        Returns
        -------
        Multinomial
            The family, for :meth:`~sklearn_seqhmm.HMM.from_parameters`.
        """
        family, shape = cls(), np.atleast_2d(probabilities).shape[:2]
        table = validate_probabilities("probabilities", probabilities, shape)
        family._set_fitted_attributes(
            MultinomialDistribution(table, total=check_integer("total", total, 0))
        )
        return family

    def _initialize(
        self, columns: ColumnSummary, init: MultinomialDistribution | None
    ) -> tuple[MultinomialDistribution, float]:
        means = columns.scale.mean
        if len(means) < 2:
            raise ValueError(
                "The Multinomial family needs a column of counts for each outcome, so "
                f"two or more, got {len(means)}. For one column of symbols, use "
                "Categorical."
            )
        table = init.arrays[0] if init else np.full((1, len(means)), 1 / len(means))
        pseudo_count = 0.0 if init else MIN_EXPECTED_EVENTS / len(means)
        return MultinomialDistribution(table, total=max(round(means.sum()), 1)), pseudo_count

    def _build_distribution(self) -> MultinomialDistribution:
        table = np.asarray(self.probabilities_)
        check_distribution("probabilities_", table, table.ndim == 2)
        return MultinomialDistribution(table, total=self.total_)

    def _set_fitted_attributes(self, distribution: MultinomialDistribution) -> None:
        self.probabilities_ = distribution.arrays[0].copy()
        self.total_ = distribution.total


class MultinomialDistribution(Distribution[float, EmissionStatistics]):
    """The (n_states, n_features) probabilities. The prior is a pseudo-count."""

    names = ("probabilities",)

    def __init__(self, *arrays: FloatArray, total: int) -> None:
        self.arrays, self.total = arrays, total

    def replace_arrays(self, *arrays: FloatArray) -> MultinomialDistribution:
        return MultinomialDistribution(*arrays, total=self.total)

    def marginalize(self, column_mask: BoolArray) -> MultinomialDistribution:
        raise ValueError("Multinomial cannot take motor and sensory columns together.")

    def pack_parameters(self, n_frames: int) -> kernels.Multinomial:
        table = self.arrays[0][:, None]
        return kernels.Multinomial(
            np.log(table, out=np.full(table.shape, -np.inf), where=table > 0)
        )

    def count_parameters(self) -> dict[str, int]:
        return {"probabilities": int(np.count_nonzero(self.arrays[0])) - self.n_emissions}

    def update(
        self, statistics: EmissionStatistics, prior: float, fixed: Collection[str]
    ) -> MultinomialDistribution:
        """Set p[j, d] in proportion to prior + sum_t gamma[t, j] x[t, d]."""
        return self.project_arrays([statistics[0][:, 0] + prior], prior, fixed)

    def project_arrays(
        self, arrays: list[FloatArray], prior: float, fixed: Collection[str]
    ) -> MultinomialDistribution:
        return self.replace_unfixed([update_probabilities(self.arrays[0], arrays[0])], fixed)

    def compute_log_prior(self, prior: float) -> float:
        return sum_weighted_logs(prior, self.arrays[0])

    def compute_sort_keys(
        self, statistics: EmissionStatistics, prior: float
    ) -> tuple[FloatArray, FloatArray]:
        keys = 2 * np.arcsin(np.sqrt(self.arrays[0][:, ::-1].clip(max=1)))
        return keys, np.full_like(keys, 1 / self.total)

    def to_clustering_features(self, values: FloatArray) -> FloatArray:
        row_sums = values.sum(axis=1, keepdims=True)
        divisors = np.maximum(row_sums, 1)
        return np.sqrt(abs(values) / divisors)

    def compute_modes(self) -> Array:
        """Return the expected counts, rounded so that they sum to `total`."""
        bounds = (self.total * self.arrays[0].cumsum(axis=1)).round().astype(np.int64)
        return np.diff(bounds, prepend=0)

    def sample(self, states: IntArray, rng: np.random.Generator) -> Array:
        table = self.arrays[0] / self.arrays[0].sum(axis=1, keepdims=True)
        return rng.multinomial(self.total, table[states])

    def get_marginal(self, column: int, values: FloatArray) -> Marginal:
        """Return a binomial, given the frame's total, or `total` if all is missing."""
        totals = np.where(np.isnan(values).all(axis=1), self.total, values.sum(axis=1))
        return Marginal(stats.binom(totals[:, None, None], self.arrays[0][:, column, None]))

    def describe_parameters(self, prior: float, labels: ColumnLabels) -> list[ParameterBlock]:
        return [ParameterBlock("probabilities", (None, labels), 0, 1, sums_to_one=True)]

    def compute_gradient(self, statistics: EmissionStatistics) -> list[FloatArray]:
        return [statistics[0][:, 0] / np.maximum(self.arrays[0], 1e-300)]
