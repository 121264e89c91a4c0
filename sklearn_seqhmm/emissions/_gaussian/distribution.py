"""A mixture of Gaussians in each state."""

from collections.abc import Collection

import numpy as np
lazy from scipy import stats

from ..._kernels.core.probabilities import update_probabilities
from ..._kernels.emissions import gaussian as kernels
from ..._typing import Array, BoolArray, FloatArray, IntArray
from ...inference._sampling import draw_columns
from .._base import (
    BOUND_TOLERANCE_RATIO,
    ColumnLabels,
    ExtrapolationScale,
    FrameSampler,
    ParameterBlock,
)
from .._marginals import Marginal
from . import collapse
from .components import GaussianComponents
from .moments import Moments, Prior, compute_outer
from .scores import Scores
from .splitting import Splitter

# A pivot's minimum, relative to the diagonal; below it, the Cholesky factor fails.
MIN_RELATIVE_PIVOT = 1e-12
# Frames per feature from which a full covariance is reliable without shrinkage.
MIN_SHRINKAGE_CUTOFF, MAX_SHRINKAGE_CUTOFF = 4, 20


class GaussianDistribution(GaussianComponents):
    """The density, sampling and updates of a Gaussian mixture in each state."""

    names = ("means", "covariances", "weights")
    can_censor = True

    def marginalize(self, column_mask: BoolArray) -> GaussianDistribution:
        covariances = self.covariances[:, :, column_mask]
        covariances = covariances[..., column_mask] if self.is_full else covariances
        return self.replace_arrays(self.means[..., column_mask], covariances, self.weights)

    def pack_parameters(self, n_frames: int) -> kernels.Gaussian:
        return kernels.Gaussian(*self.arrays)

    def build_statistics(self, arrays: tuple[FloatArray, ...]) -> Moments:
        return Moments((*arrays, self.means)[:5])  # saved ones have their centre

    def count_parameters(self) -> dict[str, int]:
        n_states, n_mix, n_features = self.means.shape
        n_covariance_parameters = n_features * (n_features + 1) // 2 if self.is_full else n_features
        n_covariance_parameters = 1 if self.tying == "spherical" else n_covariance_parameters
        return {
            "means": self.means.size,
            "covariances": n_covariance_parameters
            * (1 if self.tying == "tied" else n_states * n_mix),
            "weights": n_states * (n_mix - 1),
        }

    def estimate_operations(self) -> tuple[float, float]:
        width = self.n_features * (self.n_features / 4 + 1 if self.is_full else 1)
        return width, width

    @property
    def n_sums(self) -> int:
        return self.n_features**2 if self.is_full else super().n_sums

    def compute_moments(self) -> tuple[FloatArray, FloatArray]:
        weights = self.weights[..., None]
        mean = (weights * self.means).sum(axis=1)
        second_moments = self.variances + (self.means - mean[:, None]) ** 2
        return mean, (weights * second_moments).sum(axis=1)

    def sample(self, states: IntArray, rng: np.random.Generator) -> Array:
        n_mix = self.weights.shape[1]
        components = draw_columns(self.weights, states, rng)
        noise = rng.standard_normal((len(states), self.means.shape[2]))
        if not self.is_full:
            noise *= np.sqrt(self.covariances)[states, components]
        else:
            factors = np.linalg.cholesky(self.covariances)
            flat_indices = states * n_mix + components
            for k in np.unique(flat_indices):
                noise[flat_indices == k] = noise[flat_indices == k] @ factors[divmod(k, n_mix)].T
        return noise + self.means[states, components]

    def get_marginal(self, column: int, values: FloatArray) -> Marginal:
        deviations = np.sqrt(self.variances[..., column])
        return Marginal(stats.norm(self.means[..., column], deviations), self.weights)

    def describe_parameters(self, prior: Prior, labels: ColumnLabels) -> list[ParameterBlock]:
        axes = None, None if self.n_components > 1 else (), labels
        units, is_at_floor = (
            np.sqrt(self.variances),
            self.variances <= BOUND_TOLERANCE_RATIO * prior.floor,
        )
        tied_axes = {"tied": (True, True), "spherical": (False, False, True), None: ()}
        covariances = ParameterBlock(
            self.names[1], axes, 0, on_bound=is_at_floor, shared=tied_axes[self.tying]
        )
        if self.is_full:
            covariances = to_matrix_block(covariances, units)
        weights = ParameterBlock(
            "weights", (None, None), 0, 1, is_free=self.n_components > 1, sums_to_one=True
        )
        return [ParameterBlock("means", axes, unit=units), covariances, weights]

    def compute_gradient(self, statistics: Moments) -> list[FloatArray]:
        """Return U^-1 first, U^-1 (second - n U) U^-1 / 2, and n / c."""
        weight_gradient = statistics.occupancy / np.maximum(self.weights, 1e-300)
        if not self.is_full:
            excess = statistics.second / self.covariances - statistics.observed
            return [
                statistics.first / self.covariances,
                excess / (2 * self.covariances),
                weight_gradient,
            ]
        inverse = np.linalg.inv(self.covariances)
        excess = statistics.second - statistics.observed[..., None] * self.covariances
        return [
            (inverse @ statistics.first[..., None])[..., 0],
            inverse @ excess @ inverse / 2,
            weight_gradient,
        ]

    def update(
        self, statistics: Moments, prior: Prior, fixed: Collection[str]
    ) -> GaussianDistribution:
        """Update each component; one without data keeps its parameters."""
        weights = self.weights
        if statistics[4] is not self.means:
            statistics = statistics.recenter(self.means)
        floor = 0 * prior.floor if self.tying else prior.floor
        means, covariances = kernels.update_gaussians(
            self.means, self.covariances, statistics, floor, "means" not in fixed, *prior[3:]
        )
        if "covariances" in fixed:
            covariances = self.covariances
        elif self.tying or self.is_full:
            covariances = apply_variance_floor(
                self._pool_covariances(covariances, statistics, prior), prior.floor
            )
        if self.n_components > 1 and "weights" not in fixed:
            # Rabiner 1989, eq. 52.
            weights = update_probabilities(weights, statistics.occupancy)
        return GaussianDistribution(means, covariances, weights, self.tying)

    def _pool_covariances(
        self, covariances: FloatArray, statistics: Moments, prior: Prior
    ) -> FloatArray:
        """Return the occupancy-weighted average of the tied `covariances`."""
        if self.tying == "tied":
            n = statistics.observed[..., 0] + (0 if prior.target is None else prior.shrinkage)
            n = (n + 1e-100)[..., None, None]
            return np.full(covariances.shape, (n * covariances).sum(axis=(0, 1)) / n.sum())
        if self.tying == "spherical":  # a constant feature must not shrink the others
            n = statistics.observed * prior.scale.varies + 1e-100
            shared = (n * covariances).sum(axis=2, keepdims=True) / n.sum(axis=2, keepdims=True)
            return np.where(prior.scale.varies, shared, covariances)
        return covariances

    def build_stage_prior(self, statistics: Moments, prior: Prior) -> Prior:
        """Shrink a full covariance by up to 2 pseudo-frames per varying feature.

        The shrinkage falls to zero at 20 frames per feature, or at 4 in a model whose
        average component has 20.
        """
        if not self.is_full:
            return prior
        n_varying = max(int(np.count_nonzero(prior.scale.varies)), 1)
        frames, n_tied = statistics.occupancy / n_varying, 1  # frames per feature
        if self.tying:
            frames, n_tied = np.full(frames.shape, frames.sum()), frames.size
        # The line through (10, 20) and (20, 4), as a function of the mean frames.
        cutoff = 36 - 1.6 * frames.sum() / frames.size
        cutoff = min(max(cutoff, MIN_SHRINKAGE_CUTOFF), MAX_SHRINKAGE_CUTOFF)
        if frames.min() >= cutoff:
            return prior
        shrinkage = 2 * n_varying * np.maximum(1 - frames / cutoff, 0) / n_tied
        return prior._replace(shrinkage=shrinkage, target=self.variances)

    def compute_log_prior(self, prior: Prior) -> float:
        """Return minus the pseudo-frames times their scale-invariant KL divergence."""
        if prior.target is None:
            return 0.0
        relative = self.covariances / compute_outer(np.sqrt(prior.target))
        traces = np.linalg.inv(relative).trace(axis1=2, axis2=3)
        divergence = np.linalg.slogdet(relative)[1] + traces - relative.shape[-1]
        return -0.5 * (prior.shrinkage * divergence).sum()

    def get_extrapolation_scales(self, prior: Prior) -> list[ExtrapolationScale]:
        """Scale by each component's standard deviations, for unit-invariant steps."""
        units = np.sqrt(self.variances)
        covariance_scale = (compute_outer(units), False) if self.is_full else (units, True)
        return [(units, False), covariance_scale, (None, True)]

    def project_arrays(
        self, arrays: list[FloatArray], prior: Prior, fixed: Collection[str]
    ) -> GaussianDistribution:
        means, covariances, weights = arrays
        return self.replace_arrays(
            means,
            self.covariances
            if "covariances" in fixed
            else apply_variance_floor(covariances, prior.floor),
            self.weights if "weights" in fixed else update_probabilities(self.weights, weights),
        )

    def update_extended_baum_welch(
        self,
        numerator: Moments,
        denominator: Moments,
        smoothing_factor: float,
        prior: Prior,
        fixed: Collection[str],
    ) -> GaussianDistribution:
        """Take a step of extended Baum-Welch: update from the following statistics.

            numerator - denominator + D frames distributed as the current model

        The smoothing constant D bounds the denominator, so variances stay positive.
        """
        second_moments = (
            denominator.second.diagonal(0, 2, 3) if self.is_full else denominator.second
        )
        D = np.maximum((second_moments / self.variances).max(axis=2), denominator.occupancy)
        D = (smoothing_factor * D + (smoothing_factor - 2) * numerator.occupancy)[..., None]
        _, observed, first, second, _ = numerator.add(denominator.scale_by(-1))
        second = second + (D[..., None] if self.is_full else D) * self.covariances
        statistics = Moments((numerator.occupancy, observed + D, first, second, self.means))
        updated = self.update(statistics, prior, fixed)
        # A constant feature must keep one variance in all the classes.
        varies = compute_outer(prior.scale.varies) if self.is_full else prior.scale.varies
        covariances = np.where(varies, updated.covariances, self.covariances)
        return self.replace_arrays(updated.means, covariances, self.weights)

    def compute_degeneracy_penalty(
        self, statistics: Moments, prior: Prior, frames: FrameSampler
    ) -> float:
        return collapse.compute_degeneracy_penalty(self, statistics.occupancy, prior)

    def detect_misspecification(
        self, statistics: Moments, prior: Prior, frames: FrameSampler
    ) -> tuple[int, str] | None:
        return collapse.detect_zero_state(self, statistics.occupancy, prior, frames)

    def make_splitter(self, prior: Prior) -> Splitter:
        return Splitter(prior.scale)

    def make_fisher_scores(self, varies: BoolArray) -> Scores:
        """Return the converter of statistics to whitened gradients."""
        return Scores(self, varies)


def to_matrix_block(variances: ParameterBlock, deviations: FloatArray) -> ParameterBlock:
    """Convert a block of `variances` to the block of their full matrices."""
    diagonal = np.eye(deviations.shape[-1], dtype=bool)
    return variances._replace(
        axes=(*variances.axes, variances.axes[-1]),
        low=np.where(diagonal, 0, -np.inf),
        unit=compute_outer(deviations),
        on_bound=~compute_outer(~np.asarray(variances.on_bound)),
        is_symmetric=True,
    )


def apply_variance_floor(covariances: FloatArray, floor: FloatArray) -> FloatArray:
    """Return the maximum-likelihood covariances U subject to U - diag(floor) >= 0."""
    if covariances.ndim == 3:
        return np.maximum(covariances, floor)
    if kernels.is_above_floor(covariances, floor, MIN_RELATIVE_PIVOT):
        return covariances
    min_variances = MIN_RELATIVE_PIVOT * abs(covariances.diagonal(0, 2, 3))
    scales = compute_outer(np.sqrt(np.maximum(floor, min_variances)))
    eigenvalues, eigenvectors = np.linalg.eigh(covariances / scales)
    correction = eigenvectors * np.sqrt(np.maximum(1 - eigenvalues, 0))[..., None, :]
    correction = correction @ correction.swapaxes(-1, -2)
    return covariances + (correction + correction.swapaxes(-1, -2)) / 2 * scales
