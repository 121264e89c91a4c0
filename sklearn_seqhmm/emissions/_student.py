"""Student-t emissions."""

from collections.abc import Collection
from typing import Any

import numpy as np
lazy from scipy import special, stats

from .._kernels.emissions import student as kernels
from .._model.statistics import EmissionStatistics
from .._serialization import set_module
from .._typing import Array, BoolArray, FloatArray, IntArray
from .._validation import check_number, make_attribute_error, validate_finite
from ._base import (
    ColumnLabels,
    ColumnSummary,
    Distribution,
    ExtrapolationScale,
    Family,
    FrameSampler,
    ParameterBlock,
    compute_newton_step,
    shift_derivatives,
)
from ._gaussian.distribution import GaussianDistribution
from ._gaussian.family import Gaussian, check_gaussians
from ._gaussian.moments import Moments, Prior, compute_outer
from ._marginals import Marginal

MIN_DF, MAX_DF = 0.5, 1e4  # from tails heavier than Cauchy's to nearly Gaussian
INITIAL_DF = 8.0  # moderately heavy tails
MAX_LOG_STEP = 1.0  # in log df; the quadratic model is only local


@set_module("sklearn_seqhmm.emissions")
class StudentT(Family["StudentTDistribution"]):
    """Heavy-tailed real values, such as returns. The fit is robust to outliers.

    The columns are one multivariate t: a frame that is extreme in one is expected to be
    so in all.

    Parameters
    ----------
    df : float, default=None
        The degrees of freedom. None learns them for each state, from 0.5 to 10,000.
    covariance_type : {"diag", "full", "tied", "spherical"}, default="diag"
        The form of the scale matrix, as in :class:`Gaussian`.

    Attributes
    ----------
    means_ : ndarray of shape (n_states, n_features)
        The locations.
    scales_ : ndarray of shape (n_states, n_features)
        The scales, in the columns' own units, as SciPy's ``t`` takes them. If "full" or
        "tied", the (n_states, n_features, n_features) matrices, in those units squared.
    df_ : ndarray of shape (n_states,)
        The degrees of freedom.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_seqhmm import HMM
    >>> from sklearn_seqhmm.emissions import StudentT
    >>> rng = np.random.default_rng(0)
    >>> X = [np.repeat([1, 10], 1500)[:, None] * rng.standard_t(3, (3000, 1))]
    >>> family = HMM(2, emissions=StudentT()).fit(X).emissions_
    >>> family.scales_.round().ravel(), family.df_.round()
    (array([ 1., 10.]), array([3., 3.]))
    """

    _is_real = _is_continuous = True

    def __init__(self, df: float | None = None, *, covariance_type: str = "diag") -> None:
        self.df = df
        self.covariance_type = covariance_type

    @classmethod
    def from_parameters(cls, means: Any, scales: Any, df: Any) -> StudentT:
        """Make a fitted family from known parameters.

        Parameters
        ----------
        means : array-like of shape (n_states, n_features) or (n_states,)
            The locations.
        scales : array-like
            Scales shaped like `means`, or full matrices with one more axis.
        df : float or array-like of shape (n_states,)
            The degrees of freedom.

        Returns
        -------
        StudentT
            The family, for :meth:`~sklearn_seqhmm.HMM.from_parameters`.
        """
        means = validate_finite("means", means)
        scales = validate_finite("scales", scales)
        family = cls(covariance_type="full" if scales.ndim == 3 else "diag")
        family.means_, family.scales_ = (x[:, None] if x.ndim == 1 else x for x in (means, scales))
        family.df_ = validate_finite("df", df) + np.zeros(1 if np.ndim(df) else len(means))
        family._build_distribution()
        return family

    def _initialize(
        self, columns: ColumnSummary, init: StudentTDistribution | None
    ) -> tuple[StudentTDistribution, Prior]:
        df = None if self.df is None else check_number("df", self.df, 0.01, 1e6)
        # Heavy tails can inflate the variance far beyond that of the central values.
        scale, central_variance = (columns.scale, (columns.scale.high - columns.scale.low) ** 2)
        central_variance = np.where(central_variance > 0, central_variance, np.inf)
        scale = scale._replace(
            mean=scale.mean.clip(scale.low, scale.high),
            variance=np.minimum(scale.variance, central_variance),
            local_variance=np.minimum(scale.local_variance, central_variance),
        )
        family, columns = Gaussian(self.covariance_type), columns._replace(scale=scale)
        gaussians, prior = family._initialize(columns, init.gaussians if init else None)
        initial_df = init.df if init else np.array([INITIAL_DF])
        if df is not None:
            initial_df = np.full_like(initial_df, df)
        return StudentTDistribution(gaussians, initial_df, df is None), prior

    def _build_distribution(self) -> StudentTDistribution:
        scales, df = np.asarray(self.scales_, float), np.asarray(self.df_, float)
        gaussian_family = Gaussian()
        gaussian_family.means_, gaussian_family.covariance_type_ = (
            self.means_,
            self.covariance_type,
        )
        gaussian_family.covariances_ = scales if scales.ndim == 3 else scales * abs(scales)
        gaussians = check_gaussians(gaussian_family, "scales_")
        if df.shape != (gaussians.n_emissions,) or not 0 < df.min() <= df.max() <= 1e6:
            raise make_attribute_error("df_", "a value above 0 and up to 1e6 for each state")
        return StudentTDistribution(gaussians, df, self.df is None)

    def _set_fitted_attributes(self, distribution: StudentTDistribution) -> None:
        means, scales, _, df = (values.copy() for values in distribution.arrays)
        self.means_, self.df_ = means[:, 0], df
        self.scales_ = scales[:, 0] if scales.ndim == 4 else np.sqrt(scales[:, 0])


class StudentTDistribution(Distribution[Prior, EmissionStatistics]):
    """Gaussians with the locations and squared scales, and the degrees of freedom.

    The statistics are the four Gaussian moments under weights gamma u; and, under
    gamma, the weight n of each feature, the weight by number of observed features, and
    two derivatives by df.
    """

    names = ("means", "scales", "weights", "df")
    can_censor = True
    is_closed_form = is_exact = False

    def __init__(self, gaussians: GaussianDistribution, df: FloatArray, is_df_free: bool) -> None:
        self.gaussians, self.df, self.is_df_free = gaussians, df, is_df_free
        self.arrays = (*gaussians.arrays, df)

    def replace_arrays(self, *arrays: FloatArray) -> StudentTDistribution:
        return StudentTDistribution(
            self.gaussians.replace_arrays(*arrays[:3]), arrays[3], self.is_df_free
        )

    def marginalize(self, column_mask: BoolArray) -> StudentTDistribution:
        return StudentTDistribution(
            self.gaussians.marginalize(column_mask), self.df, self.is_df_free
        )

    def pack_parameters(self, n_frames: int) -> kernels.StudentT:
        return kernels.StudentT(*self.arrays)

    def count_parameters(self) -> dict[str, int]:
        counts = self.gaussians.count_parameters()
        df = len(self.df) * self.is_df_free
        return {"means": counts["means"], "scales": counts["covariances"], "df": df}

    def estimate_operations(self) -> tuple[float, float]:
        return 2 * self.gaussians.estimate_operations()[
            0
        ] + 60, self.gaussians.estimate_operations()[1]

    @property
    def n_sums(self) -> int:
        return self.gaussians.n_sums

    def _to_gaussian_moments(
        self, statistics: EmissionStatistics, update_means: bool = True
    ) -> Moments:
        """Return Gaussian moments whose update equals the Student-t update.

        mu += first / sum(gamma u),    U = sum(gamma u (x - mu) (x - mu)') / n
        """
        total, scaled, first, second, n, weight_by_count, _ = statistics
        if update_means:
            # A feature's weight is a difference, so a tiny one is rounding error.
            is_observed = scaled > 1e-12 * total[..., None] + 1e-100
            shift = np.divide(first, scaled, out=np.zeros_like(first), where=is_observed)
            product = compute_outer(shift) if self.gaussians.is_full else shift**2
            change = (n - scaled)[..., None] if self.gaussians.is_full else n - scaled
            first, second = n * shift, second + change * product
        occupancy = weight_by_count.sum(axis=1, keepdims=True)
        return Moments((occupancy, n, first, second, self.gaussians.means))

    def _differentiate_by_df(self, statistics: EmissionStatistics) -> tuple[FloatArray, FloatArray]:
        """Return the first and second derivatives by df."""
        weight_by_count, (gradient, curvature) = statistics[5], statistics[6].T
        half, p = self.df[:, None] / 2, np.arange(weight_by_count.shape[1]) / 2
        first = special.digamma(half + p) - special.digamma(half) - p / half
        second = special.zeta(2, half + p) - special.zeta(2, half) + p / half**2
        gradient = gradient + (weight_by_count * first).sum(axis=1) / 2
        return gradient, curvature + (weight_by_count * second).sum(axis=1) / 4

    def update(
        self, statistics: EmissionStatistics, prior: Prior, fixed: Collection[str]
    ) -> StudentTDistribution:
        """Update the Gaussians, and take a Newton step in log df."""
        df, (gradient, curvature) = self.df, self._differentiate_by_df(statistics)
        step = compute_newton_step(df * gradient, df * (df * curvature + gradient), MAX_LOG_STEP)
        moments = self._to_gaussian_moments(statistics, "means" not in fixed)
        gaussians = self.gaussians.update(moments, prior, _to_gaussian_names(fixed))
        return self._replace_parameters(gaussians, df * np.exp(step), fixed)

    def recenter_statistics(
        self, statistics: EmissionStatistics, previous: StudentTDistribution
    ) -> EmissionStatistics:
        moments = Moments((*statistics[:4], previous.gaussians.means))
        moments = moments.recenter(self.gaussians.means)
        shifted = shift_derivatives(
            *previous._differentiate_by_df(statistics), previous.df, self.df
        )
        df_derivatives = (
            statistics[6] + np.subtract(shifted, self._differentiate_by_df(statistics)).T
        )
        return EmissionStatistics((*moments[:4], *statistics[4:6], df_derivatives))

    def project_arrays(
        self, arrays: list[FloatArray], prior: Prior, fixed: Collection[str]
    ) -> StudentTDistribution:
        return self._replace_parameters(
            self.gaussians.project_arrays(arrays[:3], prior, _to_gaussian_names(fixed)),
            arrays[3],
            fixed,
        )

    def _replace_parameters(
        self, gaussians: GaussianDistribution, df: FloatArray, fixed: Collection[str]
    ) -> StudentTDistribution:
        update_df = self.is_df_free and "df" not in fixed
        return StudentTDistribution(
            gaussians, df.clip(MIN_DF, MAX_DF) if update_df else self.df, self.is_df_free
        )

    def build_stage_prior(self, statistics: EmissionStatistics, prior: Prior) -> Prior:
        return self.gaussians.build_stage_prior(self._to_gaussian_moments(statistics, False), prior)

    def compute_log_prior(self, prior: Prior) -> float:
        return self.gaussians.compute_log_prior(prior)

    def get_extrapolation_scales(self, prior: Prior) -> list[ExtrapolationScale]:
        return [
            *self.gaussians.get_extrapolation_scales(prior),
            (np.sqrt(self.df) * (1 + self.df), True),
        ]

    def compute_moments(self) -> tuple[FloatArray, FloatArray]:
        """Return the locations and squared scales, since the moments may not exist."""
        return self.gaussians.compute_moments()

    def to_clustering_features(self, values: FloatArray) -> FloatArray:
        means, variances = self.compute_moments()
        return np.arcsinh((values - means) / np.sqrt(variances))

    def compute_degeneracy_penalty(
        self, statistics: EmissionStatistics, prior: Prior, frames: FrameSampler
    ) -> float:
        return self.gaussians.compute_degeneracy_penalty(
            self._to_gaussian_moments(statistics, False), prior, frames
        )

    def detect_misspecification(
        self, statistics: EmissionStatistics, prior: Prior, frames: FrameSampler
    ) -> tuple[int, str] | None:
        return self.gaussians.detect_misspecification(
            self._to_gaussian_moments(statistics, False), prior, frames
        )

    def sample(self, states: IntArray, rng: np.random.Generator) -> Array:
        means, df = self.gaussians.means[states, 0], self.df[states, None]
        residuals = self.gaussians.sample(states, rng) - means
        return means + residuals * np.sqrt(df / rng.chisquare(df))

    def get_marginal(self, column: int, values: FloatArray) -> Marginal:
        means, variances = (array[:, column, None] for array in self.compute_moments())
        return Marginal(stats.t(self.df[:, None], means, np.sqrt(variances)))

    def describe_parameters(self, prior: Prior, labels: ColumnLabels) -> list[ParameterBlock]:
        means, scales, weights = self.gaussians.describe_parameters(prior, labels)
        scales = scales._replace(name="scales", is_squared=not self.gaussians.is_full)
        is_on_bound = (self.df <= MIN_DF) | (self.df > MAX_DF / 10)
        return [
            means,
            scales,
            weights,
            ParameterBlock("df", (None,), 0, is_free=self.is_df_free, on_bound=is_on_bound),
        ]

    def compute_gradient(self, statistics: EmissionStatistics) -> list[FloatArray]:
        return [
            *self.gaussians.compute_gradient(self._to_gaussian_moments(statistics, False)),
            self._differentiate_by_df(statistics)[0],
        ]


def _to_gaussian_names(fixed: Collection[str]) -> Collection[str]:
    return {*fixed, "covariances"} if "scales" in fixed else set(fixed) - {"covariances"}
