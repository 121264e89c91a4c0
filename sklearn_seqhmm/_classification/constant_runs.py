"""Constant runs: long repeats of one exact value in a feature that otherwise varies.

A state that collapses onto such a value outscores every other model at every frame of
padding or silence, whatever the other frames hold. So these values are masked as
missing, and the masked fraction of a sequence counts once, as separate evidence.
"""

from collections import Counter
from typing import Any, NamedTuple, Self

import numpy as np

from .._kernels.core.sequences import Sequences
from .._kernels.features import constant_runs as kernels
from .._typing import Array, BoolArray, FloatArray, IntArray
from .padding import MIN_RUN_LENGTH

MAX_RUN_VALUES = 4  # stored per feature; other runs are detected by their repeats
N_FRACTION_BINS = 5  # of a sequence's masked fraction: none, three thirds, and all
# A feature is changing if this fraction of its values outside runs are changes, and
# those values number this fraction of the ones inside runs.
MIN_CHANGE_FRACTION, MIN_VARYING_RATIO = 0.8, 0.02
MIN_CONSTANT_RATIO = 0.002  # of values inside runs to outside; fewer attract no state
MIN_RUN_VALUE_FRACTION = 0.1  # of a feature's run frames; rarer values are not stored
# Pseudo-counts per bin: a constant, and a fraction of the total. The latter bounds the
# evidence, however much data there is.
BIN_PSEUDO_COUNT, BIN_SMOOTHING_FRACTION = 0.25, 0.02


class ConstantRuns(NamedTuple):
    """The features whose constant runs are masked, and the runs' frequent values."""

    features: IntArray  # (n_masked_features,)
    values: FloatArray  # (n_masked_features, MAX_RUN_VALUES), padded with NaN

    @classmethod
    def make_empty(cls) -> ConstantRuns:
        """Return an instance that masks no feature."""
        return cls(np.zeros(0, np.intp), np.zeros((0, MAX_RUN_VALUES)))

    def mask(
        self, sequences: Sequences, previous_frame: FloatArray | None = None
    ) -> tuple[Sequences, Array]:
        """Return the sequences with NaN in runs, and the masked counts by feature.

        `previous_frame` precedes the sequence, if that is a chunk of a stream.
        """
        if not len(self.features):
            return sequences, np.zeros((len(sequences), 0))
        if previous_frame is None:
            previous_frame = np.full(sequences.n_features, np.nan)
        return kernels.mask_constant_runs(sequences, *self, previous_frame)


class RunStatistics(NamedTuple):
    """Weighted counts of each feature's values, inside and outside constant runs."""

    value_counts: list[Counter[float]]  # of the values in constant runs
    n_constant: FloatArray  # their totals
    n_changes: FloatArray  # the number of shorter runs
    n_varying: FloatArray  # the number of values in those

    @classmethod
    def measure(cls, sequences: Sequences, weights: FloatArray) -> Self:
        """Count the runs in training data."""
        runs, short_run_counts = kernels.find_runs(sequences, weights, MIN_RUN_LENGTH)
        # The counts are weighted, but Counter is annotated as holding integers.
        value_counts: list[Any] = [Counter() for _ in short_run_counts]
        for feature, value, length in runs:
            value_counts[feature][value] += length
        n_constant = np.array([counts.total() for counts in value_counts])
        return cls(value_counts, n_constant, *short_run_counts.T)

    # These two ratios define ignore_rests=True. Under "auto" they order the candidates.

    @property
    def is_changing(self) -> BoolArray:
        """Whether each feature mostly changes, unlike a binary or quantized one."""
        is_rarely_repeated = self.n_changes > MIN_CHANGE_FRACTION * self.n_varying
        return is_rarely_repeated & (self.n_varying > MIN_VARYING_RATIO * self.n_constant)

    @property
    def has_frequent_runs(self) -> BoolArray:
        """Whether each feature's runs are frequent enough to attract a state."""
        return self.n_constant > MIN_CONSTANT_RATIO * self.n_varying

    def build_mask(self, is_masked: BoolArray) -> ConstantRuns:
        """Return the `ConstantRuns` of the features that `is_masked` selects."""
        features = np.flatnonzero(is_masked)
        values = np.full((len(features), MAX_RUN_VALUES), np.nan)
        for row, feature in zip(values, features.tolist(), strict=True):
            ranked_values = self.value_counts[feature].most_common(MAX_RUN_VALUES)
            frequent_values = [
                value
                for value, count in ranked_values
                if count > MIN_RUN_VALUE_FRACTION * self.n_constant[feature]
            ]
            row[: len(frequent_values)] = frequent_values
        return ConstantRuns(features, values)


def quantize_masked_fractions(counts: Array, lengths: IntArray) -> IntArray:
    """Return the bin of the masked fraction, by sequence and feature."""
    lengths = lengths[:, None]
    bins = np.where(counts == lengths, N_FRACTION_BINS - 1, np.ceil(3 * counts / lengths))
    return bins.astype(np.intp)


def count_bins(bins: IntArray, weights: FloatArray) -> FloatArray:
    """Return the weighted counts of the bins, as (n_masked_features, n_bins)."""
    return np.einsum("n,nfg->fg", weights, bins[..., None] == np.arange(N_FRACTION_BINS))


def estimate_bin_probabilities(counts: Array) -> FloatArray:
    """Return the smoothed probability of each bin, along the last axis of `counts`."""
    totals = counts.sum(axis=-1, keepdims=True)
    counts = counts + BIN_PSEUDO_COUNT + BIN_SMOOTHING_FRACTION * totals
    return counts / counts.sum(axis=-1, keepdims=True)


def score_bins(bins: IntArray, probabilities: FloatArray) -> FloatArray:
    """Return the (n_sequences, n_classes) log-likelihoods of the bins.

    Runs mostly coincide across features, so their evidence is averaged, not summed.
    """
    n_masked_features = bins.shape[1]
    log_probabilities = np.log(probabilities)[:, np.arange(n_masked_features), bins]
    return log_probabilities.sum(axis=2).T / n_masked_features
