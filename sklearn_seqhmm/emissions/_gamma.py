"""Gamma emissions, with a point mass at zero."""

from collections.abc import Collection
from typing import Any, NamedTuple, Self

import numpy as np
lazy from scipy import special, stats

from .._kernels.emissions import gamma as kernels
from .._model.statistics import EmissionStatistics
from .._serialization import set_module
from .._typing import Array, BoolArray, FloatArray, IntArray
from ._base import (
    BOUND_TOLERANCE_RATIO,
    ColumnLabels,
    ColumnSummary,
    Distribution,
    ExtrapolationScale,
    Family,
    FrameSampler,
    ParameterBlock,
    compute_newton_step,
    compute_occupancy_penalty,
    make_sort_keys,
)
from ._gamma_intervals import compute_cell_probabilities, impute_cell_terms
from ._marginals import Marginal
from ._scale import DEFAULT_VARIANCE_FLOOR

MIN_MASS = 1e-12  # the probability of zeros, or of positive values, if none was seen
MIN_RELATIVE_STD = 1e-4  # std / mean; below it, the statistics lose their precision
NEAR_FLOOR_RATIO = 1.2  # a std within this factor of its floor may have collapsed


# In units of the resolution: the minimum std at which no rounded value has a
# probability over 1. That is 1 / sqrt(2 pi) for a Gaussian, and slightly more under
# skew.
MIN_STD_PER_RESOLUTION = 0.44
# In units of the std. On a finer grid, interval likelihoods equal the density.
MIN_RELATIVE_RESOLUTION = 0.01


class Floors(NamedTuple):
    """The minimum std / mean, and the minimum std, of each column."""

    ratio: FloatArray
    std: FloatArray

    def compute_min_stds(self, means: FloatArray) -> FloatArray:
        """Return the floor on the standard deviation for each of `means`."""
        return np.maximum(self.ratio * means, self.std)


@set_module("sklearn_seqhmm.emissions")
class Gamma(Family["GammaDistribution"]):
    """Positive values, such as step lengths, with a point mass at zero.

    A state's coefficient of variation is at least 3% of the column's, or of 1.

    Attributes
    ----------
    means_, stds_ : ndarray of shape (n_states, n_features)
        The mean and the standard deviation of the positive values.
    zero_mass_ : ndarray of shape (n_states, n_features)
        The probability of an exact zero. If training had none, it is 1e-12, and does
        not count as a parameter.
    resolution_ : ndarray of shape (n_features,)
        Only if some column is coarsely rounded: its resolution, and 0 for the others.
        The density of its four smallest positive values is their interval's probability
        divided by the resolution.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_seqhmm import HMM
    >>> from sklearn_seqhmm.emissions import Gamma
    >>> rng = np.random.default_rng(0)
    >>> steps = rng.gamma(2, np.repeat([0.5, 5], 1000)) * (rng.random(2000) > 0.2)
    >>> family = HMM(2, emissions=Gamma()).fit([steps[:, None]]).emissions_
    >>> family.means_.round().ravel(), family.zero_mass_.round(1).ravel()
    (array([ 1., 10.]), array([0.2, 0.2]))
    """

    _is_continuous = True
    _built_in_point_masses = (0.0,)

    @classmethod
    def from_parameters(cls, means: Any, stds: Any, zero_mass: Any = 0.0) -> Gamma:
        """Make a fitted family from known parameters.

        Parameters
        ----------
        means, stds : array-like of shape (n_states, n_features) or (n_states,)
            The mean and the standard deviation of the positive values.
        zero_mass : float or array-like of the same shape, default=0.0
            The probability of an exact zero.

        Returns
        -------
        Gamma
            The family, for :meth:`~sklearn_seqhmm.HMM.from_parameters`.
        """
        return cls()._set_known_parameters(means=means, stds=stds, zero_mass=zero_mass)

    def _initialize(
        self, columns: ColumnSummary, init: GammaDistribution | None
    ) -> tuple[GammaDistribution, Floors]:
        scale = columns.scale
        means = np.where(scale.mean > 0, scale.mean, 1.0)
        ratio = np.minimum(np.sqrt(scale.local_variance) * scale.varies / means, 1)
        min_ratio = np.maximum(np.sqrt(DEFAULT_VARIANCE_FLOOR) * ratio, MIN_RELATIVE_STD)
        zero_mass = np.full_like(means, 0.5)
        floors = Floors(min_ratio, MIN_STD_PER_RESOLUTION * scale.resolution)
        is_coarse = scale.resolution > MIN_RELATIVE_RESOLUTION * np.sqrt(scale.variance)
        arrays = means[None], means[None], zero_mass[None]
        return init or GammaDistribution(*arrays, resolutions=scale.resolution * is_coarse), floors

    def _build_distribution(self) -> GammaDistribution:
        positive_bounds = 1e-150, 1e150
        arrays = self._validate_attributes(
            means_=positive_bounds, stds_=positive_bounds, zero_mass_=(0, 1)
        )
        resolutions = vars(self).get("resolution_", np.zeros(arrays[0].shape[1]))
        return GammaDistribution(*arrays, resolutions=resolutions)

    def _set_fitted_attributes(self, distribution: GammaDistribution) -> None:
        super()._set_fitted_attributes(distribution)
        if distribution.resolutions.any():
            self.resolution_ = distribution.resolutions.copy()


class GammaDistribution(Distribution[Floors, EmissionStatistics]):
    """Shapes k = (mean / std)^2, and rates k / mean. The prior floors the std."""

    names = ("means", "stds", "zero_mass")
    can_censor = True

    def __init__(self, *arrays: FloatArray, resolutions: FloatArray) -> None:
        self.arrays, self.resolutions = arrays, resolutions

    def replace_arrays(self, *arrays: FloatArray) -> Self:
        return type(self)(*arrays, resolutions=self.resolutions)

    def marginalize(self, column_mask: BoolArray) -> Self:
        arrays = [values[:, column_mask] for values in self.arrays]
        return type(self)(*arrays, resolutions=self.resolutions[column_mask])

    def _impute_terms(self, statistics: EmissionStatistics) -> FloatArray:
        """Return the sums of the first four terms, with the cells' expected values."""
        if not np.count_nonzero(self.resolutions):
            return statistics[0]
        terms, counts = statistics[0][:, :4].copy(), statistics[0][:, 4:]
        terms[:, 1:] += impute_cell_terms(
            counts, *self._compute_shapes_and_rates(), self.resolutions
        )
        return terms

    def _compute_shapes_and_rates(self) -> tuple[FloatArray, FloatArray]:
        shapes = (self.arrays[0] / self.arrays[1]) ** 2
        return shapes, shapes / self.arrays[0]

    def _has_zeros(self) -> BoolArray:
        return self.arrays[2].max(axis=0) > 2 * MIN_MASS

    def pack_parameters(self, n_frames: int) -> kernels.Gamma:
        natural = kernels.compute_natural_parameters(*self.arrays)
        resolutions = self.resolutions
        if np.count_nonzero(resolutions):
            cells = compute_cell_probabilities(*self._compute_shapes_and_rates(), resolutions)
            cell_widths = np.where(resolutions, resolutions, 1)
            cells *= (1 - self.arrays[2][:, None]) / cell_widths
            natural = np.concatenate([natural, np.log(cells)], axis=1)
        return kernels.Gamma(natural, resolutions)

    def count_parameters(self) -> dict[str, int]:
        n_masses = self.n_emissions * int(self._has_zeros().sum())
        return super().count_parameters() | {"zero_mass": n_masses}

    def update(
        self, statistics: EmissionStatistics, prior: Floors, fixed: Collection[str]
    ) -> GammaDistribution:
        """Estimate the weighted mean, and solve for the shape."""
        terms, (means, stds, zero_mass) = self._impute_terms(statistics), self.arrays
        zeros, n, totals = terms[:, 0], terms[:, 1], terms[:, 2]
        if "stds" in fixed:  # the mean then has no closed form
            gradient = self.compute_gradient(statistics)[0]
            step = compute_newton_step(gradient, -n * (1 / stds**2 + 2 / means**2), means / 2)
            means = means + step
        else:
            if "means" not in fixed:
                means = _divide_or_keep(totals, n, means)
            stds = kernels.estimate_stds(terms, means, stds)
        zero_mass = _divide_or_keep(zeros, zeros + n, zero_mass)
        updated = self.project_arrays([means, stds, zero_mass], prior, fixed)
        # Under an absolute floor, the weighted mean is no longer the exact maximum.
        updated.is_exact = "stds" not in fixed and not (np.minimum(means, stds) < prior.std).any()
        return updated

    def project_arrays(
        self, arrays: list[FloatArray], prior: Floors, fixed: Collection[str]
    ) -> GammaDistribution:
        means, stds, zero_mass = arrays
        # If all values lie in the first cell, the mean would converge to zero.
        means = np.maximum(means, prior.std)
        stds = np.maximum(stds, prior.compute_min_stds(means))
        zero_mass = np.minimum(np.maximum(zero_mass, MIN_MASS), 1 - MIN_MASS)
        return self.replace_unfixed([means, stds, zero_mass], fixed)

    def get_extrapolation_scales(self, prior: Floors) -> list[ExtrapolationScale]:
        roots = np.sqrt(self.arrays[0])
        return [(self.arrays[1] / roots, True), (np.sqrt(self.arrays[1]), True), (None, True)]

    def compute_sort_keys(
        self, statistics: EmissionStatistics, prior: Floors
    ) -> tuple[FloatArray, FloatArray]:
        means, stds, zero_mass = self.arrays
        keys, variances = make_sort_keys(np.log(means), (stds / means) ** 2)
        masses = 2 * np.arcsin(np.sqrt(1 - zero_mass))
        return np.hstack([keys, masses]), np.hstack([variances, np.ones_like(masses)])

    def to_clustering_features(self, values: FloatArray) -> FloatArray:
        return np.log(values, out=np.full(values.shape, np.nan), where=values > 0)

    def compute_degeneracy_penalty(
        self, statistics: EmissionStatistics, prior: Floors, frames: FrameSampler
    ) -> float:
        is_at_floor = self.arrays[1] < NEAR_FLOOR_RATIO * prior.ratio * self.arrays[0]
        n = self._impute_terms(statistics)[:, 1]
        return compute_occupancy_penalty(
            np.where(n > 1e-3, n, np.inf), is_at_floor, -np.log(DEFAULT_VARIANCE_FLOOR) / 2
        )

    def compute_modes(self) -> Array:
        """Return the mean, not the mode, since the density often peaks at zero."""
        return np.where(self.arrays[2] > 0.5, 0, self.arrays[0])

    def sample(self, states: IntArray, rng: np.random.Generator) -> Array:
        k, rates = self._compute_shapes_and_rates()
        shapes = k[states]
        scales = 1 / rates[states]
        draws = rng.gamma(shapes, scales)
        values = np.maximum(draws, 1e-300)
        return values * (rng.random(values.shape) >= self.arrays[2][states])

    def get_marginal(self, column: int, values: FloatArray) -> Marginal:
        k, rates = (array[:, column, None] for array in self._compute_shapes_and_rates())
        return Marginal(stats.gamma(k, scale=1 / rates), atoms=[(0.0, self.arrays[2][:, column])])

    def describe_parameters(self, prior: Floors, labels: ColumnLabels) -> list[ParameterBlock]:
        (means, stds, mass), axes = self.arrays, (None, labels)
        return [
            ParameterBlock("means", axes, 0),
            ParameterBlock(
                "stds",
                axes,
                0,
                on_bound=stds < BOUND_TOLERANCE_RATIO * prior.compute_min_stds(means),
            ),
            ParameterBlock(
                "zero_mass",
                axes,
                0,
                1,
                is_free=self._has_zeros(),
                on_bound=np.minimum(mass, 1 - mass) < 1e-6,
            ),
        ]

    def compute_gradient(self, statistics: EmissionStatistics) -> list[FloatArray]:
        zeros, n, totals, logs = self._impute_terms(statistics).swapaxes(0, 1)
        means, stds, mass = self.arrays
        k, rates = self._compute_shapes_and_rates()
        log_shape_gradient = k * (n * (np.log(rates) - special.digamma(k)) + logs)
        log_rate_gradient = n * k - totals * rates
        return [
            (2 * log_shape_gradient + log_rate_gradient) / means,
            -2 * (log_shape_gradient + log_rate_gradient) / stds,
            zeros / np.maximum(mass, 1e-300) - n / np.maximum(1 - mass, 1e-300),
        ]


def _divide_or_keep(totals: FloatArray, counts: FloatArray, old: FloatArray) -> FloatArray:
    """Return totals / counts, or `old` where the count is zero."""
    return np.divide(totals, counts, out=old.copy(), where=counts > 1e-100)
