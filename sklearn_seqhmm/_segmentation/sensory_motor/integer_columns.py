"""Decide whether a column of integers holds measurements or unordered codes.

Two models of p(value | label) are compared by their marginal likelihoods: a categorical
distribution, which ignores the order of the values, and a rounded Gaussian mixture.
"""

from typing import NamedTuple

import numpy as np
lazy from scipy.special import gammaln, ndtr

from ..._typing import Array, FloatArray, IntArray

# The prior log odds for categories, which a few values or frames cannot overcome.
CATEGORICAL_LOG_ODDS_NATS = 10.0
# Dirichlet pseudo-counts for each category, from sparse to nearly uniform.
CONCENTRATIONS = np.geomspace(1e-4, 1e4, 17)
MAX_COMPONENTS = 3  # for each label, as a default model has three states
N_EM_ITERATIONS = 12
MIN_VARIANCE = 1 / 12  # in squared resolution steps: that of rounding
# The mass that is uniform over the range, so that outliers do not decide.
OUTLIER_PROBABILITY = 1e-3


class ValueCounts(NamedTuple):
    """The weighted count of each (label, value) that occurs, sorted in that order."""

    labels: IntArray  # consecutive, from 0
    values: Array  # in resolution steps above the minimum
    counts: FloatArray

    def sum_by_label(self, terms: FloatArray | float = 1.0) -> FloatArray:
        """Return each label's sum of count * term, along the last axis."""
        starts = np.flatnonzero(np.diff(self.labels, prepend=-1))
        return np.add.reduceat(self.counts * terms, starts, axis=-1)


def is_continuous(values: Array, labels: IntArray, weights: FloatArray) -> bool:
    """Return whether integer `values`, with NaN if missing, are better as measurements.

    `labels` and `weights` have each frame's label code and positive weight.
    """
    is_observed = ~np.isnan(values)
    levels, codes = np.unique(values[is_observed], return_inverse=True)
    if len(levels) < 3 or np.abs(levels).max() >= 2**53:  # no order; inexact as floats
        return False
    steps = (levels - levels[0]).astype(np.int64)
    steps //= np.gcd.reduce(steps)
    pairs, inverse = np.unique(
        labels[is_observed].astype(np.int64) * len(levels) + codes, return_inverse=True
    )
    table = ValueCounts(
        np.unique(pairs // len(levels), return_inverse=True)[1],
        steps[pairs % len(levels)].astype(float),
        np.bincount(inverse, weights[is_observed]),
    )
    threshold = _compute_categorical_evidence(table, steps) + CATEGORICAL_LOG_ODDS_NATS
    totals = table.sum_by_label()
    saturated = table.sum_by_label(np.log(table.counts / totals[table.labels]))
    parameter_cost = np.log1p(totals) / 2  # as in BIC
    evidence = np.full(len(totals), -np.inf)
    for n_components in range(1, MAX_COMPONENTS + 1):
        penalty = (3 * n_components - 1) * parameter_cost
        if np.maximum(evidence, saturated - penalty).sum() <= threshold:
            break  # even the saturated model is below the threshold
        log_likelihood = _fit_mixtures(table, n_components)
        evidence = np.maximum(evidence, log_likelihood - penalty)
    return bool(evidence.sum() > threshold)


def _compute_categorical_evidence(table: ValueCounts, steps: IntArray) -> float:
    """Return the Dirichlet-multinomial log evidence, at the best concentration a.

    For K categories and a label's counts n_k, which sum to n, it is
    log G(K a) - log G(K a + n) + sum_k log G(a + n_k) - log G(a).
    """
    alpha, totals = CONCENTRATIONS[:, None], table.sum_by_label()
    by_value = (gammaln(alpha + table.counts) - gammaln(alpha)).sum(axis=1)
    # The categories are the whole range, or those seen, at the cost of coding the gaps.
    supports = [(steps[-1] + 1, 0.0), (len(steps), 2 * np.log(np.diff(steps)).sum())]
    evidences = []
    for n_categories, cost in supports:
        by_label = gammaln(n_categories * alpha) - gammaln(n_categories * alpha + totals)
        evidences.append(by_value + by_label.sum(axis=1) - cost)
    return float(np.max(evidences))


def _fit_mixtures(table: ValueCounts, n_components: int) -> FloatArray:
    """Fit each label's rounded Gaussian mixture by EM; return its log-likelihood."""
    labels, values, counts = table
    totals = table.sum_by_label()
    cumulative = counts.cumsum() - counts / 2 - (totals.cumsum() - totals)[labels]
    quantiles = cumulative / totals[labels]
    # Components start on equal slices of the central 90%, away from any outliers.
    slices = np.floor((quantiles - 0.05) / 0.9 * n_components)
    posteriors = 1.0 * (slices == np.arange(n_components)[:, None])
    background = OUTLIER_PROBABILITY / (values.max() + 1)
    for _ in range(N_EM_ITERATIONS):
        occupancy = table.sum_by_label(posteriors) + 1e-300
        means = table.sum_by_label(posteriors * values) / occupancy
        distances = np.abs(values - means[:, labels])
        variances = table.sum_by_label(posteriors * distances**2) / occupancy
        stds = np.sqrt(variances.clip(MIN_VARIANCE))[:, labels]
        joint = ndtr((0.5 - distances) / stds) - ndtr((-0.5 - distances) / stds)
        joint *= (occupancy / occupancy.sum(axis=0))[:, labels]
        joint *= 1 - OUTLIER_PROBABILITY
        probabilities = joint.sum(axis=0) + background
        posteriors = joint / probabilities
    return table.sum_by_label(np.log(probabilities))
