"""Detection and masking of constant runs, against pure-Python references."""

from itertools import groupby

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from sklearn_seqhmm._kernels.core.sequences import Sequences
from sklearn_seqhmm._kernels.features import constant_runs as kernels


@st.composite
def draw_sequences_with_runs(draw):
    """Draw sequences of one feature, with few or many repeats, and their weights."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    rate = draw(st.sampled_from([0, 0.005, 0.3]))
    X = []
    for length in draw(st.lists(st.integers(1, 300), min_size=1, max_size=4)):
        values = rng.integers(draw(st.sampled_from([40, 10**9])), size=length) * 1.0
        values[rng.random(length) < rate / 2] = np.nan
        repeats = np.where(rng.random(length) < rate, rng.integers(2, 80, length), 1)
        X.append(values.repeat(repeats)[:length, None])
    return X, rng.integers(0, 3, len(X))


@given(draw_sequences_with_runs())
def test_find_runs_matches_groupby(data):
    X, weights = data
    runs = [
        (value, len(list(run)), weight)
        for frames, weight in zip(X, weights, strict=True)
        for value, run in groupby(frames[:, 0].tolist())
        if weight and not np.isnan(value)
    ]
    long_runs, short_totals = kernels.find_runs(Sequences(X), weights, 8)
    assert sorted(long_runs) == sorted((0, v, n * w) for v, n, w in runs if n >= 8)
    assert short_totals[0, 0] == sum(w for _, n, w in runs if n < 8)
    assert short_totals[0, 1] == sum(n * w for _, n, w in runs if n < 8)


@given(draw_sequences_with_runs())
def test_mask_constant_runs_masks_repeats_and_listed_values(data):
    X, before, run_values = data[0], data[0][0][0], np.array([[7, np.nan]])
    masked, counts = kernels.mask_constant_runs(Sequences(X), [0], run_values, before)
    for frames, actual, count in zip(X, masked.arrays, counts, strict=True):
        is_masked = (frames == 7) | (frames == np.vstack([before, frames[:-1]]))
        assert_array_equal(actual, np.where(is_masked, np.nan, frames))
        assert count == is_masked.sum()
