"""The counts that a classifier accumulates over batches, besides its models'."""

from typing import NamedTuple, Self

import numpy as np

from .._training.initialization.subsample import sample_stratified
from .._typing import Array, FloatArray, IntArray
from .constant_runs import N_FRACTION_BINS, count_bins

# Bounds on the size of a saved model: held-out sequences, and their scores in all.
MAX_STORED_SEQUENCES, MAX_STORED_SCORES = 1000, 2**14
# The key of each field of `RunningCounts` in `statistics_`, which saved models hold.
STATISTICS_KEYS = "sizes", "grades", "scores", "truth", "weights"


class RunningCounts(NamedTuple):
    """Weighted counts by class, and some held-out scores for the temperature."""

    class_sizes: FloatArray  # (n_classes,)
    bin_counts: FloatArray  # (n_classes, n_masked_features, N_FRACTION_BINS)
    scores: FloatArray  # (n_held_out, n_classes) joint log probabilities
    y_true: IntArray  # (n_held_out,)
    weights: FloatArray  # (n_held_out,)

    @classmethod
    def make_empty(cls, n_classes: int, n_masked_features: int) -> RunningCounts:
        """Return the counts of no sequences."""
        counts = (np.zeros(n_classes), np.zeros((n_classes, n_masked_features, N_FRACTION_BINS)))
        return cls(*counts, np.zeros((0, n_classes)), np.zeros(0, np.intp), np.zeros(0))

    @classmethod
    def from_dict(cls, statistics: dict[str, Array]) -> Self:
        """Read the counts from a classifier's `statistics_`."""
        return cls(*(statistics[key] for key in STATISTICS_KEYS))

    def to_dict(self) -> dict[str, Array]:
        """Return the counts as a classifier's `statistics_`."""
        return dict(zip(STATISTICS_KEYS, self, strict=True))

    def add_sequences(
        self, class_indices: dict[int, IntArray], weights: FloatArray, bins: IntArray
    ) -> RunningCounts:
        """Return the counts with more sequences, given the indices of each class."""
        class_sizes, counts = self.class_sizes.copy(), self.bin_counts.copy()
        for k, indices in class_indices.items():
            class_sizes[k] += weights[indices].sum()
            counts[k] += count_bins(bins[indices], weights[indices])
        return self._replace(class_sizes=class_sizes, bin_counts=counts)

    def add_held_out(
        self, scores: FloatArray, y_true: IntArray, weights: FloatArray
    ) -> RunningCounts:
        """Append the held-out sequences that are possible in several classes."""
        is_informative = np.isfinite(scores).sum(axis=1) > 1
        return self._replace(
            scores=np.concatenate([self.scores, scores[is_informative]]),
            y_true=np.concatenate([self.y_true, y_true[is_informative]]),
            weights=np.concatenate([self.weights, weights[is_informative]]),
        )

    def subsample_scores(self) -> RunningCounts:
        """Keep a bounded number of the scores. Repeated, this favours the latest."""
        count = min(
            MAX_STORED_SEQUENCES, MAX_STORED_SCORES // len(self.class_sizes), len(self.y_true)
        )
        indices = sample_stratified(count, len(self.y_true)) if count else np.zeros(0, np.intp)
        return self._replace(
            scores=self.scores[indices], y_true=self.y_true[indices], weights=self.weights[indices]
        )
