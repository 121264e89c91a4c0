"""Initializations that target the local optima in which random ones tend to end."""

from collections.abc import Iterator
from itertools import cycle

import numpy as np
lazy from scipy.special import entr

from ..._model.model import Model
from ..._typing import FloatArray, IntArray
from .points import TIE_EPSILON, compute_thresholds, draw_length
from .random_models import VARIANT_SMOOTHING, Initializer
from .subsample import sample_stratified

KMEANS_RESTARTS, KMEANS_ITERATIONS = 4, 4  # few, since EM does the rest
MAX_CLUSTERED_FRAMES = 1024  # k-means estimates its centroids on so many
# Standard deviations; irrational, so that evenly spaced values lie on no bin edge.
BIN_WIDTH = 1 / np.pi
MIN_NOISE_FRACTION = 1e-3  # of an axis's variance; it keeps the axis's weight finite
# Nats. By chance, a span's score exceeds log(n_frames) + s with probability ~exp(-s).
MIN_SPAN_SCORE = 3.0
MIN_NEIGHBOURS = 6  # frames; a state with fewer counts as collapsed
MAX_FRAME_SCORE = 4.0  # nats; so that a few outliers do not count as a span


class Proposals(Initializer):
    """Adds feature-weighted k-means, and variants for rare states and for masks."""

    def draw_clusters(self) -> Iterator[Model]:
        """Yield k-means partitions in a metric that suppresses noise columns."""
        axes = self._embedding.axes
        for compute_weights in cycle([_weight_by_persistence, _weight_by_negentropy]):
            yield self._fit_clusters(compute_weights(axes))

    def refit_clusters(self, model: Model) -> Model:
        """Return a k-means partition of the axes that separate the model's states."""
        residuals = self._compute_residuals(self._find_top_two_states(model)[0])
        explained = 1 - _sum_squares(residuals) / _sum_squares(self._embedding.axes)
        chance = (self.n_states + 2) / self.n_frames
        return self._fit_clusters(_compute_snr(explained, chance))

    def assign_unexplained_span(self, model: Model) -> Iterator[Model]:
        """Yield variants that give one state the span that `model` explains worst.

        The span maximizes sum_t (loss[t] - threshold), where loss[t] is half the
        squared standardized distance of frame t from its state's mean. There is one
        variant per state, the most redundant first; or none, if the span's score is at
        chance level.
        """
        best, second = self._find_top_two_states(model)
        residuals = self._compute_residuals(best)
        precisions = self.n_frames / _sum_squares(residuals)
        losses = np.einsum("d,dt->t", precisions / 2, residuals**2)
        threshold = losses.mean() + np.sqrt(len(residuals))
        totals = np.append(0, np.minimum(losses - threshold, MAX_FRAME_SCORE).cumsum())
        scores = (totals - np.minimum.accumulate(totals)).round(6)
        end = scores.argmax()
        if scores[end] < np.log(self.n_frames) + MIN_SPAN_SCORE:
            return
        begin = np.flatnonzero(scores[:end] == 0)[-1]
        for redundant in self._rank_by_removal_loss(model):
            states = np.where(best == redundant, second, best)
            states[begin:end] = redundant
            yield self._fit_assignment(states)

    def assign_neighbourhood(self, model: Model) -> Iterator[Model]:
        """Yield variants that give one state the frames nearest to a random frame."""
        best, second = self._find_top_two_states(model)
        removal_order, rng = self._rank_by_removal_loss(model), self.rng
        while True:
            redundant = removal_order[(rng.geometric(0.6) - 1) % self.n_states]
            states = np.where(best == redundant, second, best)
            distances = self._embedding.compute_distances(int(rng.integers(self.n_frames)))
            size = draw_length(MIN_NEIGHBOURS, self.n_frames / self.n_states / 2, rng)
            states[distances < compute_thresholds(distances, min(size / self.n_frames, 1))] = (
                redundant
            )
            yield self._fit_assignment(states, VARIANT_SMOOTHING)

    def permute_states(self, model: Model) -> Iterator[Model]:
        """Yield variants in which two or more states swap their rows of the mask."""
        best = self._find_top_two_states(model)[0]
        while True:
            states = self.rng.permutation(self.n_states)[: 1 + self.rng.geometric(0.5)]
            order = np.arange(self.n_states)
            order[states] = np.roll(states, 1)
            yield self._fit_assignment(order[best], VARIANT_SMOOTHING)

    def refit(self, model: Model) -> Model:
        """Return the states of `model` with one component each."""
        return self._fit_assignment(self._find_top_two_states(model)[0])

    def _compute_residuals(self, states: IntArray) -> FloatArray:
        """Return the (n_axes, n_frames) points, less the mean of each one's state."""
        sizes = np.maximum(np.bincount(states), 1)
        return np.array(
            [x - (np.bincount(states, x) / sizes)[states] for x in self._embedding.axes]
        )

    def _fit_clusters(self, weights: FloatArray) -> Model:
        weights = weights if weights.any() else np.ones_like(weights)
        points = self._embedding.axes[weights > 0].T * np.sqrt(weights[weights > 0])
        indices = sample_stratified(min(len(points), MAX_CLUSTERED_FRAMES), len(points))
        centroids = _run_kmeans(points[indices], self.n_states, self.rng)
        return self._fit_assignment(_compute_distances(points, centroids).argmin(axis=0))


def _weight_by_persistence(axes: FloatArray) -> FloatArray:
    """Weight each axis by its lag-1 autocorrelation, which noise lacks."""
    products = np.einsum("dt,dt->d", axes[:, 1:], axes[:, :-1])
    return _compute_snr(products / _sum_squares(axes), 2 / np.sqrt(axes.shape[1]))


def _weight_by_negentropy(axes: FloatArray) -> FloatArray:
    """Weight each axis by how far its histogram's entropy H is below the median's.

    Separate modes lower H; exp(-2 H) is the inverse variance of a normal with that H.
    """
    n_frames = axes.shape[1]
    deviations = np.sqrt(_sum_squares(axes) / n_frames)[:, None]
    bins = ((axes - axes.min(axis=1, keepdims=True)) / (BIN_WIDTH * deviations)).astype(int)
    entropies = np.array([entr(np.bincount(row) / n_frames).sum() for row in bins])
    negentropies = np.median(entropies) - entropies - 1 / np.sqrt(n_frames)
    return np.expm1(2 * np.maximum(negentropies, 0))


def _sum_squares(axes: FloatArray) -> FloatArray:
    """Return each axis's sum of squares, which is kept positive."""
    return np.einsum("dt,dt->d", axes, axes) + TIE_EPSILON


def _compute_snr(explained: FloatArray, chance: float) -> FloatArray:
    """Return signal-to-noise ratios, from the fractions of variance that are signal."""
    return np.maximum(explained - chance, 0) / np.maximum(1 - explained, MIN_NOISE_FRACTION)


def _compute_distances(points: FloatArray, centroids: FloatArray) -> FloatArray:
    """Return (..., n_centroids, n_points) squared distances, with ties broken."""
    norms = (centroids**2).sum(axis=-1) + TIE_EPSILON * np.arange(1, centroids.shape[-2] + 1)
    products = np.einsum("...kd,td->...kt", centroids, points)
    return norms[..., None] - 2 * products + (points**2).sum(axis=1)


def _run_kmeans(points: FloatArray, n_clusters: int, rng: np.random.Generator) -> FloatArray:
    """Return the centroids of the best of several k-means++ runs, made as one batch."""
    centroids = np.empty((KMEANS_RESTARTS, n_clusters, points.shape[1]))
    nearest: FloatArray = np.ones((KMEANS_RESTARTS, len(points)))
    for k in range(n_clusters):
        totals = nearest.cumsum(axis=1)
        draws = totals[:, -1:] * rng.random((KMEANS_RESTARTS, 1))
        centroids[:, k] = points[(totals[:, :-1] < draws).sum(axis=1)]
        distances = _compute_distances(points, centroids[:, k, None])[:, 0]
        nearest = np.minimum(nearest, distances) if k else distances
    for _ in range(KMEANS_ITERATIONS):
        distances = _compute_distances(points, centroids)
        members = 1.0 * (distances == distances.min(axis=1, keepdims=True))
        sizes = members.sum(axis=2, keepdims=True)
        means = np.einsum("rkt,td->rkd", members, points) / np.maximum(sizes, 1)
        centroids = np.where(sizes > 0, means, centroids)
    inertias = distances.min(axis=1).sum(axis=1)
    return centroids[(inertias <= inertias.min() * (1 + 1e-6) + TIE_EPSILON).argmax()]
