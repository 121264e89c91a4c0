"""Estimate the output models from frames that are aligned with states.

Decoding may visit a state that has few aligned frames, so each state's estimate is
shrunk towards its label's, and each label's towards that of the whole column.
"""

from dataclasses import dataclass

import numpy as np

from ..._data.counts import count_pairs, normalize_rows
from ..._typing import Array, BoolArray, FloatArray
from .generation import CategoricalOutput, ContinuousOutput, EmissionPath

LABEL_PRIOR_FRAMES = 2.0  # the weight of a label's estimate in each of its states
COLUMN_PRIOR_FRAMES = 1e-3  # only matters for a label that has no observed value
DELTA_FLOOR_RATIO = 1e-3  # of the variance floor; a smooth signal has small deltas


@dataclass(frozen=True)
class Alignment:
    """Weighted frames, each with its emission; a label's emissions are consecutive."""

    path: EmissionPath
    weights: FloatArray
    n_labels: int
    n_states: int

    def pool_by_label(self, statistics: FloatArray) -> FloatArray:
        """Replace each emission's `statistics` by their sum over its label."""
        totals = statistics.reshape(self.n_labels, self.n_states, -1).sum(axis=1)
        return totals.repeat(self.n_states, axis=0).reshape(statistics.shape)

    def fit_categorical(self, codes: FloatArray, n_categories: int) -> CategoricalOutput:
        """Estimate a categorical column's marginal, hold and change probabilities."""
        is_observed = (codes >= 0) & (codes < n_categories)
        current = np.where(is_observed, codes, 0).astype(np.intp)
        previous = np.roll(current, 1)
        has_previous = is_observed & np.roll(is_observed, 1) & ~self.path.is_start

        def count_categories(categories: Array, mask: BoolArray) -> FloatArray:
            size = self.n_labels * self.n_states, n_categories
            return count_pairs(self.path.emissions, categories, self.weights * mask, *size)

        def shrink_counts(counts: FloatArray, fallback: FloatArray) -> FloatArray:
            return normalize_rows(
                counts + LABEL_PRIOR_FRAMES * normalize_rows(self.pool_by_label(counts) + fallback)
            )

        frame_counts = count_categories(current, is_observed)
        probabilities = shrink_counts(
            frame_counts,
            COLUMN_PRIOR_FRAMES * normalize_rows(frame_counts.sum(axis=0) + COLUMN_PRIOR_FRAMES),
        )
        hold_counts = count_categories(previous, has_previous & (current == previous))
        pair_counts = count_categories(previous, has_previous)
        # A category that never occurs with a label has a hold probability near zero.
        label_holds = (self.pool_by_label(hold_counts) + probabilities) / (
            self.pool_by_label(pair_counts) + 1
        )
        holds = (hold_counts + LABEL_PRIOR_FRAMES * label_holds) / (
            pair_counts + LABEL_PRIOR_FRAMES
        )
        return CategoricalOutput(
            probabilities,
            holds,
            shrink_counts(
                count_categories(current, has_previous & (current != previous)), probabilities
            ),
        )

    def fit_continuous(self, values: Array, floor: float) -> ContinuousOutput:
        """Estimate the means and variances of a continuous column and of its deltas."""
        deltas = np.where(self.path.is_start, np.nan, np.diff(values, prepend=np.nan))
        return ContinuousOutput(
            *self._estimate_moments(values, floor),
            *self._estimate_moments(deltas, DELTA_FLOOR_RATIO * floor),
        )

    def _estimate_moments(self, values: Array, floor: float) -> tuple[FloatArray, FloatArray]:
        weights = self.weights * ~np.isnan(values)
        emissions, n_emissions = self.path.emissions, self.n_labels * self.n_states
        counts = np.bincount(emissions, weights, n_emissions)

        def compute_shrunk_mean(terms: FloatArray) -> FloatArray:
            statistics = np.bincount(
                emissions, np.where(weights > 0, terms, 0) * weights, n_emissions
            )
            column_mean = statistics.sum() / max(counts.sum(), 1e-300)
            label_means = (self.pool_by_label(statistics) + COLUMN_PRIOR_FRAMES * column_mean) / (
                self.pool_by_label(counts) + COLUMN_PRIOR_FRAMES
            )
            return (statistics + LABEL_PRIOR_FRAMES * label_means) / (counts + LABEL_PRIOR_FRAMES)

        means = compute_shrunk_mean(values)
        return means, np.maximum(compute_shrunk_mean((values - means[emissions]) ** 2), floor)
