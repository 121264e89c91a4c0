"""Von Mises emissions."""

from collections.abc import Collection
from typing import Any, NamedTuple, Self

import numpy as np
lazy from scipy import special

from .._kernels.emissions import von_mises as kernels
from .._model.statistics import EmissionStatistics
from .._serialization import set_module
from .._typing import Array, FloatArray, IntArray
from .._validation import check_option
from ._base import (
    ColumnLabels,
    ColumnSummary,
    Distribution,
    ExtrapolationScale,
    Family,
    FrameSampler,
    ParameterBlock,
    compute_occupancy_penalty,
)
from ._marginals import CircularMarginal, Marginal, compute_mean_length, wrap_angles
from ._scale import DEFAULT_VARIANCE_FLOOR

# Positive, so that the mean is identified; and finite, so that the density is.
MIN_CONCENTRATION, MAX_CONCENTRATION = 1e-8, 1e7
MAX_UNWRAPPED_ANGLE = 1e12  # in any unit; past it, float64 loses the direction
NEAR_BOUND_RATIO = 1.5  # a kappa within this factor of its bound may have collapsed


class AngleUnit(NamedTuple):
    """The size of a half turn, and the largest valid magnitude."""

    half_turn: float
    max_magnitude: float

    @property
    def radians(self) -> float:
        """The size of the unit, in radians."""
        return np.pi / self.half_turn


UNITS = frozendict(
    # The limit is 2 pi, rounded up to four decimals or to float32.
    auto=AngleUnit(np.pi, 6.2832 + 1e-6),
    radians=AngleUnit(np.pi, MAX_UNWRAPPED_ANGLE),
    degrees=AngleUnit(180.0, MAX_UNWRAPPED_ANGLE),
)


@set_module("sklearn_seqhmm.emissions")
class VonMises(Family["VonMisesDistribution"]):
    """Angles, such as headings or turns.

    Parameters
    ----------
    unit : {"auto", "radians", "degrees"}, default="auto"
        The unit of the data, `means_`, draws and forecasts. Densities are per that
        unit. "auto" is radians, and rejects a magnitude over 2 pi, which suggests
        degrees; unwrapped angles need "radians".

    Attributes
    ----------
    means_ : ndarray of shape (n_states, n_features)
        The mean directions, from -pi to pi, or from -180 to 180.
    concentrations_ : ndarray of shape (n_states, n_features)
        Zero is uniform; a large value is about the inverse variance, in radians.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_seqhmm import HMM
    >>> from sklearn_seqhmm.emissions import VonMises
    >>> rng = np.random.default_rng(0)
    >>> X = [rng.vonmises(np.repeat([0.0, 3.1], 500), 4)[:, None]]
    >>> family = HMM(2, emissions=VonMises()).fit(X).emissions_
    >>> abs(family.means_).round().ravel(), family.concentrations_.round().ravel()
    (array([3., 0.]), array([4., 4.]))
    """

    _is_continuous = True

    def __init__(self, unit: str = "auto") -> None:
        self.unit = unit

    @classmethod
    def from_parameters(cls, means: Any, concentrations: Any, unit: str = "auto") -> Self:
        """Make a fitted family from known parameters.

        Parameters
        ----------
        means : array-like of shape (n_states, n_features) or (n_states,)
            The mean directions, in `unit`.
        concentrations : array-like of the same shape
            They are positive or zero.
        unit : {"auto", "radians", "degrees"}, default="auto"
            As in the constructor.

        Returns
        -------
        VonMises
            The family, for :meth:`~sklearn_seqhmm.HMM.from_parameters`.
        """
        return cls(unit)._set_known_parameters(means=means, concentrations=concentrations)

    def _get_unit(self) -> AngleUnit:
        check_option("unit", self.unit, UNITS)
        return UNITS[self.unit]

    def _initialize(
        self, columns: ColumnSummary, init: VonMisesDistribution | None
    ) -> tuple[VonMisesDistribution, FloatArray]:
        unit = self._get_unit()
        variance = np.minimum(columns.scale.local_variance * unit.radians**2, 1)
        # At resolution r, no angle has a probability over 1 if kappa <= 2 pi / r^2.
        resolution_floor = (columns.scale.resolution * unit.radians) ** 2 / (2 * np.pi)
        min_variance = np.maximum(DEFAULT_VARIANCE_FLOOR * variance, resolution_floor)
        max_concentrations = np.minimum(1 / min_variance, MAX_CONCENTRATION)
        if init and init.unit.half_turn != unit.half_turn:
            raise ValueError(
                f"init has angles in another unit than unit={self.unit!r}; use the "
                "same unit as init."
            )
        arrays = (
            init.arrays
            if init
            else (0 * max_concentrations[None], np.ones_like(max_concentrations)[None])
        )
        return VonMisesDistribution(*arrays, unit=unit), max_concentrations

    def _build_distribution(self) -> VonMisesDistribution:
        unit = self._get_unit()
        bounds = -unit.max_magnitude, unit.max_magnitude
        return VonMisesDistribution(
            *self._validate_attributes(means_=bounds, concentrations_=(0, 1e15)), unit=unit
        )

    def _set_fitted_attributes(self, distribution: VonMisesDistribution) -> None:
        means, concentrations = distribution.arrays
        self.means_ = wrap_angles(means, distribution.unit.half_turn)
        self.concentrations_ = concentrations.copy()


class VonMisesDistribution(Distribution[FloatArray, EmissionStatistics]):
    """The means mu, in `unit`, and the concentrations kappa. The prior bounds kappa."""

    names = ("means", "concentrations")

    def __init__(self, *arrays: FloatArray, unit: AngleUnit) -> None:
        self.arrays, self.unit = arrays, unit

    def replace_arrays(self, *arrays: FloatArray) -> Self:
        return type(self)(*arrays, unit=self.unit)

    @property
    def radian_means(self) -> FloatArray:
        return self.arrays[0] * self.unit.radians

    def pack_parameters(self, n_frames: int) -> kernels.VonMises:
        mu, kappa = self.radian_means, self.arrays[1]
        constant = -np.log(2 * self.unit.half_turn * special.i0e(kappa)) - kappa
        natural = np.array([constant, kappa * np.cos(mu), kappa * np.sin(mu)])
        return kernels.VonMises(natural.swapaxes(0, 1), self.unit.radians, self.unit.max_magnitude)

    def _compute_resultants(self, statistics: EmissionStatistics) -> tuple[FloatArray, FloatArray]:
        """Return the weights, and the weighted sums of exp(i (x - mu))."""
        n, cosines, sines = statistics[0].swapaxes(0, 1)
        return n, (cosines + 1j * sines) * np.exp(-1j * self.radian_means)

    def update(
        self, statistics: EmissionStatistics, prior: FloatArray, fixed: Collection[str]
    ) -> VonMisesDistribution:
        """Set mu to the resultant's angle; solve I1 / I0 (kappa) = mean cos(x - mu)."""
        (n, resultants), (mu, old_kappa) = (self._compute_resultants(statistics), self.arrays)
        projection = resultants.real if "means" in fixed else abs(resultants)
        length = (projection / (n + 1e-300)).clip(1e-9, 1 - 0.25 / MAX_CONCENTRATION)
        kappa = length * (2 - length**2) / (1 - length**2)
        for _ in range(3):  # Newton's method; the derivative is asymptotic from 1e4
            current_length = compute_mean_length(kappa)
            derivative = np.where(
                kappa < 1e4, 1 - current_length**2 - current_length / kappa, 0.5 / kappa**2
            )
            kappa = kappa - (current_length - length) / derivative
        # Each mean moves along the shorter arc, so that steps can be extrapolated.
        mu = mu + np.angle(resultants) / self.unit.radians
        return self.project_arrays([mu, np.where(n > 1e-100, kappa, old_kappa)], prior, fixed)

    def project_arrays(
        self, arrays: list[FloatArray], prior: FloatArray, fixed: Collection[str]
    ) -> VonMisesDistribution:
        return self.replace_unfixed([arrays[0], arrays[1].clip(MIN_CONCENTRATION, prior)], fixed)

    def get_extrapolation_scales(self, prior: FloatArray) -> list[ExtrapolationScale]:
        kappa = self.arrays[1]
        return [(np.sqrt(1 + kappa) / kappa / self.unit.radians, False), (np.sqrt(1 + kappa), True)]

    def compute_sort_keys(
        self, statistics: EmissionStatistics, prior: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Sort by the mean resultant's cosine and sine, and then by concentration."""
        mu, kappa = self.radian_means, self.arrays[1]
        length, variance = compute_mean_length(kappa), 1 / (2 + kappa)
        keys = np.hstack([length * np.cos(mu), length * np.sin(mu), np.log1p(kappa) / 2])
        return keys, np.hstack([variance, variance, np.full_like(kappa, 0.5)])

    def to_clustering_features(self, values: FloatArray) -> FloatArray:
        angles = values * self.unit.radians
        return np.hstack([np.cos(angles), np.sin(angles)])

    def compute_degeneracy_penalty(
        self, statistics: EmissionStatistics, prior: FloatArray, frames: FrameSampler
    ) -> float:
        n, is_at_floor = statistics[0][:, 0], self.arrays[1] > prior / NEAR_BOUND_RATIO
        return compute_occupancy_penalty(
            np.where(n > 1e-3, n, np.inf), is_at_floor, -np.log(DEFAULT_VARIANCE_FLOOR) / 2
        )

    def compute_modes(self) -> Array:
        return self.arrays[0]

    def sample(self, states: IntArray, rng: np.random.Generator) -> Array:
        angles = rng.vonmises(self.radian_means[states], self.arrays[1][states])
        return angles / self.unit.radians

    def get_marginal(self, column: int, values: FloatArray) -> Marginal:
        means, concentrations = (values[:, column] for values in self.arrays)
        return CircularMarginal(means, concentrations, self.unit.half_turn)

    def describe_parameters(self, prior: FloatArray, labels: ColumnLabels) -> list[ParameterBlock]:
        kappa = self.arrays[1]
        is_uniform = kappa < 1e-6
        return [
            ParameterBlock(
                "means",
                (None, labels),
                unit=1 / np.sqrt(1 + kappa) / self.unit.radians,
                on_bound=is_uniform,
            ),
            ParameterBlock(
                "concentrations", (None, labels), 0, on_bound=is_uniform | (kappa >= prior)
            ),
        ]

    def compute_gradient(self, statistics: EmissionStatistics) -> list[FloatArray]:
        (n, resultants), kappa = self._compute_resultants(statistics), self.arrays[1]
        return [
            kappa * resultants.imag * self.unit.radians,
            resultants.real - n * compute_mean_length(kappa),
        ]
