"""Split and merge Gaussians. The initialization strategies choose which."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..._kernels.core.probabilities import update_probabilities
from ..._typing import BoolArray, FloatArray, IntArray
from .._scale import Scale
from .components import GaussianComponents
from .moments import Moments, compute_outer

SPLIT_OFFSET_STDS = 0.5  # of a child's mean, along the split direction
MAX_SCATTER_FEATURES = 200  # with more, a principal axis costs more than training
POWER_ITERATIONS = 12  # a split needs only an approximate principal axis
COMPONENT_OFFSET_RATIO = 1.5  # to a state's; Baum-Welch separates components slowly


class Splitter(NamedTuple):
    """Splits and merges Gaussians over features with the given `scale`."""

    scale: Scale

    @property
    def needs_scatter(self) -> bool:
        """Whether the split directions need the cross-products of the features."""
        return len(self.scale.step) <= MAX_SCATTER_FEATURES

    def generate_offsets(
        self, statistics: Moments, rng: np.random.Generator | None
    ) -> Iterator[FloatArray]:
        """Yield candidate (S, M, D) offsets for the means of each component's children.

        The first is along the principal axis of the standardized features. The second
        scales them by their step, which favours slowly varying ones. Both are
        unit-invariant.
        """
        _, variance, step, varies, *_ = self.scale
        moments = compute_central_moments(statistics)
        for units in (np.sqrt(variance), step):
            yield SPLIT_OFFSET_STDS * compute_principal_axes(
                moments, np.where(varies, units, np.inf), rng
            )

    def split_states[G: GaussianComponents](
        self, parents: G, offsets: FloatArray, by_variance: BoolArray
    ) -> G:
        """Split state i into 2i and 2i + 1, which differ in mean or in variance."""
        parent_indices = np.arange(parents.n_emissions).repeat(2)
        signs = np.tile([-1.0, 1.0], parents.n_emissions)
        means, covariances, weights = parents.take(parent_indices).arrays
        is_variance_split = by_variance[parent_indices]
        means += (signs * ~is_variance_split)[:, None, None] * offsets[parent_indices]
        if parents.tying != "tied":
            factors = np.sqrt(
                2.0 ** ((signs * is_variance_split)[:, None, None] * self.scale.varies)
            )
            covariances *= compute_outer(factors) if parents.is_full else factors**2
        return parents.replace_arrays(means, covariances, weights)

    def compute_improvements(
        self, parents: GaussianComponents, children: GaussianComponents, statistics: Moments
    ) -> FloatArray:
        """Return each split's improvement: n / 2 log(det U / det U of a child)."""
        if parents.tying == "tied":  # a tied covariance cannot attribute it to a split
            pairs = np.arange(children.n_emissions).reshape(-1, 2).T
            return self.merge_states(children, statistics, *pairs)[1]
        log_det_decrease = (
            parents.compute_log_determinants().repeat(2, 0) - children.compute_log_determinants()
        )
        return (0.5 * statistics.occupancy * log_det_decrease).reshape(-1, 2).sum(axis=1)

    def merge_states[G: GaussianComponents](
        self, states: G, statistics: Moments, first: IntArray, second: IntArray
    ) -> tuple[G, FloatArray]:
        """Return a Gaussian for each pair of states, and the log-likelihood loss."""
        occupancy = statistics.occupancy + 1e-100
        a, b = states.take(first), states.take(second)
        total = occupancy[first] + occupancy[second]
        fraction, difference = (occupancy[first] / total)[..., None], a.means - b.means
        means = b.means + fraction * difference
        fraction, difference = (
            (fraction[..., None], compute_outer(difference))
            if a.is_full
            else (fraction, difference**2)
        )
        covariances = fraction * a.covariances + (1 - fraction) * (
            b.covariances + fraction * difference
        )
        merged = states.replace_arrays(means, covariances, a.weights)
        separate_costs = occupancy * states.compute_log_determinants()
        losses = (
            total * merged.compute_log_determinants()
            - separate_costs[first]
            - separate_costs[second]
        )
        return merged, 0.5 * losses[:, 0]

    def split_components[G: GaussianComponents](
        self, parents: G, offsets: FloatArray, count: int
    ) -> G:
        """Split up to `count` of each state's components, in order of weight."""
        means, covariances, weights = (values.copy() for values in parents.arrays)
        heaviest = np.argsort(-weights, axis=1, kind="stable")[:, :count]
        selected = np.arange(len(means))[:, None], heaviest
        weights[selected] /= 2
        step = COMPONENT_OFFSET_RATIO * offsets[selected]
        new_components = (means[selected] + step, covariances[selected], weights[selected])
        means[selected] -= step
        pairs = zip((means, covariances, weights), new_components, strict=True)
        return parents.replace_arrays(*(np.concatenate(pair, axis=1) for pair in pairs))

    def group_states[G: GaussianComponents](
        self, states: G, statistics: Moments, members: IntArray
    ) -> G:
        """Make a mixture state from each row of `members`, which indexes `states`."""
        means, covariances, _ = (values[members, 0] for values in states.arrays)
        counts = statistics.occupancy[members, 0] + 0.5
        weights = update_probabilities(np.ones(members.shape), counts)
        return states.replace_arrays(means, covariances, weights)


def compute_central_moments(statistics: Moments) -> FloatArray:
    """Return each component's covariance: a matrix, or just its diagonal."""
    count = np.maximum(statistics.occupancy, 1e-100)[..., None]
    shift = statistics.first / count
    if statistics.second.ndim == 3:
        return np.maximum(statistics.second / count - shift**2, 0)
    return statistics.second / count[..., None] - compute_outer(shift)


def compute_principal_axes(
    moments: FloatArray, units: FloatArray, rng: np.random.Generator | None
) -> FloatArray:
    """Return one standard deviation along each component's principal axis, (S, M, D).

    Features are scaled by `units`; infinity excludes a feature. With `rng`, the
    direction is random.
    """
    is_diagonal = moments.ndim == 3
    variances = (moments if is_diagonal else moments.diagonal(0, 2, 3)) / units**2
    if rng is not None:
        axes = rng.standard_normal(variances.shape)
    else:  # the first of the near-largest, so that rounding cannot change the choice
        largest = np.argmax(variances >= 0.99 * variances.max(axis=2, keepdims=True), axis=2)
        axes = 1.0 * (np.arange(variances.shape[2]) == largest[..., None])
    matrices = None if is_diagonal else moments / compute_outer(units)
    for _ in range(POWER_ITERATIONS if rng is None and not is_diagonal else 1):
        products = (
            variances * axes if matrices is None else np.einsum("smij,smj->smi", matrices, axes)
        )
        size = (axes * products).sum(axis=2, keepdims=True)
        axes = products / np.sqrt(np.where(size > 0, size, np.inf))
    return axes * np.where(np.isinf(units), 0, units)
